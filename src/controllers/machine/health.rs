//! Works out the phase (Pending, Running or Failed) of a Machine that is not being deleted. A Machine fails when its
//! Node is gone, or has not been Ready for the Machine's failure timeout. This file does no I/O.
//!
//! The link is the result of looking for the Machine's Node. It is in doubt if a Node may belong to the Machine but
//! cannot be linked to it, for example because several Nodes match or because another Machine has the Node.

use decant_api::{Machine, MachinePhase, MachineStatus, Time};

use super::link::Link;

/// Returns the Machine's new status. If the Node is not Ready and the Machine's failure timeout is still running, also
/// returns the time at which that timeout ends.
pub fn assess(machine: &Machine, link: &Link, now: Time) -> (MachineStatus, Option<Time>) {
    let mut status = machine.status.clone().unwrap_or_default();
    link.record(&mut status, now);
    let before = status.phase.unwrap_or(MachinePhase::Pending);
    let (phase, next) = match link {
        // The value is the time at which the Machine fails, or `None` if the Node is Ready. Until that time, the
        // Machine keeps its phase.
        Link::Node(node) => match node.unready_since().map(|since| since + machine.failure_timeout().delta()) {
            None => (MachinePhase::Running, None),
            Some(fails_at) if now >= fails_at => (MachinePhase::Failed, None),
            fails_at => (before, fails_at),
        },
        Link::None if status.node_ref.is_some() => (MachinePhase::Failed, None),
        Link::InDoubt(..) if status.node_ref.is_some() => (before, None),
        Link::None | Link::InDoubt(..) => (MachinePhase::Pending, None),
    };
    status.phase = Some(phase);
    (status, next)
}

#[cfg(test)]
mod tests {
    use decant_api::MachinePhase::*;
    use decant_rules::fixtures::{at, machine, node, ready};
    use serde_json::json;

    use super::*;

    #[test]
    fn going_between_not_ready_and_unreachable_does_not_restart_the_clock() {
        let mut fields = ready("Unknown");
        fields["status"]["conditions"][0]["lastTransitionTime"] = json!(at(500));
        let mut flapped = (*node("n", fields)).clone();
        flapped.track_durations(Some(&node("n", ready("False"))), at(500));
        assert_eq!(assess(&machine("m", json!({})), &Link::Node(flapped.into()), at(600)).0.phase, Some(Failed));
    }

    #[test]
    fn a_machine_fails_with_its_node_and_recovers_only_when_it_is_ready() {
        for (before, readiness, seconds, phase, next) in [
            (Pending, Some("True"), 0, Running, None),
            (Pending, Some("False"), 599, Pending, Some(600)),
            (Running, Some("Unknown"), 599, Running, Some(600)),
            (Running, Some("Unknown"), 600, Failed, None),
            (Running, Some("False"), 600, Failed, None),
            (Failed, Some("False"), 1, Failed, Some(600)),
            (Failed, Some("True"), 1, Running, None),
            (Running, None, 0, Failed, None),
        ] {
            let machine = machine("m", json!({"status": {"phase": before, "nodeRef": {"name": "n", "uid": "n-uid"}}}));
            let link = readiness.map_or(Link::None, |status| Link::Node(node("n", ready(status))));
            let (status, wake) = assess(&machine, &link, at(seconds));
            assert_eq!((status.phase, wake), (Some(phase), next.map(at)), "{before} {readiness:?} {seconds}");
        }
        assert_eq!(assess(&machine("m", json!({})), &Link::None, at(9999)).0.phase, Some(Pending));
    }
}
