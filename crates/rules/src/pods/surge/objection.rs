//! Finds the pods that must not be surged.
//!
//! A surge removes a pod's `pod-template-hash` label and runs a replacement beside the pod. It is ruled out if the two
//! pods must not or cannot run at once, if a selector depends on that label, or if the replacement would start on the
//! same node.

use std::sync::Arc;

use decant_api::names;

use crate::model::{Claim, Pod, PodDisruptionBudget, Service, Workload};

/// Returns why the pod must be evicted in the ordinary way, as text that follows "since", or `None` if it can be
/// surged.
pub fn objection(
    pod: &Pod,
    deployment: &Workload,
    budgets: &[Arc<PodDisruptionBudget>],
    services: &[Arc<Service>],
    claims: &[Claim],
) -> Option<String> {
    const HASH: &str = names::POD_TEMPLATE_HASH;
    let setting =
        deployment.forbids_surge().map(|setting| format!("Deployment {} has {setting}", deployment.meta.name));
    let claim = claims.iter().find(|claim| !claim.is_shareable());
    let budget =
        budgets.iter().find(|budget| budget.spec.selector.as_ref().is_some_and(|selector| selector.mentions(HASH)));
    let service = services
        .iter()
        .find(|service| service.spec.selector.has(HASH) && pod.meta.labels.includes(&service.spec.selector));
    setting
        .or(claim.map(|claim| format!("the pod's claim {} is ReadWriteOnce", claim.meta.name)))
        .or(budget.map(|budget| format!("PodDisruptionBudget {} selects on {HASH}", budget.meta.name)))
        .or(service.map(|service| format!("Service {} selects on {HASH}", service.meta.name)))
        .or(pod.names_its_node().then(|| "the pod's template names the node".to_owned()))
}
