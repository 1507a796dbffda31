//! The report that says what a drain, a removal or a rollout has cost. `decant drain`, `decant remove` and
//! `decant rollout start` print it when they end, and `decant history --rollout` prints it later.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use decant_api::{DrainRecordSpec, Duration, PodOutcome, RecordedOutage, Time};
use decant_core::{stamp, text};
use decant_rules::history::{self, LASTING};
use serde::Serialize;

use super::output;

/// How many outages the text names. The others are counted.
const MOST_OUTAGES: usize = 20;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClosingReport {
    pub nodes: NodeTally,
    pods_moved: PodTally,
    /// The longest outages come first.
    outages: Vec<RecordedOutage>,
    longest_wait: Option<Holdup>,
}

/// How the nodes have fared. A node that is left cordoned is also counted in one of the other fields.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeTally {
    pub done: usize,
    pub skipped: usize,
    pub failed: Vec<String>,
    /// The number of nodes that are still in progress, or that have not been started.
    pub unfinished: usize,
    pub left_cordoned: Vec<String>,
}

#[derive(Serialize)]
struct PodTally {
    evicted: usize,
    surged: usize,
    forced: usize,
    other: usize,
}

/// A period in which one node could not advance.
#[derive(Clone, Serialize)]
pub struct Holdup {
    pub node: String,
    pub since: Time,
    pub until: Time,
    /// What the node waited for, in words that follow "waited for".
    pub cause: String,
}

impl ClosingReport {
    /// `other_waits` are waits that no record shows, such as those for a Machine's hooks.
    pub fn new(nodes: NodeTally, records: &[DrainRecordSpec], other_waits: &[Holdup], now: Time) -> Self {
        // Two NodeDrains of the same node both list its pods and its outages.
        let pods: BTreeMap<_, _> =
            records.iter().flat_map(|record| &record.pods).map(|pod| (&pod.uid, pod.outcome)).collect();
        let count = |outcome| pods.values().filter(|own| **own == Some(outcome)).count();
        let mut outages = BTreeMap::new();
        for outage in records.iter().flat_map(|record| &record.outages) {
            history::note_outages(outages.entry((&outage.workload, outage.since)).or_default(), [outage.clone()]);
        }
        let mut outages: Vec<_> = outages.into_values().flatten().collect();
        outages.sort_by_key(|outage| outage.since - outage.until.unwrap_or(now));
        let waits = records.iter().flat_map(|record| waits_of(record, now)).chain(other_waits.iter().cloned());
        Self {
            nodes,
            pods_moved: PodTally {
                evicted: count(PodOutcome::Evicted),
                surged: count(PodOutcome::Surged),
                forced: count(PodOutcome::Forced),
                other: count(PodOutcome::Other),
            },
            outages,
            longest_wait: waits
                .filter(|wait| wait.until - wait.since >= LASTING)
                .max_by_key(|wait| wait.until - wait.since),
        }
    }

    pub fn render(&self, heading: &str, now: Time) -> String {
        let mut lines = vec![self.nodes.render(), self.pods_moved.render()];
        lines.extend(self.outages.is_empty().then(|| "Downtime: no workload was left without a ready pod".to_owned()));
        lines.extend(
            self.outages.iter().take(MOST_OUTAGES).map(|outage| format!("Downtime: {}", describe_outage(outage, now))),
        );
        let unlisted = self.outages.len().saturating_sub(MOST_OUTAGES);
        lines.extend(
            (unlisted > 0)
                .then(|| format!("Downtime: {}, which decant history lists", text::count(unlisted, "shorter outage"))),
        );
        lines.push(match &self.longest_wait {
            Some(Holdup { node, since, until, cause }) => {
                format!("Longest wait: {node} waited {} for {cause}", length(*since, *until))
            }
            None => format!("Longest wait: none lasted {}s", LASTING.num_seconds()),
        });
        output::paragraph(0, heading) + &lines.iter().map(|line| output::paragraph(2, line)).collect::<String>()
    }

    /// Prints the report at the end of a command that began to wait at `started`.
    pub fn print_after(&self, started: Time, now: Time) -> super::failure::Outcome {
        output::print(&format!("\n{}", self.render(&format!("Report, after {}:", length(started, now)), now)))
    }
}

impl NodeTally {
    fn render(&self) -> String {
        let named = |nodes: &[String], state: &str| match nodes {
            [] => format!("0 {state}"),
            _ => format!("{} {state} ({})", nodes.len(), text::list(nodes, 10)),
        };
        let unfinished = if self.unfinished == 0 { String::new() } else { format!(", {} unfinished", self.unfinished) };
        let (failed, cordoned) = (named(&self.failed, "failed"), named(&self.left_cordoned, "left cordoned"));
        format!("Nodes: {} done, {} skipped, {failed}{unfinished}; {cordoned}", self.done, self.skipped)
    }
}

impl PodTally {
    fn render(&self) -> String {
        let parts = [
            (self.evicted, "evicted"),
            (self.surged, "surged"),
            (self.forced, "deleted by force"),
            (self.other, "gone in other ways"),
        ];
        let ways = parts.iter().filter(|(count, _)| *count > 0).map(|(count, way)| format!("{count} {way}"));
        match parts.iter().map(|(count, _)| count).sum::<usize>() {
            0 => "Pods moved: 0".to_owned(),
            total => format!("Pods moved: {total} ({})", text::list(ways, parts.len())),
        }
    }
}

/// Returns the waits for blockers, and the wait in the queue.
fn waits_of(record: &DrainRecordSpec, now: Time) -> impl Iterator<Item = Holdup> {
    let wait = |since, until, cause| Holdup { node: record.node_name.clone(), since, until, cause };
    let blockers = record.blockers.iter().map(move |blocker| {
        wait(blocker.since, blocker.until, format!("pod {} ({}): {}", blocker.pod, blocker.reason, blocker.message))
    });
    let wanted_since = record.requested_at.max(record.booked_for.unwrap_or_default());
    let queued = (!record.node_drain.is_empty()).then(|| {
        let cause = "its turn to start".to_owned();
        wait(wanted_since, record.admitted_at.or(record.released_at).unwrap_or(now), cause)
    });
    blockers.chain(queued)
}

pub fn describe_outage(RecordedOutage { workload, since, until, unconfirmed }: &RecordedOutage, now: Time) -> String {
    if *unconfirmed {
        let since = stamp(*since);
        return format!(
            "{workload} may have lost its last ready pod at {since}; decant could not read its pods to tell"
        );
    }
    if let Some(until) = until {
        return format!("{workload} had no ready pod for {}, from {}", length(*since, *until), stamp(*since));
    }
    // After a long time, it is more likely that decant missed the recovery than that the workload is still down.
    let age = (now - *since < TimeDelta::hours(1)).then(|| format!(" {} ago,", length(*since, now)));
    let (age, since) = (age.unwrap_or_default(), stamp(*since));
    format!("{workload} lost its last ready pod{age} at {since}, and decant has not seen it recover")
}

/// Formats the time from `since` to `until`, as in `6m12s`. The time is rounded to the nearest second, but not to zero.
pub fn length(since: Time, until: Time) -> String {
    Duration::rounded(until - since).into()
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::at;
    use serde_json::{Value, json};

    use super::*;

    fn record(fields: Value) -> DrainRecordSpec {
        let mut record = json!(DrainRecordSpec {
            node_name: "a".into(),
            node_drain: "d".into(),
            requested_at: at(0),
            admitted_at: Some(at(0)),
            ..Default::default()
        });
        decant_rules::fixtures::merge(&mut record, &fields);
        serde_json::from_value(record).unwrap()
    }

    fn render(records: &[DrainRecordSpec]) -> String {
        ClosingReport::new(NodeTally::default(), records, &[], at(1000)).render("", at(1000))
    }

    #[test]
    fn the_longest_wait_is_a_blocker_or_the_queue_but_never_a_booking() {
        let blocker =
            json!([{"pod": "n/p", "reason": "BudgetExhausted", "since": at(100), "until": at(172), "message": "why"}]);
        for (fields, expected) in [
            (json!({"admittedAt": at(9)}), "none lasted 10s"),
            (json!({"admittedAt": at(60), "blockers": blocker}), "a waited 1m12s for pod n/p (BudgetExhausted): why"),
            (json!({"admittedAt": at(90), "blockers": blocker}), "a waited 1m30s for its turn"),
            (json!({"admittedAt": at(90), "bookedFor": at(89)}), "none lasted 10s"),
            (json!({"admittedAt": null}), "a waited 16m40s for its turn"),
        ] {
            let text = render(&[record(fields)]);
            assert!(text.contains(&format!("Longest wait: {expected}")), "{text}");
        }
    }

    #[test]
    fn what_two_drains_of_one_node_both_list_counts_once() {
        let listing = |until: Option<Time>| {
            let outages = json!([{"workload": "Deployment n/w", "since": at(10), "until": until}]);
            record(json!({"pods": [{"pod": "n/p", "uid": "1", "outcome": "Evicted"}], "outages": outages}))
        };
        let text = render(&[listing(Some(at(52))), listing(None)]);
        assert!(text.contains("Pods moved: 1 (1 evicted)") && text.contains("had no ready pod for 42s"), "{text}");
        assert_eq!(text.matches("Downtime").count(), 1, "{text}");
    }
}
