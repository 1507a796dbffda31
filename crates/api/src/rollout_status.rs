//! The status of a NodeRollout.
//!
//! The status is also the rollout controller's saved state: after a restart, the controller resumes each node from its
//! entry here. An entry describes one attempt, which is one try of the rollout on one node. Finished nodes are recorded
//! in an annotation on their Node instead, so the status does not grow with the cluster.
//!
//! A node's work is done by a Job or, if the rollout has no `work` step, by a worker. A worker is a person or a program
//! outside the controller, and it communicates through annotations on the Node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{Conditions, RolloutStep, Time, Uid, rollout_step::any_object};

/// The progress of the rollout. decant also relies on this status to resume each node after a restart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// A summary for display. Programs should read the conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<RolloutPhase>,
    /// The number of nodes in each state.
    #[serde(default)]
    pub nodes: RolloutCounts,
    /// The nodes that are in progress.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub active: Vec<RolloutNode>,
    /// The nodes that have failed. The entries have the same fields as those of active. The two lists together have at
    /// most 100 entries.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<RolloutNode>,
    /// Up to 10 of the nodes that need the work but cannot start, each with the reason.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<WaitingNode>,
    /// Up to 20 of the finished nodes that are not Ready. No further node starts while any is listed, and a node that
    /// stays not Ready counts as failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready: Vec<UnreadyNode>,
    /// Up to 100 nodes that the rollout has left cordoned, because it stopped handling them after their work had begun
    /// and without proof that they are healthy. A node is listed for as long as it stays cordoned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_cordons: Vec<String>,
    /// The workloads whose pods the rollout has most recently moved, at most 25. They must stay healthy for as long as
    /// the rollout runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved_workloads: Vec<HealthyWorkload>,
    /// The current revision, and any earlier one that an active node has yet to finish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<RolloutRevision>,
    /// How many times the rollout has started on a node, including retries.
    #[serde(default)]
    pub attempts: u64,
    /// An estimate of the seconds that one node takes, based on the most recent nodes. Time that their drains spent
    /// queued is not counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_per_node: Option<i64>,
    /// An estimate of the seconds that the rollout still needed at the time progressedAt. Absent while the rollout is
    /// stopped or blocked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<i64>,
    /// When a node last changed its stage, or the rollout last changed its phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progressed_at: Option<Time>,
    /// The conditions Valid, Complete and Halted.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// The overall state of a rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    Progressing,
    Paused,
    Halted,
    Complete,
}

/// The number of a rollout's nodes in each state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutCounts {
    /// The number of nodes in the rollout.
    pub total: usize,
    /// The number of nodes that have been worked on and are back in service.
    pub done: usize,
    /// The number of nodes that were skipped.
    pub skipped: usize,
    /// The number of nodes that are in progress.
    pub active: usize,
    /// The number of nodes that have failed and have not yet been retried or skipped.
    pub failed: usize,
}

impl RolloutCounts {
    /// Returns the number of nodes that need the work and have not started.
    pub fn pending(self) -> usize {
        [self.done, self.skipped, self.active, self.failed].into_iter().fold(self.total, usize::saturating_sub)
    }
}

/// The stages that a node passes through in a rollout, in order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, Serialize, Deserialize, JsonSchema,
)]
pub enum RolloutStage {
    Preparing,
    Draining,
    Working,
    Returning,
    Verifying,
    Soaking,
}

/// One attempt of the rollout on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent of each other, and stored under these names")]
pub struct RolloutNode {
    /// The Node's name.
    pub node: String,
    /// The Node's UID. The UID changes if the host is re-imaged.
    #[serde(rename = "nodeUID")]
    pub node_uid: Uid,
    /// The stage that the node is in, or the stage in which it failed.
    pub stage: RolloutStage,
    /// When the current stage began or, for a failed node, when the node failed.
    pub since: Time,
    /// What the node is waiting for. For a failed node, the cause of the failure and then the remedy.
    pub message: String,
    /// The revision that this attempt applies to the node.
    pub revision: String,
    /// The number of this attempt, counted over the whole rollout.
    pub attempt: u64,
    /// When the attempt began.
    pub started_at: Time,
    /// True if the node is one of the canaries. Its failure then halts the rollout, regardless of maxFailures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub canary: bool,
    /// True if an earlier attempt began the work on this node. The node then stays cordoned until it is proven to be
    /// back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worked_before: bool,
    /// True if the node has failed and is waiting to be tried again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry: bool,
    /// The Node's boot ID from before the work. The work counts as done only when the Node reports a different boot ID.
    #[serde(rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// Digests of the DaemonSets that had a ready pod on the node before the work.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub daemon_sets: String,
    /// Digests of the times at which the node's DaemonSet pods had become ready before the work. After a reboot, a pod
    /// that still reports such a time has an outdated status and does not count as ready.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub earlier_readiness: String,
    /// Since when the node has been Ready again while one of the DaemonSets in daemonSets has no pod on it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back_since: Option<Time>,
    /// The ID of the only boot of the host in which the pod of the work step can start.
    #[serde(rename = "guardedBootID", skip_serializing_if = "Option::is_none")]
    pub guarded_boot_id: Option<String>,
    /// The progress of work that a person or another program does instead of a Job. Asked means that decant has
    /// requested the work, TakenUp that the work has been started, and Reported that its result has been reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_work: Option<OutsideWork>,
    /// True if the decant rollout start that had taken up the work ended without reporting on it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worker_ended: bool,
    /// Up to 25 of the workloads that were healthy before the node was drained and have yet to recover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<HealthyWorkload>,
    /// True if the node failed because one of the entries in workloads did not recover. Such a failure halts the
    /// rollout, regardless of maxFailures.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workload_not_recovered: bool,
    /// True if the Node was being removed when decant last saw it, so the Node will not register again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removing: bool,
    /// True if the node failed after the work had removed the labels by which nodeSelector selected it. A retry still
    /// works on the node.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deselected: bool,
    /// True if the prepare step has succeeded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prepared: bool,
    /// How many times decant has created a new Job for the current step, because the kubelet rejected or lost the pod
    /// of the previous Job.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reruns: u32,
    /// The seconds for which the node's drain was queued before it could start.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub queued_seconds: u32,
    /// The name of the Job that does the node's work, or of the Job that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// The lastTransitionTime of the Node's Ready condition before the node was returned to service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<Time>,
    /// When the node had been returned to service, and the soak time began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Time>,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

impl RolloutNode {
    /// Creates the entry for an attempt that begins `now`, in the stage `Preparing`.
    pub fn new(node: &str, node_uid: &Uid, revision: &str, attempt: u64, now: Time) -> Self {
        Self {
            node: node.to_owned(),
            node_uid: node_uid.clone(),
            stage: RolloutStage::Preparing,
            since: now,
            message: String::new(),
            revision: revision.to_owned(),
            attempt,
            started_at: now,
            canary: false,
            worked_before: false,
            retry: false,
            boot_id: None,
            daemon_sets: String::new(),
            earlier_readiness: String::new(),
            back_since: None,
            guarded_boot_id: None,
            outside_work: None,
            worker_ended: false,
            workloads: Vec::new(),
            workload_not_recovered: false,
            removing: false,
            deselected: false,
            prepared: false,
            reruns: 0,
            queued_seconds: 0,
            job: None,
            ready_since: None,
            released_at: None,
        }
    }

    /// Whether a person may end this active attempt. Work that runs as a Job is never interrupted.
    pub fn may_be_ended(&self) -> bool {
        self.stage != RolloutStage::Working || self.job.is_none()
    }

    /// Whether the attempt waits for a worker to start the work or to report its result, which may never happen.
    pub fn awaits_its_worker(&self) -> bool {
        self.stage == RolloutStage::Working && self.job.is_none()
    }

    /// Whether only a person can say how the work went, because the worker that began it has ended.
    pub fn is_work_in_doubt(&self) -> bool {
        self.worker_ended && self.outside_work == Some(OutsideWork::TakenUp)
    }

    /// Takes the attempt back to the stage `Draining`, for work that is known never to have begun.
    pub fn take_work_back(&mut self) {
        self.stage = RolloutStage::Draining;
        // If an earlier attempt began the work, the host may still have to reboot, so its boot ID is kept.
        self.boot_id.take_if(|_| !self.worked_before);
    }

    /// Whether work may have been done on the host.
    pub fn has_been_worked_on(&self) -> bool {
        self.worked_before || self.stage >= RolloutStage::Working
    }
}

/// The progress of work that a person or another program does instead of a Job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OutsideWork {
    Asked,
    TakenUp,
    Reported,
}

/// A workload as it was before a node was drained, when all of its pods were ready.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct HealthyWorkload {
    /// The namespace of the workload.
    pub namespace: String,
    /// The kind of the workload, such as Deployment.
    pub kind: String,
    /// The name of the workload.
    pub name: String,
    /// How many ready pods the workload had before the drain.
    pub ready: usize,
}

/// A finished node that is not Ready.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct UnreadyNode {
    /// The Node's name.
    pub node: String,
    /// The Node's UID.
    #[serde(rename = "nodeUID")]
    pub node_uid: Uid,
    /// When decant first saw that the node was not Ready.
    pub since: Time,
    /// The number of the attempt that finished the node.
    pub attempt: u64,
    /// True if the node was one of the canaries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub canary: bool,
}

/// A node on which nothing can start for now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WaitingNode {
    /// The Node's name.
    pub node: String,
    /// The reason why the node cannot start.
    pub message: String,
}

/// A revision of the rollout, as decant last saw it in the spec.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutRevision {
    /// The value of spec.revision.
    pub name: String,
    /// When the revision began.
    pub since: Time,
    /// The values that expect, prepare, work, verify and reboot had in the spec for this revision.
    #[schemars(schema_with = "any_object")]
    pub procedure: Procedure,
}

/// The part of a NodeRollout's spec that says what is done to a node. The status keeps a copy for each revision, so
/// that an active node can finish its revision after the spec has changed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Procedure {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expect: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare: Option<RolloutStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<RolloutStep>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<RolloutStep>,
    pub reboot: bool,
}

impl Procedure {
    /// Whether any step is set, which means that the rollout runs Jobs.
    pub fn has_steps(&self) -> bool {
        self.prepare.is_some() || self.work.is_some() || self.verify.is_some()
    }
}
