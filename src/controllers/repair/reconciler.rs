//! The reconcile of all RepairPolicies. They share one reconcile, so that two policies cannot both find the same node
//! free and start on it.
//!
//! A decision that would change something is made twice. Between the two, the policies and the NodeRollouts are listed
//! from the API server, so that a policy which was just deleted or set to `dryRun` starts nothing.

use std::collections::HashMap;

use decant_api::{NodeRollout, OnRelease, RepairPolicy, names};
use decant_core::{Custom, Error, Result, text};
use decant_rules::{model::kinds, pods::remedy};
use decant_runtime::{Batcher, Next, Reconciler, Store, Watch, clock};
use futures::{StreamExt, stream};
use serde_json::json;
use tracing::{Span, debug, error_span};

use super::{
    conclusion,
    decide::{self, Decision, PolicyView, Snapshot, Step},
    detector::Detector,
    record::{self, Record},
    requests,
};
use crate::{cluster::Cluster, controllers::requesters::request};

/// How many steps are taken at once. A wave of spot notices needs a drain for each node within seconds.
const STEPS_AT_ONCE: usize = 8;

/// The only key of the queue.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, strum::Display)]
pub enum RepairKey {
    AllPolicies,
}

pub struct Repairs<'a> {
    pub cluster: &'a Cluster,
    pub policies: &'a Store<RepairPolicy>,
    pub changes: Batcher<RepairKey>,
}

/// What the controller keeps between reconciles, for as long as there is a policy or something that one left behind.
pub struct Watches {
    detector: Detector,
    rollouts: Watch<NodeRollout>,
    /// By node name, the error of the last write that failed for the node.
    errors: HashMap<String, String>,
}

impl Reconciler for Repairs<'_> {
    const NAME: &'static str = "repair";
    const CONCURRENCY: usize = 1;
    type Key = RepairKey;
    type State = Option<Watches>;

    fn span(_: &RepairKey) -> Span {
        error_span!("repair")
    }

    async fn reconcile(&self, _: &RepairKey, state: &mut Option<Watches>) -> Result<Next> {
        if !self.has_work(state.as_ref()) {
            return Ok(Next::Done);
        }
        let client = &self.cluster.client;
        let watches = state.get_or_insert_with(|| Watches {
            detector: Detector::start(client, self.changes.callback()),
            rollouts: Watch::start(client, kinds::rollouts(), self.changes.callback()),
            errors: HashMap::new(),
        });
        if !watches.detector.is_loaded() || !watches.rollouts.is_loaded() {
            return watches.detector.check_current().and(watches.rollouts.check_current()).map(|()| Next::OnChange);
        }
        let mut decision = self.decide(watches).await;
        if !decision.steps.is_empty() {
            tokio::try_join!(self.policies.relist(), watches.rollouts.relist())?;
            decision = self.decide(watches).await;
        }
        self.carry_out(decision, watches).await
    }
}

impl Repairs<'_> {
    fn has_work(&self, watches: Option<&Watches>) -> bool {
        let Cluster { nodes, drains, .. } = self.cluster;
        let rollouts = watches.and_then(|watches| watches.rollouts.all_if_loaded()).unwrap_or_default();
        !self.policies.all().is_empty()
            || rollouts.iter().any(|rollout| rollout.repair_policy().is_some())
            || drains.all().iter().any(|drain| requests::policy_of(drain).is_some())
            || nodes.all().iter().any(|node| Record::all_on(node).next().is_some())
    }

    async fn decide(&self, Watches { detector, rollouts, errors }: &mut Watches) -> Decision {
        let (cluster, mut policies) = (self.cluster, self.policies.all());
        policies.retain(|policy| !policy.is_deleting());
        let unreadable: Vec<_> = self.policies.undecodable().iter().map(|policy| policy.name.clone()).collect();
        detector.catch_up(&policies).await;
        let view = |policy| Some(PolicyView { policy, health: detector.findings(policy)?.health() });
        let nodes = cluster.nodes.all();
        self.changes.set_size(nodes.len());
        let stores = [cluster.nodes.check_current(), cluster.drains.check_current(), self.policies.check_current()];
        let stale =
            stores.into_iter().chain([detector.check_current(), rollouts.check_current()]).find_map(Result::err);
        decide::decide(&Snapshot {
            policies: &policies.iter().filter_map(view).collect::<Vec<_>>(),
            unreadable: &unreadable,
            nodes: &nodes,
            drains: &cluster.drains.all(),
            rollouts: &rollouts.all(),
            removals: &cluster.removals(),
            errors,
            stale: stale.map(|error| error.to_string()),
            now: clock::now(),
        })
    }

    /// Takes the steps, and then writes the statuses. A step that fails does not stop the others, and its error is shown
    /// as its node's message.
    async fn carry_out(&self, decision: Decision, watches: &mut Watches) -> Result<Next> {
        let Decision { steps, reports, next } = decision;
        debug!(steps = text::list(steps.iter().map(<&str>::from), 20), "decided");
        let out_of_step = watches.detector.out_of_step(steps.iter().filter_map(Step::recorded_node));
        let shared = &*watches;
        let take = async |step: &Step| match step.recorded_node().filter(|node| out_of_step.contains(node.name())) {
            // The two watches of Nodes are at different versions of this Node, so the decision is made again on a read.
            Some(node) => {
                let reads = async {
                    tokio::try_join!(self.cluster.nodes.refresh(node.name()), shared.detector.refresh(node.name()))
                };
                reads.await.map(drop)
            }
            None => self.take_step(step, &shared.rollouts).await,
        };
        let results: Vec<_> = stream::iter(&steps).map(take).buffered(STEPS_AT_ONCE).collect().await;

        let earlier = std::mem::take(&mut watches.errors);
        let mut outcome = Ok(if out_of_step.is_empty() { next.into() } else { Next::Now });
        for (step, error) in steps.iter().zip(results).filter_map(|(step, result)| Some((step, result.err()?))) {
            if let Some(node) = step.node().filter(|_| !error.is_stale()) {
                // The text of the first error is kept, because a text that changes would cause a status write each time.
                let words = earlier.get(node).cloned().unwrap_or_else(|| self.explain(step, &error));
                watches.errors.insert(node.to_owned(), words);
            }
            outcome = outcome.and(Err(error));
        }
        for report in reports.iter().filter(|report| report.policy.status.as_ref() != Some(&report.status)) {
            match self.policies.set_status(&report.policy, &report.status).await {
                Ok(_) => {
                    report.event.iter().for_each(|event| self.cluster.events.on(&*report.policy, event));
                    report.node_events.iter().for_each(|(node, event)| self.cluster.events.on(&**node, event));
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        if watches.errors != earlier {
            self.changes.enqueue();
        }
        outcome
    }

    async fn take_step(&self, step: &Step, rollouts: &Store<NodeRollout>) -> Result<()> {
        let Cluster { nodes, drains, events, .. } = self.cluster;
        match step {
            Step::Record(change) => {
                let mut patch = record::patch(&change.node, &change.policy, change.record.as_ref());
                if change.answers_a_request {
                    patch["metadata"]["annotations"][names::REPAIR_REQUEST] = json!(null);
                }
                nodes.patch(&change.node, patch).await?;
                change.event.iter().for_each(|event| events.on(&*change.node, event));
                conclusion::conclude(self.cluster, change).await;
                Ok(())
            }
            Step::DropRequest(node) => {
                nodes.patch(node, json!({"metadata": {"annotations": {names::REPAIR_REQUEST: null}}})).await
            }
            Step::ApplyDrain(request) => request.enforce(drains).await,
            Step::DeleteDrain(drain, OnRelease::Uncordon) => request::delete(drains, drain).await,
            Step::DeleteDrain(drain, OnRelease::KeepCordoned) => request::delete_keeping_cordon(drains, drain).await,
            Step::CreateRollout { name, manifest, .. } => rollouts.create(name, manifest).await,
            Step::WithdrawRollout(rollout) => {
                let annotations = json!({names::REPAIR_WITHDRAWN: ""});
                rollouts
                    .patch(rollout, json!({"metadata": {"annotations": annotations}, "spec": {"paused": true}}))
                    .await
            }
            Step::DeleteRollout(rollout) => rollouts.delete(rollout).await,
        }
    }

    fn explain(&self, step: &Step, error: &Error) -> String {
        if matches!(step, Step::CreateRollout { .. }) && error.is_missing_right() {
            let grant = remedy::apply_overlay("rollouts", &self.cluster.namespace);
            format!("decant may not run steps; allow that with: {grant}")
        } else {
            format!("{error}; decant keeps retrying")
        }
    }
}
