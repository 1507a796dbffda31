//! Table tests of which waiting drains are admitted, and in which order.

use serde_json::{Value, json};

use super::*;
use crate::fixtures::{at, drain, merge, node, object, unready_for};

/// Runs one round of admission. Each of `requests` is a node's name, whose first letter is its zone, followed by words
/// that describe the node and its drain. A check passes unless a word says otherwise. Returns the nodes whose drains
/// start and, marked with `?`, the nodes whose drains wait but could be made urgent.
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
                "dead" => merge(&mut node_fields, &unready_for("Unknown", 300)),
                "blip" => merge(&mut node_fields, &unready_for("Unknown", 299)),
                "cordoned" => merge(&mut node_fields, &json!({"spec": {"unschedulable": true}})),
                "continues" => merge(&mut fields, &json!({"metadata": {"annotations": {names::CONTINUES_HOLD: ""}}})),
                "unread" | "idle" | "closed" | "slow" | "volumes" | "fits-alone" => {}
                _ => panic!("unknown word {word}"),
            }
        }
        Candidate { drain: drain(request, fields), node: node(name, node_fields) }
    };
    let checker = |candidate: &Candidate, check: &Check| {
        let says = |word| candidate.drain.name().contains(word);
        match check {
            Check::Gate(..) if says("slow") => CheckResult::Pending,
            Check::Gate(..) if says("closed") => CheckResult::Failed(String::new()),
            Check::LocalVolumes if says("volumes") => CheckResult::Failed(String::new()),
            Check::LocalVolumes if says("unread") => CheckResult::Pending,
            Check::Fit(_, others) if says("fits-alone") && !others.is_empty() => CheckResult::Failed(String::new()),
            _ => CheckResult::Passed,
        }
    };
    let mut candidates: Vec<_> = requests.iter().map(candidate).collect();
    let nodes: Vec<_> = candidates.iter().map(|candidate| candidate.node.clone()).collect();
    candidates.retain(|candidate| !candidate.drain.name().contains("idle"));
    let policy = |(index, spec)| object(&format!("p{index}"), json!({}), json!({"spec": spec}));
    let snapshot = Snapshot {
        policies: &Policies::of(specs.iter().enumerate().map(policy).collect()),
        nodes: &nodes,
        members: &[],
        held: &HashSet::new(),
        holder: None,
        last_domains: &last_domain.map(|domain| ("p0-uid".into(), domain.to_owned())).into_iter().collect(),
        stale: None,
        now: at(0),
    };
    let words = decide(&candidates, &snapshot, |_| None, checker).0.into_iter().filter_map(|(candidate, decision)| {
        match decision {
            Decision::Wait(wait) => wait.suggestion.map(|_| format!("{}?", candidate.node.name())),
            Decision::Undecided => None,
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
    let (fit, protecting) = (json!({"requireFit": true}), json!({}));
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
        (vec![protecting.clone()], &["a1 volumes removal", "a2 volumes removal urgent", "a3 volumes removal dead"], ""),
        (vec![protecting], &["a1 volumes removal held", "a2 volumes removal denied"], ""),
        (vec![one], &["a1", "a2 urgent", "a3 urgent"], "a2 a3 a1?"),
        (vec![closed_window], &["a1", "a2 urgent"], "a2 a1?"),
        (vec![json!({"paused": true})], &["a1", "a2 urgent"], ""),
    ] {
        assert_eq!(starts(&specs, None, requests), expected, "{specs:?} {requests:?}");
    }
}

#[test]
fn only_a_node_that_has_been_dead_for_five_minutes_among_living_ones_is_excused() {
    let (most, least) = (json!({"maxUnavailable": 1}), json!({"minAvailable": 2}));
    let (gated, fit) = (json!({"gates": [{"name": "g", "prometheus": {"query": "up"}}]}), json!({"requireFit": true}));
    for (spec, requests, expected) in [
        (&most, &["a1 blip", "a2 blip", "a3 blip"][..], "a1? a2? a3?"),
        (&least, &["a1 blip", "a2 blip", "a3 blip"], "a1? a2? a3?"),
        (&most, &["a1 dead", "a2 dead", "a3 idle"], "a1? a2?"),
        (&most, &["a1 dead", "a2 blip idle", "a3 idle"], "a1?"),
        (&most, &["a1 dead urgent", "a2 dead", "a3 idle"], "a1 a2?"),
        (&most, &["a1 dead", "a2 dead", "a3", "a4 idle"], "a1 a2 a3?"),
        (&most, &["a1 blip", "a2 held idle", "a3 idle"], "a1?"),
        (&most, &["a1 dead", "a2 held idle", "a3 idle"], "a1"),
        (&most, &["a1 blip", "a2", "a3"], "a1 a2? a3?"),
        (&most, &["a1 blip cordoned", "a2 blip cordoned"], "a1? a2?"),
        (&gated, &["a1 closed blip", "a2 idle"], "a1?"),
        (&gated, &["a1 closed dead", "a2 dead idle"], "a1?"),
        (&fit, &["a1", "a2 fits-alone blip"], "a1 a2?"),
    ] {
        assert_eq!(starts(std::slice::from_ref(spec), None, requests), expected, "{spec} {requests:?}");
    }
}

#[test]
fn a_pool_that_was_cordoned_as_a_whole_is_still_drained_within_its_limits() {
    for (spec, requests, expected) in [
        (json!({"maxUnavailable": 1}), &["a1 cordoned", "a2 cordoned", "a3 cordoned"][..], "a1 a2? a3?"),
        (json!({"minAvailable": 1}), &["a1 cordoned", "a2 cordoned", "a3 cordoned"], "a1 a2 a3?"),
        (json!({"maxUnavailable": 1}), &["a1 cordoned", "a2 held idle", "a3"], "a1 a3?"),
    ] {
        assert_eq!(starts(std::slice::from_ref(&spec), None, requests), expected, "{spec} {requests:?}");
    }
}

#[test]
fn volumes_are_protected_with_no_policy_and_their_read_costs_no_place_in_the_queue() {
    assert_eq!(starts(&[], None, &["a1 volumes removal", "a2 removal"]), "a2");
    assert_eq!(starts(&[json!({"protectLocalVolumes": false})], None, &["a1 volumes removal"]), "a1");
    assert_eq!(starts(&[json!({"maxUnavailable": 1})], None, &["a1 unread removal", "a2"]), "a2?");
}

#[test]
fn a_drain_that_continues_a_hold_passes_a_pause() {
    assert_eq!(starts(&[json!({"paused": true})], None, &["a1 urgent", "a2 continues"]), "a2");
}

#[test]
fn a_domain_is_finished_before_the_next_is_begun() {
    let specs = [json!({"maxUnavailable": 1, "topologyKey": "zone"})];
    for (last, expected) in [(None, "b1 a2? b2?"), (Some("a"), "a2 b1? b2?"), (Some("c"), "b1 a2? b2?")] {
        assert_eq!(starts(&specs, last, &["b1", "a2", "b2"]), expected);
    }
}
