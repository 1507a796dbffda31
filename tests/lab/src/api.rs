//! Provides a Kubernetes client that works with plain URL paths and JSON. The client shares no code with decant,
//! because the tests use it to check decant's work.

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use futures::{AsyncBufReadExt, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::sync::{Semaphore, watch};

use crate::{RUNTIME, objects};

/// The limit on a client's concurrent requests. Each additional request would need a new connection, and the TLS
/// handshakes would then dominate a measurement.
pub const CONNECTIONS: usize = 16;

#[derive(Clone)]
pub struct Api {
    pub(crate) client: kube::Client,
    slots: Arc<Semaphore>,
    /// The revision to which etcd was last restored. A new value makes each [`Api::follow`] list its collection again.
    pub(crate) restored_to: watch::Sender<u64>,
}

pub enum Seen {
    /// The whole collection was listed, which happens at the start and whenever a watch cannot resume.
    Listed(Vec<Value>),
    Changed(Value),
    Deleted(Value),
    /// etcd was restored to this revision. A `Listed` follows.
    Restored(u64),
}

pub fn status_code(error: &anyhow::Error) -> Option<u16> {
    match error.downcast_ref() {
        Some(kube::Error::Api(status)) => Some(status.code),
        _ => None,
    }
}

pub fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().and_then(|version| version.parse().ok()).unwrap_or_default()
}

fn with_query(path: &str, query: &str) -> String {
    format!("{path}{}{query}", if path.contains('?') { '&' } else { '?' })
}

/// Runs a future, such as a request from [`Api::send`], on the lab's runtime, so that blocking code can wait for the
/// result.
pub fn block_on<T>(work: impl Future<Output = T>) -> T {
    RUNTIME.block_on(work)
}

impl Api {
    pub fn new(kubeconfig: &Path) -> Result<Self> {
        block_on(async {
            let kubeconfig = kube::config::Kubeconfig::read_from(kubeconfig)?;
            let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await?;
            (config.default_retry, config.proxy_url) = (false, None);
            Ok(Self {
                client: config.try_into()?,
                slots: Arc::new(Semaphore::new(CONNECTIONS)),
                restored_to: watch::Sender::new(0),
            })
        })
    }

    /// Sends a request, and returns the JSON response. The body of a `PATCH` is sent as a JSON merge patch.
    pub async fn send(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { serde_json::to_vec(body)? };
        let request =
            http::Request::builder().method(method).uri(path).header("content-type", content_type).body(body)?;
        let _slot = self.slots.acquire().await?;
        Ok(tokio::time::timeout(Duration::from_secs(60), self.client.request(request)).await??)
    }

    pub fn call(&self, method: &str, path: &str, body: &Value) -> Result<Value> {
        block_on(self.send(method, path, body))
    }

    pub fn get(&self, path: &str) -> Result<Option<Value>> {
        match self.call("GET", path, &Value::Null) {
            Err(error) if status_code(&error) == Some(404) => Ok(None),
            other => other.map(Some),
        }
    }

    pub fn list(&self, path: &str) -> Result<Vec<Value>> {
        Ok(items(self.call("GET", path, &Value::Null)?))
    }

    pub fn create(&self, object: &Value) -> Result<Value> {
        self.call("POST", &objects::collection_of(object), object)
    }

    /// Creates all the `objects`, with up to [`CONNECTIONS`] requests in flight at once.
    pub fn create_all(&self, objects: impl IntoIterator<Item = Value>) -> Result<()> {
        self.call_all(objects.into_iter().map(|object| ("POST", objects::collection_of(&object), object)))
    }

    pub fn call_all(&self, calls: impl IntoIterator<Item = (&'static str, String, Value)>) -> Result<()> {
        let calls = futures::stream::iter(calls)
            .map(|(method, path, body)| async move { self.send(method, &path, &body).await.map(drop) });
        block_on(calls.buffer_unordered(CONNECTIONS).try_collect())
    }

    pub fn patch(&self, path: &str, patch: &Value) -> Result<Value> {
        self.call("PATCH", path, patch)
    }

    pub fn delete(&self, path: &str) -> Result<Value> {
        self.call("DELETE", path, &json!({"propagationPolicy": "Background"}))
    }

    /// Returns etcd's current revision. All kinds share one sequence of revisions, so a revision can be compared with a
    /// change to any object.
    pub fn revision(&self) -> Result<u64> {
        Ok(version(&self.call("GET", "/api/v1/namespaces?limit=1", &Value::Null)?))
    }

    pub(crate) fn is_ready(&self) -> bool {
        http::Request::get("/readyz")
            .body(Vec::new())
            .is_ok_and(|request| block_on(self.client.request_text(request)).is_ok())
    }

    /// Calls `see` for every change to the collection at `path`. The watch is resumed after any outage, so the future
    /// never completes, and reports changes for as long as it is polled.
    pub async fn follow(&self, path: &str, mut see: impl FnMut(Seen)) {
        let (mut from, mut restored_to) = (None, self.restored_to.subscribe());
        loop {
            tokio::select! {
                biased;
                _ = restored_to.changed() => {
                    from = None;
                    see(Seen::Restored(*restored_to.borrow()));
                }
                watched = self.watch(path, &mut from, &mut see) => if watched.is_err() {
                    tokio::time::sleep(Duration::from_millis(100)).await;
                },
            }
        }
    }

    async fn watch(&self, path: &str, from: &mut Option<u64>, see: &mut impl FnMut(Seen)) -> Result<()> {
        if from.is_none() {
            let list = self.send("GET", path, &Value::Null).await?;
            *from = Some(version(&list));
            see(Seen::Listed(items(list)));
        }
        let query = format!("watch=true&allowWatchBookmarks=true&resourceVersion={}", from.context("listed above")?);
        let stream = self.client.request_stream(http::Request::get(with_query(path, &query)).body(Vec::new())?).await?;
        let mut lines = Box::pin(stream.lines());
        while let Some(line) = lines.next().await {
            let mut event: Value = serde_json::from_str(&line?)?;
            let mut object = event["object"].take();
            *from = Some(version(&object)).filter(|_| event["type"] != "ERROR");
            object["metadata"].as_object_mut().map(|metadata| metadata.remove("managedFields"));
            match event["type"].as_str() {
                Some("ADDED" | "MODIFIED") => see(Seen::Changed(object)),
                Some("DELETED") => see(Seen::Deleted(object)),
                _ => {}
            }
        }
        Ok(())
    }
}

/// Returns the items of a list, each with its `apiVersion` and `kind` filled in. The API server omits those fields from
/// the items in a list of a built-in kind.
fn items(mut list: Value) -> Vec<Value> {
    let kind = list["kind"].as_str().and_then(|kind| kind.strip_suffix("List")).map(str::to_owned);
    let Value::Array(mut items) = list["items"].take() else { return Vec::new() };
    for item in &mut items {
        (item["apiVersion"], item["kind"]) = (list["apiVersion"].clone(), json!(kind));
    }
    items
}
