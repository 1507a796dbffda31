//! Gathers the inputs of [`super::decide`] for one NodeRollout. There are two kinds of input. The snapshot comes from
//! stores, which are local copies of objects that watches keep up to date. The facts come from reads of the API server
//! ("fresh" reads), which are made only when the decision asks for them.
//!
//! `is_uninstalled` means that the rollout may have been deleted only because its CRD was deleted. A `Hazard` is a
//! reason why a drained node is not safe to reboot. `spec.expect` is a CEL expression that is true of a Node once the
//! node has had its work.

use std::{collections::HashMap, sync::Arc};

use chrono::TimeDelta;
use decant_api::{NodeRollout, Procedure, RolloutStage, Uid, index, names};
use decant_core::{Cached, Custom, Error, Metadata, ObjectRef, Result};
use decant_rules::{
    model::{Placement, Pod, kinds},
    pods::remedy,
    safety::{self, Hazard, Safety},
};
use decant_runtime::{Watch, clock};
use futures::{StreamExt, stream};

use super::{
    decide::{self, Decision, Facts, JobsView, Read, Snapshot},
    expect,
    job_outcome::KnownJobs,
    state::{JobWatches, RolloutState, Rollouts},
};
use crate::cluster::{DrainLookups, Intent};

/// A read of a workload is forgotten after this long, so that no decision relies on an older read.
const WORKLOAD_READ_LASTS: TimeDelta = TimeDelta::minutes(2);
const WORKLOAD_READS_AT_ONCE: usize = 8;

impl Rollouts {
    /// Starts and ends the watches that the rollout's status calls for.
    pub(super) fn watch(&self, rollout: &NodeRollout, state: &mut RolloutState) {
        let (client, status) = (&self.cluster.client, rollout.status.as_ref());
        let on_change = || self.queue.callback(rollout.object_ref());
        let has_had_steps =
            status.iter().flat_map(|status| &status.revisions).any(|revision| revision.procedure.has_steps());
        if state.jobs.is_none() && (has_had_steps || Procedure::of(&rollout.spec).has_steps()) {
            let own = format!("{}={}", names::ROLLOUT, rollout.name());
            let jobs = Watch::start(client, kinds::jobs().within(&self.job_namespace).with_labels(&own), on_change());
            let pods = Watch::start(client, kinds::pods().within(&self.job_namespace).with_labels(own), on_change());
            let refusals = Watch::start(client, kinds::failed_creates().within(&self.job_namespace), on_change());
            state.jobs = Some(JobWatches { jobs, pods, refusals });
        }
        let active = status.iter().flat_map(|status| &status.active);
        // A watch ends when it is dropped, so the watches that remain in `earlier` end with this function.
        let mut earlier = std::mem::take(&mut state.pods);
        for entry in
            active.clone().filter(|entry| entry.stage <= RolloutStage::Working || !entry.daemon_sets.is_empty())
        {
            let watch = earlier
                .remove(&entry.node)
                .unwrap_or_else(|| self.cluster.pods.join(&kinds::pods_on(&entry.node), on_change()));
            state.pods.insert(entry.node.clone(), watch);
        }
        // A change of a VolumeAttachment does not enqueue the rollout, because most changes concern other nodes. The
        // wait for volumes to detach polls instead.
        let attachments =
            || state.attachments.take().unwrap_or_else(|| Watch::start(client, kinds::attachments(), || {}));
        state.attachments = (active.count() > 0).then(attachments);
    }

    /// The facts that a reconcile starts with: the reads of workloads that earlier reconciles made a short while ago.
    pub(super) fn remembered_facts(state: &RolloutState) -> Facts {
        let mut workloads = state.workloads.clone();
        workloads.retain(|_, health| clock::now() < health.read_at + WORKLOAD_READ_LASTS);
        Facts { workloads, ..Facts::default() }
    }

    /// Takes a snapshot from the stores and decides on it. `Err` names a read that has to be made before there can be a
    /// decision. A fresh read of a stored object also updates its store, so the next snapshot has the result.
    pub(super) fn decide(
        &self,
        rollout: &NodeRollout,
        state: &mut RolloutState,
        expect_flaw: Option<&str>,
        facts: &Facts,
    ) -> Result<Decision, Read> {
        let cluster = &self.cluster;
        let loaded = state.pods.iter().filter_map(|(node, watch)| Some((node.clone(), watch.all_if_loaded()?)));
        let (stale, now) = (cluster.stores().check_current().and(self.store.check_current()).err(), clock::now());
        let worker_gone_from = state.heartbeats.gone_from(rollout, stale.is_some(), now);
        let removals = &cluster.removals() | &self.removed_nodes.lock();
        let snapshot = Snapshot {
            rollout,
            nodes: &cluster.nodes.all(),
            drains: &cluster.drains.all(),
            policies: &cluster.policy_snapshot(),
            daemon_sets: &cluster.daemon_sets.all(),
            removals: &removals,
            taken: &self.taken_by_others(rollout),
            jobs: &self.jobs_view(state),
            pods: &loaded.collect(),
            errors: &state.errors,
            passed_over: &state.passed_over,
            expect_flaw,
            worker_gone_from,
            events_are_busy: cluster.events.is_busy(),
            stale: stale.map(|error| error.to_string()),
            leader_node: self.leader_node.get().and_then(Option::as_deref),
            leading_since: self.leading_since,
            now,
        };
        let decision = decide::decide(&snapshot, facts)?;
        // A decision that starts a node is discarded until the other rollouts have been listed from the API server,
        // because one of them may have taken that node.
        let starts_a_node = decision.status.attempts > rollout.status.as_ref().map_or(0, |status| status.attempts);
        if starts_a_node && !facts.other_rollouts_are_fresh && self.store.all().len() > 1 {
            return Err(Read::OtherRollouts);
        }
        Ok(decision)
    }

    /// Makes the read, and notes its answer in `facts`. If a read for one node fails, the error is noted as the answer,
    /// so that the failure blocks only that node.
    pub(super) async fn read(
        &self,
        read: Read,
        rollout: &NodeRollout,
        state: &RolloutState,
        facts: &mut Facts,
    ) -> Result<()> {
        let words = |error: Error| format!("decant cannot check: {error}");
        match read {
            Read::OtherRollouts => {
                self.store.relist().await?;
                facts.other_rollouts_are_fresh = true;
            }
            Read::Crd => {
                facts.is_uninstalled =
                    Some(self.cluster.client.crd(&kinds::rollouts()).await?.may_have_deleted(rollout));
            }
            Read::FreshJobs => facts.fresh_jobs = Some(read_jobs(state).await.map_err(words)),
            Read::FreshNode(node) => {
                let read = self.read_node(&node, state).await;
                facts.fresh_nodes.insert(node, read.map_err(words));
            }
            Read::Expectation(node, expect) => {
                let unmet = self.try_expect(&node, expect).await;
                facts.expectations.insert(node, unmet.map_err(words));
            }
            Read::Safety(node, drain) => {
                let safe = self.check_safety(rollout, &node, &drain, state).await;
                facts.safe_nodes.insert(node, safe.unwrap_or_else(|error| Err(words(error))));
            }
            Read::Placement(set) => {
                let read = self.read_placement(&set).await;
                facts.placements.insert(set, read.map_err(words));
            }
            Read::Workloads(names) => {
                let reads =
                    stream::iter(names).map(async |name| (self.cluster.read_workload_health(&name).await, name));
                for (read, name) in reads.buffer_unordered(WORKLOAD_READS_AT_ONCE).collect::<Vec<_>>().await {
                    let read = read.map(|health| drop(facts.workloads.insert(name.clone(), health)));
                    facts.fresh_workloads.insert(name, read.map_err(words));
                }
            }
        }
        Ok(())
    }

    /// Reads the Node, and its pods if they are watched. The results go into the stores, for the next snapshot.
    async fn read_node(&self, node: &str, state: &RolloutState) -> Result<()> {
        if let Some(pods) = state.pods.get(node) {
            pods.relist().await?;
        }
        self.cluster.nodes.refresh(node).await.map(drop)
    }

    async fn read_placement(&self, set: &ObjectRef<Metadata>) -> Result<Option<Placement>> {
        let whole = self.cluster.client.get_json(&kinds::daemon_sets().within(set.namespace()), set.name()).await?;
        Ok(whole.map(|mut whole| serde_json::from_value(whole["spec"]["template"]["spec"].take())).transpose()?)
    }

    /// Returns why the Node does not satisfy `expect`, or `None` if it does. A missing Node is evaluated as JSON null.
    async fn try_expect(&self, node: &str, expect: String) -> Result<Option<String>> {
        let node = self.cluster.client.get_json(&kinds::nodes(), node).await?.unwrap_or_default();
        Ok(expect::unmet(expect, node).await)
    }

    /// Tries each new `spec.expect` on one selected Node, so that a mistake in the expression is found before any node
    /// is drained. Returns the mistake, if there is one.
    pub(super) async fn flaw_of_expect(
        &self,
        rollout: &NodeRollout,
        state: &mut RolloutState,
    ) -> Result<Option<String>> {
        let Some(source) = &rollout.spec.expect else { return Ok(None) };
        if state.tried_expect.as_ref().is_none_or(|(tried, _)| tried != source) {
            let nodes = self.cluster.nodes.all();
            let selected = nodes.iter().filter(|node| node.meta.labels.selected_by(&rollout.spec.node_selector));
            let Some(node) = expect::sample(&self.cluster.client, selected).await? else { return Ok(None) };
            state.tried_expect = Some((source.clone(), expect::flaw(source.clone(), node).await));
        }
        Ok(state.tried_expect.as_ref().and_then(|(_, flaw)| flaw.clone()))
    }

    /// Makes the final check before the work on a drained node. The inner result has the node's pods if the node is
    /// safe to reboot, and otherwise a message that says why it is not.
    async fn check_safety(
        &self,
        rollout: &NodeRollout,
        name: &str,
        drain: &Uid,
        state: &RolloutState,
    ) -> Result<Result<Vec<Arc<Pod>>, String>> {
        let (cluster, changed) = (&self.cluster, || Ok(Err("its drain has just changed".to_owned())));
        let drain = cluster.drains.of_node(name).into_iter().find(|own| own.id() == *drain);
        let (Some(node), Some(drain)) = (cluster.nodes.get(name), drain) else { return changed() };
        let Some(attachments) = &state.attachments else { return changed() };
        if !attachments.is_loaded() {
            attachments.relist().await?;
        }
        attachments.check_current()?;
        let attached = cluster.attached_volumes(&node, Some(&drain), attachments.find(index::node(name))).await?;
        // An unreachable host confirms neither that its pods have stopped nor that its volumes are unmounted. A repair
        // restarts such a host all the same, since that is what ends the pods.
        let expects_no_word = rollout.works_on_unready_nodes() && node.is_unreachable();
        if let Some(wait) = safety::about_volumes(&node, &attached).filter(|_| !expects_no_word) {
            return Ok(Err(wait.message));
        }
        let intent = if expects_no_word { Intent::PowerCycle(&drain) } else { Intent::Reboot(&drain) };
        match cluster.check_safety_and_pods(&node, intent).await? {
            (Safety::Safe, pods) => Ok(Ok(pods)),
            (Safety::Unconfirmed, pods) if expects_no_word => Ok(Ok(pods)),
            (
                Safety::NotSafe(Hazard::LatePods(wait) | Hazard::ControlPlane(wait) | Hazard::VolumesAttached(wait)),
                _,
            ) => Ok(Err(wait.message)),
            _ => changed(),
        }
    }

    fn jobs_view(&self, state: &RolloutState) -> JobsView {
        let Some(JobWatches { jobs, pods, refusals }) = &state.jobs else {
            return JobsView::Known(KnownJobs::default());
        };
        match (jobs.problem().or(pods.problem()), jobs.all_if_loaded(), pods.all_if_loaded()) {
            (Some(error), ..) if error.is_missing_right() => JobsView::Unavailable(format!(
                "steps run as Jobs in the namespace {}, which decant may not use; allow that with: {}",
                self.job_namespace,
                remedy::apply_overlay("rollouts", &self.cluster.namespace)
            )),
            (Some(error), ..) => JobsView::Unavailable(format!("decant cannot watch the rollout's Jobs: {error}")),
            (None, Some(jobs), Some(pods)) => {
                JobsView::Known(KnownJobs { jobs, pods, refusals: refusals.all_if_loaded().unwrap_or_default() })
            }
            (None, ..) => JobsView::Loading,
        }
    }

    /// Returns, by node name, the other rollout in which the node is active or has failed. A rollout that cannot be
    /// parsed still keeps its nodes, which are then taken from its raw JSON.
    fn taken_by_others(&self, own: &NodeRollout) -> HashMap<String, String> {
        let mut taken = HashMap::new();
        for other in self.store.all().iter().filter(|other| other.id() != own.id()) {
            taken.extend(other.taken_nodes().map(|node| (node.to_owned(), other.name().to_owned())));
        }
        for other in self.store.undecodable() {
            let entries =
                ["active", "failures"].into_iter().filter_map(|list| other.object["status"][list].as_array()).flatten();
            taken.extend(entries.filter_map(|entry| Some((entry["node"].as_str()?.to_owned(), other.name.clone()))));
        }
        taken
    }

    /// Returns the node that runs this replica, or `None` if the replica's pod is not found. The pod is found through
    /// `HOSTNAME`, since a pod's host name is the pod's name.
    pub(super) async fn find_leader_node(&self) -> Result<Option<String>> {
        let ((label, value), own_name) = (names::OWN_POD, std::env::var("HOSTNAME").unwrap_or_default());
        let query = kinds::pods().within(&self.cluster.namespace).with_labels(format!("{label}={value}"));
        let pods = self.cluster.client.list::<Pod>(query).await?;
        Ok(pods.iter().find(|pod| pod.meta.name == own_name).map(|pod| pod.spec.node_name.clone()))
    }
}

/// Lists the rollout's Jobs and their pods. The results go into the stores, for the next snapshot.
async fn read_jobs(state: &RolloutState) -> Result<()> {
    if let Some(JobWatches { jobs, pods, .. }) = &state.jobs {
        // The Jobs are listed before the pods, so that a failed Job is never seen without the pod status that says how
        // it failed.
        jobs.relist().await?;
        pods.relist().await?;
    }
    Ok(())
}
