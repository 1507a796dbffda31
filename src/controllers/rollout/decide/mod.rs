//! Decides what to do next for one NodeRollout. [`decide`] is a pure function of a [`Snapshot`] and of the [`Facts`]
//! that have been read so far, and nothing in this folder does I/O.
//!
//! A decision first handles people's requests to retry or skip nodes. If there are none, it checks the finished nodes,
//! advances the active nodes, starts new nodes, and cleans up what no node needs any more. Last, it summarises the
//! rollout in the status.
//!
//! A function that returns `Result<_, Read>` may lack an answer from the API server. A `?` on its result abandons the
//! whole decision, and the caller makes the read and decides again from the start.
//!
//! An attempt is one try of the rollout on one node, and an `entry` is the attempt's record in the status. An attempt
//! passes through the stages `Preparing`, `Draining`, `Working`, `Returning`, `Verifying` and `Soaking`. A worker is a
//! process or person outside the controller that does the work when the rollout has no `spec.work`.
//!
//! The work is what the rollout does to each drained node, such as an upgrade or a reboot. A node is active while an
//! attempt on it is in progress. A revision (`spec.revision`) names one definition of the work. A stopped rollout
//! begins no new work, for example because it is paused or because failures have halted it.

mod after_work;
mod booking;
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
    NodeDrain, NodeRolloutSpec, OutsideWork, Procedure, Reason, RequestResult, RolloutNode, RolloutRevision,
    RolloutStage, RolloutStatus, Time,
};
use decant_core::{Custom, stamp};
use decant_rules::{expression::Expression, model::Node, policy::Wait};

use super::{
    marks::{self, NodeResult, ResultKind},
    revision,
};
use crate::controllers::rollout::requests as drains;

/// The most nodes that the status lists as active or failed, in total. Together with the limits on the length of
/// messages, this keeps the status small.
const MOST_RECORDED: usize = 100;
/// How soon the rollout is reconciled again while it waits for something that no watch reports.
const POLL: TimeDelta = TimeDelta::seconds(3);

/// A node that is not Ready for less than this may only have lost its network or restarted its kubelet.
const LONGEST_BLIP: TimeDelta = TimeDelta::minutes(1);
/// A new leader may have been down together with the nodes. It lets no timeout expire for up to this long after taking
/// over, so that the nodes can finish starting.
const AFTER_A_TAKEOVER: TimeDelta = TimeDelta::minutes(2);

/// The variables that the CEL expression in `spec.expect` may use.
pub const EXPECT_VARIABLES: &[&str] = &["node"];

/// Returns why `spec` is invalid, which is the case if its `expect` does not compile.
pub fn why_invalid(spec: &NodeRolloutSpec) -> Option<String> {
    Some(format!("spec.expect {}", Expression::compile(spec.expect.as_ref()?, EXPECT_VARIABLES).err()?))
}

/// Decides what to do for the rollout in `seen`. `Err` names a read that the decision depends on. The caller makes that
/// read, adds the answer to `facts`, and calls this function again.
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
        now_as_stored: seen.now.trunc_subsecs(0),
        jobs_in_use: HashSet::new(),
        rejected: HashSet::new(),
        deadlines: seen.worker_gone_from.into_iter().chain(seen.rollout.spec.start_at).collect(),
        decision: Decision {
            status,
            steps: Vec::new(),
            events: Vec::new(),
            passed_over: seen.passed_over.clone(),
            next: None,
        },
    };
    decider.decide()?;
    // A Job starts last, so that its Node has the condition `MaintenanceInProgress` before the work can reboot the
    // host.
    decider.decision.steps.sort_by_key(|step| matches!(step, Step::StartJob(..)));
    let next = decider.deadlines.into_iter().filter(|at| *at > seen.now).min();
    Ok(Decision { next, ..decider.decision })
}

/// A decision that is being made. The other files of this folder add its methods.
struct Decider<'a> {
    seen: &'a Snapshot<'a>,
    facts: &'a Facts,
    /// The key of the Node annotation in which the rollout records that a node is done or skipped.
    key: String,
    /// Why the rollout's spec is invalid, if it is.
    invalid: Option<String>,
    /// A description of a workload that is slow to recover from a drain. No node starts while this is set.
    awaited_workload: Option<String>,
    /// The current time, rounded down to the second as times in the status are.
    now_as_stored: Time,
    /// The names of Jobs that must not be deleted, in addition to the Jobs that the status names.
    jobs_in_use: HashSet<String>,
    /// The attempts whose `prepare` step the kubelet has rejected.
    rejected: HashSet<u64>,
    /// Times at which the decision may change without any event. The next reconcile is at the earliest future one.
    deadlines: Vec<Time>,
    decision: Decision,
}

/// What becomes of an active node.
enum Move {
    /// The node stays in its stage. The message says what it waits for.
    Stay(String),
    To(RolloutStage),
    /// The node has failed. The message gives the cause.
    Fail(String),
    /// The node's attempt ends without counting as done, skipped or failed, so the node may be started again later. The
    /// node is uncordoned only if no work has begun on it.
    Withdraw,
    /// The node is done or skipped, which is recorded in an annotation of its Node.
    Finish(ResultKind),
}

impl<'a> Decider<'a> {
    fn decide(&mut self) -> Result<(), Read> {
        // Deleting the NodeRollout CRD, as an uninstall of decant does, deletes every rollout. `known` has the CRD read
        // first, because the nodes then have to stay cordoned.
        if self.seen.rollout.is_deleting() && known(self.facts.is_uninstalled.as_ref(), || Read::Crd)? {
            self.uninstall();
            return Ok(());
        }
        self.note_revision();
        // Nothing else is decided while a retry or skip annotation is present. A node that failed again in that time
        // would be retried a second time by the same annotation.
        if !self.serve_requests() {
            self.watch_finished_nodes()?;
            self.advance_all()?;
            self.follow_up_failures();
            self.pass_over_held_nodes();
            self.start_nodes()?;
            self.show_booking();
            self.clean_up();
        }
        self.forget_lifted_cordons();
        self.summarise();
        Ok(())
    }

    /// Stores the current revision in the status, and drops the earlier revisions that no active node uses.
    fn note_revision(&mut self) {
        let (spec, status) = (&self.seen.rollout.spec, &mut self.decision.status);
        if self.invalid.is_some() {
            return;
        }
        let since = status
            .revisions
            .last()
            .filter(|last| last.name == spec.revision)
            .map_or(self.now_as_stored, |last| last.since);
        if status.revisions.last().is_some_and(|last| last.name != spec.revision) {
            // The rollout stops waiting for the workloads that it moved earlier, since the new revision may be the fix
            // that those workloads need.
            status.moved_workloads.clear();
        }
        let is_in_use = |name: &String| status.active.iter().any(|entry| entry.revision == *name);
        status.revisions.retain(|earlier| earlier.name != spec.revision && is_in_use(&earlier.name));
        status.revisions.push(RolloutRevision { name: spec.revision.clone(), since, procedure: Procedure::of(spec) });
    }

    fn advance_all(&mut self) -> Result<(), Read> {
        // Nodes whose work has begun are advanced first (`false` sorts before `true`), so that a failure among them
        // stops the other nodes in the same decision.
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

    /// Advances `entry` through as many stages as possible. The entry is then put back among the active or the failed
    /// nodes, unless its attempt has ended.
    fn advance(&mut self, mut entry: RolloutNode) -> Result<(), Read> {
        let (node, before) = (self.node(&entry.node), entry.clone());
        // Once the Node shows this attempt's result, the attempt is over, and the entry is not put back in the status.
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
                    // The count of reruns restarts after `Preparing` and at `Verifying`. It is kept across the stages
                    // in between, because the count is part of the name of the work's Job.
                    if entry.stage == RolloutStage::Preparing || stage == RolloutStage::Verifying {
                        entry.reruns = 0;
                    }
                    (entry.stage, entry.since) = (stage, self.now_as_stored);
                }
                // The node fails only once reads from the API server have confirmed the cause. If such a read fails,
                // the entry goes back to what it was before this decision.
                Move::Fail(cause) => match self.confirm_failure(&entry)? {
                    Ok(()) => {
                        self.fail(entry, &cause);
                        return Ok(());
                    }
                    Err(error) => {
                        entry = before.clone();
                        break self.check_again_soon(error);
                    }
                },
                Move::Withdraw if entry.worked_before && self.is_to_have_another_turn(&entry) => {
                    let message = "its work may have begun, so the node stays cordoned until it is retried".to_owned();
                    self.decision.status.failures.push(RolloutNode { retry: true, message, job: None, ..entry });
                    return Ok(());
                }
                // If the node's work has begun, `leave_cordoned` adds steps that delete its NodeDrains and keep the
                // cordon. The entry stays active until no such NodeDrain is left to delete.
                Move::Withdraw if self.leave_cordoned(&entry) => break "leaving its cordon in place".to_owned(),
                // The entry leaves the status, so `clean_up` deletes any NodeDrain and Job that the node still has.
                Move::Withdraw => return Ok(()),
                Move::Finish(result) => {
                    if result == ResultKind::Done {
                        self.conclude(&entry.node, Some(&entry), RequestResult::Done, "the work has passed its checks");
                    }
                    self.record(&entry.node, result, &entry.revision, Some(entry.attempt));
                    // The entry is dropped as soon as the Node shows the result, so a new message would only cause a
                    // needless status write.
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

    /// Adds a step that records in the Node's annotation that the node is done or skipped.
    fn record(&mut self, node: &str, result: ResultKind, revision: &str, attempt: Option<u64>) {
        let result = NodeResult { result, revision: revision.to_owned(), at: self.now_as_stored, attempt };
        self.decision.steps.extend(self.node(node).map(|node| Step::Record(node.clone(), result)));
    }

    /// Adds a step that records in the history how the rollout's request for `node` ended.
    fn conclude(&mut self, node: &str, entry: Option<&RolloutNode>, result: RequestResult, message: &'static str) {
        let request = drains::for_node(self.seen.rollout, node, entry, self.now_as_stored);
        self.decision.steps.push(Step::Conclude(request.into(), result, message));
    }

    /// Updates the moving average of how long a node takes, in which the latest node has a weight of one quarter. The
    /// time for which the node's drain was waiting to start does not count.
    fn note_duration(&mut self, entry: &RolloutNode, result: &NodeResult) {
        if result.result == ResultKind::Done {
            let latest = (result.at - entry.started_at).num_seconds() - i64::from(entry.queued_seconds);
            let average = &mut self.decision.status.seconds_per_node;
            *average =
                Some(average.map_or(latest, |earlier| earlier.saturating_mul(3).saturating_add(latest) / 4).max(1));
        }
    }

    /// Returns why no node may begin its work, if the rollout is stopped. Work that has already begun continues.
    fn why_stopped(&self) -> Option<Wait> {
        let rollout = self.seen.rollout;
        let wait = |reason, message: &str| Some(Wait::new(reason, message));
        if rollout.is_deleting() {
            wait(Reason::Deleting, "the rollout is being deleted, and ends once the nodes at work have finished")
        } else if let Some(invalid) = &self.invalid {
            wait(Reason::Invalid, invalid)
        } else if let Some(at) = rollout.spec.start_at.filter(|at| self.seen.now < *at && !rollout.spec.paused) {
            self.why_halted().or(wait(Reason::Booked, &format!("the rollout is booked for {}", stamp(at))))
        } else if rollout.spec.paused {
            self.why_halted().or(wait(
                Reason::Paused,
                &format!("the rollout is paused. To go on: decant rollout resume {}", rollout.name()),
            ))
        } else {
            self.why_halted().or_else(|| self.about_unready_nodes()).or_else(|| self.about_the_worker())
        }
    }

    /// Whether the entry's node still belongs to the rollout: either the selector matches it, or the node's own work
    /// removed the labels that matched, which `entry.deselected` records.
    fn has_chosen(&self, entry: &RolloutNode, node: &Node) -> bool {
        entry.deselected || self.selects(node)
    }

    fn selects(&self, node: &Node) -> bool {
        node.meta.labels.selected_by(&self.seen.rollout.spec.node_selector)
    }

    fn is_being_removed(&self, node: &Node) -> bool {
        node.meta.is_deleting() || self.seen.removals.contains(&node.meta.uid)
    }

    /// Returns the steps and checks of `revision`. An active node keeps the revision that it started with.
    fn procedure_of(&self, revision: &str) -> Procedure {
        let stored = self.decision.status.revisions.iter().find(|stored| stored.name == revision);
        stored.map_or_else(|| Procedure::of(&self.seen.rollout.spec), |stored| stored.procedure.clone())
    }

    fn node(&self, name: &str) -> Option<&'a Arc<Node>> {
        let nodes = self.seen.nodes;
        nodes.binary_search_by(|node| node.name().cmp(name)).ok().map(|index| &nodes[index])
    }

    /// Returns the rollout's own NodeDrains of a node, including those that are being deleted.
    fn drains_of<'n>(&self, node: &'n str) -> impl Iterator<Item = &'a Arc<NodeDrain>> + use<'a, 'n> {
        let rollout = self.seen.rollout;
        self.seen.drains.iter().filter(move |drain| drain.spec.node_name == node && drains::is_of(drain, rollout))
    }

    /// Returns the NodeDrain of the entry's attempt, unless that NodeDrain is being deleted.
    fn drain_of(&self, entry: &RolloutNode) -> Option<&'a Arc<NodeDrain>> {
        let request = drains::request(self.seen.rollout, self.node(&entry.node)?, entry.attempt);
        self.drains_of(&entry.node).find(|drain| request.is_served_by(drain) && !drain.is_deleting())
    }

    /// Requires that this reconcile has read the Jobs from the API server. The outer error asks for that read, and the
    /// inner error says why the read failed.
    fn fresh_jobs(&self) -> Result<Result<(), String>, Read> {
        known(self.facts.fresh_jobs.as_ref(), || Read::FreshJobs)
    }

    /// Like [`Self::fresh_jobs`], for a Node and its pods.
    fn fresh_node(&self, node: &str) -> Result<Result<(), String>, Read> {
        known(self.facts.fresh_nodes.get(node), || Read::FreshNode(node.to_owned()))
    }

    /// Requires that this reconcile has evaluated `expect` on the node. The inner result is `Ok(None)` if the node
    /// satisfies the expression, `Ok(Some(why))` if it does not, and an error if the Node could not be read.
    fn expectation(&self, node: &str, expect: &str) -> Result<Result<Option<String>, String>, Read> {
        known(self.facts.expectations.get(node), || Read::Expectation(node.to_owned(), expect.to_owned()))
    }

    /// Whether `wait` has passed since `since`, which is a stored time. If it has not, a reconcile is scheduled for
    /// when it will have. A new leader waits longer; see [`AFTER_A_TAKEOVER`].
    fn has_passed(&mut self, since: Time, wait: TimeDelta) -> bool {
        // One second is added because stored times are rounded down.
        let own = since.checked_add_signed(wait + TimeDelta::seconds(1)).unwrap_or_default();
        let deadline = own.max(self.seen.leading_since + wait.min(AFTER_A_TAKEOVER));
        self.deadlines.push(deadline);
        self.seen.now >= deadline
    }

    /// Returns how long a problem may last and still count as brief.
    fn longest_blip(&self) -> TimeDelta {
        LONGEST_BLIP.min(self.seen.rollout.spec.return_timeout.delta())
    }

    /// Schedules a reconcile after [`POLL`], for a wait whose end no watch reports. Returns `message` unchanged.
    fn check_again_soon(&mut self, message: String) -> String {
        self.deadlines.push(self.seen.now + POLL);
        message
    }

    fn status(&mut self) -> &mut RolloutStatus {
        &mut self.decision.status
    }
}
