//! One pass over a deleted Machine. [`stages`] decides, asking for each fresh fact as it comes to need it; this gathers
//! them, stores the status, and only then acts.

mod clearance;
mod infrastructure;
mod stages;
mod volumes;

use chrono::TimeDelta;

use self::stages::{Act, Decision, Facts, Need, Snapshot};
use super::{
    link::{self, Link},
    requests::{self, Requests},
};
use crate::{
    api::{self, ConditionType, DeletionStage, EventReason, Machine, NodeDrain, Reason, Target},
    cluster::{
        Caches, Custom, ERROR_REWRITE_INTERVAL, Error, Event, Next, Query, Result, Waker,
        objects::{Crd, Node},
    },
    request,
};

/// How long the last look holds. A host that is still untouched after that, as after a restart, gets another.
const CLEARANCE_LASTS: TimeDelta = TimeDelta::seconds(5);

#[derive(Default)]
pub struct Memory {
    /// When the last look last found nothing in the way.
    cleared_at: api::Time,
    infrastructure: infrastructure::Memory,
    /// How many times in a row something that cannot be watched has been asked about.
    polls: u32,
    /// The last cause that an event was recorded for.
    cause: String,
    written_at: api::Time,
}

pub async fn pass(caches: &Caches, waker: &Waker, machine: &Machine, memory: &mut Memory) -> Result<Next> {
    let is_uninstalled =
        caches.machine_crd.get(&Query::MACHINES.crd_name()).is_some_and(|crd| Crd(Some(crd)).may_have_deleted(machine));
    let mut facts = Facts { is_uninstalled: is_uninstalled.then_some(true), ..Facts::default() };
    // Each fresh read lands in the caches, so each round decides on all that is known by then.
    let (link, drain, decision) = loop {
        let link = link::find(caches, machine);
        let drain = link.node().and_then(|node| requests::removal(machine, node, Target::Drained).find(&caches.drains));
        let snapshot = Snapshot { machine, link: &link, drain: drain.as_deref(), facts: &facts, now: api::now() };
        match stages::decide(&snapshot) {
            Ok(decision) => break (link, drain, decision),
            Err(need) => match find_out(caches, waker, need, &snapshot, memory).await {
                Ok(more) => facts = more,
                Err(error) => facts.failure = Some(error),
            },
        }
    };
    let next = if decision.polls {
        memory.polls += 1;
        Some(api::now() + TimeDelta::seconds(1 << memory.polls.min(5))).into_iter().chain(decision.next).min()
    } else {
        memory.polls = 0;
        decision.next
    };
    // If a drain is to follow, preservation ends once that has the node, which leaves no gap in the cordon.
    let ends_preservation =
        !matches!(decision.act, Act::Request(_)) || drain.as_ref().is_some_and(|drain| drain.is_cordoned());
    carry_out(caches, machine, &link, drain.as_deref(), decision, memory).await?;
    if ends_preservation && facts.failure.is_none() {
        let requests = Requests::of(caches, machine.name());
        requests.release(requests.preserving()).await?;
    }
    facts.failure.map_or(Ok(next.into()), Err)
}

/// What is known once `need` has been met.
async fn find_out(
    caches: &Caches,
    waker: &Waker,
    need: Need,
    seen: &Snapshot<'_>,
    memory: &mut Memory,
) -> Result<Facts> {
    let Snapshot { machine, link, drain, .. } = *seen;
    let (mut facts, host) = (seen.facts.clone(), &mut memory.infrastructure);
    match need {
        Need::Crd => facts.is_uninstalled = Some(caches.cluster.crd(&Query::MACHINES).await?.may_have_deleted(machine)),
        Need::NoNode => {
            confirm_no_node(caches, machine).await?;
            facts.no_node = true;
        }
        Need::Volumes(node) => facts.volumes = Some(volumes::attached(caches, &node, drain).await?),
        Need::Clearance => {
            facts.clearance = Some(if let Some(obstacle) = clearance::obstacle(caches, machine, link, drain).await? {
                Err(obstacle)
            } else {
                memory.cleared_at = api::now();
                host.rehearse(caches, machine).await
            });
            facts.volumes = None;
        }
        Need::StillClear => {
            let is_recent = api::now() < memory.cleared_at + CLEARANCE_LASTS;
            let needs_a_look = !is_recent
                && (machine.stage() == Some(DeletionStage::DeletingNode) || host.is_untouched(caches, machine).await);
            let obstacle = if needs_a_look { clearance::obstacle(caches, machine, link, drain).await? } else { None };
            facts.still_clear = Some(obstacle.map_or(Ok(()), Err));
        }
        Need::EndHost => facts.host = Some(host.end_host(caches, waker, machine).await),
    }
    Ok(facts)
}

async fn confirm_no_node(caches: &Caches, machine: &Machine) -> Result<()> {
    match machine.node_ref().map(|node| &node.name).or(machine.spec.node_name.as_ref()) {
        Some(name) => caches.nodes.refresh(name).await.map(drop),
        None => caches.nodes.relist().await.map(drop),
    }
}

async fn carry_out(
    caches: &Caches,
    machine: &Machine,
    link: &Link,
    drain: Option<&NodeDrain>,
    decision: Decision,
    memory: &mut Memory,
) -> Result<()> {
    let Decision { mut status, act, events, .. } = decision;
    // Stopping evictions waits for no other write.
    if let (Act::Suspend, Some(node), Some(drain)) = (act, link.node(), drain) {
        request::suspend(&caches.drains, drain, node).await?;
    }
    // While the request cannot be made, the Machine goes on saying why, rather than flapping with every try.
    let is_failing =
        |status: &api::MachineStatus| status.conditions.reason(ConditionType::Drained) == Some(Reason::DrainError);
    if let Some(old) =
        machine.status.as_ref().filter(|old| is_failing(old) && drain.is_none() && matches!(act, Act::Request(_)))
    {
        status.conditions = old.conditions.clone();
    }

    status.summarise_deletion();
    let is_repeat = machine.status.as_ref().is_some_and(|old| without_error_text(old) == without_error_text(&status))
        && api::now() < memory.written_at + ERROR_REWRITE_INTERVAL;
    let mut stored = None;
    if act != Act::LetGo && !is_repeat && machine.status.as_ref() != Some(&status) {
        let Some(written) = caches.write_status(&caches.machines, machine, &status).await? else { return Ok(()) };
        // The store may hold a yet newer version, with a hook that this decision has not seen.
        if written.metadata.generation != machine.metadata.generation
            || written.metadata.annotations != machine.metadata.annotations
        {
            return Ok(());
        }
        (stored, memory.written_at) = (Some(written), api::now());
    }
    let machine = stored.as_deref().unwrap_or(machine);
    for event in events {
        let is_repeatable = matches!(event.reason, EventReason::DrainRequeued | EventReason::KeepNodeRefused);
        if !is_repeatable || std::mem::replace(&mut memory.cause, event.occasion().to_owned()) != event.occasion() {
            caches.events.on(machine, &event);
        }
    }

    match (act, link.node()) {
        (Act::Request(target), Some(node)) => make_request(caches, machine, node, target).await,
        (Act::DeleteNode, Some(node)) if !node.meta.is_deleting() => caches.nodes.delete(node).await,
        (Act::LetGo, _) | (Act::DeleteNode, None) => finish(caches, machine, act).await,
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

async fn make_request(caches: &Caches, machine: &Machine, node: &Node, target: Target) -> Result<()> {
    let request = requests::removal(machine, node, target);
    let result = request.enforce(&caches.drains).await;
    if let Err(error) = &result
        && !error.is_stale()
        && !matches!(error, Error::NotLeader)
        && request.find(&caches.drains).is_none()
        && let Some(mut status) =
            machine.status.clone().filter(|status| !status.conditions.is_true(ConditionType::Drained))
        && status.conditions.reason(ConditionType::Drained) != Some(Reason::DrainError)
    {
        let message = format!("cannot make the NodeDrain: {error}; decant keeps retrying");
        status.conditions.set(ConditionType::Drained, false, Reason::DrainError, &message, api::now());
        status.conditions.observe(machine.metadata.generation);
        status.summarise_deletion();
        caches.write_status(&caches.machines, machine, &status).await?;
    }
    result
}

/// Releases the Machine's NodeDrains and, once they are gone, the Machine.
async fn finish(caches: &Caches, machine: &Machine, act: Act) -> Result<()> {
    let requests = Requests::of(caches, machine.name());
    if requests.outstanding().next().is_some() {
        return requests.release(requests.outstanding()).await;
    }
    caches.machines.remove_finalizer(machine).await?;
    if act == Act::LetGo {
        caches.events.on(
            machine,
            &Event::normal(EventReason::NodeKept, "the Machine is gone, and its node was left in the cluster"),
        );
    } else {
        tracing::info!(machine = machine.name(), "decommissioned");
    }
    Ok(())
}
