//! Finds the Node that belongs to a Machine, by the Machine's `nodeName` and `providerID`. The result is called the
//! Machine's link, and is recorded in `status.nodeRef` and in the `NodeLinked` condition. A Node is linked to at most
//! one Machine.
//!
//! This file reads only the controller's caches (its stores), and sends no request to the API server.
//!
//! The host is the physical or virtual machine, and the Node is the Kubernetes object that its kubelet registers.

use std::sync::Arc;

use decant_api::{ConditionType, DeletionStage, Machine, MachineStatus, NodeRef, Reason, Time, index};
use decant_core::{Custom, text};
use decant_rules::model::Node;

use super::stores::MachineStores;
use crate::cluster::MachineLookups;

/// The result of looking for a Machine's Node.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Node(Arc<Node>),
    None,
    /// A Node exists that may belong to this host, but decant cannot act on that Node for this Machine. The reason and
    /// the message say why.
    InDoubt(Reason, String),
}

impl Link {
    pub fn node(&self) -> Option<&Arc<Node>> {
        match self {
            Self::Node(node) => Some(node),
            _ => None,
        }
    }

    /// Writes the link to `status`: the `NodeLinked` condition, `nodeRef` and `providerID`. `nodeRef` outlasts a Node
    /// that is gone, and is cleared here only if another Machine has the Node.
    pub fn record(&self, status: &mut MachineStatus, now: Time) {
        let (linked, reason, message) = match (self, &status.node_ref) {
            (Self::Node(node), _) => (true, Reason::Linked, format!("linked to node {}", node.name())),
            (Self::None, Some(node)) => (false, Reason::NodeGone, format!("node {} is gone", node.name)),
            (Self::None, None) => (false, Reason::NodeNotFound, "no node matches the Machine's spec".to_owned()),
            (Self::InDoubt(reason, message), _) => (false, *reason, message.clone()),
        };
        status.conditions.set(ConditionType::NodeLinked, linked, reason, &message, now);
        if let Self::Node(node) = self {
            status.node_ref = Some(NodeRef { name: node.meta.name.clone(), uid: node.meta.uid.clone() });
            status.provider_id = node.spec.provider_id.clone().or(status.provider_id.take());
        } else if reason == Reason::NodeClaimed {
            status.node_ref = None;
        }
    }
}

/// Returns the host's providerID from the Machine's spec, or else the providerID that was recorded from its Node.
pub fn provider_id(machine: &Machine) -> Option<&str> {
    machine.spec.provider_id.as_deref().or_else(|| machine.status.as_ref()?.provider_id.as_deref())
}

pub fn find(stores: &MachineStores, machine: &Machine) -> Link {
    let names = machine.spec.node_name.as_deref().into_iter().chain(machine.node_ref().map(|node| node.name.as_str()));
    let by_provider = machine.spec.provider_id.iter().flat_map(|id| stores.cluster.nodes.find(index::provider(id)));
    let mut candidates: Vec<_> = names.filter_map(|name| stores.cluster.nodes.get(name)).chain(by_provider).collect();
    candidates.sort_by(|a, b| a.name().cmp(b.name()));
    candidates.dedup_by(|a, b| a.name() == b.name());
    link(machine, &candidates, |node| stores.machines.naming(Some(node.name()), node.spec.provider_id.as_deref()))
}

fn matches(machine: &Machine, node: &Node) -> bool {
    machine.spec.node_name.as_ref().is_none_or(|name| name == node.name())
        && provider_id(machine).is_none_or(|id| node.spec.provider_id.as_deref() == Some(id))
}

fn is_linked_to(machine: &Machine, node: &Node) -> bool {
    machine.node_ref().is_some_and(|linked| linked.uid == node.meta.uid)
}

/// Whether the Machine's deletion has reached the drain. From that stage on, decant has acted on the link, so the
/// Machine is never linked to another Node. That is what "committed" means here.
fn is_committed(machine: &Machine) -> bool {
    machine.stage() >= Some(DeletionStage::Draining)
}

/// Chooses the Machine's Node from `candidates`, which are the Nodes that share a name or a providerID with the
/// Machine. `rivals` returns the Machines that share a name or a providerID with a Node, and so may also claim it.
fn link(machine: &Machine, candidates: &[Arc<Node>], rivals: impl Fn(&Node) -> Vec<Arc<Machine>>) -> Link {
    let current = candidates.iter().find(|node| is_linked_to(machine, node));
    let in_doubt = |message| Link::InDoubt(Reason::NodeAmbiguous, message);
    // A Node with a different providerID belongs to a different host. A Node with the same providerID, or with none,
    // may belong to this Machine's host.
    let may_be_it = candidates
        .iter()
        .find(|node| node.spec.provider_id.is_none() || node.spec.provider_id.as_deref() == provider_id(machine));
    // A Machine gets no new Node once its deletion has reached the drain, or once it is being deleted and the Node that
    // it was linked to is gone.
    if is_committed(machine) || (machine.is_deleting() && machine.node_ref().is_some() && current.is_none()) {
        // A Node that cannot be linked any more matters only while the deletion could still destroy its host undrained.
        let is_at_stake = machine.spec.infrastructure_ref.is_some() && !machine.is_past_undo();
        return match (current, may_be_it) {
            (Some(node), _) => Link::Node(node.clone()),
            (None, Some(node)) if is_at_stake => {
                in_doubt(format!("node {} has registered anew, too late to be linked", node.name()))
            }
            (None, _) => Link::None,
        };
    }
    let matching: Vec<_> = candidates.iter().filter(|node| matches(machine, node)).collect();
    let node = match (current, matching.as_slice()) {
        (Some(node), _) if matches(machine, node) => node,
        (Some(node), _) => {
            return in_doubt(format!(
                "node {} was linked, but does not match all that the spec now names",
                node.name()
            ));
        }
        (None, [node]) => node,
        (None, []) => {
            return may_be_it.map_or(Link::None, |node| {
                in_doubt(format!("node {} matches the Machine's nodeName or its providerID, but not both", node.name()))
            });
        }
        (None, several) => {
            let names = text::list(several.iter().map(|node| node.name()), 5);
            return in_doubt(format!(
                "nodes {names} all have this providerID; delete the stale ones, or set spec.nodeName"
            ));
        }
    };

    // Of the Machines that claim the Node, the lowest rank wins: a Machine whose deletion has reached the drain, then a
    // Machine that is already linked to the Node, then the oldest Machine, and then the first by name.
    let rank = |machine: &Machine| {
        (!is_committed(machine), !is_linked_to(machine, node), machine.created(), machine.name().to_owned())
    };
    // A rival claims the Node if it is linked to the Node, or has no Node yet and could still be linked to this one. A
    // deleted Machine that has lost decant's finalizer claims nothing.
    let claims = |rival: &Machine| {
        (rival.has_finalizer() || !rival.is_deleting())
            && (is_linked_to(rival, node)
                || (rival.node_ref().is_none() && !is_committed(rival) && matches(rival, node)))
    };
    match rivals(node)
        .into_iter()
        .filter(|rival| claims(rival) && rank(rival) < rank(machine))
        .min_by_key(|rival| rank(rival))
    {
        Some(owner) => {
            Link::InDoubt(Reason::NodeClaimed, format!("node {} belongs to Machine {}", node.name(), owner.name()))
        }
        None => Link::Node(node.clone()),
    }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, machine, merge, node};
    use serde_json::{Value, json};

    use super::*;

    fn outcome(fields: &Value, nodes: &[(&str, Option<&str>)], rivals: &[Arc<Machine>]) -> String {
        let nodes: Vec<_> = nodes.iter().map(|(name, id)| node(name, json!({"spec": {"providerID": id}}))).collect();
        match link(&machine("m", fields.clone()), &nodes, |_| rivals.to_vec()) {
            Link::Node(node) => node.name().to_owned(),
            Link::None => "none".to_owned(),
            Link::InDoubt(reason, _) => reason.to_string(),
        }
    }

    fn linked(uid: &str, more: Value) -> Value {
        let mut fields = json!({"status": {"nodeRef": {"name": "n", "uid": uid}}});
        merge(&mut fields, &more);
        fields
    }

    #[test]
    fn a_node_must_match_all_that_is_named() {
        let by_id = json!({"spec": {"nodeName": null, "providerID": "a"}});
        let by_both = json!({"spec": {"providerID": "a"}});
        let deleting = json!({"metadata": {"deletionTimestamp": at(0)}});
        let ends_host = json!({"metadata": {"deletionTimestamp": at(0)}, "spec": {"providerID": "a", "infrastructureRef": {"kind": "VM", "name": "vm"}}});
        let had_id = json!({"status": {"providerID": "a"}});
        for (fields, nodes, expected) in [
            (json!({}), vec![], "none"),
            (json!({}), vec![("n", Some("a"))], "n"),
            (by_id.clone(), vec![("x", Some("a"))], "x"),
            (by_id.clone(), vec![("n", Some("a")), ("x", Some("a"))], "NodeAmbiguous"),
            (linked("n-uid", by_id), vec![("n", Some("a")), ("x", Some("a"))], "n"),
            (by_both.clone(), vec![("n", Some("a"))], "n"),
            (by_both.clone(), vec![("n", Some("b"))], "none"),
            (by_both.clone(), vec![("n", None)], "NodeAmbiguous"),
            (by_both.clone(), vec![("x", Some("a"))], "NodeAmbiguous"),
            (linked("n-uid", by_both), vec![("n", Some("b"))], "NodeAmbiguous"),
            (linked("old", had_id.clone()), vec![("n", Some("a"))], "n"),
            (linked("old", had_id), vec![("n", Some("b"))], "none"),
            (linked("old", deleting.clone()), vec![("n", None)], "none"),
            (linked("old", ends_host.clone()), vec![("n", Some("a"))], "NodeAmbiguous"),
            (linked("old", ends_host), vec![("n", Some("b"))], "none"),
            (deleting, vec![("n", None)], "n"),
            (json!({"status": {"deletionStage": "PreTerminateHooks"}}), vec![("n", None)], "none"),
        ] {
            assert_eq!(outcome(&fields, &nodes, &[]), expected, "{fields} {nodes:?}");
        }
    }

    #[test]
    fn a_node_has_one_machine() {
        let mine = linked("n-uid", json!({}));
        for (own, rival, fields, expected) in [
            (json!({}), "a", json!({}), "NodeClaimed"),
            (json!({}), "z", json!({}), "n"),
            (json!({}), "z", mine.clone(), "NodeClaimed"),
            (mine.clone(), "a", json!({}), "n"),
            (mine.clone(), "a", mine.clone(), "NodeClaimed"),
            (mine, "z", linked("n-uid", json!({"status": {"deletionStage": "Draining"}})), "NodeClaimed"),
            (json!({}), "a", linked("old", json!({})), "n"),
        ] {
            assert_eq!(
                outcome(&own, &[("n", None)], &[machine(rival, fields.clone())]),
                expected,
                "{own} against {rival} {fields}"
            );
        }
    }
}
