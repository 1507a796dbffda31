//! decant's promises, checked against the watches and the audit log rather than taken from its own status.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, bail, ensure};
use serde_json::Value;

use crate::{
    audit::Request,
    history::{History, World},
    objects::Object,
};

/// `history` has Nodes, pods, NodeDrains and Machines. Nobody but decant may have cordoned, uncordoned or deleted a
/// Node while it was recorded, and no request may have asked for pods to be deleted.
pub fn check(history: &History, requests: &[Request]) -> Result<()> {
    let mut witness = Witness::default();
    history.replay(|change, world| {
        let object = &*change.object;
        match object.text("/kind") {
            "Pod" if object["spec"]["nodeName"].is_string() => {
                witness.bound_at.entry(object.uid().to_owned()).or_insert(change.revision);
            }
            "NodeDrain" => witness.see_drain(object, change.revision, world)?,
            // A Node without a Machine is one that a test removes itself.
            "Node" if change.deleted && object.name().starts_with("bystander") => {}
            "Node" if change.deleted => witness.see_removal(object, world)?,
            "Node" => witness.see_node(object, world)?,
            _ => {}
        }
        Ok(())
    })?;
    requests.iter().try_for_each(check_request)
}

#[derive(Default)]
struct Witness {
    bound_at: HashMap<String, u64>,
    /// For each NodeDrain, the revision of its version before the current one.
    previous: HashMap<String, u64>,
    finished: HashSet<String>,
    first_versions: HashMap<String, Value>,
}

/// Those that hold up the drain of `node`.
fn pods_in_the_way<'a>(node: &'a Value, world: &'a World) -> impl Iterator<Item = &'a Value> {
    let is_unreachable = node.condition("Ready")["status"] == "Unknown";
    world.all("Pod").filter(move |pod| {
        let stays = pod.text("/metadata/ownerReferences/0/kind") == "DaemonSet"
            || pod["metadata"]["labels"]["decant.dev/drain"] == "skip";
        pod["spec"]["nodeName"] == node.name() && !stays && !(is_unreachable && pod.is_deleting())
    })
}

impl Witness {
    fn see_drain(&mut self, drain: &Value, revision: u64, world: &World) -> Result<()> {
        let previous = self.previous.insert(drain.uid().to_owned(), revision).unwrap_or(revision);
        if !drain.is("Drained") {
            ensure!(!self.finished.contains(drain.uid()), "NodeDrain {} took back Drained=True", drain.name());
        } else if self.finished.insert(drain.uid().to_owned()) {
            let Some(node) = world.get("Node", drain.text("/status/nodeUID")) else {
                ensure!(
                    drain.reason("Drained") == "NodeGone",
                    "NodeDrain {} drained a Node that is gone",
                    drain.name()
                );
                return Ok(());
            };
            ensure!(node.is_cordoned(), "NodeDrain {} finished on a node that is not cordoned", drain.name());
            // One that is bound between decant's last read and its write is late, not overlooked.
            if let Some(pod) = pods_in_the_way(node, world).find(|pod| self.bound_at[pod.uid()] < previous) {
                bail!("NodeDrain {} finished while pod {} was still there", drain.name(), pod.name());
            }
        }
        Ok(())
    }

    fn see_removal(&self, node: &Value, world: &World) -> Result<()> {
        let Some(machine) = world
            .all("Machine")
            .find(|machine| machine["status"]["nodeRef"]["uid"] == node.uid() && machine.is_deleting())
        else {
            bail!("node {} was deleted, though its Machine was not", node.name());
        };
        let annotations: Vec<_> =
            machine["metadata"]["annotations"].as_object().into_iter().flat_map(|all| all.keys()).collect();
        ensure!(
            !annotations.iter().any(|key| key.contains(".hook.") || key.ends_with("/keep-node")),
            "node {} was deleted past {annotations:?}",
            node.name()
        );
        let is_excluded = annotations.iter().any(|key| key.ends_with("/exclude-node-draining"));
        ensure!(
            is_excluded || pods_in_the_way(node, world).next().is_none(),
            "node {} was deleted with pods on it",
            node.name()
        );
        Ok(())
    }

    fn see_node(&mut self, node: &Value, world: &World) -> Result<()> {
        let first = self.first_versions.entry(node.uid().to_owned()).or_insert_with(|| node.clone());
        let mut labels = first["metadata"]["labels"].as_object().into_iter().flatten();
        let is_intact = (first["spec"]["unschedulable"] != true || node["spec"]["unschedulable"] == true)
            && first.each("/spec/taints").iter().all(|taint| node.each("/spec/taints").contains(taint))
            && labels.all(|(key, value)| node["metadata"]["labels"][key] == *value);
        ensure!(is_intact, "node {} lost a cordon, taint or label that was not decant's", node.name());

        let is_held = |node: &&Value| {
            !node["metadata"]["labels"][crate::objects::CONTROL_PLANE].is_null()
                && (node["metadata"]["annotations"]["decant.dev/held-since"].is_string() || node.is_cordoned())
        };
        let held: Vec<_> = world.all("Node").filter(is_held).map(Object::name).collect();
        ensure!(held.len() <= 1, "control-plane nodes {held:?} were held at once");
        Ok(())
    }
}

fn check_request(request: &Request) -> Result<()> {
    ensure!(!request.is("delete", "pods"), "a pod was deleted past its budget: {}", request.uri);
    let guard = match (request.verb.as_str(), request.is_eviction()) {
        (_, true) => "/deleteOptions/preconditions/uid",
        ("delete", _) => "/preconditions/uid",
        ("patch" | "update", _) => "/metadata/resourceVersion",
        _ => return Ok(()),
    };
    // The body of a request that was turned away early is not recorded.
    ensure!(
        !request.succeeded() || !request.body.text(guard).is_empty(),
        "{} {} went by name alone",
        request.verb,
        request.uri
    );
    Ok(())
}
