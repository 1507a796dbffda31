//! What a drain does with each pod, and why a pod is still on its node.

mod answer;
pub mod blocker;
mod cause;
mod context;
mod cutoff;
mod node_state;
pub mod remedy;
mod snapshot;
pub mod stagger;
pub mod surge;
mod termination;
mod treatment;

#[cfg(test)]
pub use self::treatment::Treatment;
pub use self::{
    answer::EvictionAnswer,
    cause::{Cause, NEEDS_ACTION_AFTER, Urgency},
    context::{BudgetPods, PodContext},
    cutoff::Cutoff,
    node_state::{allow_for_an_only_node, allow_for_an_unready_node},
    snapshot::{ClusterSnapshot, is_own_pod},
    termination::TerminationWait,
    treatment::{ActionSource, OWN_POD_ORDER, PodAction, StayReason, unknown_label},
};
