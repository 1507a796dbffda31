//! Sorts the NodeDrains that name one node into groups by how far each has got, so that [`super::decide`] can handle
//! one group at a time. This file does no I/O.
//!
//! A drain first gets a finalizer, then records the UID of its Node, and then waits until admission lets it start.
//! After the drain is deleted it is released, which undoes its changes to the Node.

use std::sync::Arc;

use decant_api::{Duration, NodeDrain};
use decant_core::Custom;
use decant_rules::{model::Node, policy::Wait};

use super::admission::AdmissionResult;

/// Tells whether a drain's requester, which is whatever created the NodeDrain, has finished with the drain but has not
/// deleted it yet. The drain controller then leaves the Node as it is, because such a requester may lift the cordon
/// itself and decant must not put that cordon back.
pub type IsRequesterDone = fn(&NodeDrain, &Node) -> bool;

/// The NodeDrains of one node, in groups. Each list has the oldest drain first.
#[derive(Default)]
pub struct SortedDrains {
    /// Drains that lack decant's finalizer. Acting on them is not safe yet, because their deletion would go unnoticed.
    pub without_finalizer: Vec<Arc<NodeDrain>>,
    /// Drains whose Node does not exist, or has been replaced by another Node of the same name.
    pub without_node: Vec<Arc<NodeDrain>>,
    /// Drains that name the Node, but have not recorded its UID yet.
    pub without_uid: Vec<Arc<NodeDrain>>,
    /// Whether there is a drain that admission has not decided on yet.
    pub has_undecided: bool,
    /// Whether there is a drain that its requester has finished with. See [`IsRequesterDone`].
    pub is_requester_done: bool,
    /// Whether a NodeDrain of this node cannot be decoded. Such a drain may be the one that cordoned the node.
    pub has_unreadable: bool,
    /// The `evictionDelay` that the DrainPolicies set for the node.
    pub eviction_delay: Option<Duration>,
    /// Drains that have not been admitted yet, each with the reason why it waits.
    pub waiting: Vec<(Arc<NodeDrain>, Wait)>,
    /// Drains that admission has allowed to start.
    pub admitted_drains: Vec<Arc<NodeDrain>>,
    /// Drains that are deleted but still have decant's finalizer, including those that were for an earlier Node of the
    /// same name.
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
                // A deleted drain without decant's finalizer is ignored, because it can disappear at any moment.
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
                // No Node has this name, or the Node's UID is not the one that the drain recorded.
                _ => sorted.without_node.push(drain),
            }
        }
        sorted
    }

    /// The deleted drains that recorded the UID of this `node`.
    pub fn deleted_from<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Arc<NodeDrain>> {
        self.deleted.iter().filter(|drain| drain.node_uid() == Some(&node.meta.uid))
    }

    /// Whether a drain had begun to evict pods from an earlier Node that had the same name as `node`.
    pub fn has_started_on_another(&self, node: &Node) -> bool {
        self.without_node
            .iter()
            .chain(&self.deleted)
            .any(|drain| drain.has_started() && drain.node_uid() != Some(&node.meta.uid))
    }
}
