//! Cluster API's `MachineHealthCheck` is told to leave a node alone while a rollout works on it.

use crate::support::{fleet::*, *};

const ROLLOUT: &str = "decant.dev/rollout";
const SKIP: &str = "cluster.x-k8s.io/skip-remediation";

fn skip(machine: &Value) -> Option<&str> {
    machine["metadata"]["annotations"][SKIP].as_str()
}

/// A Node that a rollout works on, and its Machine once that has decant's annotation.
fn in_a_rollout(f: &Fleet, short: &str) -> (Value, Value) {
    let (node, machine) = f.host(short, none());
    f.workload.patch(&node, labelled(ROLLOUT, "kernel"));
    (node, f.management.until(&machine, |machine| skip(machine) == Some("decant")))
}

#[test]
fn the_annotation_follows_the_label_and_a_users_own_is_left_alone() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let ((users_node, users), (_, idle)) = (f.host("users", annotated(SKIP, "ops")), f.host("idle", none()));
    w.patch(&users_node, labelled(ROLLOUT, "kernel"));
    let ((node, machine), (_, unserved)) = (in_a_rollout(&f, "a"), in_a_rollout(&f, "b"));

    w.patch(&users_node, labelled(ROLLOUT, Value::Null));
    w.patch(&node, labelled(ROLLOUT, Value::Null));
    assert!(has_hook(&m.until(&machine, |machine| skip(machine).is_none())));
    for machine in [&users, &unserved] {
        m.patch(machine, labelled(SERVE, "false"));
        m.until(machine, |machine| !has_hook(machine));
    }
    assert_eq!(
        [&users, &unserved, &idle].map(|own| skip(&m.now(own)).map(str::to_owned)),
        [Some("ops".into()), None, None]
    );
}

#[test]
fn a_host_that_is_re_imaged_keeps_the_annotation_for_as_long_as_the_rollouts_nodedrain() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let (node, machine) = in_a_rollout(&f, "a");
    let drain = objects::drain(node.name(), node.name()).with(labelled("decant.dev/requester", "rollout"));
    let drain = w.reports(&w.create(drain), "Drained");
    w.remove(&node);
    w.give_it_time();
    assert_eq!(skip(&m.now(&machine)), Some("decant"));

    // The new Node has no label yet. The change to the Machine makes decant look again.
    f.node("a", none());
    m.patch(&machine, annotated("note", ""));
    w.give_it_time();
    assert_eq!(skip(&m.now(&machine)), Some("decant"));
    w.delete(&drain);
    m.until(&machine, |machine| skip(machine).is_none());
}

#[test]
fn an_idle_cluster_gets_one_watch_an_unreadable_one_changes_nothing_and_forget_clears_up() {
    let m = Fleet::own_management();
    m.lab.kubectl(&["apply", "-f", "config/cluster-api/rbac.yaml"]).unwrap();
    m.lab.install_machine_api(MachineApi::ClusterApi).unwrap();
    m.start_controller(&["--serve-machines=cluster-api"]);
    // This workload cluster has an engine of its own, so only the adapter's requests pass through the proxy.
    let f = Fleet::of(m, Scene::own(), MachineApi::ClusterApi);
    let (m, w) = (&f.management, &f.workload);
    let proxy = w.lab.proxy_as(&w.lab.user_token("peer")).unwrap();
    f.set_kubeconfig(&admin_kubeconfig(w, &proxy.url));
    let [(node, machine), (_, hooked), (_, unhooked)] = ["a", "b", "c"].map(|short| in_a_rollout(&f, short));
    w.give_it_time();
    let mut reads = w.lab.audit("peer").unwrap();
    reads.retain(|request| request.resource == "nodes");
    assert!(reads.iter().all(|read| read.uri.contains("labelSelector=decant.dev%2Frollout")), "{reads:?}");
    assert_eq!(reads.iter().filter(|read| !read.is_upkeep()).count(), 1, "{reads:?}");

    proxy.set_rule(|_| Fault::Status(500));
    w.patch(&node, labelled(ROLLOUT, Value::Null));
    w.give_it_time();
    assert_eq!(skip(&m.now(&machine)), Some("decant"));
    proxy.heal();
    m.until(&machine, |machine| skip(machine).is_none());

    m.kill_controller();
    m.patch(&unhooked, annotated(HOOK, Value::Null));
    m.decant(&["forget", "--all"]).ok();
    assert!([&hooked, &unhooked].iter().all(|machine| skip(&m.now(machine)).is_none()));
}
