//! Follows a NodeRollout's work when a worker does it, and not a Job. A worker is a process or person outside the
//! controller, such as `decant rollout start`.
//!
//! The two sides talk through annotations of the Node. The rollout sets [`names::WORK`] to ask for the work. The worker
//! sets [`names::WORK_STARTED`] before it begins, and then removes [`names::WORK`] on success or sets
//! [`names::WORK_FAILED`]. Until a worker has begun, the rollout can cancel its request by removing the annotations.
//!
//! The work is what the rollout does to each drained node, such as an upgrade or a reboot. An `entry` is the record, in
//! the rollout's status, of one attempt (one try on one node). A stopped rollout begins no new work, for example
//! because it is paused or because failures have halted it. In the names here, "asked" means that the Node's
//! annotations request the work, and "unclaimed" means that no worker has begun it.

use std::collections::HashSet;

use chrono::TimeDelta;
use decant_api::{OutsideWork, Reason, RolloutNode, RolloutStage, names};
use decant_core::{Custom, text};
use decant_rules::{
    model::Node,
    policy::{ControlPlane, Wait},
};

use super::{
    Decider, Move, Read, Step, daemon_sets,
    work::{Work, has_rebooted},
};
use crate::controllers::rollout::{marks, revision};

/// Work that has not been reported on for this long may have lost its worker.
const SLOW_WORK: TimeDelta = TimeDelta::minutes(10);

impl Decider<'_> {
    /// Returns the state of the work according to the Node's annotations. The state is also noted in `entry`, because
    /// the annotations are lost when a re-imaged host registers a new Node.
    pub(super) fn outside_work(&mut self, entry: &mut RolloutNode) -> Work {
        let (rollout, node) = (self.seen.rollout, self.node(&entry.node));
        let asked = node.filter(|node| marks::has_been_asked(node, rollout, entry.attempt));
        if let Some(annotations) = asked.map(|node| &node.meta.annotations) {
            if let Some(cause) = annotations.get(names::WORK_FAILED) {
                return Work::Failed(format!("its work failed: {}", text::shorten(cause, 600)));
            }
            entry.outside_work = Some(match (annotations.has(names::WORK), annotations.has(names::WORK_STARTED)) {
                (false, _) => OutsideWork::Reported,
                (true, true) => OutsideWork::TakenUp,
                (true, false) => OutsideWork::Asked,
            });
        }
        // The second value is the Node if it exists but lacks this attempt's annotations, as after a re-imaging or
        // after the request was cancelled.
        match (entry.outside_work, node.filter(|_| asked.is_none())) {
            (Some(OutsideWork::TakenUp), unasked) => {
                // A Node that lacks the annotations gets them again, so that the worker has somewhere to report.
                let carried_over = marks::asking_for_work(rollout, entry.attempt, Some("before the Node was replaced"));
                self.decision.steps.extend(unasked.map(|node| Step::SetWork(node.clone(), carried_over)));
                entry.worker_ended |= self.about_the_worker().is_some();
                Work::UnderWay(self.about_unreported_work(entry))
            }
            (Some(OutsideWork::Asked), None) => Work::Unclaimed,
            (Some(OutsideWork::Asked), Some(node)) => {
                // A host that was re-imaged meanwhile counts as worked on, so that it stays cordoned until its checks
                // pass.
                entry.worked_before |= node.meta.uid != entry.node_uid;
                Work::NotStarted
            }
            (None, _) if entry.stage == RolloutStage::Working => Work::NotStarted,
            // `None` in a later stage means that this attempt skipped the work, because an earlier attempt had done it.
            (Some(OutsideWork::Reported) | None, _) => Work::Done,
        }
    }

    /// Describes work that a worker has started. The way to report on the worker's behalf is given only once there is a
    /// cause for doubt, because following that advice too early would pass off unfinished work as done.
    fn about_unreported_work(&mut self, entry: &RolloutNode) -> String {
        let doubt = if entry.worker_ended {
            "the decant rollout start that began it has ended. Check the host, and then"
        } else if self.has_passed(entry.since, SLOW_WORK) {
            "has not been reported as done. If its worker has gone,"
        } else {
            return "its work has been started".to_owned();
        };
        format!(
            "its work has been started, and {doubt} remove the Node's annotation {} to say that it is done, or retry the node",
            names::WORK
        )
    }

    /// While no worker has started the work, this keeps the entry's record of the node up to date, and cancels the
    /// request if the work is no longer permitted. Returns the node's move if the request is cancelled, or if the Node
    /// has been removed for good, which ends the attempt without a result.
    pub(super) fn follow_up_unclaimed_work(&mut self, entry: &mut RolloutNode) -> Result<Option<Move>, Read> {
        let Some(node) = self.node(&entry.node) else {
            return Ok(entry.removing.then(|| {
                entry.stage = RolloutStage::Draining;
                Move::Withdraw
            }));
        };
        // Only a reboot after the work has begun proves that the work was done, so an earlier reboot just updates the
        // boot ID. The read from the API server makes sure that no worker has just begun.
        if has_rebooted(entry, node) && self.fresh_node(&entry.node)?.is_ok() {
            entry.boot_id = Some(node.boot_id().to_owned());
        }
        if let Some(pods) = self.seen.pods.get(&entry.node) {
            daemon_sets::note_before_work(entry, pods);
        }
        let Some(why) = self.why_no_longer_permitted(entry, node) else { return Ok(None) };
        // `decant rollout start` always annotates the Node before it begins. Any other worker may be working without
        // having done so, and the node then has to count as worked on.
        entry.worked_before |= revision::command_for(self.seen.rollout, &entry.revision).is_none();
        entry.stage = RolloutStage::Working;
        self.decision.steps.push(Step::SetWork(node.clone(), marks::without_work()));
        Ok(Some(Move::Stay(not_asked_for(&why))))
    }

    /// Makes a node wait while the rollout is stopped, if the request for its work was cancelled and it may have been
    /// worked on. The node stays active and cordoned. Returns `None` if the node need not wait.
    pub(super) fn await_permission_to_ask_again(&self, entry: &RolloutNode) -> Option<Move> {
        let is_the_same_node = self.node(&entry.node).is_some_and(|node| node.meta.uid == entry.node_uid);
        let was_taken_back = entry.outside_work.is_some() && entry.worked_before && is_the_same_node;
        let stop = self.why_stopped().filter(|_| was_taken_back && !self.seen.rollout.is_deleting())?;
        self.drain_of(entry).map(|_| Move::Stay(not_asked_for(&stop.message)))
    }

    /// Returns the reason to stop the rollout if the `decant rollout start` that does its work is known to have ended.
    /// No node is drained meanwhile, since nobody would work on it.
    pub(super) fn about_the_worker(&self) -> Option<Wait> {
        self.seen.worker_gone_from.filter(|from| self.seen.now >= *from)?;
        let message = format!(
            "the decant rollout start that does its work is not running, so no node is drained. Run that command again, \
             or leave the work to another worker with: kubectl annotate noderollout {} {}-",
            self.seen.rollout.name(),
            names::COMMAND
        );
        Some(Wait::new(Reason::WorkerGone, message))
    }

    /// Returns why a worker may no longer begin the work on the drained `node`, or `None` if it still may.
    fn why_no_longer_permitted(&mut self, entry: &RolloutNode, node: &Node) -> Option<String> {
        let drain = self.drain_of(entry).filter(|drain| drain.is_finished());
        let causes = [
            (entry.revision != self.seen.rollout.spec.revision, "the rollout has a new revision"),
            (!self.has_chosen(entry, node), "the rollout no longer selects the node"),
            (self.is_being_removed(node), "the node is being removed"),
            (
                drain.is_none_or(|drain| !node.has_cordon(drain.spec.cordon) || !drain.is_cordoned()),
                "the node's cordon was lifted",
            ),
            (drain.is_some_and(|drain| drain.has_late_pods()), "pods have come to the node since its drain"),
        ];
        let own = causes.into_iter().find_map(|(holds, cause)| holds.then(|| cause.to_owned()));
        own.or(self.why_stopped().map(|stop| stop.message)).or_else(|| {
            let purpose = drain.filter(|_| node.is_control_plane())?.spec.purpose;
            // This has to poll, because the failure of a control-plane node that the rollout does not select does not
            // enqueue the rollout.
            self.check_again_soon(String::new());
            let members: Vec<_> = self.seen.nodes.iter().filter(|node| node.is_control_plane()).cloned().collect();
            // `held` and `holder` are left empty, so only the Nodes themselves show which of them are out of service.
            let plane = ControlPlane { members: &members, held: &HashSet::new(), holder: None, now: self.seen.now };
            plane.final_objection(node, purpose).map(|wait| wait.message)
        })
    }
}

fn not_asked_for(why: &str) -> String {
    format!("its work is not asked for now: {why}")
}
