//! The stages of a deletion. No I/O.
//!
//! Each decision makes the checks from the first, so that nothing which has come undone is passed over. Only the recorded
//! stage never goes back.

mod detaching;
mod draining;
mod ending;
#[cfg(test)]
mod tests;

use std::{ops::ControlFlow, sync::Arc};

use decant_api::{
    AtDeletion,
    ConditionType::{self, Drained, Terminable, VolumesDetached},
    DeletionStage as Stage, Machine, MachinePhase, MachineStatus, NodeDrain, Reason, Target, Time, Uid, names,
};
use decant_core::{Custom, Error, Result};
use decant_rules::{
    model::{Event, Node},
    policy::Wait,
};

use crate::controllers::machine::link::Link;

pub struct Snapshot<'a> {
    pub machine: &'a Machine,
    pub link: &'a Link,
    /// The Machine's NodeDrain.
    pub drain: Option<&'a NodeDrain>,
    pub facts: &'a Facts,
    pub now: Time,
}

/// What has been found out in this reconcile.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The Machine's deletion may be no more than its CRD's.
    pub is_uninstalled: Option<bool>,
    /// A fresh read has looked for the Node.
    pub no_node: bool,
    /// The attached volumes that matter.
    pub volumes: Option<Vec<String>>,
    /// `Ok` unless the removal would destroy volumes that are protected.
    pub local_volumes: Option<Result<(), Wait>>,
    /// If nothing stands in the way of the point of no return, the infrastructure object that there is to delete.
    pub final_check: Option<Result<Option<Uid>, Wait>>,
    /// Past the point of no return: `Ok` unless the host is still untouched, and something has come in the way.
    pub final_check_again: Option<Result<(), Wait>>,
    /// `Ok` once the infrastructure object is gone.
    pub host: Option<Result<(), Wait>>,
    /// Why the next fact that is needed cannot be had.
    pub failure: Option<Error>,
}

pub type Need = decant_runtime::Need<Read, Write>;

/// A read whose answer the decision depends on.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Read {
    /// Whether decant is being uninstalled.
    Crd,
    /// A fresh look for the Node.
    NoNode,
    Volumes(Arc<Node>),
    LocalVolumes(Arc<Node>),
    /// The last check before the point of no return.
    FinalCheck,
    /// The same after that point, if the host is still untouched.
    FinalCheckAgain,
}

/// A write whose outcome the decision depends on.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Write {
    /// Delete the infrastructure object, and note whether it is gone.
    DeleteInfrastructure,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Nothing,
    /// Have a NodeDrain with this target.
    Request(Target),
    /// Stop the NodeDrain's evictions, if there is one.
    Suspend,
    /// Delete the Node and, once it is gone, finish.
    DeleteNode,
    /// Finish, leaving the Node and the host.
    KeepNode,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub status: MachineStatus,
    pub step: Step,
    pub events: Vec<Event>,
    pub next: Option<Time>,
    /// It waits for something that no watch will announce.
    pub polls: bool,
}

/// A check lets the decision go on, or ends it: to wait, or to ask for a fact.
type Check = ControlFlow<Option<Need>>;
const PASS: Check = ControlFlow::Continue(());
const WAIT: Check = ControlFlow::Break(None);

fn known<T>(fact: Option<T>, need: impl FnOnce() -> Need) -> ControlFlow<Option<Need>, T> {
    fact.map_or_else(|| ControlFlow::Break(Some(need())), ControlFlow::Continue)
}

pub fn decide(snapshot: &Snapshot) -> Result<Decision, Need> {
    let mut status = snapshot.machine.status.clone().unwrap_or_default();
    if status.deletion_stage.is_none() {
        status.at_deletion = Some(AtDeletion::of(snapshot.machine).into());
    }
    let decision = Decision { status, step: Step::Nothing, events: Vec::new(), next: None, polls: false };
    let mut decider = Decider { seen: snapshot, decision };
    if let ControlFlow::Break(Some(need)) = decider.checks() {
        match &snapshot.facts.failure {
            Some(error) => decider.report_failure(&need, error),
            None => return Err(need),
        }
    }
    decider.decision.status.conditions.observe(snapshot.machine.metadata.generation);
    Ok(decider.decision)
}

struct Decider<'a> {
    seen: &'a Snapshot<'a>,
    decision: Decision,
}

impl Decider<'_> {
    fn checks(&mut self) -> Check {
        let Snapshot { machine, link, facts, now, .. } = *self.seen;
        self.decision.status.phase = Some(MachinePhase::Deleting);
        self.reach(Stage::FindingNode);
        self.decision.status.preserved_until = None;
        self.decision.status.conditions.remove(ConditionType::Preserved);
        let keep = machine.is_annotated(&[names::KEEP_NODE]) || facts.is_uninstalled == Some(true);
        if machine.is_past_undo() {
            return self.end(keep);
        }
        if keep {
            self.decision.step = Step::KeepNode;
            return WAIT;
        }
        link.record(&mut self.decision.status, now);
        self.confirmation()?;
        self.drain()?;
        self.volumes()?;
        self.lock()?;
        self.pre_terminate_hooks()?;
        self.point_of_no_return()
    }

    fn reach(&mut self, stage: Stage) {
        self.decision.status.deletion_stage = self.decision.status.deletion_stage.max(Some(stage));
    }

    /// Sets a condition, and returns whether its reason or its message changed.
    fn set(&mut self, r#type: ConditionType, holds: bool, reason: Reason, message: &str) -> bool {
        let old = self.decision.status.conditions.get(r#type).cloned();
        self.decision.status.conditions.set(r#type, holds, reason, message, self.seen.now);
        old.is_none_or(|old| old.known_reason() != Some(reason) || old.message != message)
    }

    fn report_failure(&mut self, need: &Need, error: &Error) {
        let (r#type, what) = match need {
            Need::Read(Read::Crd) => (Terminable, "that decant is not being uninstalled"),
            Need::Read(Read::NoNode) => (Terminable, "that the node is gone"),
            Need::Read(Read::Volumes(_)) => (VolumesDetached, "the node's volumes"),
            Need::Read(Read::LocalVolumes(_)) => (Terminable, "for local volumes"),
            Need::Read(Read::FinalCheck | Read::FinalCheckAgain) | Need::Write(Write::DeleteInfrastructure) => {
                (Terminable, "that the host may be ended")
            }
        };
        let r#type = if self.decision.status.conditions.is_true(Drained) { r#type } else { Drained };
        self.set(r#type, false, Reason::CheckFailed, &format!("cannot check {what}: {error}; decant keeps retrying"));
    }

    fn is_skipped(&self) -> bool {
        matches!(self.decision.status.conditions.reason(Drained), Some(Reason::Skipped | Reason::NodeGone))
    }

    fn unless_paused(&mut self, reported_in: ConditionType) -> Check {
        if !self.seen.machine.is_annotated(names::PAUSED) {
            return PASS;
        }
        self.set(reported_in, false, Reason::Paused, "the Machine is paused; remove its paused annotation to go on");
        WAIT
    }

    /// Holds the Machine if its infrastructure may be behind a Node that it cannot drain.
    fn unless_in_doubt(&mut self, reported_in: ConditionType) -> Check {
        let Snapshot { machine, link, .. } = *self.seen;
        let would_end_it = machine.spec.infrastructure_ref.is_some() && !machine.is_annotated(names::EXCLUDE_DRAINING);
        let (Link::InDoubt(reason, doubt), true) = (link, would_end_it) else { return PASS };
        let (keep, exclude) = (names::KEEP_NODE, names::EXCLUDE_DRAINING[0]);
        let message = format!(
            "{doubt}, so deleting the infrastructure could end a host that was not drained; annotate the Machine \
             {keep} to leave the host, or {exclude} to end it"
        );
        self.set(reported_in, false, *reason, &message);
        WAIT
    }

    /// Asks for the NodeDrain. Before it starts anything, a fresh read must show that this is no uninstall.
    fn request(&mut self, target: Target) -> Check {
        if self.seen.drain.is_none_or(|drain| drain.spec.target != target) {
            known(self.seen.facts.is_uninstalled, || Need::Read(Read::Crd))?;
        }
        self.decision.step = Step::Request(target);
        PASS
    }
}
