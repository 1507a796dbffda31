//! What DrainPolicies and the rules of the control plane say about a node.

mod control_plane;
mod limits;
mod policies;
mod wait;
mod window;

pub use self::{
    control_plane::ControlPlane,
    limits::PolicyCount,
    policies::{Objection, Policies, selects, why_closed, why_invalid},
    wait::Wait,
};
