//! Provides the helpers that the scenarios are written with. A scenario is an integration test that runs decant against
//! the lab, which is a real control plane with simulated kubelets.

mod commands;
mod creating;
pub mod fleet;
mod past;
mod rollouts;
mod scene;

use std::process::Output;

pub use decant_lab::{
    audit::Request,
    objects::{
        self, CRASHES, DRAINS, INERT, LEASES, MACHINES, NODES, Object, PODS, POLICIES, START_MS, STOP_MS, marks, step,
    },
    process::Signal,
    proxy::Fault,
    webhook::Reply,
};
pub use rollouts::WORK;
pub use scene::{DECANT, Scene};
pub use serde_json::{Value, json};

/// Compares `$text` with the stored snapshot `$name`, after masking the values that differ from run to run, such as
/// generated names, UIDs and times.
macro_rules! snapshot {
    ($name:literal, $text:expr) => {
        let filters = vec![
            (r"scene\d{3}", "sceneNNN"),
            (r"-[a-z0-9]{8,10}-[a-z0-9]{5}\b", "-HASH"),
            (r"agent-[a-z0-9]{5}", "agent-XXXXX"),
            (r"(?m) \d+[sm]$", " AGE"),
            (r"Report, after \w+", "Report, after AGE"),
            (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UID"),
            (r"20\d\d-\d\d-\d\dT[\d:]{8}Z", "TIME"),
        ];
        insta::with_settings!({filters => filters, omit_expression => true}, { insta::assert_snapshot!($name, $text) });
    };
}

pub(crate) use snapshot;

pub const PRE_DRAIN: &str = "pre-drain.hook.decant.dev/test";
pub const PRE_TERMINATE: &str = "pre-terminate.hook.decant.dev/test";
pub const EXCLUDE: &str = "decant.dev/exclude-node-draining";
pub const KEEP_NODE: &str = "decant.dev/keep-node";
pub const LOAD_BALANCER_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

/// Checks that decant kept its safety guarantees throughout the lab's recorded history. The check covers the whole
/// cluster, so use it only in a scene that has its own lab.
#[track_caller]
pub fn kept_its_promises(s: &Scene) {
    decant_lab::promises::check(&s.history, &s.lab.audit(decant_lab::audit::DECANT).unwrap()).unwrap();
}

pub fn none() -> Value {
    json!({})
}

/// Returns the drain settings that choose the action Evict, for a scenario that is about refused or repeated evictions.
pub fn evicting() -> Value {
    json!({"defaultAction": "Evict"})
}

pub fn annotated(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"annotations": {key: value.into()}}})
}

pub fn labelled(key: &str, value: impl Into<Value>) -> Value {
    json!({"metadata": {"labels": {key: value.into()}}})
}

pub fn spec(fields: Value) -> Value {
    json!({"spec": fields})
}

/// Returns a patch for a workload that puts `fields` in the workload's pod template.
pub fn template(fields: Value) -> Value {
    json!({"spec": {"template": fields}})
}

/// Returns a patch that gives a pod a controller of the given kind. The owner object does not exist, and its kind is
/// normally unknown to the cluster.
pub fn owned_by(api_version: &str, kind: &str) -> Value {
    let uid = format!("{:032x}", fastrand::u128(..));
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "owner", "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// Returns a patch for a Node that makes the rollout step named `step` simulate `words` on that node, instead of the
/// step's own command. Passing null for `words` removes the override.
pub fn instead_of(step: &str, words: impl Into<Value>) -> Value {
    annotated(&format!("{}{step}", objects::INSTEAD_OF), words)
}

pub fn critical() -> Value {
    spec(json!({"priorityClassName": "system-cluster-critical"}))
}

pub fn finalizers(names: &[&str]) -> Value {
    json!({"metadata": {"finalizers": names}})
}

pub fn minutes_ago(minutes: i64) -> String {
    (chrono::Utc::now() - chrono::TimeDelta::minutes(minutes)).to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

/// The exit code and the output of a finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Ran {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { code: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Ran {
    /// Asserts that the command succeeded, and returns its standard output.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Asserts that the command exited with `code`, and that its standard error is a single line that contains `cause`.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{self:?}");
        assert_contains(&self.stderr, cause);
    }
}
