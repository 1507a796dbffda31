//! The index keys by which decant looks objects up in its stores.
//!
//! A store is a local copy of some objects that a watch keeps up to date, like an informer's cache. Each kind lists its
//! keys in `Cached::index_keys`, and a reader passes a key to `Store::find`. Both sides build their keys here, so that
//! they agree.

use decant_core::IndexKey;

use crate::Reason;

/// Finds the NodeDrains, Machines and VolumeAttachments that name this Node.
pub fn node(name: &str) -> IndexKey {
    IndexKey::new("node", name)
}

/// Finds the Nodes and Machines that have this providerID.
pub fn provider(id: &str) -> IndexKey {
    IndexKey::new("provider", id)
}

/// Finds the NodeDrains that were created for this Machine.
pub fn machine(name: &str) -> IndexKey {
    IndexKey::new("machine", name)
}

/// Finds the Cluster API Machines of this Cluster, which is given as `NAMESPACE/NAME`.
pub fn cluster(path: &str) -> IndexKey {
    IndexKey::new("cluster", path)
}

/// Finds the PodDisruptionBudgets (PDBs) of this namespace by one label that their selector requires. `None` finds the
/// PDBs that require no label.
pub fn required_label(namespace: &str, label: Option<(&str, &str)>) -> IndexKey {
    let (key, value) = label.unwrap_or_default();
    IndexKey::new("required-label", &format!("{namespace} {key}={value}"))
}

/// Finds the PDBs, the Machines of Cluster API or OpenShift, and the MachineDrainRules in this namespace.
pub fn namespace(name: &str) -> IndexKey {
    IndexKey::new("namespace", name)
}

/// Finds the Machines that are not being deleted and whose `Preserved` condition has this reason.
pub fn preservation(reason: Reason) -> IndexKey {
    IndexKey::new("preservation", reason.into())
}

/// Finds the control-plane Nodes.
pub fn control_plane() -> IndexKey {
    IndexKey::new("control-plane", "")
}
