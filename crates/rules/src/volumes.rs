//! Finds the local volumes whose data would be lost if some nodes were removed.
//!
//! A volume is local to those nodes if its data is stored on hosts and no remaining node can reach it.
//! [`crate::data_protection`] decides whether a removal waits for such volumes.

use std::{collections::HashMap, fmt};

use decant_api::{EventReason, Uid};
use decant_core::{Error, text};
use serde::Serialize;

use crate::model::{BoundVolume, Event, Node};

/// A bound PersistentVolume that only the nodes to be removed can reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LocalVolume {
    pub volume: String,
    /// The volume's claim, as `namespace/name`.
    pub claim: String,
    pub size: String,
    /// The nodes that can reach the volume.
    pub nodes: Vec<String>,
}

impl fmt::Display for LocalVolume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (claim {}, {})", self.volume, self.claim, self.size)
    }
}

/// Returns the volumes whose data is stored on hosts, and that a node in `going` can reach but no node in `staying`
/// can.
pub fn local_volumes(volumes: &[BoundVolume], going: &[&Node], staying: &[&Node]) -> Vec<LocalVolume> {
    // Many volumes have the same node affinity, such as all those of one zone, so the result is cached by affinity.
    let mut is_local = HashMap::new();
    let local = volumes.iter().filter_map(|volume| {
        let terms = volume.node_affinity.as_ref().filter(|_| volume.is_on_hosts)?;
        let nodes: Vec<_> = going.iter().filter(|node| terms.allow(node)).map(|node| node.name().to_owned()).collect();
        let is_local = !nodes.is_empty()
            && *is_local.entry(terms).or_insert_with(|| !staying.iter().any(|node| terms.allow(node)));
        let BoundVolume { name, claim, size, .. } = volume;
        is_local.then(|| LocalVolume { volume: name.clone(), claim: claim.clone(), size: size.clone(), nodes })
    });
    local.collect()
}

/// Returns the warning Event for a removal that loses the volumes `lost`, or that could not read them. Returns `None`
/// if no volume is lost.
pub fn warning(removal: &Uid, lost: Result<&[LocalVolume], &Error>) -> Option<Event> {
    let message = match lost {
        Ok([]) => return None,
        Ok(lost) => format!("once the node is removed, no node can reach {}", text::list(lost, 8)),
        Err(error) => format!("cannot tell whether the node has local volumes: {error}"),
    };
    // `once_per` makes the same warning for the same removal create no second Event while the first still exists.
    let occasion = format!("{removal} {message}");
    Some(Event::warning(EventReason::LocalVolumes, message).once_per(occasion))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::node;

    #[test]
    fn a_volume_is_local_if_no_node_that_stays_can_reach_it() {
        let [a, b, c] = ["a", "b", "c"].map(|name| node(name, json!({"metadata": {"labels": {"host": name}}})));
        for (hosts, phase, is_local) in [
            (Some(&["a"][..]), "Bound", true),
            (Some(&["a", "b"]), "Bound", true),
            (Some(&["a", "c"]), "Bound", false),
            (Some(&["c"]), "Bound", false),
            (Some(&["gone"]), "Bound", false),
            (Some(&["a"]), "Released", false),
            (None, "Bound", false),
        ] {
            let terms = hosts.map(|hosts| json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "host", "operator": "In", "values": hosts}]}]}));
            let json = json!({"metadata": {"name": "v"}, "spec": {"local": {}, "nodeAffinity": {"required": terms}}, "status": {"phase": phase}});
            let volumes = Vec::from_iter(BoundVolume::read(&json.to_string()).unwrap());
            assert_eq!(local_volumes(&volumes, &[&a, &b], &[&c]).len(), usize::from(is_local), "{hosts:?} {phase}");
        }
    }

    #[test]
    fn a_disk_that_is_tied_to_a_zone_or_kept_on_the_network_outlives_its_nodes() {
        for (source, keys, is_local) in [
            ("csi", &["topology.kubernetes.io/zone"][..], false),
            ("csi", &["topology.ebs.csi.aws.com/zone"], false),
            ("csi", &["csi.hetzner.cloud/location"], false),
            ("csi", &["topology.kubernetes.io/zone", "node.example.com/disktype"], false),
            ("awsElasticBlockStore", &["failure-domain.beta.kubernetes.io/zone"], false),
            ("nfs", &["kubernetes.io/hostname"], false),
            ("csi", &["kubernetes.io/hostname"], true),
            ("csi", &["topology.topolvm.io/node"], true),
            ("csi", &["directpv.min.io/zone", "directpv.min.io/node"], true),
            ("csi", &["example.com/shelf"], true),
            ("local", &["topology.kubernetes.io/zone"], true),
            ("hostPath", &["kubernetes.io/hostname"], true),
        ] {
            let labels: serde_json::Map<_, _> = keys.iter().map(|key| ((*key).to_owned(), json!("x"))).collect();
            let wanted: Vec<_> = keys.iter().map(|key| json!({"key": key, "operator": "Exists"})).collect();
            let spec = json!({source: {"driver": "d"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": wanted}]}}});
            let json = json!({"metadata": {"name": "v"}, "spec": spec, "status": {"phase": "Bound"}});
            let volumes = Vec::from_iter(BoundVolume::read(&json.to_string()).unwrap());
            let only = node("a", json!({"metadata": {"labels": labels}}));
            assert_eq!(local_volumes(&volumes, &[&only], &[]).len(), usize::from(is_local), "{source} {keys:?}");
        }
    }
}
