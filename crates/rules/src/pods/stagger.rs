//! Stagger evicts the pods of one controller one at a time across all nodes, as if the controller had a
//! PodDisruptionBudget with `maxUnavailable: 1`.
//!
//! A pod's turn is the point at which it may be evicted, which normally comes when the previous pod's replacement is
//! ready. A pod's siblings are all the pods of its controller.

use std::sync::Arc;

use chrono::TimeDelta;
use decant_api::{BlockerReason, LabelSelector, PodRef, Time, names};
use decant_core::Query;

use super::cause::{Cause, Urgency};
use crate::model::{Pod, kinds};

/// If a workload makes no progress for this long, its next pod is evicted anyway.
pub const LONGEST_STAGGER: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StaggerTurn {
    Now,
    /// The pod waits for this cause. The turn has to be worked out again at the given time at the latest.
    Wait(Cause, Time),
}

/// How long a pod's eviction waits for another pod of its workload that is not ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// The eviction waits for at most [`LONGEST_STAGGER`], so that the drain finishes.
    Limited,
    /// The eviction waits without a limit. Whatever created the NodeDrain found the workload healthy beforehand, and
    /// cancels the drain itself if the workload does not recover.
    UntilReady,
}

/// Returns the turn of a pod that waits without a limit for the pod `unready`. The time in the result only says when to
/// look again.
pub fn until_ready(unready: &Pod, now: Time) -> StaggerTurn {
    let (pod, node) = (unready.reference(), &unready.spec.node_name);
    let awaited = if node.is_empty() { "find a node".to_owned() } else { format!("be ready on node {node}") };
    let message = format!("the pod's workload was healthy before the drain; waiting for {pod} to {awaited}");
    StaggerTurn::Wait(Cause::new(BlockerReason::Staggered, Urgency::IfItLasts, message), now + LONGEST_STAGGER)
}

/// What Stagger remembers about the pods of one controller.
#[derive(Clone, Debug)]
pub struct Staggering {
    last: Option<LastTurn>,
    /// The number of pods that were ready and not terminating at the last call of [`Staggering::observe`].
    ready: usize,
    /// When the number of ready pods was last seen to rise.
    more_ready_at: Time,
}

/// The most recent eviction of one of the controller's pods.
#[derive(Clone, Debug)]
struct LastTurn {
    pod: PodRef,
    node: String,
    /// The number of ready pods before the eviction. The pod counts as replaced once as many other pods are ready.
    ready_before: usize,
    at: Time,
}

/// Returns a query that finds all the pods of `pod`'s controller, and possibly others. It uses common labels, because
/// reading the controller's own selector would need permission to read the controller's kind.
pub fn siblings_query(pod: &Pod) -> Query {
    const SHARED_BY_ALL: [&str; 4] = [names::POD_TEMPLATE_HASH, "app", "k8s-app", "app.kubernetes.io/name"];
    let is_of_a_deployment = pod.meta.controller().is_some_and(|owner| owner.is_apps("ReplicaSet"));
    let keys = SHARED_BY_ALL.into_iter().filter(|key| is_of_a_deployment || *key != names::POD_TEMPLATE_HASH);
    let match_labels = keys.filter_map(|key| Some((key.to_owned(), pod.meta.labels.get(key)?.to_owned()))).collect();
    kinds::pods()
        .within(&pod.meta.namespace)
        .selected_by(&LabelSelector { match_labels, match_expressions: Vec::new() })
}

impl Staggering {
    pub fn new(now: Time) -> Self {
        Self { last: None, ready: 0, more_ready_at: now }
    }

    /// Records how many of the controller's pods are ready. A rise counts as progress, which restarts the wait of
    /// [`LONGEST_STAGGER`].
    pub fn observe(&mut self, siblings: &[Arc<Pod>], now: Time) {
        let ready = siblings.iter().filter(|pod| pod.serves()).count();
        if ready > std::mem::replace(&mut self.ready, ready) {
            self.more_ready_at = now;
        }
    }

    /// Decides whether `pod` may be evicted now. `siblings` are all the pods of its controller, or `None` if they are
    /// not known. `waiting_since` is when the pod began to wait for its turn, if it has. This records nothing, so the
    /// caller has to call [`Staggering::take_turn`] before it sends the eviction.
    pub fn turn(
        &self,
        pod: &Pod,
        siblings: Option<&[Arc<Pod>]>,
        waiting_since: Option<Time>,
        patience: Patience,
        now: Time,
    ) -> StaggerTurn {
        // The pod already has the turn, so its eviction may be sent again.
        if self.last_pod().is_some_and(|last| last.uid == pod.meta.uid) {
            return StaggerTurn::Now;
        }
        // An unschedulable replacement may need the node that its predecessor left. If that is this node, waiting for
        // the replacement would never end. If it is another node, that node has to be back in service first.
        let last_left_this_node = self.last.as_ref().is_some_and(|last| last.node == pod.spec.node_name);
        let is_awaited = |other: &&Arc<Pod>| {
            other.is_bound_but_unready() || (other.unschedulable().is_some() && !last_left_this_node)
        };
        let starting = siblings.into_iter().flatten().filter(|other| other.meta.uid != pod.meta.uid).find(is_awaited);
        if let Some(starting) = starting.filter(|_| patience == Patience::UntilReady) {
            return until_ready(starting, now);
        }
        let progress_at = self.last.as_ref().map_or(self.more_ready_at, |last| last.at.max(self.more_ready_at));
        let until = progress_at.max(waiting_since.unwrap_or(now)) + LONGEST_STAGGER;
        if now >= until {
            return StaggerTurn::Now;
        }
        let awaited =
            siblings.map_or_else(|| Some("the list of its pods".to_owned()), |siblings| self.awaited(pod, siblings));
        awaited.map_or(StaggerTurn::Now, |awaited| {
            let owner = pod.meta.controller().map(ToString::to_string).unwrap_or_default();
            let message = format!(
                "{owner} has no PodDisruptionBudget, so its pods are evicted one at a time; waiting for \
                 {awaited}, or for 5 minutes with no progress"
            );
            StaggerTurn::Wait(Cause::new(BlockerReason::Staggered, Urgency::Never, message), until)
        })
    }

    /// Returns what `pod` has to wait for, as text that follows "waiting for", or `None` if it need not wait.
    fn awaited(&self, pod: &Pod, siblings: &[Arc<Pod>]) -> Option<String> {
        let others = || siblings.iter().filter(|other| other.meta.uid != pod.meta.uid && !other.is_finished());
        if let Some(unready) = others().find(|other| !other.is_ready() && !other.meta.is_deleting()) {
            return Some(format!("{} to be ready", unready.reference()));
        }
        // The watch may not show the last eviction yet, and the controller may not have made its replacement yet.
        let is_unreplaced = |last: &&LastTurn| {
            siblings.iter().filter(|other| other.serves() && other.meta.uid != last.pod.uid).count() < last.ready_before
        };
        // Another pod may be terminating because a previous leader or somebody else removed it. That pod counts as
        // replaced once a pod that was created after its deletion is ready.
        let has_no_successor = |leaving: &&Arc<Pod>| {
            let is_known = self.last_pod().is_some_and(|last| last.uid == leaving.meta.uid);
            let is_newer = |since| siblings.iter().any(|other| other.serves() && other.meta.created() >= since);
            !is_known && leaving.terminating_since().is_some_and(|since| !is_newer(since))
        };
        let last = self.last.as_ref().filter(is_unreplaced).map(|last| last.pod.clone());
        let gone = last.or_else(|| others().find(has_no_successor).map(|leaving| leaving.reference()))?;
        Some(format!("the replacement of {gone}"))
    }

    pub fn last_pod(&self) -> Option<&PodRef> {
        self.last.as_ref().map(|last| &last.pod)
    }

    /// Records that the eviction of `pod` is about to be sent. Sending the same eviction again does not count as
    /// progress.
    pub fn take_turn(&mut self, pod: &Pod, now: Time) {
        if self.last_pod().is_none_or(|last| last.uid != pod.meta.uid) {
            self.last = Some(LastTurn {
                pod: pod.reference(),
                node: pod.spec.node_name.clone(),
                ready_before: self.ready,
                at: now,
            });
        }
    }

    /// Forgets the last eviction because it was refused or withdrawn, so that another pod may be evicted.
    pub fn give_back_turn(&mut self) {
        self.last = None;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, pod, ready};

    /// Returns what pod `a` waits for at `second`, after `last`, one of three ready pods, was evicted at second 100.
    fn waits_for(last: Option<&str>, siblings: &str, waiting_since: Option<i64>, second: i64) -> Option<String> {
        waits_with(Patience::Limited, last, siblings, waiting_since, second)
    }

    fn waits_with(
        patience: Patience,
        last: Option<&str>,
        siblings: &str,
        waiting_since: Option<i64>,
        second: i64,
    ) -> Option<String> {
        let sibling = |word: &str| match word.split_once(':').unwrap_or((word, "old")) {
            (name, "old") => pod(name, json!({})),
            (name, "new") => pod(name, json!({"metadata": {"creationTimestamp": at(100)}})),
            (name, "unready") => pod(name, ready("False")),
            (name, "bound") => pod(name, json!({"spec": {"nodeName": "other"}, "status": {"conditions": []}})),
            (name, "elsewhere") => pod(name, json!({"spec": {"nodeName": "other"}})),
            (name, "pending") => {
                let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
                pod(name, json!({"status": {"phase": "Pending", "conditions": [unschedulable]}}))
            }
            (name, "failed") => pod(name, json!({"status": {"phase": "Failed", "conditions": []}})),
            (name, "leaving") => {
                pod(name, json!({"metadata": {"deletionTimestamp": at(130), "deletionGracePeriodSeconds": 30}}))
            }
            _ => panic!("unknown word {word}"),
        };
        let mut staggering = Staggering::new(at(100));
        staggering.observe(&["a", "b", "c"].map(sibling), at(100));
        last.into_iter().for_each(|last| staggering.take_turn(&sibling(last), at(100)));
        let siblings: Vec<_> = siblings.split(' ').map(sibling).collect();
        staggering.observe(&siblings, at(second));
        // An eviction that fails is sent again.
        last.into_iter().for_each(|last| staggering.take_turn(&sibling(last), at(second)));
        match staggering.turn(&sibling("a"), Some(&siblings), waiting_since.map(at), patience, at(second)) {
            StaggerTurn::Now => None,
            StaggerTurn::Wait(cause, _) => Some(cause.message),
        }
    }

    #[test]
    fn the_next_goes_when_the_replacement_is_ready() {
        for (last, siblings, second, awaited) in [
            (None, "a b c", 101, None),
            (None, "a b c d:failed", 101, None),
            (None, "a b:unready c", 101, Some("shop/b to be ready")),
            (None, "a b:leaving c", 101, Some("the replacement of shop/b")),
            (None, "a b:leaving c d:new", 101, None),
            (Some("a"), "a b c", 101, None),
            (Some("b"), "a b c", 101, Some("the replacement of shop/b")),
            (Some("b"), "a b:leaving c", 101, Some("the replacement of shop/b")),
            (Some("b"), "a c", 101, Some("the replacement of shop/b")),
            (Some("b"), "a c d:unready", 399, Some("shop/d to be ready")),
            (Some("b"), "a c d:unready", 400, None),
            (Some("b"), "a b:leaving c d:new", 101, None),
        ] {
            let message = waits_for(last, siblings, Some(100), second);
            assert_eq!(message.is_some(), awaited.is_some(), "{last:?} {siblings}");
            assert!(message.unwrap_or_default().contains(awaited.unwrap_or_default()), "{last:?} {siblings}");
        }
    }

    #[test]
    fn the_wait_for_a_healthy_workloads_replacement_runs_out_only_if_that_may_need_this_very_node() {
        for (patience, last, siblings, waits) in [
            (Patience::UntilReady, Some("b"), "a c d:bound", true),
            (Patience::UntilReady, Some("b"), "a c d:pending", false),
            (Patience::UntilReady, Some("b:elsewhere"), "a c d:pending", true),
            (Patience::UntilReady, None, "a c d:pending", true),
            (Patience::Limited, Some("b"), "a c d:bound", false),
            (Patience::Limited, Some("b:elsewhere"), "a c d:pending", false),
        ] {
            let found = waits_with(patience, last, siblings, Some(100), 9999).is_some();
            assert_eq!(found, waits, "{patience:?} {last:?} {siblings}");
        }
    }

    #[test]
    fn the_five_minutes_begin_no_sooner_than_the_pods_own_wait() {
        for (waiting_since, waits) in [(None, true), (Some(201), true), (Some(200), false)] {
            assert_eq!(waits_for(Some("b"), "a c d:unready", waiting_since, 500).is_some(), waits);
        }
    }
}
