//! This module is a minimal loop that drains nodes with only the requests that decant's safety guarantees require for a
//! NodeDrain. Timing the loop separates the cost of those requests from the cost of the controller itself.

use std::{
    collections::HashMap,
    sync::{Arc, mpsc},
};

use anyhow::Result;
use decant_lab::{
    Task,
    api::{Api, Seen},
    objects::{self, DRAINS, Object, PODS, POLICIES},
    wait::PATIENCE,
};
use futures::future::try_join_all;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use super::stage::Stage;

/// This type counts pod deletions with a single watch of all the stage's pods. The watch is started before the timing
/// begins, as the watch of the `Floor` contender is, so that the two can be compared.
pub struct Deletions {
    /// A node's semaphore gains one permit for every pod that has been deleted from that node.
    by_node: Arc<HashMap<String, Semaphore>>,
    _watch: Task,
}

impl Deletions {
    pub fn watch(stage: &Stage) -> Result<Self> {
        let by_node: Arc<HashMap<_, _>> =
            Arc::new(stage.timed.iter().map(|node| (node.name().to_owned(), Semaphore::new(0))).collect());
        let (listed, is_listed) = mpsc::channel();
        let (api, pods, counted) = (stage.lab.api.clone(), stage.pods(), by_node.clone());
        let see = move |seen| match seen {
            Seen::Listed(_) => _ = listed.send(()),
            Seen::Deleted(pod) => counted[pod.text("/spec/nodeName")].add_permits(1),
            _ => {}
        };
        let watch = Task::spawn(async move { api.follow(&pods, see).await });
        is_listed.recv_timeout(PATIENCE)?;
        Ok(Self { by_node, _watch: watch })
    }
}

/// Drains all the timed nodes of `stage` at once. `peer` is the client that sends the requests which the controller
/// would send.
pub async fn drain_all(stage: &Stage<'_>, peer: &Api, deletions: &Deletions) -> Result<()> {
    let drains = stage.timed.iter().map(|node| drain(stage, peer, node, &deletions.by_node[node.name()]));
    tokio::try_join!(peer.send("GET", POLICIES, &Value::Null), try_join_all(drains)).map(drop)
}

async fn drain(stage: &Stage<'_>, peer: &Api, node: &Value, gone: &Semaphore) -> Result<()> {
    let (path, now) = (format!("{DRAINS}/{}", node.name()), chrono::Utc::now().format("%FT%TZ").to_string());
    let store = async |drain: Value, status: Value| {
        peer.send("PUT", &format!("{path}/status"), &drain.with(json!({"status": status}))).await
    };
    let conditions = |drained: &str, reason: &str| {
        [("Cordoned", "True", "Cordoned"), ("Drained", drained, reason)].map(|(r#type, status, reason)| {
            json!({"type": r#type, "status": status, "reason": reason, "message": "", "lastTransitionTime": now})
        })
    };
    let on_node = format!("{PODS}?fieldSelector=spec.nodeName={}", node.name());

    let drain = objects::drain(node.name(), node.name()).with(json!({"spec": {"nodeUID": node.uid()}}));
    stage.lab.api.send("POST", DRAINS, &drain).await?;
    let drain = peer.send("PATCH", &path, &json!({"metadata": {"finalizers": ["decant.dev/drain"]}})).await?;
    let drain = store(drain, json!({"phase": "Queued", "admittedAt": now})).await?;
    peer.send("PATCH", &node.path(), &json!({"spec": {"unschedulable": true}})).await?;

    let list = peer.send("GET", &format!("{on_node}&resourceVersion=0"), &Value::Null).await?;
    let pods = list.each("/items");
    let counts = json!({"total": pods.len(), "remaining": pods.len()});
    let started =
        json!({"phase": "Draining", "startedAt": now, "pods": counts, "conditions": conditions("False", "Draining")});
    let drain = store(drain, started).await?;
    try_join_all(pods.iter().map(async |pod| {
        let eviction = objects::object("policy/v1", "Eviction", &stage.namespace, pod.name());
        peer.send("POST", &format!("{}/{}/eviction", stage.pods(), pod.name()), &eviction).await
    }))
    .await?;
    drop(gone.acquire_many(pods.len().try_into()?).await?);

    peer.send("GET", &on_node, &Value::Null).await?;
    let label = json!({"node.kubernetes.io/exclude-from-external-load-balancers": "true"});
    peer.send("PATCH", &node.path(), &json!({"metadata": {"labels": label}})).await?;
    let finished = json!({"phase": "Drained", "completedAt": now, "pods": {"remaining": 0}, "conditions": conditions("True", "Drained")});
    store(drain, finished).await.map(drop)
}

/// Removes the finalizers of all NodeDrains. No controller is running, so the NodeDrains could not be deleted
/// otherwise.
pub fn remove_finalizers(api: &Api) -> Result<()> {
    let drains = api.list(DRAINS)?;
    api.call_all(drains.iter().map(|drain| ("PATCH", drain.path(), json!({"metadata": {"finalizers": null}}))))
}
