//! Which objects: a resource, narrowed by namespace, labels and fields.

use std::sync::Arc;

use kube::{
    Resource,
    core::{ApiResource, DynamicObject, GroupVersionKind, Request, params::ListParams},
};

use crate::LabelSelector;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub resource: Arc<ApiResource>,
    pub namespace: Option<String>,
    pub labels: Option<String>,
    pub fields: Option<String>,
}

impl Query {
    /// Every object of the kind.
    pub fn of<K: Resource<DynamicType = ()>>() -> Self {
        Self::new(ApiResource::erase::<K>(&()))
    }

    /// Every object of another project's kind.
    pub fn custom(group: &str, version: &str, kind: &str, plural: &str) -> Self {
        Self::new(ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural))
    }

    pub fn new(resource: ApiResource) -> Self {
        Self { resource: resource.into(), namespace: None, labels: None, fields: None }
    }

    pub fn within(self, namespace: &str) -> Self {
        Self { namespace: (!namespace.is_empty()).then(|| namespace.to_owned()), ..self }
    }

    pub fn named(self, name: &str) -> Self {
        self.with_fields(format!("metadata.name={name}"))
    }

    pub fn with_fields(self, fields: String) -> Self {
        Self { fields: Some(fields), ..self }
    }

    pub fn with_labels(self, labels: impl Into<String>) -> Self {
        Self { labels: Some(labels.into()), ..self }
    }

    pub fn selected_by(self, selector: &LabelSelector) -> Self {
        self.with_labels(selector.to_string())
    }

    pub fn kind(&self) -> &str {
        &self.resource.kind
    }

    /// As URLs and RBAC rules name it.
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

    /// Requests on this resource, in `namespace` if it is not empty.
    pub fn requests(&self, namespace: &str) -> Request {
        let namespace = Some(namespace).filter(|name| !name.is_empty()).or(self.namespace.as_deref());
        Request::new(DynamicObject::url_path(&self.resource, namespace))
    }
}
