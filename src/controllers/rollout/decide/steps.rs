//! Runs a step of a NodeRollout (`prepare`, `work` or `verify`) as a Job, and turns the Job's outcome into the node's
//! next [`Move`]. The code for each stage calls these functions.
//!
//! A trial is a Job whose pod is like a step's pod but runs no program, and shows whether the step could start. A rerun
//! is a new Job for a step whose previous Job was rejected or cut short.
//!
//! An `entry` is the record, in the rollout's status, of one attempt (one try on one node). A host step has `host:
//! true`, and runs privileged on the node itself. `longest_blip` is how long a problem may last and still count as
//! brief: one minute, or `spec.returnTimeout` if that is shorter.

use std::{sync::Arc, time::Duration};

use decant_api::{RolloutNode, RolloutStage, RolloutStep, names};
use decant_core::Backoff;
use decant_rules::model::{Job, Node, Pod};

use super::{Decider, JobsView, Move, Step};
use crate::controllers::rollout::{
    job_outcome::{JobOutcome, KnownJobs},
    jobs::{StepJob, StepKind},
};

/// A step fails once it has had this many reruns, which takes about four minutes. The limit does not apply to
/// `prepare`, during which the node is still in service.
const MOST_RERUNS: u32 = 8;
const RERUNS: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_mins(1));

/// What the [trial](StepJob::trial) of a step has shown.
pub(super) enum Trial {
    Passed,
    /// The kubelet did not admit the pod, so nothing is known about its image. The message describes the rejection.
    Rejected(String),
    /// The trial is under way or has failed, and this is what becomes of the node.
    NotPassed(Move),
}

impl<'a> Decider<'a> {
    /// Returns the outcome of `job`, and notes the Job's name in `entry`. If the Job does not exist, this adds a step
    /// that creates it. `Err` is a message that says what the node waits for.
    pub(super) fn run(&mut self, entry: &mut RolloutNode, job: StepJob) -> Result<JobOutcome, String> {
        entry.job = Some(job.name.clone());
        if let Some(found) = self.job(&job.name)? {
            return Ok(self.outcome(found));
        }
        self.decision.steps.push(Step::CreateJob(entry.node.clone(), job));
        Err("creating the step's Job".to_owned())
    }

    /// Runs a trial of `step` in the host's current boot, and adds a step that creates the trial's Job if it is
    /// missing. The trial passes once the kubelet gets as far as creating the container. `kind` names the step in
    /// messages.
    pub(super) fn try_step(
        &mut self,
        entry: &mut RolloutNode,
        node: &Node,
        kind: StepKind,
        step: &RolloutStep,
    ) -> Trial {
        let trial = StepJob::trial(self.seen.rollout, entry, step, node.boot_id());
        // In the stage `Preparing` the Job is the only record that the trial is over, so the Job must be kept.
        self.jobs_in_use.extend((entry.stage == RolloutStage::Preparing).then(|| trial.name.clone()));
        let job = self.job(&trial.name).ok().flatten();
        if job.and_then(|job| self.pod_of(job)).is_some_and(|pod| pod.has_had_its_volumes_set_up()) {
            return Trial::Passed;
        }
        let outcome = self.run(entry, trial);
        let is_overdue = job.is_some_and(|job| self.has_passed(job.meta.created(), step.timeout.delta()));
        Trial::NotPassed(match outcome {
            Ok(JobOutcome::Rejected(words)) => return Trial::Rejected(format!("{kind} {words}")),
            Ok(JobOutcome::Starting(words) | JobOutcome::CannotStart(words)) if is_overdue => {
                Move::Fail(format!("after a trial of {}, {kind} {words}", step.timeout))
            }
            Ok(JobOutcome::Starting(_)) => Move::Stay(format!("testing whether {kind} can start")),
            // A trial changes nothing, so one that was cut short is simply repeated.
            Ok(JobOutcome::Killed(words) | JobOutcome::PodDeleted(words)) => {
                self.rerun(entry, &format!("the trial of {kind} {words}"))
            }
            other => unfinished(kind, other),
        })
    }

    /// Makes sure that a trial of the host step `work` has run in the host's current boot. The trial creates a
    /// directory that the work's pod needs and that a reboot deletes, so the work cannot start again after a reboot.
    /// Returns `None` once the work may start.
    pub(super) fn guard(&mut self, entry: &mut RolloutNode, node: &Node, work: &RolloutStep) -> Option<Move> {
        if entry.guarded_boot_id.as_deref() != Some(node.boot_id()) {
            match self.try_step(entry, node, StepKind::Work, work) {
                Trial::Passed => entry.guarded_boot_id = Some(node.boot_id().to_owned()),
                Trial::Rejected(words) => return Some(self.rerun(entry, &words)),
                Trial::NotPassed(other) => return Some(other),
            }
        }
        // An unfinished trial pod could also start again after a reboot. It would recreate the directory, and the work
        // could then run twice.
        let is_unfinished_trial = |pod: &Arc<Pod>| {
            let is_a_trial = pod.meta.labels.get(names::STEP) == Some(&StepKind::Trial.to_string());
            is_a_trial && pod.spec.node_name == entry.node && !pod.is_finished()
        };
        let has_one = self.known_jobs().is_some_and(|known| known.pods.iter().any(is_unfinished_trial));
        has_one.then(|| Move::Stay(self.check_again_soon("waiting for the pod of the trial Job to end".to_owned())))
    }

    /// Reruns a step that is safe to run again. `words` say how its last Job ended. The node fails after
    /// [`MOST_RERUNS`] reruns.
    pub(super) fn rerun(&mut self, entry: &mut RolloutNode, words: &str) -> Move {
        if entry.reruns >= MOST_RERUNS {
            return Move::Fail(format!("after {} tries, {words}", MOST_RERUNS + 1));
        }
        self.rerun_without_limit(entry, words)
    }

    /// Gives the step a new Job, after a pause that doubles each time. This only raises `entry.reruns`. That count goes
    /// into the Job's name, so the next decision finds no Job of that name and creates one.
    pub(super) fn rerun_without_limit(&mut self, entry: &mut RolloutNode, words: &str) -> Move {
        let pause = RERUNS.delta(entry.reruns.saturating_add(1)).min(self.longest_blip());
        let ended = entry.job.as_ref().and_then(|name| self.job(name).ok().flatten());
        if ended.is_none_or(|job| self.has_passed(job.meta.created(), pause)) {
            entry.reruns = entry.reruns.saturating_add(1);
        }
        Move::Stay(format!("{words}; decant tries it again"))
    }

    /// Looks up a Job of the rollout, ignoring one that is being deleted. `Err` says why the Jobs are not known.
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

    pub(super) fn pod_of(&self, job: &Job) -> Option<&'a Arc<Pod>> {
        self.known_jobs()?.pod_of(job)
    }

    fn known_jobs(&self) -> Option<&'a KnownJobs> {
        if let JobsView::Known(known) = self.seen.jobs { Some(known) } else { None }
    }
}

/// Returns the node's move for a step that has not succeeded. The node waits while the Job may still succeed, and fails
/// otherwise.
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
