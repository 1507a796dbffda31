//! The step of `decant forget --all` that removes decant's pre-drain hook and its `skip-remediation` annotation from
//! every Machine of Cluster API or OpenShift. The step works whether or not decant's controller is running.

use std::{sync::Arc, time::Duration};

use decant_api::{Reason, names};
use decant_core::{Cached, Result, text};
use decant_rules::model::{Authority, ForeignMachine, MachineSystem};
use decant_runtime::{Store, retrying};
use serde_json::json;
use tokio::time::timeout;

use crate::{
    cli::{connection::Connection, failure::Outcome, liveness::ControllerLiveness, output},
    cluster::undecodable,
    controllers::adapters::{ManagementStores, marks},
};

/// When no Lease shows a running controller, how long to watch in case a controller puts a hook back nevertheless.
const WATCHED_FOR: Duration = Duration::from_secs(2);

/// Removes decant's hook from the Machines of `system`, and returns a message for each Machine that may still have the
/// hook. A system that API discovery does not show has no Machines, but it is an error if the Machines of an installed
/// system cannot be listed.
pub async fn remove(connection: &Connection, system: MachineSystem) -> Outcome<Vec<String>> {
    let Some(ManagementStores { machines, .. }) = &ManagementStores::discover(&connection.client, system).await? else {
        return Ok(Vec::new());
    };
    machines.relist().await?;
    let unreadable = undecodable::list(machines).into_iter().map(|(_, machine)| {
        format!(
            "{system} Machine {}/{} cannot be read, and may have decant's hook; correct the Machine",
            machine.namespace, machine.name
        )
    });
    let (mut left, first) = (unreadable.collect::<Vec<_>>(), hooked(machines));
    let Some(any) = first.first() else { return Ok(left) };
    // Only the Lease for the first Machine is checked, and a Lease that cannot be read counts as a running controller.
    let is_serving = ControllerLiveness::of_shard(connection, system, any.shard()).await != ControllerLiveness::Absent;
    for machine in &first {
        // A Machine that cannot be patched here is tried again below, and the error is reported there.
        if retrying(async || unhook(machines, machine, is_serving).await).await.is_ok() {
            let what = if machine.has_hook() { "hook" } else { names::SKIP_REMEDIATION };
            output::line(&format!("{system} Machine {}: {what} removed", machine.object_ref()))?;
        }
    }
    // The Lease check misses a controller that serves another shard (another value of the label `decant.dev/serve`) or
    // runs in another namespace, so wait to see whether a hook comes back.
    if !is_serving {
        let _ = timeout(WATCHED_FOR, machines.follow()).await;
    }
    machines.relist().await?;
    for machine in hooked(machines) {
        if let Err(error) = retrying(async || unhook(machines, &machine, true).await).await {
            left.push(format!(
                "{system} Machine {} keeps its hook: {}",
                machine.object_ref(),
                text::shorten(&error.to_string(), 300)
            ));
        }
    }
    Ok(left)
}

/// Returns the Machines that still have decant's hook or annotation. An OpenShift Machine that Cluster API manages is
/// left out, because OpenShift copies its hooks from the Cluster API Machine.
fn hooked(machines: &Store<ForeignMachine>) -> Vec<Arc<ForeignMachine>> {
    machines
        .all()
        .into_iter()
        .filter(|own| own.needs_unhooking() && own.status.authority != Authority::ClusterAPI)
        .collect()
}

/// Removes the hook from one Machine. `is_serving` means that a controller may be running and would put the hook back,
/// so the Machine is also annotated as forgotten, which tells the controller to leave it alone.
async fn unhook(machines: &Store<ForeignMachine>, machine: &ForeignMachine, is_serving: bool) -> Result<()> {
    let Some(machine) = machines.latest(machine) else { return Ok(()) };
    // On a Machine that is being deleted, the patch also records `Skipped` as the result, unless the drain has ended.
    let Some(mut patch) = marks::unhook(&machine, Reason::Skipped) else { return Ok(()) };
    if is_serving {
        patch["metadata"]["annotations"][names::FORGOTTEN] =
            json!("by decant forget --all; remove this to have decant drain it again");
    }
    machines.patch(&machine, patch).await
}
