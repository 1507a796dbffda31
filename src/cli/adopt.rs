//! `decant adopt`: a Machine for each node.

use kube::ResourceExt;
use serde_json::json;

use super::{
    Connection,
    attendance::Attendance,
    failure::{Failure, Outcome},
    output::{self, Format},
    remedy,
    targets::Targets,
};
use crate::{
    api::{Machine, MachineSpec, names},
    cluster::{Caches, Custom, objects::Node, retrying},
};

#[derive(clap::Args)]
pub struct Adopt {
    #[command(flatten)]
    targets: Targets,
    /// Every node
    #[arg(long, group = "targets")]
    all: bool,
    /// Add the pre-drain hook `confirm`, to existing Machines too, so that a stray delete or a GitOps prune drains nothing
    #[arg(long)]
    protect: bool,
    /// Print the Machines, and make none
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, the form to print [default: yaml]
    #[arg(long, short, ignore_case = true, value_name = "FORMAT", requires = "dry_run")]
    output: Option<Format>,
}

/// The owner of the hook that `--protect` adds.
const CONFIRMER: &str = "whoever confirms the deletion";

enum Verdict {
    Adopt,
    /// The Machine that it has already.
    Protect(String),
    Skip(String),
}

impl Adopt {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let caches = connection.caches()?;
        let nodes = if self.all { caches.nodes.relist().await? } else { self.targets.resolve(&caches).await? };
        match caches.machines.relist().await {
            Err(error) if !(self.dry_run && error.is_unknown_kind()) => return Err(error.into()),
            _ => {}
        }
        let verdicts =
            nodes.iter().map(|node| Ok((node, self.verdict(&caches, node)?))).collect::<Outcome<Vec<_>>>()?;
        if !self.dry_run {
            Attendance::check_and_warn(&caches).await;
        }

        let mut machines = Vec::new();
        for (node, verdict) in verdicts {
            let name = node.name();
            match (verdict, self.dry_run) {
                (Verdict::Skip(why), true) => output::note(&format!("{name}: skipped, since {why}")),
                (Verdict::Skip(why), false) => output::line(&format!("{name}: skipped, since {why}"))?,
                (Verdict::Protect(machine), true) => {
                    output::note(&format!("{name}: Machine {machine} exists, and would be protected"));
                }
                (Verdict::Protect(machine), false) => {
                    protect(&caches, &machine).await?;
                    output::line(&format!("{name}: Machine {machine} exists, and is now protected"))?;
                }
                (Verdict::Adopt, true) => machines.push(self.machine(node)),
                (Verdict::Adopt, false) => {
                    caches.machines.create(name, &self.machine(node)).await?;
                    output::line(&format!("{name}: adopted{}", if self.protect { ", and protected" } else { "" }))?;
                }
            }
        }
        match self.output {
            Some(Format::Json) => Format::Json.print(&json!({"apiVersion": "v1", "kind": "List", "items": machines})),
            _ => output::print(&machines.iter().map(output::yaml).collect::<Outcome<Vec<_>>>()?.join("---\n")),
        }
    }

    fn machine(&self, node: &Node) -> Machine {
        let spec = MachineSpec {
            node_name: Some(node.name().to_owned()),
            provider_id: node.spec.provider_id.clone(),
            ..MachineSpec::default()
        };
        let mut machine = Machine::new(node.name(), spec);
        if self.protect {
            machine.annotations_mut().insert(names::CONFIRM_HOOK.to_owned(), CONFIRMER.to_owned());
        }
        machine
    }

    fn verdict(&self, caches: &Caches, node: &Node) -> Outcome<Verdict> {
        if let Some((key, owner)) =
            names::FOREIGN_MACHINE.iter().find_map(|key| Some((key, node.meta.annotations.get(key)?)))
        {
            return Ok(Verdict::Skip(format!("another Machine owns it ({key}: {owner})")));
        }
        if let Some(machine) = caches.machines_naming(Some(node.name()), node.spec.provider_id.as_deref()).first() {
            let name = machine.name();
            return Ok(if machine.is_deleting() {
                let undo = remedy::undo_if_possible(machine).map(|command| format!("; to undo that: {command}"));
                Verdict::Skip(format!("Machine {name} is being deleted{}", undo.unwrap_or_default()))
            } else if self.protect && !machine.is_annotated(&[names::CONFIRM_HOOK]) {
                Verdict::Protect(name.to_owned())
            } else {
                Verdict::Skip(format!("Machine {name} already names it"))
            });
        }
        match caches.machines.get(node.name()) {
            Some(_) => Err(Failure::BadInput(format!(
                "Machine {} exists, but is for another node; nothing was changed",
                node.name()
            ))),
            None => Ok(Verdict::Adopt),
        }
    }
}

async fn protect(caches: &Caches, name: &str) -> Outcome {
    let hook = json!({"metadata": {"annotations": {names::CONFIRM_HOOK: CONFIRMER}}});
    let is_protected = retrying(async || match caches.machines.get(name).filter(|machine| !machine.is_deleting()) {
        Some(machine) => caches.machines.patch(&machine, hook.clone()).await.map(|()| true),
        None => Ok(false),
    });
    is_protected.await?.then_some(()).ok_or_else(|| Failure::NotDone(format!("Machine {name} has just been deleted")))
}
