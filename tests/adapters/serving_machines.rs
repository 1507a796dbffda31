//! Switching the service of other systems' Machines on and off, and splitting it.

use crate::support::{fleet::*, *};

const SERVE_CLUSTER_API: &str = "--serve-machines=cluster-api";

fn await_no_hook(m: &Scene, machine: &Value) -> Value {
    m.until(machine, |machine| !has_hook(machine))
}

#[test]
fn the_nearest_label_wins_and_taking_it_off_leaves_no_mark() {
    let f = Fleet::shared();
    let (m, (_, machine)) = (&f.management, f.host("a", none()));
    let namespace = objects::namespace(&m.id);
    for (object, value, is_served) in [
        (&f.cluster, Value::Null, false),
        (&namespace, json!("true"), true),
        (&f.cluster, json!("false"), false),
        (&machine, json!("true"), true),
        (&machine, json!("a-shard-that-nobody-runs"), false),
    ] {
        m.patch(object, labelled(SERVE, value));
        m.until(&machine, |machine| has_hook(machine) == is_served);
    }
    assert_eq!(m.now(&machine)["metadata"]["annotations"], json!({HOLD_HOST: ""}));
    assert_contains(&m.decant(&["status"]).ok(), "--shard a-shard-that-nobody-runs");
    m.patch(&machine, labelled(SERVE, "true"));
    m.until(&machine, has_hook);
    m.patch(&machine, annotated(HOOK, Value::Null));
    m.until(&machine, has_hook);
}

#[test]
fn it_waits_for_its_rights_and_its_api_serves_v1beta1_and_every_way_out_says_how_to_unhook() {
    let m = Fleet::own_management();
    m.start_controller(&[SERVE_CLUSTER_API]);
    let logs = |words: &str| m.wait(words, || m.controller().log().contains(words).then_some(()));
    logs("decant manifests --cluster-api --only-overlays");
    m.lab.kubectl(&["apply", "-k", "config/cluster-api/"]).unwrap();
    logs("Cluster API is not installed");
    assert_eq!(m.controller().metric("decant_machine_api_unavailable{system=\"cluster-api\"}").unwrap(), Some(1.));
    assert_eq!(m.controller().get("/readyz").unwrap().0, 200);
    m.lab.install_machine_api(MachineApi::OldClusterApi).unwrap();

    let f = Fleet::of(m, Fleet::shared_workload(), MachineApi::OldClusterApi);
    let (m, w) = (&f.management, &f.workload);
    let (_, unreadable) = f.host("unreadable", none());
    m.patch(&unreadable, spec(json!({"nodeDrainTimeout": "a while"})));
    m.event(&unreadable, "Undecodable", "until it is corrected");
    assert_contains(&m.decant(&["status"]).ok(), &format!("Machine {} cannot be read", unreadable.name()));
    m.patch(&unreadable, spec(json!({"nodeDrainTimeout": "0.05m"})));
    w.guarded_pod("db", &objects::node(unreadable.name()));
    m.delete(&unreadable);
    f.reports(&unreadable, "TimedOut", "ran out");

    // A drain carries on through a kill, and a SIGTERM hands the Lease on.
    let [_, killed, _, budget] = f.blocked("killed", none());
    m.kill_controller();
    m.lab.api.delete(&format!("{LEASES}/decant-cluster-api")).unwrap();
    w.delete(&budget);
    m.start_controller(&[SERVE_CLUSTER_API]);
    assert!(f.passed(&killed) == "excluded" && f.reports(&killed, "Drained", "").is(DRAINED));
    let (_, living) = f.host("living", none());
    m.controller().signal(Signal::TERM);
    assert!(m.controller().wait().unwrap().success());

    m.start_controller(&[]);
    m.paste(&m.decant(&["status"]).ok().replace("deletion. To", "deletion.\nTo"), "remove every hook");
    assert_eq!(m.now(&living)["metadata"]["annotations"], json!({HOLD_HOST: ""}));

    m.kill_controller();
    m.start_controller(&[SERVE_CLUSTER_API]);
    m.until(&living, has_hook);
    let [node, deleted, ..] = f.blocked("forgotten", none());
    // With the wrong namespace, the controller's Lease is not to be seen.
    m.decant(&["forget", "--all", "--namespace=default"]).ok();
    assert_eq!(f.passed(&deleted), "itself");
    f.suspended(&node);
    assert!(!has_hook(&m.now(&living)));
    m.paste(&m.decant(&["status"]).ok().replace("itself. To", "itself.\nTo"), "serve them again");
    m.until(&living, has_hook);
}

#[test]
fn shards_serve_side_by_side_and_pass_a_cluster_on() {
    let f = Fleet::shared();
    let m = &f.management;
    let (_, machine) = f.host("a", none());
    let shard = m
        .lab
        .spawn_controller(std::path::Path::new(DECANT), &m.lab.server, &[SERVE_CLUSTER_API, "--shard", &m.id])
        .unwrap();
    shard.await_log("serving Machines").unwrap();
    m.patch(&f.cluster, labelled(SERVE, &*m.id));
    m.until(&machine, |machine| has_hook(machine) && machine["metadata"]["annotations"]["decant.dev/shard"] == *m.id);
    let (_, kept) = f.host("b", none());
    m.delete(&machine);
    assert_eq!(f.passed(&machine), "excluded");
    let said = |log: String| log.lines().any(|line| line.contains("DrainSucceeded") && line.contains(machine.name()));
    m.wait("the shard to say so", || said(shard.log()).then_some(()));
    assert!(!said(m.controller().log()));
    f.end_host(&machine);

    // With its shard gone, another takes the hook off once no label asks for it.
    shard.signal(Signal::KILL);
    m.patch(&f.cluster, labelled(SERVE, Value::Null));
    await_no_hook(m, &kept);
}

#[test]
fn a_pause_that_the_watch_has_not_shown_still_drains_nothing() {
    let m = Fleet::own_management();
    m.lab.kubectl(&["apply", "-f", "config/cluster-api/rbac.yaml"]).unwrap();
    m.lab.install_machine_api(MachineApi::ClusterApi).unwrap();
    let proxy = m.lab.proxy().unwrap();
    m.spawn_replica(&proxy.url, &[SERVE_CLUSTER_API]);
    let f = Fleet::of(m, Fleet::shared_workload(), MachineApi::ClusterApi);
    let (m, other) = (&f.management, "pre-drain.delete.hook.machine.cluster.x-k8s.io/other");
    let (node, machine) = f.host("a", annotated(other, ""));
    m.delete(&machine);
    f.reports(&machine, "HookPresent", other);
    proxy.stall_watches("/clusters");
    m.patch(&f.cluster, spec(json!({"paused": true})));
    m.patch(&machine, annotated(other, Value::Null));
    f.reports(&machine, "Paused", "");
    assert!(f.workload.drains_of(&node).is_empty() && f.workload.versions(&node).len() == 1);
}

#[test]
fn a_decant_machine_of_another_systems_node_gets_a_warning() {
    let s = Scene::shared();
    let node = s.node_with("a", annotated("cluster.x-k8s.io/machine", "web-1"));
    s.event(&s.machine(&node, none()), "ForeignNode", "cluster.x-k8s.io/machine: web-1");
}
