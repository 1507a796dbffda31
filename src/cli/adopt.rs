//! `decant adopt`: a Machine for each node.

use kube::ResourceExt;

use super::{
    Connection,
    failure::{Failure, Outcome},
    output::{self, Format},
    targets::Targets,
};
use crate::{
    api::{Machine, MachineSpec, names},
    cluster::{Caches, Custom, objects::Node},
};

#[derive(clap::Args)]
pub struct Adopt {
    #[command(flatten)]
    targets: Targets,
    /// Every node
    #[arg(long, group = "targets")]
    all: bool,
    /// Add the pre-drain hook `confirm`, so that a stray delete or a GitOps prune drains nothing
    #[arg(long)]
    protect: bool,
    /// Print the Machines, and make none
    #[arg(long)]
    dry_run: bool,
    /// With --dry-run, the form to print [default: yaml]
    #[arg(long, short, ignore_case = true, value_name = "FORMAT", requires = "dry_run")]
    output: Option<Format>,
}

impl Adopt {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let caches = connection.caches().await?;
        let nodes = if self.all { caches.nodes.relist().await? } else { self.targets.resolve(&caches).await? };
        match caches.machines.relist().await {
            Err(error) if !(self.dry_run && error.is_unknown_kind()) => return Err(error.into()),
            _ => {}
        }
        let verdicts =
            nodes.iter().map(|node| Ok((node, reason_to_skip(&caches, node)?))).collect::<Outcome<Vec<_>>>()?;
        let mut machines = Vec::new();
        for (node, skip) in verdicts {
            match (skip, self.dry_run) {
                (Some(why), true) => output::note(&format!("{}: skipped, since {why}", node.name())),
                (Some(why), false) => output::line(&format!("{}: skipped, since {why}", node.name()))?,
                (None, true) => machines.push(self.machine(node)),
                (None, false) => {
                    caches.machines.create(node.name(), &self.machine(node)).await?;
                    output::line(&format!(
                        "{}: adopted{}",
                        node.name(),
                        if self.protect { ", and protected" } else { "" }
                    ))?;
                }
            }
        }
        match self.output {
            Some(Format::Json) => {
                Format::Json.print(&serde_json::json!({"apiVersion": "v1", "kind": "List", "items": machines}))
            }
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
            machine
                .annotations_mut()
                .insert(format!("{}confirm", names::PRE_DRAIN_HOOK[0]), "whoever confirms the deletion".to_owned());
        }
        machine
    }
}

fn reason_to_skip(caches: &Caches, node: &Node) -> Outcome<Option<String>> {
    if let Some((key, owner)) =
        names::FOREIGN_MACHINE.iter().find_map(|key| Some((key, node.meta.annotations.get(key)?)))
    {
        return Ok(Some(format!("another Machine owns it ({key}: {owner})")));
    }
    if let Some(machine) = caches.machines_naming(Some(node.name()), node.spec.provider_id.as_deref()).first() {
        return Ok(Some(format!("Machine {} already names it", machine.name())));
    }
    match caches.machines.get(node.name()) {
        Some(_) => Err(Failure::BadInput(format!(
            "Machine {} exists, but is for another node; nothing was changed",
            node.name()
        ))),
        None => Ok(None),
    }
}
