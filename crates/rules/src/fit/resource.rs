//! Expresses everything that pods use up on a node as numbered resources, for the fit check's scheduling simulation.
//!
//! Resource requests, host ports and volume attachments all become amounts, so that one comparison covers all three. A
//! moving pod is a pod that needs another node because of the drain.

use std::collections::BTreeSet;

use super::inventory::Inventory;
use crate::model::{BoundPod, HostPort, NodeCapacity, PodUsage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Resource<'a> {
    Requested(&'a str),
    /// A host port. Each node has an amount of 1.
    HostPort(&'a HostPort),
    /// The number of volumes that the named CSI driver can attach to a node.
    Attachments(&'a str),
}

/// Pairs of a resource's index and an amount. Amounts of zero are left out.
pub type Demand = Vec<(usize, i64)>;

/// The resources that at least one moving pod needs. No other resource can keep a moving pod off a node.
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

    /// Returns the node's capacity for each resource, in the order of the indices. A CSI driver with no limit on the
    /// node gets an amount that is never used up.
    pub fn of_node(&self, node: &NodeCapacity) -> impl Iterator<Item = i64> {
        self.0.iter().map(|resource| match resource {
            Resource::Requested(name) => node.allocatable.get(name),
            Resource::HostPort(_) => 1,
            Resource::Attachments(driver) => node.attach_limits.get(*driver).copied().unwrap_or(i32::MAX.into()),
        })
    }

    /// Returns what must be free on a node for a pod to be placed there, apart from volume attachments.
    pub fn needed_by(&self, usage: &PodUsage) -> Demand {
        self.demand(usage, |own, port| own == port)
    }

    /// Returns what a pod uses up once it is placed, apart from volume attachments. This can be more than the pod
    /// needs, because binding a port on one address also stops other pods from binding that port on all addresses.
    pub fn taken_by(&self, usage: &PodUsage) -> Demand {
        self.demand(usage, HostPort::conflicts_with)
    }

    /// Returns the attachments that some volumes need. `drivers` has the CSI driver of each volume, so a driver may
    /// occur several times. A driver that is not among these resources is left out.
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
