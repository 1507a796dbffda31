use decant_core::DNS_LABEL;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::LabelSelector;

/// Something that has to hold for a drain to start. Set one of object, prometheus and pods. Any error closes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "[has(self.object), has(self.prometheus), has(self.pods)].exists_one(isSet, isSet)",
    "message": "set exactly one of object, prometheus and pods",
}]))]
pub struct Gate {
    /// What messages, the status and the metrics call it.
    #[schemars(length(min = 1, max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// Open when an expression is true of some objects.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub object: Option<ObjectGate>,
    /// Open when a query's result is empty. It goes to the controller's --prometheus-url.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prometheus: Option<PrometheusGate>,
    /// Open when none of some pods is on the node, unless it has finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodsGate>,
}

/// Some objects, and what has to be true of each.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.name) != has(self.selector)", "message": "set exactly one of name and selector"},
    {"rule": "self.apiVersion != 'v1' || self.kind != 'Secret'", "fieldPath": ".kind", "message": "a gate may not read Secrets"},
]))]
pub struct ObjectGate {
    /// Their API group and version, such as ceph.rook.io/v1.
    #[schemars(length(max = 317), pattern(r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[a-z][a-z0-9]*$"))]
    pub api_version: String,
    /// Their kind.
    #[schemars(length(min = 1, max = 63), pattern(r"^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$"))]
    pub kind: String,
    /// Their namespace. With a selector it may be left out, for every namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
    /// The name of the one object.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(r"^[A-Za-z0-9]([-A-Za-z0-9_.:@]*[A-Za-z0-9])?$"))]
    pub name: Option<String>,
    /// The objects, by their labels. All must pass, and if there is none the gate is closed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// CEL of at most 2048 characters, over `object` and the `node` that is to be drained.
    #[schemars(length(min = 1))]
    pub expression: String,
}

/// A query that finds what is wrong.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PrometheusGate {
    /// PromQL that gives an instant vector.
    #[schemars(length(min = 1, max = 4096))]
    pub query: String,
}

/// Pods that a drain waits for before it starts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodsGate {
    /// The pods, by their labels, in any namespace.
    pub selector: LabelSelector,
}

/// How a gate stood when it was last read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct GateStatus {
    /// The gate's name.
    pub name: String,
    /// Open, Closed, or Unknown for one that is not read yet, or depends on the node and has none waiting for it.
    pub state: GateState,
    /// What it saw, unless it is open.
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
