//! The reconcile of a Machine that is being deleted. The `decide` module makes the decisions without any I/O, and asks
//! for each fact from the API server when it needs that fact. This file makes those reads, writes the Machine's status,
//! and then takes the step that was decided on. There are three exceptions to that order. Evictions are stopped before
//! the status is written. A Machine whose node is kept gets no status write. The infrastructure object is deleted while
//! the decision is being made, but only once an earlier reconcile has stored the stage `DeletingInfrastructure`.
//!
//! A store is a local copy of some objects that a watch keeps up to date. The final check comes just before decant
//! deletes the infrastructure object or the Node. It confirms with the API server that no protected local volume would
//! be lost, that a drained node is still cordoned and has no pod left to evict, and that the control plane can spare
//! the node.
//!
//! The host is the physical or virtual machine behind the Node. The infrastructure object is the object that
//! `spec.infrastructureRef` names, and deleting that object destroys the host. A hook is an annotation or spec entry of
//! the Machine that makes the deletion wait until the hook's owner removes it. An uninstall matters because deleting
//! the Machine CRD deletes every Machine, and no host may be destroyed for that reason. A NodeDrain is released by
//! deleting it, after which the drain controller undoes its changes to the Node and removes its finalizer.

mod decide;
mod final_check;
mod infrastructure;
mod local_volumes;

use std::{sync::Arc, time::Duration};

use chrono::TimeDelta;
use decant_api::{
    ConditionType, DeletionStage, EventReason, Machine, MachineStatus, NodeDrain, Purpose, Reason, Target, Time, Uid,
    index,
};
use decant_core::{Backoff, Crd, Custom, Error, Result};
use decant_rules::model::{Event, Node, kinds};
use decant_runtime::{ControlLoop, ERROR_REWRITE_INTERVAL, Next, Round, SnapshotIs, clock, run_control_loop};

use self::{
    decide::{Decision, Facts, Read, Snapshot, Step, Write},
    infrastructure::HostState,
};
use super::{
    conclusion,
    link::{self, Link},
    requests::{self, Requests},
    stores::{MachineQueue, MachineStores},
};
use crate::{cluster::Cluster, controllers::requesters::request};

/// How long a passed final check stays valid. If decant has not begun to delete the infrastructure object or the Node
/// after this time, as may happen after a restart of decant, the check is repeated.
const FINAL_CHECK_HOLDS: TimeDelta = TimeDelta::seconds(5);
/// The intervals at which a deletion polls for something that no watch reports.
const POLLS: Backoff = Backoff::new(Duration::from_secs(2), Duration::from_secs(32));

/// What the controller remembers in memory about one Machine's deletion, from one reconcile to the next.
#[derive(Default)]
pub struct DeletionState {
    /// When the final check last passed.
    final_checked_at: Time,
    infrastructure: HostState,
    /// How many reconciles in a row have ended by polling. The interval grows with this count.
    polls: u32,
    /// The cause of the last `DrainRequeued` or `KeepNodeRefused` event, so that an unchanged cause is not recorded
    /// again.
    cause: String,
    /// When the status was last written. A status in which only the text of an error changes is written less often.
    written_at: Time,
    /// The UID of the Machine, once the history says how its deletion ended or will say so after its NodeDrain's release.
    concluded: Option<Uid>,
}

pub async fn reconcile(
    stores: &MachineStores,
    queue: &MachineQueue,
    machine: &Machine,
    state: &mut DeletionState,
) -> Result<Next> {
    let is_uninstalled =
        stores.crd.get(&kinds::machines().crd_name()).is_some_and(|crd| Crd(Some(crd)).may_have_deleted(machine));
    // The store is trusted only when it shows an uninstall, because that answer destroys nothing. A store that shows no
    // uninstall may be lagging, so the fact stays unknown, and the decision has the CRD read from the API server before
    // it starts a drain or passes the final check.
    let facts = Facts { is_uninstalled: is_uninstalled.then_some(true), ..Facts::default() };
    run_control_loop(DeletionReconcile { stores, queue, machine, state, link: Link::None, drain: None }, facts).await
}

struct DeletionReconcile<'a> {
    stores: &'a MachineStores,
    queue: &'a MachineQueue,
    machine: &'a Machine,
    state: &'a mut DeletionState,
    /// The Machine's Node, as the latest decision saw it.
    link: Link,
    /// The Machine's NodeDrain, as the latest decision saw it.
    drain: Option<Arc<NodeDrain>>,
}

impl ControlLoop for DeletionReconcile<'_> {
    type Facts = Facts;
    type Read = Read;
    type Write = Write;
    /// The decision, and the failure of a read that it reports, if there was one.
    type Steps<'facts> = (Decision, Option<Error>);

    /// Each read from the API server updates the stores, so every decision looks up the Node and the NodeDrain again.
    fn decide<'facts>(&mut self, facts: &'facts mut Facts) -> Round<Self::Steps<'facts>, Read, Write> {
        let (machine, drains) = (self.machine, &self.stores.cluster.drains);
        self.link = link::find(self.stores, machine);
        // `find` does not compare targets, so this also finds a NodeDrain whose target is `Cordoned`.
        self.drain = self.link.node().and_then(|node| requests::removal(machine, node, Target::Drained).find(drains));
        let snapshot = Snapshot { machine, link: &self.link, drain: self.drain.as_deref(), facts, now: clock::now() };
        decide::decide(&snapshot).map_or_else(Round::Ask, |decision| Round::Act((decision, facts.failure.clone())))
    }

    async fn read(&mut self, read: Read, facts: &mut Facts) -> Result<SnapshotIs> {
        let Self { stores, machine, state, link, drain, .. } = self;
        let (client, drain) = (&stores.cluster.client, drain.as_deref());
        match read {
            Read::Crd => facts.is_uninstalled = Some(client.crd(&kinds::machines()).await?.may_have_deleted(*machine)),
            Read::NoNode => {
                confirm_no_node(stores, machine).await?;
                facts.no_node = true;
            }
            Read::Volumes(node) => {
                let attachments = stores.attachments.find(index::node(node.name()));
                facts.volumes = Some(stores.cluster.attached_volumes(&node, drain, attachments).await?);
            }
            Read::LocalVolumes(node) => {
                facts.local_volumes = Some(local_volumes::obstacle(stores, machine, &node).await?.map_or(Ok(()), Err));
            }
            Read::FinalCheck => {
                facts.final_check =
                    Some(if let Some(obstacle) = final_check::obstacle(stores, machine, link, drain).await? {
                        Err(obstacle)
                    } else {
                        state.final_checked_at = clock::now();
                        // The dry run finds a missing permission while the deletion can still be undone. It also
                        // returns the UID of the infrastructure object that is to be deleted.
                        state.infrastructure.dry_run(client, machine).await
                    });
                // The final check may have put a newer Node in the store, so the next decision has to work out the
                // attached volumes again.
                facts.volumes = None;
            }
            Read::FinalCheckAgain => {
                let is_recent = clock::now() < state.final_checked_at + FINAL_CHECK_HOLDS;
                // Once the deletion of the infrastructure object has begun, a failed check could no longer save the
                // host. A Machine that gets here in the stage `DeletingNode` had no such object.
                let is_due = !is_recent
                    && (machine.stage() == Some(DeletionStage::DeletingNode)
                        || state.infrastructure.is_untouched(client, machine).await);
                let obstacle = if is_due { final_check::obstacle(stores, machine, link, drain).await? } else { None };
                facts.final_check_again = Some(obstacle.map_or(Ok(()), Err));
            }
        }
        Ok(SnapshotIs::Current)
    }

    async fn write(&mut self, Write::DeleteInfrastructure: Write, facts: &mut Facts) -> Result<SnapshotIs> {
        let client = &self.stores.cluster.client;
        facts.host = Some(self.state.infrastructure.delete_infrastructure(client, self.queue, self.machine).await);
        Ok(SnapshotIs::Current)
    }

    async fn act(&mut self, (decision, failure): Self::Steps<'_>) -> Result<Next> {
        let Self { stores, machine, state, link, drain, .. } = self;
        tracing::debug!(stage = ?decision.status.deletion_stage, step = ?decision.step, "decided");
        state.polls = if decision.polls { state.polls.saturating_add(1) } else { 0 };
        let poll_at = decision.polls.then(|| clock::now() + POLLS.delta(state.polls));
        let next = poll_at.into_iter().chain(decision.next).min();
        // A preserved host (a failed host that is kept for debugging) has a NodeDrain of its own. If the deletion asks
        // for a NodeDrain too, the preservation's NodeDrain is deleted only after the new one has cordoned the node, so
        // that the node is never schedulable in between.
        let ends_preservation =
            !matches!(decision.step, Step::Request(_)) || drain.as_ref().is_some_and(|drain| drain.is_cordoned());
        carry_out(stores, machine, link, drain.as_deref(), decision, state).await?;
        if ends_preservation && failure.is_none() {
            let requests = Requests::of(&stores.cluster, machine.name());
            requests.release(requests.preserving()).await?;
        }
        failure.map_or(Ok(next.into()), Err)
    }

    /// Keeps the error of a failed read, so that the next decision reports it in the status. `act` then returns the
    /// error, so that the reconcile is retried.
    fn note_failure(&mut self, error: Error, facts: &mut Facts) -> Result<()> {
        facts.failure = Some(error);
        Ok(())
    }
}

/// Reads the Machine's Node from the API server, or lists all Nodes if its name is not known. If the Node exists after
/// all, the read puts it in the store, where the next decision finds it.
async fn confirm_no_node(stores: &MachineStores, machine: &Machine) -> Result<()> {
    match machine.node_ref().map(|node| &node.name).or(machine.spec.node_name.as_ref()) {
        Some(name) => stores.cluster.nodes.refresh(name).await.map(drop),
        None => stores.cluster.nodes.relist().await.map(drop),
    }
}

/// Writes the status if it has changed, records the events, and then takes the decision's step. Only `Step::Suspend` is
/// taken before the write.
async fn carry_out(
    stores: &MachineStores,
    machine: &Machine,
    link: &Link,
    drain: Option<&NodeDrain>,
    decision: Decision,
    state: &mut DeletionState,
) -> Result<()> {
    let Decision { mut status, step, events, .. } = decision;
    // Evictions are stopped first, so that a slow or failed status write cannot delay that.
    if let (Step::Suspend, Some(node), Some(drain)) = (step, link.node(), drain) {
        request::suspend(&stores.cluster.drains, drain, node).await?;
    }
    // While the NodeDrain cannot be created, the Machine keeps the conditions that report the error. Otherwise the
    // conditions would flap with every retry.
    let is_failing =
        |status: &MachineStatus| status.conditions.reason(ConditionType::Drained) == Some(Reason::DrainError);
    let has_yet_to_request = drain.is_none() && matches!(step, Step::Request(_));
    if let Some(old) = machine.status.as_ref().filter(|old| has_yet_to_request && is_failing(old)) {
        status.conditions = old.conditions.clone();
    }

    status.summarise_deletion();
    // An error's text may differ at every retry, and each status write triggers another reconcile at once. A status in
    // which only that text has changed is therefore written at most once per `ERROR_REWRITE_INTERVAL`.
    let is_repeat = machine.status.as_ref().is_some_and(|old| without_error_text(old) == without_error_text(&status))
        && clock::now() < state.written_at + ERROR_REWRITE_INTERVAL;
    let mut stored = None;
    let is_news = !is_repeat && machine.status.as_ref() != Some(&status);
    // `KeepNode` destroys nothing and ends with the Machine gone, so there is no progress that has to be stored first.
    if is_news && step != Step::KeepNode {
        // The write fails with a conflict if the Machine has changed, and gives `None` if the Machine is gone. The step
        // below is not taken in either case.
        let Some(written) = stores.cluster.write_status(&stores.machines, machine, &status).await? else {
            return Ok(());
        };
        // The write returns the store's latest version of the Machine. That version may be newer still, and may have a
        // hook that this decision has not seen.
        if written.metadata.generation != machine.metadata.generation
            || written.metadata.annotations != machine.metadata.annotations
        {
            return Ok(());
        }
        (stored, state.written_at) = (Some(written), clock::now());
    }
    let machine = stored.as_deref().unwrap_or(machine);
    for event in events {
        // Every reconcile decides on these two events again for as long as their cause lasts. An event's occasion is
        // the key that `once_per` gave it for its cause, and these events are recorded only when that key differs from
        // the previous key.
        let is_repeatable = matches!(event.reason, EventReason::DrainRequeued | EventReason::KeepNodeRefused);
        if !is_repeatable || std::mem::replace(&mut state.cause, event.occasion().to_owned()) != event.occasion() {
            stores.cluster.events.on(machine, &event);
        }
    }

    match (step, link.node()) {
        (Step::Request(target), Some(node)) => make_request(stores, machine, node, target).await,
        (Step::DeleteNode, Some(node)) if !node.meta.is_deleting() => stores.cluster.nodes.delete(node).await,
        (Step::KeepNode, _) | (Step::DeleteNode, None) => finish(stores, machine, step, state).await,
        // This includes a Node that is already being deleted. Its disappearance enqueues the Machine again.
        _ => Ok(()),
    }
}

fn without_error_text(status: &MachineStatus) -> MachineStatus {
    let mut status = MachineStatus { message: None, ..status.clone() };
    for condition in &mut status.conditions.0 {
        if matches!(condition.known_reason(), Some(Reason::CheckFailed | Reason::InfrastructureError)) {
            condition.message.clear();
        }
    }
    status
}

/// Creates or updates the Machine's NodeDrain. If the NodeDrain cannot be created, reports the error in the Machine's
/// `Drained` condition.
async fn make_request(stores: &MachineStores, machine: &Machine, node: &Node, target: Target) -> Result<()> {
    let request = requests::removal(machine, node, target);
    let result = request.enforce(&stores.cluster.drains).await;
    // A write that was based on an outdated read, or a loss of leadership, is not a problem that an operator has to
    // fix.
    let is_worth_reporting = |error: &&Error| !error.is_stale() && !matches!(error, Error::NotLeader);
    // The error must not replace `Drained=True`, which records that the drain was finished or skipped. It does not
    // replace an earlier `DrainError` either, because a text that differs at each retry would cause a write each time.
    let has_nothing_better_to_say = |status: &MachineStatus| {
        let conditions = &status.conditions;
        !conditions.is_true(ConditionType::Drained)
            && conditions.reason(ConditionType::Drained) != Some(Reason::DrainError)
    };
    let failure =
        result.as_ref().err().filter(is_worth_reporting).filter(|_| request.find(&stores.cluster.drains).is_none());
    if let (Some(error), Some(mut status)) = (failure, machine.status.clone().filter(has_nothing_better_to_say)) {
        let message = format!("cannot create the NodeDrain: {error}; decant keeps retrying");
        status.conditions.set(ConditionType::Drained, false, Reason::DrainError, &message, clock::now());
        status.conditions.observe(machine.metadata.generation);
        status.summarise_deletion();
        stores.cluster.write_status(&stores.machines, machine, &status).await?;
    }
    result
}

/// Deletes the Machine's NodeDrains. Once the drain controller has released them all, removes the Machine's finalizer.
async fn finish(stores: &MachineStores, machine: &Machine, step: Step, state: &mut DeletionState) -> Result<()> {
    let (Cluster { drains, records, .. }, requests) = (&*stores.cluster, Requests::of(&stores.cluster, machine.name()));
    if state.concluded.replace(machine.id()) != Some(machine.id()) {
        // The release of a NodeDrain for the removal of a Node that is gone records the outcome `Removed` by itself.
        if step == Step::KeepNode {
            conclusion::conclude_undone(drains, records, machine).await;
        } else if !requests.outstanding().any(|drain| drain.spec.purpose == Purpose::Removal) {
            conclusion::conclude_removed(drains, records, machine).await;
        }
    }
    if requests.outstanding().next().is_some() {
        return requests.release(requests.outstanding()).await;
    }
    stores.machines.remove_finalizer(machine).await?;
    if step == Step::KeepNode {
        stores.cluster.events.on(
            machine,
            &Event::normal(EventReason::NodeKept, "the Machine is gone, and its node was left in the cluster"),
        );
    } else {
        tracing::info!(machine = machine.name(), "decommissioned");
    }
    Ok(())
}
