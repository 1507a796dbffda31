//! Another controller that takes decant's marks off a Node as soon as they appear.

use crate::support::*;

/// Undoes the mark for as long as it takes decant to say who does, and returns how often that was.
fn undo_until_named(s: &Scene, node: &Value, drain: &Value, is_marked: fn(&Value) -> bool, undo: &Value) -> usize {
    let mut undone = 0;
    s.wait("the other writer to be named", || {
        if is_marked(&s.now(node)) {
            s.lab.api.patch(&format!("{}?fieldManager=node-keeper", node.path()), undo).unwrap();
            undone += 1;
        }
        s.now(drain).message("Cordoned").contains("node-keeper").then_some(())
    });
    undone
}

#[test]
fn a_cordon_that_is_lifted_again_and_again_is_retried_slowly_and_the_other_writer_is_named() {
    for (kind, undo) in [("Unschedulable", json!({"unschedulable": false})), ("Taint", json!({"taints": []}))] {
        let s = Scene::shared();
        let node = s.node("a");
        let (_, budget) = s.guarded_pod("db", &node);
        let drain = s.drain(&node, json!({"cordon": kind}));
        // Removing a field leaves no trace in managedFields, unless its writer owns another.
        let undo = spec(undo).with(annotated("example.com/kept", ""));
        let undone = undo_until_named(&s, &node, &drain, Value::is_cordoned, &undo);
        assert!(undone <= 6, "{kind}: {undone}");
        // The remark is dropped once the cordon has lasted a few seconds, so the other writer keeps at it.
        s.wait("the status to name the writer", || {
            if s.now(&node).is_cordoned() {
                s.lab.api.patch(&format!("{}?fieldManager=node-keeper", node.path()), &undo).unwrap();
            }
            s.status(&node).contains("node-keeper").then_some(())
        });
        s.delete(&budget);
        s.reports(&drain, "Drained");
    }
}

#[test]
fn a_label_that_is_removed_again_and_again_is_named_and_does_not_hold_the_drain() {
    let s = Scene::shared();
    let node = s.node("a");
    let drain = s.drain(&node, none());
    let undo = labelled(LOAD_BALANCER_LABEL, Value::Null).with(labelled("example.com/kept", ""));
    let undone =
        undo_until_named(&s, &node, &drain, |node| !node["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null(), &undo);
    assert!(undone <= 6, "{undone}");
    s.reports(&drain, "Drained");
}

#[test]
fn a_node_does_not_say_that_it_is_drained_while_its_cordon_is_contested() {
    let s = Scene::shared();
    let node = s.node("a");
    let drain = s.reports(&s.drain(&node, none()), "Drained");
    s.until(&node, |node| node.is("Drained"));
    let undo = spec(json!({"unschedulable": false})).with(annotated("example.com/kept", ""));
    s.wait("the Node and the status to say so", || {
        if s.now(&node).is_cordoned() {
            s.lab.api.patch(&format!("{}?fieldManager=node-keeper", node.path()), &undo).unwrap();
        }
        let status: Value = serde_json::from_str(&s.decant(&["status", node.name(), "-o=json"]).ok()).unwrap();
        let is_contested = s.now(&drain).message("Cordoned").contains("node-keeper");
        (is_contested && s.now(&node).reason("Drained") == "CordonLifted" && status["drains"][0]["drained"] == false)
            .then_some(())
    });
    s.until(&node, |node| node.is("Drained") && node.is_cordoned());
}
