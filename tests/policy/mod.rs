//! DrainPolicies: limits, gates, the fit check, and what those cost.

mod costs;
mod fit;
mod gates;
mod limits;
