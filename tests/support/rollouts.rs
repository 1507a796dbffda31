//! A scene's rollout.

use super::*;

pub const WORK: &str = "decant.dev/work";
const WORK_STARTED: &str = "decant.dev/work-started";

impl Scene {
    /// Waits until `node` is asked for outside work.
    #[track_caller]
    pub fn asked(&self, node: &Value) -> Value {
        self.until(node, |node| node["metadata"]["annotations"][WORK].is_string())
    }

    /// Takes up the work of `node` as an outside worker does, and waits until the controller has recorded that.
    #[track_caller]
    pub fn take_up(&self, rollout: &Value, node: &Value) {
        self.asked(node);
        self.patch(node, annotated(WORK_STARTED, "by a test"));
        self.listed(rollout, "active", node, "Working", "has been started");
    }

    pub fn was_never_cordoned(&self, node: &Value) -> bool {
        self.versions(node).iter().all(|(_, node)| !node.is_cordoned())
    }

    /// The scene's rollout, once it exists.
    pub fn own_rollout(&self) -> Value {
        self.wait("the rollout", || self.lab.api.get(&format!("{}/{}", objects::ROLLOUTS, self.id)).unwrap())
    }

    /// Starts `decant rollout start` for this scene's nodes. Its work is a shell `script`, in which `$0` is the node and `$1`
    /// is kubectl.
    pub fn worker(&self, flags: &[&str], script: &str) -> decant_lab::process::Process {
        let mut command = self.command(&["rollout", "start", &self.id, "-l", &format!("scene={}", self.id)]);
        command.args(flags).args(["--", "sh", "-c", script, "{}"]).arg(self.lab.bin.join("kubectl"));
        self.lab.sandbox.spawn("worker", &mut command).unwrap()
    }

    /// A NodeRollout over this scene's nodes, with the scene's name.
    pub fn rollout(&self, fields: Value) -> Value {
        self.create(objects::rollout(&self.id, json!({"scene": self.id}), fields))
    }

    /// Waits until `node` is in a rollout's `list` at this stage, with these words. Returns its entry.
    #[track_caller]
    pub fn listed(&self, rollout: &Value, list: &str, node: &Value, stage: &str, words: &str) -> Value {
        let is_it = |entry: &&Value| {
            entry["node"] == node.name() && entry["stage"] == stage && entry.text("/message").contains(words)
        };
        let find = |rollout: &Value| rollout.each(&format!("/status/{list}")).iter().find(is_it).cloned();
        find(&self.until(rollout, |rollout| find(rollout).is_some())).unwrap()
    }

    /// Waits until a rollout has this phase and no active node. Returns how many are done, skipped and failed.
    #[track_caller]
    pub fn settles(&self, rollout: &Value, phase: &str) -> [u64; 3] {
        let settled = self.until(rollout, |rollout| {
            let is_current = rollout.condition("Complete")["observedGeneration"] == rollout["metadata"]["generation"];
            is_current && rollout["status"]["phase"] == phase && rollout["status"]["nodes"]["active"] == 0
        });
        ["done", "skipped", "failed"].map(|count| settled["status"]["nodes"][count].as_u64().unwrap())
    }

    /// Waits until `node` is active at this stage, with these words, and makes that wait run out. Returns the node's
    /// failure. A short `returnTimeout` from the start would also fail a healthy node that a busy machine has slowed.
    #[track_caller]
    pub fn times_out(&self, rollout: &Value, node: &Value, stage: &str, words: &str) -> Value {
        self.listed(rollout, "active", node, stage, words);
        let timeout = self.now(rollout)["spec"]["returnTimeout"].clone();
        self.patch(rollout, spec(json!({"returnTimeout": "1s"})));
        let failure = self.listed(rollout, "failures", node, stage, words);
        self.patch(rollout, spec(json!({"returnTimeout": timeout})));
        failure
    }

    /// Waits until a pod of a rollout's step is running.
    pub fn running_step(&self, rollout: &Value, step: &str) -> Value {
        let labels = format!("decant.dev/rollout={},decant.dev/step={step}", rollout.name());
        let running = format!("{PODS}?labelSelector={labels}&fieldSelector=status.phase=Running");
        self.wait("the step to run", || self.lab.api.list(&running).unwrap().pop())
    }

    /// The nodes on which a rollout's step has run, in order.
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
