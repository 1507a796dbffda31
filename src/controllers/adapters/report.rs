//! Builds what decant tells people about the drain of a Machine of Cluster API or OpenShift: the condition on the
//! Machine, and the event that goes with it. Both are made from a [`Wait`], which is a reason and a message. This file
//! does no I/O.
//!
//! decant's hook is a pre-drain hook on the Machine, which makes the Machine's own controller wait while decant drains
//! the node.

use decant_api::{DefaultAction, EventReason, NodeDrain, Reason, names};
use decant_core::{Custom, text};
use decant_rules::{
    model::{Event, ForeignMachine, MachineSystem, NewCondition},
    policy::Wait,
};

use super::marks;

const EVICTING: &str = "evicting pods";

pub fn condition(Wait { reason, message, .. }: &Wait) -> NewCondition {
    let (r#type, status) = (names::DRAINED_CONDITION, reason.means_drained().into());
    NewCondition { r#type, status, reason: reason.to_string(), message: message.clone() }
}

/// Appends the command that removes decant's hook, so that an operator can let the deletion go on without decant. The
/// message of a routine wait is returned unchanged.
pub fn with_way_out(wait: Wait, machine: &ForeignMachine) -> Wait {
    if matches!(wait.reason, Reason::Draining | Reason::LatePods | Reason::Queued) {
        return wait;
    }
    // The cause is shortened so that the command still fits in the 1,024 bytes of an event.
    let mut cause = text::shorten(wait.message.trim_end_matches('.'), 500);
    if wait.reason == Reason::ControlPlaneBusy {
        cause += ". If that node is dead, delete its Machine: no remediation may start during this deletion";
    }
    Wait::new(wait.reason, cause + &way_out(machine))
}

/// Returns the last sentence of a message, which gives the command that removes decant's hook.
pub fn way_out(machine: &ForeignMachine) -> String {
    format!(". To leave the drain to {}: {}", machine.system(), marks::how_to_unhook(machine))
}

/// Returns the event for a reason and a message. `occasion` tells this event from others with the same reason.
pub fn event(Wait { reason, message, .. }: &Wait, occasion: &str) -> Event {
    let with_reason = format!("{reason}: {message}");
    let event = match reason {
        Reason::Drained | Reason::Forced | Reason::Unreachable => Event::normal(EventReason::DrainSucceeded, message),
        Reason::Skipped | Reason::NodeGone => Event::normal(EventReason::DrainSkipped, message),
        Reason::HookPresent => Event::normal(EventReason::DrainBlocked, message),
        // The occasion of a running drain lists the reasons why pods block it, so it is empty while none does.
        Reason::Draining if occasion.is_empty() => {
            Event::normal(EventReason::DrainProceeds, "decant is draining the node")
        }
        Reason::Draining
        | Reason::Queued
        | Reason::ControlPlaneBusy
        | Reason::Paused
        | Reason::NotRequested
        | Reason::LatePods => Event::normal(EventReason::DrainRequeued, with_reason),
        // Every other reason, such as a blocked pod, a timeout or an error, may need a person's attention.
        _ => Event::warning(EventReason::DrainFailed, with_reason),
    };
    // `once_per` derives the Event's name from this key, so the API server rejects a repeat, even after a restart.
    event.once_per(format!("{reason} {occasion}"))
}

/// Returns the reason and the message that describe the progress of `drain`.
pub fn of_drain(drain: &NodeDrain) -> Wait {
    // `drained()` returns the NodeDrain's `Drained` condition, whose reason describes the progress while it is false.
    let reported = drain.drained().and_then(|drained| Some((drained.known_reason()?, &drained.message)));
    let is_outdated = drain.drained().is_some_and(|drained| drained.observed_generation < drain.metadata.generation);
    match reported {
        // The drain controller has not reported yet, or its report is still from when the NodeDrain was suspended.
        None | Some((Reason::CordonOnly, _)) => Wait::new(
            Reason::Draining,
            format!("waiting for a decant controller in the node's cluster to take up NodeDrain {}", drain.name()),
        ),
        // While no pod blocks the drain, the NodeDrain's message changes with every pod that is evicted. The Machine
        // gets a fixed message in that case, so that it is not written as often.
        Some((Reason::Draining, _)) if drain.has_started() && drain.blockers().is_empty() => {
            Wait::new(Reason::Draining, EVICTING)
        }
        // The condition is older than the spec, in which the action may just have been changed to unblock the drain.
        Some((Reason::Blocked, _)) if drain.spec.default_action != DefaultAction::Evict && is_outdated => {
            Wait::new(Reason::Draining, EVICTING)
        }
        Some((reason, message)) => {
            let awaited_node = drain.status.as_ref().and_then(|status| status.awaited_node.clone());
            Wait { awaited_node, ..Wait::new(reason, message) }
        }
    }
}

/// Returns the reason and the message for a Machine whose hook was removed with `result`.
pub fn of_result(result: Reason, system: MachineSystem) -> Wait {
    let what = match result {
        Reason::Drained => "the node is drained",
        Reason::Forced => "pods were deleted after the NodeDrain's timeout",
        Reason::Unreachable => "the node is unreachable, so its pods are not known to have stopped",
        Reason::TimedOut => "the Machine's drain timeout ran out before the node was drained",
        Reason::NodeGone => "the node is gone",
        Reason::HookRemoved => "decant's hook was removed, so decant evicts no more pods, and keeps any cordon",
        _ => "decant has not drained the node",
    };
    Wait::new(result, format!("{what}; {system} goes on with the deletion"))
}
