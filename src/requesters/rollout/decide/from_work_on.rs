//! The stages from `Working` on, in which a node returns to service only on proof.

use std::sync::Arc;

use chrono::TimeDelta;

use super::{
    Decider, Move, Need, Step,
    before_work::{daemon_set_digest, ready_daemon_sets, unfinished},
    outputs::AWAITS_A_WORKER,
};
use crate::{
    api::{Procedure, RolloutNode, RolloutStage, Target, names},
    model::{Node, Pod},
    requesters::rollout::{
        jobs::{JobOutcome, StepJob, StepKind},
        marks::{self, ResultKind},
    },
    runtime::Custom,
    text,
};

/// A new leader may have been down with the node, and gives it up to this long to finish starting.
const AFTER_A_TAKEOVER: TimeDelta = TimeDelta::minutes(2);

/// How the work stands, going by whoever does it.
enum Work {
    NotStarted,
    /// Its Job has been started, and its container has not.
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
    format!("{AWAITS_A_WORKER}, and remove the Node's annotation {}; decant rollout skip passes it over", names::WORK)
}

pub(super) fn has_rebooted(entry: &RolloutNode, node: &Node) -> bool {
    entry.boot_id.as_ref().is_some_and(|before| !node.boot_id().is_empty() && node.boot_id() != before)
}

impl Decider<'_> {
    pub(super) fn work(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Need> {
        let node = self.node(&entry.node).filter(|node| node.meta.uid == entry.node_uid);
        let work = self.work_of(entry, node);
        if matches!(work, Work::NotStarted) {
            return self.start_work(entry, procedure);
        }
        let has_own_host = entry.job.is_some() && procedure.work.as_ref().is_some_and(|step| !step.host);
        // Work that runs elsewhere, such as through a BMC, may restart or re-image the host and go on.
        let is_cut_off = !has_own_host
            && node.is_none_or(|node| entry.boot_id.is_some() && (has_rebooted(entry, node) || !node.is_ready()));
        let is_removed = self.hold_while_away(entry);
        Ok(match work {
            Work::Failed(cause) | Work::TimedOut(cause) => Move::Fail(cause),
            Work::Unknown(why) => Move::Stay(why),
            Work::UnderWay(_) if is_removed && entry.job.is_none() => Move::Withdraw,
            // A reboot that the work cannot have caused proves nothing.
            Work::Starting(words) if node.is_some() => Move::Stay(words),
            _ if is_cut_off => Move::To(RolloutStage::Returning),
            Work::Killed(_) if entry.boot_id.is_some() && !has_own_host => Move::To(RolloutStage::Returning),
            Work::Killed(cause) => Move::Fail(cause),
            Work::Starting(words) | Work::UnderWay(words) => Move::Stay(words),
            Work::Done | Work::NotStarted => Move::To(RolloutStage::Returning),
        })
    }

    fn work_of(&self, entry: &RolloutNode, node: Option<&Arc<Node>>) -> Work {
        let Some(job) = &entry.job else {
            let annotation = |key| node.and_then(|node| node.meta.annotations.get(key));
            let is_asked = node.is_none_or(|node| marks::has_been_asked(node, self.seen.rollout, entry.attempt));
            return match (annotation(names::WORK_FAILED), annotation(names::WORK), annotation(names::WORK_STARTED)) {
                _ if !is_asked => Work::NotStarted,
                (Some(cause), ..) => Work::Failed(format!("its work failed: {}", text::shorten(cause, 600))),
                (None, Some(_), Some(_)) => {
                    Work::UnderWay("its work has been started, and has not been reported as done".to_owned())
                }
                (None, Some(_), None) => Work::UnderWay(waiting_for_a_worker()),
                (None, None, _) => Work::Done,
            };
        };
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
        entry.stage = RolloutStage::Draining;
        match self.drain(entry, procedure)? {
            Move::To(stage) => entry.stage = stage,
            other => return Ok(other),
        }
        // These are there, or `drain` would not have let the node go on.
        let job = entry.job.as_ref().and_then(|job| self.job(job).ok().flatten());
        let attempt = marks::work_attempt(self.seen.rollout, entry.attempt);
        let (step, message) = match (job, self.node(&entry.node)) {
            (Some(job), _) => {
                let words = format!("work {}", JobOutcome::not_finished(job));
                (Step::StartJob(entry.node.clone(), job.clone()), words)
            }
            (None, Some(node)) => (Step::AskForWork(node.clone(), attempt), waiting_for_a_worker()),
            (None, None) => return Ok(Move::Withdraw),
        };
        self.decision.steps.push(step);
        Ok(Move::Stay(message))
    }

    /// Keeps the node cordoned, also if it has come back as a new Node. Returns whether it is being removed instead.
    fn hold_while_away(&mut self, entry: &RolloutNode) -> bool {
        let node = self.node(&entry.node);
        let is_removed = self.seen.removals.contains(node.map_or(&entry.node_uid, |node| &node.meta.uid));
        if let Some(node) = node.filter(|node| !is_removed && !node.meta.is_deleting()) {
            self.keep_held(entry, node, Target::Drained);
        }
        is_removed
    }

    pub(super) fn await_return(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Need> {
        if self.hold_while_away(entry) {
            return Ok(Move::Withdraw);
        }
        // The work may report its error only after its host has gone down or come back.
        let node = self.node(&entry.node);
        let is_on_the_same_boot =
            node.is_some_and(|node| node.meta.uid == entry.node_uid && node.is_ready() && !has_rebooted(entry, node));
        match self.work_of(entry, node) {
            Work::Failed(cause) => return Ok(Move::Fail(cause)),
            // Its host never went down, so the reboot is not what kept the work from ending.
            Work::TimedOut(cause) if is_on_the_same_boot => return Ok(Move::Fail(cause)),
            // It was unready for some other reason than a reboot.
            Work::UnderWay(_) if is_on_the_same_boot => return Ok(Move::To(RolloutStage::Working)),
            Work::Starting(why) | Work::UnderWay(why) | Work::Unknown(why)
                if entry.job.is_some() && node.is_some_and(|node| node.is_ready()) =>
            {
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

    pub(super) fn verify(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Move, Need> {
        if self.hold_while_away(entry) {
            return Ok(Move::Withdraw);
        }
        if self.node(&entry.node).is_none_or(|node| node.meta.uid != entry.node_uid) {
            entry.job = None;
            return Ok(Move::To(RolloutStage::Returning));
        }
        if let Some(step) = &procedure.verify {
            let job = StepJob::new(self.seen.rollout, entry, StepKind::Verify, step);
            let outcome = self.run(entry, job);
            if outcome != Ok(JobOutcome::Succeeded) {
                return Ok(unfinished(StepKind::Verify, outcome));
            }
        }
        Ok(match self.why_not_back(entry, procedure)? {
            Some(why) => self.unless_overdue(entry, &why),
            None => self.release(entry),
        })
    }

    /// `None` only on fresh reads. It notes the UID of a Node that is new.
    fn why_not_back(&mut self, entry: &mut RolloutNode, procedure: &Procedure) -> Result<Option<String>, Need> {
        let Some(node) = self.node(&entry.node) else {
            return Ok(Some("its Node has not registered again".to_owned()));
        };
        entry.node_uid = node.meta.uid.clone();
        if !node.is_ready() {
            return Ok(Some("it is not Ready".to_owned()));
        }
        if entry.boot_id.is_some() && !has_rebooted(entry, node) {
            return Ok(Some("it has no new boot ID".to_owned()));
        }
        if let Some(missing) = self.missing_daemon_sets(entry) {
            return Ok(Some(missing));
        }
        if let Err(error) = self.fresh_node(&entry.node)? {
            return Ok(Some(self.poll(error)));
        }
        let Some(expect) = &procedure.expect else { return Ok(None) };
        Ok(self
            .expectation(&entry.node, expect)?
            .unwrap_or_else(Some)
            .map(|unmet| self.poll(format!("expect does not hold: {unmet}"))))
    }

    fn missing_daemon_sets(&self, entry: &RolloutNode) -> Option<String> {
        let before: Vec<_> = entry.daemon_sets.split_whitespace().collect();
        // After a quick reboot, a kubelet may report its Node before it corrects what its pods say.
        let is_outdated =
            |pod: &Pod| entry.boot_id.is_some() && pod.ready_since().is_some_and(|at| at < entry.started_at);
        let ready =
            ready_daemon_sets(self.seen.pods.get(&entry.node).into_iter().flatten().filter(|pod| !is_outdated(pod)));
        let missing = self.seen.daemon_sets.iter().map(|set| &set.meta).filter(|set| {
            let digest = daemon_set_digest(&set.namespace, &set.name);
            before.contains(&digest.as_str()) && !ready.contains(&digest) && !set.is_deleting()
        });
        let names = text::list(missing.map(|set| format!("{}/{}", set.namespace, set.name)), 3);
        (!names.is_empty()).then(|| format!("it has no ready pod of DaemonSet {names}"))
    }

    fn unless_overdue(&mut self, entry: &RolloutNode, why: &str) -> Move {
        let timeout = self.seen.rollout.spec.return_timeout;
        let after_a_takeover = self.seen.leading_since + timeout.delta().min(AFTER_A_TAKEOVER);
        let deadline = entry
            .since
            .checked_add_signed(timeout.delta() + TimeDelta::seconds(1))
            .unwrap_or_default()
            .max(after_a_takeover);
        self.deadlines.push(deadline);
        if self.seen.now < deadline {
            Move::Stay(format!("waiting for its return: {why}"))
        } else {
            Move::Fail(format!("it was not back within {timeout}: {why}"))
        }
    }

    fn release(&self, entry: &mut RolloutNode) -> Move {
        (entry.job, entry.boot_id, entry.daemon_sets) = (None, None, String::new());
        entry.ready_since = self.node(&entry.node).and_then(|node| node.condition("Ready")?.last_transition_time);
        Move::To(RolloutStage::Soaking)
    }

    pub(super) fn soak(&mut self, entry: &mut RolloutNode) -> Move {
        let node =
            self.node(&entry.node).filter(|node| node.meta.uid == entry.node_uid && !self.is_being_removed(node));
        let Some(node) = node else {
            // It was proven, so there is no cordon to keep.
            (entry.stage, entry.worked_before) = (RolloutStage::Preparing, false);
            return Move::Withdraw;
        };
        let soak = self.seen.rollout.spec.soak.0;
        let has_changed = node.condition("Ready").and_then(|ready| ready.last_transition_time) != entry.ready_since;
        if !node.is_ready() || (has_changed && soak.is_some()) {
            return Move::Fail("it did not stay Ready after its release".to_owned());
        }
        if let Some(drain) = self.drains_of(&entry.node).find(|drain| drain.has_finalizer()) {
            return Move::Stay(format!("waiting for the release of NodeDrain {}", drain.name()));
        }
        // The stored time is rounded down.
        let ends = soak.and_then(|soak| {
            entry.released_at.get_or_insert(self.second).checked_add_signed(soak.delta() + TimeDelta::seconds(1))
        });
        self.deadlines.extend(ends);
        if ends.is_some_and(|ends| self.seen.now < ends) {
            Move::Stay("released, and must stay Ready".to_owned())
        } else {
            Move::Finish(ResultKind::Done)
        }
    }
}
