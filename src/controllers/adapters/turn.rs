//! Works out what a Machine of Cluster API or OpenShift needs from decant at the moment: to get decant's pre-drain
//! hook, to lose the hook, to wait, or to be drained. The answer is called the Machine's [`Turn`]. It depends only on
//! objects in the cluster that has the Machine, and not on the Node. This file does no I/O.
//!
//! Several installs of decant can divide the Machines among themselves. Each install serves one shard, which is the set
//! of Machines that have one value of the `decant.dev/serve` label.
//!
//! The pre-drain hook makes the Machine's own controller wait while decant drains the node. The control-plane lock lets
//! decant take only one control-plane node out of service at a time.

use std::sync::Arc;

use decant_api::{Reason, names};
use decant_core::{Metadata, text};
use decant_rules::{
    model::{Authority, ForeignMachine, WorkloadCluster},
    policy::Wait,
};

use super::deletion_order::DeletionOrder;

pub const EXCLUDED: &str = "an annotation excludes the node from draining";

/// The objects around a Machine that affect what decant does with it.
pub struct Surroundings {
    pub cluster: Option<Arc<WorkloadCluster>>,
    pub namespace: Option<Arc<Metadata>>,
    pub deletion_order: DeletionOrder,
}

/// What decant has to do with a Machine at the moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Turn {
    /// Another shard serves the Machine, so neither the Machine nor its NodeDrain is touched.
    OtherShard,
    /// The Machine is not being deleted, and should have decant's hook.
    Hook,
    /// The Machine should not have decant's hook. The string says why.
    Unhook(String),
    /// The Machine is being deleted, and an annotation excludes its node from draining. The hook is removed unless the
    /// node has protected local volumes.
    Excluded,
    /// The hook is neither added nor removed, and no pod is evicted.
    Wait(Wait),
    /// The Machine's KubeadmControlPlane finishes the deletion of an older Machine first, so this Machine must not take
    /// or keep the control-plane lock.
    AfterOlderMachine(Wait),
    /// The Machine is being deleted and waits only for decant's hook, so its node is to be drained.
    Drain,
    /// The Machine is being deleted, and does not have decant's hook. The field is the result of the drain, if decant
    /// has recorded a result.
    Passed(Option<Reason>),
}

impl Surroundings {
    /// Returns the shard that should serve the Machine, or `None` if no shard should. The `decant.dev/serve` label on
    /// the Machine wins over the label on its Cluster, which wins over the label on its namespace.
    pub fn shard_for<'a>(&'a self, machine: &'a ForeignMachine) -> Option<&'a str> {
        let around = [self.cluster.as_ref().map(|own| &own.meta), self.namespace.as_ref().map(|own| &own.meta)];
        let label =
            [Some(&machine.meta)].into_iter().chain(around).flatten().find_map(|meta| meta.labels.get(names::SERVE));
        label.filter(|shard| *shard != names::NO_SHARD)
    }

    /// Whether `shard` serves the Machine, or still has to deal with a hook or an annotation that decant put on the
    /// Machine.
    pub fn concerns(&self, machine: &ForeignMachine, shard: &str) -> bool {
        let has_marks = machine.needs_unhooking()
            || machine.drain_result().is_some()
            || machine.meta.annotations.has(names::DRAIN_SINCE);
        self.shard_for(machine) == Some(shard) || (has_marks && self.turn(machine, shard) != Turn::OtherShard)
    }

    pub fn turn(&self, machine: &ForeignMachine, shard: &str) -> Turn {
        let (annotations, system, wanted) = (&machine.meta.annotations, machine.system(), self.shard_for(machine));
        // `machine.shard()` is the shard that decant last recorded in the Machine's annotation, and that shard stays
        // responsible for the hook after the label changes. If no shard should serve the Machine, any shard may remove
        // the hook, because the shard that added the hook may no longer be running.
        if wanted.is_some_and(|wanted| wanted != shard) && machine.shard() != shard {
            return Turn::OtherShard;
        }
        if machine.meta.is_deleting() && !machine.has_hook() {
            return Turn::Passed(machine.drain_result());
        }
        if let Some(wait) = self.why_held(machine) {
            return Turn::Wait(wait);
        }
        // decant adds the exclude annotation only to deleted Machines. On any other Machine, an annotation with
        // decant's value was copied from a deleted Machine, for example by a restore, and does not count.
        let exclusion = annotations.get(system.exclude_annotation());
        let is_excluded =
            exclusion.is_some_and(|value| value != names::EXCLUDED_BY_DECANT || machine.meta.is_deleting());
        let others = machine.other_hooks();
        // `decant forget --all` sets the `FORGOTTEN` annotation, so that the hook which it removed is not added again.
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
            Turn::Unhook("the node's etcd member was removed, so the node's pods cannot be evicted".to_owned())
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

    /// Returns why decant must leave the Machine's hook as it is and evict nothing, for example because of a pause.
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
        // The authority says which API manages an OpenShift Machine. The second value is the Cluster that the Machine
        // names, and the third is that Cluster's object, if the cache has it.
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
