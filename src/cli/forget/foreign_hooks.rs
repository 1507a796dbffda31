//! Taking decant's hook off every Machine of the other systems, with or without a controller.

use std::collections::BTreeSet;

use serde_json::json;
use strum::VariantArray;

use crate::{
    api::{Reason, names},
    cli::{connection::Connection, failure::Outcome, liveness::ControllerLiveness, output},
    cluster::undecodable,
    model::{Authority, ForeignMachine, MachineSystem},
    requesters::foreign::{ManagementStores, marks},
    runtime::{Cached, Result, Store, retrying},
    text,
};

/// Returns what it has had to leave, and what to do about that.
pub async fn remove(connection: &Connection) -> Outcome<Vec<String>> {
    let mut left = Vec::new();
    for system in MachineSystem::VARIANTS {
        let Some(stores) = ManagementStores::discover(&connection.client, *system).await? else { continue };
        let mut machines = match stores.machines.relist().await {
            Err(error) if error.is_missing_right() => {
                output::note(&format!(
                    "warning: if decant has served the Machines of {system}, its hooks are still on them: {error}"
                ));
                continue;
            }
            listed => listed?,
        };
        // OpenShift copies such a Machine's hooks from Cluster API's.
        machines.retain(|machine| machine.has_hook() && machine.status.authority != Authority::ClusterAPI);
        for shard in machines.iter().map(|machine| machine.shard()).collect::<BTreeSet<_>>() {
            let is_served =
                ControllerLiveness::of_shard(connection, *system, shard).await != ControllerLiveness::Absent;
            for machine in machines.iter().filter(|machine| machine.shard() == shard) {
                match retrying(async || unhook(&stores.machines, machine, is_served).await).await {
                    Ok(()) => output::line(&format!("{system} Machine {}: hook removed", machine.object_ref()))?,
                    Err(error) => left.push(format!(
                        "{system} Machine {} keeps its hook: {}",
                        machine.object_ref(),
                        text::shorten(&error.to_string(), 300)
                    )),
                }
            }
        }
        left.extend(undecodable::list(&stores.machines).into_iter().map(|(_, machine)| {
            format!(
                "{system} Machine {}/{} cannot be read, and may have a hook; correct it",
                machine.namespace, machine.name
            )
        }));
    }
    Ok(left)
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
