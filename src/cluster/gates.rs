//! The reads behind [`crate::rules::gates`].

use std::{collections::HashMap, sync::Arc, time::Duration};

use serde::de::Error as _;
use serde_json::Value;

use super::{off_thread::evaluate_off_thread, stores::Cluster};
use crate::{
    api::{Gate, ObjectGate, PodsGate, names},
    model::{Node, Pod, kinds},
    rules::{
        expression::Expression,
        gates::{self, GateForm, GateNode, GateReading},
    },
    runtime::{Error, Version},
    text,
};

const LONGEST_READ: Duration = Duration::from_secs(30);

/// Of all of a gate's objects, as JSON.
const MOST_BYTES: usize = 64 << 20;

/// Whole Nodes that were read for expressions, by name, so that one is read again only when it changes.
pub type GateNodes = HashMap<String, (Version, Arc<Value>)>;

#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error("it needs --prometheus-url, which is not set")]
    NoPrometheus,
    #[error("{0}; for the controller, grant that in a ClusterRole labelled {label}=true", label = names::AGGREGATE_TO_GATES)]
    MissingRight(Error),
    #[error("{0}")]
    Other(String),
}

impl From<Error> for GateError {
    fn from(error: Error) -> Self {
        if error.is_missing_right() { Self::MissingRight(error) } else { Self::Other(error.to_string()) }
    }
}

impl Cluster {
    pub async fn read_gate(&self, gate: &Gate) -> Result<GateReading, GateError> {
        let read = async {
            match GateForm::of(gate).map_err(|why| GateError::Other(format!("it{why}")))? {
                GateForm::Object(gate) => self.read_objects(gate).await,
                GateForm::Pods(gate) => self.read_pods(gate).await,
                GateForm::Prometheus(gate) => {
                    let prometheus = self.prometheus.as_ref().ok_or(GateError::NoPrometheus)?;
                    prometheus.query(&gate.query).await.map(GateReading::Series).map_err(GateError::Other)
                }
            }
        };
        let late = |_| Err(GateError::Other(format!("it was not read within {LONGEST_READ:?}")));
        tokio::time::timeout(LONGEST_READ, read).await.unwrap_or_else(late)
    }

    /// What closes the gate for `node`, if anything does.
    pub async fn judge_gate(&self, reading: &Arc<GateReading>, node: &Node, known: &mut GateNodes) -> Option<String> {
        let needs_the_whole = matches!(&**reading, GateReading::Objects(expression, _) if expression.reads_the_node());
        match if needs_the_whole { self.whole_node(node, known).await } else { Ok(Arc::default()) } {
            Ok(object) => judge(reading, GateNode { name: node.name().to_owned(), object }).await,
            Err(error) => Some(format!("cannot read the Node: {error}")),
        }
    }

    /// For a gate that does not depend on the node.
    pub async fn judge_gate_for_any_node(reading: &Arc<GateReading>) -> Option<String> {
        judge(reading, GateNode::default()).await
    }

    async fn whole_node(&self, node: &Node, known: &mut GateNodes) -> Result<Arc<Value>, Error> {
        let version = self.nodes.latest(node).map_or(node.meta.resource_version, |latest| latest.meta.resource_version);
        if let Some((_, whole)) = known.get(node.name()).filter(|(known, _)| *known == version) {
            return Ok(whole.clone());
        }
        let whole = Arc::new(
            self.client.get_json(&kinds::nodes(), node.name()).await?.map(without_managed_fields).unwrap_or_default(),
        );
        known.insert(node.name().to_owned(), (version, whole.clone()));
        Ok(whole)
    }

    async fn read_objects(&self, gate: &ObjectGate) -> Result<GateReading, GateError> {
        let ObjectGate { api_version, kind, namespace, name, selector, expression } = gate;
        let fail = |message: String| Err(GateError::Other(message));
        let expression = Expression::compile(expression, gates::VARIABLES)
            .map_err(|why| GateError::Other(format!("its expression {why}")))?;
        let discovered = match self.client.discover_version(api_version, kind).await {
            Err(error) if error.code() == Some(404) => None,
            other => other?,
        };
        let query = match (discovered, namespace) {
            (None, _) => return fail(format!("the cluster serves no kind {kind} in {api_version}")),
            _ if api_version == "v1" && kind == "Secret" => return fail("a gate may not read Secrets".to_owned()),
            (Some(found), None) if found.namespaced && name.is_some() => {
                return fail(format!("a {kind} needs a namespace"));
            }
            (Some(found), Some(_)) if !found.namespaced => {
                return fail(format!("a {kind} has no namespace; leave it out"));
            }
            (Some(found), namespace) => found.query.within(namespace.as_deref().unwrap_or_default()),
        };
        let (mut objects, mut bytes) = (Vec::new(), 0);
        let mut keep = |object: Value| {
            let mut object = without_managed_fields(object);
            // The items of a list of a built-in kind lack these.
            if let Some(fields) = object.as_object_mut() {
                fields.extend(
                    [("apiVersion", api_version), ("kind", kind)]
                        .map(|(key, value)| (key.to_owned(), value.as_str().into())),
                );
            }
            let json = object.to_string();
            bytes += json.len();
            objects.push(json);
            if bytes > MOST_BYTES {
                Err(serde_json::Error::custom("they are over 64 MiB; narrow the selector"))
            } else {
                Ok(())
            }
        };
        let selector = selector.clone().unwrap_or_default();
        match name {
            Some(name) => self.client.get_json(&query, name).await?.map_or(Ok(()), keep).map_err(Error::from)?,
            None => {
                self.client.for_each(&query.selected_by(&selector), |json| keep(serde_json::from_str(json)?)).await?;
            }
        }
        if objects.is_empty() {
            let which = name
                .as_ref()
                .map_or_else(|| format!("that matches {:?}", text::shorten(&selector.to_string(), 200)), String::clone);
            let place =
                namespace.as_ref().map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default();
            return fail(format!("there is no {kind} {which}{place}"));
        }
        Ok(GateReading::Objects(expression, objects))
    }

    async fn read_pods(&self, gate: &PodsGate) -> Result<GateReading, GateError> {
        let mut by_node: HashMap<_, Vec<_>> = HashMap::new();
        let keep = |json: &str| {
            let pod: Pod = serde_json::from_str(json)?;
            if !pod.is_finished() {
                by_node.entry(pod.spec.node_name.clone()).or_default().push(pod.reference());
            }
            Ok(())
        };
        self.client.for_each(&kinds::pods().selected_by(&gate.selector), keep).await?;
        Ok(GateReading::Pods(by_node))
    }
}

async fn judge(reading: &Arc<GateReading>, node: GateNode) -> Option<String> {
    let reading = reading.clone();
    evaluate_off_thread(move |is_late| reading.objection(&node, is_late)).await
}

fn without_managed_fields(mut object: Value) -> Value {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.remove("managedFields");
    }
    object
}
