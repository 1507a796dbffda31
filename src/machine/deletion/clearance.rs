//! The last look, on fresh reads, before a host is ended.

use super::stages::Obstacle;
use crate::{
    api::{Machine, NodeDrain, Purpose, Reason, Target, names},
    cluster::{Caches, Custom, Result, objects::Node},
    machine::link::Link,
    request::recheck::{self, Occupancy},
};

/// What stands in the way, if anything does. The Node and the NodeDrain land in the caches, where the stages see
/// whether they have come undone.
pub async fn obstacle(
    caches: &Caches,
    machine: &Machine,
    link: &Link,
    drain: Option<&NodeDrain>,
) -> Result<Option<Obstacle>> {
    caches.check_current()?;
    let Some(node) = link.node() else { return Ok(None) };
    let is_excluded = machine.is_annotated(names::EXCLUDE_DRAINING);
    let occupancy = match drain.filter(|drain| drain.spec.target == Target::Drained && !is_excluded) {
        Some(drain) => recheck::occupancy(caches, drain).await?,
        None => caches.nodes.refresh(node.name()).await.map(|_| Occupancy::Empty)?,
    };
    let Some(node) = caches.nodes.get(node.name()).filter(|fresh| fresh.meta.uid == node.meta.uid) else {
        return Ok(None);
    };
    match occupancy {
        Occupancy::Empty | Occupancy::Unconfirmed => in_the_control_plane(caches, &node).await,
        Occupancy::Occupied(wait) => Ok(Some(wait.into())),
        Occupancy::Open | Occupancy::Over => {
            Ok(Some(Obstacle(Reason::DrainError, "the cordon was lifted; waiting for it to be put back".to_owned())))
        }
    }
}

/// Hooks can take hours, in which the rest of the control plane may have changed.
async fn in_the_control_plane(caches: &Caches, node: &Node) -> Result<Option<Obstacle>> {
    if !node.is_control_plane() {
        return Ok(None);
    }
    let lock = caches.lock.refresh(names::CONTROL_PLANE_LEASE).await?;
    let holder = lock.as_ref().and_then(|lock| lock.holder());
    Ok(recheck::control_plane(caches, node, Purpose::Removal, holder).await?.map(Obstacle::from))
}
