//! The step of `decant forget --all` that deletes every NodeRollout and removes the rollouts' annotations from Nodes.
//! The step works whether or not the controller is running. Work that has already started on a node is left to finish
//! by itself.

use decant_api::NodeRollout;
use decant_core::Custom;
use decant_rules::model::kinds;
use decant_runtime::{Store, retrying};

use super::installed;
use crate::{
    cli::{
        connection::Connection,
        failure::{Failure, Outcome},
        output,
    },
    controllers::rollout::node_marks,
};

/// Deletes every rollout. Fails if any rollout may be left, as when the user may not list rollouts.
pub async fn delete_all(connection: &Connection) -> Outcome {
    let store = Store::<NodeRollout>::new(&connection.client, kinds::rollouts()).optional();
    for rollout in &installed::list(&connection.client, &store).await? {
        store.delete(rollout).await?;
        // The controller would keep decant's finalizer until the nodes in progress have finished, so it is removed
        // here.
        retrying(async || match store.latest(rollout).filter(|rollout| rollout.has_finalizer()) {
            Some(rollout) => store.remove_finalizer(&rollout).await,
            None => Ok(()),
        })
        .await?;
        output::line(&format!("NodeRollout {}: forgotten", rollout.name()))?;
    }
    match store.undecodable().first() {
        Some(rollout) => Err(Failure::NotDone(format!("NodeRollout {} cannot be read; correct it", rollout.name))),
        None => Ok(()),
    }
}

/// Removes the labels, annotations and condition that rollouts have put on Nodes. Call this only once every rollout is
/// gone, because a rollout that has lost its records would work on its nodes again.
pub async fn clean_nodes(connection: &Connection) -> Outcome {
    let nodes = Store::new(&connection.client, kinds::nodes());
    for node in nodes.relist().await? {
        retrying(async || node_marks::remove(&nodes, &node, |_| true).await).await?;
    }
    Ok(())
}
