//! The reconcile of one Machine of Cluster API or OpenShift. It deletes NodeDrains that are no longer needed, runs the
//! control loop to reach a decision, and carries the decision out.
//!
//! A store is a local copy of some objects that a watch keeps up to date, so it may lag behind the API server.
//!
//! decant's hook is a pre-drain hook on the Machine, which makes the Machine's own controller wait while decant drains
//! the node. To release a NodeDrain is to delete it.

use std::sync::Arc;

use decant_api::NodeDrain;
use decant_core::{Cached, Custom, ObjectRef, Result};
use decant_rules::{
    model::{ForeignMachine, MachineSystem, Node, OnNode, kinds},
    policy::Wait,
};
use decant_runtime::{Next, Reconciler, clock, run_control_loop};
use serde_json::json;
use tracing::{Span, error_span};

use super::{
    control_loop::ForeignReconcile,
    decide::{Decision, DrainChange, Facts},
    marks,
    observe::{ForeignMachineState, ForeignMachines},
    report, requests,
};
use crate::controllers::requesters::request;

impl Reconciler for ForeignMachines<'_> {
    const NAME: &'static str = "foreign-machine";
    const CONCURRENCY: usize = 8;
    type Key = ObjectRef<ForeignMachine>;
    type State = ForeignMachineState;

    fn span(machine: &Self::Key) -> Span {
        error_span!("machine", %machine)
    }

    async fn reconcile(&self, key: &Self::Key, state: &mut ForeignMachineState) -> Result<Next> {
        // Every Machine is enqueued again when the stores have caught up.
        if self.stores.all().check_current().is_err() {
            return Ok(Next::OnChange);
        }
        // A failure to delete a NodeDrain must not keep decant's hook from being removed, so this error is returned
        // only after the rest of the reconcile has run.
        let released = self.release_unneeded(key, state).await;
        // The name may now belong to a Machine of another Cluster, which has a queue of its own.
        let machine = self
            .stores
            .machines
            .get_in(key.namespace(), key.name())
            .filter(|machine| machine.cluster() == self.cluster);
        let Some(machine) = machine else { return released.map(|()| Next::Done) };
        let next = run_control_loop(ForeignReconcile::new(self, machine, state), Facts::default()).await?;
        released.map(|()| next)
    }
}

impl ForeignMachines<'_> {
    /// Applies a decision: changes the NodeDrain, patches the Machine, and records the event and the condition.
    pub(super) async fn carry_out(
        &self,
        Decision { drain, patch, report, news, next }: Decision,
        machine: &ForeignMachine,
        state: &mut ForeignMachineState,
    ) -> Result<Next> {
        // A failure to change the NodeDrain must not keep the Machine from being patched, so this error is returned
        // last.
        let changed = self.change_drain(machine, state, drain).await;
        if let Some(patch) = patch {
            self.stores.machines.patch(machine, patch).await?;
        }
        // An event's occasion is a key for its cause. The event is skipped if the previous event had the same key, and
        // `replace` remembers this event for the next comparison.
        if let Some(event) = news.map(|(wait, occasion)| report::event(&wait, &occasion))
            && state.last_event.replace(event.clone()).is_none_or(|last| last.occasion() != event.occasion())
        {
            self.stores.events.record(self.stores.machines.query(), machine.identity(), &event);
        }
        if let Some(report) = report {
            self.store_report(machine, &report).await?;
        }
        let steered = self.steer_health_checks(machine).await;
        changed.and(steered)?;
        // `Next::Done` drops the state, which only a deleted Machine needs for the watch on its Node.
        Ok(if machine.meta.is_deleting() { next.into() } else { Next::Done })
    }

    /// Deletes the NodeDrains that were created for `key`, if their Machine is gone or is no longer being deleted, or
    /// if their Node is gone.
    async fn release_unneeded(&self, key: &ObjectRef<ForeignMachine>, state: &ForeignMachineState) -> Result<()> {
        let Ok(open) = self.open() else { return Ok(()) };
        let machines = &self.stores.machines;
        let mut drains = open.drains.all();
        drains.retain(|drain| !drain.is_deleting() && self.machine_of(drain).as_ref() == Some(key));
        for drain in &drains {
            let is_wanted_by =
                |machine: &Arc<ForeignMachine>| requests::is_for(drain, machine) && machine.meta.is_deleting();
            if !machines.get_in(key.namespace(), key.name()).as_ref().is_some_and(is_wanted_by) {
                // Only a read from the API server proves that the Machine is gone. The read fails for a Machine that
                // cannot be decoded, so such a Machine keeps its NodeDrain.
                match machines.refresh_in(key.namespace(), key.name()).await? {
                    Some(machine) if is_wanted_by(&machine) => {}
                    // The same Machine is no longer being deleted, as can happen after a restore of etcd.
                    Some(machine) if requests::is_for(drain, &machine) => request::delete(&open.drains, drain).await?,
                    // The Machine is gone, and its host may be partly deleted, so the node stays cordoned.
                    _ => request::delete_keeping_cordon(&open.drains, drain).await?,
                }
            } else if lacks_its_node(drain, state) {
                let fresh = open.client.get::<Node>(&kinds::nodes(), &drain.spec.node_name).await?;
                if !fresh.is_some_and(|node| drain.is_for(&node)) {
                    request::delete(&open.drains, drain).await?;
                }
            }
        }
        Ok(())
    }

    async fn change_drain(
        &self,
        machine: &ForeignMachine,
        state: &ForeignMachineState,
        change: DrainChange,
    ) -> Result<()> {
        let Some((open, nodes)) = state.nodes() else { return Ok(()) };
        for node in &nodes {
            let Some(drain) = requests::removal(machine, node, None).find(&open.drains) else { continue };
            match change {
                DrainChange::Keep => {}
                DrainChange::Suspend => request::suspend(&open.drains, &drain, node).await?,
                DrainChange::Withdraw => request::delete(&open.drains, &drain).await?,
            }
        }
        Ok(())
    }

    /// Writes `report` to a deleted Machine, as a condition for Cluster API and as an annotation for OpenShift.
    async fn store_report(&self, machine: &ForeignMachine, report: &Wait) -> Result<()> {
        let machines = &self.stores.machines;
        // The patch replaces the whole list of conditions, and the store keeps that list only for deleted Machines. The
        // condition therefore cannot be written to a Machine that is not being deleted.
        let Some(machine) = machines.latest(machine).filter(|own| own.meta.is_deleting()) else { return Ok(()) };
        if machine.system() == MachineSystem::Openshift {
            let Some(patch) = marks::drain_status(&machine, report) else { return Ok(()) };
            return machines.patch(&machine, patch).await;
        }
        let mut conditions = machine.status.conditions.clone();
        if conditions.set(&report::condition(report), clock::now()) {
            machines.merge_status(&machine, json!({"conditions": conditions})).await?;
        }
        Ok(())
    }
}

/// Whether the watch shows that the NodeDrain's Node is gone. The watch may lag, so the caller confirms with a read.
fn lacks_its_node(drain: &NodeDrain, state: &ForeignMachineState) -> bool {
    state.nodes().is_some_and(|(_, nodes)| !nodes.iter().any(|node| drain.is_for(node)))
}
