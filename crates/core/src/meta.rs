//! The metadata of built-in kinds such as Pods and Nodes, reduced to the fields that decant reads.
//!
//! decant keeps many such objects in memory, so it parses their metadata into [`Meta`] instead of kube's larger
//! `ObjectMeta`.

use serde::{Deserialize, Deserializer, Serialize, de::IgnoredAny};

use crate::{
    Time, Uid,
    cached::{Cached, Identity, Version},
    error::Result,
    labels::Labels,
};

/// The part of an object's `metadata` that decant reads.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: Uid,
    pub resource_version: Version,
    pub generation: i64,
    creation_timestamp: Option<Time>,
    /// When the grace period ends. This is later than the time at which the deletion was requested.
    pub deletion_timestamp: Option<Time>,
    pub deletion_grace_period_seconds: i64,
    pub labels: Labels,
    pub annotations: Labels,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<Owner>,
    /// Whether a client set `spec.nodeName` itself, bypassing the scheduler. managedFields show this, because the
    /// scheduler's binding leaves no entry there.
    #[serde(rename = "managedFields", deserialize_with = "manages_node_name")]
    pub has_written_node_name: bool,
}

fn manages_node_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    #[derive(Deserialize)]
    struct Entry {
        #[serde(rename = "fieldsV1")]
        fields: Option<Fields>,
    }
    #[derive(Deserialize)]
    struct Fields {
        #[serde(rename = "f:spec")]
        spec: Option<Spec>,
    }
    #[derive(Deserialize)]
    struct Spec {
        #[serde(rename = "f:nodeName")]
        node_name: Option<IgnoredAny>,
    }
    let entries = Vec::<Entry>::deserialize(deserializer)?;
    Ok(entries.into_iter().any(|entry| entry.fields.and_then(|fields| fields.spec?.node_name).is_some()))
}

impl Meta {
    pub fn created(&self) -> Time {
        self.creation_timestamp.unwrap_or_default()
    }

    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Returns the ownerReference that has `controller: true`.
    pub fn controller(&self) -> Option<&Owner> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity {
            namespace: &self.namespace,
            name: &self.name,
            uid: self.uid.as_str(),
            version: self.resource_version,
        }
    }
}

/// An entry of a built-in kind's `status.conditions`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BuiltinCondition {
    pub r#type: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub last_transition_time: Option<Time>,
}

/// An ownerReference with all of its fields, so that a list of them can be written back without loss.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Owner {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: Uid,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub controller: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_owner_deletion: Option<bool>,
}

impl Owner {
    /// Whether the owner is of this `kind` in `apps/v1`.
    pub fn is_apps(&self, kind: &str) -> bool {
        self.api_version == "apps/v1" && self.kind == kind
    }
}

impl std::fmt::Display for Owner {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// An object of any kind, of which only the metadata is read. A store (a local copy of objects) also drops the
/// annotations.
#[derive(Clone, Debug, Deserialize)]
pub struct Metadata {
    #[serde(rename = "metadata")]
    pub meta: Meta,
}

impl Cached for Metadata {
    const METADATA_ONLY: bool = true;

    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }

    fn before_storing(&mut self, _previous: Option<&Self>, _now: crate::Time) {
        self.meta.annotations = Labels::default();
    }

    /// A new resourceVersion alone is not notable, because it shows only that a field which is not stored has changed.
    fn is_notable_change(&self, previous: &Self) -> bool {
        self.meta != Meta { resource_version: self.meta.resource_version, ..previous.meta.clone() }
    }
}
