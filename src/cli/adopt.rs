//! `decant adopt` creates a Machine for each of the given nodes. A Machine is decant's object for one host, and
//! deleting the Machine drains and removes the host's node.
//!
//! With `--protect`, each Machine also gets the pre-drain hook `confirm`, which is an annotation. decant does not drain
//! the node of a deleted Machine until someone removes that hook.

use std::sync::Arc;

use decant_api::{Machine, MachineSpec, names};
use decant_core::Custom;
use decant_rules::model::{Node, kinds};
use decant_runtime::{Store, retrying};
use kube::ResourceExt;
use serde_json::json;

use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    liveness::ControllerLiveness,
    machine_manifest,
    output::{self, OutputFormat},
    remedy,
    targets::Targets,
    undo_copy::UndoCopy,
};
use crate::{
    cluster::{Load, MachineLookups},
    controllers::machine::hooks,
};

#[derive(clap::Args)]
#[expect(clippy::struct_excessive_bools, reason = "they are flags")]
pub struct Adopt {
    #[command(flatten)]
    targets: Targets,
    /// Adopt every node in the cluster
    #[arg(long, group = "targets")]
    all: bool,
    /// Guard against an accidental deletion or a GitOps prune. This adds the pre-drain hook `confirm`, to existing
    /// Machines too, and a deleted Machine's node is not drained until you remove that hook
    #[arg(long)]
    protect: bool,
    /// Print the Machines instead of creating them
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, also print the Machines that already exist, so that you can keep them in Git
    #[arg(long, requires = "dry_run")]
    existing: bool,
    /// With --dry-run, the format in which to print the Machines [default: yaml]
    #[arg(long, short, ignore_case = true, value_name = "FORMAT", requires = "dry_run")]
    output: Option<OutputFormat>,
}

/// The owner of the hook that `--protect` adds.
const CONFIRMER: &str = "whoever confirms the deletion";

/// What the command does about one node.
enum Adoption {
    Adopt,
    /// Add the hook `confirm` to the node's existing Machine, which has this name.
    Protect(String),
    /// Print the node's existing Machine, for `--existing`.
    Export(Arc<Machine>),
    /// Leave the node alone, for this reason.
    Skip(String),
}

impl Adopt {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let client = &connection.client;
        let nodes = if self.all { client.list(kinds::nodes()).await? } else { self.targets.resolve(client).await? };
        let load = if self.dry_run { Load::IfInstalled } else { Load::Required };
        let existing = load.store(client, kinds::machines()).await?;
        let adoptions =
            nodes.iter().map(|node| Ok((node, self.adoption(&existing, node)?))).collect::<Outcome<Vec<_>>>()?;
        if !self.dry_run {
            ControllerLiveness::check_and_warn(connection).await;
        }

        let mut machines = Vec::new();
        for (node, adoption) in adoptions {
            let name = node.name();
            match (adoption, self.dry_run) {
                // A dry run writes its notes to standard error, so that standard output has only the manifests.
                (Adoption::Skip(why), true) => output::note(&format!("{name}: skipped, since {why}")),
                (Adoption::Skip(why), false) => output::line(&format!("{name}: skipped, since {why}"))?,
                (Adoption::Protect(machine), true) => {
                    output::note(&format!("{name}: Machine {machine} exists, and would be protected"));
                }
                (Adoption::Protect(machine), false) => {
                    protect(&existing, &machine).await?;
                    output::line(&format!("{name}: Machine {machine} exists, and is now protected"))?;
                }
                (Adoption::Export(machine), _) => {
                    let mut manifest = machine_manifest::of(&machine_manifest::read_whole(client, &machine).await?);
                    manifest
                        .metadata
                        .annotations
                        .iter_mut()
                        .for_each(|all| _ = all.remove("kubectl.kubernetes.io/last-applied-configuration"));
                    machines.push(self.protected(manifest));
                }
                (Adoption::Adopt, true) => machines.push(self.protected(machine_for(node))),
                (Adoption::Adopt, false) => {
                    create(&existing, &self.protected(machine_for(node))).await?;
                    output::line(&format!("{name}: adopted{}", if self.protect { ", and protected" } else { "" }))?;
                }
            }
        }
        match self.output {
            Some(OutputFormat::Json) => {
                OutputFormat::Json.print(&json!({"apiVersion": "v1", "kind": "List", "items": machines}))
            }
            _ => output::print(&machines.iter().map(output::yaml).collect::<Outcome<Vec<_>>>()?.join("---\n")),
        }
    }

    fn protected(&self, mut machine: Machine) -> Machine {
        if self.protect {
            machine.annotations_mut().entry(names::CONFIRM_HOOK.to_owned()).or_insert_with(|| CONFIRMER.to_owned());
        }
        machine
    }

    /// Decides what to do about `node`. Fails if a Machine for another node has the name that the new Machine would
    /// get.
    fn adoption(&self, machines: &Store<Machine>, node: &Node) -> Outcome<Adoption> {
        if let Some((key, owner)) = node.foreign_machine() {
            return Ok(Adoption::Skip(format!("another Machine owns it ({key}: {owner})")));
        }
        if let Some(why) = UndoCopy::objection(machines, node.name()) {
            return Ok(Adoption::Skip(format!("it {why}")));
        }
        if let Some(machine) = machines.naming(Some(node.name()), node.spec.provider_id.as_deref()).first() {
            let name = machine.name();
            return Ok(if machine.is_deleting() {
                let undo = remedy::undo_if_possible(machine).map(|command| format!("; to undo that: {command}"));
                Adoption::Skip(format!("Machine {name} is being deleted{}", undo.unwrap_or_default()))
            } else if self.existing {
                Adoption::Export(machine.clone())
            } else if self.protect && !machine.is_annotated(&[names::CONFIRM_HOOK]) {
                Adoption::Protect(name.to_owned())
            } else {
                Adoption::Skip(format!("Machine {name} already names it"))
            });
        }
        match machines.get(node.name()) {
            Some(_) => Err(Failure::BadInput(format!(
                "Machine {} exists, but is for another node; nothing was changed",
                node.name()
            ))),
            None => Ok(Adoption::Adopt),
        }
    }
}

/// Builds the Machine for `node`. The Machine gets the Node's labels, except the label that excludes a node from load
/// balancers, which decant adds to the Node while it has the node out of service.
pub fn machine_for(node: &Node) -> Machine {
    let spec = MachineSpec {
        node_name: Some(node.name().to_owned()),
        provider_id: node.spec.provider_id.clone(),
        ..MachineSpec::default()
    };
    let mut machine = Machine::new(node.name(), spec);
    let is_its_own = |(key, _): &(&str, &str)| *key != names::EXCLUDE_FROM_LOAD_BALANCERS || !node.is_out_of_service();
    for (key, value) in node.meta.labels.iter().filter(is_its_own) {
        machine.labels_mut().insert(key.to_owned(), value.to_owned());
    }
    machine
}

/// Creates the Machine. A conflict also counts as success if the existing Machine has the same spec and hooks, as it
/// does when someone has just run the same command elsewhere.
pub async fn create(machines: &Store<Machine>, machine: &Machine) -> Outcome {
    let is_the_same = |own: Arc<Machine>| own.spec == machine.spec && hooks::names(&own) == hooks::names(machine);
    match machines.create(machine.name(), machine).await {
        Err(error) if error.is_conflict() && machines.get(machine.name()).is_some_and(is_the_same) => Ok(()),
        made => Ok(made?),
    }
}

/// Adds the hook `confirm` to an existing Machine. Fails if the Machine is gone or is being deleted.
async fn protect(machines: &Store<Machine>, name: &str) -> Outcome {
    let hook = json!({"metadata": {"annotations": {names::CONFIRM_HOOK: CONFIRMER}}});
    // The outer result has the API errors, of which conflicts are retried. The inner result is the command's own.
    retrying(async || match machines.get(name).filter(|machine| !machine.is_deleting()) {
        Some(machine) => machines.patch(&machine, hook.clone()).await.map(Ok),
        None => Ok(Err(Failure::NotDone(format!("Machine {name} has just been deleted")))),
    })
    .await?
}
