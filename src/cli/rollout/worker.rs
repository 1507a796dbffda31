//! The worker of `decant rollout start`, which does a rollout's work by running the user's command on this machine for
//! each drained node.
//!
//! The controller and the worker communicate through Node annotations. The controller asks for the work with
//! `names::WORK`. The worker claims the work with `names::WORK_STARTED`, so that the command is not run twice, and then
//! reports by removing `names::WORK` or by setting `names::WORK_FAILED`.
//!
//! An attempt is one try of the rollout on one node. It has a number, and an entry in the rollout's `status.active`
//! while it lasts. A store is a local copy of some objects.

use std::{cell::RefCell, collections::HashSet, sync::Arc, time::Duration};

use decant_api::{NodeRollout, OutsideWork, RolloutNode, RolloutPhase, RolloutStage, Uid, names};
use decant_core::{Custom, Error, Result, stamp};
use decant_rules::{
    model::{Node, kinds},
    safety::Safety,
};
use decant_runtime::{Store, clock};
use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::command::{self, CommandResult};
use crate::{
    cli::{
        connection::Connection,
        failure::{Failure, Outcome},
        output, remedy,
    },
    cluster::{Cluster, DrainLookups, Intent, Loads, off_thread},
    controllers::{
        requesters::Requester,
        rollout::{Rollout, marks, revision},
    },
};

const RETRY: Duration = Duration::from_secs(1);
/// How long the worker waits for the controller before it tells the user what it is waiting for.
const SILENT_WAIT: Duration = Duration::from_secs(5);
/// The exit status of ssh when its connection is cut, as happens when the remote command reboots the host.
const CONNECTION_LOST: i32 = 255;

pub struct Worker {
    /// The Node store contains every Node and not only the selected Nodes, because the work may change a node's labels.
    cluster: Cluster,
    command: Vec<String>,
    /// The revision of the rollout that the command was given for. The worker does no work for any other revision.
    pub revision: String,
    /// The value that this worker writes in its claims, which tells them apart from the claims of other workers.
    identity: String,
    /// The attempts that this worker is working on, or has already run the command for.
    taken: RefCell<HashSet<u64>>,
}

/// One attempt that the worker has taken on. The rollout is looked up again at each step, because the rollout may be
/// stopped at any moment.
struct Assignment<'a> {
    rollouts: &'a Store<NodeRollout>,
    /// The rollout as it was when the worker first saw the request for this work.
    rollout: Arc<NodeRollout>,
    node: String,
    attempt: u64,
}

impl Assignment<'_> {
    /// Returns the current rollout and the attempt's entry in its status, or `None` if the attempt has ended.
    fn current(&self) -> Option<(Arc<NodeRollout>, RolloutNode)> {
        let rollout = self.rollouts.latest(&self.rollout)?;
        let entry = rollout.status.as_ref()?.active.iter().find(|entry| entry.attempt == self.attempt)?.clone();
        Some((rollout, entry))
    }
}

/// The result of trying to claim an attempt's work.
enum Claim {
    Own,
    /// The work is no longer requested, or another worker has claimed it.
    Lost,
}

impl Worker {
    /// Fails if the command cannot be run, so that no node is drained for such a command.
    pub async fn new(connection: &Connection, command: Vec<String>, revision: &str) -> Outcome<Self> {
        command::check(&command)?;
        let nodes = Store::new(&connection.client, kinds::nodes());
        nodes.relist().await?;
        let identity = format!("{} by decant rollout start {:08x}", stamp(clock::now()), fastrand::u32(..));
        Ok(Self {
            cluster: Cluster { nodes, ..connection.load(Loads::default()).await? },
            command,
            revision: revision.to_owned(),
            identity,
            taken: RefCell::default(),
        })
    }

    /// Does the work of the rollout with this `uid`. Returns only when the worker cannot continue, with the reason.
    pub async fn serve(&self, rollouts: &Store<NodeRollout>, uid: &Uid) -> Failure {
        let mut changes = futures::stream::select(rollouts.notices().map(drop), self.cluster.nodes.notices().map(drop));
        // `in_doubt` has the attempts that another process has claimed, so that the user is told of each only once.
        let (mut running, mut in_doubt) = (FuturesUnordered::new(), HashSet::new());
        let serve = async {
            loop {
                for rollout in rollouts.all().into_iter().filter(|rollout| rollout.id() == *uid) {
                    if let Some(why) = self.why_superseded(&rollout).filter(|_| running.is_empty()) {
                        return Failure::NotDone(why);
                    }
                    for entry in rollout.status.iter().flat_map(|status| &status.active) {
                        let Some(node) = self.asked(&rollout, entry.attempt, &entry.node) else { continue };
                        if self.taken.borrow().contains(&entry.attempt) || !self.may_begin(&rollout, entry) {
                            continue;
                        }
                        if !node.meta.annotations.has(names::WORK_STARTED) {
                            self.taken.borrow_mut().insert(entry.attempt);
                            let (rollout, node) = (rollout.clone(), entry.node.clone());
                            running.push(self.work(Assignment { rollouts, rollout, node, attempt: entry.attempt }));
                        } else if in_doubt.insert(entry.attempt) {
                            say_why_not_repeated(&rollout, &entry.node);
                        }
                    }
                }
                tokio::select! {
                    _ = changes.next() => {}
                    Some(outcome) = running.next() => if let Err(failure) = outcome { return failure },
                }
            }
        };
        self.cluster.nodes.follow_during(serve).await
    }

    /// Whether the node of `entry` is waiting for work that this worker has not taken on.
    pub fn has_left(&self, entry: &RolloutNode) -> bool {
        entry.stage == RolloutStage::Working && !self.taken.borrow().contains(&entry.attempt)
    }

    /// Returns why this worker must stop, if the rollout has moved to another revision or has been given another
    /// command.
    pub fn why_superseded(&self, rollout: &NodeRollout) -> Option<String> {
        let (name, own, current) = (rollout.name(), &self.revision, &rollout.spec.revision);
        let record = revision::command_record(own, &self.command);
        if own == current {
            let is_another = revision::command_for(rollout, own).is_some_and(|stored| stored != record);
            is_another.then(|| {
                format!("NodeRollout {name} has been given another command, so this command does no more of the work")
            })
        } else {
            Some(format!(
                "NodeRollout {name} has gone on to revision {current:?}, and this command is the work of revision {own:?}; \
                 start the rollout again with the new revision's command"
            ))
        }
    }

    /// Whether the work of `entry` may start now. A request for work is not enough, because the rollout may have been
    /// paused, halted or deleted since the controller made the request.
    fn may_begin(&self, rollout: &NodeRollout, entry: &RolloutNode) -> bool {
        let is_stopped_by_harm = rollout
            .status
            .as_ref()
            .is_some_and(|status| status.phase == Some(RolloutPhase::Halted) || !status.unready.is_empty());
        let is_stopped = is_stopped_by_harm || rollout.spec.paused || rollout.is_deleting();
        !is_stopped
            && entry.awaits_its_worker()
            && entry.revision == self.revision
            && self.why_superseded(rollout).is_none()
    }

    /// Returns the Node if its annotations request the work of this attempt and no result has been reported yet.
    fn asked(&self, rollout: &NodeRollout, attempt: u64, node: &str) -> Option<Arc<Node>> {
        self.cluster.nodes.get(node).filter(|node| {
            let annotations = &node.meta.annotations;
            marks::has_been_asked(node, rollout, attempt)
                && annotations.has(names::WORK)
                && !annotations.has(names::WORK_FAILED)
        })
    }

    /// Claims the work, runs the command, and reports the result on the Node.
    async fn work(&self, assignment: Assignment<'_>) -> Outcome {
        let node = &assignment.node;
        let entry = match persist(node, async || self.claim(&assignment).await).await? {
            Claim::Own => self.confirm(&assignment).await?,
            Claim::Lost => None,
        };
        let Some(entry) = entry else {
            persist(node, async || self.give_up_claim(&assignment).await.map(Some)).await?;
            // The stores may take a moment to show why the work could not start. The attempt is then forgotten, because
            // its work may be requested again.
            sleep(RETRY).await;
            self.taken.borrow_mut().remove(&assignment.attempt);
            return Ok(());
        };
        let words: Vec<_> = self.command.iter().map(|word| word.replace("{}", node)).collect();
        output::line(&format!(
            "{node}: running {}",
            shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default()
        ))?;
        let name = node.clone();
        let run = move || command::run(&name, &words).map_err(|error| format!("cannot run the command: {error}"));
        // A command that cannot be started fails the node in the same way as a command that exits with an error.
        let failure = off_thread(run).await.flatten().map_or_else(Some, |ran| why_failed(&entry, &ran));
        let annotations = failure.map_or(json!({names::WORK: null}), |cause| json!({names::WORK_FAILED: cause}));
        self.annotate(&assignment, &annotations).await
    }

    /// Claims the work by annotating the Node. Returns `None` if the node is not safe to work on yet, so that the
    /// caller tries again.
    async fn claim(&self, assignment: &Assignment<'_>) -> Result<Option<Claim>> {
        let permitted = || assignment.current().filter(|(rollout, entry)| self.may_begin(rollout, entry));
        let asked = || permitted().and_then(|_| self.asked(&assignment.rollout, assignment.attempt, &assignment.node));
        let Some(node) = asked() else { return Ok(Some(Claim::Lost)) };
        if let Some(by) = node.meta.annotations.get(names::WORK_STARTED) {
            // The claim is this worker's own if an earlier patch succeeded but its response was lost.
            return Ok(Some(if by == self.identity { Claim::Own } else { Claim::Lost }));
        }
        // The work may have been requested hours ago, so check again that the node is safe to reboot.
        if !self.is_safe(&node).await? {
            return Ok(None);
        }
        // The controller must have recorded the node's current boot ID. Otherwise a reboot from before the work would
        // count as proof that the work was done.
        let is_on_the_noted_boot =
            |node: &Arc<Node>| permitted().is_some_and(|(_, entry)| is_on_the_boot_of(&entry, node));
        let unclaimed = asked().filter(|node| !node.meta.annotations.has(names::WORK_STARTED));
        let Some(node) = unclaimed.filter(is_on_the_noted_boot) else { return Ok(None) };
        self.cluster
            .nodes
            .patch(&node, json!({"metadata": {"annotations": {names::WORK_STARTED: self.identity}}}))
            .await?;
        Ok(Some(Claim::Own))
    }

    /// Waits until the controller has recorded the claim in the rollout's status, where the claim survives even if the
    /// work replaces the Node. Returns the attempt's entry if new reads from the API server show that the work may
    /// still begin.
    async fn confirm(&self, assignment: &Assignment<'_>) -> Outcome<Option<RolloutNode>> {
        let permitted =
            || assignment.current().filter(|(rollout, entry)| self.may_begin(rollout, entry)).map(|(_, entry)| entry);
        let recorded = || permitted().filter(|entry| entry.outside_work == Some(OutsideWork::TakenUp));
        let is_settled = || assignment.rollouts.until(|| permitted().is_none() || recorded().is_some());
        if tokio::time::timeout(SILENT_WAIT, is_settled()).await.is_err() {
            output::note(&format!("{}: waiting for the controller to record that the work begins", assignment.node));
            is_settled().await;
        }
        // The outer `Some` tells `persist` not to try again, and an inner `None` means that the work must not begin.
        let look = async || {
            let own = || {
                let node = self.asked(&assignment.rollout, assignment.attempt, &assignment.node);
                node.filter(|node| node.meta.annotations.get(names::WORK_STARTED) == Some(&self.identity))
            };
            let Some(node) = own().filter(|_| recorded().is_some()) else { return Ok(Some(None)) };
            let is_safe = self.is_safe(&node).await?;
            assignment.rollouts.relist().await?;
            Ok(Some(recorded().filter(|entry| is_safe && own().is_some_and(|node| is_on_the_boot_of(entry, &node)))))
        };
        persist(&assignment.node, look).await
    }

    /// Whether the node is drained and safe to reboot. This reads from the API server, and updates the Node in the
    /// store.
    async fn is_safe(&self, node: &Node) -> Result<bool> {
        self.cluster.drains.relist().await?;
        let drains = self.cluster.drains.of_node(node.name());
        let Some(drain) = drains.iter().rfind(|drain| Rollout.owns(drain) && drain.is_finished()) else {
            return Ok(false);
        };
        Ok(self.cluster.check_safety(node, Intent::Reboot(drain)).await? == Safety::Safe)
    }

    /// Removes this worker's claim from the Node, so that the work can be claimed again. Another worker's claim stays.
    async fn give_up_claim(&self, assignment: &Assignment<'_>) -> Result<()> {
        let node = self.cluster.nodes.get(&assignment.node);
        match node.filter(|node| node.meta.annotations.get(names::WORK_STARTED) == Some(&self.identity)) {
            Some(node) => {
                self.cluster.nodes.patch(&node, json!({"metadata": {"annotations": {names::WORK_STARTED: null}}})).await
            }
            None => Ok(()),
        }
    }

    /// Reports the result by writing `annotations` on the Node, unless the attempt has ended in the meantime. If the
    /// work has replaced the Node, this waits until the controller has put its request on the new Node.
    async fn annotate(&self, assignment: &Assignment<'_>, annotations: &Value) -> Outcome {
        let asked = || {
            let node = self.cluster.nodes.get(&assignment.node);
            node.filter(|node| marks::has_been_asked(node, &assignment.rollout, assignment.attempt))
        };
        // The result is false while the Node lacks the request although the controller still waits for the report.
        let patch = async || match asked() {
            Some(node) => self
                .cluster
                .nodes
                .patch(&node, json!({"metadata": {"annotations": annotations}}))
                .await
                .map(|()| Some(true)),
            None => {
                Ok(Some(assignment.current().is_none_or(|(_, entry)| entry.outside_work != Some(OutsideWork::TakenUp))))
            }
        };
        while !persist(&assignment.node, patch).await? {
            sleep(RETRY).await;
        }
        Ok(())
    }
}

/// Whether the node is Ready and has the boot ID that `entry` recorded, if `entry` recorded one.
fn is_on_the_boot_of(entry: &RolloutNode, node: &Node) -> bool {
    node.is_ready() && entry.boot_id.as_deref().is_none_or(|noted| noted == node.boot_id())
}

fn say_why_not_repeated(rollout: &NodeRollout, node: &str) {
    let retry = remedy::for_this_cluster(&format!("decant rollout retry {} {node}", rollout.name()));
    let report = remedy::for_this_cluster(&format!("kubectl annotate node {node} {}-", names::WORK));
    output::note(&format!(
        "{node}: its work may have been started already, so it is not repeated. If it has been done: {report}. If it \
         has not, and nothing is doing it: {retry}"
    ));
}

/// Calls `attempt` until it returns a value or a permanent error. Transient errors are retried without limit, because
/// the work may be rebooting the API server's own host. So is `Ok(None)`, which means that the node is not safe to work
/// on yet.
async fn persist<T>(node: &str, attempt: impl AsyncFn() -> Result<Option<T>>) -> Outcome<T> {
    for tries in 1.. {
        let cause = match attempt().await {
            Ok(Some(outcome)) => return Ok(outcome),
            Ok(None) => "the node is not safe to work on as it is now; see decant status".to_owned(),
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

/// Returns why the command failed, or `None` if it succeeded. When a reboot is expected, ssh's exit status for a lost
/// connection counts as success.
fn why_failed(entry: &RolloutNode, CommandResult { status, end_of_output }: &CommandResult) -> Option<String> {
    // The controller records a boot ID only for work that is expected to reboot the host.
    let was_cut_off_by_its_reboot = entry.boot_id.is_some() && status.code() == Some(CONNECTION_LOST);
    let separator = if end_of_output.is_empty() { "" } else { ": " };
    (!status.success() && !was_cut_off_by_its_reboot)
        .then(|| format!("the command ended with {status}{separator}{end_of_output}"))
}
