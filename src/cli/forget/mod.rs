//! `decant forget`: drop Machines and return their nodes to service, with or without a controller.

mod takeover;

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use kube::ResourceExt;
use serde_json::json;
use tokio::time::timeout;

use self::takeover::Takeover;
use super::{
    Connection,
    attendance::Attendance,
    failure::{Failure, Outcome},
    output, release, targets,
};
use crate::{
    api::{Machine, NodeDrain, names},
    cluster::{Caches, Custom, Result, Store, retrying},
    drain,
    machine::hooks,
    pods::blocker,
    request::{self, Requester},
    text,
};

/// How long the release may take. A dead leader's Lease has to run out, and a surged pod may wait for its replacement.
const PATIENCE: Duration = Duration::from_mins(2);

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Forget {
    /// The Machines, by their own names or their nodes'
    #[arg(value_name = "MACHINE")]
    machines: Vec<String>,
    /// Every Machine, and every other NodeDrain too, whose cordons are kept. This is the way to uninstall
    #[arg(long)]
    all: bool,
}

impl Forget {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let caches = connection.caches()?;
        // Part of an uninstall may have happened already.
        for listed in [caches.machines.relist().await.map(drop), caches.drains.relist().await.map(drop)] {
            listed.or_else(|error| if self.all && error.is_unknown_kind() { Ok(()) } else { Err(error) })?;
        }
        let mut machines = caches.machines.all();
        if !self.all {
            machines =
                named(&caches, &targets::plain_names(&self.machines, &["machine.decant.dev", "dmachine", "node"]))?;
        }

        let (mut kept, mut too_late) = (Vec::new(), Vec::new());
        for machine in machines {
            if retrying(async || let_go(&caches.machines, &machine).await).await? {
                kept.push(machine);
            } else {
                too_late.push(machine);
            }
        }
        let nodes = self.release_drains(&caches, &kept, &too_late).await?;
        for machine in &kept {
            retrying(async || match current(&caches.machines, machine).filter(|machine| machine.has_finalizer()) {
                Some(machine) => caches.machines.remove_finalizer(&machine).await,
                None => Ok(()),
            })
            .await?;
            let hooks = text::list(hooks::names(machine), 5);
            let lost = if hooks.is_empty() { hooks } else { format!(", and its hooks with it: {hooks}") };
            output::line(&format!("Machine {}: forgotten{lost}", machine.name()))?;
        }
        for node in &nodes {
            output::line(&format!("Node {node}: released; {}", release::standing(&caches, node).await?))?;
        }
        let unreadable = caches
            .undecodable()
            .into_iter()
            .filter(|_| self.all)
            .map(|(kind, object)| format!("{kind} {} cannot be read; correct it", object.name));
        let ending = too_late
            .iter()
            .map(|machine| format!("Machine {} has begun to end its host; let the controller finish", machine.name()));
        let left: Vec<_> = ending.chain(unreadable).collect();
        if left.is_empty() { Ok(()) } else { Err(Failure::NotDone(text::list(left, 5))) }
    }

    /// Returns the nodes that they were on.
    async fn release_drains(
        &self,
        caches: &Caches,
        kept: &[Arc<Machine>],
        too_late: &[Arc<Machine>],
    ) -> Outcome<BTreeSet<String>> {
        let is_of = |machines: &[Arc<Machine>], drain: &NodeDrain| {
            machines.iter().any(|machine| request::id_of(drain) == Some(machine.id().as_str()))
        };
        let mut drains = if caches.drains.is_loaded() { caches.drains.relist().await? } else { Vec::new() };
        drains.retain(|drain| is_of(kept, drain) || (self.all && !is_of(too_late, drain)));
        for drain in &drains {
            retrying(async || {
                let Some(drain) = current(&caches.drains, drain) else { return Ok(()) };
                if !Requester::of(&drain).is_some_and(Requester::is_a_machine) && !drain.is_deleting() {
                    caches.drains.patch(&drain, json!({"metadata": {"annotations": {names::KEEP_CORDON: ""}}})).await?;
                }
                request::release(&caches.drains, &drain).await
            })
            .await?;
        }

        await_release(caches, &drains).await?;
        Ok(drains.iter().map(|drain| drain.spec.node_name.clone()).collect())
    }
}

/// Leaves the release of deleted `drains` to the controller, or does it in its place if none has the Lease.
async fn await_release(caches: &Caches, drains: &[Arc<NodeDrain>]) -> Outcome {
    let lingering = || {
        let unreleased =
            drains.iter().filter(|drain| current(&caches.drains, drain).is_some_and(|drain| drain.has_finalizer()));
        unreleased.map(|drain| &drain.spec.node_name).collect::<BTreeSet<_>>()
    };
    if lingering().is_empty() {
        return Ok(());
    }
    let takeover = Takeover::new(caches).await;
    let mut waits_for = "see decant status".to_owned();
    let release = async {
        let turn = tokio::select! {
            () = caches.drains.follow_during(caches.drains.until(|| lingering().is_empty())) => return Ok(()),
            turn = takeover.await_turn() => turn,
            never = explain_the_wait(caches, &takeover) => match never {},
        };
        let release_each = async |leader: &Caches| {
            leader.drains.relist().await?;
            for node in lingering() {
                drain::release_unattended(leader, node, |blockers| waits_for = blocker::summary(blockers)).await?;
            }
            leader.events.flush().await;
            Ok(())
        };
        takeover.run(turn, release_each).await
    };
    let released = timeout(PATIENCE, release).await;
    if let Some(error) = takeover.obstacle.take() {
        waits_for = format!("no controller did it, and the leader's Lease cannot be taken: {error}");
    }
    takeover.end().await;
    let nodes = text::list(lingering(), 5);
    Ok(released.map_err(|_| {
        Failure::NotDone(format!("the release of {nodes} has not finished, so run this again: {waits_for}"))
    })??)
}

/// With a controller, or without one but with its rights, there is little to wait for. This speaks up otherwise.
async fn explain_the_wait(caches: &Caches, takeover: &Takeover) -> std::convert::Infallible {
    tokio::time::sleep(Duration::from_secs(5)).await;
    if Attendance::check(caches).await != Attendance::Running
        && let Some(error) = takeover.obstacle.borrow().as_ref()
    {
        output::note(&format!("waiting for a controller, since the leader's Lease cannot be taken: {error}"));
    }
    std::future::pending().await
}

fn named(caches: &Caches, names: &[String]) -> Outcome<Vec<Arc<Machine>>> {
    let find = |name: &String| {
        let is_linked = |machine: &Arc<Machine>| machine.node_ref().is_some_and(|node| node.name == *name);
        caches.machines.get(name).or_else(|| caches.machines_naming(Some(name), None).into_iter().find(is_linked))
    };
    targets::refuse_unknown("Machine", &names.iter().filter(|name| find(name).is_none()).cloned().collect::<Vec<_>>())?;
    let mut machines: Vec<_> = names.iter().filter_map(find).collect();
    machines.sort_by(|a, b| a.name().cmp(b.name()));
    machines.dedup_by(|a, b| a.name() == b.name());
    Ok(machines)
}

fn current<T: Custom>(store: &Store<T>, object: &Arc<T>) -> Option<Arc<T>> {
    store.get(object.name()).filter(|current| current.uid() == object.uid())
}

/// Marks the Machine as one to keep the node of, then deletes it. `false` if it is too late for that.
async fn let_go(machines: &Store<Machine>, machine: &Arc<Machine>) -> Result<bool> {
    let Some(machine) = current(machines, machine) else { return Ok(true) };
    if machine.is_past_undo() {
        return Ok(false);
    }
    // The patch carries a resourceVersion, so the controller cannot pass the point of no return unseen.
    machines.patch(&machine, json!({"metadata": {"annotations": {names::KEEP_NODE: "decant forget"}}})).await?;
    machines.delete(&machine).await.map(|()| true)
}
