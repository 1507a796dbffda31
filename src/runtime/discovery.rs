//! Objects of kinds that are only known at run time.

use http::Request;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::{
    api::{DeleteParams, Preconditions},
    core::{ApiResource, GroupVersionKind},
};

use super::{
    cached::Cached,
    client::Client,
    error::{Error, Result},
    meta::Metadata,
    query::Query,
};

pub struct Discovered {
    pub query: Query,

    pub namespaced: bool,
}

impl Client {
    /// `None` if the cluster serves no such kind.
    pub async fn discover(&self, group: &str, kind: &str) -> Result<Option<Discovered>> {
        let get =
            |path: &str| Request::get(path).body(Vec::new()).map_err(|error| Error::BadRequest(error.to_string()));
        let versions = if group.is_empty() {
            vec![("v1".to_owned(), "/api/v1".to_owned())]
        } else {
            let group: APIGroup = match self.fetch(get(&format!("/apis/{group}"))?).await {
                Err(error) if error.code() == Some(404) => return Ok(None),
                other => other?,
            };
            let versions = group.preferred_version.into_iter().chain(group.versions);
            versions.map(|served| (served.version, format!("/apis/{}", served.group_version))).collect()
        };
        for (version, path) in versions {
            let served: APIResourceList = self.fetch(get(&path)?).await?;
            if let Some(found) =
                served.resources.into_iter().find(|found| found.kind == kind && !found.name.contains('/'))
            {
                let kind = GroupVersionKind::gvk(group, &version, kind);
                let query = Query::new(ApiResource::from_gvk_with_plural(&kind, &found.name));
                return Ok(Some(Discovered { query, namespaced: found.namespaced }));
            }
        }
        Ok(None)
    }

    /// Deletes the object with this UID, as `kubectl delete` would: its finalizers may still need its dependents.
    pub async fn delete_object(&self, query: &Query, object: &Metadata) -> Result<()> {
        self.send(deletion(query, object, DeleteParams::background())?).await.map(drop)
    }

    /// Asks whether that deletion would be allowed.
    pub async fn dry_run_deletion(&self, query: &Query, object: &Metadata) -> Result<()> {
        self.send(deletion(query, object, DeleteParams::background().dry_run())?).await.map(drop)
    }
}

fn deletion(query: &Query, object: &Metadata, params: DeleteParams) -> Result<Request<Vec<u8>>> {
    let preconditions = Preconditions { uid: Some(object.identity().uid.to_owned()), resource_version: None };
    Ok(query.requests("").delete(&object.meta.name, &params.preconditions(preconditions))?)
}
