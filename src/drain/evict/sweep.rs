//! Which of a node's pods to evict now, and what holds the others. No I/O.

use std::{collections::HashSet, sync::Arc};

use super::{
    attempts::{Attempts, Terms, Trigger},
    replacements::Awaited,
    rooms::Refused,
};
use crate::{
    api::{Blocker, PodRef, Time, Uid},
    cluster::{Removal, objects::Pod},
    drain::orders::Orders,
    pods::{
        Action, Answer, Cutoff, Patience, Stay, Subject,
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
    /// The pods that hold the drain, with those that are gone and whose replacements are awaited.
    pub remaining: Vec<Arc<Pod>>,
    /// Those of them that the cordon would not keep from coming back.
    pub may_return: Vec<PodRef>,
    /// Terminating pods that are no longer waited for, since the node is unreachable.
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
    if orders.patience == Patience::OneSecond {
        sweep.unconfirmed = going.len() - sweep.remaining.len();
    }
    let wave = sweep.remaining.iter().map(|subject| subject.fate.order).min();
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
            sweep.remove(subject, attempts, now);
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

    pub fn progress(
        mut self,
        attempts: &mut Attempts,
        mut awaited: Vec<Awaited>,
        reported: &[&Blocker],
        now: Time,
    ) -> Progress {
        let mut remaining: Vec<_> = self.remaining.iter().map(|subject| subject.pod.clone()).collect();
        awaited.retain(|awaited| remaining.iter().all(|pod| pod.meta.uid != awaited.pod.meta.uid));
        remaining.extend(awaited.iter().map(|awaited| awaited.pod.clone()));
        self.deadlines.extend(awaited.iter().map(|awaited| awaited.until));
        let causes = self.causes.into_iter().map(|(subject, cause)| (&subject.pod, cause));
        let mut blockers = Vec::new();
        for (pod, cause) in causes.chain(awaited.iter().map(|awaited| (&awaited.pod, awaited.cause.clone()))) {
            let same = reported.iter().filter(|old| old.pod.uid == pod.meta.uid && old.reason == cause.reason);
            let since = attempts.blocked_since(pod, cause.reason, same.map(|old| old.since).min(), now);
            self.deadlines.extend((cause.urgency == Urgency::IfItLasts).then(|| since + blocker::PATIENCE));
            blockers.push(cause.into_blocker(pod, since, now));
        }
        blocker::sort(&mut blockers);
        Progress {
            remaining,
            may_return: Vec::new(),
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
            is_recorded: true,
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
        (due, sweep.progress(attempts, Vec::new(), &[], at(seconds)))
    }

    #[test]
    fn a_terminating_pod_is_waited_for_as_long_as_is_useful() {
        const WEEK: i64 = 604_800;
        for (patience, grace, seconds, remaining, unconfirmed, overdue) in [
            (Patience::UntilGone, 30, 39, 1, 0, false),
            (Patience::UntilGone, 30, 40, 1, 0, true),
            (Patience::UntilGone, 0, 1, 1, 0, false),
            (Patience::UntilStopped, 30, 40, 1, 0, true),
            (Patience::UntilStopped, 0, 1, 0, 0, false),
            (Patience::OneSecond, WEEK, 0, 1, 0, false),
            (Patience::OneSecond, WEEK, 1, 0, 1, false),
        ] {
            let (due, progress) =
                run(&[terminating(grace)], &Orders { patience, ..orders() }, &mut Attempts::default(), seconds);
            let is_overdue =
                progress.blockers.iter().any(|blocker| blocker.reason == BlockerReason::TerminationOverdue);
            assert_eq!((progress.remaining.len(), progress.unconfirmed, is_overdue), (remaining, unconfirmed, overdue));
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
    fn nothing_is_evicted_until_the_status_shows_that_it_will_be() {
        let orders = Orders { is_recorded: false, ..orders() };
        let (due, progress) = run(&[subject(pod("p", json!({})))], &orders, &mut Attempts::default(), 0);
        assert_eq!((due.len(), progress.remaining.len()), (0, 1));
    }

    #[test]
    fn after_completion_only_pods_that_were_sent_on_purpose_stay() {
        for (created, came_by, owner, open_until, waits_for_jobs, holds) in [
            (9, "name", None, None, false, true),
            (9, "toleration", Some("Job"), Some(15), false, true),
            (10, "name", None, None, true, false),
            (10, "scheduler", None, None, false, true),
            (14, "name", None, Some(15), false, true),
            (14, "toleration", None, Some(15), false, false),
            (15, "name", None, Some(15), false, false),
            (15, "toleration", Some("StatefulSet"), None, false, true),
            (15, "name", Some("Anything"), None, false, true),
            (15, "scheduler", Some("Job"), None, false, true),
            (15, "toleration", Some("Job"), None, false, false),
            (14, "name", Some("Job"), Some(15), false, false),
            (15, "toleration", Some("Job"), None, true, true),
        ] {
            let metadata = json!({
                "creationTimestamp": at(created),
                "ownerReferences": owner.map(|kind| json!([{"apiVersion": "batch/v1", "kind": kind, "name": "a", "uid": "a", "controller": true}])),
                "managedFields": (came_by == "name").then(|| json!([{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}])),
            });
            let tolerations = (came_by == "toleration").then(|| json!([{"operator": "Exists"}]));
            let subjects = [subject(pod("p", json!({"metadata": metadata, "spec": {"tolerations": tolerations}})))];
            let cutoff = Some(Cutoff { completed: at(10), open_until: open_until.map(at), waits_for_jobs });
            let (_, progress) = run(&subjects, &Orders { cutoff, ..orders() }, &mut Attempts::default(), 20);
            assert_eq!(progress.remaining.len(), usize::from(holds), "{created} {came_by} {owner:?} {open_until:?}");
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
