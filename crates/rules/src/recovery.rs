//! Decides whether a workload has recovered from a drain.
//!
//! A NodeRollout records which of a node's workloads are healthy before it drains the node. Afterwards it waits for
//! those workloads to have as many ready pods again.

use std::sync::Arc;

use decant_api::{HealthyWorkload, NodeDrain, Time, names};
use decant_core::{Custom, text};

use crate::model::{Pod, WorkloadName};

/// Returns the workload that is expected to replace `pod` after an eviction, or `None` if no replacement is awaited.
pub fn workload_to_watch(pod: &Pod) -> Option<WorkloadName> {
    let stays =
        pod.daemon_set().is_some() || pod.is_of_a_foreign_daemon_set() || pod.meta.annotations.has(names::MIRROR_POD);
    WorkloadName::of(&pod.meta).filter(|_| pod.serves() && !stays && !pod.is_of_a_job() && !pod.is_a_placeholder())
}

/// Returns the workloads that the creator of `drain` found healthy beforehand, and expects to be healthy again. They
/// are listed in an annotation, which counts as empty if it cannot be parsed.
pub fn awaited_by(drain: &NodeDrain) -> Vec<HealthyWorkload> {
    drain.annotation(names::AWAIT_RECOVERY).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

/// The state of a workload's pods at one read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WorkloadHealth {
    /// When the read began.
    pub read_at: Time,
    pub ready: usize,
    pub wanted: usize,
    /// The oldest of the workload's pods that have a node but are not ready.
    pub unready: Option<UnreadyPod>,
    /// A description of one of the workload's pods that cannot be scheduled.
    pub unschedulable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnreadyPod {
    pub created: Time,
    /// A description of the pod for a message, such as "its pod web-1 is not ready on node a".
    pub words: String,
}

impl WorkloadHealth {
    /// Summarizes `pods`, which are the pods of one workload. If `replicas` is not known, the workload is assumed to
    /// want as many pods as it has.
    pub fn of(pods: &[Arc<Pod>], replicas: Option<usize>, read_at: Time) -> Self {
        let living = || pods.iter().filter(|pod| !pod.meta.is_deleting() && !pod.is_finished());
        let oldest_unready = living().filter(|pod| pod.is_bound_but_unready()).min_by_key(|pod| pod.meta.created());
        let unready = oldest_unready.map(|pod| {
            let cause = pod.container_failure().map(|reason| format!(" ({reason})")).unwrap_or_default();
            let words = format!("its pod {} is not ready on node {}{cause}", pod.meta.name, pod.spec.node_name);
            UnreadyPod { created: pod.meta.created(), words }
        });
        let unschedulable = living().find_map(|pod| {
            Some(format!("its pod {} fits on no node: {}", pod.meta.name, text::shorten(pod.unschedulable()?, 200)))
        });
        let (ready, wanted) = (living().filter(|pod| pod.is_ready()).count(), replicas.unwrap_or(living().count()));
        Self { read_at, ready, wanted, unready, unschedulable }
    }

    /// Returns the record to compare with after the drain, or `None` unless the workload has all its pods ready.
    pub fn as_healthy(&self, workload: &WorkloadName) -> Option<HealthyWorkload> {
        let WorkloadName { namespace, kind, name } = workload.clone();
        let is_healthy = self.ready >= self.wanted.max(1) && self.unready.is_none();
        is_healthy.then_some(HealthyWorkload { namespace, kind, name, ready: self.ready })
    }

    /// Whether the workload has as many ready pods as `before`. If it has been scaled down or deleted since, it needs
    /// only the pods that it wants now.
    pub fn has_recovered(&self, before: &HealthyWorkload) -> bool {
        self.ready >= before.ready.min(self.wanted)
    }

    pub fn describe(&self, before: &HealthyWorkload) -> String {
        let unready = self.unready.as_ref().map(|pod| pod.words.as_str());
        let cause = unready.or(self.unschedulable.as_deref()).unwrap_or("its controller has not made the missing pods");
        let (name, ready) = (WorkloadName::from(before), text::count(self.ready, "ready pod"));
        format!("{name} has {ready}, against {} before, and {cause}", before.ready)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, pod};

    fn health(states: &str, replicas: Option<usize>) -> WorkloadHealth {
        let unschedulable = json!([{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]);
        let pods = states.split_whitespace().map(|state| match state {
            "ready" => pod(state, json!({"spec": {"nodeName": "n"}})),
            "starting" => pod(state, json!({"spec": {"nodeName": "n"}, "status": {"conditions": []}})),
            "pending" => pod(state, json!({"status": {"phase": "Pending", "conditions": unschedulable}})),
            "leaving" => pod(state, json!({"metadata": {"deletionTimestamp": at(0)}})),
            "failed" => pod(state, json!({"spec": {"nodeName": "n"}, "status": {"phase": "Failed", "conditions": []}})),
            _ => panic!("unknown state {state}"),
        });
        WorkloadHealth::of(&pods.collect::<Vec<_>>(), replicas, at(0))
    }

    #[test]
    fn a_workload_has_recovered_when_it_has_the_ready_pods_that_it_had_or_now_wants() {
        let name = WorkloadName { namespace: "shop".into(), kind: "Deployment".into(), name: "web".into() };
        let before = health("ready ready failed", Some(2)).as_healthy(&name).unwrap();
        for (states, replicas, has_recovered, is_healthy) in [
            ("ready ready", Some(2), true, true),
            ("ready starting", Some(2), false, false),
            ("ready pending", Some(2), false, false),
            ("ready leaving", Some(2), false, false),
            ("ready", Some(2), false, false),
            ("ready", Some(1), true, true),
            ("", Some(0), true, false),
            ("ready ready starting", Some(3), true, false),
            ("ready starting", None, false, false),
            ("ready", None, true, true),
        ] {
            let health = health(states, replicas);
            let found = (health.has_recovered(&before), health.as_healthy(&name).is_some());
            assert_eq!(found, (has_recovered, is_healthy), "{states} of {replicas:?}");
        }
    }
}
