use decant_core::{Cached, Identity, Meta, text};
use serde::Deserialize;

/// A ClusterRoleBinding. The controller's shows where decant is installed, and only an admin can make one.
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
    /// The namespace of the first ServiceAccount that it binds.
    pub fn namespace_of_subject(&self) -> Option<&str> {
        self.subjects.iter().map(|subject| subject.namespace.as_str()).find(|name| text::is_dns_label(name, 63))
    }
}

impl Cached for RoleBinding {
    fn identity(&self) -> Identity<'_> {
        self.metadata.identity()
    }
}
