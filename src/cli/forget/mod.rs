//! `decant forget` deletes decant's Machines without removing their nodes, and returns those nodes to service. With
//! `--all`, it clears the cluster for an uninstall.
//!
//! Deleting a NodeDrain starts its release: decant takes its cordon and other changes off the Node, and then removes
//! the NodeDrain's finalizer. If no controller is running, this command does the release itself. `decant undo` reuses
//! these steps.

mod foreign_hooks;
mod installed;
mod leftovers;
mod repairs;
mod rollouts;
mod takeover;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use serde_json::json;
use strum::VariantArray;
use tokio::time::timeout;

use crate::cluster::{DrainLookups, MachineLookups};

pub use self::leftovers::OtherDrains;
use decant_api::{AssistedDrain, Blocker, DeletionStage, Machine, NodeDrain, names};
use decant_core::{Custom, Result, text};
use decant_rules::{
    history::HistoryLimits,
    model::{MachineSystem, kinds},
    pods::blocker,
};
use decant_runtime::{Store, retrying};

use self::{leftovers::Leftovers, takeover::Takeover};
use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    liveness::ControllerLiveness,
    output, release, targets,
};
use crate::{
    cluster::{Cluster, Load, Records, undecodable},
    controllers::{
        adapters::ForeignDeletion,
        drain,
        machine::{self, MachineDeletion, Preservation, hooks, is_of_a_machine},
        requesters::{self, request},
        rollout::Rollout,
    },
};

/// How long the release may take. The Lease of a leader that has died has to expire first, and a pod that is being
/// surged may have to wait for its replacement.
const LONGEST_RELEASE: Duration = Duration::from_mins(2);

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Forget {
    /// The Machines to forget, by their own names or the names of their nodes
    #[arg(value_name = "MACHINE")]
    machines: Vec<String>,
    /// Prepare for an uninstall: delete every Machine, RepairPolicy, NodeRollout and NodeDrain, and remove decant's hook from Cluster
    /// API and OpenShift Machines. A node that was not drained for a Machine stays cordoned
    #[arg(long)]
    all: bool,
}

impl Forget {
    pub async fn run(self, connection: &Connection) -> Outcome {
        if self.all {
            return forget_all(connection).await;
        }
        let store: &Store<Machine> = &Load::Required.store(&connection.client, kinds::machines()).await?;
        let drains = &Load::Required.store(&connection.client, kinds::drains()).await?;
        let machines =
            named(store, &targets::plain_names(&self.machines, &["machine.decant.dev", "dmachine", "node"]))?;
        let mut leftovers = Leftovers::default();
        forget_machines(connection, store, drains, machines, &OtherDrains::Stay, &mut leftovers).await?;
        leftovers.into_outcome()
    }
}

/// Removes everything that can safely be removed, and fails if anything may be left. An uninstall relies on the exit
/// status, because a hook or a finalizer that outlives the controller blocks a deletion for ever.
async fn forget_all(connection: &Connection) -> Outcome {
    let (client, mut leftovers) = (&connection.client, Leftovers::default());
    // Hooks, repairs and rollouts are removed first, because the controller would otherwise make their NodeDrains again.
    for system in MachineSystem::VARIANTS.iter().copied() {
        match foreign_hooks::remove(connection, system).await {
            Ok(still_hooked) if still_hooked.is_empty() => continue,
            Ok(still_hooked) => leftovers.note_each(still_hooked),
            Err(failure) => leftovers.note_failure(
                &format!("the Machines of {system} may still have decant's hook, which blocks their deletion"),
                failure,
            ),
        }
        leftovers.spare_drains_of(&ForeignDeletion(system));
    }
    if let Err(failure) = repairs::delete_all(connection).await {
        leftovers.note_failure("RepairPolicies may be left, so their NodeDrains were not deleted", failure);
        leftovers.spare_drains_of(&crate::controllers::repair::Repair);
    }
    if let Err(failure) = rollouts::delete_all(connection).await {
        leftovers.note_failure("NodeRollouts may be left, so their NodeDrains were not deleted", failure);
        leftovers.spare_drains_of(&Rollout);
    } else if let Err(failure) = rollouts::clean_nodes(connection).await {
        leftovers.note_failure("Nodes may still have the annotations of rollouts", failure);
    }

    let store = &Store::<Machine>::new(client, kinds::machines()).optional();
    let machines = installed::list(client, store).await.unwrap_or_else(|error| {
        leftovers.note_failure("decant's Machines may be left, so their NodeDrains were not deleted", error.into());
        leftovers.spare_drains_of(&MachineDeletion);
        // A Machine also creates a NodeDrain when it preserves its node, and that NodeDrain has a requester of its own.
        leftovers.spare_drains_of(&Preservation);
        store.assume_empty();
        Vec::new()
    });
    let (drains, others) = (&Store::new(client, kinds::drains()).optional(), leftovers.drains_to_delete());
    if let Err(failure) = forget_machines(connection, store, drains, machines, &others, &mut leftovers).await {
        leftovers.note_failure("Machines or NodeDrains may be left", failure);
    }
    // Only the controller can finish or undo the surges that it has begun for another tool's drain.
    let assisted = Load::IfReadable.store::<AssistedDrain>(client, kinds::assisted_drains()).await?.all();
    leftovers.note_each(assisted.iter().map(|drain| {
        format!("another tool is draining node {}; let that drain end while the controller runs", drain.name())
    }));
    let unreadable = [undecodable::list(store), undecodable::list(drains)].concat().into_iter();
    leftovers.note_each(unreadable.map(|(kind, object)| format!("{kind} {} cannot be read; correct it", object.name)));
    leftovers.into_outcome()
}

/// Deletes the Machines without removing their nodes, and prints what became of each. A Machine whose infrastructure
/// may already have been deleted is left alone, and is noted in `leftovers`.
async fn forget_machines(
    connection: &Connection,
    store: &Store<Machine>,
    drains: &Store<NodeDrain>,
    machines: Vec<Arc<Machine>>,
    others: &OtherDrains,
    leftovers: &mut Leftovers,
) -> Outcome {
    let Dropped { kept, too_late, nodes } = drop_machines(connection, store, drains, machines, others).await?;
    leftovers.note_each(too_late.iter().map(|machine| {
        format!("Machine {} has begun to delete its infrastructure; let the controller finish", machine.name())
    }));
    for machine in &kept {
        let hooks = text::list(hooks::names(machine), 5);
        let lost = if hooks.is_empty() { hooks } else { format!(", and its hooks with it: {hooks}") };
        output::line(&format!("Machine {}: forgotten{lost}", machine.name()))?;
    }
    report_releases(connection, store, drains, &nodes).await
}

/// The result of [`drop_machines`].
pub struct Dropped {
    /// The Machines whose nodes stay in the cluster.
    pub kept: Vec<Arc<Machine>>,
    /// The Machines that were left alone, because their infrastructure may already have been deleted.
    pub too_late: Vec<Arc<Machine>>,
    /// The names of the nodes whose NodeDrains were deleted.
    pub nodes: BTreeSet<String>,
}

/// Deletes the Machines without removing their nodes, and returns those nodes to service. `others` says which other
/// NodeDrains are deleted too.
pub async fn drop_machines(
    connection: &Connection,
    store: &Store<Machine>,
    drains: &Store<NodeDrain>,
    machines: Vec<Arc<Machine>>,
    others: &OtherDrains,
) -> Outcome<Dropped> {
    let (mut kept, mut too_late) = (Vec::new(), Vec::new());
    for machine in machines {
        if keep_node(store, &machine).await? { kept.push(machine) } else { too_late.push(machine) }
    }
    // The controller does this too, but may not see the Machines again before they are gone. It has certainly seen a
    // Machine whose NodeDrain it has already released.
    let is_released = |machine: &Machine| {
        let node = machine.node_ref().map(|node| node.name.as_str());
        machine.stage() >= Some(DeletionStage::Draining) && node.is_some_and(|node| drains.of_node(node).is_empty())
    };
    let records = Records::new(&connection.client, HistoryLimits::default());
    if kept.iter().any(|machine| machine.stage().is_some()) && installed::list(&connection.client, drains).await.is_ok()
    {
        for machine in kept.iter().filter(|machine| !is_released(machine)) {
            machine::conclude_undone(drains, &records, machine).await;
        }
    }
    // The command takes decant's finalizer off the Machines only after their nodes are released, so that a run which
    // fails here still finds the Machines when it is repeated.
    let nodes = &release_drains(others, connection, drains, &kept, &too_late).await? | &nodes_being_drained(&kept);
    for machine in &kept {
        retrying(async || match store.latest(machine).filter(|machine| machine.has_finalizer()) {
            Some(machine) => store.remove_finalizer(&machine).await,
            None => Ok(()),
        })
        .await?;
    }
    Ok(Dropped { kept, too_late, nodes })
}

/// Returns the nodes of those `machines` whose deletion has reached the drain. They belong in the final report even if
/// the controller deletes their NodeDrains before the command has listed them.
pub fn nodes_being_drained(machines: &[Arc<Machine>]) -> BTreeSet<String> {
    let draining = machines.iter().filter(|machine| machine.stage() >= Some(DeletionStage::Draining));
    draining.filter_map(|machine| Some(machine.node_ref()?.name.clone())).collect()
}

/// Prints a line for each of the released `nodes`, which says whether the node is back in service.
pub async fn report_releases(
    connection: &Connection,
    machines: &Store<Machine>,
    drains: &Store<NodeDrain>,
    nodes: &BTreeSet<String>,
) -> Outcome {
    for node in nodes {
        let state = release::describe_node(&connection.client, drains, machines, node).await?.description;
        output::line(&format!("Node {node}: released; {state}"))?;
    }
    Ok(())
}

/// Deletes the NodeDrains of the `kept` Machines and those that `others` includes, and waits for their release. Returns
/// the names of the nodes that those NodeDrains were for. The NodeDrains of the `too_late` Machines always stay.
async fn release_drains(
    others: &OtherDrains,
    connection: &Connection,
    store: &Store<NodeDrain>,
    kept: &[Arc<Machine>],
    too_late: &[Arc<Machine>],
) -> Outcome<BTreeSet<String>> {
    let is_of = |machines: &[Arc<Machine>], drain: &NodeDrain| {
        machines.iter().any(|machine| request::id_of(drain) == Some(machine.id().as_str()))
    };
    let mut drains = installed::list(&connection.client, store).await?;
    drains.retain(|drain| is_of(kept, drain) || (others.includes(drain) && !is_of(too_late, drain)));
    for drain in &drains {
        retrying(async || {
            let Some(drain) = store.latest(drain) else { return Ok(()) };
            // Only a node that was drained for one of decant's Machines is uncordoned. Any other node stays cordoned,
            // because someone may still be working on it.
            if is_of_a_machine(&drain) {
                request::delete(store, &drain).await
            } else {
                request::delete_keeping_cordon(store, &drain).await
            }
        })
        .await?;
    }

    await_release(connection, store, &drains).await?;
    Ok(drains.iter().map(|drain| drain.spec.node_name.clone()).collect())
}

/// Waits for the controller to release the deleted `drains`. If no controller holds the leader's Lease, this command
/// takes the Lease and does the release itself.
async fn await_release(connection: &Connection, store: &Store<NodeDrain>, drains: &[Arc<NodeDrain>]) -> Outcome {
    // A NodeDrain has decant's finalizer until its changes to the Node have been undone.
    let lingering = || {
        let unreleased = drains.iter().filter(|drain| store.latest(drain).is_some_and(|drain| drain.has_finalizer()));
        unreleased.map(|drain| &drain.spec.node_name).collect::<BTreeSet<_>>()
    };
    if lingering().is_empty() {
        return Ok(());
    }
    let takeover = Takeover::new(connection).await;
    let mut waits_for = "see decant status".to_owned();
    let release = async {
        // While a controller renews the Lease, this command never gets it, and the controller does the release.
        let lease = tokio::select! {
            () = store.follow_during(store.until(|| lingering().is_empty())) => return Ok(()),
            lease = takeover.wait_for_lease() => lease,
            never = explain_the_wait(connection, &takeover) => match never {},
        };
        let release_each = async |leader: &Cluster| {
            for node in lingering() {
                let on_wait = |blockers: &[Blocker]| waits_for = blocker::summary(blockers);
                // When no controller is running, a forgotten Machine's node is uncordoned even if a
                // CustomResourceDefinition is being deleted.
                drain::release_unattended(leader, node, requesters::is_requester_done, is_of_a_machine, on_wait)
                    .await?;
            }
            leader.events.flush(&leader.client).await;
            Ok(())
        };
        takeover.run(lease, release_each).await
    };
    let released = timeout(LONGEST_RELEASE, release).await;
    if let Some(error) = takeover.obstacle.take() {
        waits_for = format!("no controller did the release, and the leader's Lease cannot be taken: {error}");
    }
    takeover.end().await;
    let nodes = text::list(lingering(), 5);
    // The first `?` is for the timeout, and the second is for an error of the release itself.
    Ok(released.map_err(|_| {
        Failure::NotDone(format!("the release of {nodes} has not finished, so run this again: {waits_for}"))
    })??)
}

/// After five seconds, tells the user if no controller is known to be running and an error keeps this command from
/// taking the Lease. This function never returns.
async fn explain_the_wait(connection: &Connection, takeover: &Takeover) -> std::convert::Infallible {
    tokio::time::sleep(Duration::from_secs(5)).await;
    if ControllerLiveness::check(connection).await != ControllerLiveness::Running
        && let Some(error) = takeover.obstacle.borrow().as_ref()
    {
        output::note(&format!("waiting for a controller, since the leader's Lease cannot be taken: {error}"));
    }
    std::future::pending().await
}

/// Finds a Machine by its own name, or by the name of the node that it is linked to.
pub fn find(store: &Store<Machine>, name: &str) -> Option<Arc<Machine>> {
    let is_linked = |machine: &Arc<Machine>| machine.node_ref().is_some_and(|node| node.name == name);
    store.get(name).or_else(|| store.naming(Some(name), None).into_iter().find(is_linked))
}

/// Returns the Machines that `names` stand for, each once. Fails if any name is unknown.
fn named(store: &Store<Machine>, names: &[String]) -> Outcome<Vec<Arc<Machine>>> {
    let find = |name: &String| find(store, name);
    targets::refuse_unknown("Machine", &names.iter().filter(|name| find(name).is_none()).cloned().collect::<Vec<_>>())?;
    let mut machines: Vec<_> = names.iter().filter_map(find).collect();
    machines.sort_by(|a, b| a.name().cmp(b.name()));
    machines.dedup_by(|a, b| a.name() == b.name());
    Ok(machines)
}

/// Annotates the Machine so that its deletion leaves the node in the cluster, and then deletes the Machine. Returns
/// false, and changes nothing, if the host's infrastructure may already have been deleted, which is the point of no
/// return. A Machine that is already gone counts as a success.
pub async fn keep_node(machines: &Store<Machine>, machine: &Machine) -> Result<bool> {
    retrying(async || {
        let Some(machine) = machines.latest(machine) else { return Ok(true) };
        if machine.is_past_undo() {
            return Ok(false);
        }
        // The patch carries the resourceVersion that was checked above, so the patch fails if the controller has passed
        // the point of no return in the meantime.
        machines.patch(&machine, json!({"metadata": {"annotations": {names::KEEP_NODE: "decant forget"}}})).await?;
        machines.delete(&machine).await.map(|()| true)
    })
    .await
}
