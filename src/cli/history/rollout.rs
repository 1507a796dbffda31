//! Builds the closing report of one revision of a rollout, from its DrainRecords and, while the NodeRollout still has
//! that revision, from its status.

use std::collections::{BTreeMap, BTreeSet};

use decant_api::{
    Conclusion, DrainRecordSpec, Duration, NodeOutcome, NodeRollout, RequestResult, RequesterKind, RolloutNode,
    RolloutStatus, Time,
};
use decant_core::{Cached, Custom, stamp, text};
use decant_rules::model::kinds;
use decant_runtime::clock;
use serde_json::json;

use super::{read, render};
use crate::{
    cli::{
        closing_report::{ClosingReport, Holdup, NodeTally, length},
        connection::Connection,
        failure::{Failure, Outcome},
        output::{self, OutputFormat},
    },
    controllers::rollout::requests,
};

/// What is on record about one revision of one NodeRollout.
pub struct RolloutRun {
    name: String,
    /// This is `None` if only records of an earlier version of decant are left, which do not name the revision.
    revision: Option<String>,
    /// The rollout's status, if that describes this revision.
    status: Option<RolloutStatus>,
    records: Vec<DrainRecordSpec>,
    /// The rollout's other revisions that have records.
    other_revisions: BTreeSet<String>,
}

impl RolloutRun {
    /// Reads the given or else the latest revision of the latest NodeRollout that had this `name`. `since` leaves out
    /// older drains, and defaults to the interval of a rollout that repeats.
    pub async fn read(
        connection: &Connection,
        name: &str,
        revision: Option<&str>,
        since: Option<Duration>,
    ) -> Outcome<Self> {
        let rollout = connection.client.get::<NodeRollout>(&kinds::rollouts(), name).await?;
        let since = since.or(rollout.as_ref().and_then(|rollout| rollout.spec.repeat));
        let mut records =
            read::records(&connection.client, |record| is_of(record, name) && read::is_within(record, since)).await?;
        if let Some(rollout) = &rollout {
            records.retain(|record| record.requested_at >= rollout.created());
        }
        let uid = rollout
            .as_ref()
            .map(|rollout| rollout.identity().uid)
            .or(records.last().and_then(uid_of))
            .map(str::to_owned);
        records.retain(|record| uid_of(record).is_none_or(|own| Some(own) == uid.as_deref()));
        let current = rollout.as_ref().map(|rollout| rollout.spec.revision.as_str());
        let revision = revision.or(current).or(records.last().and_then(revision_of)).map(str::to_owned);
        let mut other_revisions: BTreeSet<_> = records.iter().filter_map(revision_of).map(str::to_owned).collect();
        other_revisions.retain(|other| Some(other) != revision.as_ref());
        records.retain(|record| revision_of(record).is_none_or(|own| Some(own) == revision.as_deref()));
        let rollout = rollout.filter(|rollout| Some(&rollout.spec.revision) == revision.as_ref());
        if rollout.is_none() && records.is_empty() {
            return Err(Failure::BadInput(match text::list(&other_revisions, 10) {
                others if others.is_empty() => {
                    format!("no drain of NodeRollout {name} is on record; decant history lists all that are")
                }
                others => {
                    format!("NodeRollout {name} has no drain of that revision on record, but has drains of {others}")
                }
            }));
        }
        let status = rollout.map(|rollout| rollout.status.unwrap_or_default());
        Ok(Self { name: name.to_owned(), revision, status, records, other_revisions })
    }

    fn report(&self) -> ClosingReport {
        let recorded = tally_of_records(&self.records);
        let nodes = match &self.status {
            Some(status) => tally_of_status(status, &recorded, &self.records),
            None => recorded,
        };
        ClosingReport::new(nodes, &self.records, &waits_after_the_drains(&self.records), clock::now())
    }

    /// Formats the closing report, with remarks on what it leaves out.
    pub fn render(&self) -> String {
        let (report, now) = (self.report(), clock::now());
        let revision = self.revision.as_ref().map(|revision| format!(", revision {revision}")).unwrap_or_default();
        let phase =
            self.status.as_ref().and_then(|status| status.phase).map(|phase| format!(", {phase}")).unwrap_or_default();
        let last_event = |record: &DrainRecordSpec| {
            record.released_at.unwrap_or(now).max(record.conclusions.last().map(|own| own.at).unwrap_or_default())
        };
        let period = self.records.first().zip(self.records.iter().map(last_event).max()).map(|(first, end)| {
            format!(", from {} to {} ({})", stamp(first.requested_at), stamp(end), length(first.requested_at, end))
        });
        let heading = format!("Report of NodeRollout {}{revision}{phase}{}:", self.name, period.unwrap_or_default());
        let recorded = self.records.iter().map(|record| &record.node_name).collect::<BTreeSet<_>>().len();
        let remarks = [
            (recorded < report.nodes.done).then(|| format!("The history has records of only {}, so the cost may have been higher.", text::count(recorded, "node"))),
            self.status.is_none().then(|| "The counts come from the history, which leaves out nodes that needed no work or were never started.".to_owned()),
            (!self.other_revisions.is_empty()).then(|| format!("The report leaves out {}. Add --revision to decant history --rollout {} to see another revision.", text::list(self.other_revisions.iter().map(|other| format!("revision {other}")), 10), self.name)),
        ];
        report.render(&heading, now)
            + &remarks.iter().flatten().map(|remark| output::paragraph(2, remark)).collect::<String>()
    }

    /// Prints the report, followed by the drains.
    pub(super) fn print(&self, format: Option<OutputFormat>) -> Outcome {
        match format {
            Some(format) => format.print(&json!({"rollout": self.name, "revision": self.revision, "report": self.report(), "records": self.records})),
            None if self.records.is_empty() => output::print(&self.render()),
            None => output::print(&format!("{}\n{}", self.render(), render::table(&self.records))),
        }
    }
}

fn is_of(record: &DrainRecordSpec, rollout: &str) -> bool {
    match &record.made_for {
        Some(object) => object.kind == RequesterKind::NodeRollout && object.name == rollout,
        // The records of earlier versions name their rollout only in the reason.
        None => {
            record.requester.as_deref() == Some(requests::LABEL) && record.reason == Some(requests::reason(rollout))
        }
    }
}

fn uid_of(record: &DrainRecordSpec) -> Option<&str> {
    requests::rollout_uid(record.request_id.as_deref()?)
}

fn revision_of(record: &DrainRecordSpec) -> Option<&str> {
    record.made_for.as_ref()?.revision.as_deref()
}

/// The status counts only the Nodes that still exist, and knows only the cordons that the rollout itself has left, so the
/// `recorded` counts fill in the rest.
fn tally_of_status(status: &RolloutStatus, recorded: &NodeTally, records: &[DrainRecordSpec]) -> NodeTally {
    let is_held = |entry: &&RolloutNode| {
        let latest = records.iter().rfind(|record| record.node_name == entry.node);
        latest.is_some_and(|record| record.admitted_at.is_some() && record.released_at.is_none())
    };
    let worked_on = status.failures.iter().filter(|entry| entry.has_been_worked_on());
    let cordoned = worked_on.chain(status.active.iter().filter(is_held)).map(|entry| &entry.node);
    let cordoned: BTreeSet<_> = cordoned.chain(&status.kept_cordons).chain(&recorded.left_cordoned).cloned().collect();
    let failed: Vec<_> = status.failures.iter().filter(|entry| !entry.retry).map(|entry| entry.node.clone()).collect();
    let counts = status.nodes;
    NodeTally {
        done: counts.done.max(recorded.done),
        skipped: counts.skipped.max(recorded.skipped),
        unfinished: counts.total.saturating_sub(counts.done + counts.skipped + failed.len()),
        failed,
        left_cordoned: cordoned.into_iter().collect(),
    }
}

/// Returns how long each node spent on its work, on its soak, and as a failed node until a person retried or skipped it.
fn waits_after_the_drains(records: &[DrainRecordSpec]) -> Vec<Holdup> {
    let (mut waits, mut failures) = (Vec::new(), BTreeMap::<_, &Conclusion>::new());
    for record in records {
        let mut wait = |since: Option<Time>, until: Option<Time>, cause: &str| {
            let node = record.node_name.clone();
            waits.extend(since.zip(until).map(|(since, until)| Holdup { node, since, until, cause: cause.to_owned() }));
        };
        let first = |result| record.conclusions.iter().find(|conclusion| conclusion.result == result);
        let (failure, skip) = (first(RequestResult::Failed), first(RequestResult::Skipped));
        let work_ended = record.released_at.into_iter().chain(failure.map(|failure| failure.at)).min();
        wait(record.completed_at, work_ended, "its work and its return");
        wait(
            record.released_at,
            first(RequestResult::Done).map(|done| done.at),
            "its soak and the recovery of its workloads",
        );
        let retried = failures.remove(&record.node_name).map(|failure| (failure, record.requested_at));
        for (failure, until) in retried.into_iter().chain(failure.zip(skip.map(|skip| skip.at))) {
            wait(Some(failure.at), Some(until), &format!("a person, after it failed {}", failure.message));
        }
        failures.extend(failure.filter(|_| skip.is_none()).map(|failure| (&record.node_name, failure)));
    }
    waits
}

/// Counts each node by its latest conclusion, and takes its cordon from its latest drain.
fn tally_of_records(records: &[DrainRecordSpec]) -> NodeTally {
    let mut nodes = BTreeMap::<_, (Option<RequestResult>, Option<NodeOutcome>)>::new();
    for record in records {
        let (result, outcome) = nodes.entry(&record.node_name).or_default();
        *result = record.conclusions.last().map(|conclusion| conclusion.result).or(*result);
        *outcome = record.outcome.or(*outcome);
    }
    let mut tally = NodeTally::default();
    for (node, (result, outcome)) in nodes {
        match result {
            Some(RequestResult::Done) => tally.done += 1,
            Some(RequestResult::Skipped) => tally.skipped += 1,
            Some(RequestResult::Failed) => tally.failed.push(node.clone()),
            _ => tally.unfinished += 1,
        }
        tally.left_cordoned.extend((outcome == Some(NodeOutcome::LeftCordoned)).then(|| node.clone()));
    }
    tally
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::at;

    use super::*;

    #[test]
    fn a_node_waits_for_its_work_for_its_soak_and_after_a_failure_for_a_person() {
        let record = |requested, completed, released, conclusion: (RequestResult, i64)| DrainRecordSpec {
            requested_at: at(requested),
            completed_at: Some(at(completed)),
            released_at: Some(at(released)),
            conclusions: vec![Conclusion {
                result: conclusion.0,
                at: at(conclusion.1),
                message: "in the stage Working".into(),
            }],
            ..DrainRecordSpec::default()
        };
        let records =
            [record(0, 10, 505, (RequestResult::Failed, 40)), record(500, 510, 600, (RequestResult::Done, 900))];
        let waits = waits_after_the_drains(&records)
            .into_iter()
            .map(|wait| format!("{} for {}", length(wait.since, wait.until), wait.cause));
        let expected = [
            "30s for its work and its return",
            "1m30s for its work and its return",
            "5m for its soak and the recovery of its workloads",
            "7m40s for a person, after it failed in the stage Working",
        ];
        assert_eq!(waits.collect::<Vec<_>>(), expected);
    }
}
