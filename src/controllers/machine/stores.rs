//! The stores that only the Machine controller needs. A store is a local copy of some objects that a watch keeps up to
//! date. The stores that all controllers share are in [`Cluster`].

use std::sync::Arc;

use decant_api::Machine;
use decant_core::{Crd, Metadata, ObjectRef};
use decant_rules::model::{Attachment, kinds};
use decant_runtime::{QueueHandle, Store, StoreGroup};

use crate::cluster::Cluster;

/// A handle for adding a Machine to the controller's work queue.
pub type MachineQueue = QueueHandle<ObjectRef<Machine>>;

pub struct MachineStores {
    pub cluster: Arc<Cluster>,
    pub machines: Store<Machine>,
    pub attachments: Store<Attachment>,
    /// The CustomResourceDefinition of the Machine kind. Deleting it deletes every Machine, and decant must not remove
    /// any host for that reason.
    pub crd: Store<Metadata>,
}

impl MachineStores {
    pub fn new(cluster: &Arc<Cluster>) -> Self {
        let client = &cluster.client;
        Self {
            cluster: cluster.clone(),
            // The store is optional because decant's Machine kind is not installed on OpenShift, where it would take
            // over the name `machines` in `kubectl delete machines`.
            machines: Store::new(client, kinds::machines()).optional(),
            attachments: Store::new(client, kinds::attachments()),
            crd: Store::new(client, Crd::query().named(&kinds::machines().crd_name())),
        }
    }

    /// Returns the stores that belong to this controller, without the shared stores of [`Cluster`].
    pub fn own(&self) -> StoreGroup<'_> {
        StoreGroup(vec![&self.machines, &self.attachments, &self.crd])
    }
}
