use std::hash::{DefaultHasher, Hash, Hasher};

use chrono::TimeDelta;
use serde::{Deserialize, de::IgnoredAny};

use super::{Labels, Meta, Node, Owner};
use crate::{
    api::{PodRef, Time},
    cluster::{Cached, Identity},
};

#[derive(Clone, Debug, Deserialize)]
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
    pub priority_class_name: String,
    pub termination_grace_period_seconds: Option<i64>,
    node_selector: Labels,
    affinity: Affinity,
    tolerations: Vec<Toleration>,
    volumes: Vec<PodVolume>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Affinity {
    node_affinity: NodeAffinity,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeTerms>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerms {
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeTerm {
    match_expressions: Vec<NodeRequirement>,
    match_fields: Vec<NodeRequirement>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct NodeRequirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl NodeRequirement {
    fn allows(&self, value: Option<&str>) -> bool {
        let listed = self.values.iter().any(|listed| Some(listed.as_str()) == value);
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator.as_str() {
            "In" => listed,
            "NotIn" => !listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers().is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers().is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        (self.effect.is_empty() || self.effect == effect)
            && (self.key.is_empty() || self.key == key)
            && (self.operator == "Exists" || self.value == value)
    }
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

    pub fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        self.spec.tolerations.iter().any(|toleration| toleration.tolerates(key, value, effect))
    }

    /// Whether the node's state, labels and taints would let a copy of this pod run there. Capacity is not considered.
    pub fn could_run_on(&self, node: &Node) -> bool {
        let allows = |term: &NodeTerm| {
            term.match_expressions.iter().all(|wanted| wanted.allows(node.meta.labels.get(&wanted.key)))
                && term.match_fields.iter().all(|wanted| wanted.allows(Some(node.name())))
        };
        let required = self.spec.affinity.node_affinity.required.as_ref();
        let mut taints = node.spec.taints.iter().filter(|taint| taint.effect != "PreferNoSchedule");
        node.is_ready()
            && !node.is_cordoned()
            && node.meta.labels.includes(&self.spec.node_selector)
            && required.is_none_or(|required| required.node_selector_terms.iter().any(allows))
            && taints.all(|taint| self.tolerates(&taint.key, &taint.value, &taint.effect))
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
