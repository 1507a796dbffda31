//! What to do next for one rollout. No I/O.
//!
//! Each decision deals with people's retries and skips, takes the active nodes a stage further, starts new ones, and
//! cleans up what no node needs any more.

mod before_work;
mod cleanup;
mod from_work_on;
mod inputs;
mod outputs;
mod requests;
mod start;
mod summary;
#[cfg(test)]
mod tests;

use std::{collections::HashSet, sync::Arc};

use chrono::{SubsecRound, TimeDelta};

use self::inputs::known;
pub use self::{
    inputs::{Facts, JobsView, Need, Snapshot},
    outputs::{AWAITS_A_WORKER, Decision, Step},
};
use super::marks::{self, NodeResult, ResultKind};
use crate::{
    api::{
        EventReason, NodeDrain, NodeRolloutSpec, OnRelease, Procedure, Reason, RolloutNode, RolloutRevision,
        RolloutStage, RolloutStatus, Target, Time,
    },
    model::{Event, Node},
    requesters::rollout::requests as drains,
    rules::{expression::Expression, policy::Wait},
    runtime::Custom,
    text,
};

/// Active and failed nodes together. With the limits on messages, this keeps the status under 64 KiB.
const MOST_RECORDED: usize = 100;
/// How soon something that no watch announces is looked at again.
const POLL: TimeDelta = TimeDelta::seconds(3);

pub const EXPECT_VARIABLES: &[&str] = &["node"];

pub fn why_invalid(spec: &NodeRolloutSpec) -> Option<String> {
    Some(format!("spec.expect {}", Expression::compile(spec.expect.as_ref()?, EXPECT_VARIABLES).err()?))
}

pub fn decide(seen: &Snapshot, facts: &Facts) -> Result<Decision, Need> {
    let status = seen.rollout.status.clone().unwrap_or_default();
    let mut decider = Decider {
        seen,
        facts,
        key: marks::result_key(seen.rollout.name()),
        invalid: why_invalid(&seen.rollout.spec),
        second: seen.now.trunc_subsecs(0),
        jobs_in_use: HashSet::new(),
        deadlines: Vec::new(),
        decision: Decision { status, steps: Vec::new(), events: Vec::new(), next: None },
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
    /// The time, as it is stored.
    second: Time,
    /// Jobs that are needed, besides those that the status names.
    jobs_in_use: HashSet<String>,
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
    fn decide(&mut self) -> Result<(), Need> {
        if self.seen.rollout.is_deleting() && known(self.facts.is_uninstalled.as_ref(), || Need::Crd)? {
            self.uninstall();
            return Ok(());
        }
        self.note_revision();
        // While a request stands, no node may fail anew, or it would be retried twice.
        if !self.serve_requests() {
            self.advance_all()?;
            self.tend_failures();
            self.start_nodes()?;
            self.clean_up();
        }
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
        let is_in_use = |name: &String| status.active.iter().any(|entry| entry.revision == *name);
        status.revisions.retain(|earlier| earlier.name != spec.revision && is_in_use(&earlier.name));
        status.revisions.push(RolloutRevision { name: spec.revision.clone(), since, procedure: Procedure::of(spec) });
    }

    fn advance_all(&mut self) -> Result<(), Need> {
        // Nodes at work come first, so that a failure among them stops the others in the same decision.
        let mut entries = std::mem::take(&mut self.decision.status.active);
        entries.sort_by_key(|entry| entry.stage < RolloutStage::Working);
        for entry in entries {
            self.advance(entry)?;
        }
        Ok(())
    }

    /// Takes `entry` as far as it can go, and puts it among the active or the failed nodes unless it is finished with.
    fn advance(&mut self, mut entry: RolloutNode) -> Result<(), Need> {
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
                Move::To(stage) => (entry.stage, entry.since) = (stage, self.second),
                Move::Fail(cause) => match self.confirm_failure(&entry)? {
                    Ok(()) => {
                        self.fail(entry, &cause);
                        return Ok(());
                    }
                    Err(error) => break self.poll(error),
                },
                Move::Withdraw if entry.worked_before && self.is_to_have_another_turn(&entry) => {
                    let message =
                        "its work was begun before, so it stays cordoned until its turn comes again".to_owned();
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

    fn next_move(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Need> {
        match entry.stage {
            RolloutStage::Preparing => Ok(self.prepare(entry, procedure)),
            RolloutStage::Draining => self.drain(entry, procedure),
            RolloutStage::Working => self.work(entry, procedure),
            RolloutStage::Returning => self.await_return(entry, procedure),
            RolloutStage::Verifying => self.verify(entry, procedure),
            RolloutStage::Soaking => Ok(self.soak(entry)),
        }
    }

    /// A failure lasts, so it is not taken from stores that may lag.
    fn confirm_failure(&self, entry: &RolloutNode) -> Result<Result<(), String>, Need> {
        let jobs = if entry.job.is_some() { self.fresh_jobs()? } else { Ok(()) };
        Ok(jobs.and(self.fresh_node(&entry.node)?))
    }

    fn fail(&mut self, entry: RolloutNode, cause: &str) {
        let (rollout, node) = (self.seen.rollout.name(), &entry.node);
        let message = format!("{cause}. To try again: decant rollout retry {rollout} {node}");
        let event = Event::warning(EventReason::NodeFailed, format!("{node} failed in {}: {message}", entry.stage));
        self.decision.events.push(event.once_per(entry.attempt.to_string()));
        self.decision.status.failures.push(RolloutNode { since: self.second, message, ..entry });
    }

    /// Keeps failed nodes cordoned, and lets go of those that the rollout has no more to do with.
    fn tend_failures(&mut self) {
        for mut entry in std::mem::take(&mut self.decision.status.failures) {
            let node = self.node(&entry.node);
            let is_pointless = self.is_to_be_retried(&entry) && !self.is_to_have_another_turn(&entry);
            if self.seen.rollout.is_deleting() || is_pointless {
                if !self.hand_over(&entry) {
                    continue;
                }
            } else if let Some(node) = node.filter(|node| entry.has_been_worked_on() && !self.is_being_removed(node)) {
                entry.node_uid = node.meta.uid.clone();
                self.keep_held(&entry, node, Target::Cordoned);
            }
            self.decision.status.failures.push(entry);
        }
    }

    /// For a node that must not serve. It is out of service already, so no window or limit should keep it uncordoned.
    fn keep_held(&mut self, entry: &RolloutNode, node: &Node, target: Target) {
        if !self.drains_of(&entry.node).any(|drain| drain.is_for(node) && !drain.is_deleting()) {
            let mut request = drains::request(self.seen.rollout, node, entry.attempt);
            (request.spec.target, request.spec.urgent) = (target, true);
            self.decision.steps.push(Step::Hold(request));
        }
    }

    /// Releases the node, and leaves its cordon if its work has begun. Returns whether that has yet to be done: until
    /// then the entry must stay, since nothing else says that the cordon is to be kept.
    fn hand_over(&mut self, entry: &RolloutNode) -> bool {
        let drains = self.drains_of(&entry.node).filter(|drain| entry.has_been_worked_on() && !drain.is_deleting());
        let releases: Vec<_> = drains.map(|drain| Step::Release(drain.clone(), OnRelease::KeepCordoned)).collect();
        let has_releases = !releases.is_empty();
        self.decision.steps.extend(releases);
        has_releases
    }

    fn record(&mut self, node: &str, result: ResultKind, revision: &str, attempt: Option<u64>) {
        let result = NodeResult { result, revision: revision.to_owned(), at: self.second, attempt };
        self.decision.steps.extend(self.node(node).map(|node| Step::Record(node.clone(), result)));
    }

    fn note_duration(&mut self, entry: &RolloutNode, result: &NodeResult) {
        if result.result == ResultKind::Done {
            let (average, latest) =
                (&mut self.decision.status.seconds_per_node, (result.at - entry.started_at).num_seconds());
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
            self.why_halted()
        }
    }

    fn why_halted(&self) -> Option<Wait> {
        let failed: Vec<_> =
            self.decision.status.failures.iter().filter(|entry| !self.is_to_be_retried(entry)).collect();
        let (reason, what) = match failed.iter().find(|entry| entry.canary) {
            Some(canary) => (Reason::CanaryFailed, format!("the canary {} failed", canary.node)),
            None if failed.len() > self.seen.rollout.spec.max_failures.min(MOST_RECORDED - 1) => {
                let nodes = text::list(failed.iter().map(|entry| &entry.node), 3);
                (Reason::TooManyFailures, format!("{nodes} failed, which is more than maxFailures allows"))
            }
            None => return None,
        };
        Some(Wait::new(reason, format!("{what}; retry or skip each failed node, or change the revision")))
    }

    fn is_to_be_retried(&self, failure: &RolloutNode) -> bool {
        failure.retry || failure.revision != self.seen.rollout.spec.revision
    }

    /// Whether the node is one for the rollout to begin work on, now or later.
    fn is_to_stay(&self, node: Option<&Arc<Node>>) -> bool {
        node.is_some_and(|node| self.selects(node) && !self.is_being_removed(node))
    }

    /// A host that has been worked on may be without a Node for long, and must be held when it has one again.
    fn is_to_have_another_turn(&self, entry: &RolloutNode) -> bool {
        match self.node(&entry.node) {
            None => entry.has_been_worked_on() && !self.seen.removals.contains(&entry.node_uid),
            node => self.is_to_stay(node),
        }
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

    fn fresh_jobs(&self) -> Result<Result<(), String>, Need> {
        known(self.facts.fresh_jobs.as_ref(), || Need::FreshJobs)
    }

    fn fresh_node(&self, node: &str) -> Result<Result<(), String>, Need> {
        known(self.facts.fresh_nodes.get(node), || Need::FreshNode(node.to_owned()))
    }

    /// `Ok(None)` if the node satisfies `expect`.
    fn expectation(&self, node: &str, expect: &str) -> Result<Result<Option<String>, String>, Need> {
        known(self.facts.expectations.get(node), || Need::Expectation(node.to_owned(), expect.to_owned()))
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
