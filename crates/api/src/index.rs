//! The keys by which stores are searched.

use decant_core::IndexKey;

use crate::Reason;

/// NodeDrains, Machines and VolumeAttachments that name this Node.
pub fn node(name: &str) -> IndexKey {
    IndexKey::new("node", name)
}

/// Nodes and Machines with this providerID.
pub fn provider(id: &str) -> IndexKey {
    IndexKey::new("provider", id)
}

/// NodeDrains that this Machine made.
pub fn machine(name: &str) -> IndexKey {
    IndexKey::new("machine", name)
}

/// Cluster API's Machines of this Cluster, given as `NAMESPACE/NAME`.
pub fn cluster(path: &str) -> IndexKey {
    IndexKey::new("cluster", path)
}

/// Budgets of this namespace, by one label that they require of their pods. `None` finds those that require none.
pub fn required_label(namespace: &str, label: Option<(&str, &str)>) -> IndexKey {
    let (key, value) = label.unwrap_or_default();
    IndexKey::new("required-label", &format!("{namespace} {key}={value}"))
}

/// Budgets, other systems' Machines and MachineDrainRules in this namespace.
pub fn namespace(name: &str) -> IndexKey {
    IndexKey::new("namespace", name)
}

/// Machines that are not being deleted, by the reason of their `Preserved` condition.
pub fn preservation(reason: Reason) -> IndexKey {
    IndexKey::new("preservation", reason.into())
}

/// Control-plane Nodes.
pub fn control_plane() -> IndexKey {
    IndexKey::new("control-plane", "")
}
