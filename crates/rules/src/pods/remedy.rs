//! The kubectl commands that blockers offer.

use decant_api::{Remedy, names};
use serde_json::{Value, json};

use crate::model::{Budget, BudgetSpec, Pod};

/// A budget's name may have any character in it, so every word is quoted.
fn kubectl<'a>(purpose: impl Into<String>, arguments: impl IntoIterator<Item = &'a str>) -> Remedy {
    let command = shlex::try_join(["kubectl"].into_iter().chain(arguments)).unwrap_or_default();
    Remedy { purpose: purpose.into(), command, restore: Vec::new() }
}

fn on_pod(purpose: impl Into<String>, verb: &str, pod: &Pod, flags: &[&str]) -> Remedy {
    kubectl(purpose, [&["-n", &pod.meta.namespace, verb, "pod", &pod.meta.name], flags].concat())
}

/// Patches the `spec` of budgets of one namespace. `as_it_is` gives the patch that puts a budget back afterwards.
fn loosen(purpose: String, budgets: &[&Budget], spec: &Value, as_it_is: impl Fn(&BudgetSpec) -> Value) -> Remedy {
    let patch = |budgets: &[&Budget], spec: &Value| {
        let namespace = budgets.first().map_or("", |budget| &budget.meta.namespace);
        let (names, patch) =
            (budgets.iter().map(|budget| budget.meta.name.as_str()), json!({"spec": spec}).to_string());
        kubectl("", ["-n", namespace, "patch", "pdb"].into_iter().chain(names).chain(["--type", "merge", "-p", &patch]))
            .command
    };
    let restore = budgets.iter().map(|budget| patch(&[budget], &as_it_is(&budget.spec))).collect();
    Remedy { purpose, command: patch(budgets, spec), restore }
}

pub fn let_unready_pods_go(budget: &Budget) -> Remedy {
    let purpose = format!("have budget {} let unready pods go", budget.meta.name);
    let as_it_is = |spec: &BudgetSpec| json!({"unhealthyPodEvictionPolicy": spec.unhealthy_pod_eviction_policy});
    loosen(purpose, &[budget], &json!({"unhealthyPodEvictionPolicy": "AlwaysAllow"}), as_it_is)
}

/// A whole number is the one form of budget that can be counted whoever owns the pods.
pub fn relax(budget: &Budget, pods: usize) -> Remedy {
    let least = pods.saturating_sub(1);
    let purpose = format!("relax budget {} to {least} of its {pods} available", budget.meta.name);
    let as_it_is =
        |spec: &BudgetSpec| json!({"minAvailable": spec.min_available, "maxUnavailable": spec.max_unavailable});
    loosen(purpose, &[budget], &json!({"minAvailable": least, "maxUnavailable": null}), as_it_is)
}

/// Keeps an operator's budget, which would come back, or else the one that guards the most pods. The others lose their
/// selectors and so select nothing, which unlike a deletion can be taken back exactly.
pub fn keep_one_budget(budgets: &[std::sync::Arc<Budget>]) -> Option<Remedy> {
    let kept = budgets.iter().max_by_key(|budget| {
        (!budget.meta.owner_references.is_empty(), budget.status.expected_pods, budget.status.desired_healthy)
    })?;
    let others: Vec<_> =
        budgets.iter().map(AsRef::as_ref).filter(|budget| budget.meta.name != kept.meta.name).collect();
    let select_alike = budgets.iter().all(|budget| budget.spec.selector == kept.spec.selector);
    let warning = if select_alike { "" } else { ", which leaves any pod that it does not select unguarded" };
    let purpose = format!("keep only budget {}{warning}", kept.meta.name);
    Some(loosen(purpose, &others, &json!({"selector": null}), |spec| json!({"selector": spec.selector})))
}

pub fn describe(pod: &Pod) -> Remedy {
    on_pod(format!("see why {} is not ready", pod.meta.name), "describe", pod, &[])
}

pub fn leave_on_the_node(pod: &Pod) -> Remedy {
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

/// `namespace` is the controller's.
pub fn grant_surge(namespace: &str) -> Remedy {
    let (role, account) = (names::SURGE_ROLE, format!("{namespace}:decant"));
    let arguments = ["create", "clusterrolebinding", role, "--clusterrole", role, "--serviceaccount", &account];
    kubectl("let decant patch pods, which Surge needs", arguments)
}

/// The command that lays an overlay over the install in `namespace`.
pub fn apply_overlay(overlay: &str, namespace: &str) -> String {
    let flag = if namespace == names::DEFAULT_NAMESPACE { String::new() } else { format!(" --namespace {namespace}") };
    format!("decant manifests --{overlay} --only-overlays{flag} | kubectl apply -f -")
}
