//! What [`super::decide`] goes by: the snapshot from the stores, and the facts that it asks for.

use std::{cell::Cell, sync::Arc};

use decant_api::{NodeDrain, Reason, index, names};
use decant_core::{Cached, Crd, Error, Metadata, ObjectRef, Result};
use decant_rules::{
    data_protection::DataLoss,
    model::{Event, ForeignMachine, MachineDrainRule, MachineSystem, Node, Pod, WorkloadCluster, kinds},
    pods::{ActionSource, PodAction, StayReason},
    policy::Wait,
    safety::{Hazard, Safety},
};
use decant_runtime::{QueueHandle, Store, Watch, retrying};
use parking_lot::Mutex;

use super::{
    access::{Access, NodeCluster},
    drain_rules::DrainRules,
    requests,
    stores::ManagementStores,
    turn::Turn,
};
use crate::{
    cluster::{Cluster, Intent, Load, Loads},
    controllers::{
        requesters::{request::Request, requester::Requester},
        rollout::Rollout,
    },
};

/// The Machines of one cluster. Each cluster has a queue of its own, so that one that hangs delays no other.
pub struct ForeignMachines<'a> {
    pub(super) stores: &'a ManagementStores,
    pub(super) shard: &'a str,
    /// `None` for OpenShift.
    pub(super) cluster: Option<ObjectRef<WorkloadCluster>>,
    pub(super) queue: QueueHandle<ObjectRef<ForeignMachine>>,
    access: Mutex<Access>,
    /// Whether the cluster had NodeDrains of these Machines when it could last be read.
    had_drains: Cell<bool>,
}

#[derive(Default)]
pub struct ForeignMachineState {
    /// While the Machine is being deleted: the cluster in which its Node is watched, and that watch.
    pub(super) node: Option<(Arc<NodeCluster>, Watch<Node>)>,
    pub(super) last_event: Option<Event>,
}

impl ForeignMachineState {
    /// `None` until the watch has loaded. It has one Node at most.
    pub(super) fn nodes(&self) -> Option<(&NodeCluster, Vec<Arc<Node>>)> {
        let (cluster, watch) = self.node.as_ref()?;
        Some((cluster, watch.all_if_loaded()?))
    }
}

impl<'a> ForeignMachines<'a> {
    pub fn new(
        stores: &'a ManagementStores,
        shard: &'a str,
        cluster: Option<ObjectRef<WorkloadCluster>>,
        queue: QueueHandle<ObjectRef<ForeignMachine>>,
    ) -> Self {
        Self { stores, shard, cluster, queue, access: Mutex::default(), had_drains: Cell::default() }
    }

    /// The Machines that this shard has anything to do with.
    pub fn served(&self) -> impl Iterator<Item = Arc<ForeignMachine>> {
        let machines = self.stores.machines_of(self.cluster.as_ref()).into_iter();
        machines.filter(|machine| self.stores.surroundings(machine).concerns(machine, self.shard))
    }

    /// A workload cluster's NodeDrain can name any Machine, another tenant's included.
    pub(super) fn machine_of(&self, drain: &NodeDrain) -> Option<ObjectRef<ForeignMachine>> {
        let key = self.stores.machine_of(drain)?;
        let machine = self.stores.machines.get_in(key.namespace(), key.name());
        let is_in_its_namespace = self.cluster.as_ref().is_none_or(|cluster| cluster.namespace() == key.namespace());
        (is_in_its_namespace && machine.is_none_or(|machine| machine.cluster() == self.cluster)).then_some(key)
    }

    pub fn has_drains(&self) -> bool {
        match self.open() {
            Ok(open) => self.had_drains.set(open.drains.all().iter().any(|drain| self.machine_of(drain).is_some())),
            Err(_) if self.cluster.as_ref().is_some_and(|cluster| self.stores.cluster(cluster).is_none()) => {
                return false;
            }
            Err(_) => {}
        }
        self.had_drains.get()
    }

    pub fn set_access(&self, access: Access) {
        *self.access.lock() = access;
        self.served().for_each(|machine| self.queue.enqueue(machine.object_ref()));
    }

    /// Uses `open` from now on, and keeps its stores current for as long as it is polled.
    pub async fn serve_through(&self, open: &Arc<NodeCluster>) {
        let enqueue_for_drain = |drain: &NodeDrain| {
            self.machine_of(drain).into_iter().for_each(|key| self.queue.enqueue(key));
            if open.nodes_in_rollouts.is_some() && Rollout.owns(drain) {
                self.enqueue_for_node(&drain.spec.node_name);
            }
        };
        let enqueue_all = || {
            self.set_access(Access::Open(open.clone()));
            open.drains.all().iter().for_each(|drain| enqueue_for_drain(drain));
        };
        let on_change =
            |old: Option<&NodeDrain>, new: Option<&NodeDrain>| old.into_iter().chain(new).for_each(enqueue_for_drain);
        let follow_rollouts = async {
            let Some(nodes) = &open.nodes_in_rollouts else { return };
            let on_reset = || self.served().for_each(|machine| self.queue.enqueue(machine.object_ref()));
            let on_change = |old: Option<&Metadata>, new: Option<&Metadata>| {
                new.or(old).into_iter().for_each(|node| self.enqueue_for_node(&node.meta.name));
            };
            tokio::join!(nodes.subscribe(on_reset, on_change), nodes.follow());
        };
        tokio::join!(open.drains.subscribe(enqueue_all, on_change), open.drains.follow(), follow_rollouts);
    }

    fn enqueue_for_node(&self, node: &str) {
        let machines = self.stores.machines_of(self.cluster.as_ref());
        let of_node = machines.iter().filter(|machine| machine.node_name() == Some(node));
        of_node.for_each(|machine| self.queue.enqueue(machine.object_ref()));
    }

    /// The error is why the cluster cannot be used, unless that is not known yet.
    pub(super) fn open(&self) -> Result<Arc<NodeCluster>, Option<Wait>> {
        match self.access.lock().clone() {
            Access::Connecting => Err(None),
            Access::Failed(wait) => Err(Some(wait)),
            Access::Open(open) => {
                open.drains.problem().map_or(Ok(open), |error| Err(Some(NodeCluster::explain(&error))))
            }
        }
    }

    pub(super) fn watch_node(&self, machine: &ForeignMachine, state: &mut ForeignMachineState) {
        let Some((open, name)) = self.open().ok().zip(machine.node_name().filter(|_| machine.meta.is_deleting()))
        else {
            state.node = None;
            return;
        };
        let query = kinds::nodes().named(name);
        // Most of a deleted Cluster's Machines, and those that decant has passed on without a drain, need no Node.
        let is_needed =
            matches!(self.stores.surroundings(machine).turn(machine, self.shard), Turn::Drain | Turn::Excluded)
                || open.drains.all().iter().any(|drain| requests::is_for(drain, machine));
        let earlier = state.node.take().filter(|(own, watch)| Arc::ptr_eq(own, &open) && *watch.query() == query);
        state.node = is_needed.then(|| {
            earlier.unwrap_or_else(|| {
                let watch = Watch::start(&open.client, query, self.queue.callback(machine.object_ref()));
                (open, watch)
            })
        });
    }

    /// A kind that is not served, or that decant may not read, shows nothing about the host.
    pub(super) async fn is_infrastructure_going(&self, machine: &ForeignMachine) -> bool {
        let (client, Some(host)) = (&self.stores.client, machine.infrastructure_ref()) else { return false };
        let Ok(Some(kind)) = client.discover(host.group(), &host.kind).await else { return false };
        let read = client.get::<Metadata>(&kind.query.within(&machine.meta.namespace), &host.name).await;
        read.is_ok_and(|found| found.is_none_or(|found| found.meta.is_deleting()))
    }

    /// Lists the Machines of the namespace afresh, if `machine` has to keep to a KubeadmControlPlane's order. The watch
    /// may not have shown yet that an older sibling was deleted.
    pub(super) async fn list_siblings(&self, machine: &ForeignMachine) -> Result<Option<Store<ForeignMachine>>> {
        if !machine.is_leaving_a_kubeadm_control_plane() {
            return Ok(None);
        }
        let query = self.stores.machines.query().clone().within(&machine.meta.namespace);
        Load::Required.store(&self.stores.client, query).await.map(Some)
    }

    /// The Machine, its Cluster and its namespace are updated in the stores.
    pub(super) async fn read_afresh(&self, machine: &ForeignMachine) -> Result<DrainRules> {
        let (ManagementStores { client, machines, namespaces, clusters, rules, .. }, namespace) =
            (self.stores, &machine.meta.namespace);
        let read_cluster_and_rules = async {
            let Some(cluster) = machine.cluster() else { return Ok(DrainRules::default()) };
            let fresh = Store::new(client, rules.query().clone().within(namespace)).optional();
            tokio::try_join!(clusters.refresh_in(namespace, cluster.name()), fresh.relist())?;
            Ok(rules_in(&fresh, namespace))
        };
        let read = tokio::try_join!(
            machines.refresh_in(namespace, &machine.meta.name),
            namespaces.refresh(namespace),
            read_cluster_and_rules
        )?;
        Ok(read.2)
    }
}

pub(super) fn rules_in(store: &Store<MachineDrainRule>, namespace: &str) -> DrainRules {
    let (mut readable, mut unreadable) = (store.find(index::namespace(namespace)), store.undecodable());
    readable.sort_by(|a, b| a.meta.name.cmp(&b.meta.name));
    unreadable.retain(|rule| rule.namespace == namespace);
    DrainRules { readable, unreadable }
}

pub(super) async fn ask(open: &NodeCluster, request: &Request) -> Result<(), Wait> {
    let failed = |error: Error| match error.code() {
        Some(422) if !request.spec.rules.is_empty() => {
            Wait::new(Reason::InvalidRules, format!("its MachineDrainRules cannot be passed on: {error}; correct them"))
        }
        Some(400..500) => Wait::new(Reason::DrainError, format!("cannot write its NodeDrain: {error}")),
        _ => NodeCluster::explain(&error),
    };
    if !request.spec.rules.is_empty() {
        // The API server would drop the rules without a word, and pods that they spare would be evicted.
        let crd = open.client.get_json(&Crd::query(), &kinds::drains().crd_name()).await.map_err(failed)?;
        let rules = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/rules";
        if crd.is_none_or(|crd| crd.pointer(rules).is_none()) {
            let message =
                "MachineDrainRules apply, and the decant in the node's cluster is too old for them; upgrade it";
            return Err(Wait::new(Reason::InvalidRules, message));
        }
    }
    retrying(async || request.enforce(&open.drains).await).await.map_err(failed)
}

/// Without the rights, Surge would hold every Deployment's pod for minutes. The blocker then says how to grant them.
pub(super) async fn may_surge(open: &NodeCluster) -> bool {
    open.is_engine_here
        || matches!(open.client.get::<Metadata>(&kinds::role_bindings(), names::SURGE_ROLE).await, Ok(Some(_)))
}

/// Returns the objection, if the deletion would destroy local volumes that are protected.
pub(super) async fn check_local_volumes(
    open: &NodeCluster,
    machine: &ForeignMachine,
    node: &Node,
) -> Result<Result<(), Wait>> {
    let asked = DataLoss::by_annotation(machine.meta.annotations.get(names::ALLOW_DATA_LOSS), DataLoss::AllowedIfDead);
    let cluster = Cluster::new(&open.client, &open.namespace);
    Ok(cluster.data_objection(node, asked).await?.map_or(Ok(()), Err))
}

/// If the host may be deleted, returns the pods left on the node that may hold up Cluster API's wait for volumes.
pub(super) async fn check_safety(
    open: &NodeCluster,
    system: MachineSystem,
    node: &Node,
    drain: &NodeDrain,
) -> Result<Result<Vec<String>, Wait>> {
    // Its stores are not followed, so none may outlive this check.
    let cluster =
        Cluster::load(&open.client, &open.namespace, Loads { drains: Load::Required, ..Loads::default() }).await?;
    let pods = match cluster.check_safety_and_pods(node, Intent::End(Some(drain))).await? {
        // A dead host must stay removable.
        (Safety::Safe | Safety::Unconfirmed, pods) => pods,
        (Safety::NotSafe(Hazard::LatePods(wait) | Hazard::ControlPlane(wait)), _) => return Ok(Err(wait)),
        (Safety::NotSafe(_), _) => {
            return Ok(Err(Wait::new(Reason::Draining, "the node or its cordon has just changed")));
        }
    };
    let mut with_volumes = pods;
    with_volumes
        .retain(|pod| system == MachineSystem::ClusterApi && !pod.is_finished() && pod.claims().next().is_some());
    let is_skipped_by_decant_alone = |pod: &&Arc<Pod>| {
        let treatment = cluster.snapshot(node, std::slice::from_ref(pod)).treatment(pod);
        treatment.action == PodAction::Stay(StayReason::Skipped)
            && !matches!(treatment.source, ActionSource::DrainRule(..))
            && pod.meta.labels.get("cluster.x-k8s.io/drain") != Some("skip")
    };
    Ok(Ok(with_volumes.iter().filter(is_skipped_by_decant_alone).map(|pod| pod.reference().to_string()).collect()))
}
