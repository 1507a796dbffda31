//! Work that a worker does, rather than a Job. It is asked for, taken up and reported through annotations of the Node.

use std::collections::HashSet;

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

impl Decider<'_> {
    /// The status remembers what the annotations have said, since they go with a Node that is re-imaged.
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
        match (entry.outside_work, node.filter(|_| asked.is_none())) {
            (Some(OutsideWork::TakenUp), unasked) => {
                // The worker needs somewhere to report.
                let carried_over = marks::asking_for_work(rollout, entry.attempt, Some("before the Node was replaced"));
                self.decision.steps.extend(unasked.map(|node| Step::SetWork(node.clone(), carried_over)));
                Work::UnderWay(format!(
                    "its work has been started, and has not been reported as done. If its worker has gone, remove the \
                     Node's annotation {} to say that it is done, or retry the node",
                    names::WORK
                ))
            }
            (Some(OutsideWork::Asked), None) => Work::Unclaimed,
            (Some(OutsideWork::Asked), Some(node)) => {
                // A host that was re-imaged meanwhile must not serve without proof.
                entry.worked_before |= node.meta.uid != entry.node_uid;
                Work::NotStarted
            }
            (None, _) if entry.stage == RolloutStage::Working => Work::NotStarted,
            (Some(OutsideWork::Reported) | None, _) => Work::Done,
        }
    }

    /// Keeps the request for work true for as long as nobody has taken it up. Returns the node's move if it is taken back.
    pub(super) fn tend_unclaimed_work(&mut self, entry: &mut RolloutNode) -> Result<Option<Move>, Read> {
        let Some(node) = self.node(&entry.node) else {
            return Ok(entry.removing.then(|| {
                entry.stage = RolloutStage::Draining;
                Move::Withdraw
            }));
        };
        // Only a boot after the work has begun is proof. The read makes sure that no worker has just begun it.
        if has_rebooted(entry, node) && self.fresh_node(&entry.node)?.is_ok() {
            entry.boot_id = Some(node.boot_id().to_owned());
        }
        if let Some(pods) = self.seen.pods.get(&entry.node) {
            daemon_sets::note_before_work(entry, pods);
        }
        let Some(why) = self.why_no_longer_permitted(entry, node) else { return Ok(None) };
        // `decant rollout start` always says when it begins. Another worker may be at work without having said so.
        entry.worked_before |= revision::command_for(self.seen.rollout, &entry.revision).is_none();
        entry.stage = RolloutStage::Working;
        self.decision.steps.push(Step::SetWork(node.clone(), marks::without_work()));
        Ok(Some(Move::Stay(not_asked_for(&why))))
    }

    /// A node that may have been worked on keeps its place and its cordon for as long as the rollout is stopped.
    pub(super) fn await_permission_to_ask_again(&self, entry: &RolloutNode) -> Option<Move> {
        let is_the_same_node = self.node(&entry.node).is_some_and(|node| node.meta.uid == entry.node_uid);
        let was_taken_back = entry.outside_work.is_some() && entry.worked_before && is_the_same_node;
        let stop = self.why_stopped().filter(|_| was_taken_back && !self.seen.rollout.is_deleting())?;
        self.drain_of(entry).map(|_| Move::Stay(not_asked_for(&stop.message)))
    }

    /// Why no node is drained while the command that does the work is known to have ended.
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
            // A peer that the rollout does not select enqueues nothing when it fails.
            self.poll(String::new());
            let members: Vec<_> = self.seen.nodes.iter().filter(|node| node.is_control_plane()).cloned().collect();
            let plane = ControlPlane { members: &members, held: &HashSet::new(), holder: None, now: self.seen.now };
            plane.final_objection(node, purpose).map(|wait| wait.message)
        })
    }
}

fn not_asked_for(why: &str) -> String {
    format!("its work is not asked for now: {why}")
}
