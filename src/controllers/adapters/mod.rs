//! The adapters, which drain nodes for the Machines of Cluster API and OpenShift. The code calls these foreign
//! Machines, to tell them from decant's own Machine kind.
//!
//! An adapter keeps a pre-drain hook on each Machine that it serves. When a Machine is deleted and its own controller
//! waits for that hook, the adapter creates a NodeDrain. After the drain, the adapter removes the hook, and the
//! Machine's own controller goes on to delete the infrastructure.
//!
//! Unlike the other controllers that create NodeDrains, an adapter runs under a Lease of its own, and its NodeDrains
//! may be in a different cluster from its Machines.

mod access;
mod control_loop;
mod decide;
mod deletion_order;
mod drain_rules;
mod health_checks;
pub mod marks;
mod observe;
mod reconciler;
mod remediation;
pub mod report;
mod requests;
mod stores;
mod turn;

pub use self::{
    access::{Access, NodeCluster},
    observe::ForeignMachines,
    requests::{ForeignDeletion, is_for},
    stores::ManagementStores,
    turn::Turn,
};
