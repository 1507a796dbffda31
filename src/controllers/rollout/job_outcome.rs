//! Works out how a step of a NodeRollout (`prepare`, `work` or `verify`) is doing, from the step's Job, the Job's pod
//! and the Events about the Job. The outcomes distinguish a program that never ran from one that may have run, because
//! a node may go straight back into service only if its work never began. This file does no I/O.

use std::sync::Arc;

use decant_api::names;
use decant_core::text;
use decant_rules::model::{ContainerExit, FailedCreate, Job, Pod, PodPhase};

/// The longest excerpt of a container's output, or of a message from Kubernetes, that an outcome quotes.
const LONGEST_OUTPUT: usize = 400;

/// A rollout's Jobs, with the pods and Events that show their state.
#[derive(Default)]
pub struct KnownJobs {
    pub jobs: Vec<Arc<Job>>,
    pub pods: Vec<Arc<Pod>>,
    /// The Events about Jobs whose pods were refused, oldest first for each Job.
    pub refusals: Vec<Arc<FailedCreate>>,
}

/// The state of a step's Job. Each variant but `Succeeded` has a message, which the caller puts after the step's name,
/// as in "work exited with code 3". Most messages end with a kubectl command that shows more.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JobOutcome {
    /// Nothing shows that the container has started, and nothing is known to prevent it from starting.
    Starting(String),
    /// The pod is refused, fits on no node, or lacks its image or its configuration. Kubernetes keeps trying.
    CannotStart(String),
    /// The kubelet did not admit the pod, and Kubernetes does not try again.
    Rejected(String),
    /// The Job has ended, and no program ran.
    NeverRan(String),
    Running(String),
    Succeeded,
    /// The program ended by itself, with this code.
    Exited(i32, String),
    /// The program ended by a signal or was lost, as when its host or its container runtime restarts.
    Killed(String),
    /// The pod was deleted, by a person or because its Node had gone.
    PodDeleted(String),
    TimedOut(String),
    /// The Job failed in some other way, and its program may have run.
    Failed(String),
}

impl KnownJobs {
    pub fn pod_of(&self, job: &Job) -> Option<&Arc<Pod>> {
        self.pods.iter().find(|pod| pod.meta.controller().is_some_and(|owner| owner.uid == job.meta.uid))
    }

    /// Returns the state of `job`. Most of the answer comes from the Job's pod, whose status is updated sooner than the
    /// Job's and has more detail.
    pub fn outcome(&self, job: &Job) -> JobOutcome {
        let pod = self.pod_of(job).map(Arc::as_ref);
        let job_retracted = job.meta.annotations.get(names::WORK_RETRACTED).filter(|_| job.spec.suspend);
        if let Some(words) = job_retracted.or_else(|| pod?.meta.annotations.get(names::WORK_RETRACTED)) {
            return after_retraction(job, pod, words);
        }
        let described = |what: &str| with_command(job, what, "describe");
        // At the deadline, the Job controller deletes the pod first, and reports the failure only afterwards.
        let deleted_at = pod.filter(|pod| pod.status.phase != PodPhase::Succeeded).and_then(Pod::terminating_since);
        let has_timed_out = job.failure().is_some_and(|failure| failure.reason == "DeadlineExceeded")
            || deleted_at.zip(job.deadline()).is_some_and(|(deleted_at, deadline)| deleted_at >= deadline);
        let kubelets_words = |pod: &Pod| text::shorten(&pod.status.message, LONGEST_OUTPUT);
        match (pod.and_then(Pod::exit), pod) {
            _ if job.is_complete() => JobOutcome::Succeeded,
            _ if has_timed_out => JobOutcome::TimedOut(described("did not finish within its timeout")),
            // A process that is told to stop may exit with 0 halfway through.
            (_, Some(pod)) if pod.meta.is_deleting() && pod.status.phase != PodPhase::Succeeded => {
                JobOutcome::PodDeleted(described("had its pod deleted"))
            }
            (_, Some(pod)) if pod.was_rejected() => JobOutcome::Rejected(format!(
                "was rejected by the kubelet ({}): {}",
                pod.status.reason,
                kubelets_words(pod)
            )),
            (_, Some(pod)) if pod.status.message.contains("shutdown") => {
                JobOutcome::Killed(described("was stopped by its host's shutdown"))
            }
            (Some(exit), _) => by_exit(job, exit),
            (None, Some(pod)) if pod.status.phase == PodPhase::Failed => {
                JobOutcome::Failed(described(&format!("failed: {}", kubelets_words(pod))))
            }
            _ if job.failure().is_some() => JobOutcome::PodDeleted(described("lost its pod")),
            _ if job.spec.suspend => JobOutcome::Failed(described("was suspended")),
            (_, Some(pod)) if pod.status.phase == PodPhase::Running => JobOutcome::Running(not_finished(job)),
            _ => match self.why_not_started(job, pod) {
                Some(why) => JobOutcome::CannotStart(described(&format!(
                    "cannot start: {}",
                    text::shorten(&why, LONGEST_OUTPUT)
                ))),
                None => JobOutcome::Starting(not_finished(job)),
            },
        }
    }

    fn why_not_started(&self, job: &Job, pod: Option<&Pod>) -> Option<String> {
        if let Some(pod) = pod {
            return pod.why_not_started().or(pod.unschedulable().map(str::to_owned));
        }
        // Each Event names a different pod, so the first Event is quoted. Otherwise each of the Job's tries would
        // change the rollout's status.
        let refusal = self.refusals.iter().find(|refusal| refusal.is_about(job))?;
        Some(format!("FailedCreate: {}", refusal.message))
    }
}

fn by_exit(job: &Job, exit: &ContainerExit) -> JobOutcome {
    let words = with_command(job, &format!("exited with code {}{}", exit.exit_code, end_of_output(exit)), "logs");
    match exit.exit_code {
        _ if exit.is_a_failure_to_start() => {
            JobOutcome::NeverRan(with_command(job, &format!("could not be started{}", end_of_output(exit)), "describe"))
        }
        0 => JobOutcome::Succeeded,
        _ if was_killed(exit) => JobOutcome::Killed(words),
        code => JobOutcome::Exited(code, words),
    }
}

/// Returns the state of work that decant stopped ("retracted") because its container could not start. `words` say why
/// it could not. The container may have started after all, just as decant suspended the Job or ended its pod.
fn after_retraction(job: &Job, pod: Option<&Pod>, words: &str) -> JobOutcome {
    match pod {
        _ if job.is_complete() => JobOutcome::Succeeded,
        Some(pod) if pod.has_run() => {
            JobOutcome::Failed(with_command(job, "began just as decant was stopping it, and may be half done", "logs"))
        }
        // The kubelet reports a final phase only once no container of the pod is running.
        Some(pod) if pod.is_finished() => JobOutcome::NeverRan(words.to_owned()),
        None if job.has_been_suspended() => JobOutcome::NeverRan(words.to_owned()),
        _ => JobOutcome::Starting(format!("is being stopped, since it {words}")),
    }
}

pub fn not_finished(job: &Job) -> String {
    with_command(job, "has not finished", "describe")
}

fn with_command(job: &Job, what: &str, verb: &str) -> String {
    format!("{what}; see kubectl -n {} {verb} job/{}", job.meta.namespace, job.meta.name)
}

/// Whether the container was ended by SIGHUP, SIGINT, SIGKILL or SIGTERM, or the container runtime lost track of it. A
/// kill for lack of memory does not count.
fn was_killed(exit: &ContainerExit) -> bool {
    // A process that a signal ends has the exit code 128 plus the number of the signal.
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
    use decant_rules::fixtures::{at, object, pod};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_that_is_deleted_at_the_deadline_has_timed_out_before_its_job_says_so() {
        let fields = json!({"spec": {"activeDeadlineSeconds": 60}, "status": {"startTime": at(0)}});
        let job: Job = object("j", json!({}), fields);
        for (deleted_at, expected) in [(59, "PodDeleted"), (60, "TimedOut")] {
            let owner =
                json!({"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "j-uid", "controller": true});
            let metadata = json!({"ownerReferences": [owner], "deletionTimestamp": at(deleted_at + 30), "deletionGracePeriodSeconds": 30});
            let pods = vec![pod("p", json!({"metadata": metadata}))];
            let outcome = format!("{:?}", KnownJobs { pods, ..KnownJobs::default() }.outcome(&job));
            assert!(outcome.starts_with(expected), "{outcome} is not {expected}");
        }
    }

    #[test]
    fn only_a_signal_or_a_lost_container_may_be_the_hosts_going_down() {
        let exited = |code, reason| json!({"containerStatuses": [{"state": {"terminated": {"exitCode": code, "reason": reason, "message": "a\nb"}}}]});
        let mut shut_down = exited(1, "Error");
        shut_down["message"] = json!("Pod was terminated in response to imminent node shutdown.");
        let waiting = json!({"phase": "Pending", "containerStatuses": [{"state": {"waiting": {"reason": "ErrImagePull", "message": "no such image"}}}]});
        let last_state = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
        let lost = json!({"containerStatuses": [{"state": {"waiting": {"reason": "ContainerCreating"}}, "lastState": last_state}]});
        let restarted = json!({"containerStatuses": [{"state": {"running": {}}, "lastState": last_state}]});
        let mut rejected_after_running = exited(255, "Unknown");
        (rejected_after_running["phase"], rejected_after_running["reason"]) = (json!("Failed"), json!("OutOfcpu"));
        for (job_failure, status, is_deleting, expected) in [
            (None, Some(exited(0, "Completed")), false, "Succeeded"),
            (None, Some(exited(0, "Completed")), true, "PodDeleted"),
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
            (None, Some(lost), false, "Killed"),
            (None, Some(restarted), false, "Running"),
            (None, Some(exited(128, "StartError")), false, "NeverRan"),
            (None, Some(json!({"phase": "Failed", "reason": "OutOfpods"})), false, "Rejected"),
            (
                None,
                Some(json!({"phase": "Failed", "message": "Pod was rejected: imminent node shutdown"})),
                false,
                "Rejected",
            ),
            (None, Some(rejected_after_running), false, "Killed"),
            (None, Some(json!({"phase": "Failed", "reason": "Evicted"})), false, "Failed"),
            (None, Some(waiting), false, "CannotStart(\"cannot start: ErrImagePull: no such image"),
            (None, None, false, "Starting"),
            (None, Some(json!({"phase": "Running"})), false, "Running"),
            (None, Some(shut_down), false, "Killed"),
            (Some("BackoffLimitExceeded"), None, false, "PodDeleted"),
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
            let outcome = format!("{:?}", KnownJobs { pods, ..KnownJobs::default() }.outcome(&job));
            assert!(outcome.starts_with(expected), "{outcome} is not {expected}");
        }
    }
}
