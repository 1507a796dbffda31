//! Why a pod is blocked, before that becomes a blocker in a status.

use chrono::TimeDelta;
use decant_api::{Blocker, BlockerReason, Remedy, Suggestion, Time, Uid};
use decant_core::text;

use crate::model::Pod;

/// How long a cause that usually clears by itself may last before someone should look.
pub const NEEDS_ACTION_AFTER: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: BlockerReason,
    pub urgency: Urgency,
    pub message: String,
    pub remedies: Vec<Remedy>,
    pub suggestion: Option<Suggestion>,
    /// Another pod that the blocked one waits for. When that changes the drain is moving, and the cause counts as new.
    pub awaited: Option<Uid>,
}

/// When a cause needs a person to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Never,
    IfItLasts,
    /// From this time, or sooner if it lasts.
    From(Time),
    Now,
}

impl Cause {
    pub fn new(reason: BlockerReason, urgency: Urgency, message: impl Into<String>) -> Self {
        Self { reason, urgency, message: message.into(), remedies: Vec::new(), suggestion: None, awaited: None }
    }

    pub fn offering(mut self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        self.remedies.extend(remedies);
        self
    }

    /// From when it needs action, if it has lasted `since` then.
    pub fn needs_action_at(&self, since: Time) -> Option<Time> {
        match self.urgency {
            Urgency::Never => None,
            Urgency::IfItLasts => Some(since + NEEDS_ACTION_AFTER),
            Urgency::From(at) => Some(at.min(since + NEEDS_ACTION_AFTER)),
            Urgency::Now => Some(Time::default()),
        }
    }

    pub fn into_blocker(self, pod: &Pod, since: Time, now: Time) -> Blocker {
        let needs_action = self.needs_action_at(since).is_some_and(|at| now >= at);
        let Self { reason, message, remedies, suggestion, .. } = self;
        let message = text::shorten(&text::one_line(&message), 1400);
        Blocker { pod: pod.reference(), reason, needs_action, since, message, remedies, suggestion }
    }
}
