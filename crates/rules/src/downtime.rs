//! Predicts which workloads would have no ready pod during a drain, so that `decant plan` can warn about them.
//!
//! The prediction allows for PodDisruptionBudgets (PDBs), for Surge, which starts a pod's replacement before the
//! eviction, and for Stagger, which makes an eviction wait for the replacement of another pod.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    sync::Arc,
};

use serde::Serialize;

use crate::{
    forecast::eviction_of,
    model::{BoundPod, WorkloadName},
    pods::{Allowance, PodAction, PodContext, Room, surge::SurgeState},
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

/// The remedy for a workload whose PodDisruptionBudget lets all its pods go.
pub(crate) const TIGHTEN_THE_BUDGET: &str =
    "make its PodDisruptionBudget require one ready pod, and select no other workload's pods";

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
    let outage = |(workload, pods): (&WorkloadName, &Vec<&PodContext>)| {
        let WorkloadName { namespace, kind, name } = workload.clone();
        let any = |holds: fn(&PodContext) -> bool| pods.iter().any(|context| holds(context));
        let has_a_pdb = any(|context| !context.budgets.is_empty());
        let could_stagger = pods.len() > 1 && !has_a_pdb;
        let remedy = if any(|context| matches!(context.surge, SurgeState::NotPermitted)) {
            "grant the permissions for Surge"
        } else if any(|context| context.has_no_other_node) {
            "add a node that can run it, or accept the downtime"
        } else if any(|context| context.care.allowance == Allowance::AnyAtOnce) {
            "accept the downtime, since the drain is urgent or the node has failed"
        } else if any(|context| context.treatment.action == PodAction::Evict)
            && !has_a_pdb
            && (could_stagger || kind == "Deployment")
        {
            "drain with the action Auto"
        } else if could_stagger {
            "drain with --stagger, or give it a PodDisruptionBudget"
        } else if kind == "Deployment" && any(|context| context.surge.objection().is_none()) {
            "drain with --surge"
        } else if pods.len() > 1 {
            TIGHTEN_THE_BUDGET
        } else {
            "give it a second replica, or accept the downtime"
        };
        Outage { namespace, kind, name, ready_replicas: pods.len(), remedy }
    };
    evicted.iter().filter(|(workload, pods)| goes_down(pods, ready[workload])).map(outage).collect()
}

/// Whether a workload with this many `ready` pods is left with none, if the pods in `drained` have to leave together.
pub fn goes_down(drained: &[&PodContext], ready: usize) -> bool {
    let pods: Vec<_> = drained.iter().copied().filter(|context| is_taken_down(context)).collect();
    // The last ready pod is evicted too in the end, even if it first waits for pods that never become ready.
    let keeps_a_pod = pods.len() > 1 && pods.iter().any(|own| own.room == Room::UsedUp && own.budgets.is_empty());
    // A PDB keeps the workload up if the pods of other workloads are not enough to satisfy it. A PDB whose pods cannot
    // be counted allows no eviction, and so do two PDBs that select the same pod.
    let is_protected = |context: &PodContext| match context.budgets.as_slice() {
        [] => false,
        [budget] => {
            let own = pods.iter().filter(|other| budget.selects(&other.pod)).count();
            let others = usize::try_from(budget.status.current_healthy).unwrap_or_default().saturating_sub(own);
            budget.count_failure().is_some()
                || usize::try_from(budget.status.desired_healthy).is_ok_and(|wanted| wanted > others)
        }
        _ => true,
    };
    // Pods that have the same PDBs get the same answer, so only one pod is asked for each.
    let mut asked = HashSet::new();
    let is_new = |own: &&PodContext| asked.insert(own.budgets.iter().map(Arc::as_ptr).collect::<Vec<_>>());
    !pods.is_empty() && pods.len() >= ready && !keeps_a_pod && !pods.iter().copied().filter(is_new).any(is_protected)
}

/// Whether the pod is serving now, and would be evicted with no surge to keep its workload up.
fn is_taken_down(context: &PodContext) -> bool {
    let is_surged = context.needs_surge(eviction_of(context)) && context.surge.objection().is_none();
    context.treatment.action.evicts() && context.serves_a_workload() && !is_surged
}
