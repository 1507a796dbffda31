//! Follows the Machines that `decant remove` has deleted, and prints a line for each change until the Machines are
//! gone.

use std::{collections::HashMap, sync::Arc};

use decant_api::{DeletionStage, Duration, Machine, NodeDrain, names};
use decant_core::{Custom, text};
use decant_rules::model::kinds;
use decant_runtime::{Notice, Store, clock};
use futures::{StreamExt, future::Either, stream::select};
use tokio::time::sleep;

use super::cost::RemovalCost;
use crate::{
    cli::{
        closing_report::NodeTally,
        connection::Connection,
        failure::{Failure, Outcome},
        output,
        remedy::Place,
        surge_rights::SurgeRights,
        targets,
    },
    cluster::{DrainLookups, Load},
    controllers::requesters::request,
};

/// Waits until every Machine in `deleted` is gone. Fails after `limit`, on Ctrl-C, if a removal was undone, or if a
/// node has registered again. The caller must keep the watch of the `machines` store running.
pub async fn to_their_end(
    connection: &Connection,
    machines: &Store<Machine>,
    deleted: Vec<Arc<Machine>>,
    limit: Option<Duration>,
) -> Outcome {
    let drains = Load::Required.store(&connection.client, kinds::drains()).await?;
    let surge_rights = SurgeRights::check(connection).await;
    let (began_at, total) = (clock::now(), deleted.len());
    let mut follower = Removals {
        connection,
        machines,
        drains: &drains,
        surge_rights,
        waiting: deleted,
        said: HashMap::new(),
        cost: RemovalCost::default(),
        kept: Vec::new(),
    };
    let run_out = async {
        match limit {
            Some(limit) => sleep(limit.std()).await,
            None => std::future::pending().await,
        }
    };
    let stopped = |why: &str, follower: &Removals| {
        let names = text::list(follower.waiting.iter().map(|machine| machine.name()), 5);
        Failure::NotDone(format!("{why} {names}, and the removal goes on; run this again to follow the removal"))
    };
    tokio::select! {
        followed = drains.follow_during(follower.follow()) => followed?,
        () = run_out => {}
        _ = tokio::signal::ctrl_c() => return Err(stopped("detached from", &follower)),
    }
    let Removals { waiting, kept, cost, .. } = &follower;
    let is_cordoned =
        |node: &&str| drains.of_node(node).iter().any(|drain| drain.is_cordoned() && !drain.is_deleting());
    let remaining = waiting.iter().map(|machine| node_of(machine)).chain(kept.iter().map(String::as_str));
    let nodes = NodeTally {
        done: total - waiting.len() - kept.len(),
        skipped: 0,
        failed: kept.clone(),
        unfinished: waiting.len(),
        left_cordoned: remaining.filter(is_cordoned).map(str::to_owned).collect(),
    };
    cost.report(&connection.client, nodes).await.print_after(began_at, clock::now())?;
    match (waiting.is_empty(), kept.is_empty()) {
        (true, true) => Ok(()),
        (true, false) => Err(Failure::NotDone(format!("the removal of {} did not last", text::list(kept, 5)))),
        (false, _) => Err(stopped("stopped waiting for", &follower)),
    }
}

struct Removals<'a> {
    connection: &'a Connection,
    machines: &'a Store<Machine>,
    drains: &'a Store<NodeDrain>,
    surge_rights: SurgeRights,
    /// The Machines that still exist, each as it was last seen.
    waiting: Vec<Arc<Machine>>,
    /// The last text that was printed for each Machine, by the Machine's name.
    said: HashMap<String, String>,
    cost: RemovalCost,
    /// The nodes whose Machines are gone, but whose removal was undone or which have registered again.
    kept: Vec<String>,
}

impl Removals<'_> {
    async fn follow(&mut self) -> Outcome {
        let mut changes = select(self.machines.notices().map(Either::Left), self.drains.notices().map(Either::Right))
            .ready_chunks(1024);
        loop {
            for (index, seen) in self.waiting.clone().into_iter().enumerate().rev() {
                if let Some(machine) = self.machines.latest(&seen) {
                    self.say_how_it_stands(&machine)?;
                    self.waiting[index] = machine;
                } else {
                    self.say_how_it_ended(&seen).await?;
                    self.waiting.remove(index);
                }
            }
            if self.waiting.is_empty() {
                return Ok(());
            }
            for notice in changes.next().await.into_iter().flatten() {
                match notice {
                    // A Machine's last version shows whether the removal finished or was undone.
                    Either::Left(Notice::Changed { old: Some(old), .. }) => {
                        self.waiting
                            .iter_mut()
                            .filter(|seen| seen.id() == old.id())
                            .for_each(|seen| *seen = old.clone());
                    }
                    // The NodeDrain is gone by the time that the removal has ended.
                    Either::Right(Notice::Changed { old, new }) => {
                        new.or(old).into_iter().for_each(|drain| self.cost.note_drain(drain));
                    }
                    Either::Left(_) | Either::Right(_) => {}
                }
            }
        }
    }

    /// Prints the stage of the Machine's deletion and what it waits for, unless that text is the same as last time.
    fn say_how_it_stands(&mut self, machine: &Machine) -> Outcome {
        let Some((status, stage)) = machine.status.as_ref().zip(machine.stage()) else { return Ok(()) };
        let drains = self.drains.of_node(node_of(machine));
        // The NodeDrain that the controller creates for a Machine has the Machine's UID as its request ID.
        let drain = drains.iter().find(|drain| request::id_of(drain) == Some(machine.id().as_str()));
        self.cost.note_machine(machine, node_of(machine), drain, clock::now());
        let pods = drain
            .filter(|drain| !drain.is_finished() || stage == DeletionStage::Draining)
            .and_then(|drain| drain.status.as_ref()?.pods);
        let pods = pods.map(|pods| format!(", {} of {} pods gone", pods.gone(), pods.total)).unwrap_or_default();
        let waits_for = status.deletion_condition().filter(|condition| !condition.is_true());
        let line = match self.machines.problem() {
            Some(problem) => format!("cannot be followed for now: {problem}"),
            None => format!("{stage}{pods}{}", waits_for.map(|own| format!(": {}", own.message)).unwrap_or_default()),
        };
        let remedies = drain
            .map(|drain| Place::Here.for_stuck_drain(2, drain, &self.surge_rights, clock::now()))
            .unwrap_or_default();
        let whole = format!("{}: {}\n{remedies}", text::one_line(node_of(machine)), text::one_line(&line));
        if self.said.insert(machine.name().to_owned(), whole.clone()).as_ref() == Some(&whole) {
            Ok(())
        } else {
            output::print(&whole)
        }
    }

    /// Prints the result for a Machine that is gone. The node has not necessarily been removed, because `decant undo`
    /// also deletes the Machine, and a running kubelet registers its Node again.
    async fn say_how_it_ended(&mut self, machine: &Machine) -> Outcome {
        let name = node_of(machine);
        let downtime =
            self.cost.note_end(machine, clock::now()).map(|downtime| format!("; {downtime}")).unwrap_or_default();
        let how = match targets::find_node(&self.connection.client, name).await? {
            _ if machine.is_annotated(&[names::KEEP_NODE]) && !machine.is_past_undo() => "its removal was undone",
            None => return output::line(&format!("{name}: removed{downtime}")),
            Some(node) if machine.node_ref().is_some_and(|own| own.uid == node.meta.uid) => "its removal was undone",
            Some(_) => "removed, and has registered again; stop its kubelet, and run this again",
        };
        self.kept.push(name.to_owned());
        output::line(&format!("{name}: {how}{downtime}"))
    }
}

fn node_of(machine: &Machine) -> &str {
    machine.node_ref().map(|node| node.name.as_str()).or(machine.spec.node_name.as_deref()).unwrap_or(machine.name())
}
