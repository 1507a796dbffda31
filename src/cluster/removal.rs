//! Evicting or deleting a pod.

use kube::api::{DeleteParams, PostParams, Preconditions};
use serde_json::json;

use super::{Cached, Cluster, Identity, Query, Result, objects::Pod};

/// How a pod is made to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Evict,
    /// Bypasses disruption budgets.
    Delete,
}

impl Cluster {
    /// Evicts or deletes the pod with this UID. `grace` is in seconds; `None` is the pod's own.
    pub async fn remove_pod(&self, pod: &Pod, removal: Removal, grace: Option<i64>) -> Result<()> {
        let Identity { namespace, name, uid, .. } = pod.identity();
        let options = DeleteParams {
            grace_period_seconds: grace.and_then(|grace| grace.try_into().ok()),
            preconditions: Some(Preconditions { uid: Some(uid.to_owned()), resource_version: None }),
            ..DeleteParams::default()
        };
        let requests = Query::PODS.requests(namespace);
        let request = match removal {
            Removal::Delete => requests.delete(name, &options)?,
            Removal::Evict => {
                let eviction = json!({
                    "apiVersion": "policy/v1",
                    "kind": "Eviction",
                    "metadata": {"name": name, "namespace": namespace},
                    "deleteOptions": options,
                });
                requests.create_subresource("eviction", name, &PostParams::default(), serde_json::to_vec(&eviction)?)?
            }
        };
        self.send(request).await.map(drop)
    }
}
