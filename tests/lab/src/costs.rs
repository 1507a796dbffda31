//! Measures decant on inputs for which a careless controller would use unbounded memory, CPU or requests. The scenarios
//! check that each cost stays within its bound, and `make bench` reports the figures.

use std::{path::Path, time::Duration};

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    Lab, audit,
    controller::Controller,
    objects::{self, DRAINS, MACHINES, NODES, Object, POLICIES},
    usage, wait,
};

const BALLAST: &str = "ballast";
const ZONE: &str = "topology.kubernetes.io/zone";

/// Allows a DrainPolicy's gates, which are checks that must pass before a drain starts, to read ConfigMaps. The rules
/// are written directly into the ClusterRole, so the lab needs no kube-controller-manager to aggregate the role.
fn allow_config_maps(lab: &Lab) -> Result<()> {
    let rules = json!({"aggregationRule": null, "rules": [{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["get", "list"]}]});
    lab.api.patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/decant-gates", &rules).map(drop)
}

fn policy(spec: Value) -> Value {
    objects::object("decant.dev/v1", "DrainPolicy", "", "costs").with(json!({"spec": spec}))
}

/// Adds one ConfigMap of a megabyte for each number in `megabytes` to the namespace that [`gates`] reads. A series of
/// calls with consecutive ranges from 0 fills the namespace up to `megabytes.end` ConfigMaps.
pub fn add_ballast(lab: &Lab, megabytes: std::ops::Range<usize>) -> Result<()> {
    if megabytes.start == 0 {
        allow_config_maps(lab)?;
        lab.api.create(&objects::namespace(BALLAST))?;
    }
    let data = json!({"data": {"text": "x".repeat(1_000_000)}});
    megabytes.into_iter().try_for_each(|n| {
        lab.api.create(&objects::object("v1", "ConfigMap", BALLAST, &format!("map{n}")).with(data.clone())).map(drop)
    })
}

pub struct GateCost {
    /// The controller's peak memory before the DrainPolicy was created.
    pub idle_mib: f64,
    pub peak_mib: f64,
    /// The first gate's entry in the DrainPolicy's status.
    pub gate: Value,
    /// How many times decant began to list the ConfigMaps in the 15 seconds after every gate had been evaluated.
    pub later_lists: usize,
}

/// Measures a newly started controller with `count` gates, each of which selects all the ConfigMaps from
/// [`add_ballast`]. With `reads_the_node`, the gates' expression refers to the node, and a NodeDrain waits for the
/// gates.
pub fn gates(lab: &Lab, decant: &Path, count: usize, reads_the_node: bool) -> Result<GateCost> {
    let controller = lab.run_controller(decant, &[])?;
    let idle_mib = usage::peak_mib(controller.id())?;
    let expression = if reads_the_node { "object.metadata.name == node.metadata.name" } else { "object.kind != ''" };
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "namespace": BALLAST, "selector": {}, "expression": expression});
    let gates: Vec<_> = (0..count).map(|n| json!({"name": format!("gate{n}"), "object": object})).collect();
    let policy = lab.api.create(&policy(json!({"gates": gates})))?;
    if reads_the_node {
        lab.api.create(&objects::node("gated"))?;
        lab.api.create(&objects::drain("gated", "gated"))?;
    }
    let has_read_all =
        |policy: &Value| policy.each("/status/gates").iter().filter(|gate| gate["state"] != "Unknown").count() == count;
    let read = wait::until("the gates", || Ok(lab.api.get(&policy.path())?.filter(has_read_all)))?;
    let (gate, since) = (read["status"]["gates"][0].clone(), chrono::Utc::now());
    std::thread::sleep(Duration::from_secs(15));
    let lists = lab.audit_since(audit::DECANT, since)?;
    let later_lists = lists.iter().filter(|one| one.is("list", "configmaps") && !one.uri.contains("continue=")).count();
    let peak_mib = usage::peak_mib(controller.id())?;
    clear(lab, &controller)?;
    Ok(GateCost { idle_mib, peak_mib, gate, later_lists })
}

/// A kind of check that keeps every NodeDrain queued, in each case for a reason that is specific to the drain's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CheckKind {
    /// A gate evaluates a single object, with an expression that reads the name of the node to be drained.
    OneObject,
    /// A gate evaluates every Node, with an expression that reads the zone of the node to be drained.
    EveryNode,
    Pods,
    Fit,
    LocalVolumes,
}

impl CheckKind {
    pub const ALL: [Self; 5] = [Self::OneObject, Self::EveryNode, Self::Pods, Self::Fit, Self::LocalVolumes];

    /// Returns the DrainPolicy's fields for this check, and a phrase from the message of a NodeDrain that the check
    /// keeps queued.
    fn policy_and_words(self) -> (Value, &'static str) {
        let gate = |form: Value| (json!({"gates": [form.with(json!({"name": "own"}))]}), "its gate own closed");
        let over = |kind: &str, which: Value, expression: String| {
            gate(json!({"object": which.with(json!({"apiVersion": "v1", "kind": kind, "expression": expression}))}))
        };
        match self {
            Self::OneObject => {
                over("Namespace", json!({"name": "default"}), "object.metadata.name == node.metadata.name".to_owned())
            }
            Self::EveryNode => {
                let in_its_zone = format!("object.metadata.labels['{ZONE}'] == node.metadata.labels['{ZONE}']");
                over("Node", json!({"selector": {}}), format!("{in_its_zone} || object.metadata.name != 'unwell'"))
            }
            Self::Pods => gate(json!({"pods": {"selector": {"matchLabels": {"holds": "its-node"}}}})),
            Self::Fit => (json!({"requireFit": true}), "would find no room"),
            Self::LocalVolumes => (json!({}), "would lose data"),
        }
    }
}

pub struct QueueCost {
    pub cpu_seconds: f64,
    /// The total number of NodeDrains that the controller examined in its rounds of admission, in which it decides
    /// which queued drains may start. The number comes from the debug log, so it is zero at other log levels.
    pub examined: u64,
    pub lasted: Duration,
}

/// Creates `count` NodeDrains, each for its own node. Measures what a newly started controller spends until every
/// NodeDrain reports that the check `kind` keeps it queued.
pub fn queued_drains(lab: &Lab, decant: &Path, kind: CheckKind, count: usize, flags: &[&str]) -> Result<QueueCost> {
    let namespace = format!("queue-{:08x}", fastrand::u32(..));
    let names: Vec<_> = (0..count).map(|n| format!("{namespace}-{n}")).collect();
    let in_zone =
        |name: &str, zone: usize| objects::node(name).with(json!({"metadata": {"labels": {ZONE: zone.to_string()}}}));
    lab.api.create(&objects::namespace(&namespace))?;
    lab.api.create_all(names.iter().enumerate().map(|(n, name)| in_zone(name, n % 3)).chain([in_zone("unwell", 3)]))?;
    let owner = json!({"apiVersion": "example.com/v1", "kind": "Set", "name": "set", "uid": "set", "controller": true});
    let container = json!({"name": "main", "image": "example.invalid/app", "resources": {"requests": {"cpu": "40"}}});
    let pod = json!({"metadata": {"labels": {"holds": "its-node"}, "ownerReferences": [owner]}, "spec": {"containers": [container]}});
    if matches!(kind, CheckKind::Pods | CheckKind::Fit) {
        lab.api.create_all(
            names
                .iter()
                .map(String::as_str)
                .chain(["unwell"])
                .map(|name| objects::pod(&namespace, name, name).with(pod.clone())),
        )?;
    }
    names.iter().filter(|_| kind == CheckKind::Fit).try_for_each(|name| lab.mark_as_scheduled(name))?;
    for name in names.iter().filter(|_| kind == CheckKind::LocalVolumes) {
        lab.create_volume(&objects::volume(&namespace, name, ("kubernetes.io/hostname", name)))?;
    }
    let (fields, words) = kind.policy_and_words();
    lab.api.create(&policy(fields))?;
    let controller = lab.run_controller(decant, flags)?;
    let (before, began) = (usage::cpu_seconds(controller.id())?, std::time::Instant::now());
    let purpose = if kind == CheckKind::LocalVolumes { "Removal" } else { "Maintenance" };
    lab.api
        .create_all(names.iter().map(|name| objects::drain(name, name).with(json!({"spec": {"purpose": purpose}}))))?;
    wait::until("the drains to be held", || {
        std::thread::sleep(Duration::from_millis(500));
        Ok(lab.api.list(DRAINS)?.iter().all(|drain| drain.message("Drained").contains(words)).then_some(()))
    })?;
    let cpu_seconds = usage::cpu_seconds(controller.id())? - before;
    let examined = controller.entries().iter().filter_map(|entry| entry["candidates"].as_u64()).sum();
    let lasted = began.elapsed();
    clear(lab, &controller)?;
    lab.api.call("DELETE", &format!("/api/v1/namespaces/{namespace}/pods"), &json!({"gracePeriodSeconds": 0}))?;
    for volume in lab.api.list("/api/v1/persistentvolumes")? {
        lab.api.patch(&volume.path(), &json!({"metadata": {"finalizers": null}}))?;
    }
    lab.api.delete("/api/v1/persistentvolumes")?;
    Ok(QueueCost { cpu_seconds, examined, lasted })
}

/// Returns how many list requests `decant undo` makes to cancel the removal of `count` nodes.
pub fn undo(lab: &Lab, decant: &Path, count: usize) -> Result<usize> {
    let controller = lab.run_controller(decant, &[])?;
    let names: Vec<_> = (0..count).map(|n| format!("undone-{n}")).collect();
    let hook = json!({"metadata": {"annotations": {"pre-terminate.hook.decant.dev/stop": ""}}});
    lab.api
        .create_all(names.iter().flat_map(|name| [objects::node(name), objects::machine(name).with(hook.clone())]))?;
    let await_all = |holds: fn(&Value) -> bool| {
        wait::until("the Machines", || Ok(lab.api.list(MACHINES)?.iter().all(holds).then_some(())))
    };
    await_all(|machine| machine.is("NodeLinked"))?;
    lab.api.delete(MACHINES)?;
    await_all(|machine| machine.is("Drained"))?;
    let (since, kubeconfig) = (chrono::Utc::now(), lab.kubeconfig_for(&lab.server, &lab.user_token("operator"))?);
    let undone = lab.command(decant, &kubeconfig).arg("undo").args(&names).output()?;
    ensure!(undone.status.success(), "{}", String::from_utf8_lossy(&undone.stderr));
    controller.stop()?;
    Ok(lab.audit_since("operator", since)?.iter().filter(|request| request.verb == "list").count())
}

fn clear(lab: &Lab, controller: &Controller) -> Result<()> {
    [NODES, DRAINS, POLICIES].iter().try_for_each(|path| lab.api.delete(path).map(drop))?;
    wait::until("the drains to go", || Ok(lab.api.list(DRAINS)?.is_empty().then_some(())))?;
    controller.stop()
}
