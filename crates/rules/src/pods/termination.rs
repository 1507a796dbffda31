//! Decides when a drain stops waiting for a terminating pod.
//!
//! A drain normally waits until the Pod object is gone. It stops sooner if the drain is forced, or if the node is
//! unreachable.

use chrono::TimeDelta;
use decant_api::Time;

use crate::model::{Node, Pod, Readiness};

/// How long a drain waits for a terminating pod.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TerminationWait {
    UntilGone,
    /// The drain waits until the pod has stopped, but not for its finalizers. This applies after a forced deletion.
    UntilStopped,
    /// The drain waits for one second after the deletion. This applies on an unreachable node, whose kubelet will never
    /// confirm that the pod has stopped.
    OneSecond,
}

impl TerminationWait {
    pub fn on(node: &Node, forced: bool) -> Self {
        match node.readiness() {
            Readiness::Unreachable => Self::OneSecond,
            _ if forced => Self::UntilStopped,
            _ => Self::UntilGone,
        }
    }

    /// Returns from when `pod` no longer blocks the drain although it still exists, or `None` if no such time is known.
    pub fn ends(self, pod: &Pod) -> Option<Time> {
        match self {
            Self::UntilGone => None,
            // The default time is the Unix epoch, so the wait for a pod that has stopped is already over.
            Self::UntilStopped => pod.has_stopped().then(Time::default),
            Self::OneSecond => pod.terminating_since().map(|since| since + TimeDelta::seconds(1)),
        }
    }

    pub fn waits_for(self, pod: &Pod, now: Time) -> bool {
        self.ends(pod).is_none_or(|ends| now < ends)
    }
}
