use std::{borrow::Cow, collections::BTreeMap};

use chrono::NaiveTime;
use decant_core::LABEL_KEY;
use kube::CustomResource;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{Conditions, Duration, Gate, GateStatus, LabelSelector};

/// Which nodes it governs, and how. Every field but protectLocalVolumes is off unless set.
#[derive(Clone, Debug, Default, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "decant.dev",
    version = "v1",
    kind = "DrainPolicy",
    plural = "drainpolicies",
    status = "DrainPolicyStatus",
    category = "decant",
    derive = "PartialEq",
    doc = "A DrainPolicy sets the pace of drains. A node's drain starts when every policy that selects the node agrees.",
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Unavailable", type_ = "integer", json_path = ".status.unavailable"),
    printcolumn(name = "Queued", type_ = "integer", json_path = ".status.queued"),
    printcolumn(name = "Paused", type_ = "boolean", json_path = ".spec.paused"),
    printcolumn(name = "Valid", type_ = "string", json_path = ".status.conditions[?(@.type==\"Valid\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct DrainPolicySpec {
    /// The nodes that it governs. If absent, every node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_selector: Option<LabelSelector>,
    /// How many of them may be held, cordoned or not Ready at once: a number, or a percentage that is rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<NodeCount>,
    /// How many of them must remain Ready and uncordoned: a number, or a percentage that is rounded up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_available: Option<NodeCount>,
    /// A node label. Nodes are held under one of its values at a time, and one value's queued nodes go before the next's.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 317), pattern(LABEL_KEY))]
    pub topology_key: Option<String>,
    /// While true, no drain starts. Those under way go on.
    #[serde(default)]
    pub paused: bool,
    /// If any are listed, drains start only inside one. Those under way go on past its end.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32))]
    pub windows: Vec<Window>,
    /// Drains start only while all of these are open. A node that has not been Ready for 5 minutes skips them, unless most
    /// of the policy's nodes are not Ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub gates: Vec<Gate>,
    /// A node waits while it is proven that its pods, with those of the held nodes, would not fit elsewhere.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub require_fit: bool,
    /// By default, a removal waits while the node has bound volumes that would be lost with it, until
    /// decant.dev/allow-data-loss is set. False opts the selected nodes out of that. True wins over another policy's
    /// false, and also protects the dead hosts of Cluster API and OpenShift.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub protect_local_volumes: Option<bool>,
    /// The time between taking the node out of load balancers and the first eviction, for connections to drain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_delay: Option<Duration>,
    /// What becomes of pods. The first rule that matches wins, with policies taken in order of name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 64))]
    pub rules: Vec<PodRule>,
}

/// A number of nodes, or a percentage of those that a policy selects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "serde_json::Value", into = "serde_json::Value")]
pub enum NodeCount {
    Nodes(usize),
    Percent(usize),
}

impl NodeCount {
    /// Rounded up.
    pub fn of(self, nodes: usize) -> usize {
        match self {
            Self::Nodes(count) => count,
            Self::Percent(percent) => nodes.saturating_mul(percent).div_ceil(100),
        }
    }
}

impl std::fmt::Display for NodeCount {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Nodes(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl TryFrom<serde_json::Value> for NodeCount {
    type Error = String;

    fn try_from(value: serde_json::Value) -> Result<Self, String> {
        let nodes = value.as_u64().and_then(|count| count.try_into().ok()).map(Self::Nodes);
        let percent =
            value.as_str().and_then(|text| text.strip_suffix('%')?.parse().ok()).filter(|percent| *percent <= 100);
        nodes
            .or(percent.map(Self::Percent))
            .ok_or_else(|| format!("{value} is neither a number of nodes nor a percentage"))
    }
}

impl From<NodeCount> for serde_json::Value {
    fn from(count: NodeCount) -> Self {
        match count {
            NodeCount::Nodes(count) => count.into(),
            NodeCount::Percent(_) => count.to_string().into(),
        }
    }
}

impl JsonSchema for NodeCount {
    fn schema_name() -> Cow<'static, str> {
        "NodeCount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "x-kubernetes-validations": [{
                "rule": "type(self) == int ? self >= 0 && self <= 1000000 : self.matches('^(100|[1-9]?[0-9])%$')",
                "message": "must be a number of nodes such as 2, or a percentage from 0% to 100%",
            }],
        })
    }
}

/// A time of the week in which drains may start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "duration(self.duration) <= duration('168h')", "fieldPath": ".duration", "message": "must be at most 168h"},
]))]
pub struct Window {
    /// The days on which it opens. If absent, every day.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 7), extend("x-kubernetes-list-type" = "set"))]
    pub days: Vec<Day>,
    /// The local time at which it opens, as HH:MM.
    #[serde(with = "hours_and_minutes")]
    #[schemars(with = "String", pattern(r"^([01][0-9]|2[0-3]):[0-5][0-9]$"))]
    pub start: NaiveTime,
    /// How long it stays open, in elapsed time.
    pub duration: Duration,
    /// An IANA time zone, such as Europe/Berlin.
    #[serde(default = "utc")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: String,
}

fn utc() -> String {
    "UTC".to_owned()
}

mod hours_and_minutes {
    use chrono::NaiveTime;
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    #[expect(clippy::trivially_copy_pass_by_ref, reason = "serde passes a reference")]
    pub fn serialize<S: Serializer>(time: &NaiveTime, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&time.format("%H:%M"))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<NaiveTime, D::Error> {
        let text = String::deserialize(deserializer)?;
        NaiveTime::parse_from_str(&text, "%H:%M")
            .map_err(|_| D::Error::custom(format!("{text:?} is not a time written as HH:MM")))
    }
}

/// A day of the week.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Day {
    Mon,
    Tue,
    Wed,
    Thu,
    Fri,
    Sat,
    Sun,
}

/// What becomes of some pods.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "self.action != 'Skip' || !has(self.order)", "fieldPath": ".order", "message": "has no meaning with Skip"},
]))]
pub struct PodRule {
    /// The pods, by their labels. If absent, every pod.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub selector: Option<LabelSelector>,
    /// The pods' namespaces, by their labels. If absent, every namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// Annotations that the pods must all have, with these values.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend("maxProperties" = 32))]
    pub annotations: BTreeMap<String, String>,
    /// The kinds that the pods' controllers may be, such as Job or Deployment. If absent, any or none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(min = 1, max = 32), inner(length(min = 1, max = 63)))]
    pub owner_kinds: Vec<String>,
    /// Evict them, Skip them, WaitCompleted for them to finish, Surge them, or Stagger them.
    pub action: RuleAction,
    /// Their wave. Waves go in ascending order. By default 0, or 1000 for system-critical pods.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub order: Option<i32>,
}

/// What a rule does with its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RuleAction {
    Evict,
    Skip,
    WaitCompleted,
    Surge,
    Stagger,
}

/// How the policy's nodes stand.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct DrainPolicyStatus {
    /// How many nodes it selects.
    pub nodes: usize,
    /// How many of them are held, cordoned or not Ready.
    pub unavailable: usize,
    /// How many of them wait for their turn.
    pub queued: usize,
    /// The value of topologyKey whose queued nodes go first. Empty for the nodes that lack the label.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    /// How each gate stands.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gates: Vec<GateStatus>,
    /// Valid. While that is false, no drain that the policy might govern starts.
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
}
