//! The stages of a deletion. No I/O.
//!
//! Each pass walks the gates from the first, so that nothing which has come undone is passed over. Only the recorded
//! stage never goes back.

use std::{ops::ControlFlow, sync::Arc};

use crate::{
    api::{
        ConditionType::{self, Drainable, Drained, Terminable, VolumesDetached},
        DeletionStage as Stage, EventReason, Machine, MachinePhase, MachineStatus, NodeDrain, Reason, Target, Time,
        Uid, names,
    },
    cluster::{
        Custom, Error, Event,
        objects::{Node, Readiness},
    },
    machine::{
        hooks::{self, Point},
        link::Link,
    },
    text,
};

pub struct Snapshot<'a> {
    pub machine: &'a Machine,
    pub link: &'a Link,
    /// The Machine's NodeDrain.
    pub drain: Option<&'a NodeDrain>,
    pub facts: &'a Facts,
    pub now: Time,
}

/// What has been found out in this pass.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    /// The Machine's deletion may be no more than its CRD's.
    pub is_uninstalled: Option<bool>,
    /// A fresh read has looked for the Node.
    pub no_node: bool,
    /// The attached volumes that matter.
    pub volumes: Option<Vec<String>>,
    /// If nothing stands in the way of the point of no return, the infrastructure object that there is to delete.
    pub clearance: Option<Result<Option<Uid>, Obstacle>>,
    /// `Ok` once the infrastructure object is gone.
    pub host: Option<Result<(), Obstacle>>,
    /// Why the next fact that is needed cannot be had.
    pub failure: Option<Error>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Obstacle(pub Reason, pub String);

/// A fact that the decision depends on.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    Crd,
    NoNode,
    Volumes(Arc<Node>),
    Clearance,
    EndHost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Act {
    Nothing,
    /// Have a NodeDrain with this target.
    Request(Target),
    /// Stop the NodeDrain's evictions, if there is one.
    Suspend,
    /// Delete the Node and, once it is gone, finish.
    DeleteNode,
    /// Finish, leaving the Node and the host.
    LetGo,
}

#[derive(Clone, Debug)]
pub struct Decision {
    pub status: MachineStatus,
    pub act: Act,
    pub events: Vec<Event>,
    pub next: Option<Time>,
    /// It waits for something that no watch will announce.
    pub polls: bool,
}

/// A gate lets the walk go on, or ends it: to wait, or to ask for a fact.
type Gate = ControlFlow<Option<Need>>;
const PASS: Gate = ControlFlow::Continue(());
const WAIT: Gate = ControlFlow::Break(None);

fn known<T>(fact: Option<T>, need: impl FnOnce() -> Need) -> ControlFlow<Option<Need>, T> {
    fact.map_or_else(|| ControlFlow::Break(Some(need())), ControlFlow::Continue)
}

pub fn decide(snapshot: &Snapshot) -> Result<Decision, Need> {
    let status = snapshot.machine.status.clone().unwrap_or_default();
    let decision = Decision { status, act: Act::Nothing, events: Vec::new(), next: None, polls: false };
    let mut walk = Walk { seen: snapshot, decision };
    if let ControlFlow::Break(Some(need)) = walk.gates() {
        match &snapshot.facts.failure {
            Some(error) => walk.report_failure(&need, error),
            None => return Err(need),
        }
    }
    walk.decision.status.conditions.observe(snapshot.machine.metadata.generation);
    Ok(walk.decision)
}

struct Walk<'a> {
    seen: &'a Snapshot<'a>,
    decision: Decision,
}

impl Walk<'_> {
    fn gates(&mut self) -> Gate {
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
            self.decision.act = Act::LetGo;
            return WAIT;
        }
        link.record(&mut self.decision.status, now);
        self.drain()?;
        self.volumes()?;
        self.lock()?;
        self.pre_terminate_hooks()?;
        self.cross_the_line()
    }

    fn reach(&mut self, stage: Stage) {
        self.decision.status.deletion_stage = self.decision.status.deletion_stage.max(Some(stage));
    }

    /// Returns whether that is news.
    fn set(&mut self, r#type: ConditionType, holds: bool, reason: Reason, message: &str) -> bool {
        let old = self.decision.status.conditions.get(r#type).cloned();
        self.decision.status.conditions.set(r#type, holds, reason, message, self.seen.now);
        old.is_none_or(|old| old.known_reason() != Some(reason) || old.message != message)
    }

    fn report_failure(&mut self, need: &Need, error: &Error) {
        let (r#type, what) = match need {
            Need::Crd => (Terminable, "that decant is not being uninstalled"),
            Need::NoNode => (Terminable, "that the node is gone"),
            Need::Volumes(_) => (VolumesDetached, "the node's volumes"),
            Need::Clearance | Need::EndHost => (Terminable, "that the host may be ended"),
        };
        let r#type = if self.decision.status.conditions.is_true(Drained) { r#type } else { Drained };
        self.set(r#type, false, Reason::CheckFailed, &format!("cannot check {what}: {error}; decant keeps retrying"));
    }

    fn is_skipped(&self) -> bool {
        matches!(self.decision.status.conditions.reason(Drained), Some(Reason::Skipped | Reason::NodeGone))
    }

    fn unless_paused(&mut self, reported_in: ConditionType) -> Gate {
        if !self.seen.machine.is_annotated(names::PAUSED) {
            return PASS;
        }
        self.set(reported_in, false, Reason::Paused, "the Machine is paused; remove its paused annotation to go on");
        WAIT
    }

    /// Holds the Machine if its infrastructure may be behind a Node that it cannot drain.
    fn unless_in_doubt(&mut self, reported_in: ConditionType) -> Gate {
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
    fn request(&mut self, target: Target) -> Gate {
        if self.seen.drain.is_none_or(|drain| drain.spec.target != target) {
            known(self.seen.facts.is_uninstalled, || Need::Crd)?;
        }
        self.decision.act = Act::Request(target);
        PASS
    }

    fn drain(&mut self) -> Gate {
        let Snapshot { machine, link, drain, facts, .. } = *self.seen;
        self.decision.act = Act::Suspend;
        if self.decision.status.conditions.is_true(Drained) {
            if self.is_skipped() || link.node().is_none() {
                return PASS;
            }
            // If someone deleted the NodeDrain, the node has been back in service, and is drained again.
            if drain.is_some_and(NodeDrain::is_finished) {
                return self.request(Target::Drained);
            }
            self.decision.status.conditions.remove(VolumesDetached);
            self.decision.status.conditions.remove(Terminable);
        }
        self.unless_paused(Drained)?;
        self.unless_in_doubt(Drained)?;
        match link {
            Link::None | Link::InDoubt(..) => {
                known(facts.no_node.then_some(()), || Need::NoNode)?;
                if *link != Link::None {
                    self.decision.status.node_ref = None;
                }
                return self.skip(Reason::NodeGone, "the Machine has no node to drain");
            }
            Link::Node(_) if machine.is_annotated(names::EXCLUDE_DRAINING) => {
                return self.skip(Reason::Skipped, "an annotation excludes the node from draining");
            }
            Link::Node(_) => {}
        }

        self.reach(Stage::PreDrainHooks);
        if let Some(message) = hooks::holding(machine, Point::PreDrain) {
            self.set(Drained, false, Reason::HookPresent, &message);
            if self.set(Drainable, false, Reason::HookPresent, &message) {
                self.decision.events.push(Event::normal(EventReason::DrainBlocked, message));
            }
            return WAIT;
        }
        self.reach(Stage::Draining);
        self.request(Target::Drained)?;
        if self.set(Drainable, true, Reason::NoHooks, "no pre-drain hook is present") {
            self.decision
                .events
                .push(Event::normal(EventReason::DrainProceeds, "no pre-drain hook holds the Machine; draining"));
        }
        self.mirror()
    }

    fn skip(&mut self, reason: Reason, message: &str) -> Gate {
        self.set(Drainable, true, reason, message);
        self.set(Drained, true, reason, message);
        self.decision.events.push(Event::normal(EventReason::DrainSkipped, message));
        self.reach(Stage::DetachingVolumes);
        PASS
    }

    fn mirror(&mut self) -> Gate {
        let drain = self.seen.drain.filter(|drain| drain.spec.target == Target::Drained || drain.is_finished());
        let reported = drain.and_then(NodeDrain::drained).and_then(|drained| Some((drained, drained.known_reason()?)));
        let Some((drained, reason)) = reported.filter(|(_, reason)| *reason != Reason::CordonOnly) else {
            self.set(Drained, false, Reason::Draining, "evicting pods");
            return WAIT;
        };
        self.set(Drained, drained.is_true(), reason, &drained.message);
        if drained.is_true() {
            self.decision.events.push(Event::normal(EventReason::DrainSucceeded, &drained.message));
            return PASS;
        }
        let mut causes: Vec<_> =
            drain.iter().flat_map(|drain| drain.blockers()).map(|blocker| blocker.reason).collect();
        causes.dedup();
        if reason != Reason::Draining || !causes.is_empty() {
            let event = Event::normal(EventReason::DrainRequeued, format!("{reason}: {}", drained.message));
            self.decision.events.push(event.once_per(format!("{reason} {causes:?}")));
        }
        WAIT
    }

    fn volumes(&mut self) -> Gate {
        let Snapshot { machine, link, facts, now, .. } = *self.seen;
        self.unless_paused(Terminable)?;
        if self.decision.status.conditions.reason(Terminable) == Some(Reason::Paused) {
            self.decision.status.conditions.remove(Terminable);
        }
        self.reach(Stage::DetachingVolumes);
        let waited = self.decision.status.conditions.get(VolumesDetached).cloned();
        let (reason, message) = match link.node() {
            _ if waited.as_ref().is_some_and(|waited| waited.known_reason() == Some(Reason::TimedOut)) => return PASS,
            _ if self.is_skipped() => (Reason::Skipped, "the drain was skipped"),
            _ if machine.is_annotated(names::EXCLUDE_VOLUME_WAIT) => {
                (Reason::Skipped, "an annotation excludes the wait for volumes")
            }
            None => (Reason::NodeGone, "the node is gone"),
            Some(node) => {
                let volumes = known(facts.volumes.as_ref(), || Need::Volumes(node.clone()))?;
                let unreachable = node.readiness() == Readiness::Unreachable;
                let since = waited.filter(|waited| !waited.is_true()).map_or(now, |waited| waited.last_transition_time);
                let deadline = machine.spec.volume_detach_timeout.map(|timeout| since + timeout.delta());
                // An object that does not exist ends no host, and its name may just be mistyped.
                let ends_host = machine.spec.infrastructure_ref.is_some() && facts.clearance != Some(Ok(None));
                if volumes.is_empty() {
                    (Reason::Detached, "no volume of an evicted pod is attached")
                } else if unreachable && ends_host {
                    (Reason::Unreachable, "the node is unreachable; deleting its infrastructure will end the host")
                } else if unreachable && node.has_taint(names::OUT_OF_SERVICE_TAINT) {
                    (Reason::Unreachable, "the node is unreachable, and marked out of service")
                } else if deadline.is_some_and(|deadline| now >= deadline) {
                    (Reason::TimedOut, "volumeDetachTimeout passed with volumes still attached")
                } else {
                    self.decision.next = deadline;
                    return self.await_volumes(node, volumes);
                }
            }
        };
        self.set(VolumesDetached, true, reason, message);
        PASS
    }

    fn await_volumes(&mut self, node: &Node, volumes: &[String]) -> Gate {
        let volumes = text::list(volumes, 5);
        if node.readiness() == Readiness::Unreachable {
            let message = format!(
                "the node is unreachable and may still be writing to {volumes}; make sure that the host is off, then: \
                 kubectl taint node {} {}=nodeshutdown:NoExecute",
                node.name(),
                names::OUT_OF_SERVICE_TAINT,
            );
            self.set(VolumesDetached, false, Reason::WaitingForOutOfService, &message);
        } else {
            let message =
                format!("waiting for {volumes} to detach; check the CSI driver, or set spec.volumeDetachTimeout");
            self.set(VolumesDetached, false, Reason::VolumesAttached, &message);
        }
        WAIT
    }

    /// A control-plane node that is not drained still goes one at a time, and never as the last.
    fn lock(&mut self) -> Gate {
        if !self.is_skipped() || !self.seen.link.node().is_some_and(|node| node.is_control_plane()) {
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

    fn pre_terminate_hooks(&mut self) -> Gate {
        self.reach(Stage::PreTerminateHooks);
        let Some(message) = hooks::holding(self.seen.machine, Point::PreTerminate) else { return PASS };
        self.set(Terminable, false, Reason::HookPresent, &message);
        WAIT
    }

    fn cross_the_line(&mut self) -> Gate {
        let Snapshot { machine, link, facts, .. } = *self.seen;
        // `Drained` is reported in a write of its own, and a request that is still changing is seen through first.
        let is_reported = machine.status.as_ref().is_some_and(|status| status.conditions.is_true(Drained));
        if !is_reported
            || self.seen.drain.is_some_and(|drain| self.is_skipped() && drain.spec.target != Target::Cordoned)
        {
            return WAIT;
        }
        known(facts.is_uninstalled, || Need::Crd)?;
        if link.node().is_none() && machine.spec.infrastructure_ref.is_some() {
            known(facts.no_node.then_some(()), || Need::NoNode)?;
            self.unless_in_doubt(Terminable)?;
        }
        match known(facts.clearance.clone(), || Need::Clearance)? {
            Err(Obstacle(reason, message)) => {
                self.set(Terminable, false, reason, &message);
                self.decision.polls = true;
            }
            Ok(infrastructure) => {
                self.reach(if infrastructure.is_some() { Stage::DeletingInfrastructure } else { Stage::DeletingNode });
                if let (Some(object), None) = (&machine.spec.infrastructure_ref, &infrastructure) {
                    let message =
                        format!("{object} does not exist, so decant did not end the host; check that it is off");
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

    fn end(&mut self, keep: bool) -> Gate {
        if keep {
            let message = "it is too late to keep the node: decant has begun to end the host, and will finish";
            self.decision.events.push(Event::warning(EventReason::KeepNodeRefused, message).once_per("keep-node"));
        }
        let is_held = self.keep_holding();
        self.unless_paused(Terminable)?;
        if !is_held {
            self.set(
                Terminable,
                true,
                Reason::Draining,
                "its NodeDrain was deleted, so the node is taken out of service again first",
            );
            return WAIT;
        }
        if self.seen.machine.stage() == Some(Stage::DeletingNode) {
            self.decision.act = Act::DeleteNode;
        } else if let Err(Obstacle(reason, message)) = known(self.seen.facts.host.clone(), || Need::EndHost)? {
            self.set(Terminable, true, reason, &message);
            self.decision.polls = true;
            return WAIT;
        }
        self.reach(Stage::DeletingNode);
        self.report_ending();
        WAIT
    }

    /// Ending a host can take long, and its node must not return to service meanwhile. Returns whether it is held.
    fn keep_holding(&mut self) -> bool {
        let Snapshot { machine, link, drain, facts, .. } = *self.seen;
        let is_ending_host =
            machine.stage() == Some(Stage::DeletingInfrastructure) && facts.is_uninstalled != Some(true);
        let Some(node) = link.node().filter(|_| is_ending_host) else { return true };
        if !self.is_skipped() && !machine.is_annotated(names::EXCLUDE_DRAINING) {
            self.decision.act = Act::Request(Target::Drained);
            drain.is_some_and(NodeDrain::is_finished)
        } else if node.is_control_plane() {
            self.decision.act = Act::Request(Target::Cordoned);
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

#[cfg(test)]
mod tests;
