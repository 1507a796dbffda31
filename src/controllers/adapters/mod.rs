//! The Machines of Cluster API and OpenShift. decant keeps a pre-drain hook on each that it serves, drains its node when
//! its controller waits for that hook, and then hands the Machine back to be ended.
//!
//! Unlike the other requesters, this one runs under a Lease of its own, and its NodeDrains may be in another cluster.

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
