//! The end of a Machine's deletion: the control-plane lock, the pre-terminate hooks, the final check, and then the
//! deletion of the infrastructure object and the Node.
//!
//! The point of no return is the status write that records the stage `DeletingInfrastructure` or `DeletingNode`. After
//! that write, the deletion can no longer be undone.
//!
//! `fact_or_ask(..)?` gives a fact if this reconcile already has it. Otherwise it ends the decision, and the caller
//! makes the read or the write and decides again from the first check.
//!
//! The host is the physical or virtual machine behind the Node. The infrastructure object is the object that
//! `spec.infrastructureRef` names, and deleting that object destroys the host. A hook is an annotation or spec entry of
//! the Machine that makes the deletion wait until the hook's owner removes it. The control-plane lock lets decant take
//! only one control-plane node out of service at a time. The final check confirms with the API server that removing the
//! node is still safe. `is_uninstalled` means that the Machine may have been deleted only because its CRD was deleted.

use decant_api::{
    BlockerReason,
    ConditionType::{self, Drained, Terminable},
    DeletionStage as Stage, EventReason, NodeDrain, Reason, Target, names,
};
use decant_core::{Custom, text};
use decant_rules::{model::Event, policy::Wait};

use super::{Check, Decider, Need, PASS, Read, Snapshot, Step, WAIT, Write, fact_or_ask};
use crate::controllers::machine::{
    deletion::local_volumes,
    hooks::{self, HookPoint},
};

impl Decider<'_> {
    /// Waits for the control-plane lock if the drain of a control-plane node was skipped. Even without a drain,
    /// control-plane nodes are removed one at a time and the last one is never removed. A NodeDrain that only cordons
    /// the node takes the lock and enforces both rules.
    pub(super) fn lock(&mut self) -> Check {
        if !self.drain_was_skipped() || !self.seen.link.node().is_some_and(|node| node.is_control_plane()) {
            return PASS;
        }
        self.request(Target::Cordoned)?;
        let drain = self.seen.drain.filter(|drain| drain.spec.target == Target::Cordoned);
        match drain.and_then(|drain| drain.status.as_ref()?.conditions.get(ConditionType::Cordoned)) {
            Some(cordoned) if cordoned.is_true() => return PASS,
            Some(cordoned) => {
                self.set(Terminable, false, cordoned.known_reason().unwrap_or(Reason::Queued), &cordoned.message)
            }
            None => self.set(Terminable, false, Reason::Queued, "waiting for the control-plane lock"),
        };
        WAIT
    }

    pub(super) fn pre_terminate_hooks(&mut self) -> Check {
        let waiting_for = hooks::why_waiting(self.seen.machine, HookPoint::PreTerminate);
        // A hook may wipe the disks. While the node has protected volumes, the Machine therefore does not report
        // `HookPresent`, which is the signal for the hook's owner to start.
        if let Some(node) =
            local_volumes::node_at_stake(self.seen.machine, self.seen.link).filter(|_| waiting_for.is_some())
            && let Err(wait) =
                fact_or_ask(self.seen.facts.local_volumes.clone(), || Need::Read(Read::LocalVolumes(node.clone())))?
        {
            self.set(Terminable, false, wait.reason, &wait.message);
            self.decision.polls = true;
            return WAIT;
        }
        self.reach(Stage::PreTerminateHooks);
        let Some(message) = waiting_for else { return PASS };
        // `HookPresent` is not reported while a workload is on the node either. Pods that the drain only waits for to
        // complete do not count, because such a pod may belong to a Job that the hook's owner started.
        let has_workload = |drain: &&NodeDrain| {
            let jobs = drain.blockers().iter().filter(|blocker| blocker.reason == BlockerReason::WaitingForCompletion);
            drain.remaining_pods() > jobs.count() && !self.seen.machine.is_annotated(names::EXCLUDE_DRAINING)
        };
        if let Some(drain) = self.seen.drain.filter(has_workload) {
            let message =
                format!("waiting for pods that came after the drain; NodeDrain {} has the details", drain.name());
            self.set(Terminable, false, Reason::LatePods, &message);
        } else {
            self.set(Terminable, false, Reason::HookPresent, &message);
        }
        WAIT
    }

    /// Makes the final check and, if it passes, advances the stage past the point of no return. This function always
    /// ends the decision, so that the new stage is stored before anything is deleted.
    pub(super) fn point_of_no_return(&mut self) -> Check {
        let Snapshot { machine, link, facts, .. } = *self.seen;
        // Two things have to happen first. `Drained=True` is stored in a status write of its own. And if the drain was
        // skipped, any NodeDrain is changed to only cordon the node, so that it stops evicting.
        let is_reported = machine.status.as_ref().is_some_and(|status| status.conditions.is_true(Drained));
        let is_changing =
            self.drain_was_skipped() && self.seen.drain.is_some_and(|drain| drain.spec.target != Target::Cordoned);
        if !is_reported || is_changing {
            return WAIT;
        }
        // This call only makes sure that the CRD has been read, so its value is not used. If the read shows an
        // uninstall, the next decision keeps the node and never gets this far.
        fact_or_ask(facts.is_uninstalled, || Need::Read(Read::Crd))?;
        if link.node().is_none() && machine.spec.infrastructure_ref.is_some() {
            // The API server has to confirm that there is no Node. If the read finds one, the next decision sees it.
            fact_or_ask(facts.no_node.then_some(()), || Need::Read(Read::NoNode))?;
            self.unless_the_node_is_unknown(Terminable)?;
        }
        match fact_or_ask(facts.final_check.clone(), || Need::Read(Read::FinalCheck))? {
            Err(Wait { reason, message, .. }) => {
                self.set(Terminable, false, reason, &message);
                self.decision.polls = true;
            }
            // The check has passed. `infrastructure` is the UID of the object to delete, or `None` if no such object
            // exists.
            Ok(infrastructure) => {
                self.reach(if infrastructure.is_some() { Stage::DeletingInfrastructure } else { Stage::DeletingNode });
                if let (Some(object), None) = (&machine.spec.infrastructure_ref, &infrastructure) {
                    let message = format!(
                        "{object} does not exist, so decant did not delete the host; check that the host is off"
                    );
                    // `once_per` has the Event recorded only once for this Machine, however often it is decided on.
                    self.decision
                        .events
                        .push(Event::warning(EventReason::InfrastructureNotFound, message).once_per("infrastructure"));
                }
                self.decision.status.infrastructure_uid = infrastructure;
                self.report_ending();
            }
        }
        WAIT
    }

    /// Takes the steps after the point of no return: deletes the infrastructure object, and then the Node. `keep` says
    /// that the `keep-node` annotation or an uninstall asks to keep the node, which is now refused with a warning.
    pub(super) fn end(&mut self, keep: bool) -> Check {
        if keep {
            let message = "it is too late to keep the node: decant has begun to delete the host, and will finish";
            self.decision.events.push(Event::warning(EventReason::KeepNodeRefused, message).once_per("keep-node"));
        }
        // This call may set the step that asks for the NodeDrain. It comes first, so that a paused Machine's node also
        // stays out of service.
        let is_out_of_service = self.keep_out_of_service();
        self.unless_paused(Terminable)?;
        if !is_out_of_service {
            self.set(
                Terminable,
                true,
                Reason::Draining,
                "the Machine's NodeDrain was deleted, so the node is taken out of service again first",
            );
            return WAIT;
        }
        self.repeat_final_check()?;
        // The `fact_or_ask` below is what destroys the host: it has the caller delete the infrastructure object and
        // decide again. Its fact is `Err` until the object is gone, unless an annotation excludes the wait.
        if self.seen.machine.stage() == Some(Stage::DeletingNode) {
            self.decision.step = Step::DeleteNode;
        } else if let Err(Wait { reason, message, .. }) =
            fact_or_ask(self.seen.facts.host.clone(), || Need::Write(Write::DeleteInfrastructure))?
        {
            self.set(Terminable, true, reason, &message);
            self.decision.polls = true;
            return WAIT;
        }
        // If the stage changes only now, a later reconcile deletes the Node, once the new stage is stored.
        self.reach(Stage::DeletingNode);
        self.report_ending();
        WAIT
    }

    /// Asks for the final check again, and waits if it fails. The stage is stored before anything is deleted, and a
    /// crash or a pause can put hours between that write and the deletion.
    ///
    /// The check is left out during an uninstall, if the Node is gone or is being deleted, or if the stage shows that
    /// the infrastructure object has been dealt with. The read itself passes without checking if the check passed
    /// within the last few seconds, or if it finds the infrastructure object gone or being deleted.
    fn repeat_final_check(&mut self) -> Check {
        let Snapshot { machine, link, facts, .. } = *self.seen;
        let has_ended_infrastructure =
            machine.stage() == Some(Stage::DeletingNode) && self.decision.status.infrastructure_uid.is_some();
        let is_too_late = has_ended_infrastructure || link.node().is_none_or(|node| node.meta.is_deleting());
        if is_too_late || facts.is_uninstalled == Some(true) {
            return PASS;
        }
        let Err(Wait { reason, message, .. }) =
            fact_or_ask(facts.final_check_again.clone(), || Need::Read(Read::FinalCheckAgain))?
        else {
            return PASS;
        };
        self.set(Terminable, false, reason, &message);
        self.decision.polls = true;
        WAIT
    }

    /// Keeps asking for the NodeDrain while the infrastructure is being deleted, because that can take a long time and
    /// the node must not return to service in the meantime. Returns false if the node needs a NodeDrain, and that
    /// NodeDrain has not reached its target yet.
    fn keep_out_of_service(&mut self) -> bool {
        let Snapshot { machine, link, drain, facts, .. } = *self.seen;
        let is_ending_host =
            machine.stage() == Some(Stage::DeletingInfrastructure) && facts.is_uninstalled != Some(true);
        let Some(node) = link.node().filter(|_| is_ending_host) else { return true };
        if !self.drain_was_skipped() && !machine.is_annotated(names::EXCLUDE_DRAINING) {
            self.decision.step = Step::Request(Target::Drained);
            drain.is_some_and(NodeDrain::is_finished)
        } else if node.is_control_plane() {
            self.decision.step = Step::Request(Target::Cordoned);
            drain.is_some_and(NodeDrain::is_cordoned)
        } else {
            true
        }
    }

    fn report_ending(&mut self) {
        let infrastructure = self.seen.machine.spec.infrastructure_ref.as_ref();
        let finalizers = self.seen.link.node().map(|node| &node.meta.finalizers).filter(|all| !all.is_empty());
        let (reason, message) = match (infrastructure, finalizers) {
            (Some(object), _) if self.decision.status.deletion_stage < Some(Stage::DeletingNode) => {
                (Reason::DeletingInfrastructure, format!("deleting {object}"))
            }
            (_, Some(finalizers)) => {
                (Reason::DeletingNode, format!("deleting the Node, which has finalizers {}", text::list(finalizers, 5)))
            }
            (_, None) => (Reason::DeletingNode, "deleting the Node".to_owned()),
        };
        self.set(Terminable, true, reason, &message);
    }
}
