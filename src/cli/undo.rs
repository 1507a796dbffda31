//! `decant undo` cancels the deletion of a Machine, and leaves the Machine as it was before.
//!
//! Deleting a Machine makes the controller drain and remove its node, and Kubernetes cannot undelete an object. The
//! command therefore lets the deletion finish without removing the node, and then creates the Machine again from a
//! [copy](super::undo_copy). Every Machine is [paused](super::undo_pause) first, so that no deletion advances while a
//! later step is slow or is refused. If a run is interrupted, the next run finishes the undo.
//!
//! An undo is too late once the deletion has reached the stage `DeletingInfrastructure`, because the host may be gone.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use decant_api::{AtDeletion, Hook, Machine, names};
use decant_core::{Custom, text};
use decant_rules::model::kinds;
use decant_runtime::Store;
use futures::future::join_all;
use kube::ResourceExt;
use tokio::time::timeout;

use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    forget::{self, Dropped, OtherDrains},
    machine_manifest, output, remedy, remove, targets,
    undo_copy::UndoCopy,
    undo_pause::{self, PauseOutcome},
};
use crate::{
    cluster::Load,
    controllers::machine::hooks::{self, HookPoint},
};

/// How long the command waits for other controllers to remove their finalizers from the deleted Machine.
const LONGEST_WAIT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
#[command(after_help = "Evicted pods do not come back, and the work of a hook that has run is not undone.")]
pub struct Undo {
    /// The nodes whose removal to cancel, by their own names or the names of their Machines
    #[arg(value_name = "NODE", required = true)]
    names: Vec<String>,
}

impl Undo {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let store: &Store<Machine> = &Load::Required.store(&connection.client, kinds::machines()).await?;
        let (mut subjects, mut failures) = (Vec::<UndoSubject>::new(), Vec::new());
        for name in targets::plain_names(&self.names, &["machine.decant.dev", "dmachine", "node"]) {
            match UndoSubject::find(store, &name) {
                Ok(subject) if subjects.iter().any(|other| other.name() == subject.name()) => {}
                Ok(subject) => subjects.push(subject),
                Err(failure) => failures.push(failure),
            }
        }
        if subjects.is_empty() {
            return Err(Failure::BadInput(joined(failures)));
        }

        let (mut deleted, mut copies) = (Vec::new(), Vec::new());
        for subject in subjects {
            match subject {
                UndoSubject::Deleted(machine) => deleted.push(machine),
                UndoSubject::CutOff(copy) => copies.push(*copy),
            }
        }
        let draining = forget::nodes_being_drained(&deleted);
        let pauses = join_all(deleted.iter().map(|machine| undo_pause::pause(store, machine))).await;
        let cancellations =
            deleted.iter().zip(pauses).map(|(machine, pause)| cancel(connection, store, machine, pause));
        for cancelled in join_all(cancellations).await {
            match cancelled {
                Ok(copy) => copies.push(copy),
                Err(failure) => failures.push(failure),
            }
        }
        if !copies.is_empty()
            && let Err(failure) = restore(connection, store, &copies, draining, &mut failures).await
        {
            failures.push(failure);
        }
        if failures.is_empty() { Ok(()) } else { Err(Failure::NotDone(joined(failures))) }
    }
}

fn joined(failures: Vec<Failure>) -> String {
    failures.into_iter().map(Failure::into_message).collect::<Vec<_>>().join(". ")
}

/// What a name on the command line stands for.
enum UndoSubject {
    /// A Machine that is being deleted.
    Deleted(Arc<Machine>),
    /// The copy that an interrupted run saved of a Machine that has since been deleted.
    CutOff(Box<UndoCopy>),
}

impl UndoSubject {
    /// Finds what there is to undo for `name`, which is the name of a Machine or of its node. A saved copy wins over a
    /// Machine that is not being deleted, because an interrupted run may have restored the Machine and left the copy.
    fn find(store: &Store<Machine>, name: &str) -> Outcome<Self> {
        match (forget::find(store, name), UndoCopy::find(store, name)) {
            (Some(machine), _) if machine.is_deleting() => Ok(Self::Deleted(machine)),
            (_, Some(copy)) => Ok(Self::CutOff(copy.into())),
            (Some(machine), None) => Err(Failure::BadInput(format!("Machine {} is not being deleted", machine.name()))),
            (None, None) => Err(Failure::BadInput(format!(
                "there is no Machine {:?}; a removal that has finished leaves none",
                text::shorten(name, 260)
            ))),
        }
    }

    fn name(&self) -> &str {
        match self {
            Self::Deleted(machine) => machine.name(),
            Self::CutOff(copy) => copy.machine.name(),
        }
    }
}

/// Saves a copy of the Machine, and then annotates the Machine so that its deletion keeps the node. Both steps are
/// tried even if the pause failed, because the annotation is then the only way left to save the host.
async fn cancel(
    connection: &Connection,
    store: &Store<Machine>,
    machine: &Machine,
    pause: PauseOutcome,
) -> Outcome<UndoCopy> {
    let name = machine.name();
    let too_late = || {
        Failure::NotDone(format!("Machine {name} has begun to delete its infrastructure; let the controller finish"))
    };
    let earlier = UndoCopy::find(store, name).filter(|earlier| earlier.uid == machine.id());
    if matches!(pause, PauseOutcome::TooLate) {
        // The Machine may also have gone because an earlier run, which kept a copy, told it to keep its node.
        return earlier.filter(|_| store.latest(machine).is_none()).ok_or_else(too_late);
    }
    let unfinished = |step: &str, failure: Failure| {
        let cause = failure.into_message();
        let forget = remedy::for_this_cluster(&format!("decant forget {name}"));
        let state = match &pause {
            PauseOutcome::Failed(error) => {
                format!("The deletion is NOT stopped, because the Machine could not be paused either: {error}")
            }
            _ => "The deletion is stopped: the Machine is paused, and still has its hooks".to_owned(),
        };
        Failure::NotDone(format!(
            "cannot {step} Machine {name}: {cause}. {state}. Run this command again once that is corrected, or return \
             the node to service without the Machine and its hooks: {forget}"
        ))
    };
    let copy = match earlier {
        Some(copy) => copy,
        None => save_copy(connection, store, machine).await.map_err(|failure| unfinished("keep a copy of", failure))?,
    };
    // `keep_node` returns false if the deletion has become too late to undo, and the copy is then of no use.
    if forget::keep_node(store, machine).await.map_err(|error| unfinished("keep the node of", error.into()))? {
        return Ok(copy);
    }
    copy.discard(store).await?;
    Err(too_late())
}

async fn save_copy(connection: &Connection, store: &Store<Machine>, machine: &Machine) -> Outcome<UndoCopy> {
    let whole = machine_manifest::read_whole(&connection.client, machine).await?;
    let copy = UndoCopy::of(&whole, as_it_was(&whole));
    copy.save(store).await?;
    warn_of_what_stays_undone(&whole);
    Ok(copy)
}

/// Lets the deletions of the Machines finish, and creates each Machine again from its copy. A failure that concerns
/// only one Machine is added to `failures`, so that the other Machines are still restored. `draining` names the nodes whose
/// Machines had reached the drain, which are reported even if the controller has already deleted their NodeDrains.
async fn restore(
    connection: &Connection,
    store: &Store<Machine>,
    copies: &[UndoCopy],
    mut draining: BTreeSet<String>,
    failures: &mut Vec<Failure>,
) -> Outcome {
    let unfinished = |failure: Failure| {
        let names = text::list(copies.iter().map(|copy| copy.machine.name()), 5);
        Failure::NotDone(format!(
            "{}. The deletion of {names} is stopped and a copy is kept, so run this command again to finish the undo",
            failure.into_message()
        ))
    };
    let drains =
        &Load::Required.store(&connection.client, kinds::drains()).await.map_err(|error| unfinished(error.into()))?;
    let deleted = copies.iter().filter_map(|copy| deleted_machine(store, copy));
    // As in `decant forget`, this deletes the Machines' NodeDrains, waits until the nodes are released, and removes
    // decant's finalizer, which lets the API server remove the Machines.
    let Dropped { nodes, .. } = forget::drop_machines(connection, store, drains, deleted.collect(), &OtherDrains::Stay)
        .await
        .map_err(unfinished)?;
    // A Machine that other finalizers still keep after this wait is reported by `make_again`.
    store.relist().await.map_err(|error| unfinished(error.into()))?;
    let have_gone = store.until(|| copies.iter().all(|copy| deleted_machine(store, copy).is_none()));
    let _ = timeout(LONGEST_WAIT, store.follow_during(have_gone)).await;
    for copy in copies {
        let made = match make_again(connection, store, copy).await {
            Ok(()) => copy.discard(store).await.map_err(Failure::from),
            failed => failed,
        };
        failures.extend(made.err());
    }
    draining.retain(|name| copies.iter().any(|copy| copy.node.as_ref().is_some_and(|node| node.name == *name)));
    forget::report_releases(connection, store, drains, &(&nodes | &draining)).await
}

/// Returns the manifest to restore. It has every hook that the Machine had at its deletion or has gained since, and the
/// settings that the Machine had before the deletion.
fn as_it_was(whole: &Machine) -> Machine {
    let mut machine = whole.clone();
    if let Some(AtDeletion { annotations, lifecycle_hooks, drain }) =
        whole.status.as_ref().and_then(|status| status.at_deletion.as_deref())
    {
        // Hook annotations and those that decant does not read are kept. decant's other annotations go back to what the
        // controller recorded at the deletion.
        let is_a_hook =
            |key: &str| names::hook_name(key, &[names::PRE_DRAIN_HOOK, names::PRE_TERMINATE_HOOK].concat()).is_some();
        machine.annotations_mut().retain(|key, _| is_a_hook(key) || !names::is_read_on_machines(key));
        machine.annotations_mut().extend(annotations.clone());
        machine.spec.drain.clone_from(drain);
        // `since` are the hooks in the spec now. Those that the record lacks were added during the deletion.
        let since = std::mem::replace(&mut machine.spec.lifecycle_hooks, lifecycle_hooks.clone());
        if let Some(since) = since {
            let all = machine.spec.lifecycle_hooks.get_or_insert_default();
            for (all, since) in [(&mut all.pre_drain, since.pre_drain), (&mut all.pre_terminate, since.pre_terminate)] {
                let added: Vec<_> =
                    since.into_iter().filter(|hook| !all.iter().any(|own| own.name == hook.name)).collect();
                all.extend(added);
            }
        }
    } else if whole.stage().is_some() {
        // An earlier version of decant did not record `status.atDeletion`, so the permission to lose data may have been
        // meant for this removal only.
        machine.annotations_mut().remove(names::ALLOW_DATA_LOSS);
    }
    machine.annotations_mut().remove(names::KEEP_NODE);
    remove::settings::take_back(&mut machine);
    // The controller may have recorded the annotations only after this command paused the Machine, in which case the
    // record includes that pause.
    undo_pause::remove_own_pause(&mut machine);
    machine_manifest::of(&machine)
}

/// Warns about what the undo cannot take back or restore. A hook's owner removes the hook when its work is done, so a
/// hook that the Machine had at its deletion and no longer has counts as having run.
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
        // The copy has no ownerReferences. If the Machine was deleted because its owner was, the garbage collector
        // would otherwise delete the restored Machine again.
        output::note(&format!("warning: Machine {name} will have no ownerReferences"));
    }
}

/// The Machine that `copy` was made of, if it is still there.
fn deleted_machine(store: &Store<Machine>, copy: &UndoCopy) -> Option<Arc<Machine>> {
    store.get(copy.machine.name()).filter(|own| own.id() == copy.uid)
}

/// Creates the Machine from `copy`. If the copy's Node has gone or been replaced, the Machine is still created, but the
/// function discards the copy and fails.
async fn make_again(connection: &Connection, store: &Store<Machine>, copy: &UndoCopy) -> Outcome {
    let (machine, name) = (&copy.machine, copy.machine.name());
    if let Some(deleted) = deleted_machine(store, copy) {
        let finalizers = text::list(deleted.finalizers(), 5);
        return Err(Failure::NotDone(format!(
            "the finalizer {finalizers} keeps the deleted Machine {name}; run this again once that Machine is gone"
        )));
    }
    let is_the_same = |own: Arc<Machine>| own.spec == machine.spec && hooks::names(&own) == hooks::names(machine);
    match store.create(name, machine).await {
        Ok(()) => {}
        // An identical Machine counts as restored, because an interrupted run may have created it.
        Err(error) if error.is_conflict() && store.get(name).is_some_and(is_the_same) => {}
        Err(error) if error.is_conflict() => {
            return Err(Failure::NotDone(format!(
                "there is a new Machine {name}, with other hooks or settings. To restore the old Machine, forget the new one and run this again; to keep the new Machine: {}",
                remedy::for_this_cluster(&format!("decant forget {}", copy.holder_name()))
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
            "Machine {name} is back, but node {} has gone meanwhile, and its infrastructure may have been deleted",
            node.name
        )));
    }
    let hooks = text::list(hooks::names(machine), 20);
    output::line(&format!(
        "Machine {name}: back as it was{}",
        if hooks.is_empty() { hooks } else { format!(", with its hooks: {hooks}") }
    ))
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::machine;
    use serde_json::{Value, json};

    use super::*;

    /// The annotations of the restored Machine, given those that the deleted Machine has now and its status.
    fn restored(annotations: &Value, status: &Value) -> Value {
        let deleted = machine("m", json!({"metadata": {"annotations": annotations}, "status": status}));
        json!(as_it_was(&deleted).annotations())
    }

    fn noted(annotations: &Value) -> Value {
        json!({"deletionStage": "Draining", "atDeletion": {"annotations": annotations}})
    }

    #[test]
    fn the_restored_machine_has_a_users_pause_and_never_undos_own() {
        let (own, users, none) =
            (json!({names::PAUSED[0]: names::PAUSED_BY_UNDO}), json!({names::PAUSED[0]: "ops"}), json!({}));
        for (now, status, expected) in [
            (&own, json!({}), &none),
            (&own, noted(&none), &none),
            (&own, noted(&own), &none),
            (&own, noted(&users), &users),
            (&users, json!({}), &users),
            (&users, noted(&users), &users),
        ] {
            assert_eq!(restored(now, &status), *expected, "{now} with {status}");
        }
    }

    #[test]
    fn the_restored_machine_allows_data_loss_only_if_it_did_before_its_deletion() {
        let (allowed, refused, none) =
            (json!({names::ALLOW_DATA_LOSS: "true"}), json!({names::ALLOW_DATA_LOSS: "false"}), json!({}));
        for (status, expected) in [
            (noted(&none), &none),
            (noted(&refused), &refused),
            (noted(&allowed), &allowed),
            (json!({}), &allowed),
            (json!({"deletionStage": "Draining"}), &none),
        ] {
            assert_eq!(restored(&allowed, &status), *expected, "{status}");
        }
    }
}
