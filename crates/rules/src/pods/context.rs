//! Gathers everything that a drain needs to know about one pod: its treatment (what to do with the pod, and in which
//! order), its PodDisruptionBudgets (PDBs), and its progress under Surge or Stagger.
//!
//! Surge starts a pod's replacement before the eviction. Stagger makes an eviction wait for the replacement of
//! another pod of the same workload.

use std::sync::Arc;

use decant_api::DefaultAction;
use decant_core::Query;

use super::{
    care::{Allowance, Care, Room, SurgeWhen},
    late_pod_rule::LatePodRule,
    snapshot::ClusterSnapshot,
    stagger::StaggerTurn,
    surge::{self, EvictionState, SurgeAdvice, SurgeOrigin, SurgeState},
    treatment::{ActionSource, PodAction, Treatment},
};
use crate::model::{Pod, PodDisruptionBudget, WorkloadName, kinds};

#[derive(Clone, Debug)]
pub struct PodContext {
    pub pod: Arc<Pod>,
    pub treatment: Treatment,
    /// The care that the treatment's action stands for, less any waits that could achieve nothing on this node.
    pub care: Care,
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
    /// What is left of the workload's allowance. This stays `Left` unless the pod [is counted](Self::is_counted).
    pub room: Room,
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
        let treatment = snapshot.treatment(&pod);
        Self {
            care: Care::of(treatment.action),
            treatment,
            room: Room::Left,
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
            DefaultAction::Auto => PodAction::Auto,
            DefaultAction::Surge if surge::replica_set(&self.pod).is_some() => PodAction::Surge,
            DefaultAction::Surge | DefaultAction::Stagger => PodAction::Stagger,
            DefaultAction::Evict => PodAction::Evict,
        };
        Self { care: Care::of(self.treatment.action), ..self }
    }

    /// Returns the pod's workload, which for a surged pod is the Deployment that it was detached from.
    pub fn workload(&self) -> Option<WorkloadName> {
        self.pod.workload()
    }

    /// Whether the pod is ready, and belongs to a workload that is meant to keep serving. The pods of Jobs and
    /// DaemonSets do not, nor does a placeholder, which has a negative priority and only reserves spare capacity.
    pub fn serves_a_workload(&self) -> bool {
        let pod = &self.pod;
        let is_replaced = pod.meta.controller().is_some() || self.is_surged();
        is_replaced && pod.serves() && pod.daemon_set().is_none() && !pod.is_of_a_job() && !pod.is_a_placeholder()
    }

    /// Whether decant has to count the available pods of this pod's workload, because no PDB does. Auto counts
    /// them even if any number may be unavailable, in order to report a workload that goes down.
    pub fn is_counted(&self) -> bool {
        let reports_downtime = self.treatment.action == PodAction::Auto && self.care.allowance == Allowance::Any;
        (self.care.allowance.is_limited() || reports_downtime)
            && self.budgets.is_empty()
            && self.serves_a_workload()
            && !self.is_surged()
    }

    /// Whether the pod is to be surged, or is surged already. A pod that turns out to be ineligible is staggered.
    pub fn needs_surge(&self, eviction: EvictionState) -> bool {
        if self.is_surged() {
            let has_to_leave = matches!(eviction, EvictionState::Wanted | EvictionState::Refused);
            return !(has_to_leave && self.care.allowance == Allowance::AnyAtOnce);
        }
        let has_no_room = match self.budgets.as_slice() {
            [] => matches!(self.room, Room::NoneAllowed | Room::UsedUp),
            [_] => eviction == EvictionState::Refused,
            // Kubernetes evicts no pod that has several PDBs, however many other pods are ready.
            _ => false,
        };
        match self.care.surge {
            SurgeWhen::Never => false,
            SurgeWhen::WithoutRoom => has_no_room && surge::replica_set(&self.pod).is_some(),
            SurgeWhen::Always => true,
        }
    }

    /// Whether the pod would be evicted with no replacement started for it, and so uses up some of the allowance that
    /// decant counts.
    pub fn is_staggered(&self) -> bool {
        self.is_counted() && (!self.needs_surge(EvictionState::Wanted) || self.surge.brings_no_replacement())
    }

    /// Whether a surge has already detached the pod from its ReplicaSet. The action Surge alone does not make this
    /// true.
    pub fn is_surged(&self) -> bool {
        SurgeOrigin::of(&self.pod).is_some()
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
