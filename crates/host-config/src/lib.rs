//! Decides whether a change to a host's configuration needs a drain. This crate implements `decant needs-drain`.
//!
//! The inputs are the `actions` with which the host applies the change, such as a reboot or a reload of CRI-O, and the
//! old and new container registry configuration (`registries.conf`). `file` reads each configuration into the types of
//! `registries`, using `ignition` if it is embedded in an Ignition config or a MachineConfig. `compare` finds the
//! differences that running pods could notice, and `decide` combines those with the actions.
//!
//! A wrong "no drain" disrupts workloads, so input that is not understood is always an error and is never treated as an
//! empty configuration.

#![cfg_attr(test, allow(clippy::needless_pass_by_value, reason = "fixtures read better without borrows"))]

mod actions;
mod compare;
mod decide;
mod document;
mod error;
mod file;
mod ignition;
mod read_text;
mod registries;

pub use self::{
    actions::HostAction,
    decide::{DrainNeed, OnHazard, RegistryChange, decide},
    file::read,
};
