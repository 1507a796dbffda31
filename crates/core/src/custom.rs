//! Custom resources that are kept whole, with kube's own metadata.

use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde::Serialize;

use crate::{
    Time, Uid,
    cached::{Cached, Identity},
};

pub trait Custom: Cached + Resource<DynamicType = ()> + Serialize {
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// Whether it has decant's finalizer for its kind.
    fn has_finalizer(&self) -> bool
    where
        Self: Finalized,
    {
        self.finalizers().iter().any(|finalizer| finalizer == Self::FINALIZER)
    }

    fn name(&self) -> &str {
        self.identity().name
    }

    fn id(&self) -> Uid {
        self.identity().uid.into()
    }

    fn created(&self) -> Time {
        self.meta().creation_timestamp.as_ref().and_then(from_api).unwrap_or_default()
    }

    fn deleted(&self) -> Option<Time> {
        self.meta().deletion_timestamp.as_ref().and_then(from_api)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn is_annotated(&self, spellings: &[&str]) -> bool {
        spellings.iter().any(|key| self.annotations().contains_key(*key))
    }
}

/// A custom resource whose deletion decant has to see.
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
