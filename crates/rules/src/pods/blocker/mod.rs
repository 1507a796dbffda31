//! Why a pod is still on its node, and what to do about it.
//!
//! A message gives the cause, then the remedy. It holds nothing that changes with time alone, and not the pod's own
//! name, so that pods held for one cause share one message.

mod budgets;
mod list;

use chrono::TimeDelta;
use decant_core::stamp;

pub use self::{
    budgets::may_advise_surge,
    list::{MOST_LISTED, grouped, sort, summary},
};
use decant_api::{Blocker, BlockerReason, Suggestion, Time, names};
use decant_core::text;

use super::{
    answer::EvictionAnswer,
    cause::{Cause, Urgency},
    context::PodContext,
    remedy, surge,
    treatment::ActionSource,
};
use crate::model::{Pod, PodPhase};

/// A kubelet needs a moment after the grace period to kill a pod and report it.
const OVERDUE_AFTER: TimeDelta = TimeDelta::seconds(10);
/// A pod whose eviction or end takes longer than this is named.
pub const SLOW_AFTER: TimeDelta = TimeDelta::seconds(10);

/// Kubernetes' default grace period, which is what a longer one is offered to be cut to.
pub const USUAL_GRACE_SECONDS: i32 = 30;

/// `cause`, for a pod that was to be surged and is evicted as usual. `why` is the reason for that.
pub fn despite_surge(mut cause: Cause, why: Option<&str>, surge_state: &surge::SurgeState) -> Cause {
    if let surge::SurgeState::Failed(failure) = surge_state {
        cause.remedies.splice(..0, failure.cause.remedies.iter().cloned());
    }
    let note = why.map(budgets::why_surge_cannot_help).unwrap_or_default();
    Cause { message: cause.message + &note, ..cause }
}

/// Why the eviction of `context` got `answer`, if that holds the drain up.
pub fn refused(context: &PodContext, answer: &EvictionAnswer) -> Option<Cause> {
    let error =
        |what: &str| Cause::new(BlockerReason::Error, Urgency::IfItLasts, format!("{what}; decant keeps retrying"));
    Some(match answer {
        EvictionAnswer::Accepted => return None,
        EvictionAnswer::Budget | EvictionAnswer::MultipleBudgets => budgets::cause(context)
            .unwrap_or_else(|| error("a disruption budget that decant cannot see refused the eviction")),
        EvictionAnswer::Webhook(words) => Cause::new(
            BlockerReason::WebhookDenied,
            Urgency::IfItLasts,
            format!("{words}; decant keeps retrying, and the webhook's owner can say what it waits for"),
        ),
        EvictionAnswer::Forbidden(words) => Cause::new(
            BlockerReason::Forbidden,
            Urgency::Now,
            format!("{words}; grant decant's ServiceAccount that right, as decant manifests does"),
        ),
        EvictionAnswer::NamespaceTerminating => Cause::new(
            BlockerReason::WaitingForCompletion,
            Urgency::IfItLasts,
            format!(
                "namespace {} is being deleted, which will remove the pod; wait for that",
                context.pod.meta.namespace
            ),
        ),
        EvictionAnswer::Throttled(_) => error("the API server is throttling evictions"),
        EvictionAnswer::Stale(words) | EvictionAnswer::Failed(words) | EvictionAnswer::Unknown(words) => {
            error(&format!("the eviction failed: {words}"))
        }
    })
}

/// What the budgets would say to an eviction now, as the API server works it out.
pub fn expected(context: &PodContext) -> Option<Cause> {
    let PodContext { pod, budgets, .. } = context;
    let passes = match budgets.as_slice() {
        _ if pod.status.phase == PodPhase::Pending || pod.meta.is_deleting() => true,
        [budget] => budget.disruptions_allowed() > 0 || (!pod.is_ready() && budget.lets_unready_pods_go()),
        _ => false,
    };
    budgets::cause(context).filter(|_| !passes)
}

/// Whether the pod is left alone on purpose, so that the wait for it is no failure.
pub fn is_intended(blocker: &Blocker) -> bool {
    matches!(blocker.reason, BlockerReason::WaitingForCompletion | BlockerReason::HeldBack) && !blocker.needs_action
}

pub fn unanswered() -> Cause {
    let message = "the API server has yet to answer its eviction, as when an admission webhook hangs; decant waits for the answer";
    Cause::new(BlockerReason::Error, Urgency::IfItLasts, message)
}

pub fn held_back(context: &PodContext, wave: i64) -> Cause {
    let message = format!(
        "its order is {}, and DrainPolicy rules have the pods of order {wave} go first; clear their way, or change the rules",
        context.treatment.order
    );
    Cause::new(BlockerReason::HeldBack, Urgency::Never, message)
}

pub fn outlasts_its_owner(pod: &Pod) -> Cause {
    let owner = pod.owning_pod().map_or("", |owner| &owner.name);
    let message =
        format!("its controller is pod {owner}, which may need it until that pod has gone; clear that pod's way");
    Cause::new(BlockerReason::HeldBack, Urgency::Never, message)
}

/// Why a terminating pod is still there, and when that changes by time alone. No cause until it is slow.
pub fn terminating(pod: &Pod, now: Time) -> (Option<Cause>, Option<Time>) {
    let slow_at = pod.terminating_since().and_then(|since| since.checked_add_signed(SLOW_AFTER));
    if overdue_at(pod).is_some_and(|at| now >= at) {
        (Some(overdue(pod)), None)
    } else if slow_at.is_some_and(|at| now >= at) {
        let deadline = stamp(pod.meta.deletion_timestamp.unwrap_or_default());
        let can_shorten = pod.meta.deletion_grace_period_seconds > USUAL_GRACE_SECONDS.into();
        let shorten = if can_shorten { ", or shorten that with --grace-period (gracePeriodSeconds)" } else { "" };
        let message = format!("it is stopping, and its grace period lasts until {deadline}; wait{shorten}");
        let cause = Cause::new(BlockerReason::Terminating, Urgency::Never, message);
        (Some(Cause { suggestion: can_shorten.then_some(Suggestion::ShorterGracePeriod), ..cause }), overdue_at(pod))
    } else {
        (None, slow_at)
    }
}

fn overdue_at(pod: &Pod) -> Option<Time> {
    pod.meta.deletion_timestamp?.checked_add_signed(OVERDUE_AFTER)
}

fn overdue(pod: &Pod) -> Cause {
    let due = stamp(pod.meta.deletion_timestamp.unwrap_or_default());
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
    let deployment = surge::SurgeOrigin::of(pod).map(|origin| format!("Deployment {}", origin.deployment.name));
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

pub fn waits_for_completion(context: &PodContext) -> Cause {
    let message = if context.treatment.source == ActionSource::Maintenance {
        "its Job was sent to the drained node, and may be maintaining it; wait for it to finish, or delete the Job"
    } else {
        "it is marked to run to completion; wait for it to finish, or delete it"
    };
    Cause::new(BlockerReason::WaitingForCompletion, Urgency::Never, message)
}

#[cfg(test)]
mod tests;
