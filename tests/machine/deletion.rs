//! A deleted Machine, up to the end of its drain.

use crate::support::*;

#[test]
fn hooks_hold_each_stage_and_everything_goes_in_order() {
    let s = Scene::shared();
    let node = s.node("a");
    let pod = s.pod("web", &node, annotated(STOP_MS, "200"));
    let capi = "pre-drain.delete.hook.machine.cluster.x-k8s.io/capi";
    let hooks =
        json!({"preDrain": [{"name": "Quorum", "owner": "etcd"}], "preTerminate": [{"name": "Wipe", "owner": "ops"}]});
    let machine = s.machine(
        &node,
        annotated(PRE_DRAIN, "backup").with(annotated(capi, "")).with(spec(json!({"lifecycleHooks": hooks}))),
    );
    s.delete(&machine);
    let held = s.reports(&machine, "HookPresent");
    assert_eq!((held.text("/status/phase"), held.reason("Drainable")), ("Deleting", "HookPresent"));
    assert_contains(held.message("Drainable"), "Quorum (owner: etcd), capi (no owner given), test (owner: backup)");
    s.event(&machine, "DrainBlocked", "Quorum");
    s.patch(&machine, annotated(PRE_DRAIN, Value::Null));
    s.patch(&machine, spec(json!({"lifecycleHooks": {"preDrain": null}})));
    s.give_it_time();
    assert!(s.versions(&node).len() == 1 && s.drains_of(&node).is_empty());

    s.patch(&machine, annotated(capi, Value::Null));
    let drained = s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    assert!(drained.is("Drained") && drained.is("VolumesDetached") && s.find(&pod).is_none());
    let drain = s.drain_of(&node);
    assert_eq!((drain.text("/spec/purpose"), drain.text("/spec/nodeUID")), ("Removal", node.uid()));
    s.event(&machine, "DrainProceeds", "");
    s.event(&machine, "DrainSucceeded", "");
    let table = s.lab.kubectl(&["get", "dmachine", machine.name(), "--no-headers"]).unwrap();
    assert_eq!(
        table.split_whitespace().collect::<Vec<_>>()[1..6],
        [node.name(), "Deleting", "PreTerminateHooks", "True", "HookPresent"]
    );

    s.patch(&machine, spec(json!({"lifecycleHooks": null})));
    let stage = |stage: &str| s.first(&machine, |machine| machine["status"]["deletionStage"] == stage);
    let (went, machine_went) = (s.went(&node), s.went(&machine));
    assert!(
        [stage("Draining"), s.first(&drain, |_| true), stage("DeletingNode"), went, s.went(&drain), machine_went]
            .is_sorted()
    );
}

#[test]
fn a_foreground_deletion_does_not_cancel_its_own_drain() {
    let s = Scene::shared();
    let node = s.node("a");
    let (_, budget) = s.guarded_pod("db", &node);
    let machine = s.machine(&node, none());
    s.lab.kubectl(&["delete", "dmachine", machine.name(), "--cascade=foreground", "--wait=false"]).unwrap();
    let drain = s.drain_of(&node);
    s.until(&machine, |machine| {
        machine["metadata"]["finalizers"] == json!(["decant.dev/machine"]) && machine.reason("Drained") == "Blocked"
    });
    assert!(s.is_untouched(&drain));
    s.event(&machine, "DrainRequeued", "PodDisruptionBudget db");
    s.delete(&budget);
    s.gone(&machine);
    assert!(s.find(&node).is_none());
}

#[test]
fn a_hook_or_a_pause_that_arrives_mid_drain_stops_the_evictions() {
    for (annotation, reason) in [(PRE_DRAIN, "HookPresent"), ("decant.dev/paused", "Paused")] {
        let s = Scene::shared();
        let node = s.node("a");
        let (pod, budget) = s.guarded_pod("db", &node);
        let machine = s.machine(&node, none());
        s.delete(&machine);
        s.reports(&machine, "Blocked");
        s.patch(&machine, annotated(annotation, ""));
        assert_eq!(s.reports(&machine, reason)["status"]["deletionStage"], "Draining");
        s.reports(&s.drain_of(&node), "CordonOnly");
        s.delete(&budget);
        s.give_it_time();
        assert!(s.is_untouched(&pod) && s.now(&node).is_cordoned());
        s.patch(&machine, annotated(annotation, Value::Null));
        s.gone(&machine);
        assert!(s.find(&pod).is_none());
    }
}

#[test]
fn excluding_skips_the_drain_and_rescues_a_stuck_one() {
    let s = Scene::shared();
    let (skipped, stuck) = (s.node("a"), s.node("b"));
    let pod = s.pod("web", &skipped, none());
    let machine =
        s.machine(&skipped, annotated("machine.openshift.io/exclude-node-draining", "").with(annotated(PRE_DRAIN, "")));
    s.remove(&machine);
    assert!(s.last(&machine).reason("Drained") == "Skipped" && !s.last(&skipped).is_cordoned() && s.is_untouched(&pod));

    let (pod, budget) = s.guarded_pod("db", &stuck);
    let machine = s.machine(&stuck, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.reports(&machine, "Blocked");
    s.patch(&machine, annotated(EXCLUDE, "false"));
    assert!(s.reports(&machine, "Skipped").is("Drained"));
    s.reports(&s.drain_of(&stuck), "CordonOnly");
    s.delete(&budget);
    s.give_it_time();
    assert!(s.is_untouched(&pod) && s.now(&stuck).is_cordoned());
}

#[test]
fn drain_settings_are_passed_on_mid_drain_and_giving_up_holds_the_machine() {
    let s = Scene::shared();
    let node = s.node("a");
    s.guarded_pod("db", &node);
    let machine = s.machine(&node, spec(json!({"drain": {"timeout": "1s", "onTimeout": "GiveUp"}})));
    s.delete(&machine);
    assert!(!s.reports(&machine, "GaveUp").is("Drained") && s.is_untouched(&node));
    let drain = s.drain_of(&node);
    s.patch(
        &machine,
        spec(json!({"drain": {"onTimeout": "DeletePods", "gracePeriodSeconds": 3, "defaultAction": "Surge"}})),
    );
    assert_eq!(s.last(&machine).reason("Drained"), "Forced");
    let passed_on = &s.last(&drain)["spec"];
    assert_eq!(json!([passed_on["gracePeriodSeconds"], passed_on["defaultAction"]]), json!([3, "Surge"]));
}

#[test]
fn keep_node_undoes_a_deletion() {
    let s = Scene::shared();
    let node = s.node("a");
    let (pod, _) = s.guarded_pod("db", &node);
    let machine = s.machine(&node, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.reports(&machine, "Blocked");
    s.patch(&machine, annotated(KEEP_NODE, ""));
    s.gone(&machine);
    assert!(s.is_untouched(&pod) && s.drains_of(&node).is_empty());
    assert_eq!(marks(&s.now(&node)), marks(&node));
}

#[test]
fn a_drain_is_made_again_if_it_is_deleted_and_released_if_its_machine_vanishes() {
    let s = Scene::shared();
    let node = s.node("a");
    let machine = s.machine(&node, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.reports(&machine, "Drained");
    s.guarded_pod("db", &node);
    s.remove(&s.drain_of(&node));
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    assert_eq!(s.reports(&machine, "Blocked")["status"]["deletionStage"], "PreTerminateHooks");

    let drain = s.drain_of(&node);
    s.patch(&machine, finalizers(&[]));
    s.gone(&drain);
    assert_eq!(marks(&s.now(&node)), marks(&node));
}

#[test]
fn a_hook_without_a_name_holds_as_it_does_in_cluster_api() {
    let s = Scene::shared();
    let node = s.node("a");
    let hooks = ["pre-drain", "pre-terminate"].map(|point| format!("{point}.delete.hook.machine.cluster.x-k8s.io"));
    let machine = s.machine(&node, annotated(&hooks[0], "backup").with(annotated(&hooks[1], "wipe")));
    s.delete(&machine);
    for (hook, condition, owner) in [(&hooks[0], "Drainable", "backup"), (&hooks[1], "Terminable", "wipe")] {
        assert_contains(
            s.until(&machine, |machine| machine.reason(condition) == "HookPresent").message(condition),
            owner,
        );
        assert_eq!(s.now(&node).is_cordoned(), condition == "Terminable");
        s.patch(&machine, annotated(hook, Value::Null));
    }
    s.gone(&node);
}

#[test]
fn until_a_deletion_is_confirmed_no_other_hook_has_its_turn_and_nothing_lets_it_through() {
    const CONFIRM: &str = "pre-drain.hook.decant.dev/confirm";
    let s = Scene::shared();
    let [hooked, excluded, lost] = ["a", "b", "c"].map(|short| s.node(short));
    let protected = |fields: Value| fields.with(annotated(CONFIRM, "a person"));
    let never_linked = s.create(objects::machine(&s.name("d")).with(protected(none())));
    let machines = [
        s.machine(&hooked, protected(annotated(PRE_DRAIN, "purges disks"))),
        s.machine(&excluded, protected(annotated(EXCLUDE, ""))),
        s.machine(&lost, protected(annotated(PRE_TERMINATE, "purges disks"))),
        s.until(&never_linked, |machine| machine["status"]["phase"] == "Pending"),
    ];
    s.delete(&lost);
    machines.iter().for_each(|machine| s.delete(machine));
    for machine in &machines {
        let held = s.reports(machine, "HookPresent");
        assert_eq!((held.text("/status/deletionStage"), held.reason("Terminable")), ("FindingNode", ""));
    }
    assert!([&hooked, &excluded].iter().all(|node| s.versions(node).len() == 1));

    machines.iter().for_each(|machine| drop(s.patch(machine, annotated(CONFIRM, Value::Null))));
    s.until(&machines[0], |machine| machine["status"]["deletionStage"] == "PreDrainHooks");
    s.until(&machines[2], |machine| machine.reason("Terminable") == "HookPresent");
    [&excluded, &never_linked].into_iter().for_each(|object| s.gone(object));
}
