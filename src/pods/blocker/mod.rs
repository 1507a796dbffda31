//! Why a pod is still on its node, and what to do about it.
//!
//! A message gives the cause, then the remedy. It holds nothing that changes with time alone, and not the pod's own
//! name, so that pods held for one cause share one message.

mod budgets;

use chrono::TimeDelta;

use super::{Answer, Source, Subject, remedy, surge};
use crate::{
    api::{self, Blocker, BlockerReason, Remedy, Time, Uid, names},
    cluster::objects::{Pod, PodPhase},
    text,
};

/// How long a cause that usually clears by itself may last before someone should look.
pub const PATIENCE: TimeDelta = TimeDelta::minutes(10);
/// A kubelet needs a moment after the grace period to kill a pod and report it.
const OVERDUE_AFTER: TimeDelta = TimeDelta::seconds(10);
/// A pod whose eviction or end takes longer than this is named.
pub const SLOW: TimeDelta = TimeDelta::seconds(10);
pub const MOST_LISTED: usize = 20;
/// Kubernetes' default grace period, which is what a longer one is offered to be cut to.
pub const USUAL_GRACE_SECONDS: i32 = 30;
const SHORTEN_GRACE: &str = ", or shorten that with --grace-period (gracePeriodSeconds)";
const USE_SURGE: &str = "use Surge (defaultAction: Surge), ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: BlockerReason,
    pub urgency: Urgency,
    pub message: String,
    pub remedies: Vec<Remedy>,
    /// Another pod that it waits for. When that changes the drain is moving, and the cause counts as new.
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
        Self { reason, urgency, message: message.into(), remedies: Vec::new(), awaited: None }
    }

    pub fn offering(mut self, remedies: impl IntoIterator<Item = Remedy>) -> Self {
        self.remedies.extend(remedies);
        self
    }

    /// For a pod that was to be surged, and is evicted as usual.
    pub fn despite_surge(mut self, why: Option<&str>, situation: &surge::Situation) -> Self {
        if let surge::Situation::Failed(failure) = situation {
            self.remedies.splice(..0, failure.cause.remedies.iter().cloned());
        }
        let note = why.map(|why| format!(" (Surge cannot help, since {why})")).unwrap_or_default();
        Self { message: self.message + &note, ..self }
    }

    /// From when it needs action, if it has lasted `since` then.
    pub fn needs_action_at(&self, since: Time) -> Option<Time> {
        match self.urgency {
            Urgency::Never => None,
            Urgency::IfItLasts => Some(since + PATIENCE),
            Urgency::From(at) => Some(at.min(since + PATIENCE)),
            Urgency::Now => Some(Time::default()),
        }
    }

    pub fn into_blocker(self, pod: &Pod, since: Time, now: Time) -> Blocker {
        let needs_action = self.needs_action_at(since).is_some_and(|at| now >= at);
        let message = text::shorten(&text::one_line(&self.message), 1400);
        Blocker { pod: pod.reference(), reason: self.reason, needs_action, since, message, remedies: self.remedies }
    }
}

/// Why the eviction of `subject` got `answer`, if that holds the drain up.
pub fn refused(subject: &Subject, answer: &Answer) -> Option<Cause> {
    let error =
        |what: &str| Cause::new(BlockerReason::Error, Urgency::IfItLasts, format!("{what}; decant keeps retrying"));
    Some(match answer {
        Answer::Accepted => return None,
        Answer::Budget | Answer::MultipleBudgets => budgets::cause(subject)
            .unwrap_or_else(|| error("a disruption budget that decant cannot see refused the eviction")),
        Answer::Webhook(words) => Cause::new(
            BlockerReason::WebhookDenied,
            Urgency::IfItLasts,
            format!("{words}; decant keeps retrying, and the webhook's owner can say what it waits for"),
        ),
        Answer::Forbidden(words) => Cause::new(
            BlockerReason::Forbidden,
            Urgency::Now,
            format!("{words}; grant decant's ServiceAccount that right, as config/rbac/ does"),
        ),
        Answer::NamespaceTerminating => Cause::new(
            BlockerReason::WaitingForCompletion,
            Urgency::IfItLasts,
            format!(
                "namespace {} is being deleted, which will remove the pod; wait for that",
                subject.pod.meta.namespace
            ),
        ),
        Answer::Throttled(_) => error("the API server is throttling evictions"),
        Answer::Stale(words) | Answer::Failed(words) | Answer::Unknown(words) => {
            error(&format!("the eviction failed: {words}"))
        }
    })
}

/// What the budgets would say to an eviction now, as the API server works it out.
pub fn expected(subject: &Subject) -> Option<Cause> {
    let Subject { pod, budgets, .. } = subject;
    let passes = match budgets.as_slice() {
        _ if pod.status.phase == PodPhase::Pending || pod.meta.is_deleting() => true,
        [budget] => budget.room() > 0 || (!pod.is_ready() && budget.lets_unready_pods_go()),
        _ => false,
    };
    budgets::cause(subject).filter(|_| !passes)
}

pub fn suggests_surge(blocker: &Blocker) -> bool {
    blocker.reason == BlockerReason::BudgetUnsatisfiable && blocker.message.contains(USE_SURGE)
}

pub fn suggests_shorter_grace(blocker: &Blocker) -> bool {
    blocker.reason == BlockerReason::Terminating && blocker.message.ends_with(SHORTEN_GRACE)
}

/// Whether the pod is left alone on purpose, so that the wait for it is no failure.
pub fn is_intended(blocker: &Blocker) -> bool {
    matches!(blocker.reason, BlockerReason::WaitingForCompletion | BlockerReason::HeldBack) && !blocker.needs_action
}

pub fn unanswered() -> Cause {
    let message = "the API server has yet to answer its eviction, as when an admission webhook hangs; decant waits for the answer";
    Cause::new(BlockerReason::Error, Urgency::IfItLasts, message)
}

pub fn held_back(subject: &Subject, wave: i64) -> Cause {
    let message = format!(
        "its order is {}, and DrainPolicy rules have the pods of order {wave} go first; clear their way, or change the rules",
        subject.fate.order
    );
    Cause::new(BlockerReason::HeldBack, Urgency::Never, message)
}

/// Why a terminating pod is still there, and when that changes by time alone. No cause until it is slow.
pub fn terminating(pod: &Pod, now: Time) -> (Option<Cause>, Option<Time>) {
    let slow_at = pod.terminating_since().and_then(|since| since.checked_add_signed(SLOW));
    if overdue_at(pod).is_some_and(|at| now >= at) {
        (Some(overdue(pod)), None)
    } else if slow_at.is_some_and(|at| now >= at) {
        let deadline = api::stamp(pod.meta.deletion_timestamp.unwrap_or_default());
        let shorten =
            if pod.meta.deletion_grace_period_seconds > USUAL_GRACE_SECONDS.into() { SHORTEN_GRACE } else { "" };
        let message = format!("it is stopping, and its grace period lasts until {deadline}; wait{shorten}");
        (Some(Cause::new(BlockerReason::Terminating, Urgency::Never, message)), overdue_at(pod))
    } else {
        (None, slow_at)
    }
}

fn overdue_at(pod: &Pod) -> Option<Time> {
    pod.meta.deletion_timestamp?.checked_add_signed(OVERDUE_AFTER)
}

fn overdue(pod: &Pod) -> Cause {
    let due = api::stamp(pod.meta.deletion_timestamp.unwrap_or_default());
    let message = match pod.meta.finalizers.as_slice() {
        [] => {
            format!("it has been overdue to stop since {due}; check the kubelet and the container runtime on the node")
        }
        finalizers => format!(
            "it has been overdue to stop since {due}, with finalizers {}; have their owners remove them",
            text::list(finalizers, 10)
        ),
    };
    let remedy =
        if pod.meta.finalizers.is_empty() { remedy::force_delete(pod) } else { remedy::remove_finalizers(pod) };
    Cause::new(BlockerReason::TerminationOverdue, Urgency::Now, message).offering([remedy])
}

pub fn keeps_returning(pod: &Pod) -> Cause {
    let deployment = surge::Origin::of(pod).map(|origin| format!("Deployment {}", origin.deployment.name));
    let owner = pod.meta.controller().map(ToString::to_string).or(deployment).unwrap_or("something".to_owned());
    let how = if pod.tolerates_a_cordon() { "it tolerates the cordon" } else { "it names the node in spec.nodeName" };
    let message = format!(
        "{owner} put it back after its eviction, since {how}; to leave it, put the label {}=skip in its pod \
         template, or add a DrainPolicy rule with action: Skip",
        names::POD_DRAIN[0]
    );
    Cause::new(BlockerReason::KeepsReturning, Urgency::Now, message)
}

pub fn awaiting_replacement(longest: TimeDelta) -> Cause {
    let message = format!(
        "it is gone, but the cordon would not keep its replacement off the node; decant waits up to {}s to see where \
         that goes",
        longest.num_seconds()
    );
    Cause::new(BlockerReason::AwaitingReplacement, Urgency::Never, message)
}

pub fn waits_for_completion(subject: &Subject) -> Cause {
    let message = if subject.fate.source == Source::Maintenance {
        "its Job was sent to the drained node, and may be maintaining it; wait for it to finish, or delete the Job"
    } else {
        "it is marked to run to completion; wait for it to finish, or delete it"
    };
    Cause::new(BlockerReason::WaitingForCompletion, Urgency::Never, message)
}

/// Those that need action first.
pub fn sort(blockers: &mut [Blocker]) {
    blockers.sort_by(|a, b| (!a.needs_action, a.reason, &a.pod).cmp(&(!b.needs_action, b.reason, &b.pod)));
}

/// Sorted blockers, as runs that share a cause.
pub fn grouped(blockers: &[Blocker]) -> Vec<Vec<&Blocker>> {
    let mut groups: Vec<Vec<&Blocker>> = Vec::new();
    for blocker in blockers {
        match groups.iter_mut().find(|group| group[0].message == blocker.message) {
            Some(group) => group.push(blocker),
            None => groups.push(vec![blocker]),
        }
    }
    groups
}

/// One line on sorted blockers, for a condition.
pub fn summary(blockers: &[Blocker]) -> String {
    const MOST_CAUSES: usize = 3;
    let groups = grouped(blockers);
    let causes = groups.iter().take(MOST_CAUSES).map(|group| {
        format!(
            "{} ({}): {}.",
            text::list(group.iter().map(|blocker| &blocker.pod), 3),
            group[0].reason,
            group[0].message
        )
    });
    let others = groups.iter().skip(MOST_CAUSES).map(Vec::len).sum();
    let others = (others > 0).then(|| format!("And {} for other causes.", text::count(others, "pod")));
    causes.chain(others).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests;
