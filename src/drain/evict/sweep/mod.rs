//! Which of a node's pods to evict now, and what holds the others. No I/O.

mod waves;

use std::{collections::HashSet, sync::Arc};

use self::waves::{LONGEST_STALL, Turn};
use super::{
    attempts::{Attempts, Terms, Trigger},
    replacements::Awaited,
    rooms::Refused,
};
use crate::{
    api::{Blocker, BlockerReason, PodRef, Time, Uid},
    cluster::{Removal, objects::Pod},
    drain::orders::Orders,
    pods::{
        Action, Answer, Cutoff, Patience, Stay, Subject,
        blocker::{self, Cause},
        remedy,
        surge::{self, Chore, Eviction, Step},
    },
};

pub struct Sweep<'a> {
    pub terms: Terms,
    /// Pods whose eviction is called for, now or after a wait.
    pub wanted: HashSet<Uid>,
    pub due: Vec<(&'a Subject, Trigger)>,
    pub refused: Vec<Refused<'a>>,
    pub chores: Vec<(&'a Subject, Chore)>,
    remaining: Vec<&'a Subject>,
    unconfirmed: usize,
    causes: Vec<(&'a Subject, Cause)>,
    /// Pods that wait for an earlier wave, with no cause of their own.
    later: Vec<&'a Subject>,
    is_default_order_given_up: bool,
    deadlines: Vec<Time>,
}

/// How a node's evictions stand.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// The pods that hold the drain, with those that are gone and whose replacements are awaited.
    pub remaining: Vec<Arc<Pod>>,
    /// Those of them that the cordon would not keep from coming back.
    pub may_return: Vec<PodRef>,
    /// Terminating pods that are no longer waited for, since the node is unreachable.
    pub unconfirmed: usize,
    /// How many of the remaining pods wait for an earlier wave by default, and so are no blockers.
    pub later: usize,
    /// Sorted, and not capped.
    pub blockers: Vec<Blocker>,
    /// When something changes by time alone.
    pub next: Option<Time>,
}

impl Progress {
    /// Whether all that holds the drain is meant to: pods that run to completion, and those that are ordered after them.
    pub fn is_intended_wait(&self) -> bool {
        let has_cause = |pod: &Arc<Pod>| self.blockers.iter().any(|blocker| blocker.pod.uid == pod.meta.uid);
        let unexplained = self.remaining.iter().filter(|pod| !has_cause(pod)).count();
        let waits_for_completion =
            self.blockers.iter().any(|blocker| blocker.reason == BlockerReason::WaitingForCompletion);
        waits_for_completion && unexplained <= self.later && self.blockers.iter().all(blocker::is_intended)
    }

    /// Those of the remaining pods that concern a drain with this cutoff.
    pub fn remaining_for(&self, cutoff: Option<Cutoff>) -> Vec<&Uid> {
        self.remaining
            .iter()
            .filter(|pod| cutoff.is_none_or(|cutoff| cutoff.includes(pod)))
            .map(|pod| &pod.meta.uid)
            .collect()
    }
}

pub fn sweep<'a>(subjects: &'a [Subject], orders: Option<&Orders>, attempts: &Attempts, now: Time) -> Sweep<'a> {
    let mut sweep = Sweep {
        terms: Terms {
            removal: orders.map_or(Removal::Evict, |orders| orders.removal),
            grace: orders.and_then(|orders| orders.grace),
        },
        wanted: HashSet::new(),
        due: Vec::new(),
        refused: Vec::new(),
        chores: Vec::new(),
        remaining: Vec::new(),
        unconfirmed: 0,
        causes: Vec::new(),
        later: Vec::new(),
        is_default_order_given_up: attempts.stalled_since.is_some_and(|since| now >= since + LONGEST_STALL),
        deadlines: Vec::new(),
    };
    let is_wanted = |subject: &Subject| orders.is_some_and(|orders| subject.must_go(orders.cutoff));
    for subject in
        subjects.iter().filter(|subject| subject.is_surged() && !subject.pod.meta.is_deleting() && !is_wanted(subject))
    {
        let eviction = match attempts.answer(&subject.pod) {
            _ if attempts.is_in_flight(&subject.pod) => Eviction::InFlight,
            Some(Answer::Accepted | Answer::Unknown(_)) => Eviction::InDoubt,
            _ => Eviction::Off,
        };
        sweep.surge(subject, eviction, attempts, now);
    }
    let Some(orders) = orders else { return sweep };
    // Whether decant's own pod has somewhere to go depends on every other Node, and those do not wake this one.
    let is_stranded = subjects.iter().any(|subject| subject.fate.action == Action::Stay(Stay::LastController));
    sweep.deadlines.extend(is_stranded.then(|| now + chrono::TimeDelta::seconds(10)));
    let going: Vec<_> = subjects.iter().filter(|subject| subject.must_go(orders.cutoff)).collect();
    sweep.remaining = going.iter().copied().filter(|subject| orders.patience.waits_for(&subject.pod, now)).collect();
    if orders.patience == Patience::OneSecond {
        sweep.unconfirmed = going.len() - sweep.remaining.len();
    }
    for subject in going {
        if subject.pod.meta.is_deleting() {
            sweep.await_end(subject, orders, attempts, now);
        } else if orders.removal == Removal::Evict
            && subject.fate.action == Action::WaitCompleted
            && !subject.is_surged()
        {
            sweep.causes.push((subject, blocker::waits_for_completion(subject)));
        } else if !orders.is_recorded {
            // The write of the status wakes the node again.
        } else if orders.removal == Removal::Delete {
            sweep.remove(subject, None, attempts, now);
        } else {
            sweep.in_its_turn(subject, attempts, now);
        }
    }
    sweep
}

impl<'a> Sweep<'a> {
    fn in_its_turn(&mut self, subject: &'a Subject, attempts: &Attempts, now: Time) {
        match if subject.is_surged() { Turn::Now } else { waves::turn(subject, &self.remaining) } {
            Turn::ByRuleAfter(order) => self.causes.push((subject, blocker::held_back(subject, order))),
            Turn::ByDefaultLater if !self.is_default_order_given_up => self.later.push(subject),
            Turn::Last => self.later.push(subject),
            _ if subject.is_surged() || subject.fate.action == Action::Surge => {
                let eviction =
                    if attempts.is_held_by_budget(&subject.pod) { Eviction::Refused } else { Eviction::Wanted };
                self.surge(subject, eviction, attempts, now);
            }
            _ => self.remove(subject, None, attempts, now),
        }
    }

    /// `not_surged` is why Surge does no more for a pod that it was asked for.
    fn remove(&mut self, subject: &'a Subject, not_surged: Option<&str>, attempts: &Attempts, now: Time) {
        let pod = &subject.pod;
        let is_due = self.schedule(subject, attempts, now);
        if attempts.is_held_by_budget(pod) {
            let waits = !is_due && !attempts.is_in_flight(pod);
            self.refused.push(Refused { subject, waits, at: attempts.refused_at(pod) });
        }
        let slow_at = attempts.in_flight_since(pod).or(is_due.then_some(now)).map(|sent| sent + blocker::SLOW);
        let refusal = attempts.answer(pod).and_then(|answer| blocker::refused(subject, answer));
        let returning = || blocker::keeps_returning(pod).offering([remedy::leave_on_the_node(pod)]);
        let cause = refusal
            .map(|refusal| refusal.despite_surge(not_surged, &subject.surge))
            .or_else(|| attempts.has_returned(pod).then(returning))
            .or_else(|| slow_at.filter(|at| now >= *at).map(|_| blocker::unanswered()));
        self.deadlines.extend(slow_at.filter(|_| cause.is_none()));
        self.causes.extend(cause.map(|cause| (subject, cause)));
    }

    fn surge(&mut self, subject: &'a Subject, eviction: Eviction, attempts: &Attempts, now: Time) {
        match surge::step(&subject.pod, &subject.surge, eviction, now) {
            Step::Evict(why) => self.remove(subject, Some(&why), attempts, now),
            // An ordinary eviction that was sent before Surge was asked for has to land first.
            Step::Chore(Chore::Detach) if attempts.is_in_flight(&subject.pod) => {}
            Step::Chore(chore) => self.chores.push((subject, chore)),
            Step::Wait(cause, next) => {
                // An eviction that finishes an unwanted surge is still to be sent, unless the surge can be undone.
                if eviction == Eviction::InFlight
                    && matches!(surge::step(&subject.pod, &subject.surge, Eviction::Off, now), Step::Evict(_))
                {
                    self.wanted.insert(subject.pod.meta.uid.clone());
                }
                self.causes.extend(cause.map(|cause| (subject, cause)));
                self.deadlines.extend(next);
            }
        }
    }

    fn await_end(&mut self, subject: &'a Subject, orders: &Orders, attempts: &Attempts, now: Time) {
        let pod = &subject.pod;
        // Asking again with a shorter grace period brings the end forward, and no budget applies any more.
        let grace =
            orders.grace.or(pod.spec.termination_grace_period_seconds.filter(|_| orders.removal == Removal::Delete));
        if grace.is_some_and(|grace| grace.max(1) < pod.meta.deletion_grace_period_seconds) {
            self.schedule(subject, attempts, now);
        }
        if !orders.patience.waits_for(pod, now) {
            return;
        }
        self.deadlines.extend(orders.patience.ends(pod));
        let (slow, changes_at) = blocker::terminating(pod, now);
        self.deadlines.extend(changes_at);
        let cause = slow.or_else(|| attempts.has_returned(pod).then(|| blocker::keeps_returning(pod)));
        self.causes.extend(cause.map(|cause| (subject, cause)));
    }

    /// Whether the default order keeps a pod behind others of which none is on its way out.
    fn is_stalled(&self) -> bool {
        let is_refused_or_waiting = |subject: &&Subject| {
            let is_same = |other: &Subject| other.pod.meta.uid == subject.pod.meta.uid;
            self.later.iter().any(|later| is_same(later))
                || self.causes.iter().any(|(other, cause)| is_same(other) && cause.reason != BlockerReason::Terminating)
        };
        !self.later.is_empty() && self.remaining.iter().all(is_refused_or_waiting)
    }

    /// Returns whether its eviction is due now.
    fn schedule(&mut self, subject: &'a Subject, attempts: &Attempts, now: Time) -> bool {
        self.wanted.insert(subject.pod.meta.uid.clone());
        let Some((at, trigger)) = attempts.due(subject, self.terms) else { return false };
        if at <= now {
            self.due.push((subject, trigger));
        }
        self.deadlines.push(at);
        at <= now
    }

    pub fn progress(
        mut self,
        attempts: &mut Attempts,
        mut awaited: Vec<Awaited>,
        reported: &[&Blocker],
        now: Time,
    ) -> Progress {
        if !self.is_default_order_given_up || self.remaining.is_empty() {
            attempts.stalled_since = self.is_stalled().then(|| attempts.stalled_since.unwrap_or(now));
            self.deadlines.extend(attempts.stalled_since.map(|since| since + LONGEST_STALL));
        }
        let mut remaining: Vec<_> = self.remaining.iter().map(|subject| subject.pod.clone()).collect();
        awaited.retain(|awaited| remaining.iter().all(|pod| pod.meta.uid != awaited.pod.meta.uid));
        remaining.extend(awaited.iter().map(|awaited| awaited.pod.clone()));
        self.deadlines.extend(awaited.iter().map(|awaited| awaited.until));
        let causes = self.causes.into_iter().map(|(subject, cause)| (&subject.pod, cause));
        let mut blockers = Vec::new();
        for (pod, cause) in causes.chain(awaited.iter().map(|awaited| (&awaited.pod, awaited.cause.clone()))) {
            let same = reported.iter().filter(|old| old.pod.uid == pod.meta.uid && old.reason == cause.reason);
            let since = attempts.blocked_since(pod, &cause, same.map(|old| old.since).min(), now);
            self.deadlines.extend(cause.needs_action_at(since));
            blockers.push(cause.into_blocker(pod, since, now));
        }
        blocker::sort(&mut blockers);
        Progress {
            remaining,
            may_return: Vec::new(),
            unconfirmed: self.unconfirmed,
            later: self.later.len(),
            blockers,
            next: self.deadlines.into_iter().filter(|at| *at > now).min(),
        }
    }
}

#[cfg(test)]
mod tests;
