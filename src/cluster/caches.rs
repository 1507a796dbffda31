use std::sync::Arc;

use futures::{
    StreamExt,
    future::{LocalBoxFuture, join_all},
    stream::{LocalBoxStream, select_all},
};

use super::{
    Cached, Cluster, Custom, Event, Notice, Query, Recorder, Result, RetryBudget, Store, Undecodable,
    objects::{Attachment, Budget, Lease, Metadata, Node, Pod, index},
};
use crate::api::{DrainPolicy, EventReason, Machine, NodeDrain, names::CONTROL_PLANE_LEASE};

/// The cluster-wide stores that the controllers share. Pods are not among them: they are watched per held node.
pub struct Caches {
    pub cluster: Cluster,
    /// decant's own namespace.
    pub namespace: String,
    pub events: Recorder,
    pub retries: RetryBudget,
    pub nodes: Store<Node>,
    pub drains: Store<NodeDrain>,
    pub machines: Store<Machine>,
    pub policies: Store<DrainPolicy>,
    pub namespaces: Store<Metadata>,
    pub budgets: Store<Budget>,
    pub daemon_sets: Store<Metadata>,
    pub attachments: Store<Attachment>,
    pub lock: Store<Lease>,
    pub machine_crd: Store<Metadata>,
}

/// A store of any kind.
trait AnyStore {
    fn query(&self) -> &Query;
    fn is_loaded(&self) -> bool;
    fn check_current(&self) -> Result<()>;
    fn follow(&self) -> LocalBoxFuture<'_, ()>;
    fn changes(&self) -> LocalBoxStream<'static, ()>;
}

impl<T: Cached> AnyStore for Store<T> {
    fn query(&self) -> &Query {
        &self.query
    }

    fn is_loaded(&self) -> bool {
        self.is_loaded()
    }

    fn check_current(&self) -> Result<()> {
        self.check_current()
    }

    fn follow(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(self.follow())
    }

    fn changes(&self) -> LocalBoxStream<'static, ()> {
        Box::pin(self.notices().map(drop))
    }
}

impl Caches {
    pub fn new(cluster: &Cluster, namespace: &str) -> Self {
        Self {
            cluster: cluster.clone(),
            namespace: namespace.to_owned(),
            events: Recorder::new(cluster),
            retries: RetryBudget::default(),
            nodes: Store::new(cluster, Query::NODES),
            drains: Store::new(cluster, Query::DRAINS),
            machines: Store::new(cluster, Query::MACHINES),
            policies: Store::new(cluster, Query::POLICIES),
            namespaces: Store::new(cluster, Query::NAMESPACES),
            budgets: Store::new(cluster, Query::BUDGETS),
            daemon_sets: Store::new(cluster, Query::DAEMON_SETS),
            attachments: Store::new(cluster, Query::ATTACHMENTS),
            lock: Store::new(cluster, Query::LEASES.within(namespace).named(CONTROL_PLANE_LEASE)),
            machine_crd: Store::new(cluster, Query::CRDS.named(&Query::MACHINES.crd_name())),
        }
    }

    fn stores(&self) -> [&dyn AnyStore; 10] {
        let Self {
            nodes,
            drains,
            machines,
            policies,
            namespaces,
            budgets,
            daemon_sets,
            attachments,
            lock,
            machine_crd,
            ..
        } = self;
        [drains, machines, policies, nodes, namespaces, budgets, daemon_sets, attachments, lock, machine_crd]
    }

    /// Checks that everything can be read.
    pub async fn probe(&self) -> Result<()> {
        for query in self.stores().map(AnyStore::query).into_iter().chain([&Query::PODS]) {
            self.cluster.probe(query).await?;
        }
        Ok(())
    }

    /// Keeps every store current, for as long as it is polled.
    pub async fn follow(&self) {
        tokio::join!(
            join_all(self.stores().map(AnyStore::follow)),
            self.report_undecodable(&self.drains),
            self.report_undecodable(&self.machines),
        );
    }

    /// Nothing may be decided until this holds: an empty store looks like an empty cluster.
    pub fn are_loaded(&self) -> bool {
        self.stores().into_iter().all(AnyStore::is_loaded)
    }

    /// Fails while any store may be out of date.
    pub fn check_current(&self) -> Result<()> {
        self.stores().into_iter().try_for_each(AnyStore::check_current)
    }

    /// Returns when every store has loaded, however many tries that takes.
    pub async fn loaded(&self) {
        if self.are_loaded() {
            return;
        }
        let mut changes = select_all(self.stores().map(AnyStore::changes));
        while !self.are_loaded() {
            changes.next().await;
        }
    }

    /// The NodeDrains that name a node, oldest first.
    pub fn drains_of(&self, node: &str) -> Vec<Arc<NodeDrain>> {
        let mut drains = self.drains.find(index::node(node));
        drains.sort_by_key(|drain| drain.created());
        drains
    }

    /// The Machines that name a Node, by its name or by its providerID. One that does both comes twice.
    pub fn machines_naming(&self, node: Option<&str>, provider_id: Option<&str>) -> Vec<Arc<Machine>> {
        let keys = node.map(index::node).into_iter().chain(provider_id.map(index::provider));
        keys.flat_map(|key| self.machines.find(key)).collect()
    }

    /// The stored objects that cannot be read, with their kinds.
    pub fn undecodable(&self) -> Vec<(&'static str, Arc<Undecodable>)> {
        let kinds = [
            ("Machine", self.machines.undecodable()),
            ("NodeDrain", self.drains.undecodable()),
            ("DrainPolicy", self.policies.undecodable()),
        ];
        kinds.into_iter().flat_map(|(kind, objects)| objects.into_iter().map(move |object| (kind, object))).collect()
    }

    /// Whether a NodeDrain that cannot be read names this node. It may be holding it.
    pub fn has_unreadable_drain(&self, node: &str) -> bool {
        self.drains.undecodable().iter().any(|drain| drain.object["spec"]["nodeName"] == node)
    }

    /// Whether the pod belongs to a DaemonSet that exists, as far as the store knows. One of another API group cannot
    /// be read, and is taken to exist.
    pub fn has_daemon_set(&self, pod: &Pod) -> bool {
        pod.is_of_a_foreign_daemon_set()
            || pod.daemon_set().is_some_and(|owner| {
                self.daemon_sets
                    .get_in(&pod.meta.namespace, &owner.name)
                    .is_some_and(|found| found.meta.uid == owner.uid)
            })
    }

    /// Reads the DaemonSet and the namespace of `pod`, if the stores lack them: they may just be new.
    pub async fn look_up_context(&self, pod: &Pod) -> Result<()> {
        if let Some(owner) = pod.daemon_set().filter(|_| !self.has_daemon_set(pod)) {
            self.daemon_sets.refresh_in(&pod.meta.namespace, &owner.name).await?;
        }
        if self.namespaces.get(&pod.meta.namespace).is_none() {
            self.namespaces.refresh(&pod.meta.namespace).await?;
        }
        Ok(())
    }

    async fn report_undecodable<T: Custom>(&self, store: &Store<T>) {
        let mut notices = store.notices();
        let mut reported = Vec::new();
        while let Some(notice) = notices.next().await {
            if matches!(notice, Notice::Reset) {
                let objects = store.undecodable();
                for object in
                    objects.iter().filter(|object| !reported.contains(&(object.uid.clone(), object.cause.clone())))
                {
                    let message = format!(
                        "decant cannot read this object, and leaves it alone until it is corrected: {}",
                        object.cause
                    );
                    let event = Event::warning(EventReason::Undecodable, message).once_per(&object.cause);
                    self.events.on_named::<T>(&object.name, &object.uid, &event);
                }
                reported = objects.iter().map(|object| (object.uid.clone(), object.cause.clone())).collect();
            }
        }
    }
}
