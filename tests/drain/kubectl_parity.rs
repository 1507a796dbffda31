//! The same random nodes, drained once by `kubectl drain` and once by decant.

use std::thread;

use fastrand::Rng;

use crate::support::*;

const NODES_TRIED: u64 = 16;

/// A node with random pods.
struct Trial {
    s: Scene,
    node: Value,
    /// Critical pods, each with the budget that its operator lifts once it is gone.
    operated: Vec<(Value, Value)>,
    default_action: &'static str,
}

impl Trial {
    fn new(seed: u64) -> Self {
        let (s, mut random) = (Scene::shared(), Rng::with_seed(seed));
        let default_action = if random.bool() { "Surge" } else { "Evict" };
        let mut trial = Self { node: s.node("a"), s, operated: Vec::new(), default_action };
        for number in 0..random.usize(2..5) {
            trial.add(&format!("app{number}"), &mut random);
        }
        if random.u8(..4) > 0 {
            trial.s.node("spare");
        }
        trial
    }

    fn add(&mut self, name: &str, random: &mut Rng) {
        let (s, node, replicas) = (&self.s, &self.node, random.usize(1..4));
        let fields = match random.u8(..5) {
            0 => critical(),
            1 => annotated(STOP_MS, "1500"),
            2 => annotated(START_MS, "700"),
            _ => none(),
        };
        let healthy = match random.u8(..11) {
            0..=2 => s.workload("Deployment", name, replicas, template(fields))["spec"]["replicas"].as_u64(),
            3 => s.workload("StatefulSet", name, replicas, template(fields))["spec"]["replicas"].as_u64(),
            4 | 5 => {
                s.crashing_deployment(name, replicas);
                Some(0)
            }
            6 => {
                self.operated.push((s.pod(&format!("{name}-storage"), node, critical()), s.guarded_pod(name, node).1));
                None
            }
            7 => {
                s.workload("DaemonSet", name, 1, template(fields));
                None
            }
            8 => {
                s.pod(
                    name,
                    node,
                    fields.with(owned_by("example.com/v1", if random.bool() { "DaemonSet" } else { "Database" })),
                );
                None
            }
            9 => {
                s.patch_status(
                    &s.pod(name, node, fields),
                    json!({"phase": "Failed", "conditions": [objects::ready("False")]}),
                );
                Some(0)
            }
            _ => {
                s.pod(name, node, fields);
                Some(1)
            }
        };
        let limit = match random.u8(..8) {
            0 => json!({"minAvailable": 1}),
            1 | 2 => json!({"maxUnavailable": 1}),
            3 => json!({"minAvailable": "50%", "unhealthyPodEvictionPolicy": "AlwaysAllow"}),
            _ => return,
        };
        if let Some(healthy) = healthy {
            s.budget(name, limit, usize::try_from(healthy).unwrap());
        }
    }

    /// Plays the storage operators until `outcome` gives one.
    fn operate_until<T>(&self, mut outcome: impl FnMut() -> Option<T>) -> T {
        self.s.wait(&format!("the drain of {}", self.node.name()), || {
            let lifted = self
                .operated
                .iter()
                .filter(|(pod, budget)| self.s.find(pod).is_none() && self.s.find(budget).is_some());
            lifted.for_each(|(_, budget)| self.s.delete(budget));
            thread::sleep(std::time::Duration::from_millis(300));
            outcome()
        })
    }

    fn kubectl_finishes(&self) -> bool {
        let mut command = self.s.lab.kubectl_command();
        command.args(["drain", self.node.name(), "--force", "--ignore-daemonsets", "--timeout=40s"]);
        let kubectl = self.s.lab.sandbox.spawn("kubectl", &mut command).unwrap();
        self.operate_until(|| kubectl.exit_status()).success()
    }

    /// Waits for the drain to finish or, where it need not, to say what it waits for.
    fn decant_finishes(&self, has_to: bool) {
        let drain = self.s.drain(&self.node, json!({"defaultAction": self.default_action}));
        let has_outcome = |drain: Value| drain.is("Drained") || (!has_to && !drain.each("/status/blockers").is_empty());
        self.operate_until(|| has_outcome(self.s.now(&drain)).then_some(()));
        for (_, version) in self.s.versions(&drain) {
            if version["status"]["pods"]["remaining"].as_u64() > Some(0) && !version.is("Drained") {
                assert_contains(version.message("Drained"), &format!("{}/app", self.s.id));
            }
        }
        self.s.remove(&drain);
    }
}

/// `SEED` chooses other nodes.
#[test]
fn decant_finishes_every_node_that_kubectl_does_and_names_a_pod_while_it_has_not() {
    let first = std::env::var("SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() * NODES_TRIED);
    let trials: Vec<_> = (first..first + NODES_TRIED)
        .map(|seed| {
            let both = move || {
                let (theirs, ours) = (Trial::new(seed), Trial::new(seed));
                let finishes = theirs.kubectl_finishes();
                ours.decant_finishes(finishes);
                finishes
            };
            thread::Builder::new().name(format!("node {seed}")).spawn(both).unwrap()
        })
        .collect();
    let finished = trials.into_iter().map(|trial| trial.join().unwrap()).filter(|finishes| *finishes).count();
    println!("kubectl finished {finished} of {NODES_TRIED} nodes");
    assert!(finished > 0);
}
