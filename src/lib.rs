//! decant takes Kubernetes nodes out of service.
//!
//! [`api`] has its kinds and names, for programs that ask for drains or own hooks. [`main`] is the `decant` command.

#![cfg_attr(test, allow(clippy::needless_pass_by_value, reason = "fixtures read better without borrows"))]

pub mod api;
mod cli;
mod clock;
mod cluster;
mod controller;
mod drain;
#[cfg(test)]
mod fixtures;
mod host_config;
mod model;
mod requesters;
mod rules;
mod runtime;
mod telemetry;
mod text;

pub use cli::main;
