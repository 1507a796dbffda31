//! Starts and supervises what `decant run` runs. A [`Controller`] runs decant's controllers for the cluster that decant
//! is installed in. An [`Adapter`] serves the Machines of Cluster API or of OpenShift, and there is one for each system
//! that `--serve-machines` names. Each of these has its own leader election.

mod adapter;
mod cluster_controller;
mod install;
#[cfg(test)]
mod tests;
mod workload;

pub use self::{
    adapter::Adapter,
    cluster_controller::{Controller, EngineSettings, StartError},
};
