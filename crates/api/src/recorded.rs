//! What a NodeDrain's status gathers for its DrainRecord.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlockerReason, Time, Uid};

/// A pod that had to go.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordedPod {
    /// Its namespace and name.
    pub pod: String,
    /// Its UID.
    pub uid: Uid,
    /// Forced is a deletion after the timeout. Other is for one that finished, that someone else removed or spared, or whose
    /// eviction was not stored before decant was killed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<PodOutcome>,
}

/// How a pod went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize, JsonSchema)]
pub enum PodOutcome {
    Evicted,
    Surged,
    Forced,
    Other,
}

/// A pod that held a drain up.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RecordedBlocker {
    /// Its namespace and name.
    pub pod: String,
    /// Why, as one word for programs.
    pub reason: BlockerReason,
    /// From when.
    pub since: Time,
    /// Until when.
    pub until: Time,
    /// What the blocker last said.
    pub message: String,
}
