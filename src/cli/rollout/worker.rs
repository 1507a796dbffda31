//! Doing a rollout's work by a command on this machine.

use std::{
    cell::RefCell,
    collections::HashSet,
    process::{Command, Output, Stdio},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::{
    api::{self, NodeRollout, RolloutNode, RolloutPhase, RolloutStage, names},
    cli::{
        connection::Connection,
        failure::{Failure, Outcome},
        output,
    },
    cluster::{Cluster, Intent, Loads, off_thread},
    model::{Node, kinds},
    requesters::{
        Requester,
        rollout::{Rollout, marks},
    },
    rules::safety::Safety,
    runtime::{Custom, Error, Result, Store},
    text,
};

const RETRY: Duration = Duration::from_secs(1);
/// ssh's exit status when its connection is cut, as by the reboot that it asked for.
const CONNECTION_LOST: i32 = 255;

pub struct Worker {
    /// Its store has every Node, since the work may change the labels that select one.
    cluster: Cluster,
    command: Vec<String>,
    /// Tells this command's claims from any other's.
    identity: String,
    /// The attempts that have been taken up.
    taken: RefCell<HashSet<u64>>,
}

impl Worker {
    /// A command that cannot be found is refused before any node is drained for it.
    pub async fn new(connection: &Connection, command: Vec<String>) -> Outcome<Self> {
        let program = command.first().cloned().unwrap_or_default();
        if !program.contains("{}") && which::which(&program).is_err() {
            return Err(Failure::BadInput(format!(
                "there is no program {:?}; nothing was changed",
                text::shorten(&program, 200)
            )));
        }
        let nodes = Store::new(&connection.client, kinds::nodes());
        nodes.relist().await?;
        let identity = format!("{} by decant rollout start {:08x}", api::stamp(api::now()), fastrand::u32(..));
        Ok(Self {
            cluster: Cluster { nodes, ..connection.load(Loads::default()).await? },
            command,
            identity,
            taken: RefCell::default(),
        })
    }

    /// Returns only if it cannot go on.
    pub async fn serve(&self, rollouts: &Store<NodeRollout>, name: &str) -> Failure {
        let mut changes = futures::stream::select(rollouts.notices().map(drop), self.cluster.nodes.notices().map(drop));
        let mut running = FuturesUnordered::new();
        let serve = async {
            loop {
                if let Some(rollout) = rollouts.get(name).filter(|rollout| !is_stopped(rollout)) {
                    let active = rollout.status.iter().flat_map(|status| &status.active);
                    let asked = active
                        .filter(|entry| entry.stage == RolloutStage::Working && self.asked(&rollout, entry).is_some());
                    let new = asked.filter(|entry| self.taken.borrow_mut().insert(entry.attempt));
                    running.extend(new.map(|entry| self.work(rollout.clone(), entry.clone())));
                }
                tokio::select! {
                    _ = changes.next() => {}
                    Some(outcome) = running.next() => if let Err(failure) = outcome { return failure },
                }
            }
        };
        self.cluster.nodes.follow_during(serve).await
    }

    /// Whether the node waits for work that this command has not taken up.
    pub fn has_left(&self, entry: &RolloutNode) -> bool {
        entry.stage == RolloutStage::Working && !self.taken.borrow().contains(&entry.attempt)
    }

    /// The Node, while it is asked for the work of this attempt.
    fn asked(&self, rollout: &NodeRollout, entry: &RolloutNode) -> Option<Arc<Node>> {
        let node = self.cluster.nodes.get(&entry.node)?;
        (marks::has_been_asked(&node, rollout, entry.attempt) && node.meta.annotations.has(names::WORK)).then_some(node)
    }

    async fn work(&self, rollout: Arc<NodeRollout>, entry: RolloutNode) -> Outcome {
        let node = &entry.node;
        if !persist(node, async || self.claim(&rollout, &entry).await).await? {
            if self.asked(&rollout, &entry).is_some_and(|node| !node.meta.annotations.has(names::WORK_FAILED)) {
                let retry = format!("decant rollout retry {} {node}", rollout.name());
                output::note(&format!(
                    "{node}: its work may have been started already, so it is not repeated; if nothing is doing it: {retry}"
                ));
            }
            return Ok(());
        }
        let words: Vec<_> = self.command.iter().map(|word| word.replace("{}", node)).collect();
        output::line(&format!(
            "{node}: running {}",
            shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
        ))?;
        let run = move || {
            Command::new(&words[0])
                .args(&words[1..])
                .stdin(Stdio::null())
                .output()
                .map_err(|error| format!("cannot run the command: {error}"))
        };
        let failure = off_thread(run).await.flatten().map_or_else(Some, |ran| report(&entry, &ran));
        let annotations = failure.map_or(json!({names::WORK: null}), |cause| json!({names::WORK_FAILED: cause}));
        persist(node, async || self.annotate(&rollout, &entry, &annotations).await.map(Some)).await
    }

    /// Returns whether the work is this command's to do, or `None` if the node is not safe for it yet.
    async fn claim(&self, rollout: &NodeRollout, entry: &RolloutNode) -> Result<Option<bool>> {
        let Some(node) = self.asked(rollout, entry) else { return Ok(Some(false)) };
        if let Some(by) = node.meta.annotations.get(names::WORK_STARTED) {
            // It is this command's own if the answer to its claim was lost.
            return Ok(Some(by == self.identity));
        }
        // The work may have been asked for hours ago.
        self.cluster.drains.relist().await?;
        let drains = self.cluster.drains.of_node(node.name());
        let Some(drain) = drains.iter().rfind(|drain| Rollout.owns(drain) && drain.is_finished()) else {
            return Ok(None);
        };
        if self.cluster.check_safety(&node, Intent::Reboot(drain)).await? != Safety::Safe {
            return Ok(None);
        }
        let Some(node) = self.asked(rollout, entry).filter(|node| !node.meta.annotations.has(names::WORK_STARTED))
        else {
            return Ok(None);
        };
        self.cluster
            .nodes
            .patch(&node, json!({"metadata": {"annotations": {names::WORK_STARTED: self.identity}}}))
            .await?;
        Ok(Some(true))
    }

    /// Unless the attempt has ended meanwhile.
    async fn annotate(&self, rollout: &NodeRollout, entry: &RolloutNode, annotations: &Value) -> Result<()> {
        match self.cluster.nodes.get(&entry.node).filter(|node| marks::has_been_asked(node, rollout, entry.attempt)) {
            Some(node) => self.cluster.nodes.patch(&node, json!({"metadata": {"annotations": annotations}})).await,
            None => Ok(()),
        }
    }
}

/// The work may have been asked for long before the rollout stopped.
fn is_stopped(rollout: &NodeRollout) -> bool {
    let is_halted = rollout.status.as_ref().is_some_and(|status| status.phase == Some(RolloutPhase::Halted));
    is_halted || rollout.spec.paused || rollout.is_deleting()
}

/// Tries until there is an outcome. The API server may well be down, since the work may be to reboot its host.
async fn persist<T>(node: &str, attempt: impl AsyncFn() -> Result<Option<T>>) -> Outcome<T> {
    for tries in 1.. {
        let cause = match attempt().await {
            Ok(Some(outcome)) => return Ok(outcome),
            Ok(None) => "it is not safe to work on as it is now; see decant status".to_owned(),
            Err(error) if error.is_stale() && tries < 5 => continue,
            Err(error) if error.is_stale() || error.is_transient() || matches!(error, Error::NotCurrent { .. }) => {
                error.to_string()
            }
            Err(error) => return Err(error.into()),
        };
        if tries == 5 {
            output::note(&format!("{node}: still trying: {cause}"));
        }
        sleep(RETRY).await;
    }
    Err(Failure::NotDone(format!("gave up on {node}")))
}

/// Prints the command's output, and returns the cause of its failure, if it failed.
fn report(entry: &RolloutNode, Output { status, stdout, stderr }: &Output) -> Option<String> {
    let output = String::from_utf8_lossy(&[stdout.as_slice(), stderr].concat()).into_owned();
    output.lines().for_each(|line| output::note(&format!("{}| {line}", entry.node)));
    let was_cut_off_by_its_reboot = entry.boot_id.is_some() && status.code() == Some(CONNECTION_LOST);
    let end = Some(text::end_of(&output, 400)).filter(|end| !end.is_empty()).map(|end| format!(": {end}"));
    (!status.success() && !was_cut_off_by_its_reboot)
        .then(|| format!("the command ended with {status}{}", end.unwrap_or_default()))
}
