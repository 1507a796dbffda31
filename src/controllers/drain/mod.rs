//! The drain controller, which cordons a node and evicts its pods for as long as a NodeDrain asks for that. It serves
//! every NodeDrain in the same way, whoever created it. When a NodeDrain is deleted, the controller releases it: it
//! undoes its changes to the Node and then removes the NodeDrain's finalizer.
//!
//! [`admission`] decides which drains may start. For each node, [`reconcile`] then loops over [`observe`], [`decide`]
//! and [`act`]. Start reading at [`decide`], which follows a drain from its beginning to its end. The steps that it
//! returns are carried out by [`cordon`], [`eviction`], [`surge`] and [`status`].
//!
//! [`assist`] applies the same rules to the evictions that other tools request.

mod act;
mod admission;
mod assist;
mod bookings;
mod checks;
mod cordon;
mod decide;
mod engine;
mod eviction;
mod eviction_settings;
mod gauges;
mod node_queue;
mod observe;
mod outages;
mod reconcile;
mod run;
mod sorted_drains;
mod state;
mod status;
mod surge;
mod unattended;
mod volume_warnings;

pub use self::{
    assist::{EvictionRequest, InboxSlot},
    cordon::how_to_lift,
    gauges::export_gauges,
    run::run,
    status::remark_on_the_cordon,
    surge::{Eligibility, read_eligibility, read_surge_advice},
    unattended::{LOADS_FOR_RELEASE, release_unattended},
};
