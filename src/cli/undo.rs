//! `decant undo`: cancel a deletion, and leave the Machine as it was.
//!
//! Kubernetes cannot undelete, so the Machine goes and is made again. Meanwhile a second Machine, which names no host, holds
//! a copy of it. A run that is cut off is finished by the next.

use std::time::Duration;

use kube::ResourceExt;
use serde_json::json;
use tokio::time::timeout;

use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    forget::{self, Dropped},
    machine_manifest, output, targets,
};
use crate::{
    api::{AtDeletion, Hook, Machine, MachineSpec, names},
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
        let is_named =
            |copy: &Machine, name: &String| copy.name() == name || copy.spec.node_name.as_ref() == Some(name);
        let mut copies: Vec<_> =
            store.all().into_iter().filter_map(|holder| Some((copy_in(&holder)?, holder))).collect();
        copies.retain(|(copy, _)| names.iter().any(|name| is_named(copy, name)));
        let new: Vec<_> =
            names.iter().filter(|name| !copies.iter().any(|(copy, _)| is_named(copy, name))).cloned().collect();
        let machines = forget::named(store, &new)?;
        if let Some(machine) = machines.iter().find(|machine| !machine.is_deleting()) {
            return Err(Failure::BadInput(format!(
                "Machine {} is not being deleted; nothing was changed",
                machine.name()
            )));
        }

        let mut too_late: Vec<_> = machines.iter().filter(|machine| machine.is_past_undo()).cloned().collect();
        for machine in machines.iter().filter(|machine| !machine.is_past_undo()) {
            let whole = machine_manifest::read_whole(&connection.client, machine).await?;
            warn_of_what_stays_undone(&whole);
            let (copy, holder) = (as_it_was(&whole), text::object_name(whole.name(), "undo"));
            if store.get(&holder).is_none_or(|earlier| copy_in(&earlier).is_none()) {
                store.create(&holder, &holder_of(&copy, &holder)).await?;
            }
            copies.extend(store.get(&holder).map(|holder| (copy, holder)));
        }
        let deleted =
            copies.iter().filter_map(|(copy, _)| store.get(copy.name())).filter(|machine| machine.is_deleting());
        let Dropped { too_late: just_too_late, nodes, .. } =
            forget::drop_machines(connection, store, drains, deleted.collect(), false).await?;
        too_late.extend(just_too_late);
        for (copy, holder) in copies {
            if !too_late.iter().any(|machine| machine.name() == copy.name()) {
                make_again(store, &copy).await?;
            }
            forget::drop_machines(connection, store, drains, vec![holder], false).await?;
        }
        forget::report_releases(connection, store, drains, &nodes).await?;
        match text::list(too_late.iter().map(|machine| machine.name()), 5) {
            names if names.is_empty() => Ok(()),
            names => {
                Err(Failure::NotDone(format!("Machine {names} has begun to end its host; let the controller finish")))
            }
        }
    }
}

fn copy_in(holder: &Machine) -> Option<Machine> {
    serde_json::from_str(holder.annotation(names::UNDO)?).ok()
}

fn holder_of(copy: &Machine, name: &str) -> Machine {
    let mut holder = Machine::new(
        name,
        MachineSpec { provider_id: Some(format!("decant-undo://{}", copy.name())), ..MachineSpec::default() },
    );
    holder.annotations_mut().insert(names::UNDO.to_owned(), json!(copy).to_string());
    holder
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
    machine_manifest::of(&machine)
}

fn warn_of_what_stays_undone(whole: &Machine) {
    let (name, before) = (whole.name(), as_it_was(whole));
    for point in [HookPoint::PreDrain, HookPoint::PreTerminate] {
        let left = hooks::present(whole, point);
        let has_run = |hook: &Hook| {
            !left.iter().any(|own| own.name == hook.name) && !names::CONFIRM_HOOK.ends_with(&format!("/{}", hook.name))
        };
        let run = text::list(hooks::present(&before, point).into_iter().filter(has_run).map(|hook| hook.name), 5);
        if !run.is_empty() {
            output::note(&format!(
                "warning: the {point} hook {run} of Machine {name} has run, and its work is not undone"
            ));
        }
    }
    if !whole.owner_references().is_empty() {
        // If the owner's deletion is what deleted it, the garbage collector would delete it again.
        output::note(&format!("warning: Machine {name} will have no ownerReferences"));
    }
}

async fn make_again(store: &Store<Machine>, copy: &Machine) -> Outcome {
    let name = copy.name();
    store.relist().await?;
    let is_gone = store.follow_during(store.until(|| store.get(name).is_none_or(|machine| !machine.is_deleting())));
    if timeout(LONGEST_WAIT, is_gone).await.is_err() {
        let finalizers = text::list(store.get(name).iter().flat_map(|machine| machine.finalizers()), 5);
        return Err(Failure::NotDone(format!(
            "the finalizer {finalizers} keeps the deleted Machine {name}; run this again once it has gone"
        )));
    }
    match store.create(name, copy).await {
        Err(error) if error.is_conflict() => {
            output::line(&format!("Machine {name}: exists again already, and is left as it is"))
        }
        Err(error) => Err(Failure::NotDone(format!(
            "cannot make Machine {name} again: {error}; its copy is kept, so run this again"
        ))),
        Ok(()) => {
            let hooks = text::list(hooks::names(copy), 20);
            output::line(&format!(
                "Machine {name}: back as it was{}",
                if hooks.is_empty() { hooks } else { format!(", with its hooks: {hooks}") }
            ))
        }
    }
}
