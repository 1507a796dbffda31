//! A mistake in a rollout is found before the cordon, and a node whose work never began goes back into service.

use crate::support::*;

fn is_back_in_service(s: &Scene, node: &Value) {
    s.until(node, |now| marks(now) == marks(node));
    s.wait("its NodeDrain to go", || s.drains_of(node).is_empty().then_some(()));
}

#[test]
fn a_mistyped_image_cordons_nothing_and_the_failure_names_it() {
    let s = Scene::shared();
    let node = s.node("a");
    let mistyped = step("exit 0").with(json!({"image": objects::MISSING_IMAGE, "timeout": "30s"}));
    let rollout = s.rollout(json!({"work": step("exit 0"), "verify": mistyped}));
    s.listed(&rollout, "failures", &node, "Preparing", "verify cannot start: ErrImagePull");
    s.patch(&rollout, spec(json!({"revision": "2", "verify": null, "work": mistyped.with(json!({"timeout": "1h"}))})));
    s.listed(&rollout, "active", &node, "Preparing", "work cannot start: ErrImagePull");
    s.decant(&["rollout", "cancel", &s.id]).ok();
    s.gone(&rollout);
    assert!(s.was_never_cordoned(&node));
}

#[test]
fn work_that_cannot_start_after_the_drain_is_taken_back_and_its_node_returned() {
    for (timeout, is_cancelled) in [("1h", true), ("60s", false)] {
        let s = Scene::shared();
        let node = s.node_with("a", instead_of("work", "no-image"));
        let rollout = s.rollout(json!({"reboot": true, "work": step("reboot").with(json!({"timeout": timeout}))}));
        s.listed(&rollout, "active", &node, "Working", "work cannot start");
        if is_cancelled {
            assert!(!s.decant(&["rollout", "cancel", &s.id]).ok().contains("uncordon"));
            s.gone(&rollout);
        } else {
            s.listed(&rollout, "failures", &node, "Draining", "work cannot start: ErrImagePull");
        }
        is_back_in_service(&s, &node);
    }
}

#[test]
fn work_that_starts_just_as_it_is_stopped_keeps_its_node_cordoned() {
    let s = Scene::shared();
    let node = s.node_with("a", instead_of("work", "no-image-until-stopped"));
    let rollout = s.rollout(json!({"work": step("hang")}));
    s.listed(&rollout, "active", &node, "Working", "work cannot start");
    s.decant(&["rollout", "pause", &s.id]).ok();
    s.listed(&rollout, "failures", &node, "Working", "work began just as decant was stopping it");
    s.give_it_time();
    assert!(s.now(&node).is_cordoned());
}

#[test]
fn a_command_that_the_image_lacks_fails_the_node_and_returns_it() {
    let s = Scene::shared();
    let node = s.node("a");
    let rollout = s.rollout(json!({"work": step("").with(json!({"command": ["/mistyped"]}))}));
    s.listed(&rollout, "failures", &node, "Draining", "work could not be started (StartError): no such file");
    is_back_in_service(&s, &node);
}

#[test]
fn an_expect_that_cannot_be_evaluated_stops_the_rollout_before_any_cordon_and_a_dry_run_applies_it() {
    let s = Scene::shared();
    let (node, selector) = (s.node("a"), format!("scene={}", s.id));
    s.node_with("b", labelled("patched", "yes"));
    let start = |more: &[&str]| s.decant(&[&["rollout", "start", &s.id, "-l", &selector], more].concat());
    let typo = "node.status.nodeinfo.kernelVersion == '6.12'";
    start(&["--expect", typo, "--", "true"]).fails(2, "node.status has no field nodeinfo; did you mean nodeInfo?");
    assert_contains(&start(&["--dry-run", "--expect=true"]).ok(), "0 of 2 nodes due");
    assert_contains(&start(&["--dry-run", "--expect=node.metadata.labels.patched == 'yes'"]).ok(), "1 of 2 nodes due");

    let rollout = s.rollout(json!({"expect": typo, "work": step("exit 0")}));
    s.until(&rollout, |rollout| rollout.message("Valid").contains("has no field nodeinfo") && !rollout.is("Valid"));
    s.give_it_time();
    assert!(s.was_never_cordoned(&node));
    s.patch(&rollout, spec(json!({"expect": "true"})));
    assert_eq!(s.settles(&rollout, "Complete"), [0, 2, 0]);
}

#[test]
fn nothing_is_drained_for_a_worker_that_has_gone_and_its_untouched_nodes_are_returned() {
    for signal in [Signal::TERM, Signal::KILL] {
        let s = Scene::shared();
        let (first, second) = (s.node("a"), s.node("b"));
        let (_, budget) = s.guarded_pod("db", &first);
        let worker = s.worker(&["--no-reboot"], "true");
        let rollout = s.own_rollout();
        s.listed(&rollout, "active", &first, "Draining", "db");
        let so_far = s.decant(&["history", "--rollout", rollout.name()]).ok();
        assert_contains(&so_far, &format!("2 unfinished; 1 left cordoned ({})", first.name()));
        worker.signal(signal);
        s.delete(&budget);
        s.until(&rollout, |rollout| {
            rollout.reason("Complete") == "WorkerGone" && rollout["status"]["nodes"]["active"] == 0
        });
        is_back_in_service(&s, &first);
        assert!(s.was_never_cordoned(&second));
        let again = s.worker(&[], "true");
        assert!(again.wait().unwrap().success());
        assert!(!again.log().contains("is not running"), "{}", again.log());
        assert_eq!(s.settles(&rollout, "Complete"), [2, 0, 0]);
    }
}

#[test]
fn a_node_whose_work_never_began_harms_no_workload_and_counts_against_max_failures() {
    let s = Scene::shared();
    let node = s.node_with("a", instead_of("work", "no-image"));
    s.local_volume("data", &node);
    s.workload("StatefulSet", "db", 1, template(spec(objects::mounting("data"))));
    s.node("b");
    let work = step("exit 0").with(json!({"timeout": "60s"}));
    let rollout = s.rollout(json!({"work": work, "canaries": 0, "maxFailures": 1}));
    s.listed(&rollout, "failures", &node, "Draining", "work cannot start");
    assert_eq!(s.settles(&rollout, "Complete"), [1, 0, 1]);
    is_back_in_service(&s, &node);
}
