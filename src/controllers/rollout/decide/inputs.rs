//! What a decision about a rollout goes by.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use decant_api::{NodeDrain, NodeRollout, RolloutNode, Time, Uid};
use decant_core::{Metadata, ObjectRef};
use decant_rules::{
    model::{Node, Placement, Pod, WorkloadName},
    policy::Policies,
    recovery::WorkloadHealth,
};

use crate::controllers::rollout::job_outcome::KnownJobs;

pub struct Snapshot<'a> {
    pub rollout: &'a NodeRollout,
    /// Every Node, in order of name.
    pub nodes: &'a [Arc<Node>],
    /// Every NodeDrain.
    pub drains: &'a [Arc<NodeDrain>],
    pub policies: &'a Policies,
    pub daemon_sets: &'a [Arc<Metadata>],
    /// The Nodes that are being removed.
    pub removals: &'a HashSet<Uid>,
    /// By node, the other rollout in which it is active or has failed.
    pub taken: &'a HashMap<String, String>,
    pub jobs: &'a JobsView,
    /// By node, the pods of the nodes that are about to be drained or are expected back, once they are watched.
    pub pods: &'a HashMap<String, Vec<Arc<Pod>>>,
    /// By node, why its last step failed.
    pub errors: &'a HashMap<String, String>,
    /// By node, the due nodes that have given their turn to others.
    pub passed_over: &'a HashMap<String, PassedOver>,
    /// Why `expect` can never be evaluated, going by a trial on one Node.
    pub expect_flaw: Option<&'a str>,
    /// From when the `decant rollout start` that does the work counts as gone, if the rollout has had one.
    pub worker_gone_from: Option<Time>,
    /// Why the stores may be out of date.
    pub stale: Option<String>,
    pub leader_node: Option<&'a str>,
    /// Since when this replica has led.
    pub leading_since: Time,
    pub now: Time,
}

/// A due node that could not go on, and gave its turn to others before it was cordoned.
#[derive(Clone, Debug)]
pub struct PassedOver {
    /// The attempt as it was then. Its message says what the node waited for.
    pub entry: RolloutNode,
    pub at: Time,
}

/// The rollout's Jobs.
pub enum JobsView {
    Known(KnownJobs),
    Loading,
    /// With the cause, then the remedy.
    Unavailable(String),
}

/// What this reconcile has found out so far. Each answers a [`Read`], or says why that could not be met.
#[derive(Clone, Debug, Default)]
pub struct Facts {
    pub is_uninstalled: Option<bool>,
    pub other_rollouts_are_fresh: bool,
    pub fresh_jobs: Option<Result<(), String>>,
    pub fresh_nodes: HashMap<String, Result<(), String>>,
    /// How the node falls short of `expect`, if it does.
    pub expectations: HashMap<String, Result<Option<String>, String>>,
    /// The pods on the drained node, or what is in the way of its work.
    pub safe_nodes: HashMap<String, Result<Vec<Arc<Pod>>, String>>,
    /// Where the pods of each DaemonSet may run now. `None` for a DaemonSet that is gone.
    pub placements: HashMap<ObjectRef<Metadata>, Result<Option<Placement>, String>>,
    /// The latest read of each workload, which may be an earlier reconcile's.
    pub workloads: HashMap<WorkloadName, WorkloadHealth>,
    /// The workloads that this reconcile has read, or why it could not.
    pub fresh_workloads: HashMap<WorkloadName, Result<(), String>>,
}

/// A fresh read that the decision depends on.
#[derive(Clone, Debug, PartialEq, Eq, strum::IntoStaticStr)]
pub enum Read {
    /// The other rollouts. One of them may have taken a node by a write whose answer was lost.
    OtherRollouts,
    /// Whether decant is being uninstalled.
    Crd,
    /// The rollout's Jobs and their pods.
    FreshJobs,
    /// The Node, and its pods if those are watched.
    FreshNode(String),
    /// The node, and the expression to try on it.
    Expectation(String, String),
    /// Whether the node is safe to reboot, on the word of this NodeDrain.
    Safety(String, Uid),
    /// The pod template of this DaemonSet.
    Placement(ObjectRef<Metadata>),
    Workloads(Vec<WorkloadName>),
}

pub fn known<T: Clone>(fact: Option<&T>, need: impl FnOnce() -> Read) -> Result<T, Read> {
    fact.cloned().ok_or_else(need)
}
