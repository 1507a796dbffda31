//! Explains why a PodDisruptionBudget (PDB) blocks the eviction of a pod, and what an operator can do about it.
//!
//! The API server's refusal says little, so the cause of the blocker (the pod that delays the drain) is worked out from
//! the PDB's status and from its other pods. Some messages suggest Surge, which starts a pod's replacement before the
//! pod is evicted.

use std::sync::Arc;

use decant_api::{BlockerReason, Suggestion};
use decant_core::text;

use crate::{
    model::{Pod, PodDisruptionBudget},
    pods::{
        cause::{Cause, NEEDS_ACTION_AFTER, Urgency},
        context::{BudgetPods, PodContext},
        remedy,
        surge::{self, SurgeState},
    },
};

/// Returns why the pod's PDBs would refuse its eviction, assuming that they do. Returns `None` if no PDB selects the
/// pod.
pub fn cause(context: &PodContext) -> Option<Cause> {
    let mut cause = match context.budgets.as_slice() {
        [] => return None,
        [budget] => by_budget(context, budget),
        budgets => {
            let names = text::list(budgets.iter().map(|budget| &budget.meta.name), 10);
            let message = format!(
                "PodDisruptionBudgets {names} all select the pod, and Kubernetes evicts no pod that has more than \
                 one PDB; narrow or delete all but one"
            );
            Cause::new(BlockerReason::MultipleBudgets, Urgency::Now, message).offering(remedy::keep_one_budget(budgets))
        }
    };
    // Operators such as Rook and CloudNativePG relax their own PDBs once they see the cordon.
    let operator = context.budgets.iter().find_map(|budget| budget.meta.owner_references.first());
    if let Some(operator) = operator.filter(|_| cause.urgency == Urgency::Now) {
        cause.urgency = Urgency::IfItLasts;
        cause.message = format!("{} ({operator} manages the PDB, and may relax it by itself)", cause.message);
    }
    Some(cause)
}

/// Whether one more pod would satisfy the pod's PDB, and Surge has not been tried for the pod. If so, the pod's
/// [advice](PodContext::surge_advice) says whether it can be surged.
pub fn may_advise_surge(context: &PodContext) -> bool {
    let needs_every_pod = |budget: &Arc<PodDisruptionBudget>| {
        budget.status.expected_pods > 0 && budget.status.desired_healthy == budget.status.expected_pods
    };
    surge::replica_set(&context.pod).is_some()
        && matches!(context.surge, SurgeState::Unchecked | SurgeState::NotPermitted)
        && context.budget().is_some_and(needs_every_pod)
}

/// Returns a remark to append to a blocker's message. `why` completes a sentence after "since".
pub fn why_surge_cannot_help(why: &str) -> String {
    format!(" (Surge cannot help, since {why})")
}

fn by_budget(context: &PodContext, budget: &PodDisruptionBudget) -> Cause {
    let (name, status) = (&budget.meta.name, &budget.status);
    let counts = format!(
        "{} of {} pods healthy, {} required",
        status.current_healthy, status.expected_pods, status.desired_healthy
    );
    // This is the number of the PDB's pods that are neither terminating nor finished, or 0 if that is not known.
    let pods = match &context.budget_pods {
        BudgetPods::All(pods) => pods.iter().filter(|pod| !pod.meta.is_deleting() && !pod.is_finished()).count(),
        BudgetPods::AllHealthy => status.current_healthy.try_into().unwrap_or_default(),
        BudgetPods::Unknown | BudgetPods::Pending(_) => 0,
    };
    let unsatisfiable = |message: String| {
        // No patch is offered for a PDB that has an owner, because its operator would undo the change.
        let can_relax = pods > 0 && budget.meta.owner_references.is_empty();
        Cause::new(BlockerReason::BudgetUnsatisfiable, Urgency::Now, message)
            .offering(can_relax.then(|| remedy::relax(budget, pods)))
    };
    let exhausted = |message: String| Cause::new(BlockerReason::BudgetExhausted, Urgency::IfItLasts, message);
    // The API server takes an eviction from `disruptionsAllowed` at once, but the counts are updated only later. Until
    // then, they would seem to allow a disruption.
    let no_room = if status.current_healthy > status.desired_healthy {
        format!("PodDisruptionBudget {name} allows no disruption (its counts of healthy pods are not up to date yet)")
    } else {
        format!("PodDisruptionBudget {name} allows no disruption ({counts})")
    };
    let awaited = awaited(context);
    // A surge adds a pod beyond the controller's scale. That helps a PDB that expects the scale, but a PDB with a whole
    // number as `minAvailable` counts the extra pod among its expected pods.
    let is_too_strict =
        status.desired_healthy >= status.expected_pods && (!context.is_surged() || budget.has_fixed_minimum());

    if let Some(words) = budget.count_failure() {
        let words = text::shorten(words, 400);
        unsatisfiable(format!(
            "PodDisruptionBudget {name} allows no eviction, since its pods cannot be counted ({words}); give the PDB \
             a whole number as minAvailable, or delete it"
        ))
    } else if !budget.is_current() {
        exhausted(format!(
            "PodDisruptionBudget {name} has changed, and kube-controller-manager has yet to count its pods; if that \
             lasts, check that kube-controller-manager is running"
        ))
    } else if !context.pod.is_ready() && !budget.lets_unready_pods_go() {
        let message = format!(
            "the pod is not ready, but PodDisruptionBudget {name} ({counts}) still protects it; \
             fix the pod, or set unhealthyPodEvictionPolicy: AlwaysAllow on the PDB"
        );
        Cause::new(BlockerReason::PodUnhealthy, Urgency::Now, message).offering([remedy::let_unready_pods_go(budget)])
    } else if let Some(cause) = awaited.filter(|_| context.is_surged()).and_then(|pod| unschedulable(name, pod)) {
        cause
    } else if status.expected_pods == 0 {
        unsatisfiable(format!(
            "PodDisruptionBudget {name} allows no eviction, since no scalable controller says how many pods to expect; \
             give the PDB a whole number as minAvailable, or delete it"
        ))
    } else if is_too_strict {
        let advice = context.surge_advice.as_ref().filter(|_| may_advise_surge(context));
        let nowhere = context.has_no_other_node.then_some("no other node could run the pod's replacement");
        let objection = advice.and_then(|advice| advice.objection.as_deref().or(nowhere));
        let could_surge = advice.is_some() && objection.is_none();
        let surge = if could_surge { "use Surge (defaultAction: Surge), " } else { "" };
        let why_not = objection.map(why_surge_cannot_help).unwrap_or_default();
        let cause = unsatisfiable(format!(
            "PodDisruptionBudget {name} allows no eviction even with every pod healthy ({counts}); \
             {surge}add a replica or relax the PDB{why_not}"
        ));
        Cause { suggestion: could_surge.then_some(Suggestion::Surge), ..cause }
    } else if budget.is_charged_for(&context.pod) {
        // The API server subtracts an eviction from the PDB before it deletes the pod, and does not undo that if the
        // request then fails or is cut off.
        exhausted(format!(
            "{no_room}, since it counts an unfinished eviction of this pod; that eviction either goes through in a \
             moment, or Kubernetes stops counting it within 2 minutes"
        ))
    } else if let Some(pod) = awaited {
        let cause = unschedulable(name, pod).unwrap_or_else(|| unready(&no_room, pod));
        Cause { awaited: Some(pod.meta.uid.clone()), ..cause }
    } else {
        exhausted(format!("{no_room}; the drain goes on as soon as another of the PDB's pods is ready"))
    }
}

/// Returns the pod that the PDB is waiting for. This is the other unready pod that is least likely to become ready. If
/// there is none, it is a terminating pod, because a StatefulSet does not replace a pod until it has stopped.
fn awaited(context: &PodContext) -> Option<&Arc<Pod>> {
    let others = context.budget_pods.that_were_read().iter().filter(|pod| pod.meta.uid != context.pod.meta.uid);
    let unready = others.clone().filter(|pod| !pod.is_ready() && !pod.meta.is_deleting() && !pod.is_finished());
    // `false` sorts first, so an unschedulable pod is chosen first, then a pod with a failing container, and then the
    // pod that has been unready the longest.
    unready
        .min_by_key(|pod| (pod.unschedulable().is_none(), pod.container_failure().is_none(), pod.unready_since()))
        .or_else(|| others.filter(|pod| pod.meta.is_deleting()).min_by_key(|pod| pod.meta.deletion_timestamp))
}

fn unschedulable(budget: &str, pod: &Pod) -> Option<Cause> {
    let words = text::shorten(pod.unschedulable()?, 500);
    let message = format!(
        "PodDisruptionBudget {budget} waits for pod {}, which no node will take ({words}); add or free a node that \
         fits it",
        pod.meta.name
    );
    Some(Cause::new(BlockerReason::ReplacementUnschedulable, Urgency::Now, message))
}

/// The cause for a PDB that waits for `pod`, which is unready or terminating. `no_room` is the start of the message,
/// and says that the PDB allows no disruption.
fn unready(no_room: &str, pod: &Pod) -> Cause {
    let (urgency, state) = match pod.container_failure() {
        _ if let Some(due) = pod.meta.deletion_timestamp => (
            Urgency::From(due + NEEDS_ACTION_AFTER),
            format!(
                "is terminating, and due to be gone at {}; the drain goes on once that pod is replaced",
                decant_core::stamp(due)
            ),
        ),
        Some(failure) => (Urgency::Now, format!("is in {failure}; fix that pod")),
        None => (
            Urgency::From(pod.unready_since().unwrap_or_default() + NEEDS_ACTION_AFTER),
            "is not ready; the drain goes on as soon as that pod is ready".to_owned(),
        ),
    };
    let message = format!("{no_room}, and waits for pod {}, which {state}", pod.meta.name);
    Cause::new(BlockerReason::BudgetExhausted, urgency, message).offering([remedy::describe(pod)])
}
