//! OpenShift's and Deckhouse's annotations.

use std::sync::atomic::{AtomicU32, Ordering};

use crate::support::*;

const DESIRED: &str = "machineconfiguration.openshift.io/desiredDrain";
const APPLIED: &str = "machineconfiguration.openshift.io/lastAppliedDrain";
const DRAINING: &str = "update.node.deckhouse.io/draining";
const DRAINED: &str = "update.node.deckhouse.io/drained";

fn annotation<'a>(node: &'a Value, key: &str) -> Option<&'a str> {
    node["metadata"]["annotations"][key].as_str()
}

fn grouped(s: &Scene, short: &str) -> Value {
    s.node_with(short, labelled("node.deckhouse.io/group", "worker"))
}

fn released(s: &Scene, node: &Value) -> Value {
    s.wait("its NodeDrains to go", || s.drains_of(node).is_empty().then_some(()));
    s.now(node)
}

fn via(s: &Scene, command: &str, node: &Value, id: &str) -> Ran {
    s.decant(&[command, node.name(), "--via=OpenShift", "--id", id])
}

#[test]
fn openshift_drains_again_with_no_gap_in_the_cordon_and_then_releases() {
    let s = Scene::shared();
    let node = s.node("a");
    for id in ["one", "two"] {
        let pod = s.pod(id, &node, none());
        assert_eq!(via(&s, "drain", &node, id).ok(), format!("{}: applied drain-{id}\n", node.name()));
        assert!(s.went(&pod) < s.first(&node, |node| annotation(node, APPLIED) == Some(&format!("drain-{id}"))));
    }
    let drain = s.drain_of(&node);
    let debug = s.pod("debug", &node, none());
    via(&s, "drain", &node, "two").ok();
    assert!(s.is_untouched(&drain) && s.is_untouched(&debug));
    assert!(s.versions(&node).iter().map(|(_, node)| node.is_cordoned()).is_sorted());

    s.lab.kubectl(&["uncordon", node.name()]).unwrap();
    s.until(&node, Value::is_cordoned);
    via(&s, "drain", &node, "two").fails(1, "has had its cordon lifted");

    via(&s, "release", &node, "two").ok();
    assert!(!s.now(&node).is_cordoned());
    assert!(s.went(&drain) < s.first(&node, |node| annotation(node, APPLIED) == Some("uncordon-two")));
}

#[test]
fn openshift_leaves_a_cordon_that_is_not_its_own_and_says_whose() {
    let s = Scene::shared();
    let (manual, held) = (s.node_with("a", spec(json!({"unschedulable": true}))), s.node("b"));
    s.decant(&["drain", held.name()]).ok();
    for (node, by) in [(&manual, "someone other than decant"), (&held, "decant drain --name manual")] {
        via(&s, "drain", node, "1").ok();
        via(&s, "release", node, "1").ok();
        assert!(s.now(node).is_cordoned());
        assert_eq!(s.event(node, "CordonKept", by)["type"], "Warning");
    }
}

#[test]
fn a_request_that_is_withdrawn_mid_drain_is_released_and_not_answered() {
    for (ask, withdrawn, answer) in
        [(DESIRED, Value::Null, APPLIED), (DESIRED, json!("uncordon-0"), APPLIED), (DRAINING, Value::Null, DRAINED)]
    {
        let s = Scene::shared();
        let node = grouped(&s, "a");
        s.patch(&node, annotated(answer, "uncordon-0"));
        let (pod, budget) = s.guarded_pod("db", &node);
        s.patch(&node, annotated(ask, "drain-1"));
        s.reports(&s.drain_of(&node), "Blocked");
        s.patch(&node, annotated(ask, withdrawn));
        assert!(!released(&s, &node).is_cordoned());
        s.delete(&budget);
        s.give_it_time();
        assert!(s.is_untouched(&pod) && annotation(&s.now(&node), answer) == Some("uncordon-0"));
    }
}

#[test]
fn a_slow_request_gets_its_warnings() {
    for ask in [DESIRED, DRAINING] {
        let s = Scene::shared();
        let node = grouped(&s, "a");
        s.guarded_pod("db", &node);
        s.patch(&node, annotated(ask, "drain-1"));
        let drain = s.reports(&s.drain_of(&node), "Blocked");
        if ask == DESIRED {
            s.decant(&["drain", node.name(), "--via=openshift", "--id=1", "--wait-timeout=1s"])
                .fails(1, "has no answer to drain-1 after 1s; the request goes on");
            assert_eq!(s.event(&node, "FailedToDrain", "drain-1")["type"], "Warning");
        }
        s.patch_status(&drain, json!({"startedAt": minutes_ago(61)}));
        s.event(&node, "DrainThresholdExceeded", "PodDisruptionBudget db");
        s.event(&node, "DrainFailed", "PodDisruptionBudget db");
        assert!([APPLIED, DRAINED].iter().all(|answer| annotation(&s.now(&node), answer).is_none()));
    }
}

#[test]
fn an_odd_value_gives_one_warning_and_changes_nothing() {
    let s = Scene::shared();
    let values = [String::new(), "reboot-1".into(), "слить-1".into(), format!("drain-{}", "x".repeat(200_000))];
    let nodes: Vec<_> =
        (0..).zip(&values).map(|(n, value)| s.node_with(&format!("n{n}"), annotated(DESIRED, &**value))).collect();
    let ungrouped = s.node_with("ungrouped", annotated(DRAINING, "a"));
    for node in &nodes {
        s.event(node, "UnknownRequest", "which decant ignores");
        s.patch(node, labelled("touched", ""));
    }
    s.give_it_time();
    let writes: Vec<_> = s.requests().into_iter().filter(Request::is_write).map(|request| request.resource).collect();
    assert_eq!(writes, ["events"; 4]);
    assert_eq!(s.versions(&ungrouped).len(), 1);
}

#[test]
fn deckhouse_nodes_drain_side_by_side_and_the_cordon_is_handed_over() {
    let s = Scene::shared();
    let (stuck, node, manual) = (grouped(&s, "a"), grouped(&s, "b"), grouped(&s, "c"));
    s.guarded_pod("db", &stuck);
    s.patch(&stuck, annotated(DRAINING, "bashible"));
    for value in ["bashible", "bashible", "", "обновление"] {
        let pod = s.pod("web", &node, none());
        s.patch(&node, annotated(DRAINING, value));
        let answered = s.until(&node, |node| annotation(node, DRAINED) == Some(value));
        assert!(annotation(&answered, DRAINING).is_none() && answered.is_cordoned() && s.find(&pod).is_none());
        // The requester lifts the cordon as soon as it likes.
        s.patch(&node, annotated(DRAINED, Value::Null).with(spec(json!({"unschedulable": false}))));
        assert_eq!(marks(&released(&s, &node)), marks(&node));
    }
    s.patch(&node, annotated(DRAINING, "user"));
    s.until(&node, |node| annotation(node, DRAINED) == Some("user"));
    assert_eq!(
        marks(&released(&s, &node)),
        marks(&node.clone().with(annotated(DRAINED, "user")).with(spec(json!({"unschedulable": true}))))
    );
    // Left on a node in service, that answer would let a later update reboot it undrained.
    s.lab.kubectl(&["uncordon", node.name()]).unwrap();
    s.until(&node, |now| marks(now) == marks(&node));

    s.guarded_pod("kv", &manual);
    s.patch(&manual, annotated(DRAINING, "a").with(spec(json!({"unschedulable": true}))));
    s.reports(&s.drain_of(&manual), "Blocked");
    s.patch(&manual, annotated(DRAINING, Value::Null));
    assert!(released(&s, &manual).is_cordoned());
}

#[test]
fn an_answer_that_is_refused_is_tried_again_without_draining_again() {
    let s = Scene::shared();
    let node = grouped(&s, "a");
    let (_, budget) = s.guarded_pod("db", &node);
    s.patch(&node, annotated(DRAINING, "a"));
    let drain = s.reports(&s.drain_of(&node), "Blocked");
    s.until(&node, |node| node.is("DrainInProgress"));
    let refusals = AtomicU32::new(0);
    let replies = move |_: &str| match refusals.fetch_add(1, Ordering::SeqCst) {
        0 | 1 => Reply::Deny(400, "no".into()),
        2 | 3 => Reply::Fail,
        _ => Reply::Allow,
    };
    let _webhook = s.lab.write_webhook(&objects::node(""), &s.id, replies).unwrap();
    s.delete(&budget);
    s.until(&node, |node| annotation(node, DRAINED) == Some("a"));
    s.gone(&drain);
    assert_eq!(s.requests().iter().filter(|request| request.is("create", "nodedrains")).count(), 1);
}

#[test]
fn requests_outlast_a_restart_and_are_off_by_default() {
    let s = Scene::own();
    let (first, second) = (s.node_with("a", annotated(DESIRED, "drain-1")), grouped(&s, "b"));
    let budgets = [s.guarded_pod("db", &first).1, s.guarded_pod("kv", &second).1];
    s.patch(&second, annotated(DRAINING, "a"));
    s.give_it_time();
    assert!(s.drains_of(&first).is_empty() && s.drains_of(&second).is_empty());

    let unheard = s.node("c");
    s.decant(&["drain", unheard.name(), "--via=openshift", "--id=1", "--wait-timeout=1s"])
        .fails(1, "so it was withdrawn");
    assert_eq!(annotation(&s.now(&unheard), DESIRED), None);

    for _ in 0..2 {
        s.kill_controller();
        s.start_controller(&["--annotation-protocols=OpenShift,deckhouse"]);
        s.reports(&s.drain_of(&first), "Blocked");
        s.reports(&s.drain_of(&second), "Blocked");
    }
    budgets.iter().for_each(|budget| s.delete(budget));
    s.until(&first, |node| annotation(node, APPLIED) == Some("drain-1"));
    s.until(&second, |node| annotation(node, DRAINED) == Some("a"));
    s.delete(&first);
    s.wait("the drain of a vanished Node to be released", || s.drains_of(&first).is_empty().then_some(()));

    // Switched off, a protocol still lets go of what it holds.
    via(&s, "drain", &unheard, "2").ok();
    s.kill_controller();
    s.start_controller(&[]);
    s.patch(&unheard, annotated(DESIRED, "uncordon-2"));
    assert!(!released(&s, &unheard).is_cordoned());
    assert_eq!(annotation(&s.now(&unheard), APPLIED), Some("drain-2"));
}
