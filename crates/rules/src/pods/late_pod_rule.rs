//! Decides what happens to late pods, which are found on a node after its drain has finished.
//!
//! Most late pods have to leave like any other pod. The exception is a pod that somebody started on the drained node on
//! purpose, such as a debug shell or a maintenance Job.
//!
//! decant takes a pod to have been started on purpose (`was_sent`) if it was created after the drain finished, and it
//! tolerates the cordon or sets `spec.nodeName`.

use decant_api::{NodeDrain, Purpose, Time};

use super::surge;
use crate::model::{Node, Pod};

/// Says which pods must still leave the node of a finished drain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LatePodRule {
    /// When the drain finished.
    pub completed: Time,
    /// If the cordon was lifted and put back, the time until which the node could take new pods.
    pub open_until: Option<Time>,
    /// Whether the drain waits for a Job that was started on the drained node on purpose. A removal does, so that the
    /// Job can finish first.
    pub waits_for_jobs: bool,
}

impl LatePodRule {
    /// Returns `None` until the drain has finished.
    pub fn of(drain: &NodeDrain, node: &Node) -> Option<Self> {
        let waits_for_jobs = drain.spec.purpose == Purpose::Removal;
        Some(Self { completed: drain.completed_at()?, open_until: node.open_until(), waits_for_jobs })
    }

    /// Whether `pod` must leave the node. Only a pod that was started on the drained node on purpose may stay, and only
    /// if it has no controller, or belongs to a Job that the drain does not wait for.
    pub fn includes(self, pod: &Pod) -> bool {
        // Timestamps are in whole seconds. A pod that the scheduler bound late is older than the cordon, and the cordon
        // was at least a second old when the drain completed. A pod with the same timestamp as the completion is
        // therefore new.
        let was_sent = pod.meta.created() >= self.completed && pod.gets_past_a_cordon();
        if !was_sent {
            true
        } else if pod.is_of_a_job() {
            self.waits_for_jobs
        } else {
            // Whoever set `spec.nodeName` while the cordon was lifted believed that the node was in service.
            let came_in = self.open_until.is_some_and(|open| pod.meta.created() < open) && !pod.tolerates_a_cordon();
            // A pod with a controller other than a Job is a workload's replica that got past the cordon, so it has to
            // leave.
            surge::controller(pod).is_some() || came_in
        }
    }
}
