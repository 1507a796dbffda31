//! The NodeDrain that another system's Machine gets.

use decant_api::{NodeDrain, Purpose, Target, names};
use decant_core::{Cached, Custom};
use decant_rules::model::{ForeignMachine, MachineSystem, Node};

use crate::controllers::requesters::{
    request::{self, Request},
    requester::Requester,
};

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

    /// Neither system can undo a deletion.
    fn how_to_cancel(&self, _: &NodeDrain) -> Option<String> {
        None
    }
}

/// Whether `drain` was made for this very Machine.
pub fn is_for(drain: &NodeDrain, machine: &ForeignMachine) -> bool {
    ForeignDeletion(machine.system()).owns(drain) && request::id_of(drain) == Some(machine.meta.uid.as_str())
}

/// It lacks its rules. The settings that a person has changed in `existing` are kept.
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
