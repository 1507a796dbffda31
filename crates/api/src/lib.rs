//! The `decant.dev/v1` API: decant's seven kinds, and every annotation, label and reason that decant reads or writes.
//!
//! A [`NodeDrain`] takes one node out of service, and a [`DrainPolicy`] limits when drains may start. A [`Machine`]
//! removes a host when it is deleted, and a [`NodeRollout`] does maintenance on many nodes. A [`RepairPolicy`] fixes
//! bad nodes. All three work by creating NodeDrains. A [`DrainRecord`] is the history of a deleted NodeDrain. An [`AssistedDrain`] tracks a drain that
//! another tool is making.
//!
//! The doc comments on the types that derive `JsonSchema` become the descriptions in the CRDs, which operators read
//! with `kubectl explain`. They are therefore plain text, and name fields as the YAML does.
#![expect(clippy::duplicated_attributes, reason = "clippy takes two printer columns of one type for a repeat")]

mod assisted_drain;
mod condition;
mod drain_policy;
mod drain_record;
mod duration;
mod gate;
pub mod index;
mod machine;
pub mod names;
mod node_drain;
mod node_rollout;
mod reason;
mod recorded;
mod repair_policy;
mod repair_status;
mod rollout_status;
mod rollout_step;
mod stored;

pub use assisted_drain::{AssistedDrain, AssistedDrainSpec, RequestedEviction};
pub use condition::{Condition, ConditionStatus, ConditionType, Conditions};
pub use decant_core::{LabelOperator, LabelRequirement, LabelSelector, Time, Uid};
pub use drain_policy::{Day, DrainPolicy, DrainPolicySpec, DrainPolicyStatus, NodeCount, PodRule, RuleAction, Window};
pub use drain_record::{Conclusion, DrainRecord, DrainRecordSpec, MadeFor, NodeOutcome, RequestResult, RequesterKind};
pub use duration::{Duration, DurationOrZero, ParseDurationError};
pub use gate::{Gate, GateState, GateStatus, ObjectGate, PodsGate, PrometheusGate};
pub use machine::{
    AtDeletion, DeletionStage, DrainSettings, Hook, InfrastructureRef, LifecycleHooks, Machine, MachinePhase,
    MachineSpec, MachineStatus, NodeRef,
};
pub use node_drain::{
    Blocker, CordonKind, DefaultAction, DrainPhase, MOST_RULES, NodeDrain, NodeDrainSpec, NodeDrainStatus, OnRelease,
    OnTimeout, PodCounts, PodRef, Purpose, Remedy, Suggestion, Target,
};
pub use node_rollout::{ControlPlaneOrder, NodeRollout, NodeRolloutSpec};
pub use reason::{BlockerReason, EventReason, Reason};
pub use recorded::{PodOutcome, RecordedBlocker, RecordedOutage, RecordedPod};
pub use repair_policy::{ConditionTrigger, RepairPolicy, RepairPolicySpec, RepairStep, TaintTrigger, Trigger};
pub use repair_status::{RepairCounts, RepairPolicyStatus, RepairStage, RepairedNode};
pub use rollout_status::{
    HealthyWorkload, OutsideWork, Procedure, RolloutCounts, RolloutNode, RolloutPhase, RolloutRevision, RolloutStage,
    RolloutStatus, UnreadyNode, WaitingNode,
};
pub use rollout_step::RolloutStep;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;

/// Returns the CustomResourceDefinitions of all of decant's kinds.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![
        AssistedDrain::crd(),
        DrainPolicy::crd(),
        DrainRecord::crd(),
        Machine::crd(),
        NodeDrain::crd(),
        NodeRollout::crd(),
        RepairPolicy::crd(),
    ]
}
