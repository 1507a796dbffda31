//! The fields that decant reads of Deployments, ReplicaSets, StatefulSets and Services.
//!
//! Their main use is to hold a drain to the limits of a workload's own rolling update.

use decant_api::LabelSelector;
use decant_core::{BuiltinCondition, Cached, Identity, Labels, Meta};
use serde::Deserialize;
use serde_json::Value;

/// A Deployment's default `maxSurge` and `maxUnavailable`.
const DEFAULT_PERCENT: usize = 25;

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
#[serde(default, rename_all = "camelCase")]
struct WorkloadStatus {
    replicas: usize,
    ready_replicas: usize,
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
    update_strategy: Value,
}

impl Workload {
    /// Returns why a ReplicaSet cannot create pods, for example because of a quota or an admission webhook.
    pub fn creation_failure(&self) -> Option<&str> {
        let is_failure = |condition: &&BuiltinCondition| {
            condition.r#type == "ReplicaFailure" && condition.status == "True" && condition.reason == "FailedCreate"
        };
        self.status.conditions.iter().find(is_failure).map(|failure| failure.message.as_str())
    }

    /// Whether a ReplicaSet's status counts exactly this many `pods`, of which this many are `ready`.
    pub fn has_counted(&self, pods: usize, ready: usize) -> bool {
        (self.status.replicas, self.status.ready_replicas) == (pods, ready)
    }

    /// Whether a Deployment is paused, or its rolling update has passed its progress deadline.
    pub fn has_stalled(&self) -> bool {
        let is_stall = |condition: &BuiltinCondition| condition.r#type == "Progressing" && condition.status == "False";
        self.spec.paused || self.status.conditions.iter().any(is_stall)
    }

    /// Returns how many pods a Deployment may run beyond its `replicas`. A percentage is rounded up, as Kubernetes
    /// does, and the default is 25%.
    pub fn max_surge(&self) -> usize {
        let hundredths = self.hundredths_of_pods(&self.spec.strategy["rollingUpdate"]["maxSurge"]);
        hundredths.unwrap_or(self.spec.replicas.saturating_mul(DEFAULT_PERCENT)).div_ceil(100)
    }

    /// Returns how many pods a rolling update of this workload may make unavailable. A percentage is rounded down. The
    /// default is 25% for a Deployment and one pod for a StatefulSet, and the strategy `Recreate` sets no limit.
    pub fn max_unavailable(&self) -> usize {
        let WorkloadSpec { strategy, update_strategy, replicas, .. } = &self.spec;
        let limit = |strategy: &Value| self.hundredths_of_pods(&strategy["rollingUpdate"]["maxUnavailable"]);
        if strategy["type"] == "Recreate" {
            usize::MAX
        } else if strategy.is_null() {
            // Only a Deployment has `spec.strategy`, and the API server always fills that field in.
            limit(update_strategy).map_or(1, |hundredths| (hundredths / 100).max(1))
        } else {
            limit(strategy).unwrap_or(replicas.saturating_mul(DEFAULT_PERCENT)) / 100
        }
    }

    /// Converts a number of pods, or a percentage of `replicas`, to hundredths of a pod, so that the caller can round.
    fn hundredths_of_pods(&self, amount: &Value) -> Option<usize> {
        let of_percent = || Some(self.spec.replicas.saturating_mul(amount.as_str()?.strip_suffix('%')?.parse().ok()?));
        amount.as_u64().and_then(|pods| usize::try_from(pods).ok()?.checked_mul(100)).or_else(of_percent)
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
