use std::collections::BTreeMap;

use decant_core::{DNS_LABEL, DNS_SUBDOMAIN};
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, IntoStaticStr};

use crate::{Condition, ConditionType, Conditions, DefaultAction, Duration, OnTimeout, Reason, Time, Uid, names};

/// Which host this is, and how to decommission it.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "decant.dev",
    version = "v1",
    kind = "Machine",
    status = "MachineStatus",
    shortname = "dmachine",
    category = "decant",
    derive = "PartialEq",
    doc = "A Machine stands for the host behind a Node. Deleting it drains and removes the Node.",
    printcolumn(name = "Node", type_ = "string", json_path = ".status.nodeRef.name"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Stage", type_ = "string", json_path = ".status.deletionStage"),
    printcolumn(name = "Drained", type_ = "string", json_path = ".status.conditions[?(@.type==\"Drained\")].status"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".status.reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", priority = "1", json_path = ".status.message")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.nodeName) || has(self.providerID)", "message": "set nodeName, providerID or both"},
    {
        "rule": "!has(oldSelf.nodeName) || has(self.nodeName) && self.nodeName == oldSelf.nodeName",
        "fieldPath": ".nodeName",
        "message": "is immutable once set",
    },
    {
        "rule": "!has(oldSelf.providerID) || has(self.providerID) && self.providerID == oldSelf.providerID",
        "fieldPath": ".providerID",
        "message": "is immutable once set",
    },
    {
        "rule": "!has(oldSelf.infrastructureRef) \
                 || has(self.infrastructureRef) && self.infrastructureRef == oldSelf.infrastructureRef",
        "fieldPath": ".infrastructureRef",
        "message": "is immutable once set",
    },
]))]
pub struct MachineSpec {
    /// The name of the host's Node. Immutable once set.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub node_name: Option<String>,
    /// The spec.providerID of the host's Node. Immutable once set.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 1024), pattern(r"^\S(.*\S)?$"))]
    pub provider_id: Option<String>,
    /// Hooks that hold the deletion until their owners remove them. Hook annotations count as well.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifecycle_hooks: Option<LifecycleHooks>,
    /// Settings passed on to the Machine's NodeDrain, also mid-drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainSettings>,
    /// How long to wait for volumes to detach after the drain. By default, until they do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_detach_timeout: Option<Duration>,
    /// An object whose deletion ends the host. It is deleted after the pre-terminate hooks. Immutable once set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub infrastructure_ref: Option<InfrastructureRef>,
    /// How long the Node may be not Ready before the Machine is Failed.
    #[serde(default = "default_failure_timeout", skip_serializing_if = "Option::is_none")]
    pub failure_timeout: Option<Duration>,
    /// How long to keep a failed host for debugging: drained, and safe from the cluster autoscaler. By default, off.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserve_on_failure: Option<Duration>,
}

pub const DEFAULT_FAILURE_TIMEOUT: Duration = Duration::minutes(10);

#[expect(clippy::unnecessary_wraps, reason = "serde's default has the field's type")]
fn default_failure_timeout() -> Option<Duration> {
    Some(DEFAULT_FAILURE_TIMEOUT)
}

/// Hooks that hold a deletion.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LifecycleHooks {
    /// While any is listed, the Node is untouched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pre_drain: Vec<Hook>,
    /// While any is listed, the drained host is not ended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub pre_terminate: Vec<Hook>,
}

/// Something that has to happen before a deletion goes on.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub struct Hook {
    /// What has to happen.
    #[schemars(length(min = 1, max = 256), pattern(r"^[A-Za-z0-9]([-A-Za-z0-9_./]*[A-Za-z0-9])?$"))]
    pub name: String,
    /// Who will remove the hook.
    #[schemars(length(min = 1, max = 512))]
    pub owner: String,
}

/// The NodeDrain fields that a Machine or a NodeRollout may set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct DrainSettings {
    /// Why, as free text for whoever finds the node cordoned.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024))]
    pub reason: Option<String>,
    /// How long evicting may take before onTimeout applies. By default, 1h.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Duration>,
    /// Wait (the default) keeps trying. DeletePods bypasses disruption budgets. GiveUp stops and holds the Machine.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_timeout: Option<OnTimeout>,
    /// The seconds that each pod gets to stop. By default, each pod's own grace period.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 315_360_000))]
    pub grace_period_seconds: Option<i32>,
    /// Evict (a Machine's default); Surge to start the replacement of a Deployment's pod first; or Stagger to move the pods of a
    /// workload with no budget one at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_action: Option<DefaultAction>,
    /// Go first, and past windows, gates, requireFit and limits. Never past a hook, paused, protectLocalVolumes, a
    /// disruption budget or the control-plane lock.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub urgent: bool,
}

impl DrainSettings {
    /// The settings that a NodeDrain has.
    pub fn of(spec: &super::NodeDrainSpec) -> Self {
        Self {
            reason: spec.reason.clone(),
            timeout: Some(spec.timeout),
            on_timeout: Some(spec.on_timeout),
            grace_period_seconds: spec.grace_period_seconds,
            default_action: Some(spec.default_action),
            urgent: spec.urgent,
        }
    }

    /// `default_action` is for when these set none.
    pub fn apply_to(&self, spec: &mut super::NodeDrainSpec, default_action: DefaultAction) {
        spec.reason = self.reason.clone().or(spec.reason.take());
        spec.timeout = self.timeout.unwrap_or(spec.timeout);
        spec.on_timeout = self.on_timeout.unwrap_or_default();
        spec.grace_period_seconds = self.grace_period_seconds;
        spec.default_action = self.default_action.unwrap_or(default_action);
        spec.urgent = self.urgent;
    }
}

/// An object whose deletion ends the host.
// decant may delete pods, Nodes and its own kinds for other ends. Through this field that would bypass every guard.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.apiGroup != 'decant.dev' && !(self.apiGroup == '' && self.kind in ['Pod', 'Node'])",
    "fieldPath": ".kind",
    "message": "cannot be a Pod, a Node or one of decant's own kinds",
}]))]
pub struct InfrastructureRef {
    /// Its API group, without a version. Empty for the core group.
    #[serde(default)]
    #[schemars(length(max = 253), pattern(r"^([a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*)?$"))]
    pub api_group: String,
    /// Its kind.
    #[schemars(length(min = 1, max = 63), pattern(r"^[A-Za-z]([-A-Za-z0-9]*[A-Za-z0-9])?$"))]
    pub kind: String,
    /// Its namespace, if the kind has namespaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), pattern(DNS_LABEL))]
    pub namespace: Option<String>,
    /// Its name.
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
}

impl std::fmt::Display for InfrastructureRef {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind, self.name),
            None => write!(f, "{} {}", self.kind, self.name),
        }
    }
}

/// The state of a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, IntoStaticStr, Serialize, Deserialize, JsonSchema)]
pub enum MachinePhase {
    Pending,
    Running,
    Failed,
    Deleting,
}

/// The stages of a deletion, in order.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, IntoStaticStr, Serialize, Deserialize, JsonSchema,
)]
pub enum DeletionStage {
    FindingNode,
    PreDrainHooks,
    Draining,
    DetachingVolumes,
    PreTerminateHooks,
    DeletingInfrastructure,
    DeletingNode,
}

/// What decant has seen and done.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MachineStatus {
    /// A summary for display. Programs should read the conditions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub phase: Option<MachinePhase>,
    /// The Node that this Machine was last linked to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_ref: Option<NodeRef>,
    /// That Node's providerID. A later Node with another one is another host.
    #[serde(rename = "providerID", skip_serializing_if = "Option::is_none")]
    pub provider_id: Option<String>,
    /// How far the deletion has come. It never goes back, and cannot be undone from DeletingInfrastructure on.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deletion_stage: Option<DeletionStage>,
    /// What the deletion waits for, for display: the reason of the first of its conditions that is not true.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// That condition's message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The UID of the infrastructure object being deleted. A later object of the same name is left alone.
    #[serde(rename = "infrastructureUID", skip_serializing_if = "Option::is_none")]
    pub infrastructure_uid: Option<Uid>,
    /// The hooks and settings that it had when it was deleted, which decant undo puts back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub at_deletion: Option<Box<AtDeletion>>,
    /// When the preservation of the failed host ends, or ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub preserved_until: Option<Time>,
    /// NodeLinked, Preserved and, during deletion, Drainable, Drained, VolumesDetached and Terminable.
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}

/// What a Machine had when it was deleted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AtDeletion {
    /// The annotations that decant reads.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    /// Its spec.lifecycleHooks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lifecycle_hooks: Option<LifecycleHooks>,
    /// Its spec.drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drain: Option<DrainSettings>,
}

impl AtDeletion {
    pub fn of(machine: &Machine) -> Self {
        let mut annotations = machine.metadata.annotations.clone().unwrap_or_default();
        annotations.retain(|key, _| names::is_read_on_machines(key));
        Self { annotations, lifecycle_hooks: machine.spec.lifecycle_hooks.clone(), drain: machine.spec.drain.clone() }
    }
}

/// A Node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct NodeRef {
    /// Its name.
    pub name: String,
    /// Its UID.
    pub uid: Uid,
}

impl MachineStatus {
    /// The condition that says what a deletion waits for, or else how far it has come.
    pub fn deletion_condition(&self) -> Option<&Condition> {
        self.conditions.first_unmet(&[
            ConditionType::Drained,
            ConditionType::VolumesDetached,
            ConditionType::Terminable,
        ])
    }

    /// Copies that condition to where a printer column can find it.
    pub fn summarise_deletion(&mut self) {
        (self.reason, self.message) =
            self.deletion_condition().map(|shown| (shown.reason.clone(), shown.message.clone())).unzip();
    }
}

impl Machine {
    pub fn failure_timeout(&self) -> Duration {
        self.spec.failure_timeout.unwrap_or(DEFAULT_FAILURE_TIMEOUT)
    }

    pub fn node_ref(&self) -> Option<&NodeRef> {
        self.status.as_ref()?.node_ref.as_ref()
    }

    pub fn stage(&self) -> Option<DeletionStage> {
        self.status.as_ref()?.deletion_stage
    }

    /// The reason of the `Preserved` condition, which deletion ends.
    pub fn preservation(&self) -> Option<Reason> {
        self.status
            .as_ref()
            .filter(|_| self.metadata.deletion_timestamp.is_none())?
            .conditions
            .reason(ConditionType::Preserved)
    }

    /// Whether the host may already have been ended, so that the deletion can only go on.
    pub fn is_past_undo(&self) -> bool {
        self.stage() >= Some(DeletionStage::DeletingInfrastructure)
    }
}
