//! Failed Machines, and keeping their hosts.

use crate::support::*;

const NO_SCALE_DOWN: &str = "cluster-autoscaler.kubernetes.io/scale-down-disabled";

fn fail(s: &Scene, node: &Value, preserve: &str) -> Value {
    let machine = s.machine(node, spec(json!({"failureTimeout": "1s", "preserveOnFailure": preserve})));
    s.set_ready(node, "False");
    s.until(&machine, |machine| machine["status"]["phase"] == "Failed")
}

fn is_preserved(node: &Value) -> bool {
    node.has_taint("decant.dev/cordoned") && node["metadata"]["annotations"][NO_SCALE_DOWN] == "true"
}

fn is_restored(node: &Value) -> bool {
    !node.has_taint("decant.dev/cordoned") && node["metadata"]["annotations"].is_null()
}

#[test]
fn recovery_and_expiry_undo_exactly_what_preservation_did() {
    let s = Scene::shared();
    let node = s.node("a");
    let pod = s.pod("web", &node, none());
    let machine = fail(&s, &node, "72h");
    assert!(s.until(&node, is_preserved)["spec"]["unschedulable"].is_null());
    assert!(s.now(&machine)["status"]["preservedUntil"].is_string());
    s.gone(&pod);
    s.lab.kubectl(&["cordon", node.name()]).unwrap();
    s.set_ready(&node, "True");
    assert_eq!(s.until(&node, is_restored)["spec"], json!({"unschedulable": true}), "the manual cordon survives");
    assert!(s.until(&machine, |machine| machine["status"]["phase"] == "Running")["status"]["preservedUntil"].is_null());

    s.set_ready(&node, "Unknown");
    s.until(&node, is_preserved);
    s.patch(&machine, spec(json!({"preserveOnFailure": "2s"})));
    assert!(s.until(&node, is_restored).is_cordoned());
    s.patch(&machine, spec(json!({"preserveOnFailure": "72h"})));
    s.give_it_time();
    assert!(s.now(&machine).reason("Preserved") == "Expired" && s.drains_of(&node).is_empty());
}

#[test]
fn a_partition_drains_no_fleet_and_deletion_ends_preservation() {
    let s = Scene::without_controller();
    s.start_controller(&["--max-preserved=2"]);
    let control_plane = s.node_with("cp", labelled(objects::CONTROL_PLANE, ""));
    assert_eq!(fail(&s, &control_plane, "1h").reason("Preserved"), "ControlPlane");
    let nodes = ["a", "b", "c", "d", "e"].map(|short| s.node(short));
    let machines =
        nodes.each_ref().map(|node| s.machine(node, spec(json!({"failureTimeout": "1s", "preserveOnFailure": "1h"}))));
    // All are found failed at once.
    s.kill_controller();
    nodes.iter().for_each(|node| s.set_ready(node, "Unknown"));
    s.start_controller(&["--max-preserved=2"]);
    let kept = || {
        machines
            .iter()
            .filter_map(|machine| s.find(machine))
            .filter(|machine| machine.is("Preserved"))
            .collect::<Vec<_>>()
    };
    machines.iter().for_each(|machine| drop(s.until(machine, |machine| !machine.condition("Preserved").is_null())));
    let [first, _] = <[Value; 2]>::try_from(kept()).unwrap();
    let node = nodes.iter().find(|node| node.name() == first.name()).unwrap();
    s.until(node, is_preserved);

    s.remove(&first);
    assert!(s.versions(node).iter().map(|(_, node)| node.is_cordoned()).is_sorted(), "no gap in the cordon");
    assert!(s.drains_of(node).is_empty());
    s.wait("the next to take its place", || (kept().len() == 2).then_some(()));
    assert_eq!(
        s.most(|world| world
            .all("Machine")
            .filter(|machine| machine.is("Preserved") && !machine.is_deleting())
            .count()),
        2
    );
    assert!(s.requests().iter().all(|request| !request.is("delete", "machines")));
}
