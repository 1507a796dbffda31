//! What has been tried for each pod, and when to try again. No I/O. A restart forgets it, and so tries again at once.

use std::{
    collections::HashMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
    time::Duration,
};

use chrono::{SubsecRound, TimeDelta};
use decant_api::{BlockerReason, Time, Uid};
use decant_core::{Backoff, Version};
use decant_rules::{
    model::Pod,
    pods::{Cause, EvictionAnswer, PodContext},
};

use crate::controllers::drain::eviction_settings::RemovalMethod;

const RETRIES: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_mins(1));
/// The wait before the eviction of a pod that keeps being put back on the node.
const RETURNS: Backoff = Backoff::new(Duration::from_secs(5), Duration::from_secs(1000));
/// In a cluster, for pods whose budgets are seen to have no room. Such a retry is only in case a change is missed.
const RETRIES_PER_MINUTE: usize = 80;

pub fn retry_delay(failures: u32) -> TimeDelta {
    RETRIES.delta(failures)
}

/// The first of the pod's own turns from `earliest` on. The turns of `refused` pods are spread evenly over time.
fn next_turn(pod: &Pod, earliest: Time, refused: usize) -> Time {
    let period = i64::try_from(refused.div_ceil(RETRIES_PER_MINUTE) * 60).unwrap_or(i64::MAX);
    let offset =
        BuildHasherDefault::<DefaultHasher>::default().hash_one(&pod.meta.uid).cast_signed().rem_euclid(period);
    earliest + TimeDelta::seconds((offset - earliest.timestamp()).rem_euclid(period))
}

/// How pods are to be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RemovalOptions {
    pub removal: RemovalMethod,
    pub grace: Option<i64>,
}

/// Why an eviction is sent now. The log has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Trigger {
    First,
    /// Its budget allows a disruption again.
    #[strum(to_string = "Room")]
    BudgetSlot,
    /// The pod or its budgets have changed since the refusal.
    Change,
    /// Its backoff has run out.
    Timer,
}

/// An eviction, and how things stood when it was sent.
struct SentEviction {
    options: RemovalOptions,
    trigger: Trigger,
    at: Time,
    /// The pod's fingerprint.
    pod: u64,
    budgets: Vec<(Uid, Version)>,
}

struct Answered {
    sent: SentEviction,
    answer: EvictionAnswer,
    at: Time,
}

/// What ties a pod to an earlier one that it replaces.
#[derive(Clone, PartialEq, Eq, Hash)]
enum OwnerKey {
    Owner(Uid),
    Name(String, String),
    /// For pods with new names and no lasting owner. It counts only from the second, since one may be a debug shell.
    Node,
}

struct Record {
    owner_keys: Vec<OwnerKey>,
    first_seen: Time,
    /// How many pods that it replaces were evicted before it, one after the other.
    returns: u32,
    /// For a pod that tolerates the cordon: how many evictions in a row on this node were each followed by such a pod,
    /// whatever its owner.
    generation: u32,
    in_flight: Option<SentEviction>,
    last: Option<Answered>,
    answers: u32,
    /// How many retries in a row were for a change of the pod.
    changes: u32,
    blocked: Option<Blocked>,
    has_left: bool,
}

/// Since when a pod has been blocked for its present reason.
#[derive(Clone)]
pub struct Blocked {
    reason: BlockerReason,
    pub since: Time,
    awaited: Option<Uid>,
    /// It has gone on to wait for another pod, so the start that the status shows is an earlier wait's.
    has_moved_on: bool,
}

/// How long things have waited, as one plan has worked it out for the next.
#[derive(Default)]
pub struct Waits {
    /// Since when the default order has kept a pod behind others that are only refused or waiting.
    pub stalled_since: Option<Time>,
    pub blocked: Vec<(Uid, Blocked)>,
}

#[derive(Default)]
pub struct Attempts {
    /// As the last [`Waits`] had it.
    pub stalled_since: Option<Time>,
    /// How many pods budgets are refusing, on all nodes.
    pub refused_in_cluster: usize,
    pods: HashMap<Uid, Record>,
    /// When a pod with each key was last seen to leave, and how many times such pods had returned by then.
    evicted: HashMap<OwnerKey, (Time, u32)>,
}

impl Attempts {
    /// Takes in the node's pods as they now are.
    pub fn observe(&mut self, pods: &[Arc<Pod>], now: Time) {
        let present: HashMap<_, _> = pods.iter().map(|pod| (&pod.meta.uid, pod)).collect();
        self.pods.retain(|uid, record| {
            let leaving = present.get(uid).is_none_or(|pod| pod.meta.is_deleting());
            let was_tried = record.in_flight.is_some() || record.last.is_some();
            let has_just_left = leaving && !record.has_left;
            if has_just_left && was_tried {
                record.has_left = true;
                // The server's own time, where the pod still shows it, does not depend on how late the watch is.
                let at = present.get(uid).and_then(|pod| pod.terminating_since()).unwrap_or(now);
                self.evicted
                    .extend(record.owner_keys.iter().map(|owner_keys| (owner_keys.clone(), (at, record.returns))));
                let newest = self.evicted.get(&OwnerKey::Node).map_or(0, |(_, generation)| *generation);
                self.evicted.insert(OwnerKey::Node, (at, record.generation.max(newest)));
            }
            present.contains_key(uid)
        });
        for pod in pods {
            self.pods.entry(pod.meta.uid.clone()).or_insert_with(|| {
                let owner = pod.meta.controller().map(|owner| OwnerKey::Owner(owner.uid.clone()));
                let owner_keys: Vec<_> = owner
                    .into_iter()
                    .chain([OwnerKey::Name(pod.meta.namespace.clone(), pod.meta.name.clone())])
                    .collect();
                // An older pod of the same owner was merely bound late. The second allows for the watch's delay.
                let is_newer = |at: Time| pod.meta.created() >= at.trunc_subsecs(0) - TimeDelta::seconds(1);
                let count = |owner_keys: &OwnerKey| {
                    self.evicted.get(owner_keys).filter(|(at, _)| is_newer(*at)).map_or(0, |(_, before)| before + 1)
                };
                let generation = if pod.gets_past_a_cordon() { count(&OwnerKey::Node) } else { 0 };
                let returns = owner_keys.iter().map(count).max().unwrap_or(0).max(generation.saturating_sub(1));
                Record {
                    owner_keys,
                    first_seen: now,
                    returns,
                    generation,
                    in_flight: None,
                    last: None,
                    answers: 0,
                    changes: 0,
                    blocked: None,
                    has_left: false,
                }
            });
        }
    }

    pub fn has_returned(&self, pod: &Pod) -> bool {
        self.pods.get(&pod.meta.uid).is_some_and(|record| record.returns > 0)
    }

    pub fn in_flight_since(&self, pod: &Pod) -> Option<Time> {
        Some(self.pods.get(&pod.meta.uid)?.in_flight.as_ref()?.at)
    }

    pub fn is_in_flight(&self, pod: &Pod) -> bool {
        self.in_flight_since(pod).is_some()
    }

    /// The last answer. That the pod is gone is left out the first time, since the watch is about to say so too.
    pub fn answer(&self, pod: &Pod) -> Option<&EvictionAnswer> {
        let record = self.pods.get(&pod.meta.uid)?;
        Some(&record.last.as_ref()?.answer)
            .filter(|answer| record.answers > 1 || !matches!(answer, EvictionAnswer::Stale(_)))
    }

    pub fn is_refused_by_budget(&self, pod: &Pod) -> bool {
        !pod.meta.is_deleting()
            && matches!(self.answer(pod), Some(EvictionAnswer::Budget | EvictionAnswer::MultipleBudgets))
    }

    /// The version of its one budget at which the pod was last refused.
    pub fn refused_version(&self, pod: &Pod) -> Option<Version> {
        match self.pods.get(&pod.meta.uid)?.last.as_ref()?.sent.budgets.as_slice() {
            [(_, version)] => Some(*version),
            _ => None,
        }
    }

    /// When the next eviction is due, unless a budget gives it a slot sooner. `None` while one is in flight.
    pub fn due(&self, context: &PodContext, options: RemovalOptions) -> Option<(Time, Trigger)> {
        let record = self.pods.get(&context.pod.meta.uid).filter(|record| record.in_flight.is_none())?;
        let Some(Answered { sent, answer, at }) = &record.last else {
            let delay = if record.returns > 0 { RETURNS.delta(record.returns) } else { TimeDelta::zero() };
            return Some((record.first_seen + delay, Trigger::First));
        };
        let backoff = retry_delay(record.answers);
        if let EvictionAnswer::Throttled(Some(asked)) = answer {
            let asked = TimeDelta::from_std(*asked).unwrap_or(backoff).max(TimeDelta::seconds(1));
            return Some((*at + if record.answers > 1 { asked.max(backoff) } else { asked }, Trigger::Timer));
        }
        if sent.options != options {
            return Some((*at, Trigger::First));
        }
        let same_budgets =
            sent.budgets.iter().map(|(uid, _)| uid).eq(context.budgets.iter().map(|budget| &budget.meta.uid));
        let needs_no_room = context.budget().is_some_and(|budget| {
            !context.pod.is_ready()
                && budget.lets_unready_pods_go()
                && Some(budget.meta.resource_version) != self.refused_version(&context.pod)
        });
        let budgets_changed = matches!(answer, EvictionAnswer::Budget | EvictionAnswer::MultipleBudgets)
            && (!same_budgets || needs_no_room);
        if *answer != EvictionAnswer::Accepted && (budgets_changed || sent.pod != context.pod.fingerprint()) {
            // A webhook may touch the pod on every refusal. Each such round takes a second longer, so it cannot spin.
            return Some((*at + TimeDelta::seconds(record.changes.into()).min(backoff), Trigger::Change));
        }
        let has_no_room = *answer == EvictionAnswer::Budget
            && context.budget().is_some_and(|budget| budget.disruptions_allowed() == 0);
        if has_no_room && self.refused_in_cluster > RETRIES_PER_MINUTE {
            return Some((next_turn(&context.pod, *at + backoff, self.refused_in_cluster), Trigger::Timer));
        }
        Some((*at + backoff, Trigger::Timer))
    }

    pub fn start(&mut self, context: &PodContext, options: RemovalOptions, trigger: Trigger, now: Time) {
        let budgets =
            context.budgets.iter().map(|budget| (budget.meta.uid.clone(), budget.meta.resource_version)).collect();
        let sent = SentEviction { options, trigger, at: now, pod: context.pod.fingerprint(), budgets };
        if let Some(record) = self.pods.get_mut(&context.pod.meta.uid) {
            record.in_flight = Some(sent);
        }
    }

    /// Records the answer to the eviction of `pod`, or `None` if it was withdrawn before it was sent.
    pub fn complete(&mut self, pod: &Uid, answer: Option<(EvictionAnswer, Time)>) {
        if let Some(record) = self.pods.get_mut(pod)
            && let (Some(sent), Some((answer, at))) = (record.in_flight.take(), answer)
        {
            record.answers = record.answers.saturating_add(1);
            record.changes = if sent.trigger == Trigger::Change { record.changes.saturating_add(1) } else { 0 };
            record.last = Some(Answered { sent, answer, at });
        }
    }

    pub fn remember(&mut self, waits: &Waits) {
        self.stalled_since = waits.stalled_since;
        for (pod, blocked) in &waits.blocked {
            if let Some(record) = self.pods.get_mut(pod) {
                record.blocked = Some(blocked.clone());
            }
        }
    }

    pub fn blocked_since(&self, pod: &Pod, reason: BlockerReason) -> Option<Time> {
        self.pods
            .get(&pod.meta.uid)?
            .blocked
            .as_ref()
            .filter(|blocked| blocked.reason == reason)
            .map(|blocked| blocked.since)
    }

    /// Since when `pod` has been blocked for this cause. `reported` is what a status says, perhaps from an earlier leader.
    pub fn blocked(&self, pod: &Pod, cause: &Cause, reported: Option<Time>, now: Time) -> Blocked {
        let earlier = self.pods.get(&pod.meta.uid).and_then(|record| record.blocked.clone());
        let fresh =
            || Blocked { reason: cause.reason, since: now.trunc_subsecs(0), awaited: None, has_moved_on: false };
        let mut blocked = earlier.filter(|blocked| blocked.reason == cause.reason).unwrap_or_else(fresh);
        if blocked.awaited.as_ref().zip(cause.awaited.as_ref()).is_some_and(|(before, now)| before != now) {
            blocked = Blocked { has_moved_on: true, ..fresh() };
        }
        blocked.awaited = cause.awaited.clone().or(blocked.awaited);
        if let Some(reported) = reported.filter(|_| !blocked.has_moved_on) {
            blocked.since = blocked.since.min(reported);
        }
        blocked
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use decant_rules::{
        fixtures::{at, budget, context, pod},
        pods::Urgency,
    };
    use serde_json::json;

    use super::*;

    const OPTIONS: RemovalOptions = RemovalOptions { removal: RemovalMethod::Evict, grace: None };

    fn answer(attempts: &mut Attempts, context: &PodContext, answer: EvictionAnswer, now: Time) {
        attempts.observe(std::slice::from_ref(&context.pod), now);
        let (_, trigger) = attempts.due(context, OPTIONS).unwrap();
        attempts.start(context, OPTIONS, trigger, now);
        assert_eq!(attempts.due(context, OPTIONS), None);
        attempts.complete(&context.pod.meta.uid, Some((answer, now)));
    }

    fn delays(answers: impl IntoIterator<Item = EvictionAnswer>) -> Vec<i64> {
        let (mut attempts, context) = (Attempts::default(), context(pod("p", json!({}))));
        let delay = |given| {
            answer(&mut attempts, &context, given, at(0));
            (attempts.due(&context, OPTIONS).unwrap().0 - at(0)).num_seconds()
        };
        answers.into_iter().map(delay).collect()
    }

    #[test]
    fn no_answer_is_final() {
        for given in [
            EvictionAnswer::Budget,
            EvictionAnswer::Forbidden(String::new()),
            EvictionAnswer::Stale(String::new()),
            EvictionAnswer::Throttled(None),
        ] {
            assert_eq!(delays(vec![given; 7]), [5, 10, 20, 40, 60, 60, 60]);
        }
        assert_eq!(delays(vec![EvictionAnswer::Budget; 100]).last(), Some(&60));
    }

    #[test]
    fn a_thousand_pods_under_full_budgets_are_each_retried_but_under_120_a_minute() {
        let mut per_minute = [0; 30];
        for n in 0..1100 {
            let full = vec![budget("b", json!({"status": {"disruptionsAllowed": 0}}))];
            let context = PodContext { budgets: full, ..context(pod(&format!("p{n}"), json!({}))) };
            let (mut attempts, mut now) = (Attempts { refused_in_cluster: 1100, ..Attempts::default() }, at(0));
            for retries in 0.. {
                answer(&mut attempts, &context, EvictionAnswer::Budget, now);
                now = attempts.due(&context, OPTIONS).unwrap().0;
                let Some(count) = per_minute.get_mut(usize::try_from((now - at(0)).num_minutes()).unwrap()) else {
                    assert!(retries >= 2);
                    break;
                };
                *count += 1;
            }
        }
        assert!(per_minute.iter().all(|count| *count <= 120), "{per_minute:?}");
    }

    #[test]
    fn retry_after_is_honoured() {
        let throttled = |seconds| EvictionAnswer::Throttled(Some(Duration::from_secs(seconds)));
        assert_eq!(delays([throttled(2), throttled(90), throttled(1)]), [2, 90, 20]);
    }

    #[test]
    fn a_change_of_the_pod_or_its_budgets_brings_a_retry_forward_but_cannot_spin() {
        let mut attempts = Attempts::default();
        let touched =
            |round: i64| context(pod("p", json!({"metadata": {"annotations": {"round": round.to_string()}}})));
        for round in 0..4 {
            answer(&mut attempts, &touched(round), EvictionAnswer::Webhook(String::new()), at(0));
            assert_eq!(attempts.due(&touched(round + 1), OPTIONS), Some((at(round), Trigger::Change)));
        }

        let (mut attempts, mut held) = (Attempts::default(), touched(0));
        held.budgets.push(budget("b", json!({})));
        answer(&mut attempts, &held, EvictionAnswer::Budget, at(0));
        assert_eq!(attempts.due(&held, OPTIONS), Some((at(5), Trigger::Timer)));
        assert_eq!(attempts.due(&touched(0), OPTIONS), Some((at(0), Trigger::Change)));
    }

    #[test]
    fn pods_that_have_nothing_in_common_but_the_node_are_slowed_from_the_second_on() {
        let mut attempts = Attempts::default();
        let delay = |round: i64| {
            let context =
                context(pod(&format!("p{round}"), json!({"spec": {"tolerations": [{"operator": "Exists"}]}})));
            attempts.observe(std::slice::from_ref(&context.pod), at(0));
            let (due, _) = attempts.due(&context, OPTIONS).unwrap();
            answer(&mut attempts, &context, EvictionAnswer::Accepted, at(0));
            (due - at(0)).num_seconds()
        };
        assert_eq!((0..5).map(delay).collect::<Vec<_>>(), [0, 0, 5, 10, 20]);
    }

    #[test]
    fn a_wait_for_a_budget_starts_again_with_each_pod_that_it_waits_for() {
        let (mut attempts, pod) = (Attempts::default(), pod("p", json!({})));
        attempts.observe(std::slice::from_ref(&pod), at(0));
        let mut since = |awaited: Option<&str>, seconds| {
            let cause = Cause::new(BlockerReason::BudgetExhausted, Urgency::IfItLasts, "");
            let blocked =
                attempts.blocked(&pod, &Cause { awaited: awaited.map(Uid::from), ..cause }, Some(at(-5)), at(seconds));
            attempts.remember(&Waits { stalled_since: None, blocked: vec![(pod.meta.uid.clone(), blocked.clone())] });
            blocked.since
        };
        assert_eq!(
            [since(None, 0), since(Some("a"), 1), since(None, 2), since(Some("b"), 3), since(Some("b"), 4)],
            [-5, -5, -5, 3, 3].map(at)
        );
    }

    #[test]
    fn a_pod_that_returns_waits_longer_each_time() {
        let owner = json!([{"apiVersion": "v1", "kind": "X", "name": "x", "uid": "x", "controller": true}]);
        for by_owner in [true, false] {
            let mut attempts = Attempts::default();
            let delay = |round: i64| {
                let metadata = json!({"uid": round.to_string(), "ownerReferences": by_owner.then_some(&owner)});
                let context = context(pod(&format!("p{}", round * i64::from(by_owner)), json!({"metadata": metadata})));
                attempts.observe(std::slice::from_ref(&context.pod), at(0));
                let (due, _) = attempts.due(&context, OPTIONS).unwrap();
                answer(&mut attempts, &context, EvictionAnswer::Accepted, at(0));
                (due - at(0)).num_seconds()
            };
            assert_eq!((0..11).map(delay).collect::<Vec<_>>(), [0, 5, 10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
        }
    }
}
