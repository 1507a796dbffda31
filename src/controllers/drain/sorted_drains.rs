//! The NodeDrains that name one node, sorted by where each stands. No I/O.

use std::sync::Arc;

use decant_api::{Duration, NodeDrain};
use decant_core::Custom;
use decant_rules::{model::Node, policy::Wait};

use super::admission::AdmissionResult;

/// Whether a drain's requester has finished with it, though it has yet to delete it. The engine then leaves the Node as it
/// is: such a requester may lift the cordon itself, and that must not be put back.
pub type IsRequesterDone = fn(&NodeDrain, &Node) -> bool;

/// Each list is oldest first.
#[derive(Default)]
pub struct SortedDrains {
    /// Not yet safe to act on, since their deletion would go unnoticed.
    pub without_finalizer: Vec<Arc<NodeDrain>>,
    /// Their Node does not exist.
    pub without_node: Vec<Arc<NodeDrain>>,
    /// They name the Node, but have yet to record its UID.
    pub without_uid: Vec<Arc<NodeDrain>>,
    /// Admission has yet to decide on a drain.
    pub has_undecided: bool,
    /// A drain has lapsed: see [`IsRequesterDone`].
    pub is_requester_done: bool,
    /// A drain cannot be read, and may be holding the node.
    pub has_unreadable: bool,
    /// The `evictionDelay` that the policies give the node.
    pub eviction_delay: Option<Duration>,
    /// Not admitted yet, and why.
    pub waiting: Vec<(Arc<NodeDrain>, Wait)>,
    /// Admitted.
    pub admitted_drains: Vec<Arc<NodeDrain>>,
    /// Deleted and not yet released, whatever their Node.
    pub deleted: Vec<Arc<NodeDrain>>,
}

impl SortedDrains {
    pub fn new(
        drains: Vec<Arc<NodeDrain>>,
        node: Option<&Node>,
        admission: impl Fn(&NodeDrain) -> Option<AdmissionResult>,
        is_requester_done: IsRequesterDone,
    ) -> Self {
        let mut sorted = Self::default();
        for drain in drains {
            match (drain.is_deleting(), drain.has_finalizer(), node, drain.node_uid()) {
                (true, true, ..) => sorted.deleted.push(drain),
                (true, false, ..) => {}
                (false, false, ..) => sorted.without_finalizer.push(drain),
                (.., Some(_), None) => sorted.without_uid.push(drain),
                (.., Some(node), Some(uid)) if node.meta.uid == *uid && is_requester_done(&drain, node) => {
                    sorted.is_requester_done = true;
                }
                (.., Some(node), Some(uid)) if node.meta.uid == *uid => match admission(&drain) {
                    Some(AdmissionResult::Admitted) => sorted.admitted_drains.push(drain),
                    Some(AdmissionResult::Wait(wait)) => sorted.waiting.push((drain, wait)),
                    None => sorted.has_undecided = true,
                },
                _ => sorted.without_node.push(drain),
            }
        }
        sorted
    }

    pub fn deleted_from<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Arc<NodeDrain>> {
        self.deleted.iter().filter(|drain| drain.node_uid() == Some(&node.meta.uid))
    }

    /// Whether a drain had begun to evict from an earlier Node of this name.
    pub fn has_started_on_another(&self, node: &Node) -> bool {
        self.without_node
            .iter()
            .chain(&self.deleted)
            .any(|drain| drain.has_started() && drain.node_uid() != Some(&node.meta.uid))
    }
}
