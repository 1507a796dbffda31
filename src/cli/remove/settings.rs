//! Giving a Machine the drain settings of one removal, in such a way that an undo takes them back.
//!
//! The settings have to be in place before the deletion, or the drain would begin without them. The controller then
//! takes them for the Machine's own, so the earlier ones are kept in an annotation.

use decant_api::{DrainSettings, Machine, names};
use decant_core::Custom;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::cli::drain_flags::{self, DrainFlags};

/// The Machine's own settings, if a removal has changed them.
#[expect(clippy::option_option, reason = "a Machine may have had no settings, which differs from having no record")]
fn earlier(machine: &Machine) -> Option<Option<DrainSettings>> {
    serde_json::from_str(machine.annotation(names::DRAIN_BEFORE_REMOVAL)?).ok()
}

/// The settings by which the Machine's node is to be drained.
pub fn wanted(flags: &DrainFlags, machine: Option<&Machine>) -> DrainSettings {
    // A run that was cut off before the deletion has left its settings behind, and they were meant for that run only.
    let own =
        |machine: &Machine| earlier(machine).filter(|_| !machine.is_deleting()).unwrap_or(machine.spec.drain.clone());
    flags.over(machine.and_then(own).unwrap_or_default())
}

/// The patch that gives the Machine those settings, unless it has them.
pub fn patch(flags: &DrainFlags, machine: &Machine) -> Option<Value> {
    let wanted = wanted(flags, Some(machine));
    (wanted != machine.spec.drain.clone().unwrap_or_default()).then(|| {
        let earlier = json!(earlier(machine).unwrap_or(machine.spec.drain.clone())).to_string();
        let drain = drain_flags::replacing_patch(&wanted);
        json!({"metadata": {"annotations": {names::DRAIN_BEFORE_REMOVAL: earlier}}, "spec": {"drain": drain}})
    })
}

/// Gives the copy of a Machine the settings that it had before any removal.
pub fn take_back(copy: &mut Machine) {
    if let Some(earlier) = earlier(copy) {
        copy.spec.drain = earlier;
    }
    copy.annotations_mut().remove(names::DRAIN_BEFORE_REMOVAL);
}
