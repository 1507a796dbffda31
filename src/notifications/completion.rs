//! Decides whether a rollout has completed in a way that is worth a message. This file does no I/O.

use std::sync::Arc;

use chrono::TimeDelta;
use decant_api::{ConditionType, NodeRollout, Time, Uid};
use decant_core::{Custom, text};
use decant_rules::model::Node;

use crate::controllers::rollout::marks::{self, NodeResult, ResultKind};

/// A completion that is older than this is no longer news, as when notifications have just been turned on.
const NEWS_FOR: TimeDelta = TimeDelta::hours(1);

#[derive(Clone, Debug, PartialEq)]
pub struct Completion {
    pub rollout: String,
    pub uid: Uid,
    /// What tells this completion from the rollout's earlier ones.
    pub occasion: String,
    pub at: Time,
    pub summary: String,
}

/// Returns the rollout's latest completion, if it is complete now. `nodes` returns all Nodes.
pub fn of(rollout: &NodeRollout, nodes: impl FnOnce() -> Vec<Arc<Node>>, now: Time) -> Option<Completion> {
    let status = rollout.status.as_ref().filter(|_| rollout.repair_policy().is_none())?;
    let is_current = |complete: &&decant_api::Condition| complete.observed_generation == rollout.metadata.generation;
    let complete = status.conditions.get(ConditionType::Complete).filter(|own| own.is_true()).filter(is_current)?;
    // A rollout that repeats completes after every round of checks. Only a round in which work was done is news.
    let (at, progress) = if rollout.spec.repeat.is_some() {
        let key = marks::result_key(rollout.name());
        let results = nodes().into_iter().filter_map(|node| NodeResult::on(&node, &key));
        let at = results.filter(|result| result.result == ResultKind::Done).map(|result| result.at).max()?;
        (at, at.to_string())
    } else {
        (complete.last_transition_time, status.attempts.to_string())
    };
    (now - at < NEWS_FOR).then(|| Completion {
        rollout: rollout.name().to_owned(),
        uid: rollout.id(),
        occasion: text::digest(&[&rollout.spec.revision, &progress]),
        at,
        summary: format!("revision {}: {}", rollout.spec.revision, complete.message),
    })
}
