use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    DefaultAction, DrainSettings, Duration, DurationOrZero, LabelSelector, NodeCount, Procedure, RolloutStatus,
    RolloutStep, node_drain::choices, rollout_step::half_an_hour,
};

/// Which nodes to work on, how, and at what pace.
#[derive(Clone, Debug, PartialEq, CustomResource, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "decant.dev",
    version = "v1",
    kind = "NodeRollout",
    status = "RolloutStatus",
    category = "decant",
    derive = "PartialEq",
    doc = "A NodeRollout drains each of some nodes, works on it, proves that it is back, and returns it to service.",
    validation = kube::core::Rule::new("size(self.metadata.name) <= 63").message("the name must be at most 63 characters"),
    printcolumn(name = "Revision", type_ = "string", json_path = ".spec.revision"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Total", type_ = "integer", json_path = ".status.nodes.total"),
    printcolumn(name = "Done", type_ = "integer", json_path = ".status.nodes.done"),
    printcolumn(name = "Skipped", type_ = "integer", json_path = ".status.nodes.skipped"),
    printcolumn(name = "Active", type_ = "integer", json_path = ".status.nodes.active"),
    printcolumn(name = "Failed", type_ = "integer", json_path = ".status.nodes.failed"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Message",
        type_ = "string",
        priority = "1",
        json_path = ".status.conditions[?(@.type==\"Complete\")].message"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "type(self.maxParallel) == int ? self.maxParallel > 0 : self.maxParallel != '0%'",
    "fieldPath": ".maxParallel",
    "message": "must be at least 1; to stop a rollout, set paused",
}, {
    "rule": "has(self.reboot) || has(self.expect)",
    "message": "say how the work is proved: reboot: true, expect, or reboot: false for work that is over when it exits",
}]))]
pub struct NodeRolloutSpec {
    /// The nodes. {} is every node.
    pub node_selector: LabelSelector,
    /// A node is done once for each revision. A change clears a halt, and failed nodes get the new revision first.
    /// Once a node has had a revision, its steps, expect and reboot cannot change.
    #[serde(default = "first_revision")]
    #[schemars(length(min = 1, max = 63))]
    pub revision: String,
    /// A node that was done or skipped longer ago than this is due again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeat: Option<Duration>,
    /// CEL over `node`. A node that satisfies it before its turn is skipped, and no other is returned until it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1))]
    pub expect: Option<String>,
    /// Runs before the cordon. Exit code 100 means that there is nothing to do, and the node is skipped. It has the fields of work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prepare: Option<RolloutStep>,
    /// Runs once the node is drained. If absent, the Node is annotated decant.dev/work for someone else to do it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub work: Option<RolloutStep>,
    /// Runs once the node is back, before its release. It has the fields of work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verify: Option<RolloutStep>,
    /// True if the work is done only when the Node has a new boot ID, and false if it needs no reboot. A rollout must have
    /// this or expect.
    #[serde(default)]
    #[schemars(transform = without_default)]
    pub reboot: bool,
    /// How many nodes may be active at once: a number, or a percentage that is rounded up. It is never over 100 nodes.
    #[serde(default = "one_node")]
    pub max_parallel: NodeCount,
    /// How many nodes go one at a time before any others. If one of them fails, the rollout halts.
    #[serde(default = "one")]
    #[schemars(range(max = 1_000_000))]
    pub canaries: usize,
    /// A released node keeps its place for this long, and must stay Ready.
    #[serde(default)]
    pub soak: DurationOrZero,
    /// More failed nodes than this halt the rollout.
    #[serde(default)]
    #[schemars(range(max = 1_000_000))]
    pub max_failures: usize,
    /// How long a node may take to be back after its work, and a workload to recover from the node's drain.
    #[serde(default = "half_an_hour")]
    pub return_timeout: Duration,
    /// Whether control-plane nodes go Last, or First as for an upgrade of Kubernetes.
    #[serde(default)]
    pub control_plane: ControlPlaneOrder,
    /// While true, nothing new starts. Nodes whose work has begun finish, and the others are released.
    #[serde(default)]
    pub paused: bool,
    /// Settings passed on to each NodeDrain. Here defaultAction is Stagger unless it is set.
    #[serde(default = "staggering")]
    pub drain: DrainSettings,
}

choices! {
    /// When the control-plane nodes go.
    ControlPlaneOrder { Last, First }
}

/// The API server would fill a default in, and then nothing would show whether the user had made the choice.
fn without_default(schema: &mut schemars::Schema) {
    schema.remove("default");
}

fn first_revision() -> String {
    "1".to_owned()
}

fn one() -> usize {
    1
}

fn one_node() -> NodeCount {
    NodeCount::Nodes(1)
}

fn staggering() -> DrainSettings {
    DrainSettings { default_action: Some(DefaultAction::Stagger), ..DrainSettings::default() }
}

impl NodeRollout {
    /// The names of its active and failed nodes, which no other rollout may start on.
    pub fn taken_nodes(&self) -> impl Iterator<Item = &str> {
        let entries = self.status.iter().flat_map(|status| status.active.iter().chain(&status.failures));
        entries.map(|entry| entry.node.as_str())
    }
}

impl Procedure {
    pub fn of(spec: &NodeRolloutSpec) -> Self {
        let NodeRolloutSpec { expect, prepare, work, verify, reboot, .. } = spec.clone();
        Self { expect, prepare, work, verify, reboot }
    }
}
