//! What DrainPolicies and the rules of the control plane say about a node.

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
