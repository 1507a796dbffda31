//! Creates unfinished node removals for the recording of a release: the deletion of an OpenShift Machine, an
//! interrupted `decant undo`, and a deletion that is waiting because of a local volume.

use anyhow::{Result, ensure};
use serde_json::json;

use super::{
    FOREIGN,
    recorder::{Recorder, metadata},
};
use crate::{
    foreign::{HOLD_HOST, SERVE},
    objects::{self, MACHINES, Object},
    proxy::Fault,
};

/// Creates two OpenShift Machines. The Machine `foreign` is being deleted, and a PodDisruptionBudget blocks its drain.
/// The Machine `served` is not being deleted, and only has decant's pre-drain hook.
pub fn drain_a_foreign_machine(recorder: &Recorder) -> Result<()> {
    let (lab, api) = (recorder.lab, &recorder.lab.api);
    let _owner = lab.run_machine_controller(FOREIGN, "default", lab);
    for name in ["foreign", "served"] {
        let node = api.create(&objects::node(name).with(json!({"spec": {"providerID": format!("lab://{name}")}})))?;
        let marks = json!({"metadata": {"labels": {SERVE: "true"}, "annotations": {HOLD_HOST: ""}}});
        let path = api.create(&FOREIGN.machine("default", name).with(marks))?.path();
        api.patch(&format!("{path}/status"), &json!({"status": {"nodeRef": {"name": name, "uid": node.uid()}}}))?;
        recorder.until(&path, |machine| !machine.each("/spec/lifecycleHooks/preDrain").is_empty())?;
    }
    recorder.block("foreign")?;
    api.delete(&FOREIGN.machine("default", "foreign").path())?;
    recorder.await_drain("foreign", "Blocked", 1)
}

/// Interrupts `decant undo` after the deleted Machine `undone` has disappeared, and before the Machine is created
/// again. Only the temporary copy `undone-undo` then has the Machine's hooks. One hook is written as an annotation and
/// the other in `spec.lifecycleHooks`, so that the recording covers both forms.
pub fn cut_an_undo_off(recorder: &Recorder) -> Result<()> {
    let (lab, api) = (recorder.lab, &recorder.lab.api);
    api.create(&objects::node("undone"))?;
    let machine = objects::machine("undone")
        .with(metadata("annotations", json!({"pre-drain.hook.decant.dev/backup": "ops"})))
        .with(json!({"spec": {"lifecycleHooks": {"preTerminate": [{"name": "wipe", "owner": "ops"}]}}}));
    let path = api.create(&machine)?.path();
    recorder.until(&path, |machine| machine.is("NodeLinked"))?;
    api.delete(&path)?;
    recorder.until(&path, |machine| machine.reason("Drained") == "HookPresent")?;

    let proxy = lab.proxy_as(&lab.user_token("admin"))?;
    proxy.set_rule(|call| {
        if call.method == "POST" && call.body.name() == "undone" { Fault::Status(500) } else { Fault::None }
    });
    let ran =
        lab.command(recorder.decant, &lab.kubeconfig_for(&proxy.url, "any")?).args(["undo", "undone"]).output()?;
    let has_copy = api.get(&format!("{MACHINES}/undone-undo"))?.is_some();
    ensure!(has_copy && api.get(&path)?.is_none(), "the undo was not cut off: {ran:?}");
    Ok(())
}

/// Deletes the Machine `storing`. A DrainPolicy keeps the Machine's drain waiting, because the node has a
/// PersistentVolume that no other node can reach.
pub fn protect_a_volume(recorder: &Recorder) -> Result<()> {
    let (lab, api) = (recorder.lab, &recorder.lab.api);
    let only_it = ("kubernetes.io/hostname", "storing");
    api.create(&objects::node("storing"))?;
    lab.create_volume(&objects::volume("default", "data", only_it))?;
    let spec = json!({"nodeSelector": {"matchLabels": {only_it.0: only_it.1}}, "protectLocalVolumes": true});
    let policy =
        api.create(&objects::object("decant.dev/v1", "DrainPolicy", "", "storage").with(json!({"spec": spec})))?;
    recorder.until(&policy.path(), |policy| policy.is("Valid"))?;
    let path = api.create(&objects::machine("storing"))?.path();
    recorder.until(&path, |machine| machine.is("NodeLinked"))?;
    api.delete(&path)?;
    recorder.until(&path, |machine| machine.message("Drained").contains("default-data")).map(drop)
}
