//! This module injects a fault in which every Node is unreachable for a moment, as happens when a network switch
//! restarts.

use std::{thread::sleep, time::Duration};

use anyhow::Result;
use decant_lab::{
    Lab,
    api::status_code,
    objects::{self, NODES, Object, REBOOT},
    wait,
};
use serde_json::{Value, json};

const LENGTH: Duration = Duration::from_secs(2);

pub fn of_every_node(lab: &Lab) -> Result<()> {
    let mut nodes = lab.api.list(NODES)?;
    nodes.retain(|node| node.is("Ready"));
    nodes.iter().try_for_each(|node| set_ready(lab, node, "Unknown"))?;
    sleep(LENGTH);
    nodes.iter().try_for_each(|node| set_ready(lab, node, "True"))
}

/// Sets the status of the Node's `Ready` condition. A Node that has been deleted is skipped. A Node whose host is in a
/// simulated reboot is skipped too, because the simulation reports that Node's readiness itself.
fn set_ready(lab: &Lab, node: &Value, status: &str) -> Result<()> {
    wait::until("a patch without a conflict", || {
        let Some(node) = lab.api.get(&node.path())? else { return Ok(Some(())) };
        if !node["metadata"]["annotations"][REBOOT].is_null() {
            return Ok(Some(()));
        }
        let others = node.each("/status/conditions").iter().filter(|condition| condition["type"] != "Ready").cloned();
        let conditions: Vec<_> = others.chain([objects::ready(status)]).collect();
        let patch = json!({"metadata": {"resourceVersion": node["metadata"]["resourceVersion"]}, "status": {"conditions": conditions}});
        match lab.api.patch(&format!("{}/status", node.path()), &patch) {
            Err(error) if matches!(status_code(&error), Some(404 | 409)) => Ok(None),
            patched => patched.map(|_| Some(())),
        }
    })
}
