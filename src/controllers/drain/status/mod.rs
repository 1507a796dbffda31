//! What the engine reports: in each NodeDrain's status, on the held Node, and in each DrainPolicy's status.

mod next;
mod node_conditions;
mod notes;
mod policy_counts;
mod writer;

pub use self::{
    next::{Completion, DrainState, HeldState, StatusUpdate, remark_on_the_cordon},
    node_conditions::NodeConditions,
    notes::StatusNotes,
    policy_counts::PolicyCounts,
    writer::StatusWriter,
};
