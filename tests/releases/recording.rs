//! A release's objects as they were stored, and as they are now.

use decant_lab::{
    objects::{RECORDS, ROLLOUTS},
    release,
};

use crate::support::*;

/// The objects as today's API server shows them before any controller of decant's has run.
pub struct Recording {
    pub drains: Vec<Value>,
    pub rollouts: Vec<Value>,
    pub records: Vec<Value>,
    pub pods: Vec<Value>,
}

impl Recording {
    pub fn load(s: &Scene, lines: &str) -> Self {
        release::load(&s.lab, lines).unwrap();
        let [drains, rollouts, records, pods] =
            [DRAINS, ROLLOUTS, RECORDS, PODS].map(|collection| s.lab.api.list(collection).unwrap());
        Self { drains, rollouts, records, pods }
    }
}

#[track_caller]
pub fn get(s: &Scene, collection: &str, name: &str) -> Value {
    let Some(found) = s.lab.api.get(&format!("{collection}/{name}")).unwrap() else { panic!("no {collection}/{name}") };
    found
}

pub fn annotation<'a>(object: &'a Value, key: &str) -> &'a Value {
    &object["metadata"]["annotations"][key]
}

/// Deletes the budget that has the node's name and blocks its drain.
pub fn unblock(s: &Scene, node: &str) {
    s.delete(&get(s, &objects::budgets_in("default"), node));
}

pub fn is_as_new(node: &Value) -> bool {
    !node.is_cordoned()
        && !marks(node).to_string().contains("decant.dev")
        && node["metadata"]["labels"][LOAD_BALANCER_LABEL].is_null()
}
