//! The stage `Working`: starting the work, and telling how it stands.

use super::{Decider, Move, Need, Step, outputs::AWAITS_A_WORKER};
use crate::{
    api::{OutsideWork, Procedure, RolloutNode, RolloutStage, Target, names},
    model::Node,
    requesters::rollout::{jobs::JobOutcome, marks},
};

/// How the work stands, going by whoever does it.
pub(super) enum Work {
    NotStarted,
    /// It has been asked for, and no worker has taken it up.
    Unclaimed,
    /// Its Job has been started, and nothing shows that its container has.
    Starting(String),
    /// With what there is to say of it.
    UnderWay(String),
    Done,
    /// It ended as work does when its host goes down.
    Killed(String),
    TimedOut(String),
    Failed(String),
    /// With the reason that it cannot be told.
    Unknown(String),
}

fn waiting_for_a_worker() -> String {
    format!(
        "{AWAITS_A_WORKER}: to annotate the Node {} first, and to remove {} when it is done; decant rollout skip passes it over",
        names::WORK_STARTED,
        names::WORK
    )
}

pub(super) fn has_rebooted(entry: &RolloutNode, node: &Node) -> bool {
    entry.boot_id.as_ref().is_some_and(|before| !node.boot_id().is_empty() && node.boot_id() != before)
}

/// Whether the host has left the only boot in which the pod of its work can start.
pub(super) fn is_past_its_guard(entry: &RolloutNode, node: &Node) -> bool {
    let is_another_boot = |guarded: &String| !node.boot_id().is_empty() && node.boot_id() != guarded;
    entry.guarded_boot_id.as_ref().is_some_and(|guarded| is_another_boot(guarded) || node.meta.uid != entry.node_uid)
}

impl Decider<'_> {
    pub(super) fn work(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Need> {
        let work = self.work_of(entry);
        if matches!(work, Work::NotStarted) {
            return self.start_work(entry, procedure);
        }
        if let Some(failure) = self.hold_while_away(entry).filter(|_| !matches!(work, Work::Unclaimed)) {
            return Ok(failure);
        }
        let node = self.node(&entry.node);
        let is_away = node.is_none_or(|node| entry.boot_id.is_some() && !node.is_ready());
        // Only a step on the host ends with the host. A worker, or a step that goes through a BMC, may restart or re-image
        // the host and go on.
        let is_on_the_host = procedure.work.as_ref().is_some_and(|step| step.host);
        let has_restarted = node.is_some_and(|node| node.meta.uid != entry.node_uid || has_rebooted(entry, node));
        Ok(match work {
            Work::Unknown(why) => Move::Stay(why),
            Work::Unclaimed => match self.tend_unclaimed_work(entry)? {
                Some(taken_back) => taken_back,
                None if is_away => Move::To(RolloutStage::Returning),
                None => Move::Stay(waiting_for_a_worker()),
            },
            Work::Starting(_) if node.map_or(is_on_the_host, |node| is_past_its_guard(entry, node)) => {
                Move::To(RolloutStage::Returning)
            }
            Work::Starting(words) => {
                // A reboot that the work cannot have caused proves nothing.
                if let Some(node) = node.filter(|node| has_rebooted(entry, node))
                    && self.fresh_jobs()?.is_ok()
                {
                    entry.boot_id = Some(node.boot_id().to_owned());
                }
                Move::Stay(words)
            }
            Work::UnderWay(_) if is_away && entry.job.is_none() => Move::To(RolloutStage::Returning),
            Work::UnderWay(_) | Work::Killed(_) if is_on_the_host && (is_away || has_restarted) => {
                Move::To(RolloutStage::Returning)
            }
            Work::Killed(_) if is_on_the_host && entry.boot_id.is_some() => Move::To(RolloutStage::Returning),
            Work::Failed(cause) | Work::TimedOut(cause) | Work::Killed(cause) => Move::Fail(cause),
            Work::UnderWay(words) => Move::Stay(words),
            Work::Done | Work::NotStarted => Move::To(RolloutStage::Returning),
        })
    }

    /// It notes in `entry` what a worker has said.
    pub(super) fn work_of(&mut self, entry: &mut RolloutNode) -> Work {
        let Some(job) = &entry.job else { return self.outside_work(entry) };
        match self.job(job) {
            Err(why) => Work::Unknown(why),
            Ok(None) => Work::Failed(format!("the Job {job} was deleted, so the outcome of its work is not known")),
            Ok(Some(job)) if job.spec.suspend && !job.meta.annotations.has(names::WORK_STARTED) => Work::NotStarted,
            Ok(Some(job)) => match self.outcome(job) {
                JobOutcome::Succeeded => Work::Done,
                JobOutcome::Starting(words) => Work::Starting(format!("work {words}")),
                JobOutcome::Running(words) => Work::UnderWay(format!("work {words}")),
                JobOutcome::Killed(words) => Work::Killed(format!("work {words}")),
                JobOutcome::TimedOut(words) => Work::TimedOut(format!("work {words}")),
                JobOutcome::Exited(_, words) | JobOutcome::Failed(words) => Work::Failed(format!("work {words}")),
            },
        }
    }

    /// The stage is stored before the work starts. If decant was stopped in between, the node is checked all over again.
    fn start_work(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Need> {
        let stored =
            self.seen.rollout.status.iter().flat_map(|status| &status.active).find(|own| own.attempt == entry.attempt);
        if stored.is_some_and(|stored| stored.stage == RolloutStage::Working) {
            let is_fresh = if entry.job.is_some() { self.fresh_jobs()? } else { self.fresh_node(&entry.node)? };
            if let Err(error) = is_fresh {
                return Ok(Move::Stay(self.poll(error)));
            }
        }
        if let Some(wait) = self.await_permission_to_ask_again(entry) {
            return Ok(wait);
        }
        (entry.stage, entry.outside_work) = (RolloutStage::Draining, None);
        match self.drain(entry, procedure)? {
            Move::To(stage) => entry.stage = stage,
            other => return Ok(other),
        }
        // These are there, or `drain` would not have let the node go on.
        let job = entry.job.as_ref().and_then(|job| self.job(job).ok().flatten());
        let (step, message) = match (job, self.node(&entry.node)) {
            (Some(job), _) => {
                let words = format!("work {}", JobOutcome::not_finished(job));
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

    /// Keeps the node cordoned, also if it has come back as a new Node. Returns the node's failure if it is lost for good.
    ///
    /// A removal by itself ends nothing, since it may be undone, and the work must not then be done again.
    pub(super) fn hold_while_away(&mut self, entry: &mut RolloutNode) -> Option<Move> {
        let node = self.node(&entry.node);
        self.note_removal(entry);
        if let Some(node) = node.filter(|node| !self.is_being_removed(node)) {
            self.keep_held(entry, node, Target::Drained);
        }
        let is_lost = entry.removing && node.is_none_or(|node| !node.is_ready());
        is_lost.then(|| Move::Fail("its removal began before it was back from its work".to_owned()))
    }
}
