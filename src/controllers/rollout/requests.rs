//! Builds and recognises the NodeDrains that a NodeRollout creates. Each attempt (one try of the rollout on one node)
//! gets its own NodeDrain, because the outcome of a NodeDrain is final and a retry needs a new drain.

use decant_api::{MadeFor, NodeDrain, NodeRollout, Purpose, RequesterKind, RolloutNode, RolloutStage, Time, names};
use decant_core::{Cached, Custom, text};
use decant_rules::model::{Node, user_of};

use crate::{
    cluster::WasDrained,
    controllers::requesters::{
        conclusion::RequestForNode,
        request::{self, Request},
    },
};

/// The label value that identifies a rollout as the requester, or creator, of a NodeDrain.
pub const LABEL: &str = "rollout";

/// Describes the NodeDrain for attempt number `attempt`, which is on `node`.
pub fn request(rollout: &NodeRollout, node: &Node, attempt: u64) -> Request {
    let mut request = Request::new(LABEL, &request_id(rollout, attempt), node)
        .by(user_of(rollout).as_deref())
        .annotated(names::ROLLOUT, rollout.name())
        .annotated(names::REVISION, revision_of(rollout, attempt));
    request.spec.reason = Some(reason(rollout.name()));
    request.with_settings(&rollout.spec.drain)
}

/// Describes the rollout's request for `node`, for the history. `entry` is `None` for a node that has not been started.
pub fn for_node(rollout: &NodeRollout, node: &str, entry: Option<&RolloutNode>, now: Time) -> RequestForNode {
    let revision = entry.map_or(&rollout.spec.revision, |entry| &entry.revision).clone();
    RequestForNode {
        drained: match entry.map(|entry| entry.stage) {
            None => WasDrained::No,
            Some(RolloutStage::Preparing | RolloutStage::Draining) => WasDrained::Unknown,
            Some(_) => WasDrained::Yes,
        },
        requester: LABEL,
        id: request_id(rollout, entry.map_or(text::digest(&[&revision]), |entry| entry.attempt.to_string())),
        node: node.to_owned(),
        made_for: MadeFor {
            kind: RequesterKind::NodeRollout,
            name: rollout.name().to_owned(),
            revision: Some(revision),
        },
        user: user_of(rollout),
        reason: reason(rollout.name()),
        purpose: Purpose::Maintenance,
        requested_at: entry.map_or(now, |entry| entry.started_at),
    }
}

fn request_id(rollout: &NodeRollout, attempt: impl std::fmt::Display) -> String {
    format!("{}.{attempt}", rollout.identity().uid)
}

/// Returns the UID of the rollout that made the request with this ID.
pub fn rollout_uid(request_id: &str) -> Option<&str> {
    request_id.rsplit_once('.').map(|(uid, _)| uid)
}

/// Returns the `spec.reason` of the NodeDrains of the rollout with this name.
pub fn reason(rollout: &str) -> String {
    format!("NodeRollout {rollout}")
}

/// Returns the revision that an attempt applies. An attempt that the status does not list yet has the current revision.
fn revision_of(rollout: &NodeRollout, attempt: u64) -> &str {
    let mut entries = rollout.status.iter().flat_map(|status| status.active.iter().chain(&status.failures));
    entries.find(|entry| entry.attempt == attempt).map_or(&rollout.spec.revision, |entry| &entry.revision)
}

/// Returns the name of the rollout that created `drain`, or `None` if no rollout did.
pub fn rollout_of(drain: &NodeDrain) -> Option<&str> {
    drain.annotation(names::ROLLOUT).filter(|_| request::label_of(drain) == Some(LABEL))
}

/// Whether `drain` was created by `rollout`, and not by an earlier rollout with the same name.
pub fn is_of(drain: &NodeDrain, rollout: &NodeRollout) -> bool {
    let uid = request::id_of(drain).and_then(rollout_uid);
    rollout_of(drain).is_some() && uid == Some(rollout.identity().uid)
}

/// Whether `rollout` runs a repair's step, and `drain` is a NodeDrain of the same RepairPolicy. That NodeDrain keeps
/// its node out of service before, between and after the steps.
pub fn is_of_its_repair(drain: &NodeDrain, rollout: &NodeRollout) -> bool {
    rollout.repair_policy().is_some_and(|policy| drain.annotation(names::REPAIR_POLICY) == Some(policy))
}

/// Returns the sentence that ends the message of a failed node.
pub fn how_to_retry(rollout: &NodeRollout, node: &str) -> String {
    format!(". To try again: decant rollout retry {} {node}", rollout.name())
}

/// Returns why the node of `entry` has failed, without the sentence that says how to retry.
pub fn cause_of_failure<'a>(rollout: &NodeRollout, entry: &'a RolloutNode) -> &'a str {
    entry.message.strip_suffix(&how_to_retry(rollout, &entry.node)).unwrap_or(&entry.message)
}
