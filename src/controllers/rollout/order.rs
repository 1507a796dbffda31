//! Which of a rollout's nodes are due, and in what order. No I/O.

use decant_api::{ControlPlaneOrder, NodeRolloutSpec, Time};
use decant_rules::{
    model::Node,
    policy::{self, Policies},
};

use super::marks::{NodeResult, ResultKind};

const ZONE: &str = "topology.kubernetes.io/zone";

/// How a selected node stands, if it is neither active nor failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Due,
    /// With when it is due again.
    Finished(ResultKind, Option<Time>),
}

/// `key` is the rollout's annotation, and `began` is when its revision did.
pub fn standing(spec: &NodeRolloutSpec, key: &str, node: &Node, began: Time, now: Time) -> Standing {
    let result = NodeResult::on(node, key).filter(|result| result.revision == spec.revision);
    let due_again = |result: &NodeResult| result.at.checked_add_signed(spec.repeat?.delta());
    // With neither, nothing says that a new node needs the work, and an autoscaler could keep the rollout going for ever.
    let skips_new_nodes = spec.expect.is_none() && spec.repeat.is_none();
    match result.filter(|result| due_again(result).is_none_or(|again| now < again)) {
        Some(result) => Standing::Finished(result.result, due_again(&result)),
        None if skips_new_nodes && node.meta.created() > began => Standing::Finished(ResultKind::Skipped, None),
        None => Standing::Due,
    }
}

/// Nodes that may be active together. Groups go in ascending order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct NodeGroup<'a> {
    /// Whether it is of the kind that goes second, workers or the control plane.
    pub is_late: bool,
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

/// `leader` is the node that runs decant's leader. It goes last in its group, so that the leader moves only once.
pub fn sort(nodes: &mut [&Node], spec: &NodeRolloutSpec, key: &str, policies: &Policies, leader: Option<&str>) {
    // Under `repeat`, the first nodes would otherwise be due again before the last have had their turn.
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
