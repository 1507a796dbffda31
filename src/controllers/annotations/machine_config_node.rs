//! Shows the progress of OpenShift's annotation protocol in the conditions of the Node's MachineConfigNode. In that
//! protocol, the `desiredDrain` annotation is a request, and decant answers by copying it to `lastAppliedDrain`.
//!
//! This controller has a queue of its own, so that a write that fails or hangs does not delay any drain.

use std::sync::Arc;

use decant_api::{ConditionStatus, NodeDrain, Reason, names};
use decant_core::{Cached, Identity, Meta, ObjectRef, Query, Result, text};
use decant_rules::model::{ForeignConditions, NewCondition, Node};
use decant_runtime::{Next, Queue, Reconciler, Store, clock};
use futures::future::LocalBoxFuture;
use serde::Deserialize;
use serde_json::json;
use tracing::{Span, error_span};

use super::openshift::OpenShift;
use crate::{
    cluster::{Cluster, DrainLookups},
    controllers::{
        adapters::report,
        requesters::{
            request,
            requester::{Requester, RequesterTask, TaskContext},
            settings::AnnotationProtocol,
        },
    },
};

#[derive(Deserialize)]
struct MachineConfigNode {
    metadata: Meta,
    #[serde(default)]
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    conditions: ForeignConditions,
}

impl Cached for MachineConfigNode {
    fn identity(&self) -> Identity<'_> {
        self.metadata.identity()
    }
}

/// Returns the task that writes the conditions, or `None` if OpenShift's protocol is turned off.
pub fn task(context: &TaskContext) -> Option<Box<dyn RequesterTask>> {
    let is_enabled = context.settings.annotation_protocols.contains(&AnnotationProtocol::Openshift);
    is_enabled.then(|| Box::new(ConditionWriter(context.cluster.clone())) as _)
}

struct ConditionWriter(Arc<Cluster>);

/// The request that this replica has seen unanswered on a Node, and the conditions that it last wrote for the request.
/// OpenShift's daemon resets the conditions after each update, so a request that was answered earlier must not be
/// reported again.
#[derive(Default)]
struct Reported {
    request: Option<String>,
    conditions: Vec<NewCondition>,
}

impl RequesterTask for ConditionWriter {
    fn run(&self) -> LocalBoxFuture<'_, ()> {
        Box::pin(async {
            let (cluster, queue) = (&self.0, Queue::default());
            let nodes = queue.handle();
            let enqueue = |node: &Node| {
                if unanswered(node).is_some() {
                    nodes.enqueue(node.object_ref());
                }
            };
            let enqueue_all = || cluster.nodes.all().iter().for_each(|node| enqueue(node));
            tokio::join!(
                cluster.nodes.subscribe(enqueue_all, |old, new| old.into_iter().chain(new).for_each(enqueue)),
                cluster.drains.subscribe(enqueue_all, |_, new| {
                    new.and_then(|drain| cluster.nodes.get(&drain.spec.node_name))
                        .iter()
                        .for_each(|node| enqueue(node));
                }),
                cluster.run(queue, self),
            );
        })
    }
}

impl Reconciler for ConditionWriter {
    const NAME: &'static str = "machine-config-node";
    const CONCURRENCY: usize = 16;
    type Key = ObjectRef<Node>;
    type State = Reported;

    fn span(node: &Self::Key) -> Span {
        error_span!("machine_config_node", %node)
    }

    async fn reconcile(&self, key: &Self::Key, reported: &mut Reported) -> Result<Next> {
        let Some(node) = self.0.nodes.get(key.name()) else { return Ok(Next::Done) };
        let (is_answered, applied) = (unanswered(&node).is_none(), node.meta.annotations.get(names::OPENSHIFT_APPLIED));
        // A request that has just been answered is reported one last time. `Next::Done` then drops `reported`, so that
        // the request is not reported again.
        let earlier = reported.request.take().filter(|request| Some(request.as_str()) == applied);
        let Some(request) = unanswered(&node).map(str::to_owned).or(earlier) else { return Ok(Next::Done) };
        let drains = self.0.drains.of_node(node.name());
        let id = text::digest(&[&request]);
        let drain = drains.iter().find(|drain| OpenShift.owns(drain) && request::id_of(drain) == Some(&id));
        let conditions = conditions(&request, is_answered, drain.map(AsRef::as_ref));
        reported.request = Some(request);
        if conditions != reported.conditions {
            self.write(node.name(), &conditions).await?;
            reported.conditions = conditions;
        }
        Ok(if is_answered { Next::Done } else { Next::OnChange })
    }
}

impl ConditionWriter {
    async fn write(&self, node: &str, new: &[NewCondition]) -> Result<()> {
        let query = Query::custom("machineconfiguration.openshift.io", "v1", "MachineConfigNode", "machineconfignodes");
        let store = Store::<MachineConfigNode>::new(&self.0.client, query);
        let object = match store.refresh(node).await {
            // The protocol is also used on clusters that have no MachineConfigNode kind, and in installs that lack the
            // permissions from `config/openshift/`. Neither case is an error.
            Err(error) if error.is_unknown_kind() || error.is_missing_right() => None,
            read => read?,
        };
        let Some(object) = object else { return Ok(()) };
        let mut conditions = object.status.conditions.clone();
        // `set` updates `conditions` and returns whether it changed anything. `count` is used because `any` would stop
        // at the first change.
        if new.iter().filter(|condition| conditions.set(condition, clock::now())).count() > 0 {
            store.merge_status(&object, json!({"conditions": conditions})).await?;
        }
        Ok(())
    }
}

/// Returns the value of `desiredDrain`, if decant has not answered it yet.
fn unanswered(node: &Node) -> Option<&str> {
    let annotations = &node.meta.annotations;
    annotations
        .get(names::OPENSHIFT_DESIRED)
        .filter(|desired| Some(*desired) != annotations.get(names::OPENSHIFT_APPLIED))
}

/// Returns the conditions for `request`, which is a value of `desiredDrain`. A step that is not done yet has the status
/// `Unknown`, and a request that is neither a drain nor an uncordon gets no conditions.
fn conditions(request: &str, is_answered: bool, drain: Option<&NodeDrain>) -> Vec<NewCondition> {
    let condition = |r#type, is_done, reason: &str, message: &str| NewCondition {
        r#type,
        status: if is_done { ConditionStatus::True } else { ConditionStatus::Unknown },
        reason: reason.to_owned(),
        message: message.to_owned(),
    };
    match request.split('-').next() {
        Some("drain") => {
            let is_cordoned = is_answered || drain.is_some_and(NodeDrain::is_cordoned);
            let (reason, message) = match drain.map(report::of_drain) {
                _ if is_answered => (Reason::Drained.to_string(), "decant has drained the node".to_owned()),
                Some(wait) => (wait.reason.to_string(), wait.message),
                None => (Reason::Draining.to_string(), "decant is starting the drain".to_owned()),
            };
            let cordon = if is_cordoned { ("Cordoned", "decant has cordoned the node") } else { (&*reason, &*message) };
            vec![
                condition("UpdateExecuted", false, &reason, &message),
                condition("Cordoned", is_cordoned, cordon.0, cordon.1),
                condition("Drained", is_answered, &reason, &message),
            ]
        }
        Some("uncordon") => {
            let (reason, message) = if is_answered {
                ("Uncordoned", "decant has released the node")
            } else {
                ("Releasing", "decant is releasing the node")
            };
            ["UpdateComplete", "Uncordoned"].map(|r#type| condition(r#type, is_answered, reason, message)).into()
        }
        _ => Vec::new(),
    }
}
