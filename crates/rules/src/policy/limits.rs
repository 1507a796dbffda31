//! Applies a DrainPolicy's `maxUnavailable`, `minAvailable` and `topologyKey` to the nodes that the policy selects.
//!
//! A node is out of service once decant has let a NodeDrain start on it. A node that somebody else has cordoned is not
//! out of service, but it is unavailable, as is a node that is not Ready. A node is dead once it has not been Ready for
//! 5 minutes. The drain of a dead node does not wait for `maxUnavailable` or `minAvailable`, unless most of the
//! policy's nodes are not Ready.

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
    /// The number of nodes that are out of service for a drain, cordoned or not Ready.
    pub unavailable: usize,
    /// The number of unavailable nodes that are Ready and have only been cordoned by somebody else. They still run
    /// pods.
    only_cordoned: usize,
    /// The number of Ready nodes that somebody else has cordoned and that decant has also taken out of service.
    cordoned_and_held: usize,
    health: GroupHealth,
    /// The topology domains in which decant has nodes out of service. Nodes that lack the label form one domain.
    pub busy_domains: BTreeSet<String>,
}

fn serves(node: &Node) -> bool {
    node.is_ready() && !node.is_cordoned()
}

fn is_ready_but_cordoned(node: &Node) -> bool {
    node.is_ready() && node.is_cordoned()
}

impl<'a> PolicyCount<'a> {
    pub fn new(policy: &'a DrainPolicy, nodes: &[Arc<Node>], is_out_of_service: impl Fn(&Node) -> bool) -> Self {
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
            if is_out_of_service(node) {
                count.hold(node);
            }
        }
        count
    }

    /// Counts a selected node as taken out of service, and marks its topology domain as busy. Call this at most once
    /// for each node, because a second call would count the node twice.
    pub fn hold(&mut self, node: &Node) {
        self.unavailable += usize::from(serves(node));
        self.only_cordoned = self.only_cordoned.saturating_sub(is_ready_but_cordoned(node).into());
        self.cordoned_and_held += usize::from(is_ready_but_cordoned(node) && node.is_cordoned_by_another());
        self.busy_domains.extend(domain(self.policy, node).map(str::to_owned));
    }

    /// Whether a selected node is dead while at least half of the policy's nodes are Ready. Its drain then does not
    /// wait for `maxUnavailable`, `minAvailable`, the policy's health checks (`gates`) or `requireFit`, but still waits
    /// for `topologyKey`.
    pub fn may_disregard(&self, node: &Node, now: Time) -> bool {
        self.health.may_disregard(node, now)
    }

    /// Returns how many nodes other than `node` count against the limits, or `None` if the limits do not apply to
    /// `node`.
    fn others_unavailable(&self, node: &Node, now: Time) -> Option<usize> {
        if self.may_disregard(node, now) {
            None
        } else if !is_ready_but_cordoned(node) {
            Some(self.unavailable.saturating_sub((!serves(node)).into()))
        } else {
            // Draining a node that somebody has already cordoned makes no further node unavailable. But a pool is often
            // cordoned as a whole before it is drained, and it must not then be emptied all at once.
            let is_mostly_cordoned = (self.only_cordoned + self.cordoned_and_held) * 2 > self.nodes;
            is_mostly_cordoned.then(|| self.unavailable.saturating_sub(self.only_cordoned))
        }
    }

    /// Returns why the policy's limits do not let a selected node be taken out of service. The message has no current
    /// counts, because every queued NodeDrain would have to be written again whenever a count changed.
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
                "DrainPolicy {name} drains one {key} at a time, and waits for the nodes in {} to be released",
                text::list(busy, 3)
            ));
        }
        let others = self.others_unavailable(node, now)?;
        let remark = self.why_not_excused(node).unwrap_or_default();
        if let Some(most) = spec.max_unavailable.filter(|most| others >= most.of(self.nodes)) {
            return Some(format!(
                "DrainPolicy {name} is at its maxUnavailable of {most}, and waits for a draining, cordoned or not \
                 Ready node to return to service or be removed{remark}"
            ));
        }
        let least = spec.min_available.filter(|least| self.nodes.saturating_sub(others) <= least.of(self.nodes))?;
        Some(format!(
            "DrainPolicy {name} is at its minAvailable of {least}, and waits for another Ready, uncordoned node{remark}"
        ))
    }

    /// For a node that is not Ready, returns a remark that explains why the limits still apply to it.
    pub fn why_not_excused(&self, node: &Node) -> Option<String> {
        (!node.is_ready()).then(|| {
            if self.health.is_mostly_unready() {
                " (the node is not Ready, but so are most of the policy's nodes, which points to an outage and not to a dead host)".to_owned()
            } else {
                format!(" (the node is not Ready, and is exempt once that has lasted {} minutes)", DEAD_AFTER.num_minutes())
            }
        })
    }
}

/// Returns the topology domain whose queued drains may start first. It is one of the `busy` domains, which have nodes
/// out of service. If no domain is busy, it remains the `last` domain for as long as drains are queued.
pub fn current_domain(last: Option<&str>, busy: &[&str], has_queue: bool) -> Option<String> {
    let stays = |last: &&str| busy.contains(last) || (busy.is_empty() && has_queue);
    last.filter(stays).or(busy.iter().min().copied()).map(str::to_owned)
}
