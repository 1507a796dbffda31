//! One cluster as a value: its client, the stores that the engine and the requesters share, and their health.
//!
//! Nothing here is global, so a process can serve several clusters side by side.

mod attached_volumes;
mod gate_objects;
mod gates;
mod inventory;
mod load;
mod local_volumes;
mod lookups;
mod off_thread;
mod safety;
mod snapshots;
mod status;
mod stores;
pub mod undecodable;
pub mod workload_kubeconfig;
mod workloads;

pub use self::{
    gates::{GateError, GateNodes, GateReading},
    load::{Load, Loads},
    lookups::{DrainLookups, MachineLookups},
    off_thread::{evaluate_off_thread, off_thread},
    safety::Intent,
    stores::Cluster,
};
