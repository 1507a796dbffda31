//! Counting a policy's nodes, and what its limits then allow.

use std::{collections::BTreeSet, sync::Arc};

use decant_api::{DrainPolicy, Time};
use decant_core::{Custom, text};

use super::{
    outage::GroupHealth,
    policies::{domain, selects},
};
use crate::model::{DEAD_AFTER, Node};

pub struct PolicyCount<'a> {
    pub policy: &'a DrainPolicy,
    pub nodes: usize,
    /// The nodes that are held, cordoned or not Ready.
    pub unavailable: usize,
    /// Those of the unavailable nodes that someone else has cordoned, and that are Ready and not held. They still run pods.
    only_cordoned: usize,
    /// The Ready nodes that someone else has cordoned, and that are held as well.
    cordoned_and_held: usize,
    health: GroupHealth,
    /// The topology domains in which nodes are held. Nodes that lack the label are one domain.
    pub busy_domains: BTreeSet<String>,
}

fn serves(node: &Node) -> bool {
    node.is_ready() && !node.is_cordoned()
}

fn is_ready_but_cordoned(node: &Node) -> bool {
    node.is_ready() && node.is_cordoned()
}

impl<'a> PolicyCount<'a> {
    pub fn new(policy: &'a DrainPolicy, nodes: &[Arc<Node>], is_held: impl Fn(&Node) -> bool) -> Self {
        let selected = || nodes.iter().map(Arc::as_ref).filter(|node| selects(policy, node));
        let health = GroupHealth::of(selected());
        let mut count = Self {
            policy,
            nodes: 0,
            unavailable: 0,
            only_cordoned: 0,
            cordoned_and_held: 0,
            health,
            busy_domains: BTreeSet::new(),
        };
        for node in selected() {
            count.nodes += 1;
            count.unavailable += usize::from(!serves(node));
            count.only_cordoned += usize::from(is_ready_but_cordoned(node));
            if is_held(node) {
                count.hold(node);
            }
        }
        count
    }

    /// Counts a selected node that was not held as held.
    pub fn hold(&mut self, node: &Node) {
        self.unavailable += usize::from(serves(node));
        self.only_cordoned = self.only_cordoned.saturating_sub(is_ready_but_cordoned(node).into());
        self.cordoned_and_held += usize::from(is_ready_but_cordoned(node) && node.is_cordoned_by_another());
        self.busy_domains.extend(domain(self.policy, node).map(str::to_owned));
    }

    /// Whether a selected node is a dead host, which the policy's limits, gates and `requireFit` do not hold back.
    pub fn excuses(&self, node: &Node, now: Time) -> bool {
        self.health.excuses(node, now)
    }

    /// How many nodes other than `node` count against the limits. `None` if `node` needs no slot.
    fn others_unavailable(&self, node: &Node, now: Time) -> Option<usize> {
        if self.excuses(node, now) {
            None
        } else if !is_ready_but_cordoned(node) {
            Some(self.unavailable.saturating_sub((!serves(node)).into()))
        } else {
            // A node that somebody has taken out of service needs no slot. But a pool is often cordoned as a whole before
            // it is drained, and it must not then be emptied all at once.
            let is_mostly_cordoned = (self.only_cordoned + self.cordoned_and_held) * 2 > self.nodes;
            is_mostly_cordoned.then(|| self.unavailable.saturating_sub(self.only_cordoned))
        }
    }

    /// Why a selected node that is not held may not be. No count is quoted, since every queued drain would be written
    /// again whenever it changed.
    pub fn objection(&self, node: &Node, now: Time) -> Option<String> {
        let (spec, name) = (&self.policy.spec, self.policy.name());
        let own = domain(self.policy, node).unwrap_or_default();
        if let Some(key) = spec.topology_key.as_ref().filter(|_| self.busy_domains.iter().any(|busy| *busy != own)) {
            let busy = self
                .busy_domains
                .iter()
                .filter(|busy| **busy != own)
                .map(|busy| if busy.is_empty() { "(no label)" } else { busy });
            return Some(format!(
                "DrainPolicy {name} takes one {key} at a time, and waits for the nodes in {} to be released",
                text::list(busy, 3)
            ));
        }
        let others = self.others_unavailable(node, now)?;
        let remark = self.why_not_excused(node).unwrap_or_default();
        if let Some(most) = spec.max_unavailable.filter(|most| others >= most.of(self.nodes)) {
            return Some(format!(
                "DrainPolicy {name} is at its maxUnavailable of {most}, and waits for a held, cordoned or not Ready node to return or go{remark}"
            ));
        }
        let least = spec.min_available.filter(|least| self.nodes.saturating_sub(others) <= least.of(self.nodes))?;
        Some(format!(
            "DrainPolicy {name} is at its minAvailable of {least}, and waits for another Ready, uncordoned node{remark}"
        ))
    }

    /// Words to add to an objection, for a node that a reader might expect to be excused.
    pub fn why_not_excused(&self, node: &Node) -> Option<String> {
        (!node.is_ready()).then(|| {
            if self.health.is_mostly_unready() {
                " (the node is not Ready, but so are most of the policy's nodes, which points to an outage and not to a dead host)".to_owned()
            } else {
                format!(" (the node is not Ready, and is excused once that has lasted {} minutes)", DEAD_AFTER.num_minutes())
            }
        })
    }
}

/// The domain whose queued nodes go first: one of those that are `busy`, or else the `last` while there is a queue.
pub fn current_domain(last: Option<&str>, busy: &[&str], has_queue: bool) -> Option<String> {
    let stays = |last: &&str| busy.contains(last) || (busy.is_empty() && has_queue);
    last.filter(stays).or(busy.iter().min().copied()).map(str::to_owned)
}
