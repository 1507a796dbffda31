//! Getting the pods off one node.
//!
//! [`plan`] decides which pods to evict, from the node's pods and the [`attempts`] so far. Each eviction is then a task
//! of its own ([`in_flight`]), which waits for the [`limiter`], is sent, and enqueues the node with its answer.
//!
//! A refused eviction is retried when the first of these comes:
//! - its budget allows a disruption again, and [`budget_slots`] gives that to this pod;
//! - the pod or its budgets change, or its backoff runs out (`Attempts::due`).
//!
//! [`replacements`] follows the pods that the cordon would not keep from coming back.

mod attempts;
mod budget_slots;
mod budget_watches;
mod evictor;
mod in_flight;
mod limiter;
mod node_pods;
mod plan;
mod replacements;
mod send;
mod stagger_turns;

#[cfg(test)]
pub use self::attempts::Attempts;
pub use self::{
    attempts::retry_delay,
    evictor::Evictor,
    node_pods::{NodePods, ObservedPods, PodWatch},
    plan::{EvictionPlan, Progress, plan},
};
