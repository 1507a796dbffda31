//! How a Machine's two kinds of drain are named, changed and cancelled.

use decant_api::{NodeDrain, names};
use decant_core::{Custom, text};
use serde_json::json;

use super::{
    reconciler::MachineTask,
    requests::{DELETION_LABEL, PRESERVATION_LABEL},
};
use crate::controllers::requesters::requester::{Requester, RequesterTask, SettingChange, TaskContext, kubectl_patch};

pub struct MachineDeletion;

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

    /// It serves preservation too.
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

    /// A Machine's settings would outlast the preservation, and apply to its deletion too.
    fn offers_force(&self) -> bool {
        false
    }
}

pub fn how_to_undo(machine: &str) -> String {
    format!("decant undo {machine}")
}

/// An annotation can hold anything, and this goes to a shell.
fn machine_name(drain: &NodeDrain) -> &str {
    drain.annotation(names::MACHINE).filter(|name| text::is_object_name(name)).unwrap_or("MACHINE")
}
