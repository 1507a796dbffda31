//! The drain engine. It serves every NodeDrain, whoever made it.
//!
//! [`admission`] decides which drains may start. For each node, [`reconcile`] then loops over [`observe`], [`decide`]
//! and [`act`]. Start with [`decide`], which reads from top to bottom as a drain goes. Its steps are carried out by
//! [`cordon`], [`eviction`], [`surge`] and [`status`].

mod act;
mod admission;
mod checks;
mod cordon;
mod decide;
mod engine;
mod eviction;
mod eviction_settings;
mod gauges;
mod node_queue;
mod observe;
mod reconcile;
mod records;
mod run;
mod sorted_drains;
mod state;
mod status;
mod surge;
mod unattended;
mod volume_warnings;

pub use self::{
    cordon::how_to_lift,
    gauges::export_gauges,
    run::run,
    status::remark_on_the_cordon,
    surge::{Eligibility, read_eligibility, read_surge_advice},
    unattended::{LOADS_FOR_RELEASE, release_unattended},
};
