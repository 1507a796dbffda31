//! Keeps one blocked node from stalling a NodeRollout. A node is blocked ("held" in the names here) if a DrainPolicy
//! keeps its NodeDrain queued, or if the kubelet rejects the pod of its `prepare` step. The rollout has not cordoned
//! such a node yet, so the node can be "passed over": it leaves the active nodes, and another node starts in its place.
//!
//! The node's NodeDrain has to be deleted, or it could be admitted later in addition to `maxParallel` others. The node
//! is due again at once, and `start_nodes` tries the other nodes of its kind (worker or control plane) first, unless
//! their drains would be queued.
//!
//! A NodeDrain is queued until the drain controller admits it, which means letting the drain start. A gate is a health
//! check of a DrainPolicy, and a closed gate keeps drains queued. A due node is one that has yet to get its work. The
//! canaries are the first `spec.canaries` nodes, which are worked on one at a time.

use std::collections::{HashMap, HashSet};

use chrono::TimeDelta;
use decant_api::{GateState, Reason, RolloutNode, RolloutStage, Suggestion, Time};
use decant_core::Custom;
use decant_rules::{
    admission::{self, Candidate},
    checks::{Check, CheckResult},
    gates,
    model::Node,
};

use super::{Decider, PassedOver};
use crate::controllers::rollout::{order::NodeGroup, requests};

/// How long a blocked node stays active while a node that has not been tried could start instead.
const PATIENCE: TimeDelta = TimeDelta::seconds(5);
/// Replaces [`PATIENCE`] when passing over is unlikely to help. Either the other node has been passed over too, or the
/// drain is only waiting for the first answer of a check, such as a gate.
const LONG_PATIENCE: TimeDelta = TimeDelta::seconds(30);
/// Until the canaries are done and have shown that `prepare` is harmless, no further node is prepared while this many
/// prepared nodes are passed over.
const MOST_PREPARED_AHEAD: usize = 3;

impl<'a> Decider<'a> {
    /// Returns the nodes that are blocked or were passed over after their `prepare` step, if they have reached [`MOST_PREPARED_AHEAD`]
    /// before the canaries are done. Only these nodes may then start.
    pub(super) fn prepared_ahead_of_the_canaries(&self) -> Option<HashSet<String>> {
        let spec = &self.seen.rollout.spec;
        let passed_over = self.decision.passed_over.values().map(|earlier| &earlier.entry);
        let blocked = self.decision.status.active.iter().filter(|entry| self.held_since(entry).is_some());
        let prepared: HashSet<_> =
            passed_over.chain(blocked).filter(|entry| entry.prepared).map(|entry| entry.node.clone()).collect();
        (prepared.len() >= MOST_PREPARED_AHEAD && self.idle().done < spec.canaries).then_some(prepared)
    }

    /// Passes over each node that has been blocked for long enough, if another node of its kind could start instead.
    pub(super) fn pass_over_held_nodes(&mut self) {
        let active = &self.decision.status.active;
        let held: Vec<_> = active.iter().filter_map(|entry| Some((entry.clone(), self.held_since(entry)?))).collect();
        if held.is_empty() && self.decision.passed_over.is_empty() {
            return;
        }
        let (spec, policies) = (&self.seen.rollout.spec, self.seen.policies);
        let mut due = self.idle().due;
        let by_name: HashMap<_, _> = due.iter().map(|node| (node.name(), &node.meta.uid)).collect();
        // A passed-over node is forgotten once it is no longer due, its Node is replaced, or the revision changes.
        self.decision.passed_over.retain(|name, earlier| {
            earlier.entry.revision == spec.revision && by_name.get(name.as_str()) == Some(&&earlier.entry.node_uid)
        });
        if held.is_empty() || self.why_stopped().or(self.why_none_starts()).is_some() {
            return;
        }
        let is_moving = |entry: &&RolloutNode| held.iter().all(|(other, _)| other.attempt != entry.attempt);
        let moving = self.decision.status.active.iter().filter(is_moving).filter_map(|entry| self.node(&entry.node));
        let busy: Vec<_> = moving.map(|node| NodeGroup::of(spec, policies, node)).collect();
        let (obstacle, mut would_queue) = (self.obstacles(), self.queue_forecast());
        due.retain(|node| {
            obstacle(node).is_none() && NodeGroup::of(spec, policies, node).may_join(&busy) && !would_queue(node)
        });
        // The nodes that have not been passed over come first, because they are more likely to get through.
        due.sort_by_key(|node| self.decision.passed_over.contains_key(node.name()));
        for (entry, since) in held {
            let is_control_plane = self.node(&entry.node).is_some_and(|node| node.is_control_plane());
            let Some(next) = due.iter().position(|node| node.is_control_plane() == is_control_plane) else {
                // A DrainPolicy may later allow another node, and no watch reports that, so the rollout checks again.
                self.deadlines.push(self.seen.now + LONG_PATIENCE);
                continue;
            };
            // A NodeDrain suggests `urgent` once a limit, a window or a failed check keeps it queued, and the forecast
            // also covers a paused policy. A queued drain with neither sign is waiting for a check to be answered.
            let suggestion = self.drain_of(&entry).and_then(|drain| drain.status.as_ref()?.suggestion);
            let is_refused = entry.stage == RolloutStage::Preparing
                || suggestion == Some(Suggestion::Urgent)
                || self.node(&entry.node).is_some_and(|node| would_queue(node));
            let is_promising = is_refused && !self.decision.passed_over.contains_key(due[next].name());
            if self.has_passed(since, if is_promising { PATIENCE } else { LONG_PATIENCE }) {
                // The other node is only set aside here, so that it replaces just one blocked node. Later in this
                // decision, `start_nodes` chooses which node starts, and `clean_up` deletes the blocked node's
                // NodeDrain.
                due.remove(next);
                self.status().active.retain(|other| other.attempt != entry.attempt);
                self.decision.passed_over.insert(entry.node.clone(), PassedOver { entry, at: self.seen.now });
            }
        }
    }

    /// Returns since when a node has been blocked, either by a DrainPolicy or by the kubelet's rejection of its
    /// `prepare` pod. Returns `None` if the node is not blocked in these ways, or has been worked on before.
    pub(super) fn held_since(&self, entry: &RolloutNode) -> Option<Time> {
        match entry.stage {
            _ if entry.worked_before => None,
            RolloutStage::Preparing => self.rejected.contains(&entry.attempt).then_some(entry.since),
            RolloutStage::Draining => {
                let drain = self.drain_of(entry).filter(|drain| drain.is_queued())?;
                (drain.drained()?.known_reason() == Some(Reason::Queued)).then(|| drain.created())
            }
            _ => None,
        }
    }

    /// Returns a function that predicts whether a node's drain would be queued. It considers only what is known without
    /// a request: a DrainPolicy's pause, window or limit, or a gate that is closed for every node.
    pub(super) fn queue_forecast(&self) -> impl FnMut(&'a Node) -> bool + use<'a> {
        let (seen, mut answers) = (self.seen, HashMap::new());
        move |node| {
            // Answers are cached, because computing one counts every node of the cluster. Nodes with the same policies,
            // group and cordon get the same answer.
            let policies: Vec<_> = seen.policies.selecting(node).map(|policy| policy.name()).collect();
            let likeness = (policies, NodeGroup::of(&seen.rollout.spec, seen.policies, node), node.is_cordoned());
            *answers.entry(likeness).or_insert_with(|| {
                let spec = requests::request(seen.rollout, node, 0).spec;
                admission::why_queued(spec, node, seen.nodes, seen.policies, by_policy_status, seen.now).is_some()
            })
        }
    }
}

/// Stands in for the real admission checks. It assumes that every check passes, except a gate that is closed according
/// to its policy's status and does not depend on the node.
fn by_policy_status(_: &Candidate, check: &Check) -> CheckResult {
    let Check::Gate(policy, name) = check else { return CheckResult::Passed };
    let mut states = policy.status.iter().flat_map(|status| &status.gates);
    let is_closed = states.any(|gate| gate.name == *name && gate.state == GateState::Closed);
    let is_for_all = || policy.spec.gates.iter().any(|gate| gate.name == *name && !gates::depends_on_the_node(gate));
    if is_closed && is_for_all() { CheckResult::Failed(String::new()) } else { CheckResult::Passed }
}
