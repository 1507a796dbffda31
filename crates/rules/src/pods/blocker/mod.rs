//! Explains why a pod is still on a node that is being drained. Such a pod, with its cause, is called a blocker.
//!
//! A message gives the cause and then the remedy, and is shown after the names of the pods that it applies to. It never
//! contains the pod's own name, so that pods with the same cause share one message. It also contains nothing that
//! changes with time alone, such as an age.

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

/// How long after its grace period a pod counts as overdue. The kubelet needs a moment to kill the pod and report that.
const OVERDUE_AFTER: TimeDelta = TimeDelta::seconds(10);
/// A pod is reported as a blocker once its eviction or its termination has taken this long.
pub const SLOW_AFTER: TimeDelta = TimeDelta::seconds(10);

/// Kubernetes' default grace period. decant suggests shortening a grace period only if it is longer than this.
pub const USUAL_GRACE_SECONDS: i32 = 30;

/// Extends `cause` for a pod that was meant to be surged (replaced before its eviction) but is evicted in the ordinary
/// way. `why` is the reason why Surge could not help.
pub fn despite_surge(mut cause: Cause, why: Option<&str>, surge_state: &surge::SurgeState) -> Cause {
    if let surge::SurgeState::Failed(failure) = surge_state {
        // The remedies for the failed surge go before the remedies for the refused eviction.
        cause.remedies.splice(..0, failure.cause.remedies.iter().cloned());
    }
    let note = why.map(budgets::why_surge_cannot_help).unwrap_or_default();
    Cause { message: cause.message + &note, ..cause }
}

/// Explains the `answer` to the pod's eviction. Returns `None` if the eviction was accepted.
pub fn refused(context: &PodContext, answer: &EvictionAnswer) -> Option<Cause> {
    let error =
        |what: &str| Cause::new(BlockerReason::Error, Urgency::IfItLasts, format!("{what}; decant keeps retrying"));
    Some(match answer {
        EvictionAnswer::Accepted => return None,
        EvictionAnswer::RefusedByBudget | EvictionAnswer::MultipleBudgets => budgets::cause(context)
            .unwrap_or_else(|| error("a PodDisruptionBudget that decant cannot see refused the eviction")),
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

/// Predicts why the pod's PodDisruptionBudgets would refuse an eviction now, by the API server's rules. Returns `None`
/// if they would allow it.
pub fn predicted_refusal(context: &PodContext) -> Option<Cause> {
    let PodContext { pod, budgets, .. } = context;
    let passes = match budgets.as_slice() {
        // The API server does not consult PDBs for a pod that is pending or already terminating.
        _ if pod.status.phase == PodPhase::Pending || pod.meta.is_deleting() => true,
        [budget] => budget.disruptions_allowed() > 0 || (!pod.is_ready() && budget.lets_unready_pods_go()),
        // The API server refuses to evict a pod that has several PDBs. A pod with no PDB also reaches this arm, but
        // `budgets::cause` returns `None` for it.
        _ => false,
    };
    budgets::cause(context).filter(|_| !passes)
}

/// Whether decant is leaving the pod running on purpose, so that the wait is not a failure. Such a pod runs to
/// completion, or waits for other pods of the node to leave first (`HeldBack`).
pub fn is_intended(blocker: &Blocker) -> bool {
    matches!(blocker.reason, BlockerReason::WaitingForCompletion | BlockerReason::HeldBack) && !blocker.needs_action
}

/// The cause for a pod whose eviction request is taking a long time.
pub fn unanswered() -> Cause {
    let message = "the API server has yet to answer the pod's eviction, as when an admission webhook hangs; \
                   decant waits for the answer";
    Cause::new(BlockerReason::Error, Urgency::IfItLasts, message)
}

/// The cause for a pod that waits for other pods of the node, to which the drain rules give the lower eviction order
/// `wave`.
pub fn held_back(context: &PodContext, wave: i64) -> Cause {
    let message = format!(
        "the pod's order is {}, and the drain rules evict the pods of order {wave} first; unblock those pods, or \
         change the rules",
        context.treatment.order
    );
    Cause::new(BlockerReason::HeldBack, Urgency::Never, message)
}

/// The cause for a pod that is evicted only after the pod that controls it is gone.
pub fn waits_for_its_owner(pod: &Pod) -> Cause {
    let owner = pod.owning_pod().map_or("", |owner| &owner.name);
    let message =
        format!("the pod's controller is pod {owner}, which may need it and has to leave first; unblock that pod");
    Cause::new(BlockerReason::HeldBack, Urgency::Never, message)
}

/// Returns why a terminating pod is still there, and when that answer changes without any event. There is no cause
/// until the pod has been terminating for [`SLOW_AFTER`] or is overdue.
pub fn terminating(pod: &Pod, now: Time) -> (Option<Cause>, Option<Time>) {
    let slow_at = pod.terminating_since().and_then(|since| since.checked_add_signed(SLOW_AFTER));
    if overdue_at(pod).is_some_and(|at| now >= at) {
        (Some(overdue(pod)), None)
    } else if slow_at.is_some_and(|at| now >= at) {
        let deadline = stamp(pod.meta.deletion_timestamp.unwrap_or_default());
        let can_shorten = pod.meta.deletion_grace_period_seconds > USUAL_GRACE_SECONDS.into();
        let shorten = if can_shorten { ", or shorten that with --grace-period (gracePeriodSeconds)" } else { "" };
        let message = format!("the pod is stopping, and its grace period lasts until {deadline}; wait{shorten}");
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
            format!(
                "the pod has been overdue to stop since {due}; check the kubelet and the container runtime on the node"
            )
        }
        finalizers => format!(
            "the pod has been overdue to stop since {due}, with finalizers {}; have their owners remove them",
            text::list(finalizers, 10)
        ),
    };
    let remedy =
        if pod.meta.finalizers.is_empty() { remedy::force_delete(pod) } else { remedy::remove_finalizers(pod) };
    Cause::new(BlockerReason::TerminationOverdue, Urgency::Now, message).offering([remedy])
}

/// The cause for a pod that was recreated on the cordoned node after its eviction. The message suggests `POD_DRAIN[0]`,
/// which is decant's own label `decant.dev/drain`.
pub fn keeps_returning(pod: &Pod) -> Cause {
    let deployment = surge::SurgeOrigin::of(pod).map(|origin| format!("Deployment {}", origin.deployment.name));
    let owner = pod.meta.controller().map(ToString::to_string).or(deployment).unwrap_or("something".to_owned());
    let how = if pod.tolerates_a_cordon() {
        "the pod tolerates the cordon"
    } else {
        "the pod names the node in spec.nodeName"
    };
    let message = format!(
        "{owner} recreated the pod on the node after its eviction, since {how}; to leave it there, put the label \
         {}=skip in its pod template, or add a DrainPolicy rule with action: Skip",
        names::POD_DRAIN[0]
    );
    Cause::new(BlockerReason::KeepsReturning, Urgency::Now, message)
}

/// The cause for a pod that is gone, but whose replacement could still be created on the cordoned node.
pub fn awaiting_replacement(longest: TimeDelta) -> Cause {
    let message = format!(
        "the pod is gone, but the cordon would not keep its replacement off the node; decant waits up to {}s to see \
         where the replacement is scheduled",
        longest.num_seconds()
    );
    Cause::new(BlockerReason::AwaitingReplacement, Urgency::Never, message)
}

/// The cause for a pod that the drain does not evict but lets finish. Either a label or a rule says so, or the pod
/// belongs to a Job that was started on the node after its drain, and so is taken to be maintenance.
pub fn waits_for_completion(context: &PodContext) -> Cause {
    let message = if context.treatment.source == ActionSource::Maintenance {
        "the pod's Job was sent to the drained node, and may be maintaining it; wait for the Job to finish, or \
         delete the Job"
    } else {
        "the pod is marked to run to completion; wait for it to finish, or delete it"
    };
    Cause::new(BlockerReason::WaitingForCompletion, Urgency::Never, message)
}

#[cfg(test)]
mod tests;
