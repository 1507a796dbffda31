//! NodeRollouts: drain a node, work on it, prove that it is back, and return it.
//!
//! A node that is under way is recorded in the rollout's status, which outlasts a re-imaged Node. One that is done is
//! recorded on its Node, so that the status stays small however many there are.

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
mod requests;
pub mod revision;
mod state;
mod task;

pub use self::{decide::why_invalid, task::Rollout};
