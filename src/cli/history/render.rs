//! Formats the history for people: as a table of drains, as a table of moved pods, or with every detail of each drain.

use decant_api::{DrainRecordSpec, NodeOutcome, PodOutcome, Reason, RequesterKind, Time};
use decant_core::{stamp, text};
use decant_rules::history::ASSIST;

use crate::{
    cli::{closing_report::describe_outage, output},
    controllers::requesters::conclusion::NOT_DRAINED,
};

fn or_dash(text: Option<String>) -> String {
    text.unwrap_or_else(|| "-".to_owned())
}

/// Says in a few words what happened to the node. The requester's conclusion comes first if there is one, and how the
/// drain itself ended is added in parentheses unless it was an ordinary drain.
fn result(record: &DrainRecordSpec) -> String {
    let conclusion = record.conclusions.last().map(|conclusion| conclusion.result.to_string());
    let ending = match (conclusion, record.outcome, record.released_at) {
        // decant does not release a node that another tool has drained.
        _ if record.requester.as_deref() == Some(ASSIST) => return record.result.clone(),
        (conclusion, _, None) => return format!("{}, not released", conclusion.as_ref().unwrap_or(&record.result)),
        (Some(conclusion), Some(NodeOutcome::LeftCordoned), _) => format!("{conclusion}, left cordoned"),
        (Some(conclusion), ..) => conclusion,
        (None, Some(outcome), _) => outcome.to_string(),
        // The records of earlier versions do not say what became of the node.
        (None, None, _) if record.completed_at.is_some() => return record.result.clone(),
        (None, None, _) => return format!("{}, then released", record.result),
    };
    match record.result.as_str() {
        NOT_DRAINED => format!("{ending} (no drain)"),
        result if result == ending || result == <&str>::from(Reason::Drained) => ending,
        result => format!("{ending} ({result})"),
    }
}

/// Returns the user who asked for the drain or, if no user is known, the part of decant that did.
fn asked_by(record: &DrainRecordSpec) -> Option<String> {
    let policy = record.made_for.as_ref().filter(|object| object.kind == RequesterKind::RepairPolicy);
    record.user.clone().or(policy.map(|policy| format!("{} {}", policy.kind, policy.name))).or(record.requester.clone())
}

/// Returns the reason for the drain, and names its rollout or Machine unless the reason does that already.
fn purpose(record: &DrainRecordSpec) -> Option<String> {
    let object = record.made_for.as_ref().filter(|object| object.kind != RequesterKind::RepairPolicy);
    let object = object.map(|object| format!("{} {}", object.kind, object.name));
    match (&record.reason, object) {
        (Some(reason), Some(object)) if !reason.contains(&object) => Some(format!("{reason} ({object})")),
        (reason, object) => reason.clone().or(object),
    }
}

pub fn table(records: &[DrainRecordSpec]) -> String {
    let row = |record: &DrainRecordSpec| {
        [
            stamp(record.requested_at),
            record.node_name.clone(),
            or_dash(asked_by(record)),
            result(record),
            record.pods.len().to_string(),
            or_dash(record.started_at.zip(record.completed_at).map(|(from, to)| output::age(from, to))),
            or_dash(purpose(record)),
        ]
    };
    output::table(["REQUESTED", "NODE", "BY", "RESULT", "PODS", "TOOK", "FOR"], records.iter().map(row))
}

/// Lists each pod with the drain that moved it, and then the outages.
pub fn moved_pods(records: &[DrainRecordSpec], now: Time) -> String {
    let rows = records.iter().flat_map(|record| {
        record.pods.iter().map(|pod| {
            [
                stamp(record.started_at.unwrap_or(record.requested_at)),
                pod.pod.clone(),
                or_dash(pod.outcome.map(|outcome| outcome.to_string())),
                record.node_name.clone(),
                or_dash(asked_by(record)),
                or_dash(purpose(record)),
            ]
        })
    });
    let outages = records.iter().flat_map(|record| &record.outages);
    let outages: String = outages.map(|outage| output::paragraph(0, &describe_outage(outage, now))).collect();
    let gap = if outages.is_empty() { "" } else { "\n" };
    output::table(["DRAIN BEGAN", "POD", "HOW", "NODE", "BY", "FOR"], rows) + gap + &outages
}

pub fn in_full(records: &[DrainRecordSpec], now: Time) -> String {
    records.iter().map(|record| details(record, now)).collect::<Vec<_>>().join("\n")
}

fn details(record: &DrainRecordSpec, now: Time) -> String {
    let mut lines = Vec::from_iter(purpose(record).map(|purpose| format!("for: {purpose}")));
    let release = match record.outcome {
        None if record.node_drain.is_empty() => "ended",
        None => "released",
        Some(NodeOutcome::Removed | NodeOutcome::NodeGone) => "released, with the Node gone",
        Some(NodeOutcome::Returned) => "released, and back in service",
        Some(NodeOutcome::Cancelled) => "released before the drain had finished",
        Some(NodeOutcome::LeftCordoned) => "released, and left cordoned",
        Some(NodeOutcome::StillOutOfService) => "released, while another NodeDrain kept the node out of service",
    };
    let stages = [
        ("requested", Some(record.requested_at)),
        ("cordoned", record.admitted_at),
        ("evicting", record.started_at),
        ("forcing", record.forced_at),
        ("drain finished", record.completed_at),
        (release, record.released_at.filter(|_| record.result != NOT_DRAINED)),
    ];
    let mut events: Vec<_> = stages.into_iter().filter_map(|(stage, at)| Some((at?, stage.to_owned()))).collect();
    events.extend(record.conclusions.iter().map(|own| (own.at, format!("{}: {}", own.result, own.message))));
    events.sort_by_key(|(at, _)| *at);
    lines.extend(events.into_iter().map(|(at, event)| format!("{} {event}", stamp(at))));
    for outcome in [PodOutcome::Evicted, PodOutcome::Surged, PodOutcome::Forced, PodOutcome::Other] {
        let pods = text::list(record.pods.iter().filter(|pod| pod.outcome == Some(outcome)).map(|pod| &pod.pod), 250);
        lines.extend((!pods.is_empty()).then(|| format!("{outcome}: {pods}")));
    }
    lines.extend(record.outages.iter().map(|outage| describe_outage(outage, now)));
    lines.extend(record.blockers.iter().map(|blocker| {
        let length = output::age(blocker.since, blocker.until);
        format!("{} blocked the drain for {length} ({}): {}", blocker.pod, blocker.reason, blocker.message)
    }));
    // decant cannot know why another tool drains a node.
    let what =
        if record.requester.as_deref() == Some(ASSIST) { "Drain".to_owned() } else { record.purpose.to_string() };
    let by = asked_by(record).map(|user| format!(" by {user}")).unwrap_or_default();
    let heading = format!("{what} of {}{by}: {}", record.node_name, result(record));
    output::paragraph(0, &heading) + &lines.iter().map(|line| output::paragraph(2, line)).collect::<String>()
}
