//! The state of the nodes at one point of the fit check's scheduling simulation.
//!
//! An [`Occupancy`] has each node's free resources and, for each topology domain, the pod counts that affinity,
//! anti-affinity and spread rules depend on. A counter identifies the pods that one such rule selects.

use std::collections::HashMap;

use super::{
    counters::{CounterId, Counters, Domain},
    resource::Demand,
};

/// Everything that placing a pod changes on its node.
#[derive(Default)]
pub struct Footprint {
    pub takes: Demand,
    /// The counters whose selectors match the pod.
    pub counted_by: Vec<CounterId>,
    /// The counters of the pod's anti-affinity terms. The pods that they select are kept out of this pod's domain.
    pub excludes: Vec<CounterId>,
}

/// The number of pods in each domain. A domain with no pods has no entry.
pub type Counts = HashMap<Domain, u32>;

#[derive(Clone)]
pub struct Occupancy {
    /// The free amount of every resource on the first node, then on the second node, and so on.
    free: Vec<i64>,
    /// The number of resources, which is the number of entries that each node has in `free`.
    resources: usize,
    /// For each counter, the number of pods that it selects.
    pub counted: Vec<Counts>,
    /// For each counter, the number of pods that have it as an anti-affinity term.
    pub excluding: Vec<Counts>,
}

impl Occupancy {
    pub fn empty(capacity: Vec<i64>, resources: usize, counters: usize) -> Self {
        let none = vec![Counts::new(); counters];
        Self { free: capacity, resources, counted: none.clone(), excluding: none }
    }

    /// Returns the free amount of `resource`, which is negative on a node that is overcommitted.
    pub fn free(&self, node: usize, resource: usize) -> i64 {
        self.free[node * self.resources + resource]
    }

    pub fn count(&self, counter: CounterId, domain: Domain) -> u32 {
        self.counted[counter].get(&domain).copied().unwrap_or_default()
    }

    pub fn add(&mut self, node: usize, footprint: &Footprint, counters: &Counters) {
        for (resource, amount) in &footprint.takes {
            let free = &mut self.free[node * self.resources + resource];
            *free = free.saturating_sub(*amount);
        }
        for (ids, counts) in [(&footprint.counted_by, &mut self.counted), (&footprint.excludes, &mut self.excluding)] {
            for (id, domain) in ids.iter().filter_map(|id| Some((*id, counters.counted_domain(*id, node)?))) {
                *counts[id].entry(domain).or_default() += 1;
            }
        }
    }
}
