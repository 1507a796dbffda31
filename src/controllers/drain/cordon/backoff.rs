//! Slows down decant's retries when something else keeps removing or refusing one of its marks. A mark is a cordon,
//! taint, label or annotation that decant puts on a Node. This file does no I/O.
//!
//! Such a mark is called "contested". A drain whose cordon is contested cannot continue, and reports that in its
//! status. A drain continues without any other contested mark.
//!
//! `CORDONS` are the two forms of cordon: `spec.unschedulable`, and a `NoSchedule` taint of decant's own. A mark is
//! "withheld" while decant pauses between two tries to add it.

use std::{collections::BTreeMap, time::Duration};

use chrono::TimeDelta;
use decant_api::Time;
use decant_core::Backoff;
use decant_rules::model::{CORDONS, Mark, Marks, Node};

use super::marks::WantedMarks;

/// A mark is added this many times without a pause, since a person who lifts a cordon may well try twice.
const FREE_TRIES: u32 = 3;
const RETRIES: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(1));
/// A contested mark that has stayed on the Node for this long counts as being in place.
const HOLDS_AFTER: TimeDelta = TimeDelta::seconds(5);
/// When a mark has not had to be added again for this long, its earlier tries are forgotten.
const FORGOTTEN_AFTER: TimeDelta = TimeDelta::minutes(10);

/// How often, and when, decant has tried to add each mark to one Node.
#[derive(Default)]
pub struct MarkBackoff(BTreeMap<Mark, Tries>);

struct Tries {
    count: u32,
    last: Time,
    /// A message that says what removes or refuses the mark, once decant has looked into that.
    cause: Option<String>,
}

impl Tries {
    /// When the next try is due. `None` while the mark still has tries that need no pause.
    fn next(&self) -> Option<Time> {
        let beyond = self.count.checked_sub(FREE_TRIES)?;
        Some(self.last + RETRIES.delta(beyond.saturating_add(1)))
    }
}

impl MarkBackoff {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Forgets the tries of the marks that are no longer wanted, or that were last tried [`FORGOTTEN_AFTER`] ago or
    /// longer.
    pub fn forget_old(&mut self, wanted: &WantedMarks, now: Time) {
        self.0.retain(|mark, tries| wanted.keeps(*mark) && now < tries.last + FORGOTTEN_AFTER);
    }

    /// Changes `wanted` so that it does not add the marks whose next try is not due yet, and returns those marks.
    pub fn withhold(&self, node: &Node, wanted: &mut WantedMarks, now: Time) -> Marks {
        let is_pausing = |tries: &Tries| tries.next().is_some_and(|next| now < next);
        let pausing =
            self.0.iter().filter(|(mark, tries)| wanted.keeps(**mark) && is_pausing(tries) && !mark.is_on(node));
        let withheld: Marks = pausing.map(|(mark, _)| *mark).collect();
        wanted.present.retain(|mark| !withheld.contains(mark));
        wanted.untouched.extend(&withheld);
        withheld
    }

    pub fn note_added(&mut self, mark: Mark, now: Time) {
        let tries = self.0.entry(mark).or_insert(Tries { count: 0, last: now, cause: None });
        (tries.count, tries.last) = (tries.count.saturating_add(1), now);
    }

    /// Notes that the patch which was to add `mark` was refused, so that the next patch is sent without that mark.
    pub fn note_refused(&mut self, mark: Mark, cause: String, now: Time) {
        // The count is raised to at least `FREE_TRIES`, so that the pauses begin with the first refusal.
        let count = self.0.get(&mark).map_or(0, |tries| tries.count.saturating_add(1)).max(FREE_TRIES);
        self.0.insert(mark, Tries { count, last: now, cause: Some(cause) });
    }

    /// Returns the empty place in which the caller can store what keeps removing `mark`. Returns `None` if that cause
    /// is already known, or if the mark has not been tried.
    pub fn missing_cause(&mut self, mark: Mark) -> Option<&mut Option<String>> {
        self.0.get_mut(&mark).map(|tries| &mut tries.cause).filter(|cause| cause.is_none())
    }

    /// The message that explains why the cordon is contested, if it is.
    pub fn about_the_cordon(&self, node: &Node, now: Time) -> Option<&str> {
        self.ongoing(node, now).find(|(mark, _)| CORDONS.contains(mark)).map(|(_, cause)| cause)
    }

    /// The message that explains why a mark other than the cordon is contested, if any is.
    pub fn about_other_marks(&self, node: &Node, now: Time) -> Option<&str> {
        self.ongoing(node, now).find(|(mark, _)| !CORDONS.contains(mark)).map(|(_, cause)| cause)
    }

    /// The next time at which a contested mark is tried again, or starts to count as being in place.
    pub fn next(&self, now: Time) -> Option<Time> {
        let contested = self.0.values().filter(|tries| tries.cause.is_some());
        contested
            .flat_map(|tries| [tries.next(), Some(tries.last + HOLDS_AFTER)])
            .flatten()
            .filter(|at| *at > now)
            .min()
    }

    /// The contested marks that are missing from the Node or were added only a moment ago, each with its message.
    fn ongoing(&self, node: &Node, now: Time) -> impl Iterator<Item = (Mark, &str)> {
        let unsettled = self.0.iter().filter(move |(mark, tries)| !mark.is_on(node) || now < tries.last + HOLDS_AFTER);
        unsettled.filter_map(|(mark, tries)| Some((*mark, tries.cause.as_deref()?)))
    }
}

#[cfg(test)]
mod tests {
    use decant_api::CordonKind;
    use decant_rules::fixtures::{at, node};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_mark_that_never_stays_is_tried_less_and_less_often() {
        let (mut backoff, node) = (MarkBackoff::default(), node("n", json!({})));
        let mut tried_at = Vec::new();
        for seconds in (0..250).flat_map(|second| [second; 5]) {
            let mut wanted = WantedMarks::default();
            wanted.hold(CordonKind::Unschedulable);
            if backoff.withhold(&node, &mut wanted, at(seconds)).is_empty() {
                backoff.note_added(Mark::Unschedulable, at(seconds));
                tried_at.push(seconds);
            }
        }
        assert_eq!(tried_at, [0, 0, 0, 2, 6, 14, 30, 62, 122, 182, 242]);
    }
}
