//! Decides which of a NodeRollout's nodes are due for their work, and in what order they start. Nodes are worked on in
//! groups: one zone at a time, with control-plane nodes apart from workers. This file does no I/O.
//!
//! The work is what the rollout does to each drained node, such as an upgrade or a reboot. A node is active while the
//! rollout has it in progress. "Workers" here are the nodes outside the control plane.

use decant_api::{ControlPlaneOrder, NodeRolloutSpec, Time, names::ZONE};
use decant_rules::{
    model::Node,
    policy::{self, Policies},
};
use decant_runtime::clock;

use super::marks::{NodeResult, ResultKind};

/// The state of a selected node that is neither active nor failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Due,
    /// The node is done or skipped. The time is when `spec.repeat` makes it due again.
    Finished(ResultKind, Option<Time>),
}

/// Returns whether `node` is due or finished. `key` is the Node annotation in which the rollout records its result, and
/// `began` is when the current revision began.
pub fn standing(spec: &NodeRolloutSpec, key: &str, node: &Node, began: Time, now: Time) -> Standing {
    let result = NodeResult::on(node, key).filter(|result| result.revision == spec.revision);
    let due_again = |result: &NodeResult| result.at.checked_add_signed(spec.repeat?.delta());
    // Without `expect` or `repeat`, nothing says that a node created after `began` needs the work. Such a node is
    // skipped, or an autoscaler could keep the rollout going for ever.
    let skips_new_nodes = spec.expect.is_none() && spec.repeat.is_none();
    // The API server's clock gave the node its time, and decant's clock gave `began`. Work on a new node does no harm,
    // but an older node must never miss its work.
    let is_new = node.meta.created() > began + clock::LARGEST_ERROR;
    match result.filter(|result| due_again(result).is_none_or(|again| now < again)) {
        Some(result) => Standing::Finished(result.result, due_again(&result)),
        None if skips_new_nodes && is_new => Standing::Finished(ResultKind::Skipped, None),
        None => Standing::Due,
    }
}

/// A group of nodes. Only worker nodes of the same group may be active together. Groups start in ascending order, which
/// compares the fields from first to last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeGroup<'a> {
    /// Whether the nodes are of the kind that starts second. `spec.controlPlane` says whether that is the workers or
    /// the control plane.
    pub is_late: bool,
    /// The node's topology domain under a DrainPolicy that selects it, or else the value of its zone label.
    pub zone: &'a str,
    pub is_control_plane: bool,
}

impl<'a> NodeGroup<'a> {
    pub fn of(spec: &NodeRolloutSpec, policies: &Policies, node: &'a Node) -> Self {
        let by_policy = policies.selecting(node).find_map(|policy| policy::domain(policy, node));
        let (zone, is_control_plane) =
            (by_policy.or(node.meta.labels.get(ZONE)).unwrap_or_default(), node.is_control_plane());
        Self { is_late: is_control_plane == (spec.control_plane == ControlPlaneOrder::Last), zone, is_control_plane }
    }

    /// Whether a node of this group may start while nodes of the `busy` groups are active.
    pub fn may_join(self, busy: &[Self]) -> bool {
        busy.iter().all(|other| *other == self && !other.is_control_plane)
    }
}

/// Sorts `nodes` into the order in which they start. `leader` is the node that runs decant's leader. That node comes
/// last in its group, so that the leader has to move only once.
pub fn sort(nodes: &mut [&Node], spec: &NodeRolloutSpec, key: &str, policies: &Policies, leader: Option<&str>) {
    // The nodes that were finished longest ago come first. Otherwise, under `repeat`, the first nodes could be due
    // again and restart before the last nodes had ever started. A node that has not had this revision (`None`) comes
    // before all of those. Ties go by group, then put the leader's node last, and then go by name.
    let last_turn = |node| NodeResult::on(node, key).filter(|last| last.revision == spec.revision).map(|last| last.at);
    nodes.sort_by_cached_key(|node| {
        (last_turn(node), NodeGroup::of(spec, policies, node), leader == Some(node.name()), node.name())
    });
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, node};
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_node_that_is_newer_than_the_revision_by_more_than_the_clocks_error_is_skipped() {
        let spec = serde_json::from_value(json!({"nodeSelector": {}})).unwrap();
        for (created, is_due) in [(99, true), (101, true), (104, true), (105, false)] {
            let node = node("a", json!({"metadata": {"creationTimestamp": at(created)}}));
            assert_eq!(standing(&spec, "key", &node, at(100), at(200)) == Standing::Due, is_due, "{created}");
        }
    }

    #[test]
    fn nodes_that_have_waited_longest_go_first_and_then_by_zone_leader_and_name() {
        let spec = serde_json::from_value(json!({"nodeSelector": {}, "repeat": "1h"})).unwrap();
        let nodes = [("a", "x", Some(("1", 9))), ("b", "y", Some(("1", 5))), ("c", "y", None), ("d", "x", None)]
            .into_iter()
            .chain([("e", "x", Some(("0", 9)))])
            .map(|(name, zone, last)| {
                let result = last.map(|(revision, seconds)| {
                    json!({"result": "Done", "revision": revision, "at": at(seconds)}).to_string()
                });
                node(
                    name,
                    json!({"metadata": {"labels": {ZONE: zone}, "annotations": {"rollout.decant.dev/r": result}}}),
                )
            });
        let nodes: Vec<_> = nodes.collect();
        let mut order: Vec<_> = nodes.iter().map(|node| &**node).collect();
        sort(&mut order, &spec, "rollout.decant.dev/r", &Policies::default(), Some("d"));
        assert_eq!(order.iter().map(|node| node.name()).collect::<String>(), "edcba");
    }
}
