//! Handles the failed nodes of a NodeRollout: records a failure, decides when failures halt the rollout, and keeps
//! failed nodes out of service. A failed node whose work may have begun stays cordoned, because nothing shows that its
//! host is healthy. The cordon is left in place even when the rollout stops tracking the node, as after a skip.
//!
//! An `entry` is the record, in the rollout's status, of one attempt (one try on one node). The canaries are the first
//! `spec.canaries` nodes, which are worked on one at a time. A NodeDrain is admitted when the drain controller lets it
//! start. A halted rollout begins no new work.

use decant_api::{EventReason, OnRelease, Reason, RolloutNode, RolloutStage, Target, names};
use decant_core::{Custom, text};
use decant_rules::{
    model::{Event, Node, OnNode},
    policy::Wait,
};

use super::{Decider, MOST_RECORDED, Read, Step};
use crate::controllers::rollout::requests as drains;

impl Decider<'_> {
    /// Requires that the node, and the Jobs if it has one, have been read from the API server. A failure lasts until a
    /// person acts, so it is never based on watch caches that may lag. The inner error says why a read failed.
    pub(super) fn confirm_failure(&self, entry: &RolloutNode) -> Result<Result<(), String>, Read> {
        let jobs = if entry.job.is_some() { self.fresh_jobs()? } else { Ok(()) };
        Ok(jobs.and(self.fresh_node(&entry.node)?))
    }

    /// Adds `entry` to the failed nodes, with an Event that gives the `cause`.
    pub(super) fn fail(&mut self, mut entry: RolloutNode, cause: &str) {
        // `deselected` keeps a node in the rollout, so that it can be retried, although its work may have removed the
        // labels that the selector matched.
        entry.deselected |=
            entry.stage >= RolloutStage::Working && self.node(&entry.node).is_some_and(|node| !self.selects(node));
        let node = &entry.node;
        // A repair decides by itself what follows the failure of its step.
        let message = match self.seen.rollout.repair_policy() {
            Some(_) => cause.to_owned(),
            None => cause.to_owned() + &drains::how_to_retry(self.seen.rollout, node),
        };
        let event = Event::warning(EventReason::NodeFailed, format!("{node} failed in {}: {message}", entry.stage));
        // `once_per` derives the Event's name from the attempt, so the API server rejects a second Event for it.
        self.decision.events.push(event.once_per(entry.attempt.to_string()));
        self.decision.status.failures.push(RolloutNode { since: self.now_as_stored, message, ..entry });
    }

    /// Keeps the failed nodes cordoned if they were worked on. A failure is dropped from the status if the rollout is
    /// being deleted, or if the node is set to be retried but will never start again.
    pub(super) fn follow_up_failures(&mut self) {
        for mut entry in std::mem::take(&mut self.decision.status.failures) {
            let node = self.node(&entry.node);
            self.note_removal(&mut entry);
            let is_pointless = self.is_to_be_retried(&entry) && !self.is_to_have_another_turn(&entry);
            if self.seen.rollout.is_deleting() || is_pointless {
                // The failure stays in the status for as long as `leave_cordoned` has a NodeDrain to delete.
                if !self.leave_cordoned(&entry) {
                    continue;
                }
            } else if let Some(node) = node.filter(|node| entry.has_been_worked_on() && !self.is_being_removed(node)) {
                entry.node_uid = node.meta.uid.clone();
                self.keep_cordoned(&entry, node, Target::Cordoned);
            }
            self.decision.status.failures.push(entry);
        }
    }

    /// Makes sure that a node which must not run pods has a NodeDrain. The node is already out of service, so a new
    /// NodeDrain is annotated to be admitted without queueing. Not even a paused DrainPolicy may leave the node
    /// uncordoned.
    pub(super) fn keep_cordoned(&mut self, entry: &RolloutNode, node: &Node, target: Target) {
        if !self.drains_of(&entry.node).any(|drain| drain.is_for(node) && !drain.is_deleting()) {
            let mut request =
                drains::request(self.seen.rollout, node, entry.attempt).annotated(names::CONTINUES_HOLD, "");
            request.spec.target = target;
            self.decision.steps.push(Step::ApplyDrain(request));
        }
    }

    /// If the node's work has begun, this adds steps that delete its NodeDrains and leave the cordon in place, and
    /// lists the node in `status.keptCordons`. Returns true while such a NodeDrain has yet to be deleted. The caller
    /// must keep the entry until then, since nothing else records that the cordon is to be kept.
    pub(super) fn leave_cordoned(&mut self, entry: &RolloutNode) -> bool {
        let drains = self.drains_of(&entry.node).filter(|drain| entry.has_been_worked_on() && !drain.is_deleting());
        // A repair's own NodeDrain keeps the cordon in place, and has to remain able to lift it.
        let is_kept_by_its_repair = self.seen.drains.iter().any(|drain| {
            let holds_the_node = self.node(&entry.node).is_some_and(|node| drain.is_for(node)) && drain.is_cordoned();
            holds_the_node && !drain.is_deleting() && drains::is_of_its_repair(drain, self.seen.rollout)
        });
        let on_release = if is_kept_by_its_repair { OnRelease::Uncordon } else { OnRelease::KeepCordoned };
        let releases: Vec<_> = drains.map(|drain| Step::DeleteDrain(drain.clone(), on_release)).collect();
        let has_releases = !releases.is_empty();
        self.decision.steps.extend(releases);
        let kept = &mut self.decision.status.kept_cordons;
        if has_releases && kept.len() < MOST_RECORDED && !kept.contains(&entry.node) {
            kept.push(entry.node.clone());
        }
        has_releases
    }

    /// Returns why failures halt the rollout: a workload has not recovered, a canary has failed, or more nodes have
    /// failed than `spec.maxFailures` allows. A node that is to be retried does not count.
    pub(super) fn why_halted(&self) -> Option<Wait> {
        let failed: Vec<_> =
            self.decision.status.failures.iter().filter(|entry| !self.is_to_be_retried(entry)).collect();
        // A failed node stays cordoned, so the pods that can only run there stay down. The rollout halts, so that it
        // does not take down the other pods of their workloads too.
        let harms_a_workload = |entry: &RolloutNode| {
            let stays_cordoned = entry.has_been_worked_on() && entry.stage < RolloutStage::Soaking;
            entry.workload_not_recovered || (stays_cordoned && !entry.workloads.is_empty())
        };
        let (reason, what) = match failed.iter().find(|entry| harms_a_workload(entry) || entry.canary) {
            Some(entry) if entry.workload_not_recovered || !entry.canary => {
                (Reason::WorkloadNotRecovered, format!("a workload has not recovered from the drain of {}", entry.node))
            }
            Some(canary) => (Reason::CanaryFailed, format!("the canary {} failed", canary.node)),
            None if failed.len() > self.seen.rollout.spec.max_failures.min(MOST_RECORDED - 1) => {
                let nodes = text::list(failed.iter().map(|entry| &entry.node), 3);
                (Reason::TooManyFailures, format!("{nodes} failed, which is more than maxFailures allows"))
            }
            None => return None,
        };
        Some(Wait::new(reason, format!("{what}; retry or skip each failed node, or change the revision")))
    }

    /// Whether the failed node is set to be retried. A new revision retries every failed node.
    pub(super) fn is_to_be_retried(&self, failure: &RolloutNode) -> bool {
        failure.retry || failure.revision != self.seen.rollout.spec.revision
    }

    /// Whether the rollout will start the entry's node again. That includes a host that has been worked on and has no
    /// Node, since the host may take long to register, and must be cordoned when it does.
    pub(super) fn is_to_have_another_turn(&self, entry: &RolloutNode) -> bool {
        match self.node(&entry.node) {
            None => entry.has_been_worked_on() && !entry.removing,
            // A node that was worked on is kept even during its removal. The removal may be cancelled, and the node
            // must not then be left cordoned with no rollout to return it.
            Some(node) => self.has_chosen(entry, node) && (entry.has_been_worked_on() || !self.is_being_removed(node)),
        }
    }

    /// Notes in `entry` whether its node is being removed. The Node may be gone by the next decision, and without this
    /// note a removal could not be told from a re-imaging.
    pub(super) fn note_removal(&self, entry: &mut RolloutNode) {
        entry.removing = match self.node(&entry.node) {
            Some(node) => self.seen.removals.contains(&node.meta.uid),
            None => entry.removing || self.seen.removals.contains(&entry.node_uid),
        };
    }

    /// Drops from `status.keptCordons` the nodes that someone has uncordoned or deleted.
    pub(super) fn forget_lifted_cordons(&mut self) {
        let mut kept = std::mem::take(&mut self.decision.status.kept_cordons);
        kept.retain(|name| self.node(name).is_some_and(|node| node.is_cordoned()));
        self.decision.status.kept_cordons = kept;
    }
}
