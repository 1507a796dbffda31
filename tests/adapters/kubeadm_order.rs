//! decant drains the deleted Machines of a `KubeadmControlPlane` in the order in which that finishes them.

use decant_lab::{foreign::KUBEADM_CLEANUP, objects::CONTROL_PLANE};

use crate::support::{fleet::*, *};

const OTHER_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/other";

/// Each scenario has a workload cluster of its own, because a cluster has only one control-plane lock.
fn fleet() -> Fleet {
    Fleet::of(Fleet::shared_management(), Scene::without_install(), MachineApi::ClusterApi)
}

/// A control-plane Node and its Machine. The stand-in deletes the host as soon as the order allows.
fn member(f: &Fleet, short: &str, fields: Value) -> (Value, Value) {
    let owner = json!({
        "apiVersion": "controlplane.cluster.x-k8s.io/v1beta2",
        "kind": "KubeadmControlPlane",
        "name": "control-plane",
        "uid": f.cluster.uid(),
        "controller": true,
    });
    let metadata = json!({"ownerReferences": [owner], "annotations": {KUBEADM_CLEANUP: "", HOLD_HOST: null}});
    let node = f.node(short, labelled(CONTROL_PLANE, ""));
    let machine = f.machine(&node, json!({"metadata": metadata}).with(fields));
    (node, f.management.until(&machine, has_hook))
}

#[test]
fn a_younger_machine_leaves_the_lock_to_an_older_one_that_is_not_ready_for_it() {
    let f = fleet();
    let (m, w) = (&f.management, &f.workload);
    let older = member(&f, "a", annotated(OTHER_HOOK, ""));
    let younger = member(&f, "b", spec(json!({"deletion": {"nodeDrainTimeoutSeconds": 4}})));
    member(&f, "c", none());
    m.delete(&older.1);
    m.delete(&younger.1);
    f.engine_in(w);
    w.give_it_time();
    let (waiting, drains) = (m.now(&younger.1), w.drains_of(&younger.0));

    // If the younger Machine has the lock by now, neither Machine ever goes.
    m.patch(&older.1, annotated(OTHER_HOOK, Value::Null));
    m.gone(&older.1);
    m.gone(&younger.1);
    assert!(drains.is_empty() && has_hook(&waiting) && waiting.reason(DRAINED) == "ControlPlaneBusy");
    assert_contains(waiting.message(DRAINED), &format!("older Machine {}", older.1.name()));
    assert!(w.went(&older.0) < w.first(&younger.0, Value::is_cordoned));
}

#[test]
fn a_machine_that_turns_out_to_be_the_younger_gives_the_lock_and_its_cordon_back() {
    let f = fleet();
    let (m, w) = (&f.management, &f.workload);
    let (older, younger) = (member(&f, "a", annotated(OTHER_HOOK, "")), member(&f, "b", none()));
    member(&f, "c", none());
    let (pod, budget) = w.guarded_pod("db", &younger.0);
    // Two deletions cannot be made to fall in one second with a drain between them. The older Machine therefore joins
    // the control plane only after the younger Machine has the lock, which looks the same to decant.
    m.patch(&older.1, json!({"metadata": {"ownerReferences": null}}));
    m.delete(&older.1);
    m.delete(&younger.1);
    f.reports(&younger.1, "Blocked", "");
    assert!(w.now(&younger.0).is_cordoned());
    m.patch(&older.1, json!({"metadata": {"ownerReferences": older.1["metadata"]["ownerReferences"]}}));
    w.until(&younger.0, |node| !node.is_cordoned());
    f.reports(&younger.1, "ControlPlaneBusy", older.1.name());

    m.patch(&older.1, annotated(OTHER_HOOK, Value::Null));
    m.gone(&older.1);
    f.reports(&younger.1, "Blocked", "");
    assert!(w.is_untouched(&pod));
    w.delete(&budget);
    m.gone(&younger.1);
}

#[test]
fn a_healthy_machine_waits_for_a_dead_younger_one_and_says_how_to_go_on() {
    let f = fleet();
    let (m, w) = (&f.management, &f.workload);
    let (healthy, dead) = (member(&f, "a", none()), member(&f, "b", none()));
    member(&f, "c", none());
    let unknown = objects::ready("Unknown").with(json!({"lastTransitionTime": minutes_ago(30)}));
    w.patch_status(&dead.0, json!({"conditions": [unknown]}));
    m.delete(&healthy.1);
    f.reports(&healthy.1, "ControlPlaneBusy", "delete its Machine");
    m.delete(&dead.1);
    f.reports(&dead.1, "ControlPlaneBusy", "remove its etcd member");
    let waiting = f.reports(&healthy.1, "ControlPlaneBusy", "remove its etcd member");
    w.give_it_time();
    assert!(has_hook(&m.now(&healthy.1)) && !w.now(&healthy.0).is_cordoned() && w.is_untouched(&dead.0));

    Ran::from(m.shell(waiting.message(DRAINED).split_once("then run: ").unwrap().1).output().unwrap()).ok();
    m.gone(&healthy.1);
    assert!(w.went(&dead.0) < w.first(&healthy.0, Value::is_cordoned));
}

#[test]
fn an_older_deletion_that_the_watch_has_not_shown_still_comes_first() {
    let m = Fleet::own_management();
    m.lab.kubectl(&["apply", "-f", "config/cluster-api/rbac.yaml"]).unwrap();
    m.lab.install_machine_api(MachineApi::ClusterApi).unwrap();
    let proxy = m.lab.proxy().unwrap();
    m.spawn_replica(&proxy.url, &["--serve-machines=cluster-api"]);
    let f = Fleet::of(m, Scene::without_install(), MachineApi::ClusterApi);
    let (m, w) = (&f.management, &f.workload);
    let (older, younger) = (member(&f, "a", annotated(OTHER_HOOK, "")), member(&f, "b", none()));
    member(&f, "c", none());
    let (_, budget) = w.guarded_pod("db", &younger.0);
    m.patch(&older.1, json!({"metadata": {"ownerReferences": null}}));
    m.delete(&older.1);
    m.delete(&younger.1);
    f.reports(&younger.1, "Blocked", "");

    proxy.stall_watches("cluster.x-k8s.io/v1beta2/machines");
    m.patch(&older.1, json!({"metadata": {"ownerReferences": older.1["metadata"]["ownerReferences"]}}));
    w.delete(&budget);
    assert!(has_hook(&f.reports(&younger.1, "ControlPlaneBusy", older.1.name())));
    w.until(&younger.0, |node| !node.is_cordoned());
}
