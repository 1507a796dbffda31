//! The controller of NodeRollouts. A rollout takes each node that it selects through the same stages: it drains the
//! node, has some work done on it (such as an upgrade or a reboot), checks that the node has come back healthy, and
//! returns the node to service. The rollout does not evict pods itself. It creates a NodeDrain, which the drain
//! controller carries out.
//!
//! A node that is in progress is recorded in the rollout's status, because the Node object may be replaced when its
//! host is re-imaged. A node that is done is recorded in an annotation of its Node, so that the status stays small
//! however many nodes there are.
//!
//! `reconciler` is the place to start reading. `observe` gathers the inputs, `decide` makes the decision without any
//! I/O, and `act` carries the decision out.

mod act;
mod decide;
mod estimate;
pub mod expect;
mod gauges;
pub mod heartbeat;
mod job_outcome;
mod jobs;
pub mod marks;
pub mod node_marks;
mod observe;
pub mod order;
mod protection;
mod reconciler;
pub mod requests;
pub mod revision;
mod state;
mod task;

pub use self::{decide::why_invalid, task::Rollout};
