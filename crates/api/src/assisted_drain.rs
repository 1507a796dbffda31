//! The AssistedDrain kind, in which decant keeps track of a drain that another tool is making.
//!
//! Only decant writes these objects. They let a new leader carry on where the last one stopped, and they are what
//! `decant status` shows.

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Blocker, PodRef, RecordedBlocker, RecordedOutage, RecordedPod, Time, Uid};

/// What decant knows about another tool's drain of one node.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "decant.dev",
    version = "v1",
    kind = "AssistedDrain",
    category = "decant",
    derive = "PartialEq",
    doc = "An AssistedDrain shows that another tool is evicting the pods of a node, and what those evictions wait for. decant creates it with the name of the node, and deletes it when the evictions end.",
    printcolumn(name = "Evicting", type_ = "string", json_path = ".spec.users[0]"),
    printcolumn(name = "Waiting for", type_ = "string", json_path = ".spec.blockers[0].reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct AssistedDrainSpec {
    /// The UID of the Node.
    #[serde(rename = "nodeUID")]
    pub node_uid: Uid,
    /// The users who have asked for evictions, as the API server named them. At most 5 are listed.
    pub users: Vec<String>,
    /// When the first eviction was requested.
    pub started_at: Time,
    /// The pods whose eviction has been requested, and that are still running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requests: Vec<RequestedEviction>,
    /// The pods that cannot be evicted yet, as in a NodeDrain's status.blockers. At most 20 are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub blockers: Vec<Blocker>,
    /// The pods that have left the node so far, as in a DrainRecord's spec.pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_pods: Vec<RecordedPod>,
    /// The pods that have blocked the drain so far, as in a DrainRecord's spec.blockers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_blockers: Vec<RecordedBlocker>,
    /// The workloads that the drain has left with no ready pod, as in a DrainRecord's spec.outages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_outages: Vec<RecordedOutage>,
}

/// A pod whose eviction another tool has requested.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RequestedEviction {
    /// The pod that is to be evicted.
    pub pod: PodRef,
    /// When the eviction was first requested. The longest delay counts from this time.
    pub since: Time,
}
