use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{Conditions, RolloutStep, Time, Uid, rollout_step::any_object};

/// How far a rollout has come. It is also decant's record of each node that is under way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutStatus {
    /// A summary for display. Programs should read the conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<RolloutPhase>,
    /// How many nodes stand where.
    #[serde(default)]
    pub nodes: RolloutCounts,
    /// The nodes that are under way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub active: Vec<RolloutNode>,
    /// The nodes that have failed, with the fields of active. Together they are at most 100.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failures: Vec<RolloutNode>,
    /// Up to 10 of the nodes that are due and cannot start.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting: Vec<WaitingNode>,
    /// Up to 20 of the finished nodes that are not Ready. Nothing new starts meanwhile, and one that stays so has failed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unready: Vec<UnreadyNode>,
    /// Up to 100 of the nodes that the rollout has let go of without proof, for as long as they stay cordoned.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kept_cordons: Vec<String>,
    /// Up to 25 of the latest workloads whose pods it has moved. They must stay healthy for as long as it runs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub moved_workloads: Vec<HealthyWorkload>,
    /// The current revision, and any earlier one that an active node has yet to finish.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<RolloutRevision>,
    /// How many times a node has been started.
    #[serde(default)]
    pub attempts: u64,
    /// About how long a node takes, going by the latest ones. The time that their drains were queued does not count.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_per_node: Option<i64>,
    /// About how long the rollout still needed at progressedAt. It is absent while the rollout is stopped or blocked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seconds_left: Option<i64>,
    /// When a node last changed its stage, or the rollout its phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progressed_at: Option<Time>,
    /// Valid, Complete and Halted.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// How a rollout stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, IntoStaticStr, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    Progressing,
    Paused,
    Halted,
    Complete,
}

/// How many nodes stand where.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutCounts {
    /// All of its nodes.
    pub total: usize,
    /// Worked on, and back in service.
    pub done: usize,
    /// Passed over.
    pub skipped: usize,
    /// Under way.
    pub active: usize,
    /// Failed, and not yet retried or skipped.
    pub failed: usize,
}

impl RolloutCounts {
    /// The nodes that are due, and have not started.
    pub fn pending(self) -> usize {
        [self.done, self.skipped, self.active, self.failed].into_iter().fold(self.total, usize::saturating_sub)
    }
}

/// The stages of one node, in order.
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

/// One attempt on one node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(clippy::struct_excessive_bools, reason = "they are independent of each other, and stored under these names")]
pub struct RolloutNode {
    /// The Node's name.
    pub node: String,
    /// Its UID, which changes if the host is re-imaged.
    #[serde(rename = "nodeUID")]
    pub node_uid: Uid,
    /// The stage that it is in, or failed in.
    pub stage: RolloutStage,
    /// When that stage began, or when it failed.
    pub since: Time,
    /// What it waits for; or the cause of its failure, then the remedy.
    pub message: String,
    /// The revision that it gets.
    pub revision: String,
    /// The attempt's number in the rollout.
    pub attempt: u64,
    /// When the attempt began.
    pub started_at: Time,
    /// Its failure halts the rollout, whatever maxFailures says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub canary: bool,
    /// An earlier attempt began its work, so the node stays cordoned until it is proven to be back.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub worked_before: bool,
    /// It has failed, and is to be tried again when its turn comes.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub retry: bool,
    /// Its work is done only when the Node has another boot ID than this.
    #[serde(rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// Digests of the DaemonSets that had a ready pod on it before its work.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub daemon_sets: String,
    /// Digests of when those DaemonSets' pods had become ready. A pod that still says so after a reboot is not believed.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub earlier_readiness: String,
    /// Since when it has been Ready again without any pod of one of those DaemonSets.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub back_since: Option<Time>,
    /// The only boot of the host in which the pod of its work can start.
    #[serde(rename = "guardedBootID", skip_serializing_if = "Option::is_none")]
    pub guarded_boot_id: Option<String>,
    /// How far its work is, if someone other than a Job does that: Asked, TakenUp or Reported.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outside_work: Option<OutsideWork>,
    /// Up to 25 of the workloads that were healthy before its turn, and have yet to recover.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<HealthyWorkload>,
    /// It failed because one of those workloads did not recover. That halts the rollout, whatever maxFailures says.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub workload_not_recovered: bool,
    /// Its Node was being removed when decant last saw it, so it will not register again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub removing: bool,
    /// It failed after its work had taken away the labels that selected it. A retry works on it all the same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deselected: bool,
    /// Its prepare step has succeeded.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub prepared: bool,
    /// How often its present step has been given a new Job, because the kubelet rejected or lost the pod of the last.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub reruns: u32,
    /// How long its drain waited for its turn.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub queued_seconds: u32,
    /// The Job that does its work, or that failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
    /// When its Ready condition last changed before its release.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ready_since: Option<Time>,
    /// When its release had finished, and its soak began.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub released_at: Option<Time>,
}

fn is_zero<T: Default + PartialEq>(number: &T) -> bool {
    *number == T::default()
}

impl RolloutNode {
    /// An attempt that begins `now`.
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

    /// Whether a person may end this active attempt. Work that runs as a Job is never cut short.
    pub fn may_be_ended(&self) -> bool {
        self.stage != RolloutStage::Working || self.job.is_none()
    }

    /// Whether it waits for a worker to take its work up or to report it, which may never happen.
    pub fn awaits_its_worker(&self) -> bool {
        self.stage == RolloutStage::Working && self.job.is_none()
    }

    /// Takes the attempt back to the stage `Draining`, for work that is known never to have begun.
    pub fn take_work_back(&mut self) {
        self.stage = RolloutStage::Draining;
        // An earlier attempt may still owe its reboot.
        self.boot_id.take_if(|_| !self.worked_before);
    }

    /// Whether work may have been done on the host.
    pub fn has_been_worked_on(&self) -> bool {
        self.worked_before || self.stage >= RolloutStage::Working
    }
}

/// How far the work is that a worker does, rather than a Job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OutsideWork {
    Asked,
    TakenUp,
    Reported,
}

/// A workload as it was before a node's turn, when all its pods were ready.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct HealthyWorkload {
    /// Its namespace.
    pub namespace: String,
    /// Its kind, such as Deployment.
    pub kind: String,
    /// Its name.
    pub name: String,
    /// How many ready pods it had.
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
    /// When decant first saw that it was not Ready.
    pub since: Time,
    /// The number of the attempt that finished it.
    pub attempt: u64,
    /// Whether it was one of the canaries.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub canary: bool,
}

/// A node that is due and cannot start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct WaitingNode {
    /// The Node's name.
    pub node: String,
    /// Why.
    pub message: String,
}

/// A revision, as decant last saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RolloutRevision {
    /// Its value of spec.revision.
    pub name: String,
    /// When it began.
    pub since: Time,
    /// Its expect, prepare, work, verify and reboot.
    #[schemars(schema_with = "any_object")]
    pub procedure: Procedure,
}

/// The part of a spec that says what is done to a node.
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
    pub fn has_steps(&self) -> bool {
        self.prepare.is_some() || self.work.is_some() || self.verify.is_some()
    }
}
