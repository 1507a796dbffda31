//! Watches the workloads whose available pods decant has to count, because no PodDisruptionBudget does. Each workload
//! takes two watches, of its own object and of its pods, which the drains of all nodes share.

use std::{collections::HashMap, sync::Arc};

use decant_core::Query;
use decant_rules::{
    model::{Pod, Workload, WorkloadName},
    pods::stagger::siblings_query,
};
use decant_runtime::Watch;

use crate::cluster::Cluster;

/// What the watches show of one workload.
pub struct WorkloadPods {
    /// The workload's object, or `None` if it is gone or decant cannot read it.
    pub spec: Option<Arc<Workload>>,
    /// Whether the workload's object is known to be gone, or is being deleted.
    pub is_deleted: bool,
    /// The workload's pods on all nodes, or `None` while their watch is failing.
    pub pods: Option<Vec<Arc<Pod>>>,
    /// The pods that a surge has detached from the workload, which are not among `pods`.
    pub surged: Vec<Arc<Pod>>,
}

/// The watches that one node's drain is using.
#[derive(Default)]
pub struct WorkloadWatches(HashMap<WorkloadName, Watches>);

struct Watches {
    object: Option<Watch<Workload>>,
    pods: Option<(Query, Watch<Pod>)>,
}

impl WorkloadWatches {
    pub fn keep_only(&mut self, is_needed: impl Fn(&WorkloadName) -> bool) {
        self.0.retain(|name, _| is_needed(name));
    }

    /// Whether the pods of the workload `name` cannot be counted, because their watch is failing.
    pub fn is_failing(&self, name: &WorkloadName) -> bool {
        self.0.get(name).and_then(|watches| watches.pods.as_ref()).is_some_and(|(_, watch)| watch.problem().is_some())
    }

    /// Returns what is known of the workload `name`, to which `member` belongs, and starts its watches if they are not
    /// running. Returns `None` while a watch has neither loaded nor failed.
    pub fn observe<F: Fn() + Send + 'static>(
        &mut self,
        cluster: &Cluster,
        name: &WorkloadName,
        member: &Pod,
        on_change: impl Fn() -> F,
    ) -> Option<WorkloadPods> {
        let watches = self.0.entry(name.clone()).or_insert_with(|| {
            // A controller of another API group may have the same kind as a built-in workload.
            // A member with no controller is a surged pod of a Deployment.
            let is_built_in = member.meta.controller().is_none_or(|owner| owner.is_apps(&owner.kind));
            let query = name.kind_query().filter(|_| is_built_in).map(|kind| kind.named(&name.name));
            Watches { object: query.map(|query| cluster.workloads.join(&query, on_change())), pods: None }
        });
        let spec = match &watches.object {
            Some(watch) if !watch.is_loaded() && watch.problem().is_none() => return None,
            watch => watch.as_ref().and_then(|watch| watch.get(&name.name)).filter(|spec| !spec.meta.is_deleting()),
        };
        let is_deleted = spec.is_none() && watches.object.as_ref().is_some_and(|watch| watch.problem().is_none());
        let query = siblings_query(member, spec.as_deref());
        watches.pods.take_if(|(watched, _)| *watched != query);
        let (_, watch) = watches.pods.get_or_insert_with(|| (query.clone(), cluster.pods.join(&query, on_change())));
        if watch.problem().is_some() {
            return Some(WorkloadPods { spec, is_deleted, pods: None, surged: Vec::new() });
        }
        let own = watch.all_if_loaded()?.into_iter().filter(|pod| pod.workload().as_ref() == Some(name));
        let (pods, surged) = own.partition(|pod| pod.meta.controller().is_some());
        Some(WorkloadPods { spec, is_deleted, pods: Some(pods), surged })
    }
}
