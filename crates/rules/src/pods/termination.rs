//! When a terminating pod stops holding a drain.

use chrono::TimeDelta;
use decant_api::Time;

use crate::model::{Node, Pod, Readiness};

/// How long a terminating pod is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TerminationWait {
    UntilGone,
    /// After a forced deletion, which does not wait for finalizers.
    UntilStopped,
    /// On an unreachable node, where nothing will confirm the end.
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

    /// From when `pod` no longer holds the drain, though it still exists.
    pub fn ends(self, pod: &Pod) -> Option<Time> {
        match self {
            Self::UntilGone => None,
            Self::UntilStopped => pod.has_stopped().then(Time::default),
            Self::OneSecond => pod.terminating_since().map(|since| since + TimeDelta::seconds(1)),
        }
    }

    pub fn waits_for(self, pod: &Pod, now: Time) -> bool {
        self.ends(pod).is_none_or(|ends| now < ends)
    }
}
