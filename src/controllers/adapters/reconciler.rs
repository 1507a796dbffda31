//! The reconcile of one of another system's Machines.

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
        // Trouble with a NodeDrain must not keep a hook from coming off, so its error is given last.
        let released = self.release_unneeded(key, state).await;
        // Its name may have passed to a Machine of another Cluster.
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
    pub(super) async fn carry_out(
        &self,
        Decision { drain, patch, report, news, next }: Decision,
        machine: &ForeignMachine,
        state: &mut ForeignMachineState,
    ) -> Result<Next> {
        let changed = self.change_drain(machine, state, drain).await;
        if let Some(patch) = patch {
            self.stores.machines.patch(machine, patch).await?;
        }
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
        Ok(if machine.meta.is_deleting() { next.into() } else { Next::Done })
    }

    /// Releases the NodeDrains whose Machine or Node is gone.
    async fn release_unneeded(&self, key: &ObjectRef<ForeignMachine>, state: &ForeignMachineState) -> Result<()> {
        let Ok(open) = self.open() else { return Ok(()) };
        let machines = &self.stores.machines;
        let mut drains = open.drains.all();
        drains.retain(|drain| !drain.is_deleting() && self.machine_of(drain).as_ref() == Some(key));
        for drain in &drains {
            let is_wanted_by =
                |machine: &Arc<ForeignMachine>| requests::is_for(drain, machine) && machine.meta.is_deleting();
            if !machines.get_in(key.namespace(), key.name()).as_ref().is_some_and(is_wanted_by) {
                // Only a fresh read shows that the Machine is gone. It fails for one that is unreadable.
                match machines.refresh_in(key.namespace(), key.name()).await? {
                    Some(machine) if is_wanted_by(&machine) => {}
                    // It lives again, as after a restore of etcd.
                    Some(machine) if requests::is_for(drain, &machine) => request::delete(&open.drains, drain).await?,
                    // Its host may be half ended.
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

    async fn store_report(&self, machine: &ForeignMachine, report: &Wait) -> Result<()> {
        let machines = &self.stores.machines;
        // A living Machine's other conditions are not in the store, so they could not be written back.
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

/// Going by a watch, which may trail.
fn lacks_its_node(drain: &NodeDrain, state: &ForeignMachineState) -> bool {
    state.nodes().is_some_and(|(_, nodes)| !nodes.iter().any(|node| drain.is_for(node)))
}
