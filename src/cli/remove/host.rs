//! Resolves the arguments of `decant remove` to hosts, and describes what the removal of each host will do. A host is a
//! node, its Machine, or both: a node may not have a Machine yet, and a Machine may have outlived its Node.

use std::sync::Arc;

use decant_api::{ConditionType, Machine, Reason, names};
use decant_core::{Custom, text};
use decant_rules::{
    data_protection::DataLoss,
    model::{Node, kinds},
};
use decant_runtime::{Client, Store};

use crate::{
    cli::{
        failure::{Failure, Outcome},
        output,
        targets::{self, Targets},
        undo_copy::UndoCopy,
    },
    cluster::MachineLookups,
    controllers::machine::hooks::{self, HookPoint},
};

pub struct Host {
    /// The node's name, or the name that the user gave if there is no Node.
    pub name: String,
    /// `None` if only the host's Machine is left.
    pub node: Option<Arc<Node>>,
    /// `None` if the node has no Machine yet.
    pub machine: Option<Arc<Machine>>,
}

/// Finds the hosts that `targets` names or selects. Fails, before anything is changed, if any host cannot be removed.
pub async fn resolve(client: &Client, targets: &Targets, machines: &Store<Machine>) -> Outcome<Vec<Host>> {
    let without_a_node = lost_hosts(client, targets).await?;
    let (nodes, mut others) = match targets.look_up(client).await {
        // A selector that matches no Node is not an error if it matches Machines whose Nodes are gone.
        Err(Failure::BadInput(_)) if !without_a_node.is_empty() => Default::default(),
        found => found?,
    };
    others.extend(without_a_node);
    let mut hosts = nodes.into_iter().map(|node| of_node(node, machines)).collect::<Outcome<Vec<_>>>()?;
    let mut unknown = Vec::new();
    for name in others {
        match machines.naming(Some(&name), None).first() {
            // A Machine that is linked to a Node of another name is refused, because the plan would not show that Node.
            Some(machine) if machine.node_ref().is_none_or(|node| node.name == name) => {
                hosts.push(Host { name, node: None, machine: Some(machine.clone()) });
            }
            _ => unknown.push(name),
        }
    }
    // When the user runs the command again to follow removals, some of the removals may have finished. Unknown names
    // are therefore accepted as long as no new removal would start.
    if hosts.is_empty() || hosts.iter().any(Host::needs_consent) {
        targets::refuse_unknown("node", &unknown)?;
    }
    unknown.iter().for_each(|name| output::note(&format!("{name}: there is no such node, or no longer")));
    if let Some((host, why)) = hosts.iter().find_map(|host| Some((host, UndoCopy::objection(machines, &host.name)?))) {
        return Err(refusal(&host.name, &why));
    }
    match hosts
        .iter()
        .find(|host| host.machine.as_ref().is_some_and(|machine| machine.is_annotated(&[names::KEEP_NODE])))
    {
        Some(host) => Err(refusal(&host.name, &format!("has a Machine with the annotation {}", names::KEEP_NODE))),
        None => Ok(hosts),
    }
}

/// Returns the names of the Nodes that are gone but whose Machines match the selector.
async fn lost_hosts(client: &Client, targets: &Targets) -> Outcome<Vec<String>> {
    let Some(selector) = targets.selector().filter(|selector| !selector.trim().is_empty()) else {
        return Ok(Vec::new());
    };
    let selected = match client.list::<Machine>(kinds::machines().with_labels(selector)).await {
        // The selector is not valid. The caller reports that when it looks up the nodes.
        Err(error) if error.code() == Some(400) => Vec::new(),
        listed => listed?,
    };
    let is_lost = |machine: &&Arc<Machine>| {
        machine
            .status
            .as_ref()
            .is_some_and(|status| status.conditions.reason(ConditionType::NodeLinked) == Some(Reason::NodeGone))
    };
    let mut lost = Vec::new();
    for node in selected.iter().filter(is_lost).filter_map(|machine| machine.node_ref()) {
        if targets::find_node(client, &node.name).await?.is_none() {
            lost.push(node.name.clone());
        }
    }
    Ok(lost)
}

fn refusal(node: &str, why: &str) -> Failure {
    Failure::BadInput(format!("node {node} {why}; nothing was changed"))
}

/// Pairs `node` with its Machine. That is the Machine whose `status.nodeRef` has the Node's UID, or else the only
/// Machine that names the Node, if that Machine has no `nodeRef` and is not being deleted. Fails if Cluster API or
/// OpenShift owns the Node, if any other Machine names the Node, or if a new Machine's name would be taken.
fn of_node(node: Arc<Node>, machines: &Store<Machine>) -> Outcome<Host> {
    let (name, naming) = (node.name().to_owned(), machines.naming(Some(node.name()), node.spec.provider_id.as_deref()));
    let linked = naming.iter().find(|machine| machine.node_ref().is_some_and(|own| own.uid == node.meta.uid));
    let machine = match (linked, naming.first(), node.foreign_machine()) {
        (.., Some((key, owner))) => {
            return Err(refusal(&name, &format!("belongs to another system ({key}: {owner}), so delete that Machine")));
        }
        (Some(linked), ..) => Some(linked.clone()),
        (None, Some(first), _)
            if naming.iter().all(|other| other.id() == first.id())
                && first.node_ref().is_none()
                && !first.is_deleting() =>
        {
            Some(first.clone())
        }
        (None, Some(other), _) => {
            return Err(refusal(
                &name,
                &format!("is named by Machine {0}, which is not linked to it; see decant status {0}", other.name()),
            ));
        }
        (None, None, _) if machines.get(&name).is_some() => {
            return Err(refusal(&name, "has the name of another node's Machine"));
        }
        (None, None, _) => None,
    };
    Ok(Host { name, node: Some(node), machine })
}

impl Host {
    /// Whether the command would start or confirm this host's removal. This is false only if the Machine is already
    /// being deleted and does not have the hook `confirm`.
    pub fn needs_consent(&self) -> bool {
        self.machine
            .as_ref()
            .is_none_or(|machine| !machine.is_deleting() || machine.is_annotated(&[names::CONFIRM_HOOK]))
    }

    /// What the annotation on the host's Machine says about its local volumes.
    pub fn data_loss(&self) -> DataLoss {
        let value = self.machine.as_ref().and_then(|machine| machine.annotation(names::ALLOW_DATA_LOSS));
        DataLoss::by_annotation(value, DataLoss::Refused)
    }

    /// Whether the Node and the Machine are still as the plan showed them. `node` is the Node that has the host's name
    /// now.
    pub fn is_unchanged(&self, node: Option<&Node>, machines: &Store<Machine>) -> bool {
        let is_the_same_machine = match (&self.machine, node) {
            (Some(shown), _) => machines.latest(shown).is_some_and(|now| {
                (&now.spec, &now.metadata.annotations) == (&shown.spec, &shown.metadata.annotations)
            }),
            (None, node) => {
                machines.naming(Some(&self.name), node.and_then(|node| node.spec.provider_id.as_deref())).is_empty()
            }
        };
        is_the_same_machine && node.map(|node| &node.meta.uid) == self.node.as_ref().map(|node| &node.meta.uid)
    }

    /// Describes the steps of this host's removal, in order.
    pub fn render(&self) -> String {
        let (name, mut steps) = (&self.name, Vec::new());
        let Some(machine) = &self.machine else {
            return output::paragraph(
                0,
                &format!(
                    "{name} gets a Machine, is drained, and its Node is deleted. Its host stays on: stop its kubelet, or the Node registers again."
                ),
            );
        };
        if !self.needs_consent() {
            return output::paragraph(0, &format!("{name} is being removed already."));
        }
        let hooks = |point| {
            let all = hooks::with_work(machine, point).into_iter();
            let named =
                text::list(all.map(|hook| format!("{} (owner: {})", hook.name, text::shorten(&hook.owner, 100))), 20);
            (!named.is_empty()).then(|| format!("waits for the {point} hook {named}"))
        };
        steps.extend(
            machine.is_annotated(names::PAUSED).then(|| "waits until its Machine is no longer paused".to_owned()),
        );
        if self.node.is_none() && machine.node_ref().is_none() {
            steps.push("has never had a Node, so the drain and the pre-drain hooks are skipped".to_owned());
        } else if !machine.is_annotated(names::EXCLUDE_DRAINING) {
            steps.extend(hooks(HookPoint::PreDrain));
            steps.push(if self.node.is_some() { "is drained" } else { "has no Node to drain" }.to_owned());
        } else {
            steps.push("is NOT drained, since an annotation excludes it: its pre-drain hooks are skipped, and its pods die with it".to_owned());
        }
        steps.extend(hooks(HookPoint::PreTerminate));
        steps.extend(
            machine.spec.infrastructure_ref.as_ref().map(|host| format!("has its infrastructure deleted: {host}")),
        );
        steps.push(format!("is removed, with its Machine {}", machine.name()));
        output::paragraph(0, &format!("In its removal, {name}:"))
            + &steps.iter().map(|step| output::paragraph(2, step)).collect::<String>()
    }
}
