//! The fields of a ClusterRoleBinding that decant reads to find the namespace that it is installed in.

use decant_core::{Cached, Identity, Meta, text};
use serde::Deserialize;

/// A ClusterRoleBinding. The subject of the controller's binding shows where decant is installed, and can be trusted
/// because only an administrator can create such a binding.
#[derive(Deserialize)]
pub struct RoleBinding {
    metadata: Meta,
    #[serde(default)]
    subjects: Vec<Subject>,
}

#[derive(Deserialize)]
struct Subject {
    #[serde(default)]
    namespace: String,
}

impl RoleBinding {
    /// Returns the namespace of the first ServiceAccount among the subjects.
    pub fn namespace_of_subject(&self) -> Option<&str> {
        // Users and groups have no namespace. A namespace's name is a DNS label of at most 63 characters.
        self.subjects.iter().map(|subject| subject.namespace.as_str()).find(|name| text::is_dns_label(name, 63))
    }
}

impl Cached for RoleBinding {
    fn identity(&self) -> Identity<'_> {
        self.metadata.identity()
    }
}
