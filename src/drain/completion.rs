//! The checks between a node looking empty and its drains being reported as finished.

use std::{collections::HashSet, sync::Arc};

use super::{
    contests::Contests,
    marking::{self, Marked},
    roster::Roster,
};
use crate::{
    api::{Purpose, Time},
    cluster::{
        Caches, Result,
        objects::{CORDON_SETTLES, Mark, Node, index},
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
pub async fn leave_load_balancers(
    caches: &Caches,
    node: &Node,
    roster: &Roster,
    contests: &mut Contests,
) -> Result<bool> {
    let unchanged = || {
        caches.nodes.get(node.name()).filter(|now| {
            now.meta.uid == node.meta.uid
                && cordoned_since(now, roster) == cordoned_since(node, roster)
                && now.readiness() == node.readiness()
        })
    };
    // The Node's conditions are written on the side, and losing a race with that need not cost another list of pods.
    for tries_left in (0..3).rev() {
        let Some(node) = unchanged() else { break };
        let mut wanted = roster.wanted_meanwhile(&node);
        wanted.present.insert(Mark::LoadBalancerLabel);
        match marking::mark_with_backoff(caches, &node, wanted, &roster.holders, contests).await {
            Err(error) if error.is_stale() && tries_left > 0 => continue,
            Err(error) => return Err(error),
            Ok(Marked::Written) => {}
            Ok(Marked::Unchanged | Marked::Refused) => drop(caches.nodes.refresh(node.name()).await?),
        }
        break;
    }
    Ok(unchanged().is_some())
}
