//! Owned cordons, several requests on one node, and release.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicU32, Ordering},
};

use crate::support::*;

#[test]
fn a_drain_marks_the_node_and_release_leaves_it_as_it_was() {
    let s = Scene::shared();
    let node = s.node_with("a", spec(json!({"taints": [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]})));
    let pod = s.pod("web", &node, none());
    let drain = s.drain(&node, json!({"reason": "kernel 6.12"}));

    let drained = s.reports(&drain, "Drained");
    assert!(drained.is("Drained") && drained.is("Cordoned") && s.find(&pod).is_none());
    assert_eq!(drained["status"]["pods"], json!({"total": 1, "remaining": 0}));
    assert_eq!((drained.text("/status/phase"), drained.text("/status/nodeUID")), ("Drained", node.uid()));
    assert_eq!(drained.condition("Drained")["observedGeneration"], 1);
    let held = s.until(&node, |node| node.is("Drained") && !node.is("DrainInProgress"));
    assert_eq!(
        (&held["spec"]["unschedulable"], &held["metadata"]["labels"][LOAD_BALANCER_LABEL]),
        (&json!(true), &json!("true"))
    );
    assert!(s.first(&node, Value::is_cordoned) < s.first(&pod, Value::is_deleting));
    s.event(&node, "Cordon", "kernel 6.12");
    s.event(&node, "Drain", "evicting 1 pod");

    s.remove(&drain);
    assert_eq!(marks(&s.now(&node)), marks(&node));
    s.event(&node, "Uncordon", "back in service");
}

#[test]
fn what_was_there_before_is_never_claimed() {
    let s = Scene::shared();
    let node = s.node_with("a", spec(json!({"unschedulable": true})).with(labelled(LOAD_BALANCER_LABEL, "")));
    let drain = s.drain(&node, none());
    s.reports(&drain, "Drained");
    s.remove(&drain);
    assert_eq!(marks(&s.now(&node)), marks(&node));
    s.event(&node, "Uncordon", "a cordon that is not decant's stays");
}

#[test]
fn a_manual_cordon_during_a_taint_hold_survives() {
    let s = Scene::shared();
    let node = s.node("a");
    let drain = s.drain(&node, json!({"cordon": "Taint"}));
    s.reports(&drain, "Drained");
    assert!(s.now(&node).has_taint("decant.dev/cordoned") && s.now(&node)["spec"]["unschedulable"].is_null());
    s.lab.kubectl(&["cordon", node.name()]).unwrap();
    s.remove(&drain);
    assert_eq!(s.now(&node)["spec"], json!({"unschedulable": true}));
}

#[test]
fn a_node_uncordoned_by_hand_mid_drain_is_cordoned_again() {
    let s = Scene::shared();
    let node = s.node("a");
    let (_, budget) = s.guarded_pod("db", &node);
    let drain = s.drain(&node, none());
    s.reports(&drain, "Blocked");
    s.until(&node, |node| node.is("DrainInProgress") && !node.is("Drained"));

    s.patch(&node, spec(json!({"unschedulable": false})));
    s.until(&node, Value::is_cordoned);
    assert_eq!(s.event(&node, "Cordon", "to cancel, delete the NodeDrain")["type"], "Warning");
    s.delete(&budget);
    s.reports(&drain, "Drained");
    s.remove(&drain);
    assert!(!s.now(&node).is_cordoned());
}

#[test]
fn each_cordon_lasts_until_the_last_request_that_needs_it_goes() {
    let s = Scene::shared();
    let node = s.node("a");
    let pod = s.pod("web", &node, none());
    let hold = s.drain(&node, json!({"target": "Cordoned", "cordon": "Taint"}));
    assert_eq!(s.reports(&hold, "CordonOnly")["status"]["phase"], "Cordoned");
    s.give_it_time();
    assert!(s.is_untouched(&pod));

    let drains = [s.drain(&node, none()), s.drain(&node, none())];
    drains.iter().for_each(|drain| drop(s.reports(drain, "Drained")));
    assert_eq!(s.evictions(&pod, 1).len(), 1);
    let cordons = || (s.now(&node)["spec"]["unschedulable"] == true, s.now(&node).has_taint("decant.dev/cordoned"));
    s.remove(&drains[0]);
    assert_eq!(cordons(), (true, true));
    s.remove(&drains[1]);
    assert_eq!(cordons(), (false, true));
    s.remove(&hold);
    assert_eq!(marks(&s.now(&node)), marks(&node));
}

#[test]
fn keep_cordoned_hands_the_cordon_over_even_while_another_holds_the_node() {
    let s = Scene::shared();
    let node = s.node("a");
    let (keeps, other) = (s.drain(&node, json!({"onRelease": "KeepCordoned"})), s.drain(&node, none()));
    s.reports(&keeps, "Drained");
    s.remove(&keeps);
    s.remove(&other);
    assert_eq!(marks(&s.now(&node)), marks(&node.with(spec(json!({"unschedulable": true})))));
}

#[test]
fn the_target_may_change_either_way_and_cancelling_stops_evictions() {
    let s = Scene::shared();
    let node = s.node("a");
    let (pod, budget) = s.guarded_pod("db", &node);
    let drain = s.drain(&node, json!({"target": "Cordoned"}));
    s.reports(&drain, "CordonOnly");
    s.patch(&drain, spec(json!({"target": "Drained"})));
    s.reports(&drain, "Blocked");
    s.patch(&drain, spec(json!({"target": "Cordoned"})));
    s.reports(&drain, "CordonOnly");
    let cancelled = s.drain(&node, none());
    s.reports(&cancelled, "Blocked");
    s.remove(&cancelled);

    s.delete(&budget);
    s.give_it_time();
    assert!(s.is_untouched(&pod) && s.now(&node).is_cordoned());
}

#[test]
fn a_typo_does_not_succeed_and_a_wrong_uid_touches_nothing() {
    let s = Scene::shared();
    let drain = s.drain(&objects::node(&s.name("a")), none());
    assert!(!s.reports(&drain, "NodeNotFound").is("Drained"));
    let node = s.node("b");
    let stale = s.drain(&node, json!({"nodeUID": "00000000-0000-0000-0000-000000000000"}));
    assert!(s.reports(&stale, "NodeGone").is("Drained"));
    assert_eq!(s.versions(&node).len(), 1);

    s.node("a");
    s.reports(&drain, "Drained");
}

#[test]
fn a_node_replaced_under_the_same_name_is_left_alone() {
    let s = Scene::shared();
    let old = s.node("a");
    let (pod, budget) = s.guarded_pod("db", &old);
    let drain = s.drain(&old, none());
    s.reports(&drain, "Blocked");
    s.delete(&old);
    let new = s.node("a");
    assert!(s.reports(&drain, "NodeGone").is("Drained"));

    s.delete(&budget);
    s.give_it_time();
    s.remove(&drain);
    assert!(s.is_untouched(&pod));
    assert_eq!(s.versions(&new).len(), 1);
}

#[test]
fn a_cordon_that_fails_is_reported_and_nothing_is_evicted() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    proxy.set_rule(
        |call| if call.is_write() && call.uri.contains("/nodes/") { Fault::Status(500) } else { Fault::None },
    );
    s.spawn_replica(&proxy.url, &[]);
    let node = s.node("a");
    let pod = s.pod("web", &node, none());
    let drain = s.drain(&node, none());
    let failing = s.reports(&drain, "DrainError");
    assert_contains(failing.message("Cordoned"), "cannot cordon the node: injected by the proxy");
    assert!(s.is_untouched(&pod));
    proxy.heal();
    s.reports(&drain, "Drained");

    // Without its finalizer nothing says whether the node is fit for service, so the cordon stays.
    s.kill_controller();
    s.patch(&drain, finalizers(&[]));
    s.remove(&drain);
    s.start_controller(&[]);
    s.event(&node, "CordonKept", "kubectl uncordon");
    assert_eq!(marks(&s.now(&node)), marks(&node.with(spec(json!({"unschedulable": true})))));
}

#[test]
fn an_error_that_reads_differently_each_time_cannot_spin() {
    let s = Scene::shared();
    let node = s.node("a");
    let tries = AtomicU32::new(0);
    let refuse = move |_: &str| Reply::Deny(400, format!("request {}", tries.fetch_add(1, Ordering::SeqCst)));
    let _webhook = s.lab.write_webhook(&objects::node(""), &s.id, refuse).unwrap();
    let drain = s.drain(&node, none());
    s.reports(&drain, "DrainError");
    s.give_it_time();
    assert!(s.versions(&drain).iter().filter(|(_, drain)| drain.reason("Drained") == "DrainError").count() <= 2);
}

#[test]
fn a_write_that_a_webhook_undoes_is_reported_and_nothing_is_evicted() {
    for (example, field, value, undone) in [
        (objects::node(""), "/spec/unschedulable", json!(false), "(unschedulable)"),
        (objects::drain("", "n"), "/metadata/finalizers", json!([]), "(decant.dev/drain)"),
    ] {
        let s = Scene::shared();
        let node = s.node("a");
        let pod = s.pod("web", &node, none());
        let is_on = Arc::new(AtomicBool::new(true));
        let undoes = is_on.clone();
        let undo =
            move |_: &str| if undoes.load(Ordering::SeqCst) { Reply::Set(field, value.clone()) } else { Reply::Allow };
        let _webhook = s.lab.write_webhook(&example, &s.id, undo).unwrap();
        let drain = s.create(objects::drain(node.name(), node.name()).with(labelled("scene", &*s.id)));
        assert_contains(
            s.reports(&drain, "DrainError").message("Drained"),
            &format!("undoes decant's change {undone}"),
        );
        s.give_it_time();
        assert!(s.is_untouched(&pod));
        let patches = s
            .requests()
            .into_iter()
            .filter(|request| request.verb == "patch" && !request.resource.contains('/'))
            .count();
        assert!(patches < 40, "it backs off, but sent {patches} patches");
        is_on.store(false, Ordering::SeqCst);
        s.reports(&drain, "Drained");
    }
}
