//! Why disruption budgets hold a pod.

use std::sync::Arc;

use decant_api::{BlockerReason, Suggestion};
use decant_core::text;

use crate::{
    model::{Budget, Pod},
    pods::{
        cause::{Cause, NEEDS_ACTION_AFTER, Urgency},
        context::{BudgetPods, PodContext},
        remedy,
        surge::{self, SurgeState},
    },
};

/// `None` if no budget selects it.
pub fn cause(context: &PodContext) -> Option<Cause> {
    let mut cause = match context.budgets.as_slice() {
        [] => return None,
        [budget] => by_budget(context, budget),
        budgets => {
            let names = text::list(budgets.iter().map(|budget| &budget.meta.name), 10);
            let message = format!(
                "budgets {names} all select it, and Kubernetes evicts no pod that has more than one; narrow or delete all but one"
            );
            Cause::new(BlockerReason::MultipleBudgets, Urgency::Now, message).offering(remedy::keep_one_budget(budgets))
        }
    };
    // Operators such as Rook and CloudNativePG lift their own budgets once they see the cordon.
    let operator = context.budgets.iter().find_map(|budget| budget.meta.owner_references.first());
    if let Some(operator) = operator.filter(|_| cause.urgency == Urgency::Now) {
        cause.urgency = Urgency::IfItLasts;
        cause.message = format!("{} ({operator} manages the budget, and may lift it by itself)", cause.message);
    }
    Some(cause)
}

/// Whether one more pod would satisfy the pod's budget, and nobody has tried Surge for it. Its
/// [advice](PodContext::surge_advice) then says whether it can be surged.
pub fn may_advise_surge(context: &PodContext) -> bool {
    let needs_every_pod = |budget: &Arc<Budget>| {
        budget.status.expected_pods > 0 && budget.status.desired_healthy == budget.status.expected_pods
    };
    surge::replica_set(&context.pod).is_some()
        && matches!(context.surge, SurgeState::Unchecked)
        && context.budget().is_some_and(needs_every_pod)
}

/// Words for the end of a message.
pub fn why_surge_cannot_help(why: &str) -> String {
    format!(" (Surge cannot help, since {why})")
}

fn by_budget(context: &PodContext, budget: &Budget) -> Cause {
    let (name, status) = (&budget.meta.name, &budget.status);
    let counts = format!(
        "{} of {} pods healthy, {} required",
        status.current_healthy, status.expected_pods, status.desired_healthy
    );
    let pods = match &context.budget_pods {
        BudgetPods::All(pods) => pods.iter().filter(|pod| !pod.meta.is_deleting() && !pod.is_finished()).count(),
        BudgetPods::AllHealthy => status.current_healthy.try_into().unwrap_or_default(),
        BudgetPods::Unknown | BudgetPods::Pending(_) => 0,
    };
    let unsatisfiable = |message: String| {
        // An operator would undo a change to its budget.
        let can_relax = pods > 0 && budget.meta.owner_references.is_empty();
        Cause::new(BlockerReason::BudgetUnsatisfiable, Urgency::Now, message)
            .offering(can_relax.then(|| remedy::relax(budget, pods)))
    };
    let exhausted = |message: String| Cause::new(BlockerReason::BudgetExhausted, Urgency::IfItLasts, message);
    let awaited = awaited(context);
    // A surged pod is one more than its owner's scale, which is what a budget expects unless its minimum is fixed.
    let is_too_strict =
        status.desired_healthy >= status.expected_pods && (!context.is_surged() || budget.has_fixed_minimum());

    if let Some(words) = budget.count_failure() {
        let words = text::shorten(words, 400);
        unsatisfiable(format!(
            "budget {name} allows no eviction, since its pods cannot be counted ({words}); give it a whole number as \
             minAvailable, or delete it"
        ))
    } else if !budget.is_current() {
        exhausted(format!(
            "budget {name} has changed, and kube-controller-manager has yet to count its pods; if that lasts, see that it runs"
        ))
    } else if !context.pod.is_ready() && !budget.lets_unready_pods_go() {
        let message = format!(
            "it is not ready, and budget {name} ({counts}) protects it all the same; \
             fix the pod, or set unhealthyPodEvictionPolicy: AlwaysAllow on the budget"
        );
        Cause::new(BlockerReason::PodUnhealthy, Urgency::Now, message).offering([remedy::let_unready_pods_go(budget)])
    } else if let Some(cause) = awaited.filter(|_| context.is_surged()).and_then(|pod| unschedulable(name, pod)) {
        cause
    } else if status.expected_pods == 0 {
        unsatisfiable(format!(
            "budget {name} allows no eviction, since no scalable controller says how many pods to expect; \
             give it a whole number as minAvailable, or delete it"
        ))
    } else if is_too_strict {
        let advice = context.surge_advice.as_ref().filter(|_| may_advise_surge(context));
        let could_surge = advice.is_some_and(|advice| advice.objection.is_none());
        let surge = if could_surge { "use Surge (defaultAction: Surge), " } else { "" };
        let why_not =
            advice.and_then(|advice| advice.objection.as_deref()).map(why_surge_cannot_help).unwrap_or_default();
        let cause = unsatisfiable(format!(
            "budget {name} allows no eviction even with every pod healthy ({counts}); {surge}add a replica or relax the budget{why_not}"
        ));
        Cause { suggestion: could_surge.then_some(Suggestion::Surge), ..cause }
    } else if budget.is_charged_for(&context.pod) {
        // The API server charges the budget first, and does not take that back if the request then fails or is cut off.
        exhausted(format!(
            "budget {name} has no room ({counts}), since it counts an unfinished eviction of this pod; \
             Kubernetes gives that room back within 2 minutes, and decant then evicts"
        ))
    } else if let Some(pod) = awaited {
        let cause =
            unschedulable(name, pod).unwrap_or_else(|| unready(&format!("budget {name} has no room ({counts})"), pod));
        Cause { awaited: Some(pod.meta.uid.clone()), ..cause }
    } else {
        exhausted(format!(
            "budget {name} has no room ({counts}); decant evicts as soon as another of its pods is ready"
        ))
    }
}

/// Of the budget's other pods that are not ready, the one that is least likely to become so. Failing that, one that is
/// slow to stop, since a StatefulSet does not replace it until it has.
fn awaited(context: &PodContext) -> Option<&Arc<Pod>> {
    let others = context.budget_pods.that_were_read().iter().filter(|pod| pod.meta.uid != context.pod.meta.uid);
    let unready = others.clone().filter(|pod| !pod.is_ready() && !pod.meta.is_deleting() && !pod.is_finished());
    unready
        .min_by_key(|pod| (pod.unschedulable().is_none(), pod.container_failure().is_none(), pod.unready_since()))
        .or_else(|| others.filter(|pod| pod.meta.is_deleting()).min_by_key(|pod| pod.meta.deletion_timestamp))
}

fn unschedulable(budget: &str, pod: &Pod) -> Option<Cause> {
    let words = text::shorten(pod.unschedulable()?, 500);
    let message = format!(
        "budget {budget} waits for pod {}, which no node will take ({words}); add or free a node that fits it",
        pod.meta.name
    );
    Some(Cause::new(BlockerReason::ReplacementUnschedulable, Urgency::Now, message))
}

fn unready(no_room: &str, pod: &Pod) -> Cause {
    let (urgency, state) = match pod.container_failure() {
        _ if let Some(due) = pod.meta.deletion_timestamp => (
            Urgency::From(due + NEEDS_ACTION_AFTER),
            format!(
                "is terminating, and due to be gone at {}; decant evicts once it is replaced",
                decant_core::stamp(due)
            ),
        ),
        Some(failure) => (Urgency::Now, format!("is in {failure}; fix that pod")),
        None => (
            Urgency::From(pod.unready_since().unwrap_or_default() + NEEDS_ACTION_AFTER),
            "is not ready; decant evicts as soon as it is".to_owned(),
        ),
    };
    let message = format!("{no_room}, and waits for pod {}, which {state}", pod.meta.name);
    Cause::new(BlockerReason::BudgetExhausted, urgency, message).offering([remedy::describe(pod)])
}
