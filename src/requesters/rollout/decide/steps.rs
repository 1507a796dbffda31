//! Running a step as a Job, and what its outcome means for the node.

use std::sync::Arc;

use super::{Decider, JobsView, Move, Step};
use crate::{
    api::{RolloutNode, RolloutStep, names},
    model::{Job, Node, Pod},
    requesters::rollout::jobs::{self, JobOutcome, StepJob, StepKind},
};

impl<'a> Decider<'a> {
    /// Makes the Job if it does not exist, and notes it in `entry`. The error is what there is to wait for.
    pub(super) fn run(&mut self, entry: &mut RolloutNode, job: StepJob) -> Result<JobOutcome, String> {
        entry.job = Some(job.name.clone());
        if let Some(found) = self.job(&job.name)? {
            return Ok(self.outcome(found));
        }
        self.decision.steps.push(Step::CreateJob(entry.node.clone(), job));
        Err("making its Job".to_owned())
    }

    /// Runs the [guard](StepJob::guard) of a host step for the node's present boot. `None` once the work may start.
    pub(super) fn guard(&mut self, entry: &mut RolloutNode, node: &Node, work: &RolloutStep) -> Option<Move> {
        const GETTING_READY: &str = "getting the host ready for the work";
        if entry.guarded_boot_id.as_deref() != Some(node.boot_id()) {
            let guard = StepJob::guard(self.seen.rollout, entry, work, node.boot_id());
            let pod = self.job(&guard.name).ok().flatten().and_then(|job| jobs::pod_of(job, self.job_pods()));
            if !pod.is_some_and(|pod| pod.has_had_its_volumes_set_up()) {
                return Some(match self.run(entry, guard) {
                    Err(_) => Move::Stay(GETTING_READY.to_owned()),
                    Ok(JobOutcome::Starting(_)) if pod.is_none_or(|pod| pod.why_not_started().is_none()) => {
                        Move::Stay(GETTING_READY.to_owned())
                    }
                    outcome => unfinished(StepKind::Work, outcome),
                });
            }
            entry.guarded_boot_id = Some(node.boot_id().to_owned());
        }
        // The guard's own pod could start again after a reboot too, and would then let the work in.
        let is_unfinished_guard = |pod: &Arc<Pod>| {
            let is_a_guard = pod.meta.labels.get(names::STEP) == Some(&StepKind::Guard.to_string());
            is_a_guard && pod.spec.node_name == entry.node && !pod.is_finished()
        };
        self.job_pods().iter().any(is_unfinished_guard).then(|| Move::Stay(GETTING_READY.to_owned()))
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
        JobOutcome::of(job, self.job_pods())
    }

    fn job_pods(&self) -> &'a [Arc<Pod>] {
        if let JobsView::Known(_, pods) = self.seen.jobs { pods } else { &[] }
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
