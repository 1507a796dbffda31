//! Evaluates a NodeRollout's `spec.expect`, a CEL expression that is true of a Node once the node has had its work. The
//! expression may read any field, so it is given the whole Node as JSON, and not the trimmed copy that decant caches.
//! The rollout controller and `decant rollout start` share this code.

use std::sync::Arc;

use decant_core::Result;
use decant_rules::{
    expression::Expression,
    model::{Node, kinds},
};
use decant_runtime::Client;
use serde_json::Value;

use super::decide::EXPECT_VARIABLES;
use crate::cluster::evaluate_off_thread;

/// Returns why `node` does not satisfy the expression `source`, or `None` if it does.
pub async fn unmet(source: String, node: Value) -> Option<String> {
    // `is_late` is a function that tells the evaluation when it has used up its time limit.
    let evaluate = move |is_late| match Expression::compile(&source, EXPECT_VARIABLES) {
        Ok(expression) => expression.objection_to_node(&node, is_late),
        Err(cause) => Some(format!("it {cause}")),
    };
    evaluate_off_thread(evaluate).await
}

/// Why no work could ever make the expression true, if a trial on `node` shows that.
pub async fn flaw(source: String, node: Value) -> Option<String> {
    let evaluate = move |is_late| Expression::compile(&source, EXPECT_VARIABLES).ok()?.flaw(&node, is_late);
    evaluate_off_thread(evaluate).await.map(|flaw| format!("spec.expect cannot be evaluated: {flaw}"))
}

/// Reads one of `nodes` in full from the API server, as input for [`flaw`]. A Ready node is preferred, since its
/// kubelet has filled in the status.
pub async fn sample(client: &Client, nodes: impl Iterator<Item = &Arc<Node>>) -> Result<Option<Value>> {
    match nodes.min_by_key(|node| !node.is_ready()) {
        Some(node) => client.get_json(&kinds::nodes(), node.name()).await,
        None => Ok(None),
    }
}
