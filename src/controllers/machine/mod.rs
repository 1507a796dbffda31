//! Machines: linking each to its Node, noticing failure, and taking a deleted one through its stages.
//!
//! A Machine is two requesters: its deletion asks for one drain, and the preservation of a failed host for another.

mod deletion;
mod gauges;
mod health;
pub mod hooks;
mod link;
mod preservation;
mod reconciler;
mod requester;
mod requests;
mod stores;

pub use self::{
    requester::{MachineDeletion, Preservation, how_to_undo},
    requests::is_of_a_machine,
};
