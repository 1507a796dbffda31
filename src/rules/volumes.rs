//! The volumes that are out of reach while some nodes are gone.

use std::{collections::HashMap, fmt};

use serde::Serialize;

use crate::{
    api::{EventReason, Uid},
    model::{BoundVolume, Event, Node},
    runtime::Error,
    text,
};

/// A bound PersistentVolume that only the going nodes can reach.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LocalVolume {
    pub volume: String,
    /// As `namespace/name`.
    pub claim: String,
    pub size: String,
    /// The nodes that can reach it.
    pub nodes: Vec<String>,
}

impl fmt::Display for LocalVolume {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (claim {}, {})", self.volume, self.claim, self.size)
    }
}

/// Those of `volumes` that one of `going` can reach, and none of `staying`.
pub fn local_volumes(volumes: &[BoundVolume], going: &[&Node], staying: &[&Node]) -> Vec<LocalVolume> {
    // All the volumes of a zone have the same affinity.
    let mut is_local = HashMap::new();
    let local = volumes.iter().filter_map(|volume| {
        let terms = volume.node_affinity.as_ref()?;
        let nodes: Vec<_> = going.iter().filter(|node| terms.allow(node)).map(|node| node.name().to_owned()).collect();
        let is_local = !nodes.is_empty()
            && *is_local.entry(terms).or_insert_with(|| !staying.iter().any(|node| terms.allow(node)));
        let BoundVolume { name, claim, size, .. } = volume;
        is_local.then(|| LocalVolume { volume: name.clone(), claim: claim.clone(), size: size.clone(), nodes })
    });
    local.collect()
}

/// The event for a removal that loses these volumes, if it loses any or that is not known.
pub fn warning(removal: &Uid, lost: Result<&[LocalVolume], &Error>) -> Option<Event> {
    let message = match lost {
        Ok([]) => return None,
        Ok(lost) => format!("once the node is removed, no node can reach {}", text::list(lost, 8)),
        Err(error) => format!("cannot tell whether the node has local volumes: {error}"),
    };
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
            let json = json!({"metadata": {"name": "v"}, "spec": {"nodeAffinity": {"required": terms}}, "status": {"phase": phase}});
            let volumes = Vec::from_iter(BoundVolume::read(&json.to_string()).unwrap());
            assert_eq!(local_volumes(&volumes, &[&a, &b], &[&c]).len(), usize::from(is_local), "{hosts:?} {phase}");
        }
    }
}
