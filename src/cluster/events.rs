//! Kubernetes Events, sent from a queue so that no pass waits for one.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{Quota, RateLimiter};
use kube::api::PostParams;
use serde_json::{Value, json};
use tokio::sync::{Mutex, mpsc};
use tracing::{info, warn};

use super::{Cluster, Custom, Query, Result, objects::Node};
use crate::{
    api::{self, EventReason, Uid},
    text,
};

/// Events about cluster-scoped objects live here.
const NAMESPACE: &str = "default";
const LONGEST_MESSAGE: usize = 1024;
const BACKLOG: usize = 8192;
const PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Event {
    pub reason: EventReason,
    pub warning: bool,
    pub message: String,
    /// Events that agree in this, their object and their reason are recorded once, even across restarts.
    occasion: Option<String>,
}

impl Event {
    pub fn normal(reason: EventReason, message: impl Into<String>) -> Self {
        Self { reason, warning: false, message: message.into(), occasion: None }
    }

    pub fn warning(reason: EventReason, message: impl Into<String>) -> Self {
        Self { warning: true, ..Self::normal(reason, message) }
    }

    pub fn once_per(self, occasion: impl Into<String>) -> Self {
        Self { occasion: Some(occasion.into()), ..self }
    }

    pub fn occasion(&self) -> &str {
        self.occasion.as_deref().unwrap_or_default()
    }

    fn about(&self, api_version: &str, kind: &str, name: &str, uid: &str) -> Value {
        let occasion = self.occasion.clone().unwrap_or_else(|| fastrand::u64(..).to_string());
        let now = api::stamp(api::now());
        json!({
            "metadata": {"name": text::object_name(name, &text::digest(&[uid, self.reason.into(), &occasion]))},
            "involvedObject": {"apiVersion": api_version, "kind": kind, "name": name, "uid": uid},
            "type": if self.warning { "Warning" } else { "Normal" },
            "reason": self.reason.to_string(),
            "message": text::shorten(&text::one_line(&self.message), LONGEST_MESSAGE),
            "source": {"component": "decant"},
            "reportingComponent": "decant",
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        })
    }
}

#[derive(Clone)]
pub struct Recorder {
    cluster: Cluster,
    sender: mpsc::Sender<Value>,
    backlog: Arc<Mutex<mpsc::Receiver<Value>>>,
}

impl Recorder {
    pub fn new(cluster: &Cluster) -> Self {
        let (sender, receiver) = mpsc::channel(BACKLOG);
        Self { cluster: cluster.clone(), sender, backlog: Arc::new(Mutex::new(receiver)) }
    }

    pub fn on_node(&self, node: &Node, event: &Event) {
        self.record("v1", "Node", &node.meta.name, node.meta.uid.as_str(), event);
    }

    pub fn on<T: Custom>(&self, object: &T, event: &Event) {
        self.on_named::<T>(object.name(), &object.identity().uid.into(), event);
    }

    pub fn on_named<T: Custom>(&self, name: &str, uid: &Uid, event: &Event) {
        self.record(&T::api_version(&()), &T::kind(&()), name, uid.as_str(), event);
    }

    fn record(&self, api_version: &str, kind: &str, name: &str, uid: &str, event: &Event) {
        let (reason, message) = (event.reason, text::shorten(&text::one_line(&event.message), LONGEST_MESSAGE));
        if event.warning {
            warn!(kind, name, %reason, "{message}");
        } else {
            info!(kind, name, %reason, "{message}");
        }
        // With the backlog full, the log line has to do.
        let _ = self.sender.try_send(event.about(api_version, kind, name, uid));
    }

    /// Sends events for as long as it is polled.
    pub async fn run(&self) {
        let limit = RateLimiter::direct(Quota::per_second(PER_SECOND));
        let mut backlog = self.backlog.lock().await;
        while let Some(event) = backlog.recv().await {
            limit.until_ready().await;
            // Past half full, the backlog goes out whatever else is under way.
            if backlog.len() < BACKLOG / 2 {
                self.cluster.give_way().await;
            }
            self.deliver(&event).await;
        }
    }

    /// Sends what is queued. For a process that does not call [`Recorder::run`].
    pub async fn flush(&self) {
        let mut backlog = self.backlog.lock().await;
        while let Ok(event) = backlog.try_recv() {
            self.deliver(&event).await;
        }
    }

    async fn deliver(&self, event: &Value) {
        for attempts_left in (0..3).rev() {
            match self.create(event).await {
                Err(error) if error.is_conflict() => return,
                Err(error) if attempts_left == 0 || matches!(error.code(), Some(400..429)) => {
                    return warn!(%error, "cannot record an event");
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
                Ok(()) => return,
            }
        }
    }

    async fn create(&self, event: &Value) -> Result<()> {
        let request = Query::EVENTS.requests(NAMESPACE).create(&PostParams::default(), serde_json::to_vec(event)?)?;
        self.cluster.send(request).await.map(drop)
    }
}
