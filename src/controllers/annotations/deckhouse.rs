//! Deckhouse's annotation protocol. An agent asks for a drain by setting the Node's `draining` annotation. Once the
//! node is drained, decant answers by removing that annotation and setting `drained` to the same value. The agent later
//! uncordons the node itself. This file only decides the steps, and does no I/O.

use decant_api::{NodeDrain, OnRelease, names};
use decant_core::{Cached, Custom, Meta, text};
use decant_rules::model::Node;
use kube::ResourceExt;
use serde_json::json;

use super::{Protocol, ProtocolTask, Snapshot, Step};
use crate::controllers::requesters::{
    request::Request,
    requester::{Requester, RequesterTask, TaskContext},
    settings::AnnotationProtocol,
};

/// The value of the annotation when a person asks for the drain. Deckhouse's agents remove the answers to their own
/// requests, but nothing in Deckhouse removes an answer with this value, so decant does.
const BY_HAND: &str = "user";

pub struct Deckhouse;

impl Requester for Deckhouse {
    fn label(&self) -> &'static str {
        "deckhouse"
    }

    fn describe(&self, _: &NodeDrain) -> String {
        "Deckhouse".to_owned()
    }

    fn how_to_cancel(&self, drain: &NodeDrain) -> Option<String> {
        Some(format!("kubectl annotate node {} {}-", drain.spec.node_name, names::DECKHOUSE_DRAINING))
    }

    /// Deckhouse may uncordon the node itself as soon as it has its answer, and decant must not cordon the node again.
    fn is_requester_done(&self, _: &NodeDrain, node: &Node) -> bool {
        !node.meta.annotations.has(names::DECKHOUSE_DRAINING)
    }

    fn task(&self, context: &TaskContext) -> Option<Box<dyn RequesterTask>> {
        Some(Box::new(ProtocolTask::new(&Self, context)))
    }
}

impl Protocol for Deckhouse {
    fn flag(&self) -> AnnotationProtocol {
        AnnotationProtocol::Deckhouse
    }

    fn has_work_on(&self, node: &Node) -> bool {
        node.meta.annotations.has(names::DECKHOUSE_DRAINING) || has_stale_answer(node)
    }

    fn step(&self, seen: &Snapshot) -> Step {
        step(seen)
    }
}

/// Whether the Node has an answer to a person's request that is out of date, because the node has been uncordoned or a
/// new drain has been asked for. Deckhouse takes any answer as permission to reboot, so such an answer has to be
/// removed.
fn has_stale_answer(node: &Node) -> bool {
    let Meta { labels, annotations, .. } = &node.meta;
    let has_answer = labels.has(names::DECKHOUSE_GROUP) && annotations.get(names::DECKHOUSE_DRAINED) == Some(BY_HAND);
    has_answer && (!node.spec.unschedulable || annotations.has(names::DECKHOUSE_DRAINING))
}

fn step(seen: &Snapshot) -> Step {
    let retraction = has_stale_answer(seen.node).then_some(Step::Retract(names::DECKHOUSE_DRAINED));
    // The `ASKED` annotation of a NodeDrain has a digest of the `draining` value that the NodeDrain was created for.
    let serves =
        |drain: &NodeDrain, value: &str| drain.annotations().get(names::ASKED) == Some(&text::digest(&[value]));
    let Some(value) =
        seen.annotation(names::DECKHOUSE_DRAINING).filter(|_| seen.node.meta.labels.has(names::DECKHOUSE_GROUP))
    else {
        // No request is open, so the NodeDrains are deleted, newest first. One that was answered leaves its cordon,
        // because the agent uncordons the node itself. One whose request was withdrawn has its cordon lifted.
        let Some(drain) = seen.own.last() else { return retraction.unwrap_or(Step::Nothing) };
        let was_answered =
            drain.is_finished() && seen.annotation(names::DECKHOUSE_DRAINED).is_some_and(|value| serves(drain, value));
        return Step::Release(drain.clone(), if was_answered { OnRelease::KeepCordoned } else { OnRelease::Uncordon });
    };
    if let Some(retraction) = retraction {
        return retraction;
    }
    // An agent uses the same value for every request. A NodeDrain that was already finished when decant started may
    // have served an earlier request, and the node may have been back in service since. Such a NodeDrain does not
    // count, and a new one is created.
    match seen.own.iter().find(|drain| serves(drain, value) && seen.seen_unfinished.contains(&drain.id())) {
        None => {
            // The UIDs of the existing NodeDrains are part of the ID, so that the new NodeDrain gets a name of its own.
            let parts: Vec<_> = [value].into_iter().chain(seen.own.iter().map(|drain| drain.identity().uid)).collect();
            let mut request = Request::new(Deckhouse.label(), &text::digest(&parts), seen.node)
                .annotated(names::ASKED, &text::digest(&[value]));
            request.spec.reason = Some(format!("draining is {}", text::shorten(value, 200)));
            Step::Make(request.into())
        }
        Some(drain) => match seen.release_replaced(drain, |_| false) {
            Some(step) => step,
            None if seen.is_done(drain) => {
                Step::Answer(json!({names::DECKHOUSE_DRAINING: null, names::DECKHOUSE_DRAINED: value}), None)
            }
            None => Step::Nothing,
        },
    }
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::controllers::annotations::tests::step_of;

    #[test]
    fn each_request_leads_to_its_step() {
        for (draining, drained, drains, expected) in [
            (None, Some("a"), &[][..], "rest"),
            (Some("a"), Some("a"), &[], "make"),
            (Some(""), None, &[], "make"),
            (Some("a"), None, &[("a", "draining")], "rest"),
            (Some("a"), None, &[("a", "done")], "answer"),
            (Some("a"), None, &[("a", "late")], "rest"),
            (Some("a"), None, &[("a", "lifted")], "rest"),
            (Some("a"), None, &[("a", "gone")], "rest"),
            (Some("a"), None, &[("a", "stale")], "make"),
            (Some("a"), None, &[("a", "stale"), ("a", "draining")], "Uncordon a stale"),
            (Some("b"), None, &[("a", "draining")], "make"),
            (None, Some("a"), &[("a", "stale")], "KeepCordoned a stale"),
            (None, Some("a"), &[("a", "draining")], "Uncordon a draining"),
            (None, Some("b"), &[("a", "done")], "Uncordon a done"),
            (None, Some("user"), &[], "retract"),
            (Some("a"), Some("user"), &[("a", "draining")], "retract"),
            (None, Some("user"), &[("user", "done")], "KeepCordoned user done"),
            (None, None, &[("a", "done")], "Uncordon a done"),
        ] {
            let annotations = json!({names::DECKHOUSE_DRAINING: draining, names::DECKHOUSE_DRAINED: drained});
            assert_eq!(step_of(&Deckhouse, &annotations, drains), expected, "{annotations} {drains:?}");
        }
    }
}
