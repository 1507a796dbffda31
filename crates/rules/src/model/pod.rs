//! The fields of a Pod that decant reads, and what they say about the pod's state, owner and volumes.
//!
//! Drains use this type for the pods that they evict, and rollouts use it for the pods of their Jobs.

use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::TimeDelta;
use decant_api::{PodRef, Time, names};
use decant_core::{BuiltinCondition, Cached, Identity, Labels, Meta, Owner};
use serde::{Deserialize, Deserializer, de::IgnoredAny};

use super::{
    WorkloadName,
    placement::{Affinity, Placement, Toleration},
};
use crate::pods::surge::SurgeOrigin;

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Pod {
    #[serde(rename = "metadata", deserialize_with = "with_no_deployment_as_controller")]
    pub meta: Meta,
    #[serde(default)]
    pub spec: PodSpec,
    #[serde(default)]
    pub status: PodStatus,
}

/// Deserializes a pod's metadata. A surged pod names its Deployment as its controller for the sake of other tools, but
/// a Deployment neither counts nor replaces such a pod, so decant's rules see the pod as having no controller.
pub(super) fn with_no_deployment_as_controller<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Meta, D::Error> {
    let mut meta = Meta::deserialize(deserializer)?;
    let deployments = meta.owner_references.iter_mut().filter(|owner| owner.is_apps("Deployment"));
    deployments.for_each(|owner| owner.controller = None);
    Ok(meta)
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    /// Empty until the pod is bound to a node.
    pub node_name: String,
    pub priority_class_name: String,
    priority: i32,
    pub termination_grace_period_seconds: Option<i64>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    volumes: Vec<PodVolume>,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    #[serde(deserialize_with = "names_of_writable")]
    volume_mounts: Box<[String]>,
    lifecycle: Lifecycle,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Lifecycle {
    pre_stop: Option<IgnoredAny>,
}

/// Deserializes a container's `volumeMounts` into the names of the volumes that it mounts without `readOnly`.
fn names_of_writable<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<[String]>, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Mount {
        name: String,
        #[serde(default)]
        read_only: bool,
    }
    let mounts = Vec::<Mount>::deserialize(deserializer)?;
    Ok(mounts.into_iter().filter(|mount| !mount.read_only).map(|mount| mount.name).collect())
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct HostPath {
    path: String,
    r#type: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PodVolume {
    name: String,
    host_path: Option<Box<HostPath>>,
    empty_dir: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
    persistent_volume_claim: Option<ClaimSource>,
}

impl PodVolume {
    /// Returns the name of the volume's PersistentVolumeClaim. The claim of an ephemeral volume is named after `pod`.
    pub(super) fn claim(&self, pod: &str) -> Option<String> {
        let lasting = self.persistent_volume_claim.as_ref().map(|source| source.claim_name.clone());
        lasting.or_else(|| self.ephemeral.map(|_| format!("{pod}-{}", self.name)))
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub phase: PodPhase,
    /// If the kubelet rejected or ended the pod, `reason` says why in one word and `message` in a sentence.
    pub reason: String,
    pub message: String,
    conditions: Vec<BuiltinCondition>,
    init_container_statuses: Vec<ContainerStatus>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerStatus {
    ready: bool,
    state: ContainerState,
    last_state: LastState,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct LastState {
    terminated: Option<Box<ContainerExit>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Waiting,
    running: Option<IgnoredAny>,
    terminated: Option<Box<ContainerExit>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerExit {
    pub exit_code: i32,
    pub reason: String,
    /// The termination message, which is the end of the container's log if its `terminationMessagePolicy` asks for
    /// that.
    pub message: String,
}

impl ContainerExit {
    /// Whether the container runtime could not execute the command, so that no program ran.
    pub fn is_a_failure_to_start(&self) -> bool {
        ["StartError", "ContainerCannotRun"].contains(&self.reason.as_str())
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: String,
    message: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Deserialize)]
pub enum PodPhase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
    #[serde(other)]
    Unknown,
}

/// Builds a stand-in for a pod of which only the namespace, the name and the UID are still known.
impl From<PodRef> for Pod {
    fn from(PodRef { namespace, name, uid }: PodRef) -> Self {
        let mut pod = Self::default();
        (pod.meta.namespace, pod.meta.name, pod.meta.uid) = (namespace, name, uid);
        pod
    }
}

impl Pod {
    pub fn reference(&self) -> PodRef {
        PodRef { namespace: self.meta.namespace.clone(), name: self.meta.name.clone(), uid: self.meta.uid.clone() }
    }

    /// Returns the workload that the pod serves. A surged pod has no controller, but still serves its Deployment.
    pub fn workload(&self) -> Option<WorkloadName> {
        let (namespace, kind) = (self.meta.namespace.clone(), "Deployment".to_owned());
        let of_origin =
            SurgeOrigin::of(self).map(|origin| WorkloadName { namespace, kind, name: origin.deployment.name });
        of_origin.or_else(|| WorkloadName::of(&self.meta))
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase, PodPhase::Succeeded | PodPhase::Failed)
    }

    pub fn ready_since(&self) -> Option<Time> {
        let ready = self.condition("Ready").filter(|ready| ready.status == "True")?;
        Some(ready.last_transition_time.unwrap_or_default())
    }

    pub fn is_ready(&self) -> bool {
        self.ready_since().is_some()
    }

    /// Returns when the pod has been ready for the `minReadySeconds` of its `workload`, or `None` if it is not ready.
    pub fn available_at(&self, workload: Option<&super::Workload>, now: Time) -> Option<Time> {
        // Times are stored in whole seconds, so the workload may count a pod up to a second earlier than is true.
        let warm_up = TimeDelta::seconds(workload.map_or(0, |workload| workload.spec.min_ready_seconds).into());
        self.ready_since().map(|since| if warm_up.is_zero() { now } else { since + warm_up })
    }

    /// Whether the pod is ready and not terminating.
    pub fn serves(&self) -> bool {
        self.is_ready() && !self.meta.is_deleting()
    }

    /// Whether the pod has a node but is not ready, and is neither terminating nor finished.
    pub fn is_bound_but_unready(&self) -> bool {
        !self.spec.node_name.is_empty() && !self.is_ready() && !self.meta.is_deleting() && !self.is_finished()
    }

    /// Whether the kubelet last reported the pod as ready, even if the node controller has since marked it as not
    /// ready. The two can be told apart because a kubelet always gives a reason in a `Ready` condition that is false,
    /// while the node controller changes only the condition's status.
    pub fn is_ready_by_its_kubelet(&self) -> bool {
        let containers = &self.status.container_statuses;
        let has_a_reason = self.status.conditions.iter().any(|one| one.r#type == "Ready" && !one.reason.is_empty());
        !containers.is_empty() && containers.iter().all(|container| container.ready) && !has_a_reason
    }

    /// Returns a copy of the pod that is marked as ready. This undoes the work of the node controller, which marks
    /// every pod of an unreachable node as not ready.
    pub fn presumed_ready(&self) -> Self {
        let mut pod = self.clone();
        pod.status.conditions.retain(|condition| condition.r#type != "Ready");
        pod.status.conditions.push(BuiltinCondition {
            r#type: "Ready".into(),
            status: "True".into(),
            ..Default::default()
        });
        pod
    }

    /// Whether the kubelet has got as far as creating the first container, which it does after it has set up the
    /// volumes.
    pub fn has_had_its_volumes_set_up(&self) -> bool {
        let reason = self.status.container_statuses.first().map(|container| container.state.waiting.reason.as_str());
        let has_exited = self.exit().is_some_and(|exit| exit.reason != "ContainerStatusUnknown");
        self.status.phase == PodPhase::Running
            || has_exited
            || matches!(reason, Some("CreateContainerError" | "RunContainerError"))
    }

    /// Returns since when the pod has not been ready, or `None` if it is ready.
    pub fn unready_since(&self) -> Option<Time> {
        let changed = self.condition("Ready").and_then(|ready| ready.last_transition_time);
        (!self.is_ready()).then(|| changed.unwrap_or(self.meta.created()))
    }

    /// Returns the reason why a container is waiting, if that reason is unlikely to clear by itself.
    pub fn container_failure(&self) -> Option<&str> {
        const LASTING: [&str; 6] = [
            "CrashLoopBackOff",
            "ImagePullBackOff",
            "InvalidImageName",
            "ErrImageNeverPull",
            "CreateContainerConfigError",
            "CreateContainerError",
        ];
        let containers = self.status.init_container_statuses.iter().chain(&self.status.container_statuses);
        containers.map(|container| container.state.waiting.reason.as_str()).find(|reason| LASTING.contains(reason))
    }

    /// Returns how the first container ended, for a pod that never restarts its containers. A kubelet that has lost
    /// track of a container may report it as waiting, and put the termination in `lastState`.
    pub fn exit(&self) -> Option<&ContainerExit> {
        let ContainerStatus { state, last_state, .. } = self.status.container_statuses.first()?;
        state.terminated.as_deref().or(last_state.terminated.as_deref().filter(|_| state.running.is_none()))
    }

    /// Whether the status shows that the program of the first container has been started.
    pub fn has_run(&self) -> bool {
        // Once a pod is deleted, the kubelet gives `ContainerStatusUnknown` even to a container that it never created.
        let has_exited =
            self.exit().is_some_and(|exit| !exit.is_a_failure_to_start() && exit.reason != "ContainerStatusUnknown");
        self.status.phase == PodPhase::Running || has_exited
    }

    /// Whether the kubelet refused to admit the pod, as it does with the reason `OutOfpods` when its node is full.
    pub fn was_rejected(&self) -> bool {
        let is_a_refusal =
            self.status.reason.starts_with("OutOf") || self.status.message.starts_with("Pod was rejected");
        self.status.phase == PodPhase::Failed && is_a_refusal && !self.has_run()
    }

    /// Returns the kubelet's explanation of why the first container has not started, unless it is starting normally.
    pub fn why_not_started(&self) -> Option<String> {
        let Waiting { reason, message } = &self.status.container_statuses.first()?.state.waiting;
        (!["", "ContainerCreating", "PodInitializing"].contains(&reason.as_str()))
            .then(|| format!("{reason}: {message}"))
    }

    /// Returns the scheduler's message if it has found no node for the pod.
    pub fn unschedulable(&self) -> Option<&str> {
        let scheduled = self.condition("PodScheduled").filter(|_| !self.meta.is_deleting())?;
        // The part of the message about preemption repeats the first part and is rarely the cause, so it is dropped.
        let words = scheduled.message.split(" preemption:").next().unwrap_or_default().trim_end_matches(['.', ',']);
        (scheduled.status == "False" && scheduled.reason == "Unschedulable").then_some(words)
    }

    /// Returns when the pod's deletion was requested, which is its `deletionTimestamp` minus the grace period.
    pub fn terminating_since(&self) -> Option<Time> {
        let ends = self.meta.deletion_timestamp?;
        let grace = TimeDelta::try_seconds(self.meta.deletion_grace_period_seconds);
        Some(grace.and_then(|grace| ends.checked_sub_signed(grace)).unwrap_or_default())
    }

    /// Whether the pod is being deleted with a grace period of zero, so that only finalizers keep the object. The
    /// kubelet sets that once the pod has stopped, but a forced deletion sets it without waiting for the kubelet.
    pub fn has_stopped(&self) -> bool {
        self.meta.is_deleting() && self.meta.deletion_grace_period_seconds == 0
    }

    /// Whether the pod's priority is negative. Such a pod only reserves spare capacity, and any ordinary pod may
    /// preempt it.
    pub fn is_a_placeholder(&self) -> bool {
        self.spec.priority < 0
    }

    /// Returns the pod's controller if that is another pod, as it is for the pods that attach disks to a KubeVirt
    /// machine.
    pub fn owning_pod(&self) -> Option<&Owner> {
        self.meta.controller().filter(|owner| owner.api_version == "v1" && owner.kind == "Pod")
    }

    pub fn is_of_a_job(&self) -> bool {
        self.meta.controller().is_some_and(|owner| owner.api_version == "batch/v1" && owner.kind == "Job")
    }

    pub fn daemon_set(&self) -> Option<&Owner> {
        self.meta.controller().filter(|owner| owner.is_apps("DaemonSet"))
    }

    /// Whether the pod's controller is a DaemonSet of another API group than `apps`, such as OpenKruise's.
    pub fn is_of_a_foreign_daemon_set(&self) -> bool {
        self.meta.controller().is_some_and(|owner| owner.kind == "DaemonSet") && self.daemon_set().is_none()
    }

    /// Returns the names of the pod's PersistentVolumeClaims, including the claims of ephemeral volumes.
    pub fn claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| volume.claim(&self.meta.name))
    }

    /// Returns the claims that a replacement would mount too, which leaves out the claims of ephemeral volumes.
    pub fn lasting_claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone()))
    }

    /// Returns the names of the volumes whose contents are deleted with the pod.
    pub fn scratch_volumes(&self) -> impl Iterator<Item = &str> {
        let scratch =
            self.spec.volumes.iter().filter(|volume| volume.empty_dir.is_some() || volume.ephemeral.is_some());
        scratch.map(|volume| volume.name.as_str())
    }

    /// Returns the files and directories of the host that the pod can write to.
    pub fn writable_host_paths(&self) -> impl Iterator<Item = &str> {
        let containers = || self.spec.init_containers.iter().chain(&self.spec.containers);
        let is_written = move |name| containers().any(|container| container.volume_mounts.contains(name));
        let written = self.spec.volumes.iter().filter(move |volume| is_written(&volume.name));
        let paths = written.filter_map(|volume| volume.host_path.as_deref());
        paths.filter(|path| !matches!(path.r#type.as_str(), "Socket" | "CharDevice")).map(|path| path.path.as_str())
    }

    pub fn has_a_pre_stop_hook(&self) -> bool {
        self.spec.containers.iter().any(|container| container.lifecycle.pre_stop.is_some())
    }

    pub fn placement(&self) -> Placement {
        let PodSpec { node_selector, affinity, tolerations, .. } = &self.spec;
        Placement { node_selector: node_selector.clone(), affinity: affinity.clone(), tolerations: tolerations.clone() }
    }

    /// Returns a hash of the properties that a PodDisruptionBudget or a webhook might judge an eviction by. When the
    /// hash changes, a refused eviction may get a different answer.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.meta.labels, &self.meta.annotations, self.status.phase, self.is_ready()).hash(&mut hasher);
        hasher.finish()
    }

    /// Whether the pod tolerates the taint of either form of cordon: `spec.unschedulable`, or decant's own taint.
    pub fn tolerates_a_cordon(&self) -> bool {
        [names::UNSCHEDULABLE_TAINT, names::CORDON_TAINT].iter().any(|taint| self.tolerates(taint, "", "NoSchedule"))
    }

    /// Whether a pod like this one can start on a cordoned node, by tolerating the cordon or by setting
    /// `spec.nodeName`.
    pub fn gets_past_a_cordon(&self) -> bool {
        self.tolerates_a_cordon() || self.names_its_node()
    }

    /// Whether `spec.nodeName` was set by a client, such as the pod's creator, and not by the scheduler's binding.
    pub fn names_its_node(&self) -> bool {
        self.meta.has_written_node_name
    }

    fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        self.spec.tolerations.iter().any(|toleration| toleration.tolerates(key, value, effect))
    }

    fn condition(&self, r#type: &str) -> Option<&BuiltinCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == r#type)
    }
}

impl Cached for Pod {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }
}
