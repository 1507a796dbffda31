//! The stores of a cluster.

use std::{collections::HashSet, sync::Arc};

use decant_api::{DrainPolicy, NodeDrain, Purpose, Uid, names};
use decant_core::{Custom, Metadata, Result};
use decant_rules::{
    history::HistoryLimits,
    model::{BoundVolume, Budget, Node, Pod, kinds},
};
use decant_runtime::{
    Client, Lease, Prometheus, Queue, Reconciler, Recorder, RetryLimiter, SharedRead, SharedWatches, Store, StoreGroup,
};
use parking_lot::Mutex;

use super::gate_objects::GateObjectReader;

/// Pods are not among the stores: they are watched for each held node. Nor are the requesters' own kinds.
pub struct Cluster {
    pub client: Client,
    /// decant's own namespace.
    pub namespace: String,
    pub events: Recorder,
    pub retries: RetryLimiter,
    /// Where the queries of gates go.
    pub prometheus: Option<Prometheus>,
    pub history: HistoryLimits,
    /// Nodes that a requester is removing, whether or not it has asked for a NodeDrain.
    pub announced_removals: Mutex<HashSet<Uid>>,
    pub nodes: Store<Node>,
    pub drains: Store<NodeDrain>,
    pub policies: Store<DrainPolicy>,
    pub namespaces: Store<Metadata>,
    pub budgets: Store<Budget>,
    pub daemon_sets: Store<Metadata>,
    /// The Lease that names the one control-plane node being held.
    pub lock: Store<Lease>,
    /// The watches of pods that the engine and the requesters have open.
    pub pods: SharedWatches<Pod>,
    pub host_volumes: SharedRead<Result<Arc<[BoundVolume]>>>,
    pub gate_objects: GateObjectReader,
}

impl Cluster {
    /// With empty stores, for a controller to follow. A command uses [`Cluster::load`].
    pub fn new(client: &Client, namespace: &str) -> Self {
        Self {
            client: client.clone(),
            namespace: namespace.to_owned(),
            events: Recorder::new(client),
            retries: RetryLimiter::default(),
            prometheus: None,
            history: HistoryLimits::default(),
            announced_removals: Mutex::default(),
            nodes: Store::new(client, kinds::nodes()),
            drains: Store::new(client, kinds::drains()),
            policies: Store::new(client, kinds::policies()),
            namespaces: Store::new(client, kinds::namespaces()),
            budgets: Store::new(client, kinds::budgets()),
            daemon_sets: Store::new(client, kinds::daemon_sets()),
            lock: Store::new(client, Lease::query().within(namespace).named(names::CONTROL_PLANE_LEASE)),
            pods: SharedWatches::new(client),
            host_volumes: SharedRead::default(),
            gate_objects: GateObjectReader::default(),
        }
    }

    /// The Nodes that will not come back.
    pub fn removals(&self) -> HashSet<Uid> {
        let mut removals = self.announced_removals.lock().clone();
        let drains = self.drains.all();
        let removing = drains.iter().filter(|drain| drain.spec.purpose == Purpose::Removal && !drain.is_deleting());
        removals.extend(removing.filter_map(|drain| drain.node_uid().cloned()));
        removals
    }

    pub fn stores(&self) -> StoreGroup<'_> {
        let Self { nodes, drains, policies, namespaces, budgets, daemon_sets, lock, .. } = self;
        StoreGroup(vec![drains, policies, nodes, namespaces, budgets, daemon_sets, lock])
    }

    /// Runs `reconciler` on the keys of `queue`, for as long as it is polled.
    pub async fn run<R: Reconciler>(&self, queue: Queue<R::Key>, reconciler: &R) {
        queue.run(reconciler, &self.retries, &self.client.metrics).await;
    }
}
