//! Running a step as a Job, and what its outcome means for the node.

use std::{sync::Arc, time::Duration};

use decant_api::{RolloutNode, RolloutStage, RolloutStep, names};
use decant_core::Backoff;
use decant_rules::model::{Job, Node, Pod};

use super::{Decider, JobsView, Move, Step};
use crate::controllers::rollout::{
    job_outcome::{JobOutcome, KnownJobs},
    jobs::{StepJob, StepKind},
};

/// A step on a drained node fails once it has had this many new Jobs, which takes about four minutes.
const MOST_RERUNS: u32 = 8;
const RERUNS: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(1));

/// What the [trial](StepJob::trial) of a step has shown.
pub(super) enum Trial {
    Passed,
    /// The kubelet did not admit the pod, so nothing is known of its image. With the words about that.
    Rejected(String),
    /// The trial is under way or has failed, and this is what becomes of the node.
    NotPassed(Move),
}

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

    /// Tries the pod of `step` in the node's present boot. `kind` names the step in messages.
    pub(super) fn try_step(
        &mut self,
        entry: &mut RolloutNode,
        node: &Node,
        kind: StepKind,
        step: &RolloutStep,
    ) -> Trial {
        let trial = StepJob::trial(self.seen.rollout, entry, step, node.boot_id());
        // While the node is being prepared, the Job is the only record that its trial is over.
        self.jobs_in_use.extend((entry.stage == RolloutStage::Preparing).then(|| trial.name.clone()));
        let job = self.job(&trial.name).ok().flatten();
        if job.and_then(|job| self.known_jobs()?.pod_of(job)).is_some_and(|pod| pod.has_had_its_volumes_set_up()) {
            return Trial::Passed;
        }
        let outcome = self.run(entry, trial);
        let is_overdue = job.is_some_and(|job| self.has_passed(job.meta.created(), step.timeout.delta()));
        Trial::NotPassed(match outcome {
            Ok(JobOutcome::Rejected(words)) => return Trial::Rejected(format!("{kind} {words}")),
            Ok(JobOutcome::Starting(words) | JobOutcome::CannotStart(words)) if is_overdue => {
                Move::Fail(format!("after a trial of {}, {kind} {words}", step.timeout))
            }
            Ok(JobOutcome::Starting(_)) => Move::Stay(format!("trying whether {kind} can start")),
            // A trial changes nothing, so one that was cut short is simply repeated.
            Ok(JobOutcome::Killed(words) | JobOutcome::PodDeleted(words)) => {
                self.rerun(entry, &format!("the trial of {kind} {words}"))
            }
            other => unfinished(kind, other),
        })
    }

    /// Has a trial let the pod of the host step `work` start in the node's present boot. `None` once the work may start.
    pub(super) fn guard(&mut self, entry: &mut RolloutNode, node: &Node, work: &RolloutStep) -> Option<Move> {
        if entry.guarded_boot_id.as_deref() != Some(node.boot_id()) {
            match self.try_step(entry, node, StepKind::Work, work) {
                Trial::Passed => entry.guarded_boot_id = Some(node.boot_id().to_owned()),
                Trial::Rejected(words) => return Some(self.rerun(entry, &words)),
                Trial::NotPassed(other) => return Some(other),
            }
        }
        // The pod of a trial could start again after a reboot too, and would then let the work in.
        let is_unfinished_trial = |pod: &Arc<Pod>| {
            let is_a_trial = pod.meta.labels.get(names::STEP) == Some(&StepKind::Trial.to_string());
            is_a_trial && pod.spec.node_name == entry.node && !pod.is_finished()
        };
        let has_one = self.known_jobs().is_some_and(|known| known.pods.iter().any(is_unfinished_trial));
        has_one.then(|| Move::Stay(self.poll("waiting for the pod of its trial to end".to_owned())))
    }

    /// For a step whose Job ended as `words` say, and that is safe to run again. It fails if that keeps happening.
    pub(super) fn rerun(&mut self, entry: &mut RolloutNode, words: &str) -> Move {
        if entry.reruns >= MOST_RERUNS {
            return Move::Fail(format!("after {} tries, {words}", MOST_RERUNS + 1));
        }
        self.rerun_without_limit(entry, words)
    }

    /// Gives the step a new Job, after a pause that doubles each time.
    pub(super) fn rerun_without_limit(&mut self, entry: &mut RolloutNode, words: &str) -> Move {
        let pause = RERUNS.delta(entry.reruns.saturating_add(1)).min(self.longest_blip());
        let ended = entry.job.as_ref().and_then(|name| self.job(name).ok().flatten());
        if ended.is_none_or(|job| self.has_passed(job.meta.created(), pause)) {
            entry.reruns = entry.reruns.saturating_add(1);
        }
        Move::Stay(format!("{words}; decant tries it again"))
    }

    /// The error says why the Jobs are not known.
    pub(super) fn job(&self, name: &str) -> Result<Option<&'a Arc<Job>>, String> {
        match self.seen.jobs {
            JobsView::Known(known) => {
                Ok(known.jobs.iter().find(|job| job.meta.name == name && !job.meta.is_deleting()))
            }
            JobsView::Loading => Err("listing the rollout's Jobs".to_owned()),
            JobsView::Unavailable(why) => Err(why.clone()),
        }
    }

    pub(super) fn outcome(&self, job: &Job) -> JobOutcome {
        self.known_jobs().unwrap_or(&KnownJobs::default()).outcome(job)
    }

    fn known_jobs(&self) -> Option<&'a KnownJobs> {
        if let JobsView::Known(known) = self.seen.jobs { Some(known) } else { None }
    }
}

/// For a step that has not succeeded.
pub(super) fn unfinished(kind: StepKind, outcome: Result<JobOutcome, String>) -> Move {
    match outcome {
        Err(wait) => Move::Stay(wait),
        Ok(JobOutcome::Succeeded) => Move::Stay(format!("{kind} has succeeded")),
        Ok(JobOutcome::Starting(words) | JobOutcome::CannotStart(words) | JobOutcome::Running(words)) => {
            Move::Stay(format!("{kind} {words}"))
        }
        Ok(
            JobOutcome::Exited(_, words)
            | JobOutcome::Rejected(words)
            | JobOutcome::NeverRan(words)
            | JobOutcome::Killed(words)
            | JobOutcome::PodDeleted(words)
            | JobOutcome::TimedOut(words)
            | JobOutcome::Failed(words),
        ) => Move::Fail(format!("{kind} {words}")),
    }
}
