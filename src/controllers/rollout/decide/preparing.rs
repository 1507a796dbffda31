//! The stage `Preparing`, the first stage of a node in a NodeRollout. The node is still in service. The `prepare` step
//! runs, and may report that the node needs no work. Then `work` and `verify` each get a trial, which is a Job that
//! runs no program and shows whether the step's pod can start. A mistake such as a wrong image is thus found before the
//! node is drained.
//!
//! The work is what the rollout does to each drained node, such as an upgrade or a reboot. An `entry` is the record, in
//! the rollout's status, of one attempt (one try on one node). `guarded_boot_id` is the boot in which the trial of work
//! that runs on the host passed. The work's pod can start only in that boot. `Move::Withdraw` ends the attempt without
//! a result, so that the node may be started again later.

use std::sync::Arc;

use decant_api::{Procedure, RolloutNode, RolloutStage, RolloutStep};
use decant_core::Custom;
use decant_rules::model::Node;

use super::{
    Decider, Move,
    steps::{Trial, unfinished},
};
use crate::controllers::rollout::{
    job_outcome::JobOutcome,
    jobs::{NOTHING_TO_DO, StepJob, StepKind},
    marks::ResultKind,
};

impl Decider<'_> {
    pub(super) fn prepare(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Move {
        if let Some(step) = procedure.prepare.as_ref().filter(|_| !entry.prepared) {
            if let Some(other) = self.run_prepare(entry, step) {
                return other;
            }
            (entry.prepared, entry.reruns) = (true, 0);
        }
        let node = match self.node_fit_for_work(entry, procedure) {
            Ok(node) => node,
            Err(other) => return other,
        };
        for (kind, step) in [(StepKind::Work, &procedure.work), (StepKind::Verify, &procedure.verify)] {
            let Some(step) = step else { continue };
            match self.try_step(entry, node, kind, step) {
                Trial::Passed if kind == StepKind::Work && step.host => {
                    entry.guarded_boot_id = Some(node.boot_id().to_owned());
                }
                // A rejection by the kubelet does not stop the node, because a full node has capacity once it is
                // drained.
                Trial::Passed | Trial::Rejected(_) => {}
                Trial::NotPassed(other) => return other,
            }
        }
        Move::To(RolloutStage::Draining)
    }

    /// Runs the `prepare` step. Returns `None` once the step has found that the node needs its work, and otherwise the
    /// node's move.
    fn run_prepare(&mut self, entry: &mut RolloutNode, step: &RolloutStep) -> Option<Move> {
        let job = StepJob::new(self.seen.rollout, entry, StepKind::Prepare, step);
        self.jobs_in_use.insert(job.name.clone());
        // A step that has begun may finish even if the rollout is paused, since the step may be changing the host.
        // While the Jobs are not known (`Err`), the step is assumed to have begun.
        let has_begun = match self.job(&job.name) {
            Ok(job) => job.is_some_and(|job| !matches!(self.outcome(job), JobOutcome::CannotStart(_))),
            Err(_) => true,
        };
        // A step that has begun also continues on a node that is not Ready. The step may be the cause, and its outcome
        // must then count.
        let may_go_on = |node: &Arc<Node>| {
            let is_wanted = self.why_stopped().is_none() && entry.revision == self.seen.rollout.spec.revision;
            (has_begun && !self.seen.rollout.is_deleting()) || (node.is_ready() && is_wanted)
        };
        if !self.node_to_work_on(entry).is_some_and(may_go_on) {
            return Some(Move::Withdraw);
        }
        // `run` adds a step that creates the Job if the Job does not exist.
        match self.run(entry, job) {
            Ok(JobOutcome::Succeeded) => None,
            // An earlier attempt on this node still needs its reboot, so the work runs although `prepare` found nothing
            // to do.
            Ok(JobOutcome::Exited(NOTHING_TO_DO, _)) if entry.boot_id.is_some() => None,
            // An earlier attempt did the work, so the node still has to pass the checks that follow the work.
            Ok(JobOutcome::Exited(NOTHING_TO_DO, _)) if entry.worked_before => {
                entry.job = None;
                Some(Move::To(RolloutStage::Returning))
            }
            Ok(JobOutcome::Exited(NOTHING_TO_DO, _)) => Some(Move::Finish(ResultKind::Skipped)),
            // The node stays in service meanwhile, so these reruns cost nothing and need no limit.
            Ok(JobOutcome::Rejected(words)) => {
                // This note lets `pass_over` give the node's turn to another node.
                self.rejected.insert(entry.attempt);
                Some(self.rerun_without_limit(entry, &format!("prepare {words}")))
            }
            other => Some(unfinished(StepKind::Prepare, other)),
        }
    }
}
