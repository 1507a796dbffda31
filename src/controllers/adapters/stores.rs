//! The stores of Cluster API's or OpenShift's objects in the management cluster, which is the cluster that has the
//! Machines. A store is a local copy of some objects that a watch keeps up to date.

use std::sync::Arc;

use decant_api::{NodeDrain, Uid, index, names};
use decant_core::{Custom, Metadata, ObjectRef, Query, Result};
use decant_rules::model::{ForeignMachine, MachineDrainRule, MachineSystem, WorkloadCluster, kinds};
use decant_runtime::{Client, Recorder, Store, StoreGroup};

use super::{deletion_order::DeletionOrder, requests::ForeignDeletion, turn::Surroundings};
use crate::controllers::requesters::requester::Requester;

pub struct ManagementStores {
    pub client: Client,
    pub events: Recorder,
    pub system: MachineSystem,
    pub machines: Store<ForeignMachine>,
    pub namespaces: Store<Metadata>,
    /// This store and `rules` are empty for OpenShift, which has neither kind.
    pub clusters: Store<WorkloadCluster>,
    pub rules: Store<MachineDrainRule>,
}

impl ManagementStores {
    /// Returns empty stores for the newest API version of the system that the cluster serves, or `None` if the system
    /// is not installed.
    pub async fn discover(client: &Client, system: MachineSystem) -> Result<Option<Self>> {
        let versions: &[_] = if system == MachineSystem::ClusterApi { &["v1beta2", "v1beta1"] } else { &["v1beta1"] };
        for version in versions {
            match client.discover_version(&format!("{}/{version}", system.group()), "Machine").await {
                Ok(Some(_)) => return Ok(Some(Self::new(client, system, version))),
                Err(error) if error.code() != Some(404) => return Err(error),
                // The cluster does not serve Machines in this version, so the next version is tried.
                _ => {}
            }
        }
        Ok(None)
    }

    fn new(client: &Client, system: MachineSystem, version: &str) -> Self {
        let query = |kind, plural| Query::custom(system.group(), version, kind, plural);
        let stores = Self {
            client: client.clone(),
            events: Recorder::new(client),
            system,
            machines: Store::new(client, query("Machine", "machines")),
            namespaces: Store::new(client, kinds::namespaces()),
            clusters: Store::new(client, query("Cluster", "clusters")),
            // This store is optional, because Cluster API has MachineDrainRules only since version 1.9.
            rules: Store::new(client, query("MachineDrainRule", "machinedrainrules")).optional(),
        };
        if system == MachineSystem::Openshift {
            stores.clusters.assume_empty();
            stores.rules.assume_empty();
        }
        stores
    }

    pub fn all(&self) -> StoreGroup<'_> {
        match self.system {
            MachineSystem::ClusterApi => {
                StoreGroup(vec![&self.machines, &self.namespaces, &self.clusters, &self.rules])
            }
            MachineSystem::Openshift => StoreGroup(vec![&self.machines, &self.namespaces]),
        }
    }

    /// Returns the UID of the `kube-system` namespace, which tells this management cluster from every other cluster.
    pub fn cluster_id(&self) -> Uid {
        self.namespaces.get("kube-system").map(|own| own.meta.uid.clone()).unwrap_or_default()
    }

    /// Returns the Machine that `drain` was created for, or `None` if this management cluster did not create the
    /// NodeDrain. Around a `clusterctl move`, a workload cluster has two management clusters, and neither may mistake
    /// the other's NodeDrains for orphans.
    pub fn machine_of(&self, drain: &NodeDrain) -> Option<ObjectRef<ForeignMachine>> {
        let is_own = ForeignDeletion(self.system).owns(drain)
            && drain.annotation(names::MANAGEMENT_CLUSTER) == Some(self.cluster_id().as_str());
        ObjectRef::parse(drain.annotation(names::FOR_MACHINE).filter(|_| is_own)?)
    }

    pub fn cluster(&self, cluster: &ObjectRef<WorkloadCluster>) -> Option<Arc<WorkloadCluster>> {
        self.clusters.get_in(cluster.namespace(), cluster.name())
    }

    /// Returns the Machines of `cluster`. OpenShift has no Cluster objects, so `None` returns all Machines.
    pub fn machines_of(&self, cluster: Option<&ObjectRef<WorkloadCluster>>) -> Vec<Arc<ForeignMachine>> {
        cluster.map_or_else(|| self.machines.all(), |cluster| self.machines.find(index::cluster(&cluster.to_string())))
    }

    pub fn surroundings(&self, machine: &ForeignMachine) -> Surroundings {
        let deletion_order = if machine.is_leaving_a_kubeadm_control_plane() {
            DeletionOrder::of(machine, &self.machines_of(machine.cluster().as_ref()), &self.machines.undecodable())
        } else {
            DeletionOrder::default()
        };
        Surroundings {
            deletion_order,
            cluster: machine.cluster().and_then(|cluster| self.cluster(&cluster)),
            namespace: self.namespaces.get(&machine.meta.namespace),
        }
    }

    /// Calls `on_change` for each Machine that a change in the stores may affect. The future runs until it is dropped.
    pub async fn subscribe(&self, on_change: impl Fn(&ForeignMachine)) {
        let each = |machines: Vec<Arc<ForeignMachine>>| machines.iter().for_each(|machine| on_change(machine));
        let all = || each(self.machines.all());
        let in_namespace = |name: &str| each(self.machines.find(index::namespace(name)));
        let with_its_siblings = |old: Option<&ForeignMachine>, new: Option<&ForeignMachine>| {
            new.or(old).into_iter().for_each(&on_change);
            // The other deleted Machines of a KubeadmControlPlane may be waiting for this Machine, or may now have to
            // wait for it.
            if let Some(changed) = old.into_iter().chain(new).find(|own| own.is_leaving_a_kubeadm_control_plane()) {
                let mut siblings = self.machines_of(changed.cluster().as_ref());
                siblings.retain(|other| other.is_leaving_a_kubeadm_control_plane());
                each(siblings);
            }
        };
        tokio::join!(
            self.machines.subscribe(all, with_its_siblings),
            self.namespaces
                .subscribe(all, |old, new| new.or(old).into_iter().for_each(|own| in_namespace(&own.meta.name))),
            self.rules
                .subscribe(all, |old, new| new.or(old).into_iter().for_each(|rule| in_namespace(&rule.meta.namespace))),
            self.clusters.subscribe(all, |old, new| {
                if let Some(cluster) = new.or(old) {
                    each(self.machines_of(Some(&ObjectRef::within(&cluster.meta.namespace, &cluster.meta.name))));
                }
            }),
        );
    }
}
