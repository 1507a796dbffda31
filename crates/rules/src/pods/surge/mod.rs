//! Surge: starting a Deployment pod's replacement before evicting it.
//!
//! Taking off the pod's `pod-template-hash` label makes its ReplicaSet let go of it and make another, while the pod
//! goes on serving and counting in its budget. The Deployment is never edited, so nothing fights an autoscaler.

mod forecast;
mod objection;
mod origin;
mod steps;
#[cfg(test)]
mod tests;

pub use self::{
    forecast::{why_not_enough, why_pointless},
    objection::objection,
    origin::{NameAndUid, SurgeOrigin, controller, replica_set},
    steps::{
        DeploymentPods, EvictionState, SurgeAdvice, SurgeFailure, SurgeState, SurgeStep, SurgeTask, cannot_create, step,
    },
};
