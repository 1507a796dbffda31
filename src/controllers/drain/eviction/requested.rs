//! Counts workloads for the evictions that other tools request, which assist allows or refuses. These evictions share
//! each workload's allowance, which is how many of its pods may be unavailable, with decant's own drains.

use decant_api::{Blocker, DefaultAction, Time};
use decant_rules::{
    assist,
    model::{Node, Pod},
    pods::{AfterTheDrain, Cause, Circumstances, PodContext, Room, surge::EvictionState},
};

use super::{attempts::Waits, counting::Demand, evictor::Evictor, node_pods::NodePods, stagger_turns::Taken};
use crate::controllers::drain::outages::{LeavingPod, OtherReadyPods};

/// What another tool asks of one node.
pub struct Requested<'a> {
    pub includes: &'a dyn Fn(&Pod) -> bool,
    pub started_at: Time,
    /// The stored blockers, which say when each wait began.
    pub reported: &'a [Blocker],
}

/// Whether a requested eviction may go ahead.
pub enum Passage {
    /// Another pod has just used up the allowance, and the node has been enqueued.
    TooLate,
    Granted {
        /// The pod, if its workload may have no other ready pod.
        last_ready_pod: Option<LeavingPod>,
    },
}

impl Evictor<'_> {
    /// Returns the node's pods with all that [`assist::judge`] needs to know, and starts the watches that this takes.
    pub fn observe_requested(
        &self,
        pods: &mut NodePods,
        node: &Node,
        requested: &Requested,
        now: Time,
    ) -> Vec<PodContext> {
        let on_node = pods.watch.all();
        pods.changes.set_size(on_node.len());
        pods.collect_answers();
        pods.attempts.observe(&on_node, now);
        let circumstances = Circumstances {
            default_action: DefaultAction::Auto,
            is_urgent: false,
            deadline: None,
            started_at: requested.started_at,
            after: AfterTheDrain::Returned,
        };
        let mut contexts = self.cluster.pod_contexts(node, on_node, circumstances, now);
        let eviction =
            |context: &PodContext| (requested.includes)(&context.pod).then(|| assist::eviction_state(context));
        let demand = Demand { eviction: &eviction, reported: &Vec::from_iter(requested.reported), awaited: &[] };
        self.count(pods, node, &mut contexts, &demand, now);
        self.observe_refusals(pods, &mut contexts, |context| eviction(context) == Some(EvictionState::Refused));
        contexts
    }

    /// Counts the pod as unavailable, because its eviction is about to be allowed. If the pod is still running at
    /// `until`, the eviction has failed. An eviction that `is_overdue` goes ahead even if the allowance is used up,
    /// and so does one whose workload has not been counted.
    pub fn grant_passage(&self, context: &PodContext, is_overdue: bool, until: Time, now: Time) -> Passage {
        let pod = &context.pod;
        let needs_a_turn = context.is_staggered() && !is_overdue && context.room != Room::Uncounted;
        if needs_a_turn && self.turns.take(pod, now) == Taken::TooLate {
            return Passage::TooLate;
        }
        let other_ready_pods = if context.is_counted() {
            (self.turns.lend(pod, until, now) == Taken::TurnOfTheLastPod).then_some(OtherReadyPods::None)
        } else {
            Some(OtherReadyPods::suggested_by(context))
        };
        Passage::Granted { last_ready_pod: LeavingPod::of(context, other_ready_pods) }
    }
}

impl NodePods {
    /// Whether the pod's workload has to be counted, and cannot be.
    pub fn cannot_count(&self, context: &PodContext) -> bool {
        context.is_counted() && context.workload().is_some_and(|name| self.workloads.is_failing(&name))
    }

    /// Turns `cause` into a blocker, and remembers since when the pod has had that cause.
    pub fn blocker(&mut self, pod: &Pod, cause: Cause, reported: &[Blocker], now: Time) -> Blocker {
        let same = reported.iter().find(|old| old.pod.uid == pod.meta.uid && old.reason == cause.reason);
        let blocked = self.attempts.blocked(pod, &cause, same.map(|old| old.since), now);
        let since = blocked.since;
        self.attempts.remember(&Waits { stalled_since: None, blocked: vec![(pod.meta.uid.clone(), blocked)] });
        cause.into_blocker(pod, since, now)
    }
}
