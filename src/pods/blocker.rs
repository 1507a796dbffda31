//! Why a pod is still on its node, and what to do about it.
//!
//! A message gives the cause, then the remedy. It holds nothing that changes with time alone, and not the pod's own
//! name, so that pods held for one cause share one message.

use chrono::TimeDelta;

use super::{
    Answer, Source, Subject,
    surge::{self, Situation},
};
use crate::{
    api::{self, Blocker, BlockerReason, Time, names},
    cluster::objects::{Budget, Pod, PodPhase},
    text,
};

/// How long a cause that usually clears by itself may last before someone should look.
pub const PATIENCE: TimeDelta = TimeDelta::minutes(10);
/// A kubelet needs a moment after the grace period to kill a pod and report it.
const OVERDUE_AFTER: TimeDelta = TimeDelta::seconds(10);
pub const MOST_LISTED: usize = 20;
const USE_SURGE: &str = "use Surge (defaultAction: Surge), ";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cause {
    pub reason: BlockerReason,
    pub urgency: Urgency,
    pub message: String,
}

/// When a cause needs a person to act.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Urgency {
    Never,
    IfItLasts,
    Now,
}

impl Cause {
    pub fn new(reason: BlockerReason, urgency: Urgency, message: impl Into<String>) -> Self {
        Self { reason, urgency, message: message.into() }
    }

    pub fn into_blocker(self, pod: &Pod, since: Time, now: Time) -> Blocker {
        let needs_action =
            self.urgency == Urgency::Now || (self.urgency == Urgency::IfItLasts && now >= since + PATIENCE);
        let message = text::shorten(&text::one_line(&self.message), 1000);
        Blocker { pod: pod.reference(), reason: self.reason, needs_action, since, message }
    }
}

/// Why the eviction of `subject` got `answer`, if that holds the drain up.
pub fn refused(subject: &Subject, answer: &Answer) -> Option<Cause> {
    by_answer(subject, answer).map(|cause| with_surge_note(subject, cause))
}

fn with_surge_note(subject: &Subject, mut cause: Cause) -> Cause {
    if let Situation::Ordinary(why) = &subject.surge {
        cause.message = format!("{} (it cannot be surged, since {why})", cause.message);
    }
    cause
}

fn by_answer(subject: &Subject, answer: &Answer) -> Option<Cause> {
    let error =
        |what: &str| Cause::new(BlockerReason::Error, Urgency::IfItLasts, format!("{what}; decant keeps retrying"));
    Some(match answer {
        Answer::Accepted => return None,
        Answer::Budget | Answer::MultipleBudgets => by_budgets(subject)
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
            Urgency::Never,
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
    by_budgets(subject).filter(|_| !passes).map(|cause| with_surge_note(subject, cause))
}

fn by_budgets(subject: &Subject) -> Option<Cause> {
    let mut cause = match subject.budgets.as_slice() {
        [] => return None,
        [budget] => by_budget(subject, budget),
        budgets => Cause::new(
            BlockerReason::MultipleBudgets,
            Urgency::Now,
            format!(
                "budgets {} all select it, and Kubernetes evicts no pod that has more than one; narrow or delete all but one",
                text::list(budgets.iter().map(|budget| &budget.meta.name), 10),
            ),
        ),
    };
    // Operators such as Rook and CloudNativePG lift their own budgets once they see the cordon.
    let operator = subject.budgets.iter().find_map(|budget| budget.meta.owner_references.first());
    if let Some(operator) = operator.filter(|_| cause.urgency == Urgency::Now) {
        cause.urgency = Urgency::IfItLasts;
        cause.message = format!("{} ({operator} manages the budget, and may lift it by itself)", cause.message);
    }
    Some(cause)
}

fn by_budget(subject: &Subject, budget: &Budget) -> Cause {
    let (name, status) = (&budget.meta.name, &budget.status);
    let counts = format!(
        "{} of {} pods healthy, {} required",
        status.current_healthy, status.expected_pods, status.desired_healthy
    );
    let urgent = |reason, message: String| Cause::new(reason, Urgency::Now, message);
    if !budget.is_current() {
        let message =
            format!("budget {name} has changed, and kube-controller-manager has yet to count its pods; wait for that");
        Cause::new(BlockerReason::BudgetExhausted, Urgency::Never, message)
    } else if !subject.pod.is_ready() && !budget.lets_unready_pods_go() {
        urgent(
            BlockerReason::PodUnhealthy,
            format!(
                "it is not ready, and budget {name} ({counts}) protects it all the same; \
                 fix the pod, or set unhealthyPodEvictionPolicy: AlwaysAllow on the budget"
            ),
        )
    } else if let Some(pending) = subject.unschedulable.as_ref().filter(|_| subject.is_surged()) {
        unschedulable(name, pending)
    } else if status.expected_pods == 0 {
        urgent(
            BlockerReason::BudgetUnsatisfiable,
            format!(
                "budget {name} allows no eviction, since no scalable controller says how many pods to expect; \
                 give it a whole number as minAvailable, or delete it"
            ),
        )
    } else if status.desired_healthy >= status.expected_pods && !subject.is_surged() {
        let could_surge =
            surge::replica_set(&subject.pod).is_some() && !matches!(subject.surge, Situation::Ordinary(_));
        let surge = if could_surge { USE_SURGE } else { "" };
        urgent(
            BlockerReason::BudgetUnsatisfiable,
            format!(
                "budget {name} allows no eviction even with every pod healthy ({counts}); {surge}add a replica or relax the budget"
            ),
        )
    } else if budget.is_charged_for(&subject.pod) {
        // The API server charges the budget first, and does not take that back if the request then fails or is cut off.
        let message = format!(
            "budget {name} has no room ({counts}), since it counts an unfinished eviction of this pod; \
             Kubernetes gives that room back within 2 minutes, and decant then evicts"
        );
        Cause::new(BlockerReason::BudgetExhausted, Urgency::Never, message)
    } else if let Some(pending) = &subject.unschedulable {
        unschedulable(name, pending)
    } else {
        let message =
            format!("budget {name} has no room ({counts}); decant evicts as soon as another of its pods is ready");
        Cause::new(BlockerReason::BudgetExhausted, Urgency::Never, message)
    }
}

pub fn suggests_surge(blocker: &Blocker) -> bool {
    blocker.reason == BlockerReason::BudgetUnsatisfiable && blocker.message.contains(USE_SURGE)
}

fn unschedulable(budget: &str, pending: &Pod) -> Cause {
    // The scheduler's account of preemption repeats the first part and is rarely the cause.
    let words = pending.unschedulable().unwrap_or_default().split(" preemption:").next().unwrap_or_default();
    let words = text::shorten(words.trim_end_matches(['.', ',']), 500);
    let message = format!(
        "budget {budget} waits for pod {}, which no node will take ({words}); add or free a node that fits it",
        pending.meta.name
    );
    Cause::new(BlockerReason::ReplacementUnschedulable, Urgency::Now, message)
}

pub fn overdue_at(pod: &Pod) -> Option<Time> {
    pod.meta.deletion_timestamp?.checked_add_signed(OVERDUE_AFTER)
}

pub fn overdue(pod: &Pod) -> Cause {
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
    Cause::new(BlockerReason::TerminationOverdue, Urgency::Now, message)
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
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::{BlockerReason::*, *};
    use crate::fixtures::{at, budget, pod, subject};

    fn counts(healthy: i64, required: i64, expected: i64) -> Value {
        let allowed = (healthy - required).max(0);
        json!({"status": {"currentHealthy": healthy, "desiredHealthy": required, "expectedPods": expected, "disruptionsAllowed": allowed}})
    }

    #[test]
    fn a_budget_is_diagnosed_from_its_counts() {
        let unready = json!({"status": {"conditions": []}});
        let pending = json!({"status": {"phase": "Pending"}});
        for (fields, budgets, reason) in [
            (json!({}), vec![], None),
            (json!({}), vec![counts(3, 2, 3)], None),
            (json!({}), vec![counts(2, 2, 3)], Some(BudgetExhausted)),
            (json!({}), vec![counts(1, 1, 1)], Some(BudgetUnsatisfiable)),
            (json!({}), vec![counts(1, 0, 0)], None),
            (json!({}), vec![counts(0, 0, 0)], Some(BudgetUnsatisfiable)),
            (json!({}), vec![json!({"metadata": {"generation": 2}})], Some(BudgetExhausted)),
            (json!({}), vec![counts(3, 1, 3), counts(3, 1, 3)], Some(MultipleBudgets)),
            (unready.clone(), vec![counts(1, 2, 3)], Some(PodUnhealthy)),
            (unready.clone(), vec![counts(2, 2, 3)], None),
            (unready, vec![json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})], None),
            (pending, vec![counts(0, 1, 1)], None),
        ] {
            let mut subject = subject(pod("p", fields.clone()));
            subject.budgets = budgets.iter().map(|fields| budget("b", fields.clone())).collect();
            assert_eq!(expected(&subject).map(|cause| cause.reason), reason, "{fields} {budgets:?}");
        }
    }

    #[test]
    fn an_unfinished_eviction_is_blamed_only_for_its_own_pod() {
        for (charged, words) in [("p", "an unfinished eviction"), ("other", "another of its pods is ready")] {
            let (mut subject, mut fields) = (subject(pod("p", json!({}))), counts(2, 2, 3));
            fields["status"]["disruptedPods"] = json!({charged: at(0)});
            subject.budgets = vec![budget("b", fields)];
            let cause = expected(&subject).unwrap();
            assert!(cause.message.contains(words), "{cause:?}");
        }
    }

    #[test]
    fn some_causes_need_action_only_once_they_have_lasted() {
        let mut operated = counts(1, 1, 1);
        operated["metadata"] =
            json!({"ownerReferences": [{"apiVersion": "x/v1", "kind": "Cluster", "name": "pg", "uid": "1"}]});
        for (budget_fields, answer, at_first, at_last) in [
            (counts(1, 1, 1), Answer::Budget, true, true),
            (counts(2, 2, 3), Answer::Budget, false, false),
            (operated, Answer::Budget, false, true),
            (json!({}), Answer::Webhook("no".into()), false, true),
            (json!({}), Answer::Failed("500".into()), false, true),
            (json!({}), Answer::Forbidden("no".into()), true, true),
        ] {
            let mut subject = subject(pod("p", json!({})));
            subject.budgets = vec![budget("b", budget_fields)];
            let cause = refused(&subject, &answer).unwrap();
            let needs_action = |seconds| cause.clone().into_blocker(&subject.pod, at(0), at(seconds)).needs_action;
            assert_eq!((needs_action(599), needs_action(600)), (at_first, at_last), "{cause:?}");
        }
    }

    #[test]
    fn the_summary_is_sorted_grouped_and_capped() {
        let blocker = |name: &str, urgency, message: &str| {
            let pod: Arc<Pod> = pod(name, json!({}));
            Cause::new(Error, urgency, message).into_blocker(&pod, at(0), at(0))
        };
        let mut blockers = ["d", "c", "b", "a"].map(|name| blocker(name, Urgency::Never, "slow")).to_vec();
        blockers.extend(["g", "f", "e"].map(|name| blocker(name, Urgency::Never, name)));
        blockers.push(blocker("z", Urgency::Now, "stuck\n\u{1b}[2J"));
        sort(&mut blockers);
        assert_eq!(
            summary(&blockers),
            "shop/z (Error): stuck \\u{1b}[2J. shop/a, shop/b, shop/c and 1 more (Error): slow. shop/e (Error): e. \
             And 2 pods for other causes."
        );
    }
}
