//! Creates drains for the recording of a release. The drains that are still in progress are requested from the command
//! line, by Machines and through each annotation protocol. One further drain has already been released.

use anyhow::Result;
use serde_json::json;

use super::recorder::{Recorder, metadata};
use crate::{
    objects::{self, MACHINES, NODES, Object, RECORDS},
    wait,
};

/// Drains a node and releases the node again. The drain leaves a DrainRecord that has a user, a reason and an evicted
/// pod.
pub fn release_one(recorder: &Recorder) -> Result<()> {
    let api = &recorder.lab.api;
    api.create(&objects::node("released"))?;
    let pod = api.create(&objects::pod("default", "released", "released"))?;
    recorder.until(&pod.path(), |pod| pod.is("Ready"))?;
    recorder.decant("drain released --reason=cabling")?;
    recorder.decant("release released")?;
    wait::until("the DrainRecord", || {
        Ok(api.list(RECORDS)?.iter().any(|record| record["spec"]["nodeName"] == "released").then_some(()))
    })
}

pub fn bring_about(recorder: &Recorder) -> Result<()> {
    let api = &recorder.lab.api;
    let rules =
        json!({"maxUnavailable": "100%", "rules": [{"selector": {"matchLabels": {"app": "agent"}}, "action": "Skip"}]});
    api.create(&objects::object("decant.dev/v1", "DrainPolicy", "", "all").with(json!({"spec": rules})))?;

    api.create(&objects::node("surging").with(metadata("labels", json!({"pool": "web"}))))?;
    let template = json!({"spec": {"template": {"spec": {"nodeSelector": {"pool": "web"}}}}});
    api.create(&objects::workload("Deployment", "default", "web", Some(1)).with(template))?;
    let mut budgets = vec![api.create(&objects::budget("default", "web", json!({"minAvailable": 1})))?];
    for name in ["blocked", "deleting", "openshift", "deckhouse"] {
        api.create(&objects::node(name).with(metadata("labels", json!({"node.deckhouse.io/group": "worker"}))))?;
        api.create(&objects::pod("default", name, name))?;
        budgets.push(api.create(&objects::budget("default", name, json!({"minAvailable": 1})))?);
    }
    for budget in budgets {
        recorder.until(&budget.path(), |budget| budget["status"]["currentHealthy"] == 1)?;
    }
    // The Node `spare` is unreachable and starts no pods, so the replacement pod that the surge creates stays unready.
    let unready = |status| json!({"status": {"conditions": [objects::ready(status)]}});
    api.create(&objects::node("spare").with(metadata("labels", json!({"pool": "web"}))).with(unready("Unknown")))?;
    api.create(&objects::node("preserved").with(unready("False")))?;
    api.create_all(["cordoned", "answered"].map(objects::node))?;
    api.create_all(["locked", "waiting", "third"].map(objects::control_plane_node))?;
    api.create(&objects::pod("default", "agent", "blocked"))?;

    let preserve = json!({"spec": {"failureTimeout": "1s", "preserveOnFailure": "72h"}});
    api.create(&objects::machine("preserved").with(preserve))?;
    for name in ["deleting", "locked"] {
        let hook = metadata("annotations", json!({"pre-terminate.hook.decant.dev/wipe": "ops"}));
        let machine = api.create(&objects::machine(name).with(hook))?;
        recorder.until(&machine.path(), |machine| machine.is("NodeLinked"))?;
        api.delete(&machine.path())?;
    }
    recorder.until(&format!("{MACHINES}/locked"), |machine| machine.reason("Terminable") == "HookPresent")?;
    for arguments in [
        "blocked --timeout=1s --reason=firmware",
        "surging --surge",
        "cordoned --target=Cordoned --cordon=Taint",
        "waiting",
        "openshift --via=openshift --id=1",
        "answered --via=openshift --id=1",
    ] {
        recorder.decant(&format!("drain --no-wait {arguments}"))?;
    }
    api.patch(
        &format!("{NODES}/deckhouse"),
        &metadata("annotations", json!({"update.node.deckhouse.io/draining": "bashible"})),
    )?;

    for (node, reason, blockers) in [
        ("blocked", "TimedOut", 1),
        ("deleting", "Blocked", 1),
        ("openshift", "Blocked", 1),
        ("deckhouse", "Blocked", 1),
        ("surging", "Draining", 1),
        ("cordoned", "CordonOnly", 0),
        ("waiting", "ControlPlaneBusy", 0),
        ("answered", "Drained", 0),
        ("preserved", "Drained", 0),
    ] {
        recorder.await_drain(node, reason, blockers)?;
    }
    let applied = "machineconfiguration.openshift.io/lastAppliedDrain";
    recorder.until(&format!("{NODES}/answered"), |node| node["metadata"]["annotations"][applied].is_string()).map(drop)
}
