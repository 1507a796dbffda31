//! Admission: which of the drains that wait may start now.

use std::{collections::HashSet, sync::Arc};

use super::policy::{self, ControlPlane, Objection, Policies, PolicyCount, Wait};
use crate::{
    api::{NodeDrain, NodeDrainSpec, Reason, Time, Uid},
    model::Node,
    runtime::Error,
};

/// A drain that waits to be admitted.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub drain: Arc<NodeDrain>,
    pub node: Arc<Node>,
}

pub struct Snapshot<'a> {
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
    pub stale: Option<&'a Error>,
    pub now: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Admit,
    /// Admit, if a fresh read agrees and the lock can be had. At most one request gets this.
    TakeLock,
    Wait(Wait),
}

/// Why a maintenance drain of `node` would not start now, going by all the `nodes` and the policies.
pub fn why_queued(node: &Node, nodes: &[Arc<Node>], policies: &Policies, now: Time) -> Option<String> {
    let drain = NodeDrain::new("", NodeDrainSpec::new(node.name()));
    let candidates = [Candidate { drain: drain.into(), node: node.clone().into() }];
    let members: Vec<_> = nodes.iter().filter(|node| node.is_control_plane()).cloned().collect();
    let snapshot =
        Snapshot { policies, nodes, members: &members, held: &HashSet::new(), holder: None, stale: None, now };
    match decide(&candidates, &snapshot, |_| None).0.pop() {
        Some((_, Decision::Wait(wait))) => Some(wait.message),
        _ => None,
    }
}

/// Returns a decision for each of `candidates`, which are oldest first, and when a window that one waits for opens.
///
/// `refused` says why a candidate has just failed to get the control-plane lock. Only one candidate can try for the lock,
/// so any other that could is left out, and is decided on the next time.
pub fn decide<'a>(
    candidates: &'a [Candidate],
    snapshot: &Snapshot,
    refused: impl Fn(&Candidate) -> Option<Wait>,
) -> (Vec<(&'a Candidate, Decision)>, Option<Time>) {
    let mut held = snapshot.held.clone();
    let count = |policy| {
        PolicyCount::new(policy, snapshot.nodes, |node| node.is_held() || snapshot.held.contains(&node.meta.uid))
    };
    let mut counts: Vec<_> = snapshot
        .policies
        .readable
        .iter()
        .map(|policy| (count(policy), policy::why_closed(policy, snapshot.now)))
        .collect();
    let plane = ControlPlane { members: snapshot.members, held: snapshot.held, holder: snapshot.holder };
    let (mut decisions, mut openings, mut is_claiming) = (Vec::new(), Vec::new(), false);
    for candidate in candidates {
        let node = &candidate.node;
        // Policies govern starts only. A drain of a node that is held shares that admission.
        let is_a_start = !node.is_held() && !held.contains(&node.meta.uid);
        let mut governing: Vec<_> =
            counts.iter_mut().filter(|(count, _)| is_a_start && policy::selects(count.policy, node)).collect();
        let timeless = |message| Objection { message, until: None };
        let unknown = snapshot.policies.why_unknown(node).map(|stale| format!("the policies are not known: {stale}"));
        let stale = unknown.or(snapshot.stale.map(Error::to_string)).filter(|_| is_a_start).map(timeless);
        let objections = governing
            .iter()
            .filter_map(|(count, why_closed)| why_closed.clone().or_else(|| count.objection(node).map(timeless)));
        let objections: Vec<_> = stale.into_iter().chain(objections).collect();

        let decision = if !objections.is_empty() {
            openings.extend(objections.iter().filter_map(|objection| objection.until));
            let messages: Vec<_> = objections.into_iter().map(|objection| objection.message).collect();
            Decision::Wait(Wait { reason: Reason::Queued, message: messages.join("; ") })
        } else if node.is_control_plane() {
            match plane.objection(node, candidate.drain.spec.purpose).or_else(|| refused(candidate)) {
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
            for (count, _) in &mut governing {
                count.hold(node);
            }
        }
        decisions.push((candidate, decision));
    }
    (decisions, openings.into_iter().min())
}
