//! Which objects: a resource, narrowed by namespace, labels and fields.

use std::borrow::Cow;

use kube::core::Request;

use crate::api::{LabelSelector, names::GROUP};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    api: Cow<'static, str>,
    pub(super) plural: Cow<'static, str>,
    pub(super) namespace: Option<String>,
    pub(super) labels: Option<String>,
    pub(super) fields: Option<String>,
}

const CORE: &str = "/api/v1";
const APPS: &str = "/apis/apps/v1";
const DECANT: &str = "/apis/decant.dev/v1";

impl Query {
    pub const NODES: Self = Self::of(CORE, "nodes");
    pub const PODS: Self = Self::of(CORE, "pods");
    pub const EVENTS: Self = Self::of(CORE, "events");
    pub const CLAIMS: Self = Self::of(CORE, "persistentvolumeclaims");
    pub const VOLUMES: Self = Self::of(CORE, "persistentvolumes");
    pub const NAMESPACES: Self = Self::of(CORE, "namespaces");
    pub const SERVICES: Self = Self::of(CORE, "services");
    pub const DEPLOYMENTS: Self = Self::of(APPS, "deployments");
    pub const REPLICA_SETS: Self = Self::of(APPS, "replicasets");
    pub const DAEMON_SETS: Self = Self::of(APPS, "daemonsets");
    pub const BUDGETS: Self = Self::of("/apis/policy/v1", "poddisruptionbudgets");
    pub const ATTACHMENTS: Self = Self::of("/apis/storage.k8s.io/v1", "volumeattachments");
    pub const LEASES: Self = Self::of("/apis/coordination.k8s.io/v1", "leases");
    pub const ROLE_BINDINGS: Self = Self::of("/apis/rbac.authorization.k8s.io/v1", "clusterrolebindings");
    pub const CRDS: Self = Self::of("/apis/apiextensions.k8s.io/v1", "customresourcedefinitions");
    pub const MACHINES: Self = Self::of(DECANT, "machines");
    pub const POLICIES: Self = Self::of(DECANT, "drainpolicies");
    pub const DRAINS: Self = Self::of(DECANT, "nodedrains");

    const fn of(api: &'static str, plural: &'static str) -> Self {
        Self { api: Cow::Borrowed(api), plural: Cow::Borrowed(plural), namespace: None, labels: None, fields: None }
    }

    pub(super) fn discovered(api: String, plural: String) -> Self {
        Self { api: api.into(), plural: plural.into(), namespace: None, labels: None, fields: None }
    }

    pub fn pods_on(node: &str) -> Self {
        Self::PODS.with_fields(format!("spec.nodeName={node}"))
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

    /// For decant's kinds, the name of their CustomResourceDefinition.
    pub fn crd_name(&self) -> String {
        format!("{}.{GROUP}", self.plural)
    }

    pub(super) fn is_decant_kind(&self) -> bool {
        self.api == DECANT
    }

    /// Requests on this resource, in `namespace` if it is not empty.
    pub(super) fn requests(&self, namespace: &str) -> Request {
        let Self { api, plural, .. } = self;
        Request::new(match Some(namespace).filter(|name| !name.is_empty()).or(self.namespace.as_deref()) {
            Some(namespace) => format!("{api}/namespaces/{namespace}/{plural}"),
            None => format!("{api}/{plural}"),
        })
    }
}
