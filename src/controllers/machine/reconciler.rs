//! The entry point of the Machine controller: the reconcile of one Machine, and the changes in the cluster that trigger
//! a reconcile. A Machine that is being deleted is passed to [`deletion`]. For any other Machine, this file updates the
//! link to its Node, its phase, and the preservation of its host if the host has failed.
//!
//! Reconciles work from stores, which are local copies of objects that watches keep up to date. A store may lag, so
//! `refresh` reads an object from the API server where that matters.
//!
//! A preserved host is a failed host that is drained and kept for a time, so that a person can debug it. The link is
//! the result of looking for the Machine's Node. To release a NodeDrain is to delete it, which makes the drain
//! controller undo its changes to the Node.

use std::{collections::HashSet, sync::Arc};

use decant_api::{ConditionType, EventReason, Machine, NodeDrain, Reason, Uid, index, names};
use decant_core::{Cached, Custom, ObjectRef, Result};
use decant_rules::model::{Event, Node};
use decant_runtime::{Next, Queue, Reconciler, StoreGroup, clock};
use futures::future::LocalBoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::{Span, error_span, field};

use super::{
    deletion::{self, DeletionState},
    gauges, health, hooks, link,
    preservation::{self, PreservationStep},
    requests::{self, Requests},
    stores::{MachineQueue, MachineStores},
};
use crate::{
    cluster::{MachineLookups, undecodable},
    controllers::requesters::{
        request,
        requester::{RequesterTask, TaskContext},
    },
};

/// The Machine controller, as a task that the leading replica runs.
pub struct MachineTask {
    stores: Arc<MachineStores>,
    max_preserved: usize,
}

struct MachineReconciler<'a> {
    stores: &'a MachineStores,
    queue: MachineQueue,
    max_preserved: usize,
    /// The Machines for which a status with `Preserved=True` is being written. They count against `--max-preserved`
    /// before the store shows them as preserved, so that concurrent reconciles cannot exceed the limit.
    reserved: Mutex<HashSet<String>>,
}

impl MachineTask {
    pub fn new(context: &TaskContext) -> Self {
        Self { stores: MachineStores::new(context.cluster).into(), max_preserved: context.settings.max_preserved }
    }
}

impl RequesterTask for MachineTask {
    fn stores(&self) -> StoreGroup<'_> {
        self.stores.own()
    }

    fn run(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let (stores, max_preserved, queue) = (&*self.stores, self.max_preserved, Queue::default());
            let reconciler =
                MachineReconciler { stores, queue: queue.handle(), max_preserved, reserved: Mutex::default() };
            let _gauges = gauges::export(&self.stores);
            tokio::join!(
                reconciler.enqueue_on_changes(),
                undecodable::report(&stores.machines, &stores.cluster.events),
                stores.cluster.run(queue, &reconciler),
            );
        })
    }
}

impl Reconciler for MachineReconciler<'_> {
    const NAME: &'static str = "machine";
    /// Machines that are reconciled at the same time share their reads from the API server.
    const CONCURRENCY: usize = 32;
    type Key = ObjectRef<Machine>;
    type State = DeletionState;

    fn span(machine: &Self::Key) -> Span {
        error_span!("machine", %machine, node = field::Empty)
    }

    async fn reconcile(&self, key: &Self::Key, state: &mut DeletionState) -> Result<Next> {
        let (machines, name) = (&self.stores.machines, key.name());
        // A deleted Machine that has lost decant's finalizer is treated as if it were gone.
        let is_ours = |machine: &Arc<Machine>| machine.has_finalizer() || !machine.is_deleting();
        let machine = machines.get(name).filter(is_ours);
        if let Some(node) = machine.as_ref().and_then(|machine| machine.node_ref()) {
            Span::current().record("node", field::display(&node.name));
        }
        if self.reserved.lock().contains(name) {
            // An earlier write of this Machine's preservation returned an error, but may still have been applied. The
            // Machine is read again before it stops counting against the limit.
            machines.refresh(name).await?;
            self.reserved.lock().remove(name);
            self.enqueue_waiting_for_preservation();
            return Ok(Next::Now);
        }
        let requests = Requests::of(&self.stores.cluster, name);
        if requests.not_made_by(machine.as_deref()).next().is_some() {
            // Some NodeDrains seem to belong to a Machine that no longer exists. Only a read from the API server proves
            // that. The read fails for a Machine that cannot be decoded, so such a Machine keeps its NodeDrains.
            let fresh = machines.refresh(name).await?.filter(is_ours);
            requests.release(requests.not_made_by(fresh.as_deref())).await?;
            return Ok(Next::Now);
        }
        match machine {
            None => Ok(Next::Done),
            Some(machine) if machine.is_deleting() => {
                deletion::reconcile(self.stores, &self.queue, &machine, state).await
            }
            Some(machine) if !machine.has_finalizer() => machines.add_finalizer(&machine).await.map(|()| Next::Now),
            Some(machine) => self.reconcile_living(&machine, &requests).await,
        }
    }
}

impl MachineReconciler<'_> {
    /// Reconciles a Machine that is not being deleted.
    async fn reconcile_living(&self, machine: &Machine, requests: &Requests<'_>) -> Result<Next> {
        let (MachineStores { cluster, machines, .. }, now) = (self.stores, clock::now());
        // Every reconcile gives these two warnings again. `once_per` derives an Event's name from its message, so the
        // API server stores each message only once.
        if let Some(message) = hooks::misspelling(machine) {
            cluster.events.on(machine, &Event::warning(EventReason::UnknownAnnotation, &message).once_per(message));
        }
        let link = link::find(self.stores, machine);
        if let Some((node, (key, owner))) = link.node().and_then(|node| Some((node, node.foreign_machine()?))) {
            let message = format!(
                "another system's Machine owns node {} ({key}: {owner}), so deleting decant's Machine would not delete \
                 the host; run decant forget {}, and label the other Machine {}=true instead",
                node.name(),
                machine.name(),
                names::SERVE,
            );
            cluster.events.on(machine, &Event::warning(EventReason::ForeignNode, &message).once_per(message));
        }
        let (mut status, next) = health::assess(machine, &link, now);
        let step = preservation::decide(machine, &link, &mut status, self.is_under_preserve_limit(), now);
        status.conditions.observe(machine.metadata.generation);
        if machine.status.as_ref() != Some(&status) {
            // If the write fails, the `?` leaves the Machine in `reserved`, and the next reconcile reads the Machine to
            // find out whether the write was applied.
            if status.conditions.is_true(ConditionType::Preserved) {
                self.reserved.lock().insert(machine.name().to_owned());
            }
            cluster.write_status(machines, machine, &status).await?;
            self.reserved.lock().remove(machine.name());
        }

        // `request` is `None` if the preservation is over or no Node is linked. Every NodeDrain of a preservation is
        // then deleted, and otherwise only those that were made for another Node.
        let node = link.node().filter(|_| step != PreservationStep::Release);
        let request = node.map(|node| (node, requests::preservation(machine, node)));
        let is_wanted = |drain: &NodeDrain| request.as_ref().is_some_and(|(_, request)| request.is_served_by(drain));
        requests.release(requests.preserving().filter(|drain| !is_wanted(drain))).await?;
        match (step, &request) {
            (PreservationStep::Drain(until), Some((_, request))) => {
                return request.enforce(&cluster.drains).await.map(|()| Next::At(until));
            }
            (PreservationStep::Suspend, Some((node, request))) => {
                if let Some(drain) = request.find(&cluster.drains) {
                    request::suspend(&cluster.drains, &drain, node).await?;
                }
            }
            _ => {}
        }
        Ok(next.map_or(Next::Done, Next::At))
    }

    fn is_under_preserve_limit(&self) -> bool {
        let preserved = self.stores.machines.find(index::preservation(Reason::Preserved));
        let reserved = self.reserved.lock();
        preserved.iter().filter(|machine| !reserved.contains(machine.name())).count() + reserved.len()
            < self.max_preserved
    }

    fn enqueue(&self, machines: Vec<Arc<Machine>>) {
        machines.into_iter().for_each(|machine| self.queue.enqueue(machine.object_ref()));
    }

    fn enqueue_waiting_for_preservation(&self) {
        self.enqueue(self.stores.machines.find(index::preservation(Reason::TooManyPreserved)));
    }

    fn machine_changed(&self, old: Option<&Machine>, new: Option<&Machine>) {
        if let Some(machine) = new.or(old) {
            self.queue.enqueue(machine.object_ref());
        }
        // `announced_removals` tells other controllers, such as the rollout controller, that a Node is being removed
        // even if it has no NodeDrain yet.
        let removes = |machine: Option<&Machine>| machine.and_then(node_being_removed).cloned();
        if removes(old) != removes(new) {
            let mut removals = self.stores.cluster.announced_removals.lock();
            if let Some(node) = removes(old) {
                removals.remove(&node);
            }
            removals.extend(removes(new));
        }
        let is_preserved =
            |machine: Option<&Machine>| machine.and_then(Machine::preservation) == Some(Reason::Preserved);
        if is_preserved(old) && !is_preserved(new) {
            self.enqueue_waiting_for_preservation();
        }
        // Another Machine may have been waiting for this one's Node.
        if old.map(|old| (old.node_ref(), old.has_finalizer())) != new.map(|new| (new.node_ref(), new.has_finalizer()))
        {
            for machine in old.iter().chain(&new) {
                let node = machine.node_ref().map(|node| node.name.as_str()).or(machine.spec.node_name.as_deref());
                self.enqueue(self.stores.machines.naming(node, link::provider_id(machine)));
            }
        }
    }

    async fn enqueue_on_changes(&self) {
        let MachineStores { cluster, machines, attachments, crd } = self.stores;
        let enqueue_for_drain = |drain: &NodeDrain| {
            if let Some(machine) = drain.annotation(names::MACHINE) {
                self.queue.enqueue(ObjectRef::new(machine));
            }
        };
        let enqueue_for_node =
            |node: &Node| self.enqueue(machines.naming(Some(node.name()), node.spec.provider_id.as_deref()));
        // Every store asks at start-up for all Machines to be enqueued. A single pass serves all of those requests, so
        // that each key is in memory only once.
        let wants_all = Notify::new();
        let enqueue_all = || {
            *cluster.announced_removals.lock() =
                machines.all().iter().filter_map(|machine| node_being_removed(machine).cloned()).collect();
            wants_all.notify_one();
        };
        let enqueue_all_when_wanted = async {
            loop {
                wants_all.notified().await;
                self.enqueue(machines.all());
                cluster.drains.all().iter().for_each(|drain| enqueue_for_drain(drain));
            }
        };
        // `subscribe` calls its first function at the start and whenever anything in the store may have changed. It
        // calls the second with the old and the new version of each object that changes.
        tokio::join!(
            machines.subscribe(enqueue_all, |old, new| self.machine_changed(old, new)),
            cluster.nodes.subscribe(enqueue_all, |old, new| old.into_iter().chain(new).for_each(enqueue_for_node)),
            cluster.drains.subscribe(enqueue_all, |old, new| old.into_iter().chain(new).for_each(enqueue_for_drain)),
            attachments.subscribe(enqueue_all, |old, new| {
                if let Some(attachment) = new.or(old) {
                    self.enqueue(machines.naming(Some(&attachment.spec.node_name), None));
                }
            }),
            crd.subscribe(enqueue_all, |_, _| enqueue_all()),
            enqueue_all_when_wanted,
        );
    }
}

/// Returns the UID of the Node that the Machine's deletion is going to remove. Returns `None` if the Machine is not
/// being deleted, has no Node, or has the `keep-node` annotation while that can still be honoured.
fn node_being_removed(machine: &Machine) -> Option<&Uid> {
    let is_kept = machine.is_annotated(&[names::KEEP_NODE]) && !machine.is_past_undo();
    Some(&machine.node_ref()?.uid).filter(|_| machine.is_deleting() && !is_kept)
}
