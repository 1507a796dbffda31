//! Turns the objects into the rows of `decant status --watch`. This file does no I/O.
//!
//! Several objects can describe one node, such as a rollout and its NodeDrain. The node gets one row, from the object
//! that has the most pressing thing to say.

use std::{
    collections::{BTreeMap, btree_map},
    sync::Arc,
};

use decant_api::{
    AssistedDrain, Blocker, ConditionType, DeletionStage, DrainPolicy, NodeRollout, PodCounts, Reason, RepairCounts,
    RepairPolicy, RepairStage, RolloutNode, RolloutPhase, RolloutStage, Target, Time, WaitingNode,
};
use decant_core::{Cached, Custom, text};
use decant_rules::model::{ForeignMachine, Node};

use super::board::{Entry, EntryKind, State};
use crate::{
    cli::{
        repair, rollout,
        status::report::{DrainView, MachineView, StatusReport},
    },
    concerns,
};

#[derive(Default)]
struct Entries(BTreeMap<(EntryKind, String), Entry>);

pub fn of(
    report: &StatusReport,
    nodes: &[Arc<Node>],
    foreign: &[Arc<ForeignMachine>],
    policies: &[Arc<DrainPolicy>],
    now: Time,
) -> Vec<Entry> {
    let mut entries = Entries::default();
    // Of two entries in the same state, the first is kept. The drain itself knows best what it is waiting for.
    report.drains.iter().for_each(|drain| entries.add(of_drain(drain, now)));
    report.assisted_drains.iter().for_each(|drain| entries.add(of_assisted_drain(&drain.object)));
    report.machines.iter().for_each(|machine| entries.add_machine(machine, now));
    report.repair_policies.iter().for_each(|policy| entries.add_repairs(&policy.object));
    report.rollouts.iter().for_each(|rollout| entries.add_rollout(&rollout.object));
    foreign.iter().filter_map(|machine| of_foreign_machine(machine)).for_each(|entry| entries.add(entry));
    for concern in policies.iter().filter_map(|policy| concerns::of_drain_policy(policy)) {
        entries.add(Entry::new(
            EntryKind::DrainPolicy,
            &concern.subject.name,
            State::NeedsPerson,
            Reason::Invalid,
            &concern.cause,
        ));
    }
    for object in &report.unreadable {
        entries.add(Entry::new(
            EntryKind::Unreadable,
            &object.name,
            State::NeedsPerson,
            &object.kind,
            &format!("it cannot be read: {}", object.cause),
        ));
    }
    for entry in nodes.iter().filter_map(|node| of_idle_node(node)) {
        entries.0.entry(entry.key()).or_insert(entry);
    }
    let mut entries: Vec<_> = entries.0.into_values().collect();
    entries.sort_by_key(|entry| (entry.section(), entry.state, entry.queue_position.unwrap_or(usize::MAX)));
    entries
}

/// Whether `entry` concerns the node or the object of this `name`, to which `report` has been narrowed.
pub fn is_about(entry: &Entry, name: &str, report: &StatusReport) -> bool {
    let is_in_the_report = match entry.kind {
        EntryKind::NodeRollout => report.rollouts.iter().any(|rollout| rollout.name == entry.name),
        EntryKind::RepairPolicy => report.repair_policies.iter().any(|policy| policy.name == entry.name),
        _ => {
            report.drains.iter().any(|drain| drain.node == entry.name)
                || report.machines.iter().any(|machine| machine.node.as_ref() == Some(&entry.name))
                || report.rollouts.iter().any(|rollout| rollout.name == name && rollout.has_node(&entry.name))
                || report
                    .repair_policies
                    .iter()
                    .any(|policy| policy.name == name && repair::render::has_node(&policy.object, &entry.name))
        }
    };
    is_in_the_report || entry.name.rsplit('/').next() == Some(name)
}

impl Entries {
    fn add(&mut self, entry: Entry) {
        match self.0.entry(entry.key()) {
            btree_map::Entry::Vacant(place) => _ = place.insert(entry),
            btree_map::Entry::Occupied(mut known) if entry.state < known.get().state => {
                let pods = entry.pods.or(known.get().pods);
                known.insert(Entry { pods, ..entry });
            }
            btree_map::Entry::Occupied(_) => {}
        }
    }

    /// Adds the entry of a node whose requester is waiting for its drain, unless that drain has an entry of its own.
    fn add_awaiting_its_drain(&mut self, entry: Entry) {
        if self.0.get(&entry.key()).is_none_or(|drain| drain.state == State::OutOfService) {
            self.add(entry);
        }
    }

    fn add_waiting(&mut self, waiting: &[WaitingNode], requester: &str) {
        for WaitingNode { node, message } in waiting {
            self.add(Entry {
                requested_by: Some(requester.to_owned()),
                ..Entry::new(EntryKind::Node, node, State::Queued, "Waiting", message)
            });
        }
    }

    fn add_machine(&mut self, machine: &MachineView, now: Time) {
        let (kind, name) =
            machine.node.as_ref().map_or((EntryKind::Machine, &machine.name), |node| (EntryKind::Node, node));
        let state = match machine.stage {
            _ if concerns::of_machine(&machine.object, now).is_some() => State::NeedsPerson,
            _ if !machine.object.is_deleting() => State::NotReady,
            None | Some(DeletionStage::FindingNode | DeletionStage::PreDrainHooks) => State::Queued,
            Some(DeletionStage::Draining) => State::Draining,
            Some(_) => State::Working,
        };
        let stage = machine.stage.map(|stage| stage.to_string()).or(machine.phase.map(|phase| phase.to_string()));
        let entry = Entry {
            requested_by: Some(format!("Machine {}", machine.name)),
            since: machine.since,
            ..Entry::new(kind, name, state, stage.unwrap_or_default(), machine.message.as_deref().unwrap_or_default())
        };
        if state == State::Draining { self.add_awaiting_its_drain(entry) } else { self.add(entry) }
    }

    fn add_rollout(&mut self, rollout: &NodeRollout) {
        let (requester, status) =
            (format!("NodeRollout {}", rollout.name()), rollout.status.clone().unwrap_or_default());
        // A repair reports its own step, which runs as a rollout.
        if rollout.repair_policy().is_some() {
            return;
        }
        let state = match status.phase {
            _ if concerns::of_rollout(rollout).is_some() => State::NeedsPerson,
            Some(RolloutPhase::Complete) => State::Done,
            Some(RolloutPhase::Progressing) => State::Working,
            _ => State::Queued,
        };
        // A rollout that cannot go on still has the phase Progressing, so its reason is shown instead.
        let is_stalled = state == State::NeedsPerson && status.phase == Some(RolloutPhase::Progressing);
        let reason =
            status.conditions.reason(ConditionType::Complete).filter(|_| is_stalled).map(|own| own.to_string());
        let phase = reason.or(status.phase.map(|phase| phase.to_string())).unwrap_or("New".to_owned());
        let entry =
            Entry::new(EntryKind::NodeRollout, rollout.name(), state, phase, &rollout::render::progress(rollout));
        self.add(Entry {
            nodes: Some(status.nodes),
            since: status.revisions.last().map(|revision| revision.since),
            ..entry
        });
        let of_node = |node: &RolloutNode, state, stage: &str| Entry {
            requested_by: Some(requester.clone()),
            since: Some(node.since),
            ..Entry::new(EntryKind::Node, &node.node, state, stage, &node.message)
        };
        for node in &status.active {
            match node.stage {
                RolloutStage::Draining => {
                    self.add_awaiting_its_drain(of_node(node, State::Draining, node.stage.into()));
                }
                stage if node.is_work_in_doubt() => self.add(of_node(node, State::NeedsPerson, stage.into())),
                stage => self.add(of_node(node, State::Working, stage.into())),
            }
        }
        for node in &status.failures {
            self.add(if node.retry {
                of_node(node, State::Queued, "Retry")
            } else {
                of_node(node, State::NeedsPerson, "Failed")
            });
        }
        self.add_waiting(&status.waiting, &requester);
    }

    fn add_repairs(&mut self, policy: &RepairPolicy) {
        let (requester, status) =
            (format!("RepairPolicy {}", policy.name()), policy.status.clone().unwrap_or_default());
        let RepairCounts { selected, unhealthy, active, failed } = status.nodes;
        let counts = format!(
            "of {}, {unhealthy} unhealthy, {active} under repair and {failed} left for a person",
            text::count(selected, "node")
        );
        let stopped =
            concerns::of_repair_policy(policy).into_iter().find(|concern| concern.subject.kind == "RepairPolicy");
        let (state, stage, message) = match &stopped {
            Some(concern) if status.conditions.is_true(ConditionType::Valid) => {
                (State::NeedsPerson, "Halted", &concern.cause)
            }
            Some(concern) => (State::NeedsPerson, "Invalid", &concern.cause),
            None if policy.spec.dry_run => (State::InService, "DryRun", &counts),
            None if active > 0 => (State::Working, "Repairing", &counts),
            None => (State::InService, "Watching", &counts),
        };
        self.add(Entry::new(EntryKind::RepairPolicy, policy.name(), state, stage, message));
        for repair in status.repairs.iter().filter(|repair| repair.stage.holds_the_node()) {
            let entry = |state| Entry {
                requested_by: Some(requester.clone()),
                since: Some(repair.since),
                ..Entry::new(
                    EntryKind::Node,
                    &repair.node,
                    state,
                    repair.stage,
                    &format!("{} ({})", repair.message, repair.cause),
                )
            };
            match repair.stage {
                RepairStage::Draining => self.add_awaiting_its_drain(entry(State::Draining)),
                RepairStage::Failed => self.add(entry(State::NeedsPerson)),
                _ => self.add(entry(State::Working)),
            }
        }
        self.add_waiting(&status.waiting, &requester);
    }
}

/// Describes the first of the blockers, which are sorted with those that need a person first.
fn top_blocker(blockers: &[Blocker]) -> Option<String> {
    let (Blocker { pod, reason, message, .. }, others) = blockers.split_first()?;
    let more = if others.is_empty() { String::new() } else { format!(" (+{})", others.len()) };
    Some(format!("{reason} {pod}{more}: {message}"))
}

fn of_drain(view: &DrainView, now: Time) -> Entry {
    let drain = &view.object;
    let is_idle = view.drained || (drain.spec.target == Target::Cordoned && drain.is_cordoned());
    let state = match concerns::of_drain(drain, now) {
        Some(_) => State::NeedsPerson,
        None if view.releasing || (is_idle && drain.is_admitted()) => State::OutOfService,
        None if drain.is_admitted() => State::Draining,
        None => State::Queued,
    };
    let stage = if view.releasing { "Releasing" } else { view.reason.as_deref().unwrap_or("Requested") };
    let purpose =
        view.requested_for.as_ref().filter(|_| state == State::OutOfService).map(|reason| format!("for: {reason}"));
    let message = top_blocker(&view.blockers).or(purpose).or(view.message.clone()).unwrap_or_default();
    Entry {
        requested_by: Some(view.requested_by.clone()),
        pods: view.pods,
        since: Some(view.created_at),
        queue_position: view.queue_position,
        ..Entry::new(EntryKind::Node, &view.node, state, stage, &message)
    }
}

fn of_assisted_drain(drain: &AssistedDrain) -> Entry {
    let (spec, count) = (&drain.spec, |pods: usize| i32::try_from(pods).unwrap_or(i32::MAX));
    let state = if concerns::of_assisted_drain(drain).is_some() { State::NeedsPerson } else { State::Draining };
    let message = top_blocker(&spec.blockers).unwrap_or_else(|| "another tool is evicting its pods".to_owned());
    Entry {
        requested_by: Some(text::list(&spec.users, 2)),
        pods: Some(PodCounts {
            total: count(spec.recorded_pods.len() + spec.requests.len()),
            remaining: count(spec.requests.len()),
        }),
        since: Some(spec.started_at),
        ..Entry::new(EntryKind::Node, drain.name(), state, "Assisted", &message)
    }
}

/// Returns the entry of a deleted Machine of Cluster API or OpenShift, from what the controller last wrote on it.
fn of_foreign_machine(machine: &ForeignMachine) -> Option<Entry> {
    let (reason, message) = machine.drain_status().filter(|_| machine.meta.is_deleting() && machine.has_hook())?;
    let state = match reason.parse() {
        Ok(
            Reason::Blocked
            | Reason::TimedOut
            | Reason::ClusterUnavailable
            | Reason::InvalidKubeconfig
            | Reason::InvalidRules
            | Reason::NoEngine,
        ) => State::NeedsPerson,
        _ if machine.is_queued() => State::Queued,
        _ => State::Draining,
    };
    Some(Entry {
        requested_by: Some(machine.system().to_string()),
        since: machine.meta.deletion_timestamp,
        ..Entry::new(EntryKind::Machine, &machine.object_ref().to_string(), state, reason, &message)
    })
}

/// Returns the entry of a node that is not in service, although nothing of decant's is under way on it.
fn of_idle_node(node: &Node) -> Option<Entry> {
    let (state, message) = match (node.is_ready(), node.is_cordoned()) {
        (false, _) => (State::NotReady, "the node is not Ready"),
        (true, true) => (State::Cordoned, "the node is cordoned, and has no NodeDrain"),
        (true, false) => return None,
    };
    Some(Entry::new(EntryKind::Node, node.name(), state, state, message))
}
