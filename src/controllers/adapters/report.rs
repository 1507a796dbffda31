//! What decant says on another system's Machine: its condition, and the event that goes with it. No I/O.

use decant_api::{DefaultAction, EventReason, NodeDrain, Reason, names};
use decant_core::{Custom, text};
use decant_rules::{
    model::{Event, ForeignMachine, MachineSystem, NewCondition},
    policy::Wait,
};

use super::marks;

const EVICTING: &str = "evicting pods";

/// Whether the node was drained, going by the reason. A timeout never counts.
pub fn is_drained(reason: Reason) -> bool {
    matches!(reason, Reason::Drained | Reason::Forced | Reason::Unreachable)
}

pub fn condition(Wait { reason, message, .. }: &Wait) -> NewCondition {
    let (r#type, status) = (names::DRAINED_CONDITION, is_drained(*reason).into());
    NewCondition { r#type, status, reason: reason.to_string(), message: message.clone() }
}

/// Adds how to go on without decant.
pub fn with_way_out(wait: Wait, machine: &ForeignMachine) -> Wait {
    if matches!(wait.reason, Reason::Draining | Reason::LatePods | Reason::Queued) {
        return wait;
    }
    // The command has to fit in an event.
    let mut cause = text::shorten(wait.message.trim_end_matches('.'), 500);
    if wait.reason == Reason::ControlPlaneBusy {
        cause += ". If that node is dead, delete its Machine: no remediation may start during this deletion";
    }
    Wait::new(wait.reason, cause + &way_out(machine))
}

/// The end of a message that gives the command for going on without decant.
pub fn way_out(machine: &ForeignMachine) -> String {
    format!(". To leave the drain to {}: {}", machine.system(), marks::how_to_unhook(machine))
}

/// `occasion` tells it from other events with the same reason.
pub fn event(Wait { reason, message, .. }: &Wait, occasion: &str) -> Event {
    let with_reason = format!("{reason}: {message}");
    let event = match reason {
        Reason::Drained | Reason::Forced | Reason::Unreachable => Event::normal(EventReason::DrainSucceeded, message),
        Reason::Skipped | Reason::NodeGone => Event::normal(EventReason::DrainSkipped, message),
        Reason::HookPresent => Event::normal(EventReason::DrainBlocked, message),
        Reason::Draining if occasion.is_empty() => {
            Event::normal(EventReason::DrainProceeds, "decant is draining the node")
        }
        Reason::Draining
        | Reason::Queued
        | Reason::ControlPlaneBusy
        | Reason::Paused
        | Reason::NotRequested
        | Reason::LatePods => Event::normal(EventReason::DrainRequeued, with_reason),
        _ => Event::warning(EventReason::DrainFailed, with_reason),
    };
    event.once_per(format!("{reason} {occasion}"))
}

/// How a drain that has not finished stands.
pub fn of_drain(drain: &NodeDrain) -> Wait {
    let reported = drain.drained().and_then(|drained| Some((drained.known_reason()?, &drained.message)));
    let is_outdated = drain.drained().is_some_and(|drained| drained.observed_generation < drain.metadata.generation);
    match reported {
        None | Some((Reason::CordonOnly, _)) => Wait::new(
            Reason::Draining,
            format!("waiting for a decant controller in the node's cluster to take up NodeDrain {}", drain.name()),
        ),
        // Until a pod is slow, the NodeDrain's message changes with each that goes, and the Machine would be written as often.
        Some((Reason::Draining, _)) if drain.has_started() && drain.blockers().is_empty() => {
            Wait::new(Reason::Draining, EVICTING)
        }
        Some((Reason::Blocked, _)) if drain.spec.default_action == DefaultAction::Surge && is_outdated => {
            Wait::new(Reason::Draining, EVICTING)
        }
        Some((reason, message)) => {
            let awaited_node = drain.status.as_ref().and_then(|status| status.awaited_node.clone());
            Wait { awaited_node, ..Wait::new(reason, message) }
        }
    }
}

/// For a Machine whose hook has come off.
pub fn of_result(result: Reason, system: MachineSystem) -> Wait {
    let what = match result {
        Reason::Drained => "the node is drained",
        Reason::Forced => "pods were deleted after the NodeDrain's timeout",
        Reason::Unreachable => "the node is unreachable, so its pods are not known to have stopped",
        Reason::TimedOut => "the Machine's drain timeout ran out before the node was drained",
        Reason::NodeGone => "the node is gone",
        Reason::HookRemoved => "decant's hook was removed, so it evicts no more, and keeps any cordon",
        _ => "decant has not drained the node",
    };
    Wait::new(result, format!("{what}; {system} goes on with the deletion"))
}
