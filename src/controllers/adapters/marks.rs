//! Builds the merge patches with which decant changes a Machine of Cluster API or OpenShift. The marks that decant puts
//! on such a Machine are its pre-drain hook and a few annotations. The hook is an annotation for Cluster API, and an
//! entry in `spec.lifecycleHooks` for OpenShift.
//!
//! This file does no I/O. A function that returns an optional patch returns `None` if the Machine needs no change. A
//! shard is the set of Machines that one install of decant serves.
//!
//! A pre-drain hook makes the Machine's own controller wait, before it drains a deleted Machine's node, until the hook
//! is removed.

use decant_api::{Reason, Time, names};
use decant_core::{stamp, text};
use decant_rules::{
    model::{ForeignMachine, MachineSystem},
    policy::Wait,
};
use serde_json::{Value, json};

const CLUSTER_API_HELP: &str =
    "decant drains this node. If decant is not running, remove this annotation, or run: decant forget --all";
const OPENSHIFT_HELP: &str = "decant drains this node. If decant is not running, remove the entry named decant from \
                              spec.lifecycleHooks.preDrain, or run: decant forget --all";

/// Adds decant's hook to a Machine that is not being deleted, and records that `shard` serves the Machine.
pub fn hook(machine: &ForeignMachine, shard: &str) -> Option<Value> {
    let mut patch = without_copied_marks(machine);
    patch["metadata"]["annotations"][names::SHARD] = json!((shard != names::DEFAULT_SHARD).then_some(shard));
    set_hook(&mut patch, machine, true);
    unless_in_place(machine, patch)
}

/// Removes decant's hook. On a deleted Machine, the same patch records `result`, unless [`end_drain`] has already
/// recorded a result.
pub fn unhook(machine: &ForeignMachine, result: Reason) -> Option<Value> {
    let mut patch = if !machine.meta.is_deleting() {
        without_copied_marks(machine)
    } else if is_excluded_by_decant(machine) {
        json!({})
    } else {
        json!({"metadata": {"annotations": {names::DRAIN_RESULT: result.to_string(), names::DRAIN_SINCE: null}}})
    };
    set_hook(&mut patch, machine, false);
    // decant's `skip-remediation` annotation is removed with the hook. Nothing would remove it later, and the Machine
    // would then never be remediated.
    if machine.is_remediation_skipped_by_decant() {
        patch["metadata"]["annotations"][names::SKIP_REMEDIATION] = Value::Null;
    }
    unless_in_place(machine, patch)
}

/// Removes decant's hook, and adds the annotation that keeps the Machine's own controller from draining the node again.
pub fn end_drain(machine: &ForeignMachine, result: Reason) -> Value {
    let mut patch = unhook(machine, result).unwrap_or_default();
    patch["metadata"]["annotations"][machine.system().exclude_annotation()] = names::EXCLUDED_BY_DECANT.into();
    patch
}

/// Records that `shard` is draining the Machine's node. `since` is when the Machine's drain timeout began to run, or
/// `None` if the drain is queued and the timeout is not running.
pub fn draining(machine: &ForeignMachine, shard: &str, since: Option<Time>) -> Option<Value> {
    let shard = (shard != names::DEFAULT_SHARD).then_some(shard);
    let since = since.map_or(names::DRAIN_IS_QUEUED.to_owned(), stamp);
    let annotations = json!({names::DRAIN_SINCE: since, names::SHARD: shard, names::DRAIN_RESULT: null});
    unless_in_place(machine, json!({"metadata": {"annotations": annotations}}))
}

/// Tells MachineHealthChecks to leave the Machine alone.
pub fn skip_remediation() -> Value {
    json!({"metadata": {"annotations": {names::SKIP_REMEDIATION: names::SKIPPED_BY_DECANT}}})
}

/// Lets MachineHealthChecks remediate the Machine again.
pub fn resume_remediation() -> Value {
    json!({"metadata": {"annotations": {names::SKIP_REMEDIATION: null}}})
}

/// Removes the annotation that has the start time of the drain timeout or says that the drain is queued, so that the
/// timeout starts from zero when the drain resumes.
pub fn stop_timeout(machine: &ForeignMachine) -> Option<Value> {
    unless_in_place(machine, json!({"metadata": {"annotations": {names::DRAIN_SINCE: null}}}))
}

/// Records the drain's reason and message in an annotation. OpenShift's Machines get this annotation in place of a
/// condition, because OpenShift's controller overwrites a Machine's whole list of conditions.
pub fn drain_status(machine: &ForeignMachine, Wait { reason, message, .. }: &Wait) -> Option<Value> {
    let status = format!("{reason}: {}", text::shorten(message, 2000));
    unless_in_place(machine, json!({"metadata": {"annotations": {names::DRAIN_STATUS: status}}}))
}

/// Returns the command that removes decant's hook. The command works whether or not decant is running.
pub fn how_to_unhook(machine: &ForeignMachine) -> String {
    let (namespace, system) = (&machine.meta.namespace, machine.system());
    let object = format!("machines.{} {}", system.group(), machine.meta.name);
    let index = machine.openshift_hooks().iter().position(|hook| hook["name"] == names::OPENSHIFT_HOOK);
    let Some(path) = index.map(|index| format!("/spec/lifecycleHooks/preDrain/{index}")) else {
        return format!("kubectl -n {namespace} annotate {object} {}-", names::CLUSTER_API_HOOK);
    };
    // The `test` operation makes the command fail if another hook has moved to this index in the meantime.
    let test = json!({"op": "test", "path": format!("{path}/name"), "value": names::OPENSHIFT_HOOK});
    format!("kubectl -n {namespace} patch {object} --type=json -p '{}'", json!([test, {"op": "remove", "path": path}]))
}

/// The command that lets Cluster API finish a deleted Machine without waiting for its KubeadmControlPlane.
pub fn how_to_skip_kubeadm_cleanup(namespace: &str, machine: &str) -> String {
    let group = MachineSystem::ClusterApi.group();
    format!("kubectl -n {namespace} annotate machines.{group} {machine} {}-", names::KUBEADM_CLEANUP_HOOK)
}

fn is_excluded_by_decant(machine: &ForeignMachine) -> bool {
    machine.meta.annotations.get(machine.system().exclude_annotation()) == Some(names::EXCLUDED_BY_DECANT)
}

/// Returns a patch that removes decant's annotations about a drain. A `clusterctl move` or a restore can copy them from
/// a deleted Machine to a Machine that is not being deleted.
fn without_copied_marks(machine: &ForeignMachine) -> Value {
    let mut annotations =
        json!({names::SHARD: null, names::DRAIN_STATUS: null, names::DRAIN_RESULT: null, names::DRAIN_SINCE: null});
    if is_excluded_by_decant(machine) {
        annotations[machine.system().exclude_annotation()] = Value::Null;
    }
    json!({"metadata": {"annotations": annotations}})
}

fn set_hook(patch: &mut Value, machine: &ForeignMachine, is_wanted: bool) {
    let annotations = &mut patch["metadata"]["annotations"];
    match machine.system() {
        // The value of an existing hook annotation is not corrected, because another controller may be copying that
        // value to the Machine.
        MachineSystem::ClusterApi if machine.has_hook() == is_wanted => {}
        MachineSystem::ClusterApi => {
            annotations[names::CLUSTER_API_HOOK] = json!(is_wanted.then_some(CLUSTER_API_HELP));
        }
        MachineSystem::Openshift => {
            annotations[names::HOOK_HELP] = json!(is_wanted.then_some(OPENSHIFT_HELP));
            if machine.has_hook() != is_wanted {
                let others = machine.openshift_hooks().iter().filter(|hook| hook["name"] != names::OPENSHIFT_HOOK);
                let own = is_wanted.then(|| json!({"name": names::OPENSHIFT_HOOK, "owner": names::OPENSHIFT_HOOK}));
                let hooks: Vec<_> = others.cloned().chain(own).collect();
                patch["spec"] = json!({"lifecycleHooks": {"preDrain": Some(hooks).filter(|hooks| !hooks.is_empty())}});
            }
        }
    }
}

/// Drops from `patch` the annotations that it would leave unchanged, and returns `None` if no change remains.
fn unless_in_place(machine: &ForeignMachine, mut patch: Value) -> Option<Value> {
    let mut annotations = patch["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|key, value| machine.meta.annotations.get(key) != value.as_str());
    let changes_something = !annotations.is_empty() || patch.get("spec").is_some();
    patch["metadata"]["annotations"] = annotations.into();
    changes_something.then_some(patch)
}
