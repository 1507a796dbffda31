//! Builds and recognises the NodeDrain that decant creates for a deleted Machine of Cluster API or OpenShift.

use decant_api::{NodeDrain, Purpose, Target, names};
use decant_core::{Cached, Custom};
use decant_rules::model::{ForeignMachine, MachineSystem, Node};

use crate::controllers::requesters::{
    request::{self, Request},
    requester::Requester,
};

/// The requester (the creator and owner) of the NodeDrains for one system's deleted Machines.
pub struct ForeignDeletion(pub MachineSystem);

impl Requester for ForeignDeletion {
    fn label(&self) -> &'static str {
        match self.0 {
            MachineSystem::ClusterApi => "cluster-api",
            MachineSystem::Openshift => "openshift-machine",
        }
    }

    fn describe(&self, drain: &NodeDrain) -> String {
        format!("{} Machine {}", self.0, drain.annotation(names::FOR_MACHINE).unwrap_or_default())
    }

    /// There is no command to cancel the drain, because neither Cluster API nor OpenShift can undo a Machine's
    /// deletion.
    fn how_to_cancel(&self, _: &NodeDrain) -> Option<String> {
        None
    }
}

/// Whether `drain` was created for this Machine, and not for an earlier Machine with the same name.
pub fn is_for(drain: &NodeDrain, machine: &ForeignMachine) -> bool {
    ForeignDeletion(machine.system()).owns(drain) && request::id_of(drain) == Some(machine.meta.uid.as_str())
}

/// Returns the NodeDrain that a deleted Machine needs. The caller still has to set `spec.rules` from the
/// MachineDrainRules. If there is an `existing` NodeDrain, its spec is kept apart from the target, so that settings
/// which a person has changed are not reverted.
pub fn removal(machine: &ForeignMachine, node: &Node, existing: Option<&NodeDrain>) -> Request {
    let (system, path) = (machine.system(), machine.object_ref().to_string());
    let mut request = Request::new(ForeignDeletion(system).label(), machine.meta.uid.as_str(), node)
        .annotated(names::FOR_MACHINE, &path)
        .passing_on(names::ALLOW_DATA_LOSS, machine.meta.annotations.get(names::ALLOW_DATA_LOSS));
    (request.spec.purpose, request.spec.reason) =
        (Purpose::Removal, Some(format!("{system} Machine {path} is being deleted")));
    if let Some(existing) = existing {
        request.spec = existing.spec.clone();
    }
    request.spec.target = Target::Drained;
    request
}
