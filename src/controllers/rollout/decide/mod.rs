//! What to do next for one rollout. No I/O.
//!
//! Each decision deals with people's retries and skips, looks at the finished nodes, takes the active nodes a stage further, starts new ones, and
//! cleans up what no node needs any more.

mod after_work;
mod cleanup;
mod daemon_sets;
mod draining;
mod failures;
mod finished_nodes;
mod inputs;
mod outputs;
mod outside_work;
mod pass_over;
mod preparing;
mod recovery;
mod requests;
mod start;
mod steps;
mod summary;
#[cfg(test)]
mod tests;
mod work;

use std::{collections::HashSet, sync::Arc};

use chrono::{SubsecRound, TimeDelta};

use self::inputs::known;
pub use self::{
    inputs::{Facts, JobsView, PassedOver, Read, Snapshot},
    outputs::{Decision, Step},
};
use decant_api::{
    NodeDrain, NodeRolloutSpec, OutsideWork, Procedure, Reason, RolloutNode, RolloutRevision, RolloutStage,
    RolloutStatus, Time,
};
use decant_core::Custom;
use decant_rules::{expression::Expression, model::Node, policy::Wait};

use super::{
    marks::{self, NodeResult, ResultKind},
    revision,
};
use crate::controllers::rollout::requests as drains;

/// Active and failed nodes together. With the limits on messages, this keeps the status small.
const MOST_RECORDED: usize = 100;
/// How soon something that no watch announces is looked at again.
const POLL: TimeDelta = TimeDelta::seconds(3);

/// A node that is not Ready for less than this may only have lost its network or restarted its kubelet.
const LONGEST_BLIP: TimeDelta = TimeDelta::minutes(1);
/// A new leader may have been down with the nodes, and gives them up to this long to finish starting.
const AFTER_A_TAKEOVER: TimeDelta = TimeDelta::minutes(2);

pub const EXPECT_VARIABLES: &[&str] = &["node"];

pub fn why_invalid(spec: &NodeRolloutSpec) -> Option<String> {
    Some(format!("spec.expect {}", Expression::compile(spec.expect.as_ref()?, EXPECT_VARIABLES).err()?))
}

pub fn decide(seen: &Snapshot, facts: &Facts) -> Result<Decision, Read> {
    let status = seen.rollout.status.clone().unwrap_or_default();
    let mut decider = Decider {
        seen,
        facts,
        key: marks::result_key(seen.rollout.name()),
        invalid: why_invalid(&seen.rollout.spec)
            .or_else(|| seen.expect_flaw.map(str::to_owned))
            .or_else(|| revision::why_changed(&seen.rollout.spec, &status)),
        awaited_workload: None,
        second: seen.now.trunc_subsecs(0),
        jobs_in_use: HashSet::new(),
        rejected: HashSet::new(),
        deadlines: Vec::from_iter(seen.worker_gone_from),
        decision: Decision {
            status,
            steps: Vec::new(),
            events: Vec::new(),
            passed_over: seen.passed_over.clone(),
            next: None,
        },
    };
    decider.decide()?;
    let next = decider.deadlines.into_iter().filter(|at| *at > seen.now).min();
    Ok(Decision { next, ..decider.decision })
}

struct Decider<'a> {
    seen: &'a Snapshot<'a>,
    facts: &'a Facts,
    /// The rollout's annotation on Nodes.
    key: String,
    invalid: Option<String>,
    /// Words about a workload that is slow to recover. No node starts meanwhile.
    awaited_workload: Option<String>,
    /// The time, as it is stored.
    second: Time,
    /// Jobs that are needed, besides those that the status names.
    jobs_in_use: HashSet<String>,
    /// The attempts whose `prepare` step the kubelet has rejected.
    rejected: HashSet<u64>,
    deadlines: Vec<Time>,
    decision: Decision,
}

/// What becomes of an active node.
enum Move {
    /// With what it waits for.
    Stay(String),
    To(RolloutStage),
    /// With the cause.
    Fail(String),
    /// Its attempt ends without a result.
    Withdraw,
    Finish(ResultKind),
}

impl<'a> Decider<'a> {
    fn decide(&mut self) -> Result<(), Read> {
        if self.seen.rollout.is_deleting() && known(self.facts.is_uninstalled.as_ref(), || Read::Crd)? {
            self.uninstall();
            return Ok(());
        }
        self.note_revision();
        // While a request stands, no node may fail anew, or it would be retried twice.
        if !self.serve_requests() {
            self.watch_finished_nodes()?;
            self.advance_all()?;
            self.tend_failures();
            self.pass_over_held_nodes();
            self.start_nodes()?;
            self.clean_up();
        }
        self.tend_kept_cordons();
        self.summarise();
        Ok(())
    }

    fn note_revision(&mut self) {
        let (spec, status) = (&self.seen.rollout.spec, &mut self.decision.status);
        if self.invalid.is_some() {
            return;
        }
        let since =
            status.revisions.last().filter(|last| last.name == spec.revision).map_or(self.second, |last| last.since);
        if status.revisions.last().is_some_and(|last| last.name != spec.revision) {
            // The new revision may be the very fix that they need.
            status.moved_workloads.clear();
        }
        let is_in_use = |name: &String| status.active.iter().any(|entry| entry.revision == *name);
        status.revisions.retain(|earlier| earlier.name != spec.revision && is_in_use(&earlier.name));
        status.revisions.push(RolloutRevision { name: spec.revision.clone(), since, procedure: Procedure::of(spec) });
    }

    fn advance_all(&mut self) -> Result<(), Read> {
        // Nodes at work come first, so that a failure among them stops the others in the same decision.
        let mut entries = std::mem::take(&mut self.decision.status.active);
        let is_at_work = |entry: &RolloutNode| {
            entry.stage >= RolloutStage::Working && entry.outside_work != Some(OutsideWork::Asked)
        };
        entries.sort_by_key(|entry| !is_at_work(entry));
        for entry in entries {
            self.advance(entry)?;
        }
        Ok(())
    }

    /// Takes `entry` as far as it can go, and puts it among the active or the failed nodes unless it is finished with.
    fn advance(&mut self, mut entry: RolloutNode) -> Result<(), Read> {
        let (node, before) = (self.node(&entry.node), entry.clone());
        let result = node.and_then(|node| NodeResult::on(node, &self.key));
        if let Some(result) =
            result.filter(|result| result.attempt == Some(entry.attempt) && result.revision == entry.revision)
        {
            self.note_duration(&entry, &result);
            return Ok(());
        }
        let procedure = self.procedure_of(&entry.revision);
        entry.message = loop {
            match self.next_move(&mut entry, &procedure)? {
                Move::Stay(message) => break message,
                Move::To(stage) => {
                    // The Jobs of these stages are counted afresh. Those of the work keep their names across stages.
                    if entry.stage == RolloutStage::Preparing || stage == RolloutStage::Verifying {
                        entry.reruns = 0;
                    }
                    (entry.stage, entry.since) = (stage, self.second);
                }
                Move::Fail(cause) => match self.confirm_failure(&entry)? {
                    Ok(()) => {
                        self.fail(entry, &cause);
                        return Ok(());
                    }
                    Err(error) => {
                        entry = before.clone();
                        break self.poll(error);
                    }
                },
                Move::Withdraw if entry.worked_before && self.is_to_have_another_turn(&entry) => {
                    let message =
                        "its work may have been begun, so it stays cordoned until its turn comes again".to_owned();
                    self.decision.status.failures.push(RolloutNode { retry: true, message, job: None, ..entry });
                    return Ok(());
                }
                Move::Withdraw if self.hand_over(&entry) => break "leaving its cordon in place".to_owned(),
                Move::Withdraw => return Ok(()),
                Move::Finish(result) => {
                    self.record(&entry.node, result, &entry.revision, Some(entry.attempt));
                    // A write of the status would say nothing that lasts.
                    break before.message.clone();
                }
            }
        };
        if entry.stage == before.stage {
            entry.since = before.since;
        }
        if let Some(error) = self.seen.errors.get(&entry.node) {
            entry.message = format!("{error}; decant keeps retrying");
        }
        self.decision.status.active.push(entry);
        Ok(())
    }

    fn next_move(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Read> {
        match entry.stage {
            RolloutStage::Preparing => Ok(self.prepare(entry, procedure)),
            RolloutStage::Draining => self.drain(entry, procedure),
            RolloutStage::Working => self.work(entry, procedure),
            RolloutStage::Returning => self.await_return(entry, procedure),
            RolloutStage::Verifying => self.verify(entry, procedure),
            RolloutStage::Soaking => self.soak(entry),
        }
    }

    fn record(&mut self, node: &str, result: ResultKind, revision: &str, attempt: Option<u64>) {
        let result = NodeResult { result, revision: revision.to_owned(), at: self.second, attempt };
        self.decision.steps.extend(self.node(node).map(|node| Step::Record(node.clone(), result)));
    }

    fn note_duration(&mut self, entry: &RolloutNode, result: &NodeResult) {
        if result.result == ResultKind::Done {
            let latest = (result.at - entry.started_at).num_seconds() - i64::from(entry.queued_seconds);
            let average = &mut self.decision.status.seconds_per_node;
            *average =
                Some(average.map_or(latest, |earlier| earlier.saturating_mul(3).saturating_add(latest) / 4).max(1));
        }
    }

    /// Why no node may begin its work.
    fn why_stopped(&self) -> Option<Wait> {
        let rollout = self.seen.rollout;
        let wait = |reason, message: &str| Some(Wait::new(reason, message));
        if rollout.is_deleting() {
            wait(Reason::Deleting, "it is deleted, and ends once the nodes at work have finished")
        } else if let Some(invalid) = &self.invalid {
            wait(Reason::Invalid, invalid)
        } else if rollout.spec.paused {
            self.why_halted()
                .or(wait(Reason::Paused, &format!("it is paused. To go on: decant rollout resume {}", rollout.name())))
        } else {
            self.why_halted().or_else(|| self.about_unready_nodes()).or_else(|| self.about_the_worker())
        }
    }

    /// Whether the entry's node is still one of the rollout's, by its labels or because its own work took those away.
    fn has_chosen(&self, entry: &RolloutNode, node: &Node) -> bool {
        entry.deselected || self.selects(node)
    }

    fn selects(&self, node: &Node) -> bool {
        node.meta.labels.selected_by(&self.seen.rollout.spec.node_selector)
    }

    fn is_being_removed(&self, node: &Node) -> bool {
        node.meta.is_deleting() || self.seen.removals.contains(&node.meta.uid)
    }

    fn procedure_of(&self, revision: &str) -> Procedure {
        let stored = self.decision.status.revisions.iter().find(|stored| stored.name == revision);
        stored.map_or_else(|| Procedure::of(&self.seen.rollout.spec), |stored| stored.procedure.clone())
    }

    fn node(&self, name: &str) -> Option<&'a Arc<Node>> {
        let nodes = self.seen.nodes;
        nodes.binary_search_by(|node| node.name().cmp(name)).ok().map(|index| &nodes[index])
    }

    /// The rollout's own NodeDrains of a node, those that are being released included.
    fn drains_of<'n>(&self, node: &'n str) -> impl Iterator<Item = &'a Arc<NodeDrain>> + use<'a, 'n> {
        let rollout = self.seen.rollout;
        self.seen.drains.iter().filter(move |drain| drain.spec.node_name == node && drains::is_of(drain, rollout))
    }

    /// The NodeDrain of this very attempt.
    fn drain_of(&self, entry: &RolloutNode) -> Option<&'a Arc<NodeDrain>> {
        let request = drains::request(self.seen.rollout, self.node(&entry.node)?, entry.attempt);
        self.drains_of(&entry.node).find(|drain| request.is_served_by(drain) && !drain.is_deleting())
    }

    fn fresh_jobs(&self) -> Result<Result<(), String>, Read> {
        known(self.facts.fresh_jobs.as_ref(), || Read::FreshJobs)
    }

    fn fresh_node(&self, node: &str) -> Result<Result<(), String>, Read> {
        known(self.facts.fresh_nodes.get(node), || Read::FreshNode(node.to_owned()))
    }

    /// `Ok(None)` if the node satisfies `expect`.
    fn expectation(&self, node: &str, expect: &str) -> Result<Result<Option<String>, String>, Read> {
        known(self.facts.expectations.get(node), || Read::Expectation(node.to_owned(), expect.to_owned()))
    }

    /// Whether `wait` has passed since the stored time `since`. If it has not, the rollout is looked at again when it has.
    fn has_passed(&mut self, since: Time, wait: TimeDelta) -> bool {
        // The stored time is rounded down.
        let own = since.checked_add_signed(wait + TimeDelta::seconds(1)).unwrap_or_default();
        let deadline = own.max(self.seen.leading_since + wait.min(AFTER_A_TAKEOVER));
        self.deadlines.push(deadline);
        self.seen.now >= deadline
    }

    fn longest_blip(&self) -> TimeDelta {
        LONGEST_BLIP.min(self.seen.rollout.spec.return_timeout.delta())
    }

    /// For a wait that no watch will end.
    fn poll(&mut self, message: String) -> String {
        self.deadlines.push(self.seen.now + POLL);
        message
    }

    fn status(&mut self) -> &mut RolloutStatus {
        &mut self.decision.status
    }
}
