//! The data that `decant status` shows. These types are serialized as the command's JSON and YAML output, so scripts
//! may rely on their field names.

use std::sync::Arc;

use decant_api::{
    Blocker, ConditionType, DeletionStage, DrainPhase, Machine, MachinePhase, NodeDrain, NodeRollout, PodCounts,
    RepairPolicy, RepairPolicyStatus, RolloutCounts, RolloutPhase, Time,
};
use decant_core::{Custom, Undecodable};
use decant_rules::model::user_of;
use serde::Serialize;

use super::{assisted::AssistedDrainView, foreign::ForeignMachineView};
use crate::{
    cli::repair,
    controllers::{machine::hooks, requesters},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    /// Whether a controller is running. This is null if the leader's Lease cannot be read.
    pub controller_running: Option<bool>,
    pub machines: Vec<MachineView>,
    pub drains: Vec<DrainView>,
    /// The drains that other tools are making.
    pub assisted_drains: Vec<AssistedDrainView>,
    pub rollouts: Vec<RolloutView>,
    /// The RepairPolicies that have a repair under way, leave an unhealthy node alone, or can start nothing.
    pub repair_policies: Vec<RepairPolicyView>,
    /// The Cluster API and OpenShift Machines that are being deleted.
    pub foreign_machines: Vec<ForeignMachineView>,
    pub unreadable: Vec<Unreadable>,
    /// Anything else that a person should know, as free text with no fixed form.
    pub remarks: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MachineView {
    pub name: String,
    pub node: Option<String>,
    pub phase: Option<MachinePhase>,
    pub stage: Option<DeletionStage>,
    pub reason: Option<String>,
    pub message: Option<String>,
    pub since: Option<Time>,
    pub hooks: Vec<String>,
    #[serde(skip)]
    pub object: Arc<Machine>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainView {
    pub name: String,
    pub node: String,
    pub requested_by: String,
    /// The self-declared user who requested the drain, or else the NodeDrain's field manager.
    pub user: Option<String>,
    /// The NodeDrain's `spec.reason`.
    pub requested_for: Option<String>,
    pub phase: Option<DrainPhase>,
    /// Whether the NodeDrain is being deleted, which returns its node to service.
    pub releasing: bool,
    /// Whether the drain has finished, is not being released, and has neither lost its cordon nor gained pods since.
    /// Unlike the condition `Drained`, this field can turn false again.
    pub drained: bool,
    pub reason: Option<String>,
    pub message: Option<String>,
    /// The drain's position among all queued drains, counted from 1.
    pub queue_position: Option<usize>,
    pub pods: Option<PodCounts>,
    pub blockers: Vec<Blocker>,
    pub created_at: Time,
    #[serde(skip)]
    pub object: Arc<NodeDrain>,
}

/// An object that this version of decant cannot decode.
#[derive(Serialize)]
pub struct Unreadable {
    pub kind: String,
    pub name: String,
    pub cause: String,
}

impl Unreadable {
    pub fn all(objects: Vec<(String, Arc<Undecodable>)>) -> Vec<Self> {
        objects
            .into_iter()
            .map(|(kind, object)| Self { kind, name: object.name.clone(), cause: object.cause.clone() })
            .collect()
    }
}

impl StatusReport {
    /// Keeps only what concerns the node or the object of this `name`.
    pub fn narrow_to(&mut self, name: &str) {
        self.machines.retain(|machine| machine.name == name || machine.node.as_deref() == Some(name));
        self.foreign_machines.retain(|machine| {
            [Some(machine.name.as_str()), machine.node.as_deref(), machine.cluster.as_deref()].contains(&Some(name))
        });
        // A Cluster API Machine's node is in its workload cluster, so only the nodes of OpenShift's Machines can have
        // NodeDrains here.
        let local =
            self.foreign_machines.iter().filter(|machine| machine.cluster.is_none()).map(|machine| &machine.node);
        let nodes: Vec<_> = self
            .machines
            .iter()
            .map(|machine| &machine.node)
            .chain(local)
            .flatten()
            .map(String::as_str)
            .chain([name])
            .collect();
        self.drains.retain(|drain| drain.name == name || nodes.contains(&drain.node.as_str()));
        self.assisted_drains.retain(|drain| nodes.contains(&drain.node.as_str()));
        self.rollouts.retain(|rollout| rollout.name == name || rollout.has_node(name));
        self.repair_policies.retain(|view| view.name == name || repair::render::has_node(&view.object, name));
        self.unreadable.retain(|object| object.name == name);
    }

    pub fn is_empty(&self) -> bool {
        self.machines.is_empty()
            && self.drains.is_empty()
            && self.assisted_drains.is_empty()
            && self.rollouts.is_empty()
            && self.repair_policies.is_empty()
            && self.foreign_machines.is_empty()
            && self.unreadable.is_empty()
    }
}

impl MachineView {
    pub fn new(machine: &Arc<Machine>) -> Self {
        let status = machine.status.clone().unwrap_or_default();
        // The reason, the message and the time all come from the one condition that best explains the Machine's state.
        let telling = if machine.is_deleting() {
            status.deletion_condition()
        } else {
            status.conditions.first_unmet(&[ConditionType::NodeLinked, ConditionType::Preserved])
        };
        Self {
            name: machine.name().to_owned(),
            node: machine.node_ref().map(|node| node.name.clone()).or(machine.spec.node_name.clone()),
            phase: machine.is_deleting().then_some(MachinePhase::Deleting).or(status.phase),
            stage: status.deletion_stage,
            reason: telling.map(|condition| condition.reason.clone()),
            message: telling.map(|condition| condition.message.clone()),
            since: telling.map(|condition| condition.last_transition_time),
            hooks: hooks::names(machine),
            object: machine.clone(),
        }
    }
}

impl DrainView {
    pub fn new(drain: &Arc<NodeDrain>, queue_position: Option<usize>) -> Self {
        let status = drain.status.clone().unwrap_or_default();
        Self {
            name: drain.name().to_owned(),
            node: drain.spec.node_name.clone(),
            requested_by: requesters::describe(drain),
            user: user_of(&**drain),
            requested_for: drain.spec.reason.clone(),
            phase: status.phase,
            releasing: drain.is_deleting(),
            drained: drain.is_finished() && drain.setback().is_none() && !drain.is_deleting(),
            reason: drain
                .setback()
                .map(|reason| reason.to_string())
                .or(drain.drained().map(|drained| drained.reason.clone())),
            message: drain.drained().map(|drained| drained.message.clone()),
            queue_position,
            pods: status.pods,
            blockers: status.blockers,
            created_at: drain.created(),
            object: drain.clone(),
        }
    }
}

#[derive(Serialize)]
pub struct RolloutView {
    pub name: String,
    pub revision: String,
    pub phase: Option<RolloutPhase>,
    pub nodes: RolloutCounts,
    #[serde(skip)]
    pub object: Arc<NodeRollout>,
}

impl RolloutView {
    pub fn new(object: Arc<NodeRollout>) -> Self {
        let (phase, nodes) = object.status.as_ref().map(|status| (status.phase, status.nodes)).unwrap_or_default();
        Self { name: object.name().to_owned(), revision: object.spec.revision.clone(), phase, nodes, object }
    }

    /// Whether the rollout's status lists `node` as in progress, failed, not Ready after its work, or left cordoned.
    pub fn has_node(&self, node: &str) -> bool {
        self.object.status.as_ref().is_some_and(|status| {
            let entries = status.active.iter().chain(&status.failures).map(|entry| &entry.node);
            let unready = status.unready.iter().map(|unready| &unready.node);
            entries.chain(unready).chain(&status.kept_cordons).any(|name| name == node)
        })
    }
}

#[derive(Serialize)]
pub struct RepairPolicyView {
    pub name: String,
    #[serde(flatten)]
    pub status: RepairPolicyStatus,
    #[serde(skip)]
    pub object: Arc<RepairPolicy>,
}

impl RepairPolicyView {
    pub fn new(object: Arc<RepairPolicy>) -> Self {
        Self { name: object.name().to_owned(), status: object.status.clone().unwrap_or_default(), object }
    }
}
