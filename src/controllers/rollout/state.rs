//! What is kept for all rollouts, and for each between its reconciles. A new leader starts without it.

use std::{collections::HashMap, sync::Arc};

use decant_api::{NodeRollout, Time};
use decant_core::ObjectRef;
use decant_rules::{
    model::{Attachment, FailedCreate, Job, Pod, WorkloadName},
    recovery::WorkloadHealth,
};
use decant_runtime::{QueueHandle, Store, Watch};

use super::{decide::PassedOver, heartbeat::HeartbeatMonitor};
use crate::cluster::Cluster;

pub struct Rollouts {
    pub cluster: Arc<Cluster>,
    pub store: Arc<Store<NodeRollout>>,
    pub job_namespace: String,
    pub queue: QueueHandle<ObjectRef<NodeRollout>>,
    /// The node that runs this replica, once that has been looked up.
    pub leader_node: tokio::sync::OnceCell<Option<String>>,
    pub leading_since: Time,
}

#[derive(Default)]
pub struct RolloutState {
    /// While the rollout has steps. These need the rights of `config/rollouts/`.
    pub jobs: Option<JobWatches>,
    /// For each node that is about to be drained, or whose DaemonSet pods are waited for.
    pub pods: HashMap<String, Watch<Pod>>,
    /// While a node may be waiting for its volumes to detach.
    pub attachments: Option<Watch<Attachment>>,
    /// The recent reads of workloads, so that every change of a Node does not repeat them.
    pub workloads: HashMap<WorkloadName, WorkloadHealth>,
    /// By node, why its last step failed.
    pub errors: HashMap<String, String>,
    pub passed_over: HashMap<String, PassedOver>,
    pub heartbeats: HeartbeatMonitor,
    /// The latest `expect` that was tried on a Node, and its flaw if it has one.
    pub tried_expect: Option<(String, Option<String>)>,
}

pub struct JobWatches {
    pub jobs: Watch<Job>,
    pub pods: Watch<Pod>,
    /// These only explain a wait, so the rollout goes on if they cannot be watched.
    pub refusals: Watch<FailedCreate>,
}
