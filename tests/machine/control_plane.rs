//! The control-plane lock.

use crate::support::*;

fn members<const N: usize>(s: &Scene, fields: &Value) -> [Value; N] {
    std::array::from_fn(|n| s.node_with(&format!("cp{n}"), labelled(objects::CONTROL_PLANE, "").with(fields.clone())))
}

fn most_held(s: &Scene) -> usize {
    let is_held = |node: &&Value| {
        node.name().contains("-cp") && node["metadata"]["annotations"]["decant.dev/held-since"].is_string()
    };
    s.most(|world| world.all("Node").filter(is_held).count())
}

#[test]
fn nodes_cordoned_beforehand_go_one_at_a_time_and_the_last_stays() {
    let s = Scene::own();
    let nodes = members::<3>(&s, &spec(json!({"unschedulable": true})));
    let machines = nodes.each_ref().map(|node| {
        s.pod(node.name(), node, annotated(STOP_MS, "300"));
        s.machine(node, none())
    });
    machines.iter().for_each(|machine| s.delete(machine));
    let last = s.wait("one to be the last", || {
        s.lab.api.list(MACHINES).unwrap().into_iter().find(|machine| machine.reason("Drained") == "LastControlPlane")
    });
    assert_eq!(s.lab.api.list(NODES).unwrap().len(), 1);
    assert_eq!(most_held(&s), 1);

    // Held for maintenance, it is still not removed, nor when it is excluded from draining.
    let node = nodes.iter().find(|node| node.name() == last.name()).unwrap();
    s.reports(&s.drain(node, none()), "Drained");
    s.patch(&last, annotated(EXCLUDE, ""));
    s.until(&last, |machine| machine.reason("Terminable") == "LastControlPlane");
    s.patch(node, annotated("decant.dev/allow-last-control-plane", ""));
    s.gone(node);
}

#[test]
fn the_lock_outlasts_a_restart_and_workers_never_wait_for_it() {
    let s = Scene::own();
    let [first, second] = members(&s, &none());
    let legacy = s.node_with("cp-legacy", labelled("node-role.kubernetes.io/master", ""));
    let holder = s.drain(&first, json!({"cordon": "Taint"}));
    s.reports(&holder, "Drained");
    s.kill_controller();
    let waiter = s.drain(&legacy, none());
    s.start_controller(&[]);
    assert_contains(s.reports(&waiter, "ControlPlaneBusy").message("Drained"), first.name());
    s.give_it_time();
    assert!(!s.now(&legacy).is_cordoned());

    // Someone else's cordon is in the way as well.
    s.patch(&second, spec(json!({"unschedulable": true})));
    s.remove(&holder);
    s.until(&waiter, |drain| drain.message("Drained").contains(&format!("{} is cordoned", second.name())));
    let lock = s.lab.api.get(&format!("{LEASES}/decant-control-plane")).unwrap().unwrap();
    let (restored, unlocked) =
        (s.versions(&first).last().unwrap().0, s.first(&lock, |lock| lock["spec"]["holderIdentity"].is_null()));
    assert!(restored < unlocked && unlocked < s.went(&holder), "release goes Node, lock, finalizer");
    s.patch(&second, spec(json!({"unschedulable": false})));
    s.reports(&waiter, "Drained");
    assert_eq!(most_held(&s), 1);
}

#[test]
fn a_dead_member_blocks_the_healthy_but_can_be_removed_itself() {
    let s = Scene::own();
    let [healthy, dead, _] = members(&s, &none());
    let machine = s.machine(&dead, annotated(EXCLUDE, "").with(annotated(PRE_TERMINATE, "etcd")));
    s.set_ready(&dead, "Unknown");
    let waiter = s.drain(&healthy, none());
    assert_contains(
        s.reports(&waiter, "ControlPlaneBusy").message("Drained"),
        &format!("{} is not Ready", dead.name()),
    );

    // Though excluded, it takes the lock before its hook, and keeps it when the hook's owner deletes the Node.
    s.delete(&machine);
    s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    assert_eq!(s.drain_of(&dead)["spec"]["target"], "Cordoned");
    s.delete(&dead);
    s.give_it_time();
    assert_contains(s.now(&waiter).message("Drained"), &format!("{} is out of service", dead.name()));
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.reports(&waiter, "Drained");
}

#[test]
fn a_member_with_several_role_labels_counts_once_in_the_final_check() {
    let s = Scene::own();
    let [dead, failing, healthy] = members(&s, &none());
    s.patch(&healthy, labelled("node-role.kubernetes.io/master", ""));
    s.set_ready_since(&dead, "Unknown", 600);
    let machine = s.machine(&dead, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    s.set_ready(&failing, "Unknown");
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.until(&machine, |machine| machine.reason("Terminable") == "ControlPlaneBusy");
    s.set_ready(&failing, "True");
    s.gone(&dead);
}

#[test]
fn the_rules_go_by_a_fresh_read_and_the_last_is_checked_again_at_the_end() {
    let s = Scene::without_controller();
    let [first, second] = members(&s, &none());
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]);
    let machine = s.machine(&first, annotated(PRE_TERMINATE, ""));
    proxy.stall_watches("/nodes?");
    s.patch(&second, spec(json!({"unschedulable": true})));
    s.delete(&machine);
    assert_contains(s.reports(&machine, "ControlPlaneBusy").message("Drained"), "is cordoned");
    assert!(!s.now(&first).is_cordoned());

    proxy.heal();
    s.patch(&second, spec(json!({"unschedulable": false})));
    s.reports(&machine, "Drained");
    s.delete(&second);
    s.give_it_time();
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.until(&machine, |machine| machine.reason("Terminable") == "LastControlPlane");
    assert!(s.is_untouched(&first));
}

#[test]
fn every_rule_is_read_afresh_at_the_point_of_no_return() {
    let s = Scene::without_controller();
    let [leaving, peer, _] = members(&s, &none());
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]);
    let machine = s.machine(&leaving, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    let waits_since = |words: &str| {
        s.until(&machine, |machine| {
            machine.reason("Terminable") == "ControlPlaneBusy" && machine.message("Terminable").contains(words)
        });
        assert_eq!(s.now(&machine)["status"]["deletionStage"], "PreTerminateHooks");
    };

    proxy.stall_watches("/nodes?");
    s.set_ready(&peer, "Unknown");
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    waits_since(&format!("{} is not Ready", peer.name()));
    kept_its_promises(&s);
    proxy.heal();
    s.patch(&peer, spec(json!({"unschedulable": true})));
    s.set_ready(&peer, "True");
    waits_since(&format!("{} is cordoned", peer.name()));
    s.patch(&peer, spec(json!({"unschedulable": false})));
    s.gone(&leaving);
}

#[test]
fn a_peer_that_fails_mid_drain_or_afterwards_withholds_the_all_clear() {
    let s = Scene::own();
    let [node, peer, _] = members(&s, &none());
    let (pod, budget) = s.guarded_pod("db", &node);
    s.decant(&["drain", node.name(), "--no-wait"]).ok();
    let drain = s.reports(&s.drain_of(&node), "Blocked");
    s.set_ready(&peer, "Unknown");
    s.delete(&budget);
    s.gone(&pod);
    let withheld = s.until(&drain, |drain| drain.is("Drained") || drain.reason("Drained") == "ControlPlaneBusy");
    assert_contains(
        withheld.message("Drained"),
        &format!("its pods are gone, but control-plane node {} is not Ready", peer.name()),
    );

    s.set_ready(&peer, "True");
    s.decant(&["drain", node.name()]).ok();
    s.set_ready(&peer, "Unknown");
    s.refuses_the_all_clear(&node, "is not Ready");
}

#[test]
fn a_host_that_a_crash_left_untouched_past_the_point_of_no_return_gets_another_look() {
    let s = Scene::without_controller();
    s.allow_infrastructure();
    let [first, second, peer, _] = members(&s, &none());
    let vm = s.create(objects::object("v1", "ConfigMap", &s.id, "vm"));
    let infrastructure = spec(json!({"infrastructureRef": {"kind": "ConfigMap", "namespace": s.id, "name": "vm"}}));
    for (node, fields, host) in [(&first, none(), &first), (&second, infrastructure, &vm)] {
        let proxy = s.lab.proxy().unwrap();
        proxy.set_rule(|call| if call.method == "DELETE" && !call.is_dry_run { Fault::Stall } else { Fault::None });
        s.spawn_replica(&proxy.url, &[]);
        let machine = s.machine(node, fields);
        s.delete(&machine);
        s.until(&machine, |machine| machine.text("/status/deletionStage").starts_with("Deleting"));
        s.kill_controller();

        s.set_ready(&peer, "Unknown");
        s.start_controller(&[]);
        s.wait("it to wait, or to go", || {
            s.find(&machine).is_none_or(|machine| machine.reason("Terminable") == "ControlPlaneBusy").then_some(())
        });
        assert!(s.is_untouched(host));
        s.set_ready(&peer, "True");
        s.gone(&machine);
        s.kill_controller();
    }
}

#[test]
fn a_command_that_may_not_read_pods_or_peers_gives_no_all_clear_past_a_failed_peer() {
    let s = Scene::own();
    let [node, peer, _] = members(&s, &none());
    let drain = |nodes, limit| {
        let rights = [("nodedrains", "get list watch create patch"), ("nodes", nodes)];
        Ran::from(s.command_with_rights(&rights, &["drain", node.name(), "--wait-timeout", limit]).output().unwrap())
    };
    drain("get list", "90s").ok();
    s.set_ready(&peer, "Unknown");
    let (with_peers, without_peers) = (drain("get list", "20s"), drain("get", "90s"));
    assert_ne!(with_peers.code, Some(0));
    assert_contains(&(with_peers.stdout + &with_peers.stderr), peer.name());
    assert_eq!(without_peers.code, Some(1));
    assert_contains(&without_peers.stderr, "cannot list resource \"nodes\"");
}
