//! Whether a change to a host's configuration needs a drain.
//!
//! `file` reads a file, through `ignition` if it is wrapped, into `registries`. `compare` finds what running pods could
//! notice between two of those, and `verdict` weighs that with the `actions` that apply the change.
//!
//! A wrong "no drain" disrupts workloads, so whatever is not understood is an error and never an empty configuration.

mod actions;
mod compare;
mod document;
mod error;
mod file;
mod ignition;
mod registries;
mod verdict;

pub use self::{
    actions::Action,
    file::read,
    verdict::{Change, OnHazard, Verdict, decide},
};

/// A value from outside, cut to fit in a message.
fn excerpt(value: &str) -> String {
    crate::text::shorten(value, 200)
}
