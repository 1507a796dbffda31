//! Handles people's requests to retry or skip nodes of a NodeRollout. `decant rollout retry` and `decant rollout skip`
//! make such a request by listing node names in an annotation of the rollout.
//!
//! An `entry` is the record, in the rollout's status, of one attempt (one try on one node). A soaking node is back in
//! service after its work, and has to stay Ready for `spec.soak`.

use decant_api::{RequestResult, RolloutNode, RolloutStage, names};
use decant_core::Custom;
use decant_rules::model::Node;

use super::{Decider, Step};
use crate::controllers::rollout::{
    marks::{self, ResultKind},
    order::Standing,
};

impl Decider<'_> {
    /// Handles the retry and skip annotations, and returns whether the rollout has any. The annotations are removed
    /// once a decision finds nothing left to do for them.
    pub(super) fn serve_requests(&mut self) -> bool {
        let rollout = self.seen.rollout;
        if !rollout.is_annotated(&[names::RETRY, names::SKIP]) {
            return false;
        }
        let before = self.decision.status.clone();
        marks::named_in(rollout, names::SKIP).for_each(|node| self.skip(node));
        marks::named_in(rollout, names::RETRY).for_each(|node| self.retry(node));
        if self.decision.status == before && self.decision.steps.is_empty() {
            self.decision.steps.push(Step::ClearRequests);
        }
        true
    }

    /// Sets a failed node to be retried. This also applies to an active node that waits for a worker outside the
    /// controller, because that worker may have started the work and may never report on it.
    fn retry(&mut self, node: &str) {
        let is_deselected = self.node(node).is_some_and(|node| !self.selects(node));
        let status = self.status();
        // Only the worker knows how far such work got. The entry moves to the failures, from where nodes are retried.
        let is_in_doubt = |entry: &mut RolloutNode| entry.node == node && entry.awaits_its_worker();
        status.failures.extend(status.active.extract_if(.., is_in_doubt));
        for failure in status.failures.iter_mut().filter(|failure| failure.node == node) {
            // `deselected` keeps a node in the rollout although its work removed the labels that the selector matched.
            // The labels may have gone only after the failure, as with a slow reboot, so they are checked again here.
            failure.deselected |= is_deselected && failure.has_been_worked_on();
            (failure.retry, failure.message) = (true, "waiting to be retried".to_owned());
        }
    }

    /// Skips a node, which takes several decisions: its NodeDrain is deleted with the cordon left in place if its work
    /// has begun, then the result is recorded on the Node, and last its entries leave the status. An active node that
    /// is soaking, or whose work is running as a Job, is not skipped. The rollout only stops waiting for its workloads.
    fn skip(&mut self, name: &str) {
        let status = self.status();
        let own = status.active.iter_mut().chain(&mut status.failures).filter(|entry| entry.node == name);
        let awaited: Vec<_> = own.flat_map(|entry| std::mem::take(&mut entry.workloads)).collect();
        self.give_up_on(&awaited);
        let status = &self.decision.status;
        if status
            .active
            .iter()
            .any(|entry| entry.node == name && (!entry.may_be_ended() || entry.stage == RolloutStage::Soaking))
        {
            return;
        }
        let entry = status.active.iter().chain(&status.failures).find(|entry| entry.node == name).cloned();
        // If the node's work has begun, this adds steps that delete its NodeDrains and keep the cordon. The skip
        // continues in a later decision, once no such NodeDrain is left to delete.
        if entry.as_ref().is_some_and(|entry| self.leave_cordoned(entry)) {
            return;
        }
        let status = &self.decision.status;
        let is_amiss =
            status.failures.iter().any(|entry| entry.node == name) || status.unready.iter().any(|one| one.node == name);
        // The mark is the Node annotation that records the node as skipped.
        let lacks_the_mark = |node: &Node| match self.standing(node) {
            Standing::Due => self.selects(node) && !self.has_result_from_now(node),
            // A node that failed after it was finished would otherwise be counted as done, and would fail again.
            Standing::Finished(result, _) => result == ResultKind::Done && is_amiss,
        };
        let is_to_be_marked = self.node(name).is_some_and(|node| lacks_the_mark(node));
        if is_to_be_marked || entry.is_some() {
            self.conclude(name, entry.as_ref(), RequestResult::Skipped, "a person skipped the node");
        }
        if is_to_be_marked {
            self.record(name, ResultKind::Skipped, &self.seen.rollout.spec.revision, None);
            return;
        }
        self.status().active.retain(|entry| entry.node != name);
        self.status().failures.retain(|entry| entry.node != name);
        self.status().unready.retain(|unready| unready.node != name);
    }

    /// Whether the Node's result was recorded in this very second. Under a very short `repeat`, a node may be due again
    /// as soon as it is skipped, and would otherwise be skipped over and over.
    fn has_result_from_now(&self, node: &Node) -> bool {
        marks::NodeResult::on(node, &self.key).is_some_and(|result| result.at == self.now_as_stored)
    }
}
