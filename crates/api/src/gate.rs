//! The gates of a DrainPolicy. A gate is a check that must pass before a drain starts, such as that storage is healthy.
//!
//! A gate is "open" when its check passes and "closed" when it does not. This file has only the types of a gate's spec
//! and status.

use decant_core::DNS_LABEL;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::LabelSelector;

/// A check that must pass before a drain starts. The gate is open while the check passes. Set exactly one of object,
/// prometheus and pods. Any error in making the check closes the gate.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.object), has(self.prometheus), has(self.pods)].exists_one(isSet, isSet)",
    "message": "set exactly one of object, prometheus and pods",
}]))]
pub struct Gate {
    /// The name of the gate in messages, in the status and in metrics.
    #[schemars(length(min = 1, max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// Opens the gate when a CEL expression is true for the given Kubernetes objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectGate>,
    /// Opens the gate when a Prometheus query returns no series. The query is sent to the server that the controller's
    /// --prometheus-url flag names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<PrometheusGate>,
    /// Opens the gate when none of the selected pods is on the node that is to be drained. Pods that have finished do
    /// not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodsGate>,
}

/// The objects that a gate reads, and an expression that must be true for each of them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.name) != has(self.selector)", "message": "set exactly one of name and selector"},
    {"rule": "self.apiVersion != 'v1' || self.kind != 'Secret'", "fieldPath": ".kind", "message": "a gate may not read Secrets"},
]))]
pub struct ObjectGate {
    /// The API group and version of the objects, such as ceph.rook.io/v1.
    #[schemars(length(max = 317), pattern(r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z][a-z0-9]*$"))]
    pub api_version: String,
    /// The kind of the objects.
    #[schemars(length(min = 1, max = 63), pattern(r"^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$"))]
    pub kind: String,
    /// The namespace of the objects. With a selector it may be left out, to read every namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
    /// The name of a single object to read. Set either name or selector.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(r"^[A-Za-z0-9]([-A-Za-z0-9_.:@]*[A-Za-z0-9])?$"))]
    pub name: Option<String>,
    /// Selects the objects by their labels. The expression must be true for all of them. If no object matches, the gate
    /// is closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// A CEL expression of at most 2048 characters. The variable object is the object being checked, and the variable
    /// node is the Node that is to be drained.
    #[schemars(length(min = 1))]
    pub expression: String,
}

/// A Prometheus query that returns series only when something is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PrometheusGate {
    /// A PromQL query that returns an instant vector. Any series in the result closes the gate.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
}

/// Pods that a drain waits for before it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodsGate {
    /// Selects the pods by their labels, in any namespace.
    pub selector: LabelSelector,
}

/// The state of a gate when decant last checked it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GateStatus {
    /// The gate's name.
    pub name: String,
    /// Open, Closed or Unknown. Unknown means that the gate has not been checked yet, or that its result depends on the
    /// node and no node is waiting for it.
    pub state: GateState,
    /// What the check found. Absent while the gate is open.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// Whether a gate lets drains start.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, Serialize, Deserialize, JsonSchema)]
pub enum GateState {
    Open,
    Closed,
    Unknown,
}
