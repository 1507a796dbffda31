//! Drains that are asked for by Node annotation. Each protocol only makes and releases NodeDrains, and answers.

mod deckhouse;
mod openshift;

use std::{collections::HashSet, sync::Arc};

use chrono::TimeDelta;
use serde_json::{Value, json};

use crate::{
    api::{self, NodeDrain, OnRelease, Reason, Uid, names},
    cluster::{Caches, Controller, Custom, Event, Next, Queue, Result, objects::Node},
    request::{
        self, Request, Requester,
        recheck::{self, Occupancy},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Protocol {
    Openshift,
    Deckhouse,
}

/// The one thing to do next for a node.
enum Step {
    Rest,
    Make(Box<Request>),
    Release(Arc<NodeDrain>, OnRelease),
    /// Writes these annotations.
    Answer(Value, Option<Event>),
    /// Removes this annotation.
    Retract(&'static str),
    Warn(Event),
}

/// A Node, and the NodeDrains that name it.
struct Snapshot<'a> {
    node: &'a Node,
    /// The protocol's own, for this Node, that are not being released.
    own: &'a [Arc<NodeDrain>],
    /// One of the protocol's own is being released.
    is_releasing: bool,
    others: &'a [Arc<NodeDrain>],
    /// Drains that this process has seen unfinished, and not yet answered for.
    witnessed: &'a HashSet<Uid>,
}

impl Snapshot<'_> {
    fn annotation(&self, key: &str) -> Option<&str> {
        self.node.meta.annotations.get(key)
    }

    fn is_done(&self, drain: &NodeDrain) -> bool {
        let is_drained = drain
            .drained()
            .is_some_and(|drained| drained.is_true() && drained.known_reason() != Some(Reason::NodeGone));
        is_drained && !drain.has_late_pods() && self.node.has_cordon(drain.spec.cordon)
    }

    /// Releases a drain that `current` has replaced, once that leaves no gap in the cordon.
    fn retire(&self, current: &NodeDrain, keep: impl Fn(&NodeDrain) -> bool) -> Option<Step> {
        let mut replaced = self.own.iter().filter(|drain| drain.name() != current.name() && !keep(drain));
        let drain = replaced.find(|drain| current.is_admitted() || !drain.is_admitted())?;
        Some(Step::Release(drain.clone(), OnRelease::Uncordon))
    }
}

#[derive(Clone, Copy)]
struct Server<'a> {
    caches: &'a Caches,
    protocol: Protocol,
    is_enabled: bool,
}

#[derive(Default)]
struct Memory {
    witnessed: HashSet<Uid>,
    warned: Option<Event>,
}

impl Protocol {
    fn requester(self) -> Requester {
        match self {
            Self::Openshift => Requester::Openshift,
            Self::Deckhouse => Requester::Deckhouse,
        }
    }

    fn has_work_on(self, node: &Node) -> bool {
        match self {
            Self::Openshift => node.meta.annotations.has(names::OPENSHIFT_DESIRED),
            Self::Deckhouse => {
                node.meta.annotations.has(names::DECKHOUSE_DRAINING) || deckhouse::has_stale_answer(node)
            }
        }
    }
}

/// Serves the `enabled` protocols for as long as it is polled. The others start and answer nothing, but still release
/// what they held when they were on.
pub async fn run(caches: &Caches, enabled: &[Protocol]) {
    let server = |protocol| Server { caches, protocol, is_enabled: enabled.contains(&protocol) };
    tokio::join!(serve(server(Protocol::Openshift)), serve(server(Protocol::Deckhouse)));
}

async fn serve(server: Server<'_>) {
    let queue = Queue::default();
    let (waker, Server { caches, protocol, is_enabled }) = (queue.waker(), server);
    let wake_for_drain = |drain: &NodeDrain| {
        if Requester::of(drain) == Some(protocol.requester()) {
            waker.wake(&drain.spec.node_name);
        }
    };
    let wake_for_node = |node: &Node| {
        if (is_enabled && protocol.has_work_on(node)) || !caches.drains_of(node.name()).is_empty() {
            waker.wake(node.name());
        }
    };
    let wake_all = || {
        caches.nodes.all().iter().for_each(|node| wake_for_node(node));
        caches.drains.all().iter().for_each(|drain| wake_for_drain(drain));
    };
    tokio::join!(
        caches.nodes.route(wake_all, |old, new| old.into_iter().chain(new).for_each(wake_for_node)),
        caches.drains.route(wake_all, |old, new| old.into_iter().chain(new).for_each(wake_for_drain)),
        queue.run(&server, caches),
    );
}

impl Server<'_> {
    /// An unreachable node counts, since its agent cannot act on the answer before the node is back.
    async fn is_safe_to_reboot(&self, node: &Node, drain: &NodeDrain) -> Result<bool> {
        let is_empty =
            matches!(recheck::occupancy(self.caches, drain).await?, Occupancy::Empty | Occupancy::Unconfirmed);
        Ok(is_empty && recheck::control_plane(self.caches, node, drain.spec.purpose, None).await?.is_none())
    }
}

impl Controller for Server<'_> {
    const NAME: &'static str = "protocol";
    const CONCURRENCY: usize = 16;
    type Memory = Memory;

    async fn pass(&self, name: &str, memory: &mut Memory) -> Result<Next> {
        let Caches { drains, nodes, events, .. } = self.caches;
        let node = nodes.get(name);
        let (mut own, others): (Vec<_>, Vec<_>) = self
            .caches
            .drains_of(name)
            .into_iter()
            .partition(|drain| Requester::of(drain) == Some(self.protocol.requester()));
        let is_releasing = own.iter().any(|drain| drain.is_deleting() && drain.has_finalizer());
        own.retain(|drain| !drain.is_deleting());
        if let Some(orphan) = own.iter().find(|drain| drain.node_uid() != node.as_ref().map(|node| &node.meta.uid)) {
            return request::release(drains, orphan).await.map(|()| Next::Now);
        }
        let Some(node) = node else { return Ok(Next::Done) };
        memory.witnessed.retain(|uid| own.iter().any(|drain| drain.id() == *uid));
        memory.witnessed.extend(own.iter().filter(|drain| !drain.is_finished()).map(|drain| drain.id()));

        let snapshot = Snapshot { node: &node, own: &own, is_releasing, others: &others, witnessed: &memory.witnessed };
        let step = match self.protocol {
            Protocol::Openshift => openshift::step(&snapshot),
            Protocol::Deckhouse => deckhouse::step(&snapshot),
        };
        match if self.is_enabled || matches!(step, Step::Release(..)) { step } else { Step::Rest } {
            Step::Rest => return Ok(if own.is_empty() { Next::Done } else { Next::OnChange }),
            Step::Warn(event) => {
                if memory.warned.replace(event.clone()).as_ref() != Some(&event) {
                    events.on_node(&node, &event);
                }
            }
            Step::Retract(key) => nodes.patch(&node, json!({"metadata": {"annotations": {key: null}}})).await?,
            Step::Make(request) => request.make(drains).await?,
            Step::Release(drain, on_release) => {
                if on_release == OnRelease::KeepCordoned {
                    let mut spec = drain.spec.clone();
                    spec.on_release = on_release;
                    request::change_spec(drains, &drain, &spec).await?;
                }
                request::release(drains, &drain).await?;
            }
            Step::Answer(annotations, event) => {
                if let Some(drain) = own.iter().rfind(|drain| drain.is_finished())
                    && !self.is_safe_to_reboot(&node, drain).await?
                {
                    return Ok(Next::At(api::now() + TimeDelta::seconds(2)));
                }
                let answered = nodes.patch(&node, json!({"metadata": {"annotations": annotations}})).await;
                // Unless it is known not to have landed, the answer may have been seen and acted on.
                let is_unchanged =
                    nodes.get(name).is_some_and(|now| now.meta.resource_version == node.meta.resource_version);
                if !answered.as_ref().is_err_and(|error| is_unchanged || matches!(error.code(), Some(400..500))) {
                    memory.witnessed.clear();
                }
                answered?;
                event.inspect(|event| events.on_node(&node, event));
            }
        }
        // Each write wakes the node again.
        Ok(Next::OnChange)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, condition, drain, merge, node};

    /// The step for a Node with these annotations. Each drain is its request's value and `queued`, `draining`, `done`,
    /// or done with a catch: `late` pods, a `lifted` cordon, its node `gone`, or `stale`, which this process did not see.
    pub fn step_of(step: fn(&Snapshot) -> Step, annotations: &Value, drains: &[(&str, &str)]) -> String {
        let metadata = json!({"annotations": annotations, "labels": {names::DECKHOUSE_GROUP: "worker"}});
        let node = node(
            "n",
            json!({"metadata": metadata, "spec": {"unschedulable": drains.iter().any(|(_, state)| *state != "lifted")}}),
        );
        let own: Vec<_> = drains
            .iter()
            .map(|(value, state)| {
                let digest = crate::text::digest(&[value]);
                let mut fields = json!({"metadata": {"labels": {names::REQUEST_ID: digest}, "annotations": {names::ASKED: digest}}});
                let finished = !matches!(*state, "queued" | "draining");
let reason = if *state == "gone" { "NodeGone" } else { "Drained" };
                let status = json!({"admittedAt": (*state != "queued").then(|| at(0)), "pods": {"total": 1, "remaining": i32::from(*state == "late")}, "conditions": [condition("Drained", finished, reason)]});
                merge(&mut fields, &json!({"status": status}));
                drain(&format!("{value} {state}"), fields)
            })
            .collect();
        let witnessed = own.iter().filter(|drain| !drain.name().ends_with("stale")).map(|drain| drain.id()).collect();
        match step(&Snapshot { node: &node, own: &own, is_releasing: false, others: &[], witnessed: &witnessed }) {
            Step::Rest => "rest".into(),
            Step::Make(_) => "make".into(),
            Step::Release(drain, on_release) => format!("{on_release} {}", drain.name()),
            Step::Answer(..) => "answer".into(),
            Step::Retract(_) => "retract".into(),
            Step::Warn(_) => "warn".into(),
        }
    }
}
