//! The stores that only Machines need.

use std::sync::Arc;

use crate::{
    api::Machine,
    cluster::Cluster,
    model::{Attachment, kinds},
    runtime::{Crd, Metadata, ObjectRef, QueueHandle, Result, SharedRead, Store, StoreGroup},
};

/// Has a Machine reconciled.
pub type MachineQueue = QueueHandle<ObjectRef<Machine>>;

pub struct MachineStores {
    pub cluster: Arc<Cluster>,
    pub machines: Store<Machine>,
    pub attachments: Store<Attachment>,
    /// The Machine's CustomResourceDefinition, whose deletion must end no host.
    pub crd: Store<Metadata>,
    crd_read: SharedRead<Result<Crd>>,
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
            crd_read: SharedRead::default(),
        }
    }

    /// A fresh read. Machines share it, since a schema this large is costly for the API server to decode.
    pub async fn read_crd(&self) -> Result<Crd> {
        self.crd_read.get(self.cluster.client.crd(&kinds::machines())).await
    }

    /// Those that are not the cluster's.
    pub fn own(&self) -> StoreGroup<'_> {
        StoreGroup(vec![&self.machines, &self.attachments, &self.crd])
    }
}
