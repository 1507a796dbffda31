//! Coordinates staggered evictions across all nodes. Staggered pods are evicted one at a time for each controller, such
//! as a ReplicaSet, and a pod has the "turn" when it is the next that may be evicted. The rules are in
//! [`decant_rules::pods::stagger`], and this file holds the state that the reconciles of different nodes share.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use decant_api::{Time, Uid};
use decant_core::ObjectRef;
use decant_rules::{
    model::Pod,
    pods::stagger::{LONGEST_STAGGER, Patience, StaggerTurn, Staggering},
};
use parking_lot::Mutex;

use crate::controllers::drain::node_queue::NodeQueue;

pub struct StaggerTurns {
    /// The state of each workload, by the UID of its pods' controller.
    workloads: Mutex<HashMap<Uid, StaggeredWorkload>>,
    queue: NodeQueue,
}

struct StaggeredWorkload {
    staggering: Staggering,
    /// The pods that have been found ready for eviction since a turn was last taken. The first of them to call
    /// [`StaggerTurns::take`] gets the turn.
    may_go: HashSet<Uid>,
    /// The nodes that have asked for a turn. They are enqueued when a turn is given back.
    nodes: BTreeSet<String>,
    observed_at: Time,
}

impl StaggerTurns {
    pub fn new(queue: NodeQueue) -> Self {
        Self { workloads: Mutex::default(), queue }
    }

    /// Returns whether `pod` may be evicted now or has to wait. `listed` must include all the pods of its controller,
    /// and is `None` until those are known. This call does not claim the turn, which the caller does with
    /// [`StaggerTurns::take`] just before it evicts.
    pub fn observe(
        &self,
        pod: &Pod,
        mut listed: Option<Vec<Arc<Pod>>>,
        waiting_since: Option<Time>,
        patience: Patience,
        now: Time,
    ) -> StaggerTurn {
        let Some(controller) = controller_of(pod) else { return StaggerTurn::Now };
        let mut workloads = self.workloads.lock();
        // A waiting pod is observed again within `LONGEST_STAGGER`, so a workload that has not been observed for twice
        // as long has no waiting pod and can be forgotten.
        workloads.retain(|_, workload| now < workload.observed_at + LONGEST_STAGGER * 2);
        let new = || StaggeredWorkload {
            staggering: Staggering::new(now),
            may_go: HashSet::new(),
            nodes: BTreeSet::new(),
            observed_at: now,
        };
        let workload = workloads.entry(controller.clone()).or_insert_with(new);
        if let Some(listed) = &mut listed {
            listed.retain(|other| controller_of(other) == Some(controller));
            workload.staggering.observe(listed, now);
        }
        workload.nodes.insert(pod.spec.node_name.clone());
        workload.observed_at = now;
        let turn = workload.staggering.turn(pod, listed.as_deref(), waiting_since, patience, now);
        workload.may_go.extend((turn == StaggerTurn::Now).then(|| pod.meta.uid.clone()));
        turn
    }

    /// Takes the turn for `pod`, and returns whether the pod may be evicted. Returns false, and enqueues the pod's
    /// node, if another pod has taken the turn since this pod was observed.
    pub fn take(&self, pod: &Pod, now: Time) -> bool {
        let mut workloads = self.workloads.lock();
        let Some(workload) = controller_of(pod).and_then(|controller| workloads.get_mut(controller)) else {
            return true;
        };
        let is_its_turn = workload.may_go.contains(&pod.meta.uid);
        if is_its_turn {
            workload.may_go.clear();
            workload.staggering.take_turn(pod, now);
        } else {
            self.queue.enqueue(ObjectRef::new(&pod.spec.node_name));
        }
        is_its_turn
    }

    /// Frees the turn if `pod` has it. Call this for a running pod that has no eviction which could still take effect.
    pub fn give_back(&self, pod: &Pod) {
        let mut workloads = self.workloads.lock();
        let workload = controller_of(pod).and_then(|controller| workloads.get_mut(controller));
        if let Some(workload) =
            workload.filter(|workload| workload.staggering.last_pod().is_some_and(|last| last.uid == pod.meta.uid))
        {
            workload.staggering.give_back_turn();
            workload.nodes.iter().for_each(|node| self.queue.enqueue(ObjectRef::new(node)));
        }
    }
}

fn controller_of(pod: &Pod) -> Option<&Uid> {
    pod.meta.controller().map(|owner| &owner.uid)
}
