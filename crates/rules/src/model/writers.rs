//! Reads an object's `managedFields` to find out who has written it.
//!
//! When something keeps undoing decant's changes to a Node, this lets the message name the likely field managers.

use decant_api::Time;
use decant_core::{Cached, Identity, Version};
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Deserialize)]
pub struct Writers {
    metadata: ManagedMetadata,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedMetadata {
    name: String,
    uid: String,
    resource_version: Version,
    managed_fields: Vec<ManagedFieldsEntry>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ManagedFieldsEntry {
    manager: String,
    subresource: String,
    time: Option<Time>,
    #[serde(rename = "fieldsV1")]
    fields: Value,
}

impl Writers {
    /// Returns the field managers other than decant, ordered by how likely each is to have changed the field at `path`.
    /// The field's owner comes first, and then the most recent writers. Removing a field leaves no entry, so a manager
    /// that removed the field may be missing from the list.
    pub fn suspects(&self, path: &[&str]) -> Vec<&str> {
        let entries = self.metadata.managed_fields.iter();
        let mut others: Vec<_> =
            entries.filter(|entry| entry.manager != "decant" && entry.subresource.is_empty()).collect();
        let owns = |entry: &ManagedFieldsEntry| {
            path.iter().try_fold(&entry.fields, |fields, key| fields.get(format!("f:{key}"))).is_some()
        };
        others.sort_by_key(|entry| std::cmp::Reverse((owns(entry), entry.time)));
        let mut managers: Vec<_> = others.into_iter().map(|entry| entry.manager.as_str()).collect();
        managers.dedup();
        managers
    }
}

impl Cached for Writers {
    const METADATA_ONLY: bool = true;

    fn identity(&self) -> Identity<'_> {
        let ManagedMetadata { name, uid, resource_version, .. } = &self.metadata;
        Identity { namespace: "", name, uid, version: *resource_version }
    }
}
