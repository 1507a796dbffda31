//! The rules that limit when a node may be taken out of service: the DrainPolicies, with their limits and maintenance
//! windows, and the built-in protection of the control plane. [`crate::admission`] applies them to the queue of drains,
//! to decide which drains may start.

mod control_plane;
mod limits;
mod outage;
mod policies;
mod wait;
pub mod window;

pub use self::{
    control_plane::ControlPlane,
    limits::{PolicyCount, current_domain},
    outage::GroupHealth,
    policies::{Objection, Policies, domain, first_match, selects, why_invalid, why_outside_windows, why_stopped},
    wait::Wait,
};
