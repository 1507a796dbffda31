//! Formats a NodeRollout's status as text for people. `decant rollout` and `decant status` both use these functions.

use chrono::TimeDelta;
use decant_api::{ConditionType, CordonKind, NodeRollout, RolloutNode, Time, names};
use decant_core::Custom;

use crate::{
    cli::{output, remedy},
    controllers::drain::how_to_lift,
};

pub fn headline(rollout: &NodeRollout) -> String {
    match rollout.status.as_ref().and_then(|status| status.phase) {
        Some(phase) => format!("NodeRollout {} is {phase}: {}", rollout.name(), progress(rollout)),
        None => format!("NodeRollout {} has not been seen by the controller", rollout.name()),
    }
}

/// Says how far the rollout has got or why it has stopped, and how long it may still take.
pub fn progress(rollout: &NodeRollout) -> String {
    let status = rollout.status.as_ref();
    let complete = status.and_then(|status| status.conditions.get(ConditionType::Complete));
    let left =
        status.and_then(|status| Time::default().checked_add_signed(TimeDelta::try_seconds(status.seconds_left?)?));
    let left = left.map(|end| format!("; about {} left", output::age(Time::default(), end)));
    complete.map(|complete| complete.message.clone()).unwrap_or_default() + &left.unwrap_or_default()
}

pub fn active_line(entry: &RolloutNode) -> String {
    format!("{} {}: {}", entry.node, entry.stage, entry.message)
}

pub fn failure_line(entry: &RolloutNode) -> String {
    format!("{} failed in {}: {}", entry.node, entry.stage, entry.message)
}

pub fn details(rollout: &NodeRollout, now: Time) -> String {
    let mut text = output::paragraph(0, &headline(rollout));
    text.extend(rollout.annotation(names::STATUS_REFUSED).map(|refusal| output::paragraph(2, refusal)));
    let Some(status) = &rollout.status else { return text };
    let with_age = |line: fn(&RolloutNode) -> String, entry: &RolloutNode| {
        format!("[{}] {}", output::age(entry.since, now), line(entry))
    };
    let active = status.active.iter().map(|entry| with_age(active_line, entry));
    let waiting = status.waiting.iter().map(|node| format!("{} waits: {}", node.node, node.message));
    text.extend(active.chain(waiting).map(|line| output::paragraph(2, &line)));
    // Failure messages end in commands to paste, so these lines must not be wrapped.
    text.extend(
        status
            .failures
            .iter()
            .map(|entry| format!("  {}\n", decant_core::text::one_line(&with_age(failure_line, entry)))),
    );
    if let Some(first) = status.failures.iter().find(|failure| !failure.retry) {
        let command = |words: String| remedy::for_this_cluster(&format!("decant rollout {words}"));
        // The name comes from the status and is pasted into a shell, so anything but a valid name is replaced.
        let node = Some(&*first.node).filter(|node| decant_core::text::is_object_name(node)).unwrap_or("NODE");
        text += &output::remedy(2, "try every failed node again", &command(format!("retry {}", rollout.name())));
        text +=
            &output::remedy(2, &format!("go on without {node}"), &command(format!("skip {} {node}", rollout.name())));
    }
    text + &kept_cordons(&status.kept_cordons)
}

/// Formats the uncordon command for each of `nodes`, which the rollout has released but left cordoned.
pub fn kept_cordons(nodes: &[String]) -> String {
    let offer = |node: &String| {
        let purpose = format!("return {node}, which stays cordoned since its work may have begun");
        output::remedy(0, &purpose, &remedy::for_this_cluster(&how_to_lift(CordonKind::Unschedulable, node)))
    };
    nodes.iter().filter(|node| decant_core::text::is_object_name(node)).map(offer).collect()
}
