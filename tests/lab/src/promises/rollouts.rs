//! The promises of rollouts: work runs once, on an empty node, and the node returns only on proof.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use super::{is_held, pods_in_the_way};
use crate::{history::History, objects::Object};

/// Node annotation that the command of an outside worker sets, to another value at each run.
pub const WORKED: &str = "lab/worked";

/// For a rollout whose work reboots its hosts, and which nothing was meant to fail. `history` has Nodes and pods. Returns
/// the nodes in the order in which they were worked on.
pub fn check_reboots(history: &History, rollout: &str) -> Result<Vec<String>> {
    let (mut order, mut pods, mut boots) = (Vec::new(), HashSet::new(), HashMap::new());
    history.replay(|change, world| {
        let (object, labels) = (&*change.object, &change.object["metadata"]["labels"]);
        if labels["decant.dev/rollout"] == rollout
            && labels["decant.dev/step"] == "work"
            && pods.insert(object.uid().to_owned())
        {
            let name = object.text("/spec/nodeName").to_owned();
            let Some(node) = world.all("Node").find(|node| node.name() == name && is_held(node)) else {
                bail!("work started on {name}, which is not held");
            };
            ensure!(pods_in_the_way(node, world).next().is_none(), "work started on {name}, which is not empty");
            ensure!(!order.contains(&name), "{name} was worked on twice");
            boots.insert(name.clone(), node["status"]["nodeInfo"]["bootID"].clone());
            order.push(name);
        }
        // A node may stop being Ready again between its proof and its uncordon, which no controller can rule out.
        for node in world.all("Node") {
            let Some(before) = boots.get(node.name()) else { continue };
            let is_agent = |pod: &&Value| {
                pod["spec"]["nodeName"] == node.name() && pod.text("/metadata/ownerReferences/0/kind") == "DaemonSet"
            };
            ensure!(is_held(node), "{} was returned before it was back", node.name());
            if node.is("Ready")
                && node["status"]["nodeInfo"]["bootID"] != *before
                && world.all("Pod").filter(is_agent).all(|pod| pod.is("Ready"))
            {
                boots.remove(node.name());
            }
        }
        Ok(())
    })?;
    Ok(order)
}

/// For the nodes with `label`, whose work sets [`WORKED`] and reboots them. `retries` has, by node, how often a person has
/// asked for the work again.
pub fn check_outside_work(
    history: &History,
    (key, value): (&str, &str),
    retries: &HashMap<String, usize>,
) -> Result<()> {
    #[derive(Default)]
    struct Host {
        runs: Vec<Value>,
        /// The boot in which the latest run began.
        boot_id: Value,
        was_asked: bool,
    }
    let mut hosts = HashMap::<String, Host>::new();
    history.replay(|change, world| {
        let node = &*change.object;
        if node["kind"] != "Node" || node["metadata"]["labels"][key] != value {
            return Ok(());
        }
        let (name, annotations, boot_id) =
            (node.name(), &node["metadata"]["annotations"], &node["status"]["nodeInfo"]["bootID"]);
        let host = hosts.entry(name.to_owned()).or_default();
        if annotations[WORKED].is_string() && host.runs.last() != Some(&annotations[WORKED]) {
            ensure!(
                is_held(node) && pods_in_the_way(node, world).next().is_none(),
                "work ran on {name}, which is not drained"
            );
            ensure!(host.runs.len() <= retries.get(name).copied().unwrap_or(0), "{name} was worked on again unasked");
            host.runs.push(annotations[WORKED].clone());
            host.boot_id = boot_id.clone();
        }
        host.was_asked |= annotations["decant.dev/work"].is_string();
        let is_done =
            annotations.as_object().into_iter().flatten().any(|(key, _)| key.starts_with("rollout.decant.dev/"));
        ensure!(!is_done || !host.runs.is_empty(), "{name} counts as done, though its work never ran");
        ensure!(
            is_held(node) || host.runs.is_empty() || *boot_id != host.boot_id,
            "{name} was returned with no reboot since its work"
        );
        Ok(())
    })?;
    ensure!(hosts.values().all(|host| host.was_asked) && !hosts.is_empty(), "a node was never asked for its work");
    Ok(())
}
