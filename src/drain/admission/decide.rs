//! The admission decision. No I/O.

use std::{collections::HashSet, sync::Arc};

use crate::{
    api::{NodeDrain, Reason, Time, Uid},
    cluster::{Error, objects::Node},
    policy::{self, ControlPlane, Objection, Policies, Tally, Wait},
};

#[derive(Clone, Debug)]
pub struct Request {
    pub drain: Arc<NodeDrain>,
    pub node: Arc<Node>,
}

pub struct Fleet<'a> {
    pub policies: &'a Policies,
    /// Every Node, if there is a policy to count them for.
    pub nodes: &'a [Arc<Node>],
    /// The control-plane Nodes.
    pub members: &'a [Arc<Node>],
    /// Nodes that admitted drains hold, whether or not the Node shows it yet.
    pub held: &'a HashSet<Uid>,
    /// The node that has the control-plane lock, and still needs it.
    pub holder: Option<&'a str>,
    /// Why any of this may be out of date.
    pub doubt: Option<&'a Error>,
    pub now: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Admit,
    /// Admit, if a fresh read agrees and the lock can be had. At most one request gets this.
    TakeLock,
    Wait(Wait),
}

/// `requests` are oldest first. `refused` gives a standing refusal of the lock. A request that is left out gets its
/// answer in the next decision. Also returns when a window that is waited for opens.
pub fn decide<'a>(
    requests: &'a [Request],
    fleet: &Fleet,
    refused: impl Fn(&Request) -> Option<Wait>,
) -> (Vec<(&'a Request, Decision)>, Option<Time>) {
    let mut held = fleet.held.clone();
    let tally = |policy| Tally::new(policy, fleet.nodes, |node| node.is_held() || fleet.held.contains(&node.meta.uid));
    let mut tallies: Vec<_> =
        fleet.policies.readable.iter().map(|policy| (tally(policy), policy::closure(policy, fleet.now))).collect();
    let plane = ControlPlane { members: fleet.members, held: fleet.held, holder: fleet.holder };
    let (mut decisions, mut openings, mut is_claiming) = (Vec::new(), Vec::new(), false);
    for request in requests {
        let node = &request.node;
        // Policies govern starts only. A drain of a node that is held shares that admission.
        let is_a_start = !node.is_held() && !held.contains(&node.meta.uid);
        let mut governing: Vec<_> =
            tallies.iter_mut().filter(|(tally, _)| is_a_start && policy::selects(tally.policy, node)).collect();
        let timeless = |message| Objection { message, until: None };
        let unknown = fleet.policies.doubt(node).map(|doubt| format!("the policies are not known: {doubt}"));
        let doubt = unknown.or(fleet.doubt.map(Error::to_string)).filter(|_| is_a_start).map(timeless);
        let objections = governing
            .iter()
            .filter_map(|(tally, closure)| closure.clone().or_else(|| tally.objection(node).map(timeless)));
        let objections: Vec<_> = doubt.into_iter().chain(objections).collect();

        let decision = if !objections.is_empty() {
            openings.extend(objections.iter().filter_map(|objection| objection.until));
            let messages: Vec<_> = objections.into_iter().map(|objection| objection.message).collect();
            Decision::Wait(Wait { reason: Reason::Queued, message: messages.join("; ") })
        } else if node.is_control_plane() {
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
            governing.iter_mut().for_each(|(tally, _)| tally.hold(node));
        }
        decisions.push((request, decision));
    }
    (decisions, openings.into_iter().min())
}
