//! What is kept for all rollouts, and for each between its reconciles. A new leader starts without it.

use std::{collections::HashMap, sync::Arc};

use crate::{
    api::{NodeRollout, Time},
    cluster::Cluster,
    model::{Job, Pod},
    runtime::{ObjectRef, QueueHandle, Store, Watch},
};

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
    /// For each node whose DaemonSet pods are waited for.
    pub pods: HashMap<String, Watch<Pod>>,
    /// By node, why its last step failed.
    pub errors: HashMap<String, String>,
}

pub struct JobWatches {
    pub jobs: Watch<Job>,
    pub pods: Watch<Pod>,
}
