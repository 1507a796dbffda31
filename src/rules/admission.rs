//! Admission: which of the drains that wait may start now.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use super::{
    checks::{Check, CheckResult, must_keep_data},
    policy::{self, ControlPlane, Objection, Policies, PolicyCount, Wait},
};
use crate::{
    api::{DrainPolicy, NodeDrain, NodeDrainSpec, Reason, Suggestion, Time, Uid},
    model::Node,
    runtime::{Custom, Error},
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
    /// By a policy's UID, the topology domain in which it last held a node.
    pub last_domains: &'a HashMap<Uid, String>,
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

/// Gives the result of a check that a candidate has reached.
pub trait Checker: FnMut(&Candidate, &DrainPolicy, &Check) -> CheckResult {}

impl<F: FnMut(&Candidate, &DrainPolicy, &Check) -> CheckResult> Checker for F {}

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

/// Returns a decision for each of `candidates`, which are oldest first, and when a window that one waits for opens.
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
    let plane = ControlPlane { members: snapshot.members, held: snapshot.held, holder: snapshot.holder };
    let (mut decisions, mut is_claiming) = (Vec::new(), false);
    for candidate in in_turn(candidates, snapshot) {
        let node = &candidate.node;
        let by_peers = || plane.objection(node, candidate.drain.spec.purpose).or_else(|| refused(candidate));
        // Checks cost reads, so they come last.
        let wait = (tally.objection(candidate))
            .or_else(|| node.is_control_plane().then(by_peers).flatten())
            .or_else(|| tally.check(candidate, &mut checker));
        let decision = match wait {
            Some(wait) => Decision::Wait(wait),
            None if !node.is_control_plane() => Decision::Admit,
            None if std::mem::replace(&mut is_claiming, true) => continue,
            None => Decision::TakeLock,
        };
        if !matches!(decision, Decision::Wait(_)) {
            tally.hold(node);
        }
        decisions.push((candidate, decision));
    }
    (decisions, tally.openings.into_iter().min())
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
    openings: Vec<Time>,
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
            openings: Vec::new(),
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
        if !self.is_a_start(node) {
            // A policy that is not known may protect the node's volumes.
            return stale.filter(|_| must_keep_data(drain, node)).map(|message| queued(&[message], false));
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
                self.openings.extend(closed.until);
            } else if !tally.reserved.contains(&node.meta.uid) {
                messages.extend(tally.count.objection(node));
            }
        }
        (!messages.is_empty()).then(|| queued(&messages, would_urgency_help))
    }

    fn check(&mut self, candidate: &Candidate, checker: &mut impl Checker) -> Option<Wait> {
        let Candidate { drain, node } = candidate;
        // An alert may be about this very node, which must stay removable.
        let is_gated = self.is_a_start(node) && node.is_ready() && !drain.spec.urgent;
        let policies = self.policies.iter().map(|tally| tally.count.policy).enumerate();
        let governing: Vec<_> = policies.filter(|(_, policy)| policy::selects(policy, node)).collect();
        let mut ask =
            |index: usize, policy: &'a DrainPolicy, check| (checker(candidate, policy, &check), index, policy, check);
        let mut results = Vec::new();
        for &(index, policy) in &governing {
            let gates = policy.spec.gates.iter().filter(|_| is_gated).map(|gate| Check::Gate(gate.name.clone()));
            let volumes =
                (policy.spec.protect_local_volumes && must_keep_data(drain, node)).then_some(Check::LocalVolumes);
            results.extend(gates.chain(volumes).map(|check| ask(index, policy, check)));
        }
        let is_failure = |result: &CheckResult| matches!(result, CheckResult::Failed(_));
        // Fit reads the whole cluster, which would be wasted on a drain that cannot start anyway.
        let needs_fit = is_gated && !results.iter().any(|(result, ..)| is_failure(result));
        let requiring = governing.iter().find(|(_, policy)| needs_fit && policy.spec.require_fit);
        results.extend(requiring.map(|&(index, policy)| ask(index, policy, Check::Fit(self.going.clone()))));

        results.retain(|(result, ..)| *result != CheckResult::Passed);
        let has_failed = results.iter().any(|(result, ..)| is_failure(result));
        if has_failed {
            results.retain(|(result, ..)| is_failure(result));
        } else if self.is_a_start(node) {
            // Only in those policies, so that a slow check delays no node that it does not govern.
            results.iter().for_each(|(_, index, ..)| self.policies[*index].reserve(node));
            if results.iter().any(|(.., check)| matches!(check, Check::Fit(_))) {
                Arc::make_mut(&mut self.going).insert(node.name().to_owned());
            }
        }
        let would_urgency_help = has_failed && results.iter().all(|(.., check)| *check != Check::LocalVolumes);
        let messages: Vec<_> =
            results.iter().filter_map(|(result, _, policy, check)| check.objection(policy, result)).collect();
        (!messages.is_empty()).then(|| queued(&messages, would_urgency_help))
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
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::names,
        fixtures::{at, drain, merge, node, object, ready},
    };

    /// Each of `requests` is a node's name, whose first letter is its zone, and words about it. A check passes unless a
    /// word says otherwise. Returns the nodes that start, with `?` for each that waits and might be made urgent.
    fn starts(specs: &[Value], last_domain: Option<&str>, requests: &[&str]) -> String {
        let candidate = |request: &&str| {
            let (name, mut node_fields, mut fields) = (&request[..2], json!({}), json!({}));
            merge(&mut node_fields, &json!({"metadata": {"labels": {"zone": name[..1]}}}));
            for word in request.split(' ').skip(1) {
                match word {
                    "urgent" => merge(&mut fields, &json!({"spec": {"urgent": true}})),
                    "removal" => merge(&mut fields, &json!({"spec": {"purpose": "Removal"}})),
                    "allowed" => {
                        merge(&mut fields, &json!({"metadata": {"annotations": {names::ALLOW_DATA_LOSS: ""}}}));
                    }
                    "denied" => {
                        merge(&mut fields, &json!({"metadata": {"annotations": {names::ALLOW_DATA_LOSS: "false"}}}));
                    }
                    "held" => merge(&mut node_fields, &json!({"metadata": {"annotations": {names::HELD_SINCE: ""}}})),
                    "dead" => merge(&mut node_fields, &ready("Unknown")),
                    "closed" | "slow" | "volumes" | "fits-alone" => {}
                    _ => panic!("unknown word {word}"),
                }
            }
            Candidate { drain: drain(request, fields), node: node(name, node_fields) }
        };
        let checker = |candidate: &Candidate, _: &DrainPolicy, check: &Check| {
            let says = |word| candidate.drain.name().contains(word);
            match check {
                Check::Gate(_) if says("slow") => CheckResult::Pending,
                Check::Gate(_) if says("closed") => CheckResult::Failed(String::new()),
                Check::LocalVolumes if says("volumes") => CheckResult::Failed(String::new()),
                Check::Fit(others) if says("fits-alone") && !others.is_empty() => CheckResult::Failed(String::new()),
                _ => CheckResult::Passed,
            }
        };
        let candidates: Vec<_> = requests.iter().map(candidate).collect();
        let policy = |(index, spec)| object(&format!("p{index}"), json!({}), json!({"spec": spec}));
        let snapshot = Snapshot {
            policies: &Policies::of(specs.iter().enumerate().map(policy).collect()),
            nodes: &candidates.iter().map(|candidate| candidate.node.clone()).collect::<Vec<_>>(),
            members: &[],
            held: &HashSet::new(),
            holder: None,
            last_domains: &last_domain.map(|domain| ("p0-uid".into(), domain.to_owned())).into_iter().collect(),
            stale: None,
            now: at(0),
        };
        let words =
            decide(&candidates, &snapshot, |_| None, checker).0.into_iter().filter_map(|(candidate, decision)| {
                match decision {
                    Decision::Wait(wait) => wait.suggestion.map(|_| format!("{}?", candidate.node.name())),
                    _ => Some(candidate.node.name().to_owned()),
                }
            });
        words.collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn checks_and_urgency() {
        let gates = json!([{"name": "g", "prometheus": {"query": "up"}}]);
        let (gated, one) = (json!({"gates": gates}), json!({"maxUnavailable": 1}));
        let in_zone_a = json!({"gates": gates, "nodeSelector": {"matchLabels": {"zone": "a"}}});
        let gated_one = json!({"gates": gates, "maxUnavailable": 1});
        let (fit, protecting) = (json!({"requireFit": true}), json!({"protectLocalVolumes": true}));
        let closed_window = json!({"windows": [{"start": "20:00", "duration": "1m"}]});
        for (specs, requests, expected) in [
            (vec![gated.clone()], &["a1 closed", "a2"][..], "a1? a2"),
            (vec![gated.clone()], &["a1 closed dead", "a2 closed urgent", "a3 closed held"], "a2 a1 a3"),
            (vec![gated_one.clone()], &["a1 slow", "a2"], "a2?"),
            (vec![gated_one], &["a1 closed", "a2"], "a1? a2"),
            (vec![in_zone_a, one.clone()], &["a1 slow", "b1"], "b1"),
            (vec![fit.clone()], &["a1 fits-alone", "a2 fits-alone"], "a1 a2?"),
            (vec![fit], &["a1", "a2 fits-alone dead", "a3 fits-alone urgent"], "a3 a1 a2"),
            (vec![protecting.clone()], &["a1 volumes", "a2 volumes removal allowed", "a3 removal"], "a1 a2 a3"),
            (
                vec![protecting.clone()],
                &["a1 volumes removal", "a2 volumes removal urgent", "a3 volumes removal dead"],
                "",
            ),
            (vec![protecting], &["a1 volumes removal held", "a2 volumes removal denied"], ""),
            (vec![one], &["a1", "a2 urgent", "a3 urgent"], "a2 a3 a1?"),
            (vec![closed_window], &["a1", "a2 urgent"], "a2 a1?"),
            (vec![json!({"paused": true})], &["a1", "a2 urgent"], ""),
        ] {
            assert_eq!(starts(&specs, None, requests), expected, "{specs:?} {requests:?}");
        }
    }

    #[test]
    fn a_domain_is_finished_before_the_next_is_begun() {
        let specs = [json!({"maxUnavailable": 1, "topologyKey": "zone"})];
        for (last, expected) in [(None, "b1 a2? b2?"), (Some("a"), "a2 b1? b2?"), (Some("c"), "b1 a2? b2?")] {
            assert_eq!(starts(&specs, last, &["b1", "a2", "b2"]), expected);
        }
    }
}
