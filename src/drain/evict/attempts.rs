//! What has been tried for each pod, and when to try again. No I/O. A restart forgets it, and so tries again at once.

use std::{collections::HashMap, sync::Arc};

use chrono::{SubsecRound, TimeDelta};

use crate::{
    api::{BlockerReason, Time, Uid},
    cluster::{Removal, Version, objects::Pod},
    pods::{Answer, Subject, blocker::Cause},
};

const FIRST_RETRY: i64 = 5;
const LONGEST_RETRY: i64 = 60;
const LONGEST_RETURN_DELAY: i64 = 1000;

fn doubling(times: u32, longest: i64) -> TimeDelta {
    TimeDelta::seconds((FIRST_RETRY << times.saturating_sub(1).min(16)).min(longest))
}

pub fn retry_delay(failures: u32) -> TimeDelta {
    doubling(failures, LONGEST_RETRY)
}

/// How pods are to be removed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Terms {
    pub removal: Removal,
    pub grace: Option<i64>,
}

/// Why an eviction is sent now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trigger {
    First,
    Room,
    Change,
    Timer,
}

/// An eviction, and how things stood when it was sent.
#[derive(Clone, Debug)]
pub struct Sent {
    pub terms: Terms,
    pub trigger: Trigger,
    pub at: Time,
    pod: u64,
    budgets: Vec<(Uid, Version)>,
}

struct Answered {
    sent: Sent,
    answer: Answer,
    at: Time,
}

/// What a pod that comes back is known by.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Kin {
    Owner(Uid),
    Name(String, String),
    /// All that is left for pods with new names and no lasting owner. One such pod may be a debug shell.
    Node,
}

struct Record {
    kin: Vec<Kin>,
    first_seen: Time,
    /// How many of its kin were evicted before it, one after the other.
    returns: u32,
    /// The same for any pods of the node.
    generation: u32,
    in_flight: Option<Sent>,
    last: Option<Answered>,
    answers: u32,
    /// How many retries in a row were for a change of the pod.
    changes: u32,
    blocked: Option<Blocked>,
    has_left: bool,
}

struct Blocked {
    reason: BlockerReason,
    since: Time,
    awaited: Option<Uid>,
    /// It has gone on to wait for another pod, so the start that the status shows is an earlier wait's.
    has_moved_on: bool,
}

#[derive(Default)]
pub struct Attempts {
    /// Since when the default order has kept a pod behind others that are only refused or waiting.
    pub stalled_since: Option<Time>,
    pods: HashMap<Uid, Record>,
    /// When a pod of each kin was last seen to leave, and how many times they had returned by then.
    evicted: HashMap<Kin, (Time, u32)>,
}

impl Attempts {
    /// Takes in the node's pods as they now are.
    pub fn observe(&mut self, pods: &[Arc<Pod>], now: Time) {
        let present: HashMap<_, _> = pods.iter().map(|pod| (&pod.meta.uid, pod)).collect();
        self.pods.retain(|uid, record| {
            let leaving = present.get(uid).is_none_or(|pod| pod.meta.is_deleting());
            if leaving && !record.has_left && (record.in_flight.is_some() || record.last.is_some()) {
                record.has_left = true;
                // The server's own time, where the pod still shows it, does not depend on how late the watch is.
                let at = present.get(uid).and_then(|pod| pod.terminating_since()).unwrap_or(now);
                self.evicted.extend(record.kin.iter().map(|kin| (kin.clone(), (at, record.returns))));
                let newest = self.evicted.get(&Kin::Node).map_or(0, |(_, generation)| *generation);
                self.evicted.insert(Kin::Node, (at, record.generation.max(newest)));
            }
            present.contains_key(uid)
        });
        for pod in pods {
            self.pods.entry(pod.meta.uid.clone()).or_insert_with(|| {
                let owner = pod.meta.controller().map(|owner| Kin::Owner(owner.uid.clone()));
                let kin: Vec<_> =
                    owner.into_iter().chain([Kin::Name(pod.meta.namespace.clone(), pod.meta.name.clone())]).collect();
                // An older pod of the same owner was merely bound late. The second allows for the watch's delay.
                let is_newer = |at: Time| pod.meta.created() >= at.trunc_subsecs(0) - TimeDelta::seconds(1);
                let count = |kin: &Kin| {
                    self.evicted.get(kin).filter(|(at, _)| is_newer(*at)).map_or(0, |(_, before)| before + 1)
                };
                let generation = if pod.gets_past_a_cordon() { count(&Kin::Node) } else { 0 };
                let returns = kin.iter().map(count).max().unwrap_or(0).max(generation.saturating_sub(1));
                Record {
                    kin,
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
    pub fn answer(&self, pod: &Pod) -> Option<&Answer> {
        let record = self.pods.get(&pod.meta.uid)?;
        Some(&record.last.as_ref()?.answer).filter(|answer| record.answers > 1 || !matches!(answer, Answer::Stale(_)))
    }

    pub fn is_held_by_budget(&self, pod: &Pod) -> bool {
        !pod.meta.is_deleting() && matches!(self.answer(pod), Some(Answer::Budget | Answer::MultipleBudgets))
    }

    /// The version of its one budget at which the pod was last refused.
    pub fn refused_at(&self, pod: &Pod) -> Option<Version> {
        match self.pods.get(&pod.meta.uid)?.last.as_ref()?.sent.budgets.as_slice() {
            [(_, version)] => Some(*version),
            _ => None,
        }
    }

    /// When the next eviction is due, room in a budget aside. `None` while one is in flight.
    pub fn due(&self, subject: &Subject, terms: Terms) -> Option<(Time, Trigger)> {
        let record = self.pods.get(&subject.pod.meta.uid).filter(|record| record.in_flight.is_none())?;
        let Some(Answered { sent, answer, at }) = &record.last else {
            let delay =
                if record.returns > 0 { doubling(record.returns, LONGEST_RETURN_DELAY) } else { TimeDelta::zero() };
            return Some((record.first_seen + delay, Trigger::First));
        };
        let backoff = retry_delay(record.answers);
        if let Answer::Throttled(Some(asked)) = answer {
            let asked = TimeDelta::from_std(*asked).unwrap_or(backoff).max(TimeDelta::seconds(1));
            return Some((*at + if record.answers > 1 { asked.max(backoff) } else { asked }, Trigger::Timer));
        }
        if sent.terms != terms {
            return Some((*at, Trigger::First));
        }
        let same_budgets =
            sent.budgets.iter().map(|(uid, _)| uid).eq(subject.budgets.iter().map(|budget| &budget.meta.uid));
        let needs_no_room = subject.budget().is_some_and(|budget| {
            !subject.pod.is_ready()
                && budget.lets_unready_pods_go()
                && Some(budget.meta.resource_version) != self.refused_at(&subject.pod)
        });
        let budgets_changed =
            matches!(answer, Answer::Budget | Answer::MultipleBudgets) && (!same_budgets || needs_no_room);
        if *answer != Answer::Accepted && (budgets_changed || sent.pod != subject.pod.fingerprint()) {
            // A webhook may touch the pod on every refusal. Each such round takes a second longer, so it cannot spin.
            return Some((*at + TimeDelta::seconds(record.changes.into()).min(backoff), Trigger::Change));
        }
        Some((*at + backoff, Trigger::Timer))
    }

    pub fn send(&mut self, subject: &Subject, terms: Terms, trigger: Trigger, now: Time) -> Sent {
        let budgets =
            subject.budgets.iter().map(|budget| (budget.meta.uid.clone(), budget.meta.resource_version)).collect();
        let sent = Sent { terms, trigger, at: now, pod: subject.pod.fingerprint(), budgets };
        if let Some(record) = self.pods.get_mut(&subject.pod.meta.uid) {
            record.in_flight = Some(sent.clone());
        }
        sent
    }

    /// Ends the flight of `pod`: with an answer, or with `None` if it was never sent.
    pub fn land(&mut self, pod: &Uid, answer: Option<(Answer, Time)>) {
        if let Some(record) = self.pods.get_mut(pod)
            && let (Some(sent), Some((answer, at))) = (record.in_flight.take(), answer)
        {
            record.answers = record.answers.saturating_add(1);
            record.changes = if sent.trigger == Trigger::Change { record.changes.saturating_add(1) } else { 0 };
            record.last = Some(Answered { sent, answer, at });
        }
    }

    /// Notes why the pod is blocked, and returns since when it has been for that reason.
    pub fn blocked_since(&mut self, pod: &Pod, cause: &Cause, reported: Option<Time>, now: Time) -> Time {
        let Some(record) = self.pods.get_mut(&pod.meta.uid) else { return reported.unwrap_or(now.trunc_subsecs(0)) };
        let fresh =
            || Blocked { reason: cause.reason, since: now.trunc_subsecs(0), awaited: None, has_moved_on: false };
        let mut blocked = record.blocked.take().filter(|blocked| blocked.reason == cause.reason).unwrap_or_else(fresh);
        if blocked.awaited.is_some() && cause.awaited.is_some() && blocked.awaited != cause.awaited {
            blocked = Blocked { has_moved_on: true, ..fresh() };
        }
        blocked.awaited = cause.awaited.clone().or(blocked.awaited);
        if let Some(reported) = reported.filter(|_| !blocked.has_moved_on) {
            blocked.since = blocked.since.min(reported);
        }
        record.blocked.insert(blocked).since
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, budget, pod, subject};

    const TERMS: Terms = Terms { removal: Removal::Evict, grace: None };

    fn answer(attempts: &mut Attempts, subject: &Subject, answer: Answer, now: Time) {
        attempts.observe(std::slice::from_ref(&subject.pod), now);
        let (_, trigger) = attempts.due(subject, TERMS).unwrap();
        attempts.send(subject, TERMS, trigger, now);
        assert_eq!(attempts.due(subject, TERMS), None);
        attempts.land(&subject.pod.meta.uid, Some((answer, now)));
    }

    fn delays(answers: impl IntoIterator<Item = Answer>) -> Vec<i64> {
        let (mut attempts, subject) = (Attempts::default(), subject(pod("p", json!({}))));
        let delay = |given| {
            answer(&mut attempts, &subject, given, at(0));
            (attempts.due(&subject, TERMS).unwrap().0 - at(0)).num_seconds()
        };
        answers.into_iter().map(delay).collect()
    }

    #[test]
    fn no_answer_is_final() {
        for given in
            [Answer::Budget, Answer::Forbidden(String::new()), Answer::Stale(String::new()), Answer::Throttled(None)]
        {
            assert_eq!(delays(vec![given; 7]), [5, 10, 20, 40, 60, 60, 60]);
        }
        assert_eq!(delays(vec![Answer::Budget; 100]).last(), Some(&60));
    }

    #[test]
    fn retry_after_is_honoured() {
        let throttled = |seconds| Answer::Throttled(Some(Duration::from_secs(seconds)));
        assert_eq!(delays([throttled(2), throttled(90), throttled(1)]), [2, 90, 20]);
    }

    #[test]
    fn a_change_of_the_pod_or_its_budgets_brings_a_retry_forward_but_cannot_spin() {
        let mut attempts = Attempts::default();
        let touched =
            |round: i64| subject(pod("p", json!({"metadata": {"annotations": {"round": round.to_string()}}})));
        for round in 0..4 {
            answer(&mut attempts, &touched(round), Answer::Webhook(String::new()), at(0));
            assert_eq!(attempts.due(&touched(round + 1), TERMS), Some((at(round), Trigger::Change)));
        }

        let (mut attempts, mut held) = (Attempts::default(), touched(0));
        held.budgets.push(budget("b", json!({})));
        answer(&mut attempts, &held, Answer::Budget, at(0));
        assert_eq!(attempts.due(&held, TERMS), Some((at(5), Trigger::Timer)));
        assert_eq!(attempts.due(&touched(0), TERMS), Some((at(0), Trigger::Change)));
    }

    #[test]
    fn pods_that_have_nothing_in_common_but_the_node_are_slowed_from_the_second_on() {
        let mut attempts = Attempts::default();
        let delay = |round: i64| {
            let subject =
                subject(pod(&format!("p{round}"), json!({"spec": {"tolerations": [{"operator": "Exists"}]}})));
            attempts.observe(std::slice::from_ref(&subject.pod), at(0));
            let (due, _) = attempts.due(&subject, TERMS).unwrap();
            answer(&mut attempts, &subject, Answer::Accepted, at(0));
            (due - at(0)).num_seconds()
        };
        assert_eq!((0..5).map(delay).collect::<Vec<_>>(), [0, 0, 5, 10, 20]);
    }

    #[test]
    fn a_wait_for_a_budget_starts_again_with_each_pod_that_it_waits_for() {
        let (mut attempts, pod) = (Attempts::default(), pod("p", json!({})));
        attempts.observe(std::slice::from_ref(&pod), at(0));
        let mut since = |awaited: Option<&str>, seconds| {
            let cause = Cause::new(BlockerReason::BudgetExhausted, crate::pods::blocker::Urgency::IfItLasts, "");
            attempts.blocked_since(&pod, &Cause { awaited: awaited.map(Uid::from), ..cause }, Some(at(-5)), at(seconds))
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
                let subject = subject(pod(&format!("p{}", round * i64::from(by_owner)), json!({"metadata": metadata})));
                attempts.observe(std::slice::from_ref(&subject.pod), at(0));
                let (due, _) = attempts.due(&subject, TERMS).unwrap();
                answer(&mut attempts, &subject, Answer::Accepted, at(0));
                (due - at(0)).num_seconds()
            };
            assert_eq!((0..11).map(delay).collect::<Vec<_>>(), [0, 5, 10, 20, 40, 80, 160, 320, 640, 1000, 1000]);
        }
    }
}
