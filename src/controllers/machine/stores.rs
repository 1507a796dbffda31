//! The stores that only Machines need.

use std::sync::Arc;

use decant_api::Machine;
use decant_core::{Crd, Metadata, ObjectRef};
use decant_rules::model::{Attachment, kinds};
use decant_runtime::{QueueHandle, Store, StoreGroup};

use crate::cluster::Cluster;

/// Has a Machine reconciled.
pub type MachineQueue = QueueHandle<ObjectRef<Machine>>;

pub struct MachineStores {
    pub cluster: Arc<Cluster>,
    pub machines: Store<Machine>,
    pub attachments: Store<Attachment>,
    /// The Machine's CustomResourceDefinition, whose deletion must end no host.
    pub crd: Store<Metadata>,
}

impl MachineStores {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        let client = &cluster.client;
        Self {
            cluster: cluster.clone(),
            // On OpenShift, decant's kind would take over the name in `kubectl delete machines`.
            machines: Store::new(client, kinds::machines()).optional(),
            attachments: Store::new(client, kinds::attachments()),
            crd: Store::new(client, Crd::query().named(&kinds::machines().crd_name())),
        }
    }

    /// Those that are not the cluster's.
    pub fn own(&self) -> StoreGroup<'_> {
        StoreGroup(vec![&self.machines, &self.attachments, &self.crd])
    }
}
