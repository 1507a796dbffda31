//! This module adds OpenShift Machines to a chaos round, which deletes them while the faults are injected. decant
//! drains their nodes under a pre-drain hook, and a stand-in for OpenShift's Machine controller does the rest of each
//! deletion.

use anyhow::{Result, ensure};
use decant_lab::{
    Lab,
    foreign::{HOLD_HOST, MachineApi, MachineController, SERVE},
    objects::{self, DRAINS, Object, STOP_MS},
    wait,
};
use serde_json::{Value, json};

pub const API: MachineApi = MachineApi::OpenShift;

pub fn collection(round: &str) -> String {
    objects::collection_of(&API.machine(round, "any"))
}

pub struct ForeignHosts<'a> {
    lab: &'a Lab,
    collection: String,
    pub machines: Vec<Value>,
    _owner: MachineController,
}

impl<'a> ForeignHosts<'a> {
    /// Creates `count` OpenShift Machines, each with a Node and a pod, and waits until decant has added its hook to
    /// every Machine. `round` is the name of the round, and also the namespace of the Machines and the pods.
    pub fn prepare(lab: &'a Lab, round: &str, count: usize) -> Result<Self> {
        let (api, collection) = (&lab.api, collection(round));
        for n in 0..count {
            let name = format!("{round}-foreign-{n}");
            let node =
                api.create(&objects::node(&name).with(json!({"spec": {"providerID": format!("lab://{name}")}})))?;
            api.create(
                &objects::pod(round, &name, &name).with(json!({"metadata": {"annotations": {STOP_MS: "500"}}})),
            )?;
            // `HOLD_HOST` keeps the stand-in from deleting the Node until the faults are over. If the Node were deleted
            // while the watches that record the history were disconnected, it would seem to have been deleted too
            // early.
            let metadata = json!({"labels": {SERVE: "true"}, "annotations": {HOLD_HOST: ""}});
            let machine = api.create(&API.machine(round, &name).with(json!({"metadata": metadata})))?;
            let status = json!({"status": {"nodeRef": {"name": name, "uid": node.uid()}}});
            api.patch(&format!("{}/status", machine.path()), &status)?;
        }
        let is_hooked = |machine: &Value| !machine.each("/spec/lifecycleHooks/preDrain").is_empty();
        let machines =
            wait::until("the hooks", || Ok(Some(api.list(&collection)?).filter(|all| all.iter().all(is_hooked))))?;
        Ok(Self { lab, collection, machines, _owner: lab.run_machine_controller(API, round, lab) })
    }

    /// Checks that decant, and not the Machine controller, was responsible for every drain. Then lets the Machine
    /// controller finish the deletions, and waits until the Machines and their NodeDrains are gone.
    pub fn finish(&self) -> Result<()> {
        let api = &self.lab.api;
        for machine in &self.machines {
            let drained_by = wait::until(&machine.path(), || {
                let now = api.get(&machine.path())?.unwrap_or_default();
                Ok(now["metadata"]["annotations"][decant_lab::foreign::DRAINED_BY].as_str().map(str::to_owned))
            })?;
            ensure!(drained_by == "excluded", "Machine {} was left to its own controller's drain", machine.name());
        }
        let release = json!({"metadata": {"annotations": {HOLD_HOST: null}}});
        api.call_all(self.machines.iter().map(|machine| ("PATCH", machine.path(), release.clone())))?;
        let is_theirs = |drain: &Value| drain.text("/spec/nodeName").contains("-foreign-");
        wait::until("the foreign Machines and their drains to go", || {
            Ok((api.list(&self.collection)?.is_empty() && !api.list(DRAINS)?.iter().any(is_theirs)).then_some(()))
        })
    }
}
