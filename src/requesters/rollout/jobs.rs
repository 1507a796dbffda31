//! The Job of a step, and what its state means. No I/O.

use std::sync::Arc;

use serde_json::{Value, json};

use crate::{
    api::{NodeRollout, RolloutNode, RolloutStep, names},
    model::{ContainerExit, Job, Pod, PodPhase},
    runtime::{Cached, Custom},
    text,
};

/// The exit code by which `prepare` says that there is nothing to do.
pub const NOTHING_TO_DO: i32 = 100;
const LONGEST_OUTPUT: usize = 400;
/// No image has this program, so the guard's container ends without having run anything.
const NO_PROGRAM: &str = "/decant-runs-nothing";

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum StepKind {
    Prepare,
    /// See [`StepJob::guard`].
    Guard,
    Work,
    Verify,
}

pub struct StepJob {
    pub name: String,
    pub manifest: Value,
}

impl StepJob {
    /// The name is the same at every try, and changes with the step. The Job of `work` is made suspended, so that it can
    /// be recorded before it runs.
    pub fn new(rollout: &NodeRollout, entry: &RolloutNode, kind: StepKind, step: &RolloutStep) -> Self {
        let digest = text::digest(&[rollout.identity().uid, entry.node_uid.as_str(), &json!(step).to_string()]);
        let stem: String = rollout.name().replace('.', "-").chars().take(24).collect();
        let name = format!("{}-{kind}-{}-{digest}", stem.trim_end_matches('-'), entry.attempt);
        let labels = json!({names::ROLLOUT: rollout.name(), names::STEP: kind.to_string()});
        let mut pod_labels = labels.clone();
        pod_labels[names::POD_DRAIN[0]] = if kind == StepKind::Guard { "skip" } else { "wait-completed" }.into();
        let manifest = json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": name, "labels": labels},
            "spec": {
                "suspend": kind == StepKind::Work,
                "backoffLimit": 0,
                "activeDeadlineSeconds": step.timeout.delta().num_seconds().max(1),
                "template": {
                    "metadata": {"labels": pod_labels, "annotations": {names::SAFE_TO_EVICT: "false", names::DO_NOT_DISRUPT: "true"}},
                    "spec": pod_spec(rollout, entry, kind, step),
                },
            },
        });
        Self { name, manifest }
    }

    /// The Job that lets the pod of the host step `work` start in the boot `boot_id`, and in no other.
    ///
    /// A kubelet that had no time to report a pod as running starts it again after a reboot, and the host would reboot
    /// twice. So the work's pod needs a directory under `/run`, which a reboot empties, and only this Job's pod has the
    /// kubelet make that directory. It uses the work's image because that is the only one known to be available.
    pub fn guard(rollout: &NodeRollout, entry: &RolloutNode, work: &RolloutStep, boot_id: &str) -> Self {
        // The boot ID is among the arguments so that it is part of the Job's name.
        let command = vec![NO_PROGRAM.to_owned(), text::digest(&[boot_id])];
        let step = RolloutStep { command, env: Vec::new(), env_from: Vec::new(), ..work.clone() };
        Self::new(rollout, entry, StepKind::Guard, &step)
    }
}

fn pod_spec(rollout: &NodeRollout, entry: &RolloutNode, kind: StepKind, step: &RolloutStep) -> Value {
    let own = [("DECANT_NODE", &*entry.node), ("DECANT_ROLLOUT", rollout.name()), ("DECANT_REVISION", &entry.revision)];
    // The kubelet expands $(NAME) in values. These come first, so that the step's own may refer to them.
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
        let (mut mounts, mut volumes) = (Vec::new(), Vec::new());
        if kind != StepKind::Guard {
            container["securityContext"] = json!({"privileged": true});
            mounts.push(json!({"name": "host", "mountPath": "/host"}));
            volumes.push(json!({"name": "host", "hostPath": {"path": "/"}}));
        }
        if matches!(kind, StepKind::Guard | StepKind::Work) {
            let path = format!("/run/decant/{}-{}", rollout.identity().uid, entry.attempt);
            let r#type = if kind == StepKind::Guard { "DirectoryOrCreate" } else { "Directory" };
            mounts.push(json!({"name": "this-boot", "mountPath": "/.decant-this-boot", "readOnly": true}));
            volumes.push(json!({"name": "this-boot", "hostPath": {"path": path, "type": r#type}}));
        }
        container["volumeMounts"] = mounts.into();
        json!({
            "nodeName": entry.node,
            "hostPID": kind != StepKind::Guard,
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
    spec["automountServiceAccountToken"] = step.service_account_name.is_some().into();
    spec
}

/// Each but `Succeeded` has words for a person, which end in the command to learn more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobOutcome {
    /// Nothing shows that its container has started.
    Starting(String),
    Running(String),
    Succeeded,
    /// By the container's own doing, with this code.
    Exited(i32, String),
    /// By a signal, or with no word of how, as when its host goes down.
    Killed(String),
    TimedOut(String),
    /// It never ran, or was stopped by someone.
    Failed(String),
}

impl JobOutcome {
    /// `pods` include the Job's. Its pod knows sooner than the Job does, and more.
    pub fn of(job: &Job, pods: &[Arc<Pod>]) -> Self {
        let (namespace, name) = (&job.meta.namespace, &job.meta.name);
        let pod = pod_of(job, pods);
        let with = |what: &str, verb: &str| format!("{what}; see kubectl -n {namespace} {verb} job/{name}");
        let has_timed_out = job.failure().is_some_and(|failure| failure.reason == "DeadlineExceeded");
        let why_not_started = pod.and_then(|pod| pod.why_not_started().or(pod.unschedulable().map(str::to_owned)));
        let why_not_started = why_not_started.map(|why| text::shorten(&why, LONGEST_OUTPUT));
        match (pod.and_then(|pod| pod.exit()), pod) {
            _ if job.is_complete() => Self::Succeeded,
            _ if has_timed_out => Self::TimedOut(with("did not finish within its timeout", "describe")),
            // A process that is told to stop may exit with 0 halfway through.
            (_, Some(pod)) if pod.meta.is_deleting() && pod.status.phase != PodPhase::Succeeded => {
                Self::Killed(with("had its pod deleted", "describe"))
            }
            (_, Some(pod)) if pod.status.message.contains("shutdown") => {
                Self::Killed(with("was stopped by its host's shutdown", "describe"))
            }
            (Some(exit), _) if exit.exit_code == 0 => Self::Succeeded,
            (Some(exit), _) => {
                let words = with(&format!("exited with code {}{}", exit.exit_code, end_of_output(exit)), "logs");
                if was_killed(exit) { Self::Killed(words) } else { Self::Exited(exit.exit_code, words) }
            }
            (None, Some(pod)) if pod.status.phase == PodPhase::Failed => Self::Failed(with(
                &format!("failed: {}", text::shorten(&pod.status.message, LONGEST_OUTPUT)),
                "describe",
            )),
            _ if job.failure().is_some() => Self::Killed(with("lost its pod", "describe")),
            _ if job.spec.suspend => Self::Failed(with("was suspended", "describe")),
            (_, Some(pod)) if pod.status.phase == PodPhase::Running => Self::Running(Self::not_finished(job)),
            _ => Self::Starting(
                why_not_started
                    .map_or_else(|| Self::not_finished(job), |why| with(&format!("cannot start: {why}"), "describe")),
            ),
        }
    }

    pub fn not_finished(job: &Job) -> String {
        format!("has not finished; see kubectl -n {} describe job/{}", job.meta.namespace, job.meta.name)
    }
}

pub fn pod_of<'a>(job: &Job, pods: &'a [Arc<Pod>]) -> Option<&'a Arc<Pod>> {
    pods.iter().find(|pod| pod.meta.controller().is_some_and(|owner| owner.uid == job.meta.uid))
}

/// SIGHUP, SIGINT, SIGKILL or SIGTERM; or a container that the runtime has lost track of.
fn was_killed(exit: &ContainerExit) -> bool {
    let by_signal = [129, 130, 137, 143].contains(&exit.exit_code) && exit.reason != "OOMKilled";
    by_signal || ["Unknown", "ContainerStatusUnknown"].contains(&exit.reason.as_str())
}

fn end_of_output(exit: &ContainerExit) -> String {
    let reason = Some(&exit.reason).filter(|reason| !["", "Error"].contains(&reason.as_str()));
    let output = Some(text::end_of(&exit.message, LONGEST_OUTPUT)).filter(|output| !output.is_empty());
    reason.map(|reason| format!(" ({reason})")).into_iter().chain(output.map(|output| format!(": {output}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, object, pod};

    #[test]
    fn only_a_signal_or_a_lost_container_may_be_the_hosts_going_down() {
        let exited = |code, reason| json!({"containerStatuses": [{"state": {"terminated": {"exitCode": code, "reason": reason, "message": "a\nb"}}}]});
        let mut shut_down = exited(1, "Error");
        shut_down["message"] = json!("Pod was terminated in response to imminent node shutdown.");
        let waiting = json!({"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull", "message": "no such image"}}}]});
        for (job_failure, status, is_deleting, expected) in [
            (None, Some(exited(0, "Completed")), false, "Succeeded"),
            (None, Some(exited(0, "Completed")), true, "Killed"),
            (
                None,
                Some(exited(3, "Error")),
                false,
                "Exited(3, \"exited with code 3: a b; see kubectl -n jobs logs job/j",
            ),
            (None, Some(exited(255, "Error")), false, "Exited(255"),
            (None, Some(exited(137, "OOMKilled")), false, "Exited(137"),
            (None, Some(exited(143, "Error")), false, "Killed"),
            (None, Some(exited(255, "Unknown")), false, "Killed"),
            (None, Some(json!({"phase": "Failed", "message": "Pod was rejected"})), false, "Failed"),
            (None, Some(waiting), false, "Starting(\"cannot start: ErrImagePull: no such image"),
            (None, None, false, "Starting"),
            (None, Some(json!({"phase": "Running"})), false, "Running"),
            (None, Some(shut_down), false, "Killed"),
            (Some("BackoffLimitExceeded"), None, false, "Killed"),
            (Some("DeadlineExceeded"), Some(exited(143, "Error")), false, "TimedOut"),
        ] {
            let conditions = job_failure.map(|reason| json!([{"type": "Failed", "status": "True", "reason": reason}]));
            let job: Job = object(
                "j",
                json!({}),
                json!({"metadata": {"namespace": "jobs"}, "status": {"conditions": conditions}}),
            );
            let owner =
                json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j-uid", "controller": true});
            let metadata = json!({"ownerReferences": [owner], "deletionTimestamp": is_deleting.then(|| at(0))});
            let pods = Vec::from_iter(status.map(|status| pod("p", json!({"metadata": metadata, "status": status}))));
            let outcome = format!("{:?}", JobOutcome::of(&job, &pods));
            assert!(outcome.starts_with(expected), "{outcome} is not {expected}");
        }
    }
}
