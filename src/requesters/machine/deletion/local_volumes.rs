//! The volumes that a Machine's deletion would destroy. Admission looks at them too, but a node that is excluded from
//! draining is never admitted, and a policy may have changed or a volume may have come since.

use crate::{
    api::{Machine, names},
    model::Node,
    requesters::machine::stores::MachineStores,
    rules::{data_protection::DataLoss, policy::Wait, volumes},
    runtime::{Custom, Result},
};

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
