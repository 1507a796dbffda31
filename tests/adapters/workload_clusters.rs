//! Reaching Cluster API's workload clusters, and who runs their engines.

use std::fs;

use decant_lab::{Options, audit};

use crate::support::{fleet::*, *};

const DRAIN_CRD: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/nodedrains.decant.dev";

fn await_unavailable(f: &Fleet, value: Option<f64>) {
    let (m, id) = (&f.management, &f.management.id);
    let series = format!("decant_workload_cluster_unavailable{{cluster=\"{id}/{id}\"}}");
    m.wait(&format!("{series} to be {value:?}"), || (m.controller().metric(&series).unwrap() == value).then_some(()));
}

#[test]
fn a_bad_kubeconfig_is_reported_runs_nothing_and_is_picked_up_when_it_is_mended() {
    let f = Fleet::shared();
    let (m, w) = (&f.management, &f.workload);
    let (good, secret) = (admin_kubeconfig(w, &w.lab.server), kubeconfig_secret(&m.id, &m.id, ""));
    m.delete(&secret);
    let (node, machine) = f.host("a", none());
    m.delete(&machine);
    f.reports(&machine, "InvalidKubeconfig", "-kubeconfig does not exist");
    m.event(&f.cluster, "ClusterUnavailable", "does not exist");
    m.create(secret);
    await_unavailable(&f, Some(1.));

    let ran = m.lab.sandbox.path(&m.name("ran"));
    let exec = json!({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "touch", "args": [ran]}});
    let mut with_exec: Value = serde_json::from_str(&good).unwrap();
    with_exec["users"][0]["user"] = exec;
    for (text, words) in [(with_exec.to_string(), "has `exec`"), (good.replace("]}", ""), "is not a kubeconfig")] {
        f.set_kubeconfig(&text);
        f.reports(&machine, "InvalidKubeconfig", words);
        m.decant(&["kubeconfig", &format!("{0}/{0}", m.id)]).fails(1, words);
        assert_contains(&m.status(&node), words);
    }
    assert!(!ran.exists() && m.controller().get("/readyz").unwrap().0 == 200);

    f.set_kubeconfig(&good);
    assert_eq!(f.passed(&machine), "excluded");
    await_unavailable(&f, Some(0.));
    assert!(!m.controller().log().contains(&w.lab.user_token("peer")));
    assert!(m.requests().iter().all(|request| request.resource != "secrets" || request.verb == "get"));
    f.end_host(&machine);
    await_unavailable(&f, None);
}

#[test]
fn a_cluster_that_hangs_holds_up_no_other_and_its_timeout_still_runs_out() {
    let (hung, healthy) = (Fleet::shared(), Fleet::shared());
    let (m, proxy) = (&hung.management, hung.workload.lab.proxy_as(&hung.workload.lab.user_token("peer")).unwrap());
    hung.set_kubeconfig(&admin_kubeconfig(&hung.workload, &proxy.url));
    let hosts: Vec<_> = (0..10).map(|n| hung.host(&n.to_string(), none())).collect();
    await_unavailable(&hung, Some(0.));
    proxy.set_rule(|_| Fault::Stall);
    proxy.silence_open_connections();
    m.patch(&hosts[0].1, spec(json!({"deletion": {"nodeDrainTimeoutSeconds": 1}})));
    hosts.iter().for_each(|(_, machine)| m.delete(machine));

    let (_, machine) = healthy.host("a", none());
    m.delete(&machine);
    assert_eq!(healthy.passed(&machine), "excluded");
    hung.reports(&hosts[1].1, "ClusterUnavailable", "check its API server");
    assert!(!hung.reports(&hosts[0].1, "TimedOut", "ran out").is(DRAINED));
    m.event(&hung.cluster, "ClusterUnavailable", "no answer");
    assert_eq!(m.controller().get("/readyz").unwrap().0, 200);
    assert_contains(&m.controller().log(), &format!("\"cluster\":\"{0}/{0}\"", m.id));

    proxy.heal();
    assert!(hosts[1..].iter().all(|(_, machine)| hung.passed(machine) == "excluded"));
}

#[test]
fn a_cluster_with_its_own_install_and_one_that_manages_itself_are_only_asked() {
    for workload in [Scene::shared(), Fleet::shared_management()] {
        let f = Fleet::of(Fleet::shared_management(), workload, MachineApi::ClusterApi);
        let (node, machine) = f.host("a", none());
        let pod = f.workload.pod("web", &node, none());
        f.management.delete(&machine);
        assert_eq!(f.passed(&machine), "excluded");
        f.workload.evictions(&pod, 1);
        f.end_host(&machine);
        let asked = f.workload.lab.audit("peer").unwrap();
        assert!(asked.iter().all(|request| !request.is_write() || request.resource == "nodedrains"));
    }
}

#[test]
fn the_engine_installs_itself_outlasts_a_rotation_and_yields_to_an_install() {
    let workload = Scene::without_install_on(Options { bare: true, ..Options::default() });
    let (lab, fields) = (workload.lab.clone(), "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties");
    let own = |kind: &str| -> Value {
        serde_saphyr::from_str(&fs::read_to_string(decant_lab::repository().join(format!("crds/{kind}.yaml"))).unwrap())
            .unwrap()
    };
    let with_fields = |mut crd: Value, patch| {
        json_patch::merge(crd.pointer_mut(fields).unwrap(), &patch);
        crd
    };
    let older = with_fields(own("nodedrains"), json!({"rules": null}));
    workload.create(older.clone());
    let newer = workload.create(with_fields(own("drainpolicies"), json!({"later": {"type": "string"}})));
    lab.kubectl(&[
        "create",
        "clusterrolebinding",
        "tenant",
        "--clusterrole=cluster-admin",
        "--serviceaccount=default:a",
        "--serviceaccount=default:b",
    ])
    .unwrap();
    let as_account = |name| {
        workload.create(objects::object("v1", "ServiceAccount", "default", name));
        fs::read_to_string(lab.kubeconfig_for(&lab.server, &lab.account_token("default", name).unwrap()).unwrap())
            .unwrap()
    };
    let (first, second) = (as_account("a"), as_account("b"));
    let f = Fleet::of(Fleet::shared_management(), workload, MachineApi::ClusterApi);
    let (m, w) = (&f.management, &f.workload);
    f.set_kubeconfig(&first);
    let (node, machine) = f.host("a", none());
    let engine = f.engine_in(w);
    assert!(lab.api.get(DRAIN_CRD).unwrap().unwrap().pointer(fields).unwrap()["rules"].is_object());
    assert_eq!(w.now(&newer)["spec"], newer["spec"]);

    f.set_kubeconfig(&second);
    w.delete(&objects::object("v1", "ServiceAccount", "default", "a"));
    let is_renewal = |line: &str| line.contains("new credentials") && line.contains(&m.id);
    w.wait("the new credentials to be used", || m.controller().log().lines().any(is_renewal).then_some(()));
    let other = w.node("b");
    w.decant(&["drain", other.name()]).ok();
    w.decant(&["release", other.name()]).ok();
    assert_eq!(f.engine_in(w), engine);

    lab.kubectl(&["apply", "-f", "config/rbac/"]).unwrap();
    w.wait("its Lease to be given up", || engine_of(w).is_none().then_some(()));
    w.patch(&older, json!({"spec": older["spec"]}));
    let rule = objects::object(f.api.version(), "MachineDrainRule", &m.id, "all")
        .with(spec(json!({"drain": {"behavior": "Skip"}})));
    let rule = m.create(rule);
    m.delete(&machine);
    f.reports(&machine, "InvalidRules", "too old");
    m.delete(&rule);
    f.reports(&machine, "NoEngine", "To leave the drain to Cluster API");
    m.event(&f.cluster, "ClusterUnavailable", "no decant is running in namespace decant-system");
    w.start_controller(&[]);
    assert!(f.passed(&machine) == "excluded" && w.now(&node).is_cordoned());
    assert!(lab.audit(audit::DECANT).unwrap().iter().any(|request| request.is("patch", "nodes")));
    f.end_host(&machine);
}

#[test]
fn a_nodedrain_that_names_another_clusters_machine_hands_nothing_over() {
    let victim = Fleet::shared();
    let [node, machine, ..] = victim.blocked("a", none());
    // Its cluster has a Node of the same name and providerID, with nothing on it.
    let tenant = Fleet::of(Fleet::shared_management(), Scene::shared(), MachineApi::ClusterApi);
    let (_, own) = tenant.host("a", none());
    await_unavailable(&tenant, Some(0.));
    let twin = tenant
        .workload
        .create(objects::node(node.name()).with(spec(json!({"providerID": node["spec"]["providerID"]}))));
    let real = victim.workload.drain_of(&node);
    let marks =
        json!({"metadata": {"labels": real["metadata"]["labels"], "annotations": real["metadata"]["annotations"]}});
    let forged = tenant.workload.create(objects::drain(&tenant.workload.name("forged"), twin.name()).with(marks));
    tenant.workload.reports(&forged, "Drained");
    tenant.workload.give_it_time();
    assert!(has_hook(&victim.management.now(&machine)) && tenant.workload.drains_of(&twin).len() == 1);
    tenant.workload.delete(&forged);
    tenant.management.patch(&own, labelled(SERVE, "false"));
}
