//! One view of the Machines of Cluster API (v1beta1 and v1beta2) and of OpenShift. They are called foreign to tell them
//! from decant's own Machine kind.
//!
//! decant puts a pre-drain hook on such a Machine, and drains the node in place of the Machine's own controller when
//! the Machine is deleted. A shard is a named subset of these Machines that is served under its own Lease.
//!
//! A pre-drain hook makes the Machine's own controller wait before it drains the node, until the hook's owner removes
//! the hook. It is an annotation in Cluster API, and an entry of `spec.lifecycleHooks.preDrain` in OpenShift.

use chrono::TimeDelta;
use decant_api::{Reason, Time, Uid, index, names};
use decant_core::{Cached, Identity, IndexKey, Meta, ObjectRef, Owner, text};
use serde::{Deserialize, Deserializer, Serialize, de::Error as _};
use serde_json::Value;

use super::{cluster_api::WorkloadCluster, foreign_conditions::ForeignConditions};

const CLUSTER_API_HOOK_PREFIX: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";

/// A system that has Machines of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum MachineSystem {
    ClusterApi,
    Openshift,
}

impl MachineSystem {
    /// Returns the system's name in `--serve-machines` and in the install overlay for that flag.
    pub fn flag(self) -> &'static str {
        self.into()
    }

    pub fn group(self) -> &'static str {
        match self {
            Self::ClusterApi => "cluster.x-k8s.io",
            Self::Openshift => "machine.openshift.io",
        }
    }

    /// Returns the Machine annotation that stops the system's own controller from draining the node.
    pub fn exclude_annotation(self) -> &'static str {
        match self {
            Self::ClusterApi => "machine.cluster.x-k8s.io/exclude-node-draining",
            Self::Openshift => "machine.openshift.io/exclude-node-draining",
        }
    }

    /// Returns the name of the Lease that a replica must acquire to serve this system's Machines in `shard`.
    pub fn lease(self, shard: &str) -> String {
        let suffix = if shard == names::DEFAULT_SHARD { String::new() } else { format!("-{shard}") };
        format!("decant-{}{suffix}", self.flag())
    }
}

impl std::fmt::Display for MachineSystem {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::ClusterApi => "Cluster API",
            Self::Openshift => "OpenShift",
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
enum ApiVersion {
    #[serde(rename = "cluster.x-k8s.io/v1beta1")]
    ClusterApiV1Beta1,
    #[serde(rename = "cluster.x-k8s.io/v1beta2")]
    ClusterApiV1Beta2,
    #[serde(rename = "machine.openshift.io/v1beta1")]
    Openshift,
}

/// Which API manages one of OpenShift's Machines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub enum Authority {
    ClusterAPI,
    Migrating,
    #[default]
    #[serde(other)]
    MachineAPI,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ForeignMachine {
    api_version: ApiVersion,
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    pub status: ForeignMachineStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(deserialize_with = "object_name")]
    cluster_name: String,
    #[serde(rename = "providerID")]
    provider_id: String,
    node_drain_timeout: Option<kube::core::Duration>,
    deletion: Deletion,
    lifecycle_hooks: Hooks,
    infrastructure_ref: Option<Box<InfrastructureMachineRef>>,
}

/// A reference to the infrastructure machine, which represents the host and is in the Machine's namespace.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InfrastructureMachineRef {
    /// v1beta2 sets `api_group`, while v1beta1 sets `api_version`.
    api_group: String,
    api_version: String,
    pub kind: String,
    pub name: String,
}

impl InfrastructureMachineRef {
    pub fn group(&self) -> &str {
        self.api_version.split_once('/').map_or(&self.api_group, |(group, _)| group)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Deletion {
    node_drain_timeout_seconds: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Hooks {
    /// The hooks are kept as raw JSON, so that the list can be written back without losing fields.
    pre_drain: Vec<Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ForeignMachineStatus {
    node_ref: NodeReference,
    phase: String,
    #[serde(rename = "authoritativeAPI")]
    pub authority: Authority,
    /// The cached copy of a Machine keeps its conditions only while the Machine is being deleted.
    pub conditions: ForeignConditions,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct NodeReference {
    #[serde(deserialize_with = "object_name")]
    name: String,
    uid: Option<Uid>,
}

/// Deserializes an object's name, and rejects an invalid name because it would end up in URLs and commands.
fn object_name<'de, D: Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    let name = String::deserialize(deserializer)?;
    if name.is_empty() || text::is_object_name(&name) {
        Ok(name)
    } else {
        Err(D::Error::custom(format!("{name:?} cannot be the name of a Cluster or a Node")))
    }
}

impl ForeignMachine {
    pub fn system(&self) -> MachineSystem {
        if self.api_version == ApiVersion::Openshift { MachineSystem::Openshift } else { MachineSystem::ClusterApi }
    }

    /// Returns the Machine's Cluster, or `None` for OpenShift, whose Nodes are in the same cluster as its Machines.
    pub fn cluster(&self) -> Option<ObjectRef<WorkloadCluster>> {
        (self.system() == MachineSystem::ClusterApi)
            .then(|| ObjectRef::within(&self.meta.namespace, &self.spec.cluster_name))
    }

    pub fn node_name(&self) -> Option<&str> {
        Some(self.status.node_ref.name.as_str()).filter(|name| !name.is_empty())
    }

    pub fn node_uid(&self) -> Option<&Uid> {
        self.status.node_ref.uid.as_ref()
    }

    pub fn provider_id(&self) -> Option<&str> {
        Some(self.spec.provider_id.as_str()).filter(|id| !id.is_empty())
    }

    pub fn openshift_hooks(&self) -> &[Value] {
        &self.spec.lifecycle_hooks.pre_drain
    }

    fn hooks(&self) -> Vec<&str> {
        match self.system() {
            MachineSystem::ClusterApi => self
                .meta
                .annotations
                .iter()
                .map(|(key, _)| key)
                .filter(|key| key.starts_with(CLUSTER_API_HOOK_PREFIX))
                .collect(),
            MachineSystem::Openshift => {
                self.openshift_hooks().iter().map(|hook| hook["name"].as_str().unwrap_or_default()).collect()
            }
        }
    }

    fn own_hook(&self) -> &'static str {
        match self.system() {
            MachineSystem::ClusterApi => names::CLUSTER_API_HOOK,
            MachineSystem::Openshift => names::OPENSHIFT_HOOK,
        }
    }

    /// Whether the Machine has decant's pre-drain hook.
    pub fn has_hook(&self) -> bool {
        self.hooks().contains(&self.own_hook())
    }

    /// Whether decant, and not a user, has told MachineHealthChecks to leave the Machine alone.
    pub fn is_remediation_skipped_by_decant(&self) -> bool {
        self.meta.annotations.get(names::SKIP_REMEDIATION) == Some(names::SKIPPED_BY_DECANT)
    }

    /// Whether the Machine has a hook or an annotation from decant that would do harm if decant stopped running.
    pub fn needs_unhooking(&self) -> bool {
        self.has_hook() || (self.is_remediation_skipped_by_decant() && !self.meta.is_deleting())
    }

    pub fn other_hooks(&self) -> Vec<&str> {
        self.hooks().into_iter().filter(|hook| *hook != self.own_hook()).collect()
    }

    /// Whether the Machine's own controller has reached the pre-drain hooks. A `deletionTimestamp` alone does not show
    /// that.
    pub fn awaits_hooks(&self) -> bool {
        let condition = |r#type| self.status.conditions.get(r#type).unwrap_or_default();
        self.meta.is_deleting()
            && match self.api_version {
                ApiVersion::ClusterApiV1Beta1 => condition("PreDrainDeleteHookSucceeded").status == "False",
                ApiVersion::ClusterApiV1Beta2 => condition("Deleting").reason == "WaitingForPreDrainHook",
                ApiVersion::Openshift => self.status.phase == "Deleting",
            }
    }

    /// The Machine's controller, if that is a KubeadmControlPlane.
    pub fn kubeadm_control_plane(&self) -> Option<&Owner> {
        self.meta.controller().filter(|owner| owner.kind == "KubeadmControlPlane")
    }

    /// Whether the Machine is being deleted, and has a place in the order in which a KubeadmControlPlane finishes
    /// deletions.
    pub fn is_leaving_a_kubeadm_control_plane(&self) -> bool {
        self.meta.is_deleting() && self.kubeadm_control_plane().is_some()
    }

    /// Whether a KubeadmControlPlane has removed the Machine's etcd member, which shows in the absence of its cleanup
    /// hook. The kubelet then reaches no API server, so it cannot confirm that a pod has stopped. Older versions of
    /// Cluster API have no such hook, so this is false for v1beta1.
    pub fn has_left_etcd(&self) -> bool {
        self.api_version == ApiVersion::ClusterApiV1Beta2
            && self.kubeadm_control_plane().is_some()
            && !self.meta.annotations.has(names::KUBEADM_CLEANUP_HOOK)
    }

    /// Returns `None` if there is no reference, or if its group or name is not safe to put in a URL.
    pub fn infrastructure_ref(&self) -> Option<&InfrastructureMachineRef> {
        let reference = self.spec.infrastructure_ref.as_deref();
        reference.filter(|reference| text::is_object_name(reference.group()) && text::is_object_name(&reference.name))
    }

    /// Whether Cluster API says that the infrastructure machine does not exist.
    pub fn reports_no_infrastructure(&self) -> bool {
        let ready = self.status.conditions.get("InfrastructureReady").unwrap_or_default();
        ready.status == "False" && ["ObjectDeleted", "ObjectDoesNotExist"].contains(&ready.reason.as_str())
    }

    /// Returns the Machine's drain timeout, which is `spec.nodeDrainTimeout` in v1beta1 and
    /// `spec.deletion.nodeDrainTimeoutSeconds` in v1beta2. Returns `None` if it is absent or zero, which means no
    /// limit.
    pub fn drain_timeout(&self) -> Option<TimeDelta> {
        let as_text = self.spec.node_drain_timeout.filter(|timeout| !timeout.is_negative());
        let as_text = as_text.and_then(|timeout| TimeDelta::from_std(timeout.into()).ok());
        let in_seconds = TimeDelta::seconds(self.spec.deletion.node_drain_timeout_seconds.into());
        Some(as_text.unwrap_or(in_seconds)).filter(|timeout| *timeout > TimeDelta::zero())
    }

    /// Returns the time from which the Machine's drain timeout is counted, or `None` if the drain is queued or decant
    /// has recorded no time.
    pub fn drain_since(&self) -> Option<Time> {
        self.meta.annotations.get(names::DRAIN_SINCE)?.parse().ok()
    }

    /// Whether decant has recorded that the Machine's drain is waiting to be allowed to start, so that its drain
    /// timeout is not running.
    pub fn is_queued(&self) -> bool {
        self.meta.annotations.get(names::DRAIN_SINCE) == Some(names::DRAIN_IS_QUEUED)
    }

    /// Returns the reason and the message that decant last wrote on the Machine, from decant's condition or else from
    /// its annotation.
    pub fn drain_status(&self) -> Option<(String, String)> {
        let annotated = self.meta.annotations.get(names::DRAIN_STATUS).and_then(|status| status.split_once(": "));
        let condition = self.status.conditions.get(names::DRAINED_CONDITION).map(|own| (own.reason, own.message));
        condition.or(annotated.map(|(reason, message)| (reason.to_owned(), message.to_owned())))
    }

    /// Returns the reason with which decant removed its hook during the Machine's deletion.
    pub fn drain_result(&self) -> Option<Reason> {
        self.meta.annotations.get(names::DRAIN_RESULT)?.parse().ok()
    }

    /// Returns the shard that is responsible for decant's hook on this Machine.
    pub fn shard(&self) -> &str {
        self.meta.annotations.get(names::SHARD).unwrap_or(names::DEFAULT_SHARD)
    }
}

impl Cached for ForeignMachine {
    const SETS_ASIDE_UNDECODABLE: bool = true;

    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }

    fn before_storing(&mut self, _previous: Option<&Self>, _now: decant_api::Time) {
        self.meta.annotations.keep(|key| key != "kubectl.kubernetes.io/last-applied-configuration");
        if !self.meta.is_deleting() {
            self.status.conditions = ForeignConditions::default();
        }
    }

    /// Ignores changes to the drain status that decant itself writes. That status may quote an error that differs on
    /// every try, so each write would otherwise trigger another reconcile and another write.
    fn is_notable_change(&self, previous: &Self) -> bool {
        let comparable = |machine: &Self| {
            let mut machine = machine.clone();
            machine.meta.resource_version = self.meta.resource_version;
            machine.meta.annotations.keep(|key| key != names::DRAIN_STATUS);
            machine.status.conditions = machine.status.conditions.without(names::DRAINED_CONDITION);
            machine
        };
        comparable(self) != comparable(previous)
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        let cluster = self.cluster().map(|cluster| index::cluster(&cluster.to_string()));
        cluster.into_iter().chain([index::namespace(&self.meta.namespace)]).collect()
    }
}
