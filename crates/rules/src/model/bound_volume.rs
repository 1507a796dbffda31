//! A PersistentVolume that a claim is bound to, and which nodes can reach it.

use std::collections::BTreeMap;

use decant_core::Meta;
use serde::{Deserialize, de::IgnoredAny};

use super::placement::NodeTerms;

#[derive(Clone, Debug)]
pub struct BoundVolume {
    pub name: String,
    /// As `namespace/name`.
    pub claim: String,
    /// As the volume writes it, such as `10Gi`.
    pub size: String,
    pub csi_driver: Option<String>,
    /// `None` if every node can reach it.
    pub node_affinity: Option<NodeTerms>,
    /// Whether its data is on the hosts that can reach it, and so is lost with the last of them.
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
    /// Kubernetes does not record where a driver keeps a volume, so that is told from the labels in its node affinity. A disk
    /// that is tied to a zone outlives the zone's last node. When in doubt, the data is taken to be on the hosts.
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
    /// `None` for a volume that is not bound.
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
