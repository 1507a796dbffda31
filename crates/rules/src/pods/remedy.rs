//! Builds the commands that decant suggests for a pod that blocks a drain. decant only prints these commands, and an
//! operator chooses whether to run them.
//!
//! A remedy that loosens a PodDisruptionBudget (PDB) also has the commands that restore the PDB afterwards.

use decant_api::{Remedy, names};
use serde_json::{Value, json};

use crate::model::{BudgetSpec, Pod, PodDisruptionBudget};

/// Builds a kubectl command with shell quoting, because a PDB's name may contain any character.
fn kubectl<'a>(purpose: impl Into<String>, arguments: impl IntoIterator<Item = &'a str>) -> Remedy {
    let command = shlex::try_join(["kubectl"].into_iter().chain(arguments)).unwrap_or_default();
    Remedy { purpose: purpose.into(), command, restore: Vec::new() }
}

fn on_pod(purpose: impl Into<String>, verb: &str, pod: &Pod, flags: &[&str]) -> Remedy {
    kubectl(purpose, [&["-n", &pod.meta.namespace, verb, "pod", &pod.meta.name], flags].concat())
}

/// Builds a remedy that patches the `spec` of PDBs in one namespace. `as_it_is` returns the patch that restores a PDB.
fn loosen(
    purpose: String,
    budgets: &[&PodDisruptionBudget],
    spec: &Value,
    as_it_is: impl Fn(&BudgetSpec) -> Value,
) -> Remedy {
    let patch = |budgets: &[&PodDisruptionBudget], spec: &Value| {
        let namespace = budgets.first().map_or("", |budget| &budget.meta.namespace);
        let (names, patch) =
            (budgets.iter().map(|budget| budget.meta.name.as_str()), json!({"spec": spec}).to_string());
        kubectl("", ["-n", namespace, "patch", "pdb"].into_iter().chain(names).chain(["--type", "merge", "-p", &patch]))
            .command
    };
    let restore = budgets.iter().map(|budget| patch(&[budget], &as_it_is(&budget.spec))).collect();
    Remedy { purpose, command: patch(budgets, spec), restore }
}

pub fn let_unready_pods_go(budget: &PodDisruptionBudget) -> Remedy {
    let purpose = format!("let PodDisruptionBudget {} allow evicting unready pods", budget.meta.name);
    let as_it_is = |spec: &BudgetSpec| json!({"unhealthyPodEvictionPolicy": spec.unhealthy_pod_eviction_policy});
    loosen(purpose, &[budget], &json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"}), as_it_is)
}

/// Returns a remedy that lets one of the PDB's `pods` be evicted. It sets `minAvailable` to a whole number, which is
/// the only form that Kubernetes can evaluate no matter what owns the pods.
pub fn relax(budget: &PodDisruptionBudget, pods: usize) -> Remedy {
    let least = pods.saturating_sub(1);
    let warning = if pods == 1 { ", which lets its only pod go down" } else { "" };
    let purpose = format!("relax PodDisruptionBudget {} to minAvailable {least} of {pods}{warning}", budget.meta.name);
    let as_it_is =
        |spec: &BudgetSpec| json!({"minAvailable": spec.min_available, "maxUnavailable": spec.max_unavailable});
    loosen(purpose, &[budget], &json!({"minAvailable": least, "maxUnavailable": null}), as_it_is)
}

/// Returns a remedy for a pod that several PDBs select. It keeps a PDB that an operator owns, since the operator would
/// restore that PDB anyway, or else the PDB that covers the most pods. The other PDBs lose their selectors and so
/// select nothing, which unlike a deletion can be undone exactly.
pub fn keep_one_budget(budgets: &[std::sync::Arc<PodDisruptionBudget>]) -> Option<Remedy> {
    // A tie in ownership and in the number of pods goes to the PDB that requires the most healthy pods.
    let kept = budgets.iter().max_by_key(|budget| {
        (!budget.meta.owner_references.is_empty(), budget.status.expected_pods, budget.status.desired_healthy)
    })?;
    let others: Vec<_> =
        budgets.iter().map(AsRef::as_ref).filter(|budget| budget.meta.name != kept.meta.name).collect();
    let select_alike = budgets.iter().all(|budget| budget.spec.selector == kept.spec.selector);
    let warning = if select_alike { "" } else { ", which leaves any pod that it does not select unprotected" };
    let purpose = format!("keep only PodDisruptionBudget {}{warning}", kept.meta.name);
    Some(loosen(purpose, &others, &json!({"selector": null}), |spec| json!({"selector": spec.selector})))
}

pub fn describe(pod: &Pod) -> Remedy {
    on_pod(format!("see why {} is not ready", pod.meta.name), "describe", pod, &[])
}

pub fn leave_on_the_node(pod: &Pod) -> Remedy {
    // `POD_DRAIN[0]` is decant's own label, `decant.dev/drain`.
    let label = format!("{}=skip", names::POD_DRAIN[0]);
    on_pod(format!("leave {} running on the node", pod.meta.name), "label", pod, &["--overwrite", &label])
}

pub fn remove_finalizers(pod: &Pod) -> Remedy {
    let purpose = format!("remove the finalizers of {}, which skips their owners' clean-up", pod.meta.name);
    on_pod(purpose, "patch", pod, &["--type", "merge", "-p", &json!({"metadata": {"finalizers": null}}).to_string()])
}

pub fn force_delete(pod: &Pod) -> Remedy {
    let purpose = format!("stop waiting for {}, once you know that its containers have stopped", pod.meta.name);
    on_pod(purpose, "delete", pod, &["--force", "--grace-period", "0"])
}

/// Returns a remedy that grants the permission that Surge needs. `namespace` is where the controller is installed.
pub fn grant_surge(namespace: &str) -> Remedy {
    let (role, account) = (names::SURGE_ROLE, format!("{namespace}:decant"));
    let arguments = ["create", "clusterrolebinding", role, "--clusterrole", role, "--serviceaccount", &account];
    kubectl("let decant patch pods, which Surge needs", arguments)
}

/// Returns the command that applies an optional part of the manifests to the installation in `namespace`.
pub fn apply_overlay(overlay: &str, namespace: &str) -> String {
    let flag = if namespace == names::DEFAULT_NAMESPACE { String::new() } else { format!(" --namespace {namespace}") };
    format!("decant manifests --{overlay} --only-overlays{flag} | kubectl apply -f -")
}

/// Returns a remedy from an object's status in a form that is safe to paste. Anyone who can write that status chooses
/// the commands, so each is split and quoted again, and is left out unless it is a single call of kubectl.
pub fn requoted(remedy: &Remedy) -> Option<Remedy> {
    let requote = |command: &String| {
        let words = shlex::split(command).filter(|words| words.first().is_some_and(|program| program == "kubectl"))?;
        shlex::try_join(words.iter().map(String::as_str)).ok()
    };
    let restore = remedy.restore.iter().filter_map(requote).collect();
    Some(Remedy { purpose: remedy.purpose.clone(), command: requote(&remedy.command)?, restore })
}
