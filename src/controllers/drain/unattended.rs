//! Lets a CLI command release deleted NodeDrains while no controller is running. Releasing a drain undoes its changes
//! to the Node and removes its finalizer. The command runs the drain controller's own reconcile, but calls it in a
//! polling loop instead of from a work queue.

use std::time::Duration;

use decant_api::{Blocker, NodeDrain};
use decant_core::{Custom, ObjectRef, Result};
use decant_runtime::{Next, Queue, Reconciler};

use super::{
    engine::{Caller, Engine},
    sorted_drains::IsRequesterDone,
    state::NodeState,
};
use crate::cluster::{Cluster, DrainLookups, Load, Loads};

const POLL_INTERVAL: Duration = Duration::from_millis(250);

/// The kinds of object that a command has to load into its local caches before it calls [`release_unattended`].
pub const LOADS_FOR_RELEASE: Loads = Loads {
    nodes: Load::IfReadable,
    drains: Load::Required,
    policies: Load::IfReadable,
    budgets: Load::IfReadable,
    daemon_sets: Load::Never,
};

/// Releases the deleted drains of a node, and returns once none of them has decant's finalizer.
///
/// A release may have to wait for a surged pod, which is a pod that decant detached from its ReplicaSet to have the
/// replacement start early. `on_wait` is called before each pause, with what such pods are waiting for.
pub async fn release_unattended(
    cluster: &Cluster,
    node: &str,
    is_requester_done: IsRequesterDone,
    always_uncordons: fn(&NodeDrain) -> bool,
    mut on_wait: impl FnMut(&[Blocker]),
) -> Result<()> {
    // The queues are dropped at once and enqueuing does nothing, because the loop below polls instead.
    let (nodes, workloads) = (Queue::default().handle(), Queue::default().handle());
    let engine = Engine::new(cluster, Caller::Command { always_uncordons }, is_requester_done, nodes, workloads);
    let (key, mut state) = (ObjectRef::new(node), NodeState::default());
    let is_unreleased =
        || cluster.drains.of_node(node).iter().any(|drain| drain.is_deleting() && drain.has_finalizer());
    while is_unreleased() {
        // A command does not watch Nodes, so the Node is read again before each reconcile.
        cluster.nodes.refresh(node).await?;
        if let Some(pods) = &state.pods {
            pods.watch.relist().await?;
        }
        match engine.reconcile(&key, &mut state).await {
            Err(error) if !error.is_stale() => return Err(error),
            Ok(next) if next != Next::Now && is_unreleased() => {
                on_wait(&state.unreported_blockers);
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            // After a conflict, a deleted object or `Next::Now`, the loop goes on without a pause. It ends if the
            // drains have been released.
            _ => {}
        }
    }
    Ok(())
}
