//! Dropping every rollout, with or without a controller. Work that is under way is left to end by itself.

use crate::{
    api::NodeRollout,
    cli::{connection::Connection, failure::Outcome, output},
    cluster::Load,
    model::kinds,
    requesters::rollout::node_marks,
    runtime::{Custom, Store, retrying},
};

pub async fn forget(connection: &Connection) -> Outcome {
    // A role from before there were rollouts cannot have made any.
    let store: Store<NodeRollout> = match Load::IfInstalled.store(&connection.client, kinds::rollouts()).await {
        Err(error) if error.is_missing_right() => return Ok(()),
        loaded => loaded?,
    };
    for rollout in &store.all() {
        store.delete(rollout).await?;
        retrying(async || match store.latest(rollout).filter(|rollout| rollout.has_finalizer()) {
            Some(rollout) => store.remove_finalizer(&rollout).await,
            None => Ok(()),
        })
        .await?;
        output::line(&format!("NodeRollout {}: forgotten", rollout.name()))?;
    }
    // Also when there was none: an earlier run may have been cut off here.
    let nodes = Store::new(&connection.client, kinds::nodes());
    for node in nodes.relist().await? {
        retrying(async || node_marks::remove(&nodes, &node, |_| true).await).await?;
    }
    Ok(())
}
