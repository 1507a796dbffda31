//! Plain objects to start from, and ways to read them.

use serde_json::{Value, json};

pub const NODES: &str = "/api/v1/nodes";
pub const PODS: &str = "/api/v1/pods";
pub const MACHINES: &str = "/apis/decant.dev/v1/machines";
pub const DRAINS: &str = "/apis/decant.dev/v1/nodedrains";
pub const ROLLOUTS: &str = "/apis/decant.dev/v1/noderollouts";
pub const RECORDS: &str = "/apis/decant.dev/v1/drainrecords";
pub const POLICIES: &str = "/apis/decant.dev/v1/drainpolicies";
pub const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/decant-system/leases";

/// Pod annotations that the simulated kubelets obey: milliseconds to become ready, and to stop.
pub const START_MS: &str = "lab/start-ms";
pub const STOP_MS: &str = "lab/stop-ms";
/// Pod annotation: it runs, but is in `CrashLoopBackOff` and never ready.
pub const CRASHES: &str = "lab/crashes";
/// Node annotation: every pod that starts on the node does so.
pub const CRASHES_PODS: &str = "lab/crashes-pods";
/// Pod label: the simulated kubelets leave the pod alone, so it never starts or stops.
pub const INERT: &str = "lab/inert";
/// Node annotation: any value but `down` and `up` begins a simulated reboot.
pub const REBOOT: &str = "lab/reboot";
/// Node annotation: after a reboot it returns `never`, or `re-imaged` as a new Node.
pub const AFTER_REBOOT: &str = "lab/after-reboot";
/// Node annotation prefix, before a container's name: what that container does on this node, in place of its own words.
pub const INSTEAD_OF: &str = "lab/instead-of-";
/// An image that cannot be pulled.
pub const MISSING_IMAGE: &str = "example.invalid/missing";
pub const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

pub const CSI_DRIVER: &str = "disks.example.com";

pub trait Object {
    /// With `patch` merged in.
    #[must_use]
    fn with(self, patch: Value) -> Value;
    /// The text at a JSON pointer, or nothing.
    fn text(&self, pointer: &str) -> &str;
    fn each(&self, pointer: &str) -> &[Value];
    fn condition(&self, r#type: &str) -> &Value;
    fn path(&self) -> String;

    fn name(&self) -> &str {
        self.text("/metadata/name")
    }

    fn uid(&self) -> &str {
        self.text("/metadata/uid")
    }

    fn is_deleting(&self) -> bool {
        !self.text("/metadata/deletionTimestamp").is_empty()
    }

    fn is(&self, r#type: &str) -> bool {
        self.condition(r#type)["status"] == "True"
    }

    fn reason(&self, r#type: &str) -> &str {
        self.condition(r#type).text("/reason")
    }

    fn message(&self, r#type: &str) -> &str {
        self.condition(r#type).text("/message")
    }

    fn has_taint(&self, key: &str) -> bool {
        self.each("/spec/taints").iter().any(|taint| taint["key"] == key)
    }

    fn is_cordoned(&self) -> bool;
}

impl Object for Value {
    fn with(mut self, patch: Value) -> Value {
        json_patch::merge(&mut self, &patch);
        self
    }

    fn text(&self, pointer: &str) -> &str {
        self.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
    }

    fn each(&self, pointer: &str) -> &[Value] {
        self.pointer(pointer).and_then(Value::as_array).map_or(&[], Vec::as_slice)
    }

    fn condition(&self, r#type: &str) -> &Value {
        self.each("/status/conditions").iter().find(|condition| condition["type"] == r#type).unwrap_or(&Value::Null)
    }

    fn path(&self) -> String {
        format!("{}/{}", collection_of(self), self.name())
    }

    fn is_cordoned(&self) -> bool {
        self["spec"]["unschedulable"] == true || self.has_taint("decant.dev/cordoned")
    }
}

pub fn collection_of(object: &Value) -> String {
    let (version, kind) = (object.text("/apiVersion"), object.text("/kind").to_lowercase());
    let ending = if kind.ends_with('s') { "es" } else { "s" };
    let plural = kind.strip_suffix('y').map_or(format!("{kind}{ending}"), |stem| format!("{stem}ies"));
    let root = if version == "v1" { "api" } else { "apis" };
    match object.text("/metadata/namespace") {
        "" => format!("/{root}/{version}/{plural}"),
        namespace => format!("/{root}/{version}/namespaces/{namespace}/{plural}"),
    }
}

pub fn budgets_in(namespace: &str) -> String {
    format!("/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets")
}

pub fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Value {
    let namespace = Some(namespace).filter(|namespace| !namespace.is_empty());
    json!({"apiVersion": api_version, "kind": kind}).with(json!({"metadata": {"name": name, "namespace": namespace}}))
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", "", name)
}

pub fn ready(status: &str) -> Value {
    let now = chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    json!({"type": "Ready", "status": status, "lastTransitionTime": now, "lastHeartbeatTime": now})
}

/// The status of a pod whose container keeps failing.
pub fn crash_looping() -> Value {
    let container = json!({"name": "main", "ready": false, "state": {"waiting": {"reason": "CrashLoopBackOff"}}});
    json!({"phase": "Running", "conditions": [ready("False")], "containerStatuses": [container]})
}

pub fn node(name: &str) -> Value {
    let capacity = json!({"cpu": "64", "memory": "256Gi", "pods": "250"});
    let hostname = name.get(..63).unwrap_or(name).trim_end_matches(['-', '.']);
    object("v1", "Node", "", name).with(json!({
        "metadata": {"labels": {"kubernetes.io/hostname": hostname, "kubernetes.io/os": "linux"}},
        "status": {"capacity": capacity, "allocatable": capacity, "conditions": [ready("True")]},
    }))
}

pub fn control_plane_node(name: &str) -> Value {
    node(name).with(json!({"metadata": {"labels": {CONTROL_PLANE: ""}}}))
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "main", "image": "example.invalid/app"}]})
}

/// A pod with no controller, bound to `node`.
pub fn pod(namespace: &str, name: &str, node: &str) -> Value {
    let spec = pod_spec().with(json!({"nodeName": node}));
    object("v1", "Pod", namespace, name).with(json!({"metadata": {"labels": {"app": name}}, "spec": spec}))
}

/// A Deployment, StatefulSet or DaemonSet whose pods have the label `app: name`.
pub fn workload(kind: &str, namespace: &str, name: &str, replicas: Option<usize>) -> Value {
    let labels = json!({"app": name});
    let template = json!({"metadata": {"labels": labels}, "spec": pod_spec()});
    object("apps/v1", kind, namespace, name)
        .with(json!({"spec": {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}}))
}

/// A budget over the pods with the label `app: name`.
pub fn budget(namespace: &str, name: &str, limit: Value) -> Value {
    let spec = limit.with(json!({"selector": {"matchLabels": {"app": name}}}));
    object("policy/v1", "PodDisruptionBudget", namespace, name).with(json!({"spec": spec}))
}

/// For a pod's spec: it gets past both kinds of cordon, and no other taint.
pub fn tolerating_cordons() -> Value {
    let tolerations = ["node.kubernetes.io/unschedulable", "decant.dev/cordoned"]
        .map(|key| json!({"key": key, "operator": "Exists"}));
    json!({"tolerations": tolerations})
}

/// A PersistentVolume that only nodes with `label` can reach, and its claim, bound to each other. No controller binds
/// volumes here, so the volume's phase is set by [`crate::Lab::create_volume`].
pub fn volume(namespace: &str, claim: &str, (key, value): (&str, &str)) -> [Value; 2] {
    let (name, size, modes) = (format!("{namespace}-{claim}"), json!({"storage": "10Gi"}), ["ReadWriteOnce"]);
    let terms = json!([{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]);
    let volume = object("v1", "PersistentVolume", "", &name).with(json!({"spec": {
        "capacity": size,
        "accessModes": modes,
        "csi": {"driver": CSI_DRIVER, "volumeHandle": name},
        "claimRef": {"namespace": namespace, "name": claim},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }}));
    let claim = object("v1", "PersistentVolumeClaim", namespace, claim).with(json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": name, "accessModes": modes, "resources": {"requests": size}},
    }));
    [volume, claim]
}

/// For a pod's spec.
pub fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

pub fn machine(node: &str) -> Value {
    object("decant.dev/v1", "Machine", "", node).with(json!({"spec": {"nodeName": node}}))
}

/// A rollout's step on the host. The simulated kubelets know the words `reboot`, `hang` and `exit CODE OUTPUT`. With
/// `reboot-unreported`, the host goes down before the kubelet has reported the pod as running. With `rejected` the node is
/// full, and with `no-image` the pull fails. With `no-image-until-stopped`, the pull succeeds just as the pod is ended. A
/// command that is given as a path does not exist.
pub fn step(words: &str) -> Value {
    json!({"image": "example.invalid/step", "host": true, "command": ["simulate", words]})
}

/// Unless `spec` says otherwise, its work needs no reboot.
pub fn rollout(name: &str, labels: Value, spec: Value) -> Value {
    object("decant.dev/v1", "NodeRollout", "", name)
        .with(json!({"spec": {"reboot": false}}))
        .with(json!({"spec": spec.with(json!({"nodeSelector": {"matchLabels": labels}}))}))
}

pub fn drain(name: &str, node: &str) -> Value {
    object("decant.dev/v1", "NodeDrain", "", name).with(json!({"spec": {"nodeName": node}}))
}

/// All of a Node that decant might change.
pub fn marks(node: &Value) -> Value {
    let conditions: Vec<_> = node.each("/status/conditions").iter().map(|condition| &condition["type"]).collect();
    json!([node["spec"], node["metadata"]["labels"], node["metadata"]["annotations"], conditions])
}
