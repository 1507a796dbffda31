use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, IntoStaticStr};

/// The reasons of the conditions that decant writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, IntoStaticStr)]
pub enum Reason {
    /// No such Node has been seen.
    NodeNotFound,
    /// Waits for a DrainPolicy.
    Queued,
    /// Waits for another control-plane node.
    ControlPlaneBusy,
    /// Would remove the last control-plane node.
    LastControlPlane,
    /// The node is held, and nothing is evicted.
    CordonOnly,
    /// A step failed and is being retried.
    DrainError,
    /// Pods remain.
    Draining,
    /// Pods remain, and one needs a person to act.
    Blocked,
    /// Past the timeout, and still trying.
    TimedOut,
    /// Past the timeout, and stopped with the cordon kept.
    GaveUp,
    /// Every pod that had to go is gone.
    Drained,
    /// Pods were evicted from an unreachable node, so their end is unconfirmed.
    Unreachable,
    /// Pods were deleted after the timeout.
    Forced,
    /// The Node was deleted, or replaced by another of its name.
    NodeGone,
    /// The cordon is in place.
    Cordoned,
    /// An annotation excludes this step.
    Skipped,
    /// A lifecycle hook holds the Machine.
    HookPresent,
    /// No lifecycle hook holds the Machine.
    NoHooks,
    /// The paused annotation holds the Machine, or the rollout is paused.
    Paused,
    /// The Machine has its Node.
    Linked,
    /// The Node belongs to another Machine.
    NodeClaimed,
    /// Several Nodes match the Machine, or one matches only in part.
    NodeAmbiguous,
    /// No volume of an evicted pod is attached.
    Detached,
    /// Volumes are still attached.
    VolumesAttached,
    /// An unreachable node with volumes waits for the out-of-service taint.
    WaitingForOutOfService,
    /// A pod that came after the drain has still to go.
    LatePods,
    /// A read that the next step depends on failed, and is being retried.
    CheckFailed,
    /// decant may not delete the infrastructure object.
    InfrastructureForbidden,
    /// The infrastructure object cannot be found out about or deleted.
    InfrastructureError,
    /// The infrastructure object is being deleted.
    DeletingInfrastructure,
    /// The Node is being deleted.
    DeletingNode,
    /// The failed host is kept for debugging.
    Preserved,
    /// Preservation has run out.
    Expired,
    /// As many hosts are preserved as may be.
    TooManyPreserved,
    /// Control-plane hosts are never preserved.
    ControlPlane,
    /// The DrainPolicy or NodeRollout is in force.
    Valid,
    /// The DrainPolicy or NodeRollout has a flaw that its schema cannot catch.
    Invalid,
    /// The removal would destroy local volumes.
    LocalVolumes,
    /// The node's turn has come.
    Admitted,
    /// A rollout works on the node.
    NodeRollout,
    /// The rollout has nodes left.
    Progressing,
    /// No node of the rollout is due or active.
    Complete,
    /// The rollout's selector matches no node.
    NoNodes,
    /// The rollout has steps, and decant cannot make or see Jobs.
    JobsUnavailable,
    /// The rollout is deleted, and its active nodes are finishing.
    Deleting,
    /// One of the rollout's first nodes has failed.
    CanaryFailed,
    /// More nodes have failed than the rollout allows.
    TooManyFailures,
    /// No failure halts the rollout.
    NotHalted,
    /// The workload cluster does not answer, or refuses decant.
    ClusterUnavailable,
    /// The workload cluster's kubeconfig is missing, malformed or unsafe.
    InvalidKubeconfig,
    /// The Machine's MachineDrainRules cannot be read or passed on.
    InvalidRules,
    /// The Machine's own controller is not waiting for pre-drain hooks.
    NotRequested,
    /// The install of decant in the node's cluster is not running.
    NoEngine,
    /// Someone has removed decant's hook from the Machine.
    HookRemoved,
    /// The drained node has lost its cordon, so pods may be coming to it.
    CordonLifted,
    /// A workload that was healthy before a node's turn in the rollout has not recovered.
    WorkloadNotRecovered,
    /// A node that the rollout has finished is not Ready.
    NodeNotReady,
    /// The `decant rollout start` that did the rollout's work is no longer running.
    WorkerGone,
}

/// Why a pod is still on its node.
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
}
