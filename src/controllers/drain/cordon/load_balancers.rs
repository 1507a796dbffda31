//! Taking an empty node out of its load balancers, which is the last step before `Drained`.

use decant_core::Result;
use decant_rules::model::{Mark, Node};

use super::{
    backoff::MarkBackoff,
    write::{Marked, mark_with_backoff},
};
use crate::{cluster::Cluster, controllers::drain::sorted_drains::SortedDrains};

/// Whether a fresh read shows a Node as the drain saw it: cordoned without a break, and as ready.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeRead {
    Unchanged,
    Changed,
}

/// The patch carries a resourceVersion, so it stands for a fresh read.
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
    // The Node's conditions are written on the side, and a conflict with that need not cost another list of pods.
    for tries_left in (0..3).rev() {
        let Some(node) = unchanged() else { break };
        let mut wanted = drains.wanted_marks(&node);
        wanted.present.insert(Mark::LoadBalancerLabel);
        match mark_with_backoff(cluster, &node, wanted, &drains.admitted_drains, backoff).await {
            Err(error) if error.is_stale() && tries_left > 0 => continue,
            Err(error) => return Err(error),
            Ok(Marked::Written) => {}
            Ok(Marked::Unchanged | Marked::Refused) => drop(cluster.nodes.refresh(node.name()).await?),
        }
        break;
    }
    Ok(if unchanged().is_some() { NodeRead::Unchanged } else { NodeRead::Changed })
}
