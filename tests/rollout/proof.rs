//! A rollout succeeds only if its work was done, once, and with a permission that still stood.

use std::{fs, path::PathBuf};

use decant_lab::objects::{AFTER_REBOOT, REBOOT};

use crate::support::*;

/// A file to which a script adds a line for each run.
struct Runs(PathBuf);

impl Runs {
    fn new(s: &Scene, name: &str) -> Self {
        Self(s.lab.sandbox.write(&s.name(name), "").unwrap())
    }

    /// A script that notes its run, and then does `rest`.
    fn script(&self, rest: &str) -> String {
        format!("echo $0 >>{}; {rest}", self.0.display())
    }

    /// A script that does `first`, notes its run, and ends with `last` once [`Runs::let_it_end`] has been called.
    fn slow_script(&self, first: &str, last: &str) -> String {
        let wait =
            format!("for try in $(seq 1500); do [ -e {}.end ] && break; sleep 0.1; done; {last}", self.0.display());
        format!("{first}; {}", self.script(&wait))
    }

    fn let_it_end(&self) {
        fs::write(format!("{}.end", self.0.display()), "").unwrap();
    }

    fn count(&self) -> usize {
        fs::read_to_string(&self.0).unwrap().lines().count()
    }
}

const REBOOTS: &str = r#""$1" annotate node "$0" lab/reboot=now"#;

fn await_reboot(s: &Scene, node: &Value) -> Value {
    let before = node["status"]["nodeInfo"]["bootID"].clone();
    s.until(node, |now| {
        now["status"]["nodeInfo"]["bootID"] != before && now["metadata"]["annotations"][REBOOT].is_null()
    })
}

#[test]
fn a_new_rollout_must_say_how_its_work_is_proved() {
    let s = Scene::shared();
    let (node, selector) = (s.node("a"), format!("scene={}", s.id));
    s.decant(&["rollout", "start", &s.id, "-l", &selector, "--", "true"])
        .fails(2, "say how the work is proved: --reboot");
    let unproved = objects::rollout(&s.id, json!({"scene": s.id}), none()).with(spec(json!({"reboot": null})));
    assert_contains(&s.lab.api.create(&unproved).unwrap_err().to_string(), "say how the work is proved: reboot: true");
    assert!(s.was_never_cordoned(&node));
    assert_eq!(s.settles(&s.create(unproved.with(spec(json!({"expect": "true"})))), "Complete"), [0, 1, 0]);
}

#[test]
fn changed_work_or_proof_under_the_same_revision_is_refused() {
    let s = Scene::shared();
    let (_, selector) = (s.node("a"), format!("scene={}", s.id));
    let start = |more: &[&str]| s.decant(&[&["rollout", "start", &s.id, "-l", &selector], more].concat());
    start(&["--no-reboot", "--", "true"]).ok();
    start(&["--expect=false", "--", "true"]).fails(2, "spec.expect has changed");
    start(&["--reboot", "--", "true"]).fails(2, "give the new work a new revision");
    start(&["--", "echo", "another"]).fails(2, "COMMAND has changed");

    let rollout = s.patch(&s.own_rollout(), spec(json!({"work": step("exit 0")})));
    let refused = s.until(&rollout, |rollout| rollout.reason("Valid") == "Invalid");
    assert!(!refused.is("Complete") && refused.message("Valid").starts_with("spec.work has changed"), "{refused}");
    s.patch(&rollout, spec(json!({"revision": "2"})));
    assert_eq!((s.settles(&rollout, "Complete"), s.ran(&rollout, "work").len()), ([1, 0, 0], 1));
}

#[test]
fn a_host_that_restarts_by_itself_while_it_waits_for_a_worker_still_gets_its_work() {
    let s = Scene::shared();
    let (node, runs) = (s.node("a"), Runs::new(&s, "runs"));
    let rollout = s.rollout(json!({"reboot": true}));
    s.asked(&node);
    s.patch(&node, annotated(REBOOT, "now"));
    let rebooted = await_reboot(&s, &node);
    s.give_it_time();
    assert!(s.now(&node).is_cordoned());

    let worker = s.worker(&[], &runs.script("true"));
    s.listed(&rollout, "active", &node, "Returning", "it has no new boot ID since its work began");
    s.patch(&node, annotated(REBOOT, "now"));
    await_reboot(&s, &rebooted);
    assert!(worker.wait().unwrap().success() && runs.count() == 1, "{}", worker.log());
}

#[test]
fn work_that_reboots_or_re_images_its_host_ends_only_when_its_worker_says_so() {
    for after_reboot in ["the same", "re-imaged"] {
        let s = Scene::shared();
        let (node, runs) = (s.node_with("a", annotated(AFTER_REBOOT, after_reboot)), Runs::new(&s, "runs"));
        let worker = s.worker(&["--reboot"], &runs.slow_script(REBOOTS, "echo a later task failed; exit 1"));
        let is_back = |now: &Value| {
            now.is("Ready") && now.is_cordoned() && now["status"]["nodeInfo"] != node["status"]["nodeInfo"]
        };
        let back = s.wait("the host to be back", || s.lab.api.get(&node.path()).unwrap().filter(is_back));
        s.give_it_time();
        assert!(s.now(&back).is_cordoned(), "{after_reboot}");
        runs.let_it_end();
        assert_eq!((worker.wait().unwrap().code(), runs.count()), (Some(1), 1), "{}", worker.log());
        s.listed(&s.own_rollout(), "failures", &node, "Working", "a later task failed");
        assert!(s.now(&back).is_cordoned());
    }
}

#[test]
fn a_worker_serves_only_its_own_revision() {
    let s = Scene::shared();
    let (nodes, old, new) = ([s.node("a"), s.node("b")], Runs::new(&s, "old"), Runs::new(&s, "new"));
    let first = s.worker(&["--no-reboot"], &old.slow_script("true", "true"));
    s.wait("its work to begin", || (old.count() == 1).then_some(()));
    s.patch(&s.own_rollout(), spec(json!({"revision": "2"})));
    old.let_it_end();
    assert_eq!((first.wait().unwrap().code(), old.count()), (Some(1), 1), "{}", first.log());
    assert_contains(&first.log(), "has gone on to revision \"2\"");
    assert!(s.worker(&[], &new.script("true")).wait().unwrap().success() && new.count() == nodes.len());
}

#[test]
fn a_host_step_that_the_kubelet_never_reported_does_not_start_again_after_its_reboot() {
    let s = Scene::shared();
    let node = s.node("a");
    let rollout = s.rollout(json!({"reboot": true, "work": step("reboot-unreported")}));
    await_reboot(&s, &node);
    s.give_it_time();
    let mut boots: Vec<_> =
        s.versions(&node).iter().map(|(_, node)| node["status"]["nodeInfo"]["bootID"].clone()).collect();
    boots.dedup();
    assert_eq!(boots.len(), 2, "the host rebooted more than once");
    s.patch(&rollout, spec(json!({"returnTimeout": "1s"})));
    s.listed(&rollout, "failures", &node, "Returning", "it is not known whether the work was done");
    assert!(s.now(&node).is_cordoned());
}

#[test]
fn the_status_names_a_kept_cordon_until_it_is_lifted() {
    let s = Scene::shared();
    let node = s.node_with("a", instead_of("work", "exit 1"));
    let rollout = s.rollout(json!({"work": step("exit 0")}));
    s.settles(&rollout, "Halted");
    s.decant(&["rollout", "skip", &s.id, node.name()]).ok();
    s.settles(&rollout, "Complete");
    s.wait("its NodeDrain to go", || s.drains_of(&node).is_empty().then_some(()));
    assert_contains(s.now(&rollout).message("Complete"), &format!("left cordoned: {}", node.name()));
    s.paste(&s.status(&node), "return");
    s.until(&rollout, |rollout| !rollout.message("Complete").contains("cordoned"));
}

#[test]
fn a_worker_that_waited_for_a_late_pod_does_not_run_once_the_rollout_is_paused() {
    let s = Scene::own();
    let (node, runs) = (s.node("a"), Runs::new(&s, "runs"));
    let rollout = s.rollout(none());
    s.asked(&node);
    // With no controller, the request for work stays on the Node whatever happens.
    s.kill_controller();
    let pod = s.unbound_pod("late", none());
    s.bind(&pod, &node);
    let worker = s.worker(&[], &runs.script("true"));
    s.wait("it to wait", || worker.log().contains("not safe to work on").then_some(()));
    s.patch(&rollout, spec(json!({"paused": true})));
    s.remove(&pod);
    s.start_controller(&[]);
    s.give_it_time();
    assert_eq!(runs.count(), 0);
    assert!(s.now(&node)["metadata"]["annotations"][WORK].is_null());
    s.decant(&["rollout", "resume", &s.id]).ok();
    assert!(worker.wait().unwrap().success() && runs.count() == 1, "{}", worker.log());
}

#[test]
fn the_request_for_work_is_taken_back_while_a_pod_is_on_the_node_and_the_status_says_so() {
    let s = Scene::own();
    let node = s.node("a");
    let rollout = s.rollout(none());
    s.asked(&node);
    s.kill_controller();
    s.patch(&node, spec(json!({"unschedulable": false})));
    let (_, budget) = s.guarded_pod("db", &node);
    s.start_controller(&[]);
    s.listed(&rollout, "active", &node, "Draining", "db");
    assert!(s.now(&node)["metadata"]["annotations"][WORK].is_null());
    s.until(&s.drain_of(&node), |drain| drain["status"]["pods"]["remaining"] == 1 && drain.is("Cordoned"));
    let status: Value = serde_json::from_str(&s.decant(&["status", node.name(), "-o=json"]).ok()).unwrap();
    assert_eq!(json!([status["drains"][0]["drained"], status["drains"][0]["reason"]]), json!([false, "LatePods"]));
    s.delete(&budget);
    s.asked(&node);
    assert!(s.pods("db").is_empty());
}

#[test]
fn a_host_that_is_re_imaged_under_a_paused_policy_is_cordoned_until_it_is_proven() {
    let s = Scene::shared();
    let old = s.node_with("a", annotated(AFTER_REBOOT, "re-imaged").with(instead_of("work", "hang")));
    let policy = s.policy(json!({"maxUnavailable": 1}));
    let rollout =
        s.rollout(json!({"work": step("hang"), "reboot": true, "expect": "'patched' in node.metadata.labels"}));
    s.wait("the work to run", || (s.ran(&rollout, "work").len() == 1).then_some(()));
    s.patch(&policy, spec(json!({"paused": true})));
    s.patch(&old, annotated(REBOOT, "now"));
    s.gone(&old);
    let new = s.wait("the new Node", || s.lab.api.get(&old.path()).unwrap());
    s.until(&new, Value::is_cordoned);
}

#[test]
fn a_removal_that_is_undone_during_the_work_repeats_nothing_and_leaves_no_cordon() {
    let s = Scene::shared();
    let (node, runs) = (s.node("a"), Runs::new(&s, "runs"));
    let machine = s.machine(&node, annotated(PRE_TERMINATE, ""));
    let worker = s.worker(&["--no-reboot"], &runs.slow_script("true", "true"));
    s.wait("its work to begin", || (runs.count() == 1).then_some(()));
    s.delete(&machine);
    s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    s.decant(&["undo", node.name()]).ok();
    runs.let_it_end();
    assert!(worker.wait().unwrap().success(), "{}", worker.log());
    assert!(runs.count() == 1 && !s.now(&node).is_cordoned());
    assert_eq!(s.settles(&s.own_rollout(), "Complete"), [1, 0, 0]);
}

#[test]
fn a_retry_repeats_work_that_failed_although_it_got_as_far_as_its_proof() {
    let s = Scene::shared();
    let node = s.node("a");
    let rollout = s.rollout(json!({"expect": "'patched' in node.metadata.labels"}));
    s.take_up(&rollout, &node);
    s.patch(&node, labelled("patched", "").with(annotated("decant.dev/work-failed", "the last task failed")));
    s.settles(&rollout, "Halted");
    s.decant(&["rollout", "retry", &s.id]).ok();
    s.listed(&rollout, "active", &node, "Working", "waiting for someone to do the work");
}
