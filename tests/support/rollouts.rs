//! Provides helpers that create a scene's NodeRollout, play the part of an outside worker, and follow the rollout's
//! progress. An outside worker is a program other than decant's controller that does the rollout's work on a node.

use super::*;

pub const WORK: &str = "decant.dev/work";
const WORK_STARTED: &str = "decant.dev/work-started";

impl Scene {
    /// Waits until decant annotates `node` to ask an outside worker for the rollout's work, and returns the Node.
    #[track_caller]
    pub fn asked(&self, node: &Value) -> Value {
        self.until(node, |node| node["metadata"]["annotations"][WORK].is_string())
    }

    /// Claims the work on `node` as an outside worker would, and waits until the rollout's status shows that the work
    /// has started.
    #[track_caller]
    pub fn take_up(&self, rollout: &Value, node: &Value) {
        self.asked(node);
        self.patch(node, annotated(WORK_STARTED, "by a test"));
        self.listed(rollout, "active", node, "Working", "has been started");
    }

    pub fn was_never_cordoned(&self, node: &Value) -> bool {
        self.versions(node).iter().all(|(_, node)| !node.is_cordoned())
    }

    /// Waits until the NodeRollout that is named after this scene exists, and returns the rollout.
    pub fn own_rollout(&self) -> Value {
        self.wait("the rollout", || self.lab.api.get(&format!("{}/{}", objects::ROLLOUTS, self.id)).unwrap())
    }

    /// Starts `decant rollout start` for this scene's nodes. The work on each node is the shell `script`, in which `$0`
    /// is the node's name and `$1` is the path of kubectl.
    pub fn worker(&self, flags: &[&str], script: &str) -> decant_lab::process::Process {
        let mut command = self.command(&["rollout", "start", &self.id, "-l", &format!("scene={}", self.id)]);
        command.args(flags).args(["--", "sh", "-c", script, "{}"]).arg(self.lab.bin.join("kubectl"));
        self.lab.sandbox.spawn("worker", &mut command).unwrap()
    }

    /// Creates a NodeRollout that selects this scene's nodes and is named after the scene. `fields` are merged into the
    /// rollout's spec.
    pub fn rollout(&self, fields: Value) -> Value {
        self.create(objects::rollout(&self.id, json!({"scene": self.id}), fields))
    }

    /// Waits until the rollout's status field `list` has an entry for `node` at `stage`, with a message that contains
    /// `words`. Returns the entry.
    #[track_caller]
    pub fn listed(&self, rollout: &Value, list: &str, node: &Value, stage: &str, words: &str) -> Value {
        let is_it = |entry: &&Value| {
            entry["node"] == node.name() && entry["stage"] == stage && entry.text("/message").contains(words)
        };
        let find = |rollout: &Value| rollout.each(&format!("/status/{list}")).iter().find(is_it).cloned();
        find(&self.until(rollout, |rollout| find(rollout).is_some())).unwrap()
    }

    /// Waits until the rollout's status is up to date, has `phase`, and shows no active node. Returns the numbers of
    /// nodes that are done, skipped and failed, in that order.
    #[track_caller]
    pub fn settles(&self, rollout: &Value, phase: &str) -> [u64; 3] {
        let settled = self.until(rollout, |rollout| {
            let is_current = rollout.condition("Complete")["observedGeneration"] == rollout["metadata"]["generation"];
            is_current && rollout["status"]["phase"] == phase && rollout["status"]["nodes"]["active"] == 0
        });
        ["done", "skipped", "failed"].map(|count| settled["status"]["nodes"][count].as_u64().unwrap())
    }

    /// Waits until `node` is active at `stage` with a message that contains `words`, and then makes the stage time out
    /// by briefly lowering `returnTimeout`. Returns the node's entry in the rollout's failures.
    ///
    /// The timeout is not short from the start, because a short timeout would also fail a healthy node when the
    /// computer that runs the tests is busy.
    #[track_caller]
    pub fn times_out(&self, rollout: &Value, node: &Value, stage: &str, words: &str) -> Value {
        self.listed(rollout, "active", node, stage, words);
        let timeout = self.now(rollout)["spec"]["returnTimeout"].clone();
        self.patch(rollout, spec(json!({"returnTimeout": "1s"})));
        let failure = self.listed(rollout, "failures", node, stage, words);
        self.patch(rollout, spec(json!({"returnTimeout": timeout})));
        failure
    }

    /// Waits until a pod of the rollout's `step` is running, and returns the pod.
    pub fn running_step(&self, rollout: &Value, step: &str) -> Value {
        let labels = format!("decant.dev/rollout={},decant.dev/step={step}", rollout.name());
        let running = format!("{PODS}?labelSelector={labels}&fieldSelector=status.phase=Running");
        self.wait("the step to run", || self.lab.api.list(&running).unwrap().pop())
    }

    /// Returns the nodes for which a pod of the rollout's `step` was created, in order. The names are returned without
    /// the scene's prefix.
    pub fn ran(&self, rollout: &Value, step: &str) -> Vec<String> {
        let mut seen = std::collections::HashSet::new();
        let is_its = |pod: &Value| {
            let labels = &pod["metadata"]["labels"];
            labels["decant.dev/rollout"] == rollout.name() && labels["decant.dev/step"] == step
        };
        let changes = self.history.changes().unwrap().into_iter().map(|change| change.object);
        let pods = changes.filter(|pod| is_its(pod) && seen.insert(pod.uid().to_owned()));
        pods.map(|pod| pod.text("/spec/containers/0/env/0/value").replace(&self.name(""), "")).collect()
    }
}
