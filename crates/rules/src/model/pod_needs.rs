//! The scheduling constraints of a pod that are not in its [`super::Placement`] or its [`super::PodUsage`]: pod
//! affinity, topology spread, preemption, and the features that decant cannot simulate.
//!
//! The fit check, which predicts whether the pods of drained nodes can be scheduled elsewhere, reads these only for the
//! pods that a drain would remove from their node.

use decant_api::LabelSelector;
use decant_core::Labels;
use serde::{Deserialize, de::IgnoredAny};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodNeeds {
    affinity: PodAffinities,
    topology_spread_constraints: Vec<Spread>,
    scheduler_name: String,
    preemption_policy: String,
    resource_claims: Vec<IgnoredAny>,
    /// This field and the next name the pod's group for gang scheduling, in Kubernetes 1.35 and in later versions.
    workload_ref: Option<IgnoredAny>,
    scheduling_group: Option<IgnoredAny>,
    /// Whether the scheduler has satisfied one of the pod's extended resource requests with a ResourceClaim.
    #[serde(skip)]
    has_extended_resource_claim: bool,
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
    /// Parses the JSON of a whole Pod.
    pub fn read(json: &str) -> serde_json::Result<Self> {
        #[derive(Deserialize)]
        struct Whole {
            spec: PodNeeds,
            #[serde(default)]
            status: Status,
        }
        #[derive(Default, Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Status {
            extended_resource_claim_status: Option<IgnoredAny>,
        }
        let Whole { spec, status } = serde_json::from_str(json)?;
        Ok(Self { has_extended_resource_claim: status.extended_resource_claim_status.is_some(), ..spec })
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
        !self.resource_claims.is_empty() || self.has_extended_resource_claim
    }

    /// Whether the pod is scheduled only together with other pods, by Kubernetes, the coscheduling plugin or Kueue.
    pub fn is_in_a_gang(&self, labels: &Labels) -> bool {
        const GANG_LABELS: [&str; 2] = ["scheduling.x-k8s.io/pod-group", "kueue.x-k8s.io/pod-group-name"];
        self.workload_ref.is_some() || self.scheduling_group.is_some() || GANG_LABELS.iter().any(|key| labels.has(key))
    }
}
