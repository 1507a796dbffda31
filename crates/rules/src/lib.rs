//! The rules of draining, as plain functions of snapshots and the time. No I/O and no clock, so that the engine, the
//! requesters and `decant plan` all judge by the same code.

#![cfg_attr(test, allow(clippy::needless_pass_by_value, reason = "fixtures read better without borrows"))]

pub mod admission;
pub mod checks;
pub mod data_protection;
pub mod downtime;
pub mod expression;
pub mod fit;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
pub mod gates;
pub mod history;
pub mod model;
pub mod pods;
pub mod policy;
pub mod recovery;
pub mod safety;
pub mod stranding;
pub mod volumes;
