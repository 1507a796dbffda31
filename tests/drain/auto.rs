//! The default action, Auto: a drain is no harder on a workload than the workload's own rolling update.

use decant_lab::{audit, promises::check_availability};

use crate::support::*;

fn slow() -> Value {
    template(annotated(START_MS, "400").with(annotated(STOP_MS, "200")))
}

fn recreating() -> Value {
    spec(json!({"strategy": {"type": "Recreate"}}))
}

/// A lone replica, 8 replicas, a StatefulSet of 3 and a `Recreate` Deployment, none with a PodDisruptionBudget.
fn unguarded_workloads(s: &Scene) -> [Value; 4] {
    [
        s.workload("Deployment", "lone", 1, slow()),
        s.workload("Deployment", "web", 8, slow()),
        s.workload("StatefulSet", "db", 3, slow()),
        s.workload("Deployment", "once", 2, slow().with(recreating())),
    ]
}

/// A node on which no pod starts, until it is made Ready.
fn unreachable_spare(s: &Scene) -> Value {
    s.node_with("spare", json!({"status": {"conditions": [objects::ready("Unknown")]}}))
}

fn surged(s: &Scene, app: &str) -> usize {
    s.pods(app).iter().filter(|pod| pod["metadata"]["annotations"]["decant.dev/surged"].is_string()).count()
}

#[test]
fn a_removal_keeps_each_workload_to_its_own_rolling_update_as_the_plan_says() {
    let s = Scene::shared();
    let node = s.node("a");
    let workloads = unguarded_workloads(&s);
    s.node("b");
    let since = s.lab.api.revision().unwrap();

    let plan: Value = serde_json::from_str(&s.decant(&["plan", node.name(), "-o", "json"]).ok()).unwrap();
    let planned = |app: &str| {
        let pods = plan.each("/nodes/0/pods").iter().filter(|pod| pod.text("/pod/name").starts_with(app));
        pods.map(|pod| pod.text("/action")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        ["lone", "web", "db", "once"].map(planned),
        ["Surge", "Evict Evict Surge Surge Surge Surge Surge Surge", "Evict Stagger Stagger", "Evict Evict"]
    );
    assert_eq!(plan.each("/goesDown/workloads").iter().map(|one| one.text("/name")).collect::<Vec<_>>(), ["once"]);

    let said = s.decant(&["remove", node.name(), "--yes"]).ok();
    assert_contains(&said, &format!("removed; the drain left no ready pod of Deployment {}/once\n", s.id));
    assert_eq!(["lone", "web", "db", "once"].map(|app| s.fewest_ready(app, since)), [1, 6, 2, 0]);
    assert_eq!(workloads.map(|workload| check_availability(&s.history, &workload).unwrap()), [1, 8, 3, 2]);
}

#[test]
fn evict_takes_every_pod_at_once_by_flag_or_by_label_and_the_promise_checker_notices() {
    for (flags, label) in [(&["--evict"][..], None), (&[], Some("evict"))] {
        let s = Scene::shared();
        let node = s.node("a");
        let web = s.workload("Deployment", "web", 3, template(labelled("decant.dev/drain", label)));
        s.decant(&[&["drain", node.name()], flags].concat()).ok();
        assert_contains(
            &check_availability(&s.history, &web).unwrap_err().root_cause().to_string(),
            "its rolling update keeps 3",
        );
    }
}

#[test]
fn without_the_permissions_for_surge_the_downtime_is_foretold_and_reported_and_a_grant_takes_effect() {
    let s = Scene::own();
    let node = s.node("a");
    unguarded_workloads(&s);
    let other = s.node("b");
    let since = s.lab.api.revision().unwrap();
    let plan = s.decant(&["plan", node.name()]).ok();
    assert_contains(&plan, &format!("Deployment {}/lone, with 1 ready pod; grant the permissions for Surge", s.id));

    let downtime = format!("left no ready pod of Deployment {0}/lone, Deployment {0}/once", s.id);
    assert_contains(&s.decant(&["drain", node.name()]).ok(), &downtime);
    assert_eq!(["lone", "web", "db"].map(|app| s.fewest_ready(app, since)), [0, 6, 2]);
    s.decant(&["release", node.name()]).ok();
    s.wait("the history to have both outages", || {
        let history = s.decant(&["history", node.name()]).ok();
        let has_outage = |app: &&str| history.contains(&format!("Deployment {}/{app} had no ready pod for ", s.id));
        ["lone", "once"].iter().all(has_outage).then_some(())
    });
    assert!(s.lab.audit(audit::DECANT).unwrap().iter().all(|request| request.code != 403));

    s.ready_pods("lone", 1);
    s.budget("lone", json!({"minAvailable": 1}), 1);
    let drain = s.drain(&other, none());
    s.blocker(&drain, "BudgetUnsatisfiable");
    s.paste(&plan, "let decant patch pods");
    s.reports(&drain, "Drained");
}

#[test]
fn a_drain_that_is_asked_for_just_after_the_grant_keeps_a_lone_replica_up() {
    let s = Scene::own();
    let first = s.node("a");
    s.workload("Deployment", "lone", 1, none());
    let second = s.node("b");
    s.reports(&s.drain(&first, none()), "Drained");
    s.ready_pods("lone", 1);
    s.node("c");
    s.allow_surge();
    let may_patch = ["auth", "can-i", "patch", "pods", "--as=system:serviceaccount:decant-system:decant"];
    s.wait("the API server to apply the grant", || s.lab.kubectl(&may_patch).ok());
    let since = s.lab.api.revision().unwrap();
    s.reports(&s.drain(&second, none()), "Drained");
    assert_eq!(s.fewest_ready("lone", since), 1);
}

#[test]
fn the_allowance_is_shared_by_all_nodes_and_outlasts_a_kill() {
    let s = Scene::own();
    s.allow_surge();
    let nodes = [s.node("a"), s.node("b"), s.node("c")];
    let workloads = unguarded_workloads(&s);
    let spare = unreachable_spare(&s);
    nodes.iter().for_each(|node| drop(s.patch(node, spec(json!({"unschedulable": true})))));
    let since = s.lab.api.revision().unwrap();
    let drains = nodes.each_ref().map(|node| s.drain(node, none()));
    let starting = || s.pods("web").iter().filter(|pod| !pod.is("Ready")).count();
    s.wait("two evictions and two surges", || (starting() == 4 && surged(&s, "web") == 2).then_some(()));
    s.kill_controller();
    s.start_controller(&[]);
    s.give_it_time();
    s.set_ready(&spare, "True");
    drains.iter().for_each(|drain| drop(s.reports(drain, "Drained")));
    assert_eq!(["lone", "web", "db"].map(|app| s.fewest_ready(app, since)), [1, 6, 2]);
    assert_eq!(workloads.map(|workload| check_availability(&s.history, &workload).unwrap()), [1, 8, 3, 2]);
}

#[test]
fn a_pdb_sets_the_allowance_and_the_pods_that_it_refuses_are_surged() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("Deployment", "web", 8, slow());
    s.workload("Deployment", "lone", 1, slow());
    s.budget("web", json!({"maxUnavailable": 3}), 8);
    s.budget("lone", json!({"minAvailable": 1}), 1);
    let (spare, since) = (unreachable_spare(&s), s.lab.api.revision().unwrap());
    let drain = s.drain(&node, none());
    s.wait("three surges", || (surged(&s, "web") == 2 && surged(&s, "lone") == 1).then_some(()));
    s.set_ready(&spare, "True");
    s.reports(&drain, "Drained");
    assert_eq!(["web", "lone"].map(|app| s.fewest_ready(app, since)), [5, 1]);
}

#[test]
fn pods_that_were_already_unready_use_up_the_allowance() {
    let s = Scene::shared();
    let elsewhere = s.node("elsewhere");
    let web = s.workload("Deployment", "web", 2, spec(json!({"strategy": {"rollingUpdate": {"maxUnavailable": 2}}})));
    let broken = s.pods("web");
    s.patch(&elsewhere, spec(json!({"unschedulable": true})));
    let node = s.node("a");
    s.patch(&web, spec(json!({"replicas": 5})));
    s.ready_pods("web", 5);
    broken.iter().for_each(|pod| s.patch_status(pod, objects::crash_looping()));
    s.node("b");
    let since = s.lab.api.revision().unwrap();
    s.reports(&s.drain(&node, none()), "Drained");
    assert_eq!(s.fewest_ready("web", since), 3);
}

#[test]
fn nothing_but_a_pdb_waits_on_an_unreachable_node_or_once_a_drain_is_urgent() {
    for is_urgent in [false, true] {
        let s = Scene::shared();
        let node = s.node("a");
        unguarded_workloads(&s);
        let (guarded, _) = s.guarded_pod("guarded", &node);
        unreachable_spare(&s);
        if !is_urgent {
            s.set_ready(&node, "Unknown");
        }
        let drain = s.drain(&node, none());
        if is_urgent {
            s.wait("a surge", || (surged(&s, "lone") == 1).then_some(()));
            s.patch(&drain, spec(json!({"urgent": true})));
        }
        s.until(&drain, |drain| drain["status"]["pods"] == json!({"total": 15, "remaining": 1}));
        assert!(s.is_untouched(&guarded));
    }
}

#[test]
fn the_pods_of_a_pdb_that_is_deleted_mid_drain_still_leave_in_turn() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("StatefulSet", "db", 3, slow());
    let budget = s.budget("db", json!({"maxUnavailable": 0}), 3);
    s.node("b");
    let (since, drain) = (s.lab.api.revision().unwrap(), s.drain(&node, none()));
    s.until(&drain, |drain| drain.each("/status/blockers").len() == 3);
    s.delete(&budget);
    s.reports(&drain, "Drained");
    assert_eq!(s.fewest_ready("db", since), 2);
}

#[test]
fn a_selector_asks_before_an_urgent_drain_takes_a_workload_down() {
    let s = Scene::shared();
    s.node_with("a", labelled(&s.id, "old"));
    s.workload("Deployment", "web", 3, none());
    s.node("b");
    let selector = format!("--selector={}=old", s.id);
    s.decant(&["drain", &selector, "--urgent"]).fails(2, "would leave no ready pod of Deployment");
    s.decant(&["drain", &selector]).ok();
}

#[test]
fn the_plan_foresees_that_a_lone_replica_goes_down_if_its_replacement_has_no_node() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("Deployment", "lone", 1, none());
    let plan = s.decant(&["plan", node.name(), "--purpose=Removal"]).ok();
    assert_contains(&plan, "not surged, since no other node can take its replacement");
    assert_contains(&plan, &format!("Deployment {}/lone, with 1 ready pod", s.id));
}
