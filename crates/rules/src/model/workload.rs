//! The fields that decant reads of Deployments, ReplicaSets, StatefulSets and Services.
//!
//! Their main use is in Surge, which starts the replacement of a Deployment's pod before the pod is evicted.

use decant_api::LabelSelector;
use decant_core::{BuiltinCondition, Cached, Identity, Labels, Meta};
use serde::Deserialize;
use serde_json::Value;

/// A Deployment, a ReplicaSet or a StatefulSet.
#[derive(Clone, Debug, Deserialize)]
pub struct Workload {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: WorkloadSpec,
    #[serde(default)]
    status: WorkloadStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct WorkloadStatus {
    conditions: Vec<BuiltinCondition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    pub replicas: usize,
    pub selector: LabelSelector,
    pub min_ready_seconds: i32,
    pub progress_deadline_seconds: Option<i32>,
    paused: bool,
    strategy: Value,
}

impl Workload {
    /// Returns why a ReplicaSet cannot create pods, for example because of a quota or an admission webhook.
    pub fn creation_failure(&self) -> Option<&str> {
        let is_failure = |condition: &&BuiltinCondition| {
            condition.r#type == "ReplicaFailure" && condition.status == "True" && condition.reason == "FailedCreate"
        };
        self.status.conditions.iter().find(is_failure).map(|failure| failure.message.as_str())
    }

    /// Whether a Deployment is paused, or its rolling update has passed its progress deadline.
    pub fn has_stalled(&self) -> bool {
        let is_stall = |condition: &BuiltinCondition| condition.r#type == "Progressing" && condition.status == "False";
        self.spec.paused || self.status.conditions.iter().any(is_stall)
    }

    /// Returns how many pods a Deployment may run beyond its `replicas`. A percentage is rounded up, as Kubernetes
    /// does, and the default is 25%.
    pub fn max_surge(&self) -> usize {
        let max_surge = &self.spec.strategy["rollingUpdate"]["maxSurge"];
        let percent = max_surge.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok()).unwrap_or(25);
        let count = max_surge.as_u64().and_then(|count| count.try_into().ok());
        count.unwrap_or_else(|| self.spec.replicas.saturating_mul(percent).div_ceil(100))
    }

    /// Returns the setting, if any, by which a Deployment forbids running more pods than its `replicas`.
    pub fn forbids_surge(&self) -> Option<&'static str> {
        let max_surge = &self.spec.strategy["rollingUpdate"]["maxSurge"];
        if self.spec.strategy["type"] == "Recreate" {
            Some("strategy Recreate")
        } else {
            (*max_surge == 0 || *max_surge == "0%").then_some("maxSurge: 0")
        }
    }
}

impl Cached for Workload {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Service {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    pub spec: ServiceSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ServiceSpec {
    pub selector: Labels,
}

impl Cached for Service {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }
}
