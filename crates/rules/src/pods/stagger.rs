//! Counts the unavailable pods of a workload that has no PodDisruptionBudget, and makes an eviction wait while the
//! workload's allowance is used up. The count covers all nodes together.
//!
//! A pod's turn is the point at which it may be evicted, which normally comes when an earlier pod's replacement is
//! ready. A pod's siblings are all the pods of its workload. Surged pods are not among the siblings, so an eviction
//! never counts on a pod that is itself about to leave.

use std::{collections::HashMap, sync::Arc};

use chrono::TimeDelta;
use decant_api::{BlockerReason, LabelSelector, PodRef, Time, Uid};
use decant_core::Query;

use super::{
    care::Room,
    cause::{Cause, Urgency},
};
use crate::model::{Pod, Workload, WorkloadName, kinds};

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

/// How long an eviction is remembered after its pod has stopped serving. Until then, an older list of the siblings may
/// still be in use.
const REMEMBERED_FOR: TimeDelta = TimeDelta::minutes(1);

/// What Stagger remembers about the pods of one workload.
#[derive(Clone, Debug)]
pub struct Staggering {
    last: Option<LastTurn>,
    /// The pods that have been given their turn, and when. The watch may still show such a pod as ready.
    leaving: HashMap<Uid, Time>,
    /// The result of the last call of [`Staggering::count`], less the turns taken since. `None` if the siblings are
    /// not known.
    headcount: Option<Headcount>,
    /// When the number of unavailable pods was last seen to fall.
    recovered_at: Time,
}

#[derive(Clone, Debug)]
struct Headcount {
    /// The number of pods that are ready, and neither terminating nor about to be.
    ready: usize,
    unavailable: usize,
    /// A sibling that is not available yet, preferring one that has a node.
    starting: Option<Arc<Pod>>,
    /// When a ready sibling will have been ready for the workload's `minReadySeconds`.
    changes_at: Option<Time>,
}

/// The most recent eviction of one of the workload's pods.
#[derive(Clone, Debug)]
struct LastTurn {
    pod: PodRef,
    node: String,
    /// The number of ready pods before the eviction. The pod counts as replaced once as many other pods are ready.
    ready_before: usize,
    at: Time,
}

/// Returns a query that finds all of `pod`'s siblings, and possibly other pods. It uses the selector in the workload's
/// `spec`, or common labels if decant cannot read the workload.
pub fn siblings_query(pod: &Pod, spec: Option<&Workload>) -> Query {
    const SHARED_BY_ALL: [&str; 3] = ["app", "k8s-app", "app.kubernetes.io/name"];
    let common =
        SHARED_BY_ALL.into_iter().filter_map(|key| Some((key.to_owned(), pod.meta.labels.get(key)?.to_owned())));
    let guess = LabelSelector { match_labels: common.collect(), match_expressions: Vec::new() };
    kinds::pods().within(&pod.meta.namespace).selected_by(spec.map_or(&guess, |spec| &spec.spec.selector))
}

impl Staggering {
    pub fn new(now: Time) -> Self {
        Self { last: None, leaving: HashMap::new(), headcount: None, recovered_at: now }
    }

    /// Counts the workload's unavailable pods. `siblings` is `None` if they cannot be listed, and `spec` is `None` if
    /// the workload cannot be read. A fall in their number restarts the wait of [`LONGEST_STAGGER`].
    pub fn count(&mut self, siblings: Option<&[Arc<Pod>]>, spec: Option<&Workload>, now: Time) {
        let Some(siblings) = siblings else {
            self.headcount = None;
            return;
        };
        let still_serves = |uid: &Uid| siblings.iter().any(|pod| pod.meta.uid == *uid && pod.serves());
        self.leaving.retain(|uid, at| now < *at + REMEMBERED_FOR || still_serves(uid));
        let living = || siblings.iter().filter(|pod| !pod.meta.is_deleting() && !pod.is_finished());
        let available_at = |pod: &Pod| pod.available_at(spec, now);
        let is_available = |pod: &&Arc<Pod>| available_at(pod).is_some_and(|at| at <= now);
        let is_leaving = |pod: &&Arc<Pod>| self.leaving.contains_key(&pod.meta.uid);

        let wanted = spec.map_or_else(|| self.guess_replicas(siblings, living().count()), |spec| spec.spec.replicas);
        // Pods beyond `replicas` give no room, because their controller is about to delete them.
        let short = wanted.saturating_sub(living().filter(is_available).count());
        let headcount = Headcount {
            ready: living().filter(|pod| pod.is_ready() && !is_leaving(pod)).count(),
            unavailable: short + living().filter(is_available).filter(is_leaving).count(),
            starting: living().filter(|pod| !is_available(pod)).min_by_key(|pod| !pod.is_bound_but_unready()).cloned(),
            changes_at: living().filter_map(|pod| available_at(pod)).filter(|at| *at > now).min(),
        };
        if self.headcount.as_ref().is_some_and(|before| headcount.unavailable < before.unavailable) {
            self.recovered_at = now;
        }
        self.headcount = Some(headcount);
    }

    /// Estimates how many pods a workload wants from its `siblings`, of which `living` are neither terminating nor
    /// finished.
    fn guess_replicas(&self, siblings: &[Arc<Pod>], living: usize) -> usize {
        // A pod may be terminating because a previous leader or somebody else removed it. That pod counts as replaced
        // once a pod that was created after its deletion is ready.
        let has_no_successor = |leaving: &Arc<Pod>| {
            let is_newer = |since| siblings.iter().any(|other| other.serves() && other.meta.created() >= since);
            let is_known = self.leaving.contains_key(&leaving.meta.uid);
            !is_known && !leaving.is_finished() && leaving.terminating_since().is_some_and(|since| !is_newer(since))
        };
        // The controller may not have made the replacement of the last evicted pod yet.
        let before = self.last.as_ref().map_or(0, |last| last.ready_before);
        before.max(living + usize::from(siblings.iter().any(has_no_successor)))
    }

    /// Returns what is left of an `allowance` of this many pods, for the eviction of `pod`.
    pub fn room(&self, pod: &Pod, allowance: usize) -> Room {
        match &self.headcount {
            // The pod's eviction is already counted, and may be sent again.
            _ if self.is_leaving(&pod.meta.uid) => Room::Left,
            Some(headcount) => Room::of(headcount.unavailable, allowance),
            None if allowance == usize::MAX => Room::Left,
            None => Room::UsedUp,
        }
    }

    /// Decides whether `pod` may be evicted now, if it is not surged. `waiting_since` is when the pod began to wait for
    /// its turn, if it has. This records nothing, so the caller has to call [`Staggering::take_turn`] before it sends
    /// the eviction.
    pub fn turn(
        &self,
        pod: &Pod,
        allowance: usize,
        waiting_since: Option<Time>,
        patience: Patience,
        now: Time,
    ) -> StaggerTurn {
        if self.room(pod, allowance) != Room::UsedUp {
            return StaggerTurn::Now;
        }
        // An unschedulable replacement may need the node that its predecessor left. If that is this node, waiting for
        // the replacement would never end. If it is another node, that node has to be back in service first.
        let last_left_this_node = self.last.as_ref().is_some_and(|last| last.node == pod.spec.node_name);
        let is_awaited = |other: &&Arc<Pod>| {
            other.is_bound_but_unready() || (other.unschedulable().is_some() && !last_left_this_node)
        };
        let starting = self.headcount.as_ref().and_then(|headcount| headcount.starting.as_ref());
        if let Some(starting) = starting.filter(is_awaited).filter(|_| patience == Patience::UntilReady) {
            return until_ready(starting, now);
        }
        let progress_at = self.last.as_ref().map_or(self.recovered_at, |last| last.at.max(self.recovered_at));
        let until = progress_at.max(waiting_since.unwrap_or(now)) + LONGEST_STAGGER;
        if now >= until {
            return StaggerTurn::Now;
        }
        let awaited = match (&self.headcount, starting, &self.last) {
            (None, ..) => "the list of its pods".to_owned(),
            (_, Some(starting), _) => format!("{} to be ready", starting.reference()),
            (_, None, Some(last)) => format!("the replacement of {}", last.pod),
            (_, None, None) => "its missing pods".to_owned(),
        };
        let workload = WorkloadName::of(&pod.meta).map(|own| format!("{} {}", own.kind, own.name)).unwrap_or_default();
        let pace = if allowance > 1 { allowance.to_string() } else { "one".to_owned() };
        let message = format!(
            "{workload} has no PodDisruptionBudget, so its pods are evicted {pace} at a time; waiting for {awaited}, or \
             for 5 minutes with no progress"
        );
        let changes_at = self.headcount.as_ref().and_then(|headcount| headcount.changes_at);
        StaggerTurn::Wait(
            Cause::new(BlockerReason::Staggered, Urgency::Never, message),
            changes_at.map_or(until, |at| at.min(until)),
        )
    }

    pub fn is_leaving(&self, pod: &Uid) -> bool {
        self.leaving.contains_key(pod)
    }

    /// Whether the workload is known to have no ready pod besides those that have been given their turn.
    pub fn has_no_ready_pod_left(&self) -> bool {
        self.headcount.as_ref().is_some_and(|headcount| headcount.ready == 0)
    }

    /// Records that the eviction of `pod` is about to be sent. Sending the same eviction again does not count as
    /// progress.
    pub fn take_turn(&mut self, pod: &Pod, now: Time) {
        if self.is_leaving(&pod.meta.uid) {
            return;
        }
        self.leaving.insert(pod.meta.uid.clone(), now);
        let ready_before = self.headcount.as_ref().map_or(0, |headcount| headcount.ready);
        self.last = Some(LastTurn { pod: pod.reference(), node: pod.spec.node_name.clone(), ready_before, at: now });
        if let Some(headcount) = &mut self.headcount {
            (headcount.ready, headcount.unavailable) = (ready_before.saturating_sub(1), headcount.unavailable + 1);
        }
    }

    /// Forgets the eviction of `pod` because it was refused or withdrawn, so that another pod may be evicted after the
    /// next count.
    pub fn give_back_turn(&mut self, pod: &Uid) {
        self.leaving.remove(pod);
        self.last.take_if(|last| last.pod.uid == *pod);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, object, pod, ready};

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
        staggering.count(Some(&["a", "b", "c"].map(sibling)), None, at(100));
        last.into_iter().for_each(|last| staggering.take_turn(&sibling(last), at(100)));
        let siblings: Vec<_> = siblings.split(' ').map(sibling).collect();
        staggering.count(Some(&siblings), None, at(second));
        // An eviction that fails is sent again.
        let is_still_there = |last: &&str| siblings.iter().any(|pod| pod.meta.name == *last && pod.serves());
        last.into_iter().filter(is_still_there).for_each(|last| staggering.take_turn(&sibling(last), at(second)));
        match staggering.turn(&sibling("a"), 1, waiting_since.map(at), patience, at(second)) {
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
            (None, "a b:leaving c", 101, Some("its missing pods")),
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
    fn as_many_pods_get_their_turn_as_leave_the_allowance_intact() {
        // The pods have been ready since second 0.
        for (replicas, ready, min_ready_seconds, allowance, expected) in [
            (8, 8, 0, 2, 2),
            (8, 7, 0, 2, 1),
            (8, 5, 0, 2, 0),
            (4, 8, 0, 1, 1),
            (3, 3, 0, 0, 1),
            (3, 2, 0, 0, 0),
            (8, 8, 11, 2, 0),
            (8, 8, 10, 2, 2),
            (8, 3, 0, usize::MAX, 3),
        ] {
            let spec = json!({"spec": {"replicas": replicas, "minReadySeconds": min_ready_seconds}});
            let spec: Workload = object("web", json!({}), spec);
            let pods: Vec<_> = (0..ready).map(|n| pod(&n.to_string(), json!({}))).collect();
            for counts_again in [false, true] {
                let mut staggering = Staggering::new(at(10));
                staggering.count(Some(&pods), Some(&spec), at(10));
                let mut evicted = 0;
                for pod in &pods {
                    if staggering.turn(pod, allowance, None, Patience::Limited, at(10)) == StaggerTurn::Now {
                        staggering.take_turn(pod, at(10));
                        evicted += 1;
                    }
                    if counts_again {
                        staggering.count(Some(&pods), Some(&spec), at(10));
                    }
                }
                assert_eq!(evicted, expected, "{ready} of {replicas} ready, {allowance} allowed");
                assert_eq!(staggering.has_no_ready_pod_left(), evicted == ready);
            }
        }
    }

    #[test]
    fn the_five_minutes_begin_no_sooner_than_the_pods_own_wait() {
        for (waiting_since, waits) in [(None, true), (Some(201), true), (Some(200), false)] {
            assert_eq!(waits_for(Some("b"), "a c d:unready", waiting_since, 500).is_some(), waits);
        }
    }
}
