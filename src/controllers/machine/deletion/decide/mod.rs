//! Decides the next step in the deletion of a Machine. This module does no I/O. When it needs a fact from the API
//! server, it returns a [`Need`], and the caller makes the request and decides again. One such request is a write: the
//! deletion of the infrastructure object.
//!
//! A deletion waits for pre-drain hooks, drains the node, waits for volumes to detach, and waits for pre-terminate
//! hooks. After a final check it passes the point of no return, from which it cannot be undone, and deletes the
//! infrastructure object and the Node.
//!
//! Until that point, every decision runs the checks again from the first, so a check that passed earlier and would now
//! fail is not skipped. Only the stage that is recorded in the status never moves back.
//!
//! The host is the physical or virtual machine behind the Node. The infrastructure object is the object that
//! `spec.infrastructureRef` names, and deleting that object destroys the host. A hook is an annotation or spec entry of
//! the Machine that makes the deletion wait until the hook's owner removes it. The final check confirms with the API
//! server that removing the node is still safe. The host is untouched until the deletion of its infrastructure object,
//! or of its Node if it has no such object, has begun.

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

/// Everything that one decision is based on.
pub struct Snapshot<'a> {
    pub machine: &'a Machine,
    pub link: &'a Link,
    /// The NodeDrain that was created for the Machine's deletion, if there is one.
    pub drain: Option<&'a NodeDrain>,
    pub facts: &'a Facts,
    pub now: Time,
}

/// The results of the reads and writes that this reconcile has made. `None` means that the read or write has not been
/// made yet.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// Whether the Machine may have been deleted only because its CRD was deleted, as happens in an uninstall of
    /// decant. Deleting a CRD deletes every object of its kind, so the Node and the host are then kept, unless the
    /// deletion is already past the point of no return.
    pub is_uninstalled: Option<bool>,
    /// Whether a read from the API server has looked for the Node that the cache does not have.
    pub no_node: bool,
    /// The volumes that are still attached to the node and that the deletion has to wait for.
    pub volumes: Option<Vec<String>>,
    /// `Ok` unless the removal would destroy volumes that are protected.
    pub local_volumes: Option<Result<(), Wait>>,
    /// The result of the final check. `Ok` has the UID of the infrastructure object to delete, or `None` if there is no
    /// such object. `Err` says why the deletion has to wait.
    pub final_check: Option<Result<Option<Uid>, Wait>>,
    /// The result of repeating the final check after the point of no return. It is `Err` only if the host is still
    /// untouched and an obstacle has appeared.
    pub final_check_again: Option<Result<(), Wait>>,
    /// The result of deleting the infrastructure object. It is `Ok` once the object is gone, or if an annotation
    /// excludes the wait for it. `Err` says what the deletion is waiting for.
    pub host: Option<Result<(), Wait>>,
    /// The error of the last read, if it failed. The decision then reports the error in the status and does not ask
    /// again.
    pub failure: Option<Error>,
}

pub type Need = decant_runtime::Need<Read, Write>;

/// A read whose answer the decision depends on.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Read {
    /// Reads the Machine CRD, to find out whether decant is being uninstalled.
    Crd,
    /// Looks for the Node on the API server, to confirm that it does not exist.
    NoNode,
    /// Finds the volumes that have yet to detach from the node.
    Volumes(Arc<Node>),
    /// Checks whether removing the node would destroy local volumes that are protected.
    LocalVolumes(Arc<Node>),
    /// Makes the final check before the point of no return, and then deletes the infrastructure object as a dry run.
    FinalCheck,
    /// Repeats the final check after the point of no return, if the host is still untouched and the check did not pass
    /// within the last few seconds.
    FinalCheckAgain,
}

/// A write whose outcome the decision depends on.
#[derive(Clone, Debug, PartialEq, strum::IntoStaticStr)]
pub enum Write {
    /// Delete the infrastructure object, and note whether it is gone.
    DeleteInfrastructure,
}

/// What the reconcile does in addition to writing the status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Nothing,
    /// Make sure that the Machine has a NodeDrain with this target.
    Request(Target),
    /// Stop the NodeDrain's evictions, if there is one.
    Suspend,
    /// Delete the Node. Once the Node is gone, delete the Machine's NodeDrains and remove the Machine's finalizer.
    DeleteNode,
    /// Delete the Machine's NodeDrains and remove the Machine's finalizer, but keep the Node and the host.
    KeepNode,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub status: MachineStatus,
    pub step: Step,
    pub events: Vec<Event>,
    /// When to reconcile again even if nothing changes.
    pub next: Option<Time>,
    /// Whether the deletion waits for something that no watch reports, so that the reconcile has to be repeated on a
    /// timer.
    pub polls: bool,
}

/// The result of one check. `Continue` goes on to the next check. `Break(None)` ends the decision, so that the deletion
/// waits, and `Break(Some(need))` ends it to ask for a missing fact.
type Check = ControlFlow<Option<Need>>;
const PASS: Check = ControlFlow::Continue(());
const WAIT: Check = ControlFlow::Break(None);

/// Continues with `fact` if this reconcile already has it, and otherwise ends the decision to ask for it. The caller of
/// [`decide`] then makes the read or the write that `need` names, and decides again from the first check.
fn fact_or_ask<T>(fact: Option<T>, need: impl FnOnce() -> Need) -> ControlFlow<Option<Need>, T> {
    fact.map_or_else(|| ControlFlow::Break(Some(need())), ControlFlow::Continue)
}

/// Returns the decision, or as `Err` the read or write that has to be made before a decision is possible.
pub fn decide(snapshot: &Snapshot) -> Result<Decision, Need> {
    let mut status = snapshot.machine.status.clone().unwrap_or_default();
    // The first decision saves the Machine's hooks and settings, so that `decant undo` can restore them.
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
    /// Runs the checks in order. Each `?` ends the decision at a check that has to wait or that lacks a fact.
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

    /// Advances the recorded stage to `stage`, unless the deletion has already reached a later stage.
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
                (Terminable, "that the host may be deleted")
            }
        };
        let r#type = if self.decision.status.conditions.is_true(Drained) { r#type } else { Drained };
        self.set(r#type, false, Reason::CheckFailed, &format!("cannot check {what}: {error}; decant keeps retrying"));
    }

    /// Whether the drain was skipped, because an annotation excludes it or because there is no Node.
    fn drain_was_skipped(&self) -> bool {
        matches!(self.decision.status.conditions.reason(Drained), Some(Reason::Skipped | Reason::NodeGone))
    }

    /// Makes the deletion wait while the Machine has a paused annotation, and says so in the condition `reported_in`.
    fn unless_paused(&mut self, reported_in: ConditionType) -> Check {
        if !self.seen.machine.is_annotated(names::PAUSED) {
            return PASS;
        }
        self.set(reported_in, false, Reason::Paused, "the Machine is paused; remove its paused annotation to go on");
        WAIT
    }

    /// Makes the deletion wait if the Machine has infrastructure to delete, and a Node that decant cannot link to the
    /// Machine may be running on that infrastructure. decant cannot drain such a Node, so the deletion goes on only if
    /// an annotation excludes the drain.
    fn unless_the_node_is_unknown(&mut self, reported_in: ConditionType) -> Check {
        let Snapshot { machine, link, .. } = *self.seen;
        let would_end_it = machine.spec.infrastructure_ref.is_some() && !machine.is_annotated(names::EXCLUDE_DRAINING);
        let (Link::InDoubt(reason, doubt), true) = (link, would_end_it) else { return PASS };
        let (keep, exclude) = (names::KEEP_NODE, names::EXCLUDE_DRAINING[0]);
        let message = format!(
            "{doubt}, so deleting the infrastructure could destroy a host that was not drained; annotate the Machine \
             {keep} to keep the host, or {exclude} to delete the host anyway"
        );
        self.set(reported_in, false, *reason, &message);
        WAIT
    }

    /// Asks for a NodeDrain with `target`. Before a NodeDrain is created or its target is changed, a read from the API
    /// server must show that the Machine was not deleted by an uninstall.
    fn request(&mut self, target: Target) -> Check {
        if self.seen.drain.is_none_or(|drain| drain.spec.target != target) {
            // The value is not needed here. If it is true, `checks` keeps the node and never gets this far.
            fact_or_ask(self.seen.facts.is_uninstalled, || Need::Read(Read::Crd))?;
        }
        self.decision.step = Step::Request(target);
        PASS
    }
}
