//! Keeps Cluster API's MachineHealthChecks from deleting a Machine whose node a rollout has taken down on purpose.
//! [`super::remediation`] decides when the Machine needs the `skip-remediation` annotation, and this file makes the
//! reads and writes for that decision.
//!
//! A rollout here is a NodeRollout, which drains nodes one after another to upgrade or reboot them. `Turn::Hook` means
//! that this install of decant serves the Machine, and that the Machine is neither paused nor being deleted.

use decant_core::{Metadata, Result};
use decant_rules::model::{ForeignMachine, kinds};

use super::{
    marks,
    observe::ForeignMachines,
    remediation::{self, RemediationStep, RolloutEvidence},
    turn::Turn,
};
use crate::cluster::DrainLookups;

impl ForeignMachines<'_> {
    /// Adds or removes the `skip-remediation` annotation of a Machine that decant serves and that is not being deleted.
    /// It changes nothing while the workload cluster cannot be read, and every Machine is reconciled again once the
    /// cluster can be read.
    pub(super) async fn steer_health_checks(&self, machine: &ForeignMachine) -> Result<()> {
        let (Some(machine), Ok(open)) = (self.stores.machines.latest(machine), self.open()) else { return Ok(()) };
        let current = open.nodes_in_rollouts.as_ref().filter(|nodes| nodes.is_loaded() && nodes.problem().is_none());
        let (Some(labelled), Some(name)) = (current, machine.node_name()) else { return Ok(()) };
        if self.stores.surroundings(&machine).turn(&machine, self.shard) != Turn::Hook {
            return Ok(());
        }
        let watched = if labelled.get(name).is_some() { RolloutEvidence::Labelled } else { RolloutEvidence::NotSeen };
        let mut step = remediation::decide(&machine, watched);
        if step == RemediationStep::Confirm {
            // The NodeDrains are read before the Node, because a rollout labels a re-imaged host's new Node while it
            // replaces the NodeDrain. In the other order, both reads could miss the rollout.
            open.drains.relist().await?;
            let drains = open.drains.of_node(name);
            let node = open.client.get::<Metadata>(&kinds::nodes(), name).await?;
            let fresh = RolloutEvidence::Fresh { node: node.as_ref().map(|node| &node.meta), drains: &drains };
            step = remediation::decide(&machine, fresh);
        }
        let patch = match step {
            RemediationStep::Skip => marks::skip_remediation(),
            RemediationStep::Resume => marks::resume_remediation(),
            // `Confirm` cannot occur here, because a decision on fresh evidence never asks for another read.
            RemediationStep::Nothing | RemediationStep::Confirm => return Ok(()),
        };
        self.stores.machines.patch(&machine, patch).await
    }
}
