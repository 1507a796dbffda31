//! The list of requesters, and the code that they share. A requester is whatever creates a NodeDrain and later deletes
//! it: a Machine, a rollout, a repair, an annotation protocol or `decant drain`. A requester never evicts a pod or cordons a node
//! itself, because the drain controller does that for every NodeDrain.
//!
//! To add a requester, implement [`Requester`] in the module of its controller, and list it in [`ALL`].

pub mod command;
pub mod conclusion;
pub mod request;
pub mod requester;
pub mod settings;
mod unlabelled;

use std::sync::Arc;

use self::{command::DrainCommand, requester::TaskContext, unlabelled::Unlabelled};
pub use self::{
    requester::{Requester, RequesterTask, SettingChange},
    settings::RequesterSettings,
};
use crate::controllers::{
    adapters::ForeignDeletion,
    annotations::{deckhouse::Deckhouse, machine_config_node, openshift::OpenShift},
    machine::{MachineDeletion, Preservation},
    repair::Repair,
    rollout::Rollout,
};
use decant_api::NodeDrain;
use decant_rules::model::{MachineSystem, Node};

use crate::cluster::Cluster;

const ALL: &[&dyn Requester] = &[
    &MachineDeletion,
    &Preservation,
    &OpenShift,
    &Deckhouse,
    &DrainCommand,
    &Rollout,
    &Repair,
    &ForeignDeletion(MachineSystem::ClusterApi),
    &ForeignDeletion(MachineSystem::Openshift),
];

/// Returns the requester that the NodeDrain's label names. A NodeDrain with no known label counts as applied by hand.
pub fn of(drain: &NodeDrain) -> &'static dyn Requester {
    ALL.iter().copied().find(|requester| requester.owns(drain)).unwrap_or(&Unlabelled)
}

/// Returns a description, for people, of who asked for the NodeDrain.
pub fn describe(drain: &NodeDrain) -> String {
    of(drain).describe(drain)
}

/// Whether the requester has finished with `drain`, although it has not deleted the NodeDrain yet. The drain controller
/// needs to know nothing else about a requester.
pub fn is_requester_done(drain: &NodeDrain, node: &Node) -> bool {
    of(drain).is_requester_done(drain, node)
}

/// Returns the tasks that the requesters run inside `decant run`.
pub fn tasks(cluster: &Arc<Cluster>, settings: &RequesterSettings) -> Vec<Box<dyn RequesterTask>> {
    let context = TaskContext { cluster, settings, describe };
    ALL.iter().filter_map(|requester| requester.task(&context)).chain(machine_config_node::task(&context)).collect()
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::node;
    use serde_json::json;

    use super::{request::Request, *};

    /// A later version of decant finds the NodeDrains that this version created by their names, so the names must not
    /// change.
    #[test]
    fn the_names_of_requests_are_stable() {
        let node = node("n", json!({}));
        for (request, name) in [
            (Request::new(MachineDeletion.label(), "id", &node), "machine.n-c58d1a5147"),
            (Request::new(Preservation.label(), "id", &node), "preservation.n-c58d1a5147"),
            (Request::new(OpenShift.label(), "id", &node), "openshift.n-c58d1a5147"),
            (Request::new(Deckhouse.label(), "id", &node), "deckhouse.n-c58d1a5147"),
            (DrainCommand::request("id", &node), "id.n"),
        ] {
            assert_eq!(request.name(), name);
        }
    }

    #[test]
    fn each_requester_has_a_label_of_its_own() {
        let labels: std::collections::HashSet<_> = ALL.iter().map(|requester| requester.label()).collect();
        assert_eq!(labels.len(), ALL.len());
    }
}
