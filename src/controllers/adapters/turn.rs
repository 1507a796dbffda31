//! What a Machine asks of decant, going only by the cluster that has the Machine. No I/O.

use std::sync::Arc;

use decant_api::{Reason, names};
use decant_core::{Metadata, text};
use decant_rules::{
    model::{Authority, ForeignMachine, WorkloadCluster},
    policy::Wait,
};

use super::deletion_order::DeletionOrder;

pub const EXCLUDED: &str = "an annotation excludes the node from draining";

pub struct Surroundings {
    pub cluster: Option<Arc<WorkloadCluster>>,
    pub namespace: Option<Arc<Metadata>>,
    pub deletion_order: DeletionOrder,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Neither it nor its NodeDrain is touched.
    OtherShard,
    /// It lives, and is to have the hook.
    Hook,
    /// It is to have no hook, for this cause.
    Unhook(String),
    /// It is being deleted, and is not to be drained. Its hook comes off unless its local volumes are protected.
    Excluded,
    /// Its hook stays as it is, and nothing is evicted.
    Wait(Wait),
    /// Its KubeadmControlPlane finishes an older Machine first, so it must not take or keep the control-plane lock.
    AfterOlderMachine(Wait),
    Drain,
    /// It is being deleted, and has no hook. With the result, if decant has recorded one.
    Passed(Option<Reason>),
}

impl Surroundings {
    /// The nearest label's value.
    pub fn shard_for<'a>(&'a self, machine: &'a ForeignMachine) -> Option<&'a str> {
        let around = [self.cluster.as_ref().map(|own| &own.meta), self.namespace.as_ref().map(|own| &own.meta)];
        let label =
            [Some(&machine.meta)].into_iter().chain(around).flatten().find_map(|meta| meta.labels.get(names::SERVE));
        label.filter(|shard| *shard != names::NO_SHARD)
    }

    /// Whether `shard` serves the Machine, or has something of its own to finish there.
    pub fn concerns(&self, machine: &ForeignMachine, shard: &str) -> bool {
        let has_marks = machine.needs_unhooking()
            || machine.drain_result().is_some()
            || machine.meta.annotations.has(names::DRAIN_SINCE);
        self.shard_for(machine) == Some(shard) || (has_marks && self.turn(machine, shard) != Turn::OtherShard)
    }

    pub fn turn(&self, machine: &ForeignMachine, shard: &str) -> Turn {
        let (annotations, system, wanted) = (&machine.meta.annotations, machine.system(), self.shard_for(machine));
        // Any shard takes the hook off a Machine that none serves, since the one that put it there may be gone.
        if wanted.is_some_and(|wanted| wanted != shard) && machine.shard() != shard {
            return Turn::OtherShard;
        }
        if machine.meta.is_deleting() && !machine.has_hook() {
            return Turn::Passed(machine.drain_result());
        }
        if let Some(wait) = self.why_held(machine) {
            return Turn::Wait(wait);
        }
        // On a Machine that lives, decant's own exclusion was copied from a deleted one, as by a restore.
        let exclusion = annotations.get(system.exclude_annotation());
        let is_excluded =
            exclusion.is_some_and(|value| value != names::EXCLUDED_BY_DECANT || machine.meta.is_deleting());
        let others = machine.other_hooks();
        let is_served = wanted == Some(shard) && !annotations.has(names::FORGOTTEN);
        if is_excluded && is_served && machine.awaits_hooks() && machine.node_name().is_some() {
            Turn::Excluded
        } else if is_excluded {
            Turn::Unhook(EXCLUDED.to_owned())
        } else if !is_served {
            Turn::Unhook(format!("decant no longer serves this Machine, so {system} drains it"))
        } else if !machine.meta.is_deleting() {
            Turn::Hook
        } else if !machine.awaits_hooks() {
            Turn::Wait(Wait::new(Reason::NotRequested, format!("{system} is not waiting for pre-drain hooks")))
        } else if machine.node_name().is_none() {
            Turn::Unhook("the Machine has no node to drain".to_owned())
        } else if machine.has_left_etcd() {
            Turn::Unhook("its etcd member has gone, so its pods cannot be evicted".to_owned())
        } else if let Some(wait) = self.deletion_order.why_not_next(machine) {
            Turn::AfterOlderMachine(wait)
        } else if !others.is_empty() {
            Turn::Wait(Wait::new(
                Reason::HookPresent,
                format!("decant drains after the other hooks: {}", text::list(others, 5)),
            ))
        } else {
            Turn::Drain
        }
    }

    /// Why the Machine is to be left exactly as it is.
    fn why_held(&self, machine: &ForeignMachine) -> Option<Wait> {
        let annotations = &machine.meta.annotations;
        let (paused, not_requested) =
            (|why: &str| Some(Wait::new(Reason::Paused, why)), |why: &str| Some(Wait::new(Reason::NotRequested, why)));
        if annotations.has(names::DELETE_FOR_MOVE) {
            return not_requested("clusterctl is moving the Machine");
        }
        if let Some(key) = names::PAUSED.iter().find(|key| annotations.has(key)) {
            return paused(&format!("the Machine has the annotation {key}; remove it to go on"));
        }
        match (machine.status.authority, machine.cluster(), &self.cluster) {
            (Authority::ClusterAPI, ..) => not_requested("Cluster API manages this Machine"),
            (Authority::Migrating, ..) => paused("the Machine is migrating from one API to the other"),
            (_, Some(name), None) => not_requested(&format!("Cluster {name} does not exist, or cannot be read")),
            (_, Some(name), Some(cluster)) if cluster.meta.is_deleting() => {
                not_requested(&format!("Cluster {name} is being deleted, so no node is drained"))
            }
            (_, Some(name), Some(cluster)) if cluster.is_paused() => paused(&format!("Cluster {name} is paused")),
            _ => None,
        }
    }
}
