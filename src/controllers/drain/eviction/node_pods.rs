//! Defines [`NodePods`], the watches and the eviction state that the drain controller keeps while it drains one node,
//! and the two views of that state which a decision uses.
//!
//! A surged pod is one that decant has detached from its ReplicaSet, so that its replacement starts before it is
//! evicted.
//!
//! "Slots" are the disruptions that PodDisruptionBudgets allow, which the nodes share. Surge advice says whether a
//! surge would help a pod whose eviction is refused.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use decant_api::{PodRef, Uid};
use decant_core::{Error, ObjectRef, Query};
use decant_rules::{
    history::Outcomes,
    model::{Node, Pod, WorkloadName},
    pods::{
        EvictionAnswer, PodContext,
        surge::{SurgeAdvice, SurgeOrigin},
    },
};
use decant_runtime::{Batcher, Watch};

use super::{
    attempts::Attempts,
    budget_slots::BudgetSlots,
    budget_watches::BudgetWatches,
    in_flight::InFlight,
    replacements::{AwaitedPod, Replacements},
    workload_watches::WorkloadWatches,
};
use crate::controllers::drain::{outages::Departure, surge::SurgeRecords};

/// The state of one node's pods between reconciles. Dropping it stops its watches, and takes the node's pods off the
/// wait lists for PodDisruptionBudgets.
pub struct NodePods {
    pub node_uid: Uid,
    pub watch: Watch<Pod>,
    pub surges: SurgeRecords,
    pub(super) surge_advice: HashMap<Uid, SurgeAdvice>,
    pub(super) node_name: String,
    pub(super) attempts: Attempts,
    pub(super) in_flight: InFlight,
    pub(super) slots: Arc<BudgetSlots>,
    /// Pods whose DaemonSet and namespace have been read.
    pub(super) with_context: HashSet<Uid>,
    /// Enqueues the node, in batches, when a pod changes or an eviction is answered.
    pub(super) changes: Batcher<ObjectRef<Node>>,
    pub(super) budget_pods: BudgetWatches,
    pub(super) replacements: Replacements,
    /// Watches of the pods among which the replacements tracked in `replacements` will appear.
    pub(super) siblings: HashMap<Query, Watch<Pod>>,
    pub(super) workloads: WorkloadWatches,
}

/// A summary of the watch of a node's pods, and of its evictions.
#[expect(clippy::struct_excessive_bools, reason = "they are independent of each other")]
pub struct PodWatch<'a> {
    pub is_loaded: bool,
    /// Why the watched pods may be out of date.
    pub problem: Option<Error>,
    /// A pod's DaemonSet and namespace have yet to be read.
    pub has_unread_context: bool,
    /// Whether a pod on the node is surged. This is also true until the pods have loaded, since it is not known yet.
    pub may_have_surged_pod: bool,
    pub has_evictions_in_flight: bool,
    pub attempts: &'a Attempts,
}

/// The node's pods at one instant.
#[derive(Default)]
pub struct ObservedPods {
    pub contexts: Vec<PodContext>,
    /// Pods that are gone, and whose replacements are waited for.
    pub awaited: Vec<AwaitedPod>,
    /// Pods, on the node or gone, whose replacements could be bound to the node in spite of the cordon.
    pub may_return: Vec<PodRef>,
}

impl NodePods {
    pub fn summary(&self) -> PodWatch<'_> {
        let is_surged = |pod: &Arc<Pod>| SurgeOrigin::of(pod).is_some() && !pod.meta.is_deleting();
        let pods = self.watch.all_if_loaded();
        PodWatch {
            is_loaded: pods.is_some(),
            problem: self.watch.check_current().err(),
            has_unread_context: pods.iter().flatten().any(|pod| !self.with_context.contains(&pod.meta.uid)),
            may_have_surged_pod: pods.is_none_or(|pods| pods.iter().any(is_surged)),
            has_evictions_in_flight: !self.in_flight.is_empty(),
            attempts: &self.attempts,
        }
    }

    /// Records the API server's answers to the evictions that have completed since the last call.
    pub fn collect_answers(&mut self) {
        self.in_flight.complete(&mut self.attempts);
    }

    /// Returns how each pod was removed, for the evictions and deletions that were accepted since the last call.
    pub fn take_outcomes(&mut self) -> Outcomes {
        std::mem::take(&mut self.in_flight.outcomes)
    }

    /// Returns the departures that may have left a workload with no ready pod. They are among the accepted evictions
    /// since the last call, and the `others` that decant did not cause itself.
    pub fn take_departures(&mut self, others: Vec<Departure>) -> Vec<Departure> {
        let mut departures = std::mem::take(&mut self.in_flight.departures);
        departures.extend(others);
        if !departures.is_empty() {
            let served = self.served_workloads();
            departures.retain(|departure| departure.pod.workload().is_some_and(|own| !served.contains(&own)));
        }
        departures
    }

    /// Returns the workloads that still have a ready pod on this node.
    fn served_workloads(&self) -> HashSet<WorkloadName> {
        let stays = |pod: &Arc<Pod>| pod.serves() && self.attempts.answer(pod) != Some(&EvictionAnswer::Accepted);
        self.watch.all_if_loaded().into_iter().flatten().filter(stays).filter_map(|pod| pod.workload()).collect()
    }

    /// Cancels the evictions that have not been sent yet.
    pub fn withdraw_evictions(&mut self) {
        self.in_flight.withdraw(|_, _| true, &mut self.attempts);
    }
}

impl Drop for NodePods {
    fn drop(&mut self) {
        self.slots.leave(&self.node_name);
    }
}
