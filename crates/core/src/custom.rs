//! Accessors for the metadata of decant's own custom resources.
//!
//! These kinds are kept in memory as complete objects with kube's `ObjectMeta`. Built-in kinds use the smaller `Meta`
//! instead.

use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde::Serialize;

use crate::{
    Time, Uid,
    cached::{Cached, Identity},
};

/// A custom resource that has kube's `ObjectMeta`, and that can be serialized and written back to the API server.
pub trait Custom: Cached + Resource<DynamicType = ()> + Serialize {
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether the object has decant's finalizer for its kind.
    fn has_finalizer(&self) -> bool
    where
        Self: Finalized,
    {
        self.finalizers().iter().any(|finalizer| finalizer == Self::FINALIZER)
    }

    fn name(&self) -> &str {
        self.identity().name
    }

    /// Returns the object's UID.
    fn id(&self) -> Uid {
        self.identity().uid.into()
    }

    fn created(&self) -> Time {
        self.meta().creation_timestamp.as_ref().and_then(from_api).unwrap_or_default()
    }

    /// Returns the object's deletionTimestamp.
    fn deleted(&self) -> Option<Time> {
        self.meta().deletion_timestamp.as_ref().and_then(from_api)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    /// Whether the object has any of these annotations, with any value. `spellings` are keys that mean the same, such
    /// as decant's own key and Cluster API's.
    fn is_annotated(&self, spellings: &[&str]) -> bool {
        spellings.iter().any(|key| self.annotations().contains_key(*key))
    }
}

/// A custom resource to which decant adds a finalizer, because decant has work to do when the object is deleted.
pub trait Finalized: Custom {
    const FINALIZER: &str;
}

fn from_api(time: &k8s_openapi::apimachinery::pkg::apis::meta::v1::Time) -> Option<Time> {
    Time::from_timestamp(time.0.as_second(), 0)
}

impl<'a> From<&'a ObjectMeta> for Identity<'a> {
    fn from(meta: &'a ObjectMeta) -> Self {
        Identity {
            namespace: meta.namespace.as_deref().unwrap_or_default(),
            name: meta.name.as_deref().unwrap_or_default(),
            uid: meta.uid.as_deref().unwrap_or_default(),
            version: meta.resource_version.as_deref().unwrap_or_default().into(),
        }
    }
}
