//! Draining OpenShift's Machines, and reporting on its MachineConfigNodes.

use crate::support::{fleet::*, *};

fn hooks(hooks: Value) -> Value {
    spec(json!({"lifecycleHooks": {"preDrain": hooks}}))
}

#[test]
fn a_machine_is_drained_after_the_etcd_operators_hook() {
    let f = Fleet::openshift();
    let (s, etcd) = (&f.workload, json!({"name": "EtcdQuorumOperator", "owner": "clusteroperator/etcd"}));
    let (node, machine) = f.host("a", hooks(json!([etcd])));
    assert_eq!(machine["spec"]["lifecycleHooks"]["preDrain"][0], etcd);
    assert_contains(machine["metadata"]["annotations"]["decant.dev/hook-help"].text(""), "decant forget --all");
    let pod = s.pod("web", &node, none());
    s.delete(&machine);
    s.event(&machine, "DrainBlocked", "EtcdQuorumOperator");
    assert!(s.drains_of(&node).is_empty());
    s.until(&machine, |machine| {
        machine["metadata"]["annotations"]["decant.dev/drain-status"].text("").starts_with("HookPresent: ")
    });
    s.patch(&machine, hooks(json!([{"name": "decant", "owner": "decant"}])));
    assert!(f.passed(&machine) == "excluded" && s.find(&pod).is_none());
    let drain = s.drain_of(&node);
    f.end_host(&machine);
    s.gone(&drain);
    // The overlay has left decant's own kind out.
    assert_contains(
        &s.lab.kubectl(&["get", "machines.decant.dev"]).unwrap_err().to_string(),
        "doesn't have a resource type",
    );
}

#[test]
fn a_blocked_drain_is_explained_and_can_be_left_to_openshift() {
    let f = Fleet::openshift();
    let (s, [node, machine, ..]) = (&f.workload, f.blocked("a", none()));
    s.event(&machine, "DrainFailed", "PodDisruptionBudget");
    let status = s.status(&machine);
    assert_contains(&status, "BudgetUnsatisfiable");
    s.paste(&status, "leave the drain to OpenShift");
    assert_eq!(f.passed(&machine), "itself");
    f.suspended(&node);
}

#[test]
fn a_machine_that_cluster_api_manages_is_left_alone() {
    let f = Fleet::openshift();
    let (s, (node, machine)) = (&f.workload, f.host("a", none()));
    s.patch_status(&machine, json!({"authoritativeAPI": "ClusterAPI"}));
    s.delete(&machine);
    s.give_it_time();
    assert!(has_hook(&s.now(&machine)) && s.drains_of(&node).is_empty());
}

#[test]
fn the_annotation_protocol_reports_on_the_machine_config_node_and_does_not_wait_for_it() {
    let s = Fleet::shared_management();
    let config_node = |node: &Value| {
        let fields = json!({"node": {"name": node.name()}, "pool": {"name": "worker"}, "configVersion": {"desired": "rendered"}});
        s.create(
            objects::object("machineconfiguration.openshift.io/v1", "MachineConfigNode", "", node.name())
                .with(spec(fields)),
        )
    };
    let ask =
        |node: &Value, value: &str| s.patch(node, annotated("machineconfiguration.openshift.io/desiredDrain", value));
    let (node, refused) = (s.node("a"), s.node("b"));
    let (reported, (_, budget)) = (config_node(&node), s.guarded_pod("db", &node));
    let of_daemon = json!({"type": "Updated", "status": "False", "reason": "No", "message": "", "lastTransitionTime": minutes_ago(9)});
    s.patch_status(&reported, json!({"conditions": [of_daemon]}));
    let shows = |expected: &[(&str, &str)]| {
        s.until(&reported, |own| expected.iter().all(|(r#type, status)| own.condition(r#type)["status"] == *status))
    };
    ask(&node, "drain-1");
    s.until(&reported, |own| own.message("Drained").contains("PodDisruptionBudget"));
    shows(&[("UpdateExecuted", "Unknown"), ("Cordoned", "True"), ("Drained", "Unknown")]);
    s.delete(&budget);
    shows(&[("UpdateExecuted", "Unknown"), ("Drained", "True")]);
    ask(&node, "uncordon-1");
    assert_eq!(*shows(&[("UpdateComplete", "True"), ("Uncordoned", "True")]).condition("Updated"), of_daemon);

    // Its conditions cannot be read, so they cannot be written back either.
    s.lab
        .api
        .patch(&format!("{}/status", config_node(&refused).path()), &json!({"status": {"conditions": "broken"}}))
        .ok();
    s.decant(&["drain", refused.name(), "--via=openshift", "--id=1"]).ok();
}
