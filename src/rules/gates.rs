//! Whether a gate is open, given what was read for it.

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;

use super::expression::{Expression, IsLate};
use crate::{
    api::{Gate, ObjectGate, PodRef, PodsGate, PrometheusGate},
    text,
};

/// What a gate's expression sees.
pub const VARIABLES: &[&str] = &["object", "node"];

/// A gate's one form.
#[derive(Clone, Copy)]
pub enum GateForm<'a> {
    Object(&'a ObjectGate),
    Prometheus(&'a PrometheusGate),
    Pods(&'a PodsGate),
}

impl<'a> GateForm<'a> {
    /// The error says what is wrong, after the gate's path.
    pub fn of(gate: &'a Gate) -> Result<Self, String> {
        match (&gate.object, &gate.prometheus, &gate.pods) {
            (Some(object), None, None) => Ok(Self::Object(object)),
            (None, Some(prometheus), None) => Ok(Self::Prometheus(prometheus)),
            (None, None, Some(pods)) => Ok(Self::Pods(pods)),
            _ => Err(" must have exactly one of object, prometheus and pods".to_owned()),
        }
    }
}

/// What is wrong with a gate, as words that follow its path.
pub fn why_invalid(gate: &Gate) -> Option<String> {
    match GateForm::of(gate) {
        Ok(GateForm::Object(object)) => {
            Expression::compile(&object.expression, VARIABLES).err().map(|cause| format!(".object.expression {cause}"))
        }
        other => other.err(),
    }
}

/// Whether it can be open for one node and closed for another.
pub fn depends_on_the_node(gate: &Gate) -> bool {
    let sees_the_node =
        |object: &ObjectGate| Expression::compile(&object.expression, VARIABLES).is_ok_and(|it| it.reads_the_node());
    gate.pods.is_some() || gate.object.as_ref().is_some_and(sees_the_node)
}

/// What was read for a gate.
pub enum GateReading {
    /// Each as JSON, which takes far less memory than a tree.
    Objects(Expression, Vec<String>),
    /// A query's result, each series in PromQL's notation.
    Series(Vec<String>),
    /// The unfinished pods, by the name of their node.
    Pods(HashMap<String, Vec<PodRef>>),
}

/// The node that a gate is asked about.
#[derive(Clone, Default)]
pub struct GateNode {
    pub name: String,
    /// The whole Node, for an expression that reads it.
    pub object: Arc<Value>,
}

impl GateReading {
    /// What closes the gate for `node`, if anything does.
    pub fn objection(&self, node: &GateNode, is_late: IsLate) -> Option<String> {
        match self {
            Self::Objects(expression, objects) => expression.objection(objects, &node.object, is_late),
            Self::Series(series) => (!series.is_empty()).then(|| format!("its query found {}", text::list(series, 3))),
            Self::Pods(by_node) => by_node.get(&node.name).map(|pods| format!("the node runs {}", text::list(pods, 3))),
        }
    }
}
