//! Checks whether a Machine's deletion would destroy local volumes that are protected.
//!
//! The drain controller makes the same check before it admits a NodeDrain (lets it start), but that is not enough. A
//! node that is excluded from draining never goes through that admission, and a DrainPolicy may have changed or a
//! volume may have been added since the admission.
//!
//! Local volumes keep their data on the host. They are protected, so that a removal waits, unless the
//! `decant.dev/allow-data-loss` annotation or a DrainPolicy allows their loss.

use std::sync::Arc;

use decant_api::{Machine, names};
use decant_core::{Custom, Result};
use decant_rules::{data_protection::DataLoss, model::Node, policy::Wait, volumes};
use serde_json::json;

use crate::controllers::machine::{link::Link, stores::MachineStores};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// Returns the Node whose local volumes the deletion could destroy.
///
/// A host keeps its disks when its Node is deleted, which a cloud controller may do while the host is off. In that case
/// this function builds a stand-in Node from `status.nodeRef` and the Machine's labels, unless the deletion is already
/// past its point of no return.
pub fn node_at_stake(machine: &Machine, link: &Link) -> Option<Arc<Node>> {
    if let Some(node) = link.node() {
        return Some(node.clone());
    }
    let was = machine.status.as_ref()?.node_ref.as_ref().filter(|_| !machine.is_past_undo())?;
    let mut labels = machine.metadata.labels.clone().unwrap_or_default();
    labels.entry(HOSTNAME_LABEL.to_owned()).or_insert_with(|| was.name.clone());
    serde_json::from_value(json!({"metadata": {"name": was.name, "uid": was.uid, "labels": labels}})).ok().map(Arc::new)
}

/// Returns why the deletion has to wait, or `None` if it would destroy no protected volume.
pub async fn obstacle(stores: &MachineStores, machine: &Machine, node: &Node) -> Result<Option<Wait>> {
    let asked = DataLoss::by_annotation(machine.annotation(names::ALLOW_DATA_LOSS), DataLoss::Refused);
    stores.cluster.data_objection(node, asked).await
}

/// Records a warning on the Node about the local volumes that the deletion will destroy. The drain controller gives
/// this warning for a NodeDrain, so this function is for a Machine whose node is not drained.
pub async fn warn(stores: &MachineStores, machine: &Machine, node: &Node) {
    let cluster = &stores.cluster;
    let lost = async { cluster.volumes_lost_with(node, &cluster.read_host_volumes().await?).await };
    if let Some(event) = volumes::warning(&machine.id(), lost.await.as_deref()) {
        cluster.events.on(node, &event);
    }
}
