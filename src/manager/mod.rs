//! What `decant run` starts: a controller for its own cluster, and an adapter for each system whose Machines it serves.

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
