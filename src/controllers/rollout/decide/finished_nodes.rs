//! Keeps checking the nodes that a NodeRollout has finished, for as long as the rollout runs, because work can take
//! minutes or hours to break a host. A finished node that is not Ready is listed in `status.unready`, which stops new
//! work from starting. If the node stays that way, it counts as failed.
//!
//! The work is what the rollout does to each drained node, such as an upgrade or a reboot. The canaries are the first
//! `spec.canaries` nodes, which are worked on one at a time. A rollout halts when failures keep it from starting more
//! work. `longest_blip` is how long a problem may last and still count as brief: one minute, or `spec.returnTimeout` if
//! that is shorter.

use std::collections::HashSet;

use decant_api::{ConditionType, Reason, RolloutNode, RolloutStage, UnreadyNode, names};
use decant_core::text;
use decant_rules::{
    model::Node,
    policy::{GroupHealth, Wait},
};

use super::{Decider, Read};
use crate::controllers::rollout::marks::{NodeResult, ResultKind};

/// The most nodes in `status.unready`, which keeps the status small. Further nodes are listed as these recover or fail.
const MOST_LISTED: usize = 20;

impl<'a> Decider<'a> {
    pub(super) fn watch_finished_nodes(&mut self) -> Result<(), Read> {
        let finished = self.finished_in_this_run();
        let mut listed = std::mem::take(&mut self.decision.status.unready);
        let is_listed: HashSet<_> = listed.iter().map(|unready| unready.node.clone()).collect();
        for (place, (node, result)) in finished.iter().enumerate() {
            if !node.is_ready()
                && listed.len() < MOST_LISTED
                && !is_listed.contains(node.name())
                && self.is_in_service(node)
            {
                listed.push(UnreadyNode {
                    node: node.name().to_owned(),
                    node_uid: node.meta.uid.clone(),
                    since: self.now_as_stored,
                    attempt: result.attempt.unwrap_or_default(),
                    canary: place < self.seen.rollout.spec.canaries,
                });
            }
        }
        // The list was taken out of the status above, so returning here leaves `status.unready` empty.
        if listed.is_empty() || self.seen.rollout.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        // If the nodes that the rollout has not touched are down as well, then the work is not the cause.
        let is_finished: HashSet<_> = finished.iter().map(|(node, _)| node.name()).collect();
        let others = self.seen.nodes.iter().filter(|node| !is_finished.contains(node.name()) && !node.is_cordoned());
        let is_an_outage = GroupHealth::of(others.map(AsRef::as_ref)).is_mostly_unready();
        for unready in listed {
            let node = self.node(&unready.node).filter(|node| node.meta.uid == unready.node_uid);
            // A node leaves the list through `continue`. Otherwise `cause` is `Some` if the node is to fail, and `None`
            // if it only stays listed.
            let cause = match node {
                Some(node) if node.is_ready() || !is_finished.contains(node.name()) => continue,
                Some(node) if !self.is_being_removed(node) => {
                    let has_lasted = self.has_passed(unready.since, self.longest_blip()) && !is_an_outage;
                    has_lasted.then_some("it stopped being Ready after it was returned to service")
                }
                _ => Some("it stopped being Ready after it was returned to service, and was then removed"),
            };
            // A failed node is cordoned, so nodes are failed only until the rollout halts.
            match cause.filter(|_| self.why_halted().is_none()) {
                // The `?` has the Node read from the API server and the decision made again, so that no node fails
                // because of a lagging watch. If that read fails, the next arm schedules another try.
                Some(cause) if self.fresh_node(&unready.node)?.is_ok() => self.fail(self.as_failure(&unready), cause),
                Some(_) => {
                    self.check_again_soon(String::new());
                    self.status().unready.push(unready);
                }
                None => self.status().unready.push(unready),
            }
        }
        Ok(())
    }

    /// Returns the reason to stop the rollout if a finished node is not Ready.
    pub(super) fn about_unready_nodes(&self) -> Option<Wait> {
        let nodes = text::list(self.decision.status.unready.iter().map(|unready| &unready.node), 3);
        (!nodes.is_empty()).then(|| {
            Wait::new(Reason::NodeNotReady, format!("nothing new starts while the finished node {nodes} is not Ready"))
        })
    }

    /// Returns the nodes that are done, in the order of their attempts. Under `repeat`, a node that was done in an
    /// earlier run does not count. The list is empty if the rollout is complete, or if every node is Ready and none is
    /// listed as unready.
    fn finished_in_this_run(&self) -> Vec<(&'a Node, NodeResult)> {
        let (status, revision) = (&self.decision.status, &self.seen.rollout.spec.revision);
        let running = status.conditions.get(ConditionType::Complete).filter(|complete| !complete.is_true());
        let is_anything_amiss = !status.unready.is_empty() || self.seen.nodes.iter().any(|node| !node.is_ready());
        let Some(run_began) = running.filter(|_| is_anything_amiss).map(|complete| complete.last_transition_time)
        else {
            return Vec::new();
        };
        let as_finished = |node: &'a std::sync::Arc<Node>| {
            let result = NodeResult::on(node, &self.key)?;
            let is_done = result.result == ResultKind::Done && result.revision == *revision && result.at >= run_began;
            let is_active_again =
                |entry: &RolloutNode| entry.node == node.name() && Some(entry.attempt) != result.attempt;
            let is_recorded = status.active.iter().any(is_active_again)
                || status.failures.iter().any(|entry| entry.node == node.name());
            (is_done && !is_recorded).then_some((&**node, result))
        };
        let mut finished: Vec<_> = self.seen.nodes.iter().filter_map(as_finished).collect();
        finished.sort_by_key(|(_, result)| result.attempt);
        finished
    }

    /// Whether the node is expected to stay Ready. A node that someone else has taken out of service is expected to go
    /// down.
    fn is_in_service(&self, node: &Node) -> bool {
        let is_leaving =
            self.is_being_removed(node) || names::AUTOSCALER_REMOVAL_TAINTS.iter().any(|taint| node.has_taint(taint));
        !is_leaving && !node.is_cordoned() && !self.seen.taken.contains_key(node.name())
    }

    /// Builds the status entry of a finished node that has failed. The stage `Soaking` makes the node count as worked
    /// on, so that it is cordoned.
    fn as_failure(&self, unready: &UnreadyNode) -> RolloutNode {
        let revision = &self.seen.rollout.spec.revision;
        let mut entry = RolloutNode::new(&unready.node, &unready.node_uid, revision, unready.attempt, unready.since);
        (entry.stage, entry.canary) = (RolloutStage::Soaking, unready.canary);
        entry
    }
}
