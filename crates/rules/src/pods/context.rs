//! A pod together with all that bears on its drain.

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
use crate::model::{Budget, Pod, kinds};

#[derive(Clone, Debug)]
pub struct PodContext {
    pub pod: Arc<Pod>,
    pub treatment: Treatment,
    pub budgets: Vec<Arc<Budget>>,
    pub budget_pods: BudgetPods,
    pub surge: SurgeState,
    /// It is read only for a pod that Surge might get past its budget.
    pub surge_advice: Option<SurgeAdvice>,
    pub stagger: StaggerTurn,
}

/// What is known of the pods of a pod's budget, once that has refused it.
#[derive(Clone, Debug, Default)]
pub enum BudgetPods {
    #[default]
    Unknown,
    /// So its status says, and they have not been read.
    AllHealthy,
    All(Vec<Arc<Pod>>),
    /// Only those that have yet to start have been read.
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
    /// `budgets` include all that select the pod.
    pub fn new(pod: Arc<Pod>, snapshot: &ClusterSnapshot, mut budgets: Vec<Arc<Budget>>) -> Self {
        budgets.retain(|budget| budget.selects(&pod));
        Self {
            treatment: snapshot.treatment(&pod),
            budgets,
            budget_pods: BudgetPods::Unknown,
            surge: SurgeState::Unchecked,
            surge_advice: None,
            stagger: StaggerTurn::Now,
            pod,
        }
    }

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

    /// Whether it has to wait for its turn, as a pod that cannot be surged does too. Any other pod that is to be staggered
    /// is simply evicted.
    pub fn is_staggered(&self) -> bool {
        let pod = &self.pod;
        let is_replaced = pod.meta.controller().is_some() && pod.daemon_set().is_none() && !pod.is_of_a_job();
        let goes_in_turn = match self.treatment.action {
            PodAction::Surge => self.surge.brings_no_replacement(),
            action => action == PodAction::Stagger,
        };
        goes_in_turn && is_replaced && pod.serves() && !pod.is_a_placeholder() && self.budgets.is_empty()
    }

    pub fn is_surged(&self) -> bool {
        surge::SurgeOrigin::of(&self.pod).is_some()
    }

    /// Its budget, if it has exactly one.
    pub fn budget(&self) -> Option<&Arc<Budget>> {
        match self.budgets.as_slice() {
            [budget] => Some(budget),
            _ => None,
        }
    }

    /// The query for [`Self::budget_pods`].
    pub fn budget_query(&self) -> Option<Query> {
        Some(kinds::pods().within(&self.pod.meta.namespace).selected_by(self.budget()?.spec.selector.as_ref()?))
    }

    pub fn must_go(&self, late_pod_rule: Option<LatePodRule>) -> bool {
        self.treatment.must_go(&self.pod, late_pod_rule)
    }
}
