//! Writing a rollout's marks on a Node. Each write goes by the store's latest version, since an earlier one may have
//! changed it.

use decant_api::names;
use decant_core::Result;
use decant_rules::model::Node;
use decant_runtime::{Store, clock};
use serde_json::{Value, json};

use super::{
    marks,
    protection::{self, Protection},
};

pub(super) async fn annotate(nodes: &Store<Node>, node: &Node, annotations: Value) -> Result<()> {
    let Some(node) = nodes.latest(node) else { return Ok(()) };
    nodes.patch(&node, json!({"metadata": {"annotations": annotations}})).await
}

/// With no `rollout`, it removes the condition.
pub(super) async fn set_condition(nodes: &Store<Node>, node: &Node, rollout: Option<&str>) -> Result<()> {
    let Some(node) = nodes.latest(node) else { return Ok(()) };
    nodes.patch_status(&node, json!({"conditions": [marks::condition(rollout, clock::now())]})).await
}

pub(super) async fn protect(nodes: &Store<Node>, node: &Node, rollout: &str, wanted: Protection) -> Result<()> {
    let Some(node) = nodes.latest(node) else { return Ok(()) };
    match protection::patch(&node, rollout, wanted) {
        Some(patch) => nodes.patch(&node, patch).await,
        None => Ok(()),
    }
}

/// Takes off the marks of the rollouts for whose names `is_gone` holds.
pub async fn remove(nodes: &Store<Node>, node: &Node, is_gone: impl Fn(&str) -> bool) -> Result<()> {
    let Some(node) = nodes.latest(node) else { return Ok(()) };
    let mut annotations = if marks::asked_by(&node).is_some_and(&is_gone) { marks::without_work() } else { json!({}) };
    for (key, _) in node.meta.annotations.iter() {
        if key.strip_prefix(names::ROLLOUT_RESULT).is_some_and(&is_gone) {
            annotations[key] = Value::Null;
        }
    }
    if annotations != json!({}) {
        annotate(nodes, &node, annotations).await?;
    }
    if let Some(owner) = protection::owner(&node).filter(|owner| is_gone(owner)) {
        protect(nodes, &node, owner, Protection::None).await?;
    }
    if marks::has_own_condition(&node) { set_condition(nodes, &node, None).await } else { Ok(()) }
}
