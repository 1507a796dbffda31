//! This module generates a random cluster from a seed. The workloads draw from every scheduling constraint that
//! decant's fit verdict models. Several of these clusters share one control plane, so each has its own namespace, and a
//! node label that keeps its pods on its own nodes.

use decant_lab::objects::{self, CSI_DRIVER, Object};
use fastrand::Rng;
use serde_json::{Value, json};

const GPU: &str = "example.com/gpu";
/// This label is on pods that may be Pending whatever the verdict is. The trial does not count such pods.
pub const NOT_JUDGED: &str = "lab/not-judged";

pub struct RandomCluster {
    /// The cluster's name is also the name of its namespace.
    pub name: String,
    pub nodes: Vec<Value>,
    /// These are the names of the nodes that the trial drains.
    pub going: Vec<String>,
    pub volumes: Vec<[Value; 2]>,
    /// Every workload is a ReplicaSet.
    pub workloads: Vec<Value>,
    /// These are the cluster's Namespace and its CSINodes.
    pub others: Vec<Value>,
    rng: Rng,
}

/// Returns the RuntimeClass and the PriorityClasses that the pods of every cluster refer to. These objects are
/// cluster-scoped, so they are created once for each control plane.
pub fn shared_objects() -> [Value; 3] {
    let overhead = json!({"handler": "sandboxed", "overhead": {"podFixed": {"cpu": "250m", "memory": "128Mi"}}});
    [
        objects::object("node.k8s.io/v1", "RuntimeClass", "", "sandboxed").with(overhead),
        objects::object("scheduling.k8s.io/v1", "PriorityClass", "", "high").with(json!({"value": 1000})),
        objects::object("scheduling.k8s.io/v1", "PriorityClass", "", "placeholder").with(json!({"value": -10})),
    ]
}

impl RandomCluster {
    pub fn new(seed: u64) -> Self {
        let name = format!("seed{seed}");
        let (nodes, going, volumes, workloads) = Default::default();
        let others = vec![objects::namespace(&name).with(json!({"metadata": {"labels": {"cluster": name}}}))];
        let mut cluster = Self { name, nodes, going, volumes, workloads, others, rng: Rng::with_seed(seed) };
        let cpus: usize = (0..cluster.rng.usize(7..=16)).map(|index| cluster.add_node(index)).sum();
        cluster.choose_going();
        let (wanted, mut requested) = (cpus * cluster.rng.usize(150..700), 0);
        while requested < wanted && cluster.workloads.len() < 24 {
            requested += cluster.add_workload();
        }
        if cluster.one_in(3) {
            // The cluster gets enough low-priority placeholder pods to take up most of the CPU that is still free.
            let spec = json!({"containers": [container("main", 2000, 128)], "priorityClassName": "placeholder"});
            cluster.add_replica_set(
                "placeholder",
                (cpus * 1000).saturating_sub(requested).min(40_000) / 2000,
                spec,
                true,
            );
        }
        if cluster.one_in(5) {
            let too_large = json!({"containers": [container("main", 999_000, 1)]});
            cluster.add_replica_set("stuck", 1, too_large, true);
        }
        cluster
    }

    fn one_in(&mut self, odds: u32) -> bool {
        self.rng.u32(..odds) == 0
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    /// Returns a label key that no other cluster's nodes have, so that the clusters share no topology domain.
    fn key(&self, short: &str) -> String {
        format!("{}/{short}", self.name)
    }

    /// Adds a Node and its CSINode, and returns how many CPUs the Node has.
    fn add_node(&mut self, index: usize) -> usize {
        let (name, cpus, has_gpus) = (format!("{}-{index}", self.name), self.pick(&[4, 8, 8, 16]), self.one_in(6));
        let (memory, pods) = (format!("{}Gi", cpus * self.pick(&[2, 4, 4])), self.pick(&["110", "110", "110", "8"]));
        let capacity = json!({"cpu": cpus.to_string(), "memory": memory, "pods": pods, GPU: has_gpus.then_some("2")});
        // In some clusters the first node is alone in its zone, so a volume in that zone cannot be attached to any
        // other node.
        let zone = if index == 0 && self.one_in(3) { 3 } else { index % 3 };
        let labels = json!({
            "cluster": self.name, self.key("host"): name, self.key("zone"): zone.to_string(),
            "disk": self.pick(&["ssd", "ssd", "hdd"]), "generation": self.rng.u8(1..5).to_string(),
        });
        let taints = has_gpus.then(|| json!([{"key": "gpu", "effect": "NoSchedule"}]));
        let fields = json!({"metadata": {"labels": labels}, "spec": {"taints": taints}, "status": {"capacity": capacity, "allocatable": capacity}});
        self.nodes.push(objects::node(&name).with(fields));
        let driver = json!({"name": CSI_DRIVER, "nodeID": name, "allocatable": {"count": self.rng.u8(1..4)}});
        self.others.push(
            objects::object("storage.k8s.io/v1", "CSINode", "", &name).with(json!({"spec": {"drivers": [driver]}})),
        );
        cpus
    }

    /// Chooses the nodes to drain. Most clusters drain one or two random nodes. A few drain every third node, which
    /// empties a whole zone.
    fn choose_going(&mut self) {
        let mut names: Vec<_> = self.nodes.iter().map(|node| node.name().to_owned()).collect();
        self.going = if self.one_in(12) {
            names.into_iter().step_by(3).collect()
        } else {
            self.rng.shuffle(&mut names);
            names.into_iter().take(self.pick(&[1, 1, 2])).collect()
        };
    }

    /// Adds a random workload, and returns roughly how many millicores its pods request in total.
    fn add_workload(&mut self) -> usize {
        let app = format!("app{}", self.workloads.len());
        let (cpu, memory) =
            (self.pick(&[100, 250, 500, 500, 1000, 1000, 1500, 2500]), self.pick(&[128, 512, 1024, 2048, 4096]));
        let (mut replicas, mut spec) = (self.rng.usize(1..=6), json!({"containers": [container("main", cpu, memory)]}));
        if self.one_in(7) {
            self.add_stateful_workload(&app, &spec);
            return cpu * 2;
        }
        for _ in 0..self.pick(&[0, 1, 1, 1, 2]) {
            spec = self.constrained(spec, &app, &mut replicas);
        }
        self.add_replica_set(&app, replicas, spec, false);
        cpu * replicas
    }

    /// Returns the pod spec `spec` with one more random setting that affects scheduling. Lowers `replicas` if the
    /// setting allows only a few pods to be scheduled.
    fn constrained(&mut self, mut spec: Value, app: &str, replicas: &mut usize) -> Value {
        let (host, zone) = (self.key("host"), self.key("zone"));
        let earlier = format!("app{}", self.rng.usize(..=self.workloads.len()));
        let topology = if self.one_in(3) { &zone } else { &host };
        let term = |app: &str| json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": topology});
        let required = |kind: &str, terms: Value| json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
        let more = match self.rng.u8(..15) {
            0 => json!({"initContainers": [container("init", 2000, 256)]}),
            1 => {
                let sidecar = container("sidecar", 250, 256).with(json!({"restartPolicy": "Always"}));
                json!({"initContainers": [sidecar, container("init", 1000, 256)]})
            }
            2 => json!({"runtimeClassName": "sandboxed"}),
            3 => {
                json!({"resources": {"requests": {"cpu": "3", "memory": "5Gi"}}, "containers": [container("main", 100, 128)]})
            }
            4 => {
                *replicas = 1;
                spec["containers"][0]["resources"]["limits"] = json!({GPU: "1"});
                json!({"tolerations": [{"key": "gpu", "operator": "Exists"}]})
            }
            5 => json!({"nodeSelector": {"disk": "ssd"}}),
            6 => {
                let newer = json!({"matchExpressions": [{"key": "generation", "operator": "Gt", "values": ["2"]}]});
                let not_there = json!({"matchExpressions": [{"key": zone, "operator": "NotIn", "values": ["0", "1"]}]});
                required("nodeAffinity", json!({"nodeSelectorTerms": [newer, not_there]}))
            }
            7 | 8 => {
                *replicas = (*replicas).min(if topology == &zone { 3 } else { 4 });
                required("podAntiAffinity", json!([term(app)]))
            }
            9 => {
                let namespaces =
                    json!({"namespaceSelector": {"matchLabels": {"cluster": self.name}}, "topologyKey": host});
                required("podAntiAffinity", json!([term(&earlier).with(namespaces)]))
            }
            10 => required("podAffinity", json!([term(&earlier).with(json!({"topologyKey": zone}))])),
            11 | 12 => {
                let rule = json!({
                    "maxSkew": self.pick(&[1, 1, 2, 3]), "whenUnsatisfiable": "DoNotSchedule",
                    "nodeTaintsPolicy": self.pick(&["Ignore", "Honor", "Honor"]), "minDomains": self.one_in(6).then_some(3),
                    "topologyKey": self.pick(&[&zone, &zone, &host]),
                });
                json!({"topologySpreadConstraints": [term(app).with(rule)]})
            }
            13 => {
                *replicas = (*replicas).min(3);
                let address = self.pick(&["", "", "10.0.0.1", "10.0.0.2"]);
                spec["containers"][0]["ports"] = json!([{"containerPort": 80, "hostPort": 80, "hostIP": address}]);
                json!({})
            }
            _ => json!({"priorityClassName": self.one_in(2).then_some("high")}),
        };
        spec.with(more)
    }

    /// Adds two pods with one PersistentVolume each. The node affinity of each volume names either a zone or a single
    /// node.
    fn add_stateful_workload(&mut self, app: &str, spec: &Value) {
        let is_local = self.one_in(3);
        let key = self.key(if is_local { "host" } else { "zone" });
        for claim in [format!("{app}-0"), format!("{app}-1")] {
            let index = self.rng.usize(..self.nodes.len());
            let value = self.nodes[index]["metadata"]["labels"][&key].clone();
            let mut reaching = self.nodes.iter().filter(|node| node["metadata"]["labels"][&key] == value);
            let waits_for_its_node =
                is_local && reaching.all(|node| self.going.iter().any(|going| going == node.name()));
            self.volumes.push(objects::volume(&self.name, &claim, (&key, value.text(""))));
            self.add_replica_set(&claim, 1, spec.clone().with(objects::mounting(&claim)), waits_for_its_node);
        }
    }

    fn add_replica_set(&mut self, app: &str, replicas: usize, spec: Value, is_not_judged: bool) {
        let spec = spec.with(json!({"nodeSelector": {"cluster": self.name}}));
        let template = json!({"metadata": {"labels": {NOT_JUDGED: is_not_judged.then_some("")}}, "spec": spec});
        self.workloads.push(
            objects::workload("ReplicaSet", &self.name, app, Some(replicas))
                .with(json!({"spec": {"template": template}})),
        );
    }
}

/// Returns a container that requests `cpu` millicores and `memory` mebibytes.
fn container(name: &str, cpu: usize, memory: usize) -> Value {
    let requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
    json!({"name": name, "image": "example.invalid/app", "resources": {"requests": requests}})
}
