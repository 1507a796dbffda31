//! What `decant plan` and the blockers say is what then happens.

use crate::support::*;

fn on(node: &Value) -> Value {
    template(spec(json!({"nodeSelector": {"kubernetes.io/hostname": node.name()}})))
}

fn requesting(cpus: &str) -> Value {
    let container = json!({"name": "main", "image": "example.invalid/app", "resources": {"requests": {"cpu": cpus}}});
    template(spec(json!({"containers": [container]})))
}

/// Other scenes' held nodes count against room too, so this gives only the pods of this scene that lack it.
fn without_room(s: &Scene, node: &Value) -> Vec<String> {
    let plan: Value =
        serde_json::from_str(&s.decant(&["plan", node.name(), "--purpose=Removal", "-o=json"]).stdout).unwrap();
    let own = plan.each("/fit/pods").iter().filter(|one| one["pod"]["namespace"] == s.id);
    own.map(|one| format!("{}: {}", one.text("/pod/name"), one.text("/reason"))).collect()
}

#[test]
fn two_brokers_on_local_volumes_cannot_both_go_under_one_budget() {
    let s = Scene::shared();
    let nodes = ["a", "b"].map(|short| s.node(short));
    for (name, node) in ["first", "second"].into_iter().zip(&nodes) {
        s.local_volume(name, node);
        let labels = json!({"metadata": {"labels": {"app": "broker"}}});
        s.pod(name, node, labels.with(spec(objects::mounting(name))).with(owned_by("example.com/v1", "Broker")));
    }
    s.budget("broker", json!({"minAvailable": 1}), 2);
    s.decant(&["plan", nodes[0].name()]).ok();
    let both = s.decant(&["plan", nodes[0].name(), nodes[1].name()]);
    assert_contains(
        &both.stdout.split_whitespace().collect::<Vec<_>>().join(" "),
        "the disruption used by pod first, which has a local volume",
    );
    both.fails(1, "1 pod would block the drain");
}

#[test]
fn plan_names_the_field_by_which_an_eviction_fails_a_job() {
    let s = Scene::shared();
    let node = s.node("a");
    let pod = objects::pod("", "", node.name())["spec"].clone().with(json!({"restartPolicy": "Never"}));
    let fields = json!({"backoffLimit": 0, "template": {"metadata": {"labels": {"app": "once"}}, "spec": pod}});
    let job = s.create(objects::object("batch/v1", "Job", &s.id, "once").with(spec(fields)));
    s.ready_pods("once", 1);
    assert_contains(&s.decant(&["plan", node.name(), "-o=json"]).ok(), "fails Job once, since spec.backoffLimit is 0");
    s.drain(&node, none());
    s.until(&job, |job| job.is("Failed"));
}

#[test]
fn a_zonal_disk_needs_a_node_in_its_zone_and_placeholders_and_pinned_pods_need_none() {
    let s = Scene::shared();
    let zone = |name: &str| labelled("topology.kubernetes.io/zone", s.name(name));
    let four_cpus = json!({"status": {"allocatable": {"cpu": "4"}}});
    let going = s.node_with("a", zone("north").with(four_cpus.clone()));
    s.lab.create_volume(&objects::volume(&s.id, "disk", ("topology.kubernetes.io/zone", &s.name("north")))).unwrap();
    s.workload("StatefulSet", "db", 1, template(spec(objects::mounting("disk"))));
    s.workload("Deployment", "web", 1, requesting("3"));
    s.workload("Deployment", "pinned", 1, on(&going));
    s.node_with("b", zone("south").with(four_cpus));
    s.create(objects::object("scheduling.k8s.io/v1", "PriorityClass", "", &s.id).with(json!({"value": -1})));
    s.workload("Deployment", "spare", 5, requesting("1").with(template(spec(json!({"priorityClassName": s.id})))));

    let lacking = without_room(&s, &going);
    assert!(
        lacking.len() == 1 && lacking[0].starts_with("db-0") && lacking[0].contains("cannot reach its volume"),
        "{lacking:?}"
    );
    let plan = s.decant(&["plan", going.name(), "--purpose=Removal", "--require-fit"]);
    assert!(
        !plan.stdout.contains("Data that is lost") && plan.stdout.contains("asks for its node by name"),
        "{plan:?}"
    );
    plan.fails(1, "DoesNotFit");
}

#[test]
fn a_pod_outlasts_the_pod_that_owns_it() {
    let s = Scene::shared();
    let node = s.node("a");
    // As a critical pod, the owner is in a later wave than what it owns.
    let owner = s.pod("machine", &node, critical());
    let budget = s.budget("machine", json!({"minAvailable": 1}), 1);
    let reference =
        json!({"apiVersion": "v1", "kind": "Pod", "name": "machine", "uid": owner.uid(), "controller": true});
    let disk = s.pod("disk", &node, json!({"metadata": {"ownerReferences": [reference]}}));
    let drain = s.drain(&node, none());
    s.blocker(&drain, "BudgetUnsatisfiable");
    assert_contains(s.blocker(&drain, "HeldBack").text("/message"), "the pod's controller is pod machine");
    s.delete(&budget);
    s.reports(&drain, "Drained");
    assert!(s.went(&owner) < s.first(&disk, Value::is_deleting));
}

#[test]
fn surge_is_not_advised_for_a_pod_that_cannot_be_surged_and_a_relaxed_budget_can_be_restored() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("Deployment", "web", 1, spec(json!({"strategy": {"type": "Recreate"}})));
    let budget = s.budget("web", json!({"maxUnavailable": "0%"}), 1);
    let plan = s.decant(&["plan", node.name()]).stdout;
    assert!(!plan.contains("--surge") && plan.contains("Recreate"), "{plan}");
    let drain = s.drain(&node, none());
    let blocker = s.blocker(&drain, "BudgetUnsatisfiable");
    assert!(blocker["suggestion"].is_null() && blocker.text("/message").contains("Surge cannot help"), "{blocker}");
    let advice = s.status(&node);
    s.paste(&advice, "relax PodDisruptionBudget");
    s.reports(&drain, "Drained");
    s.paste(&advice, "restore it");
    assert_eq!(s.now(&budget)["spec"], budget["spec"]);
}
