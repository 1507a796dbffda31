//! Describes a set of objects to list or watch: a resource, optionally narrowed by namespace, labels and fields.
//!
//! A [`Query`] sends nothing itself. The client and the stores in the `decant-runtime` crate build their requests from
//! it.

use std::sync::Arc;

use kube::{
    Resource,
    core::{ApiResource, DynamicObject, GroupVersionKind, Request, params::ListParams},
};

use crate::LabelSelector;

/// A resource and the selectors that narrow it. `labels` and `fields` are in the syntax of the API's `labelSelector`
/// and `fieldSelector` parameters.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub resource: Arc<ApiResource>,
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Query {
    /// Selects every object of the kind `K`.
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::new(ApiResource::erase::<K>(&()))
    }

    /// Selects every object of another project's kind, for which decant has no kube type.
    pub fn custom(group: &str, version: &str, kind: &str, plural: &str) -> Self {
        Self::new(ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural))
    }

    pub fn new(resource: ApiResource) -> Self {
        Self { resource: resource.into(), namespace: None, labels: None, fields: None }
    }

    /// Narrows the query to one namespace. An empty `namespace` selects all namespaces.
    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: (!namespace.is_empty()).then(|| namespace.to_owned()), ..self }
    }

    /// Narrows the query to one name. This replaces any other field selector.
    pub fn named(self, name: &str) -> Self {
        self.with_fields(format!("metadata.name={name}"))
    }

    /// Sets the field selector, replacing any earlier one.
    pub fn with_fields(self, fields: String) -> Self {
        Self { fields: Some(fields), ..self }
    }

    /// Sets the label selector, replacing any earlier one.
    pub fn with_labels(self, labels: impl Into<String>) -> Self {
        Self { labels: Some(labels.into()), ..self }
    }

    /// Sets the label selector from `selector`, replacing any earlier one.
    pub fn selected_by(self, selector: &LabelSelector) -> Self {
        self.with_labels(selector.to_string())
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    /// Returns the resource's plural name, as URLs and RBAC rules spell it.
    pub fn plural(&self) -> &str {
        &self.resource.plural
    }

    /// For a custom kind, the name of its CustomResourceDefinition.
    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.resource.plural, self.resource.group)
    }

    /// The selectors of this query, as the parameters of a list.
    pub fn list_params(&self) -> ListParams {
        ListParams { label_selector: self.labels.clone(), field_selector: self.fields.clone(), ..ListParams::default() }
    }

    /// Returns a builder for requests on this resource in `namespace`. If `namespace` is empty, the query's own
    /// namespace is used, if it has one.
    pub fn requests(&self, namespace: &str) -> Request {
        let namespace = Some(namespace).filter(|name| !name.is_empty()).or(self.namespace.as_deref());
        Request::new(DynamicObject::url_path(&self.resource, namespace))
    }
}
