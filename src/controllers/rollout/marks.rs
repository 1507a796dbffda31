//! What a rollout writes on Nodes. No I/O.

use decant_api::{ConditionType, NodeRollout, Reason, Time, names};
use decant_core::{Custom, stamp};
use decant_rules::model::Node;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// The value of the Node's annotation for a rollout.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeResult {
    pub result: ResultKind,
    pub revision: String,
    pub at: Time,
    /// Absent for a node that was skipped before any attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResultKind {
    Done,
    Skipped,
}

pub fn result_key(rollout: &str) -> String {
    format!("{}{rollout}", names::ROLLOUT_RESULT)
}

impl NodeResult {
    /// `key` is from [`result_key`]. A value that cannot be read counts as none.
    pub fn on(node: &Node, key: &str) -> Option<Self> {
        serde_json::from_str(node.meta.annotations.get(key)?).ok()
    }
}

/// The value of [`names::WORK_ATTEMPT`].
fn work_attempt(rollout: &NodeRollout, attempt: u64) -> String {
    format!("{}/{attempt}", rollout.name())
}

/// The rollout that has asked the Node for work, if one has.
pub fn asked_by(node: &Node) -> Option<&str> {
    node.meta.annotations.get(names::WORK_ATTEMPT)?.rsplit_once('/').map(|(rollout, _)| rollout)
}

/// Whether the Node has been asked for the work of this attempt, whether or not that is done.
pub fn has_been_asked(node: &Node, rollout: &NodeRollout, attempt: u64) -> bool {
    node.meta.annotations.get(names::WORK_ATTEMPT) == Some(&work_attempt(rollout, attempt))
}

/// The annotations that ask for the work of this attempt. `started` is for work that a worker has taken up already.
pub fn asking_for_work(rollout: &NodeRollout, attempt: u64, started: Option<&str>) -> Value {
    let attempt = work_attempt(rollout, attempt);
    json!({names::WORK: rollout.name(), names::WORK_ATTEMPT: attempt, names::WORK_STARTED: started, names::WORK_FAILED: null})
}

/// The annotations that take all of that off.
pub fn without_work() -> Value {
    json!({names::WORK: null, names::WORK_ATTEMPT: null, names::WORK_STARTED: null, names::WORK_FAILED: null})
}

/// Another writer's condition of this type is left alone.
pub fn has_own_condition(node: &Node) -> bool {
    let condition = node.condition(ConditionType::MaintenanceInProgress.into());
    condition.is_some_and(|condition| condition.reason == Reason::NodeRollout.to_string())
}

/// An entry of a patch of the Node's conditions. With no `rollout`, it removes the condition.
pub fn condition(rollout: Option<&str>, now: Time) -> Value {
    let r#type = ConditionType::MaintenanceInProgress.to_string();
    let Some(rollout) = rollout else { return json!({"type": r#type, "$patch": "delete"}) };
    json!({
        "type": r#type,
        "status": "True",
        "reason": Reason::NodeRollout.to_string(),
        "message": format!("see decant rollout status {rollout}"),
        "lastTransitionTime": stamp(now),
        "lastHeartbeatTime": stamp(now),
    })
}

/// The nodes that a [`names::RETRY`] or [`names::SKIP`] annotation names.
pub fn named_in<'a>(rollout: &'a NodeRollout, annotation: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    rollout.annotation(annotation).unwrap_or_default().split(',').map(str::trim).filter(|name| !name.is_empty())
}
