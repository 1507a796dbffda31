//! Surge: starting a Deployment pod's replacement before evicting it.
//!
//! Taking off the pod's `pod-template-hash` label makes its ReplicaSet let go of it and make another, while the pod
//! goes on serving and counting in its budget. The Deployment is never edited, so nothing fights an autoscaler.

mod steps;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::steps::{Chore, Eviction, Failure, Family, NOT_ENOUGH, NOT_READY, Situation, Step, cannot_create, step};
use crate::{
    api::{Uid, names},
    cluster::objects::{Budget, Claim, Owner, Pod, Service, Workload},
};

/// What a surged pod remembers, in the annotation [`names::SURGED`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    pub pod_template_hash: String,
    pub replica_set: Reference,
    pub deployment: Reference,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub uid: Uid,
}

impl Reference {
    fn owner(&self, kind: &str, controller: Option<bool>) -> Owner {
        let (name, uid) = (self.name.clone(), self.uid.clone());
        Owner { api_version: "apps/v1".into(), kind: kind.into(), name, uid, controller, block_owner_deletion: None }
    }
}

impl Origin {
    /// `None` unless the pod is surged. One whose label someone has put back is not.
    pub fn of(pod: &Pod) -> Option<Self> {
        serde_json::from_str(pod.meta.annotations.get(names::SURGED)?)
            .ok()
            .filter(|_| !pod.meta.labels.has(names::POD_TEMPLATE_HASH))
    }

    /// The patch that surges the pod. The Deployment becomes an owner, so that the pod cannot outlive it.
    pub fn detach(&self, pod: &Pod) -> Value {
        let mut owners = pod.meta.owner_references.clone();
        owners.retain(|owner| owner.uid != self.deployment.uid);
        owners.push(self.deployment.owner("Deployment", None));
        let record = json!(self).to_string();
        json!({"metadata": {"labels": {names::POD_TEMPLATE_HASH: null}, "annotations": {names::SURGED: record}, "ownerReferences": owners}})
    }

    /// The patch that gives the pod back. It names the ReplicaSet itself, so that the pod is never without an owner.
    pub fn restore(&self, pod: &Pod) -> Value {
        let mut owners = pod.meta.owner_references.clone();
        owners.retain(|owner| owner.uid != self.deployment.uid);
        if pod.meta.controller().is_none() {
            owners.push(self.replica_set.owner("ReplicaSet", Some(true)));
        }
        let hash = &self.pod_template_hash;
        json!({"metadata": {"labels": {names::POD_TEMPLATE_HASH: hash}, "annotations": {names::SURGED: null}, "ownerReferences": owners}})
    }
}

/// Its ReplicaSet, if it looks like a Deployment's pod.
pub fn replica_set(pod: &Pod) -> Option<&Owner> {
    pod.meta.controller().filter(|owner| owner.is_apps("ReplicaSet") && pod.meta.labels.has(names::POD_TEMPLATE_HASH))
}

/// The UID of what replaces the pod: its controller, or the ReplicaSet that Surge took it from.
pub fn controller(pod: &Pod) -> Option<Uid> {
    pod.meta.controller().map(|owner| owner.uid.clone()).or_else(|| Some(Origin::of(pod)?.replica_set.uid))
}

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

#[cfg(test)]
mod tests;
