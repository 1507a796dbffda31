//! Surge starts the replacement of a Deployment's pod before that pod is evicted.
//!
//! decant removes the pod's `pod-template-hash` label, which makes the ReplicaSet release the pod and create another.
//! Meanwhile the released pod keeps serving traffic, and still counts in its PodDisruptionBudget. The Deployment is
//! never edited, so decant does not conflict with an autoscaler.

mod deployment_pods;
mod forecast;
mod objection;
mod origin;
mod pace;
mod steps;
#[cfg(test)]
mod tests;

pub use self::{
    deployment_pods::DeploymentPods,
    forecast::{why_not_enough, why_pointless, why_unschedulable},
    objection::objection,
    origin::{NameAndUid, SurgeOrigin, SurgePlace, controller, replica_set},
    steps::{
        EvictionState, NOT_PERMITTED, SurgeAdvice, SurgeFailure, SurgeState, SurgeStep, SurgeTask, cannot_create, step,
    },
};
