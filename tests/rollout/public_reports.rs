//! Situations that users have reported about other tools. Each test names its report.

use crate::support::*;

/// rancher/system-upgrade-controller, issue 341.
#[test]
fn a_node_that_was_cordoned_by_hand_before_its_turn_is_still_cordoned_afterwards() {
    let s = Scene::shared();
    let (cordoned, other) = (s.node_with("a", spec(json!({"unschedulable": true}))), s.node("b"));
    let rollout = s.rollout(json!({"work": step("reboot"), "reboot": true}));
    assert_eq!(s.settles(&rollout, "Complete"), [2, 0, 0]);
    assert!(s.now(&cordoned).is_cordoned() && !s.now(&other).is_cordoned());
}

/// rancher/system-upgrade-controller, issue 71.
#[test]
fn deleting_a_rollout_whose_step_keeps_failing_leaves_no_job_and_no_cordon() {
    let s = Scene::shared();
    let node = s.node("a");
    let rollout = s.rollout(
        json!({"prepare": step("exit 0").with(json!({"image": objects::MISSING_IMAGE})), "work": step("exit 0")}),
    );
    s.listed(&rollout, "active", &node, "Preparing", "prepare cannot start");
    s.remove(&rollout);
    let jobs = format!("/apis/batch/v1/jobs?labelSelector=decant.dev/rollout={}", s.id);
    assert!(s.lab.api.list(&jobs).unwrap().is_empty() && s.was_never_cordoned(&node));
    assert_eq!(marks(&s.now(&node)), marks(&node));
}

/// rancher/rancher, issue 26154.
#[test]
fn a_node_that_is_stuck_on_a_mistaken_revision_gets_the_corrected_one() {
    for stuck in ["prepare", "work"] {
        let s = Scene::shared();
        let node = s.node_with("a", instead_of(stuck, "no-image"));
        let rollout = s.rollout(json!({"prepare": step("exit 0"), "work": step("exit 0")}));
        s.until(&rollout, |rollout| {
            rollout.text("/status/active/0/message").contains(&format!("{stuck} cannot start"))
        });
        s.patch(&node, instead_of(stuck, Value::Null));
        s.patch(&rollout, spec(json!({"revision": "2"})));
        assert_eq!(s.settles(&rollout, "Complete"), [1, 0, 0], "{stuck}");
    }
}

/// kubereboot/kured, issue 137.
#[test]
fn a_node_that_is_deleted_during_its_turn_does_not_keep_the_turn() {
    let s = Scene::shared();
    let (deleted, _) = (s.node("a"), s.node("b"));
    s.guarded_pod("db", &deleted);
    s.policy(json!({"maxUnavailable": 1}));
    let rollout = s.rollout(json!({"work": step("exit 0")}));
    s.listed(&rollout, "active", &deleted, "Draining", "db");
    s.delete(&deleted);
    assert_eq!(s.settles(&rollout, "Complete"), [1, 0, 0]);
}

/// kubereboot/kured, issue 841.
#[test]
fn the_only_control_plane_node_is_rebooted_last_although_its_api_server_goes_with_it() {
    let s = Scene::own();
    s.allow_steps();
    let (only, _) =
        (s.node_with("a", labelled(objects::CONTROL_PLANE, "").with(instead_of("work", "hang"))), s.node("b"));
    let rollout = s.rollout(json!({"work": step("reboot"), "reboot": true}));
    s.listed(&rollout, "active", &only, "Working", "");
    s.running_step(&rollout, "work");
    s.patch(&only, annotated(objects::REBOOT, "now"));
    s.lab.stop_api_server();
    s.lab.start_api_server().unwrap();
    assert_eq!(s.settles(&rollout, "Complete"), [2, 0, 0]);
    assert!(!s.now(&only).is_cordoned());
}
