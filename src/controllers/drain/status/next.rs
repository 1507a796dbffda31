//! Computes the next status of a NodeDrain from its stored status and the [`DrainState`] that a decision has found. The
//! phases, and the reasons and messages of the conditions `Cordoned` and `Drained`, are set here. This file does no
//! I/O, and [`super::writer`] decides when the result is written.
//!
//! A "blocker" is an entry in the status for a pod that keeps the drain from finishing, with the cause and the remedy.
//!
//! A drain is "admitted" once decant has allowed it to start. A deleted drain is "released" when decant undoes its
//! changes to the Node and removes its finalizer.

use std::sync::Arc;

use chrono::SubsecRound;
use decant_api::{
    ConditionType, DrainPhase, NodeDrain, NodeDrainStatus, OnTimeout, PodCounts, Reason, RecordedPod, Time, Uid,
};
use decant_core::{Error, Result, stamp, text};
use decant_rules::{
    pods::{LatePodRule, blocker},
    policy::Wait,
};

use crate::controllers::drain::{
    eviction::Progress,
    eviction_settings::{DrainMode, mode},
};

const CORDONED: &str = "the node takes no new pods";

/// Returns the message of the drain's `Cordoned` condition if it says more than that the node is cordoned, and the
/// `Drained` condition does not have the same message.
pub fn remark_on_the_cordon(drain: &NodeDrain) -> Option<&str> {
    let cordoned = drain.status.as_ref()?.conditions.get(ConditionType::Cordoned)?;
    let is_said_in_drained = drain.drained().is_some_and(|drained| drained.message == cordoned.message);
    (cordoned.message != CORDONED && !is_said_in_drained).then_some(&cordoned.message)
}

/// A status to write, with the information that the writer needs to time the write and its events.
pub struct StatusUpdate {
    pub drain: Arc<NodeDrain>,
    pub status: NodeDrainStatus,
    /// The pods that the drain is still waiting for.
    pub remaining: Vec<RecordedPod>,
    /// The drain waits only for things that it is meant to wait for, such as a pod that runs to completion, so its
    /// slowness is no cause for a warning.
    pub is_intended_wait: bool,
    /// Something keeps lifting the cordon.
    pub is_contested: bool,
}

impl StatusUpdate {
    pub fn new(drain: &Arc<NodeDrain>, state: &DrainState, now: Time) -> Self {
        let status = next(drain, state, now);
        Self { drain: drain.clone(), status, remaining: Vec::new(), is_intended_wait: false, is_contested: false }
    }
}

/// The state of a drain, as a decision has found it.
pub enum DrainState<'a> {
    /// The Node exists and has this UID.
    NodeFound(&'a Uid),
    /// A read from the API server has shown that the drain's Node does not exist.
    NoNode,
    /// The drain cannot start yet, for this reason.
    Waiting(&'a Wait),
    /// The drain has just been admitted, and the Node has not been changed for it yet.
    Admitted,
    /// The drain's admission is stored, and decant is cordoning or draining the node, or has done so.
    Started(StartedState<'a>),
    /// The drain is deleted, and its release waits for a surged pod, which is one that decant detached from its
    /// ReplicaSet.
    Releasing(&'a Progress),
}

/// The state of an admitted drain and its node.
pub struct StartedState<'a> {
    /// The node is out of service and has this drain's kind of cordon, and nothing keeps lifting that cordon.
    pub cordoned: bool,
    /// How far the evictions have got, or the error that prevents them.
    pub progress: Result<&'a Progress, &'a Error>,
    /// The `evictionDelay` that has to pass before the drain's first eviction, while it is still running.
    pub delay: Option<decant_api::Duration>,
    /// How many different pods the drain has had to wait for so far, including those that are gone.
    pub counted: usize,
    /// For a finished drain, the rule for which pods it still wants evicted.
    pub late_pod_rule: Option<LatePodRule>,
    /// One of the node's drains has `onTimeout: DeletePods`, and has timed out.
    pub wants_force: bool,
    pub completion: &'a Completion,
    /// The message about a taint, label or annotation, other than the cordon, that something keeps removing or
    /// refusing.
    pub contest: Option<&'a str>,
}

/// Whether a drain may be reported as finished.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Completion {
    NotYet,
    /// The node is empty, but the rest of the control plane cannot spare it.
    Withheld(Wait),
    /// Reads from the API server have shown that no pod remains to be evicted.
    Confirmed,
}

fn next(drain: &NodeDrain, state: &DrainState, now: Time) -> NodeDrainStatus {
    let mut draft = Draft { drain, status: drain.status.clone().unwrap_or_default(), now };
    let node = &drain.spec.node_name;
    draft.status.node_uid = drain.node_uid().cloned();
    draft.status.awaited_node = match state {
        DrainState::Waiting(wait) => wait.awaited_node.clone(),
        DrainState::Started(StartedState { completion: Completion::Withheld(wait), .. }) => wait.awaited_node.clone(),
        _ => None,
    };
    draft.status.suggestion = if let DrainState::Waiting(wait) = state { wait.suggestion } else { None };
    match state {
        DrainState::NodeFound(uid) => {
            draft.status.node_uid = Some((*uid).clone());
            draft.status.phase = Some(DrainPhase::Queued);
            draft.status.conditions.0.clear();
        }
        DrainState::NoNode if drain.is_finished() => {}
        DrainState::NoNode if drain.node_uid().is_some() => {
            let message = format!("node {node} was deleted, or replaced by another node of the same name");
            draft.set(ConditionType::Cordoned, false, Reason::NodeGone, &message);
            draft.finish(Reason::NodeGone, &message);
        }
        DrainState::NoNode => {
            draft.queue(Reason::NodeNotFound, &format!("there is no node {node}; check spec.nodeName"));
        }
        DrainState::Waiting(wait) => draft.queue(wait.reason, &wait.message),
        DrainState::Admitted => {
            draft.status.phase.get_or_insert(DrainPhase::Queued);
            draft.status.admitted_at = Some(now.trunc_subsecs(0));
        }
        DrainState::Started(held) => draft.hold(held),
        DrainState::Releasing(progress) => {
            draft.status.blockers = progress.blockers.iter().take(blocker::MOST_LISTED).cloned().collect();
        }
    }
    // `observe` sets the `observedGeneration` of the conditions.
    draft.status.conditions.observe(drain.metadata.generation);
    draft.status
}

struct Draft<'a> {
    drain: &'a NodeDrain,
    status: NodeDrainStatus,
    now: Time,
}

impl Draft<'_> {
    fn set(&mut self, r#type: ConditionType, holds: bool, reason: Reason, message: &str) {
        self.status.conditions.set(r#type, holds, reason, message, self.now);
    }

    fn unfinished(&mut self, phase: DrainPhase, reason: Reason, message: &str) {
        self.status.phase = Some(phase);
        self.set(ConditionType::Drained, false, reason, message);
    }

    fn queue(&mut self, reason: Reason, message: &str) {
        self.set(ConditionType::Cordoned, false, reason, message);
        self.unfinished(DrainPhase::Queued, reason, message);
    }

    fn finish(&mut self, reason: Reason, message: &str) {
        self.status.phase = Some(DrainPhase::Drained);
        self.status.completed_at = Some(self.now.trunc_subsecs(0));
        self.status.blockers.clear();
        self.status.pods_that_may_return.clear();
        if let Some(pods) = &mut self.status.pods {
            pods.remaining = 0;
        }
        self.set(ConditionType::Drained, true, reason, message);
    }

    /// Sets the phase and the conditions of an admitted drain, whose node decant is cordoning or has cordoned.
    fn hold(&mut self, held: &StartedState) {
        let mode = mode(self.drain, self.now);
        if held.cordoned {
            let message = held.contest.map_or(CORDONED.to_owned(), |contest| format!("{CORDONED}, but {contest}"));
            self.set(ConditionType::Cordoned, true, Reason::Cordoned, &message);
        }
        match (mode, held.progress) {
            (_, Err(error)) if !held.cordoned => self.fail(&format!("cannot cordon the node: {error}"), false),
            (DrainMode::CordonOnly, _) => {
                (self.status.started_at, self.status.pods) = (None, None);
                self.status.blockers.clear();
                self.unfinished(
                    DrainPhase::Cordoned,
                    Reason::CordonOnly,
                    "the target is Cordoned, so nothing is evicted",
                );
            }
            // Another drain is deleting the remaining pods, so this drain will finish too although it gave up.
            (DrainMode::GaveUp, Ok(progress)) if held.wants_force => self.evict(progress, held),
            (DrainMode::GaveUp, _) => {
                let message = format!(
                    "gave up after {}, and kept the cordon; raise the timeout to go on, or cancel the drain. {}",
                    self.drain.spec.timeout,
                    blocker::summary(&self.status.blockers),
                );
                self.unfinished(DrainPhase::GaveUp, Reason::GaveUp, message.trim_end());
            }
            // An error does not take back `Drained`. A finished drain only keeps counting the pods that arrive later.
            (DrainMode::Finished, Err(_)) => {}
            (DrainMode::Finished, Ok(progress)) => self.count(progress, held),
            (DrainMode::Evicting, Err(error)) => self.fail(&error.to_string(), true),
            (DrainMode::Evicting, Ok(progress)) => match held.delay {
                Some(delay) => {
                    let message = format!("waiting out an evictionDelay of {delay} before the first eviction");
                    self.unfinished(DrainPhase::Cordoned, Reason::Draining, &message);
                }
                None => self.evict(progress, held),
            },
        }
    }

    /// Reports an error in the `Drained` condition unless the drain has finished, and in the `Cordoned` condition if
    /// the node is not cordoned.
    fn fail(&mut self, cause: &str, cordoned: bool) {
        let message = format!("{cause}; decant keeps retrying");
        if !cordoned {
            self.set(ConditionType::Cordoned, false, Reason::DrainError, &message);
        }
        if !self.drain.is_finished() {
            let before_evicting = if cordoned { DrainPhase::Cordoned } else { DrainPhase::Queued };
            let phase = if self.status.started_at.is_some() { DrainPhase::Draining } else { before_evicting };
            self.unfinished(phase, Reason::DrainError, &message);
        }
    }

    /// Updates the counts of pods, the blockers, and the pods whose replacements could be bound to the node.
    fn count(&mut self, progress: &Progress, held: &StartedState) {
        let remaining = progress.remaining_for(held.late_pod_rule);
        let counted = if self.drain.is_finished() { held.counted } else { held.counted.max(progress.unconfirmed) };
        let number = |n: usize| i32::try_from(n).unwrap_or(i32::MAX);
        // The count in memory is lost at a restart, so the total never goes below the one in the stored status.
        let total = number(counted.max(remaining.len())).max(self.status.pods.unwrap_or_default().total);
        self.status.pods = Some(PodCounts { total, remaining: number(remaining.len()) });
        let own = progress.blockers.iter().filter(|blocker| remaining.contains(&&blocker.pod.uid));
        self.status.blockers = own.take(blocker::MOST_LISTED).cloned().collect();
        self.status.pods_that_may_return.clone_from(&progress.may_return);
    }

    /// Reports the progress of the evictions, and finishes the drain once the node is confirmed to be empty.
    fn evict(&mut self, progress: &Progress, held: &StartedState) {
        let (spec, second) = (&self.drain.spec, self.now.trunc_subsecs(0));
        self.status.started_at.get_or_insert(second);
        self.count(progress, held);
        if *held.completion == Completion::Confirmed {
            // The second value counts the terminating pods that are no longer waited for on an unreachable node.
            return match (self.status.forced_at, progress.unconfirmed) {
                (Some(_), 0) if spec.deadline.is_some() && !held.wants_force => {
                    self.finish(Reason::Forced, "pods whose eviction was refused were deleted for the deadline");
                }
                (Some(_), 0) => self.finish(Reason::Forced, "pods were deleted after a timeout"),
                (None, 0) => self.finish(Reason::Drained, "every pod that had to be evicted is gone"),
                (_, pods) => {
                    let message = format!(
                        "the node is unreachable, so the termination of {} is unconfirmed",
                        text::count(pods, "pod")
                    );
                    self.finish(Reason::Unreachable, &message);
                }
            };
        }
        // Storing `forcedAt` is what allows a later reconcile to delete the pods.
        if (held.wants_force && !progress.remaining.is_empty()) || progress.needs_deletions {
            self.status.forced_at.get_or_insert(second);
        }
        let summary = match held.completion {
            Completion::Withheld(wait) => format!("its pods are gone, but {}", wait.message),
            _ if !progress.blockers.is_empty() => blocker::summary(&progress.blockers),
            _ if progress.remaining.is_empty() => "checking that the node is empty".to_owned(),
            _ => format!("evicting {}", text::list(progress.remaining.iter().map(|pod| pod.reference()), 3)),
        };
        let waits_on_purpose = spec.on_timeout == OnTimeout::Wait && progress.is_intended_wait();
        let has_timed_out = self.drain.is_overdue(self.now) && (held.wants_force || !waits_on_purpose);
        let (reason, message) = if has_timed_out {
            let now_what = if held.wants_force { "deleting what is left" } else { "still trying" };
            (Reason::TimedOut, format!("not drained within {}; {now_what}. {summary}", spec.timeout))
        } else if let Completion::Withheld(wait) = held.completion {
            (wait.reason, summary)
        } else if progress.blockers.iter().any(|blocker| blocker.needs_action) {
            (Reason::Blocked, summary)
        } else {
            (Reason::Draining, summary)
        };
        self.unfinished(DrainPhase::Draining, reason, message.trim_end());
    }
}

/// Whether `new` differs from `old` only in the progress of the evictions. The write of such a change may be delayed
/// for a moment, to combine it with later changes.
pub fn is_only_progress(old: &NodeDrainStatus, new: &NodeDrainStatus) -> bool {
    // The headline is the status without the details of progress. `Blocked` counts as `Draining`, so that a change
    // between the two may be delayed too.
    let headline = |status: &NodeDrainStatus| {
        let mut headline =
            NodeDrainStatus { pods: None, blockers: Vec::new(), pods_that_may_return: Vec::new(), ..status.clone() };
        for condition in &mut headline.conditions.0 {
            if matches!(condition.known_reason(), Some(Reason::Draining | Reason::Blocked | Reason::TimedOut)) {
                condition.message.clear();
            }
            if condition.known_reason() == Some(Reason::Blocked) {
                condition.reason = Reason::Draining.to_string();
            }
        }
        headline
    };
    // Two changes must be written at once. No eviction is sent until the status shows remaining pods, and the next
    // leader has to know which pods may come back to the node.
    let has_work = |status: &NodeDrainStatus| status.pods.is_some_and(|pods| pods.remaining > 0);
    let records_more = (has_work(new) && !has_work(old))
        || new.pods_that_may_return.iter().any(|pod| !old.pods_that_may_return.contains(pod));
    !records_more && headline(old) == headline(new)
}

/// Describes the remaining pods and what blocks them, for the message of an event.
pub fn what_is_left(status: &NodeDrainStatus) -> String {
    let remaining = status.pods.unwrap_or_default().remaining.try_into().unwrap_or_default();
    let since = status.started_at.map(stamp).unwrap_or_default();
    format!("{} left since {since}. {}", text::count(remaining, "pod"), blocker::summary(&status.blockers))
        .trim_end()
        .to_owned()
}

#[cfg(test)]
mod tests {
    use decant_api::BlockerReason;
    use decant_rules::{
        fixtures::{at, condition, drain, pod},
        pods::{Cause, Urgency},
    };
    use serde_json::{Value, json};

    use super::*;

    fn progress(pods: usize, urgency: Option<Urgency>) -> Progress {
        let pods: Vec<_> = (0..pods).map(|n| pod(&format!("p{n}"), json!({}))).collect();
        let blocker = |pod, urgency| Cause::new(BlockerReason::Error, urgency, "no").into_blocker(pod, at(0), at(0));
        Progress {
            remaining: pods.clone(),
            blockers: pods.iter().filter_map(|pod| Some(blocker(pod, urgency?))).collect(),
            ..Progress::default()
        }
    }

    fn held(fields: &Value, progress: &Progress, confirmed: bool) -> NodeDrainStatus {
        let held = StartedState {
            cordoned: true,
            progress: Ok(progress),
            delay: None,
            counted: 0,
            late_pod_rule: None,
            wants_force: false,
            contest: None,
            completion: if confirmed { &Completion::Confirmed } else { &Completion::NotYet },
        };
        next(&drain("d", fields.clone()), &DrainState::Started(held), at(100))
    }

    fn drained(status: &NodeDrainStatus) -> (bool, Reason) {
        (status.conditions.is_true(ConditionType::Drained), status.conditions.reason(ConditionType::Drained).unwrap())
    }

    #[test]
    fn only_a_fresh_read_finishes_a_drain() {
        let overdue =
            |on_timeout| json!({"spec": {"timeout": "1m", "onTimeout": on_timeout}, "status": {"startedAt": at(0)}});
        let unconfirmed = Progress { unconfirmed: 1, ..Progress::default() };
        let finished = json!({"status": {"completedAt": at(5), "conditions": [condition("Drained", true, "Drained")]}});
        for (fields, progress, confirmed, expected) in [
            (json!({}), progress(0, None), false, (false, Reason::Draining)),
            (json!({}), progress(1, Some(Urgency::Never)), false, (false, Reason::Draining)),
            (json!({}), progress(1, Some(Urgency::Now)), false, (false, Reason::Blocked)),
            (json!({}), progress(0, None), true, (true, Reason::Drained)),
            (json!({}), unconfirmed.clone(), true, (true, Reason::Unreachable)),
            (json!({"status": {"forcedAt": at(0)}}), progress(0, None), true, (true, Reason::Forced)),
            (json!({"status": {"forcedAt": at(0)}}), unconfirmed, true, (true, Reason::Unreachable)),
            (json!({"spec": {"target": "Cordoned"}}), progress(0, None), true, (false, Reason::CordonOnly)),
            (overdue("Wait"), progress(1, Some(Urgency::Now)), false, (false, Reason::TimedOut)),
            (overdue("Wait"), progress(0, None), true, (true, Reason::Drained)),
            (overdue("GiveUp"), progress(0, None), true, (false, Reason::GaveUp)),
            (finished, progress(1, Some(Urgency::Now)), false, (true, Reason::Drained)),
        ] {
            assert_eq!(drained(&held(&fields, &progress, confirmed)), expected, "{fields}");
        }
    }

    #[test]
    fn waiting_for_a_pod_to_complete_is_no_timeout_unless_the_timeout_was_to_end_it() {
        let mut waiting = progress(1, Some(Urgency::Never));
        waiting.blockers[0].reason = BlockerReason::WaitingForCompletion;
        let mut mixed = waiting.clone();
        mixed.remaining.push(pod("slow", json!({})));
        for (on_timeout, progress, reason) in [
            ("Wait", &waiting, Reason::Draining),
            ("Wait", &mixed, Reason::TimedOut),
            ("DeletePods", &waiting, Reason::TimedOut),
        ] {
            let fields = json!({"spec": {"timeout": "1m", "onTimeout": on_timeout}, "status": {"startedAt": at(0)}});
            assert_eq!(drained(&held(&fields, progress, false)), (false, reason));
        }
    }

    #[test]
    fn a_node_that_was_never_seen_is_not_gone() {
        let status = |fields| next(&drain("d", fields), &DrainState::NoNode, at(0));
        assert_eq!(drained(&status(json!({"spec": {"nodeUID": null}}))), (false, Reason::NodeNotFound));
        assert_eq!(
            drained(&status(json!({"spec": {"nodeUID": null}, "status": {"nodeUID": "1"}}))),
            (true, Reason::NodeGone)
        );
        assert_eq!(drained(&status(json!({}))), (true, Reason::NodeGone));
    }

    #[test]
    fn a_hold_does_not_use_up_the_timeout() {
        let fields = json!({"spec": {"target": "Cordoned"}, "status": {"startedAt": at(0)}});
        assert_eq!(held(&fields, &progress(1, None), false).started_at, None);
    }

    #[test]
    fn blockers_are_capped_and_count_as_progress() {
        let (few, many) =
            (held(&json!({}), &progress(1, None), false), held(&json!({}), &progress(25, Some(Urgency::Now)), false));
        assert_eq!((many.blockers.len(), many.pods), (20, Some(PodCounts { total: 25, remaining: 25 })));
        assert!(is_only_progress(&few, &many));
        assert!(!is_only_progress(&few, &held(&json!({}), &progress(0, None), true)));
    }
}
