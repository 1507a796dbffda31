//! This part of the end-to-end test runs the steps of a NodeRollout on the real node. The steps have access to the
//! host's file system, but they only read a file that the test has created.

use std::fs;

use anyhow::Result;
use decant_lab::{
    Lab,
    objects::{self, Object},
    wait,
};
use serde_json::json;

use super::{busybox, check};

/// The steps read this file. It is under `/run`, which is a private mount in the test's mount namespace.
const FILE: &str = "/run/decant-e2e-step";

pub fn play(lab: &Lab) -> Result<()> {
    println!("# Running a rollout with steps on the host");
    lab.kubectl(&["apply", "-k", "config/rollouts/"])?;
    fs::write(FILE, "seen on the host")?;
    let step =
        |script: &str| json!({"image": busybox::IMAGE, "host": true, "command": ["/busybox", "sh", "-c", script]});
    let work = step(&format!("/busybox grep -q seen /host{FILE}"));
    let verify = step(&format!("echo \"$DECANT_NODE: $(/busybox cat /host{FILE})\"; exit 3"));
    let path = lab.api.create(&objects::rollout("steps", json!({}), json!({"work": work, "verify": verify})))?.path();
    let await_condition = |name| wait::until(name, || Ok(lab.api.get(&path)?.filter(|rollout| rollout.is(name))));

    let failure = await_condition("Halted")?["status"]["failures"][0].take();
    check(failure["stage"] == "Verifying", "the work found the host's file under /host, and succeeded")?;
    let output = format!("exited with code 3: {}: seen on the host", super::node::NAME);
    check(failure.text("/message").contains(&output), "the failure of verify has its exit code and its output")?;

    lab.api.patch(&path, &json!({"spec": {"revision": "2", "verify": null, "work": step("exit 4")}}))?;
    let job = wait::until("the work to fail", || {
        let failure = lab.api.get(&path)?.unwrap_or_default()["status"]["failures"][0].clone();
        Ok((failure["revision"] == "2").then(|| failure.text("/job").to_owned()))
    })?;
    start_again_after_a_reboot(lab, &job)?;
    end_a_pod_that_cannot_start(lab)?;

    lab.api.patch(&path, &json!({"spec": {"revision": "3", "work": step("true")}}))?;
    check(
        await_condition("Complete")?["status"]["nodes"]["done"] == 1,
        "a new revision cleared the halt, and the node is done",
    )?;
    lab.api.delete(&path)?;
    wait::until("the rollout to go", || Ok(lab.api.get(&path)?.is_none().then_some(())))
}

/// Checks that a rollout's work cannot run a second time after a reboot. The function removes decant's directories from
/// `/run`, as a reboot would, and then creates another pod from the template of `job`, the Job that ran the work. The
/// kubelet must refuse to start that pod.
fn start_again_after_a_reboot(lab: &Lab, job: &str) -> Result<()> {
    let job = lab.api.get(&format!("/apis/batch/v1/namespaces/decant-jobs/jobs/{job}"))?.unwrap_or_default();
    fs::remove_dir_all("/run/decant")?;
    let again = objects::object("v1", "Pod", "decant-jobs", "again");
    let again = lab.api.create(&again.with(json!({"spec": job["spec"]["template"]["spec"]})))?.path();
    let events = "/api/v1/namespaces/decant-jobs/events?fieldSelector=involvedObject.name=again,reason=FailedMount";
    wait::until("the kubelet to refuse the pod", || Ok(lab.api.list(events)?.pop()))?;
    let is_pending = lab.api.get(&again)?.is_some_and(|pod| pod["status"]["phase"] == "Pending");
    check(is_pending, "the work cannot start again once a reboot has emptied /run")?;
    lab.api.delete(&again).map(drop)
}

/// Checks what decant relies on when it stops work that cannot start: the kubelet ends a waiting pod whose
/// `activeDeadlineSeconds` have passed, keeps the pod, and reports no exit of a container that it never created.
fn end_a_pod_that_cannot_start(lab: &Lab) -> Result<()> {
    let container = json!({"name": "work", "image": "localhost/absent:e2e", "imagePullPolicy": "Never"});
    let spec = json!({"nodeName": super::node::NAME, "hostNetwork": true, "restartPolicy": "Never", "containers": [container]});
    let path =
        lab.api.create(&objects::object("v1", "Pod", "decant-jobs", "stuck").with(json!({"spec": spec})))?.path();
    let await_text =
        |pointer, text| wait::until(text, || Ok(lab.api.get(&path)?.filter(|pod| pod.text(pointer) == text)));
    await_text("/status/containerStatuses/0/state/waiting/reason", "ErrImageNeverPull")?;
    lab.api.patch(&path, &json!({"spec": {"activeDeadlineSeconds": 1}}))?;
    let ended = await_text("/status/phase", "Failed")?;
    let exit_reason = ended.text("/status/containerStatuses/0/state/terminated/reason");
    check(["", "ContainerStatusUnknown"].contains(&exit_reason), "a pod that cannot start is ended, and shows no run")?;
    lab.api.delete(&path).map(drop)
}
