//! The I/O before and after an eviction plan. [`Evictor::observe`] gathers what the plan needs to know about a node's
//! pods, and [`Evictor::evict`] starts the evictions that the plan calls for.
//!
//! Some pods depend on pods elsewhere in the cluster, which are watched from here:
//!
//! - A pod that a PodDisruptionBudget (PDB) has refused waits for the PDB's other pods to become healthy.
//! - A surged pod is detached from its ReplicaSet, and waits for its replacement before it is evicted.
//! - Staggered pods are evicted one at a time for each controller, across all nodes.
//! - A pod that the cordon does not keep off is followed until its replacement is bound to a node.
//!
//! The admitted drains are those that have been allowed to start. A "slot" is one unit of a PDB's `disruptionsAllowed`,
//! and a staggered pod has the "turn" when it is the next of its controller that may be evicted.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use decant_api::{BlockerReason, DefaultAction, NodeDrain, Purpose, Time, names};
use decant_core::{Cached, Custom, ObjectRef, Query, Result};
use decant_rules::{
    autoscaler::{self, Autoscaler},
    model::{Node, Pod, PodDisruptionBudget, WorkloadName, kinds},
    pods::{
        ActionSource, AfterTheDrain, EvictionAnswer, PodAction, PodContext, TerminationWait,
        stagger::{self, Patience},
        surge::SurgeState,
    },
    recovery,
};
use decant_runtime::{Batcher, Watch};
use tracing::debug;

use super::{
    attempts::{Attempts, Trigger},
    budget_slots::BudgetSlots,
    budget_watches::{BudgetWatchLimit, BudgetWatches},
    in_flight::{EvictionPath, InFlight},
    limiter::EvictionLimiter,
    node_pods::{NodePods, ObservedPods},
    plan::EvictionPlan,
    replacements::Replacements,
    send::EvictionSender,
    stagger_turns::StaggerTurns,
};
use crate::{
    cluster::Cluster,
    controllers::drain::{
        eviction_settings::{EvictionSettings, RemovalMethod},
        node_queue::NodeQueue,
        surge::{SurgeRecords, read_surge_advice},
    },
};

/// Observes and evicts pods for all the nodes of one cluster. The state for each node is in [`NodePods`].
pub struct Evictor<'a> {
    cluster: &'a Cluster,
    path: Arc<EvictionPath>,
    slots: Arc<BudgetSlots>,
    turns: StaggerTurns,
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
            staggered_siblings: HashMap::new(),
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
        let default_action =
            eviction_settings.map_or(DefaultAction::Evict, |eviction_settings| eviction_settings.default_action);
        let mut contexts = self.cluster.pod_contexts(node, on_node, default_action, after(admitted_drains), now);
        self.observe_surges(pods, &mut contexts, eviction_settings, admitted_drains, now);
        let refused = contexts
            .iter_mut()
            .filter(|context| eviction_settings.is_some() && pods.attempts.is_refused_by_budget(&context.pod));
        pods.budget_pods.observe(refused, &self.cluster.pods, &self.budget_watch_limit, || pods.changes.callback());
        self.observe_staggering(pods, node, &mut contexts, eviction_settings, admitted_drains, now);
        self.observe_replacements(pods, &contexts, eviction_settings, admitted_drains, now);
        let awaited = if eviction_settings.is_some() { pods.replacements.awaited() } else { Vec::new() };
        ObservedPods { contexts, awaited, may_return: pods.replacements.that_may_return() }
    }

    /// Starts the evictions that are due, and those of refused pods whose PDB now allows a disruption for them. Cancels
    /// the unsent evictions that the plan no longer wants.
    pub fn evict(&self, pods: &mut NodePods, plan: &EvictionPlan, now: Time) {
        let NodePods { attempts, in_flight, node_name, .. } = pods;
        attempts.remember(&plan.waits);
        in_flight.withdraw(|pod, removal| !plan.wanted.contains(pod) || removal != plan.options.removal, attempts);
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
            let needs_its_turn = context.is_staggered() && plan.options.removal == RemovalMethod::Evict;
            // `take` claims the turn, so that the controller's other pods wait. If it fails, it enqueues this node.
            if needs_its_turn && !self.turns.take(&context.pod, now) {
                continue;
            }
            attempts.start(context, plan.options, trigger, now);
            in_flight.start(context, plan.options, trigger);
        }
    }

    /// Fills in the state of each pod's surge and the advice on Surge, and forgets both for the pods that no longer
    /// need them.
    fn observe_surges(
        &self,
        pods: &mut NodePods,
        contexts: &mut [PodContext],
        eviction_settings: Option<&EvictionSettings>,
        admitted_drains: &[Arc<NodeDrain>],
        now: Time,
    ) {
        let reported: Vec<_> = admitted_drains.iter().flat_map(|drain| drain.blockers()).collect();
        let is_to_surge =
            |context: &PodContext| eviction_settings.is_some() && context.treatment.action == PodAction::Surge;
        let is_surging = |context: &PodContext| context.is_surged() || is_to_surge(context);
        let nodes_show_an_autoscaler =
            LazyCell::new(|| self.cluster.nodes.all().iter().any(|node| autoscaler::shows_on(node)));
        let mut surging = HashSet::new();
        for context in contexts.iter_mut().filter(|context| is_surging(context) && !context.pod.meta.is_deleting()) {
            context.surge = pods.surges.surge_state(&context.pod, &reported, &self.cluster.namespace, now);
            if let SurgeState::Known(known) = &mut context.surge
                && known.pods.iter().any(|pod| pod.unschedulable().is_some())
                && *nodes_show_an_autoscaler
            {
                known.autoscaler = Autoscaler::Present;
            }
            surging.insert(context.pod.meta.uid.clone());
        }
        pods.surges.keep_only(|pod| surging.contains(pod));
        let mut earlier = std::mem::take(&mut pods.surge_advice);
        for context in contexts {
            context.surge_advice = earlier.remove(&context.pod.meta.uid);
            pods.surge_advice.extend(context.surge_advice.clone().map(|advice| (context.pod.meta.uid.clone(), advice)));
        }
    }

    /// Works out whether each staggered pod has the turn, and does the same for a ready pod that is being surged and
    /// has no PDB. It first frees any turn that was taken for a pod whose eviction did not happen.
    fn observe_staggering(
        &self,
        pods: &mut NodePods,
        node: &Node,
        contexts: &mut [PodContext],
        eviction_settings: Option<&EvictionSettings>,
        admitted_drains: &[Arc<NodeDrain>],
        now: Time,
    ) {
        for PodContext { pod, .. } in contexts.iter().filter(|context| !context.pod.meta.is_deleting()) {
            let may_be_evicted =
                matches!(pods.attempts.answer(pod), Some(EvictionAnswer::Accepted | EvictionAnswer::Unknown(_)));
            if !may_be_evicted && !pods.attempts.is_in_flight(pod) {
                self.turns.give_back(pod);
            }
        }
        // The watches that are still needed are moved back, and the others stop when `unused` is dropped.
        let mut unused = std::mem::take(&mut pods.staggered_siblings);
        let awaited: Vec<_> = admitted_drains
            .iter()
            .flat_map(|drain| recovery::awaited_by(drain))
            .map(|one| WorkloadName::from(&one))
            .collect();
        // For a workload whose recovery the NodeDrain's creator waits for, an eviction waits for an unready pod without
        // a time limit.
        let patience = |is_it: &dyn Fn(&WorkloadName) -> bool| {
            if awaited.iter().any(is_it) { Patience::UntilReady } else { Patience::Limited }
        };
        let must_leave =
            |context: &PodContext| eviction_settings.is_some_and(|settings| context.must_leave(settings.late_pod_rule));
        // A surged pod is paced even if no drain wants it evicted, because a surge that cannot be undone is completed.
        for context in contexts.iter_mut().filter(|context| must_leave(context) || context.is_surged()) {
            let pod = &context.pod;
            if context.is_staggered() && must_leave(context) {
                let watch = pods.staggered_siblings.entry(stagger::siblings_query(pod));
                let watch = watch.or_insert_with_key(|query| self.reuse(&mut unused, query, &pods.changes));
                let mut listed = watch.all_if_loaded().filter(|_| watch.check_current().is_ok());
                // Kubernetes marks every pod of an unreachable node as not ready, so the readiness of the pods on this
                // node is disregarded while the node is not Ready.
                for sibling in
                    listed.iter_mut().flatten().filter(|one| !node.is_ready() && one.spec.node_name == node.name())
                {
                    *sibling = sibling.presumed_ready().into();
                }
                let waiting_since = pods.attempts.blocked_since(pod, BlockerReason::Staggered);
                let patience = patience(&|awaited| WorkloadName::of(&pod.meta).as_ref() == Some(awaited));
                context.stagger = self.turns.observe(pod, listed, waiting_since, patience, now);
            } else if let SurgeState::Known(deployment) = &context.surge
                && context.budgets.is_empty()
                && pod.serves()
            {
                let name = &deployment.origin.deployment.name;
                let patience = patience(&|awaited| awaited.namespace == pod.meta.namespace && awaited.name == *name);
                context.stagger = deployment.turn(pod, patience, now);
            }
        }
    }

    /// Updates which pods' replacements could still be bound to the node, and keeps the watches that find them.
    fn observe_replacements(
        &self,
        pods: &mut NodePods,
        contexts: &[PodContext],
        eviction_settings: Option<&EvictionSettings>,
        admitted_drains: &[Arc<NodeDrain>],
        now: Time,
    ) {
        // A pod with the source `Maintenance` belongs to a Job that was sent to the drained node on purpose, so its
        // replacement is not waited for.
        let must_leave = |context: &&PodContext| {
            eviction_settings.is_some_and(|eviction_settings| context.must_leave(eviction_settings.late_pod_rule))
                && context.treatment.source != ActionSource::Maintenance
        };
        let going: Vec<_> = contexts.iter().filter(must_leave).map(|context| context.pod.clone()).collect();
        pods.replacements.inherit(admitted_drains.iter().flat_map(|drain| drain.pods_that_may_return()), &going, now);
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
                .or_insert_with(|| self.reuse(&mut unused, query, &pods.changes))
                .all_if_loaded()
        };
        let on_node: Vec<_> = contexts.iter().map(|context| context.pod.clone()).collect();
        pods.replacements.observe(&on_node, &going, |pod| pods.attempts.has_returned(pod), list, now);
    }

    /// Returns the node's watch of `query` from the `earlier` observation, or starts a watch if there was none.
    fn reuse(
        &self,
        earlier: &mut HashMap<Query, Watch<Pod>>,
        query: &Query,
        changes: &Batcher<ObjectRef<Node>>,
    ) -> Watch<Pod> {
        earlier.remove(query).unwrap_or_else(|| self.cluster.pods.join(query, changes.callback()))
    }
}

/// Returns what is to become of the node after these drains. A removal takes precedence, and the annotation that lists
/// the workloads to wait for identifies a NodeRollout's drain.
fn after(admitted_drains: &[Arc<NodeDrain>]) -> AfterTheDrain {
    if admitted_drains.iter().any(|drain| drain.spec.purpose == Purpose::Removal) {
        AfterTheDrain::Removed
    } else if admitted_drains.iter().any(|drain| drain.is_annotated(&[names::AWAIT_RECOVERY])) {
        AfterTheDrain::ReturnedByARollout
    } else {
        AfterTheDrain::Returned
    }
}
