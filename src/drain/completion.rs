//! The checks between a node looking empty and its drains being reported as finished.

use std::{collections::HashSet, sync::Arc};

use super::{marking, roster::Roster};
use crate::{
    api::{Purpose, Time},
    cluster::{
        Caches, Result,
        objects::{CORDON_SETTLES, Mark, Node, index},
        retrying,
    },
    policy::{ControlPlane, Wait},
};

fn cordoned_since(node: &Node, roster: &Roster) -> Vec<Option<Time>> {
    roster.holders.iter().map(|drain| node.cordoned_since(drain.spec.cordon)).collect()
}

/// From when the scheduler can bind no more pods that it placed before the cordon.
pub fn settles_at(node: &Node, roster: &Roster) -> Option<Time> {
    Some(cordoned_since(node, roster).into_iter().flatten().max()? + CORDON_SETTLES)
}

/// A peer may have failed while the node was draining, and people reboot a node that is reported as drained.
pub async fn control_plane_objection(caches: &Caches, node: &Node, roster: &Roster) -> Result<Option<Wait>> {
    if !node.is_control_plane() {
        return Ok(None);
    }
    let purpose = roster.holders.iter().map(|drain| drain.spec.purpose).min().unwrap_or(Purpose::Maintenance);
    let objection = |members: &[Arc<Node>]| {
        ControlPlane { members, held: &HashSet::new(), holder: None }.final_objection(node, purpose)
    };
    Ok(match objection(&caches.nodes.find(index::control_plane())) {
        None => objection(&caches.cluster.control_plane().await?),
        known => known,
    })
}

/// Takes the empty node out of its load balancers, and returns whether it is still as the drain saw it. The patch
/// carries a resourceVersion, so it stands for a fresh read.
pub async fn leave_load_balancers(caches: &Caches, node: &Node, roster: &Roster) -> Result<bool> {
    let unchanged = || {
        caches.nodes.get(node.name()).filter(|now| {
            now.meta.uid == node.meta.uid
                && cordoned_since(now, roster) == cordoned_since(node, roster)
                && now.readiness() == node.readiness()
        })
    };
    retrying(async || {
        let Some(node) = unchanged() else { return Ok(()) };
        let mut wanted = roster.wanted_meanwhile(&node);
        wanted.present.insert(Mark::LoadBalancerLabel);
        if !marking::mark(caches, &node, &wanted, &roster.holders).await? {
            caches.nodes.refresh(node.name()).await?;
        }
        Ok(())
    })
    .await?;
    Ok(unchanged().is_some())
}
