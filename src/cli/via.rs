//! Asking through OpenShift's annotations, as a node agent would, instead of with a NodeDrain.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::json;

use super::{
    attendance::Attendance,
    failure::{Failure, Outcome},
    output,
};
use crate::{
    api::{ConditionType, Duration, EventReason, Reason, names},
    cluster::{
        Caches, Event, Query, Store,
        objects::{Node, Readiness},
        retrying,
    },
};

#[derive(clap::Args)]
#[group(id = "protocol")]
pub struct Via {
    /// Ask through this protocol's Node annotations, instead of with a NodeDrain
    #[arg(long, ignore_case = true, requires = "id", conflicts_with = "name", value_name = "PROTOCOL")]
    via: Option<Protocol>,
    /// What tells this request from earlier ones, such as the configuration being applied
    #[arg(long, requires = "via", value_parser = request_id)]
    id: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Protocol {
    Openshift,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Drain,
    Uncordon,
}

fn request_id(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=253).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then(|| text.to_owned()).ok_or("use 1 to 253 ASCII characters, without spaces")
}

impl Via {
    pub fn is_asked_for(&self) -> bool {
        self.via.is_some()
    }

    /// `None` unless the flags ask for a protocol. With no `limit`, it does not wait for the answer.
    pub async fn ask(
        &self,
        caches: &Caches,
        nodes: &[Arc<Node>],
        verb: Verb,
        limit: Option<Duration>,
    ) -> Option<Outcome> {
        let value = format!("{verb}-{}", self.via.and(self.id.as_ref())?);
        Attendance::check_and_warn(caches).await;
        let outcomes = join_all(nodes.iter().map(|node| ask(caches, node, verb, &value, limit))).await;
        caches.events.flush().await;
        let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(Failure::into_message).collect();
        Some(if failures.is_empty() { Ok(()) } else { Err(Failure::NotDone(crate::text::list(failures, 5))) })
    }
}

async fn ask(caches: &Caches, asked: &Node, verb: Verb, value: &str, limit: Option<Duration>) -> Outcome {
    let name = asked.name();
    let not_done = |why: &str| Failure::NotDone(format!("node {name} {why}"));
    let store = Store::<Node>::new(&caches.cluster, Query::NODES.named(name));
    store.relist().await?;
    let current = || store.get(name).filter(|node| node.meta.uid == asked.meta.uid);
    let says = |node: &Node, key| node.meta.annotations.get(key) == Some(value);
    let is_answered = |node: &Node| says(node, names::OPENSHIFT_APPLIED);
    let is_asked = |node: &Node| says(node, names::OPENSHIFT_DESIRED);

    if current().is_some_and(|node| {
        is_answered(&node) && !is_asked(&node) && node.meta.annotations.has(names::OPENSHIFT_DESIRED)
    }) {
        return Err(not_done(&format!(
            "has had another request since {value}, so that answer no longer holds; use a new --id"
        )));
    }
    if verb == Verb::Drain && current().is_some_and(|node| is_answered(&node) && node.open_until().is_some()) {
        return Err(not_done(&format!(
            "has had its cordon lifted, so pods may have come since {value}; use a new --id"
        )));
    }
    let earlier = current().and_then(|node| node.meta.annotations.get(names::OPENSHIFT_DESIRED).map(str::to_owned));
    retrying(async || match current().filter(|node| !is_asked(node)) {
        Some(node) => set_desired(&store, &node, Some(value)).await,
        None => Ok(()),
    })
    .await?;
    let Some(limit) = limit else { return output::line(&format!("{name}: requested {value}")) };

    // An answer from earlier says nothing of the pods that came since, but the Node's condition does.
    let has_late_pods = |node: &Node| {
        verb == Verb::Drain
            && node
                .condition(ConditionType::Drained.into())
                .is_some_and(|drained| drained.reason == Reason::LatePods.to_string())
    };
    let is_settled =
        store.until(|| current().is_none_or(|node| (is_answered(&node) && !has_late_pods(&node)) || !is_asked(&node)));
    if store.follow_during(tokio::time::timeout(limit.std(), is_settled)).await.is_err() {
        if current().is_some_and(|node| is_answered(&node)) {
            return Err(not_done(&format!("has pods that came after its drain; see decant status {name}")));
        }
        // A request that has not had its turn must not get it later, when nobody is watching. One that was
        // there already is not this command's to take back.
        let is_own = verb == Verb::Drain && earlier.as_deref() != Some(value);
        let withdraw =
            async || match current().filter(|node| is_own && is_asked(node) && !is_answered(node) && !node.is_held()) {
                Some(node) => set_desired(&store, &node, earlier.as_deref()).await.map(|()| true),
                None => Ok(false),
            };
        let what_now = if retrying(withdraw).await? {
            "it had not started, so it was withdrawn; look for a DrainPolicy, \
             and check that the controller has --annotation-protocols openshift"
        } else {
            "it goes on; see decant status, and check that the controller has --annotation-protocols openshift"
        };
        let why = format!("has no answer to {value} after {limit}; {what_now}");
        if verb == Verb::Drain {
            caches.events.on_node(asked, &Event::warning(EventReason::FailedToDrain, format!("node {name} {why}")));
        }
        return Err(not_done(&why));
    }
    match current() {
        None => Err(not_done("is gone")),
        Some(node) if !is_asked(&node) => Err(not_done(&format!("no longer has the request {value}"))),
        Some(node) if verb == Verb::Drain && node.readiness() == Readiness::Unreachable => {
            Err(not_done("is unreachable, so its pods may still be running"))
        }
        Some(node) if verb == Verb::Drain && !node.is_cordoned() => {
            Err(not_done(&format!("has been uncordoned since {value}; use a new --id")))
        }
        Some(_) => output::line(&format!("{name}: applied {value}")),
    }
}

async fn set_desired(store: &Store<Node>, node: &Node, value: Option<&str>) -> crate::cluster::Result<()> {
    store.patch(node, json!({"metadata": {"annotations": {names::OPENSHIFT_DESIRED: value}}})).await
}
