//! Chooses the next step for a drained node, and follows the NodeRollout that runs a step.

use decant_api::{EventReason, RepairStage, names};
use decant_core::{Custom, stamp, text};
use decant_rules::{model::Event, triggers::NodeHealth};

use super::{
    Decider, Step,
    advance::{Move, Repair},
    inputs::Haste,
};
use crate::controllers::repair::{
    record::{HostState, Record, RepairRequest},
    step::{self, StepOutcome},
};

/// A node that is not Ready for less than this may only have lost its network or restarted its kubelet.
const LONGEST_BLIP: chrono::TimeDelta = chrono::TimeDelta::minutes(1);

impl Decider<'_> {
    /// Decides what follows for a drained node that is not due to return: the next step, a person, or a wait.
    pub(super) fn choose_a_step(
        &mut self,
        repair @ &Repair { node, record, .. }: &Repair,
        health: &NodeHealth,
    ) -> Move {
        let (policy, fired) = (self.policy, health.fired(self.seen.now));
        let last_failure =
            record.failure.as_ref().map(|cause| format!("; the last step failed: {cause}")).unwrap_or_default();
        let symptom = match (fired, health.held.first()) {
            (Some(trigger), _) => trigger.words.as_str(),
            // A step that took the host down for good leaves no detector running, and the next step may bring it back.
            _ if record.host == HostState::Unproven && !node.is_ready() => "the node is not Ready",
            (_, Some(held)) => {
                return Move::Stay(format!("{}, and fires at {} if that lasts", held.words, stamp(held.fires_at)));
            }
            _ if record.host == HostState::Unproven => {
                return self.fail(
                    repair,
                    &format!("no trigger holds, but nothing proves that the node is sound{last_failure}"),
                );
            }
            _ => return Move::Stay(self.about_the_return(record, health)),
        };
        if policy.spec.steps.is_empty() || record.notice.is_some() {
            return Move::Stay(format!("it stays drained while {symptom}"));
        }
        if let Some(why) = self.why_no_step(repair) {
            return Move::Stay(format!("{symptom}, but {why}"));
        }
        // A detector needs time to notice that a step has helped.
        let patience = fired.map(|trigger| trigger.patience).unwrap_or_default();
        let settles_at = record.since + patience.max(policy.spec.healthy_for.delta());
        if record.stage == RepairStage::Recovering && record.failure.is_none() && !self.has_come(settles_at) {
            return Move::Stay(format!(
                "{symptom} after step {}; the detector has until {} to clear that",
                record.steps_tried,
                stamp(settles_at)
            ));
        }
        let mut remaining = policy.spec.steps.iter().enumerate().skip(record.steps_tried).peekable();
        // A host step is not passed over for a brief outage, since what follows is a harsher step or a failure.
        if let Some(since) = node.unready_since()
            && remaining.peek().is_some_and(|(_, next)| next.work.host)
            && !self.has_come(since + LONGEST_BLIP)
        {
            return Move::Stay(
                "the next step runs on the host, which has been NotReady for less than a minute".to_owned(),
            );
        }
        let has_steps_left = remaining.peek().is_some();
        let Some((index, next)) = remaining.find(|(_, step)| node.is_ready() || !step.work.host) else {
            let why = if has_steps_left {
                "the remaining steps cannot run on a node that is not Ready"
            } else {
                "every step has been tried"
            };
            return self.fail(repair, &format!("{symptom}, and {why}{last_failure}"));
        };
        if !self.has_room_for_a_step(record) {
            return Move::Stay(format!(
                "{symptom}, but maxParallel ({}) allows no further step",
                policy.spec.max_parallel
            ));
        }
        self.steps_starting += 1;

        let name = step::rollout_name(policy, node, record, index);
        let repairing = Record {
            steps_tried: index + 1,
            rollout: Some(name.clone()),
            ..record.entering(RepairStage::Repairing, self.now_as_stored())
        };
        let starting = Move::Stay(format!("starting step {}", index + 1));
        self.draft.needed_rollouts.insert(name.clone());
        let lookups = self.lookups;
        match lookups.steps_of(node.name(), policy.name()).collect::<Vec<_>>().as_slice() {
            [] => {
                let manifest = step::manifest(&name, policy, next, node, &repairing);
                self.draft.steps.push(Step::CreateRollout { node: node.name().to_owned(), name, manifest });
                starting
            }
            [(rollout, _)] if rollout.name() == name && !rollout.is_deleting() => {
                let message = format!(
                    "RepairPolicy {} runs step {} as NodeRollout {name}, because {symptom}",
                    policy.name(),
                    index + 1
                );
                Move::Become(repairing, Some(Event::normal(EventReason::RepairStepStarted, message)))
            }
            // The rollout of the previous step has to go first.
            _ => starting,
        }
    }

    /// Whether `maxParallel` lets a step begin on the node with this `record`. More nodes than that can be drained, as
    /// after notices, retries or a change of the policy. A node that is recovering keeps its place, but never waits for
    /// another such node, because the two would wait for each other.
    fn has_room_for_a_step(&self, record: &Record) -> bool {
        let has_a_place = |other: &Record| match other.stage {
            RepairStage::Repairing => true,
            RepairStage::Recovering => record.stage != RepairStage::Recovering,
            _ => false,
        };
        let taken = self.recorded.iter().filter(|(_, other)| has_a_place(other)).count();
        taken + self.steps_without_a_node() + self.steps_starting < self.most_in_parallel()
    }

    /// Returns why no step may begin on the node now, whatever its triggers say.
    fn why_no_step(&self, &Repair { node, drain, .. }: &Repair) -> Option<String> {
        self.why_policy_is_stopped()
            .or_else(|| self.why_spared(node))
            .or_else(|| self.lookups.why_in_other_hands(node, self.policy.name(), Haste::None))
            .or_else(|| self.why_halted())
            .or_else(|| {
                drain.is_none_or(|drain| !drain.is_cordoned()).then(|| "its cordon is being put back".to_owned())
            })
    }

    pub(super) fn follow_step(&mut self, repair @ &Repair { node, record, .. }: &Repair) -> Move {
        let (lookups, policy, number) = (self.lookups, self.policy, record.steps_tried);
        let mut rollouts = lookups.steps_of(node.name(), policy.name()).map(|(rollout, _)| *rollout);
        // A person who deletes a step's rollout wants the repair to stop, and not to go on to a harsher step.
        let Some(rollout) = rollouts.find(|rollout| record.rollout.as_deref() == Some(rollout.name())) else {
            let record = &Record { host: HostState::Unproven, ..record.clone() };
            return self
                .fail(&Repair { record, ..*repair }, &format!("somebody deleted the NodeRollout of step {number}"));
        };
        let after = |stage| record.entering(stage, self.now_as_stored());
        match StepOutcome::of(rollout) {
            _ if rollout.is_deleting() => Move::Stay(format!("step {number} is ending")),
            StepOutcome::Running(words) => {
                Move::Stay(format!("step {number}, NodeRollout {}: {words}", rollout.name()))
            }
            StepOutcome::Starting(words) => {
                let needs_the_host = rollout.spec.work.as_ref().is_some_and(|work| work.host);
                let is_wanted = self.is_step_still_wanted(repair) && (node.is_ready() || !needs_the_host);
                if !is_wanted && !rollout.is_annotated(&[names::REPAIR_WITHDRAWN]) {
                    self.draft.steps.push(Step::WithdrawRollout(rollout.clone()));
                }
                Move::Stay(format!("step {number}, NodeRollout {}: {words}", rollout.name()))
            }
            StepOutcome::Withdrawn => {
                Move::Become(Record { steps_tried: number.saturating_sub(1), ..after(RepairStage::Drained) }, None)
            }
            StepOutcome::Done => {
                Move::Become(Record { host: HostState::Proven, failure: None, ..after(RepairStage::Recovering) }, None)
            }
            StepOutcome::Failed { cause, has_begun } => {
                let message = format!("step {number} of RepairPolicy {} failed: {cause}", policy.name());
                let host = if has_begun { HostState::Unproven } else { record.host };
                let failed =
                    Record { host, failure: Some(text::shorten(&cause, 300)), ..after(RepairStage::Recovering) };
                Move::Become(failed, Some(Event::warning(EventReason::RepairStepFailed, message)))
            }
        }
    }

    /// Whether the reasons for a step still stand, while its work has yet to begin.
    fn is_step_still_wanted(&self, repair @ &Repair { node, record, .. }: &Repair) -> bool {
        let is_faulty = self.health_of(node).is_some_and(|health| {
            let is_going_away = health.fired(self.seen.now).is_some_and(|trigger| trigger.deadline.is_some());
            !is_going_away && (!health.held.is_empty() || (record.host == HostState::Unproven && !node.is_ready()))
        });
        is_faulty && RepairRequest::on(node).is_none() && self.why_no_step(repair).is_none()
    }
}
