//! Which of a node's pods to evict now, and what holds the others. No I/O.

use std::{collections::HashSet, sync::Arc};

use super::{
    attempts::{Attempts, Terms, Trigger},
    rooms::Refused,
};
use crate::{
    api::{Blocker, Time, Uid},
    cluster::{Removal, objects::Pod},
    drain::orders::Orders,
    pods::{
        Action, Answer, Cutoff, Stay, Subject,
        blocker::{self, Cause, Urgency},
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
    deadlines: Vec<Time>,
}

/// How a node's evictions stand.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    /// The pods that hold the drain.
    pub remaining: Vec<Arc<Pod>>,
    /// Terminating pods that are no longer waited for.
    pub unconfirmed: usize,
    /// Sorted, and not capped.
    pub blockers: Vec<Blocker>,
    /// When something changes by time alone.
    pub next: Option<Time>,
}

impl Progress {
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
    sweep.unconfirmed = going.len() - sweep.remaining.len();
    let wave = sweep.remaining.iter().map(|subject| subject.fate.order).min();
    for subject in going {
        if subject.pod.meta.is_deleting() {
            sweep.await_end(subject, orders, attempts, now);
        } else if orders.removal == Removal::Delete {
            sweep.remove(subject, attempts, now);
        } else if subject.fate.action == Action::WaitCompleted && !subject.is_surged() {
            sweep.causes.push((subject, blocker::waits_for_completion()));
        } else if subject.is_surged() || (subject.fate.action == Action::Surge && Some(subject.fate.order) == wave) {
            sweep.surge(subject, Eviction::Wanted, attempts, now);
        } else if Some(subject.fate.order) == wave {
            sweep.remove(subject, attempts, now);
        }
    }
    sweep
}

impl<'a> Sweep<'a> {
    fn remove(&mut self, subject: &'a Subject, attempts: &Attempts, now: Time) {
        let pod = &subject.pod;
        let is_due = self.schedule(subject, attempts, now);
        if attempts.is_held_by_budget(pod) {
            let waits = !is_due && !attempts.is_in_flight(pod);
            self.refused.push(Refused { subject, waits, at: attempts.refused_at(pod) });
        }
        let refusal = attempts.answer(pod).and_then(|answer| blocker::refused(subject, answer));
        let cause = refusal.or_else(|| attempts.has_returned(pod).then(|| blocker::keeps_returning(pod)));
        self.causes.extend(cause.map(|cause| (subject, cause)));
    }

    fn surge(&mut self, subject: &'a Subject, eviction: Eviction, attempts: &Attempts, now: Time) {
        match surge::step(&subject.pod, &subject.surge, eviction, now) {
            Step::Evict => self.remove(subject, attempts, now),
            // An ordinary eviction that was sent before Surge was asked for has to land first.
            Step::Chore(Chore::Detach) if attempts.is_in_flight(&subject.pod) => {}
            Step::Chore(chore) => self.chores.push((subject, chore)),
            Step::Wait(cause, next) => {
                // An eviction that finishes an unwanted surge is still to be sent, unless the surge can be undone.
                if eviction == Eviction::InFlight
                    && surge::step(&subject.pod, &subject.surge, Eviction::Off, now) == Step::Evict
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
        self.deadlines.extend(blocker::overdue_at(pod));
        if blocker::overdue_at(pod).is_some_and(|at| now >= at) {
            self.causes.push((subject, blocker::overdue(pod)));
        } else if attempts.has_returned(pod) {
            self.causes.push((subject, blocker::keeps_returning(pod)));
        }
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

    pub fn progress(mut self, attempts: &mut Attempts, reported: &[&Blocker], now: Time) -> Progress {
        let mut blockers = Vec::new();
        for (Subject { pod, .. }, cause) in self.causes {
            let same = reported.iter().filter(|old| old.pod.uid == pod.meta.uid && old.reason == cause.reason);
            let since = attempts.blocked_since(pod, cause.reason, same.map(|old| old.since).min(), now);
            self.deadlines.extend((cause.urgency == Urgency::IfItLasts).then(|| since + blocker::PATIENCE));
            blockers.push(cause.into_blocker(pod, since, now));
        }
        blocker::sort(&mut blockers);
        Progress {
            remaining: self.remaining.iter().map(|subject| subject.pod.clone()).collect(),
            unconfirmed: self.unconfirmed,
            blockers,
            next: self.deadlines.into_iter().filter(|at| *at > now).min(),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::{
        api::BlockerReason,
        fixtures::{at, pod, seeded, subject},
        pods::Patience,
    };

    fn orders() -> Orders {
        let seniority = (at(0), String::new());
        Orders {
            grace: None,
            default_action: crate::api::DefaultAction::Evict,
            removal: Removal::Evict,
            wants_force: false,
            patience: Patience::UntilGone,
            cutoff: None,
            seniority,
        }
    }

    /// Deleted at 0 s.
    fn terminating(grace: i64) -> Subject {
        subject(pod("p", json!({"metadata": {"deletionTimestamp": at(grace), "deletionGracePeriodSeconds": grace}})))
    }

    fn run(subjects: &[Subject], orders: &Orders, attempts: &mut Attempts, seconds: i64) -> (Vec<String>, Progress) {
        attempts.observe(&subjects.iter().map(|subject| subject.pod.clone()).collect::<Vec<_>>(), at(seconds));
        let sweep = sweep(subjects, Some(orders), attempts, at(seconds));
        let due = sweep.due.iter().map(|(subject, _)| subject.pod.meta.name.clone()).collect();
        (due, sweep.progress(attempts, &[], at(seconds)))
    }

    #[test]
    fn a_terminating_pod_is_waited_for_as_long_as_is_useful() {
        const WEEK: i64 = 604_800;
        for (patience, grace, seconds, remaining, overdue) in [
            (Patience::UntilGone, 30, 39, 1, false),
            (Patience::UntilGone, 30, 40, 1, true),
            (Patience::GracePeriod, 30, 29, 1, false),
            (Patience::GracePeriod, 30, 30, 0, false),
            (Patience::OneSecond, WEEK, 0, 1, false),
            (Patience::OneSecond, WEEK, 1, 0, false),
        ] {
            let (due, progress) =
                run(&[terminating(grace)], &Orders { patience, ..orders() }, &mut Attempts::default(), seconds);
            let is_overdue =
                progress.blockers.iter().any(|blocker| blocker.reason == BlockerReason::TerminationOverdue);
            assert_eq!(
                (progress.remaining.len(), progress.unconfirmed, is_overdue),
                (remaining, 1 - remaining, overdue)
            );
            assert!(due.is_empty());
        }
    }

    #[test]
    fn a_longer_grace_period_is_shortened() {
        for (grace, due) in [(29, 1), (30, 0)] {
            let orders = Orders { grace: Some(grace), ..orders() };
            assert_eq!(run(&[terminating(30)], &orders, &mut Attempts::default(), 0).0.len(), due);
        }
    }

    #[test]
    fn a_refused_pod_holds_back_no_other_of_its_wave() {
        let (mut attempts, subjects) = (Attempts::default(), ["a", "b"].map(|name| subject(pod(name, json!({})))));
        run(&subjects, &orders(), &mut attempts, 0);
        attempts.send(&subjects[0], Terms { removal: Removal::Evict, grace: None }, Trigger::First);
        attempts.land(&subjects[0].pod.meta.uid, Some((Answer::Webhook("no".into()), at(0))));
        let (due, progress) = run(&subjects, &orders(), &mut attempts, 1);
        assert_eq!((due, progress.blockers.len(), progress.next), (vec!["b".to_owned()], 1, Some(at(5))));
    }

    #[test]
    fn an_unwanted_surge_is_undone_only_if_no_eviction_may_yet_land() {
        let reference = |name: &str| surge::Reference { name: name.into(), uid: name.into() };
        let origin = surge::Origin {
            pod_template_hash: "1".into(),
            replica_set: reference("set"),
            deployment: reference("web"),
        };
        let workload: Arc<crate::cluster::objects::Workload> =
            crate::fixtures::object("web", json!({}), json!({"spec": {"replicas": 1}}));
        let mut surged = [subject(pod("p", origin.detach(&pod("p", json!({})))))];
        let family =
            surge::Family { origin, deployment: Some(workload.clone()), replica_set: Some(workload), pods: Vec::new() };
        surged[0].surge = surge::Situation::Known(family);
        for (answer, restores) in
            [(None, false), (Some(Answer::Unknown(String::new())), false), (Some(Answer::Budget), true)]
        {
            let mut attempts = Attempts::default();
            attempts.observe(&[surged[0].pod.clone()], at(0));
            attempts.send(&surged[0], Terms { removal: Removal::Evict, grace: None }, Trigger::First);
            answer.iter().for_each(|answer| attempts.land(&surged[0].pod.meta.uid, Some((answer.clone(), at(0)))));
            let chores = sweep(&surged, None, &attempts, at(1)).chores;
            assert_eq!(chores.iter().any(|(_, chore)| *chore == Chore::Restore), restores, "{answer:?}");
        }
    }

    #[test]
    fn after_completion_only_older_pods_go() {
        for (created, tolerates, open_until, goes) in [
            (9, false, None, true),
            (9, true, Some(15), true),
            (10, false, None, false),
            (14, false, Some(15), true),
            (14, true, Some(15), false),
            (15, false, Some(15), false),
        ] {
            let tolerations = tolerates.then(|| json!([{"operator": "Exists"}]));
            let fields = json!({"metadata": {"creationTimestamp": at(created)}, "spec": {"tolerations": tolerations}});
            let cutoff = Some(Cutoff { completed: at(10), open_until: open_until.map(at) });
            let (due, _) =
                run(&[subject(pod("p", fields))], &Orders { cutoff, ..orders() }, &mut Attempts::default(), 20);
            assert_eq!(due.len(), usize::from(goes), "{created} {tolerates} {open_until:?}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn exactly_the_lowest_wave_is_evicted(
            pods in prop::collection::vec((-1..2_i64, 0..3_usize, any::<bool>()), 0..8),
            force in any::<bool>(),
        ) {
            let actions = [Action::Evict, Action::WaitCompleted, Action::Stay(Stay::Skipped)];
            let subjects: Vec<_> = pods.iter().enumerate().map(|(n, (order, action, deleted))| {
                let mut subject = subject(pod(&n.to_string(), json!({"metadata": {"deletionTimestamp": deleted.then(|| at(30))}})));
                (subject.fate.order, subject.fate.action) = (*order, actions[*action]);
                subject
            }).collect();
            let removal = if force { Removal::Delete } else { Removal::Evict };
            let (due, progress) = run(&subjects, &Orders { removal, ..orders() }, &mut Attempts::default(), 0);

            let going = pods.iter().filter(|(_, action, _)| *action != 2);
            prop_assert_eq!(progress.remaining.len(), going.clone().count());
            for (n, (order, action, deleted)) in pods.iter().enumerate() {
                let its_turn = *action == 0 && going.clone().all(|(other, ..)| other >= order);
                prop_assert_eq!(due.contains(&n.to_string()), !deleted && *action != 2 && (force || its_turn));
            }
        }
    }
}
