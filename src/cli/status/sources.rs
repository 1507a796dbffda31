//! Reads decant's own objects for `decant status`, and turns them into its report.

use decant_api::{AssistedDrain, DrainPolicy, Machine, NodeDrain, NodeRollout, RepairPolicy};
use decant_core::Result;
use decant_rules::model::kinds;
use decant_runtime::{Client, Store};

use super::{
    assisted::AssistedDrainView,
    report::{DrainView, MachineView, RepairPolicyView, RolloutView, StatusReport, Unreadable},
};
use crate::cluster::{Load, undecodable};

/// The stores, which are local copies of the objects.
pub struct Sources {
    pub machines: Store<Machine>,
    pub drains: Store<NodeDrain>,
    pub assisted: Store<AssistedDrain>,
    pub rollouts: Store<NodeRollout>,
    pub repair_policies: Store<RepairPolicy>,
    pub policies: Store<DrainPolicy>,
}

impl Sources {
    pub async fn load(client: &Client) -> Result<Self> {
        let (repair_policies, assisted, rollouts, machines, drains, policies) = tokio::try_join!(
            Load::IfReadable.store(client, kinds::repair_policies()),
            Load::IfReadable.store(client, kinds::assisted_drains()),
            Load::IfReadable.store(client, kinds::rollouts()),
            Load::IfInstalled.store(client, kinds::machines()),
            Load::Required.store(client, kinds::drains()),
            // DrainPolicies are needed only for the remarks, so a missing permission is not an error.
            Load::IfReadable.store(client, kinds::policies()),
        )?;
        Ok(Self { machines, drains, assisted, rollouts, repair_policies, policies })
    }

    /// Returns the report of these objects, with those Machines that `includes` accepts.
    pub fn report(&self, includes: impl Fn(&Machine) -> bool) -> StatusReport {
        let mut drains = self.drains.all();
        // The drains that are not queued come first, oldest first. The queued drains follow with the urgent ones ahead, as
        // in the controller's queue, and otherwise the oldest is first.
        drains.sort_by_key(|drain| {
            (drain.is_queued(), drain.is_queued() && !drain.spec.skips_the_queue(), drain.wanted_since())
        });
        let mut positions = 1..;
        let undecodable = [
            undecodable::list(&self.machines),
            undecodable::list(&self.drains),
            undecodable::list(&self.policies),
            undecodable::list(&self.rollouts),
            undecodable::list(&self.assisted),
            undecodable::list(&self.repair_policies),
        ];
        StatusReport {
            controller_running: None,
            machines: self.machines.all().iter().filter(|machine| includes(machine)).map(MachineView::new).collect(),
            drains: drains
                .iter()
                .map(|drain| DrainView::new(drain, drain.is_queued().then(|| positions.next()).flatten()))
                .collect(),
            assisted_drains: self.assisted.all().iter().map(AssistedDrainView::new).collect(),
            rollouts: self.rollouts.all().into_iter().map(RolloutView::new).collect(),
            repair_policies: self.repair_policies.all().into_iter().map(RepairPolicyView::new).collect(),
            foreign_machines: Vec::new(),
            unreadable: Unreadable::all(undecodable.concat()),
            remarks: Vec::new(),
        }
    }
}
