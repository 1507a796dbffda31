//! A rollout's steps on the real node. They only read a file that this test has made.

use std::fs;

use anyhow::Result;
use decant_lab::{
    Lab,
    objects::{self, Object},
    wait,
};
use serde_json::json;

use super::{busybox, check};

/// Under a folder that is private to the test.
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

    lab.api.patch(&path, &json!({"spec": {"revision": "2", "verify": null}}))?;
    check(
        await_condition("Complete")?["status"]["nodes"]["done"] == 1,
        "a new revision cleared the halt, and the node is done",
    )?;
    lab.api.delete(&path)?;
    wait::until("the rollout to go", || Ok(lab.api.get(&path)?.is_none().then_some(())))
}
