//! The `decant.dev/v1` kinds, and every annotation, label and reason that decant reads or writes.
#![expect(clippy::duplicated_attributes, reason = "clippy takes two printer columns of one type for a repeat")]

mod condition;
mod drain_policy;
mod duration;
mod gate;
mod machine;
pub mod names;
mod node_drain;
mod reason;
mod scalars;
mod selector;

pub use condition::{Condition, ConditionStatus, ConditionType, Conditions};
pub use drain_policy::{Day, DrainPolicy, DrainPolicySpec, DrainPolicyStatus, NodeCount, PodRule, RuleAction, Window};
pub use duration::{Duration, ParseDurationError};
pub use gate::{Gate, GateState, GateStatus, ObjectGate, PodsGate, PrometheusGate};
pub use machine::{
    DeletionStage, DrainSettings, Hook, InfrastructureRef, LifecycleHooks, Machine, MachinePhase, MachineSpec,
    MachineStatus, NodeRef,
};
pub use node_drain::{
    Blocker, CordonKind, DefaultAction, DrainPhase, NodeDrain, NodeDrainSpec, NodeDrainStatus, OnRelease, OnTimeout,
    PodCounts, PodRef, Purpose, Remedy, Suggestion, Target,
};
pub use reason::{BlockerReason, EventReason, Reason};
pub use scalars::{Time, Uid};
pub(crate) use scalars::{now, stamp};
pub use selector::{LabelOperator, LabelRequirement, LabelSelector};

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// The definitions of decant's kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![DrainPolicy::crd(), Machine::crd(), NodeDrain::crd()]
}
