//! Everything that pods use up on a node, as amounts: what they request, their host ports, and their attached volumes.

use std::collections::BTreeSet;

use super::inventory::Inventory;
use crate::model::{BoundPod, HostPort, NodeCapacity, PodUsage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource<'a> {
    Requested(&'a str),
    /// Each node has one.
    HostPort(&'a HostPort),
    /// Of this CSI driver.
    Attachments(&'a str),
}

/// Amounts that are not zero, by the index of their resource.
pub type Demand = Vec<(usize, i64)>;

/// The resources that any moving pod needs. No other can keep one off a node.
pub struct Resources<'a>(Vec<Resource<'a>>);

impl<'a> Resources<'a> {
    pub fn new(inventory: &'a Inventory, moving: impl Iterator<Item = &'a BoundPod>) -> Self {
        let limited: BTreeSet<_> =
            inventory.nodes.iter().flat_map(|node| node.attach_limits.keys()).map(String::as_str).collect();
        let mut all = BTreeSet::new();
        for pod in moving {
            all.extend(pod.usage.requests.iter().map(|(name, _)| Resource::Requested(name)));
            all.extend(pod.usage.host_ports.iter().map(Resource::HostPort));
            let drivers = inventory.attachments(pod).into_iter().map(|(_, driver)| driver);
            all.extend(drivers.filter(|driver| limited.contains(driver)).map(Resource::Attachments));
        }
        Self(all.into_iter().collect())
    }

    pub fn all(&self) -> &[Resource<'a>] {
        &self.0
    }

    pub fn index(&self, resource: Resource) -> Option<usize> {
        self.0.binary_search_by(|own| own.cmp(&resource)).ok()
    }

    pub fn of_node(&self, node: &NodeCapacity) -> impl Iterator<Item = i64> {
        self.0.iter().map(|resource| match resource {
            Resource::Requested(name) => node.allocatable.get(name),
            Resource::HostPort(_) => 1,
            Resource::Attachments(driver) => node.attach_limits.get(*driver).copied().unwrap_or(i32::MAX.into()),
        })
    }

    /// What has to be free for a pod, its volumes aside.
    pub fn needed_by(&self, usage: &PodUsage) -> Demand {
        self.demand(usage, |own, port| own == port)
    }

    /// What a pod takes, its volumes aside. That is more than it needs: a port on one address also rules out that port
    /// on every address at once.
    pub fn taken_by(&self, usage: &PodUsage) -> Demand {
        self.demand(usage, HostPort::conflicts_with)
    }

    pub fn attaching<'b>(&self, drivers: impl Iterator<Item = &'b str>) -> Demand {
        let mut indices: Vec<_> = drivers.filter_map(|driver| self.index(Resource::Attachments(driver))).collect();
        indices.sort_unstable();
        indices.chunk_by(usize::eq).map(|same| (same[0], same.iter().map(|_| 1).sum())).collect()
    }

    fn demand(&self, usage: &PodUsage, uses: fn(&HostPort, &HostPort) -> bool) -> Demand {
        let amounts = self.0.iter().map(|resource| match resource {
            Resource::Requested(name) => usage.requests.get(name),
            Resource::HostPort(port) => usage.host_ports.iter().any(|own| uses(own, port)).into(),
            Resource::Attachments(_) => 0,
        });
        amounts.enumerate().filter(|(_, amount)| *amount > 0).collect()
    }
}
