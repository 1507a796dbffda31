//! A pod together with all that bears on its drain.

use std::sync::Arc;

use chrono::TimeDelta;

use super::{
    fate::{Action, Fate, OwnPod, Setting, Source, fate},
    surge::{self, Situation},
};
use crate::{
    api::{DefaultAction, NodeDrain, Purpose, Time, names},
    cluster::{
        Caches, Query,
        objects::{Budget, Labels, Node, Pod, Readiness, index},
    },
    policy::Policies,
};

#[derive(Clone, Debug)]
pub struct Subject {
    pub pod: Arc<Pod>,
    pub fate: Fate,
    pub budgets: Vec<Arc<Budget>>,
    /// All the pods of its budget, once that has refused it.
    pub budget_pods: Vec<Arc<Pod>>,
    pub surge: Situation,
}

impl Subject {
    pub fn new(pod: Arc<Pod>, node: &Node, caches: &Caches, policies: &Policies) -> Self {
        let (own_label, own_value) = names::OWN_POD;
        let is_own = pod.meta.namespace == caches.namespace && pod.meta.labels.get(own_label) == Some(own_value);
        let own_pod = is_own.then(|| {
            let movable = caches.nodes.all().iter().any(|other| other.name() != node.name() && pod.could_run_on(other));
            if movable { OwnPod::Movable } else { OwnPod::Stuck }
        });
        let namespace = caches.namespaces.get(&pod.meta.namespace);
        let rule = policies.rule_for(
            node,
            &pod,
            namespace.as_ref().map_or(&Labels::default(), |namespace| &namespace.meta.labels),
        );
        let drains = if pod.is_of_a_job() { caches.drains_of(node.name()) } else { Vec::new() };
        let holders = drains.iter().filter(|drain| drain.node_uid() == Some(&node.meta.uid));
        let drained_at = holders.filter_map(|drain| drain.completed_at()).min();
        let setting = Setting { has_daemon_set: caches.has_daemon_set(&pod), own_pod, rule, drained_at };
        let mut budgets = caches.budgets.find(index::namespace(&pod.meta.namespace));
        budgets.retain(|budget| budget.selects(&pod));
        Self { fate: fate(&pod, &setting), budgets, budget_pods: Vec::new(), surge: Situation::Unstudied, pod }
    }

    pub fn with_default(mut self, action: DefaultAction) -> Self {
        let is_open = self.fate.action == Action::Evict && self.fate.source == Source::Default;
        if is_open && action == DefaultAction::Surge && surge::replica_set(&self.pod).is_some() {
            self.fate.action = Action::Surge;
        }
        self
    }

    pub fn is_surged(&self) -> bool {
        surge::Origin::of(&self.pod).is_some()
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
        Some(Query::PODS.within(&self.pod.meta.namespace).selected_by(self.budget()?.spec.selector.as_ref()?))
    }

    /// Whether it has to go. After a drain has finished, only pods within its `cutoff` do.
    pub fn must_go(&self, cutoff: Option<Cutoff>) -> bool {
        !matches!(self.fate.action, Action::Stay(_)) && cutoff.is_none_or(|cutoff| cutoff.includes(&self.pod))
    }
}

/// Which pods a finished drain still wants gone.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cutoff {
    pub completed: Time,
    pub open_until: Option<Time>,
    /// A Job that is sent to the node has to finish before the node is removed.
    pub waits_for_jobs: bool,
}

impl Cutoff {
    /// `None` until the drain has finished.
    pub fn of(drain: &NodeDrain, node: &Node) -> Option<Self> {
        let waits_for_jobs = drain.spec.purpose == Purpose::Removal;
        Some(Self { completed: drain.completed_at()?, open_until: node.open_until(), waits_for_jobs })
    }

    /// Every pod but those that someone sent to the drained node on purpose: a debug shell, or a Job.
    pub fn includes(self, pod: &Pod) -> bool {
        // Times are whole seconds. A pod that the scheduler bound late is older than the cordon, which was at least a
        // second old at completion, so a tie is a new pod.
        let was_sent = pod.meta.created() >= self.completed && pod.gets_past_a_cordon();
        if !was_sent {
            true
        } else if pod.is_of_a_job() {
            self.waits_for_jobs
        } else {
            // Whoever named the node while its cordon was lifted took it to be in service.
            let came_in = self.open_until.is_some_and(|open| pod.meta.created() < open) && !pod.tolerates_a_cordon();
            surge::controller(pod).is_some() || came_in
        }
    }
}

/// How long a terminating pod is waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    UntilGone,
    /// After a forced deletion, which does not wait for finalizers.
    UntilStopped,
    /// On an unreachable node, where nothing will confirm the end.
    OneSecond,
}

impl Patience {
    pub fn on(node: &Node, forced: bool) -> Self {
        match node.readiness() {
            Readiness::Unreachable => Self::OneSecond,
            _ if forced => Self::UntilStopped,
            _ => Self::UntilGone,
        }
    }

    /// From when `pod` no longer holds the drain, though it still exists.
    pub fn ends(self, pod: &Pod) -> Option<Time> {
        match self {
            Self::UntilGone => None,
            Self::UntilStopped => pod.has_stopped().then(Time::default),
            Self::OneSecond => pod.terminating_since().map(|since| since + TimeDelta::seconds(1)),
        }
    }

    pub fn waits_for(self, pod: &Pod, now: Time) -> bool {
        self.ends(pod).is_none_or(|ends| now < ends)
    }
}
