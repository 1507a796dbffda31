//! Starts the work queues of the drain controller, and decides which changes in the cluster enqueue work on each queue.
//!
//! There are eight queues: for admission, for the drain of each node, for the Nodes' conditions, for the status of
//! DrainPolicies, for the checks that admission depends on, for bookings, for warnings about volumes, and for the
//! workloads that a drain may have left with no ready pod. The changes come from the cluster's stores, which are local
//! caches that watches keep up to date.
//!
//! Admission is the step that lets a NodeDrain start, and has nothing to do with admission webhooks. A gate is a health
//! check that a DrainPolicy requires before a drain starts. A mark is a cordon, taint, label, annotation or condition
//! that decant puts on a Node, and lists in the Node's annotation `decant.dev/added` in order to remove it later. A
//! requester is whatever created a NodeDrain.

use std::{sync::Arc, time::Duration};

use decant_api::DrainPolicy;
use decant_core::{Cached, Custom, ObjectRef};
use decant_rules::model::{Node, OnNode};
use decant_runtime::{Batcher, Queue, clock};

use super::{
    admission::{Admission, AdmissionKey},
    assist::{Inbox, InboxSlot},
    bookings::Bookings,
    checks::{Checks, Source},
    cordon::has_marks,
    engine::{Caller, Engine},
    sorted_drains::IsRequesterDone,
    status::{NodeConditions, PolicyCounts},
    volume_warnings::VolumeWarnings,
};
use crate::cluster::{Cluster, DrainLookups};

const FORGETTING_INTERVAL: Duration = Duration::from_secs(20);

/// Runs the drain controller for as long as the future is polled. The cluster's stores must already have loaded.
/// If assist is turned on, `assist` is where the webhook is to find the drain controller.
pub async fn run(cluster: &Arc<Cluster>, is_requester_done: IsRequesterDone, assist: Option<&InboxSlot>) {
    let (engine_queue, admission_queue) = (Queue::default(), Queue::default());
    let (conditions_queue, policy_queue) = (Queue::default(), Queue::default());
    let (nodes, conditions, policies) = (engine_queue.handle(), conditions_queue.handle(), policy_queue.handle());
    let (checks_queue, warnings_queue) = (Queue::default(), Queue::default());
    // Each round of admission examines every queued drain. Running a round for each result of a check would take time
    // that grows with the square of the number of drains, so the results are batched.
    let to_admit = Batcher::new(admission_queue.handle(), AdmissionKey::AllDrains);
    let checks = Checks::new(cluster, checks_queue.handle(), |source| {
        to_admit.enqueue();
        if let Source::Gate { policy, .. } = source {
            policies.enqueue(ObjectRef::new(policy));
        }
    });
    let warnings = VolumeWarnings::new(cluster, warnings_queue.handle());
    cluster.drains.all().iter().for_each(|drain| warnings.drain_changed(None, drain));
    let admission = Admission::new(cluster, admission_queue.handle(), to_admit.clone(), nodes.clone(), &checks);
    let inbox = Arc::new(Inbox::new(cluster.clone(), nodes.clone()));
    let _closes_the_inbox = inbox.closed.clone().drop_guard();
    let (caller, outages_queue) = (Caller::Leader(&admission, &inbox), Queue::default());
    let engine = Engine::new(cluster, caller, is_requester_done, nodes.clone(), outages_queue.handle());
    let (node_conditions, policy_counts) = (NodeConditions(cluster), PolicyCounts { cluster, checks: &checks });

    let bookings_queue = Queue::default();
    let bookings = Bookings { cluster, queue: bookings_queue.handle() };

    let enqueue = |node: ObjectRef<Node>| {
        bookings.queue.enqueue(node.clone());
        nodes.enqueue(node.clone());
        conditions.enqueue(node);
    };
    let enqueue_policies = || {
        cluster.policies.all().iter().for_each(|policy| policies.enqueue(policy.object_ref()));
        cluster.policies.undecodable().iter().for_each(|policy| policies.enqueue(ObjectRef::new(&policy.name)));
    };
    let enqueue_all = || {
        cluster.policies.all().iter().for_each(|policy| checks.enqueue_gates_of(policy));
        enqueue_policies();
        cluster.drains.all().iter().for_each(|drain| enqueue(drain.node_key()));
        cluster.nodes.all().iter().filter(|node| has_marks(node)).for_each(|node| enqueue(node.object_ref()));
        inbox.enqueue_all();
        admission.enqueue();
    };
    let is_of_interest = |node: &Node| {
        has_marks(node) || !cluster.drains.of_node(node.name()).is_empty() || inbox.is_assisting(node.name())
    };
    // Each `subscribe` calls `enqueue_all` at the start and whenever its store may have missed changes. It calls the
    // closure with the old and the new version of each object that changes.
    tokio::join!(
        cluster.drains.subscribe(enqueue_all, |old, new| {
            old.iter().chain(&new).for_each(|drain| enqueue(drain.node_key()));
            admission.drain_changed(old, new);
            engine.outages.drain_changed(old, new);
            new.into_iter().for_each(|new| warnings.drain_changed(old, new));
            enqueue_policies();
        }),
        cluster.nodes.subscribe(enqueue_all, |old, new| {
            old.iter().chain(&new).filter(|node| is_of_interest(node)).for_each(|node| enqueue(node.object_ref()));
            admission.node_changed(old, new);
            enqueue_policies();
        }),
        cluster.budgets.subscribe(enqueue_all, |old, new| {
            if let Some(budget) = new.or(old) {
                engine.evictor.budget_changed(budget);
                inbox.enqueue_nodes_of(&budget.meta.namespace);
            }
        }),
        cluster.daemon_sets.subscribe(enqueue_all, |old, new| {
            // A DaemonSet's pods are left on a node only while the DaemonSet exists, so only its creation or deletion
            // matters.
            if old.map(|old| &old.meta.uid) != new.map(|new| &new.meta.uid) {
                enqueue_all();
            }
        }),
        cluster.policies.subscribe(enqueue_all, |old, new| {
            if let Some(policy) = old.or(new) {
                policies.enqueue(policy.object_ref());
            }
            let version = |policy: &DrainPolicy| (policy.id(), policy.metadata.generation);
            if old.map(version) != new.map(version) {
                // The gates of the old version are enqueued too, so that the state of a removed gate is forgotten.
                old.into_iter().for_each(|old| checks.enqueue_gates_of(old));
                enqueue_all();
            }
        }),
        cluster.namespaces.subscribe(enqueue_all, |old, new| {
            // A namespace's labels decide which rules select its pods.
            if old.zip(new).is_some_and(|(old, new)| old.meta.labels != new.meta.labels) {
                enqueue_all();
            }
        }),
        cluster.lock.subscribe(enqueue_all, |old, _| {
            // The deleted drains of the node that had the control-plane lock keep their finalizers until the lock is
            // free, so that node has to be reconciled again.
            if let Some(node) = old.and_then(|lease| lease.holder()) {
                nodes.enqueue(ObjectRef::new(node));
            }
            admission.enqueue();
        }),
        cluster.records.keep_pruning(),
        keep_forgetting(&engine, &inbox),
        inbox.open(assist),
        cluster.run(admission_queue, &admission),
        cluster.run(engine_queue, &engine),
        cluster.run(conditions_queue, &node_conditions),
        cluster.run(policy_queue, &policy_counts),
        cluster.run(checks_queue, &checks),
        cluster.run(bookings_queue, &bookings),
        cluster.run(warnings_queue, &warnings),
        cluster.run(outages_queue, &engine.outages),
    );
}

/// Forgets what the drain controller remembers about workloads and pods once it has expired, and never returns.
///
/// This cannot be left to the next drain, which may be weeks away. The entries are small, but they were allocated
/// during a burst of work, so each can keep a page of otherwise free memory from being returned to the operating system.
async fn keep_forgetting(engine: &Engine<'_>, inbox: &Inbox) {
    loop {
        tokio::time::sleep(FORGETTING_INTERVAL).await;
        let now = clock::now();
        engine.evictor.forget_expired(now);
        engine.surger.forget_expired(now);
        inbox.forget_expired(now);
    }
}
