//! Provides stand-ins for the CRDs of Cluster API and OpenShift, and for the Machine controllers of those two systems.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use base64::prelude::*;
use serde_json::{Value, json};

use crate::{
    Lab, Task,
    api::Api,
    objects::{self, NODES, Object},
};

pub const SERVE: &str = "decant.dev/serve";
pub const HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io/decant";
/// While a Machine has this pre-terminate hook annotation, the stand-in controller stops before the step that deletes
/// the infrastructure and the Node.
pub const HOLD_HOST: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/lab";
/// This Machine annotation is the pre-terminate hook that a KubeadmControlPlane removes from its deleted Machines, one
/// Machine at a time.
pub const KUBEADM_CLEANUP: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";
/// The stand-in controller sets this Machine annotation to record how the Machine passed the drain stage. The value is
/// `itself` if the real controller would have run its own drain, and `excluded` if an annotation told it to skip the
/// drain.
pub const DRAINED_BY: &str = "lab/drain";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MachineApi {
    ClusterApi,
    OldClusterApi,
    OpenShift,
}

impl MachineApi {
    pub fn version(self) -> &'static str {
        match self {
            Self::ClusterApi => "cluster.x-k8s.io/v1beta2",
            Self::OldClusterApi => "cluster.x-k8s.io/v1beta1",
            Self::OpenShift => "machine.openshift.io/v1beta1",
        }
    }

    pub fn cluster(self, namespace: &str, name: &str) -> Value {
        objects::object(self.version(), "Cluster", namespace, name).with(json!({"spec": {"paused": false}}))
    }

    /// Returns a Machine of this API. A Cluster API Machine belongs to the Cluster that has the same name as the
    /// namespace.
    pub fn machine(self, namespace: &str, name: &str) -> Value {
        let mut spec = json!({"providerID": format!("lab://{name}")});
        if self != Self::OpenShift {
            let group = "infrastructure.cluster.x-k8s.io";
            let of = if self == Self::ClusterApi {
                json!({"apiGroup": group})
            } else {
                json!({"apiVersion": format!("{group}/v1beta1")})
            };
            let host = of.with(json!({"kind": "Host", "name": name}));
            spec = spec.with(
                json!({"clusterName": namespace, "bootstrap": {"dataSecretName": "none"}, "infrastructureRef": host}),
            );
        }
        objects::object(self.version(), "Machine", namespace, name)
            .with(json!({"metadata": {"finalizers": ["lab/machine"]}, "spec": spec}))
    }
}

pub fn kubeconfig_secret(namespace: &str, cluster: &str, kubeconfig: impl AsRef<[u8]>) -> Value {
    objects::object("v1", "Secret", namespace, &format!("{cluster}-kubeconfig"))
        .with(json!({"data": {"value": BASE64_STANDARD.encode(kubeconfig)}}))
}

/// Returns a CRD that accepts any fields. If the environment variable `DECANT_LAB_CRDS` names a folder, the CRD instead
/// has the real schema from the file `GROUP_PLURAL.yaml` in that folder.
pub fn crd(api_version: &str, kind: &str, scope: &str) -> Result<Value> {
    let (group, version) = api_version.split_once('/').context("no group")?;
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut served = json!({"name": version, "schema": schema, "subresources": {"status": {}}});
    if let Some(folder) = std::env::var_os("DECANT_LAB_CRDS") {
        let real: Value =
            serde_saphyr::from_str(&fs::read_to_string(Path::new(&folder).join(format!("{group}_{plural}.yaml")))?)?;
        served =
            real.each("/spec/versions").iter().find(|own| own["name"] == version).context("no such version")?.clone();
    }
    let versions = [served.with(json!({"served": true, "storage": true}))];
    let spec = json!({"group": group, "scope": scope, "names": {"kind": kind, "plural": plural}, "versions": versions});
    Ok(objects::object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}"))
        .with(json!({"spec": spec})))
}

/// A stand-in Machine controller that runs until this value is dropped.
pub struct MachineController(#[expect(dead_code, reason = "held for its drop")] Task);

impl Lab {
    pub fn install_machine_api(&self, api: MachineApi) -> Result<()> {
        self.api.create(&crd(api.version(), "Machine", "Namespaced")?)?;
        if api == MachineApi::OpenShift {
            self.api.create(&crd("machineconfiguration.openshift.io/v1", "MachineConfigNode", "Cluster")?)?;
        } else {
            self.api.create(&crd(api.version(), "Cluster", "Namespaced")?)?;
            self.api.create(&crd(api.version(), "MachineDrainRule", "Namespaced")?)?;
        }
        self.await_crds()
    }

    /// Starts a stand-in controller that takes the deleted Machines in `namespace` through the stages of deletion. The
    /// Machines' Nodes are in the cluster `workload`. The stand-in evicts no pods.
    pub fn run_machine_controller(&self, api: MachineApi, namespace: &str, workload: &Lab) -> MachineController {
        let (management, workload) = (self.api.clone(), workload.api.clone());
        let machines = objects::collection_of(&api.machine(namespace, "any"));
        MachineController(Task::spawn(async move {
            loop {
                let list = management.send("GET", &machines, &Value::Null).await.unwrap_or_default();
                let deleted: Vec<_> = list.each("/items").iter().filter(|machine| machine.is_deleting()).collect();
                for machine in &deleted {
                    // Errors are ignored, because a write that fails with a conflict is made again in the next round.
                    let _ = go_on(api, machine, &deleted, &management, &workload).await;
                }
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        }))
    }
}

/// Returns whether a KubeadmControlPlane would remove its hook from `machine` now. A KubeadmControlPlane picks the
/// Machine that was deleted first, and breaks ties by name. It also waits until each of its deleted Machines that no
/// longer has the hook is gone.
fn is_next_to_leave_etcd(machine: &Value, deleted: &[&Value]) -> bool {
    let owner = |machine: &Value| machine.text("/metadata/ownerReferences/0/uid").to_owned();
    let place = |machine: &Value| (machine.text("/metadata/deletionTimestamp").to_owned(), machine.name().to_owned());
    let mut siblings = deleted.iter().filter(|other| owner(other) == owner(machine));
    siblings
        .all(|other| other["metadata"]["annotations"][KUBEADM_CLEANUP].is_string() && place(other) >= place(machine))
}

async fn go_on(api: MachineApi, machine: &Value, deleted: &[&Value], management: &Api, workload: &Api) -> Result<()> {
    let annotations = machine["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    let write = async |subresource: &str, patch: Value| {
        let patch = patch.with(json!({"metadata": {"resourceVersion": machine["metadata"]["resourceVersion"]}}));
        management.send("PATCH", &format!("{}{subresource}", machine.path()), &patch).await.map(drop)
    };
    let mut has_hooks = !machine.each("/spec/lifecycleHooks/preDrain").is_empty();
    if api != MachineApi::OpenShift {
        let cluster = api.cluster(machine.text("/metadata/namespace"), machine.text("/spec/clusterName"));
        let cluster = management.send("GET", &cluster.path(), &Value::Null).await?;
        if cluster["spec"]["paused"] == true || annotations.contains_key("cluster.x-k8s.io/paused") {
            return Ok(());
        }
        has_hooks = !cluster.is_deleting()
            && annotations.keys().any(|key| key.starts_with("pre-drain.delete.hook.machine.cluster.x-k8s.io"));
    }
    let (r#type, status, reason) = match (api, has_hooks) {
        (MachineApi::ClusterApi, true) => ("Deleting", "True", "WaitingForPreDrainHook"),
        (MachineApi::ClusterApi, false) => ("Deleting", "True", "WaitingForPreTerminateHook"),
        (_, true) => ("PreDrainDeleteHookSucceeded", "False", "WaitingExternalHook"),
        (_, false) => ("PreDrainDeleteHookSucceeded", "True", "Succeeded"),
    };
    if machine.reason(r#type) != reason {
        let own = objects::ready(status)
            .with(json!({"type": r#type, "reason": reason, "message": "lab", "lastHeartbeatTime": null}));
        let others = machine.each("/status/conditions").iter().filter(|other| other["type"] != r#type).cloned();
        write(
            "/status",
            json!({"status": {"phase": "Deleting", "conditions": others.chain([own]).collect::<Vec<_>>()}}),
        )
        .await
    } else if has_hooks {
        Ok(())
    } else if !annotations.contains_key(DRAINED_BY) {
        let group = if api == MachineApi::OpenShift { "machine.openshift.io" } else { "machine.cluster.x-k8s.io" };
        let by =
            if annotations.contains_key(&format!("{group}/exclude-node-draining")) { "excluded" } else { "itself" };
        write("", json!({"metadata": {"annotations": {DRAINED_BY: by}}})).await
    } else if annotations.contains_key(HOLD_HOST) {
        Ok(())
    } else if annotations.contains_key(KUBEADM_CLEANUP) {
        if is_next_to_leave_etcd(machine, deleted) {
            write("", json!({"metadata": {"annotations": {KUBEADM_CLEANUP: null}}})).await?;
        }
        Ok(())
    } else {
        if let Some(node) = machine["status"]["nodeRef"]["name"].as_str() {
            let _ = workload.send("DELETE", &format!("{NODES}/{node}"), &Value::Null).await;
        }
        write("", json!({"metadata": {"finalizers": null}})).await
    }
}
