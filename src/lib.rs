//! decant takes Kubernetes nodes out of service.
//!
//! [`api`] has its kinds and names, for programs that ask for drains or own hooks. [`main`] is the `decant` command.

#![cfg_attr(test, allow(clippy::needless_pass_by_value, reason = "fixtures read better without borrows"))]

pub mod api;
mod cli;
mod cluster;
mod drain;
#[cfg(test)]
mod fixtures;
mod host_config;
mod machine;
mod pods;
mod policy;
mod protocols;
mod request;
mod telemetry;
mod text;

pub use cli::main;
