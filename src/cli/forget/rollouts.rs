//! Dropping every rollout, with or without a controller. Work that is under way is left to end by itself.

use serde_json::json;

use crate::{
    api::{self, NodeRollout, names},
    cli::{connection::Connection, failure::Outcome, output},
    cluster::Load,
    model::{Node, kinds},
    requesters::rollout::marks,
    runtime::{Custom, Result, Store, retrying},
};

pub async fn forget(connection: &Connection) -> Outcome {
    // A role from before there were rollouts cannot have made any.
    let store: Store<NodeRollout> = match Load::IfInstalled.store(&connection.client, kinds::rollouts()).await {
        Err(error) if error.is_missing_right() => return Ok(()),
        loaded => loaded?,
    };
    let rollouts = store.all();
    if rollouts.is_empty() {
        return Ok(());
    }
    for rollout in &rollouts {
        store.delete(rollout).await?;
        retrying(async || match store.latest(rollout).filter(|rollout| rollout.has_finalizer()) {
            Some(rollout) => store.remove_finalizer(&rollout).await,
            None => Ok(()),
        })
        .await?;
        output::line(&format!("NodeRollout {}: forgotten", rollout.name()))?;
    }
    let keys: Vec<_> = rollouts.iter().map(|rollout| marks::result_key(rollout.name())).collect();
    let nodes = Store::new(&connection.client, kinds::nodes());
    nodes.relist().await?;
    for node in nodes.all() {
        retrying(async || unmark(&nodes, &node, &keys).await).await?;
    }
    Ok(())
}

/// `keys` are the annotations in which the rollouts record their results.
async fn unmark(nodes: &Store<Node>, node: &Node, keys: &[String]) -> Result<()> {
    let is_annotated = |node: &Node| {
        keys.iter().any(|key| node.meta.annotations.has(key)) || node.meta.annotations.has(names::WORK_ATTEMPT)
    };
    if let Some(node) = nodes.latest(node).filter(|node| is_annotated(node)) {
        let mut annotations = marks::work_annotations(None);
        for key in keys {
            annotations[key] = json!(null);
        }
        nodes.patch(&node, json!({"metadata": {"annotations": annotations}})).await?;
    }
    match nodes.latest(node).filter(|node| marks::has_own_condition(node)) {
        Some(node) => nodes.patch_status(&node, json!({"conditions": [marks::condition(None, api::now())]})).await,
        None => Ok(()),
    }
}
