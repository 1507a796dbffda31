//! What the scheduler asks of a node for one pod, besides its [`super::Placement`] and its [`super::PodUsage`].

use serde::{Deserialize, de::IgnoredAny};

use crate::api::LabelSelector;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodNeeds {
    affinity: PodAffinities,
    topology_spread_constraints: Vec<Spread>,
    scheduler_name: String,
    preemption_policy: String,
    resource_claims: Vec<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodAffinities {
    pod_affinity: RequiredTerms,
    pub(super) pod_anti_affinity: RequiredTerms,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct RequiredTerms {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    pub(super) required: Vec<PodTerm>,
}

/// A term of a pod affinity or anti-affinity. The API server has merged its `matchLabelKeys` into the selector.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodTerm {
    /// If absent, the term matches no pod.
    pub label_selector: Option<LabelSelector>,
    pub namespaces: Vec<String>,
    pub namespace_selector: Option<LabelSelector>,
    pub topology_key: String,
}

/// A topology spread constraint.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spread {
    pub max_skew: u32,
    pub min_domains: usize,
    pub topology_key: String,
    pub label_selector: Option<LabelSelector>,
    pub match_label_keys: Vec<String>,
    when_unsatisfiable: String,
    node_affinity_policy: String,
    node_taints_policy: String,
}

impl Spread {
    pub fn honours_node_affinity(&self) -> bool {
        self.node_affinity_policy != "Ignore"
    }

    pub fn honours_taints(&self) -> bool {
        self.node_taints_policy == "Honor"
    }
}

impl PodNeeds {
    /// From a whole pod's JSON.
    pub fn read(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            spec: PodNeeds,
        }
        serde_json::from_str::<Whole>(json).map(|pod| pod.spec)
    }

    pub fn affinity(&self) -> &[PodTerm] {
        &self.affinity.pod_affinity.required
    }

    pub fn hard_spreads(&self) -> impl Iterator<Item = &Spread> {
        self.topology_spread_constraints.iter().filter(|spread| spread.when_unsatisfiable == "DoNotSchedule")
    }

    pub fn may_preempt(&self) -> bool {
        self.preemption_policy != "Never"
    }

    pub fn other_scheduler(&self) -> Option<&str> {
        Some(self.scheduler_name.as_str()).filter(|name| !matches!(*name, "" | "default-scheduler"))
    }

    pub fn claims_devices(&self) -> bool {
        !self.resource_claims.is_empty()
    }
}
