//! The NodeDrain kind, which keeps one node out of service for as long as the object exists.
//!
//! Every drain goes through a NodeDrain, whether a user, a Machine or a rollout asked for it. The drain controller
//! first admits the drain, which means that the DrainPolicies and the limit of one control-plane node at a time allow
//! it to start. The controller then cordons the node and evicts its pods. A pod that delays the drain is called a
//! blocker. Deleting the NodeDrain cancels the drain, or returns the drained node to service.

use decant_core::{Custom, DNS_SUBDOMAIN};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{
    BlockerReason, Condition, ConditionType, Conditions, Duration, PodRule, Reason, RecordedBlocker, RecordedOutage,
    RecordedPod, Time, Uid,
};

/// The node to take out of service, and how to drain it.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "decant.dev",
    version = "v1",
    kind = "NodeDrain",
    status = "NodeDrainStatus",
    category = "decant",
    derive = "PartialEq",
    doc = "A NodeDrain keeps a node out of service while it exists. Deleting it cancels the drain or returns the node.",
    printcolumn(name = "Node", type_ = "string", json_path = ".spec.nodeName"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Drained", type_ = "string", json_path = ".status.conditions[?(@.type==\"Drained\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.conditions[?(@.type==\"Drained\")].reason"),
    printcolumn(name = "Remaining", type_ = "integer", json_path = ".status.pods.remaining"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "For", type_ = "string", priority = "1", json_path = ".spec.reason"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = "1",
        json_path = ".status.conditions[?(@.type==\"Drained\")].message"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.nodeName == oldSelf.nodeName", "fieldPath": ".nodeName", "message": "is immutable"},
    {
        "rule": "has(self.nodeUID) ? has(oldSelf.nodeUID) && self.nodeUID == oldSelf.nodeUID : !has(oldSelf.nodeUID)",
        "fieldPath": ".nodeUID",
        "message": "is immutable",
    },
    {"rule": "self.purpose == oldSelf.purpose", "fieldPath": ".purpose", "message": "is immutable"},
    {"rule": "self.cordon == oldSelf.cordon", "fieldPath": ".cordon", "message": "is immutable"},
    {
        "rule": "!(self.cordon == 'Taint' && self.onRelease == 'KeepCordoned')",
        "fieldPath": ".onRelease",
        "message": "KeepCordoned needs cordon: Unschedulable",
    },
    {
        "rule": "!has(self.startAt) || !has(self.deadline) || self.startAt < self.deadline",
        "fieldPath": ".startAt",
        "message": "must be before the deadline",
    },
]))]
pub struct NodeDrainSpec {
    /// The name of the Node to take out of service. Immutable.
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub node_name: String,
    /// The UID of the Node, to make sure that no other Node of the same name is drained. If no Node has this UID, the
    /// drain ends with the reason NodeGone. Immutable.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"), length(max = 36))]
    pub node_uid: Option<Uid>,
    /// The reason for the drain, as free text for anyone who finds the node cordoned.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub reason: Option<String>,
    /// The seconds that each pod is given to terminate. By default, each pod gets its own grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 315_360_000))]
    pub grace_period_seconds: Option<i32>,
    /// The state to bring the node to. Drained cordons the node and evicts its pods. Cordoned cordons the node and
    /// evicts nothing. The value can be changed in either direction.
    #[serde(default)]
    pub target: Target,
    /// Maintenance if the node will return to service, or Removal if it will not. Immutable.
    #[serde(default)]
    pub purpose: Purpose,
    /// How new pods are kept off the node. Unschedulable sets the Node's spec.unschedulable. Taint adds the taint
    /// decant.dev/cordoned:NoSchedule instead. Immutable.
    #[serde(default)]
    pub cordon: CordonKind,
    /// What happens to the cordon when this NodeDrain is deleted. Uncordon removes the cordon that decant set.
    /// KeepCordoned leaves the cordon for someone else to remove.
    #[serde(default)]
    pub on_release: OnRelease,
    /// How long the evictions may take, counted from status.startedAt, before onTimeout applies. With the default
    /// of an hour, DeletePods and GiveUp also wait for a later deadline.
    #[serde(default = "default_timeout")]
    pub timeout: Duration,
    /// What to do when the timeout passes. Wait keeps trying to evict. DeletePods deletes the remaining pods, which
    /// bypasses their PodDisruptionBudgets. GiveUp stops evicting and leaves the node cordoned.
    #[serde(default)]
    pub on_timeout: OnTimeout,
    /// How pods leave the node, unless a pod label or a rule says otherwise. Auto is no harder on a workload than the
    /// workload's own rolling update. Evict evicts every pod at once, as far as PodDisruptionBudgets allow. Surge
    /// starts the replacement of each pod of a Deployment before the pod is evicted. Stagger evicts the pods of a
    /// workload that has no PodDisruptionBudget one at a time.
    #[serde(default)]
    pub default_action: DefaultAction,
    /// If true, the drain goes to the front of the queue, and ignores the windows, gates, requireFit and node limits of
    /// DrainPolicies. It still respects a paused policy, the protection of local volumes, PodDisruptionBudgets, and the
    /// rule that only one control-plane node is out of service at a time.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urgent: bool,
    /// The time at which the host goes away, whatever decant does. The drain starts as an urgent drain does. decant
    /// keeps a pod waiting only while the pod can still get its grace period, and cuts grace periods to end before
    /// this time. PodDisruptionBudgets still apply, unless onTimeout is DeletePods.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// The time before which the drain does not start. Until then, the drain counts against no limit, and the Node and
    /// its pods show the booking. The field has no effect on a drain that has started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_at: Option<Time>,
    /// Rules that say how the drain treats particular pods, as in a DrainPolicy's spec.rules. These rules take
    /// precedence over those of any policy. They apply to the node for as long as this NodeDrain keeps it out of
    /// service.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_RULES))]
    pub rules: Vec<PodRule>,
}

/// The largest number of entries that a NodeDrain's `spec.rules` may have.
pub const MOST_RULES: usize = 64;

fn default_timeout() -> Duration {
    Duration::minutes(60)
}

impl NodeDrainSpec {
    /// Returns when the timeout passes for evictions that began at `started_at`. Whoever gives only a deadline expects
    /// the drain to go on until then, so the default timeout neither deletes pods nor gives up any earlier.
    pub fn times_out_at(&self, started_at: Time) -> Option<Time> {
        let awaits_the_deadline = self.timeout == default_timeout() && self.on_timeout != OnTimeout::Wait;
        let at = started_at.checked_add_signed(self.timeout.delta())?;
        Some(self.deadline.filter(|_| awaits_the_deadline).map_or(at, |deadline| deadline.max(at)))
    }

    /// Returns the spec of a drain of `node_name`, with every other field at its default.
    pub fn new(node_name: impl Into<String>) -> Self {
        Self {
            node_name: node_name.into(),
            node_uid: None,
            reason: None,
            grace_period_seconds: None,
            target: Target::default(),
            purpose: Purpose::default(),
            cordon: CordonKind::default(),
            on_release: OnRelease::default(),
            timeout: default_timeout(),
            on_timeout: OnTimeout::default(),
            default_action: DefaultAction::default(),
            urgent: false,
            deadline: None,
            start_at: None,
            rules: Vec::new(),
        }
    }

    /// Whether the drain goes ahead of the others, and ignores the windows, checks and limits of DrainPolicies.
    pub fn skips_the_queue(&self) -> bool {
        self.urgent || self.deadline.is_some()
    }
}

/// Declares the enum of the values that a field can take. The first variant is the default.
macro_rules! choices {
    ($(#[$doc:meta])* $name:ident { $default:ident $(, $other:ident)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
        #[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        pub enum $name {
            #[default]
            $default,
            $($other),*
        }
    };
}

pub(super) use choices;

choices! {
    /// Whether the node is drained or only cordoned.
    Target { Drained, Cordoned }
}
choices! {
    /// Whether the node will return to service.
    Purpose { Maintenance, Removal }
}
choices! {
    /// How new pods are kept off the node.
    CordonKind { Unschedulable, Taint }
}
choices! {
    /// What becomes of the cordon when the NodeDrain is deleted.
    OnRelease { Uncordon, KeepCordoned }
}
choices! {
    /// What happens when the timeout passes.
    OnTimeout { Wait, DeletePods, GiveUp }
}
choices! {
    /// How a pod leaves the node, unless a pod label or a rule says otherwise.
    DefaultAction { Auto, Evict, Surge, Stagger }
}

/// The overall state of a drain.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, IntoStaticStr, Serialize, Deserialize, JsonSchema)]
pub enum DrainPhase {
    Queued,
    Cordoned,
    Draining,
    Drained,
    GaveUp,
}

/// The progress of the drain, and what it is waiting for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeDrainStatus {
    /// A summary for display. Programs should read the conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<DrainPhase>,
    /// The UID of the Node that this drain acts on. A later Node of the same name is left alone.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<Uid>,
    /// When the drain was admitted, which means that it left the queue and was allowed to cordon the node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted_at: Option<Time>,
    /// When decant began to evict pods. This field is cleared while spec.target is Cordoned, so that time spent only
    /// cordoned does not count towards the timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When decant began to delete pods after a timeout, or for the deadline. This field is written before the first pod is deleted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced_at: Option<Time>,
    /// When the drain finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Time>,
    /// The number of pods that have to leave the node, and how many of them remain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodCounts>,
    /// The pods that are blocking the drain, at most 20. Pods that need a person to act are listed first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub blockers: Vec<Blocker>,
    /// Pods whose replacements could be placed on this node in spite of the cordon. A pod is listed until decant has
    /// seen where its replacement went.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_that_may_return: Vec<PodRef>,
    /// The pods that have had to leave the node, at most 250. They are collected for the DrainRecord, and have the same
    /// fields as the entries of its spec.pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_pods: Vec<RecordedPod>,
    /// The pods that blocked the drain and no longer do. They are collected for the DrainRecord, and have the same
    /// fields as the entries of its spec.blockers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_blockers: Vec<RecordedBlocker>,
    /// The workloads that the drain has left with no ready pod. They have the same fields as the entries of a
    /// DrainRecord's spec.outages.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_outages: Vec<RecordedOutage>,
    /// A setting that would let this queued drain start. The only value used here is Urgent, which stands for
    /// spec.urgent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<Suggestion>,
    /// The other control-plane node that this drain is waiting for. It is set while the reason of the Drained condition
    /// is ControlPlaneBusy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited_node: Option<String>,
    /// The conditions Cordoned and Drained. Once Drained is True, it stays True.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// The number of pods that have to leave the node, and how many of them remain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodCounts {
    /// The number of pods that have had to leave the node, including those that remain.
    pub total: i32,
    /// The number of those pods that are still on the node, or whose replacements may come back to it.
    pub remaining: i32,
}

impl PodCounts {
    /// Returns the number of pods that have left the node.
    pub fn gone(self) -> u32 {
        self.total.saturating_sub(self.remaining).try_into().unwrap_or_default()
    }
}

/// A pod that is blocking the drain, with the cause and the remedy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Blocker {
    /// The pod that is blocking the drain.
    pub pod: PodRef,
    /// The reason why the pod is blocking the drain, as one word for programs.
    pub reason: BlockerReason,
    /// True if the drain is unlikely to finish until a person acts.
    pub needs_action: bool,
    /// Since when the pod has been blocking the drain for this reason.
    pub since: Time,
    /// An explanation for people, which gives the cause and then the remedy.
    pub message: String,
    /// Commands that would unblock the pod, or would help to unblock it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
    /// A change to the NodeDrain that would help. Surge means setting spec.defaultAction to Surge. ShorterGracePeriod
    /// means setting a lower spec.gracePeriodSeconds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<Suggestion>,
}

/// A change to the NodeDrain's spec that would help the drain to proceed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Suggestion {
    Surge,
    ShorterGracePeriod,
    Urgent,
}

/// A command that an operator can paste into a shell to unblock a pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remedy {
    /// What the command does, as a phrase that completes a sentence beginning with "To".
    pub purpose: String,
    /// A kubectl command, quoted for a shell.
    pub command: String,
    /// If the command loosens PodDisruptionBudgets, the kubectl commands that restore them afterwards.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restore: Vec<String>,
}

/// A reference to a pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PodRef {
    /// The namespace of the pod.
    pub namespace: String,
    /// The name of the pod.
    pub name: String,
    /// The UID of the pod.
    pub uid: Uid,
}

impl std::fmt::Display for PodRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl NodeDrain {
    /// The workloads that the drain has left with no ready pod so far.
    pub fn recorded_outages(&self) -> &[RecordedOutage] {
        self.status.as_ref().map_or(&[], |status| &status.recorded_outages)
    }

    /// The `Drained` condition, once the controller has written one.
    pub fn drained(&self) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(ConditionType::Drained)
    }

    /// Whether `Drained` is true, for any reason.
    pub fn is_finished(&self) -> bool {
        self.drained().is_some_and(Condition::is_true)
    }

    /// Returns the UID of the Node that this drain acts on, from the spec or else from the status. Returns `None` if
    /// the drain has not been tied to a Node yet.
    pub fn node_uid(&self) -> Option<&Uid> {
        self.spec.node_uid.as_ref().or_else(|| self.status.as_ref()?.node_uid.as_ref())
    }

    pub fn is_admitted(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.admitted_at.is_some())
    }

    /// Whether the drain is waiting to be admitted, because of a DrainPolicy or another control-plane node.
    pub fn is_queued(&self) -> bool {
        let reason = self.drained().and_then(Condition::known_reason);
        let is_waiting = matches!(reason, Some(Reason::Queued | Reason::ControlPlaneBusy));
        self.metadata.deletion_timestamp.is_none() && !self.is_admitted() && is_waiting
    }

    /// Returns `spec.startAt` while the drain is waiting for that time.
    pub fn booked_for(&self, now: Time) -> Option<Time> {
        self.spec.start_at.filter(|at| now < *at && !self.is_admitted() && self.metadata.deletion_timestamp.is_none())
    }

    /// Returns the time by which the drain's place in a queue is decided. A booking earns no place before its time.
    pub fn wanted_since(&self) -> Time {
        self.created().max(self.spec.start_at.unwrap_or_default())
    }

    /// Whether evicting has begun.
    pub fn has_started(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.started_at.is_some())
    }

    /// Whether decant has begun to delete pods after the timeout.
    pub fn is_forced(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.forced_at.is_some())
    }

    pub fn completed_at(&self) -> Option<Time> {
        self.status.as_ref()?.completed_at
    }

    /// Returns when the timeout passes, or `None` if evicting has not begun.
    pub fn times_out_at(&self) -> Option<Time> {
        self.spec.times_out_at(self.status.as_ref()?.started_at?)
    }

    /// Whether the drain is unfinished and past its timeout.
    pub fn is_overdue(&self, now: Time) -> bool {
        !self.is_finished() && self.times_out_at().is_some_and(|at| now >= at)
    }

    /// Whether the drain is past its timeout, and is not merely waiting for pods that are meant to run to completion.
    pub fn has_timed_out(&self, now: Time) -> bool {
        self.is_overdue(now) && self.drained().and_then(Condition::known_reason) != Some(Reason::Draining)
    }

    pub fn remaining_pods(&self) -> usize {
        let pods = self.status.as_ref().and_then(|status| status.pods).unwrap_or_default();
        pods.remaining.try_into().unwrap_or_default()
    }

    /// Whether pods that arrived after the drain finished have yet to leave the node.
    pub fn has_late_pods(&self) -> bool {
        self.is_finished() && self.remaining_pods() > 0
    }

    /// Returns why the node of a finished drain can no longer be assumed to be empty, judging by the status alone: it
    /// has lost its cordon, or pods arrived later. Returns `None` if neither is so, or if the drain has not finished.
    pub fn setback(&self) -> Option<Reason> {
        let has_a_node = self.drained().and_then(Condition::known_reason) != Some(Reason::NodeGone);
        let has_lost_cordon = self.is_finished() && has_a_node && !self.is_cordoned();
        has_lost_cordon.then_some(Reason::CordonLifted).or(self.has_late_pods().then_some(Reason::LatePods))
    }

    pub fn pods_that_may_return(&self) -> &[PodRef] {
        self.status.as_ref().map_or(&[], |status| &status.pods_that_may_return)
    }

    /// Returns the API server's reason for refusing writes of this NodeDrain's status, which is then out of date.
    pub fn status_refusal(&self) -> Option<&str> {
        self.metadata.annotations.as_ref()?.get(super::names::STATUS_REFUSED).map(String::as_str)
    }

    pub fn blockers(&self) -> &[Blocker] {
        self.status.as_ref().map_or(&[], |status| &status.blockers)
    }

    pub fn is_cordoned(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.conditions.is_true(ConditionType::Cordoned))
    }
}

#[cfg(test)]
mod tests {
    use chrono::TimeDelta;

    use super::*;

    #[test]
    fn only_the_default_timeout_waits_for_a_later_deadline() {
        let at = |minutes| Time::UNIX_EPOCH + TimeDelta::minutes(minutes);
        for (timeout, on_timeout, deadline, expected) in [
            (60, OnTimeout::DeletePods, Some(180), 180),
            (60, OnTimeout::GiveUp, Some(180), 180),
            (60, OnTimeout::Wait, Some(180), 60),
            (60, OnTimeout::DeletePods, Some(2), 60),
            (60, OnTimeout::DeletePods, None, 60),
            (10, OnTimeout::DeletePods, Some(180), 10),
        ] {
            let (timeout, deadline) = (Duration::minutes(timeout), deadline.map(at));
            let spec = NodeDrainSpec { timeout, on_timeout, deadline, ..NodeDrainSpec::new("a") };
            assert_eq!(spec.times_out_at(at(0)), Some(at(expected)), "{spec:?}");
        }
    }
}
