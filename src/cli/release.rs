//! `decant release` deletes the NodeDrains that `decant drain` created, and waits for the controller to restore their
//! nodes. A node can have other NodeDrains that keep it out of service, so the command ends by reporting the state of
//! each node.

use decant_api::{CordonKind, Duration, Machine, NodeDrain};
use decant_core::{Custom, text};
use decant_rules::model::{Node, kinds};
use decant_runtime::{Client, Store};

use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    flags,
    liveness::{self, ControllerLiveness},
    output, remedy,
    targets::{self, Targets},
    via::{Verb, Via},
};
use crate::{
    cluster::{DrainLookups, Load, MachineLookups},
    controllers::{
        drain,
        machine::MachineDeletion,
        requesters::{
            self, Requester,
            command::{DEFAULT_HOLD, DrainCommand},
            request,
        },
    },
};

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    targets: Targets,
    /// The name of the request to release, as given to `decant drain --name`
    #[arg(long, default_value = DEFAULT_HOLD, value_parser = flags::dns_label)]
    name: String,
    /// How long to wait for the nodes to be restored
    #[arg(long, default_value = "5m", value_parser = flags::duration, value_name = "DURATION")]
    wait_timeout: Duration,
    #[command(flatten)]
    via: Via,
}

impl Release {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let client = &connection.client;
        let (nodes, absent) = self.targets.look_up(client).await?;
        if self.via.is_asked_for() {
            targets::refuse_unknown("node", &absent)?;
        }
        // With `--via`, this call does the whole release through Node annotations. Without the flag it does nothing.
        if let Some(outcome) = self.via.ask(connection, &nodes, Verb::Uncordon, Some(self.wait_timeout)).await {
            return outcome;
        }
        let drains = Load::Required.store::<NodeDrain>(client, kinds::drains()).await?;
        // The command deletes only the NodeDrains that `decant drain` created with the same `--name`.
        let is_own = |drain: &NodeDrain| DrainCommand.owns(drain) && request::id_of(drain) == Some(&self.name);
        let holds = |node: &str| drains.of_node(node).into_iter().filter(|drain| is_own(drain));
        // A NodeDrain may have outlived its Node, and can still be released.
        let (gone, unknown): (Vec<_>, Vec<_>) = absent.into_iter().partition(|name| holds(name).next().is_some());
        targets::refuse_unknown("node", &unknown)?;

        let names: Vec<_> = nodes.iter().map(|node| node.name().to_owned()).chain(gone).collect();
        let released: Vec<_> = names.iter().flat_map(|name| holds(name)).collect();
        for drain in &released {
            request::delete(&drains, drain).await?;
        }
        // The controller removes decant's finalizer from a deleted NodeDrain once it has undone the changes to the
        // Node.
        let lingering = || released.iter().filter(|old| drains.latest(old).is_some_and(|drain| drain.has_finalizer()));
        if lingering().next().is_some() && ControllerLiveness::check(connection).await == ControllerLiveness::Absent {
            return Err(Failure::NotDone(format!(
                "{}; the nodes are restored once a controller starts",
                liveness::absence(connection)
            )));
        }
        // `until` reads only the local copies of the NodeDrains, so `follow_during` runs a watch for as long as the
        // wait lasts.
        let restored = tokio::time::timeout(self.wait_timeout.std(), drains.until(|| lingering().next().is_none()));
        drains.follow_during(restored).await.map_err(|_| {
            let nodes = text::list(lingering().map(|drain| &drain.spec.node_name), 5);
            Failure::NotDone(format!(
                "{nodes} not restored after {}, and the release goes on; see decant status",
                self.wait_timeout
            ))
        })?;
        // Machines are read only to mention a deletion in the output, so a missing permission is not an error.
        let machines = Load::IfReadable.store(client, kinds::machines()).await?;
        let mut held_by_others = Vec::new();
        for name in &names {
            let is_released = released.iter().any(|drain| drain.spec.node_name == *name);
            let what = if is_released {
                "released".to_owned()
            } else {
                format!("decant drain made no request named {}", self.name)
            };
            let NodeAfterRelease { description, is_out_of_service } =
                describe_node(client, &drains, &machines, name).await?;
            output::line(&format!("{name}: {what}; {description}"))?;
            if !is_released && is_out_of_service {
                held_by_others.push(name);
            }
        }
        if held_by_others.is_empty() {
            return Ok(());
        }
        Err(Failure::NotDone(format!(
            "nothing was released from {}, which another request keeps out of service",
            text::list(held_by_others, 5)
        )))
    }
}

pub struct NodeAfterRelease {
    /// Who else keeps the node out of service, or else the state of the node.
    pub description: String,
    /// Whether the node has a NodeDrain that is not being deleted.
    pub is_out_of_service: bool,
}

/// Describes the node `name` after a release, with the command that would return the node to service where there is
/// such a command.
pub async fn describe_node(
    client: &Client,
    drains: &Store<NodeDrain>,
    machines: &Store<Machine>,
    name: &str,
) -> Outcome<NodeAfterRelease> {
    let Some(node) = client.get::<Node>(&kinds::nodes(), name).await? else {
        return Ok(NodeAfterRelease { description: "the node is gone".to_owned(), is_out_of_service: false });
    };
    let machines = machines.naming(Some(name), None);
    // Once a Machine may have lost its infrastructure, `decant undo` fails, so it is not offered for that NodeDrain.
    let is_final = machines.iter().any(|machine| machine.is_deleting() && machine.is_past_undo());
    let mut others = drains.of_node(name);
    // A NodeDrain with another Node UID was for an earlier Node of the same name, and does not affect this Node.
    others.retain(|drain| !drain.is_deleting() && drain.node_uid().is_none_or(|uid| *uid == node.meta.uid));
    if !others.is_empty() {
        let requests = others.iter().map(|drain| {
            let cancel = remedy::cancel(drain).filter(|_| !is_final || !MachineDeletion.owns(drain));
            requesters::describe(drain)
                + &cancel.map(|command| format!(" (to cancel that request: {command})")).unwrap_or_default()
        });
        return Ok(NodeAfterRelease {
            description: format!("still kept out of service by {}", text::list(requests, 5)),
            is_out_of_service: true,
        });
    }
    let cordons = [CordonKind::Unschedulable, CordonKind::Taint].into_iter().filter(|kind| node.has_cordon(*kind));
    let commands: Vec<_> = cordons.map(|kind| remedy::for_this_cluster(&drain::how_to_lift(kind, name))).collect();
    // A deleted Machine without decant's finalizer is ignored, because the controller will not remove its node.
    let description = match machines.iter().find(|machine| machine.is_deleting() && machine.has_finalizer()) {
        Some(machine) => {
            let undo = remedy::undo_if_possible(machine).map(|command| format!(" (to undo that: {command})"));
            format!("Machine {} is being deleted{}", machine.name(), undo.unwrap_or_default())
        }
        None if !commands.is_empty() => format!("still cordoned; to lift that: {}", commands.join(" && ")),
        None if !node.is_ready() => "uncordoned, but not Ready".to_owned(),
        None => "in service".to_owned(),
    };
    Ok(NodeAfterRelease { description, is_out_of_service: false })
}
