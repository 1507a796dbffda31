//! The first step of `decant undo`, which pauses a Machine that is being deleted. The controller does not advance the
//! deletion of a paused Machine, so the host is safe if any later step of the undo fails.

use decant_api::{Machine, names};
use decant_core::{Custom, Error};
use decant_runtime::{Store, retrying};
use kube::ResourceExt;
use serde_json::json;

/// decant's own spelling of the annotation that pauses a Machine.
const PAUSED: &str = names::PAUSED[0];

/// The result of trying to pause a deleted Machine.
pub enum PauseOutcome {
    /// The Machine is paused, either by this command or by an earlier annotation.
    Paused,
    /// The controller may already have deleted the host's infrastructure, or the Machine is gone.
    TooLate,
    /// The API server did not accept the pause, so the deletion may still be running.
    Failed(Error),
}

/// Pauses the Machine. If a user has paused it already, their annotation keeps its value.
pub async fn pause(machines: &Store<Machine>, machine: &Machine) -> PauseOutcome {
    let write = async || {
        let Some(machine) = machines.latest(machine).filter(|machine| !machine.is_past_undo()) else {
            return Ok(PauseOutcome::TooLate);
        };
        // The patch carries the resourceVersion that was checked above, so it fails if the controller has moved on.
        // An existing value is written again for the sake of that check.
        let value = machine.annotation(PAUSED).unwrap_or(names::PAUSED_BY_UNDO);
        machines.patch(&machine, json!({"metadata": {"annotations": {PAUSED: value}}})).await?;
        Ok(PauseOutcome::Paused)
    };
    retrying(write).await.unwrap_or_else(PauseOutcome::Failed)
}

/// Takes undo's own pause off the copy of a Machine, because the restored Machine is not meant to be paused.
pub fn remove_own_pause(copy: &mut Machine) {
    if copy.annotation(PAUSED) == Some(names::PAUSED_BY_UNDO) {
        copy.annotations_mut().remove(PAUSED);
    }
}
