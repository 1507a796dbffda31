//! The `status.conditions` of a Machine of Cluster API or OpenShift.
//!
//! To set its own condition, decant writes the whole list back. The conditions are therefore kept as raw JSON, so that
//! no field of another controller's condition is lost.

use decant_api::{ConditionStatus, Time};
use decant_core::{BuiltinCondition, stamp, text};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const LONGEST_MESSAGE: usize = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ForeignConditions(Vec<Value>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewCondition {
    pub r#type: &'static str,
    pub status: ConditionStatus,
    pub reason: String,
    pub message: String,
}

impl ForeignConditions {
    pub fn get(&self, r#type: &str) -> Option<BuiltinCondition> {
        BuiltinCondition::deserialize(self.0.iter().find(|condition| condition["type"] == r#type)?).ok()
    }

    pub fn without(&self, r#type: &str) -> Self {
        Self(self.0.iter().filter(|condition| condition["type"] != r#type).cloned().collect())
    }

    /// Adds or updates a condition, and returns whether anything changed. The transition time is kept unless the status
    /// changes.
    pub fn set(&mut self, new: &NewCondition, now: Time) -> bool {
        let (status, message) = (new.status.to_string(), text::shorten(&new.message, LONGEST_MESSAGE));
        let unchanged = self.get(new.r#type).filter(|old| old.status == status);
        if unchanged.as_ref().is_some_and(|old| old.reason == new.reason && old.message == message) {
            return false;
        }
        let since = stamp(unchanged.and_then(|old| old.last_transition_time).unwrap_or(now));
        let condition = json!({"type": new.r#type, "status": status, "reason": new.reason, "message": message, "lastTransitionTime": since});
        match self.0.iter_mut().find(|old| old["type"] == new.r#type) {
            Some(old) => *old = condition,
            None => self.0.push(condition),
        }
        true
    }
}
