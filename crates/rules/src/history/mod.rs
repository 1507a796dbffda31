//! Builds the DrainRecord that is kept after a NodeDrain is deleted, and decides which old records to delete.
//!
//! While a drain runs, [`note`] collects its pods and its blockers in the NodeDrain's status. A blocker is a pod that
//! delays the drain, together with the cause. [`record`] then turns that status into the DrainRecord's spec.
//!
//! In a record, `admitted_at` is when decant let the drain start, and `released_at` is when the NodeDrain was deleted.
//! The requester is whatever created the NodeDrain, such as a NodeRollout.

mod ending;

use std::collections::{BTreeSet, HashMap};

use chrono::{SubsecRound, TimeDelta};
use decant_api::{
    AssistedDrainSpec, Blocker, DrainRecordSpec, Duration, NodeDrain, NodeDrainStatus, PodOutcome, PodRef, Purpose,
    RecordedBlocker, RecordedOutage, RecordedPod, Time, Uid, names,
};
use decant_core::{Custom, text};

pub use self::ending::{add_conclusion, conclusions_of, outcome};
use crate::model::{WorkloadName, user_of};

pub const MOST_PODS: usize = 250;
const MOST_BLOCKERS: usize = 20;
/// A blocker is recorded only if it lasted this long, because shorter waits are a normal part of any drain.
pub const LASTING: TimeDelta = TimeDelta::seconds(10);

/// How decant removed each pod that it removed itself, by the pod's UID.
pub type Outcomes = HashMap<Uid, PodOutcome>;

/// Returns the entry of a pod that has yet to leave the node.
pub fn entry_of(pod: &PodRef, workload: Option<&WorkloadName>) -> RecordedPod {
    RecordedPod {
        pod: pod.to_string(),
        uid: pod.uid.clone(),
        outcome: None,
        workload: workload.map(ToString::to_string),
    }
}

/// Returns a sentence that names the workloads of these `outages`, if there are any.
pub fn downtime(outages: &[RecordedOutage]) -> Option<String> {
    let clause = |unconfirmed, verb| {
        let alike = outages.iter().filter(|outage| outage.unconfirmed == unconfirmed);
        let workloads: BTreeSet<_> = alike.map(|outage| &outage.workload).collect();
        (!workloads.is_empty()).then(|| format!("{verb} no ready pod of {}", text::list(workloads, 10)))
    };
    let clauses: Vec<_> = [clause(false, "left"), clause(true, "may have left")].into_iter().flatten().collect();
    (!clauses.is_empty()).then(|| format!("the drain {}", clauses.join(", and ")))
}

/// Adds the `latest` outages to those that are `kept`, and notes the end of any that is already there.
pub fn note_outages(kept: &mut Vec<RecordedOutage>, latest: impl IntoIterator<Item = RecordedOutage>) {
    for outage in latest {
        match kept.iter().position(|known| (&known.workload, known.since) == (&outage.workload, outage.since)) {
            Some(known) => kept[known].until = kept[known].until.or(outage.until),
            None => kept.extend((kept.len() < MOST_PODS).then_some(outage)),
        }
    }
}

/// The name of a DrainRecord. It follows from the drain, so a repeated write does not create a second record.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RecordName(String);

impl RecordName {
    /// `key` tells the record from the node's other records.
    pub fn new(node: &str, key: &str) -> Self {
        Self(text::object_name(node, &text::digest(&[key])))
    }

    pub fn of(drain: &NodeDrain) -> Self {
        Self::new(&drain.spec.node_name, drain.id().as_str())
    }

    pub fn of_assisted(node: &str, drain: &AssistedDrainSpec) -> Self {
        Self::new(node, &format!("{} {}", drain.node_uid, drain.started_at.timestamp_millis()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

#[derive(Clone, Copy, Debug)]
pub struct HistoryLimits {
    pub max_age: Duration,
    pub max_records: usize,
}

impl Default for HistoryLimits {
    fn default() -> Self {
        Self { max_age: Duration::minutes(30 * 24 * 60), max_records: 5000 }
    }
}

impl HistoryLimits {
    /// Returns how many of the oldest records to delete. `created` has each record's creation time, oldest first.
    pub fn surplus(self, created: &[Time], now: Time) -> usize {
        let expired = created.partition_point(|at| now - *at >= self.max_age.delta());
        expired.max(created.len().saturating_sub(self.max_records))
    }
}

/// Adds to the history fields of `new` what has happened since `old` was written. `remaining` are the pods that still
/// have to leave the node.
pub fn note(
    new: &mut NodeDrainStatus,
    old: &NodeDrainStatus,
    remaining: &[RecordedPod],
    outcomes: &Outcomes,
    now: Time,
) {
    for pod in remaining {
        if new.recorded_pods.len() < MOST_PODS && !new.recorded_pods.iter().any(|known| known.uid == pod.uid) {
            new.recorded_pods.push(pod.clone());
        }
    }
    for pod in &mut new.recorded_pods {
        pod.outcome = outcomes.get(&pod.uid).copied().or(pod.outcome);
    }
    note_blockers(&mut new.recorded_blockers, &old.blockers, &new.blockers, now);
}

/// Adds to `kept` those of the `old` blockers that lasted, and that are not among the `new` blockers.
pub fn note_blockers(kept: &mut Vec<RecordedBlocker>, old: &[Blocker], new: &[Blocker], now: Time) {
    let goes_on = |old: &Blocker| new.iter().any(|own| (&own.pod, own.reason) == (&old.pod, old.reason));
    for blocker in old.iter().filter(|old| now - old.since >= LASTING && !goes_on(old)) {
        let (pod, reason, since) = (blocker.pod.to_string(), blocker.reason, blocker.since);
        // The status lists only some blockers, so this blocker may have dropped out and been recorded before.
        kept.retain(|known| (&known.pod, known.reason, known.since) != (&pod, reason, since));
        kept.push(RecordedBlocker {
            pod,
            reason,
            since,
            until: now.trunc_subsecs(0),
            message: text::shorten(&blocker.message, 300),
        });
    }
    // The key is the negated duration, so the blockers that lasted longest come first and are kept.
    kept.sort_by_key(|blocker| blocker.since - blocker.until);
    kept.truncate(MOST_BLOCKERS);
}

/// Returns the record of `drain` as if the drain ended now. Only the release knows the record's [`outcome`].
pub fn record(drain: &NodeDrain, outcomes: &Outcomes, now: Time) -> DrainRecordSpec {
    let old = drain.status.clone().unwrap_or_default();
    let mut last = NodeDrainStatus { blockers: Vec::new(), ..old.clone() };
    note(&mut last, &old, &[], outcomes, now);
    // A pod that decant did not remove itself is recorded, as `Other`, only if it is known to have left. That is so
    // once the drain has finished, unless pods that have to leave have since been found on the node (late pods).
    let has_emptied_its_node = drain.is_finished() && !drain.has_late_pods();
    last.recorded_pods.retain_mut(|pod| {
        pod.outcome = pod.outcome.or(has_emptied_its_node.then_some(PodOutcome::Other));
        pod.outcome.is_some()
    });
    // The result is the reason of the `Drained` condition, or `Requested` for a drain that has no such condition yet.
    let (result, message) = drain.drained().map_or(("Requested", ""), |drained| (&drained.reason, &drained.message));
    let label = |key| drain.metadata.labels.as_ref().and_then(|labels| labels.get(key)).cloned();
    DrainRecordSpec {
        node_name: drain.spec.node_name.clone(),
        node_uid: drain.node_uid().cloned(),
        node_drain: drain.name().to_owned(),
        requester: label(names::REQUESTER),
        request_id: label(names::REQUEST_ID),
        made_for: ending::made_for(drain),
        user: user_of(drain),
        reason: drain.spec.reason.clone(),
        purpose: drain.spec.purpose,
        requested_at: drain.created(),
        booked_for: drain.spec.start_at,
        admitted_at: last.admitted_at,
        started_at: last.started_at,
        forced_at: last.forced_at,
        completed_at: last.completed_at,
        released_at: drain.deleted(),
        result: result.to_owned(),
        message: text::shorten(message, 1000),
        outcome: None,
        conclusions: conclusions_of(drain),
        pods: last.recorded_pods,
        blockers: last.recorded_blockers,
        outages: last.recorded_outages,
    }
}

/// The value of a record's `requester` if another tool made the drain.
pub const ASSIST: &str = "assist";

/// How another tool's drain ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum AssistEnding {
    Drained,
    NodeGone,
    /// The node returned to service, or the requests stopped, while pods were left on the node.
    CalledOff,
}

/// Returns the record of another tool's drain of `node`, which has ended or, with no `ending`, is still under way.
pub fn assisted(node: &str, drain: &AssistedDrainSpec, ending: Option<AssistEnding>, now: Time) -> DrainRecordSpec {
    let (mut blockers, now) = (drain.recorded_blockers.clone(), now.trunc_subsecs(0));
    note_blockers(&mut blockers, &drain.blockers, &[], now);
    let message = match ending {
        None => "another tool is evicting the node's pods",
        Some(AssistEnding::Drained) => "another tool evicted the node's pods",
        Some(AssistEnding::NodeGone) => "the Node was deleted while another tool was evicting its pods",
        Some(AssistEnding::CalledOff) => "the other tool's evictions stopped while pods were left on the node",
    };
    DrainRecordSpec {
        node_name: node.to_owned(),
        node_uid: Some(drain.node_uid.clone()),
        requester: Some(ASSIST.to_owned()),
        user: Some(drain.users.join(", ")),
        purpose: if ending == Some(AssistEnding::NodeGone) { Purpose::Removal } else { Purpose::Maintenance },
        requested_at: drain.started_at,
        started_at: Some(drain.started_at),
        completed_at: ending.filter(|ending| *ending != AssistEnding::CalledOff).map(|_| now),
        released_at: ending.map(|_| now),
        result: ending.map_or("Draining".to_owned(), |ending| ending.to_string()),
        message: message.to_owned(),
        pods: drain.recorded_pods.clone(),
        blockers,
        outages: drain.recorded_outages.clone(),
        ..DrainRecordSpec::default()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, condition, drain};

    #[test]
    fn the_oldest_go_by_age_or_by_count() {
        let created = [0, 10, 20, 30].map(at);
        for (max_records, now, surplus) in [(9, 59, 0), (9, 60, 1), (9, 999, 4), (3, 0, 1), (3, 75, 2), (0, 0, 4)] {
            let limits = HistoryLimits { max_age: Duration::minutes(1), max_records };
            assert_eq!(limits.surplus(&created, at(now)), surplus, "{max_records} at {now}");
        }
    }

    #[test]
    fn a_record_has_the_pods_that_went_and_the_longest_blockers() {
        let pod =
            |n: usize| PodRef { namespace: "a".to_owned(), name: n.to_string(), uid: n.to_string().as_str().into() };
        let blocker = |n: usize| json!({"pod": pod(n), "reason": "BudgetExhausted", "needsAction": false, "since": at(n.try_into().unwrap()), "message": ""});
        let (mut status, pods): (_, Vec<_>) =
            (NodeDrainStatus::default(), (0..300).map(|n| entry_of(&pod(n), None)).collect());
        note(&mut status, &NodeDrainStatus::default(), &pods, &[(pod(0).uid, PodOutcome::Surged)].into(), at(0));
        for (is_drained, blocked, now, recorded) in
            [(false, 30, 100, (2, 20)), (false, 30, 12, (2, 3)), (true, 0, 99, (250, 0))]
        {
            let blockers: Vec<_> = (0..blocked).rev().map(blocker).collect();
            let fields = json!({"recordedPods": status.recorded_pods, "blockers": blockers, "conditions": [condition("Drained", is_drained, "X")]});
            let record =
                record(&drain("d", json!({"status": fields})), &[(pod(1).uid, PodOutcome::Forced)].into(), at(now));
            assert_eq!((record.pods.len(), record.blockers.len()), recorded);
            assert_eq!(
                [record.pods[0].outcome, record.pods[1].outcome],
                [PodOutcome::Surged, PodOutcome::Forced].map(Some)
            );
            assert!(record.blockers.first().is_none_or(|longest| longest.pod == "a/0"));
        }
    }
}
