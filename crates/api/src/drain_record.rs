//! The DrainRecord kind, which keeps the history of a drain after its NodeDrain has been deleted.
//!
//! The drain controller writes the record just before it removes the NodeDrain's finalizer. The types of the entries in
//! the record's lists are in `recorded.rs`.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Purpose, RecordedBlocker, RecordedOutage, RecordedPod, Time, Uid};

/// The history of one NodeDrain: who asked for it, when each step happened, and how it ended.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "decant.dev",
    version = "v1",
    kind = "DrainRecord",
    derive = "PartialEq",
    doc = "A DrainRecord is the history of one drain. decant writes the record when the NodeDrain is deleted, and deletes the record when it is old.",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "User", type_ = "string", json_path = ".spec.user"),
    printcolumn(name = "Result", type_ = "string", json_path = ".spec.result"),
    printcolumn(name = "Outcome", type_ = "string", json_path = ".spec.outcome"),
    printcolumn(name = "Conclusion", type_ = "string", json_path = ".spec.conclusions[-1:].result"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "For", type_ = "string", priority = "1", json_path = ".spec.reason")
)]
#[serde(rename_all = "camelCase")]
pub struct DrainRecordSpec {
    /// The name of the Node.
    pub node_name: String,
    /// The UID of the Node. Absent if the Node did not exist.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<Uid>,
    /// The name of the NodeDrain. Empty for a drain that another tool made, and for a request that ended without a
    /// NodeDrain, such as the deletion of a Machine that is excluded from draining.
    pub node_drain: String,
    /// The part of decant that created the NodeDrain, such as cli, machine or rollout. Absent if a user applied the
    /// NodeDrain directly. The value assist means that another tool made the drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requester: Option<String>,
    /// The ID that tells this request from the requester's other requests, as in the NodeDrain's label
    /// decant.dev/request-id. The record has that label too.
    #[serde(rename = "requestID", skip_serializing_if = "Option::is_none")]
    pub request_id: Option<String>,
    /// The Machine, NodeRollout or RepairPolicy that the drain was made for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made_for: Option<MadeFor>,
    /// The user who asked for the drain, as they declared it, or else the field manager that created the NodeDrain. The
    /// value is not verified, so rely on the audit log for proof.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The reason that was given for the drain, from the NodeDrain's spec.reason.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Maintenance if the node was expected to return to service, or Removal if it was not.
    pub purpose: Purpose,
    /// When the NodeDrain was created.
    pub requested_at: Time,
    /// The time that the drain was booked for, from the NodeDrain's spec.startAt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub booked_for: Option<Time>,
    /// When the drain was allowed to start, and the node was cordoned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted_at: Option<Time>,
    /// When decant began to evict pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When decant began to delete pods after a timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced_at: Option<Time>,
    /// When the drain finished. Absent if the drain was cancelled before it finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Time>,
    /// When the NodeDrain was deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Time>,
    /// The last reason of the NodeDrain's Drained condition. For another tool's drain, this is Drained, NodeGone or
    /// CalledOff. For a request that ended without a NodeDrain, this is NotDrained.
    pub result: String,
    /// The last message of the NodeDrain's Drained condition.
    pub message: String,
    /// What had become of the node when the NodeDrain was released. Removed means that the Node was gone after a drain
    /// whose purpose was Removal, and NodeGone that it was gone after any other drain. Returned means that the node went
    /// back into service after the drain, and Cancelled that the drain had not finished. LeftCordoned means that the
    /// node kept a cordon, and StillOutOfService that another NodeDrain kept the node out of service. Absent for another
    /// tool's drain, and in the records of earlier versions of decant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<NodeOutcome>,
    /// What the Machine, NodeRollout or RepairPolicy concluded about the node, oldest first. A conclusion that comes
    /// after the NodeDrain's release is added to the record then.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conclusions: Vec<Conclusion>,
    /// The pods that had to leave the node. At most 250 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<RecordedPod>,
    /// The pods that blocked the drain for 10 s or more. Only the 20 longest waits are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<RecordedBlocker>,
    /// The workloads that the drain left with no ready pod. At most 250 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outages: Vec<RecordedOutage>,
}

/// The object that a drain was made for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct MadeFor {
    /// The kind of the object.
    pub kind: RequesterKind,
    /// The name of the object, or NAMESPACE/NAME for a Machine of Cluster API or OpenShift.
    pub name: String,
    /// The revision of a NodeRollout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<String>,
}

/// The kinds of object that create NodeDrains.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize, JsonSchema)]
pub enum RequesterKind {
    Machine,
    NodeRollout,
    RepairPolicy,
}

/// What had become of a node when its NodeDrain was released.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize, JsonSchema)]
pub enum NodeOutcome {
    Removed,
    NodeGone,
    Returned,
    Cancelled,
    LeftCordoned,
    StillOutOfService,
}

/// What a Machine, a NodeRollout or a RepairPolicy concluded about a node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Conclusion {
    /// A Machine's deletion is Undone, or is Removed if no drain's outcome says so. A rollout's node is Done, Failed, or
    /// Skipped by a person. A node under repair is Repaired, Failed, or Released by a person.
    pub result: RequestResult,
    /// When that was concluded.
    pub at: Time,
    /// The explanation for people, such as the cause of a failure.
    pub message: String,
}

/// The results that a conclusion can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize, JsonSchema)]
pub enum RequestResult {
    Removed,
    Undone,
    Done,
    Failed,
    Skipped,
    Repaired,
    Released,
}
