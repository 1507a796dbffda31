//! Every reason that decant writes: in a condition, on a pod that blocks a drain, and in an Event.
//!
//! Users and programs match on these names, so they are part of the API.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

/// The reasons of the conditions that decant writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr)]
pub enum Reason {
    /// decant has not seen the Node that the object names.
    NodeNotFound,
    /// The drain waits until a DrainPolicy lets it start.
    Queued,
    /// The drain or the rollout waits for its `startAt`.
    Booked,
    /// The drain waits because another control-plane node is out of service.
    ControlPlaneBusy,
    /// The drain waits because it would remove the last control-plane node.
    LastControlPlane,
    /// The node is cordoned, and the NodeDrain asks for no evictions.
    CordonOnly,
    /// A step of the drain failed and is being retried.
    DrainError,
    /// Pods have yet to leave the node.
    Draining,
    /// Pods have yet to leave the node, and at least one of them needs a person to act.
    Blocked,
    /// The drain is past its timeout and is still trying.
    TimedOut,
    /// The drain is past its timeout and has stopped evicting. The node remains cordoned.
    GaveUp,
    /// Every pod that had to leave the node is gone.
    Drained,
    /// Pods were evicted from an unreachable node, so nothing confirms that their containers have stopped.
    Unreachable,
    /// Pods were deleted after the timeout, or in time for the deadline.
    Forced,
    /// The Node was deleted, or was replaced by another Node of the same name.
    NodeGone,
    /// The cordon is in place.
    Cordoned,
    /// An annotation on the Machine excludes this step of its deletion.
    Skipped,
    /// A lifecycle hook blocks the Machine's deletion.
    HookPresent,
    /// No lifecycle hook blocks the Machine's deletion.
    NoHooks,
    /// The Machine has the paused annotation, or the rollout is paused.
    Paused,
    /// The Machine is linked to its Node.
    Linked,
    /// The Node belongs to another Machine.
    NodeClaimed,
    /// Several Nodes match the Machine, or a Node matches only in part.
    NodeAmbiguous,
    /// No volume of an evicted pod is attached.
    Detached,
    /// Volumes are still attached.
    VolumesAttached,
    /// An unreachable node with volumes waits for the out-of-service taint.
    WaitingForOutOfService,
    /// A pod that arrived after the drain finished has yet to leave the node.
    LatePods,
    /// A read that the next step depends on failed, and is being retried.
    CheckFailed,
    /// decant is not permitted to delete the infrastructure object.
    InfrastructureForbidden,
    /// The infrastructure object cannot be looked up or cannot be deleted.
    InfrastructureError,
    /// The infrastructure object is being deleted.
    DeletingInfrastructure,
    /// The Node is being deleted.
    DeletingNode,
    /// The failed host is kept for debugging.
    Preserved,
    /// The time for which the failed host was to be kept has run out.
    Expired,
    /// The failed host is not kept, because the limit on preserved hosts has been reached.
    TooManyPreserved,
    /// Control-plane hosts are never preserved.
    ControlPlane,
    /// The DrainPolicy, NodeRollout or RepairPolicy is in force.
    Valid,
    /// The DrainPolicy, NodeRollout or RepairPolicy has a flaw that its schema cannot catch.
    Invalid,
    /// The removal would destroy local volumes.
    LocalVolumes,
    /// The node's drain has been admitted, which means that it was allowed to start.
    Admitted,
    /// A rollout works on the node.
    NodeRollout,
    /// The rollout has nodes left.
    Progressing,
    /// No node of the rollout is waiting to start or is in progress.
    Complete,
    /// The rollout's selector matches no node.
    NoNodes,
    /// The rollout has steps that run as Jobs, and decant cannot create or read Jobs.
    JobsUnavailable,
    /// The rollout is deleted, and its active nodes are finishing.
    Deleting,
    /// One of the rollout's canaries, the nodes that it works on first, has failed.
    CanaryFailed,
    /// More nodes have failed than the rollout allows.
    TooManyFailures,
    /// Nothing halts the rollout or the RepairPolicy.
    NotHalted,
    /// The workload cluster, which has the Node of a Cluster API Machine, does not answer or refuses decant's requests.
    ClusterUnavailable,
    /// The workload cluster's kubeconfig is missing, malformed or unsafe.
    InvalidKubeconfig,
    /// The MachineDrainRules of a Cluster API Machine cannot be read, or cannot be passed on to its NodeDrain.
    InvalidRules,
    /// The Machine's own controller is not waiting for pre-drain hooks.
    NotRequested,
    /// decant is installed in the node's cluster, but its drain controller is not running.
    NoEngine,
    /// Someone has removed decant's hook from a Machine of Cluster API or OpenShift.
    HookRemoved,
    /// The drained node is no longer cordoned, so new pods may be scheduled on it.
    CordonLifted,
    /// A workload that was healthy before the rollout drained a node has not recovered.
    WorkloadNotRecovered,
    /// A node that the rollout has finished is not Ready.
    NodeNotReady,
    /// The `decant rollout start` that did the rollout's work is no longer running.
    WorkerGone,
    /// More of a RepairPolicy's nodes are unhealthy than its `maxUnhealthy` allows.
    TooManyUnhealthy,
}

impl Reason {
    /// Whether this reason of a `Drained` condition says that the node was drained. `TimedOut` does not.
    pub fn means_drained(self) -> bool {
        matches!(self, Self::Drained | Self::Forced | Self::Unreachable)
    }
}

/// The reason why a pod is blocking a drain.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Display, IntoStaticStr, Serialize, Deserialize, JsonSchema,
)]
pub enum BlockerReason {
    BudgetExhausted,
    BudgetUnsatisfiable,
    PodUnhealthy,
    MultipleBudgets,
    ReplacementUnschedulable,
    WebhookDenied,
    Forbidden,
    TerminationOverdue,
    KeepsReturning,
    WaitingForCompletion,
    Surging,
    Error,
    AwaitingReplacement,
    Terminating,
    HeldBack,
    Staggered,
}

/// The reasons of the Events that decant records.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, IntoStaticStr)]
pub enum EventReason {
    Cordon,
    Drain,
    Uncordon,
    DrainThresholdExceeded,
    DrainFailed,
    DrainSkipped,
    DrainBlocked,
    DrainProceeds,
    DrainRequeued,
    DrainSucceeded,
    CordonKept,
    NodeKept,
    KeepNodeRefused,
    InfrastructureNotFound,
    Undecodable,
    UnknownRequest,
    UnknownAnnotation,
    FailedToDrain,
    StatusRefused,
    MarkContested,
    Urgent,
    LocalVolumes,
    NodeFailed,
    RolloutHalted,
    RolloutComplete,
    ClusterUnavailable,
    ForeignNode,
    AssistStarted,
    AssistGaveUp,
    AssistEnded,
    DrainBooked,
    RepairStarted,
    RepairStepStarted,
    RepairStepFailed,
    RepairFailed,
    RepairEnded,
    RepairsHalted,
    WouldRepair,
}
