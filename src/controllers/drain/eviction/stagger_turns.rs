//! Whose turn it is among each controller's staggered pods, across all nodes.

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
    /// By the controller's UID.
    workloads: Mutex<HashMap<Uid, StaggeredWorkload>>,
    queue: NodeQueue,
}

struct StaggeredWorkload {
    staggering: Staggering,
    /// The pods that have been told, since a turn was last taken, that they may go.
    may_go: HashSet<Uid>,
    /// The nodes that have asked for a turn.
    nodes: BTreeSet<String>,
    observed_at: Time,
}

impl StaggerTurns {
    pub fn new(queue: NodeQueue) -> Self {
        Self { workloads: Mutex::default(), queue }
    }

    /// `listed` include all the pods of its controller, once they are known.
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
        // A pod that waits is observed again within the longest wait.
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

    /// Returns whether `pod` may be evicted. Another pod may have taken the turn since it was observed.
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

    /// For a running pod with no eviction that may still take effect.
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
