//! Which pods must not be surged.

use std::sync::Arc;

use decant_api::names;

use crate::model::{Budget, Claim, Pod, Service, Workload};

/// Why the pod must be evicted in the ordinary way, if it must.
pub fn objection(
    pod: &Pod,
    deployment: &Workload,
    budgets: &[Arc<Budget>],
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
        .or(claim.map(|claim| format!("its claim {} is ReadWriteOnce", claim.meta.name)))
        .or(budget.map(|budget| format!("budget {} selects on {HASH}", budget.meta.name)))
        .or(service.map(|service| format!("Service {} selects on {HASH}", service.meta.name)))
        .or(pod.names_its_node().then(|| "its template names the node".to_owned()))
}
