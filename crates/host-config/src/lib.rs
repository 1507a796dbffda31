//! Whether a change to a host's configuration needs a drain.
//!
//! `file` reads a file, through `ignition` if it is wrapped, into `registries`. `compare` finds what running pods could
//! notice between two of those, and `need` weighs that with the `actions` that apply the change.
//!
//! A wrong "no drain" disrupts workloads, so whatever is not understood is an error and never an empty configuration.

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
