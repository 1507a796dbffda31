//! A helper for the table tests of the annotation protocols, which builds a Node and its NodeDrains from keywords.

use decant_api::names;
use decant_core::{Custom, text};
use decant_rules::fixtures::{at, condition, drain, merge, node};
use serde_json::{Value, json};

use super::protocol::{Protocol, Snapshot, Step};

/// Returns the protocol's step for a Node with these annotations. Each entry of `drains` is the value of the request
/// that a NodeDrain serves, and the NodeDrain's state.
///
/// The plain states are `queued`, `draining` and `done`. The other states are finished drains with a complication: pods
/// have arrived since (`late`), the node was uncordoned (`lifted`), the Node is `gone`, or this process never saw the
/// drain unfinished (`stale`).
pub fn step_of(protocol: &dyn Protocol, annotations: &Value, drains: &[(&str, &str)]) -> String {
    let metadata = json!({"annotations": annotations, "labels": {names::DECKHOUSE_GROUP: "worker"}});
    let node = node(
        "n",
        json!({"metadata": metadata, "spec": {"unschedulable": drains.iter().any(|(_, state)| *state != "lifted")}}),
    );
    let own: Vec<_> = drains
            .iter()
            .map(|(value, state)| {
                assert!(["queued", "draining", "done", "late", "lifted", "gone", "stale"].contains(state), "{state}");
                let digest = text::digest(&[value]);
                let mut fields = json!({"metadata": {"labels": {names::REQUEST_ID: digest}, "annotations": {names::ASKED: digest}}});
                let finished = !matches!(*state, "queued" | "draining");
let reason = if *state == "gone" { "NodeGone" } else { "Drained" };
                let status = json!({"admittedAt": (*state != "queued").then(|| at(0)), "pods": {"total": 1, "remaining": i32::from(*state == "late")}, "conditions": [condition("Drained", finished, reason)]});
                merge(&mut fields, &json!({"status": status}));
                drain(&format!("{value} {state}"), fields)
            })
            .collect();
    let seen_unfinished = own.iter().filter(|drain| !drain.name().ends_with("stale")).map(|drain| drain.id()).collect();
    match protocol.step(&Snapshot {
        node: &node,
        own: &own,
        is_releasing: false,
        others: &[],
        seen_unfinished: &seen_unfinished,
        describe: |_| String::new(),
    }) {
        Step::Nothing => "rest".into(),
        Step::Make(_) => "make".into(),
        Step::Release(drain, on_release) => format!("{on_release} {}", drain.name()),
        Step::Answer(..) => "answer".into(),
        Step::Retract(_) => "retract".into(),
        Step::Warn(_) => "warn".into(),
    }
}
