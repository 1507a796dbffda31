use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Purpose, RecordedBlocker, RecordedPod, Time, Uid};

/// What a NodeDrain did.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "decant.dev",
    version = "v1",
    kind = "DrainRecord",
    derive = "PartialEq",
    doc = "A DrainRecord is what a released NodeDrain leaves behind. decant writes it once, and deletes it when it is old.",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "User", type_ = "string", json_path = ".spec.user"),
    printcolumn(name = "Result", type_ = "string", json_path = ".spec.result"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "For", type_ = "string", priority = "1", json_path = ".spec.reason")
)]
#[serde(rename_all = "camelCase")]
pub struct DrainRecordSpec {
    /// The Node's name.
    pub node_name: String,
    /// The Node's UID, if there was such a Node.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<Uid>,
    /// The NodeDrain's name.
    pub node_drain: String,
    /// The kind of requester that made it, such as cli, machine or rollout. Absent for one that was applied.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requester: Option<String>,
    /// Who asked, as they declared it, or else the field manager. The audit log is the authority.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// Why they asked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Maintenance, or Removal if the node was not to come back.
    pub purpose: Purpose,
    /// When the NodeDrain was made.
    pub requested_at: Time,
    /// When its turn came, and the node was cordoned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted_at: Option<Time>,
    /// When evicting began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When decant began to delete pods after a timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced_at: Option<Time>,
    /// When the drain finished. Absent if it was cancelled first.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Time>,
    /// When the NodeDrain was deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Time>,
    /// The last reason of its Drained condition.
    pub result: String,
    /// That condition's message.
    pub message: String,
    /// The pods that went, at most 250.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods: Vec<RecordedPod>,
    /// The blockers that lasted 10 s or more: the 20 longest.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<RecordedBlocker>,
}
