//! The NodeDrains that name one node, sorted by where each stands. No I/O.

use std::sync::Arc;

use super::{admission::Verdict, marks::Wanted};
use crate::{
    api::{Condition, Duration, NodeDrain, OnRelease, Reason, Target, names},
    cluster::{
        Custom,
        objects::{CORDONS, Crd, Mark, Node},
    },
    policy::Wait,
    request,
};

/// Each list is oldest first.
#[derive(Default)]
pub struct Roster {
    /// Not yet safe to act on, since their deletion would go unnoticed.
    pub without_finalizer: Vec<Arc<NodeDrain>>,
    /// Their Node does not exist.
    pub strays: Vec<Arc<NodeDrain>>,
    /// They name the Node, but have yet to record its UID.
    pub untied: Vec<Arc<NodeDrain>>,
    /// Admission has yet to answer for one.
    pub undecided: bool,
    /// One is about to be released by its requester, and until then changes nothing.
    pub has_lapsed: bool,
    /// One cannot be read, and may be holding the node.
    pub has_unreadable: bool,
    /// The one that the policies give the node.
    pub eviction_delay: Option<Duration>,
    pub waiting: Vec<(Arc<NodeDrain>, Wait)>,
    pub holders: Vec<Arc<NodeDrain>>,
    /// Deleted, whatever their Node.
    pub leaving: Vec<Arc<NodeDrain>>,
}

impl Roster {
    pub fn new(
        drains: Vec<Arc<NodeDrain>>,
        node: Option<&Node>,
        verdict: impl Fn(&NodeDrain) -> Option<Verdict>,
    ) -> Self {
        let mut roster = Self::default();
        for drain in drains {
            match (drain.is_deleting(), drain.has_finalizer(), node, drain.node_uid()) {
                (true, true, ..) => roster.leaving.push(drain),
                (true, false, ..) => {}
                (false, false, ..) => roster.without_finalizer.push(drain),
                (.., Some(_), None) => roster.untied.push(drain),
                (.., Some(node), Some(uid)) if node.meta.uid == *uid && request::has_lapsed(&drain, node) => {
                    roster.has_lapsed = true;
                }
                (.., Some(node), Some(uid)) if node.meta.uid == *uid => match verdict(&drain) {
                    Some(Verdict::Admitted) => roster.holders.push(drain),
                    Some(Verdict::Wait(wait)) => roster.waiting.push((drain, wait)),
                    None => roster.undecided = true,
                },
                _ => roster.strays.push(drain),
            }
        }
        roster
    }

    pub fn leaving_from<'a>(&'a self, node: &'a Node) -> impl Iterator<Item = &'a Arc<NodeDrain>> {
        self.leaving.iter().filter(|drain| drain.node_uid() == Some(&node.meta.uid))
    }

    /// Whether one had begun to evict from an earlier Node of this name.
    pub fn has_started_on_another(&self, node: &Node) -> bool {
        self.strays
            .iter()
            .chain(&self.leaving)
            .any(|drain| drain.has_started() && drain.node_uid() != Some(&node.meta.uid))
    }

    /// How the Node should be while nothing is being released.
    pub fn wanted_meanwhile(&self, node: &Node) -> Wanted {
        let mut wanted = self.wanted();
        // A drain that waits on a held node may be the one that cordoned it, just before a restart.
        let may_be_theirs = self.undecided || self.has_lapsed || (node.is_held() && !self.waiting.is_empty());
        if may_be_theirs || self.has_unreadable || self.leaving_from(node).next().is_some() {
            wanted.keep_all(node);
        } else if self.holders.is_empty() {
            // Someone stripped a finalizer, so nothing says whether the node is fit for service.
            wanted.handed_over.extend(CORDONS);
        }
        wanted
    }

    /// How the Node should be once those that are leaving have left.
    pub fn wanted_after(&self, node: &Node, keeps_cordon: impl Fn(&NodeDrain) -> bool) -> Wanted {
        let mut wanted = self.wanted();
        if self.has_lapsed || self.has_unreadable {
            wanted.keep_all(node);
        }
        // One that never had its turn has no say over the cordon of those that do.
        let had_a_say = self.leaving_from(node).filter(|drain| drain.is_admitted() || self.holders.is_empty());
        wanted
            .handed_over
            .extend(had_a_say.filter(|drain| keeps_cordon(drain)).map(|drain| Mark::from(drain.spec.cordon)));
        wanted
    }

    fn wanted(&self) -> Wanted {
        let mut wanted = Wanted::default();
        for holder in &self.holders {
            wanted.hold(holder.spec.cordon);
        }
        self.want_load_balancer_label(&mut wanted);
        if self.holders.is_empty() && self.waiting.iter().any(|(_, wait)| wait.is_for_a_turn()) {
            wanted.present.insert(Mark::QueuedTaint);
        }
        if self
            .holders
            .iter()
            .chain(self.waiting.iter().map(|(drain, _)| drain))
            .any(|drain| drain.is_annotated(&[names::PREVENT_SCALE_DOWN]))
        {
            wanted.present.insert(Mark::ScaleDownDisabled);
        }
        wanted
    }

    /// The label takes the traffic from pods that still serve, so it comes only once they are gone, or where a policy
    /// asks for connections to drain first.
    fn want_load_balancer_label(&self, wanted: &mut Wanted) {
        let has_given_up =
            |drain: &NodeDrain| drain.drained().and_then(Condition::known_reason) == Some(Reason::GaveUp);
        let is_evicting = self
            .holders
            .iter()
            .any(|drain| drain.spec.target == Target::Drained && !drain.is_finished() && !has_given_up(drain));
        wanted.delays_evictions = is_evicting && self.eviction_delay.is_some();
        if wanted.delays_evictions || self.holders.iter().any(|drain| drain.is_finished()) {
            wanted.present.insert(Mark::LoadBalancerLabel);
        } else if is_evicting {
            // The engine adds it just before it reports `Drained`.
            wanted.untouched.insert(Mark::LoadBalancerLabel);
        }
    }
}

/// Whether the cordon of `drain` stays on the Node when the drain goes. Uninstalling decant is no sign that a node is
/// fit for service.
pub fn keeps_cordon(drain: &NodeDrain, crd: &Crd) -> bool {
    crd.may_have_deleted(drain)
        || drain.spec.on_release == OnRelease::KeepCordoned
        || drain.is_annotated(&[names::KEEP_CORDON])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        drain::marks,
        fixtures::{at, condition, drain, node},
    };

    #[test]
    fn a_node_leaves_its_load_balancers_when_its_pods_are_gone_or_a_delay_asks_for_it() {
        let reporting = |holds, reason| json!({"status": {"conditions": [condition("Drained", holds, reason)]}});
        let cordon_only = json!({"spec": {"target": "Cordoned"}});
        for (fields, has_eviction_delay, is_labelled) in [
            (json!({}), false, false),
            (json!({}), true, true),
            (cordon_only.clone(), false, false),
            (cordon_only, true, false),
            (reporting(false, "GaveUp"), true, false),
            (reporting(true, "Drained"), false, true),
        ] {
            let node = node("n", json!({}));
            let roster = Roster::new(vec![drain("d", fields.clone())], Some(&node), |_| Some(Verdict::Admitted));
            let wanted = Roster { eviction_delay: has_eviction_delay.then_some(Duration::minutes(1)), ..roster }
                .wanted_meanwhile(&node);
            assert_eq!(wanted.present.contains(&Mark::LoadBalancerLabel), is_labelled, "{fields} {has_eviction_delay}");
        }
    }

    #[test]
    fn a_cordon_is_handed_over_only_when_no_drain_could_be_its_owner() {
        let annotations = json!({names::HELD_SINCE: at(0), names::ADDED: "unschedulable"});
        let held = node("n", json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}));
        let queued = Verdict::Wait(Wait { reason: Reason::Queued, message: String::new() });
        for (drains, verdict, has_unreadable, handed_over) in [
            (0, None, false, true),
            (0, None, true, false),
            (1, None, false, false),
            (1, Some(queued), false, false),
            (1, Some(Verdict::Admitted), false, false),
        ] {
            let roster = Roster::new(vec![drain("d", json!({})); drains], Some(&held), |_| verdict.clone());
            let wanted = Roster { has_unreadable, ..roster }.wanted_meanwhile(&held);
            let change = marks::change(&held, &wanted, at(1));
            assert!(change.as_ref().is_none_or(|change| change.removed.is_empty()), "{verdict:?}");
            assert_eq!(change.is_some_and(|change| !change.handed_over.is_empty()), handed_over, "{verdict:?}");
        }
    }
}
