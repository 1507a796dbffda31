//! This module runs the NodeRollout of a chaos round whose steps are Jobs. The rollout reboots a separate pool of nodes
//! while the faults are injected.

use anyhow::{Result, ensure};
use decant_lab::{
    Lab,
    history::History,
    objects::{self, Object},
    promises,
    wait::{self, Progress},
};
use serde_json::{Value, json};

const NODES: usize = 8;

pub struct Reboots<'a> {
    lab: &'a Lab,
    nodes: Vec<Value>,
    rollout: Value,
}

impl<'a> Reboots<'a> {
    /// Creates the pool's Nodes, with one pod on each. `round` is the name of the round, and also the namespace of the
    /// pods.
    pub fn prepare(lab: &'a Lab, round: &str) -> Result<Self> {
        let (api, labels, mut nodes) = (&lab.api, json!({"rebooted": round}), Vec::new());
        for n in 0..NODES {
            let name = format!("{round}-rebooted-{n}");
            nodes.push(api.create(&objects::node(&name).with(json!({"metadata": {"labels": labels}})))?);
            api.create(&objects::pod(round, &name, &name))?;
        }
        let spec = json!({"reboot": true, "maxParallel": 2, "prepare": objects::step("exit 0"), "work": objects::step("reboot")});
        Ok(Self { lab, nodes, rollout: objects::rollout(round, labels, spec) })
    }

    pub fn begin(&self) -> Result<()> {
        self.lab.api.create(&self.rollout).map(drop)
    }

    /// Waits for the rollout to end, and checks that it rebooted every node. Then deletes the NodeRollout, and checks
    /// that decant has left no change behind on the Nodes.
    pub fn finish(&self, history: &History) -> Result<()> {
        let (api, path) = (&self.lab.api, self.rollout.path());
        let ended = wait::while_it_advances("the rollout", || Ok(progress(&api.get(&path)?.unwrap_or_default())))?;
        ensure!(ended["status"]["nodes"]["done"] == NODES, "the rollout ended as {}", ended["status"]);
        ensure!(
            promises::check_reboots(history, |name| name == self.rollout.name())?.len() == NODES,
            "a node was not rebooted"
        );
        api.delete(&path)?;
        wait::until("the rollout to go", || Ok(api.get(&path)?.is_none().then_some(())))?;
        for node in &self.nodes {
            let now = api.get(&node.path())?;
            ensure!(now.as_ref().map(objects::marks) == Some(objects::marks(node)), "node {} is {now:?}", node.name());
        }
        Ok(())
    }
}

/// Returns how many nodes `rollout` has done, or the NodeRollout itself once it has completed or halted.
pub fn progress(rollout: &Value) -> Progress<Value> {
    if rollout.is("Complete") || rollout.is("Halted") {
        return Progress::Ended(rollout.clone());
    }
    Progress::Reached(serde_json::from_value(rollout["status"]["nodes"]["done"].clone()).unwrap_or_default())
}
