//! Removals that would strand a local volume.

use crate::support::*;

const ALLOW: &str = "decant.dev/allow-data-loss";

#[test]
fn a_pool_that_has_opted_out_is_only_warned_of_its_volumes() {
    let s = Scene::shared();
    s.policy(json!({"protectLocalVolumes": false}));
    for (short, fields) in [("drained", none()), ("excluded", annotated(EXCLUDE, ""))] {
        let node = s.node(short);
        let volume = s.local_volume(short, &node);
        s.remove(&s.machine(&node, fields));
        assert_eq!(s.event(&node, "LocalVolumes", volume.name())["type"], "Warning");
    }
}

#[test]
fn with_no_policy_a_removal_waits_before_its_cordon_until_the_loss_is_allowed() {
    let s = Scene::shared();
    let [plain, urgent, dead, held, excluded] = ["a", "b", "c", "d", "e"].map(|short| {
        let node = s.node(short);
        s.local_volume(short, &node);
        node
    });
    s.set_dead(&dead);
    s.reports(&s.drain(&held, none()), "Drained");
    let machines = [
        s.machine(&plain, annotated(ALLOW, "false")),
        s.machine(&urgent, spec(json!({"drain": {"urgent": true}}))),
        s.machine(&dead, none()),
        s.machine(&held, none()),
        s.machine(&excluded, annotated(EXCLUDE, "")),
    ];
    machines.iter().for_each(|machine| s.delete(machine));
    for machine in &machines[..4] {
        s.queued(machine, &format!("no remaining node can reach {} (claim ", machine.name()));
    }
    s.until(&machines[4], |machine| machine.reason("Terminable") == "LocalVolumes");
    s.remove(&s.machine(&s.node("no-volume"), none()));
    s.give_it_time();
    assert!([&plain, &urgent, &dead, &excluded].iter().all(|node| !s.now(node).is_cordoned()) && s.is_untouched(&held));
    assert!(!s.status(&plain).contains("urgent"));

    let message = s.now(&machines[1]).message("Drained").to_owned();
    Ran::from(s.shell(message.split_once("to lose the data: ").unwrap().1).output().unwrap()).ok();
    for machine in [&machines[0], &machines[2], &machines[3], &machines[4]] {
        s.patch(machine, annotated(ALLOW, "true"));
    }
    machines.iter().for_each(|machine| s.gone(machine));
}

#[test]
fn excluded_machines_that_go_together_keep_their_shared_volume_and_their_hooks_wait() {
    let s = Scene::shared();
    let nodes = ["a", "b"].map(|short| s.node_with(short, labelled("shelf", &*s.id)));
    s.lab.create_volume(&objects::volume(&s.id, "data", ("shelf", &s.id))).unwrap();
    let machines =
        nodes.each_ref().map(|node| s.machine(node, annotated(EXCLUDE, "").with(annotated(PRE_TERMINATE, ""))));
    s.delete(&machines[0]);
    s.until(&machines[0], |machine| machine.reason("Terminable") == "HookPresent");
    s.delete(&machines[1]);
    let last = s.until(&machines[1], |machine| machine.reason("Terminable") == "LocalVolumes");
    assert_eq!(last["status"]["deletionStage"], "DetachingVolumes");
    machines.iter().for_each(|machine| drop(s.patch(machine, annotated(PRE_TERMINATE, Value::Null))));
    s.give_it_time();
    assert!(nodes.iter().all(|node| s.is_untouched(node)));
}

#[test]
fn data_that_would_not_be_lost_with_the_host_holds_nothing_up() {
    const ZONE: &str = "topology.kubernetes.io/zone";
    let s = Scene::shared();
    let node = s.node_with("a", labelled(ZONE, &*s.id));
    s.lab.create_volume(&objects::volume(&s.id, "zonal", (ZONE, &s.id))).unwrap();
    let pod = s.pod("cache", &node, none());
    let [volume, claim] = objects::volume(&s.id, "cache-scratch", ("kubernetes.io/hostname", node.name()));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": pod.uid(), "controller": true});
    s.lab.create_volume(&[volume, claim.with(json!({"metadata": {"ownerReferences": [owner]}}))]).unwrap();
    s.local_volume("data", &node);
    let machine = s.machine(&node, none());
    s.delete(&machine);
    let message = s.queued(&machine, "/data, 10Gi").message("Drained").to_owned();
    assert!(!message.contains("zonal") && !message.contains("scratch"), "{message}");
    s.delete(&objects::object("v1", "PersistentVolumeClaim", &s.id, "data"));
    s.gone(&machine);
}

#[test]
fn remove_can_allow_the_loss_also_midway_and_an_undo_takes_that_back() {
    let s = Scene::shared();
    let [fresh, under_way, undone] = ["a", "b", "c"].map(|short| {
        let node = s.node_with(short, labelled("host", s.name(short)));
        s.local_volume(short, &node);
        node
    });
    let remove = |args: &[&str]| s.decant(&[&["remove", "--allow-data-loss"], args].concat());
    assert_contains(&s.decant(&["remove", fresh.name(), "--dry-run"]).ok(), "It would be queued");
    let plan = remove(&[fresh.name(), "--yes"]).ok();
    assert!(!plan.contains("It would be queued") && plan.contains("Data that is lost with the nodes"), "{plan}");
    assert!(s.find(&fresh).is_none());

    let machine = s.machine(&under_way, none());
    s.delete(&machine);
    s.until(&machine, |machine| machine.message("Drained").contains("no remaining node can reach"));
    remove(&[under_way.name(), "--dry-run"]).ok();
    remove(&["-l", &format!("host={}", under_way.name())]).fails(2, "add --yes");
    assert!(s.now(&machine)["metadata"]["annotations"][ALLOW].is_null());
    remove(&[under_way.name()]).ok();
    assert!(s.find(&under_way).is_none());

    let machine = s.machine(&undone, annotated(PRE_TERMINATE, ""));
    remove(&[undone.name(), "--yes", "--no-wait"]).ok();
    let waiting = s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    assert_eq!(waiting["metadata"]["annotations"][ALLOW], "true");
    s.decant(&["undo", undone.name()]).ok();
    assert_eq!(s.lab.api.get(&machine.path()).unwrap().unwrap()["metadata"]["annotations"], json!({PRE_TERMINATE: ""}));
}

#[test]
fn a_host_whose_node_is_deleted_still_waits_for_its_volumes() {
    let s = Scene::own();
    s.allow_infrastructure();
    let vm = s.create(objects::object("v1", "ConfigMap", &s.id, "vm"));
    let ended = spec(json!({"infrastructureRef": {"kind": "ConfigMap", "namespace": s.id, "name": "vm"}}));
    let machines = [("ended", ended), ("wiped", annotated(PRE_TERMINATE, ""))].map(|(short, fields)| {
        let node = s.node(short);
        s.local_volume(short, &node);
        let machine = s.machine(&node, fields);
        s.delete(&machine);
        s.queued(&machine, "would lose data");
        s.remove(&node);
        s.until(&machine, |machine| machine.reason("Terminable") == "LocalVolumes")
    });
    assert!(s.find(&vm).is_some());
    s.decant(&["remove", machines[0].name(), "--allow-data-loss"]).ok();
    s.gone(&vm);
}
