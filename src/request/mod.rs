//! How a requester makes, finds, checks and releases its NodeDrain.
//!
//! The tie is a pair of labels. With an ownerReference, a foreground deletion of the requester would have the garbage
//! collector cancel the very drain that the deletion waits for.

pub mod recheck;

use std::{collections::BTreeMap, sync::Arc};

use kube::ResourceExt;
use serde_json::{Value, json};
use strum::{Display, EnumString};

use crate::{
    api::{NodeDrain, NodeDrainSpec, Target, names},
    cluster::{Custom, Error, Result, Store, objects::Node},
    text,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum Requester {
    Machine,
    Preservation,
    Openshift,
    Deckhouse,
    /// `decant drain`.
    Cli,
}

impl Requester {
    pub fn of(drain: &NodeDrain) -> Option<Self> {
        drain.labels().get(names::REQUESTER)?.parse().ok()
    }

    pub fn is_a_machine(self) -> bool {
        matches!(self, Self::Machine | Self::Preservation)
    }
}

/// Which of its requester's requests a NodeDrain serves.
pub fn id_of(drain: &NodeDrain) -> Option<&str> {
    drain.labels().get(names::REQUEST_ID).map(String::as_str)
}

/// Whether its requester has finished with it, though it is not yet released. Deckhouse lifts the cordon itself as soon
/// as it has its answer, and decant must not put that back.
pub fn has_lapsed(drain: &NodeDrain, node: &Node) -> bool {
    Requester::of(drain) == Some(Requester::Deckhouse) && !node.meta.annotations.has(names::DECKHOUSE_DRAINING)
}

/// Who asked for a drain, for people.
pub fn made_by(drain: &NodeDrain) -> String {
    match Requester::of(drain) {
        Some(Requester::Openshift) => "OpenShift".to_owned(),
        Some(Requester::Deckhouse) => "Deckhouse".to_owned(),
        Some(Requester::Machine | Requester::Preservation) => {
            format!("Machine {}", drain.annotations().get(names::MACHINE).map_or("", String::as_str))
        }
        Some(Requester::Cli) => format!("decant drain --name {}", id_of(drain).unwrap_or_default()),
        None => format!("NodeDrain {}", drain.name()),
    }
}

pub struct Request {
    requester: Requester,
    id: String,
    name: String,
    annotations: BTreeMap<String, String>,
    pub spec: NodeDrainSpec,
}

impl Request {
    /// `id` tells this request from the requester's others. It must be a valid label value.
    pub fn new(requester: Requester, id: &str, node: &Node) -> Self {
        let mut spec = NodeDrainSpec::new(node.name());
        spec.node_uid = Some(node.meta.uid.clone());
        // The same request always gets the same name, so that making it twice makes one object.
        let name =
            text::object_name(&format!("{requester}.{}", node.name()), &text::digest(&[id, node.meta.uid.as_str()]));
        // People type the names of their own requests, so those are plain where they fit.
        let plain =
            Some(format!("{id}.{}", node.name())).filter(|plain| requester == Requester::Cli && plain.len() <= 253);
        let name = plain.unwrap_or(name);
        Self { requester, id: id.to_owned(), name, annotations: BTreeMap::new(), spec }
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_served_by(&self, drain: &NodeDrain) -> bool {
        Requester::of(drain) == Some(self.requester)
            && id_of(drain) == Some(&self.id)
            && drain.spec.node_uid == self.spec.node_uid
    }

    /// Its NodeDrain, unless there is none or it is being released.
    pub fn find(&self, drains: &Store<NodeDrain>) -> Option<Arc<NodeDrain>> {
        drains.get(&self.name).filter(|drain| self.is_served_by(drain) && !drain.is_deleting())
    }

    /// Makes the NodeDrain if there is none. One that is being released has to go first, which wakes its requester.
    pub async fn make(&self, drains: &Store<NodeDrain>) -> Result<()> {
        match drains.get(&self.name) {
            Some(drain) if drain.is_deleting() || self.is_served_by(&drain) => return Ok(()),
            Some(_) => {
                return Err(Error::BadRequest(format!(
                    "NodeDrain {} exists but lacks decant's labels; delete it",
                    self.name
                )));
            }
            None => {}
        }
        let mut drain = NodeDrain::new(&self.name, self.spec.clone());
        let labels = [(names::REQUESTER, self.requester.to_string()), (names::REQUEST_ID, self.id.clone())];
        drain.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value)));
        drain.annotations_mut().clone_from(&self.annotations);
        // This saves the controller a write. From the command line it would block deletion if no controller runs.
        if self.requester != Requester::Cli {
            drain.finalizers_mut().push(names::DRAIN_FINALIZER.to_owned());
        }
        drains.create(&self.name, &drain).await
    }

    /// Makes the NodeDrain, or brings its spec into line.
    pub async fn enforce(&self, drains: &Store<NodeDrain>) -> Result<()> {
        match self.find(drains) {
            Some(drain) => change_spec(drains, &drain, &self.spec).await,
            None => self.make(drains).await,
        }
    }
}

/// Writes the fields in which `spec` differs, if any do.
pub async fn change_spec(drains: &Store<NodeDrain>, drain: &NodeDrain, spec: &NodeDrainSpec) -> Result<()> {
    if drain.spec == *spec {
        return Ok(());
    }
    let (Value::Object(old), Value::Object(mut new)) =
        (serde_json::to_value(&drain.spec)?, serde_json::to_value(spec)?)
    else {
        return Err(Error::BadRequest("a spec is not an object".to_owned()));
    };
    for field in old.keys() {
        new.entry(field).or_insert(Value::Null);
    }
    new.retain(|field, value| old.get(field) != Some(value));
    drains.patch(drain, json!({"spec": new})).await
}

/// Stops this request's evictions. A cordon in place stays, and a node not yet touched stays untouched.
pub async fn suspend(drains: &Store<NodeDrain>, drain: &NodeDrain, node: &Node) -> Result<()> {
    if !drain.is_admitted() && !node.is_held() {
        return drains.delete_unchanged(drain).await;
    }
    let mut spec = drain.spec.clone();
    spec.target = Target::Cordoned;
    change_spec(drains, drain, &spec).await
}

pub async fn release(drains: &Store<NodeDrain>, drain: &NodeDrain) -> Result<()> {
    if drain.is_deleting() { Ok(()) } else { drains.delete(drain).await }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A later version finds the requests of this one by these names.
    #[test]
    fn the_names_of_requests_are_stable() {
        let node = crate::fixtures::node("n", json!({}));
        for (requester, name) in [
            (Requester::Machine, "machine.n-c58d1a5147"),
            (Requester::Preservation, "preservation.n-c58d1a5147"),
            (Requester::Openshift, "openshift.n-c58d1a5147"),
            (Requester::Deckhouse, "deckhouse.n-c58d1a5147"),
            (Requester::Cli, "id.n"),
        ] {
            assert_eq!(Request::new(requester, "id", &node).name(), name);
        }
    }
}
