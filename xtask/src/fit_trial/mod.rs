//! This module implements `make fit`, which tests decant's fit verdict against the real kube-scheduler. The fit verdict
//! is decant's prediction of whether the pods of the nodes to be drained can be scheduled on the remaining nodes.
//!
//! Each trial builds a random cluster, asks `decant plan` for the verdict, drains the nodes, and then sees which pods
//! stay Pending.

mod random_cluster;

use std::{collections::HashMap, fmt, ops::Range, path::Path};

use anyhow::{Context, Result};
use decant_lab::{
    Lab, Options,
    objects::{self, DRAINS, Object, PODS},
    wait,
};
use serde_json::{Value, json};

use self::random_cluster::{NOT_JUDGED, RandomCluster, shared_objects};

/// This many random clusters share one control plane.
const BATCH: usize = 10;
const REPLICA_SETS: &str = "/apis/apps/v1/replicasets";

/// A trial holds decant's prediction for one random cluster, and what the scheduler then did.
pub struct Trial {
    pub seed: u64,
    /// This is the `fit` field of the JSON that `decant plan` printed.
    pub fit: Value,
    /// These are the pods that stayed Pending after the drains. Each entry has a pod's name and the scheduler's
    /// message.
    pub left_pending: Vec<String>,
}

impl Trial {
    pub fn verdict(&self) -> &str {
        self.fit.text("/verdict")
    }

    pub fn is_wrong(&self) -> bool {
        self.verdict() == if self.left_pending.is_empty() { "DoesNotFit" } else { "Fits" }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}: decant said {}; left Pending: {:?}", self.seed, self.fit, self.left_pending)
    }
}

pub fn run(decant: &Path, seeds: Range<u64>) -> Result<Vec<Trial>> {
    let batches =
        seeds.collect::<Vec<_>>().chunks(BATCH).map(|seeds| run_batch(decant, seeds)).collect::<Result<Vec<_>>>();
    Ok(batches?.into_iter().flatten().collect())
}

fn run_batch(decant: &Path, seeds: &[u64]) -> Result<Vec<Trial>> {
    let lab = Lab::start(Options { install: true, ..Options::default() })?;
    let clusters: Vec<_> = seeds.iter().map(|seed| RandomCluster::new(*seed)).collect();
    populate(&lab, &clusters)?;
    let ask = |cluster: &RandomCluster| {
        let output = lab.command(decant, &lab.kubeconfig).args(["plan", "-o=json"]).args(&cluster.going).output()?;
        let plan: Result<Value, _> = serde_json::from_slice(&output.stdout);
        Ok(plan.with_context(|| String::from_utf8_lossy(&output.stderr).into_owned())?["fit"].take())
    };
    let fits = clusters.iter().map(ask).collect::<Result<Vec<_>>>()?;

    drain(&lab, decant, &clusters)?;
    let pending = settle(&lab)?;
    let trial = |((seed, cluster), fit): ((&u64, &RandomCluster), Value)| {
        let own = pending.iter().filter(|pod| pod["metadata"]["namespace"] == cluster.name);
        let judged = own.filter(|pod| pod["metadata"]["labels"][NOT_JUDGED].is_null());
        let left_pending = judged.map(|pod| format!("{}: {}", pod.name(), pod.message("PodScheduled"))).collect();
        Trial { seed: *seed, fit, left_pending }
    };
    Ok(seeds.iter().zip(&clusters).zip(fits).map(trial).collect())
}

/// Creates the objects of `clusters`, and then scales each ReplicaSet down to the pods that could be scheduled, so that
/// a pod which is Pending later is a result of the drains. Workloads with the label [`NOT_JUDGED`] are not scaled down,
/// because their pods are allowed to be Pending.
fn populate(lab: &Lab, clusters: &[RandomCluster]) -> Result<()> {
    lab.api.create_all(shared_objects())?;
    lab.api.create_all(clusters.iter().flat_map(|cluster| cluster.others.iter().chain(&cluster.nodes)).cloned())?;
    clusters.iter().flat_map(|cluster| &cluster.volumes).try_for_each(|volume| lab.create_volume(volume))?;
    lab.api.create_all(clusters.iter().flat_map(|cluster| &cluster.workloads).cloned())?;
    loop {
        let mut pending = settle(lab)?;
        pending.retain(|pod| pod["metadata"]["labels"][NOT_JUDGED].is_null());
        if pending.is_empty() {
            return Ok(());
        }
        for set in lab.api.list(REPLICA_SETS)? {
            let surplus = pending.iter().filter(|pod| owner(pod) == set.uid()).count() as u64;
            if surplus > 0 {
                let replicas = set["spec"]["replicas"].as_u64().unwrap_or_default().saturating_sub(surplus);
                lab.api.patch(&set.path(), &json!({"spec": {"replicas": replicas}}))?;
            }
        }
    }
}

fn drain(lab: &Lab, decant: &Path, clusters: &[RandomCluster]) -> Result<()> {
    let is_going = |cluster: &RandomCluster, node: &Value| cluster.going.iter().any(|going| going == node.name());
    let going: Vec<_> =
        clusters.iter().flat_map(|cluster| cluster.nodes.iter().filter(|node| is_going(cluster, node))).collect();
    // Every node is cordoned before any drain starts, because the verdict assumes that no pod moves to another of these
    // nodes. The node lifecycle controller would normally add the taint, but the lab does not run that controller.
    for node in &going {
        let cordon = json!({"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"});
        let taints: Vec<_> = node.each("/spec/taints").iter().cloned().chain([cordon]).collect();
        lab.api.patch(&node.path(), &json!({"spec": {"unschedulable": true, "taints": taints}}))?;
    }
    let _controller = lab.run_controller(decant, &[])?;
    // The verdict is about where the pods end up. Under `Auto`, a drain would wait minutes for each replacement that
    // finds no room, which is the very outcome that some of these clusters are meant to have.
    let evict = || json!({"spec": {"defaultAction": "Evict"}});
    lab.api.create_all(going.iter().map(|node| objects::drain(node.name(), node.name()).with(evict())))?;
    wait::until("the drains", || Ok(lab.api.list(DRAINS)?.iter().all(|drain| drain.is("Drained")).then_some(())))
}

fn owner(pod: &Value) -> &str {
    pod.text("/metadata/ownerReferences/0/uid")
}

/// Waits until the scheduler has nothing more to do, and returns the pods that stay Pending. The scheduler may delay
/// its next attempt at an unschedulable pod for minutes, so this function deletes the Pending pods to have their
/// ReplicaSets recreate them. It repeats the deletion until the number of Pending pods stops falling.
fn settle(lab: &Lab) -> Result<Vec<Value>> {
    let mut before = usize::MAX;
    loop {
        let pending = wait::until("every pod to be placed or refused", || refused_pods(lab))?;
        if pending.len() >= std::mem::replace(&mut before, pending.len()) {
            return Ok(pending);
        }
        // The scheduler may have bound one of these pods since they were listed. Deleting that pod does no harm,
        // because its replacement is simply scheduled again.
        lab.api.call_all(pending.iter().map(|pod| ("DELETE", pod.path(), json!({}))))?;
    }
}

/// Returns the pods that the scheduler has found unschedulable. Returns `None` while any pod has yet to be created,
/// scheduled, started or removed.
fn refused_pods(lab: &Lab) -> Result<Option<Vec<Value>>> {
    let (mut pods, mut counts) = (lab.api.list(PODS)?, HashMap::<_, u64>::new());
    pods.iter().for_each(|pod| *counts.entry(owner(pod).to_owned()).or_default() += 1);
    let is_complete = |set: &Value| set["spec"]["replicas"] == counts.get(set.uid()).copied().unwrap_or_default();
    let is_refused =
        |pod: &Value| pod.reason("PodScheduled") == "Unschedulable" && pod["status"]["nominatedNodeName"].is_null();
    let is_settled = |pod: &Value| !pod.is_deleting() && (pod.is("Ready") || is_refused(pod));
    let has_settled = pods.iter().all(is_settled) && lab.api.list(REPLICA_SETS)?.iter().all(is_complete);
    pods.retain(is_refused);
    Ok(has_settled.then_some(pods))
}
