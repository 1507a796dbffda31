//! A deleted Machine after its drain: volumes, late pods, infrastructure and the Node.

use crate::support::*;

/// A CSI volume on `node`, as both an attachment and an entry of the Node's status.
fn attach(s: &Scene, node: &Value, short: &str) -> Value {
    let name = s.name(short);
    let size = json!({"storage": "1Gi"});
    let csi = json!({"driver": "disk.example.com", "volumeHandle": name});
    s.create(
        objects::object("v1", "PersistentVolume", "", &name)
            .with(spec(json!({"capacity": size, "accessModes": ["ReadWriteOnce"], "csi": csi}))),
    );
    let claim = json!({"volumeName": name, "accessModes": ["ReadWriteOnce"], "resources": {"requests": size}});
    s.create(objects::object("v1", "PersistentVolumeClaim", &s.id, short).with(spec(claim)));
    let mut attached = s.now(node).each("/status/volumesAttached").to_vec();
    attached.push(json!({"name": format!("kubernetes.io/csi/disk.example.com^{name}"), "devicePath": ""}));
    s.patch_status(node, json!({"volumesAttached": attached}));
    let attachment =
        json!({"attacher": "disk.example.com", "nodeName": node.name(), "source": {"persistentVolumeName": name}});
    s.create(objects::object("storage.k8s.io/v1", "VolumeAttachment", "", &name).with(spec(attachment)))
}

fn waits(s: &Scene, machine: &Value, r#type: &str, reason: &str) -> String {
    s.until(machine, |machine| machine.reason(r#type) == reason).message(r#type).to_owned()
}

#[test]
fn volumes_must_detach_except_those_of_pods_that_stay() {
    let s = Scene::shared();
    let node = s.node("a");
    attach(&s, &node, "logs");
    let data = attach(&s, &node, "data");
    let mount = spec(json!({"volumes": [{"name": "logs", "persistentVolumeClaim": {"claimName": "logs"}}]}));
    s.pod("agent", &node, mount.with(labelled("decant.dev/drain", "skip")));
    let machine = s.machine(&node, none());
    s.delete(&machine);
    assert_contains(
        &waits(&s, &machine, "VolumesDetached", "VolumesAttached"),
        &format!("waiting for {} to detach", data.name()),
    );

    s.delete(&data);
    s.until(&machine, |machine| machine.message("VolumesDetached").contains(&format!("^{}", data.name())));
    s.patch_status(&node, json!({"volumesAttached": s.now(&node).each("/status/volumesAttached")[..1]}));
    assert_eq!(s.last(&machine).reason("VolumesDetached"), "Detached");
}

#[test]
fn a_timeout_or_an_annotation_ends_the_wait_for_volumes() {
    let s = Scene::shared();
    for (short, patch, reason) in [
        ("a", spec(json!({"volumeDetachTimeout": "2s"})), "TimedOut"),
        ("b", annotated("decant.dev/exclude-wait-for-node-volume-detach", ""), "Skipped"),
    ] {
        let node = s.node(short);
        attach(&s, &node, short);
        let machine = s.machine(&node, none());
        s.delete(&machine);
        waits(&s, &machine, "VolumesDetached", "VolumesAttached");
        s.patch(&machine, patch);
        assert_eq!(s.last(&machine).reason("VolumesDetached"), reason);
    }
}

#[test]
fn an_unreachable_node_with_volumes_waits_to_be_marked_out_of_service() {
    let s = Scene::shared();
    let node = s.node("a");
    attach(&s, &node, "data");
    let machine = s.machine(&node, none());
    s.set_ready(&node, "Unknown");
    s.delete(&machine);
    let message = waits(&s, &machine, "VolumesDetached", "WaitingForOutOfService");
    let remedy: Vec<_> = message.split_once("kubectl ").unwrap().1.split(' ').collect();
    s.lab.kubectl(&remedy).unwrap();
    s.gone(&node);
}

#[test]
fn a_pod_bound_after_the_drain_holds_the_end() {
    let s = Scene::shared();
    let node = s.node("a");
    let late = s.unbound_pod("late", finalizers(&["example.com/hold"]));
    let machine = s.machine(&node, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.reports(&machine, "Drained");
    s.bind(&late, &node);
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.until(&machine, |now| now.reason("Terminable") == "LatePods" && now.message("Terminable").contains("/late"));
    s.until(&late, Value::is_deleting);
    s.patch(&late, finalizers(&[]));
    assert!(s.went(&late) < s.went(&node));
}

#[test]
fn the_infrastructure_goes_once_it_is_granted_and_then_there_is_no_undo() {
    let s = Scene::shared();
    let node = s.node_with("a", finalizers(&["example.com/node"]));
    let host = || objects::object("v1", "ConfigMap", &s.id, "vm");
    let vm = s.create(host().with(finalizers(&["example.com/power-off"])));
    let machine =
        s.machine(&node, spec(json!({"infrastructureRef": {"kind": "ConfigMap", "namespace": s.id, "name": "vm"}})));
    s.delete(&machine);
    let message = waits(&s, &machine, "Terminable", "InfrastructureForbidden");
    assert_contains(
        &message,
        "delete on configmaps in API group \"\" with a ClusterRole labelled decant.dev/aggregate-to-infrastructure=true",
    );
    assert_eq!(s.now(&machine)["status"]["deletionStage"], "PreTerminateHooks", "it can still be kept");

    s.allow_infrastructure();
    s.until(&vm, Value::is_deleting);
    s.patch(&machine, annotated(KEEP_NODE, ""));
    assert_eq!(s.event(&machine, "KeepNodeRefused", "too late")["type"], "Warning");
    assert!(s.is_untouched(&node));
    s.decant(&["forget", machine.name()]).fails(1, "has begun to delete its infrastructure");
    s.remove(&s.drain_of(&node));
    s.reports(&s.drain_of(&node), "Drained");

    // Paused, so that decant cannot look between the one object and the next.
    s.patch(&machine, annotated("decant.dev/paused", ""));
    waits(&s, &machine, "Terminable", "Paused");
    s.patch(&vm, finalizers(&[]));
    let successor = s.create(host());
    s.patch(&machine, annotated("decant.dev/paused", Value::Null));
    s.until(&node, Value::is_deleting);
    s.until(&machine, |machine| machine.message("Terminable").contains("example.com/node"));
    s.patch(&node, finalizers(&[]));
    s.gone(&machine);
    assert!(s.is_untouched(&successor));
}

#[test]
fn an_infrastructure_kind_that_the_cluster_lacks_is_not_taken_for_gone() {
    let s = Scene::shared();
    let node = s.node("a");
    let machine =
        s.machine(&node, spec(json!({"infrastructureRef": {"apiGroup": "kubevirt.io", "kind": "VM", "name": "vm"}})));
    s.delete(&machine);
    assert_contains(&waits(&s, &machine, "Terminable", "InfrastructureError"), "the cluster has no kind VM");
    s.patch(&machine, annotated(KEEP_NODE, ""));
    s.gone(&machine);
    assert_eq!(marks(&s.now(&node)), marks(&node));
}

#[test]
fn pods_that_came_while_the_cordon_was_lifted_go_before_the_end() {
    let s = Scene::own();
    let node = s.node("a");
    let machine = s.machine(&node, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.reports(&machine, "Drained");
    s.kill_controller();
    s.lab.kubectl(&["uncordon", node.name()]).unwrap();
    let (pod, budget) = s.guarded_pod("db", &node);
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.start_controller(&[]);
    assert_contains(&waits(&s, &machine, "Terminable", "LatePods"), "/db");
    s.blocker(&s.drain_of(&node), "BudgetUnsatisfiable");
    s.delete(&budget);
    assert!(s.went(&pod) < s.went(&node));
}

#[test]
fn a_host_whose_node_registers_again_is_not_ended_and_a_missing_one_is_reported() {
    let s = Scene::own();
    s.allow_infrastructure();
    let (node, vm) = (s.node("a"), s.create(objects::object("v1", "ConfigMap", &s.id, "vm")));
    let reference = spec(json!({"infrastructureRef": {"kind": "ConfigMap", "namespace": s.id, "name": "vm"}}));
    let machine = s.machine(&node, reference.with(annotated(PRE_TERMINATE, "")));
    s.delete(&machine);
    s.reports(&machine, "Drained");
    s.delete(&node);
    let again = s.node("a");
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    assert_contains(&waits(&s, &machine, "Terminable", "NodeAmbiguous"), "has registered anew");
    assert!(s.is_untouched(&vm));

    s.delete(&vm);
    s.patch(&machine, annotated(EXCLUDE, ""));
    s.gone(&machine);
    assert_eq!(s.event(&machine, "InfrastructureNotFound", "did not delete the host")["type"], "Warning");
    assert_eq!(s.versions(&again).len(), 1);
}

#[test]
fn a_kind_that_is_removed_past_the_point_of_no_return_has_a_way_out_that_works() {
    let s = Scene::own();
    let version =
        json!({"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}});
    let definition = json!({"group": "example.com", "scope": "Cluster", "names": {"kind": "Host", "plural": "hosts"}, "versions": [version]});
    let crd = s.create(
        objects::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "hosts.example.com")
            .with(spec(definition)),
    );
    s.lab.await_crds().unwrap();
    let rules = json!({"rules": [{"apiGroups": ["example.com"], "resources": ["hosts"], "verbs": ["get", "list", "watch", "delete"]}]});
    let role = objects::object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "hosts");
    s.create(role.with(labelled("decant.dev/aggregate-to-infrastructure", "true")).with(rules));
    let (node, host) = (
        s.node("a"),
        s.create(objects::object("example.com/v1", "Host", "", "a").with(finalizers(&["example.com/a"]))),
    );
    let machine =
        s.machine(&node, spec(json!({"infrastructureRef": {"apiGroup": "example.com", "kind": "Host", "name": "a"}})));
    s.delete(&machine);
    s.until(&host, Value::is_deleting);
    s.delete(&crd);
    s.edit(&crd, "", |_| finalizers(&[]));
    s.gone(&crd);

    let message = waits(&s, &machine, "Terminable", "InfrastructureError");
    let advice =
        s.status(&node) + &s.decant(&["release", node.name()]).stdout + &s.decant(&["adopt", node.name()]).stdout;
    assert!(!advice.contains("keep-node") && !advice.contains("decant undo"), "{advice}");
    Ran::from(s.shell(message.rsplit_once("then: ").unwrap().1).output().unwrap()).ok();
    s.gone(&machine);
}
