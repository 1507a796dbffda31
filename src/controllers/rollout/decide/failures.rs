//! Failed nodes: when they halt the rollout, and how they are kept out of service or let go of.

use decant_api::{EventReason, OnRelease, Reason, RolloutNode, RolloutStage, Target, names};
use decant_core::{Custom, text};
use decant_rules::{
    model::{Event, Node, OnNode},
    policy::Wait,
};

use super::{Decider, MOST_RECORDED, Read, Step};
use crate::controllers::rollout::requests as drains;

impl Decider<'_> {
    /// A failure lasts, so it is not taken from stores that may lag.
    pub(super) fn confirm_failure(&self, entry: &RolloutNode) -> Result<Result<(), String>, Read> {
        let jobs = if entry.job.is_some() { self.fresh_jobs()? } else { Ok(()) };
        Ok(jobs.and(self.fresh_node(&entry.node)?))
    }

    pub(super) fn fail(&mut self, mut entry: RolloutNode, cause: &str) {
        entry.deselected |=
            entry.stage >= RolloutStage::Working && self.node(&entry.node).is_some_and(|node| !self.selects(node));
        let (rollout, node) = (self.seen.rollout.name(), &entry.node);
        let message = format!("{cause}. To try again: decant rollout retry {rollout} {node}");
        let event = Event::warning(EventReason::NodeFailed, format!("{node} failed in {}: {message}", entry.stage));
        self.decision.events.push(event.once_per(entry.attempt.to_string()));
        self.decision.status.failures.push(RolloutNode { since: self.second, message, ..entry });
    }

    /// Keeps the failed nodes that were worked on cordoned, and lets go of those that the rollout has no more to do with.
    pub(super) fn tend_failures(&mut self) {
        for mut entry in std::mem::take(&mut self.decision.status.failures) {
            let node = self.node(&entry.node);
            self.note_removal(&mut entry);
            let is_pointless = self.is_to_be_retried(&entry) && !self.is_to_have_another_turn(&entry);
            if self.seen.rollout.is_deleting() || is_pointless {
                if !self.hand_over(&entry) {
                    continue;
                }
            } else if let Some(node) = node.filter(|node| entry.has_been_worked_on() && !self.is_being_removed(node)) {
                entry.node_uid = node.meta.uid.clone();
                self.keep_held(&entry, node, Target::Cordoned);
            }
            self.decision.status.failures.push(entry);
        }
    }

    /// For a node that must not serve. It is out of service already, so not even a paused policy may keep it uncordoned.
    pub(super) fn keep_held(&mut self, entry: &RolloutNode, node: &Node, target: Target) {
        if !self.drains_of(&entry.node).any(|drain| drain.is_for(node) && !drain.is_deleting()) {
            let mut request =
                drains::request(self.seen.rollout, node, entry.attempt).annotated(names::CONTINUES_HOLD, "");
            request.spec.target = target;
            self.decision.steps.push(Step::Hold(request));
        }
    }

    /// Releases the node, and leaves its cordon if its work has begun. Returns whether that has yet to be done: until
    /// then the entry must stay, since nothing else says that the cordon is to be kept.
    pub(super) fn hand_over(&mut self, entry: &RolloutNode) -> bool {
        let drains = self.drains_of(&entry.node).filter(|drain| entry.has_been_worked_on() && !drain.is_deleting());
        let releases: Vec<_> = drains.map(|drain| Step::Release(drain.clone(), OnRelease::KeepCordoned)).collect();
        let has_releases = !releases.is_empty();
        self.decision.steps.extend(releases);
        let kept = &mut self.decision.status.kept_cordons;
        if has_releases && kept.len() < MOST_RECORDED && !kept.contains(&entry.node) {
            kept.push(entry.node.clone());
        }
        has_releases
    }

    pub(super) fn why_halted(&self) -> Option<Wait> {
        let failed: Vec<_> =
            self.decision.status.failures.iter().filter(|entry| !self.is_to_be_retried(entry)).collect();
        // A failed node stays cordoned, so the pods that can only run there stay down, and their peers must not follow.
        let harms_a_workload = |entry: &RolloutNode| {
            let stays_cordoned = entry.has_been_worked_on() && entry.stage < RolloutStage::Soaking;
            entry.workload_not_recovered || (stays_cordoned && !entry.workloads.is_empty())
        };
        let (reason, what) = match failed.iter().find(|entry| harms_a_workload(entry) || entry.canary) {
            Some(entry) if entry.workload_not_recovered || !entry.canary => {
                (Reason::WorkloadNotRecovered, format!("a workload has not recovered from the turn of {}", entry.node))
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

    pub(super) fn is_to_be_retried(&self, failure: &RolloutNode) -> bool {
        failure.retry || failure.revision != self.seen.rollout.spec.revision
    }

    /// A host that has been worked on may be without a Node for long, and must be held when it has one again.
    pub(super) fn is_to_have_another_turn(&self, entry: &RolloutNode) -> bool {
        match self.node(&entry.node) {
            None => entry.has_been_worked_on() && !entry.removing,
            // Its removal may be undone, and it must not be left cordoned then.
            Some(node) => self.has_chosen(entry, node) && (entry.has_been_worked_on() || !self.is_being_removed(node)),
        }
    }

    /// The Node may be gone by the next decision, and nothing would then tell its removal from a re-imaging.
    pub(super) fn note_removal(&self, entry: &mut RolloutNode) {
        entry.removing = match self.node(&entry.node) {
            Some(node) => self.seen.removals.contains(&node.meta.uid),
            None => entry.removing || self.seen.removals.contains(&entry.node_uid),
        };
    }

    /// Forgets the kept cordons that somebody has lifted.
    pub(super) fn tend_kept_cordons(&mut self) {
        let mut kept = std::mem::take(&mut self.decision.status.kept_cordons);
        kept.retain(|name| self.node(name).is_some_and(|node| node.is_cordoned()));
        self.decision.status.kept_cordons = kept;
    }
}
