//! The stage `Working` of a node in a NodeRollout: starts the work on the drained node, and follows it until it ends or
//! the host goes down. The work is done either by a Job or, if the rollout has no `spec.work`, by a worker, which is a
//! process or person outside the controller (see `outside_work`).
//!
//! The work may reboot or re-image the host, so a killed pod or a missing Node is not always a failure. The stage
//! `Returning` then looks for proof that the work was done.
//!
//! An `entry` is the record, in the rollout's status, of one attempt (one try on one node). A stopped rollout begins no
//! new work, for example because it is paused or because failures have halted it. A trial is a Job whose pod is like a
//! step's pod but runs no program. The guard is a directory that the trial creates on the host, that the work's pod
//! needs, and that a reboot deletes.

use chrono::TimeDelta;
use decant_api::{OutsideWork, Procedure, RolloutNode, RolloutStage, Target, names};
use decant_rules::model::Node;

use super::{Decider, Move, Read, Step};
use crate::controllers::rollout::{
    job_outcome::{self, JobOutcome},
    marks,
};

/// A drained node waits at most this long for a container that cannot start.
const LONGEST_START: TimeDelta = TimeDelta::minutes(5);

/// The state of the work, as its Job or its worker reports it. Each `String` is a message for the node's status.
pub(super) enum Work {
    NotStarted,
    /// The Node's annotations ask for the work, and no worker has started it.
    Unclaimed,
    /// Its Job has been started, and nothing shows that its container has.
    Starting(String),
    /// Its Job has been started, and something keeps its container from starting. The words follow "work".
    CannotStart(String),
    /// The kubelet did not admit its pod.
    Rejected(String),
    /// Its Job has ended, and no program ran.
    NeverRan(String),
    /// The Job's container is running, or a worker has started the work and has not reported its end.
    UnderWay(String),
    Done,
    /// The work's container was killed or lost, as happens when its host or its container runtime restarts.
    Killed(String),
    PodDeleted(String),
    TimedOut(String),
    Failed(String),
    /// The state cannot be told for now, and the message says why.
    Unknown(String),
}

fn waiting_for_a_worker() -> String {
    format!(
        "waiting for someone to do the work: to annotate the Node {} first, and to remove {} when it is done; decant rollout skip skips the node",
        names::WORK_STARTED,
        names::WORK
    )
}

/// Whether the Node has a different boot ID than before its work. This is false if no reboot is expected.
pub(super) fn has_rebooted(entry: &RolloutNode, node: &Node) -> bool {
    entry.boot_id.as_ref().is_some_and(|before| !node.boot_id().is_empty() && node.boot_id() != before)
}

/// Whether the host has been rebooted or replaced since the trial of its work. The pod of a host step can start only in
/// the boot in which its trial Job ran, so the work can then no longer start.
pub(super) fn is_past_its_guard(entry: &RolloutNode, node: &Node) -> bool {
    let is_another_boot = |guarded: &String| !node.boot_id().is_empty() && node.boot_id() != guarded;
    entry.guarded_boot_id.as_ref().is_some_and(|guarded| is_another_boot(guarded) || node.meta.uid != entry.node_uid)
}

/// Whether the rollout has a check that shows that the work was done, apart from the work's own exit status.
pub(super) fn has_proof(procedure: &Procedure) -> bool {
    procedure.reboot || procedure.expect.is_some() || procedure.verify.is_some()
}

impl Decider<'_> {
    pub(super) fn work(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Read> {
        let work = self.work_of(entry);
        if matches!(work, Work::NotStarted) {
            return self.start_work(entry, procedure);
        }
        // This call adds a step that creates a NodeDrain if the Node has none. Its failure is ignored for work that no
        // worker has started, because `follow_up_unclaimed_work` handles the removal of such a node.
        if let Some(failure) = self.keep_cordoned_while_away(entry).filter(|_| !matches!(work, Work::Unclaimed)) {
            return Ok(failure);
        }
        let node = self.node(&entry.node);
        // The node is away if its Node is gone, or if it is not Ready while a reboot is expected (`boot_id` is set).
        let is_away = node.is_none_or(|node| entry.boot_id.is_some() && !node.is_ready());
        // Only a step that runs on the host ends when the host goes down. A worker, or a step that goes through a BMC,
        // may restart or re-image the host and keep running.
        let is_on_the_host = procedure.work.as_ref().is_some_and(|step| step.host);
        let has_restarted = node.is_some_and(|node| node.meta.uid != entry.node_uid || has_rebooted(entry, node));
        let has_left_its_boot = node.is_some_and(|node| is_past_its_guard(entry, node));
        Ok(match work {
            Work::Unknown(why) => Move::Stay(why),
            // The call returns a move only if it has cancelled the request for the work, or if the Node has been
            // removed.
            Work::Unclaimed => match self.follow_up_unclaimed_work(entry)? {
                Some(taken_back) => taken_back,
                None if is_away => Move::To(RolloutStage::Returning),
                None => Move::Stay(waiting_for_a_worker()),
            },
            Work::Starting(_) | Work::CannotStart(_)
                if node.map_or(is_on_the_host, |node| is_past_its_guard(entry, node)) =>
            {
                Move::To(RolloutStage::Returning)
            }
            Work::Starting(words) => {
                self.note_earlier_reboot(entry)?;
                Move::Stay(words)
            }
            Work::CannotStart(words) => {
                self.note_earlier_reboot(entry)?;
                self.retract_if_due(entry, procedure, &words)?
            }
            // A kubelet admits its pods again when it starts, and may have lost their containers' records. After a
            // restart, a pod's status therefore does not show that the work never ran.
            Work::Rejected(cause) | Work::NeverRan(cause)
                if is_on_the_host && (is_away || has_restarted || has_left_its_boot) =>
            {
                Move::Fail(cause)
            }
            Work::Rejected(cause) => self.rerun_work(entry, &cause),
            // The Node is read first, because the pod's watch may be ahead of the news that the host has restarted.
            Work::NeverRan(cause) => match self.fresh_node(&entry.node)? {
                Ok(()) => self.without_work(entry, cause),
                Err(error) => Move::Stay(self.check_again_soon(error)),
            },
            Work::UnderWay(_) if is_away && entry.job.is_none() => Move::To(RolloutStage::Returning),
            Work::UnderWay(_) | Work::PodDeleted(_) if is_on_the_host && (is_away || has_restarted) => {
                Move::To(RolloutStage::Returning)
            }
            Work::PodDeleted(_) if is_on_the_host && entry.boot_id.is_some() => Move::To(RolloutStage::Returning),
            // Work that restarts its host or its container runtime ends this way when it succeeds.
            Work::Killed(_) if is_on_the_host && has_proof(procedure) => Move::To(RolloutStage::Returning),
            Work::Failed(cause) | Work::TimedOut(cause) | Work::Killed(cause) | Work::PodDeleted(cause) => {
                Move::Fail(cause)
            }
            Work::UnderWay(words) => Move::Stay(words),
            Work::Done | Work::NotStarted => Move::To(RolloutStage::Returning),
        })
    }

    /// Updates the boot ID in `entry` if the host rebooted before the work's container started. Such a reboot was not
    /// caused by the work, so it must not count as proof that the work was done.
    fn note_earlier_reboot(&self, entry: &mut RolloutNode) -> Result<(), Read> {
        // The `?` has the Jobs listed and the decision made again, in case the container has just started.
        if let Some(node) = self.node(&entry.node).filter(|node| has_rebooted(entry, node))
            && self.fresh_jobs()?.is_ok()
        {
            entry.boot_id = Some(node.boot_id().to_owned());
        }
        Ok(())
    }

    /// Stops ("retracts") work that cannot start, so that the node can go back into service. This happens after a
    /// timeout, or at once if the rollout is stopped or has a new revision.
    fn retract_if_due(&mut self, entry: &RolloutNode, procedure: &Procedure, words: &str) -> Result<Move, Read> {
        // The work has to be stopped before its Job's deadline, which deletes the pod. After that, nothing would show
        // that the work never ran.
        let patience =
            procedure.work.as_ref().map_or(LONGEST_START, |step| LONGEST_START.min(step.timeout.delta() / 2));
        let is_due = self.why_stopped().is_some()
            || entry.revision != self.seen.rollout.spec.revision
            || self.has_passed(entry.since, patience);
        // The node must be Ready, because a silent kubelet may have started the container since its last report.
        if is_due && self.node(&entry.node).is_some_and(|node| node.is_ready()) {
            if let Err(error) = self.fresh_jobs()? {
                return Ok(Move::Stay(self.check_again_soon(error)));
            }
            if let Some(job) = entry.job.as_ref().and_then(|job| self.job(job).ok().flatten()) {
                // Suspending a Job deletes its pod. A kubelet could start the container at that very moment and leave
                // no trace of it, so a pod that has reached a kubelet is ended in place instead.
                let bound_pod = self.pod_of(job).filter(|pod| !pod.spec.node_name.is_empty());
                let (node, why) = (entry.node.clone(), words.to_owned());
                self.decision.steps.push(match bound_pod {
                    Some(pod) => Step::RetractPod(node, pod.clone(), why),
                    None => Step::RetractJob(node, job.clone(), why),
                });
            }
        }
        Ok(Move::Stay(format!("work {words}")))
    }

    /// Gives work that the kubelet rejected a new Job. The node goes back to the stage `Draining`, so that every check
    /// of that stage is made again.
    fn rerun_work(&mut self, entry: &mut RolloutNode, cause: &str) -> Move {
        // `rerun` raises `entry.reruns` once its pause is over, so an unchanged count means that the pause continues.
        let reruns = entry.reruns;
        match self.rerun(entry, cause) {
            Move::Stay(words) if entry.reruns == reruns && self.why_stopped().is_none() => Move::Stay(words),
            Move::Fail(cause) => self.without_work(entry, cause),
            _ => {
                entry.take_work_back();
                Move::To(RolloutStage::Draining)
            }
        }
    }

    /// Ends an attempt whose work is known never to have begun. The node fails, unless the rollout is stopped, in which
    /// case the attempt ends without a result. The entry goes back to the stage `Draining`, so that the node is
    /// uncordoned unless an earlier attempt worked on it.
    fn without_work(&self, entry: &mut RolloutNode, cause: String) -> Move {
        entry.take_work_back();
        if self.why_stopped().is_some() { Move::Withdraw } else { Move::Fail(cause) }
    }

    /// Returns the state of the entry's work. If a worker does the work, this also notes the worker's progress in
    /// `entry`.
    pub(super) fn work_of(&mut self, entry: &mut RolloutNode) -> Work {
        let Some(job) = &entry.job else { return self.outside_work(entry) };
        match self.job(job) {
            Err(why) => Work::Unknown(why),
            Ok(None) => Work::Failed(format!("the Job {job} was deleted, so the outcome of its work is not known")),
            Ok(Some(job)) if job.spec.suspend && !job.meta.annotations.has(names::WORK_STARTED) => Work::NotStarted,
            Ok(Some(job)) => match self.outcome(job) {
                JobOutcome::Succeeded => Work::Done,
                JobOutcome::Starting(words) => Work::Starting(format!("work {words}")),
                JobOutcome::CannotStart(words) => Work::CannotStart(words),
                JobOutcome::Rejected(words) => Work::Rejected(format!("work {words}")),
                JobOutcome::NeverRan(words) => Work::NeverRan(format!("work {words}")),
                JobOutcome::PodDeleted(words) => Work::PodDeleted(format!("work {words}")),
                JobOutcome::Running(words) => Work::UnderWay(format!("work {words}")),
                JobOutcome::Killed(words) => Work::Killed(format!("work {words}")),
                JobOutcome::TimedOut(words) => Work::TimedOut(format!("work {words}")),
                // The work ran although decant had suspended its Job. Only the pod shows that, and the pod is about to
                // be deleted, so `worked_before` is stored before the node fails.
                JobOutcome::Failed(words)
                    if job.meta.annotations.has(names::WORK_RETRACTED) && !entry.worked_before =>
                {
                    entry.worked_before = true;
                    Work::Unknown(self.check_again_soon(format!("work {words}")))
                }
                JobOutcome::Exited(_, words) | JobOutcome::Failed(words) => Work::Failed(format!("work {words}")),
            },
        }
    }

    /// Starts the work, by resuming its Job or by annotating the Node for a worker. The stage `Working` is stored
    /// before the work starts, and decant may have been stopped in between, so the checks of the stage `Draining` are
    /// made again first.
    fn start_work(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Read> {
        let stored =
            self.seen.rollout.status.iter().flat_map(|status| &status.active).find(|own| own.attempt == entry.attempt);
        // If an earlier reconcile stored the stage, it may also have started the work without the watches showing that
        // yet. The `?` therefore has the Job or the Node read from the API server, and the decision made again.
        if stored.is_some_and(|stored| stored.stage == RolloutStage::Working) {
            let is_fresh = if entry.job.is_some() { self.fresh_jobs()? } else { self.fresh_node(&entry.node)? };
            if let Err(error) = is_fresh {
                return Ok(Move::Stay(self.check_again_soon(error)));
            }
        }
        if let Some(wait) = self.await_permission_to_ask_again(entry) {
            return Ok(wait);
        }
        // The entry goes back to `Draining` for the checks, and stays there unless they all pass.
        (entry.stage, entry.outside_work) = (RolloutStage::Draining, None);
        match self.drain(entry, procedure)? {
            Move::To(stage) => entry.stage = stage,
            other => return Ok(other),
        }
        // The Node and the Job, if the work has one, both exist. Otherwise `drain` would not have let the node advance.
        let job = entry.job.as_ref().and_then(|job| self.job(job).ok().flatten());
        let (step, message) = match (job, self.node(&entry.node)) {
            (Some(job), _) => {
                let words = format!("work {}", job_outcome::not_finished(job));
                (Step::StartJob(entry.node.clone(), job.clone()), words)
            }
            (None, Some(node)) => {
                entry.outside_work = Some(OutsideWork::Asked);
                let annotations = marks::asking_for_work(self.seen.rollout, entry.attempt, None);
                (Step::SetWork(node.clone(), annotations), waiting_for_a_worker())
            }
            (None, None) => return Ok(Move::Withdraw),
        };
        self.decision.steps.push(step);
        Ok(Move::Stay(message))
    }

    /// Keeps the node cordoned, even if its host has come back as a new Node. Returns a failure if the node is lost for
    /// good, which means that it is being removed and is absent or not Ready.
    ///
    /// A removal alone does not fail the node, because the removal may be cancelled, and the work must not then be done
    /// a second time.
    pub(super) fn keep_cordoned_while_away(&mut self, entry: &mut RolloutNode) -> Option<Move> {
        let node = self.node(&entry.node);
        self.note_removal(entry);
        if let Some(node) = node.filter(|node| !self.is_being_removed(node)) {
            self.keep_cordoned(entry, node, Target::Drained);
        }
        let is_lost = entry.removing && node.is_none_or(|node| !node.is_ready());
        is_lost.then(|| Move::Fail("its removal began before it was back from its work".to_owned()))
    }
}
