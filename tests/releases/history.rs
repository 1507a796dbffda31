//! `decant history` shows what a release recorded, and what it had yet to record.

use super::recording::Recording;
use crate::support::*;

fn records(s: &Scene, node: &str) -> Vec<Value> {
    let shown: Value = serde_json::from_str(&s.decant(&["history", node, "-o=json"]).ok()).unwrap();
    shown.each("/records").to_vec()
}

/// A later build may show more fields than were stored, at any depth.
fn has_all_of(shown: &Value, stored: &Value) -> bool {
    match (shown, stored) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, field)| has_all_of(&shown[name], field)),
        (Value::Array(shown), Value::Array(stored)) => {
            shown.len() == stored.len() && shown.iter().zip(stored).all(|(shown, stored)| has_all_of(shown, stored))
        }
        _ => shown == stored,
    }
}

pub fn shows_the_stored_records(s: &Scene, stored: &Recording) {
    let specs = || stored.records.iter().map(|record| &record["spec"]);
    assert!(["released", "finished-done"].iter().all(|node| specs().any(|spec| spec["nodeName"] == *node)));
    for spec in specs() {
        let shown = records(s, spec.text("/nodeName"));
        assert!(matches!(&shown[..], [shown] if has_all_of(shown, spec)), "{shown:#?} is not just {spec:#}");
    }
    let in_full = s.decant(&["history", "released"]).ok();
    ["admin", "cabling", "default/released"].iter().for_each(|words| assert_contains(&in_full, words));
}

pub fn gains_a_record_of_a_stored_drain(s: &Scene) {
    let is_released = |record: &Value| record["releasedAt"].is_string();
    let shown = s.wait("the record", || Some(records(s, "blocked")).filter(|all| all.iter().any(is_released)));
    let outcomes: Vec<_> = shown.iter().map(|record| [record.text("/reason"), record.text("/result")]).collect();
    assert_eq!(outcomes, [["firmware", "Drained"]]);
}
