use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::{custom::Custom, meta::Metadata, query::Query};

/// The definition of a custom kind, if it exists.
#[derive(Clone)]
pub struct Crd(pub Option<Arc<Metadata>>);

impl Crd {
    pub fn query() -> Query {
        Query::of::<CustomResourceDefinition>()
    }
    /// Whether it is being deleted, or has been.
    pub fn is_going(&self) -> bool {
        self.0.as_ref().is_none_or(|crd| crd.meta.is_deleting())
    }

    /// Whether an uninstall, and not a person, may be what deleted `object`. A CRD whose finalizer is stripped leaves
    /// its objects in etcd, marked as deleted, and they come back when it is installed again.
    pub fn may_have_deleted(&self, object: &impl Custom) -> bool {
        self.is_going()
            || self.0.as_ref().zip(object.deleted()).is_some_and(|(crd, deleted)| deleted < crd.meta.created())
    }
}
