//! The admission decision. No I/O.

use std::{collections::HashSet, sync::Arc};

use super::{Wait, control_plane::ControlPlane};
use crate::{
    api::{NodeDrain, Uid},
    cluster::objects::Node,
};

#[derive(Clone, Debug)]
pub struct Request {
    pub drain: Arc<NodeDrain>,
    pub node: Arc<Node>,
}

pub struct Fleet<'a> {
    /// The control-plane Nodes.
    pub members: &'a [Arc<Node>],
    /// Nodes that admitted drains hold, whether or not the Node shows it yet.
    pub held: &'a HashSet<Uid>,
    /// The node that has the control-plane lock, and still needs it.
    pub holder: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Admit,
    /// Admit, if a fresh read agrees and the lock can be had. At most one request gets this.
    TakeLock,
    Wait(Wait),
}

/// `requests` are oldest first. `refused` gives a standing refusal of the lock. A request that is left out gets its
/// answer in the next decision.
pub fn decide<'a>(
    requests: &'a [Request],
    fleet: &Fleet,
    refused: impl Fn(&Request) -> Option<Wait>,
) -> Vec<(&'a Request, Decision)> {
    let mut held = fleet.held.clone();
    let mut is_claiming = false;
    let mut decisions = Vec::new();
    for request in requests {
        let node = &request.node;
        let decision = if node.is_control_plane() {
            let plane = ControlPlane { members: fleet.members, held: fleet.held, holder: fleet.holder };
            match plane.objection(node, request.drain.spec.purpose).or_else(|| refused(request)) {
                Some(wait) => Decision::Wait(wait),
                None if is_claiming => continue,
                None => Decision::TakeLock,
            }
        } else {
            Decision::Admit
        };
        is_claiming |= decision == Decision::TakeLock;
        if !matches!(decision, Decision::Wait(_)) {
            held.insert(node.meta.uid.clone());
        }
        decisions.push((request, decision));
    }
    decisions
}
