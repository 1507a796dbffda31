//! The order in which a KubeadmControlPlane finishes the deletions of its Machines. No I/O.
//!
//! A KubeadmControlPlane keeps a pre-terminate hook on each of its Machines. It removes that hook only from the deleted
//! Machine with the oldest deletionTimestamp, and it breaks ties by name. If a younger Machine took decant's
//! control-plane lock, it would keep the lock while it waited for the older Machine, which would wait for the lock.
//! decant therefore drains these Machines in the same order.
//!
//! The control-plane lock lets decant take only one control-plane node out of service at a time. A hook is an
//! annotation that makes a Machine's deletion wait until the hook's owner removes it.

use std::sync::Arc;

use decant_api::{Reason, Time, names};
use decant_core::{Meta, Metadata, Undecodable, text};
use decant_rules::{model::ForeignMachine, policy::Wait};
use serde::Deserialize;

use super::{marks, report};

/// Another deleted Machine of the same KubeadmControlPlane.
struct Sibling {
    name: String,
    deleted_at: Time,
    node: Option<String>,
    /// Whether the Machine still has decant's pre-drain hook.
    has_hook: bool,
}

/// The other deleted Machines of one Machine's KubeadmControlPlane, split by whether they were deleted before or after
/// that Machine. Each list has the oldest deletion first.
#[derive(Default)]
pub struct DeletionOrder {
    older: Vec<Sibling>,
    younger: Vec<Sibling>,
}

impl DeletionOrder {
    /// Finds the siblings of `machine`. A Machine that decant cannot decode still has its place in the order.
    pub fn of(machine: &ForeignMachine, readable: &[Arc<ForeignMachine>], unreadable: &[Arc<Undecodable>]) -> Self {
        let own = &machine.meta;
        let (Some(owner), Some(own_time)) = (machine.kubeadm_control_plane(), own.deletion_timestamp) else {
            return Self::default();
        };
        // The closure returns `None` for `machine` itself, for a Machine of another owner, and for a Machine that is
        // not being deleted.
        let sibling = |other: &Meta, node: Option<&str>| {
            let has_same_owner = other.namespace == own.namespace && other.controller()?.uid == owner.uid;
            (has_same_owner && other.name != own.name).then_some(())?;
            Some(Sibling {
                name: other.name.clone(),
                deleted_at: other.deletion_timestamp?,
                node: node.map(str::to_owned),
                has_hook: other.annotations.has(names::CLUSTER_API_HOOK),
            })
        };
        let undecoded = unreadable.iter().filter_map(|other| Metadata::deserialize(&other.object).ok());
        let mut siblings: Vec<_> = readable
            .iter()
            .filter_map(|other| sibling(&other.meta, other.node_name()))
            .chain(undecoded.filter_map(|other| sibling(&other.meta, None)))
            .collect();
        siblings.sort_by(|a, b| (a.deleted_at, &a.name).cmp(&(b.deleted_at, &b.name)));
        let (older, younger) =
            siblings.into_iter().partition(|other| (other.deleted_at, &other.name) < (own_time, &own.name));
        Self { older, younger }
    }

    /// Returns why `machine` may not be drained yet, or `None` if it does not have to wait for an older Machine.
    ///
    /// A Machine without the KubeadmControlPlane's hook does not wait, because nothing then keeps Cluster API from
    /// finishing it out of order. Removing that hook is also how an operator lets the Machine of a dead etcd member be
    /// deleted first.
    pub fn why_not_next(&self, machine: &ForeignMachine) -> Option<Wait> {
        let oldest = &self.older.first().filter(|_| machine.meta.annotations.has(names::KUBEADM_CLEANUP_HOOK))?.name;
        let message = format!(
            "the KubeadmControlPlane finishes the older Machine {oldest} first, so decant drains this Machine only \
             after {oldest} is gone. To protect etcd's quorum, {oldest} waits while any other member is down. {}",
            way_past_a_dead_member(machine, &machine.meta.name)
        );
        Some(Wait::new(Reason::ControlPlaneBusy, message))
    }

    /// Adds advice on how to proceed to the message of a Machine that is next in the order, but that waits for another
    /// control-plane node. Returns `None` if the KubeadmControlPlane's order has no bearing on this wait.
    ///
    /// The usual advice, to delete the dead member's Machine, is not enough here. That Machine would be the younger
    /// deletion, so the KubeadmControlPlane would not finish it first.
    pub fn with_way_on(&self, wait: &Wait, machine: &ForeignMachine) -> Option<Wait> {
        if wait.reason != Reason::ControlPlaneBusy || !machine.meta.annotations.has(names::KUBEADM_CLEANUP_HOOK) {
            return None;
        }
        // The advice depends on whether the node that this drain waits for belongs to a Machine that was deleted later.
        let awaited = self.younger.iter().find(|sibling| sibling.node.is_some() && sibling.node == wait.awaited_node);
        let cause = text::shorten(wait.message.trim_end_matches('.'), 300);
        let advice = match awaited {
            Some(Sibling { name, has_hook: true, .. }) => format!(
                "That node's Machine {name} was deleted later, so the KubeadmControlPlane will not remove it first. Leave \
                 decant's hook in place, because removing this member beside a dead one can cost etcd its quorum. {}",
                way_past_a_dead_member(machine, name)
            ),
            Some(Sibling { name, has_hook: false, .. }) => format!(
                "That node's Machine {name} is past decant's drain, but the KubeadmControlPlane finishes this Machine \
                 first. {}. If every etcd member is healthy instead, remove decant's hook from this Machine{}",
                way_past_a_dead_member(machine, name),
                report::way_out(machine)
            ),
            None => format!(
                "If that node is dead, repair it or delete its Machine; this message then gives the next step. Remove \
                 decant's hook only if every etcd member is healthy{}",
                report::way_out(machine)
            ),
        };
        Some(Wait::new(wait.reason, format!("{cause}. {advice}")))
    }
}

/// Returns advice on how to remove the Machine `dead` ahead of the order. Removing the dead member first never costs
/// quorum, because etcd loses no vote and needs no more votes than before.
fn way_past_a_dead_member(machine: &ForeignMachine, dead: &str) -> String {
    let command = marks::how_to_skip_kubeadm_cleanup(&machine.meta.namespace, dead);
    format!(
        "If the host of {dead} is dead, repair it, or else remove its etcd member with etcdctl and then run: {command}"
    )
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, merge, object};
    use serde_json::{Value, json};

    use super::*;

    /// A Machine of the KubeadmControlPlane `k` that was deleted at second 10, as each word changes it.
    fn fields(words: &str) -> Value {
        let owner = |kind, uid| json!([{"apiVersion": "a", "kind": kind, "name": "k", "uid": uid, "controller": true}]);
        let mut metadata = json!({
            "namespace": "f",
            "deletionTimestamp": at(10),
            "ownerReferences": owner("KubeadmControlPlane", "k"),
            "annotations": {names::KUBEADM_CLEANUP_HOOK: "", names::CLUSTER_API_HOOK: ""},
        });
        for word in words.split_whitespace() {
            let more = match word {
                "earlier" => json!({"deletionTimestamp": at(9)}),
                "later" => json!({"deletionTimestamp": at(11)}),
                "living" => json!({"deletionTimestamp": null}),
                "other-owner" => json!({"ownerReferences": owner("KubeadmControlPlane", "other")}),
                "worker" => json!({"ownerReferences": owner("MachineSet", "k")}),
                "other-namespace" => json!({"namespace": "g"}),
                "no-cleanup" => json!({"annotations": {names::KUBEADM_CLEANUP_HOOK: null}}),
                "handed-over" => json!({"annotations": {names::CLUSTER_API_HOOK: null}}),
                _ => panic!("unknown word {word}"),
            };
            merge(&mut metadata, &more);
        }
        json!({"apiVersion": "cluster.x-k8s.io/v1beta2", "metadata": metadata})
    }

    fn machine(name: &str, words: &str) -> Arc<ForeignMachine> {
        object(name, fields(words), json!({"status": {"nodeRef": {"name": format!("node-{name}")}}}))
    }

    #[test]
    fn a_machine_waits_only_for_an_older_deletion_of_its_own_control_plane() {
        for (own, name, other, waits) in [
            ("", "z", "earlier", true),
            ("", "z", "earlier handed-over no-cleanup", true),
            ("", "a", "", true),
            ("", "z", "", false),
            ("", "a", "later", false),
            ("", "a", "living", false),
            ("", "a", "earlier other-owner", false),
            ("", "a", "earlier other-namespace", false),
            ("worker", "a", "earlier worker", false),
            ("no-cleanup", "a", "earlier", false),
        ] {
            let machines = [machine("m", own), machine(name, other)];
            let wait = DeletionOrder::of(&machines[0], &machines, &[]).why_not_next(&machines[0]);
            let names_it = wait.map(|wait| wait.message.contains(&format!("older Machine {name} ")));
            assert_eq!(names_it, waits.then_some(true), "{own:?} beside {name} {other:?}");
        }
    }

    #[test]
    fn an_older_machine_that_cannot_be_decoded_keeps_its_place() {
        let unreadable = Undecodable {
            namespace: "f".into(),
            name: "z".into(),
            uid: "z-uid".into(),
            version: "1".into(),
            cause: String::new(),
            object: object("z", fields("earlier"), json!({"spec": "nonsense"})),
        };
        let own = machine("m", "");
        assert!(DeletionOrder::of(&own, &[], &[unreadable.into()]).why_not_next(&own).is_some());
    }

    #[test]
    fn the_oldest_machine_is_told_how_to_get_past_the_node_that_it_waits_for() {
        let wait =
            Wait { awaited_node: Some("node-z".to_owned()), ..Wait::new(Reason::ControlPlaneBusy, "a peer is down") };
        for (name, other, offers_to_skip_it, offers_to_unhook) in [
            ("z", "later", true, false),
            ("z", "later handed-over", true, true),
            ("z", "living", false, true),
            ("y", "later", false, true),
        ] {
            let machines = [machine("m", ""), machine(name, other)];
            let said =
                DeletionOrder::of(&machines[0], &machines, &[]).with_way_on(&wait, &machines[0]).unwrap().message;
            let offers = [marks::how_to_skip_kubeadm_cleanup("f", name), marks::how_to_unhook(&machines[0])];
            assert_eq!(offers.map(|command| said.contains(&command)), [offers_to_skip_it, offers_to_unhook], "{said}");
        }
    }
}
