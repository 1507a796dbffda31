//! decant takes Kubernetes nodes out of service.
//!
//! [`api`] has its kinds and names, for programs that ask for drains or own hooks. [`main`] is the `decant` command.

#![cfg_attr(test, allow(clippy::needless_pass_by_value, reason = "fixtures read better without borrows"))]

mod cli;
mod cluster;
mod concerns;
mod controllers;
mod manager;
mod notifications;
mod webhook;

pub use cli::main;
pub use decant_api as api;
