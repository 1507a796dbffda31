//! Shares out the allowances of workloads that have no PodDisruptionBudget among the drains of all nodes. An allowance
//! is how many of a workload's pods may be unavailable, and a pod has the "turn" when it may be evicted. The rules are
//! in [`decant_rules::pods::stagger`], and this file holds the state that the reconciles of different nodes share.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use decant_api::{Time, Uid};
use decant_core::ObjectRef;
use decant_rules::{
    model::{Pod, WorkloadName},
    pods::{
        PodContext, Room,
        stagger::{LONGEST_STAGGER, Patience, StaggerTurn, Staggering},
    },
};
use parking_lot::Mutex;

use super::workload_watches::WorkloadPods;
use crate::controllers::drain::node_queue::NodeQueue;

pub struct StaggerTurns {
    workloads: Mutex<HashMap<WorkloadName, StaggeredWorkload>>,
    queue: NodeQueue,
}

struct StaggeredWorkload {
    staggering: Staggering,
    /// The pods that have been found ready for eviction, each with the grounds, which [`StaggerTurns::take`] checks
    /// again.
    may_go: HashMap<Uid, Grounds>,
    /// The pods whose turn was taken for another tool's eviction, each with the time until which that eviction may
    /// still take effect.
    lent: HashMap<Uid, Time>,
    /// The nodes that have asked for a turn. They are enqueued when a turn is given back.
    nodes: BTreeSet<String>,
    observed_at: Time,
}

impl StaggeredWorkload {
    /// Frees the turns that were lent for evictions which have not happened. `pods` are the workload's pods.
    fn end_loans(&mut self, pods: &[Arc<Pod>], now: Time) {
        for (uid, _) in self.lent.extract_if(|_, until| now >= *until) {
            if pods.iter().any(|pod| pod.meta.uid == uid && pod.serves()) {
                self.staggering.give_back_turn(&uid);
            }
        }
    }

    fn taken(&self) -> Taken {
        if self.staggering.has_no_ready_pod_left() { Taken::TurnOfTheLastPod } else { Taken::Turn }
    }
}

/// Why a pod may be evicted.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Grounds {
    /// The workload's allowance of this many pods is not used up.
    Allowance(usize),
    /// The pod has waited too long. Only one pod at a time may be evicted on these grounds.
    Overdue,
}

/// The result of asking for a pod's turn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Taken {
    /// Other pods have used up the allowance since the pod was observed.
    TooLate,
    Turn,
    /// The pod may be evicted, and is the last ready pod of its workload.
    TurnOfTheLastPod,
}

impl StaggerTurns {
    pub fn new(queue: NodeQueue) -> Self {
        Self { workloads: Mutex::default(), queue }
    }

    /// Counts the pods of one workload, and sets `room` and `stagger` in the `contexts`, which are pods of that
    /// workload on one node. This call claims nothing, which the caller does with [`StaggerTurns::take`] just before it
    /// evicts.
    pub fn observe(
        &self,
        name: &WorkloadName,
        WorkloadPods { spec, pods, .. }: &WorkloadPods,
        contexts: Vec<&mut PodContext>,
        waiting_since: impl Fn(&Pod) -> Option<Time>,
        patience: Patience,
        now: Time,
    ) {
        let mut workloads = self.workloads.lock();
        let workload = workloads.entry(name.clone()).or_insert_with(|| StaggeredWorkload {
            staggering: Staggering::new(now),
            may_go: HashMap::new(),
            lent: HashMap::new(),
            nodes: BTreeSet::new(),
            observed_at: now,
        });
        workload.observed_at = now;
        workload.end_loans(pods.as_deref().unwrap_or_default(), now);
        workload.staggering.count(pods.as_deref(), spec.as_deref(), now);
        for PodContext { pod, care, room, stagger, .. } in contexts {
            let allowance = care.allowance.pods(name, spec.as_deref());
            *room = workload.staggering.room(pod, allowance);
            *stagger = workload.staggering.turn(pod, allowance, waiting_since(pod), patience, now);
            if let (StaggerTurn::Wait(_, at), Some(loan_ends_at)) = (&mut *stagger, workload.lent.values().min()) {
                *at = (*at).min(*loan_ends_at);
            }
            workload.nodes.insert(pod.spec.node_name.clone());
            workload.may_go.remove(&pod.meta.uid);
            if *stagger == StaggerTurn::Now {
                let grounds = if *room == Room::UsedUp { Grounds::Overdue } else { Grounds::Allowance(allowance) };
                workload.may_go.insert(pod.meta.uid.clone(), grounds);
            }
        }
    }

    /// Takes the turn for `pod`, so that the workload's other pods count it as unavailable. If that is too late, the
    /// pod's node is enqueued.
    pub fn take(&self, pod: &Pod, now: Time) -> Taken {
        let mut workloads = self.workloads.lock();
        let Some(workload) = WorkloadName::of(&pod.meta).and_then(|name| workloads.get_mut(&name)) else {
            self.queue.enqueue(ObjectRef::new(&pod.spec.node_name));
            return Taken::TooLate;
        };
        let is_its_turn = workload.may_go.remove(&pod.meta.uid).is_some_and(|grounds| match grounds {
            Grounds::Allowance(pods) => workload.staggering.room(pod, pods) != Room::UsedUp,
            Grounds::Overdue => true,
        });
        if !is_its_turn {
            self.queue.enqueue(ObjectRef::new(&pod.spec.node_name));
            return Taken::TooLate;
        }
        workload.may_go.retain(|_, grounds| *grounds != Grounds::Overdue);
        // Whoever takes the turn now gives it back, so the end of an earlier loan must not free it.
        workload.lent.remove(&pod.meta.uid);
        workload.staggering.take_turn(pod, now);
        workload.taken()
    }

    /// Takes the turn for an eviction that another tool is about to make, whether or not it is the pod's turn. decant
    /// does not learn whether that eviction succeeds, so the turn is freed if the pod still serves at `until`.
    pub fn lend(&self, pod: &Pod, until: Time, now: Time) -> Taken {
        let mut workloads = self.workloads.lock();
        let Some(workload) = WorkloadName::of(&pod.meta).and_then(|name| workloads.get_mut(&name)) else {
            return Taken::Turn;
        };
        workload.lent.insert(pod.meta.uid.clone(), until);
        workload.staggering.take_turn(pod, now);
        workload.taken()
    }

    /// Frees the turn if `pod` has it. Call this for a running pod that has no eviction which could still take effect.
    pub fn give_back(&self, pod: &Pod) {
        let mut workloads = self.workloads.lock();
        let workload = WorkloadName::of(&pod.meta).and_then(|name| workloads.get_mut(&name));
        let is_lent = |workload: &StaggeredWorkload| workload.lent.contains_key(&pod.meta.uid);
        if let Some(workload) = workload.filter(|own| own.staggering.is_leaving(&pod.meta.uid) && !is_lent(own)) {
            workload.staggering.give_back_turn(&pod.meta.uid);
            workload.nodes.iter().for_each(|node| self.queue.enqueue(ObjectRef::new(node)));
        }
    }

    /// Removes from `pods` those that have been given their turn, although the watch may not show their eviction yet.
    pub fn without_leaving(&self, name: &WorkloadName, pods: &mut Vec<Arc<Pod>>, now: Time) {
        if let Some(workload) = self.workloads.lock().get_mut(name) {
            workload.end_loans(pods, now);
            pods.retain(|pod| !workload.staggering.is_leaving(&pod.meta.uid));
        }
    }

    /// Forgets the workloads that no drain asks about any more. A waiting pod is observed again within
    /// [`LONGEST_STAGGER`], so a workload that has not been observed for twice as long has no waiting pod.
    pub fn forget_expired(&self, now: Time) {
        let mut workloads = self.workloads.lock();
        workloads.retain(|_, workload| now < workload.observed_at + LONGEST_STAGGER * 2);
        workloads.shrink_to_fit();
    }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::at;
    use decant_runtime::Queue;

    use super::*;

    #[test]
    fn a_workload_is_forgotten_ten_minutes_after_it_was_last_observed() {
        let turns = StaggerTurns::new(Queue::default().handle());
        let pods = WorkloadPods { spec: None, is_deleted: false, pods: Some(Vec::new()), surged: Vec::new() };
        for (name, second) in [("early", 0), ("again", 0), ("again", 100)] {
            let name = WorkloadName { namespace: "shop".into(), kind: "Deployment".into(), name: name.into() };
            turns.observe(&name, &pods, Vec::new(), |_| None, Patience::Limited, at(second));
        }
        let remembered_at = |second| {
            turns.forget_expired(at(second));
            turns.workloads.lock().len()
        };
        assert_eq!([599, 600, 699, 700].map(remembered_at), [2, 1, 1, 0]);
        assert_eq!(turns.workloads.lock().capacity(), 0);
    }
}
