//! Scenarios on a real control plane, with a folder for each controller and a file for each topic. They are one program, so that they can share one lab.
#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    clippy::needless_pass_by_value,
    clippy::wildcard_imports
)]

mod adapters;
mod assist;
mod cli;
mod drain;
mod faults;
mod install;
mod machine;
mod notifications;
mod policy;
mod releases;
mod repair;
mod rollout;
mod support;
