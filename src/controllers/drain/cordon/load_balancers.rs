//! Adds the label that excludes an empty node from load balancers. This is the last step before a drain is reported as
//! `Drained`, so it also serves as the final check that the Node has not changed since its pods were listed.
//!
//! The label is one of decant's marks, which are the changes to a Node that decant lists in the annotation
//! `decant.dev/added` in order to undo them later. The admitted drains are those that have been allowed to start.

use decant_core::Result;
use decant_rules::model::{Mark, Node};

use super::{
    backoff::MarkBackoff,
    write::{Marked, mark_with_backoff},
};
use crate::{cluster::Cluster, controllers::drain::sorted_drains::SortedDrains};

/// Whether the API server shows the Node as the reconcile saw it: cordoned without interruption, and with the same
/// readiness.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRead {
    Unchanged,
    Changed,
}

/// Adds the label, and returns whether the Node is otherwise unchanged. The patch carries a resourceVersion, so its
/// success proves as much as a read from the API server. If no patch is written, the Node is read instead.
pub async fn leave_load_balancers(
    cluster: &Cluster,
    node: &Node,
    drains: &SortedDrains,
    backoff: &mut MarkBackoff,
) -> Result<NodeRead> {
    let cordoned_since = |node: &Node| {
        drains.admitted_drains.iter().map(|drain| node.cordoned_since(drain.spec.cordon)).collect::<Vec<_>>()
    };
    let unchanged = || {
        let latest = cluster.nodes.latest(node);
        latest.filter(|latest| cordoned_since(latest) == cordoned_since(node) && latest.readiness() == node.readiness())
    };
    // Another work queue writes the Node's conditions, which can make this patch conflict. Retrying here saves a new
    // reconcile, which would have to list the pods again.
    for tries_left in (0..3).rev() {
        let Some(node) = unchanged() else { break };
        let mut wanted = drains.wanted_marks(&node);
        wanted.present.insert(Mark::LoadBalancerLabel);
        match mark_with_backoff(cluster, &node, wanted, &drains.admitted_drains, backoff).await {
            Err(error) if error.is_stale() && tries_left > 0 => continue,
            Err(error) => return Err(error),
            Ok(Marked::Written) => {}
            // `refresh` updates the cache, where the last call of `unchanged` finds the result.
            Ok(Marked::Unchanged | Marked::Refused) => drop(cluster.nodes.refresh(node.name()).await?),
        }
        break;
    }
    Ok(if unchanged().is_some() { NodeRead::Unchanged } else { NodeRead::Changed })
}
