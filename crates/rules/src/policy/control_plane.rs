//! Decides when a control-plane node may be taken out of service. These rules apply with or without a DrainPolicy.
//!
//! decant takes out one control-plane node at a time, which a Lease called the control-plane lock enforces. It also
//! waits while another control-plane node is cordoned or not Ready, and does not remove the last node of a role.
//!
//! The members are the control-plane nodes, and a role is running either the API server or etcd. A node is out of
//! service from when decant lets a NodeDrain start on it until its NodeDrains are deleted, which messages call being
//! released. A node is dead once it has not been Ready for 5 minutes.

use std::{collections::HashSet, sync::Arc};

use decant_api::{Purpose, Reason, Time, Uid, names};
use strum::VariantArray;

use super::{GroupHealth, wait::Wait};
use crate::model::{ControlPlaneRole, Node};

pub struct ControlPlane<'a> {
    pub members: &'a [Arc<Node>],
    /// The nodes on which decant has let a NodeDrain start, even if the Node object does not show that yet.
    pub held: &'a HashSet<Uid>,
    /// The node that the control-plane lock names.
    pub holder: Option<&'a str>,
    pub now: Time,
}

fn busy(other: &str, state: &str, remedy: &str) -> Wait {
    let message = format!("control-plane node {other} is {state}; waiting until it is {remedy}");
    Wait { awaited_node: Some(other.to_owned()), ..Wait::new(Reason::ControlPlaneBusy, message) }
}

impl ControlPlane<'_> {
    /// Returns why a drain of `node` may not start, or `None` if it may.
    pub fn objection(&self, node: &Node, purpose: Purpose) -> Option<Wait> {
        // A further drain of a node that is already out of service needs no new check of the other members, unless it
        // turns a maintenance into a removal.
        let is_new_removal = purpose == Purpose::Removal && self.held.contains(&node.meta.uid);
        let needs_no_new_check = self.is_out_of_service(node) && !is_new_removal;
        self.about_the_lock(node, purpose)
            .or_else(|| self.about_peers(node, node.is_cordoned()).filter(|_| !needs_no_new_check))
    }

    /// Returns why the drained `node` may not be rebooted or have its infrastructure deleted now. The node has decant's
    /// cordon by this point, so only somebody else's cordon shows that it was out of service anyway.
    pub fn final_objection(&self, node: &Node, purpose: Purpose) -> Option<Wait> {
        self.about_the_lock(node, purpose).or_else(|| self.about_peers(node, node.is_cordoned_by_another()))
    }

    fn is_out_of_service(&self, node: &Node) -> bool {
        node.is_out_of_service() || self.held.contains(&node.meta.uid)
    }

    fn peers(&self, node: &Node) -> impl Iterator<Item = &Arc<Node>> {
        self.members.iter().filter(|member| member.meta.uid != node.meta.uid)
    }

    /// Returns why decant may not take `node` out of service however healthy the other members are: decant has taken
    /// out another member, or `node` is the last of its role and would be removed.
    pub fn about_the_lock(&self, node: &Node, purpose: Purpose) -> Option<Wait> {
        let holder = self.holder.filter(|holder| *holder != node.name());
        if let Some(other) =
            holder.or_else(|| self.peers(node).find(|peer| self.is_out_of_service(peer)).map(|peer| peer.name()))
        {
            return Some(busy(
                other,
                "out of service for a NodeDrain",
                &format!("released; see decant status {other}"),
            ));
        }
        let allowed = names::ALLOW_LAST_CONTROL_PLANE;
        if purpose != Purpose::Removal || node.meta.annotations.has(allowed) {
            return None;
        }
        let has_successor = |role| self.peers(node).any(|peer| peer.has_role(role) && !peer.meta.is_deleting());
        let role = ControlPlaneRole::VARIANTS.iter().find(|role| node.has_role(**role) && !has_successor(**role))?;
        let message = format!("{} is the last {role} node; add another, or annotate the Node {allowed}", node.name());
        Some(Wait::new(Reason::LastControlPlane, message))
    }

    /// Returns a wait if another member is cordoned or not Ready. If `was_cordoned` is true, the cordons of other
    /// members are ignored, because `node` is cordoned anyway and two cordoned members would wait for each other for
    /// ever.
    fn about_peers(&self, node: &Node, was_cordoned: bool) -> Option<Wait> {
        // Taking out a dead member costs nothing, and such a member must stay removable. But if most members of a role
        // are not Ready while the API server still answers, their Node statuses may be wrong and this member may still
        // be voting.
        let is_excused_in = |role: &ControlPlaneRole| {
            let peers = self.peers(node).filter(|peer| peer.has_role(*role)).map(|peer| -> &Node { peer });
            GroupHealth::of(peers.chain([node])).may_disregard(node, self.now)
        };
        if node.is_dead(self.now)
            && ControlPlaneRole::VARIANTS.iter().filter(|role| node.has_role(**role)).all(is_excused_in)
        {
            return None;
        }
        if let Some(peer) = self.peers(node).find(|peer| peer.is_cordoned() && !was_cordoned) {
            return Some(busy(peer.name(), "cordoned", "uncordoned"));
        }
        self.peers(node).find(|peer| !peer.is_ready()).map(|peer| busy(peer.name(), "not Ready", "Ready or removed"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, merge, node, unready_for};

    fn member(name: &str, state: &str) -> Arc<Node> {
        let mut fields = json!({"metadata": {"labels": {names::CONTROL_PLANE[0]: ""}}});
        for word in state.split(' ') {
            let more = match word {
                "cordoned" => json!({"spec": {"unschedulable": true}}),
                "tainted" => json!({"spec": {"taints": [{"key": names::CORDON_TAINT, "effect": "NoSchedule"}]}}),
                "held" => json!({"metadata": {"annotations": {names::HELD_SINCE: ""}}}),
                "by-decant" => json!({"metadata": {"annotations": {names::ADDED: "unschedulable"}}}),
                "allowed" => json!({"metadata": {"annotations": {names::ALLOW_LAST_CONTROL_PLANE: ""}}}),
                "deleted" => json!({"metadata": {"deletionTimestamp": at(0)}}),
                "dead" => unready_for("Unknown", 300),
                "blip" => unready_for("Unknown", 299),
                "etcd" => json!({"metadata": {"labels": {names::ETCD: "true"}}}),
                "only" => json!({"metadata": {"labels": {names::CONTROL_PLANE[0]: null}}}),
                "fine" | "beforehand" | "shared" => json!({}),
                _ => panic!("unknown word {word}"),
            };
            merge(&mut fields, &more);
        }
        node(name, fields)
    }

    #[test]
    fn at_the_end_every_rule_holds_again() {
        let (busy, last) = (Some(Reason::ControlPlaneBusy), Some(Reason::LastControlPlane));
        for (own, other, holder, expected) in [
            ("by-decant", "fine", "own", None),
            ("by-decant", "fine", "other", busy),
            ("by-decant", "held", "own", busy),
            ("by-decant", "cordoned", "own", busy),
            ("beforehand", "cordoned", "own", None),
            ("by-decant", "dead", "own", busy),
            ("beforehand", "dead", "own", busy),
            ("by-decant dead", "dead", "own", busy),
            ("by-decant dead", "cordoned", "own", None),
            ("by-decant blip", "cordoned", "own", busy),
            ("by-decant", "deleted", "own", last),
        ] {
            let members = [member("own", &format!("held cordoned {own}")), member("other", other)];
            let plane = ControlPlane { members: &members, held: &HashSet::new(), holder: Some(holder), now: at(0) };
            let objection = plane.final_objection(&members[0], Purpose::Removal);
            assert_eq!(objection.map(|wait| wait.reason), expected, "{own}, beside {other}, lock {holder}");
        }
    }

    #[test]
    fn a_dead_member_may_go_beside_another_only_while_most_members_are_ready() {
        let busy = Some(Reason::ControlPlaneBusy);
        for (own, ready, expected) in [("dead", 3, None), ("blip", 3, busy), ("dead", 1, busy)] {
            let mut members = vec![member("own", own), member("other", "dead")];
            members.extend((0..ready).map(|n| member(&format!("ready{n}"), "fine")));
            let plane = ControlPlane { members: &members, held: &HashSet::new(), holder: None, now: at(0) };
            assert_eq!(plane.objection(&members[0], Purpose::Removal).map(|wait| wait.reason), expected, "{own}");
        }
    }

    #[test]
    fn the_four_rules() {
        use Purpose::{Maintenance, Removal};
        let (busy, last) = (Some(Reason::ControlPlaneBusy), Some(Reason::LastControlPlane));
        for (own, other, holder, purpose, expected) in [
            ("fine", Some("fine"), None, Removal, None),
            ("fine", Some("fine"), Some("own"), Removal, None),
            ("fine", Some("fine"), Some("other"), Maintenance, busy),
            ("fine", None, Some("other"), Maintenance, busy),
            ("dead", Some("held"), None, Removal, busy),
            ("fine", Some("cordoned"), None, Maintenance, busy),
            ("fine", Some("tainted"), None, Maintenance, busy),
            ("cordoned", Some("cordoned"), None, Removal, None),
            ("dead", Some("cordoned"), None, Removal, None),
            ("fine", Some("dead"), None, Maintenance, busy),
            ("cordoned", Some("dead"), None, Maintenance, busy),
            ("dead", Some("dead"), None, Removal, busy),
            ("blip", Some("blip"), None, Maintenance, busy),
            ("blip", Some("cordoned"), None, Maintenance, busy),
            ("blip", Some("fine"), None, Removal, None),
            ("etcd only", Some("etcd only held"), None, Maintenance, busy),
            ("etcd only", Some("fine"), None, Maintenance, None),
            ("etcd only", Some("fine"), None, Removal, last),
            ("etcd", Some("fine"), None, Removal, last),
            ("etcd", Some("etcd only"), None, Removal, last),
            ("etcd only", Some("etcd"), None, Removal, None),
            ("held cordoned", Some("dead"), Some("own"), Maintenance, None),
            ("held cordoned", Some("dead"), Some("own"), Removal, None),
            ("held cordoned shared", Some("dead"), Some("own"), Removal, busy),
            ("held cordoned shared", Some("cordoned"), Some("own"), Removal, None),
            ("fine", None, None, Maintenance, None),
            ("fine", None, None, Removal, last),
            ("dead", None, None, Removal, last),
            ("held", None, Some("own"), Removal, last),
            ("fine", Some("deleted"), None, Removal, last),
            ("allowed", None, None, Removal, None),
        ] {
            let members: Vec<_> =
                [member("own", own)].into_iter().chain(other.map(|state| member("other", state))).collect();
            let held = own.contains("shared").then(|| members[0].meta.uid.clone()).into_iter().collect();
            let objection =
                ControlPlane { members: &members, held: &held, holder, now: at(0) }.objection(&members[0], purpose);
            assert_eq!(
                objection.as_ref().map(|wait| wait.reason),
                expected,
                "{own}, beside {other:?}, lock {holder:?}"
            );
            assert!(expected != busy || objection.unwrap().message.contains("node other "));
        }
    }
}
