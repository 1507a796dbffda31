//! The annotation protocol of OpenShift's machine config daemon. The daemon sets the Node's `desiredDrain` annotation
//! to `drain-ID` or `uncordon-ID`. Once decant has drained or released the node, it answers by copying that value to
//! `lastAppliedDrain`. This file only decides the steps, and does no I/O.
//!
//! To release a node is to delete its NodeDrain, after which the drain controller lifts that NodeDrain's cordon. An
//! admitted NodeDrain is one that the drain controller has allowed to start.

use decant_api::{EventReason, NodeDrain, OnRelease, names};
use decant_core::{Custom, text};
use decant_rules::model::{Event, Node};
use serde_json::json;

use super::{Protocol, ProtocolTask, Snapshot, Step};
use crate::controllers::requesters::{
    request::{self, Request},
    requester::{Requester, RequesterTask, TaskContext},
    settings::AnnotationProtocol,
};

/// The longest request that decant accepts, in bytes. The answer is a second copy of the value, so a very long value
/// could exceed the size limit of a Node's annotations, and every retry of the write would fail.
const LONGEST_VALUE: usize = 1024;

pub struct OpenShift;

impl Requester for OpenShift {
    fn label(&self) -> &'static str {
        "openshift"
    }

    fn describe(&self, _: &NodeDrain) -> String {
        "OpenShift".to_owned()
    }

    /// No command is offered. OpenShift's daemon reboots the host as soon as the two annotations are equal, whatever
    /// their value, so only the daemon may withdraw a request.
    fn how_to_cancel(&self, _: &NodeDrain) -> Option<String> {
        None
    }

    fn task(&self, context: &TaskContext) -> Option<Box<dyn RequesterTask>> {
        Some(Box::new(ProtocolTask::new(&Self, context)))
    }
}

impl Protocol for OpenShift {
    fn flag(&self) -> AnnotationProtocol {
        AnnotationProtocol::Openshift
    }

    fn has_work_on(&self, node: &Node) -> bool {
        node.meta.annotations.has(names::OPENSHIFT_DESIRED)
    }

    fn step(&self, seen: &Snapshot) -> Step {
        step(seen)
    }
}

fn step(seen: &Snapshot) -> Step {
    let applied = seen.annotation(names::OPENSHIFT_APPLIED);
    // The ID of a NodeDrain's request is a digest of the `desiredDrain` value that the NodeDrain was created for.
    let serves = |drain: &NodeDrain, value: Option<&str>| {
        value.is_some_and(|value| request::id_of(drain) == Some(&text::digest(&[value])))
    };
    let release = |drain: &std::sync::Arc<NodeDrain>| Step::Release(drain.clone(), OnRelease::Uncordon);
    let Some(desired) = seen.annotation(names::OPENSHIFT_DESIRED).filter(|desired| Some(*desired) != applied) else {
        // No request is open. The NodeDrain of the request that was last answered keeps the node cordoned. Any other
        // NodeDrain belongs to a request that was withdrawn or replaced, and is deleted.
        return seen.own.iter().find(|drain| !serves(drain, applied)).map_or(Step::Nothing, release);
    };
    let answer = |event| Step::Answer(json!({names::OPENSHIFT_APPLIED: desired}), event);
    match desired.split('-').next().filter(|_| desired.len() <= LONGEST_VALUE) {
        Some("drain") => match seen.own.iter().find(|drain| serves(drain, Some(desired))) {
            None => {
                let mut request = Request::new(OpenShift.label(), &text::digest(&[desired]), seen.node);
                request.spec.reason = Some(format!("desiredDrain is {}", text::shorten(desired, 200)));
                Step::Make(request.into())
            }
            Some(drain) if seen.is_done(drain) => answer(None),
            Some(drain) => seen.release_replaced(drain, |other| serves(other, applied)).unwrap_or(Step::Nothing),
        },
        // The NodeDrains are deleted one at a time, and the answer waits until the drain controller has finished
        // undoing their changes to the Node.
        Some("uncordon") => match seen.own.first() {
            Some(drain) => release(drain),
            None if seen.is_releasing => Step::Nothing,
            None => answer(seen.node.is_cordoned().then(|| still_cordoned(seen))),
        },
        _ => {
            let message = format!(
                "desiredDrain is {:?}, which decant ignores; use drain-ID or uncordon-ID, of at most {LONGEST_VALUE} bytes",
                text::shorten(desired, 100),
            );
            // `once_per` derives the Event's name from the value, so each ignored value gets only one Event.
            Step::Warn(Event::warning(EventReason::UnknownRequest, message).once_per(desired))
        }
    }
}

/// Returns the warning for a node that is still cordoned after decant has served a request to uncordon it.
fn still_cordoned(seen: &Snapshot) -> Event {
    let admitted_drains = seen.others.iter().filter(|drain| drain.is_admitted() && !drain.is_deleting());
    let by = Some(text::list(admitted_drains.map(|drain| (seen.describe)(drain)), 5))
        .filter(|admitted_drains| !admitted_drains.is_empty());
    let by = by.unwrap_or_else(|| "someone other than decant, such as with kubectl cordon".to_owned());
    Event::warning(
        EventReason::CordonKept,
        format!("desiredDrain asked for an uncordon, but the node stays cordoned by {by}"),
    )
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::controllers::annotations::tests::step_of;

    #[test]
    fn each_request_leads_to_its_step() {
        let long = format!("drain-{}", "x".repeat(2000));
        for (desired, applied, drains, expected) in [
            (None, None, &[][..], "rest"),
            (Some("drain-1"), None, &[], "make"),
            (Some("drain-é"), None, &[], "make"),
            (Some("drain-1"), None, &[("drain-1", "draining")], "rest"),
            (Some("drain-1"), None, &[("drain-1", "done")], "answer"),
            (Some("drain-1"), Some("drain-1"), &[("drain-1", "done")], "rest"),
            (None, Some("drain-1"), &[("drain-1", "done")], "rest"),
            (None, None, &[("drain-1", "draining")], "Uncordon drain-1 draining"),
            (Some("uncordon-0"), Some("uncordon-0"), &[("drain-1", "draining")], "Uncordon drain-1 draining"),
            (Some("drain-2"), Some("drain-1"), &[("drain-1", "done")], "make"),
            (Some("drain-2"), Some("drain-1"), &[("drain-1", "done"), ("drain-2", "draining")], "rest"),
            (Some("drain-2"), Some("drain-2"), &[("drain-1", "done"), ("drain-2", "done")], "Uncordon drain-1 done"),
            (Some("drain-2"), None, &[("drain-1", "draining"), ("drain-2", "queued")], "rest"),
            (Some("drain-2"), None, &[("drain-1", "draining"), ("drain-2", "draining")], "Uncordon drain-1 draining"),
            (Some("uncordon-1"), Some("drain-1"), &[("drain-1", "done")], "Uncordon drain-1 done"),
            (Some("uncordon-1"), Some("drain-1"), &[], "answer"),
            (Some("reboot-1"), None, &[("drain-1", "draining")], "warn"),
            (Some("drained-1"), None, &[], "warn"),
            (Some(""), None, &[], "warn"),
            (Some(&long), None, &[], "warn"),
        ] {
            let annotations = json!({names::OPENSHIFT_DESIRED: desired, names::OPENSHIFT_APPLIED: applied});
            assert_eq!(step_of(&OpenShift, &annotations, drains), expected, "{annotations} {drains:?}");
        }
    }
}
