//! The controller that serves one annotation protocol, in which an agent asks for a drain by annotating its Node. For
//! each Node, the controller asks the [`Protocol`] for the next step and carries the step out: it creates or deletes a
//! NodeDrain, or writes the answer to the Node's annotations.
//!
//! To release a NodeDrain is to delete it. A hazard is a reason why a drained node is not safe to reboot, such as a pod
//! that arrived after the drain.

use std::{collections::HashSet, sync::Arc};

use chrono::TimeDelta;
use decant_api::{NodeDrain, OnRelease, Uid};
use decant_core::{Cached, Custom, ObjectRef, Result};
use decant_rules::{
    model::{Event, Node, OnNode},
    safety::Safety,
};
use decant_runtime::{Next, Queue, Reconciler, clock};
use futures::future::LocalBoxFuture;
use serde_json::{Value, json};
use tracing::{Span, debug, error_span};

use super::protocol::{Protocol, Snapshot, Step};
use crate::{
    cluster::{Cluster, DrainLookups, Intent},
    controllers::requesters::{
        request,
        requester::{RequesterTask, TaskContext},
    },
};

/// How often a withheld answer is checked again. No watch reports that a node has become safe to reboot.
const RECHECK_AFTER: TimeDelta = TimeDelta::seconds(2);

pub struct ProtocolTask {
    cluster: Arc<Cluster>,
    protocol: &'static dyn Protocol,
    /// Whether `--annotation-protocols` lists the protocol. A protocol that is off creates no NodeDrain and gives no
    /// answer, but still deletes the NodeDrains that it created earlier when their requests end.
    is_enabled: bool,
    describe: fn(&NodeDrain) -> String,
}

/// What the controller remembers in memory about one Node, from one reconcile to the next.
#[derive(Default)]
pub struct ProtocolState {
    /// See [`Snapshot::seen_unfinished`].
    seen_unfinished: HashSet<Uid>,
    /// The last warning that was recorded on the Node, which is kept so that a repeat is neither logged nor sent.
    last_warning: Option<Event>,
}

impl ProtocolTask {
    pub fn new(protocol: &'static dyn Protocol, context: &TaskContext) -> Self {
        let is_enabled = context.settings.annotation_protocols.contains(&protocol.flag());
        Self { cluster: context.cluster.clone(), protocol, is_enabled, describe: context.describe }
    }

    /// Writes the answer to the Node. An agent takes the answer to a drain as permission to reboot, so that answer is
    /// withheld while the node is not safe to reboot. `own` has the protocol's NodeDrains for the Node.
    async fn answer(
        &self,
        node: &Node,
        own: &[Arc<NodeDrain>],
        annotations: Value,
        event: Option<Event>,
        state: &mut ProtocolState,
    ) -> Result<Next> {
        let Cluster { nodes, events, .. } = &*self.cluster;
        // An unreachable node still gets its answer, because its agent cannot act on the answer before the node is
        // back.
        if let Some(drain) = own.iter().rfind(|drain| drain.is_finished())
            && let Safety::NotSafe(hazard) = self.cluster.check_safety(node, Intent::Reboot(drain)).await?
        {
            debug!(?hazard, "the answer is withheld");
            return Ok(Next::At(clock::now() + RECHECK_AFTER));
        }
        let answered = nodes.patch(node, json!({"metadata": {"annotations": annotations}})).await;
        // Unless the write is known to have failed, the agent may have seen the answer and acted on it. The same
        // NodeDrain must then not be used to answer a later request.
        let is_unchanged =
            nodes.get(node.name()).is_some_and(|now| now.meta.resource_version == node.meta.resource_version);
        if !answered.as_ref().is_err_and(|error| is_unchanged || error.is_known_not_to_be_applied()) {
            state.seen_unfinished.clear();
        }
        answered?;
        if let Some(event) = event {
            events.on(node, &event);
        }
        Ok(Next::OnChange)
    }
}

impl RequesterTask for ProtocolTask {
    fn run(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let (cluster, queue) = (&self.cluster, Queue::default());
            let nodes = queue.handle();
            let enqueue_for_drain = |drain: &NodeDrain| {
                if self.protocol.owns(drain) {
                    nodes.enqueue(drain.node_key());
                }
            };
            let enqueue_for_node = |node: &Node| {
                let has_work = self.is_enabled && self.protocol.has_work_on(node);
                if has_work || !cluster.drains.of_node(node.name()).is_empty() {
                    nodes.enqueue(node.object_ref());
                }
            };
            let enqueue_all = || {
                cluster.nodes.all().iter().for_each(|node| enqueue_for_node(node));
                cluster.drains.all().iter().for_each(|drain| enqueue_for_drain(drain));
            };
            tokio::join!(
                cluster.nodes.subscribe(enqueue_all, |old, new| old.into_iter().chain(new).for_each(enqueue_for_node)),
                cluster
                    .drains
                    .subscribe(enqueue_all, |old, new| old.into_iter().chain(new).for_each(enqueue_for_drain)),
                cluster.run(queue, self),
            );
        })
    }
}

impl Reconciler for ProtocolTask {
    const NAME: &'static str = "protocol";
    const CONCURRENCY: usize = 16;
    type Key = ObjectRef<Node>;
    type State = ProtocolState;

    fn span(node: &Self::Key) -> Span {
        error_span!("protocol", %node)
    }

    async fn reconcile(&self, key: &Self::Key, state: &mut ProtocolState) -> Result<Next> {
        let Cluster { drains, nodes, events, .. } = &*self.cluster;
        let node = nodes.get(key.name());
        let (mut own, others): (Vec<_>, Vec<_>) =
            drains.of_node(key.name()).into_iter().partition(|drain| self.protocol.owns(drain));
        // A deleted NodeDrain keeps its finalizer until the drain controller has undone its changes to the Node.
        let is_releasing = own.iter().any(|drain| drain.is_deleting() && drain.has_finalizer());
        own.retain(|drain| !drain.is_deleting());
        // A NodeDrain whose Node is gone, or was replaced by a new Node with the same name, serves no request.
        if let Some(orphan) = own.iter().find(|drain| drain.node_uid() != node.as_ref().map(|node| &node.meta.uid)) {
            return request::delete(drains, orphan).await.map(|()| Next::Now);
        }
        let Some(node) = node else { return Ok(Next::Done) };
        state.seen_unfinished.retain(|uid| own.iter().any(|drain| drain.id() == *uid));
        state.seen_unfinished.extend(own.iter().filter(|drain| !drain.is_finished()).map(|drain| drain.id()));

        let (seen_unfinished, describe) = (&state.seen_unfinished, self.describe);
        let step = self.protocol.step(&Snapshot {
            node: &node,
            own: &own,
            is_releasing,
            others: &others,
            seen_unfinished,
            describe,
        });
        // A protocol that is turned off takes no step other than deleting its NodeDrains.
        match if self.is_enabled || matches!(step, Step::Release(..)) { step } else { Step::Nothing } {
            Step::Nothing => return Ok(if own.is_empty() { Next::Done } else { Next::OnChange }),
            Step::Warn(event) => {
                if state.last_warning.replace(event.clone()).as_ref() != Some(&event) {
                    events.on(&*node, &event);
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
                request::delete(drains, &drain).await?;
            }
            Step::Answer(annotations, event) => return self.answer(&node, &own, annotations, event, state).await,
        }
        // Each write enqueues the node again.
        Ok(Next::OnChange)
    }
}
