//! What asks for drains. Each requester makes and deletes its own NodeDrains, and touches no pod and no cordon.
//!
//! To add one: give it a module here that implements [`Requester`], and list it in [`ALL`].

pub mod command;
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
    &ForeignDeletion(MachineSystem::ClusterApi),
    &ForeignDeletion(MachineSystem::Openshift),
];

pub fn of(drain: &NodeDrain) -> &'static dyn Requester {
    ALL.iter().copied().find(|requester| requester.owns(drain)).unwrap_or(&Unlabelled)
}

/// Who asked for a drain, for people.
pub fn describe(drain: &NodeDrain) -> String {
    of(drain).describe(drain)
}

/// All that the engine needs to know of a drain's requester.
pub fn is_requester_done(drain: &NodeDrain, node: &Node) -> bool {
    of(drain).is_requester_done(drain, node)
}

/// What the requesters run in the controller.
pub fn tasks(cluster: &Arc<Cluster>, settings: &RequesterSettings) -> Vec<Box<dyn RequesterTask>> {
    let context = TaskContext { cluster, settings, describe };
    ALL.iter().filter_map(|requester| requester.task(&context)).chain(machine_config_node::task(&context)).collect()
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::node;
    use serde_json::json;

    use super::{request::Request, *};

    /// A later version finds the requests of this one by these names.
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
