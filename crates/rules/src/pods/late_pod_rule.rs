//! Pods that come to a node after its drain has finished.

use decant_api::{NodeDrain, Purpose, Time};

use super::surge;
use crate::model::{Node, Pod};

/// Which pods a finished drain still wants gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct LatePodRule {
    pub completed: Time,
    pub open_until: Option<Time>,
    /// A Job that is sent to the node has to finish before the node is removed.
    pub waits_for_jobs: bool,
}

impl LatePodRule {
    /// `None` until the drain has finished.
    pub fn of(drain: &NodeDrain, node: &Node) -> Option<Self> {
        let waits_for_jobs = drain.spec.purpose == Purpose::Removal;
        Some(Self { completed: drain.completed_at()?, open_until: node.open_until(), waits_for_jobs })
    }

    /// Every pod but those that someone sent to the drained node on purpose: a debug shell, or a Job.
    pub fn includes(self, pod: &Pod) -> bool {
        // Times are whole seconds. A pod that the scheduler bound late is older than the cordon, which was at least a
        // second old at completion, so a tie is a new pod.
        let was_sent = pod.meta.created() >= self.completed && pod.gets_past_a_cordon();
        if !was_sent {
            true
        } else if pod.is_of_a_job() {
            self.waits_for_jobs
        } else {
            // Whoever named the node while its cordon was lifted took it to be in service.
            let came_in = self.open_until.is_some_and(|open| pod.meta.created() < open) && !pod.tolerates_a_cordon();
            surge::controller(pod).is_some() || came_in
        }
    }
}
