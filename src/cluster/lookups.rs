//! Finds NodeDrains and Machines by the Node that they name. The searches use stores, which are local copies of objects
//! that watches keep up to date, so they send no request.

use std::sync::Arc;

use decant_api::{Machine, NodeDrain, index};
use decant_core::Custom;
use decant_runtime::Store;

pub trait DrainLookups {
    /// The NodeDrains that name a node, oldest first.
    fn of_node(&self, node: &str) -> Vec<Arc<NodeDrain>>;

    /// Whether a NodeDrain that cannot be parsed names this node. Such a NodeDrain may have cordoned the node.
    fn has_unreadable_for(&self, node: &str) -> bool;
}

impl DrainLookups for Store<NodeDrain> {
    fn of_node(&self, node: &str) -> Vec<Arc<NodeDrain>> {
        let mut drains = self.find(index::node(node));
        drains.sort_by_key(|drain| drain.created());
        drains
    }

    fn has_unreadable_for(&self, node: &str) -> bool {
        self.undecodable().iter().any(|drain| drain.object["spec"]["nodeName"] == node)
    }
}

pub trait MachineLookups {
    /// The Machines that name a Node, by its name or by its providerID. A Machine that does both is returned twice.
    fn naming(&self, node: Option<&str>, provider_id: Option<&str>) -> Vec<Arc<Machine>>;
}

impl MachineLookups for Store<Machine> {
    fn naming(&self, node: Option<&str>, provider_id: Option<&str>) -> Vec<Arc<Machine>> {
        let keys = node.map(index::node).into_iter().chain(provider_id.map(index::provider));
        keys.flat_map(|key| self.find(key)).collect()
    }
}
