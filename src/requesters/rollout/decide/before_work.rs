//! The stages `Preparing` and `Draining`, from which a node can still be withdrawn.

use std::{collections::BTreeSet, sync::Arc};

use super::{Decider, JobsView, Move, Need, Step, inputs::known};
use crate::{
    api::{NodeDrain, Procedure, Reason, RolloutNode, RolloutStage, RolloutStep},
    model::{Job, Node, Pod},
    requesters::rollout::{
        jobs::{JobOutcome, NOTHING_TO_DO, StepJob, StepKind},
        marks::ResultKind,
        requests,
    },
    rules::pods::blocker,
    runtime::Custom,
    text,
};

/// Tells a DaemonSet from the others in few bytes of the status.
pub(super) fn daemon_set_digest(namespace: &str, name: &str) -> String {
    text::digest(&[namespace, name])[..6].to_owned()
}

/// The digests of the DaemonSets that have a ready pod among `pods`.
pub(super) fn ready_daemon_sets<'p>(pods: impl IntoIterator<Item = &'p Arc<Pod>>) -> Vec<String> {
    let ready = pods.into_iter().filter(|pod| pod.is_ready() && !pod.meta.is_deleting());
    ready.filter_map(|pod| Some(daemon_set_digest(&pod.meta.namespace, &pod.daemon_set()?.name))).collect()
}

impl<'a> Decider<'a> {
    pub(super) fn prepare(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Move {
        let Some(step) = &procedure.prepare else { return Move::To(RolloutStage::Draining) };
        let job = StepJob::new(self.seen.rollout, entry, StepKind::Prepare, step);
        // A pause lets a step finish, since it may be changing the host.
        let is_running = !matches!(self.job(&job.name), Ok(None)) && !self.seen.rollout.is_deleting();
        // It may also be the step that has made the node unready, and then its outcome must count.
        let may_go_on = |node: &Arc<Node>| is_running || (node.is_ready() && self.why_stopped().is_none());
        if !self.node_to_work_on(entry).is_some_and(may_go_on) {
            return Move::Withdraw;
        }
        match self.run(entry, job) {
            Ok(JobOutcome::Succeeded) => Move::To(RolloutStage::Draining),
            // An earlier attempt's reboot is still owed.
            Ok(JobOutcome::Exited(NOTHING_TO_DO, _)) if entry.boot_id.is_some() => Move::To(RolloutStage::Draining),
            Ok(JobOutcome::Exited(NOTHING_TO_DO, _)) if entry.worked_before => {
                entry.job = None;
                Move::To(RolloutStage::Returning)
            }
            Ok(JobOutcome::Exited(NOTHING_TO_DO, _)) => Move::Finish(ResultKind::Skipped),
            other => unfinished(StepKind::Prepare, other),
        }
    }

    pub(super) fn drain(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Need> {
        entry.job = None;
        let Some(node) = self.node_to_work_on(entry).filter(|_| self.why_stopped().is_none()) else {
            return Ok(Move::Withdraw);
        };
        if !node.is_ready() {
            // Passing over each node that a step breaks would let it break the whole fleet.
            return Ok(match &procedure.prepare {
                Some(_) => Move::Fail("it did not stay Ready after its prepare step".to_owned()),
                None => Move::Withdraw,
            });
        }
        // The work's Job comes first, so that a node is not cordoned for work that cannot be run.
        let job = match procedure.work.as_ref().map(|step| self.suspended_job(entry, step)).transpose() {
            Ok(job) => job,
            Err(wait) => return Ok(Move::Stay(wait)),
        };
        self.decision.steps.push(Step::Hold(requests::request(self.seen.rollout, node, entry.attempt)));
        let drain = self.drain_of(entry);
        let (Some(drain), Some(drained)) = (drain, drain.and_then(|drain| drain.drained())) else {
            return Ok(Move::Stay(DRAINING.to_owned()));
        };
        match drained.known_reason() {
            Some(Reason::Drained | Reason::Forced) if !drain.has_late_pods() => {}
            // Nothing confirms that its pods have stopped, so it is drained again in a new attempt.
            Some(Reason::Unreachable | Reason::NodeGone) => return Ok(Move::Withdraw),
            Some(Reason::GaveUp) => {
                return Ok(Move::Fail(format!("its drain {}", drained.message.trim_end_matches('.'))));
            }
            _ => return Ok(Move::Stay(what_holds(drain))),
        }
        let pods = match known(self.facts.safe_nodes.get(&entry.node), || Need::Safety(entry.node.clone(), drain.id()))?
        {
            Ok(pods) => pods,
            Err(hazard) => return Ok(Move::Stay(self.poll(hazard))),
        };
        entry.boot_id = procedure.reboot.then(|| node.boot_id().to_owned());
        // Those that an earlier attempt broke must come back too.
        let earlier = entry.daemon_sets.split_whitespace().map(str::to_owned);
        let daemon_sets: BTreeSet<_> = earlier.chain(ready_daemon_sets(&pods)).collect();
        entry.daemon_sets = Vec::from_iter(daemon_sets).join(" ");
        entry.job = job.map(|job| job.meta.name.clone());
        Ok(Move::To(RolloutStage::Working))
    }

    /// The entry's Node, unless it is gone, replaced, deselected or being removed.
    fn node_to_work_on(&self, entry: &RolloutNode) -> Option<&'a Arc<Node>> {
        let node = self.node(&entry.node).filter(|node| node.meta.uid == entry.node_uid);
        node.filter(|node| self.is_to_stay(Some(node)))
    }

    /// The error is what there is to wait for.
    fn suspended_job(&mut self, entry: &RolloutNode, step: &RolloutStep) -> Result<&'a Arc<Job>, String> {
        let job = StepJob::new(self.seen.rollout, entry, StepKind::Work, step);
        self.jobs_in_use.insert(job.name.clone());
        self.job(&job.name)?.ok_or_else(|| {
            self.decision.steps.push(Step::CreateJob(entry.node.clone(), job));
            DRAINING.to_owned()
        })
    }

    /// Makes the Job if it does not exist, and notes it in `entry`. The error is what there is to wait for.
    pub(super) fn run(&mut self, entry: &mut RolloutNode, job: StepJob) -> Result<JobOutcome, String> {
        entry.job = Some(job.name.clone());
        if let Some(found) = self.job(&job.name)? {
            return Ok(self.outcome(found));
        }
        self.decision.steps.push(Step::CreateJob(entry.node.clone(), job));
        Err("making its Job".to_owned())
    }

    /// The error says why the Jobs are not known.
    pub(super) fn job(&self, name: &str) -> Result<Option<&'a Arc<Job>>, String> {
        match self.seen.jobs {
            JobsView::Known(jobs, _) => Ok(jobs.iter().find(|job| job.meta.name == name && !job.meta.is_deleting())),
            JobsView::Loading => Err("listing the rollout's Jobs".to_owned()),
            JobsView::Unavailable(why) => Err(why.clone()),
        }
    }

    pub(super) fn outcome(&self, job: &Job) -> JobOutcome {
        JobOutcome::of(job, if let JobsView::Known(_, pods) = self.seen.jobs { pods } else { &[] })
    }
}

const DRAINING: &str = "draining";

/// Routine progress is left out, since the status would be written as often.
fn what_holds(drain: &NodeDrain) -> String {
    let is_routine = |drained: &&crate::api::Condition| drained.known_reason() == Some(Reason::Draining);
    match drain.drained().filter(|drained| !is_routine(drained)) {
        _ if !drain.blockers().is_empty() => blocker::summary(drain.blockers()),
        Some(drained) if !drained.is_true() => drained.message.clone(),
        _ => DRAINING.to_owned(),
    }
}

/// For a step that has not succeeded.
pub(super) fn unfinished(kind: StepKind, outcome: Result<JobOutcome, String>) -> Move {
    match outcome {
        Err(wait) => Move::Stay(wait),
        Ok(JobOutcome::Succeeded) => Move::Stay(format!("{kind} has succeeded")),
        Ok(JobOutcome::Starting(words) | JobOutcome::Running(words)) => Move::Stay(format!("{kind} {words}")),
        Ok(
            JobOutcome::Exited(_, words)
            | JobOutcome::Killed(words)
            | JobOutcome::TimedOut(words)
            | JobOutcome::Failed(words),
        ) => Move::Fail(format!("{kind} {words}")),
    }
}
