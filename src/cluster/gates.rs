//! Reads what a gate depends on, and tells whether the gate is open. A gate is a condition in a DrainPolicy that must
//! be met before a drain starts. It is a CEL expression over some objects, a Prometheus query, or a selector of pods
//! that must not be running on the node. [`decant_rules::gates`] has the rules that need no I/O.
//!
//! One read of a gate serves every node. An "objection" is a message that says why the gate is closed.

use std::{collections::HashMap, sync::Arc, time::Duration};

use decant_api::{Gate, ObjectGate, PodRef, PodsGate, names};
use decant_core::{Error, Version, text};
use decant_rules::{
    expression::Expression,
    gates::{self, GateForm},
    model::{Node, Pod, kinds},
};
use parking_lot::Mutex;
use serde_json::Value;

use super::{
    gate_objects::{GateObjects, MOST_BYTES, ObjectsError, without_managed_fields},
    off_thread::evaluate_off_thread,
    stores::Cluster,
};

const LONGEST_READ_OF_PODS: Duration = Duration::from_secs(30);

/// A cache of Nodes for one gate whose expression reads the Node. By node name, it has the Node's resourceVersion and
/// the fields that the expression reads, so that a Node is read from the API server again only when it changes.
pub type GateNodes = HashMap<String, (Version, Arc<Value>)>;

/// Why a gate could not be read. In the messages, "it" is the gate, which the caller names.
#[derive(Debug, thiserror::Error)]
pub enum GateError {
    #[error("it needs --prometheus-url, which is not set")]
    NoPrometheus,
    #[error("{0}; for the controller, grant that in a ClusterRole labelled {label}=true", label = names::AGGREGATE_TO_GATES)]
    MissingRight(Error),
    #[error("its objects are over {}; narrow the selector", text::size(MOST_BYTES))]
    OverTheLimit,
    #[error("{0}")]
    Other(String),
}

impl From<Error> for GateError {
    fn from(error: Error) -> Self {
        if error.is_missing_right() { Self::MissingRight(error) } else { Self::Other(error.to_string()) }
    }
}

impl From<ObjectsError> for GateError {
    fn from(error: ObjectsError) -> Self {
        match error {
            ObjectsError::OverTheLimit => Self::OverTheLimit,
            ObjectsError::TimedOut(limit) => Self::Other(format!("it was not read within {limit:?}")),
            ObjectsError::Api(error) => error.into(),
        }
    }
}

/// What was read for a gate.
pub enum GateReading {
    Objects {
        expression: Arc<Expression>,
        objects: Arc<GateObjects>,
        /// A cache of the expression's objections, keyed by the fields of a Node that the expression reads. Many nodes
        /// have the same values in those fields, such as the nodes of one zone.
        verdicts: Mutex<HashMap<String, Option<String>>>,
    },
    /// A Prometheus query's result, each series in PromQL's notation. The gate is closed if there is any series.
    Series(Vec<String>),
    /// The unfinished pods that the gate's selector matches, by the name of their node. The gate is closed for those
    /// nodes.
    Pods(HashMap<String, Vec<PodRef>>),
}

impl GateReading {
    /// Whether the reading has to be dropped as soon as it has been used. A large set of objects keeps the only permit
    /// of a semaphore, which the read of every other large set waits for.
    pub fn is_large(&self) -> bool {
        matches!(self, Self::Objects { objects, .. } if objects.is_large())
    }

    /// For a gate that does not depend on the node, returns why the gate is closed, or `None` if it is open.
    pub async fn objection_for_any_node(&self) -> Option<String> {
        self.objection("", Arc::default()).await
    }

    /// Returns why the gate is closed for `node`. `seen` has the fields of the Node that the expression reads.
    async fn objection(&self, node: &str, seen: Arc<Value>) -> Option<String> {
        match self {
            Self::Series(series) => (!series.is_empty()).then(|| format!("its query found {}", text::list(series, 3))),
            Self::Pods(by_node) => by_node.get(node).map(|pods| format!("the node runs {}", text::list(pods, 3))),
            Self::Objects { expression, objects, verdicts } => {
                let likeness = seen.to_string();
                if let Some(verdict) = verdicts.lock().get(&likeness) {
                    return verdict.clone();
                }
                // The guard is kept until the evaluation has ended, so that only one expression at a time runs on a
                // large set.
                let _turn = if objects.is_large() { Some(objects.evaluating.lock().await) } else { None };
                let (expression, objects) = (expression.clone(), objects.clone());
                let verdict =
                    evaluate_off_thread(move |is_late| expression.objection(&objects.objects, &seen, is_late)).await;
                verdicts.lock().insert(likeness, verdict.clone());
                verdict
            }
        }
    }
}

impl Cluster {
    pub async fn read_gate(&self, gate: &Gate) -> Result<GateReading, GateError> {
        match GateForm::of(gate).map_err(|why| GateError::Other(format!("it{why}")))? {
            GateForm::Object(gate) => self.read_objects(gate).await,
            GateForm::Pods(gate) => self.read_pods(gate).await,
            GateForm::Prometheus(gate) => {
                let prometheus = self.prometheus.as_ref().ok_or(GateError::NoPrometheus)?;
                prometheus.query(&gate.query).await.map(GateReading::Series).map_err(GateError::Other)
            }
        }
    }

    /// Returns why the gate is closed for `node`, or `None` if it is open. This may read the Node from the API server
    /// and add it to `known`, which must not be shared with another gate, whose expression may read different fields.
    pub async fn judge_gate(&self, reading: &GateReading, node: &Node, known: &mut GateNodes) -> Option<String> {
        let seen = match reading {
            GateReading::Objects { expression, .. } if expression.reads_the_node() => {
                self.node_as_seen_by(expression, node, known).await
            }
            _ => Ok(Arc::default()),
        };
        match seen {
            Ok(seen) => reading.objection(node.name(), seen).await,
            Err(error) => Some(format!("cannot read the Node: {error}")),
        }
    }

    /// Returns the fields of the Node that `expression` reads. They come from the API server or from `known`, because
    /// the store keeps only some of a Node's fields.
    async fn node_as_seen_by(
        &self,
        expression: &Expression,
        node: &Node,
        known: &mut GateNodes,
    ) -> Result<Arc<Value>, Error> {
        let version = self.nodes.latest(node).map_or(node.meta.resource_version, |latest| latest.meta.resource_version);
        if let Some((_, seen)) = known.get(node.name()).filter(|(known, _)| *known == version) {
            return Ok(seen.clone());
        }
        let whole = self.client.get_json(&kinds::nodes(), node.name()).await?.map(without_managed_fields);
        let seen = Arc::new(expression.part_read_of(&whole.unwrap_or_default()));
        known.insert(node.name().to_owned(), (version, seen.clone()));
        Ok(seen)
    }

    /// Reads the objects of a gate that has a CEL expression. It is an error if there are none, so that a mistyped name
    /// or selector does not leave the gate open.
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
        let objects = self.gate_objects.read(&self.client, gate, query).await?;
        if objects.objects.is_empty() {
            let selector = text::shorten(&selector.clone().unwrap_or_default().to_string(), 200);
            let which = name.clone().unwrap_or_else(|| format!("that matches {selector:?}"));
            let place =
                namespace.as_ref().map(|namespace| format!(" in the namespace {namespace}")).unwrap_or_default();
            return fail(format!("there is no {kind} {which}{place}"));
        }
        Ok(GateReading::Objects { expression: expression.into(), objects, verdicts: Mutex::default() })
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
        let query = kinds::pods().selected_by(&gate.selector);
        let read = tokio::time::timeout(LONGEST_READ_OF_PODS, self.client.for_each(&query, keep)).await;
        // The first `?` is for the timeout, and the second is for the list itself.
        read.map_err(|_| ObjectsError::TimedOut(LONGEST_READ_OF_PODS))??;
        Ok(GateReading::Pods(by_node))
    }
}
