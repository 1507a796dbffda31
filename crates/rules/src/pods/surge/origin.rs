//! Which ReplicaSet a pod belongs to, and the patches that take it from there and give it back.

use decant_api::{Uid, names};
use decant_core::Owner;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::model::Pod;

/// What a surged pod remembers, in the annotation [`names::SURGED`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SurgeOrigin {
    pub pod_template_hash: String,
    pub replica_set: NameAndUid,
    pub deployment: NameAndUid,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NameAndUid {
    pub name: String,
    pub uid: Uid,
}

impl NameAndUid {
    fn owner(&self, kind: &str, controller: Option<bool>) -> Owner {
        let (name, uid) = (self.name.clone(), self.uid.clone());
        Owner { api_version: "apps/v1".into(), kind: kind.into(), name, uid, controller, block_owner_deletion: None }
    }
}

impl SurgeOrigin {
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
    pod.meta.controller().map(|owner| owner.uid.clone()).or_else(|| Some(SurgeOrigin::of(pod)?.replica_set.uid))
}
