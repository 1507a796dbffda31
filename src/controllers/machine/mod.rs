//! The controller of decant's own Machine kind, which stands for one host. The controller links each Machine to its
//! Node, notices when the host fails, and takes a deleted Machine through the stages that remove the host.
//!
//! The controller never cordons a node or evicts a pod itself. It is a requester, which means that it creates
//! NodeDrains for the drain controller to carry out. A Machine asks for a NodeDrain in two cases: when the Machine is
//! deleted, and when its failed host is preserved for debugging.

mod conclusion;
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
    conclusion::conclude_undone,
    requester::{MachineDeletion, Preservation, how_to_undo},
    requests::is_of_a_machine,
};
