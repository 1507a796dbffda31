//! A PersistentVolume that a claim is bound to, and which nodes can reach it.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::placement::NodeTerms;
use crate::runtime::Meta;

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

impl BoundVolume {
    /// `None` for a volume that is not bound.
    pub fn read(json: &str) -> serde_json::Result<Option<Self>> {
        let WholeVolume { metadata, mut spec, status } = serde_json::from_str(json)?;
        Ok((status.phase == "Bound").then(|| Self {
            name: metadata.name,
            claim: format!("{}/{}", spec.claim_ref.namespace, spec.claim_ref.name),
            size: spec.capacity.remove("storage").unwrap_or_default(),
            csi_driver: spec.csi.map(|csi| csi.driver),
            node_affinity: spec.node_affinity.required,
        }))
    }
}
