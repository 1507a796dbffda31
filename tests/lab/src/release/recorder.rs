//! Provides the helpers with which each part of a release's recording sets up its objects and waits for their state.

use std::path::Path;

use anyhow::{Result, ensure};
use serde_json::{Value, json};

use crate::{
    Lab,
    objects::{self, DRAINS, Object},
    wait,
};

pub struct Recorder<'a> {
    pub lab: &'a Lab,
    pub decant: &'a Path,
}

pub fn metadata(field: &str, values: Value) -> Value {
    json!({"metadata": {field: values}})
}

impl Recorder<'_> {
    pub fn decant(&self, arguments: &str) -> Result<()> {
        let ran = self.lab.command(self.decant, &self.lab.kubeconfig).args(arguments.split(' ')).output()?;
        ensure!(ran.status.success(), "decant {arguments}: {ran:?}");
        Ok(())
    }

    pub fn until(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Result<Value> {
        wait::until(path, || Ok(self.lab.api.get(path)?.filter(&holds)))
    }

    pub fn await_drain(&self, node: &str, reason: &str, blockers: usize) -> Result<()> {
        let is_there = |drain: &Value| {
            drain["spec"]["nodeName"] == node
                && drain.reason("Drained") == reason
                && drain.each("/status/blockers").len() == blockers
        };
        wait::until(&format!("the drain of {node}"), || {
            Ok(self.lab.api.list(DRAINS)?.iter().any(is_there).then_some(()))
        })
    }

    /// Creates a pod on the node, and a PodDisruptionBudget that never allows the pod's eviction. Both objects are
    /// named after the node.
    pub fn block(&self, node: &str) -> Result<()> {
        self.lab.api.create(&objects::pod("default", node, node))?;
        let budget = self.lab.api.create(&objects::budget("default", node, json!({"minAvailable": 1})))?;
        self.until(&budget.path(), |budget| budget["status"]["currentHealthy"] == 1).map(drop)
    }
}
