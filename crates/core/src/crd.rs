//! Tells whether a custom kind is being uninstalled.
//!
//! Deleting a CustomResourceDefinition (CRD) deletes all of its objects. decant must not mistake that for a user's
//! deletion, because deleting a Machine, for example, removes a host.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::{custom::Custom, meta::Metadata, query::Query};

/// The metadata of a CRD, or `None` if the CRD does not exist.
#[derive(Clone)]
pub struct Crd(pub Option<Arc<Metadata>>);

impl Crd {
    pub fn query() -> Query {
        Query::of::<CustomResourceDefinition>()
    }
    /// Whether the CRD is being deleted or is already gone.
    pub fn is_going(&self) -> bool {
        self.0.as_ref().is_none_or(|crd| crd.meta.is_deleting())
    }

    /// Whether `object` may have been deleted by an uninstall rather than by a person.
    ///
    /// This is also true of a deletion that is older than the CRD. When a CRD's finalizer is stripped, its objects stay
    /// in etcd with a deletionTimestamp, and they reappear when the CRD is installed again.
    pub fn may_have_deleted(&self, object: &impl Custom) -> bool {
        self.is_going()
            || self.0.as_ref().zip(object.deleted()).is_some_and(|(crd, deleted)| deleted < crd.meta.created())
    }
}
