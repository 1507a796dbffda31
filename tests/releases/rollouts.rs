//! The stored rollouts go on from the stage that each was in, and repeat nothing.

use std::collections::{BTreeMap, BTreeSet};

use decant_lab::{
    host,
    objects::{AFTER_REBOOT, REBOOT, ROLLOUTS},
};

use super::recording::{Recording, annotation, get, is_as_new, unblock};
use crate::support::*;

const WORK: &str = "decant.dev/work";
const WORK_STARTED: &str = "decant.dev/work-started";

/// Each rollout, the stage of its active node, and how many of its nodes are in the end done and skipped.
const STORED: [(&str, &str, u64, u64); 10] = [
    ("draining", "Draining", 1, 0),
    ("finished", "", 1, 1),
    ("halted", "", 3, 0),
    ("preparing", "Preparing", 1, 0),
    ("returning", "Returning", 1, 0),
    ("soaking", "Soaking", 2, 0),
    ("taken", "Working", 1, 0),
    ("untaken", "Working", 1, 0),
    ("verifying", "Verifying", 1, 0),
    ("working", "Working", 1, 0),
];

/// The steps that each node has yet to start. No other node may start any.
const STEPS_LEFT: [(&str, &[&str]); 7] = [
    ("draining", &["work", "verify"]),
    ("halted-failed", &["prepare", "work", "verify"]),
    ("halted-next", &["prepare", "work", "verify"]),
    ("preparing", &["work", "verify"]),
    ("returning", &["verify"]),
    ("soaking-next", &["prepare", "work", "verify"]),
    ("working", &["verify"]),
];

pub fn stay_as_they_were(s: &Scene, stored: &Recording) {
    let stages: Vec<_> =
        stored.rollouts.iter().map(|rollout| (rollout.name(), rollout.text("/status/active/0/stage"))).collect();
    assert_eq!(stages, STORED.map(|(name, stage, ..)| (name, stage)));
    let progress = |rollout: &Value| {
        let entry = |entry: &Value| json!([entry["node"], entry["stage"], entry["attempt"], entry["startedAt"]]);
        let lists =
            ["/status/active", "/status/failures"].map(|list| rollout.each(list).iter().map(entry).collect::<Vec<_>>());
        let counts = ["total", "done", "skipped"].map(|count| &rollout["status"]["nodes"][count]);
        json!([rollout["status"]["phase"], counts, lists])
    };
    for rollout in &stored.rollouts {
        assert_eq!(progress(&s.now(rollout)), progress(rollout), "{}", rollout.name());
    }
    assert_eq!(steps_started(s, stored), BTreeMap::new());
    for (name, worker) in [("taken", json!("worker")), ("untaken", Value::Null)] {
        let node = get(s, NODES, name);
        assert_eq!([annotation(&node, WORK), annotation(&node, WORK_STARTED)], [&json!(name), &worker]);
    }
    assert!(get(s, ROLLOUTS, "halted").is("Halted") && get(s, NODES, "halted-failed").is_cordoned());
    assert_eq!(s.controller().metric("decant_undecodable_objects{kind=\"NodeRollout\"}").unwrap(), Some(0.));
}

pub fn complete(s: &Scene, stored: &Recording) {
    the_return_waits_for_the_stored_daemon_set(s, stored);
    let node = |name| get(s, NODES, name);
    for (name, step) in [("preparing", "prepare"), ("verifying", "verify")] {
        let is_it = |pod: &&Value| step_of(pod) == Some((name, step));
        let pod = stored.pods.iter().find(is_it).unwrap();
        s.patch_status(pod, host::exited(pod, 0, "Completed", "")["status"].take());
    }
    unblock(s, "draining");
    s.patch(&node("working"), annotated(REBOOT, "now"));
    s.patch(&get(s, ROLLOUTS, "soaking"), spec(json!({"soak": "1s"})));
    s.patch(&node("halted-failed"), instead_of("work", Value::Null));
    s.decant(&["rollout", "retry", "halted"]).ok();
    do_the_outside_work(s);

    for (name, _, done, skipped) in STORED {
        assert_eq!(s.settles(&get(s, ROLLOUTS, name), "Complete"), [done, skipped, 0], "{name}");
    }
    let steps_left = STEPS_LEFT.map(|(node, steps)| (node.to_owned(), steps.iter().map(ToString::to_string).collect()));
    assert_eq!(steps_started(s, stored), BTreeMap::from(steps_left));
    for name in ["taken", "untaken"] {
        let mut asked: Vec<_> =
            s.versions(&node(name)).iter().map(|(_, node)| annotation(node, WORK).is_string()).collect();
        asked.dedup();
        assert_eq!(asked, [true, false], "{name} was asked for its work only by the release");
    }
    nothing_is_left_behind(s, stored);
}

/// The host comes back at first without its DaemonSet's pod, of which the rollout has only the release's digest.
fn the_return_waits_for_the_stored_daemon_set(s: &Scene, stored: &Recording) {
    let node = get(s, NODES, "returning");
    let pods = stored.pods.iter().filter(|pod| pod["spec"]["nodeName"] == "returning");
    // The work's pod is lost with its host, unless the kubelet had the time to report its end.
    for pod in pods.clone().filter(|pod| step_of(pod).is_some() && pod["status"]["phase"] == "Running") {
        s.patch_status(pod, host::exited(pod, 255, "Unknown", "")["status"].take());
    }
    s.patch_status(&node, json!({"nodeInfo": {"bootID": "second"}}));
    s.set_ready(&node, "True");
    s.listed(&get(s, ROLLOUTS, "returning"), "active", &node, "Returning", "default/network");
    assert!(s.now(&node).is_cordoned());
    s.patch(&node, annotated(AFTER_REBOOT, Value::Null).with(annotated(REBOOT, "up")));
}

/// A worker says that it has started before it does anything, and takes the request off when it is done.
fn do_the_outside_work(s: &Scene) {
    let [taken, untaken] = ["taken", "untaken"].map(|name| get(s, NODES, name));
    s.patch(&untaken, annotated(WORK_STARTED, "worker"));
    s.patch(&taken, annotated(REBOOT, "now"));
    s.until(&taken, |node| node.is("Ready") && node.text("/status/nodeInfo/bootID") != "first");
    for node in [&taken, &untaken] {
        s.patch(node, annotated(WORK, Value::Null));
    }
}

fn nothing_is_left_behind(s: &Scene, stored: &Recording) {
    stored.rollouts.iter().for_each(|rollout| s.delete(rollout));
    stored.rollouts.iter().for_each(|rollout| s.gone(rollout));
    for node in s.lab.api.list(&format!("{NODES}?labelSelector=rollout")).unwrap() {
        s.until(&node, |node| is_as_new(node) && s.drains_of(node).is_empty());
    }
    s.wait("the Jobs to go", || s.lab.api.list("/apis/batch/v1/jobs").unwrap().is_empty().then_some(()));
}

/// A pod's node and step. A trial changes nothing and so does not count.
fn step_of(pod: &Value) -> Option<(&str, &str)> {
    let step = pod["metadata"]["labels"]["decant.dev/step"].as_str().filter(|step| *step != "trial")?;
    (pod["kind"] == "Pod").then(|| (pod.text("/spec/nodeName"), step))
}

/// For each node, the steps that have got a pod since the release, in order.
fn steps_started(s: &Scene, stored: &Recording) -> BTreeMap<String, Vec<String>> {
    let changes = s.history.changes().unwrap();
    let mut seen: BTreeSet<_> = stored.pods.iter().map(Object::uid).collect();
    let mut started = BTreeMap::<_, Vec<_>>::new();
    for pod in changes.iter().map(|change| &change.object) {
        if let Some((node, step)) = step_of(pod).filter(|_| seen.insert(pod.uid())) {
            started.entry(node.to_owned()).or_default().push(step.to_owned());
        }
    }
    started
}
