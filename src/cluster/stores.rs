//! Defines [`Cluster`], which has one cluster's client and the stores that decant's controllers share. A store is a
//! local copy of some objects, kept up to date by a watch.
//!
//! The stores are shared between the drain controller and the requesters. A requester is anything that creates a
//! NodeDrain and later deletes it, such as a Machine or a NodeRollout.

use std::{collections::HashSet, sync::Arc};

use chrono::TimeDelta;
use decant_api::{AssistedDrain, DrainPolicy, NodeDrain, Purpose, Uid, names};
use decant_core::{Custom, Metadata, Result};
use decant_rules::{
    history::HistoryLimits,
    model::{BoundVolume, Node, Pod, PodDisruptionBudget, Workload, kinds},
};
use decant_runtime::{
    Client, Lease, Prometheus, Queue, Reconciler, Recorder, RetryLimiter, SharedRead, SharedWatches, Store, StoreGroup,
};
use parking_lot::Mutex;

use super::{gate_objects::GateObjectReader, records::Records};

/// One cluster's client, stores and shared reads.
///
/// There is no store of all pods, because pods are watched only on the nodes that decant is working on. The stores of
/// Machines and NodeRollouts belong to their own controllers.
pub struct Cluster {
    pub client: Client,
    /// decant's own namespace.
    pub namespace: String,
    pub events: Recorder,
    pub retries: RetryLimiter,
    /// The Prometheus server, if one is configured, that answers the queries of gates. A gate is a health check that a
    /// DrainPolicy requires before a drain starts.
    pub prometheus: Option<Prometheus>,
    pub records: Records,
    /// The longest time for which assist refuses another tool's eviction of a pod, unless the pod sets its own limit.
    pub assist_max_delay: TimeDelta,
    /// Nodes that a requester is removing, whether or not it has asked for a NodeDrain.
    pub announced_removals: Mutex<HashSet<Uid>>,
    pub nodes: Store<Node>,
    pub drains: Store<NodeDrain>,
    pub policies: Store<DrainPolicy>,
    pub namespaces: Store<Metadata>,
    pub budgets: Store<PodDisruptionBudget>,
    pub daemon_sets: Store<Metadata>,
    /// The control-plane lock: a Lease that names the one control-plane node that decant has taken out of service.
    pub lock: Store<Lease>,
    /// The drains that other tools are making. Only the leader writes these objects, so the store is listed once and
    /// is not watched.
    pub assisted: Store<AssistedDrain>,
    /// The watches of pods that the drain controller and the requesters have open.
    pub pods: SharedWatches<Pod>,
    /// The watches of single Deployments, ReplicaSets and StatefulSets, whose pods are being moved.
    pub workloads: SharedWatches<Workload>,
    /// Lets concurrent callers share one list of the PersistentVolumes whose data is stored on the nodes themselves.
    pub host_volumes: SharedRead<Result<Arc<[BoundVolume]>>>,
    pub gate_objects: GateObjectReader,
}

impl Cluster {
    /// Creates a cluster with empty stores, which a controller then fills by watching. A command uses [`Cluster::load`]
    /// instead.
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            events: Recorder::new(client),
            retries: RetryLimiter::default(),
            prometheus: None,
            records: Records::new(client, HistoryLimits::default()),
            assist_max_delay: TimeDelta::zero(),
            announced_removals: Mutex::default(),
            nodes: Store::new(client, kinds::nodes()),
            drains: Store::new(client, kinds::drains()),
            policies: Store::new(client, kinds::policies()),
            namespaces: Store::new(client, kinds::namespaces()),
            budgets: Store::new(client, kinds::budgets()),
            daemon_sets: Store::new(client, kinds::daemon_sets()),
            lock: Store::new(client, Lease::query().within(namespace).named(names::CONTROL_PLANE_LEASE)),
            assisted: Store::new(client, kinds::assisted_drains()),
            pods: SharedWatches::new(client),
            workloads: SharedWatches::new(client),
            host_volumes: SharedRead::default(),
            gate_objects: GateObjectReader::default(),
        }
    }

    /// Returns the UIDs of the Nodes that are being removed for good: those that a requester has announced, and those
    /// with a NodeDrain whose purpose is `Removal`.
    pub fn removals(&self) -> HashSet<Uid> {
        let mut removals = self.announced_removals.lock().clone();
        let drains = self.drains.all();
        let removing = drains.iter().filter(|drain| drain.spec.purpose == Purpose::Removal && !drain.is_deleting());
        removals.extend(removing.filter_map(|drain| drain.node_uid().cloned()));
        removals
    }

    /// Returns all the stores as a group, so that they can be watched or checked together.
    pub fn stores(&self) -> StoreGroup<'_> {
        let Self { nodes, drains, policies, namespaces, budgets, daemon_sets, lock, .. } = self;
        StoreGroup(vec![drains, policies, nodes, namespaces, budgets, daemon_sets, lock])
    }

    /// Runs `reconciler` on the keys of `queue`, for as long as it is polled.
    pub async fn run<R: Reconciler>(&self, queue: Queue<R::Key>, reconciler: &R) {
        queue.run(reconciler, &self.retries, &self.client.metrics).await;
    }
}
