//! The entries of a drain's history: the pods that had to leave the node, the pods that blocked the drain, and the
//! workloads that it left with no ready pod.
//!
//! The drain controller collects these in the NodeDrain's status, and copies them to a DrainRecord when the NodeDrain
//! is deleted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlockerReason, Time, Uid};

/// A pod that had to leave the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RecordedPod {
    /// The namespace and name of the pod.
    pub pod: String,
    /// The UID of the pod.
    pub uid: Uid,
    /// How the pod left the node. Evicted is an ordinary eviction. Surged means that its replacement was started first.
    /// Forced means that decant deleted the pod after the timeout. Other means that the pod finished, that someone else
    /// removed it or exempted it from the drain, or that decant was killed before it had recorded the eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<PodOutcome>,
    /// The workload that the pod belonged to, as KIND NAMESPACE/NAME. Absent if the pod had no controller.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub workload: Option<String>,
}

/// How a pod left the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize, JsonSchema)]
pub enum PodOutcome {
    Evicted,
    Surged,
    Forced,
    Other,
}

/// A period in which one pod blocked a drain.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordedBlocker {
    /// The namespace and name of the pod.
    pub pod: String,
    /// The reason why the pod blocked the drain, as one word for programs.
    pub reason: BlockerReason,
    /// When the pod began to block the drain for this reason.
    pub since: Time,
    /// When the pod stopped blocking the drain for this reason.
    pub until: Time,
    /// The last message that the NodeDrain's status.blockers showed for the pod.
    pub message: String,
}

/// A period in which a workload had no ready pod, because its last ready pod had left the node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordedOutage {
    /// The workload, as KIND NAMESPACE/NAME.
    pub workload: String,
    /// When the workload's last ready pod began to terminate.
    pub since: Time,
    /// When the workload had a ready pod again, or no longer wanted any pod. Absent if decant has not seen that happen.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// True if decant could not read the workload's pods, and so does not know whether another pod was ready.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unconfirmed: bool,
}
