//! Gathers everything that a drain needs to know about one pod: its treatment (what to do with the pod, and in which
//! order), its PodDisruptionBudgets (PDBs), and its progress under Surge or Stagger.
//!
//! Surge starts a pod's replacement before the eviction. Stagger evicts the pods of one controller one at a time.

use std::sync::Arc;

use decant_api::DefaultAction;
use decant_core::Query;

use super::{
    late_pod_rule::LatePodRule,
    snapshot::ClusterSnapshot,
    stagger::StaggerTurn,
    surge::{self, SurgeAdvice, SurgeState},
    treatment::{ActionSource, PodAction, Treatment},
};
use crate::model::{Pod, PodDisruptionBudget, kinds};

#[derive(Clone, Debug)]
pub struct PodContext {
    pub pod: Arc<Pod>,
    pub treatment: Treatment,
    pub budgets: Vec<Arc<PodDisruptionBudget>>,
    pub budget_pods: BudgetPods,
    pub surge: SurgeState,
    /// Whether Surge would help. This is read only for a pod whose PDB might be satisfied by one more pod.
    pub surge_advice: Option<SurgeAdvice>,
    /// Whether the pod's replacement could start only once this node is back in service. This is worked out only for a
    /// pod that would otherwise wait for a replacement, or for which Surge would be advised.
    pub has_no_other_node: bool,
    /// Whether Stagger lets the pod be evicted now. This starts as `Now`, and the drain controller sets it for a pod
    /// that has to wait its turn.
    pub stagger: StaggerTurn,
}

/// What is known about the pods that a PDB selects, once that PDB has refused an eviction.
#[derive(Clone, Debug, Default)]
pub enum BudgetPods {
    #[default]
    Unknown,
    /// The PDB's status says that all its pods are healthy, so they have not been read.
    AllHealthy,
    All(Vec<Arc<Pod>>),
    /// Only the pods in the phase `Pending` have been read.
    Pending(Vec<Arc<Pod>>),
}

impl BudgetPods {
    pub fn that_were_read(&self) -> &[Arc<Pod>] {
        match self {
            Self::All(pods) | Self::Pending(pods) => pods,
            Self::Unknown | Self::AllHealthy => &[],
        }
    }
}

impl PodContext {
    /// `budgets` must include every PDB that selects the pod. Any others are dropped.
    pub fn new(pod: Arc<Pod>, snapshot: &ClusterSnapshot, mut budgets: Vec<Arc<PodDisruptionBudget>>) -> Self {
        budgets.retain(|budget| budget.selects(&pod));
        Self {
            treatment: snapshot.treatment(&pod),
            budgets,
            budget_pods: BudgetPods::Unknown,
            surge: SurgeState::Unchecked,
            surge_advice: None,
            has_no_other_node: false,
            stagger: StaggerTurn::Now,
            pod,
        }
    }

    /// Applies the drain's default action to a pod whose action no label or rule has chosen. Under Surge, a pod that
    /// does not belong to a Deployment is staggered instead.
    pub fn with_default(mut self, action: DefaultAction) -> Self {
        let follows_the_default =
            self.treatment.action == PodAction::Evict && self.treatment.source == ActionSource::Default;
        self.treatment.action = match action {
            _ if !follows_the_default => self.treatment.action,
            DefaultAction::Surge if surge::replica_set(&self.pod).is_some() => PodAction::Surge,
            DefaultAction::Surge | DefaultAction::Stagger => PodAction::Stagger,
            DefaultAction::Evict => PodAction::Evict,
        };
        self
    }

    /// Whether the pod's eviction has to wait until the previous pod of its controller has been replaced. This also
    /// applies to a pod that was meant to be surged but cannot be. A pod with the action Stagger for which this is
    /// false, such as a pod that has a PDB, is simply evicted.
    pub fn is_staggered(&self) -> bool {
        let pod = &self.pod;
        let is_replaced = pod.meta.controller().is_some() && pod.daemon_set().is_none() && !pod.is_of_a_job();
        let goes_in_turn = match self.treatment.action {
            PodAction::Surge => self.surge.brings_no_replacement(),
            action => action == PodAction::Stagger,
        };
        goes_in_turn && is_replaced && pod.serves() && !pod.is_a_placeholder() && self.budgets.is_empty()
    }

    /// Whether a surge has already detached the pod from its ReplicaSet. The action Surge alone does not make this
    /// true.
    pub fn is_surged(&self) -> bool {
        surge::SurgeOrigin::of(&self.pod).is_some()
    }

    /// Returns the pod's PDB if it has exactly one.
    pub fn budget(&self) -> Option<&Arc<PodDisruptionBudget>> {
        match self.budgets.as_slice() {
            [budget] => Some(budget),
            _ => None,
        }
    }

    /// Returns the query that lists the pods for [`Self::budget_pods`], or `None` unless the pod has exactly one PDB.
    pub fn budget_query(&self) -> Option<Query> {
        Some(kinds::pods().within(&self.pod.meta.namespace).selected_by(self.budget()?.spec.selector.as_ref()?))
    }

    /// Whether the pod has to leave the node. `late_pod_rule` is `None` until the drain has finished, and then says
    /// which of the pods that are found on the node must still leave.
    pub fn must_leave(&self, late_pod_rule: Option<LatePodRule>) -> bool {
        self.treatment.must_leave(&self.pod, late_pod_rule)
    }
}
