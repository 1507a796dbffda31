//! How a requester makes, finds and deletes its NodeDrain.
//!
//! A pair of labels says whose a NodeDrain is. With an ownerReference, a foreground deletion of the requester would have the garbage
//! collector cancel the very drain that the deletion waits for.

use std::{collections::BTreeMap, sync::Arc};

use decant_api::{NodeDrain, NodeDrainSpec, Target, names};
use decant_core::{Custom, Error, Result, text};
use decant_rules::model::Node;
use decant_runtime::Store;
use kube::ResourceExt;
use serde_json::{Value, json};

/// The label of its requester.
pub fn label_of(drain: &NodeDrain) -> Option<&str> {
    drain.labels().get(names::REQUESTER).map(String::as_str)
}

/// Which of its requester's requests a NodeDrain serves.
pub fn id_of(drain: &NodeDrain) -> Option<&str> {
    drain.labels().get(names::REQUEST_ID).map(String::as_str)
}

/// A NodeDrain that a requester wants to exist.
pub struct Request {
    requester: &'static str,
    id: String,
    has_finalizer: bool,
    name: String,
    annotations: BTreeMap<String, String>,
    /// The annotations that are kept as the requester has them, present or not.
    passed_on: Vec<&'static str>,
    pub spec: NodeDrainSpec,
}

impl Request {
    /// `requester` is the requester's label, and `id` tells this request from its others. Both must be valid label values.
    pub fn new(requester: &'static str, id: &str, node: &Node) -> Self {
        let mut spec = NodeDrainSpec::new(node.name());
        spec.node_uid = Some(node.meta.uid.clone());
        // The same request always gets the same name, so that making it twice makes one object.
        let stem = format!("{requester}.{}", node.name());
        let name = text::object_name(&stem, &text::digest(&[id, node.meta.uid.as_str()]));
        Self {
            requester,
            id: id.to_owned(),
            has_finalizer: true,
            name,
            annotations: BTreeMap::new(),
            passed_on: Vec::new(),
            spec,
        }
    }

    pub fn named(self, name: String) -> Self {
        Self { name, ..self }
    }

    /// Leaves the finalizer for the engine to add, which costs it a write.
    pub fn without_finalizer(self) -> Self {
        Self { has_finalizer: false, ..self }
    }

    pub fn annotated(mut self, key: &str, value: &str) -> Self {
        self.annotations.insert(key.to_owned(), value.to_owned());
        self
    }

    /// Names whoever asked, if that is known.
    pub fn by(mut self, user: Option<&str>) -> Self {
        self.annotations.extend(user.map(|user| (names::USER.to_owned(), user.to_owned())));
        self
    }

    pub fn passing_on(mut self, key: &'static str, value: Option<&str>) -> Self {
        self.passed_on.push(key);
        self.annotations.extend(value.map(|value| (key.to_owned(), value.to_owned())));
        self
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn is_served_by(&self, drain: &NodeDrain) -> bool {
        let has_its_labels = label_of(drain) == Some(self.requester) && id_of(drain) == Some(&self.id);
        has_its_labels && drain.spec.node_uid == self.spec.node_uid
    }

    /// Whether [`Request::enforce`] would leave `drain` as it is.
    pub fn is_met_by(&self, drain: &NodeDrain) -> bool {
        drain.spec == self.spec
            && self.passed_on.iter().all(|key| drain.annotations().get(*key) == self.annotations.get(*key))
    }

    /// Its NodeDrain, unless there is none or it is being released.
    pub fn find(&self, drains: &Store<NodeDrain>) -> Option<Arc<NodeDrain>> {
        drains.get(&self.name).filter(|drain| self.is_served_by(drain) && !drain.is_deleting())
    }

    /// Makes the NodeDrain if there is none. If an earlier one is being released, call this again once that is gone.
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
        drains.create(&self.name, &self.manifest()).await
    }

    pub fn manifest(&self) -> NodeDrain {
        let mut drain = NodeDrain::new(&self.name, self.spec.clone());
        let labels = [(names::REQUESTER, self.requester.to_owned()), (names::REQUEST_ID, self.id.clone())];
        drain.labels_mut().extend(labels.map(|(key, value)| (key.to_owned(), value)));
        drain.annotations_mut().clone_from(&self.annotations);
        if self.has_finalizer {
            drain.finalizers_mut().push(names::DRAIN_FINALIZER.to_owned());
        }
        drain
    }

    /// Makes the NodeDrain, or brings its spec and the annotations that it passes on into line.
    pub async fn enforce(&self, drains: &Store<NodeDrain>) -> Result<()> {
        let Some(drain) = self.find(drains) else { return self.make(drains).await };
        let differs = |key: &&&str| drain.annotations().get(**key) != self.annotations.get(**key);
        for key in self.passed_on.iter().filter(differs) {
            let Some(drain) = drains.latest(&drain) else { return Ok(()) };
            drains.patch(&drain, json!({"metadata": {"annotations": {*key: self.annotations.get(*key)}}})).await?;
        }
        match drains.latest(&drain) {
            Some(drain) => change_spec(drains, &drain, &self.spec).await,
            None => Ok(()),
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

/// The engine then releases it.
pub async fn delete(drains: &Store<NodeDrain>, drain: &NodeDrain) -> Result<()> {
    if drain.is_deleting() { Ok(()) } else { drains.delete(drain).await }
}

/// The same, but the node stays cordoned for a person to return.
pub async fn delete_keeping_cordon(drains: &Store<NodeDrain>, drain: &NodeDrain) -> Result<()> {
    if !drain.is_deleting() && !drain.is_annotated(&[names::KEEP_CORDON]) {
        drains.patch(drain, json!({"metadata": {"annotations": {names::KEEP_CORDON: ""}}})).await?;
    }
    delete(drains, drain).await
}
