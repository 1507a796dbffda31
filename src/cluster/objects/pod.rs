use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::TimeDelta;
use serde::{Deserialize, de::IgnoredAny};

use super::{
    Labels, Meta, Owner,
    placement::{Affinity, Toleration},
};
use crate::{
    api::{PodRef, Time},
    cluster::{Cached, Identity},
};

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Pod {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    pub spec: PodSpec,
    #[serde(default)]
    pub status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    /// Empty until it is bound.
    pub node_name: String,
    pub priority_class_name: String,
    pub termination_grace_period_seconds: Option<i64>,
    pub(super) node_selector: Labels,
    pub(super) affinity: Affinity,
    pub(super) tolerations: Vec<Toleration>,
    volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodVolume {
    name: String,
    empty_dir: Option<IgnoredAny>,
    ephemeral: Option<IgnoredAny>,
    persistent_volume_claim: Option<ClaimSource>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClaimSource {
    claim_name: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct PodStatus {
    pub phase: PodPhase,
    conditions: Vec<PodCondition>,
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    last_transition_time: Option<Time>,
}

/// A pod of which nothing else is known any more.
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

    /// The scheduler's words, if it has found no node for the pod.
    pub fn unschedulable(&self) -> Option<&str> {
        let scheduled = self.condition("PodScheduled").filter(|_| !self.meta.is_deleting())?;
        (scheduled.status == "False" && scheduled.reason == "Unschedulable").then_some(&scheduled.message)
    }

    /// When its deletion was asked for.
    pub fn terminating_since(&self) -> Option<Time> {
        let ends = self.meta.deletion_timestamp?;
        let grace = TimeDelta::try_seconds(self.meta.deletion_grace_period_seconds);
        Some(grace.and_then(|grace| ends.checked_sub_signed(grace)).unwrap_or_default())
    }

    /// Whether its kubelet has confirmed its end, so that only finalizers keep the object.
    pub fn has_stopped(&self) -> bool {
        self.meta.is_deleting() && self.meta.deletion_grace_period_seconds == 0
    }

    pub fn is_of_a_job(&self) -> bool {
        self.meta.controller().is_some_and(|owner| owner.api_version == "batch/v1" && owner.kind == "Job")
    }

    pub fn daemon_set(&self) -> Option<&Owner> {
        self.meta.controller().filter(|owner| owner.is_apps("DaemonSet"))
    }

    /// The PersistentVolumeClaims that it mounts, those of ephemeral volumes included.
    pub fn claims(&self) -> impl Iterator<Item = String> {
        let ephemeral = self.spec.volumes.iter().filter(|volume| volume.ephemeral.is_some());
        self.lasting_claims().chain(ephemeral.map(|volume| format!("{}-{}", self.meta.name, volume.name)))
    }

    /// The claims that a replacement would mount too.
    pub fn lasting_claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone()))
    }

    /// The volumes whose contents go with the pod.
    pub fn scratch_volumes(&self) -> impl Iterator<Item = &str> {
        let scratch =
            self.spec.volumes.iter().filter(|volume| volume.empty_dir.is_some() || volume.ephemeral.is_some());
        scratch.map(|volume| volume.name.as_str())
    }

    /// Changes when something changes that a budget or a webhook might judge the pod by.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        (&self.meta.labels, &self.meta.annotations, self.status.phase, self.is_ready()).hash(&mut hasher);
        hasher.finish()
    }

    fn condition(&self, r#type: &str) -> Option<&PodCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == r#type)
    }
}

impl Cached for Pod {
    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }
}
