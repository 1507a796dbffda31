//! Decides when to tell people of what. This file does no I/O.
//!
//! A concern is told once it has lasted, and its subject is told to have cleared once it has been without any concern
//! for a while. What falls due at about the same time goes in one message.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use chrono::TimeDelta;
use decant_api::{Time, Uid};
use decant_core::text;

use super::{
    completion::Completion,
    ledger::{Ledger, Told},
};
use crate::concerns::{Concern, ConcernKind};

/// A halt, a failed repair and a completion wait only this long, for others of their kind.
const BRIEF_WAIT: TimeDelta = TimeDelta::seconds(2);
/// The longest time that counts as a moment. A shorter `--notify-after` makes a moment shorter too.
const LONGEST_MOMENT: TimeDelta = TimeDelta::seconds(30);
/// A subject remembers this many of its occasions, which is more than it can have at once.
const MOST_OCCASIONS: usize = 8;

/// One item of a message.
#[derive(Clone, Debug, PartialEq)]
pub enum News {
    Concern(Concern),
    Completion(Completion),
    /// `key` is the subject's key in the ledger, and `subject` is empty if the ledger has not kept the name.
    Cleared {
        key: String,
        subject: String,
    },
}

/// Whether a list of concerns covers the whole cluster.
pub enum Coverage {
    /// The field has the UIDs of the rollouts that exist.
    Whole { rollouts: HashSet<Uid> },
    /// Some objects could not be read or may be out of date, so a missing concern has not necessarily cleared.
    Partial,
}

/// A concern that people have not been told of yet.
struct Untold {
    concern: Concern,
    due_at: Time,
    /// Since when the concern has been missing. A concern that comes back within a moment keeps its `due_at`.
    missing_since: Option<Time>,
}

pub struct Tracker {
    after: TimeDelta,
    ledger: Ledger,
    /// The keys are the digests of the subject and of the occasion.
    untold: BTreeMap<(String, String), Untold>,
    /// For each subject in the ledger that has no concern now, since when that is so.
    clear_since: BTreeMap<String, Time>,
    /// The completions that people have not been told of yet, each with the time at which it is due.
    completions: BTreeMap<Uid, (Completion, Time)>,
    has_observed: bool,
    sent_at: Time,
}

fn keys_of(concern: &Concern) -> (String, String) {
    (text::digest(&[concern.subject.kind, &concern.subject.name]), text::digest(&[&concern.occasion]))
}

impl Tracker {
    pub fn new(after: TimeDelta, ledger: Ledger) -> Self {
        let (untold, clear_since, completions) = Default::default();
        Self { after, ledger, untold, clear_since, completions, has_observed: false, sent_at: Time::default() }
    }

    /// How long a change has to last to count, and how far apart two items may be to share a message.
    fn moment(&self) -> TimeDelta {
        self.after.clamp(BRIEF_WAIT, LONGEST_MOMENT)
    }

    pub fn observe(&mut self, concerns: Vec<Concern>, coverage: &Coverage, now: Time) {
        let (moment, mut subjects, mut present) = (self.moment(), HashSet::new(), HashSet::new());
        for concern in concerns {
            let keys = keys_of(&concern);
            subjects.insert(keys.0.clone());
            let is_told = self.ledger.open.get(&keys.0).is_some_and(|Told(occasions, _)| occasions.contains(&keys.1));
            if is_told || !present.insert(keys.clone()) {
                continue;
            }
            // A new leader cannot know since when a person has been needed, and takes the object's word. Otherwise
            // leaders that keep changing would never tell anyone.
            let since = if self.has_observed { now } else { concern.since.min(now) };
            let lasts_until = if concern.kind == ConcernKind::NeedsPerson { since + self.after } else { now };
            let due_at = self.untold.get(&keys).map_or(lasts_until.max(now + BRIEF_WAIT), |known| known.due_at);
            self.untold.insert(keys, Untold { concern, due_at, missing_since: None });
        }
        self.untold
            .retain(|keys, untold| present.contains(keys) || now - *untold.missing_since.get_or_insert(now) < moment);
        self.clear_since.retain(|subject, _| !subjects.contains(subject) && matches!(coverage, Coverage::Whole { .. }));
        if let Coverage::Whole { rollouts } = coverage {
            for subject in self.ledger.open.keys().filter(|subject| !subjects.contains(*subject)) {
                self.clear_since.entry(subject.clone()).or_insert(now);
            }
            self.ledger.completed.retain(|rollout, _| rollouts.contains(rollout));
        }
        self.has_observed = true;
    }

    pub fn note_completion(&mut self, completion: Completion, now: Time) {
        let told = self.ledger.completed.get(&completion.uid);
        if told.is_none_or(|(occasion, at)| *occasion != completion.occasion && *at <= completion.at) {
            let due_at = self.completions.get(&completion.uid).map_or(now + BRIEF_WAIT, |(_, due_at)| *due_at);
            self.completions.insert(completion.uid.clone(), (completion, due_at));
        }
    }

    /// Whether nothing can fall due until the cluster changes.
    pub fn is_settled(&self) -> bool {
        self.untold.is_empty() && self.clear_since.is_empty() && self.completions.is_empty()
    }

    /// Returns the items of the message to send now, if one is due.
    pub fn due(&self, now: Time) -> Option<Vec<News>> {
        let moment = self.moment();
        let untold = || self.untold.values().filter(|untold| untold.missing_since.is_none());
        let times = || {
            let clearings = self.clear_since.values().map(|since| *since + moment);
            untold().map(|untold| untold.due_at).chain(self.completions.values().map(|(_, at)| *at)).chain(clearings)
        };
        let first = times().min().filter(|first| *first <= now)?;
        // A storm builds up over some time, so the message waits, within a limit, while more is about to fall due.
        let is_more_to_come = times().any(|at| now < at && at <= now + moment) && now < first + moment * 2;
        if is_more_to_come || now < self.sent_at + moment * 2 {
            return None;
        }
        let mut concerns: Vec<_> =
            untold().filter(|untold| untold.due_at <= now).map(|untold| untold.concern.clone()).collect();
        concerns.sort_by(|a, b| (a.kind, &a.subject).cmp(&(b.kind, &b.subject)));
        let completions =
            self.completions.values().filter(|(_, at)| *at <= now).map(|(own, _)| News::Completion(own.clone()));
        let cleared = self.clear_since.iter().filter(|(_, since)| **since + moment <= now);
        let by_subject: BTreeSet<_> =
            cleared.filter_map(|(key, _)| Some((self.ledger.open.get(key)?.1.clone(), key.clone()))).collect();
        let cleared = by_subject.into_iter().map(|(subject, key)| News::Cleared { key, subject });
        Some(concerns.into_iter().map(News::Concern).chain(completions).chain(cleared).collect())
    }

    /// Notes that `news` has been sent, and returns the ledger.
    pub fn note_sent(&mut self, news: &[News], now: Time) -> &Ledger {
        for item in news {
            match item {
                News::Concern(concern) => {
                    let keys = keys_of(concern);
                    self.untold.remove(&keys);
                    let Told(occasions, subject) = self.ledger.open.entry(keys.0).or_default();
                    occasions.drain(..occasions.len().saturating_sub(MOST_OCCASIONS - 1));
                    occasions.push(keys.1);
                    *subject = concern.subject.to_string();
                }
                News::Completion(sent) => {
                    self.completions
                        .retain(|_, (pending, _)| (&pending.uid, &pending.occasion) != (&sent.uid, &sent.occasion));
                    self.ledger.completed.insert(sent.uid.clone(), (sent.occasion.clone(), sent.at));
                }
                News::Cleared { key, .. } => {
                    self.clear_since.remove(key);
                    self.ledger.open.remove(key);
                }
            }
        }
        self.sent_at = now;
        &self.ledger
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use decant_rules::fixtures::at;

    use super::*;
    use crate::concerns::Subject;

    const FIVE_MINUTES: TimeDelta = TimeDelta::minutes(5);

    /// A concern about the node of this name, which holds during these seconds.
    type Spell = (&'static str, ConcernKind, Range<i64>);

    /// The second and the summary of a message.
    type Sent = (i64, &'static str);

    /// Runs the tracker through these `seconds`, and returns the second and a summary of each message.
    fn run(tracker: &mut Tracker, spells: &[Spell], seconds: Range<i64>) -> Vec<(i64, String)> {
        let mut sent = Vec::new();
        for second in seconds {
            let concern = |(node, kind, spell): &Spell| Concern {
                subject: Subject::new("Node", node),
                kind: *kind,
                occasion: format!("{kind:?}"),
                cause: second.to_string(),
                remedies: Vec::new(),
                since: at(spell.start),
            };
            let concerns = spells.iter().filter(|(.., spell)| spell.contains(&second)).map(concern).collect();
            tracker.observe(concerns, &Coverage::Whole { rollouts: HashSet::from(["r".into()]) }, at(second));
            let Some(news) = tracker.due(at(second)) else { continue };
            tracker.note_sent(&news, at(second));
            let summary = news.iter().map(|item| match item {
                News::Concern(concern) => format!("+{}", concern.subject.name),
                News::Completion(completion) => completion.rollout.clone(),
                News::Cleared { subject, .. } => subject.replace("Node ", "-"),
            });
            sent.push((second, summary.collect()));
        }
        sent
    }

    #[test]
    fn each_concern_is_told_once_after_it_has_lasted_and_a_storm_shares_a_message() {
        use ConcernKind::{NeedsPerson as Person, RepairFailed as Repair};
        let cases: [(&[Spell], &[Sent]); 7] = [
            (&[("a", Person, 1..290)], &[]),
            (&[("a", Person, 1..900)], &[(301, "+a"), (930, "-a")]),
            // A gap of a moment neither restarts the wait nor counts as a clearing.
            (&[("a", Person, 1..200), ("a", Person, 210..500), ("a", Person, 520..2000)], &[(301, "+a")]),
            (&[("a", Person, 1..200), ("a", Person, 260..2000)], &[(560, "+a")]),
            (
                &[("a", Person, 1..900), ("b", Person, 20..905), ("c", Person, 45..920)],
                &[(345, "+a+b+c"), (950, "-a-b-c")],
            ),
            (&[("a", Repair, 1..2000), ("b", Repair, 10..2000), ("c", Repair, 40..2000)], &[(3, "+a"), (63, "+b+c")]),
            // A subject has cleared only when all of its concerns have.
            (&[("a", Person, 1..500), ("a", Repair, 500..900)], &[(301, "+a"), (502, "+a"), (930, "-a")]),
        ];
        for (spells, expected) in cases {
            let sent = run(&mut Tracker::new(FIVE_MINUTES, Ledger::default()), spells, 0..2000);
            assert_eq!(
                sent.iter().map(|(at, summary)| (*at, summary.as_str())).collect::<Vec<_>>(),
                expected,
                "{spells:?}"
            );
        }
    }

    #[test]
    fn a_new_leader_repeats_nothing_and_does_not_restart_the_wait() {
        let spells = [("a", ConcernKind::NeedsPerson, 1..700), ("b", ConcernKind::NeedsPerson, 200..2000)];
        let completion = Completion {
            rollout: "r".into(),
            uid: "r".into(),
            occasion: "1".into(),
            at: at(0),
            summary: String::new(),
        };
        let mut first = Tracker::new(FIVE_MINUTES, Ledger::default());
        first.note_completion(completion.clone(), at(0));
        assert_eq!(run(&mut first, &spells, 0..400), [(2, "r".into()), (301, "+a".into())]);
        let mut second = Tracker::new(FIVE_MINUTES, first.ledger);
        second.note_completion(completion, at(400));
        assert_eq!(run(&mut second, &spells, 400..2000), [(500, "+b".into()), (730, "-a".into())]);
    }

    #[test]
    fn subjects_whose_names_the_ledger_has_not_kept_clear_in_one_message() {
        let open = ["a", "b", "c"].map(|key| (key.to_owned(), Told::default())).into();
        let mut tracker = Tracker::new(FIVE_MINUTES, Ledger { open, ..Ledger::default() });
        assert_eq!(run(&mut tracker, &[], 0..600).len(), 1);
        assert!(tracker.ledger.open.is_empty());
    }

    #[test]
    fn nothing_clears_while_the_cluster_cannot_be_read() {
        let mut tracker = Tracker::new(FIVE_MINUTES, Ledger::default());
        assert_eq!(run(&mut tracker, &[("a", ConcernKind::RepairFailed, 0..10)], 0..15).len(), 1);
        (15..600).for_each(|second| tracker.observe(Vec::new(), &Coverage::Partial, at(second)));
        assert_eq!(tracker.due(at(600)), None);
    }
}
