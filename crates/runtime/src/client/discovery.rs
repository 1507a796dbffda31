//! Looks up and deletes objects whose kind is known only at run time, such as a Machine's infrastructure object.
//!
//! The API server's discovery endpoints supply the kind's version, its plural name and whether it is namespaced.

use decant_core::{Cached, Error, Metadata, Query, Result};
use http::Request;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResourceList};
use kube::{
    api::{DeleteParams, Preconditions},
    core::{ApiResource, GroupVersionKind},
};

use super::Client;

/// A kind that the cluster serves, with a query for all of its objects.
pub struct Discovered {
    pub query: Query,
    pub namespaced: bool,
}

impl Client {
    /// Looks up `kind` in every version of `group`, the preferred version first. Returns `None` if the cluster serves
    /// no such kind.
    pub async fn discover(&self, group: &str, kind: &str) -> Result<Option<Discovered>> {
        if group.is_empty() {
            return self.discover_version("v1", kind).await;
        }
        let group: APIGroup = match self.fetch(get(&format!("/apis/{group}"))?).await {
            Err(error) if error.code() == Some(404) => return Ok(None),
            other => other?,
        };
        for served in group.preferred_version.into_iter().chain(group.versions) {
            if let Some(found) = self.discover_version(&served.group_version, kind).await? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    /// Looks up `kind` in one API version. Returns `None` if that version has no such kind, and fails with a 404 if the
    /// cluster does not serve the version.
    pub async fn discover_version(&self, api_version: &str, kind: &str) -> Result<Option<Discovered>> {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let root = if group.is_empty() { "api" } else { "apis" };
        let served: APIResourceList = self.fetch(get(&format!("/{root}/{api_version}"))?).await?;
        Ok(served.resources.into_iter().find(|found| found.kind == kind && !found.name.contains('/')).map(|found| {
            let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), &found.name);
            Discovered { query: Query::new(resource), namespaced: found.namespaced }
        }))
    }

    /// Deletes the object, with its UID as a precondition. Dependents are deleted in the background, as with
    /// `kubectl delete`, because the object's finalizers may still need them.
    pub async fn delete_object(&self, query: &Query, object: &Metadata) -> Result<()> {
        self.send(deletion(query, object, DeleteParams::background())?).await.map(drop)
    }

    /// Checks with a dry run whether [`Client::delete_object`] would be allowed.
    pub async fn dry_run_deletion(&self, query: &Query, object: &Metadata) -> Result<()> {
        self.send(deletion(query, object, DeleteParams::background().dry_run())?).await.map(drop)
    }
}

fn get(path: &str) -> Result<Request<Vec<u8>>> {
    Request::get(path).body(Vec::new()).map_err(|error| Error::BadRequest(error.to_string()))
}

fn deletion(query: &Query, object: &Metadata, params: DeleteParams) -> Result<Request<Vec<u8>>> {
    let preconditions = Preconditions { uid: Some(object.identity().uid.to_owned()), resource_version: None };
    Ok(query.requests("").delete(&object.meta.name, &params.preconditions(preconditions))?)
}
