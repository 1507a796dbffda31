//! Gives a Machine the drain settings of one `decant remove`, in such a way that `decant undo` can take them back.
//!
//! The settings have to be in place before the deletion, or the drain would begin without them. The controller cannot
//! then tell them from the Machine's own settings, so the earlier settings are saved in an annotation.

use decant_api::{DrainSettings, Machine, names};
use decant_core::Custom;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::cli::drain_flags::{self, DrainFlags};

/// Returns the drain settings that the Machine had before a removal changed them, or `None` if no removal has changed
/// them.
#[expect(clippy::option_option, reason = "a Machine may have had no settings, which differs from having no record")]
fn earlier(machine: &Machine) -> Option<Option<DrainSettings>> {
    serde_json::from_str(machine.annotation(names::DRAIN_BEFORE_REMOVAL)?).ok()
}

/// Returns the settings for draining the Machine's node, which are the Machine's own settings with the flags applied.
pub fn wanted(flags: &DrainFlags, machine: Option<&Machine>) -> DrainSettings {
    // A run that was interrupted before the deletion has left its settings on the Machine. Those settings were meant
    // for that run only, so the saved settings are used instead.
    let own =
        |machine: &Machine| earlier(machine).filter(|_| !machine.is_deleting()).unwrap_or(machine.spec.drain.clone());
    flags.over(machine.and_then(own).unwrap_or_default())
}

/// Returns the patch that gives the Machine the [`wanted`] settings, or `None` if the Machine already has them. The
/// patch also saves the settings from before the first removal, which a repeated run does not overwrite.
pub fn patch(flags: &DrainFlags, machine: &Machine) -> Option<Value> {
    let wanted = wanted(flags, Some(machine));
    (wanted != machine.spec.drain.clone().unwrap_or_default()).then(|| {
        let earlier = json!(earlier(machine).unwrap_or(machine.spec.drain.clone())).to_string();
        let drain = drain_flags::replacing_patch(&wanted);
        json!({"metadata": {"annotations": {names::DRAIN_BEFORE_REMOVAL: earlier}}, "spec": {"drain": drain}})
    })
}

/// Restores, on undo's copy of a Machine, the settings that the Machine had before any removal.
pub fn take_back(copy: &mut Machine) {
    if let Some(earlier) = earlier(copy) {
        copy.spec.drain = earlier;
    }
    copy.annotations_mut().remove(names::DRAIN_BEFORE_REMOVAL);
}
