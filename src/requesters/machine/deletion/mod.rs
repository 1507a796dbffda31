//! The reconcile of a deleted Machine. [`stages`] decides, asking for each fresh fact as it comes to need it. This makes
//! those reads, stores the status, and only then acts.

mod infrastructure;
mod last_check;
mod local_volumes;
mod stages;

use chrono::TimeDelta;

use self::{
    infrastructure::HostState,
    stages::{Decision, Facts, Need, Snapshot, Step},
};
use super::{
    link::{self, Link},
    requests::{self, Requests},
    stores::{MachineQueue, MachineStores},
};
use crate::{
    api::{self, ConditionType, DeletionStage, EventReason, Machine, MachineStatus, NodeDrain, Reason, Target},
    model::{Event, Node, index, kinds},
    requesters::request,
    runtime::{Crd, Custom, ERROR_REWRITE_INTERVAL, Error, Next, PutOff, Result},
};

/// How long the last check holds. A host that is still untouched after that, as after a restart, gets another.
const LAST_CHECK_HOLDS: TimeDelta = TimeDelta::seconds(5);

#[derive(Default)]
pub struct DeletionState {
    put_off: PutOff,
    /// When the last check found nothing in the way.
    last_checked_at: api::Time,
    infrastructure: HostState,
    /// How many times in a row something that cannot be watched has been asked about.
    polls: u32,
    /// The last cause that an event was recorded for.
    cause: String,
    written_at: api::Time,
}

pub async fn reconcile(
    stores: &MachineStores,
    queue: &MachineQueue,
    machine: &Machine,
    state: &mut DeletionState,
) -> Result<Next> {
    let is_uninstalled =
        stores.crd.get(&kinds::machines().crd_name()).is_some_and(|crd| Crd(Some(crd)).may_have_deleted(machine));
    let mut facts = Facts { is_uninstalled: is_uninstalled.then_some(true), ..Facts::default() };
    // Each fresh read updates the stores, so each round decides on all that is known by then.
    let (link, drain, decision) = loop {
        let link = link::find(stores, machine);
        let drain =
            link.node().and_then(|node| requests::removal(machine, node, Target::Drained).find(&stores.cluster.drains));
        let snapshot = Snapshot { machine, link: &link, drain: drain.as_deref(), facts: &facts, now: api::now() };
        match stages::decide(&snapshot) {
            Ok(decision) => break (link, drain, decision),
            Err(Need::Crd | Need::LastCheck)
                if makes_way(stores, machine)
                    && let Some(later) = state.put_off.prolong() =>
            {
                return Ok(later);
            }
            Err(need) => match read(stores, queue, need, &snapshot, state).await {
                Ok(more) => facts = more,
                Err(error) => facts.failure = Some(error),
            },
        }
    };
    tracing::debug!(stage = ?decision.status.deletion_stage, step = ?decision.step, "decided");
    let next = if decision.polls {
        state.polls += 1;
        Some(api::now() + TimeDelta::seconds(1 << state.polls.min(5))).into_iter().chain(decision.next).min()
    } else {
        state.polls = 0;
        decision.next
    };
    // If a drain is to follow, preservation ends once that has the node, which leaves no gap in the cordon.
    let ends_preservation =
        !matches!(decision.step, Step::Request(_)) || drain.as_ref().is_some_and(|drain| drain.is_cordoned());
    act(stores, machine, &link, drain.as_deref(), decision, state).await?;
    if ends_preservation && facts.failure.is_none() {
        let requests = Requests::of(&stores.cluster, machine.name());
        requests.release(requests.preserving()).await?;
    }
    facts.failure.map_or(Ok(next.into()), Err)
}

/// Between `Drained` and the point of no return, a Machine makes way for other nodes' drains that wait for the API server.
fn makes_way(stores: &MachineStores, machine: &Machine) -> bool {
    let is_drained = machine.status.as_ref().is_some_and(|status| status.conditions.is_true(ConditionType::Drained));
    is_drained && !machine.is_past_undo() && stores.cluster.client.congestion.has_backlog()
}

/// What is known once `need` has been met.
async fn read(
    stores: &MachineStores,
    queue: &MachineQueue,
    need: Need,
    seen: &Snapshot<'_>,
    state: &mut DeletionState,
) -> Result<Facts> {
    let Snapshot { machine, link, drain, .. } = *seen;
    let (mut facts, host) = (seen.facts.clone(), &mut state.infrastructure);
    match need {
        Need::Crd => {
            facts.is_uninstalled = Some(stores.cluster.client.crd(&kinds::machines()).await?.may_have_deleted(machine));
        }
        Need::NoNode => {
            confirm_no_node(stores, machine).await?;
            facts.no_node = true;
        }
        Need::Volumes(node) => {
            let attachments = stores.attachments.find(index::node(node.name()));
            facts.volumes = Some(stores.cluster.attached_volumes(&node, drain, attachments).await?);
        }
        Need::LocalVolumes(node) => {
            facts.local_volumes = Some(local_volumes::obstacle(stores, machine, &node).await?.map_or(Ok(()), Err));
        }
        Need::LastCheck => {
            facts.last_check =
                Some(if let Some(obstacle) = last_check::obstacle(stores, machine, link, drain).await? {
                    Err(obstacle)
                } else {
                    state.last_checked_at = api::now();
                    host.dry_run(&stores.cluster.client, machine).await
                });
            facts.volumes = None;
        }
        Need::LastCheckAgain => {
            let is_recent = api::now() < state.last_checked_at + LAST_CHECK_HOLDS;
            let needs_a_look = !is_recent
                && (machine.stage() == Some(DeletionStage::DeletingNode)
                    || host.is_untouched(&stores.cluster.client, machine).await);
            let obstacle = if needs_a_look { last_check::obstacle(stores, machine, link, drain).await? } else { None };
            facts.last_check_again = Some(obstacle.map_or(Ok(()), Err));
        }
        Need::EndHost => facts.host = Some(host.end_host(&stores.cluster.client, queue, machine).await),
    }
    Ok(facts)
}

async fn confirm_no_node(stores: &MachineStores, machine: &Machine) -> Result<()> {
    match machine.node_ref().map(|node| &node.name).or(machine.spec.node_name.as_ref()) {
        Some(name) => stores.cluster.nodes.refresh(name).await.map(drop),
        None => stores.cluster.nodes.relist().await.map(drop),
    }
}

async fn act(
    stores: &MachineStores,
    machine: &Machine,
    link: &Link,
    drain: Option<&NodeDrain>,
    decision: Decision,
    state: &mut DeletionState,
) -> Result<()> {
    let Decision { mut status, step, events, .. } = decision;
    // Stopping evictions waits for no other write.
    if let (Step::Suspend, Some(node), Some(drain)) = (step, link.node(), drain) {
        request::suspend(&stores.cluster.drains, drain, node).await?;
    }
    // While the request cannot be made, the Machine goes on saying why, rather than flapping with every try.
    let is_failing =
        |status: &api::MachineStatus| status.conditions.reason(ConditionType::Drained) == Some(Reason::DrainError);
    let has_yet_to_request = drain.is_none() && matches!(step, Step::Request(_));
    if let Some(old) = machine.status.as_ref().filter(|old| has_yet_to_request && is_failing(old)) {
        status.conditions = old.conditions.clone();
    }

    status.summarise_deletion();
    let is_repeat = machine.status.as_ref().is_some_and(|old| without_error_text(old) == without_error_text(&status))
        && api::now() < state.written_at + ERROR_REWRITE_INTERVAL;
    let mut stored = None;
    let is_news = !is_repeat && machine.status.as_ref() != Some(&status);
    if is_news && step != Step::KeepNode {
        let Some(written) = stores.cluster.write_status(&stores.machines, machine, &status).await? else {
            return Ok(());
        };
        // The store may hold a yet newer version, with a hook that this decision has not seen.
        if written.metadata.generation != machine.metadata.generation
            || written.metadata.annotations != machine.metadata.annotations
        {
            return Ok(());
        }
        (stored, state.written_at) = (Some(written), api::now());
    }
    let machine = stored.as_deref().unwrap_or(machine);
    for event in events {
        let is_repeatable = matches!(event.reason, EventReason::DrainRequeued | EventReason::KeepNodeRefused);
        if !is_repeatable || std::mem::replace(&mut state.cause, event.occasion().to_owned()) != event.occasion() {
            stores.cluster.events.on(machine, &event);
        }
    }

    match (step, link.node()) {
        (Step::Request(target), Some(node)) => make_request(stores, machine, node, target).await,
        (Step::DeleteNode, Some(node)) if !node.meta.is_deleting() => stores.cluster.nodes.delete(node).await,
        (Step::KeepNode, _) | (Step::DeleteNode, None) => finish(stores, machine, step).await,
        _ => Ok(()),
    }
}

fn without_error_text(status: &api::MachineStatus) -> api::MachineStatus {
    let mut status = api::MachineStatus { message: None, ..status.clone() };
    for condition in &mut status.conditions.0 {
        if matches!(condition.known_reason(), Some(Reason::CheckFailed | Reason::InfrastructureError)) {
            condition.message.clear();
        }
    }
    status
}

async fn make_request(stores: &MachineStores, machine: &Machine, node: &Node, target: Target) -> Result<()> {
    let request = requests::removal(machine, node, target);
    let result = request.enforce(&stores.cluster.drains).await;
    let is_worth_reporting = |error: &&Error| !error.is_stale() && !matches!(error, Error::NotLeader);
    let has_nothing_better_to_say = |status: &MachineStatus| {
        let conditions = &status.conditions;
        !conditions.is_true(ConditionType::Drained)
            && conditions.reason(ConditionType::Drained) != Some(Reason::DrainError)
    };
    let failure =
        result.as_ref().err().filter(is_worth_reporting).filter(|_| request.find(&stores.cluster.drains).is_none());
    if let (Some(error), Some(mut status)) = (failure, machine.status.clone().filter(has_nothing_better_to_say)) {
        let message = format!("cannot make the NodeDrain: {error}; decant keeps retrying");
        status.conditions.set(ConditionType::Drained, false, Reason::DrainError, &message, api::now());
        status.conditions.observe(machine.metadata.generation);
        status.summarise_deletion();
        stores.cluster.write_status(&stores.machines, machine, &status).await?;
    }
    result
}

/// Releases the Machine's NodeDrains and, once they are gone, the Machine.
async fn finish(stores: &MachineStores, machine: &Machine, step: Step) -> Result<()> {
    let requests = Requests::of(&stores.cluster, machine.name());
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
