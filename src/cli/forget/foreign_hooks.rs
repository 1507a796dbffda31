//! Taking decant's hook and its `skip-remediation` annotation off every Machine of the other systems, with or without a
//! controller.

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

/// How long a controller that its Lease does not show gets to put a hook back.
const WATCHED_FOR: Duration = Duration::from_secs(2);

/// Returns a sentence for each Machine that may still have the hook. A system that discovery does not show has no
/// Machines, but it is an error if the Machines of an installed system cannot be listed.
pub async fn remove(connection: &Connection, system: MachineSystem) -> Outcome<Vec<String>> {
    let Some(ManagementStores { machines, .. }) = &ManagementStores::discover(&connection.client, system).await? else {
        return Ok(Vec::new());
    };
    machines.relist().await?;
    let unreadable = undecodable::list(machines).into_iter().map(|(_, machine)| {
        format!(
            "{system} Machine {}/{} cannot be read, and may have a hook; correct it",
            machine.namespace, machine.name
        )
    });
    let (mut left, first) = (unreadable.collect::<Vec<_>>(), hooked(machines));
    let Some(any) = first.first() else { return Ok(left) };
    let is_serving = ControllerLiveness::of_shard(connection, system, any.shard()).await != ControllerLiveness::Absent;
    for machine in &first {
        // One that fails is tried again below, which reports it.
        if retrying(async || unhook(machines, machine, is_serving).await).await.is_ok() {
            let what = if machine.has_hook() { "hook" } else { names::SKIP_REMEDIATION };
            output::line(&format!("{system} Machine {}: {what} removed", machine.object_ref()))?;
        }
    }
    // The controller may be another shard's, or in another namespace.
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

/// OpenShift copies the hooks of a Machine that Cluster API manages.
fn hooked(machines: &Store<ForeignMachine>) -> Vec<Arc<ForeignMachine>> {
    machines
        .all()
        .into_iter()
        .filter(|own| own.needs_unhooking() && own.status.authority != Authority::ClusterAPI)
        .collect()
}

/// A controller that `is_serving` would put the hook back, unless the Machine says not to.
async fn unhook(machines: &Store<ForeignMachine>, machine: &ForeignMachine, is_serving: bool) -> Result<()> {
    let Some(machine) = machines.latest(machine) else { return Ok(()) };
    let Some(mut patch) = marks::unhook(&machine, Reason::Skipped) else { return Ok(()) };
    if is_serving {
        patch["metadata"]["annotations"][names::FORGOTTEN] =
            json!("by decant forget --all; remove this to have decant drain it again");
    }
    machines.patch(&machine, patch).await
}
