//! Simulates the kubelets of all Nodes. A pod that is bound to a node becomes ready, and a terminating pod is removed.
//! Neither happens on an unreachable node.
//!
//! No container really runs. If a container's command is `simulate`, the words in its argument say what the container
//! appears to do. [`objects::step`] lists the words.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::Instant};

use crate::{
    Task,
    api::{Api, Seen, status_code},
    host::{self, REBOOT_PHASE},
    objects::{
        self, CRASHES, CRASHES_PODS, INERT, INSTEAD_OF, MISSING_IMAGE, NODES, Object, PODS, REBOOT, START_MS, STOP_MS,
    },
};

#[derive(Clone, Copy, PartialEq)]
enum Job {
    Start,
    Simulate,
    /// The kubelet fails a pending pod as if the pod's `activeDeadlineSeconds` had passed. The passing of time is not
    /// simulated, so the pod fails as soon as the field is set.
    Expire,
    /// The kubelet removes the pod once the pod has been terminating for this long.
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
        let mut kubelets = Kubelets {
            hosts: Hosts { api: api.clone(), state: Arc::default() },
            alive: HashMap::new(),
            pods: HashMap::new(),
            reboots: HashMap::new(),
        };
        while let Some(news) = news.recv().await {
            match news {
                News::Node(Seen::Listed(nodes)) => nodes.iter().for_each(|node| kubelets.see_node(node, true)),
                News::Node(Seen::Changed(node)) => kubelets.see_node(&node, true),
                News::Node(Seen::Deleted(node)) => kubelets.see_node(&node, false),
                News::Pod(Seen::Listed(pods)) => pods.into_iter().for_each(|pod| kubelets.see_pod(pod)),
                News::Pod(Seen::Changed(pod)) => kubelets.see_pod(pod),
                News::Pod(Seen::Deleted(pod)) => drop(kubelets.pods.remove(pod.uid())),
                News::Pod(Seen::Restored(_)) => kubelets.pods.clear(),
                News::Node(Seen::Restored(_)) => kubelets.reboots.clear(),
            }
        }
    };
    tokio::join!(nodes, pods, work);
}

/// The API client and the state that the simulated kubelets' tasks share.
#[derive(Clone)]
struct Hosts {
    api: Api,
    state: Arc<Mutex<HostState>>,
}

#[derive(Default)]
struct HostState {
    /// The directories under `/run` that have been created for pods' `hostPath` volumes. Each entry consists of the
    /// Node's UID, the boot ID and the path.
    run_directories: HashSet<[String; 3]>,
    /// The names of the Nodes that have the annotation [`CRASHES_PODS`].
    crashing: HashSet<String>,
}

struct Kubelets {
    hosts: Hosts,
    alive: HashMap<String, bool>,
    pods: HashMap<String, Known>,
    /// For each rebooting Node, keyed by UID, the current phase of the reboot and the task that ends the phase.
    reboots: HashMap<String, (Value, Task)>,
}

impl Kubelets {
    fn see_node(&mut self, node: &Value, exists: bool) {
        if exists && node["metadata"]["annotations"][CRASHES_PODS].is_string() {
            self.hosts.state.lock().crashing.insert(node.name().to_owned());
        } else {
            self.hosts.state.lock().crashing.remove(node.name());
        }
        let phase = &node["metadata"]["annotations"][REBOOT];
        if phase.is_null() {
            self.reboots.remove(node.uid());
        } else if self.reboots.get(node.uid()).is_none_or(|(known, _)| known != phase) {
            let (api, name) = (self.hosts.api.clone(), node.name().to_owned());
            let task = Task::spawn(async move {
                tokio::time::sleep(REBOOT_PHASE).await;
                while host::go_on(&api, &name).await.is_err() {
                    tokio::time::sleep(Duration::from_millis(50)).await;
                }
            });
            self.reboots.insert(node.uid().to_owned(), (phase.clone(), task));
        }
        // A deleted Node counts as alive so that its terminating pods are still removed. In a real cluster, the pod
        // garbage collector would remove them.
        let alive = !exists || node.condition("Ready")["status"] != "Unknown";
        if self.alive.insert(node.name().to_owned(), alive) != Some(alive) {
            let on_node = self.pods.values_mut().filter(|known| known.pod["spec"]["nodeName"] == node.name());
            on_node.for_each(|known| known.tend(&self.hosts, alive));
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
        known.tend(&self.hosts, alive);
    }
}

impl Known {
    fn delay(&self, annotation: &str) -> Duration {
        Duration::from_millis(
            self.pod["metadata"]["annotations"][annotation].as_str().and_then(|ms| ms.parse().ok()).unwrap_or(0),
        )
    }

    fn tend(&mut self, hosts: &Hosts, alive: bool) {
        let job = if self.pod.is_deleting() {
            let grace = Duration::from_secs(self.pod["metadata"]["deletionGracePeriodSeconds"].as_u64().unwrap_or(0));
            Some(Job::Stop(self.delay(STOP_MS).min(grace)))
        } else if self.pod["spec"]["activeDeadlineSeconds"].is_u64() && self.pod["status"]["phase"] == "Pending" {
            Some(Job::Expire)
        } else if self.pod["status"]["phase"] == "Running" {
            (self.pod.text("/spec/containers/0/command/0") == "simulate").then_some(Job::Simulate)
        } else {
            (self.pod["status"]["phase"] == "Pending").then_some(Job::Start)
        };
        let job = job.filter(|_| alive);
        if job == self.job.as_ref().map(|(job, _)| *job) {
            return;
        }
        let (hosts, pod) = (hosts.clone(), self.pod.clone());
        self.job = job.map(|job| {
            let at = match job {
                Job::Start => Instant::now() + self.delay(START_MS),
                Job::Simulate | Job::Expire => Instant::now(),
                Job::Stop(after) => *self.terminating_since.get_or_insert_with(Instant::now) + after,
            };
            (job, Task::spawn(carry_out(hosts, job, at, pod)))
        });
    }
}

async fn carry_out(hosts: Hosts, job: Job, at: Instant, pod: Value) {
    let (api, path, uid) = (&hosts.api, pod.path(), pod.uid());
    tokio::time::sleep_until(at).await;
    let is_a_step = pod["metadata"]["labels"]["decant.dev/step"].is_string();
    let node = if matches!(job, Job::Start | Job::Expire) && is_a_step { node_of(api, &pod).await } else { None };
    if node.as_ref().is_some_and(|node| !set_up_volumes(&hosts, node, &pod)) {
        return;
    }
    let (method, path, body) = match job {
        Job::Start if let Some(node) = node.as_ref().filter(|node| words_for(node, &pod) == "reboot-unreported") => {
            ("PATCH", node.path(), json!({"metadata": {"annotations": {REBOOT: "asked"}}}))
        }
        Job::Start => {
            let running =
                |container: &Value| json!({"name": container["name"], "ready": true, "state": {"running": {}}});
            let containers: Vec<_> = pod.each("/spec/containers").iter().map(running).collect();
            let words = node.as_ref().map_or("", |node| words_for(node, &pod));
            let status = if words == "rejected" {
                json!({"phase": "Failed", "reason": "OutOfpods", "message": "Pod was rejected: Node didn't have enough resource: pods"})
            } else if pod.text("/spec/containers/0/image") == MISSING_IMAGE || words.starts_with("no-image") {
                let waiting =
                    json!({"waiting": {"reason": "ErrImagePull", "message": format!("{MISSING_IMAGE} was not found")}});
                json!({"containerStatuses": [{"name": containers[0]["name"], "ready": false, "state": waiting}]})
            } else if is_a_step && pod.text("/spec/containers/0/command/0").starts_with('/') {
                host::exited(&pod, 128, "StartError", "no such file or directory")["status"].clone()
            } else if pod["metadata"]["annotations"][CRASHES].is_null()
                && (is_a_step || !hosts.state.lock().crashing.contains(pod.text("/spec/nodeName")))
            {
                json!({"phase": "Running", "conditions": [objects::ready("True")], "containerStatuses": containers})
            } else {
                objects::crash_looping()
            };
            ("PATCH", format!("{path}/status"), json!({"metadata": {"uid": uid}, "status": status}))
        }
        Job::Simulate => {
            let Some((path, patch)) = simulate_container(api, &pod).await else { return };
            ("PATCH", path, patch)
        }
        Job::Expire => {
            let has_started = node.as_ref().is_some_and(|node| words_for(node, &pod) == "no-image-until-stopped");
            let (code, reason) = if has_started { (143, "Error") } else { (137, "ContainerStatusUnknown") };
            let status = host::exited(&pod, code, reason, "").with(json!({"status": {"reason": "DeadlineExceeded"}}));
            ("PATCH", format!("{path}/status"), status)
        }
        Job::Stop(_) => ("DELETE", path, json!({"gracePeriodSeconds": 0, "preconditions": {"uid": uid}})),
    };
    while api.send(method, &path, &body).await.is_err_and(|error| !matches!(status_code(&error), Some(404 | 409 | 422)))
    {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

/// Sets up the pod's `hostPath` volumes under `/run`, and returns whether the pod can start. As with a real kubelet, a
/// pod cannot start while a `hostPath` of the type `Directory` is missing, and a reboot empties `/run`.
fn set_up_volumes(hosts: &Hosts, node: &Value, pod: &Value) -> bool {
    let directories = &mut hosts.state.lock().run_directories;
    let mut under_run =
        pod.each("/spec/volumes").iter().filter(|volume| volume.text("/hostPath/path").starts_with("/run/"));
    under_run.all(|volume| {
        let directory =
            [node.uid(), node.text("/status/nodeInfo/bootID"), volume.text("/hostPath/path")].map(str::to_owned);
        if volume["hostPath"]["type"] == "DirectoryOrCreate" {
            directories.insert(directory.clone());
        }
        directories.contains(&directory)
    })
}

async fn node_of(api: &Api, pod: &Value) -> Option<Value> {
    loop {
        match api.send("GET", &format!("{NODES}/{}", pod.text("/spec/nodeName")), &Value::Null).await {
            Err(error) if status_code(&error) != Some(404) => tokio::time::sleep(Duration::from_millis(200)).await,
            node => return node.ok(),
        }
    }
}

/// Returns the words that say what the pod's first container does on `node`. An [`INSTEAD_OF`] annotation on the Node
/// takes precedence over the container's own command.
fn words_for<'a>(node: &'a Value, pod: &'a Value) -> &'a str {
    let container = &pod["spec"]["containers"][0];
    let instead = &node["metadata"]["annotations"][format!("{INSTEAD_OF}{}", container.text("/name"))];
    instead.as_str().unwrap_or(container.text("/command/1"))
}

/// Returns the API path and the patch that simulate the effect of the container's words, or `None` if there is nothing
/// to change.
async fn simulate_container(api: &Api, pod: &Value) -> Option<(String, Value)> {
    let node = node_of(api, pod).await?;
    let (node_path, annotations, words) = (node.path(), &node["metadata"]["annotations"], words_for(&node, pod));
    match words.splitn(3, ' ').collect::<Vec<_>>().as_slice() {
        ["reboot"] if annotations[REBOOT].is_null() => {
            Some((node_path, json!({"metadata": {"annotations": {REBOOT: "asked"}}})))
        }
        ["reboot" | "hang"] => None,
        ["exit", code, output @ ..] => {
            let code = code.parse().expect("an exit code");
            Some((
                format!("{}/status", pod.path()),
                host::exited(pod, code, if code == 0 { "Completed" } else { "Error" }, &output.concat()),
            ))
        }
        _ => panic!("unknown words {words}"),
    }
}
