//! What admission remembers of the nodes that were held: which have just been released, and in which domain. No I/O.

use std::{collections::HashMap, sync::Arc};

use decant_api::{DrainPolicy, Uid};
use decant_core::Custom;
use decant_rules::{admission::Candidate, model::Node, policy};

#[derive(Default)]
pub struct History {
    held: HashMap<Uid, Arc<Node>>,
    /// By a policy's UID, for as long as it has nodes held or queued.
    pub last_domains: HashMap<Uid, String>,
}

impl History {
    /// Takes in the nodes that are `held` now, and returns those that no longer are.
    pub fn observe(
        &mut self,
        held: Vec<Arc<Node>>,
        policies: &[Arc<DrainPolicy>],
        candidates: &[Candidate],
    ) -> Vec<Arc<Node>> {
        let domain_of = |policy: &Arc<DrainPolicy>| {
            policy.spec.topology_key.as_ref()?;
            let governed = held.iter().filter(|node| policy::selects(policy, node));
            let busy: Vec<_> = governed.filter_map(|node| policy::domain(policy, node)).collect();
            // After a restart, only the status has it.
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
