//! The last check, on fresh reads, before a host is ended.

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

/// What stands in the way, if anything does. The Node and the NodeDrain are updated in the stores, so the stages then see
/// whether either is gone.
pub async fn obstacle(
    stores: &MachineStores,
    machine: &Machine,
    link: &Link,
    drain: Option<&NodeDrain>,
) -> Result<Option<Wait>> {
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
    let drain = drain.filter(|drain| drain.spec.target == Target::Drained && !is_excluded);
    if drain.is_none() {
        local_volumes::warn(stores, machine, node).await;
    }
    Ok(match stores.cluster.check_safety(node, Intent::End(drain)).await? {
        // A dead host must stay removable. The wait for its volumes guards what its pods may still be writing.
        Safety::Safe | Safety::Unconfirmed | Safety::NotSafe(Hazard::NodeGone) => None,
        Safety::NotSafe(Hazard::LatePods(wait) | Hazard::ControlPlane(wait) | Hazard::VolumesAttached(wait)) => {
            Some(wait)
        }
        Safety::NotSafe(Hazard::Uncordoned | Hazard::CordonWasLifted | Hazard::Released) => {
            Some(Wait::new(Reason::DrainError, "the cordon was lifted; waiting for it to be put back"))
        }
    })
}
