//! Builds the manifest of the Job that runs one step of a NodeRollout (`prepare`, `work` or `verify`) for one node. A
//! step with `host: true` runs privileged on the node itself. Any other step runs unprivileged on a different node.
//! This file does no I/O.
//!
//! An `entry` is the record, in the rollout's status, of one attempt (one try on one node). A rerun is a new Job for a
//! step whose previous Job was rejected or cut short. A trial is a Job whose pod is like a step's pod but runs no
//! program.

use decant_api::{NodeRollout, RolloutNode, RolloutStep, names};
use decant_core::{Cached, Custom, text};
use serde_json::{Value, json};

/// The exit code by which `prepare` says that there is nothing to do.
pub const NOTHING_TO_DO: i32 = 100;
/// No image has this program, so the container of a trial ends without having run anything.
const NO_PROGRAM: &str = "/decant-runs-nothing";

/// Which step a Job runs. The lowercase name appears in the Job's name and labels, and in messages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum StepKind {
    Prepare,
    /// See [`StepJob::trial`].
    Trial,
    Work,
    Verify,
}

/// A Job that is ready to be created.
pub struct StepJob {
    pub name: String,
    pub manifest: Value,
}

impl StepJob {
    /// Builds the Job that runs `step` for the node of `entry`. The Job's name is deterministic, so a later reconcile
    /// finds the same Job. The name changes with the attempt (one try of the rollout on one node), with the step's
    /// definition and with each rerun.
    ///
    /// The Job of `work` is created suspended, so that it can be recorded in the rollout's status before it runs.
    pub fn new(rollout: &NodeRollout, entry: &RolloutNode, kind: StepKind, step: &RolloutStep) -> Self {
        let rerun = if entry.reruns == 0 { String::new() } else { entry.reruns.to_string() };
        let digest =
            text::digest(&[rollout.identity().uid, entry.node_uid.as_str(), &format!("{}{rerun}", json!(step))]);
        // The rollout's name is cut short because a Job's name has to fit in a label value of 63 characters.
        let stem: String = rollout.name().replace('.', "-").chars().take(24).collect();
        let name = format!("{}-{kind}-{}-{digest}", stem.trim_end_matches('-'), entry.attempt);
        let labels = json!({names::ROLLOUT: rollout.name(), names::STEP: kind.to_string()});
        let mut pod_labels = labels.clone();
        // This label tells a drain of the pod's node to ignore a trial, and to wait for any other step to complete.
        pod_labels[names::POD_DRAIN[0]] = if kind == StepKind::Trial { "skip" } else { "wait-completed" }.into();
        // A trial has no deadline. At its deadline a Job deletes its pod, which would lose the reason why the pod could
        // not start.
        let deadline = (kind != StepKind::Trial).then(|| step.timeout.delta().num_seconds().max(1));
        let manifest = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels},
            "spec": {
                "suspend": kind == StepKind::Work,
                "backoffLimit": 0,
                "activeDeadlineSeconds": deadline,
                "template": {
                    "metadata": {"labels": pod_labels, "annotations": {names::SAFE_TO_EVICT: "false", names::DO_NOT_DISRUPT: "true"}},
                    "spec": pod_spec(rollout, entry, kind, step),
                },
            },
        });
        Self { name, manifest }
    }

    /// Builds a trial: a Job whose pod is like the pod of `step`, but runs no program. The trial shows, before the node
    /// is cordoned, whether the API server and the kubelet accept such a pod, and whether the pod can be scheduled and
    /// can get its image and its Secrets.
    ///
    /// The trial of a host step also restricts the work to the host's current boot, `boot_id`. If the work reboots the
    /// host before the kubelet has reported the pod as running, the kubelet starts the pod again afterwards, and the
    /// host would reboot twice. To prevent that, the work's pod mounts a directory under `/run` that must already
    /// exist. Only a trial makes the kubelet create the directory, and a reboot deletes it.
    pub fn trial(rollout: &NodeRollout, entry: &RolloutNode, step: &RolloutStep, boot_id: &str) -> Self {
        // The boot ID is among the arguments so that it is part of the Job's name.
        let command = vec![NO_PROGRAM.to_owned(), text::digest(&[boot_id])];
        Self::new(rollout, entry, StepKind::Trial, &RolloutStep { command, ..step.clone() })
    }
}

fn pod_spec(rollout: &NodeRollout, entry: &RolloutNode, kind: StepKind, step: &RolloutStep) -> Value {
    let own = [("DECANT_NODE", &*entry.node), ("DECANT_ROLLOUT", rollout.name()), ("DECANT_REVISION", &entry.revision)];
    // The kubelet expands $(NAME) in values, so `$` is escaped. decant's variables come first, so that the step's
    // variables can refer to them.
    let own = own.map(|(name, value)| json!({"name": name, "value": value.replace('$', "$$")}));
    let mut container = json!({
        "name": kind.to_string(),
        "image": step.image,
        "command": step.command,
        "env": own.iter().chain(&step.env).collect::<Vec<_>>(),
        "envFrom": step.env_from,
        "resources": step.resources,
        "terminationMessagePolicy": "FallbackToLogsOnError",
    });
    let mut spec = if step.host {
        container["securityContext"] = json!({"privileged": true});
        let mut mounts = vec![json!({"name": "host", "mountPath": "/host"})];
        let mut volumes = vec![json!({"name": "host", "hostPath": {"path": "/"}})];
        if matches!(kind, StepKind::Trial | StepKind::Work) {
            let path = format!("/run/decant/{}-{}", rollout.identity().uid, entry.attempt);
            let r#type = if kind == StepKind::Trial { "DirectoryOrCreate" } else { "Directory" };
            mounts.push(json!({"name": "this-boot", "mountPath": "/.decant-this-boot", "readOnly": true}));
            volumes.push(json!({"name": "this-boot", "hostPath": {"path": path, "type": r#type}}));
        }
        container["volumeMounts"] = mounts.into();
        json!({
            "nodeName": entry.node,
            "hostPID": true,
            "hostNetwork": true,
            "tolerations": [{"operator": "Exists"}],
            "volumes": volumes,
        })
    } else {
        container["securityContext"] =
            json!({"allowPrivilegeEscalation": false, "seccompProfile": {"type": "RuntimeDefault"}});
        let elsewhere = json!({"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [entry.node]}]});
        json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [elsewhere]}}}})
    };
    spec["containers"] = json!([container]);
    spec["restartPolicy"] = "Never".into();
    spec["imagePullSecrets"] = json!(step.image_pull_secrets);
    spec["serviceAccountName"] = json!(step.service_account_name);
    spec["priorityClassName"] = json!(step.priority_class_name);
    spec["automountServiceAccountToken"] = step.service_account_name.is_some().into();
    spec
}
