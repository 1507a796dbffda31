//! Creates a NodeRollout in each stage, for the recording of a release. Each rollout selects the Nodes whose names
//! begin with the rollout's name.

use anyhow::Result;
use serde_json::{Value, json};

use super::recorder::{Recorder, metadata};
use crate::{
    objects::{self, AFTER_REBOOT, INSTEAD_OF, NODES, Object, PODS, REBOOT, ROLLOUTS, step},
    wait,
};

pub fn bring_about(recorder: &Recorder) -> Result<()> {
    make_nodes(recorder)?;
    // Every rollout sets `reboot` explicitly, because the CRD may require that field on a new NodeRollout.
    let steps = json!({"reboot": true, "prepare": step("exit 0"), "work": step("reboot"), "verify": step("exit 0")});
    let by_jobs = ["preparing", "draining", "working", "returning", "verifying", "halted", "finished"];
    let specs = by_jobs.map(|name| (name, steps.clone())).into_iter().chain([
        ("soaking", steps.clone().with(json!({"soak": "1h"}))),
        ("taken", json!({"reboot": true})),
        ("untaken", json!({"reboot": false})),
    ]);
    recorder.lab.api.create_all(specs.map(|(name, spec)| objects::rollout(name, json!({"rollout": name}), spec)))?;
    for name in ["taken", "untaken"] {
        recorder
            .until(&format!("{NODES}/{name}"), |node| node["metadata"]["annotations"]["decant.dev/work"] == name)?;
    }
    let claim = metadata("annotations", json!({"decant.dev/work-started": "worker"}));
    recorder.lab.api.patch(&format!("{NODES}/taken"), &claim)?;
    await_stages(recorder)
}

/// Creates the rollouts' Nodes. Whatever keeps a rollout in its stage is configured on the Node, so that all the
/// rollouts that have steps can use the same steps.
fn make_nodes(recorder: &Recorder) -> Result<()> {
    let api = &recorder.lab.api;
    let instead_of = |step: &str, words: &str| json!({format!("{INSTEAD_OF}{step}"): words});
    for (name, annotations) in [
        ("preparing", instead_of("prepare", "hang")),
        ("draining", Value::Null),
        ("working", instead_of("work", "hang")),
        ("taken", Value::Null),
        ("untaken", Value::Null),
        ("returning", json!({AFTER_REBOOT: "never"})),
        ("verifying", instead_of("verify", "hang")),
        ("soaking", Value::Null),
        ("soaking-next", Value::Null),
        ("halted-done", Value::Null),
        ("halted-failed", instead_of("work", "exit 3 no space left")),
        ("halted-next", Value::Null),
        ("finished-done", Value::Null),
        ("finished-skipped", instead_of("prepare", "exit 100")),
    ] {
        let marks = json!({"labels": {"rollout": name.split('-').next()}, "annotations": annotations});
        api.create(&objects::node(name).with(json!({"metadata": marks, "status": {"nodeInfo": {"bootID": "first"}}})))?;
    }
    recorder.block("draining")?;
    // A rollout stores a digest of each DaemonSet that has to be ready again after the work. The recording includes a
    // DaemonSet, because a later build must still recognize the stored digest.
    let template = json!({"spec": {"template": {"spec": {"nodeSelector": {"rollout": "returning"}}}}});
    let daemons = api.create(&objects::workload("DaemonSet", "default", "network", None).with(template))?;
    recorder.until(&daemons.path(), |daemons| daemons["status"]["numberReady"] == 1).map(drop)
}

fn await_stages(recorder: &Recorder) -> Result<()> {
    let until = |name: &str, holds: &dyn Fn(&Value) -> bool| recorder.until(&format!("{ROLLOUTS}/{name}"), holds);
    for (name, stage) in [
        ("preparing", "Preparing"),
        ("draining", "Draining"),
        ("working", "Working"),
        ("taken", "Working"),
        ("untaken", "Working"),
        ("returning", "Returning"),
        ("verifying", "Verifying"),
        ("soaking", "Soaking"),
    ] {
        until(name, &|rollout| rollout.text("/status/active/0/stage") == stage)?;
    }
    for (node, step) in [("preparing", "prepare"), ("working", "work"), ("verifying", "verify")] {
        let running = format!(
            "{PODS}?labelSelector=decant.dev/step={step}&fieldSelector=spec.nodeName={node},status.phase=Running"
        );
        wait::until(&format!("{step} to run on {node}"), || Ok(recorder.lab.api.list(&running)?.pop()))?;
    }
    recorder.await_drain("draining", "Blocked", 1)?;
    recorder.until(&format!("{NODES}/returning"), |node| node["metadata"]["annotations"][REBOOT] == "down")?;
    until("soaking", &|rollout| !rollout.text("/status/active/0/releasedAt").is_empty())?;
    until("halted", &|rollout| rollout.is("Halted") && rollout.text("/status/failures/0/node") == "halted-failed")?;
    until("finished", &|rollout| rollout.is("Complete")).map(drop)
}
