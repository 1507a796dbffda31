use decant_core::DNS_SUBDOMAIN;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Duration;

/// A container to run for one node, as a Job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStep {
    /// The container's image.
    #[schemars(length(min = 1, max = 1024), pattern(r"^\S+$"))]
    pub image: String,
    /// Its command, which no shell reads. By default, the image's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub command: Vec<String>,
    /// As a container's. DECANT_NODE, DECANT_ROLLOUT and DECANT_REVISION are set as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub env: Vec<Value>,
    /// As a container's. Secrets and ConfigMaps are those of the Jobs' namespace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub env_from: Vec<Value>,
    /// As a pod's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub image_pull_secrets: Vec<Value>,
    /// As a container's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub resources: Option<Value>,
    /// A ServiceAccount of the Jobs' namespace. Without one, the pod gets no token.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub service_account_name: Option<String>,
    /// The pod's PriorityClass. On a full node, the kubelet makes room only for system-node-critical and
    /// system-cluster-critical, by evicting other pods without asking their PodDisruptionBudgets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub priority_class_name: Option<String>,
    /// Run on the node: privileged, in its PID and network namespaces, with / at /host. Otherwise, unprivileged on another.
    #[serde(default)]
    pub host: bool,
    /// How long it may take.
    #[serde(default = "half_an_hour")]
    pub timeout: Duration,
}

/// The API server checks these when the Job is made.
pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 64, "items": any_object(generator)})
}

pub(super) fn half_an_hour() -> Duration {
    Duration::minutes(30)
}
