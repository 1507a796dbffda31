//! The stages of a node in a NodeRollout that follow its work. The node stays cordoned until there is proof that it is
//! healthy.
//!
//! In `Returning`, the node must be Ready, have rebooted if a reboot is expected, have its DaemonSet pods back, and
//! satisfy `spec.expect`. In `Verifying`, the `verify` step must succeed. In `Soaking`, the node is released, which
//! means that its NodeDrain is deleted and it is uncordoned. It must then stay Ready for `spec.soak`, and its workloads
//! must recover.
//!
//! A worker is a process or person outside the controller that does the work in place of a Job.
//!
//! An `entry` is the record, in the rollout's status, of one attempt (one try on one node). A node is past its guard if
//! its host has rebooted or been replaced since the work's pod was tried out, after which that pod cannot start.
//! `longest_blip` is how long a problem may last and still count as brief: one minute, or `spec.returnTimeout` if that
//! is shorter.

use decant_api::{Procedure, RolloutNode, RolloutStage};
use decant_core::Custom;

use super::{
    Decider, Move, Read,
    steps::unfinished,
    work::{Work, has_proof, has_rebooted, is_past_its_guard},
};
use crate::controllers::rollout::{
    job_outcome::JobOutcome,
    jobs::{StepJob, StepKind},
    marks::ResultKind,
};

impl Decider<'_> {
    pub(super) fn await_return(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Read> {
        let (work, node) = (self.work_of(entry), self.node(&entry.node));
        // This call adds a step that creates a NodeDrain if the Node has none, as when the host has registered a new
        // Node. It returns a failure if the node is being removed and is gone or not Ready. For work that no worker has
        // started, `follow_up_unclaimed_work` handles the removal instead.
        if let Some(failure) = self.keep_cordoned_while_away(entry).filter(|_| !matches!(work, Work::Unclaimed)) {
            return Ok(failure);
        }
        let is_ready = node.is_some_and(|node| node.is_ready());
        let is_on_the_same_boot =
            is_ready && node.is_some_and(|node| node.meta.uid == entry.node_uid && !has_rebooted(entry, node));
        match work {
            // The work may report its error only after its host has gone down or come back.
            Work::Failed(cause) | Work::Rejected(cause) | Work::NeverRan(cause) => {
                return Ok(fail_in_its_work(entry, cause));
            }
            // The rollout has no reboot, `expect` or `verify` to check, so only a successful exit could have shown that
            // the work was done.
            Work::Killed(cause) | Work::PodDeleted(cause) | Work::TimedOut(cause) if !has_proof(procedure) => {
                return Ok(fail_in_its_work(entry, cause));
            }
            // Its host never went down, so the reboot is not what kept the work from ending.
            Work::TimedOut(cause) if is_on_the_same_boot => return Ok(fail_in_its_work(entry, cause)),
            Work::NotStarted => return Ok(Move::To(RolloutStage::Working)),
            // Work that a worker has started ends only when the worker says so.
            Work::Unclaimed | Work::UnderWay(_) if is_ready && entry.job.is_none() => {
                return Ok(Move::To(RolloutStage::Working));
            }
            Work::Unclaimed => {
                // The call returns a move only if it has cancelled the request for the work, or if the Node has been
                // removed.
                if let Some(taken_back) = self.follow_up_unclaimed_work(entry)? {
                    return Ok(taken_back);
                }
            }
            // The node was not Ready for some other reason than a reboot, and its work is still running.
            Work::UnderWay(_) if is_on_the_same_boot => return Ok(Move::To(RolloutStage::Working)),
            Work::Starting(_) | Work::CannotStart(_)
                if is_ready && node.is_some_and(|node| is_past_its_guard(entry, node)) =>
            {
                return self.await_word_of_the_work(entry);
            }
            Work::CannotStart(words) if is_ready => return Ok(self.unless_overdue(entry, &format!("work {words}"))),
            Work::Starting(why) | Work::UnderWay(why) | Work::Unknown(why) if is_ready => {
                return Ok(self.unless_overdue(entry, &why));
            }
            _ => {}
        }
        match self.why_not_back(entry, procedure)? {
            Some(why) => Ok(self.unless_overdue(entry, &why)),
            None if procedure.verify.is_some() => Ok(Move::To(RolloutStage::Verifying)),
            None => Ok(self.release(entry)),
        }
    }

    /// Handles a host that restarted before its work was reported as running. The kubelet may still report the
    /// container from the earlier boot, so the node waits briefly. Without such a report the cause of the reboot is
    /// unknown, and the node fails.
    fn await_word_of_the_work(&mut self, entry: &mut RolloutNode) -> Result<Move, Read> {
        const CAUSE: &str = "its host restarted before the kubelet had reported the work as running";
        if !self.has_passed(entry.since, self.longest_blip()) {
            return Ok(Move::Stay(format!("{CAUSE}; waiting for the kubelet to say whether it ran")));
        }
        if let Err(error) = self.fresh_jobs()? {
            return Ok(Move::Stay(self.check_again_soon(error)));
        }
        // Dropping the Job's name gets the Job deleted. Its pod cannot start in the new boot, and would wait for ever.
        entry.job = None;
        Ok(Move::Fail(format!("{CAUSE}, so it is not known whether the work was done; it was not started again")))
    }

    pub(super) fn verify(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Read> {
        if let Some(failure) = self.keep_cordoned_while_away(entry) {
            return Ok(failure);
        }
        if self.node(&entry.node).is_none_or(|node| node.meta.uid != entry.node_uid) {
            entry.job = None;
            return Ok(Move::To(RolloutStage::Returning));
        }
        if let Some(step) = &procedure.verify {
            let job = StepJob::new(self.seen.rollout, entry, StepKind::Verify, step);
            match self.run(entry, job) {
                Ok(JobOutcome::Succeeded) => {}
                // A check that was cut short says nothing about the node.
                Ok(JobOutcome::Rejected(words) | JobOutcome::Killed(words)) => {
                    return Ok(self.rerun(entry, &format!("verify {words}")));
                }
                other => return Ok(unfinished(StepKind::Verify, other)),
            }
        }
        Ok(match self.why_not_back(entry, procedure)? {
            Some(why) => self.unless_overdue(entry, &why),
            None => self.release(entry),
        })
    }

    /// Returns why the node is not back from its work. Returns `None` only after a read from the API server has
    /// confirmed that the node is back. If the host has registered a new Node, this notes the new UID in `entry` once
    /// that Node is Ready.
    fn why_not_back(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Option<String>, Read> {
        let Some(node) = self.node(&entry.node) else {
            return Ok(Some("its Node has not registered again".to_owned()));
        };
        if !node.is_ready() {
            entry.back_since = None;
            return Ok(Some("it is not Ready".to_owned()));
        }
        entry.node_uid = node.meta.uid.clone();
        if entry.boot_id.is_some() && !has_rebooted(entry, node) {
            return Ok(Some("it has no new boot ID since its work began".to_owned()));
        }
        if let Some(missing) = self.missing_daemon_sets(entry, node)? {
            return Ok(Some(missing));
        }
        // The `?` has the Node and its pods read from the API server and the decision made again, so the checks above
        // are repeated on current objects.
        if let Err(error) = self.fresh_node(&entry.node)? {
            return Ok(Some(self.check_again_soon(error)));
        }
        let Some(expect) = &procedure.expect else { return Ok(None) };
        // `expectation` gives `Ok(None)` if the Node satisfies `expect`. `unwrap_or_else(Some)` treats a failed read
        // like an unmet `expect`, so that the node waits in both cases.
        Ok(self
            .expectation(&entry.node, expect)?
            .unwrap_or_else(Some)
            .map(|unmet| self.check_again_soon(format!("expect does not hold: {unmet}"))))
    }

    /// Makes the node wait for the reason `why`, and fails it once it has been in its stage for `spec.returnTimeout`.
    fn unless_overdue(&mut self, entry: &RolloutNode, why: &str) -> Move {
        let timeout = self.seen.rollout.spec.return_timeout;
        if self.has_passed(entry.since, timeout.delta()) {
            Move::Fail(format!("it was not back within {timeout}: {why}"))
        } else {
            Move::Stay(format!("waiting for its return: {why}"))
        }
    }

    /// Moves the node to the stage `Soaking`. The clean-up then deletes its NodeDrain, which uncordons the node.
    fn release(&self, entry: &mut RolloutNode) -> Move {
        (entry.job, entry.boot_id, entry.guarded_boot_id) = (None, None, None);
        (entry.daemon_sets, entry.earlier_readiness, entry.back_since) = Default::default();
        entry.ready_since = self.node(&entry.node).and_then(|node| node.condition("Ready")?.last_transition_time);
        self.await_moved_workloads_too(entry);
        Move::To(RolloutStage::Soaking)
    }

    pub(super) fn soak(&mut self, entry: &mut RolloutNode) -> Result<Move, Read> {
        self.note_removal(entry);
        let Some(node) = self.node(&entry.node).filter(|node| node.meta.uid == entry.node_uid) else {
            return Ok(Move::Fail("its Node was deleted before its soak had ended".to_owned()));
        };
        let soak = self.seen.rollout.spec.soak.0;
        // A new transition time also reveals an outage that began and ended between two reconciles.
        let has_changed = node.condition("Ready").and_then(|ready| ready.last_transition_time) != entry.ready_since;
        // With no soak, a node that is not Ready is left to `finished_nodes`, which tolerates a short outage.
        if (soak.is_some() && has_changed) || (!node.is_ready() && (soak.is_some() || self.is_being_removed(node))) {
            return Ok(Move::Fail("it did not stay Ready after it was uncordoned".to_owned()));
        }
        if self.is_being_removed(node) {
            // The node is recorded as done, so that it does not get the work again if its removal is cancelled.
            return Ok(Move::Finish(ResultKind::Done));
        }
        // The drain controller removes a deleted NodeDrain's finalizer once it has undone its changes to the Node, so
        // the soak begins only then.
        if let Some(drain) = self.drains_of(&entry.node).find(|drain| drain.has_finalizer()) {
            return Ok(Move::Stay(format!("returning to service, once NodeDrain {} is released", drain.name())));
        }
        if soak.is_none() && entry.workloads.is_empty() {
            return Ok(Move::Finish(ResultKind::Done));
        }
        let released_at = *entry.released_at.get_or_insert(self.now_as_stored);
        if let Some(wait) = self.await_recovery_after_release(entry, released_at)? {
            return Ok(wait);
        }
        // One second is added because stored times are rounded down.
        let ends = soak.and_then(|soak| released_at.checked_add_signed(soak.delta() + chrono::TimeDelta::seconds(1)));
        self.deadlines.extend(ends);
        Ok(if ends.is_some_and(|ends| self.seen.now < ends) {
            Move::Stay("back in service, and must stay Ready".to_owned())
        } else {
            Move::Finish(ResultKind::Done)
        })
    }
}

/// Fails the node in the stage `Working`, because a retry uses the stage of the failure to tell whether the work has to
/// be done again.
fn fail_in_its_work(entry: &mut RolloutNode, cause: String) -> Move {
    entry.stage = RolloutStage::Working;
    Move::Fail(cause)
}
