//! Validates and classifies the gates of a DrainPolicy, without reading anything from the cluster.
//!
//! A gate is a condition that must be true (open) before a drain may start. It has one of three forms: a CEL expression
//! that must be true for some objects, a Prometheus query that must return no series, or a label selector that must
//! match no unfinished pod on the node to be drained.

use decant_api::{Gate, ObjectGate, PodsGate, PrometheusGate};

use crate::expression::Expression;

/// The variables that a gate's CEL expression may use.
pub const VARIABLES: &[&str] = &["object", "node"];

/// The one form that a valid gate has.
#[derive(Clone, Copy)]
pub enum GateForm<'a> {
    Object(&'a ObjectGate),
    Prometheus(&'a PrometheusGate),
    Pods(&'a PodsGate),
}

impl<'a> GateForm<'a> {
    /// Fails unless the gate has exactly one form. The caller appends the error to the gate's field path.
    pub fn of(gate: &'a Gate) -> Result<Self, String> {
        match (&gate.object, &gate.prometheus, &gate.pods) {
            (Some(object), None, None) => Ok(Self::Object(object)),
            (None, Some(prometheus), None) => Ok(Self::Prometheus(prometheus)),
            (None, None, Some(pods)) => Ok(Self::Pods(pods)),
            _ => Err(" must have exactly one of object, prometheus and pods".to_owned()),
        }
    }
}

/// Returns what is wrong with a gate, as text that the caller appends to the gate's field path.
pub fn why_invalid(gate: &Gate) -> Option<String> {
    match GateForm::of(gate) {
        Ok(GateForm::Object(object)) => {
            Expression::compile(&object.expression, VARIABLES).err().map(|cause| format!(".object.expression {cause}"))
        }
        // A Prometheus query and a selector of pods are not examined here, so only a wrong number of forms is reported.
        other => other.err(),
    }
}

/// Whether the gate can be open for one node and closed for another.
pub fn depends_on_the_node(gate: &Gate) -> bool {
    let sees_the_node =
        |object: &ObjectGate| Expression::compile(&object.expression, VARIABLES).is_ok_and(|it| it.reads_the_node());
    gate.pods.is_some() || gate.object.as_ref().is_some_and(sees_the_node)
}
