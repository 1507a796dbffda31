//! What scenarios are written with.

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

/// Compares with the stored snapshot, less what differs from run to run.
macro_rules! snapshot {
    ($name:literal, $text:expr) => {
        let filters = vec![
            (r"scene\d{3}", "sceneNNN"),
            (r"-[a-z0-9]{8,10}-[a-z0-9]{5}\b", "-HASH"),
            (r"agent-[a-z0-9]{5}", "agent-XXXXX"),
            (r"(?m) \d+[sm]$", " AGE"),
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

/// For a scene with a lab of its own.
#[track_caller]
pub fn kept_its_promises(s: &Scene) {
    decant_lab::promises::check(&s.history, &s.lab.audit(decant_lab::audit::DECANT).unwrap()).unwrap();
}

pub fn none() -> Value {
    json!({})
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

/// For a workload: `fields` go in its pod template.
pub fn template(fields: Value) -> Value {
    json!({"spec": {"template": fields}})
}

/// For a pod: its controller is of a kind that the cluster knows nothing of.
pub fn owned_by(api_version: &str, kind: &str) -> Value {
    let uid = format!("{:032x}", fastrand::u128(..));
    let owner = json!({"apiVersion": api_version, "kind": kind, "name": "owner", "uid": uid, "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// For a Node: what a rollout's step does there instead. Null undoes that.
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

/// How a run of the binary ended.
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
    /// Its output, given that it succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    /// Checks that it failed with `code` and one line that has `cause` in it.
    #[track_caller]
    pub fn fails(self, code: i32, cause: &str) {
        assert_eq!((self.code, self.stderr.lines().count()), (Some(code), 1), "{self:?}");
        assert_contains(&self.stderr, cause);
    }
}
