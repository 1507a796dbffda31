//! Decides whether a failed host is preserved. A Machine with `spec.preserveOnFailure` has its failed host drained and
//! kept for that long, so that a person can debug it. This file does no I/O: the reconciler carries out the step.
//!
//! The host is the physical or virtual machine, and the Node is the Kubernetes object that its kubelet registers.

use decant_api::{ConditionType::Preserved, Machine, MachinePhase, MachineStatus, Reason, Time, names};
use decant_core::{Custom, stamp};

use super::link::Link;

/// What to do with the NodeDrain that preserves a Machine's host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PreservationStep {
    /// Make sure that the NodeDrain exists. The preservation expires at the given time.
    Drain(Time),
    /// Stop the NodeDrain's evictions, if there is a NodeDrain, and leave its cordon in place.
    Suspend,
    /// Delete the NodeDrain, if there is one, because the host is not preserved or is no longer preserved.
    Release,
}

/// Sets the `Preserved` condition and `preservedUntil` in `status`, and returns the step to take. `status` must already
/// have the Machine's current phase. `is_under_limit` says whether `--max-preserved` allows one more host.
pub fn decide(
    machine: &Machine,
    link: &Link,
    status: &mut MachineStatus,
    is_under_limit: bool,
    now: Time,
) -> PreservationStep {
    if machine.is_annotated(names::PAUSED) {
        return PreservationStep::Suspend;
    }
    let is_failed = status.phase == Some(MachinePhase::Failed);
    // The `Expired` condition is kept until the host recovers, so that one failure is not preserved twice.
    if is_failed && status.conditions.reason(Preserved) == Some(Reason::Expired) {
        return PreservationStep::Release;
    }
    // `since` is when the current preservation began, or `None` if the host is not preserved yet.
    let since = status
        .conditions
        .get(Preserved)
        .filter(|preserved| preserved.is_true())
        .map(|preserved| preserved.last_transition_time);
    status.preserved_until = None;
    let (Some(duration), Some(node), true) = (machine.spec.preserve_on_failure, link.node(), is_failed) else {
        status.conditions.remove(Preserved);
        return PreservationStep::Release;
    };
    // The duration counts from the start of the preservation, so raising `preserveOnFailure` during a preservation
    // extends it.
    let until = chrono::SubsecRound::trunc_subsecs(since.unwrap_or(now) + duration.delta(), 0);
    let (reason, message) = if node.is_control_plane() {
        (Reason::ControlPlane, "control-plane hosts are never preserved".to_owned())
    } else if since.is_none() && !is_under_limit {
        (Reason::TooManyPreserved, "as many hosts are preserved as --max-preserved allows".to_owned())
    } else if now >= until {
        status.preserved_until = Some(until);
        (Reason::Expired, "preservation has expired, and does not start again before the node recovers".to_owned())
    } else {
        status.preserved_until = Some(until);
        (Reason::Preserved, format!("the failed host is drained, and kept until {}", stamp(until)))
    };
    status.conditions.set(Preserved, reason == Reason::Preserved, reason, &message, now);
    if reason == Reason::Preserved { PreservationStep::Drain(until) } else { PreservationStep::Release }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, machine, node};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_failed_host_is_kept_once_for_its_time() {
        use MachinePhase::{Failed, Running};
        let machine = machine("m", json!({"spec": {"preserveOnFailure": "100s"}}));
        let mut status = MachineStatus::default();
        for (phase, is_under_limit, seconds, expected) in [
            (Running, true, 0, PreservationStep::Release),
            (Failed, false, 5, PreservationStep::Release),
            (Failed, true, 10, PreservationStep::Drain(at(110))),
            (Failed, false, 109, PreservationStep::Drain(at(110))),
            (Failed, true, 110, PreservationStep::Release),
            (Failed, true, 111, PreservationStep::Release),
            (Running, true, 112, PreservationStep::Release),
            (Failed, true, 120, PreservationStep::Drain(at(220))),
            (Running, true, 121, PreservationStep::Release),
        ] {
            status.phase = Some(phase);
            assert_eq!(
                decide(&machine, &Link::Node(node("n", json!({}))), &mut status, is_under_limit, at(seconds)),
                expected,
                "at {seconds}"
            );
        }
        assert_eq!(status.preserved_until, None);
    }

    #[test]
    fn a_pause_neither_starts_nor_ends_it() {
        let paused = machine(
            "m",
            json!({"metadata": {"annotations": {names::PAUSED[0]: ""}}, "spec": {"preserveOnFailure": "1h"}}),
        );
        for phase in [MachinePhase::Failed, MachinePhase::Running] {
            let mut status = MachineStatus { phase: Some(phase), ..MachineStatus::default() };
            assert_eq!(
                decide(&paused, &Link::Node(node("n", json!({}))), &mut status, true, at(0)),
                PreservationStep::Suspend
            );
        }
    }

    #[test]
    fn some_hosts_are_never_kept() {
        let asks = json!({"spec": {"preserveOnFailure": "1h"}});
        let control_plane = node("n", json!({"metadata": {"labels": {names::CONTROL_PLANE[0]: ""}}}));
        for (fields, link) in [
            (json!({}), Link::Node(node("n", json!({})))),
            (asks.clone(), Link::None),
            (asks, Link::Node(control_plane)),
        ] {
            let mut status = MachineStatus { phase: Some(MachinePhase::Failed), ..MachineStatus::default() };
            assert_eq!(decide(&machine("m", fields), &link, &mut status, true, at(0)), PreservationStep::Release);
        }
    }
}
