//! Objects of kinds that are only known at run time.

use http::Request;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::api::{DeleteParams, Preconditions};

use super::{Cached, Cluster, Error, Query, Result, objects::Metadata};

pub struct Discovered {
    pub query: Query,
    /// As RBAC rules name it.
    pub resource: String,
    pub namespaced: bool,
}

impl Cluster {
    /// `None` if the cluster serves no such kind.
    pub async fn discover(&self, group: &str, kind: &str) -> Result<Option<Discovered>> {
        let get =
            |path: &str| Request::get(path).body(Vec::new()).map_err(|error| Error::BadRequest(error.to_string()));
        let apis = if group.is_empty() {
            vec!["/api/v1".to_owned()]
        } else {
            let group: APIGroup = match self.fetch(get(&format!("/apis/{group}"))?).await {
                Err(error) if error.code() == Some(404) => return Ok(None),
                other => other?,
            };
            let versions = group.preferred_version.into_iter().chain(group.versions);
            versions.map(|version| format!("/apis/{}", version.group_version)).collect()
        };
        for api in apis {
            let served: APIResourceList = self.fetch(get(&api)?).await?;
            if let Some(found) =
                served.resources.into_iter().find(|found| found.kind == kind && !found.name.contains('/'))
            {
                let query = Query::discovered(api, found.name.clone());
                return Ok(Some(Discovered { query, resource: found.name, namespaced: found.namespaced }));
            }
        }
        Ok(None)
    }

    /// Deletes the object with this UID, as `kubectl delete` would: its finalizers may still need its dependents.
    pub async fn delete_infrastructure(&self, query: &Query, object: &Metadata) -> Result<()> {
        self.send(deletion(query, object, DeleteParams::background())?).await.map(drop)
    }

    /// Asks whether that deletion would be allowed.
    pub async fn rehearse_deletion(&self, query: &Query, object: &Metadata) -> Result<()> {
        self.send(deletion(query, object, DeleteParams::background().dry_run())?).await.map(drop)
    }
}

fn deletion(query: &Query, object: &Metadata, params: DeleteParams) -> Result<Request<Vec<u8>>> {
    let preconditions = Preconditions { uid: Some(object.identity().uid.to_owned()), resource_version: None };
    Ok(query.requests("").delete(&object.meta.name, &params.preconditions(preconditions))?)
}
