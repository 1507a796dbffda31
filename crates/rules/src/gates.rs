//! The forms of a gate, and what can be told of one without reading anything.

use decant_api::{Gate, ObjectGate, PodsGate, PrometheusGate};

use crate::expression::Expression;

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
