//! The reconcile of one NodeRollout. It runs the shared control loop, which makes reads until there is a decision. It
//! then writes the decision's status, and only afterwards changes anything else, so that a new leader finds a record of
//! everything that was started.
//!
//! This file also cleans up the NodeDrains and Nodes of a rollout that disappeared without doing so itself. A store is
//! a local copy of some objects, kept up to date by a watch.

use std::sync::Arc;

use decant_api::{NodeDrain, NodeRollout};
use decant_core::{Custom, ObjectRef, Result, text};
use decant_rules::model::Node;
use decant_runtime::{ControlLoop, Need, Next, Reconciler, Round, SnapshotIs, run_control_loop};
use tracing::{Span, debug, error_span};

use super::{
    decide::{Decision, Facts, Read},
    marks, node_marks, protection, requests,
    state::{RolloutState, Rollouts},
};
use crate::controllers::requesters::request;

impl Reconciler for Rollouts {
    const NAME: &'static str = "rollout";
    /// Rollouts are reconciled one at a time, so that two of them cannot both find the same node free and start it.
    const CONCURRENCY: usize = 1;
    type Key = ObjectRef<NodeRollout>;
    type State = RolloutState;

    fn span(rollout: &Self::Key) -> Span {
        error_span!("rollout", %rollout)
    }

    async fn reconcile(&self, key: &Self::Key, state: &mut RolloutState) -> Result<Next> {
        let rollout = self.store.get(key.name()).filter(is_served);
        let has_orphaned_marks = rollout.is_none() && self.protected_by(key.name()).next().is_some();
        if has_orphaned_marks || self.orphans(key.name(), rollout.as_deref()).next().is_some() {
            return self.release_orphans(key.name()).await.map(|()| Next::Now);
        }
        let Some(rollout) = rollout else { return Ok(Next::Done) };
        if !rollout.has_finalizer() {
            return self.store.add_finalizer(&rollout).await.map(|()| Next::Now);
        }
        self.watch(&rollout, state);
        self.leader_node.get_or_try_init(|| self.find_leader_node()).await?;
        let (expect_flaw, facts) = (self.flaw_of_expect(&rollout, state).await?, Self::remembered_facts(state));
        run_control_loop(RolloutReconcile { rollouts: self, rollout, state, expect_flaw }, facts).await
    }
}

/// One reconcile of one rollout, in the form that [`run_control_loop`] drives.
struct RolloutReconcile<'a> {
    rollouts: &'a Rollouts,
    rollout: Arc<NodeRollout>,
    state: &'a mut RolloutState,
    expect_flaw: Option<String>,
}

/// This type has no values, because a rollout's decision never asks the control loop for a write. The status has to be
/// stored before any step is taken.
enum NoWrite {}

impl From<&NoWrite> for &'static str {
    fn from(write: &NoWrite) -> Self {
        match *write {}
    }
}

impl ControlLoop for RolloutReconcile<'_> {
    type Facts = Facts;
    type Read = Read;
    type Write = NoWrite;
    type Steps<'facts> = Decision;

    fn decide<'facts>(&mut self, facts: &'facts mut Facts) -> Round<Self::Steps<'facts>, Read, NoWrite> {
        match self.rollouts.decide(&self.rollout, self.state, self.expect_flaw.as_deref(), facts) {
            Ok(decision) => {
                self.state.workloads = std::mem::take(&mut facts.workloads);
                Round::Act(decision)
            }
            Err(read) => Round::Ask(Need::Read(read)),
        }
    }

    async fn read(&mut self, read: Read, facts: &mut Facts) -> Result<SnapshotIs> {
        self.rollouts.read(read, &self.rollout, self.state, facts).await.map(|()| SnapshotIs::Current)
    }

    async fn write(&mut self, write: NoWrite, _facts: &mut Facts) -> Result<SnapshotIs> {
        match write {}
    }

    async fn act(&mut self, decision: Self::Steps<'_>) -> Result<Next> {
        self.rollouts.carry_out(decision, self.rollout.clone(), self.state).await
    }
}

impl Rollouts {
    /// Writes the status, and only then records the decision's events and takes its steps. A step that fails does not
    /// stop the later steps. If a node depends on that step, and the error is not a conflict or a deleted object, the
    /// next decision shows the error as the node's message.
    async fn carry_out(&self, decision: Decision, rollout: Arc<NodeRollout>, state: &mut RolloutState) -> Result<Next> {
        let Decision { status, steps, events, passed_over, next } = decision;
        debug!(steps = text::list(steps.iter().map(<&str>::from), 20), "decided");
        state.passed_over = passed_over;

        let rollout = if rollout.status.as_ref() == Some(&status) {
            rollout
        } else {
            // The write fails with a conflict if the rollout has changed, and gives `None` if the rollout is gone. No
            // step is taken in either case.
            let Some(written) = self.cluster.write_status(&self.store, &rollout, &status).await? else {
                return Ok(Next::Now);
            };
            // The store may already have a newer version of the rollout, with a change of the spec or a retry or skip
            // annotation that this decision has not seen.
            if written.metadata.generation != rollout.metadata.generation
                || written.metadata.annotations != rollout.metadata.annotations
            {
                return Ok(Next::Now);
            }
            written
        };
        events.iter().for_each(|event| self.cluster.events.on(&*rollout, event));
        self.conclude_failures(&rollout, state).await;

        let (earlier, mut outcome) = (std::mem::take(&mut state.errors), Ok(next.into()));
        for step in steps {
            let node = step.node().map(str::to_owned);
            let Err(error) = self.take_step(step, &rollout, state).await else { continue };
            if let Some(node) = node.filter(|_| !error.is_stale()) {
                // The text of the first error is kept, because a text that differs on each try would cause a status
                // write each time.
                let words = earlier.get(&node).cloned().unwrap_or_else(|| error.to_string());
                state.errors.insert(node, words);
            }
            outcome = outcome.and(Err(error));
        }
        // When the errors have changed, the rollout is reconciled again at once, so that its status shows them.
        if state.errors == earlier { outcome } else { Ok(Next::Now) }
    }
}

/// Whether the controller still has work to do for the rollout. It has none once the rollout is being deleted and lacks
/// decant's finalizer.
fn is_served(rollout: &Arc<NodeRollout>) -> bool {
    rollout.has_finalizer() || !rollout.is_deleting()
}

impl Rollouts {
    /// Returns the NodeDrains that were left behind by an earlier rollout called `name`, as happens when someone strips
    /// a rollout's finalizer. `rollout` is the rollout that has this name now, if there is one.
    fn orphans(&self, name: &str, rollout: Option<&NodeRollout>) -> impl Iterator<Item = Arc<NodeDrain>> {
        let is_orphan = move |drain: &Arc<NodeDrain>| {
            requests::rollout_of(drain) == Some(name) && rollout.is_none_or(|rollout| !requests::is_of(drain, rollout))
        };
        self.cluster.drains.all().into_iter().filter(|drain| !drain.is_deleting()).filter(is_orphan)
    }

    /// Returns the Nodes that carry labels or annotations which the rollout `name` added through [`protection`], or
    /// that show its booking.
    fn protected_by(&self, name: &str) -> impl Iterator<Item = Arc<Node>> {
        self.cluster
            .nodes
            .all()
            .into_iter()
            .filter(move |node| [protection::owner(node), marks::booked_by(node)].contains(&Some(name)))
    }

    /// Deletes the NodeDrains that a vanished rollout left behind, and removes its labels, annotations and conditions
    /// from their Nodes. The nodes stay cordoned, because no record remains of how far their work got.
    async fn release_orphans(&self, name: &str) -> Result<()> {
        // The store may lag, so only a read from the API server shows that the rollout is gone. That read fails if the
        // rollout exists but cannot be parsed.
        let fresh = match self.store.refresh(name).await {
            // The rollout also counts as gone if its kind is not served and its CRD is deleted or being deleted.
            Err(error) if error.is_unknown_kind() && self.cluster.client.crd(self.store.query()).await?.is_going() => {
                None
            }
            read => read?.filter(is_served),
        };
        for drain in self.orphans(name, fresh.as_deref()) {
            if let Some(node) = self.cluster.nodes.get(&drain.spec.node_name) {
                node_marks::remove(&self.cluster.nodes, &node, |rollout| rollout == name).await?;
            }
            request::delete_keeping_cordon(&self.cluster.drains, &drain).await?;
        }
        // A node in the stage `Soaking` is back in service and has no NodeDrain, so the loop above misses it.
        for node in self.protected_by(name).filter(|_| fresh.is_none()) {
            node_marks::remove(&self.cluster.nodes, &node, |rollout| rollout == name).await?;
        }
        Ok(())
    }
}
