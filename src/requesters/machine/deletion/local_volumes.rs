//! The volumes that a Machine's deletion would strand. Admission looks at them too, but a node that is excluded from
//! draining is never admitted, and a policy or a volume may have come since.

use crate::{
    api::{Machine, Reason, names},
    model::Node,
    requesters::machine::stores::MachineStores,
    rules::{
        checks::{Check, CheckResult, about_volumes, allows_data_loss},
        policy::Wait,
        volumes::{self, LocalVolume},
    },
    runtime::{Custom, Result},
};

/// It reads nothing unless a policy protects the node's volumes.
pub async fn obstacle(stores: &MachineStores, machine: &Machine, node: &Node) -> Result<Option<Wait>> {
    let annotations = [machine.annotation(names::ALLOW_DATA_LOSS), node.meta.annotations.get(names::ALLOW_DATA_LOSS)];
    if annotations.into_iter().any(allows_data_loss) {
        return Ok(None);
    }
    let policies = stores.cluster.policy_snapshot();
    policies.why_unknown(node).map_or(Ok(()), Err)?;
    let Some(policy) = policies.selecting(node).find(|policy| policy.spec.protect_local_volumes) else {
        return Ok(None);
    };
    let seen = about_volumes(node.name(), &lost_with(stores, node).await?);
    let message = seen.and_then(|seen| Check::LocalVolumes.objection(policy, &CheckResult::Failed(seen)));
    Ok(message.map(|message| Wait::new(Reason::LocalVolumes, message)))
}

/// For a Machine with no NodeDrain, of which the engine would have warned.
pub async fn warn(stores: &MachineStores, machine: &Machine, node: &Node) {
    if let Some(event) = volumes::warning(&machine.id(), lost_with(stores, node).await.as_deref()) {
        stores.cluster.events.on(node, &event);
    }
}

async fn lost_with(stores: &MachineStores, node: &Node) -> Result<Vec<LocalVolume>> {
    Ok(stores.cluster.volumes_lost_with(node, &stores.cluster.read_volumes().await?))
}
