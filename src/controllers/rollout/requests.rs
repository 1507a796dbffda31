//! The NodeDrains that a rollout makes: one for each attempt, since a drain's outcome is final.

use decant_api::{DefaultAction, NodeDrain, NodeRollout, names};
use decant_core::{Cached, Custom};
use decant_rules::model::{Node, user_of};

use crate::controllers::requesters::request::{self, Request};

pub const LABEL: &str = "rollout";

pub fn request(rollout: &NodeRollout, node: &Node, attempt: u64) -> Request {
    let mut request = Request::new(LABEL, &format!("{}.{attempt}", rollout.identity().uid), node)
        .by(user_of(rollout).as_deref())
        .annotated(names::ROLLOUT, rollout.name());
    request.spec.reason = Some(format!("NodeRollout {}", rollout.name()));
    rollout.spec.drain.apply_to(&mut request.spec, DefaultAction::Stagger);
    request
}

/// The name of the rollout that made it, if one did.
pub fn rollout_of(drain: &NodeDrain) -> Option<&str> {
    drain.annotation(names::ROLLOUT).filter(|_| request::label_of(drain) == Some(LABEL))
}

/// Whether this very rollout made it, and not an earlier one of its name.
pub fn is_of(drain: &NodeDrain, rollout: &NodeRollout) -> bool {
    let uid = request::id_of(drain).and_then(|id| id.rsplit_once('.')).map(|(uid, _)| uid);
    rollout_of(drain).is_some() && uid == Some(rollout.identity().uid)
}
