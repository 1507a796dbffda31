//! The controller of RepairPolicies. A repair drains a node on which a trigger has fired, runs the policy's steps in
//! turn, and returns the node to service once it has stayed healthy.
//!
//! The controller neither evicts pods nor runs Jobs. It keeps the node out of service with a NodeDrain, and runs each
//! step as a NodeRollout of that one node, so a step has every guarantee that rollouts have. The state of a repair is a
//! [`record`] in an annotation of its Node.
//!
//! `reconciler` is the place to start reading. `detector` evaluates the triggers, and `decide` makes the decision
//! without any I/O.

mod conclusion;
mod decide;
mod detector;
mod gauges;
mod reconciler;
pub mod record;
mod requests;
mod step;
mod task;

pub use self::task::Repair;
