//! How the state of a node changes what a drain does with the node's pods.

use std::sync::Arc;

use decant_api::Time;

use super::{
    context::PodContext,
    treatment::{ActionSource, PodAction},
};
use crate::model::Node;

/// The pods of a dead node serve nobody, whatever their status says, so they go at once. Those of a node that has only
/// just gone silent may be back in a moment, so they keep to their turns although they are marked as not ready.
pub fn allow_for_an_unready_node(context: &mut PodContext, node: &Node, now: Time) {
    // The Node and its pods come through different watches, and a kubelet that is back reports its Node first.
    let is_marked_for_its_node = !context.pod.is_ready() && (!node.is_ready() || context.pod.is_ready_by_its_kubelet());
    let has_no_other_guard = context.budgets.is_empty() && !context.is_surged();
    match context.treatment.action {
        PodAction::Stagger if node.is_dead(now) => context.treatment.action = PodAction::Evict,
        // Such a pod tolerates every taint, so nothing else would end it, and the host could never be removed.
        PodAction::WaitCompleted if node.is_dead(now) && context.treatment.source == ActionSource::Maintenance => {
            context.treatment.action = PodAction::Evict;
        }
        PodAction::Stagger | PodAction::Surge if is_marked_for_its_node && !node.is_dead(now) && has_no_other_guard => {
            (context.treatment.action, context.pod) = (PodAction::Stagger, context.pod.presumed_ready().into());
        }
        _ => {}
    }
}

/// Stagger and Surge wait for a replacement. If only this node can run that, then it comes only once the node is back.
///
/// In a cluster of several nodes this applies only to a rollout's drain, which returns the node by itself. Whoever asked
/// for any other drain may be about to add a node.
pub fn allow_for_an_only_node<'n>(
    context: &mut PodContext,
    node: &Node,
    is_a_rollouts: bool,
    nodes: impl FnOnce() -> &'n Vec<Arc<Node>>,
) {
    if !matches!(context.treatment.action, PodAction::Stagger | PodAction::Surge) || context.is_surged() {
        return;
    }
    let (placement, nodes) = (context.pod.placement(), nodes());
    // Any taint but that of a role may be lifted in a moment, as a network plugin's is once the node has started.
    let could_run_it = |other: &Arc<Node>| {
        other.name() != node.name() && placement.selects(other) && !placement.is_kept_off_by_role(other)
    };
    // In a cloud, an autoscaler may add a node for the replacement.
    let has_a_fixed_pool = is_a_rollouts && node.spec.provider_id.is_none();
    if nodes.len() == 1 || (has_a_fixed_pool && !nodes.iter().any(could_run_it)) {
        context.treatment.action = PodAction::Evict;
    }
}
