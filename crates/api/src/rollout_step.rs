//! One step of a NodeRollout (`prepare`, `work` or `verify`), which decant runs as a Job for each node.
//!
//! The fields that mirror a Pod's are kept as plain JSON and passed on to the Job.

use decant_core::DNS_SUBDOMAIN;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Duration;

/// A container that decant runs as a Job for each node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStep {
    /// The container's image.
    #[schemars(length(min = 1, max = 1024), pattern(r"^\S+$"))]
    pub image: String,
    /// The command to run, with its arguments. It is not run in a shell. By default, the image's own command runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 256))]
    pub command: Vec<String>,
    /// Environment variables, as in a container's env. decant also sets DECANT_NODE, DECANT_ROLLOUT and
    /// DECANT_REVISION.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub env: Vec<Value>,
    /// Sources of environment variables, as in a container's envFrom. The Secrets and ConfigMaps must be in the
    /// namespace in which decant runs the Jobs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub env_from: Vec<Value>,
    /// Secrets for pulling the image, as in a Pod's spec.imagePullSecrets.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(schema_with = "any_objects")]
    pub image_pull_secrets: Vec<Value>,
    /// Resource requests and limits, as in a container's resources.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "any_object")]
    pub resources: Option<Value>,
    /// The pod's ServiceAccount, in the namespace in which decant runs the Jobs. If absent, the pod gets no token.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub service_account_name: Option<String>,
    /// The pod's PriorityClass. On a full node, the kubelet makes room for the pod only if this is system-node-critical
    /// or system-cluster-critical. The kubelet then evicts other pods without regard to their PodDisruptionBudgets.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub priority_class_name: Option<String>,
    /// If true, the container runs on the node that is being worked on. It is privileged, shares the host's PID and
    /// network namespaces, and has the host's root filesystem at /host. If false, the container runs unprivileged on
    /// another node.
    #[serde(default)]
    pub host: bool,
    /// How long the step may take.
    #[serde(default = "half_an_hour")]
    pub timeout: Duration,
}

/// Returns a schema that accepts any object. The API server validates a step's fields when decant creates the Job.
pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn any_objects(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "array", "maxItems": 64, "items": any_object(generator)})
}

pub(super) fn half_an_hour() -> Duration {
    Duration::minutes(30)
}
