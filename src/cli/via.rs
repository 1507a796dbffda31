//! Implements `--via openshift` for `decant drain` and `decant release`. Instead of creating a NodeDrain, the command
//! makes its request through OpenShift's Node annotations, as a node agent would.
//!
//! The command writes `drain-ID` or `uncordon-ID` to the Node's `desiredDrain` annotation. The controller answers by
//! copying that value to `lastAppliedDrain` when the request is done.

use std::sync::Arc;

use decant_api::{Duration, EventReason, names};
use decant_core::Result;
use decant_rules::{
    model::{Event, Node, kinds},
    safety::{Evidence, Hazard, Safety, judge_by_node},
};
use decant_runtime::{Client, Recorder, Store, clock, retrying};
use futures::future::join_all;
use serde_json::json;

use super::{
    connection::Connection,
    failure::{Failure, Outcome},
    liveness::ControllerLiveness,
    output,
};
use crate::cluster::Load;

#[derive(clap::Args)]
#[group(id = "protocol")]
pub struct Via {
    /// Make the request through this protocol's Node annotations, instead of with a NodeDrain
    #[arg(long, ignore_case = true, requires = "id", conflicts_with = "name", value_name = "PROTOCOL")]
    via: Option<ViaProtocol>,
    /// With --via, an ID that tells this request from earlier requests, such as the name of the configuration being
    /// applied
    #[arg(long, requires = "via", value_parser = request_id)]
    id: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum ViaProtocol {
    Openshift,
}

#[derive(Clone, Copy, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum Verb {
    Drain,
    Uncordon,
}

/// The result of trying to take back a request for a drain, which succeeds only while the drain has not started.
pub enum Withdrawal {
    Done,
    TooLate,
}

fn request_id(text: &str) -> Result<String, &'static str> {
    let is_valid = (1..=253).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_graphic());
    is_valid.then(|| text.to_owned()).ok_or("use 1 to 253 ASCII characters, without spaces")
}

impl Via {
    pub fn is_asked_for(&self) -> bool {
        self.via.is_some()
    }

    /// Makes the request on every node, and waits up to `limit` for the answers. With no `limit`, the function does not
    /// wait. Returns `None`, and does nothing, if `--via` was not given.
    pub async fn ask(
        &self,
        connection: &Connection,
        nodes: &[Arc<Node>],
        verb: Verb,
        limit: Option<Duration>,
    ) -> Option<Outcome> {
        let value = format!("{verb}-{}", self.via.and(self.id.as_ref())?);
        ControllerLiveness::check_and_warn(connection).await;
        let (client, events) = (&connection.client, Recorder::new(&connection.client));
        let outcomes = join_all(nodes.iter().map(|node| ask(client, &events, node, verb, &value, limit))).await;
        events.flush(client).await;
        let failures: Vec<_> = outcomes.into_iter().filter_map(Result::err).map(Failure::into_message).collect();
        Some(if failures.is_empty() { Ok(()) } else { Err(Failure::NotDone(decant_core::text::list(failures, 5))) })
    }
}

async fn ask(
    client: &Client,
    events: &Recorder,
    asked: &Node,
    verb: Verb,
    value: &str,
    limit: Option<Duration>,
) -> Outcome {
    let name = asked.name();
    let not_done = |why: &str| Failure::NotDone(format!("node {name} {why}"));
    let store = Load::Required.store::<Node>(client, kinds::nodes().named(name)).await?;
    let current = || store.get(name).filter(|node| node.meta.uid == asked.meta.uid);
    let says = |node: &Node, key| node.meta.annotations.get(key) == Some(value);
    let is_answered = |node: &Node| says(node, names::OPENSHIFT_APPLIED);
    let is_asked = |node: &Node| says(node, names::OPENSHIFT_DESIRED);

    // Safety is judged from the Node alone, because a node agent may have permission to read only its own Node. An
    // uncordon needs no safety check.
    let safety = |node: &Node, evidence| match verb {
        Verb::Drain => judge_by_node(Some(node), evidence, clock::now()),
        Verb::Uncordon => Safety::Safe,
    };

    // If `lastAppliedDrain` already has this value, that answer would pass for the answer to this request. It is
    // refused if another request has come since, or if the node was uncordoned for a while after its drain.
    let answered_before = current().filter(|node| is_answered(node));
    let asks_for_another = |node: &Node| !is_asked(node) && node.meta.annotations.has(names::OPENSHIFT_DESIRED);
    if answered_before.as_deref().is_some_and(asks_for_another) {
        return Err(not_done(&format!(
            "has had another request since {value}, so that answer no longer holds; use a new --id"
        )));
    }
    if answered_before
        .is_some_and(|node| safety(&node, Evidence::OldReport) == Safety::NotSafe(Hazard::CordonWasLifted))
    {
        return Err(not_done(&format!(
            "has had its cordon lifted, so pods may have come since {value}; use a new --id"
        )));
    }
    // The previous request is kept, because withdrawing this request means writing that value back.
    let earlier = current().and_then(|node| node.meta.annotations.get(names::OPENSHIFT_DESIRED).map(str::to_owned));
    retrying(async || match current().filter(|node| !is_asked(node)) {
        Some(node) => set_desired(&store, &node, Some(value)).await,
        None => Ok(()),
    })
    .await?;
    let Some(limit) = limit else { return output::line(&format!("{name}: requested {value}")) };

    // Late pods arrived after the drain had finished. The command waits for them too, although the request is answered.
    let has_late_pods = |node: &Node| matches!(safety(node, Evidence::NewReport), Safety::NotSafe(Hazard::LatePods(_)));
    let is_done = |node: &Node| is_answered(node) && !has_late_pods(node);
    let is_settled = store.until(|| current().is_none_or(|node| is_done(&node) || !is_asked(&node)));
    // The Node is watched until the request is done or replaced, or the Node is gone. The only error is the timeout.
    if store.follow_during(tokio::time::timeout(limit.std(), is_settled)).await.is_err() {
        if current().is_some_and(|node| is_answered(&node)) {
            return Err(not_done(&format!("has pods that came after its drain; see decant status {name}")));
        }
        // A request that is still queued is withdrawn, so that the drain does not start later, when nobody is watching.
        // A request that was on the Node before this command ran is left in place.
        let is_own = verb == Verb::Drain && earlier.as_deref() != Some(value);
        let is_queued = |node: &Node| !is_answered(node) && !node.is_out_of_service();
        let withdraw = async || match current().filter(|node| is_own && is_asked(node)).filter(|node| is_queued(node)) {
            Some(node) => set_desired(&store, &node, earlier.as_deref()).await.map(|()| Withdrawal::Done),
            None => Ok(Withdrawal::TooLate),
        };
        let what_now = if let Withdrawal::Done = retrying(withdraw).await? {
            "the drain had not started, so it was withdrawn; look for a DrainPolicy, \
             and check that the controller has --annotation-protocols openshift"
        } else {
            "the request goes on; see decant status, and check that the controller has --annotation-protocols openshift"
        };
        let why = format!("has no answer to {value} after {limit}; {what_now}");
        if verb == Verb::Drain {
            events.on(asked, &Event::warning(EventReason::FailedToDrain, format!("node {name} {why}")));
        }
        return Err(not_done(&why));
    }
    match current() {
        None => Err(not_done("is gone")),
        Some(node) if !is_asked(&node) => Err(not_done(&format!("no longer has the request {value}"))),
        Some(node) => match safety(&node, Evidence::NewReport) {
            Safety::Safe => output::line(&format!("{name}: applied {value}")),
            Safety::Unconfirmed => Err(not_done("is unreachable, so its pods may still be running")),
            Safety::NotSafe(_) => Err(not_done(&format!("has been uncordoned since {value}; use a new --id"))),
        },
    }
}

async fn set_desired(store: &Store<Node>, node: &Node, value: Option<&str>) -> Result<()> {
    store.patch(node, json!({"metadata": {"annotations": {names::OPENSHIFT_DESIRED: value}}})).await
}
