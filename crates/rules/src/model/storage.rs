//! The fields that decant reads of VolumeAttachments, PersistentVolumeClaims and PersistentVolumes.
//!
//! decant uses them to wait for the volumes of evicted pods to detach, and to tell whether a pod's replacement could
//! mount its volumes while the pod is still running.

use decant_api::index;
use decant_core::{Cached, Identity, IndexKey, Labels, Meta};
use serde::Deserialize;
use serde_json::Value;

/// A VolumeAttachment.
#[derive(Clone, Debug, Deserialize)]
pub struct Attachment {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: AttachmentSpec,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachmentSpec {
    pub node_name: String,
    pub source: AttachmentSource,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct AttachmentSource {
    pub persistent_volume_name: Option<String>,
}

impl Cached for Attachment {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }

    fn before_storing(&mut self, _previous: Option<&Self>, _now: decant_api::Time) {
        (self.meta.annotations, self.meta.finalizers) = (Labels::default(), Vec::new());
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        vec![index::node(&self.spec.node_name)]
    }
}

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, Deserialize)]
pub struct Claim {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    pub spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClaimSpec {
    pub volume_name: Option<String>,
    access_modes: Vec<String>,
}

impl Claim {
    /// Returns false for a claim that is being deleted, and for the claim of an ephemeral volume, which is deleted with
    /// its pod.
    pub fn is_meant_to_last(&self) -> bool {
        let is_ephemeral = self.meta.controller().is_some_and(|owner| owner.api_version == "v1" && owner.kind == "Pod");
        !is_ephemeral && !self.meta.is_deleting()
    }

    /// Whether pods on two nodes can mount the claim at the same time. That is assumed only if every access mode is
    /// `ReadWriteMany` or `ReadOnlyMany`.
    pub fn is_shareable(&self) -> bool {
        self.spec.access_modes.iter().all(|mode| mode.ends_with("Many"))
    }
}

impl Cached for Claim {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }
}

/// A PersistentVolume.
#[derive(Clone, Debug, Deserialize)]
pub struct Volume {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    spec: Value,
}

impl Volume {
    /// Whether an entry of a Node's `status.volumesAttached` is this volume.
    pub fn is_attached_as(&self, unique_name: &str) -> bool {
        /// The fields that have the disk's name in the in-tree volume types, which CSI drivers now attach.
        const IN_TREE: [&str; 4] =
            ["/awsElasticBlockStore/volumeID", "/gcePersistentDisk/pdName", "/azureDisk/diskName", "/cinder/volumeID"];
        let text = |pointer| self.spec.pointer(pointer).and_then(Value::as_str);
        if let (Some(driver), Some(handle)) = (text("/csi/driver"), text("/csi/volumeHandle")) {
            return unique_name == format!("kubernetes.io/csi/{driver}^{handle}");
        }
        let disk = IN_TREE.into_iter().find_map(text);
        // The two names of an in-tree volume have different prefixes, so only their last segments are compared.
        disk.is_some_and(|disk| disk.rsplit('/').next() == unique_name.rsplit(['/', '^']).next())
    }
}

impl Cached for Volume {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }
}
