use serde::{Deserialize, Deserializer, Serialize};

use super::{index, kinds};
use crate::{
    api::{self, ConditionStatus, ConditionType, CordonKind, Time, names},
    runtime::{Cached, HasEvents, Identity, IndexKey, Meta, Query, Result},
};

/// The scheduler may bind one more pod that it had placed before it saw the cordon.
pub const SCHEDULER_LAG: chrono::TimeDelta = chrono::TimeDelta::seconds(1);

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Node {
    #[serde(rename = "metadata")]
    pub meta: Meta,
    #[serde(default)]
    pub spec: NodeSpec,
    #[serde(default)]
    pub status: NodeStatus,
    /// Since when this process has seen each kind of cordon without a break.
    #[serde(skip)]
    unschedulable_since: Option<Time>,
    #[serde(skip)]
    tainted_since: Option<Time>,
    /// The condition's own time starts again whenever it goes between False and Unknown.
    #[serde(skip)]
    unready_since: Option<Time>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NodeSpec {
    pub unschedulable: bool,
    pub taints: Vec<Taint>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

/// A taint, whole, so that a list of them can be written back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Taint {
    pub key: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub value: String,
    pub effect: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time_added: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeStatus {
    #[serde(deserialize_with = "conditions_of_interest")]
    conditions: Box<[NodeCondition]>,
    pub volumes_attached: Vec<AttachedVolume>,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct NodeInfo {
    #[serde(default, rename = "bootID")]
    boot_id: Box<str>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeCondition {
    r#type: String,
    /// Text, since the API server does not check it.
    status: String,
    pub reason: String,
    pub last_transition_time: Option<Time>,
}

impl NodeCondition {
    pub fn is(&self, status: ConditionStatus) -> bool {
        self.status == status.to_string()
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct AttachedVolume {
    pub name: String,
}

fn conditions_of_interest<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Box<[NodeCondition]>, D::Error> {
    let types = [
        "Ready",
        ConditionType::Drained.into(),
        ConditionType::DrainInProgress.into(),
        ConditionType::MaintenancePlanned.into(),
        ConditionType::MaintenanceInProgress.into(),
    ];
    let conditions = Vec::<NodeCondition>::deserialize(deserializer)?;
    Ok(conditions.iter().filter(|condition| types.contains(&condition.r#type.as_str())).cloned().collect())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Readiness {
    Ready,
    /// The kubelet answers but is unwell, or has never reported.
    NotReady,
    /// The kubelet has stopped answering.
    Unreachable,
}

impl Node {
    pub fn name(&self) -> &str {
        &self.meta.name
    }

    pub fn condition(&self, r#type: &str) -> Option<&NodeCondition> {
        self.status.conditions.iter().find(|condition| condition.r#type == r#type)
    }

    pub fn readiness(&self) -> Readiness {
        match self.condition("Ready").map(|ready| ready.status.as_str()) {
            Some("True") => Readiness::Ready,
            Some("Unknown") => Readiness::Unreachable,
            _ => Readiness::NotReady,
        }
    }

    pub fn is_ready(&self) -> bool {
        self.readiness() == Readiness::Ready
    }

    /// Empty if its kubelet has reported none.
    pub fn boot_id(&self) -> &str {
        &self.status.node_info.boot_id
    }

    pub fn unready_since(&self) -> Option<Time> {
        self.unready_since
    }

    /// The annotation by which another system's Machine owns it, and its value.
    pub fn foreign_machine(&self) -> Option<(&'static str, &str)> {
        names::FOREIGN_MACHINE.iter().find_map(|key| Some((*key, self.meta.annotations.get(key)?)))
    }

    pub fn is_control_plane(&self) -> bool {
        names::CONTROL_PLANE.iter().any(|label| self.meta.labels.has(label))
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.spec.taints.iter().any(|taint| taint.key == key)
    }

    pub fn has_cordon(&self, kind: CordonKind) -> bool {
        match kind {
            CordonKind::Unschedulable => self.spec.unschedulable,
            CordonKind::Taint => {
                self.spec.taints.iter().any(|taint| taint.key == names::CORDON_TAINT && taint.effect == "NoSchedule")
            }
        }
    }

    /// By anyone, in either way.
    pub fn is_cordoned(&self) -> bool {
        self.has_cordon(CordonKind::Unschedulable) || self.has_cordon(CordonKind::Taint)
    }

    pub fn cordoned_since(&self, kind: CordonKind) -> Option<Time> {
        match kind {
            CordonKind::Unschedulable => self.unschedulable_since,
            CordonKind::Taint => self.tainted_since,
        }
    }

    pub fn is_held(&self) -> bool {
        self.meta.annotations.has(names::HELD_SINCE)
    }

    pub fn held_since(&self) -> Option<Time> {
        self.meta.annotations.get(names::HELD_SINCE)?.parse().ok()
    }

    /// When an `evictionDelay` began.
    pub fn delay_since(&self) -> Option<Time> {
        self.meta.annotations.get(names::DELAY_SINCE).and_then(|since| since.parse().ok()).max(self.held_since())
    }

    /// Until when new pods may have been scheduled here during the hold, if someone lifted the cordon.
    pub fn open_until(&self) -> Option<Time> {
        self.meta.annotations.get(names::RECORDONED_AT)?.parse::<Time>().ok()?.checked_add_signed(SCHEDULER_LAG)
    }

    /// Works out how long each cordon, and any unreadiness, has lasted from the version before.
    pub fn track_durations(&mut self, previous: Option<&Self>, now: Time) {
        let changed =
            self.condition("Ready").and_then(|ready| ready.last_transition_time).unwrap_or(self.meta.created());
        let earlier = previous.and_then(Self::unready_since).unwrap_or(changed);
        self.unready_since = (!self.is_ready()).then_some(earlier.min(changed));
        let since =
            |kind| self.has_cordon(kind).then(|| previous.and_then(|old| old.cordoned_since(kind)).unwrap_or(now));
        (self.unschedulable_since, self.tainted_since) = (since(CordonKind::Unschedulable), since(CordonKind::Taint));
    }
}

impl HasEvents for Node {
    fn kind() -> Query {
        kinds::nodes()
    }
}

impl Cached for Node {
    /// A Node that lists its images is about 10 kB, and a page is in memory twice while it is read.
    const PAGE_SIZE: u32 = 50;

    fn identity(&self) -> Identity<'_> {
        self.meta.identity()
    }

    fn before_storing(&mut self, previous: Option<&Self>) {
        self.track_durations(previous, api::now());
        self.meta.annotations.keep(names::is_read_on_nodes);
    }

    /// A heartbeat changes nothing that is kept here but the resourceVersion.
    fn is_notable_change(&self, previous: &Self) -> bool {
        let mut previous = previous.clone();
        previous.meta.resource_version = self.meta.resource_version;
        *self != previous
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        let provider = self.spec.provider_id.as_deref().map(index::provider);
        provider.into_iter().chain(self.is_control_plane().then(index::control_plane)).collect()
    }
}
