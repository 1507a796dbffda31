//! Adjusts a pod's action for a node that is not Ready, or that is the only node on which the pod can run.
//!
//! Two actions wait for a replacement: Surge starts it before the eviction, and Stagger evicts a controller's pods one
//! at a time. This file drops such waits where they could achieve nothing. A node is called dead once it has not been
//! Ready for 5 minutes.

use std::sync::Arc;

use decant_api::Time;

use super::{
    blocker::may_advise_surge,
    context::PodContext,
    treatment::{ActionSource, PodAction},
};
use crate::{autoscaler, model::Node};

/// Changes the pod's action to suit a node that is not Ready. It may also replace `context.pod` with a copy that is
/// marked as ready.
///
/// The pods of a dead node serve no traffic, whatever their status says, so they are not staggered. A node that has
/// only just become unreachable may be back in a moment, so its pods are still evicted one at a time although they are
/// marked as not ready.
pub fn allow_for_an_unready_node(context: &mut PodContext, node: &Node, now: Time) {
    // A pod may still be marked as not ready when its Node is Ready again. The Node and its pods come through different
    // watches, and a kubelet that is back reports its Node first.
    let is_marked_for_its_node = !context.pod.is_ready() && (!node.is_ready() || context.pod.is_ready_by_its_kubelet());
    // A PodDisruptionBudget, or a surge that is under way, already paces the eviction.
    let has_no_other_guard = context.budgets.is_empty() && !context.is_surged();
    match context.treatment.action {
        PodAction::Stagger if node.is_dead(now) => context.treatment.action = PodAction::Evict,
        // A maintenance Job's pod tolerates every taint, so nothing else would end it on a dead node, and the host
        // could never be removed.
        PodAction::WaitCompleted if node.is_dead(now) && context.treatment.source == ActionSource::Maintenance => {
            context.treatment.action = PodAction::Evict;
        }
        PodAction::Stagger | PodAction::Surge if is_marked_for_its_node && !node.is_dead(now) && has_no_other_guard => {
            (context.treatment.action, context.pod) = (PodAction::Stagger, context.pod.presumed_ready().into());
        }
        _ => {}
    }
}

/// What is to become of a node after its drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AfterTheDrain {
    Removed,
    /// Whoever asked for the drain returns the node to service, and may add another node meanwhile.
    Returned,
    /// A NodeRollout returns the node to service by itself, with nobody watching who could add a node.
    ReturnedByARollout,
}

/// Changes Stagger or Surge to a plain eviction if only this node can run the pod, because the replacement could not
/// start until the node is back in service. This also sets `context.has_no_other_node`, so that Surge is not advised
/// for the pod either. In a cluster of several nodes, this applies only to the drain of a NodeRollout.
pub fn allow_for_an_only_node<'n>(
    context: &mut PodContext,
    node: &Node,
    after: AfterTheDrain,
    nodes: impl FnOnce() -> &'n Vec<Arc<Node>>,
) {
    let would_wait = matches!(context.treatment.action, PodAction::Stagger | PodAction::Surge);
    let may_be_replaced = after == AfterTheDrain::Removed || autoscaler::shows_on(node);
    if may_be_replaced || context.is_surged() || !(would_wait || may_advise_surge(context)) {
        return;
    }
    let (placement, nodes) = (context.pod.placement(), nodes());
    // Only role taints count. Any other taint may be removed in a moment, as a network plugin's taint is once the node
    // has started.
    let could_run_it = |other: &Arc<Node>| {
        other.name() != node.name() && placement.selects(other) && !placement.is_kept_off_by_role(other)
    };
    // In a cloud, an autoscaler may add a node for the replacement.
    let has_a_fixed_pool = after == AfterTheDrain::ReturnedByARollout && node.spec.provider_id.is_none();
    context.has_no_other_node = nodes.len() == 1 || (has_a_fixed_pool && !nodes.iter().any(could_run_it));
    if context.has_no_other_node && would_wait {
        context.treatment.action = PodAction::Evict;
    }
}
