//! When a control-plane node may be taken out of service. No I/O.

use std::{collections::HashSet, sync::Arc};

use super::Wait;
use crate::{
    api::{Purpose, Reason, Uid},
    cluster::objects::Node,
};

pub struct ControlPlane<'a> {
    pub members: &'a [Arc<Node>],
    pub held: &'a HashSet<Uid>,
    pub holder: Option<&'a str>,
}

impl ControlPlane<'_> {
    pub fn objection(&self, node: &Node, purpose: Purpose) -> Option<Wait> {
        let is_held = |node: &Node| node.is_held() || self.held.contains(&node.meta.uid);
        let others = || self.members.iter().filter(|member| member.meta.uid != node.meta.uid);
        let busy = |other: &str, state: &str, remedy: &str| {
            let message = format!("control-plane node {other} is {state}; this drain starts when it is {remedy}");
            Some(Wait { reason: Reason::ControlPlaneBusy, message })
        };

        let holder = self.holder.filter(|holder| *holder != node.name());
        if let Some(other) = holder.or_else(|| others().find(|other| is_held(other)).map(|other| other.name())) {
            return busy(other, "held by decant", &format!("released; see decant status {other}"));
        }
        if let Some(message) = node.is_needed_as_last_of(self.members).filter(|_| purpose == Purpose::Removal) {
            return Some(Wait { reason: Reason::LastControlPlane, message });
        }
        // Taking out a node that serves nobody costs nothing, and a dead member must stay removable.
        // One that another drain holds was meant to come back, so its removal is judged afresh.
        let is_new_removal = purpose == Purpose::Removal && self.held.contains(&node.meta.uid);
        if (is_held(node) && !is_new_removal) || !node.is_ready() {
            return None;
        }
        if let Some(other) = others().find(|other| other.is_cordoned() && !node.is_cordoned()) {
            return busy(other.name(), "cordoned", "uncordoned");
        }
        others().find(|other| !other.is_ready()).and_then(|other| busy(other.name(), "not Ready", "Ready or removed"))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::names,
        fixtures::{merge, node, ready},
    };

    fn member(name: &str, state: &str) -> Arc<Node> {
        let mut fields = json!({"metadata": {"labels": {names::CONTROL_PLANE[0]: ""}}});
        for word in state.split(' ') {
            let more = match word {
                "cordoned" => json!({"spec": {"unschedulable": true}}),
                "tainted" => json!({"spec": {"taints": [{"key": names::CORDON_TAINT, "effect": "NoSchedule"}]}}),
                "held" => json!({"metadata": {"annotations": {names::HELD_SINCE: ""}}}),
                "allowed" => json!({"metadata": {"annotations": {names::ALLOW_LAST_CONTROL_PLANE: ""}}}),
                "deleted" => json!({"metadata": {"deletionTimestamp": crate::fixtures::at(0)}}),
                "dead" => ready("Unknown"),
                _ => json!({}),
            };
            merge(&mut fields, &more);
        }
        node(name, fields)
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
            ("dead", Some("dead"), None, Removal, None),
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
            let objection = ControlPlane { members: &members, held: &held, holder }.objection(&members[0], purpose);
            assert_eq!(
                objection.as_ref().map(|wait| wait.reason),
                expected,
                "{own}, beside {other:?}, lock {holder:?}"
            );
            assert!(expected != busy || objection.unwrap().message.contains("node other "));
        }
    }
}
