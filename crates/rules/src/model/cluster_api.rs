//! The fields that decant reads of Cluster API's Clusters and MachineDrainRules when it drains for Cluster API's
//! Machines. These fields are the same in v1beta1 and v1beta2, so one type serves both versions.

use decant_api::{LabelSelector, index, names};
use decant_core::{Cached, Identity, IndexKey, Meta};
use serde::Deserialize;

/// A Cluster API object of the kind `Cluster`.
#[derive(Clone, Debug, Deserialize)]
pub struct WorkloadCluster {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    spec: ClusterSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ClusterSpec {
    paused: bool,
}

impl WorkloadCluster {
    /// Whether the Cluster has `spec.paused` or the annotation `decant.dev/paused`. The annotation
    /// `cluster.x-k8s.io/paused` does not count, because on a Cluster it stops only the Cluster's own controller and
    /// not the Machines.
    pub fn is_paused(&self) -> bool {
        // `PAUSED[0]` is `decant.dev/paused`.
        self.spec.paused || self.meta.annotations.has(names::PAUSED[0])
    }
}

impl Cached for WorkloadCluster {
    const SETS_ASIDE_UNDECODABLE: bool = true;

    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }

    fn before_storing(&mut self, _previous: Option<&Self>, _now: decant_api::Time) {
        // `is_paused` reads only `decant.dev/paused`, so the store keeps no other annotation.
        self.meta.annotations.keep(|key| key == names::PAUSED[0]);
    }

    fn is_notable_change(&self, previous: &Self) -> bool {
        (&self.meta.uid, &self.meta.labels, self.meta.is_deleting(), self.is_paused())
            != (&previous.meta.uid, &previous.meta.labels, previous.meta.is_deleting(), previous.is_paused())
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct MachineDrainRule {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: DrainRuleSpec,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DrainRuleSpec {
    pub drain: DrainRuleAction,
    #[serde(default)]
    pub machines: Vec<DrainRuleMachines>,
    #[serde(default)]
    pub pods: Vec<DrainRulePods>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct DrainRuleAction {
    pub behavior: DrainBehavior,
    #[serde(default)]
    pub order: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum DrainBehavior {
    Drain,
    Skip,
    WaitCompleted,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DrainRuleMachines {
    pub selector: LabelSelector,
    pub cluster_selector: LabelSelector,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainRulePods {
    pub selector: Option<LabelSelector>,
    pub namespace_selector: Option<LabelSelector>,
}

impl Cached for MachineDrainRule {
    const SETS_ASIDE_UNDECODABLE: bool = true;

    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        vec![index::namespace(&self.meta.namespace)]
    }
}
