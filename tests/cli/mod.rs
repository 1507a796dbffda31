//! The command line.

mod check;
mod commands;
mod drain_consent;
mod forget;
mod kubeconfigs;
mod needs_drain;
mod plan_truth;
mod remedies;
mod removing;
mod reports;
mod watch;
