//! A compact view of a bound PersistentVolume, which says which nodes can reach the volume and where its data is.
//!
//! The fit check, which predicts whether the pods of drained nodes can be scheduled elsewhere, uses it to find where a
//! pod can run. The check for local volumes uses it to find the data that a node's removal would destroy.

use std::collections::BTreeMap;

use decant_core::Meta;
use serde::{Deserialize, de::IgnoredAny};

use super::placement::NodeTerms;

#[derive(Clone, Debug)]
pub struct BoundVolume {
    pub name: String,
    /// The volume's claim, as `namespace/name`.
    pub claim: String,
    /// The capacity as the PersistentVolume spells it, such as `10Gi`.
    pub size: String,
    pub csi_driver: Option<String>,
    /// The nodes that can reach the volume, or `None` if every node can.
    pub node_affinity: Option<NodeTerms>,
    /// Whether the data is stored on the hosts that can reach the volume, and so is lost when the last of them is
    /// removed.
    pub is_on_hosts: bool,
}

#[derive(Deserialize)]
struct WholeVolume {
    metadata: Meta,
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    capacity: BTreeMap<String, String>,
    claim_ref: Meta,
    csi: Option<Csi>,
    flex_volume: Option<IgnoredAny>,
    local: Option<IgnoredAny>,
    host_path: Option<IgnoredAny>,
    node_affinity: NodeAffinity,
}

#[derive(Deserialize)]
struct Csi {
    driver: String,
}

#[derive(Default, Deserialize)]
struct NodeAffinity {
    required: Option<NodeTerms>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    phase: String,
}

impl Spec {
    /// Kubernetes does not record where a driver stores a volume, so this guesses from the label keys in the node
    /// affinity. A disk that is tied to a zone outlives the zone's last node. When in doubt, the data is assumed to be
    /// on the hosts.
    fn is_on_hosts(&self) -> bool {
        let Some(terms) = &self.node_affinity.required else { return false };
        let has_label_like = |words: &[&str]| {
            let mut names = terms.keys().filter_map(|key| key.rsplit('/').next());
            names.any(|name| words.iter().any(|word| name.contains(word)))
        };
        let is_zonal = has_label_like(&["zone", "region", "location"]) && !has_label_like(&["node", "host", "name"]);
        let has_driver = self.csi.is_some() || self.flex_volume.is_some();
        self.local.is_some() || self.host_path.is_some() || (has_driver && !is_zonal)
    }
}

impl BoundVolume {
    /// Parses a PersistentVolume's JSON. Returns `None` for a volume that is not bound.
    pub fn read(json: &str) -> serde_json::Result<Option<Self>> {
        let WholeVolume { metadata, mut spec, status } = serde_json::from_str(json)?;
        Ok((status.phase == "Bound").then(|| Self {
            name: metadata.name,
            is_on_hosts: spec.is_on_hosts(),
            claim: format!("{}/{}", spec.claim_ref.namespace, spec.claim_ref.name),
            size: spec.capacity.remove("storage").unwrap_or_default(),
            csi_driver: spec.csi.map(|csi| csi.driver),
            node_affinity: spec.node_affinity.required,
        }))
    }
}
