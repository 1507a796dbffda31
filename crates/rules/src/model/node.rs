use decant_api::{ConditionStatus, ConditionType, CordonKind, Time, index, names};
use decant_core::{Cached, HasEvents, Identity, IndexKey, Meta, Query, Result};
use serde::{Deserialize, Deserializer, Serialize};
use strum::VariantArray;

use super::kinds;

/// The scheduler may bind one more pod that it had placed before it saw the cordon.
pub const SCHEDULER_LAG: chrono::TimeDelta = chrono::TimeDelta::seconds(1);

/// A node that has not been Ready for this long is taken for dead. A shorter spell may be a restart of its host or of a
/// switch, and relaxes no rule. Kubernetes waits as long before it evicts the pods of such a node.
pub const DEAD_AFTER: chrono::TimeDelta = chrono::TimeDelta::minutes(5);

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
    /// The attached volumes that the kubelet has mounted.
    pub volumes_in_use: Vec<String>,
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
    /// [`Node::track_durations`] uses this and clears it, so that a heartbeat is no change.
    last_heartbeat_time: Option<Time>,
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

/// What a control-plane node runs. RKE, RKE2 and k3s can put the two on different nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, VariantArray)]
pub enum ControlPlaneRole {
    #[strum(to_string = "control-plane")]
    ApiServer,
    #[strum(to_string = "etcd")]
    Etcd,
}

impl ControlPlaneRole {
    pub fn labels(self) -> &'static [&'static str] {
        match self {
            Self::ApiServer => names::CONTROL_PLANE,
            Self::Etcd => &[names::ETCD],
        }
    }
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

    /// When the node is to be taken for dead, if it is not Ready and stays so.
    pub fn dead_from(&self) -> Option<Time> {
        self.unready_since?.checked_add_signed(DEAD_AFTER)
    }

    pub fn is_dead(&self, now: Time) -> bool {
        self.dead_from().is_some_and(|from| now >= from)
    }

    /// The annotation by which another system's Machine owns it, and its value.
    pub fn foreign_machine(&self) -> Option<(&'static str, &str)> {
        names::FOREIGN_MACHINE.iter().find_map(|key| Some((*key, self.meta.annotations.get(key)?)))
    }

    /// Whether it runs an API server, a member of etcd, or both.
    pub fn is_control_plane(&self) -> bool {
        ControlPlaneRole::VARIANTS.iter().any(|role| self.has_role(*role))
    }

    pub fn has_role(&self, role: ControlPlaneRole) -> bool {
        role.labels().iter().any(|label| self.meta.labels.has(label))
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
        let reported = self.reported_unready_since(now);
        let earlier = previous.and_then(Self::unready_since).unwrap_or(reported);
        self.unready_since = (!self.is_ready()).then_some(earlier.min(reported));
        self.status.conditions.iter_mut().for_each(|condition| condition.last_heartbeat_time = None);
        let since =
            |kind| self.has_cordon(kind).then(|| previous.and_then(|old| old.cordoned_since(kind)).unwrap_or(now));
        (self.unschedulable_since, self.tainted_since) = (since(CordonKind::Unschedulable), since(CordonKind::Taint));
    }

    /// Since when the Node itself says that it has not been Ready, on the control plane's clock.
    fn reported_unready_since(&self, now: Time) -> Time {
        let Some(ready) = self.condition("Ready") else { return self.meta.created().min(now) };
        let since = match (self.readiness(), ready.last_transition_time, ready.last_heartbeat_time) {
            // The control plane wrote this time.
            (Readiness::Unreachable, changed, _) => changed,
            // The kubelet wrote both. Its clock may be wrong, so only their difference counts.
            (_, Some(changed), Some(heartbeat)) => now.checked_sub_signed(heartbeat - changed),
            _ => None,
        };
        since.unwrap_or(now).min(now)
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

    fn before_storing(&mut self, previous: Option<&Self>, now: Time) {
        self.track_durations(previous, now);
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, object};

    #[test]
    fn a_kubelets_clock_cannot_make_its_node_dead() {
        for (status, changed, heartbeat, is_dead) in [
            ("True", -900, 0, false),
            ("Unknown", -299, -900, false),
            ("Unknown", -300, -900, true),
            ("Unknown", 900, 0, false),
            ("False", -900, -900, false),
            ("False", -900, -600, true),
            ("False", 900, 1200, true),
        ] {
            let ready = json!({"type": "Ready", "status": status, "lastTransitionTime": at(changed), "lastHeartbeatTime": at(heartbeat)});
            let mut node: Node = object("n", json!({}), json!({"status": {"conditions": [ready]}}));
            node.track_durations(None, at(0));
            assert_eq!(node.is_dead(at(0)), is_dead, "{status} {changed} {heartbeat}");
            assert_eq!(node.is_dead(at(300)), status != "True", "{status} {changed} {heartbeat}");
        }
    }
}
