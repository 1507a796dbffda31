//! Tests of the reasons, messages and remedies that are reported for pods that block a drain.

use std::sync::Arc;

use decant_api::{BlockerReason::*, Remedy};
use serde_json::{Value, json};

use super::{
    list::{sort, summary},
    *,
};
use crate::{
    fixtures::{at, budget, context, pod},
    pods::BudgetPods,
};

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
        (
            json!({}),
            vec![json!({"metadata": {"generation": 1}, "status": {"conditions": [{"reason": "SyncFailed"}]}})],
            Some(BudgetUnsatisfiable),
        ),
        (json!({}), vec![counts(3, 1, 3), counts(3, 1, 3)], Some(MultipleBudgets)),
        (unready.clone(), vec![counts(1, 2, 3)], Some(PodUnhealthy)),
        (unready.clone(), vec![counts(2, 2, 3)], None),
        (unready, vec![json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})], None),
        (pending, vec![counts(0, 1, 1)], None),
    ] {
        let mut context = context(pod("p", fields.clone()));
        context.budgets = budgets.iter().map(|fields| budget("b", fields.clone())).collect();
        assert_eq!(predicted_refusal(&context).map(|cause| cause.reason), reason, "{fields} {budgets:?}");
    }
}

#[test]
fn an_unfinished_eviction_is_blamed_only_for_its_own_pod() {
    for (charged, words) in [("p", "an unfinished eviction"), ("other", "another of the PDB's pods is ready")] {
        let (mut context, mut fields) = (context(pod("p", json!({}))), counts(2, 2, 3));
        fields["status"]["disruptedPods"] = json!({charged: at(0)});
        context.budgets = vec![budget("b", fields)];
        let cause = predicted_refusal(&context).unwrap();
        assert!(cause.message.contains(words), "{cause:?}");
    }
}

#[test]
fn counts_that_would_contradict_a_refusal_are_not_quoted() {
    for (healthy, words) in [(4, "not up to date yet"), (3, "3 of 4 pods healthy, 3 required")] {
        let mut context = context(pod("p", json!({})));
        context.budgets = vec![budget("b", counts(healthy, 3, 4))];
        let cause = refused(&context, &EvictionAnswer::RefusedByBudget).unwrap();
        assert!(cause.message.contains(words) && !cause.message.contains("4 of 4"), "{cause:?}");
    }
}

#[test]
fn some_causes_need_action_only_once_they_have_lasted() {
    let mut operated = counts(1, 1, 1);
    operated["metadata"] =
        json!({"ownerReferences": [{"apiVersion": "x/v1", "kind": "Cluster", "name": "pg", "uid": "1"}]});
    for (budget_fields, answer, at_first, at_last) in [
        (counts(1, 1, 1), EvictionAnswer::RefusedByBudget, true, true),
        (counts(2, 2, 3), EvictionAnswer::RefusedByBudget, false, true),
        (json!({"metadata": {"generation": 2}}), EvictionAnswer::RefusedByBudget, false, true),
        (json!({}), EvictionAnswer::NamespaceTerminating, false, true),
        (operated, EvictionAnswer::RefusedByBudget, false, true),
        (json!({}), EvictionAnswer::Webhook("no".into()), false, true),
        (json!({}), EvictionAnswer::Failed("500".into()), false, true),
        (json!({}), EvictionAnswer::Forbidden("no".into()), true, true),
    ] {
        let mut context = context(pod("p", json!({})));
        context.budgets = vec![budget("b", budget_fields)];
        let cause = refused(&context, &answer).unwrap();
        let needs_action = |seconds| cause.clone().into_blocker(&context.pod, at(0), at(seconds)).needs_action;
        assert_eq!((needs_action(599), needs_action(600)), (at_first, at_last), "{cause:?}");
    }
}

#[test]
fn a_budget_without_room_names_the_pod_that_it_waits_for() {
    let unready = |since| json!({"status": {"conditions": [{"type": "Ready", "status": "False", "lastTransitionTime": at(since)}]}});
    let crashing = json!({"status": {"conditions": [], "initContainerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}});
    for (other, words, needs_action) in [
        (unready(-599), "waits for pod other, which is not ready", false),
        (unready(-600), "waits for pod other, which is not ready", true),
        (crashing, "waits for pod other, which is in CrashLoopBackOff", true),
    ] {
        let mut context = context(pod("p", json!({})));
        context.budgets = vec![budget("b", counts(1, 1, 3))];
        context.budget_pods = BudgetPods::All(vec![context.pod.clone(), pod("new", unready(0)), pod("other", other)]);
        let blocker = predicted_refusal(&context).unwrap().into_blocker(&context.pod, at(0), at(0));
        assert!(blocker.message.contains(words) && blocker.needs_action == needs_action, "{blocker:?}");
    }
}

#[test]
fn a_budgets_name_stays_one_word_in_its_remedy() {
    let mut context = context(pod("p", json!({"status": {"conditions": []}})));
    context.budgets = vec![budget("a; $(reboot) 'b", counts(0, 1, 1))];
    let words = shlex::split(&predicted_refusal(&context).unwrap().remedies[0].command).unwrap();
    assert_eq!(words[3..6], ["patch", "pdb", "a; $(reboot) 'b"]);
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

#[test]
fn a_budget_that_waits_for_a_terminating_pod_names_it() {
    let mut context = context(pod("p", json!({})));
    context.budgets = vec![budget("b", counts(1, 1, 2))];
    context.budget_pods =
        BudgetPods::All(vec![context.pod.clone(), pod("other", json!({"metadata": {"deletionTimestamp": at(-600)}}))]);
    let blocker = predicted_refusal(&context).unwrap().into_blocker(&context.pod, at(0), at(0));
    assert!(
        blocker.message.contains("waits for pod other, which is terminating") && blocker.needs_action,
        "{blocker:?}"
    );
}

#[test]
fn a_shorter_grace_period_is_suggested_only_where_it_would_be_shorter() {
    for (grace, suggested) in [(30, false), (31, true)] {
        let pod = pod("p", json!({"metadata": {"deletionTimestamp": at(grace), "deletionGracePeriodSeconds": grace}}));
        let blocker = terminating(&pod, at(10)).0.unwrap().into_blocker(&pod, at(10), at(10));
        assert_eq!(blocker.suggestion == Some(Suggestion::ShorterGracePeriod), suggested);
    }
}

#[test]
fn of_several_budgets_the_widest_is_kept_and_what_deleting_another_would_expose_is_said() {
    let selecting = |key: &str, pods| {
        let mut fields = counts(pods, 1, pods);
        fields["spec"] = json!({"selector": {"matchLabels": {key: "a"}}});
        fields
    };
    for (other_key, warns) in [("app", false), ("tier", true)] {
        let mut context = context(pod("p", json!({})));
        context.budgets = vec![budget("wide", selecting("app", 9)), budget("narrow", selecting(other_key, 2))];
        let Remedy { purpose, command, .. } = predicted_refusal(&context).unwrap().remedies.remove(0);
        assert!(
            command.contains("patch pdb narrow ") && purpose.contains("unprotected") == warns,
            "{purpose}: {command}"
        );
    }
}
