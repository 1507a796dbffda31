//! Evicts the pods of a node.
//!
//! [`mod@plan`] decides which pods to evict, from the node's pods and the [`attempts`] so far. Each eviction then runs
//! as a task of its own in [`in_flight`]. The task waits for the [`limiter`], sends the request, and enqueues the node
//! when the answer arrives.
//!
//! A refused eviction is retried as soon as one of these happens:
//!
//! - The pod's PodDisruptionBudget (PDB) allows a disruption again, and [`budget_slots`] assigns that disruption to
//!   this pod.
//! - The pod or its PDBs change, or its backoff runs out. See `Attempts::due`.
//!
//! [`replacements`] tracks the pods whose replacements could be bound to the node in spite of the cordon.

mod attempts;
mod budget_slots;
mod budget_watches;
mod counting;
mod evictor;
mod in_flight;
mod limiter;
mod node_pods;
mod plan;
mod replacements;
mod requested;
mod send;
mod stagger_turns;
mod workload_watches;

#[cfg(test)]
pub use self::attempts::Attempts;
pub use self::{
    attempts::retry_delay,
    evictor::Evictor,
    node_pods::{NodePods, ObservedPods, PodWatch},
    plan::{EvictionPlan, Progress, plan},
    requested::{Passage, Requested},
    workload_watches::{WorkloadPods, WorkloadWatches},
};
