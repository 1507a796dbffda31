//! Creates a scene's Nodes, pods, workloads and PodDisruptionBudgets (PDBs), and its NodeDrains, DrainPolicies and
//! Machines.

use std::sync::atomic::{AtomicU32, Ordering};

use super::*;

impl Scene {
    pub fn node(&self, short: &str) -> Value {
        self.node_with(short, none())
    }

    pub fn node_with(&self, short: &str, fields: Value) -> Value {
        self.create(objects::node(&self.name(short)).with(labelled("scene", &*self.id)).with(fields))
    }

    /// Sets the Node's `Ready` condition to `status`. The lab has no node controller, so this function also adds the
    /// taint `node.kubernetes.io/not-ready`, or removes the taint if `status` is `True`.
    pub fn set_ready(&self, node: &Value, status: &str) {
        self.set_ready_since(node, status, 0);
    }

    /// Makes the Node look as if it had been unreachable for long enough that decant considers the node dead.
    pub fn set_dead(&self, node: &Value) {
        self.set_ready_since(node, "Unknown", 360);
    }

    /// Acts as [`Scene::set_ready`] does, but dates the condition's last transition `seconds` ago.
    pub fn set_ready_since(&self, node: &Value, status: &str, seconds: i64) {
        const TAINT: &str = "node.kubernetes.io/not-ready";
        let since = (chrono::Utc::now() - chrono::TimeDelta::seconds(seconds))
            .to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
        let ready = objects::ready(status).with(json!({"lastTransitionTime": since}));
        assert!(["True", "False", "Unknown"].contains(&status), "{status}");
        self.edit(node, "", |node| {
            let mut taints: Vec<_> =
                node.each("/spec/taints").iter().filter(|taint| taint["key"] != TAINT).cloned().collect();
            taints.extend((status != "True").then(|| json!({"key": TAINT, "effect": "NoSchedule"})));
            spec(json!({"taints": taints}))
        });
        self.edit(node, "/status", |node| {
            let others =
                node.each("/status/conditions").iter().filter(|condition| condition["type"] != "Ready").cloned();
            json!({"status": {"conditions": others.chain([ready.clone()]).collect::<Vec<_>>()}})
        });
    }

    /// Creates a pod on `node` that has no controller, and waits until the pod is ready. A pod with the label [`INERT`]
    /// never starts, so such a pod is returned at once.
    pub fn pod(&self, name: &str, node: &Value, fields: Value) -> Value {
        let pod = self.create(objects::pod(&self.id, name, node.name()).with(fields));
        if pod["metadata"]["labels"][INERT].is_null() { self.until(&pod, |pod| pod.is("Ready")) } else { pod }
    }

    /// Creates a pod that stays unbound, because it names a scheduler that does not exist.
    pub fn unbound_pod(&self, name: &str, fields: Value) -> Value {
        self.create(objects::pod(&self.id, name, "").with(spec(json!({"schedulerName": "nobody"}))).with(fields))
    }

    /// Binds `pod` to `node`, as a scheduler would if it had not yet seen the node's cordon.
    pub fn bind(&self, pod: &Value, node: &Value) {
        let binding =
            objects::object("v1", "Binding", &self.id, pod.name()).with(json!({"target": {"name": node.name()}}));
        self.lab.api.call("POST", &format!("{}/binding", pod.path()), &binding).unwrap();
    }

    /// Creates a running pod, and a PDB that never allows the pod's eviction. Returns the pod and the PDB.
    pub fn guarded_pod(&self, name: &str, node: &Value) -> (Value, Value) {
        (self.pod(name, node, none()), self.budget(name, json!({"minAvailable": 1}), 1))
    }

    /// Creates a Deployment, StatefulSet or DaemonSet on this scene's nodes, and waits until it has `ready` ready pods.
    /// For a Deployment or StatefulSet, `ready` is also the number of replicas.
    pub fn workload(&self, kind: &str, name: &str, ready: usize, fields: Value) -> Value {
        let replicas = (kind != "DaemonSet").then_some(ready);
        let here = template(spec(json!({"nodeSelector": {"scene": self.id}})));
        let workload = self.create(objects::workload(kind, &self.id, name, replicas).with(here).with(fields));
        self.ready_pods(name, ready);
        workload
    }

    pub fn pods(&self, app: &str) -> Vec<Value> {
        self.lab.api.list(&format!("/api/v1/namespaces/{}/pods?labelSelector=app={app}", self.id)).unwrap()
    }

    /// Waits until `app` has exactly `count` pods, all of them ready and none terminating, and returns the pods.
    #[track_caller]
    pub fn ready_pods(&self, app: &str, count: usize) -> Vec<Value> {
        let are_ready =
            |pods: &Vec<Value>| pods.len() == count && pods.iter().all(|pod| pod.is("Ready") && !pod.is_deleting());
        self.wait(&format!("{count} ready pods of {app}"), || Some(self.pods(app)).filter(are_ready))
    }

    /// Creates a Deployment whose pods never become ready, and neither do their replacements.
    pub fn crashing_deployment(&self, name: &str, replicas: usize) {
        let here = template(spec(json!({"nodeSelector": {"scene": self.id}})).with(annotated(CRASHES, "")));
        self.create(objects::workload("Deployment", &self.id, name, Some(replicas)).with(here));
        let running = || self.pods(name).iter().filter(|pod| pod["status"]["phase"] == "Running").count();
        self.wait("crashing pods", || (running() == replicas).then_some(()));
    }

    /// Creates a PDB for the pods of `app`, and waits until the PDB's status counts `healthy` healthy pods.
    pub fn budget(&self, app: &str, limit: Value, healthy: usize) -> Value {
        let budget = self.create(objects::budget(&self.id, app, limit));
        self.until(&budget, |budget| {
            budget["status"]["observedGeneration"] == 1 && budget["status"]["currentHealthy"] == healthy
        })
    }

    pub fn drain(&self, node: &Value, fields: Value) -> Value {
        static NEXT: AtomicU32 = AtomicU32::new(1000);
        let name = self.name(&format!("drain{}", NEXT.fetch_add(1, Ordering::Relaxed)));
        self.create(objects::drain(&name, node.name()).with(spec(fields)))
    }

    /// Creates a DrainPolicy that selects this scene's nodes, and waits until the controller has set the policy's
    /// `Valid` condition.
    pub fn policy(&self, fields: Value) -> Value {
        let selector = json!({"nodeSelector": {"matchLabels": {"scene": self.id}}});
        let policy = objects::object("decant.dev/v1", "DrainPolicy", "", &self.id).with(spec(selector.with(fields)));
        self.until(&self.create(policy), |policy| !policy.condition("Valid").is_null())
    }

    /// Creates a PersistentVolume that only `node` can reach, bound to a new claim with the name `claim`. Returns the
    /// PersistentVolume.
    pub fn local_volume(&self, claim: &str, node: &Value) -> Value {
        let volume = objects::volume(&self.id, claim, ("kubernetes.io/hostname", node.name()));
        self.lab.create_volume(&volume).unwrap();
        volume[0].clone()
    }

    /// Creates a Machine for `node`, and waits until decant has linked the Machine to the Node.
    pub fn machine(&self, node: &Value, fields: Value) -> Value {
        self.until(&self.create(objects::machine(node.name()).with(fields)), |machine| machine.is("NodeLinked"))
    }
}
