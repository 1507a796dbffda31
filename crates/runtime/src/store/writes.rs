//! Writes to the API server that also update the [`Store`], which is the local copy of the objects.
//!
//! Each write puts the API server's answer into the store, so the next reconcile sees the result without waiting for
//! the watch. After a conflict, a server error or a missing answer, the object is read again, because the write either
//! lost a race or may have been applied after all.

use std::sync::Arc;

use decant_core::{Cached, Custom, Error, Finalized, Identity, Metadata, Result, object_path};
use http::Request;
use kube::{
    ResourceExt,
    api::{DeleteParams, Patch, PatchParams, PostParams, Preconditions},
};
use serde::Serialize;
use serde_json::{Value, json};

use super::Store;

impl<T: Cached> Store<T> {
    /// Creates `object`, in the store's namespace if the store has one. Fails with a conflict if the name is taken.
    pub async fn create(&self, name: &str, object: &impl Serialize) -> Result<()> {
        let request = self.query.requests("").create(&PostParams::default(), serde_json::to_vec(object)?)?;
        self.write("", name, request).await
    }

    /// Applies a JSON merge patch. Fails with a conflict if the object has changed since it was read.
    pub async fn patch(&self, object: &T, patch: Value) -> Result<()> {
        let Identity { namespace, name, .. } = object.identity();
        let patch = Patch::Merge(with_version(object, patch));
        self.write(namespace, name, self.query.requests(namespace).patch(name, &PatchParams::default(), &patch)?).await
    }

    /// Applies a strategic merge patch to the status of a built-in kind. Fails with a conflict if the object has
    /// changed since it was read.
    pub async fn patch_status(&self, object: &T, status: Value) -> Result<()> {
        self.send_status_patch(object, Patch::Strategic(with_version(object, json!({"status": status})))).await
    }

    /// Does what [`Store::patch_status`] does with a JSON merge patch, for a custom kind. A list in the patch replaces
    /// the whole list in the status.
    pub async fn merge_status(&self, object: &T, status: Value) -> Result<()> {
        self.send_status_patch(object, Patch::Merge(with_version(object, json!({"status": status})))).await
    }

    async fn send_status_patch(&self, object: &T, patch: Patch<Value>) -> Result<()> {
        let Identity { namespace, name, .. } = object.identity();
        let request =
            self.query.requests(namespace).patch_subresource("status", name, &PatchParams::default(), &patch)?;
        self.write(namespace, name, request).await
    }

    /// Deletes the object, with its UID as a precondition. Succeeds if the object is already gone.
    pub async fn delete(&self, object: &T) -> Result<()> {
        self.delete_if(object, None, DeleteParams::default()).await
    }

    /// Does what [`Store::delete`] does, and has the object's dependents deleted in the background. This is for a kind
    /// such as Job, whose pods are left behind by default.
    pub async fn delete_with_dependents(&self, object: &T) -> Result<()> {
        self.delete_if(object, None, DeleteParams::background()).await
    }

    /// Deletes the object. Fails with a conflict if the object has changed since it was read.
    pub async fn delete_unchanged(&self, object: &T) -> Result<()> {
        self.delete_if(object, Some(object.identity().version.to_string()), DeleteParams::default()).await
    }

    async fn delete_if(&self, object: &T, resource_version: Option<String>, params: DeleteParams) -> Result<()> {
        let Identity { namespace, name, uid, .. } = object.identity();
        let preconditions = Preconditions { uid: Some(uid.to_owned()), resource_version };
        let params = params.preconditions(preconditions);
        match self.client.send(self.query.requests(namespace).delete(name, &params)?).await {
            Ok(answer) => {
                // If finalizers keep the object, the answer is the object with a deletionTimestamp. Any other answer
                // means that the object is gone.
                match serde_json::from_slice::<Metadata>(&answer) {
                    Ok(kept) if kept.meta.is_deleting() => self.merge_answer(&String::from_utf8_lossy(&answer))?,
                    _ => self.edit(|contents| contents.mark_deleted(object_path(namespace, name), uid)),
                }
                Ok(())
            }
            Err(error) => match self.refresh_in(namespace, name).await {
                Ok(None) => Ok(()),
                _ => Err(error),
            },
        }
    }

    async fn write(&self, namespace: &str, name: &str, request: Request<Vec<u8>>) -> Result<()> {
        match self.client.send(request).await {
            Ok(answer) => self.merge_answer(&String::from_utf8_lossy(&answer)),
            Err(error) => {
                if error.is_stale() || matches!(error, Error::NoAnswer { .. }) || error.code() >= Some(500) {
                    // A failure of this read is ignored, because the write's own error is the one to report.
                    let _ = self.refresh_in(namespace, name).await;
                }
                Err(error)
            }
        }
    }
}

impl<T: Custom> Store<T> {
    /// Replaces the status, and fails with a conflict if the object has changed since it was read. Returns the updated
    /// object, or `None` if the object is gone.
    pub async fn set_status(&self, object: &T, status: &impl Serialize) -> Result<Option<Arc<T>>> {
        self.replace_status(object.identity(), serde_json::to_value(object)?, status).await?;
        Ok(self.latest(object))
    }

    /// Replaces the status of an object that is given as raw JSON, so it also works on an object that decant cannot
    /// parse.
    pub async fn replace_status(&self, of: Identity<'_>, mut object: Value, status: &impl Serialize) -> Result<()> {
        let Identity { namespace, name, .. } = of;
        object["status"] = serde_json::to_value(status)?;
        // A store keeps at most a part of the managedFields, so they must not be written back.
        object["metadata"]["managedFields"] = Value::Null;
        let (requests, body) = (self.query.requests(namespace), serde_json::to_vec(&object)?);
        self.write(namespace, name, requests.replace_subresource("status", name, &PostParams::default(), body)?).await
    }
}

impl<T: Finalized> Store<T> {
    /// Adds decant's finalizer. Fails with [`Error::Undone`] if the write succeeds but the result lacks the finalizer.
    pub async fn add_finalizer(&self, object: &T) -> Result<()> {
        let finalizers: Vec<&str> = object.finalizers().iter().map(String::as_str).chain([T::FINALIZER]).collect();
        self.patch(object, json!({"metadata": {"finalizers": finalizers}})).await?;
        match self.latest(object) {
            Some(stored) if !stored.has_finalizer() => Err(Error::Undone(T::FINALIZER.to_owned())),
            _ => Ok(()),
        }
    }

    pub async fn remove_finalizer(&self, object: &T) -> Result<()> {
        let others: Vec<_> = object.finalizers().iter().filter(|finalizer| *finalizer != T::FINALIZER).collect();
        self.patch(object, json!({"metadata": {"finalizers": others}})).await?;
        if others.is_empty() && object.is_deleting() {
            let Identity { namespace, name, uid, .. } = object.identity();
            self.edit(|contents| contents.mark_deleted(object_path(namespace, name), uid));
        }
        Ok(())
    }
}

/// Adds the object's resourceVersion to `patch`, so that the API server refuses the patch if the object has changed.
fn with_version(object: &impl Cached, mut patch: Value) -> Value {
    patch["metadata"]["resourceVersion"] = object.identity().version.to_string().into();
    patch
}

/// Runs `write`, and retries it up to 10 times if it loses a race with another writer. A write that failed in this way
/// has already read the object into the store again.
///
/// This is mostly for commands. In a controller, the work queue retries the whole reconcile.
pub async fn retrying<T>(write: impl AsyncFn() -> Result<T>) -> Result<T> {
    for _ in 0..10 {
        match write().await {
            Err(error) if error.is_stale() => {}
            other => return other,
        }
    }
    write().await
}
