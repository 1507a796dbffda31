//! Works out the parts of a DrainRecord that say how a request ended: what became of the node, which object the drain
//! was made for, and what that object concluded.

use chrono::TimeDelta;
use decant_api::{Conclusion, MadeFor, NodeDrain, NodeOutcome, Purpose, RequesterKind, Target, names};
use decant_core::{Custom, text};

use crate::model::{Node, OnNode};

const MOST_CONCLUSIONS: usize = 10;
/// A conclusion with the same result as an earlier one, and this close to it in time, is a repeated write of it.
const REPEATED_WITHIN: TimeDelta = TimeDelta::minutes(1);

/// Returns what has become of the node of the deleted `drain`, once the drain's changes to the Node have been undone.
/// `node` is the Node that now has the name, if there is one.
pub fn outcome(drain: &NodeDrain, node: Option<&Node>) -> NodeOutcome {
    let has_reached_its_target = drain.is_finished()
        || (drain.spec.target == Target::Cordoned && !drain.has_started() && drain.remaining_pods() == 0);
    match node.filter(|node| drain.is_for(node)) {
        None if drain.node_uid().is_none() => NodeOutcome::Cancelled,
        None if drain.spec.purpose == Purpose::Removal => NodeOutcome::Removed,
        None => NodeOutcome::NodeGone,
        Some(_) if !drain.is_admitted() => NodeOutcome::Cancelled,
        Some(node) if node.is_out_of_service() => NodeOutcome::StillOutOfService,
        Some(node) if node.is_cordoned() => NodeOutcome::LeftCordoned,
        Some(_) if has_reached_its_target => NodeOutcome::Returned,
        Some(_) => NodeOutcome::Cancelled,
    }
}

pub(super) fn made_for(drain: &NodeDrain) -> Option<MadeFor> {
    let annotation = |key| drain.annotation(key).map(|value| text::shorten(value, 320));
    let keys = [
        (names::ROLLOUT, RequesterKind::NodeRollout),
        (names::REPAIR_POLICY, RequesterKind::RepairPolicy),
        (names::MACHINE, RequesterKind::Machine),
        (names::FOR_MACHINE, RequesterKind::Machine),
    ];
    keys.into_iter()
        .find_map(|(key, kind)| Some(MadeFor { kind, name: annotation(key)?, revision: annotation(names::REVISION) }))
}

/// Returns the conclusions that the requester has put on `drain`. A value that cannot be parsed counts as none.
pub fn conclusions_of(drain: &NodeDrain) -> Vec<Conclusion> {
    drain.annotation(names::CONCLUSIONS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// Adds `conclusion` to those that are `kept`, unless it is already there. Returns whether it was added.
pub fn add_conclusion(kept: &mut Vec<Conclusion>, conclusion: &Conclusion) -> bool {
    let repeats =
        |known: &Conclusion| known.result == conclusion.result && (known.at - conclusion.at).abs() < REPEATED_WITHIN;
    let is_new = !kept.last().is_some_and(repeats) && !kept.contains(conclusion);
    if is_new {
        kept.drain(..kept.len().saturating_sub(MOST_CONCLUSIONS - 1));
        kept.push(conclusion.clone());
    }
    is_new
}

#[cfg(test)]
mod tests {
    use decant_api::RequestResult::{Done, Failed};
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, condition, drain, node};

    #[test]
    fn the_outcome_says_what_became_of_the_node() {
        use NodeOutcome::*;
        let (free, cordoned) = (node("n", json!({})), node("n", json!({"spec": {"unschedulable": true}})));
        let taken = node(
            "n",
            json!({"metadata": {"annotations": {names::HELD_SINCE: at(0)}}, "spec": {"unschedulable": true}}),
        );
        let successor = node("n", json!({"metadata": {"uid": "another"}}));
        let queued = json!({"nodeUID": free.meta.uid});
        let admitted = json!({"nodeUID": free.meta.uid, "admittedAt": at(0)});
        let evicting = json!({"nodeUID": free.meta.uid, "admittedAt": at(0), "startedAt": at(0)});
        let drained = json!({"nodeUID": free.meta.uid, "admittedAt": at(0), "conditions": [condition("Drained", true, "Drained")]});
        for (spec, status, node, expected) in [
            (json!({"purpose": "Removal"}), &drained, None, Removed),
            (json!({"purpose": "Removal"}), &drained, Some(&successor), Removed),
            (json!({"purpose": "Removal"}), &drained, Some(&free), Returned),
            (json!({"purpose": "Removal", "nodeUID": null}), &json!({}), None, Cancelled),
            (json!({}), &drained, None, NodeGone),
            (json!({}), &drained, Some(&cordoned), LeftCordoned),
            (json!({}), &drained, Some(&taken), StillOutOfService),
            (json!({}), &evicting, Some(&free), Cancelled),
            (json!({}), &queued, Some(&taken), Cancelled),
            (json!({"target": "Cordoned"}), &admitted, Some(&free), Returned),
        ] {
            let drain = drain("d", json!({"spec": spec, "status": status}));
            assert_eq!(outcome(&drain, node.map(AsRef::as_ref)), expected, "{spec} {status}");
        }
    }

    #[test]
    fn a_conclusion_is_added_once_and_the_latest_are_kept() {
        let conclusion = |result, seconds| Conclusion { result, at: at(seconds), message: String::new() };
        let mut kept = Vec::new();
        let added = [(Done, 0), (Done, 5), (Failed, 6), (Done, 0), (Failed, 600)]
            .map(|(result, seconds)| add_conclusion(&mut kept, &conclusion(result, seconds)));
        assert_eq!(added, [true, false, true, false, true]);
        (1..20).for_each(|n| _ = add_conclusion(&mut kept, &conclusion(Failed, n * 1000)));
        assert_eq!((kept.len(), kept[9].at), (10, at(19_000)));
    }
}
