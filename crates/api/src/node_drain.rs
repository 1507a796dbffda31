use decant_core::DNS_SUBDOMAIN;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{
    BlockerReason, Condition, ConditionType, Conditions, Duration, PodRule, Reason, RecordedBlocker, RecordedPod, Time,
    Uid,
};

/// What to do with the node.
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
]))]
pub struct NodeDrainSpec {
    /// The Node to take out of service. Immutable.
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub node_name: String,
    /// The UID of that Node. If no Node has it, the drain ends as NodeGone. Immutable.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$"), length(max = 36))]
    pub node_uid: Option<Uid>,
    /// Why, as free text for whoever finds the node cordoned.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub reason: Option<String>,
    /// The seconds that each pod gets to stop. By default, each pod's own grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 315_360_000))]
    pub grace_period_seconds: Option<i32>,
    /// Drained evicts the pods. Cordoned holds the node and evicts nothing. May change either way.
    #[serde(default)]
    pub target: Target,
    /// Maintenance, or Removal if the node will not come back. Immutable.
    #[serde(default)]
    pub purpose: Purpose,
    /// Unschedulable sets the Node's spec.unschedulable. Taint adds decant.dev/cordoned:NoSchedule instead. Immutable.
    #[serde(default)]
    pub cordon: CordonKind,
    /// Uncordon lifts decant's cordon when this is deleted. KeepCordoned leaves it for someone else to lift.
    #[serde(default)]
    pub on_release: OnRelease,
    /// How long evicting may take, from status.startedAt, before onTimeout applies.
    #[serde(default = "default_timeout")]
    pub timeout: Duration,
    /// Wait keeps trying. DeletePods deletes what is left, bypassing disruption budgets. GiveUp stops evicting.
    #[serde(default)]
    pub on_timeout: OnTimeout,
    /// Evict; Surge to start the replacement of a Deployment's pod first; or Stagger to move the pods of a workload with
    /// no budget one at a time. Pod labels and DrainPolicy rules override it.
    #[serde(default)]
    pub default_action: DefaultAction,
    /// Go first, and past windows, gates, requireFit and limits. Never past paused, local volumes, a disruption
    /// budget or the control-plane lock.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urgent: bool,
    /// What becomes of pods, as in a DrainPolicy. These come before any policy's rules, and apply to the node for as long as
    /// this holds it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MOST_RULES))]
    pub rules: Vec<PodRule>,
}

pub const MOST_RULES: usize = 64;

fn default_timeout() -> Duration {
    Duration::minutes(60)
}

impl NodeDrainSpec {
    /// A drain of `node_name` with every default.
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
            rules: Vec::new(),
        }
    }
}

/// Declares a field's choices. The first is its default.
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
    /// How far to take the node.
    Target { Drained, Cordoned }
}
choices! {
    /// Whether the node will come back.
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
    /// How a pod goes when nothing else says.
    DefaultAction { Evict, Surge, Stagger }
}

/// How far a drain has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, IntoStaticStr, Serialize, Deserialize, JsonSchema)]
pub enum DrainPhase {
    Queued,
    Cordoned,
    Draining,
    Drained,
    GaveUp,
}

/// What decant has done, and what it waits for.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeDrainStatus {
    /// A summary for display. Programs should read the conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<DrainPhase>,
    /// The UID of the Node that this drain acts on. A later Node of the same name is left alone.
    #[serde(rename = "nodeUID", skip_serializing_if = "Option::is_none")]
    pub node_uid: Option<Uid>,
    /// When this drain's turn came.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub admitted_at: Option<Time>,
    /// When evicting began. Cleared while the target is Cordoned, so that a hold does not use up the timeout.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub started_at: Option<Time>,
    /// When decant began to delete pods after a timeout. Written before the first deletion.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forced_at: Option<Time>,
    /// When the drain finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub completed_at: Option<Time>,
    /// Progress, over the pods that have to go.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pods: Option<PodCounts>,
    /// The pods in the way: those that need action first, at most 20.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 20))]
    pub blockers: Vec<Blocker>,
    /// The pods whose replacements the cordon would not keep off the node, until decant has seen where those went.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pods_that_may_return: Vec<PodRef>,
    /// For its DrainRecord, with the fields that they have there: the pods that have had to go, at most 250.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_pods: Vec<RecordedPod>,
    /// The same for the blockers that have ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub recorded_blockers: Vec<RecordedBlocker>,
    /// A setting that would let a queued drain start: Urgent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<Suggestion>,
    /// The other control-plane node that the drain waits for, while its reason is ControlPlaneBusy.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaited_node: Option<String>,
    /// Cordoned and Drained. Drained=True is final.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// Progress, over the pods that have to go.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PodCounts {
    /// How many have had to go.
    pub total: i32,
    /// How many of them are still there, or may come back.
    pub remaining: i32,
}

impl PodCounts {
    pub fn gone(self) -> u32 {
        self.total.saturating_sub(self.remaining).try_into().unwrap_or_default()
    }
}

/// A pod in the way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Blocker {
    /// Which pod.
    pub pod: PodRef,
    /// Why, as one word for programs.
    pub reason: BlockerReason,
    /// True if the drain is unlikely to finish until a person acts.
    pub needs_action: bool,
    /// Since when the pod has been held for this reason.
    pub since: Time,
    /// The cause, then the remedy.
    pub message: String,
    /// Commands that would clear it, or help to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub remedies: Vec<Remedy>,
    /// A setting of the drain that would help: Surge, or ShorterGracePeriod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub suggestion: Option<Suggestion>,
}

/// A setting of the drain that would help.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Suggestion {
    Surge,
    ShorterGracePeriod,
    Urgent,
}

/// A command to paste.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Remedy {
    /// What it does, as words that follow "To".
    pub purpose: String,
    /// A kubectl command, quoted for a shell.
    pub command: String,
    /// If it loosens PodDisruptionBudgets, the kubectl commands that put them back as they were.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub restore: Vec<String>,
}

/// A pod.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct PodRef {
    /// Its namespace.
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: Uid,
}

impl std::fmt::Display for PodRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

impl NodeDrain {
    /// The `Drained` condition, once the controller has written one.
    pub fn drained(&self) -> Option<&Condition> {
        self.status.as_ref()?.conditions.get(ConditionType::Drained)
    }

    /// Whether `Drained` is true, for any reason.
    pub fn is_finished(&self) -> bool {
        self.drained().is_some_and(Condition::is_true)
    }

    /// The Node that this drain is tied to, if it has been tied to one.
    pub fn node_uid(&self) -> Option<&Uid> {
        self.spec.node_uid.as_ref().or_else(|| self.status.as_ref()?.node_uid.as_ref())
    }

    pub fn is_admitted(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.admitted_at.is_some())
    }

    /// Whether it waits for its turn.
    pub fn is_queued(&self) -> bool {
        let reason = self.drained().and_then(Condition::known_reason);
        let is_waiting = matches!(reason, Some(Reason::Queued | Reason::ControlPlaneBusy));
        self.metadata.deletion_timestamp.is_none() && !self.is_admitted() && is_waiting
    }

    pub fn has_started(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.started_at.is_some())
    }

    pub fn is_forced(&self) -> bool {
        self.status.as_ref().is_some_and(|status| status.forced_at.is_some())
    }

    pub fn completed_at(&self) -> Option<Time> {
        self.status.as_ref()?.completed_at
    }

    pub fn deadline(&self) -> Option<Time> {
        self.status.as_ref()?.started_at?.checked_add_signed(self.spec.timeout.delta())
    }

    pub fn is_overdue(&self, now: Time) -> bool {
        !self.is_finished() && self.deadline().is_some_and(|deadline| now >= deadline)
    }

    /// Past its timeout, and not merely waiting for pods that are meant to run to completion.
    pub fn has_timed_out(&self, now: Time) -> bool {
        self.is_overdue(now) && self.drained().and_then(Condition::known_reason) != Some(Reason::Draining)
    }

    pub fn remaining_pods(&self) -> usize {
        let pods = self.status.as_ref().and_then(|status| status.pods).unwrap_or_default();
        pods.remaining.try_into().unwrap_or_default()
    }

    /// Whether pods that came after it finished have still to go.
    pub fn has_late_pods(&self) -> bool {
        self.is_finished() && self.remaining_pods() > 0
    }

    /// Why the node of a finished drain cannot be taken for empty any more, going by the status.
    pub fn setback(&self) -> Option<Reason> {
        let has_a_node = self.drained().and_then(Condition::known_reason) != Some(Reason::NodeGone);
        let has_lost_cordon = self.is_finished() && has_a_node && !self.is_cordoned();
        has_lost_cordon.then_some(Reason::CordonLifted).or(self.has_late_pods().then_some(Reason::LatePods))
    }

    pub fn pods_that_may_return(&self) -> &[PodRef] {
        self.status.as_ref().map_or(&[], |status| &status.pods_that_may_return)
    }

    /// Why its status is out of date, if the API server refuses it.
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
