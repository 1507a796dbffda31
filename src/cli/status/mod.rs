//! `decant status`: each deletion and drain, and what it waits for.

mod remarks;
mod text;

use std::sync::Arc;

use serde::Serialize;

use super::{
    Connection,
    attendance::{self, Attendance},
    failure::{Failure, Outcome},
    flags,
    output::{self, Format},
    surge_rights::SurgeRights,
    targets,
};
use crate::{
    api::{self, Blocker, ConditionType, DeletionStage, DrainPhase, Machine, MachinePhase, NodeDrain, PodCounts, Time},
    cluster::{Caches, Custom},
    machine::hooks,
    request,
};

#[derive(clap::Args)]
pub struct Status {
    /// Only this node, Machine or NodeDrain
    name: Option<String>,
    /// Print for programs
    #[arg(long, short, ignore_case = true, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    /// Null if the leader's Lease cannot be read.
    controller_running: Option<bool>,
    machines: Vec<MachineView>,
    drains: Vec<DrainView>,
    unreadable: Vec<Unreadable>,
    /// Whatever else a person should know, in no fixed form.
    remarks: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct MachineView {
    name: String,
    node: Option<String>,
    phase: Option<MachinePhase>,
    stage: Option<DeletionStage>,
    reason: Option<String>,
    message: Option<String>,
    since: Option<Time>,
    hooks: Vec<String>,
    #[serde(skip)]
    object: Arc<Machine>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct DrainView {
    name: String,
    node: String,
    requested_by: String,
    /// Its `spec.reason`.
    requested_for: Option<String>,
    phase: Option<DrainPhase>,
    releasing: bool,
    drained: bool,
    reason: Option<String>,
    message: Option<String>,
    /// From 1, among all queued drains.
    queue_position: Option<usize>,
    pods: Option<PodCounts>,
    blockers: Vec<Blocker>,
    created_at: Time,
    #[serde(skip)]
    object: Arc<NodeDrain>,
}

#[derive(Serialize)]
struct Unreadable {
    kind: &'static str,
    name: String,
    cause: String,
}

impl Report {
    fn is_empty(&self) -> bool {
        self.machines.is_empty() && self.drains.is_empty() && self.unreadable.is_empty()
    }
}

impl MachineView {
    fn new(machine: &Arc<Machine>) -> Self {
        let status = machine.status.clone().unwrap_or_default();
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
    fn new(drain: &Arc<NodeDrain>, queue_position: Option<usize>) -> Self {
        let status = drain.status.clone().unwrap_or_default();
        Self {
            name: drain.name().to_owned(),
            node: drain.spec.node_name.clone(),
            requested_by: request::made_by(drain),
            requested_for: drain.spec.reason.clone(),
            phase: status.phase,
            releasing: drain.is_deleting(),
            drained: drain.is_finished(),
            reason: drain.drained().map(|drained| drained.reason.clone()),
            message: drain.drained().map(|drained| drained.message.clone()),
            queue_position,
            pods: status.pods,
            blockers: status.blockers,
            created_at: drain.created(),
            object: drain.clone(),
        }
    }
}

impl Status {
    pub async fn run(self, connection: &Connection) -> Outcome {
        let caches = connection.caches()?;
        let mut report = gather(&caches).await?;
        if let Some(name) = &self.name {
            let kinds = ["node", "machine.decant.dev", "nodedrain.decant.dev"];
            let name = targets::plain_names(std::slice::from_ref(name), &kinds).concat();
            report.machines.retain(|machine| machine.name == name || machine.node.as_ref() == Some(&name));
            let nodes: Vec<_> =
                report.machines.iter().filter_map(|machine| machine.node.as_ref()).chain([&name]).collect();
            report.drains.retain(|drain| drain.name == name || nodes.contains(&&drain.node));
            report.unreadable.retain(|object| object.name == name);
            if report.is_empty() && (!flags::is_object_name(&name) || caches.nodes.refresh(&name).await?.is_none()) {
                return Err(Failure::BadInput(format!(
                    "there is no node, Machine or NodeDrain {:?}; a decommissioned host leaves none behind",
                    crate::text::shorten(&name, 260)
                )));
            }
        }
        report.remarks = remarks::gather(&caches, &report).await;
        if self.name.is_none() {
            report
                .machines
                .retain(|machine| matches!(machine.phase, Some(MachinePhase::Deleting | MachinePhase::Failed)));
        }
        if report.controller_running == Some(false) {
            output::note(&format!("warning: {}, so this may be out of date", attendance::absence(&caches)));
        }
        match self.output {
            Some(format) => format.print(&report),
            None => output::print(&report.render(&SurgeRights::check(&caches).await, api::now())),
        }
    }
}

async fn gather(caches: &Caches) -> Outcome<Report> {
    let (machines, mut drains) = tokio::try_join!(caches.machines.relist(), caches.drains.relist())?;
    // Only for remarks, so a viewer without the right still gets the rest.
    let _ = caches.policies.relist().await;
    // Those under way first, then the queue in the order in which admission considers it.
    drains.sort_by_key(|drain| (drain.is_queued(), drain.created()));
    let mut positions = 1..;
    let unreadable = |kind, object: &crate::cluster::Undecodable| Unreadable {
        kind,
        name: object.name.clone(),
        cause: object.cause.clone(),
    };
    Ok(Report {
        controller_running: match Attendance::check(caches).await {
            Attendance::Unknown => None,
            known => Some(known == Attendance::Running),
        },
        machines: machines.iter().map(MachineView::new).collect(),
        drains: drains
            .iter()
            .map(|drain| DrainView::new(drain, drain.is_queued().then(|| positions.next()).flatten()))
            .collect(),
        unreadable: caches.undecodable().iter().map(|(kind, object)| unreadable(kind, object)).collect(),
        remarks: Vec::new(),
    })
}
