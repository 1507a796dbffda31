//! Reads one NodeRollout, and implements `decant rollout pause`, `resume`, `retry`, `skip` and `cancel`. Each of those
//! commands changes the NodeRollout, waits briefly for the controller to act, and prints the rollout's status.

use std::{sync::Arc, time::Duration};

use decant_api::{
    ConditionType, NodeRollout, OutsideWork, RolloutNode, RolloutPhase, RolloutStage, RolloutStatus, names,
};
use decant_core::{Custom, text};
use decant_rules::model::kinds;
use decant_runtime::{Store, clock, retrying};
use serde_json::{Value, json};

use super::render;
use crate::{
    cli::{
        connection::Connection,
        failure::{Failure, Outcome},
        liveness::ControllerLiveness,
        output, targets,
    },
    controllers::rollout::marks,
};

/// How long a command waits for the controller to act on its change.
const LONGEST_WAIT: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub struct RolloutName {
    /// The name of the NodeRollout
    #[arg(value_parser = rollout_name)]
    pub name: String,
}

pub fn rollout_name(text: &str) -> Result<String, &'static str> {
    let name = targets::plain_names(&[text.to_ascii_lowercase()], &["noderollout", "noderollout.decant.dev"]).concat();
    (name.len() <= 63 && text::is_object_name(&name))
        .then_some(name)
        .ok_or("use at most 63 letters, digits, and inner hyphens and dots")
}

/// Access to one NodeRollout, through a store (a local copy) that contains only that object. The rollout need not exist
/// yet.
pub struct Handle<'a> {
    pub connection: &'a Connection,
    pub store: Store<NodeRollout>,
    pub name: String,
}

/// Returns the rollout's status, or `None` until the controller has observed the rollout's current generation.
pub fn current_status(rollout: &NodeRollout) -> Option<&RolloutStatus> {
    let status = rollout.status.as_ref()?;
    (status.conditions.get(ConditionType::Complete)?.observed_generation == rollout.metadata.generation)
        .then_some(status)
}

impl<'a> Handle<'a> {
    pub async fn open(connection: &'a Connection, name: String) -> Outcome<Self> {
        let store = Store::new(&connection.client, kinds::rollouts().named(&name));
        store.relist().await?;
        match store.undecodable().first() {
            Some(unreadable) => {
                Err(Failure::NotDone(format!("NodeRollout {name} cannot be read: {}", unreadable.cause)))
            }
            None => Ok(Self { connection, store, name }),
        }
    }

    pub fn get(&self) -> Option<Arc<NodeRollout>> {
        self.store.get(&self.name)
    }

    pub fn existing(&self) -> Outcome<Arc<NodeRollout>> {
        self.get().ok_or_else(|| {
            Failure::BadInput(format!("there is no NodeRollout {}; decant status lists them", self.name))
        })
    }

    /// Applies a JSON merge patch to the rollout. After a conflict, `patch` is called again with the latest version.
    pub async fn patch(&self, patch: impl Fn(&NodeRollout) -> Value) -> Outcome {
        self.existing()?;
        Ok(retrying(async || match self.get() {
            Some(rollout) => self.store.patch(&rollout, patch(&rollout)).await,
            None => Ok(()),
        })
        .await?)
    }

    /// Waits up to `LONGEST_WAIT` for the controller to make `has_acted` true, and then prints the rollout's status.
    async fn report(&self, has_acted: impl Fn(&NodeRollout) -> bool) -> Outcome {
        if ControllerLiveness::check_and_warn(self.connection).await != ControllerLiveness::Absent {
            let acted = self.store.until(|| self.get().is_none_or(|rollout| has_acted(&rollout)));
            let _ = tokio::time::timeout(LONGEST_WAIT, self.store.follow_during(acted)).await;
        }
        output::print(&self.get().map_or_else(
            || format!("NodeRollout {} is gone\n", self.name),
            |rollout| render::details(&rollout, clock::now()),
        ))
    }

    pub async fn set_paused(&self, paused: bool) -> Outcome {
        self.patch(|_| json!({"spec": {"paused": paused}})).await?;
        self.report(|rollout| current_status(rollout).is_some()).await?;
        let phase = self.get().and_then(|rollout| current_status(&rollout)?.phase);
        if !paused && phase == Some(RolloutPhase::Halted) {
            return Err(Failure::NotDone(format!(
                "NodeRollout {} is not paused, but halted; retry or skip its failed nodes",
                self.name
            )));
        }
        Ok(())
    }

    /// Adds `nodes` to the annotation that asks the controller to retry or skip nodes, and waits for the controller to
    /// remove that annotation.
    async fn request(&self, annotation: &str, nodes: &[String]) -> Outcome {
        self.patch(|rollout| {
            let all: Vec<_> = marks::named_in(rollout, annotation).chain(nodes.iter().map(String::as_str)).collect();
            json!({"metadata": {"annotations": {annotation: all.join(",")}}})
        })
        .await?;
        self.report(|rollout| !rollout.is_annotated(&[annotation])).await
    }

    pub async fn retry(&self, nodes: &[String]) -> Outcome {
        let (status, mut nodes) =
            (self.existing()?.status.clone().unwrap_or_default(), targets::plain_names(nodes, &["node"]));
        if nodes.is_empty() {
            nodes.extend(status.failures.iter().map(|failure| failure.node.clone()));
        }
        // A node that waits for work which is not a Job may be retried too, because its worker may have been
        // interrupted.
        let in_doubt = status.active.iter().filter(|entry| entry.awaits_its_worker());
        let may_be_retried: Vec<_> = status.failures.iter().chain(in_doubt).map(|entry| &entry.node).collect();
        match nodes.iter().find(|node| !may_be_retried.contains(node)) {
            Some(node) => Err(Failure::BadInput(format!(
                "{:?} has not failed in NodeRollout {}; nothing was changed",
                text::shorten(node, 260),
                self.name
            ))),
            None if nodes.is_empty() => output::line(&format!("no node has failed in NodeRollout {}", self.name)),
            None => self.request(names::RETRY, &nodes).await,
        }
    }

    pub async fn skip(&self, nodes: &[String]) -> Outcome {
        let (rollout, nodes) = (self.existing()?, targets::plain_names(nodes, &["node"]));
        let status = rollout.status.clone().unwrap_or_default();
        let entry = |node: &str| status.active.iter().chain(&status.failures).find(|entry| entry.node == node);
        for name in &nodes {
            let why_not = if status.active.iter().any(|entry| entry.node == *name && !entry.may_be_ended()) {
                "is being worked on by a Job; wait for that, or delete the Job to fail the node"
            } else if entry(name).is_none()
                && !targets::find_node(&self.connection.client, name)
                    .await?
                    .is_some_and(|node| node.meta.labels.selected_by(&rollout.spec.node_selector))
            {
                "is not one of the rollout's nodes"
            } else {
                continue;
            };
            return Err(Failure::BadInput(format!("{:?} {why_not}; nothing was changed", text::shorten(name, 260))));
        }
        self.request(names::SKIP, &nodes).await
    }

    /// Deletes the rollout, and waits briefly for it to go. The wait ends early if a node's work has begun, because
    /// decant's finalizer then keeps the rollout until that node has finished.
    pub async fn cancel(&self) -> Outcome {
        let rollout = self.existing()?;
        self.store.delete(&rollout).await?;
        let is_at_work = |entry: &RolloutNode| {
            entry.stage >= RolloutStage::Working && entry.outside_work != Some(OutsideWork::Asked)
        };
        self.report(|rollout| current_status(rollout).is_some_and(|status| status.active.iter().any(is_at_work)))
            .await?;
        if self.get().is_some() {
            return Ok(());
        }
        // The rollout is gone, and so is the status that named the nodes which stay cordoned. Those nodes are worked
        // out from the status as it was before the deletion.
        let status = rollout.status.clone().unwrap_or_default();
        let entries = status.active.iter().chain(&status.failures).filter(|entry| entry.has_been_worked_on());
        let mut kept = Vec::new();
        for name in entries.map(|entry| &entry.node).chain(&status.kept_cordons) {
            let node = targets::find_node(&self.connection.client, name).await?;
            kept.extend(node.filter(|node| node.is_cordoned_by_another()).map(|_| name.clone()));
        }
        output::print(&render::kept_cordons(&kept))
    }
}
