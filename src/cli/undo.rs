//! `decant undo`: cancel a deletion, and leave the Machine as it was.
//!
//! Kubernetes cannot undelete, so the Machine goes and is made again from a [copy](super::undo_copy). A run that is cut off
//! is finished by the next. Whatever is wrong with one node, the deletion of the others is still stopped.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use kube::ResourceExt;
use tokio::time::timeout;

use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    forget::{self, Dropped},
    machine_manifest, output, targets,
    undo_copy::UndoCopy,
};
use crate::{
    api::{AtDeletion, Hook, Machine, names},
    cluster::Load,
    model::kinds,
    requesters::machine::hooks::{self, HookPoint},
    runtime::{Custom, Store},
    text,
};

/// How long other controllers' finalizers may keep the deleted Machine.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "Evicted pods do not come back, and the work of a hook that has run is not undone.")]
pub struct Undo {
    /// The nodes, or their Machines
    #[arg(value_name = "NODE", required = true)]
    names: Vec<String>,
}

impl Undo {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let store: &Store<Machine> = &Load::Required.store(&connection.client, kinds::machines()).await?;
        let drains = &Load::Required.store(&connection.client, kinds::drains()).await?;
        let names = targets::plain_names(&self.names, &["machine.decant.dev", "dmachine", "node"]);
        let (mut copies, mut failures) = (Vec::<UndoCopy>::new(), Vec::new());
        for stopped in join_all(names.iter().map(|name| stop(connection, store, name))).await {
            match stopped {
                Ok(copy) if copies.iter().any(|other| other.machine.name() == copy.machine.name()) => {}
                Ok(copy) => copies.push(copy),
                Err(failure) => failures.push(failure),
            }
        }
        let is_bad_input = copies.is_empty() && failures.iter().all(|failure| matches!(failure, Failure::BadInput(_)));

        let deleted =
            copies.iter().filter_map(|copy| store.get(copy.machine.name()).filter(|own| own.id() == copy.uid));
        let Dropped { nodes, .. } = forget::drop_machines(connection, store, drains, deleted.collect(), false).await?;
        for copy in &copies {
            match make_again(connection, store, copy).await {
                Ok(()) => copy.discard(store).await?,
                Err(failure) => failures.push(failure),
            }
        }
        forget::report_releases(connection, store, drains, &nodes).await?;
        match failures.into_iter().map(Failure::into_message).collect::<Vec<_>>().join(". ") {
            all if all.is_empty() => Ok(()),
            all if is_bad_input => Err(Failure::BadInput(all)),
            all => Err(Failure::NotDone(all)),
        }
    }
}

/// Keeps a copy of the Machine, and then has its deletion keep the node.
async fn stop(connection: &Connection, store: &Store<Machine>, name: &str) -> Outcome<UndoCopy> {
    let (machine, earlier) = (forget::find(store, name), UndoCopy::find(store, name));
    let Some(machine) = machine.clone().filter(|machine| machine.is_deleting()) else {
        return earlier.ok_or_else(|| {
            Failure::BadInput(match machine {
                Some(machine) => format!("Machine {} is not being deleted", machine.name()),
                None => format!(
                    "there is no Machine {:?}; a removal that has finished leaves none",
                    text::shorten(name, 260)
                ),
            })
        });
    };
    let too_late =
        || Failure::NotDone(format!("Machine {} has begun to end its host; let the controller finish", machine.name()));
    if machine.is_past_undo() {
        return Err(too_late());
    }
    let copy = if let Some(earlier) = earlier.filter(|earlier| earlier.uid == machine.id()) {
        earlier
    } else {
        let whole = machine_manifest::read_whole(&connection.client, &machine).await?;
        warn_of_what_stays_undone(&whole);
        let copy = UndoCopy::of(&whole, as_it_was(&whole));
        copy.keep(store).await?;
        copy
    };
    if forget::keep_node(store, &machine).await? {
        return Ok(copy);
    }
    copy.discard(store).await?;
    Err(too_late())
}

/// With the hooks that it has had at any time since its deletion, and the settings that it had before.
fn as_it_was(whole: &Machine) -> Machine {
    let mut machine = whole.clone();
    if let Some(AtDeletion { annotations, lifecycle_hooks, drain }) =
        whole.status.as_ref().and_then(|status| status.at_deletion.as_deref())
    {
        let is_a_hook =
            |key: &str| names::hook_name(key, &[names::PRE_DRAIN_HOOK, names::PRE_TERMINATE_HOOK].concat()).is_some();
        machine.annotations_mut().retain(|key, _| is_a_hook(key) || !names::is_read_on_machines(key));
        machine.annotations_mut().extend(annotations.clone());
        machine.spec.drain.clone_from(drain);
        let since = std::mem::replace(&mut machine.spec.lifecycle_hooks, lifecycle_hooks.clone());
        if let Some(since) = since {
            let all = machine.spec.lifecycle_hooks.get_or_insert_default();
            for (all, since) in [(&mut all.pre_drain, since.pre_drain), (&mut all.pre_terminate, since.pre_terminate)] {
                let added: Vec<_> =
                    since.into_iter().filter(|hook| !all.iter().any(|own| own.name == hook.name)).collect();
                all.extend(added);
            }
        }
    }
    machine.annotations_mut().remove(names::KEEP_NODE);
    machine_manifest::of(&machine)
}

fn warn_of_what_stays_undone(whole: &Machine) {
    let (name, before) = (whole.name(), as_it_was(whole));
    for point in [HookPoint::PreDrain, HookPoint::PreTerminate] {
        let left = hooks::present(whole, point);
        let has_run = |hook: &Hook| !left.iter().any(|own| own.name == hook.name);
        let run = text::list(hooks::with_work(&before, point).into_iter().filter(has_run).map(|hook| hook.name), 5);
        if !run.is_empty() {
            output::note(&format!(
                "warning: the {point} hook {run} of Machine {name} has run, and its work is not undone"
            ));
        }
    }
    if whole.status.as_ref().is_some_and(|status| status.deletion_stage.is_some() && status.at_deletion.is_none()) {
        output::note(&format!(
            "warning: an earlier decant began to delete Machine {name}, so hooks that have been removed since cannot be put back"
        ));
    }
    if !whole.owner_references().is_empty() {
        // If the owner's deletion is what deleted it, the garbage collector would delete it again.
        output::note(&format!("warning: Machine {name} will have no ownerReferences"));
    }
}

async fn make_again(connection: &Connection, store: &Store<Machine>, copy: &UndoCopy) -> Outcome {
    let (machine, name) = (&copy.machine, copy.machine.name());
    store.relist().await?;
    let is_gone = store.follow_during(store.until(|| store.get(name).is_none_or(|own| own.id() != copy.uid)));
    if timeout(LONGEST_WAIT, is_gone).await.is_err() {
        let finalizers = text::list(store.get(name).iter().flat_map(|own| own.finalizers()), 5);
        return Err(Failure::NotDone(format!(
            "the finalizer {finalizers} keeps the deleted Machine {name}; run this again once it has gone"
        )));
    }
    let is_the_same = |own: Arc<Machine>| own.spec == machine.spec && hooks::names(&own) == hooks::names(machine);
    match store.create(name, machine).await {
        Ok(()) => {}
        Err(error) if error.is_conflict() && store.get(name).is_some_and(is_the_same) => {}
        Err(error) if error.is_conflict() => {
            return Err(Failure::NotDone(format!(
                "there is a new Machine {name}, with other hooks or settings. To have the old one back, forget it and run this again; to keep it: decant forget {}",
                copy.holder_name()
            )));
        }
        Err(error) => {
            return Err(Failure::NotDone(format!(
                "cannot make Machine {name} again: {error}; its copy is kept, so run this again"
            )));
        }
    }
    if let Some(node) = &copy.node
        && targets::find_node(&connection.client, &node.name).await?.is_none_or(|own| own.meta.uid != node.uid)
    {
        copy.discard(store).await?;
        return Err(Failure::NotDone(format!(
            "Machine {name} is back, but node {} has gone meanwhile, and its host may have been ended",
            node.name
        )));
    }
    let hooks = text::list(hooks::names(machine), 20);
    output::line(&format!(
        "Machine {name}: back as it was{}",
        if hooks.is_empty() { hooks } else { format!(", with its hooks: {hooks}") }
    ))
}
