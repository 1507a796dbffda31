//! Simulated kubelets: a bound pod becomes ready, and a terminating one is removed. An unreachable node does neither.

use std::{collections::HashMap, time::Duration};

use futures::FutureExt;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::{
    Task,
    api::{Api, Seen, status_code},
    objects::{self, CRASHES, INERT, NODES, Object, PODS, START_MS, STOP_MS},
};

#[derive(Clone, Copy, PartialEq)]
enum Job {
    Start,
    /// After this long.
    Stop(Duration),
}

struct Known {
    pod: Value,
    terminating_since: Option<Instant>,
    job: Option<(Job, Task)>,
}

pub async fn simulate(api: Api) {
    enum News {
        Node(Seen),
        Pod(Seen),
    }
    let (sender, mut news) = mpsc::unbounded_channel();
    let pods_path = format!("{PODS}?labelSelector=!{INERT}&fieldSelector=spec.nodeName!=");
    let nodes = api.follow(NODES, |seen| drop(sender.send(News::Node(seen)))).boxed();
    let pods = api.follow(&pods_path, |seen| drop(sender.send(News::Pod(seen)))).boxed();
    let work = async {
        let mut kubelets = Kubelets { api: api.clone(), alive: HashMap::new(), pods: HashMap::new() };
        while let Some(news) = news.recv().await {
            match news {
                News::Node(Seen::Listed(nodes)) => nodes.iter().for_each(|node| kubelets.see_node(node, true)),
                News::Node(Seen::Changed(node)) => kubelets.see_node(&node, true),
                News::Node(Seen::Deleted(node)) => kubelets.see_node(&node, false),
                News::Pod(Seen::Listed(pods)) => pods.into_iter().for_each(|pod| kubelets.see_pod(pod)),
                News::Pod(Seen::Changed(pod)) => kubelets.see_pod(pod),
                News::Pod(Seen::Deleted(pod)) => drop(kubelets.pods.remove(pod.uid())),
                News::Pod(Seen::Restored(_)) => kubelets.pods.clear(),
                News::Node(Seen::Restored(_)) => {}
            }
        }
    };
    tokio::join!(nodes, pods, work);
}

struct Kubelets {
    api: Api,
    alive: HashMap<String, bool>,
    pods: HashMap<String, Known>,
}

impl Kubelets {
    fn see_node(&mut self, node: &Value, exists: bool) {
        // Where the Node is gone, this stands in for the pod garbage collector.
        let alive = !exists || node.condition("Ready")["status"] != "Unknown";
        if self.alive.insert(node.name().to_owned(), alive) != Some(alive) {
            let on_node = self.pods.values_mut().filter(|known| known.pod["spec"]["nodeName"] == node.name());
            on_node.for_each(|known| known.tend(&self.api, alive));
        }
    }

    fn see_pod(&mut self, pod: Value) {
        let alive = self.alive.get(pod.text("/spec/nodeName")) == Some(&true);
        let known = self.pods.entry(pod.uid().to_owned()).or_insert(Known {
            pod: Value::Null,
            terminating_since: None,
            job: None,
        });
        known.pod = pod;
        known.tend(&self.api, alive);
    }
}

impl Known {
    fn delay(&self, annotation: &str) -> Duration {
        Duration::from_millis(
            self.pod["metadata"]["annotations"][annotation].as_str().and_then(|ms| ms.parse().ok()).unwrap_or(0),
        )
    }

    fn tend(&mut self, api: &Api, alive: bool) {
        let job = if self.pod.is_deleting() {
            let grace = Duration::from_secs(self.pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
            Some(Job::Stop(self.delay(STOP_MS).min(grace)))
        } else {
            (self.pod["status"]["phase"] == "Pending").then_some(Job::Start)
        };
        let job = job.filter(|_| alive);
        if job == self.job.as_ref().map(|(job, _)| *job) {
            return;
        }
        let (api, pod) = (api.clone(), self.pod.clone());
        self.job = job.map(|job| {
            let at = match job {
                Job::Start => Instant::now() + self.delay(START_MS),
                Job::Stop(after) => *self.terminating_since.get_or_insert_with(Instant::now) + after,
            };
            (job, Task::spawn(carry_out(api, job, at, pod)))
        });
    }
}

async fn carry_out(api: Api, job: Job, at: Instant, pod: Value) {
    let (path, uid) = (pod.path(), pod.uid());
    tokio::time::sleep_until(at).await;
    let (method, path, body) = match job {
        Job::Start => {
            let running =
                |container: &Value| json!({"name": container["name"], "ready": true, "state": {"running": {}}});
            let containers: Vec<_> = pod.each("/spec/containers").iter().map(running).collect();
            let status = if pod["metadata"]["annotations"][CRASHES].is_null() {
                json!({"phase": "Running", "conditions": [objects::ready("True")], "containerStatuses": containers})
            } else {
                objects::crash_looping()
            };
            ("PATCH", format!("{path}/status"), json!({"metadata": {"uid": uid}, "status": status}))
        }
        Job::Stop(_) => ("DELETE", path, json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})),
    };
    while api.send(method, &path, &body).await.is_err_and(|error| !matches!(status_code(&error), Some(404 | 409 | 422)))
    {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
