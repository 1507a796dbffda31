//! The I/O before and after an eviction plan. [`Evictor::observe`] gathers what the plan needs to know about a node's
//! pods, and [`Evictor::evict`] starts the evictions that the plan calls for.
//!
//! Some pods depend on pods elsewhere in the cluster, which are watched from here:
//!
//! - A pod that a PodDisruptionBudget (PDB) has refused waits for the PDB's other pods to become healthy.
//! - A surged pod is detached from its ReplicaSet, and waits for its replacement before it is evicted.
//! - A staggered pod waits while too many other pods of its workload are unavailable, across all nodes.
//! - A pod that the cordon does not keep off is followed until its replacement is bound to a node.
//!
//! The admitted drains are those that have been allowed to start. A "slot" is one unit of a PDB's `disruptionsAllowed`,
//! and a staggered pod has the "turn" when it may be evicted.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use decant_api::{DefaultAction, NodeDrain, Purpose, Time, names};
use decant_core::{Cached, Custom, Query, Result};
use decant_rules::{
    model::{Node, Pod, PodDisruptionBudget, WorkloadName, kinds},
    pods::{
        ActionSource, AfterTheDrain, Circumstances, EvictionAnswer, PodContext, TerminationWait, surge::EvictionState,
    },
    recovery,
};
use decant_runtime::Batcher;
use tracing::debug;

use super::{
    attempts::{Attempts, Trigger},
    budget_slots::BudgetSlots,
    budget_watches::{BudgetWatchLimit, BudgetWatches},
    counting::Demand,
    in_flight::{EvictionPath, InFlight},
    limiter::EvictionLimiter,
    node_pods::{NodePods, ObservedPods},
    plan::EvictionPlan,
    replacements::Replacements,
    send::EvictionSender,
    stagger_turns::{StaggerTurns, Taken},
    workload_watches::WorkloadWatches,
};
use crate::{
    cluster::Cluster,
    controllers::drain::{
        eviction_settings::{EvictionSettings, RemovalMethod},
        node_queue::NodeQueue,
        outages::{LeavingPod, OtherReadyPods},
        surge::{SurgeRecords, read_surge_advice},
    },
};

/// Observes and evicts pods for all the nodes of one cluster. The state for each node is in [`NodePods`].
pub struct Evictor<'a> {
    pub(super) cluster: &'a Cluster,
    path: Arc<EvictionPath>,
    slots: Arc<BudgetSlots>,
    pub(super) turns: StaggerTurns,
    budget_watch_limit: BudgetWatchLimit,
    queue: NodeQueue,
}

impl<'a> Evictor<'a> {
    pub fn new(cluster: &'a Cluster, queue: NodeQueue) -> Self {
        let (slots, turns) = (Arc::new(BudgetSlots::new(queue.clone())), StaggerTurns::new(queue.clone()));
        let (retries, sender) = (cluster.retries.clone(), EvictionSender::new(&cluster.client));
        let limiter = EvictionLimiter::default();
        let path = Arc::new(EvictionPath { retries, limiter, sender });
        Self { cluster, path, slots, turns, budget_watch_limit: BudgetWatchLimit::default(), queue }
    }

    /// Enqueues the nodes that may be waiting for this PDB, which are those with a refused pod in its namespace.
    pub fn budget_changed(&self, budget: &PodDisruptionBudget) {
        self.slots.budget_changed(&budget.meta.namespace);
    }

    /// Forgets the turns of the workloads that no drain asks about any more.
    pub fn forget_expired(&self, now: Time) {
        self.turns.forget_expired(now);
    }

    /// Starts watching the pods of `node`. The watch ends when the result is dropped.
    pub fn watch(&self, node: &Node) -> NodePods {
        let changes = Batcher::new(self.queue.clone(), node.object_ref());
        let watch = self.cluster.pods.join(&kinds::pods_on(node.name()), changes.callback());
        NodePods {
            node_uid: node.meta.uid.clone(),
            watch,
            surges: SurgeRecords::default(),
            surge_advice: HashMap::new(),
            node_name: node.name().to_owned(),
            attempts: Attempts::default(),
            in_flight: InFlight::new(self.path.clone(), changes.clone()),
            changes,
            slots: self.slots.clone(),
            with_context: HashSet::new(),
            budget_pods: BudgetWatches::default(),
            replacements: Replacements::default(),
            siblings: HashMap::new(),
            workloads: WorkloadWatches::default(),
        }
    }

    /// Reads the DaemonSet and the namespace of each new pod, which the local caches may not have yet. Otherwise a
    /// DaemonSet's pod could be evicted because its DaemonSet appeared not to exist.
    pub async fn read_context(&self, pods: &mut NodePods) -> Result<()> {
        for pod in pods.watch.all() {
            if !pods.with_context.contains(&pod.meta.uid) {
                self.cluster.read_context(&pod).await?;
                pods.with_context.insert(pod.meta.uid.clone());
            }
        }
        Ok(())
    }

    /// Reads whether Surge would help the pod, stores the answer for the next plan, and enqueues the node.
    pub async fn read_surge_advice(&self, pods: &mut NodePods, context: &PodContext) {
        pods.surge_advice.insert(context.pod.meta.uid.clone(), read_surge_advice(&self.cluster.client, context).await);
        pods.changes.enqueue();
    }

    /// Returns the node's pods as they are now, with all that the plan needs to know about each. Also starts and stops
    /// the watches of other pods that their evictions depend on.
    pub fn observe(
        &self,
        pods: &mut NodePods,
        node: &Node,
        eviction_settings: Option<&EvictionSettings>,
        admitted_drains: &[Arc<NodeDrain>],
        now: Time,
    ) -> ObservedPods {
        let on_node = pods.watch.all();
        // The more pods the node has, the longer the pause between the reconciles that their changes cause.
        pods.changes.set_size(on_node.len());
        pods.attempts.observe(&on_node, now);
        pods.attempts.refused_in_cluster = self.slots.refused_pods();
        let circumstances = Circumstances {
            default_action: eviction_settings.map_or(DefaultAction::Evict, |settings| settings.default_action),
            is_urgent: eviction_settings.is_some_and(|settings| settings.is_urgent),
            deadline: eviction_settings.and_then(|settings| settings.deadline),
            started_at: eviction_settings.and_then(|settings| settings.started_at).unwrap_or(now),
            after: fate_of_the_node(admitted_drains),
        };
        let mut contexts = self.cluster.pod_contexts(node, on_node, circumstances, now);
        self.give_back_turns(pods, &contexts);
        let is_going = |context: &&PodContext| {
            eviction_settings.is_some_and(|settings| context.must_leave(settings.late_pod_rule))
        };
        let going = || contexts.iter().filter(is_going);
        let evictions: HashMap<_, _> =
            going().map(|PodContext { pod, .. }| (pod.meta.uid.clone(), pods.attempts.wanted_eviction(pod))).collect();
        // A pod with the source `Maintenance` belongs to a Job that was sent to the drained node on purpose, so its
        // replacement is not waited for.
        let replaced = going().filter(|context| context.treatment.source != ActionSource::Maintenance);
        let replaced: Vec<_> = replaced.map(|context| context.pod.clone()).collect();

        let reported: Vec<_> = admitted_drains.iter().flat_map(|drain| drain.blockers()).collect();
        let awaited = admitted_drains.iter().flat_map(|drain| recovery::awaited_by(drain));
        let demand = Demand {
            eviction: &|context| evictions.get(&context.pod.meta.uid).copied(),
            reported: &reported,
            awaited: &awaited.map(|workload| WorkloadName::from(&workload)).collect::<Vec<_>>(),
        };
        self.count(pods, node, &mut contexts, &demand, now);
        self.observe_refusals(pods, &mut contexts, |context| {
            (demand.eviction)(context) == Some(EvictionState::Refused)
        });
        self.observe_replacements(pods, &contexts, &replaced, eviction_settings, admitted_drains, now);
        let awaited = if eviction_settings.is_some() { pods.replacements.awaited() } else { Vec::new() };
        ObservedPods { contexts, awaited, may_return: pods.replacements.that_may_return() }
    }

    /// Starts the evictions that are due, and those of refused pods whose PDB now allows a disruption for them. Cancels
    /// the unsent evictions that the plan no longer wants.
    pub fn evict(&self, pods: &mut NodePods, plan: &EvictionPlan, now: Time) {
        let NodePods { attempts, in_flight, node_name, .. } = pods;
        attempts.remember(&plan.waits);
        in_flight
            .withdraw(|pod, removal| !plan.wanted.contains(pod) || removal != plan.options_for(pod).removal, attempts);
        let given_a_slot = self.slots.wait_for_slots(node_name, &plan.seniority, &plan.refused);
        debug!(
            wanted = plan.wanted.len(),
            due = plan.due.len(),
            refused = plan.refused.len(),
            given_a_slot = given_a_slot.len(),
            "pods"
        );
        let given_a_slot = given_a_slot.into_iter().map(|context| (context, Trigger::BudgetSlot));
        for (context, trigger) in plan.due.iter().copied().chain(given_a_slot) {
            let options = plan.options_for(&context.pod.meta.uid);
            let other_ready_pods = if context.is_staggered() && options.removal == RemovalMethod::Evict {
                match self.turns.take(&context.pod, now) {
                    Taken::TooLate => continue,
                    taken => (taken == Taken::TurnOfTheLastPod).then_some(OtherReadyPods::None),
                }
            } else {
                Some(OtherReadyPods::suggested_by(context))
            };
            attempts.start(context, options, trigger, now);
            in_flight.start(context, options, trigger, LeavingPod::of(context, other_ready_pods));
        }
    }

    /// Fills in what explains a refusal by a PDB, for each pod that `is_refused`: the PDB's other pods, and the advice
    /// on Surge.
    pub fn observe_refusals(
        &self,
        pods: &mut NodePods,
        contexts: &mut [PodContext],
        is_refused: impl Fn(&PodContext) -> bool,
    ) {
        let mut earlier = std::mem::take(&mut pods.surge_advice);
        for context in &mut *contexts {
            context.surge_advice = earlier.remove(&context.pod.meta.uid);
            pods.surge_advice.extend(context.surge_advice.clone().map(|advice| (context.pod.meta.uid.clone(), advice)));
        }
        let refused = contexts.iter_mut().filter(|context| is_refused(context));
        pods.budget_pods.observe(refused, &self.cluster.pods, &self.budget_watch_limit, || pods.changes.callback());
    }

    /// Frees any turn that was taken for a pod whose eviction did not happen.
    fn give_back_turns(&self, pods: &NodePods, contexts: &[PodContext]) {
        for PodContext { pod, .. } in contexts.iter().filter(|context| !context.pod.meta.is_deleting()) {
            let may_be_evicted =
                matches!(pods.attempts.answer(pod), Some(EvictionAnswer::Accepted | EvictionAnswer::Unknown(_)));
            if !may_be_evicted && !pods.attempts.is_in_flight(pod) {
                self.turns.give_back(pod);
            }
        }
    }

    /// Updates which pods' replacements could still be bound to the node, and keeps the watches that find them. The
    /// replacements of the pods in `going` are waited for.
    fn observe_replacements(
        &self,
        pods: &mut NodePods,
        contexts: &[PodContext],
        going: &[Arc<Pod>],
        eviction_settings: Option<&EvictionSettings>,
        admitted_drains: &[Arc<NodeDrain>],
        now: Time,
    ) {
        pods.replacements.inherit(admitted_drains.iter().flat_map(|drain| drain.pods_that_may_return()), going, now);
        let mut unused = std::mem::take(&mut pods.siblings);
        // Replacements are not awaited on an unreachable node. No pod can start there, and the drain promises nothing
        // about what still runs there.
        if eviction_settings
            .is_some_and(|eviction_settings| eviction_settings.termination_wait == TerminationWait::OneSecond)
        {
            return pods.replacements.clear();
        }
        let list = |query: &Query| {
            pods.siblings
                .entry(query.clone())
                .or_insert_with(|| {
                    unused.remove(query).unwrap_or_else(|| self.cluster.pods.join(query, pods.changes.callback()))
                })
                .all_if_loaded()
        };
        let on_node: Vec<_> = contexts.iter().map(|context| context.pod.clone()).collect();
        pods.replacements.observe(&on_node, going, |pod| pods.attempts.has_returned(pod), list, now);
    }
}

/// Returns what is to become of the node after these drains. A removal takes precedence, and the annotation that lists
/// the workloads to wait for identifies a NodeRollout's drain.
fn fate_of_the_node(admitted_drains: &[Arc<NodeDrain>]) -> AfterTheDrain {
    if admitted_drains.iter().any(|drain| drain.spec.purpose == Purpose::Removal) {
        AfterTheDrain::Removed
    } else if admitted_drains.iter().any(|drain| drain.is_annotated(&[names::AWAIT_RECOVERY])) {
        AfterTheDrain::ReturnedByARollout
    } else {
        AfterTheDrain::Returned
    }
}
