//! What is on the nodes at one point of a simulation.

use std::collections::HashMap;

use super::{
    counters::{CounterId, Counters, Domain},
    resource::Demand,
};

/// All that a pod changes on its node.
#[derive(Default)]
pub struct Footprint {
    pub takes: Demand,
    /// The counters that count it.
    pub counted_by: Vec<CounterId>,
    /// Its anti-affinity: it keeps the pods that these count out of its domain.
    pub excludes: Vec<CounterId>,
}

/// Domains with none are left out.
pub type Counts = HashMap<Domain, u32>;

#[derive(Clone)]
pub struct Occupancy {
    /// For each node in turn, each resource.
    free: Vec<i64>,
    resources: usize,
    /// For each counter, the pods that it counts.
    pub counted: Vec<Counts>,
    /// For each counter, the pods whose anti-affinity it is.
    pub excluding: Vec<Counts>,
}

impl Occupancy {
    pub fn empty(capacity: Vec<i64>, resources: usize, counters: usize) -> Self {
        let none = vec![Counts::new(); counters];
        Self { free: capacity, resources, counted: none.clone(), excluding: none }
    }

    /// Below zero on a node that is overcommitted.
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
