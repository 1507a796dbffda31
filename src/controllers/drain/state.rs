//! What the engine keeps for a node between reconciles. A new leader starts without it, and loses only time.

use std::collections::HashMap;

use decant_api::{Blocker, OnRelease, Uid};

use super::{cordon::MarkBackoff, eviction::NodePods, status::StatusNotes};

#[derive(Default)]
pub struct NodeState {
    /// While the node's pods are watched.
    pub pods: Option<NodePods>,
    pub notes: StatusNotes,
    pub backoff: MarkBackoff,
    /// What becomes of the cordon of each deleted drain, once the fresh reads before its release have been made.
    pub on_release: HashMap<Uid, OnRelease>,
    /// What a release waits for, where no status is written to say so.
    pub unreported_blockers: Vec<Blocker>,
}
