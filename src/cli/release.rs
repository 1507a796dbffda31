//! `decant release`: end the holds that `decant drain` made.

use std::sync::Arc;

use kube::ResourceExt;

use super::{
    Connection,
    attendance::{self, Attendance},
    failure::{Failure, Outcome},
    flags, output, remedy,
    targets::{self, Targets},
    via::{Verb, Via},
};
use crate::{
    api::{CordonKind, Duration, NodeDrain},
    cluster::{Caches, Custom},
    drain,
    request::{self, Requester},
    text,
};

#[derive(clap::Args)]
pub struct Release {
    #[command(flatten)]
    targets: Targets,
    /// Whose hold to release, as given to `drain`
    #[arg(long, default_value = flags::DEFAULT_HOLD, value_parser = flags::dns_label)]
    name: String,
    /// How long to wait for the nodes to be restored
    #[arg(long, default_value = "5m", value_parser = flags::duration, value_name = "DURATION")]
    wait_timeout: Duration,
    #[command(flatten)]
    via: Via,
}

impl Release {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let caches = connection.caches()?;
        let (nodes, absent) = self.targets.look_up(&caches).await?;
        if self.via.is_asked_for() {
            targets::refuse_unknown("node", &absent)?;
        }
        if let Some(outcome) = self.via.ask(&caches, &nodes, Verb::Uncordon, Some(self.wait_timeout)).await {
            return outcome;
        }
        caches.drains.relist().await?;
        let is_own = |drain: &NodeDrain| {
            Requester::of(drain) == Some(Requester::Cli) && request::id_of(drain) == Some(&self.name)
        };
        let holds = |node: &str| caches.drains_of(node).into_iter().filter(|drain| is_own(drain));
        // A hold may have outlived its Node.
        let (gone, unknown): (Vec<_>, Vec<_>) = absent.into_iter().partition(|name| holds(name).next().is_some());
        targets::refuse_unknown("node", &unknown)?;

        let names: Vec<_> = nodes.iter().map(|node| node.name().to_owned()).chain(gone).collect();
        let released: Vec<_> = names.iter().flat_map(|name| holds(name)).collect();
        for drain in &released {
            request::release(&caches.drains, drain).await?;
        }
        let lingering = || {
            released.iter().filter(|old| {
                caches.drains.get(old.name()).is_some_and(|drain| drain.uid() == old.uid() && drain.has_finalizer())
            })
        };
        if lingering().next().is_some() && Attendance::check(&caches).await == Attendance::Absent {
            return Err(Failure::NotDone(format!(
                "{}; the nodes are restored once one is",
                attendance::absence(&caches)
            )));
        }
        let restored =
            tokio::time::timeout(self.wait_timeout.std(), caches.drains.until(|| lingering().next().is_none()));
        caches.drains.follow_during(restored).await.map_err(|_| {
            let nodes = text::list(lingering().map(|drain| &drain.spec.node_name), 5);
            Failure::NotDone(format!(
                "{nodes} not restored after {}, and the release goes on; see decant status",
                self.wait_timeout
            ))
        })?;
        // Only to mention a deletion, so a missing right costs nothing else.
        let _ = caches.machines.relist().await;
        let mut held_by_others = Vec::new();
        for name in &names {
            let is_released = released.iter().any(|drain| drain.spec.node_name == *name);
            let what = if is_released {
                "released".to_owned()
            } else {
                format!("decant drain made no hold named {}", self.name)
            };
            output::line(&format!("{name}: {what}; {}", standing(&caches, name).await?))?;
            if !is_released && !holders(&caches, name).is_empty() {
                held_by_others.push(name);
            }
        }
        if held_by_others.is_empty() {
            return Ok(());
        }
        Err(Failure::NotDone(format!(
            "nothing was released from {}, which another request holds",
            text::list(held_by_others, 5)
        )))
    }
}

fn holders(caches: &Caches, name: &str) -> Vec<Arc<NodeDrain>> {
    let Some(node) = caches.nodes.get(name) else { return Vec::new() };
    let mut drains = caches.drains_of(name);
    drains.retain(|drain| !drain.is_deleting() && drain.node_uid().is_none_or(|uid| *uid == node.meta.uid));
    drains
}

/// Who else holds the node, or whether it is in service.
pub async fn standing(caches: &Caches, name: &str) -> Outcome<String> {
    let Some(node) = caches.nodes.refresh(name).await? else { return Ok("the node is gone".to_owned()) };
    let machines = caches.machines_naming(Some(name), None);
    let is_final = machines.iter().any(|machine| machine.is_deleting() && machine.is_past_undo());
    let others = holders(caches, name);
    if !others.is_empty() {
        let holders = others.iter().map(|drain| {
            let cancel =
                remedy::cancel(drain).filter(|_| !is_final || Requester::of(drain) != Some(Requester::Machine));
            request::made_by(drain) + &cancel.map(|command| format!(" (to end that: {command})")).unwrap_or_default()
        });
        return Ok(format!("still held by {}", text::list(holders, 5)));
    }
    let cordons = [CordonKind::Unschedulable, CordonKind::Taint].into_iter().filter(|kind| node.has_cordon(*kind));
    let commands: Vec<_> = cordons.map(|kind| remedy::aimed(&drain::how_to_lift(kind, name))).collect();
    Ok(match machines.iter().find(|machine| machine.is_deleting() && machine.has_finalizer()) {
        Some(machine) => {
            let undo = remedy::undo_if_possible(machine).map(|command| format!(" (to undo that: {command})"));
            format!("Machine {} is being deleted{}", machine.name(), undo.unwrap_or_default())
        }
        None if !commands.is_empty() => format!("still cordoned; to lift that: {}", commands.join(" && ")),
        None if !node.is_ready() => "uncordoned, but not Ready".to_owned(),
        None => "in service".to_owned(),
    })
}
