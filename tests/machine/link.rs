//! Linking a Machine to its Node, and Machines that have none.

use crate::support::*;

fn with_id(id: &str) -> Value {
    spec(json!({"providerID": id}))
}

#[test]
fn a_machine_follows_its_host_but_not_another_of_the_same_name() {
    let s = Scene::shared();
    let machine = s.create(objects::machine(&s.name("a")));
    let pending = s.until(&machine, |machine| machine.reason("NodeLinked") == "NodeNotFound");
    assert_eq!(
        (pending.text("/status/phase"), &pending["metadata"]["finalizers"]),
        ("Pending", &json!(["decant.dev/machine"]))
    );
    for _ in 0..2 {
        let node = s.node_with("a", with_id(&s.name("host")));
        s.until(&machine, |machine| {
            machine["status"]["phase"] == "Running" && machine["status"]["nodeRef"]["uid"] == node.uid()
        });
        s.delete(&node);
        s.until(&machine, |machine| machine["status"]["phase"] == "Failed");
    }

    let other = s.node_with("a", with_id(&s.name("other-host")));
    s.give_it_time();
    s.remove(&machine);
    assert_eq!(s.last(&machine).reason("Drained"), "NodeGone");
    assert_eq!(s.versions(&other).len(), 1);
}

#[test]
fn a_second_machine_gets_no_node_and_removes_none() {
    let s = Scene::shared();
    let node = s.node_with("a", with_id(&s.id));
    let first = s.machine(&node, spec(json!({"nodeName": null, "providerID": s.id})));
    let rival = |short: &str, fields| {
        let rival =
            s.create(objects::machine(node.name()).with(json!({"metadata": {"name": s.name(short)}})).with(fields));
        assert_contains(
            s.until(&rival, |rival| rival.reason("NodeLinked") == "NodeClaimed").message("NodeLinked"),
            first.name(),
        );
        rival
    };
    s.remove(&rival("b", none()));

    // Its infrastructure may be that very host.
    let doubtful =
        rival("c", spec(json!({"infrastructureRef": {"kind": "ConfigMap", "namespace": s.id, "name": "vm"}})));
    s.delete(&doubtful);
    assert!(!s.reports(&doubtful, "NodeClaimed").is("Drained"));
    s.patch(&doubtful, annotated(KEEP_NODE, ""));
    s.gone(&doubtful);

    let heir = rival("d", none());
    s.patch(&first, annotated(KEEP_NODE, ""));
    s.remove(&first);
    s.until(&heir, |heir| heir.is("NodeLinked"));
    assert_eq!(s.versions(&node).len(), 1);
}

#[test]
fn a_machine_that_never_had_a_node_skips_the_drain_and_its_hooks() {
    let s = Scene::shared();
    let machine = s.create(objects::machine(&s.name("a")).with(annotated(PRE_DRAIN, "")));
    s.remove(&s.until(&machine, |machine| machine["status"]["phase"] == "Pending"));
    assert_eq!(s.last(&machine).reason("Drained"), "NodeGone");
}

#[test]
fn once_its_node_is_gone_the_drain_is_skipped_but_its_hooks_are_not() {
    let s = Scene::shared();
    let node = s.node("a");
    let machine = s.machine(&node, annotated(PRE_DRAIN, "").with(annotated(PRE_TERMINATE, "ops")));
    s.delete(&node);
    s.until(&machine, |machine| !machine.is("NodeLinked"));
    s.delete(&machine);
    assert_eq!(s.reports(&machine, "HookPresent")["status"]["deletionStage"], "PreDrainHooks");
    s.patch(&machine, annotated(PRE_DRAIN, Value::Null));
    assert_eq!(
        s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent").reason("Drained"),
        "NodeGone"
    );
    s.event(&machine, "DrainSkipped", "no node");

    let registered_again = s.node("a");
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.gone(&machine);
    assert_eq!(s.versions(&registered_again).len(), 1);
}

#[test]
fn a_node_deleted_mid_drain_ends_the_drain() {
    let s = Scene::shared();
    let node = s.node("a");
    s.guarded_pod("db", &node);
    let machine = s.machine(&node, none());
    s.delete(&machine);
    s.reports(&machine, "Blocked");
    s.delete(&node);
    assert_eq!(s.last(&machine).reason("Drained"), "NodeGone");
    assert!(s.drains_of(&node).is_empty());
}

#[test]
fn names_of_253_characters_work() {
    let s = Scene::shared();
    let node = s.node(&format!("{}x", ["n"; 122].join(".")));
    assert_eq!(node.name().len(), 253);
    let pod = s.pod(&"p".repeat(253), &node, labelled("app", "long"));
    let machine = s.machine(&node, none());
    s.remove(&machine);
    assert!(s.find(&node).is_none() && s.find(&pod).is_none());
    s.event(&machine, "DrainSucceeded", "");
}
