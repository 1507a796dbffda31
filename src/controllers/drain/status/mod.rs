//! Everything that the drain controller reports through the API.
//!
//! [`next`] computes the status of a NodeDrain, [`writer`] decides when to write it, and [`notes`] holds what those two
//! need between reconciles. [`node_conditions`] maintains the conditions on the drained Node, and [`policy_counts`]
//! maintains the status of each DrainPolicy.

mod next;
mod node_conditions;
mod notes;
mod policy_counts;
mod writer;

pub use self::{
    next::{Completion, DrainState, StartedState, StatusUpdate, remark_on_the_cordon},
    node_conditions::NodeConditions,
    notes::StatusNotes,
    policy_counts::PolicyCounts,
    writer::StatusWriter,
};
