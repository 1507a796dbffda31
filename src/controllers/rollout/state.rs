//! The in-memory state of the rollout controller: what all NodeRollouts share, and what each rollout keeps between its
//! reconciles. None of it is stored in the cluster, so a new leader starts without it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use decant_api::{NodeRollout, Time};
use decant_core::{ObjectRef, Uid};
use decant_rules::{
    model::{Attachment, FailedCreate, Job, Pod, WorkloadName},
    recovery::WorkloadHealth,
};
use decant_runtime::{QueueHandle, Store, Watch};
use parking_lot::Mutex;

use super::{decide::PassedOver, heartbeat::HeartbeatMonitor};
use crate::cluster::Cluster;

/// The rollout controller, with everything that the reconciles of all rollouts share.
pub struct Rollouts {
    pub cluster: Arc<Cluster>,
    pub store: Arc<Store<NodeRollout>>,
    /// The namespace in which the Jobs of `prepare`, `work` and `verify` run.
    pub job_namespace: String,
    pub queue: QueueHandle<ObjectRef<NodeRollout>>,
    /// The node that runs this replica, once that has been looked up.
    pub leader_node: tokio::sync::OnceCell<Option<String>>,
    pub leading_since: Time,
    /// The active nodes whose removal has ended. A removal can begin and end between two reconciles, and the node would
    /// then look like one that is being re-imaged.
    pub removed_nodes: Mutex<HashSet<Uid>>,
}

/// What one rollout keeps between its reconciles.
#[derive(Default)]
pub struct RolloutState {
    /// The watches of the rollout's Jobs, which start once the rollout has a `prepare`, `work` or `verify` step. They
    /// need the RBAC rights in `config/rollouts/`.
    pub jobs: Option<JobWatches>,
    /// By node name, a watch of the node's pods. It runs from the node's start through the stage `Working`, and
    /// afterwards for as long as the rollout waits for the node's DaemonSet pods.
    pub pods: HashMap<String, Watch<Pod>>,
    /// The watch of VolumeAttachments. It runs while any node is active, since that node may have to wait for its
    /// volumes to detach.
    pub attachments: Option<Watch<Attachment>>,
    /// The recent reads of workloads, which are kept so that each change of a Node does not cause them to be repeated.
    pub workloads: HashMap<WorkloadName, WorkloadHealth>,
    /// By node name, the error of the last write that the controller tried for the node, if that write failed.
    pub errors: HashMap<String, String>,
    /// By node name, the nodes that gave up their turn to other nodes, because a DrainPolicy kept their NodeDrain
    /// queued or the kubelet rejected their `prepare` pod.
    pub passed_over: HashMap<String, PassedOver>,
    /// The attempts in `status.failures` whose failure has been recorded in the history.
    pub concluded_failures: HashSet<u64>,
    pub heartbeats: HeartbeatMonitor,
    /// The latest `spec.expect` that was tried on a sample Node, and the reason why it cannot be evaluated, if any.
    pub tried_expect: Option<(String, Option<String>)>,
}

/// The watches that show the state of one rollout's Jobs.
pub struct JobWatches {
    pub jobs: Watch<Job>,
    pub pods: Watch<Pod>,
    /// The `FailedCreate` Events, which say why a Job could not create its pod. They only explain a wait, so the
    /// rollout continues if they cannot be watched.
    pub refusals: Watch<FailedCreate>,
}
