//! `decant remove` removes nodes permanently. It shows the plan, asks for confirmation, deletes the nodes' Machines,
//! and follows the deletions until they finish.
//!
//! A Machine is decant's object for one host, and a node that has no Machine is given one first. The controller does
//! the draining and removing, in response to the Machine's deletion.

mod cost;
mod follow;
mod host;
pub mod settings;

use std::sync::Arc;

use decant_api::{Duration, Machine, Purpose, names};
use decant_core::{Custom, text};
use decant_rules::{
    data_protection::DataLoss,
    model::{Node, kinds},
};
use decant_runtime::{Store, retrying};
use serde_json::{Value, json};
use tokio::time::timeout;

use self::host::Host;
use super::{
    adopt,
    connection::Connection,
    consent,
    drain_flags::DrainFlags,
    failure::{Failure, Outcome},
    flags,
    liveness::{self, ControllerLiveness},
    output,
    plan::Planner,
    prometheus_flags::PrometheusFlags,
    remedy,
    targets::{self, Targets},
    user,
};
use crate::cluster::Load;

/// How long the command waits for the controller to act on a Machine.
const LONGEST_ANSWER: std::time::Duration = std::time::Duration::from_secs(30);
const DATA_LOSS_NOTICE: &str = "Because of --allow-data-loss, any local volumes are lost with the nodes.";

#[derive(clap::Args)]
#[command(
    after_help = "Exit status 0 means that every node is gone. Ctrl-C stops the command, but not the removal, and running the command again follows the same removal. \
                        `decant undo` cancels a removal."
)]
#[expect(clippy::struct_excessive_bools, reason = "each is a command-line switch")]
pub struct Remove {
    #[command(flatten)]
    targets: Targets,
    /// Do not ask for confirmation. This flag is required when there is no terminal
    #[arg(long, short)]
    yes: bool,
    /// Remove the nodes even if local volumes are lost with them. This also applies to removals that are under way
    #[arg(long)]
    allow_data_loss: bool,
    /// Show the plan without changing anything
    #[arg(long)]
    dry_run: bool,
    /// Start the removals and exit, without waiting for the nodes to be gone
    #[arg(long)]
    no_wait: bool,
    /// How long to wait for the removals, which continue after this time [default: for ever]
    #[arg(long, value_parser = flags::duration, value_name = "DURATION", conflicts_with = "no_wait")]
    wait_timeout: Option<Duration>,
    #[command(flatten)]
    how: DrainFlags,
    #[command(flatten)]
    prometheus: PrometheusFlags,
}

impl Remove {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let (client, prometheus) = (&connection.client, self.prometheus.client()?);
        let machines: &Store<Machine> = &Load::Required.store(client, kinds::machines()).await?;
        let hosts = host::resolve(client, &self.targets, machines).await?;
        let nodes: Vec<_> = hosts.iter().filter_map(|host| host.node.clone()).collect();
        let data_loss = if self.allow_data_loss { DataLoss::Allowed } else { DataLoss::Refused };
        let starts_a_removal = hosts.iter().any(Host::needs_consent);
        let newly_allows_data_loss =
            self.allow_data_loss && hosts.iter().any(|host| host.data_loss() == DataLoss::Refused);
        let is_to_be_changed = |machine: &Arc<Machine>| settings::patch(&self.how, machine).is_some();
        let changes_a_removal =
            newly_allows_data_loss || hosts.iter().flat_map(|host| &host.machine).any(is_to_be_changed);
        if !nodes.is_empty() && (starts_a_removal || changes_a_removal) {
            let host_of = |node: &Node| hosts.iter().find(|host| host.name == node.name());
            let settings =
                |node: &Node| settings::wanted(&self.how, host_of(node).and_then(|host| host.machine.as_deref()));
            let data_loss_on = |node: &Node| match (data_loss, host_of(node)) {
                (DataLoss::Refused, Some(host)) => host.data_loss(),
                _ => data_loss,
            };
            let plan = Planner { purpose: Purpose::Removal, prometheus, settings: &settings, data_loss: &data_loss_on }
                .report(connection, &nodes)
                .await?;
            output::print(&(plan.render(Purpose::Removal) + "\n"))?;
        }
        output::print(&hosts.iter().map(Host::render).collect::<String>())?;
        if self.allow_data_loss {
            output::print(&output::paragraph(0, DATA_LOSS_NOTICE))?;
        }
        if self.dry_run {
            return Ok(());
        }
        // For a removal that is under way, the flags and the node's name are consent enough. A selector may also match
        // removals that someone else started, whose volumes the user has not seen.
        if starts_a_removal || (changes_a_removal && !self.targets.are_named()) {
            // Without a controller, a new Machine would get no finalizer, so deleting the Machine would leave its node
            // in place.
            if ControllerLiveness::check(connection).await == ControllerLiveness::Absent {
                return Err(Failure::NotDone(format!("{}; nothing was changed", liveness::absence(connection))));
            }
            self.ask(&hosts).await?;
        }
        // The prompt may have been open for a long time, and `start` compares the Machines with what the plan showed.
        machines.relist().await?;
        let remove = async {
            let deleted = start(connection, machines, &hosts, &self.how).await?;
            grant_permissions(machines, &deleted, data_loss).await?;
            let undo = remedy::undo(&deleted.iter().map(|machine| machine.name()).collect::<Vec<_>>().join(" "));
            output::print(&format!(
                "\n{}",
                output::remedy(0, "undo, until decant deletes the host or its Node", &undo)
            ))?;
            if self.no_wait {
                Ok(())
            } else {
                follow::to_their_end(connection, machines, deleted, self.wait_timeout).await
            }
        };
        // Machines are watched while `remove` runs, because its waits read only the local copies.
        machines.follow_during(remove).await
    }

    async fn ask(&self, hosts: &[Host]) -> Outcome {
        if self.yes {
            return Ok(());
        }
        let names = text::list(hosts.iter().map(|host| &host.name), 10);
        let mut consequence = format!("This removes {} for good: {names}.", text::count(hosts.len(), "node"));
        if self.allow_data_loss {
            consequence = format!("{consequence} {DATA_LOSS_NOTICE}");
        }
        consent::ask(&consequence).await
    }
}

/// Creates the missing Machines, applies the drain settings, and then deletes and returns the Machines. No Machine is
/// deleted until every Machine exists, is linked to its Node, and has been checked against what the plan showed.
async fn start(
    connection: &Connection,
    store: &Store<Machine>,
    hosts: &[Host],
    how: &DrainFlags,
) -> Outcome<Vec<Arc<Machine>>> {
    let changed = |host: &Host| {
        Failure::NotDone(format!("{} or its Machine has changed since the plan; run this again", host.name))
    };
    for host in hosts.iter().filter(|host| host.needs_consent()) {
        let node = targets::find_node(&connection.client, &host.name).await?;
        if !host.is_unchanged(node.as_deref(), store) {
            return Err(changed(host));
        }
    }
    let mut machines = Vec::new();
    for host in hosts {
        if let (None, Some(node)) = (&host.machine, &host.node) {
            adopt::create(store, &adopt::machine_for(node)).await?;
        }
        machines.push(host.machine.clone().or_else(|| store.get(&host.name)).ok_or_else(|| changed(host))?);
    }
    // A Machine is safe to delete once the controller has added decant's finalizer and recorded the Node in
    // `status.nodeRef`. An earlier deletion could let the Machine go without removing its node.
    let is_taken_up = |host: &Host, machine: &Machine| {
        let is_linked =
            host.node.as_ref().is_none_or(|node| machine.node_ref().is_some_and(|own| own.uid == node.meta.uid));
        machine.is_deleting() || (machine.has_finalizer() && is_linked)
    };
    let waiting = || {
        hosts.iter().zip(&machines).find(|(host, own)| store.latest(own).is_some_and(|own| !is_taken_up(host, &own)))
    };
    let _ = timeout(LONGEST_ANSWER, store.until(|| waiting().is_none())).await;
    if let Some((host, machine)) = waiting() {
        let (machine, node) = (machine.name(), &host.name);
        return Err(Failure::NotDone(format!(
            "the controller has not linked Machine {machine} to {node}, so no Machine was deleted; see decant status {machine}"
        )));
    }

    for machine in &machines {
        let write = async || match store.latest(machine).and_then(|own| Some((settings::patch(how, &own)?, own))) {
            Some((patch, machine)) => store.patch(&machine, patch).await,
            None => Ok(()),
        };
        retrying(write).await?;
    }
    let user = user::name(&connection.client).await;
    for (_, machine) in hosts.iter().zip(&machines).filter(|(host, _)| host.needs_consent()) {
        annotate(store, machine, &json!({names::USER: user})).await?;
        // This deletion starts the removal. decant's finalizer keeps the Machine until the controller has finished.
        store.delete(machine).await?;
    }
    Ok(machines)
}

/// Removes the hook `confirm` from the deleted Machines, and allows the loss of their data if the user asked for that.
///
/// An undo restores the annotations that the controller recorded in `status.atDeletion`. Each Machine is therefore
/// changed only after the controller has made that record, so that an undo takes these permissions back.
async fn grant_permissions(store: &Store<Machine>, deleted: &[Arc<Machine>], data_loss: DataLoss) -> Outcome {
    for machine in deleted {
        let mut annotations = json!({});
        if machine.is_annotated(&[names::CONFIRM_HOOK]) {
            annotations[names::CONFIRM_HOOK] = Value::Null;
        }
        if data_loss == DataLoss::Allowed {
            annotations[names::ALLOW_DATA_LOSS] = json!("true");
        }
        if annotations == json!({}) {
            continue;
        }
        // The controller writes `status.atDeletion` together with the first stage of the deletion.
        let is_noted = store.until(|| store.latest(machine).is_none_or(|own| own.stage().is_some()));
        timeout(LONGEST_ANSWER, is_noted).await.map_err(|_| {
            Failure::NotDone(format!(
                "the controller has not taken up the deleted Machine {}, so its removal may still wait for the hook \
                 confirm or for its local volumes; run this again",
                machine.name()
            ))
        })?;
        annotate(store, machine, &annotations).await?;
    }
    Ok(())
}

async fn annotate(store: &Store<Machine>, machine: &Machine, annotations: &Value) -> Outcome {
    let write = async || match store.latest(machine) {
        Some(machine) => store.patch(&machine, json!({"metadata": {"annotations": annotations}})).await,
        None => Ok(()),
    };
    Ok(retrying(write).await?)
}
