//! Admission: which of the drains that wait may start now.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use decant_api::{DrainPolicy, NodeDrain, NodeDrainSpec, Reason, Suggestion, Time, Uid, names};
use decant_core::{Custom, Error};

use crate::{
    checks::{Check, CheckResult},
    data_protection::{self, DataLoss},
    model::Node,
    policy::{self, ControlPlane, GroupHealth, Objection, Policies, PolicyCount, Wait},
};

/// Each question about fit takes the drains before it to have started, so one answer changes all the questions after it.
/// Only this many are open at a time, or a long queue would cost the square of its length.
const MOST_OPEN_FIT_QUESTIONS: usize = 32;

/// A drain that waits to be admitted.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub drain: Arc<NodeDrain>,
    pub node: Arc<Node>,
}

pub struct Snapshot<'a> {
    pub policies: &'a Policies,
    /// Every Node, if there is a policy to count them for or a candidate that is not Ready.
    pub nodes: &'a [Arc<Node>],
    /// The control-plane Nodes.
    pub members: &'a [Arc<Node>],
    /// Nodes that admitted drains hold, whether or not the Node shows it yet.
    pub held: &'a HashSet<Uid>,
    /// The node that has the control-plane lock, and still needs it.
    pub holder: Option<&'a str>,
    /// By a policy's UID, the topology domain in which it last held a node.
    pub last_domains: &'a HashMap<Uid, String>,
    /// Why any of this may be out of date.
    pub stale: Option<&'a Error>,
    pub now: Time,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    Admit,
    /// Keep waiting without saying so: the only thing missing is the read of the volumes that every removal gets.
    Undecided,
    /// Admit, if a fresh read agrees and the lock can be had. At most one request gets this.
    TakeLock,
    Wait(Wait),
}

/// Gives the result of a check that a candidate has reached.
pub trait Checker: FnMut(&Candidate, &Check) -> CheckResult {}

impl<F: FnMut(&Candidate, &Check) -> CheckResult> Checker for F {}

/// Why a drain with this `spec` would not start now, going by all the `nodes` and the policies.
pub fn why_queued(
    spec: NodeDrainSpec,
    node: &Node,
    nodes: &[Arc<Node>],
    policies: &Policies,
    checker: impl Checker,
    now: Time,
) -> Option<String> {
    let candidates = [Candidate { drain: NodeDrain::new("", spec).into(), node: node.clone().into() }];
    let members: Vec<_> = nodes.iter().filter(|node| node.is_control_plane()).cloned().collect();
    let (held, last_domains) = (&HashSet::new(), &HashMap::new());
    let snapshot = Snapshot { policies, nodes, members: &members, held, holder: None, last_domains, stale: None, now };
    match decide(&candidates, &snapshot, |_| None, checker).0.pop() {
        Some((_, Decision::Wait(wait))) => Some(wait.message),
        _ => None,
    }
}

/// Returns a decision for each of `candidates`, which are oldest first, and when time alone may next change one: a window opens, or a node is taken for dead.
///
/// `refused` says why a candidate has just failed to get the control-plane lock. Only one candidate can try for the lock,
/// so any other that could is left out, and is decided on the next time.
pub fn decide<'a>(
    candidates: &'a [Candidate],
    snapshot: &Snapshot,
    refused: impl Fn(&Candidate) -> Option<Wait>,
    mut checker: impl Checker,
) -> (Vec<(&'a Candidate, Decision)>, Option<Time>) {
    let mut tally = Tally::new(snapshot);
    let Snapshot { members, held, holder, now, .. } = *snapshot;
    let plane = ControlPlane { members, held, holder, now };
    let (mut decisions, mut is_claiming) = (Vec::new(), false);
    for candidate in in_turn(candidates, snapshot) {
        let node = &candidate.node;
        let by_peers = || control_plane_objection(&plane, &candidate.drain, node).or_else(|| refused(candidate));
        // Checks cost reads, so they come last.
        let wait = tally.objection(candidate).or_else(|| node.is_control_plane().then(by_peers).flatten());
        let decision = match wait.map_or_else(|| tally.check(candidate, &mut checker), Decision::Wait) {
            Decision::Admit | Decision::Undecided if node.is_control_plane() && is_claiming => continue,
            Decision::Admit if node.is_control_plane() => Decision::TakeLock,
            other => other,
        };
        if matches!(decision, Decision::Wait(_)) {
            tally.changes_at.extend(node.dead_from().filter(|from| *from > now));
        } else {
            // An undecided drain keeps its place too, or a younger one would take its slot during the read.
            is_claiming |= node.is_control_plane();
            tally.hold(node);
        }
        decisions.push((candidate, decision));
    }
    (decisions, tally.changes_at.into_iter().min())
}

/// Why the rest of the control plane cannot spare `node` for `drain`.
pub fn control_plane_objection(plane: &ControlPlane, drain: &NodeDrain, node: &Node) -> Option<Wait> {
    if continues_a_hold(drain) {
        plane.about_the_lock(node, drain.spec.purpose)
    } else {
        plane.objection(node, drain.spec.purpose)
    }
}

/// Whether the host is out of service already, though its Node does not show it, as when it has just been re-imaged.
fn continues_a_hold(drain: &NodeDrain) -> bool {
    drain.is_annotated(&[names::CONTINUES_HOLD])
}

/// Urgent drains first, then those that leave no topology domain half done, then the oldest.
fn in_turn<'a>(candidates: &'a [Candidate], snapshot: &Snapshot) -> Vec<&'a Candidate> {
    let is_in = |policy: &DrainPolicy, domain: &str, node: &Node| policy::domain(policy, node) == Some(domain);
    let unfinished = snapshot.policies.readable.iter().filter_map(|policy| {
        let domain = snapshot.last_domains.get(&policy.id())?;
        let is_left = |left: &Candidate| policy::selects(policy, &left.node) && is_in(policy, domain, &left.node);
        candidates.iter().any(is_left).then_some((policy, domain))
    });
    let unfinished: Vec<_> = unfinished.collect();
    let mut in_turn: Vec<_> = candidates.iter().collect();
    in_turn.sort_by_cached_key(|Candidate { drain, node }| {
        let left =
            unfinished.iter().filter(|(policy, domain)| policy::selects(policy, node) && !is_in(policy, domain, node));
        (!drain.spec.urgent, left.count())
    });
    in_turn
}

/// How things stand partway through the candidates.
struct Tally<'a> {
    snapshot: &'a Snapshot<'a>,
    policies: Vec<PolicyTally<'a>>,
    held: HashSet<Uid>,
    /// The nodes whose pods need room.
    going: Arc<BTreeSet<String>>,
    open_fit_questions: usize,
    fleet: GroupHealth,
    changes_at: Vec<Time>,
}

struct PolicyTally<'a> {
    count: PolicyCount<'a>,
    why_stopped: Option<Objection>,
    why_outside_windows: Option<Objection>,
    /// The nodes that are counted as held while they wait for this policy's checks, so that they keep their turn.
    reserved: HashSet<Uid>,
}

impl PolicyTally<'_> {
    fn reserve(&mut self, node: &Node) {
        if self.reserved.insert(node.meta.uid.clone()) {
            self.count.hold(node);
        }
    }
}

impl<'a> Tally<'a> {
    fn new(snapshot: &'a Snapshot) -> Self {
        let is_held = |node: &Node| node.is_held() || snapshot.held.contains(&node.meta.uid);
        let policies = snapshot.policies.readable.iter().map(|policy| PolicyTally {
            count: PolicyCount::new(policy, snapshot.nodes, is_held),
            why_stopped: policy::why_stopped(policy),
            why_outside_windows: policy::why_outside_windows(policy, snapshot.now),
            reserved: HashSet::new(),
        });
        let going = snapshot.nodes.iter().filter(|node| is_held(node)).map(|node| node.name().to_owned()).collect();
        Self {
            snapshot,
            policies: policies.collect(),
            held: snapshot.held.clone(),
            going: Arc::new(going),
            open_fit_questions: 0,
            fleet: GroupHealth::of(snapshot.nodes.iter().map(Arc::as_ref)),
            changes_at: Vec::new(),
        }
    }

    /// Policies govern starts only. A drain of a node that is held shares that admission.
    fn is_a_start(&self, node: &Node) -> bool {
        !node.is_held() && !self.held.contains(&node.meta.uid)
    }

    /// What is in the way with no need for a read.
    fn objection(&mut self, Candidate { drain, node }: &Candidate) -> Option<Wait> {
        let unknown =
            self.snapshot.policies.why_unknown(node).map(|stale| format!("the policies are not known: {stale}"));
        let stale = unknown.or(self.snapshot.stale.map(Error::to_string));
        if !self.is_a_start(node) || continues_a_hold(drain) {
            // Whether the node's volumes are protected depends on the policies and on the other Nodes.
            let may_lose_data = DataLoss::of_drain(drain).with_node(node) != DataLoss::Allowed;
            return stale.filter(|_| may_lose_data).map(|message| queued(&[message], false));
        }
        let mut messages = Vec::from_iter(stale);
        let mut would_urgency_help = messages.is_empty();
        for tally in self.policies.iter().filter(|tally| policy::selects(tally.count.policy, node)) {
            if let Some(stopped) = &tally.why_stopped {
                messages.push(stopped.message.clone());
                would_urgency_help = false;
            } else if drain.spec.urgent {
                // It goes past the rest.
            } else if let Some(closed) = &tally.why_outside_windows {
                messages.push(closed.message.clone());
                self.changes_at.extend(closed.until);
            } else if !tally.reserved.contains(&node.meta.uid) {
                messages.extend(tally.count.objection(node, self.snapshot.now));
            }
        }
        (!messages.is_empty()).then(|| queued(&messages, would_urgency_help))
    }

    /// The decision for a candidate that nothing but its checks could hold back.
    fn check(&mut self, candidate: &Candidate, checker: &mut impl Checker) -> Decision {
        let (Candidate { drain, node }, &Snapshot { policies, now, .. }) = (candidate, self.snapshot);
        let is_gated = self.is_a_start(node) && !drain.spec.urgent && !continues_a_hold(drain);
        // An alert may be about a dead host itself, which must stay removable.
        let is_gating =
            |count: &&PolicyCount| is_gated && policy::selects(count.policy, node) && !count.excuses(node, now);
        let gating: Vec<&'a DrainPolicy> =
            self.policies.iter().map(|tally| &tally.count).filter(is_gating).map(|count| count.policy).collect();
        let gates =
            gating.iter().flat_map(|&policy| policy.spec.gates.iter().map(move |gate| Check::Gate(policy, &gate.name)));
        let protects_data =
            data_protection::is_protected(node, DataLoss::of_drain(drain), policies, || self.fleet, now);
        let mut ask = |check: Check<'a>| (checker(candidate, &check), check);
        let mut results: Vec<_> = gates.chain(protects_data.then_some(Check::LocalVolumes)).map(&mut ask).collect();
        let is_failure = |(result, _): &(CheckResult, Check)| matches!(result, CheckResult::Failed(_));
        // Fit reads the whole cluster, which would be wasted on a drain that cannot start anyway.
        let requiring =
            gating.iter().find(|policy| policy.spec.require_fit).filter(|_| !results.iter().any(is_failure));
        let may_ask = self.open_fit_questions < MOST_OPEN_FIT_QUESTIONS;
        let fit = requiring.map(|policy| Check::Fit(policy, self.going.clone()));
        results.extend(fit.map(|check| if may_ask { ask(check) } else { (CheckResult::Pending, check) }));

        results.retain(|(result, _)| *result != CheckResult::Passed);
        let has_failed = results.iter().any(is_failure);
        match results.as_slice() {
            [] => return Decision::Admit,
            [(CheckResult::Pending, Check::LocalVolumes)] => return Decision::Undecided,
            _ if has_failed => results.retain(is_failure),
            _ => results.iter().for_each(|(_, check)| self.keep_place(node, check)),
        }
        let would_urgency_help = has_failed && results.iter().all(|(_, check)| check.policy().is_some());
        let messages: Vec<_> = results.iter().filter_map(|(result, check)| check.objection(result)).collect();
        Decision::Wait(queued(&messages, would_urgency_help))
    }

    /// A drain keeps its place while it waits for `check`, but only in the policy that asks for it, so that a slow check
    /// delays no node that it does not govern.
    fn keep_place(&mut self, node: &Node, check: &Check) {
        let asks =
            |tally: &&mut PolicyTally| check.policy().is_some_and(|policy| std::ptr::eq(policy, tally.count.policy));
        self.policies.iter_mut().filter(asks).for_each(|tally| tally.reserve(node));
        if matches!(check, Check::Fit(..)) && self.open_fit_questions < MOST_OPEN_FIT_QUESTIONS {
            self.open_fit_questions += 1;
            Arc::make_mut(&mut self.going).insert(node.name().to_owned());
        }
    }

    fn hold(&mut self, node: &Node) {
        if self.is_a_start(node) {
            let governing = self.policies.iter_mut().filter(|tally| policy::selects(tally.count.policy, node));
            governing.for_each(|tally| tally.reserve(node));
            self.held.insert(node.meta.uid.clone());
            Arc::make_mut(&mut self.going).insert(node.name().to_owned());
        }
    }
}

fn queued(messages: &[String], would_urgency_help: bool) -> Wait {
    Wait {
        suggestion: would_urgency_help.then_some(Suggestion::Urgent),
        ..Wait::new(Reason::Queued, messages.join("; "))
    }
}

#[cfg(test)]
mod tests;
