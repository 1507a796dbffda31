//! Builds and recognises the NodeDrain that keeps a node out of service for the whole of its repair.

use chrono::TimeDelta;
use decant_api::{NodeDrain, OnTimeout, RepairPolicy, RepairStage, names};
use decant_core::{Custom, stamp, text};
use decant_rules::model::Node;

use super::record::Record;
use crate::controllers::requesters::request::{self, Request};

/// The label value that identifies a repair as the requester, or creator, of a NodeDrain.
pub const LABEL: &str = "repair";

pub fn request(policy: &RepairPolicy, node: &Node, record: &Record) -> Request {
    let mut request =
        Request::new(LABEL, &id(policy.name(), record), node).annotated(names::REPAIR_POLICY, policy.name());
    // After the first stage, the host is out of service whatever its Node shows, so a new NodeDrain must not queue.
    if record.stage != RepairStage::Draining {
        request = request.annotated(names::CONTINUES_HOLD, "");
    }
    request.spec.reason = Some(record.cause.clone());
    let mut request = request.with_settings(&policy.spec.drain);
    request.spec.deadline = record.notice.map(|notice| notice.deadline);
    match (request.spec.on_timeout, record.notice) {
        // Giving up would leave the pods on a host that is about to go away.
        (OnTimeout::GiveUp, Some(_)) => request.spec.on_timeout = OnTimeout::Wait,
        (OnTimeout::GiveUp, None) if record.retried_after_seconds > 0 => {
            let spent = TimeDelta::seconds(record.retried_after_seconds.into());
            request.spec.timeout = request.spec.timeout.extended_by(spent);
        }
        _ => {}
    }
    request
}

/// Returns the name of the RepairPolicy that created `drain`, or `None` if no policy did.
pub fn policy_of(drain: &NodeDrain) -> Option<&str> {
    drain.annotation(names::REPAIR_POLICY).filter(|_| request::label_of(drain) == Some(LABEL))
}

/// Returns the ID that tells this repair's request from the other requests of the same policy.
pub fn id(policy: &str, record: &Record) -> String {
    text::digest(&[policy, &stamp(record.started_at)])
}
