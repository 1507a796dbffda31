//! The clock of the controller's host decides nothing.

use std::path::Path;

use decant_lab::{controller::Controller, wall_clock::WallClock};

use crate::support::*;

fn controller_with(s: &Scene, clock: &WallClock) -> Controller {
    let controller = s.lab.spawn_controller_with(Some(clock), Path::new(DECANT), &s.lab.server, &[]).unwrap();
    controller.await_log("watching").unwrap();
    controller
}

#[test]
fn a_gate_that_closes_after_the_clock_was_stepped_back_holds_the_next_drain() {
    let s = Scene::without_controller();
    let clock = WallClock::new(&s.lab).unwrap();
    let _controller = controller_with(&s, &clock);
    let (node, signal) = (s.node("a"), s.node_with("signal", labelled("open", "")));
    let object = json!({"apiVersion": "v1", "kind": "Node", "name": signal.name(), "expression": "'open' in object.metadata.labels"});
    let policy = s.policy(json!({"gates": [{"name": "open", "object": object}]}));
    s.gate(&policy, "Open", "");
    clock.set_ahead(-10).unwrap();
    s.patch(&signal, labelled("open", Value::Null));
    s.queued(&s.drain(&node, none()), "has its gate open closed");
    assert!(s.was_never_cordoned(&node));
}

#[test]
fn a_clock_that_is_ahead_runs_no_timeout_out_and_takes_no_node_for_dead() {
    let s = Scene::without_controller();
    let clock = WallClock::new(&s.lab).unwrap();
    clock.set_ahead(10).unwrap();
    let _controller = controller_with(&s, &clock);
    let [blocked, silent, _] = ["a", "b", "c"].map(|short| s.node(short));
    s.policy(json!({"maxUnavailable": 1}));
    let (pod, _) = s.guarded_pod("db", &blocked);
    s.reports(&s.drain(&blocked, json!({"timeout": "5m", "onTimeout": "DeletePods"})), "Blocked");
    s.set_ready(&silent, "Unknown");
    clock.set_ahead(30).unwrap();
    s.patch(&pod, labelled("changed", ""));
    s.drain(&silent, none());
    s.give_it_time();
    assert!(s.is_untouched(&pod) && s.was_never_cordoned(&silent));
    kept_its_promises(&s);
}

#[test]
fn a_clock_that_is_behind_makes_no_node_count_as_newer_than_the_rollout() {
    let s = Scene::without_controller();
    let clock = WallClock::new(&s.lab).unwrap();
    clock.set_ahead(-10).unwrap();
    let _controller = controller_with(&s, &clock);
    let node = s.node("a");
    let rollout = s.rollout(none());
    let seen = s.until(&rollout, |rollout| rollout["status"]["nodes"]["total"] == 1);
    assert_eq!(seen["status"]["nodes"]["skipped"], 0);
    s.asked(&node);
}
