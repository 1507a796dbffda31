//! This module runs the NodeRollout of a chaos round whose work is done outside the cluster, by workers. A worker is a
//! `decant rollout start` process that runs a command for each drained node. The faults kill the workers, or start a
//! second worker beside the first.

use std::{
    collections::HashMap,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use decant_lab::{
    Lab,
    history::History,
    objects::{self, Object, REBOOT, ROLLOUTS},
    process::Process,
    promises::{self, WORKED},
    wait::{self, Progress},
};
use parking_lot::Mutex;
use serde_json::{Value, json};

const NODES: usize = 8;
pub const LABEL: &str = "worked";
/// The worker's command takes only a moment, so a node whose work has been in progress for this long is assumed to have
/// lost its worker.
const LONGEST_WORK: Duration = Duration::from_secs(8);

pub struct Workers<'a> {
    lab: &'a Lab,
    decant: &'a Path,
    round: String,
    nodes: Vec<Value>,
    running: Mutex<Vec<Process>>,
}

impl<'a> Workers<'a> {
    pub fn prepare(lab: &'a Lab, decant: &'a Path, round: &str) -> Result<Self> {
        let mut nodes = Vec::new();
        for n in 0..NODES {
            let name = format!("{round}-worked-{n}");
            nodes.push(lab.api.create(&objects::node(&name).with(json!({"metadata": {"labels": {LABEL: round}}})))?);
            lab.api.create(&objects::pod(round, &name, &name))?;
        }
        Ok(Self { lab, decant, round: round.to_owned(), nodes, running: Mutex::default() })
    }

    fn name(&self) -> String {
        format!("{}-worked", self.round)
    }

    fn path(&self) -> String {
        format!("{ROLLOUTS}/{}", self.name())
    }

    /// Starts one more worker. Each run of the worker's command annotates the Node with the command's process ID, so
    /// that the runs can be told apart, and starts a simulated reboot of the host.
    pub fn start_one(&self) -> Result<()> {
        let annotate = format!(r#""$1" annotate --overwrite node "$0" {WORKED}=$$ {REBOOT}=now"#);
        let script = format!("for try in $(seq 300); do {annotate} && exit 0; sleep 0.1; done; exit 1");
        let mut command = self.lab.command(self.decant, &self.lab.kubeconfig);
        command.args([
            "rollout",
            "start",
            &self.name(),
            "-l",
            &format!("{LABEL}={}", self.round),
            "--reboot",
            "--max-parallel=2",
        ]);
        command.args(["--", "sh", "-c", &script, "{}"]).arg(self.lab.bin.join("kubectl"));
        self.running.lock().push(self.lab.sandbox.spawn("worker", &mut command)?);
        wait::until("the workers' rollout", || self.lab.api.get(&self.path())).map(drop)
    }

    pub fn kill_all(&self) {
        self.running.lock().clear();
    }

    /// Reboots the hosts that are waiting for a worker, and waits until those hosts are back. Call this method only
    /// while no worker is running.
    pub fn reboot_waiting_hosts(&self) -> Result<()> {
        let (api, pool) = (&self.lab.api, format!("{}?labelSelector={LABEL}={}", objects::NODES, self.round));
        let has = |node: &Value, key: &str| node["metadata"]["annotations"][key].is_string();
        let is_waiting = |node: &Value| has(node, "decant.dev/work") && !has(node, "decant.dev/work-started");
        // The wait has a short deadline because there may be no such host. For example, the rollout may have ended, or
        // may be waiting for work whose worker was killed.
        let gives_up_at = Instant::now() + Duration::from_secs(5);
        let waiting = wait::until("a node to wait for a worker", || {
            let waiting: Vec<_> = api.list(&pool)?.into_iter().filter(is_waiting).collect();
            Ok((!waiting.is_empty() || Instant::now() > gives_up_at).then_some(waiting))
        })?;
        waiting.iter().try_for_each(|node| {
            api.patch(&node.path(), &json!({"metadata": {"annotations": {REBOOT: "now"}}})).map(drop)
        })?;
        wait::until("the hosts to be back", || Ok(api.list(&pool)?.iter().all(|node| !has(node, REBOOT)).then_some(())))
    }

    /// Acts as an operator would until the rollout has ended: starts a worker if none is running, and asks for a retry
    /// of any work that has lost its worker. Then checks the outcome, deletes the NodeRollout, and checks that decant
    /// has left no change behind on the Nodes.
    pub fn finish(&self, history: &History) -> Result<()> {
        let (api, mut taken_up_at, mut retries) = (&self.lab.api, HashMap::new(), HashMap::<String, usize>::new());
        let ended = wait::while_it_advances("the workers' rollout", || {
            let rollout = api.get(&self.path())?.unwrap_or_default();
            let progress = super::rollout::progress(&rollout);
            if matches!(progress, Progress::Ended(_)) {
                return Ok(progress);
            }
            if self.running.lock().iter().all(|worker| worker.exit_status().is_some()) {
                self.start_one()?;
            }
            for entry in rollout.each("/status/active").iter().filter(|entry| entry["outsideWork"] == "TakenUp") {
                let since = taken_up_at.entry(entry["attempt"].to_string()).or_insert_with(Instant::now);
                if entry["stage"] == "Working" && since.elapsed() > LONGEST_WORK {
                    *since = Instant::now();
                    *retries.entry(entry.text("/node").to_owned()).or_default() += 1;
                    api.patch(
                        &self.path(),
                        &json!({"metadata": {"annotations": {"decant.dev/retry": entry["node"]}}}),
                    )?;
                }
            }
            Ok(progress)
        })?;
        self.kill_all();
        ensure!(ended["status"]["nodes"]["done"] == NODES, "the workers' rollout ended as {}", ended["status"]);
        promises::check_outside_work(history, (LABEL, &self.round), &retries)?;
        api.delete(&self.path())?;
        wait::until("the workers' rollout to go", || Ok(api.get(&self.path())?.is_none().then_some(())))?;
        for node in &self.nodes {
            let now = api.patch(&node.path(), &json!({"metadata": {"annotations": {WORKED: null}}}))?;
            ensure!(objects::marks(&now) == objects::marks(node), "node {} is {now}", node.name());
        }
        Ok(())
    }
}
