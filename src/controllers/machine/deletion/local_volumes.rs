//! The volumes that a Machine's deletion would destroy. Admission looks at them too, but a node that is excluded from
//! draining is never admitted, and a policy may have changed or a volume may have come since.

use std::sync::Arc;

use decant_api::{Machine, names};
use decant_core::{Custom, Result};
use decant_rules::{data_protection::DataLoss, model::Node, policy::Wait, volumes};
use serde_json::json;

use crate::controllers::machine::{link::Link, stores::MachineStores};

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The Node whose volumes are at stake. A host keeps its disks when its Node is deleted, as a cloud controller may do
/// while the host is off, so the Machine's labels then stand in for the Node's.
pub fn node_at_stake(machine: &Machine, link: &Link) -> Option<Arc<Node>> {
    if let Some(node) = link.node() {
        return Some(node.clone());
    }
    let was = machine.status.as_ref()?.node_ref.as_ref().filter(|_| !machine.is_past_undo())?;
    let mut labels = machine.metadata.labels.clone().unwrap_or_default();
    labels.entry(HOSTNAME_LABEL.to_owned()).or_insert_with(|| was.name.clone());
    serde_json::from_value(json!({"metadata": {"name": was.name, "uid": was.uid, "labels": labels}})).ok().map(Arc::new)
}

pub async fn obstacle(stores: &MachineStores, machine: &Machine, node: &Node) -> Result<Option<Wait>> {
    let asked = DataLoss::by_annotation(machine.annotation(names::ALLOW_DATA_LOSS), DataLoss::Refused);
    stores.cluster.data_objection(node, asked).await
}

/// For a Machine with no NodeDrain, of which the engine would have warned.
pub async fn warn(stores: &MachineStores, machine: &Machine, node: &Node) {
    let cluster = &stores.cluster;
    let lost = async { cluster.volumes_lost_with(node, &cluster.read_host_volumes().await?).await };
    if let Some(event) = volumes::warning(&machine.id(), lost.await.as_deref()) {
        cluster.events.on(node, &event);
    }
}
