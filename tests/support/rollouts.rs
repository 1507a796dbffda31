//! A scene's rollout.

use super::*;

impl Scene {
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
