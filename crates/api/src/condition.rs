use chrono::SubsecRound;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{Reason, Time};

/// The types of the conditions that decant writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr)]
pub enum ConditionType {
    /// On a NodeDrain.
    Cordoned,
    /// On a NodeDrain, a Machine and a held Node.
    Drained,
    /// On a held Node.
    DrainInProgress,
    /// On a Machine.
    NodeLinked,
    /// On a Machine.
    Drainable,
    /// On a Machine.
    VolumesDetached,
    /// On a Machine.
    Terminable,
    /// On a failed Machine that asks to be preserved.
    Preserved,
    /// On a DrainPolicy and a NodeRollout.
    Valid,
    /// On a Node that waits for its turn.
    MaintenancePlanned,
    /// On a Node, from the start of a rollout's work until its release.
    MaintenanceInProgress,
    /// On a NodeRollout.
    Complete,
    /// On a NodeRollout.
    Halted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

/// A standard Kubernetes condition.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    #[schemars(length(max = 316))]
    pub type_: String,
    /// Whether it holds.
    pub status: ConditionStatus,
    /// Why, as one word for programs.
    #[schemars(length(min = 1, max = 1024))]
    pub reason: String,
    /// Why, for people.
    #[schemars(length(max = 32768))]
    pub message: String,
    /// When the status last changed.
    pub last_transition_time: Time,
    /// The generation of the object that this was worked out from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }

    /// `None` for a reason that this version does not know.
    pub fn known_reason(&self) -> Option<Reason> {
        self.reason.parse().ok()
    }
}

/// Conditions, at most one of each type.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(pub Vec<Condition>);

/// Messages quote hooks and webhooks, which can be of any length; the API server refuses one over 32 KiB.
const LONGEST_MESSAGE: usize = 4096;

impl Conditions {
    pub fn get(&self, type_: ConditionType) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == <&str>::from(type_))
    }

    pub fn is_true(&self, type_: ConditionType) -> bool {
        self.get(type_).is_some_and(Condition::is_true)
    }

    pub fn reason(&self, type_: ConditionType) -> Option<Reason> {
        self.get(type_).and_then(Condition::known_reason)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first of these that is not true or, if all are, the last.
    pub fn first_unmet(&self, types: &[ConditionType]) -> Option<&Condition> {
        let present = || types.iter().filter_map(|type_| self.get(*type_));
        present().find(|condition| !condition.is_true()).or(present().next_back())
    }

    pub fn remove(&mut self, type_: ConditionType) {
        self.0.retain(|condition| condition.type_ != <&str>::from(type_));
    }

    /// Sets a condition, keeping its transition time unless its status changes.
    pub fn set(&mut self, type_: ConditionType, holds: bool, reason: Reason, message: &str, now: Time) {
        let status = holds.into();
        let unchanged = self.get(type_).filter(|old| old.status == status);
        let condition = Condition {
            type_: type_.to_string(),
            status,
            reason: reason.to_string(),
            message: decant_core::text::shorten(message, LONGEST_MESSAGE),
            last_transition_time: unchanged.map_or(now.trunc_subsecs(0), |old| old.last_transition_time),
            observed_generation: None,
        };
        match self.0.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
    }

    pub fn observe(&mut self, generation: Option<i64>) {
        for condition in &mut self.0 {
            condition.observed_generation = generation;
        }
    }
}
