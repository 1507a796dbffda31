//! Draining Cluster API's Machines, from one control plane into another.

use decant_lab::objects::CONTROL_PLANE;

use crate::support::{fleet::*, *};

fn drain_timeout(seconds: u32) -> Value {
    spec(json!({"deletion": {"nodeDrainTimeoutSeconds": seconds}}))
}

#[test]
fn a_machine_is_drained_after_the_other_hooks_and_held_until_its_node_is_gone() {
    const OTHER: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let (node, machine) = f.host("a", annotated(OTHER, ""));
    assert_contains(machine["metadata"]["annotations"][HOOK].text(""), "decant forget --all");
    let pod = w.pod("web", &node, none());
    w.pod("cache", &node, labelled("decant.dev/drain", "skip").with(spec(objects::mounting("data"))));
    m.delete(&machine);
    f.reports(&machine, "HookPresent", OTHER);
    w.give_it_time();
    assert!(w.drains_of(&node).is_empty());

    m.patch(&machine, annotated(OTHER, Value::Null));
    assert!(f.passed(&machine) == "excluded" && w.find(&pod).is_none());
    let reported = f.reports(&machine, "Drained", "");
    assert!(reported.is(DRAINED) && reported.is("Deleting"));
    m.event(&machine, "DrainSucceeded", &format!("the volumes of {}/cache, which only decant skips", w.id));
    let drain = w.drain_of(&node);
    assert!(drain["spec"]["purpose"] == "Removal" && w.now(&node).is_cordoned());
    assert_contains(&w.status(&node), &format!("Cluster API Machine {}/{}", m.id, machine.name()));
    // The Machine outlasts its Node.
    w.delete(&node);
    w.gone(&drain);
    f.end_host(&machine);
}

#[test]
fn a_machine_that_goes_before_its_node_leaves_the_cordon_and_no_nodedrain() {
    let f = Fleet::shared();
    let [node, machine, ..] = f.blocked("a", none());
    let drain = f.workload.drain_of(&node);
    f.management.patch(&machine, finalizers(&[]));
    f.workload.gone(&drain);
    assert!(f.workload.now(&node).is_cordoned());
}

#[test]
fn a_move_and_a_clusters_deletion_drain_nothing() {
    let (moved, deleted) = (Fleet::shared(), Fleet::shared());
    let hosts = [moved.host("a", none()), moved.host("b", none()), deleted.host("a", none())];
    let pods = [&moved, &moved, &deleted]
        .into_iter()
        .zip(&hosts)
        .map(|(f, (node, _))| f.workload.pod(node.name(), node, none()));
    let (pods, m) = (pods.collect::<Vec<_>>(), &moved.management);

    // As clusterctl does it. The second Machine is left with its finalizer, and with its controller said to be waiting.
    m.patch(&moved.cluster, spec(json!({"paused": true})));
    for (_, machine) in &hosts[..2] {
        m.patch(machine, annotated("clusterctl.cluster.x-k8s.io/delete-for-move", ""));
        m.delete(machine);
    }
    m.patch(&hosts[0].1, finalizers(&[]));
    m.patch(&moved.cluster, spec(json!({"paused": false})));
    m.until(&hosts[1].1, |machine| machine.reason("Deleting") == "WaitingForPreDrainHook");

    m.patch(&deleted.cluster, finalizers(&["lab/cluster"]));
    m.delete(&deleted.cluster);
    m.delete(&hosts[2].1);
    deleted.passed(&hosts[2].1);
    moved.workload.give_it_time();
    let w = &moved.workload;
    assert!(pods.iter().all(|pod| w.is_untouched(pod)));
    assert!(hosts.iter().all(|(node, _)| w.versions(node).len() == 1 && w.drains_of(node).is_empty()));
}

#[test]
fn a_pause_or_the_clusters_deletion_stops_a_drain_midway_and_keeps_the_cordon() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let [node, machine, pod, budget] = f.blocked("a", none());
    for (object, on, off) in [
        (&machine, annotated("cluster.x-k8s.io/paused", ""), annotated("cluster.x-k8s.io/paused", Value::Null)),
        (&f.cluster, spec(json!({"paused": true})), spec(json!({"paused": false}))),
    ] {
        m.patch(object, on);
        f.reports(&machine, "Paused", "paused");
        f.suspended(&node);
        m.patch(object, off);
        f.reports(&machine, "Blocked", "PodDisruptionBudget");
    }
    m.patch(&f.cluster, finalizers(&["lab/cluster"]));
    m.delete(&f.cluster);
    f.suspended(&node);
    w.delete(&budget);
    w.give_it_time();
    assert!(w.is_untouched(&pod));
}

#[test]
fn the_exclude_annotation_the_label_and_a_hand_each_end_the_drain_and_keep_the_cordon() {
    let f = Fleet::shared();
    let (m, w, mut pods) = (&f.management, &f.workload, Vec::new());
    for (short, change, by, reason) in [
        ("a", annotated("machine.cluster.x-k8s.io/exclude-node-draining", ""), "excluded", "Skipped"),
        ("b", labelled(SERVE, "false"), "itself", "Skipped"),
        ("c", annotated(HOOK, Value::Null), "itself", "HookRemoved"),
    ] {
        let [node, machine, pod, budget] = f.blocked(short, none());
        m.patch(&machine, change);
        assert_eq!(f.passed(&machine), by);
        assert!(!f.reports(&machine, reason, "").is(DRAINED));
        f.suspended(&node);
        w.delete(&budget);
        pods.push(pod);
    }
    w.give_it_time();
    assert!(pods.iter().all(|pod| w.is_untouched(pod)));
}

#[test]
fn the_timeout_hands_over_undrained_and_does_not_run_in_a_queue() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let (node, machine) = f.host("a", drain_timeout(4));
    let (pod, _) = w.guarded_pod("db", &node);
    let policy = w.policy(json!({"paused": true}));
    m.delete(&machine);
    f.reports(&machine, "Queued", "is paused");
    w.give_it_time();
    assert!(has_hook(&m.now(&machine)));

    w.delete(&policy);
    assert_eq!(f.passed(&machine), "excluded");
    assert!(!f.reports(&machine, "TimedOut", "ran out").is(DRAINED) && w.is_untouched(&pod));
    m.event(&machine, "DrainFailed", "The drain was blocked by");
    f.suspended(&node);
}

#[test]
fn drain_rules_come_after_the_pods_label_and_before_a_policys() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let (node, machine) = f.host("a", labelled("pool", "web"));
    let of = |app: &str| json!({"selector": {"matchLabels": {"app": app}}});
    let rule = |name: &str, fields| {
        m.create(objects::object(f.api.version(), "MachineDrainRule", &m.id, name).with(spec(fields)))
    };
    let served =
        json!([{"selector": {"matchLabels": {"pool": "db"}}}, {"clusterSelector": {"matchLabels": {SERVE: "true"}}}]);
    rule("a", json!({"drain": {"behavior": "Skip"}, "machines": [{"selector": {"matchLabels": {"pool": "db"}}}]}));
    rule("b", json!({"drain": {"behavior": "Skip"}, "machines": served, "pods": [of("agent"), of("job")]}));
    rule("c", json!({"drain": {"behavior": "Drain", "order": 2_000_000}, "pods": [of("agent"), of("storage")]}));
    w.policy(json!({"rules": [of("storage").with(json!({"action": "Skip"}))]}));
    let [agent, storage, web] = ["agent", "storage", "web"].map(|name| w.pod(name, &node, annotated(STOP_MS, "300")));
    let job = w.pod("job", &node, labelled("cluster.x-k8s.io/drain", "wait-completed"));

    let unknown = json!({"matchExpressions": [{"key": "app", "operator": "Resembles"}]});
    let broken = rule("d", json!({"drain": {"behavior": "Skip"}, "pods": [{"selector": unknown}]}));
    m.event(&broken, "Undecodable", "Resembles");
    m.delete(&machine);
    f.reports(&machine, "InvalidRules", &format!("MachineDrainRule {}/d", m.id));
    m.patch(&broken, spec(json!({"pods": [{"selector": {"matchExpressions": [{"key": "app", "operator": "In"}]}}]})));
    f.reports(&machine, "InvalidRules", "cannot be passed on");
    assert!(w.drains_of(&node).is_empty());
    m.delete(&broken);

    w.blocker(&w.drain_of(&node), "WaitingForCompletion");
    assert_contains(
        &w.decant(&["plan", node.name()]).stdout,
        &format!("NodeDrain {} rule 1", w.drain_of(&node).name()),
    );
    w.patch_status(&job, json!({"phase": "Succeeded"}));
    assert_eq!(f.passed(&machine), "excluded");
    assert!(w.is_untouched(&agent) && w.went(&web) < w.first(&storage, Value::is_deleting));
}

#[test]
fn a_lone_replica_under_a_budget_moves_with_no_downtime() {
    let f = Fleet::shared();
    let (w, (_, machine)) = (&f.workload, f.host("a", none()));
    w.workload("Deployment", "web", 1, template(annotated(START_MS, "500")));
    w.budget("web", json!({"minAvailable": 1}), 1);
    let (other, since) = (w.node("b"), w.lab.api.revision().unwrap());
    f.management.delete(&machine);
    assert_eq!(f.passed(&machine), "excluded");
    assert!(w.ready_pods("web", 1)[0]["spec"]["nodeName"] == other.name() && w.fewest_ready("web", since) == 1);
}

#[test]
fn a_node_of_another_host_is_left_alone_and_a_node_that_is_gone_holds_nothing() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let (node, machine) = f.host("a", spec(json!({"providerID": "lab://earlier"})));
    m.delete(&machine);
    f.reports(&machine, "NodeAmbiguous", "lab://earlier");
    assert!(w.drains_of(&node).is_empty());
    w.delete(&node);
    assert!(f.passed(&machine) == "itself" && !f.reports(&machine, "NodeGone", "").is(DRAINED));
}

#[test]
fn status_shows_the_blockers_with_remedies_that_work_from_the_management_cluster() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let [node, machine, ..] = f.blocked("a", none());
    m.event(&machine, "DrainFailed", "To leave the drain to Cluster API: kubectl");
    let status = m.decant(&["status", node.name()]).ok();
    assert_contains(&status, &format!("{}/a: BudgetUnsatisfiable, needs action", w.id));
    let json: Value = serde_json::from_str(&m.decant(&["status", machine.name(), "-o=json"]).ok()).unwrap();
    assert_eq!(json["foreignMachines"][0]["blockers"][0]["pod"]["name"], "a");

    w.patch(&w.drain_of(&node), spec(json!({"timeout": "1s"})));
    f.reports(&machine, "TimedOut", "PodDisruptionBudget");
    m.paste(&m.status(&node), "delete the pods regardless");
    assert!(f.passed(&machine) == "excluded" && f.reports(&machine, "Forced", "").is(DRAINED));

    let [node, machine, ..] = f.blocked("b", none());
    m.paste(&m.status(&node), "leave the drain to Cluster API");
    assert_eq!(f.passed(&machine), "itself");
}

#[test]
fn the_control_plane_lock_lets_an_upgrade_and_a_remediation_through() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let member = |short| {
        let node = f.node(short, labelled(CONTROL_PLANE, ""));
        let machine = m.until(&f.machine(&node, none()), has_hook);
        (node, machine)
    };
    let replace = |(_, machine): &(Value, Value)| {
        m.delete(machine);
        assert_eq!(f.passed(machine), "excluded");
        f.end_host(machine);
    };
    let (first, second) = (member("a"), member("b"));
    replace(&first);
    let (kept, dead) = (member("c"), member("d"));
    replace(&second);

    let maintenance = w.reports(&w.drain(&kept.0, none()), "Drained");
    let also_dead = member("e");
    for (node, _) in [&dead, &also_dead] {
        w.patch_status(
            node,
            json!({"conditions": [objects::ready("Unknown").with(json!({"lastTransitionTime": minutes_ago(6)}))]}),
        );
    }
    m.delete(&dead.1);
    assert_eq!(f.passed(&dead.1), "itself");
    f.end_host(&dead.1);
    w.remove(&maintenance);
    replace(&also_dead);
}

#[test]
fn a_machine_waits_for_its_local_volume_unless_its_host_is_dead() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let [(kept, excluded), (dying, replaced), (late, drained)] = ["a", "b", "c"].map(|short| f.host(short, none()));
    // Most of the cluster's nodes are Ready, whatever the other scenarios have left.
    (0..20).for_each(|n| drop(w.node(&format!("spare{n}"))));
    let (_, budget) = w.guarded_pod("db", &late);
    w.local_volume("a", &kept);
    w.local_volume("b", &dying);
    w.set_ready(&dying, "Unknown");
    [&excluded, &replaced, &drained].into_iter().for_each(|machine| m.delete(machine));
    f.reports(&excluded, "Queued", "/a, 10Gi");
    f.reports(&replaced, "Queued", "/b, 10Gi");

    f.reports(&drained, "Blocked", "");
    w.local_volume("c", &late);
    w.delete(&budget);
    f.reports(&drained, "LocalVolumes", "/c, 10Gi");
    m.patch(&excluded, annotated("machine.cluster.x-k8s.io/exclude-node-draining", ""));
    f.reports(&excluded, "LocalVolumes", "/a, 10Gi");

    w.set_dead(&dying);
    [&excluded, &drained]
        .into_iter()
        .for_each(|machine| drop(m.patch(machine, annotated("decant.dev/allow-data-loss", "true"))));
    [&excluded, &replaced, &drained].into_iter().for_each(|machine| assert_eq!(f.passed(machine), "excluded"));
}

#[test]
fn the_paused_annotation_of_a_cluster_pauses_none_of_its_machines() {
    let f = Fleet::shared();
    let (_, machine) = f.host("a", none());
    f.management.patch(&f.cluster, annotated("cluster.x-k8s.io/paused", ""));
    f.management.delete(&machine);
    assert_eq!(f.passed(&machine), "excluded");
}

#[test]
fn no_budget_holds_a_machine_whose_infrastructure_is_gone_or_being_deleted() {
    let f = Fleet::shared();
    let m = &f.management;
    let [_, reported, ..] = f.blocked("a", none());
    m.edit(&reported, "/status", |machine| {
        let gone = objects::ready("False").with(json!({"type": "InfrastructureReady", "reason": "ObjectDeleted"}));
        json!({"status": {"conditions": ([machine.each("/status/conditions"), &[gone]].concat())}})
    });
    assert_eq!(f.passed(&reported), "itself");

    m.create(decant_lab::foreign::crd("infrastructure.cluster.x-k8s.io/v1beta2", "LabMachine", "Namespaced").unwrap());
    let host = objects::object("infrastructure.cluster.x-k8s.io/v1beta2", "LabMachine", &m.id, "b")
        .with(finalizers(&["lab/host"]));
    m.wait("the kind to be served", || m.lab.api.create(&host).ok());
    let [_, machine, pod, _] = f.blocked("b", spec(json!({"infrastructureRef": {"kind": "LabMachine", "name": "b"}})));
    f.workload.give_it_time();
    assert!(has_hook(&m.now(&machine)));
    m.delete(&host);
    assert!(f.passed(&machine) == "itself" && f.workload.is_untouched(&pod));
}
