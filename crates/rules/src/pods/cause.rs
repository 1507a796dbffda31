//! The reason why a pod blocks a drain, with its remedies and its urgency.
//!
//! A [`Cause`] does not record when it began. Once the caller knows that, [`Cause::into_blocker`] turns it into an
//! entry of the NodeDrain's `status.blockers`.

use chrono::TimeDelta;
use decant_api::{Blocker, BlockerReason, Remedy, Suggestion, Time, Uid};
use decant_core::text;

use crate::model::Pod;

/// How long a cause that usually clears by itself may last before it is reported as needing action.
pub const NEEDS_ACTION_AFTER: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: BlockerReason,
    pub urgency: Urgency,
    pub message: String,
    /// Commands that an operator could run to unblock the pod.
    pub remedies: Vec<Remedy>,
    /// A setting of the drain that would help.
    pub suggestion: Option<Suggestion>,
    /// Another pod that the blocked pod waits for. If this changes, the drain is making progress and the cause counts
    /// as new.
    pub awaited: Option<Uid>,
}

/// When a cause needs a person to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Never,
    /// The cause needs action once it has lasted for [`NEEDS_ACTION_AFTER`].
    IfItLasts,
    /// The cause needs action from this time, or once it has lasted for [`NEEDS_ACTION_AFTER`] if that is sooner.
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

    /// Returns from when a cause that began at `since` needs action, or `None` if it never does.
    pub fn needs_action_at(&self, since: Time) -> Option<Time> {
        match self.urgency {
            Urgency::Never => None,
            Urgency::IfItLasts => Some(since + NEEDS_ACTION_AFTER),
            Urgency::From(at) => Some(at.min(since + NEEDS_ACTION_AFTER)),
            // The default time is the Unix epoch, which is always in the past.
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
