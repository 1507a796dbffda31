//! Counting a policy's nodes, and what its limits then allow.

use std::{collections::BTreeSet, sync::Arc};

use super::policies::{domain, selects};
use crate::{api::DrainPolicy, model::Node, runtime::Custom, text};

pub struct PolicyCount<'a> {
    pub policy: &'a DrainPolicy,
    pub nodes: usize,
    pub unavailable: usize,
    /// The topology domains in which nodes are held. Nodes that lack the label are one domain.
    pub busy_domains: BTreeSet<String>,
}

fn serves(node: &Node) -> bool {
    node.is_ready() && !node.is_cordoned()
}

impl<'a> PolicyCount<'a> {
    pub fn new(policy: &'a DrainPolicy, nodes: &[Arc<Node>], is_held: impl Fn(&Node) -> bool) -> Self {
        let mut count = Self { policy, nodes: 0, unavailable: 0, busy_domains: BTreeSet::new() };
        for node in nodes.iter().filter(|node| selects(policy, node)) {
            count.nodes += 1;
            count.unavailable += usize::from(!serves(node));
            if is_held(node) {
                count.hold(node);
            }
        }
        count
    }

    /// Counts a selected node that was not held as held.
    pub fn hold(&mut self, node: &Node) {
        self.unavailable += usize::from(serves(node));
        self.busy_domains.extend(domain(self.policy, node).map(str::to_owned));
    }

    /// Why a selected node that is not held may not be. No count is quoted, since every queued drain would be written
    /// again whenever it changed.
    pub fn objection(&self, node: &Node) -> Option<String> {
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
        if !serves(node) {
            return None;
        }
        if let Some(most) = spec.max_unavailable.filter(|most| self.unavailable >= most.of(self.nodes)) {
            return Some(format!(
                "DrainPolicy {name} is at its maxUnavailable of {most}, and waits for a held, cordoned or not Ready node to return or go"
            ));
        }
        let least =
            spec.min_available.filter(|least| self.nodes.saturating_sub(self.unavailable) <= least.of(self.nodes))?;
        Some(format!(
            "DrainPolicy {name} is at its minAvailable of {least}, and waits for another Ready, uncordoned node"
        ))
    }
}

/// The domain whose queued nodes go first: one of those that are `busy`, or else the `last` while there is a queue.
pub fn current_domain(last: Option<&str>, busy: &[&str], has_queue: bool) -> Option<String> {
    let stays = |last: &&str| busy.contains(last) || (busy.is_empty() && has_queue);
    last.filter(stays).or(busy.iter().min().copied()).map(str::to_owned)
}
