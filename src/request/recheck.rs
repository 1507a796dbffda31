//! Whether a drained node is still safe to reboot or end, by fresh reads.
//!
//! `Drained=True` is final, so it says how things stood once. Whoever acts on it asks here first.

use std::{collections::HashSet, sync::Arc};

use crate::{
    api::{self, NodeDrain, PodRef, Purpose, Reason},
    cluster::{
        Caches, Custom, Query, Result,
        objects::{Node, Pod},
    },
    pods::{Cutoff, Patience, Subject},
    policy::{ControlPlane, Policies, Wait},
    text,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Occupancy {
    Empty,
    /// Only terminating pods are left, but the node is unreachable.
    Unconfirmed,
    /// Pods have still to go.
    Occupied(Wait),
    /// The cordon was lifted, and is not back for long enough.
    Open,
    /// The Node is gone, or the NodeDrain is.
    Over,
}

/// What is on the node of a finished `drain`. The Node and the NodeDrain land in the caches.
pub async fn occupancy(caches: &Caches, drain: &NodeDrain) -> Result<Occupancy> {
    let (name, started) = (&drain.spec.node_name, api::now());
    // The pods come first: a pod that has just been evicted is then in the status, until its replacement has been seen.
    let pods = caches.cluster.list::<Pod>(Query::pods_on(name)).await?;
    let (node, fresh) = tokio::try_join!(caches.nodes.refresh(name), caches.drains.refresh(drain.name()))?;
    let node = node.filter(|node| Some(&node.meta.uid) == drain.node_uid());
    let (Some(node), Some(drain)) = (node, fresh.filter(|fresh| fresh.id() == drain.id() && !fresh.is_deleting()))
    else {
        return Ok(Occupancy::Over);
    };
    if !node.has_cordon(drain.spec.cordon) || node.open_until().is_some_and(|open| started < open) {
        return Ok(Occupancy::Open);
    }
    let going = that_must_go(caches, &node, &drain, pods).await?;
    let patience = Patience::on(&node, drain.is_forced());
    let running = going.iter().filter(|pod| patience.waits_for(pod, api::now())).map(|pod| pod.reference());
    let mut late: Vec<PodRef> = running.collect();
    if late.is_empty() {
        late.extend(drain.pods_that_may_return().iter().cloned());
    }
    Ok(if !late.is_empty() {
        let message = format!(
            "waiting for {}, which came after the drain; NodeDrain {} has the details",
            text::list(&late, 5),
            drain.name()
        );
        Occupancy::Occupied(Wait { reason: Reason::LatePods, message })
    } else if patience == Patience::OneSecond && !going.is_empty() {
        Occupancy::Unconfirmed
    } else {
        Occupancy::Empty
    })
}

async fn that_must_go(
    caches: &Caches,
    node: &Node,
    drain: &NodeDrain,
    mut pods: Vec<Arc<Pod>>,
) -> Result<Vec<Arc<Pod>>> {
    pods.retain(|pod| !pod.is_finished());
    if !pods.is_empty() {
        caches.policies.relist().await?;
    }
    let policies = Policies::new(caches);
    policies.doubt(node).map_or(Ok(()), Err)?;
    for pod in &pods {
        caches.look_up_context(pod).await?;
    }
    pods.retain(|pod| Subject::new(pod.clone(), node, caches, &policies).must_go(Cutoff::of(drain, node)));
    Ok(pods)
}

/// Why the rest of the control plane cannot spare `node` now. `holder` is the node that the lock names.
pub async fn control_plane(
    caches: &Caches,
    node: &Node,
    purpose: Purpose,
    holder: Option<&str>,
) -> Result<Option<Wait>> {
    if !node.is_control_plane() {
        return Ok(None);
    }
    let members = caches.cluster.control_plane().await?;
    Ok(ControlPlane { members: &members, held: &HashSet::new(), holder }.final_objection(node, purpose))
}
