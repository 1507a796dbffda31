//! The final check of a Machine's deletion, made just before decant deletes the infrastructure or the Node. Those steps
//! cannot be undone, so this check reads from the API server and does not rely only on the stores, which are caches
//! that may lag.
//!
//! The check confirms that no protected local volume would be lost, that a drained node is still cordoned and has no
//! pod left to evict, and that the control plane can spare the node. A `Hazard` is a reason why the node is not safe to
//! remove, and `Intent::End` asks about a removal, as opposed to a reboot. Local volumes keep their data on the host.
//! They are protected, so that a removal waits, unless the `decant.dev/allow-data-loss` annotation or a DrainPolicy
//! allows their loss.

use decant_api::{Machine, NodeDrain, Reason, Target, names};
use decant_core::{Custom, Result};
use decant_rules::{
    policy::Wait,
    safety::{Hazard, Safety},
};

use super::local_volumes;
use crate::{
    cluster::Intent,
    controllers::machine::{link::Link, stores::MachineStores},
};

/// Returns why the deletion has to wait, or `None` if it may go on. The reads also update the Node and the NodeDrain in
/// the stores, so the next decision sees whether either object is gone. For a node that is not drained, this also
/// records a warning Event about the local volumes that will be lost.
pub async fn obstacle(
    stores: &MachineStores,
    machine: &Machine,
    link: &Link,
    drain: Option<&NodeDrain>,
) -> Result<Option<Wait>> {
    // The check fails while any watch is failing, because a store may then be out of date.
    stores.cluster.stores().check_current().and(stores.own().check_current())?;
    // With neither a Node nor infrastructure, there is nothing left for the deletion to destroy.
    let ends_something = link.node().is_some() || machine.spec.infrastructure_ref.is_some();
    if let Some(node) = local_volumes::node_at_stake(machine, link).filter(|_| ends_something)
        && let Some(wait) = local_volumes::obstacle(stores, machine, &node).await?
    {
        return Ok(Some(wait));
    }
    let Some(node) = link.node() else { return Ok(None) };
    let is_excluded = machine.is_annotated(names::EXCLUDE_DRAINING);
    // `None` tells `check_safety` that the pods are meant to stay, so that it checks neither them nor the cordon.
    let drain = drain.filter(|drain| drain.spec.target == Target::Drained && !is_excluded);
    if drain.is_none() {
        local_volumes::warn(stores, machine, node).await;
    }
    Ok(match stores.cluster.check_safety(node, Intent::End(drain)).await? {
        // An unreachable node (`Unconfirmed`) passes, because it must be possible to remove a dead host. The earlier
        // wait for volumes to detach protects the data that the node's pods may still be writing.
        Safety::Safe | Safety::Unconfirmed | Safety::NotSafe(Hazard::NodeGone) => None,
        Safety::NotSafe(Hazard::LatePods(wait) | Hazard::ControlPlane(wait) | Hazard::VolumesAttached(wait)) => {
            Some(wait)
        }
        Safety::NotSafe(Hazard::Uncordoned | Hazard::CordonWasLifted | Hazard::Released) => {
            Some(Wait::new(Reason::DrainError, "the node was uncordoned; waiting for decant to cordon it again"))
        }
    })
}
