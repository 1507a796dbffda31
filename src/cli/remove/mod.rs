//! `decant remove`: show what removing nodes would do, ask, delete their Machines, and follow those to their end.

mod follow;
mod host;

use std::sync::Arc;

use serde_json::json;
use tokio::time::timeout;

use self::host::Host;
use super::{
    adopt,
    connection::Connection,
    consent,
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
use crate::{
    api::{Duration, Machine, Purpose, names},
    cluster::Load,
    model::{Node, kinds},
    runtime::{Custom, Store, retrying},
    text,
};

/// How long the controller may take to answer for a Machine.
const LONGEST_ANSWER: std::time::Duration = std::time::Duration::from_secs(30);

#[derive(clap::Args)]
#[command(
    after_help = "Exit status 0 means that every node is gone. Ctrl-C detaches, and run again it follows the same removal. \
                        `decant undo` cancels it."
)]
pub struct Remove {
    #[command(flatten)]
    targets: Targets,
    /// Do not ask. This is needed where there is no terminal
    #[arg(long, short)]
    yes: bool,
    /// Show the plan, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Start the removals and return. The nodes are not yet gone
    #[arg(long)]
    no_wait: bool,
    /// How long to follow them. They go on after that [default: for ever]
    #[arg(long, value_parser = flags::duration, value_name = "DURATION", conflicts_with = "no_wait")]
    wait_timeout: Option<Duration>,
    #[command(flatten)]
    prometheus: PrometheusFlags,
}

impl Remove {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let (client, prometheus) = (&connection.client, self.prometheus.client()?);
        let machines: &Store<Machine> = &Load::Required.store(client, kinds::machines()).await?;
        let hosts = host::resolve(client, &self.targets, machines).await?;
        let nodes: Vec<_> = hosts.iter().filter_map(|host| host.node.clone()).collect();
        if !nodes.is_empty() && hosts.iter().any(Host::needs_consent) {
            let default_action = |node: &Node| {
                hosts.iter().find(|host| host.name == node.name()).map(Host::default_action).unwrap_or_default()
            };
            let plan = Planner { purpose: Purpose::Removal, prometheus, default_action: &default_action }
                .report(connection, &nodes)
                .await?;
            output::print(&(plan.render(connection, Purpose::Removal).await + "\n"))?;
        }
        output::print(&hosts.iter().map(Host::render).collect::<String>())?;
        if self.dry_run {
            return Ok(());
        }
        if hosts.iter().any(Host::needs_consent) {
            // A Machine that no controller has taken up would be deleted, and its node would stay.
            if ControllerLiveness::check(connection).await == ControllerLiveness::Absent {
                return Err(Failure::NotDone(format!("{}; nothing was changed", liveness::absence(connection))));
            }
            self.ask(&hosts).await?;
        }
        machines.relist().await?;
        let remove = async {
            let deleted = start(connection, machines, &hosts).await?;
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
        machines.follow_during(remove).await
    }

    async fn ask(&self, hosts: &[Host]) -> Outcome {
        if self.yes {
            return Ok(());
        }
        let names = text::list(hosts.iter().map(|host| &host.name), 10);
        consent::ask(&format!("This removes {} for good: {names}.", text::count(hosts.len(), "node"))).await
    }
}

/// Deletes no Machine before every one is there, linked, and as it was shown.
async fn start(connection: &Connection, store: &Store<Machine>, hosts: &[Host]) -> Outcome<Vec<Arc<Machine>>> {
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
            store.create(node.name(), &adopt::machine_for(node)).await?;
        }
        machines.push(host.machine.clone().or_else(|| store.get(&host.name)).ok_or_else(|| changed(host))?);
    }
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
            "the controller has not linked Machine {machine} to {node}, so none was deleted; see decant status {machine}"
        )));
    }

    let user = user::name(&connection.client).await;
    let annotate = async |machine: &Machine, annotations: serde_json::Value| {
        retrying(async || match store.latest(machine) {
            Some(machine) => store.patch(&machine, json!({"metadata": {"annotations": annotations}})).await,
            None => Ok(()),
        })
        .await
    };
    for (_, machine) in hosts.iter().zip(&machines).filter(|(host, _)| host.needs_consent()) {
        annotate(machine, json!({names::USER: user})).await?;
        store.delete(machine).await?;
    }
    for machine in machines.iter().filter(|machine| machine.is_annotated(&[names::CONFIRM_HOOK])) {
        // The controller first notes the hooks, for an undo to put back.
        let is_noted = store.until(|| store.latest(machine).is_none_or(|own| own.stage().is_some()));
        let late = || {
            format!(
                "the controller has not taken up Machine {}, so its hook confirm still holds it; run this again",
                machine.name()
            )
        };
        timeout(LONGEST_ANSWER, is_noted).await.map_err(|_| Failure::NotDone(late()))?;
        annotate(machine, json!({names::CONFIRM_HOOK: null})).await?;
    }
    Ok(machines)
}
