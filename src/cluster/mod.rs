//! Access to one Kubernetes cluster, shared by decant's controllers and commands. [`Cluster`] has the client and the
//! stores, which are local copies of objects that watches keep up to date. The other files here read from the stores
//! and the API server, and pass the results to the pure rules in `decant_rules`.
//!
//! Nothing here is global, so one process can serve several clusters side by side.

mod attached_volumes;
mod bookings;
mod gate_objects;
mod gates;
mod inventory;
mod load;
mod local_volumes;
mod lookups;
mod off_thread;
mod record_finder;
mod records;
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
    records::{Amendment, Records, WasDrained},
    safety::Intent,
    stores::Cluster,
};
