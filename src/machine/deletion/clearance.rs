//! The last look, on fresh reads, before the point of no return.

use super::{infrastructure, stages::Obstacle};
use crate::{
    api::{self, Machine, NodeDrain, Reason, Uid},
    cluster::{
        Caches, Custom, Query, Result,
        objects::{Node, Pod, index},
    },
    machine::link::Link,
    request, text,
};

/// What stands in the way or, if nothing does, the UID of the infrastructure object to delete.
pub async fn check(
    caches: &Caches,
    machine: &Machine,
    link: &Link,
    drain: Option<&NodeDrain>,
    infrastructure: &mut infrastructure::Memory,
) -> Result<Result<Option<Uid>, Obstacle>> {
    if let (Some(node), Some(drain)) = (link.node(), drain)
        && let Some(obstacle) = on_the_node(caches, node, drain).await?
    {
        return Ok(Err(obstacle));
    }
    Ok(infrastructure.rehearse(caches, machine).await)
}

async fn on_the_node(caches: &Caches, node: &Node, drain: &NodeDrain) -> Result<Option<Obstacle>> {
    // The Node and the NodeDrain land in the caches, where the stages see whether they have come undone.
    let (pods, fresh, _) = tokio::try_join!(
        caches.cluster.list::<Pod>(Query::pods_on(node.name())),
        caches.nodes.refresh(node.name()),
        caches.drains.refresh(drain.name()),
    )?;
    let Some(node) = fresh.filter(|fresh| fresh.meta.uid == node.meta.uid) else { return Ok(None) };
    // Hooks can take hours, in which the rest of the control plane may have gone.
    if let Some(message) = node.is_needed_as_last_of(&caches.nodes.find(index::control_plane())) {
        return Ok(Some(Obstacle(Reason::LastControlPlane, message)));
    }
    if drain.spec.target == api::Target::Cordoned {
        return Ok(None);
    }
    if !node.has_cordon(drain.spec.cordon) || node.open_until().is_some_and(|open| api::now() < open) {
        return Ok(Some(Obstacle(
            Reason::DrainError,
            "the cordon was lifted; waiting for it to be put back".to_owned(),
        )));
    }
    let late = request::late_pods(caches, &node, drain, pods).await?;
    let message = format!(
        "waiting for {} to go, which the drain did not see; NodeDrain {} has the details",
        text::list(&late, 5),
        drain.name()
    );
    Ok((!late.is_empty()).then_some(Obstacle(Reason::LatePods, message)))
}
