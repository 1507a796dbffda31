//! Decides from decant's objects what needs a person, with the cause and the remedy. Notifications are sent about these
//! concerns, and `decant status --watch` marks them. This file does no I/O.

use std::fmt;

use chrono::TimeDelta;
use decant_api::{
    AssistedDrain, Blocker, Condition, ConditionType, DrainPolicy, Machine, NodeDrain, NodeRollout, Reason, Remedy,
    RepairPolicy, RepairStage, RolloutNode, Time, names,
};
use decant_core::{Custom, text};
use decant_rules::{
    model::user_of,
    pods::{blocker, remedy::requoted},
};
use serde::Serialize;

use crate::controllers::{requesters, rollout::requests};

/// The owner of a hook may have real work to do, so a hook needs a person only after this long.
const LONGEST_HOOK: TimeDelta = TimeDelta::hours(2);
const MOST_REMEDIES: usize = 2;

/// What a concern is about. The concerns of a NodeDrain and of a Machine are about their node.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Subject {
    pub kind: &'static str,
    pub name: String,
}

impl Subject {
    pub fn new(kind: &'static str, name: &str) -> Self {
        Self { kind, name: name.to_owned() }
    }
}

impl fmt::Display for Subject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum ConcernKind {
    RolloutHalted,
    RepairFailed,
    /// Anything else that is unlikely to go on until a person acts. Unlike the other kinds, this may clear by itself.
    NeedsPerson,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Concern {
    pub subject: Subject,
    pub kind: ConcernKind,
    /// What tells this concern from the subject's other concerns, such as the reason of a condition. A change of the
    /// cause's details is not a new occasion.
    pub occasion: String,
    pub cause: String,
    pub remedies: Vec<Remedy>,
    /// When the cause began, as far as the object shows.
    pub since: Time,
}

impl Concern {
    fn new(subject: Subject, cause: String, since: Time) -> Self {
        Self { subject, kind: ConcernKind::NeedsPerson, occasion: String::new(), cause, remedies: Vec::new(), since }
    }

    fn on_occasion(self, occasion: &str) -> Self {
        Self { occasion: occasion.to_owned(), ..self }
    }

    fn offering(mut self, purpose: &str, command: String) -> Self {
        self.remedies.push(Remedy { purpose: purpose.to_owned(), command, restore: Vec::new() });
        self
    }

    fn of_node(node: &str, cause: String, since: Time) -> Self {
        Self::new(Subject::new("Node", node), cause, since)
    }

    fn offering_status(self) -> Self {
        let command = format!("decant status {}", pasteable(&self.subject.name));
        self.offering("see more", command)
    }
}

/// Returns `name`, or a placeholder if it is not a valid name. A status can contain anything, and the name ends up in a
/// command that a person pastes into a shell.
fn pasteable(name: &str) -> &str {
    if text::is_object_name(name) { name } else { "NAME" }
}

fn of_blockers(node: &str, drain: &str, blockers: &[Blocker]) -> Option<Concern> {
    let stuck: Vec<_> = blockers.iter().filter(|blocker| blocker.needs_action).cloned().collect();
    let since = stuck.iter().map(|blocker| blocker.since).min()?;
    let mut remedies: Vec<_> = stuck.iter().flat_map(|blocker| &blocker.remedies).filter_map(requoted).collect();
    remedies.dedup();
    remedies.truncate(MOST_REMEDIES);
    Some(Concern {
        remedies,
        ..Concern::of_node(node, format!("{drain} waits for {}", blocker::summary(&stuck)), since)
    })
}

pub fn of_drain(drain: &NodeDrain, now: Time) -> Option<Concern> {
    let (node, requester) = (&drain.spec.node_name, requesters::of(drain));
    let what = match drain.spec.reason.as_ref().filter(|_| requester.has_personal_reason()) {
        Some(reason) => format!("its drain (for: {})", text::shorten(reason, 200)),
        None => format!("its drain by {}", requester.describe(drain)),
    };
    let of_condition = || {
        let drained = drain.drained().filter(|_| !drain.is_deleting())?;
        let is_stuck =
            matches!(drained.known_reason()?, Reason::DrainError | Reason::LastControlPlane | Reason::NodeNotFound);
        let since = if is_stuck {
            drained.last_transition_time
        } else {
            drain.times_out_at().filter(|_| drain.has_timed_out(now))?
        };
        Some(
            Concern::of_node(node, format!("{what} cannot finish ({}): {}", drained.reason, drained.message), since)
                .on_occasion(if is_stuck { &drained.reason } else { "" }),
        )
    };
    let of_refusal = || Some(Concern::of_node(node, format!("{what} is stuck: {}", drain.status_refusal()?), now));
    let concern = of_refusal().or_else(|| of_blockers(node, &what, drain.blockers())).or_else(of_condition)?;
    let cancel = requester.how_to_cancel(drain).filter(|_| !drain.is_deleting());
    Some(
        cancel
            .into_iter()
            .fold(concern, |own, command| own.offering(requester.purpose_of_cancelling(), command))
            .offering_status(),
    )
}

pub fn of_assisted_drain(drain: &AssistedDrain) -> Option<Concern> {
    let what = format!("its drain by {}", text::list(&drain.spec.users, 2));
    of_blockers(drain.name(), &what, &drain.spec.blockers).map(Concern::offering_status)
}

/// Returns what a Machine's deletion needs a person for, apart from the blockers of its drain.
pub fn of_machine(machine: &Machine, now: Time) -> Option<Concern> {
    let condition = machine.status.as_ref().filter(|_| machine.is_deleting())?.deletion_condition()?;
    let needs_a_person = match condition.known_reason()? {
        Reason::HookPresent => {
            machine.is_annotated(&[names::CONFIRM_HOOK]) || now - condition.last_transition_time >= LONGEST_HOOK
        }
        Reason::NodeClaimed
        | Reason::NodeAmbiguous
        | Reason::LastControlPlane
        | Reason::DrainError
        | Reason::LocalVolumes
        | Reason::WaitingForOutOfService
        | Reason::CheckFailed
        | Reason::InfrastructureForbidden
        | Reason::InfrastructureError => true,
        _ => false,
    };
    needs_a_person.then(|| {
        let subject =
            machine.node_ref().map_or(Subject::new("Machine", machine.name()), |node| Subject::new("Node", &node.name));
        let cause =
            format!("the deletion of Machine {} waits ({}): {}", machine.name(), condition.reason, condition.message);
        Concern::new(subject, cause, condition.last_transition_time).on_occasion(&condition.reason).offering_status()
    })
}

pub fn of_rollout(rollout: &NodeRollout) -> Option<Concern> {
    // A repair decides by itself what follows the failure of its step, which runs as a rollout.
    let status = rollout.status.as_ref().filter(|_| rollout.repair_policy().is_none())?;
    let (name, complete) = (rollout.name(), status.conditions.get(ConditionType::Complete)?);
    let subject = Subject::new("NodeRollout", name);
    let latest_failure =
        status.failures.iter().filter(|entry| !entry.retry).max_by_key(|entry| (entry.since, entry.attempt));
    let about = |entry: &RolloutNode, occasion: &str, cause: String| {
        let node = pasteable(&entry.node);
        Concern::new(subject.clone(), cause, entry.since)
            .on_occasion(&format!("{} {} {occasion}", rollout.id(), entry.attempt))
            .offering(&format!("try {node} again"), format!("decant rollout retry {name} {node}"))
            .offering(&format!("go on without {node}"), format!("decant rollout skip {name} {node}"))
    };
    let is_stuck = matches!(
        complete.known_reason()?,
        Reason::Invalid
            | Reason::JobsUnavailable
            | Reason::WorkerGone
            | Reason::WorkloadNotRecovered
            | Reason::NodeNotReady
    );
    let stuck_retry = status
        .failures
        .iter()
        .filter(|_| status.active.is_empty())
        .find_map(|entry| Some((entry, status.waiting.iter().find(|waiting| waiting.node == entry.node)?)));
    let concern = if let Some(failure) = latest_failure {
        let cause = requests::cause_of_failure(rollout, failure);
        let cause = format!(
            "{} failed in {}: {}. The rollout says: {}",
            failure.node,
            failure.stage,
            text::shorten(cause, 300),
            complete.message
        );
        if status.conditions.is_true(ConditionType::Halted) {
            let worker = rollout.is_annotated(&[names::COMMAND]).then(|| {
                format!(
                    ". Its work is done by the decant rollout start of {}, which has to be run again afterwards",
                    user_of(rollout).unwrap_or("a user".to_owned())
                )
            });
            Concern {
                kind: ConcernKind::RolloutHalted,
                ..about(failure, "halted", cause + &worker.unwrap_or_default())
            }
        } else {
            about(failure, "failed", cause)
        }
    } else if let Some(entry) = status.active.iter().find(|entry| entry.is_work_in_doubt()) {
        about(entry, "in doubt", format!("{}: {}", entry.node, entry.message))
    } else if is_stuck {
        let since = status.progressed_at.unwrap_or(complete.last_transition_time);
        Concern::new(subject, format!("it starts no node ({}): {}", complete.reason, complete.message), since)
            .on_occasion(&complete.reason)
    } else {
        let (entry, waiting) = stuck_retry.filter(|_| complete.known_reason() == Some(Reason::Progressing))?;
        about(entry, "retry", format!("the retry of {} waits: {}", entry.node, waiting.message))
    };
    Some(concern.offering("see more", format!("decant rollout status {name}")))
}

pub fn of_repair_policy(policy: &RepairPolicy) -> Vec<Concern> {
    let (name, Some(status)) = (policy.name(), &policy.status) else { return Vec::new() };
    let failed = status.repairs.iter().filter(|repair| repair.stage == RepairStage::Failed).map(|repair| {
        let cause = format!(
            "RepairPolicy {name} has given up, and leaves the node cordoned. The fault: {}. The failure: {}",
            repair.cause, repair.message
        );
        let node = pasteable(&repair.node);
        Concern {
            kind: ConcernKind::RepairFailed,
            occasion: format!("{name} {}", repair.since),
            ..Concern::of_node(&repair.node, cause, repair.since)
        }
        .offering("return it to service once it is fixed", format!("decant repair release {node}"))
        .offering("try every step again", format!("decant repair retry {node}"))
    });
    let invalid = status.conditions.get(ConditionType::Valid).filter(|valid| !valid.is_true());
    let halted = status.conditions.get(ConditionType::Halted).filter(|halted| halted.is_true());
    let stopped = invalid.or(halted).map(|condition| {
        of_policy(Subject::new("RepairPolicy", name), "it starts no repair", condition)
            .offering("see more", format!("decant repair status {name}"))
    });
    failed.chain(stopped).collect()
}

pub fn of_drain_policy(policy: &DrainPolicy) -> Option<Concern> {
    let invalid = policy.status.as_ref()?.conditions.get(ConditionType::Valid).filter(|valid| !valid.is_true())?;
    let concern = of_policy(Subject::new("DrainPolicy", policy.name()), "it lets no drain start", invalid);
    Some(concern.offering("correct it", format!("kubectl edit drainpolicy {}", policy.name())))
}

fn of_policy(subject: Subject, effect: &str, condition: &Condition) -> Concern {
    Concern::new(
        subject,
        format!("{effect} ({}): {}", condition.reason, condition.message),
        condition.last_transition_time,
    )
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, condition, drain};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_drain_needs_a_person_only_if_waiting_will_not_help() {
        let blockers = |needs_action| {
            let remedies =
                json!([{"purpose": "a", "command": "rm -rf /"}, {"purpose": "b", "command": "kubectl get $(id)"}]);
            json!([{"pod": {"namespace": "n", "name": "p", "uid": "1"}, "reason": "BudgetExhausted", "needsAction": needs_action, "since": at(5), "message": "", "remedies": remedies}])
        };
        for (reason, fields, now, expected) in [
            ("Draining", json!({"blockers": blockers(false)}), 10, None),
            ("Blocked", json!({"blockers": blockers(true)}), 10, Some(at(5))),
            ("Queued", json!({}), 9000, None),
            ("TimedOut", json!({"startedAt": at(0)}), 9000, Some(at(3600))),
            // The drain is past its timeout, but waits only for pods that are meant to run to completion.
            ("Draining", json!({"startedAt": at(0)}), 9000, None),
        ] {
            let mut status = json!({"conditions": [condition("Drained", false, reason)]});
            decant_rules::fixtures::merge(&mut status, &fields);
            let concern = of_drain(&drain("d", json!({"status": status})), at(now));
            assert_eq!(concern.as_ref().map(|concern| concern.since), expected, "{status}");
            if reason == "Blocked" {
                assert_eq!(concern.unwrap().remedies[0].command, "kubectl get '$(id)'");
            }
        }
    }
}
