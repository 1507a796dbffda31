//! Predicts which workloads would have no ready pod during a drain, so that `decant plan` can warn about them.
//!
//! The prediction allows for PodDisruptionBudgets (PDBs), for Surge, which starts a pod's replacement before the
//! eviction, and for Stagger, which evicts a workload's pods one at a time.

use std::collections::{BTreeMap, HashMap};

use serde::Serialize;

use crate::{
    model::{BoundPod, WorkloadName},
    pods::{PodAction, PodContext, surge::SurgeState},
};

/// A workload that would lose all its ready pods, with advice on how to avoid that.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    pub namespace: String,
    pub kind: String,
    pub name: String,
    pub ready_replicas: usize,
    pub remedy: &'static str,
}

/// Returns the workloads that would go down. `drained` are the pods on the nodes to be drained, and `all` are all the
/// pods of the cluster.
pub fn outages(drained: &[&PodContext], all: &[BoundPod]) -> Vec<Outage> {
    let mut evicted: BTreeMap<_, Vec<&PodContext>> = BTreeMap::new();
    for context in drained.iter().filter(|context| is_taken_down(context)) {
        if let Some(workload) = WorkloadName::of(&context.pod.meta) {
            evicted.entry(workload).or_default().push(context);
        }
    }
    let mut ready: HashMap<_, _> = evicted.keys().map(|workload| (workload, 0)).collect();
    for workload in
        all.iter().filter(|pod| pod.is_ready && !pod.is_terminating).filter_map(|pod| pod.workload.as_deref())
    {
        ready.entry(workload).and_modify(|count| *count += 1);
    }
    let goes_down = |(workload, pods): &(&WorkloadName, &Vec<&PodContext>)| {
        let goes_one_by_one = pods.len() > 1 && pods.iter().all(|context| context.is_staggered());
        pods.len() >= ready[workload] && !goes_one_by_one
    };
    let outage = |(workload, pods): (&WorkloadName, &Vec<&PodContext>)| {
        let WorkloadName { namespace, kind, name } = workload.clone();
        let could_stagger = pods.len() > 1 && pods.iter().all(|context| context.budgets.is_empty());
        let has_tried_surge = pods.iter().any(|context| context.treatment.action == PodAction::Surge);
        let remedy = if could_stagger {
            "drain with --stagger, or give it a PodDisruptionBudget"
        } else if kind == "Deployment" && !has_tried_surge {
            "drain with --surge"
        } else if pods.len() > 1 {
            "make its PodDisruptionBudget require a pod"
        } else {
            "give it a second replica, or accept the downtime"
        };
        Outage { namespace, kind, name, ready_replicas: pods.len(), remedy }
    };
    evicted.iter().filter(goes_down).map(outage).collect()
}

/// Whether the pod is serving now, and would be evicted with neither a PDB nor a surge to keep its workload up. The
/// pods of Jobs and DaemonSets do not count. Nor does a placeholder, which has a negative priority and only reserves
/// spare capacity.
fn is_taken_down(context: &PodContext) -> bool {
    let pod = &context.pod;
    let is_evicted = match context.treatment.action {
        PodAction::Evict | PodAction::Stagger => true,
        PodAction::Surge => matches!(context.surge, SurgeState::Ineligible(_)),
        PodAction::Stay(_) | PodAction::WaitCompleted => false,
    };
    // A PDB keeps the workload up if it requires a healthy pod, or if its pods cannot be counted, because it then
    // allows no eviction.
    let is_protected =
        context.budgets.iter().any(|budget| budget.status.desired_healthy > 0 || budget.count_failure().is_some());
    let serves = pod.is_ready() && !pod.meta.is_deleting() && !pod.is_of_a_job() && pod.daemon_set().is_none();
    serves && is_evicted && !is_protected && !pod.is_a_placeholder()
}
