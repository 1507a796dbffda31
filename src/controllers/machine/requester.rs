//! The two implementations of [`Requester`] for Machines. A requester is whatever creates a NodeDrain and later deletes
//! it. These implementations say how a Machine's NodeDrains are described to people, and which commands change or
//! cancel them.
//!
//! In those commands, `dmachine` is the name by which kubectl tells decant's Machine kind from other Machine kinds.

use decant_api::{NodeDrain, names};
use decant_core::{Custom, text};
use serde_json::json;

use super::{
    reconciler::MachineTask,
    requests::{DELETION_LABEL, PRESERVATION_LABEL},
};
use crate::controllers::requesters::requester::{Requester, RequesterTask, SettingChange, TaskContext, kubectl_patch};

/// The requester of the NodeDrain that drains a deleted Machine's node.
pub struct MachineDeletion;

/// The requester of the NodeDrain that keeps a failed host out of service for debugging.
pub struct Preservation;

impl Requester for MachineDeletion {
    fn label(&self) -> &'static str {
        DELETION_LABEL
    }

    fn describe(&self, drain: &NodeDrain) -> String {
        format!("Machine {}", drain.annotation(names::MACHINE).unwrap_or_default())
    }

    fn how_to_cancel(&self, drain: &NodeDrain) -> Option<String> {
        Some(how_to_undo(machine_name(drain)))
    }

    fn how_to_change(&self, drain: &NodeDrain, change: SettingChange) -> String {
        kubectl_patch("dmachine", machine_name(drain), &json!({"drain": change.spec()}))
    }

    /// This task is the whole Machine controller, so [`Preservation`] needs no task of its own.
    fn task(&self, context: &TaskContext) -> Option<Box<dyn RequesterTask>> {
        Some(Box::new(MachineTask::new(context)))
    }
}

impl Requester for Preservation {
    fn label(&self) -> &'static str {
        PRESERVATION_LABEL
    }

    fn describe(&self, drain: &NodeDrain) -> String {
        MachineDeletion.describe(drain)
    }

    fn how_to_cancel(&self, drain: &NodeDrain) -> Option<String> {
        Some(kubectl_patch("dmachine", machine_name(drain), &json!({"preserveOnFailure": null})))
    }

    fn how_to_change(&self, drain: &NodeDrain, change: SettingChange) -> String {
        MachineDeletion.how_to_change(drain, change)
    }

    /// Settings that kill pods are not offered, because they would stay in the Machine's spec after the preservation
    /// and would then apply to the Machine's deletion too.
    fn offers_force(&self) -> bool {
        false
    }
}

pub fn how_to_undo(machine: &str) -> String {
    format!("decant undo {machine}")
}

/// Returns the Machine's name for use in a command that a person will paste into a shell. The name comes from an
/// annotation, which can contain anything, so a placeholder replaces a value that is not a valid object name.
fn machine_name(drain: &NodeDrain) -> &str {
    drain.annotation(names::MACHINE).filter(|name| text::is_object_name(name)).unwrap_or("MACHINE")
}
