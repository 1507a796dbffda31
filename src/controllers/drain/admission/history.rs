//! What admission remembers from one round to the next about the nodes that drains have taken out of service. From this
//! it learns which nodes have just returned to service, and which topology domain, such as a zone, each DrainPolicy is
//! working through. This file does no I/O.
//!
//! Admission is the step that lets a NodeDrain start, and has nothing to do with admission webhooks. A round is one
//! decision over all waiting drains, which are the "candidates".

use std::{collections::HashMap, sync::Arc};

use decant_api::{DrainPolicy, Uid};
use decant_core::Custom;
use decant_rules::{admission::Candidate, model::Node, policy};

#[derive(Default)]
pub struct History {
    /// The nodes, by UID, that were out of service or had an admitted drain in the previous round.
    held: HashMap<Uid, Arc<Node>>,
    /// For each policy, by UID, the topology domain whose nodes are drained first. An entry lasts for as long as the
    /// policy has nodes that are out of service or queued.
    pub last_domains: HashMap<Uid, String>,
}

impl History {
    /// Records `held`, the nodes that are out of service or have an admitted drain now, and updates `last_domains`.
    /// Returns the nodes that were recorded in the previous round and are no longer among them.
    pub fn observe(
        &mut self,
        held: Vec<Arc<Node>>,
        policies: &[Arc<DrainPolicy>],
        candidates: &[Candidate],
    ) -> Vec<Arc<Node>> {
        let domain_of = |policy: &Arc<DrainPolicy>| {
            // A policy without a `topologyKey` has no domains, and gets no entry.
            policy.spec.topology_key.as_ref()?;
            let governed = held.iter().filter(|node| policy::selects(policy, node));
            let busy: Vec<_> = governed.filter_map(|node| policy::domain(policy, node)).collect();
            // After a restart, the last domain is known only from the policy's status.
            let last = self
                .last_domains
                .get(&policy.id())
                .or(policy.status.as_ref().and_then(|status| status.domain.as_ref()));
            let has_queue = candidates.iter().any(|candidate| policy::selects(policy, &candidate.node));
            policy::current_domain(last.map(String::as_str), &busy, has_queue).map(|domain| (policy.id(), domain))
        };
        self.last_domains = policies.iter().filter_map(domain_of).collect();
        let earlier =
            std::mem::replace(&mut self.held, held.into_iter().map(|node| (node.meta.uid.clone(), node)).collect());
        earlier.into_values().filter(|node| !self.held.contains_key(&node.meta.uid)).collect()
    }
}
