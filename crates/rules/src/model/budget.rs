//! The fields of a PodDisruptionBudget (PDB) that decant reads.
//!
//! The methods follow the API server's rules for evictions, so that decant can predict and explain a refusal.

use std::collections::BTreeMap;

use decant_api::{LabelSelector, Time, index};
use decant_core::{BuiltinCondition, Cached, Identity, IndexKey, Labels, Meta};
use serde::Deserialize;

use super::pod::Pod;

/// A PodDisruptionBudget.
#[derive(Clone, Debug, Deserialize)]
pub struct PodDisruptionBudget {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    pub spec: BudgetSpec,
    #[serde(default)]
    pub status: BudgetStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetSpec {
    pub selector: Option<LabelSelector>,
    pub min_available: serde_json::Value,
    pub max_unavailable: serde_json::Value,
    pub unhealthy_pod_eviction_policy: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BudgetStatus {
    observed_generation: i64,
    disruptions_allowed: i64,
    disrupted_pods: BTreeMap<String, Time>,
    pub current_healthy: i64,
    pub desired_healthy: i64,
    pub expected_pods: i64,
    conditions: Vec<BuiltinCondition>,
}

impl PodDisruptionBudget {
    /// A PDB with no selector selects no pod, while a PDB with an empty selector selects every pod in its namespace.
    pub fn selects(&self, pod: &Pod) -> bool {
        self.meta.namespace == pod.meta.namespace
            && self.spec.selector.as_ref().is_some_and(|selector| pod.meta.labels.selected_by(selector))
    }

    /// Whether the status reflects the latest spec. Until it does, the API server refuses evictions.
    pub fn is_current(&self) -> bool {
        self.status.observed_generation >= self.meta.generation
    }

    /// Returns kube-controller-manager's error message if it cannot count the PDB's pods.
    pub fn count_failure(&self) -> Option<&str> {
        let failed = self.status.conditions.iter().find(|condition| condition.reason == "SyncFailed");
        failed.map(|failed| failed.message.as_str())
    }

    /// Whether `minAvailable` is a whole number. Such a PDB takes `expectedPods` from the pods that exist, and not from
    /// the scale of their controller.
    pub fn has_fixed_minimum(&self) -> bool {
        self.spec.min_available.is_number()
    }

    /// Returns how many evictions the PDB allows now, which is zero while its status is out of date.
    pub fn disruptions_allowed(&self) -> usize {
        if self.is_current() { self.status.disruptions_allowed.try_into().unwrap_or(0) } else { 0 }
    }

    /// Whether an eviction of `pod` has been subtracted from `disruptionsAllowed` although the pod is not deleted yet.
    pub fn is_charged_for(&self, pod: &Pod) -> bool {
        self.status.disrupted_pods.contains_key(&pod.meta.name)
    }

    /// Whether an unready pod may be evicted regardless of `disruptionsAllowed`.
    pub fn lets_unready_pods_go(&self) -> bool {
        let BudgetStatus { current_healthy, desired_healthy, .. } = self.status;
        self.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")
            || (current_healthy >= desired_healthy && desired_healthy > 0)
    }
}

impl Cached for PodDisruptionBudget {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }

    fn before_storing(&mut self, _previous: Option<&Self>, _now: decant_api::Time) {
        (self.meta.labels, self.meta.annotations) = (Labels::default(), Labels::default());
    }

    /// A PDB is indexed by one entry of its `matchLabels`, or by `None` if it has none. Looking up each of a pod's
    /// labels and `None` therefore finds every PDB that may select the pod.
    fn index_keys(&self) -> Vec<IndexKey> {
        let label = self.spec.selector.as_ref().and_then(|selector| selector.match_labels.last_key_value());
        let label = label.map(|(key, value)| (key.as_str(), value.as_str()));
        vec![index::namespace(&self.meta.namespace), index::required_label(&self.meta.namespace, label)]
    }
}
