//! Evaluates gates for the nodes of a plan. A gate is a check in a DrainPolicy that must pass before a drain starts.
//! The command uses the user's own permissions and Prometheus flags, so it reports a gate that it cannot check as
//! unknown.

use std::{collections::HashMap, sync::Arc};

use decant_api::{Gate, GateState};
use decant_core::Custom;
use decant_rules::{gates, model::Node, policy};
use decant_runtime::clock;
use serde::Serialize;

use crate::cluster::{Cluster, GateError, GateNodes};

#[derive(Serialize)]
pub struct GatePlan {
    pub policy: String,
    pub name: String,
    pub state: GateState,
    /// Why the gate is closed, or why its state is unknown.
    pub message: Option<String>,
}

/// Returns the gates of each node, keyed by node name. A policy's gates are left out for a node that has not been Ready
/// for 5 minutes, unless most of the policy's nodes are not Ready, because the controller exempts such a node too.
pub async fn evaluate(cluster: &Cluster, nodes: &[Arc<Node>]) -> HashMap<String, Vec<GatePlan>> {
    let mut by_node = HashMap::<_, Vec<_>>::new();
    for policy in cluster.policies.all() {
        let (count, now) =
            (policy::PolicyCount::new(&policy, &cluster.nodes.all(), Node::is_out_of_service), clock::now());
        let governed: Vec<_> = nodes
            .iter()
            .filter(|node| policy::selects(&policy, node) && !count.may_disregard(node, now))
            .cloned()
            .collect();
        for gate in policy.spec.gates.iter().filter(|_| !governed.is_empty()) {
            for (node, (state, message)) in governed.iter().zip(states(cluster, gate, &governed).await) {
                let plan = GatePlan { policy: policy.name().to_owned(), name: gate.name.clone(), state, message };
                by_node.entry(node.name().to_owned()).or_default().push(plan);
            }
        }
    }
    by_node
}

/// Returns the gate's state for each of `nodes`, in the same order, with the reason if the gate is not open.
async fn states(cluster: &Cluster, gate: &Gate, nodes: &[Arc<Node>]) -> Vec<(GateState, Option<String>)> {
    let objections = match cluster.read_gate(gate).await {
        Ok(reading) if gates::depends_on_the_node(gate) => {
            let mut objections = Vec::new();
            for node in nodes {
                objections.push(cluster.judge_gate(&reading, node, &mut GateNodes::new()).await);
            }
            objections
        }
        Ok(reading) => vec![reading.objection_for_any_node().await; nodes.len()],
        Err(error @ (GateError::Other(_) | GateError::OverTheLimit)) => vec![Some(error.to_string()); nodes.len()],
        // The controller may have the permission or the Prometheus address that this command lacks.
        Err(GateError::MissingRight(error)) => return vec![(GateState::Unknown, Some(error.to_string())); nodes.len()],
        Err(error @ GateError::NoPrometheus) => {
            return vec![(GateState::Unknown, Some(error.to_string())); nodes.len()];
        }
    };
    objections
        .into_iter()
        .map(|seen| (if seen.is_some() { GateState::Closed } else { GateState::Open }, seen))
        .collect()
}
