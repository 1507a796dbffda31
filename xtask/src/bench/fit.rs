//! This part of the benchmark measures the CPU time and memory that `decant plan` needs for a fit verdict in a large
//! cluster. The fit verdict predicts whether the pods of the nodes to be drained can be scheduled on the remaining
//! nodes.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use decant_lab::{
    Lab, Options,
    objects::{self, INERT, Object},
    usage::peak_mib,
};
use serde_json::{Value, json};

use super::{scale::cloud_node, start_lab};

pub const PODS_PER_NODE: usize = 30;
const NODES_PER_STEP: usize = 500;

/// The plan is made for every hundredth node.
const PLANNED_EVERY: usize = 100;

/// Returns the number of the node that runs pod number `n`.
fn node_of(n: usize) -> usize {
    let first_node = n / (NODES_PER_STEP * PODS_PER_NODE) * NODES_PER_STEP;
    first_node + (n / 30 + n % 30 * 17) % NODES_PER_STEP
}

/// Returns the cluster's pod number `n`. Each workload has 30 replicas. A quarter of the workloads have pod
/// anti-affinity by hostname, a quarter have a topology spread constraint over zones, and a tenth have a node selector.
pub fn pod(n: usize) -> Value {
    let (workload, replica) = (n / 30, n % 30);
    let (app, namespace) = (format!("app-{workload}"), format!("team-{}", workload % 100));
    let node = format!("node-{:04}", node_of(n));
    let term = |key| json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
    let apart = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term("kubernetes.io/hostname")]}});
    let spread = term("topology.kubernetes.io/zone").with(json!({"maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}));
    let requests =
        json!({"cpu": format!("{}m", 500 + workload % 8 * 250), "memory": format!("{}Gi", 1 + workload % 6)});
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
    objects::pod(&namespace, &format!("{app}-{replica}"), &node).with(json!({
        "metadata": {"labels": {"app": app, INERT: ""}, "ownerReferences": [owner]},
        "spec": {
            "containers": [{"name": "main", "image": "example.invalid/app", "resources": {"requests": requests}}],
            "affinity": (workload % 4 == 0).then_some(apart),
            "topologySpreadConstraints": (workload % 4 == 1).then_some([spread]),
            "nodeSelector": (workload % 10 == 0).then(|| json!({"pool": "workers"})),
        },
    }))
}

pub fn fit(decant: &Path) -> Result<()> {
    let lab = start_lab(Options { bare: true, ..Options::default() })?;
    lab.api.create_all((0..100).map(|n| objects::namespace(&format!("team-{n}"))))?;
    for (from, to) in [(0, NODES_PER_STEP), (NODES_PER_STEP, 5000)] {
        lab.api.create_all((from..to).map(cloud_node))?;
        lab.api.create_all((from * PODS_PER_NODE..to * PODS_PER_NODE).map(pod))?;
        // These pods are found by their numbers, because an old etcd reads every pod for a list of one node's pods.
        let moving = (from * PODS_PER_NODE..to * PODS_PER_NODE).filter(|n| node_of(*n).is_multiple_of(PLANNED_EVERY));
        lab.mark_pods_as_scheduled(&moving.map(pod).collect::<Vec<_>>())?;
        let going: Vec<_> = (0..to).step_by(PLANNED_EVERY).map(|n| format!("node-{n:04}")).collect();
        measure(&lab, decant, &going, &format!("{} of {to} nodes with {} pods", going.len(), to * PODS_PER_NODE))?;
    }
    // The most expensive verdict is that the pods do not fit, because decant then tries every node for every pod.
    // Tainting almost all nodes forces that verdict.
    let taint = json!({"spec": {"taints": [{"key": "full", "effect": "NoSchedule"}]}});
    let tainted =
        (0..5000).filter(|n| n % 500 != 1).map(|n| ("PATCH", format!("{}/node-{n:04}", objects::NODES), taint.clone()));
    lab.api.call_all(tainted)?;
    let going: Vec<_> = (0..5000).step_by(PLANNED_EVERY).map(|n| format!("node-{n:04}")).collect();
    measure(&lab, decant, &going, "the same with all but 10 nodes tainted")
}

/// Runs `decant plan` for the nodes `going`, and prints its cost. The command reads the cluster on its main thread and
/// computes the verdict on another thread, so the CPU time of each thread tells the two costs apart.
fn measure(lab: &Lab, decant: &Path, going: &[String], what: &str) -> Result<()> {
    let plan = lab.sandbox.spawn("plan", lab.command(decant, &lab.kubeconfig).arg("plan").args(going))?;
    let (id, mut reading, mut judging, mut mib) = (plan.id(), 0_f64, 0_f64, 0_f64);
    while plan.exit_status().is_none() {
        for thread in fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten() {
            let schedstat = fs::read_to_string(thread.path().join("schedstat")).unwrap_or_default();
            let seconds = schedstat.split(' ').next().and_then(|ns| ns.parse().ok()).unwrap_or(0.) / 1e9;
            let total = if thread.file_name() == id.to_string().as_str() { &mut reading } else { &mut judging };
            *total = total.max(seconds);
        }
        mib = mib.max(peak_mib(id).unwrap_or_default());
        std::thread::sleep(Duration::from_millis(1));
    }
    let log = plan.log();
    ensure!(plan.wait()?.success(), "{log}");
    let verdict = log.lines().find_map(|line| line.strip_prefix("Room: ")).context("no verdict")?;
    println!("fit: {what}: {judging:.3} s of CPU, and {reading:.1} s to read; {mib:.1} MiB; {verdict}");
    Ok(())
}
