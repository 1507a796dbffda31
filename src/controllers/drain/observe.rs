//! Gathers the inputs of [`super::decide`] for one node.
//!
//! The inputs are a snapshot of the stores, which are local caches that watches keep up to date, and the facts that a
//! decision asks for with a [`Read`]. A read that is called "fresh" goes to the API server instead of a store.
//!
//! Admission is the step that lets a NodeDrain start. A deleted drain is "released" when decant undoes its changes to
//! the Node and removes its finalizer. A surge detaches a pod from its ReplicaSet, so that its replacement starts
//! before it is evicted.

use std::{collections::HashSet, sync::Arc};

use decant_api::{NodeDrain, OnRelease, Purpose, Reason, Time, Uid, index};
use decant_core::{Cached, Custom, ObjectRef, Result};
use decant_rules::{
    history::RecordName,
    model::{Node, kinds},
    policy::{ControlPlane, Wait},
};
use decant_runtime::{SnapshotIs, clock};

use super::{
    admission::AdmissionResult,
    cordon::on_release,
    decide::{Facts, Read, Scope, Snapshot},
    engine::{Caller, Engine},
    eviction::{NodePods, PodWatch},
    sorted_drains::SortedDrains,
    state::NodeState,
};
use crate::cluster::DrainLookups;

/// The node that one reconcile is about, and the NodeDrains that name it. `node` is `None` if the store has no Node of
/// that name.
pub struct NodeAndDrains<'a> {
    pub name: &'a str,
    pub node: Option<Arc<Node>>,
    pub drains: SortedDrains,
}

impl Engine<'_> {
    /// Looks up the Node and its drains in the stores. Also discards whatever `state` remembers about an earlier Node
    /// of the same name, or about drains that no longer exist.
    pub(super) fn observe_target<'a>(&self, key: &'a ObjectRef<Node>, state: &mut NodeState) -> NodeAndDrains<'a> {
        let (cluster, name) = (self.cluster, key.name());
        let (node, drains) = (cluster.nodes.get(name), cluster.drains.of_node(name));
        let exists = |uid: &Uid| drains.iter().any(|drain| drain.identity().uid == uid.as_str());
        state.notes.retain(exists);
        state.on_release.retain(|uid, _| exists(uid));
        // Dropping the pods' state stops their watches, and aborts the eviction tasks that are still running.
        state.pods.take_if(|pods| node.as_ref().is_none_or(|node| node.meta.uid != pods.node_uid));

        let admission = |drain: &NodeDrain| match self.caller {
            _ if drain.is_admitted() => Some(AdmissionResult::Admitted),
            Caller::Leader(admission, _) => admission.result(drain),
            // A CLI command admits no drain, so a drain that is not admitted yet counts as waiting.
            Caller::Command { .. } => Some(AdmissionResult::Wait(Wait::new(Reason::DrainError, "no controller runs"))),
        };
        let drains = SortedDrains {
            has_unreadable: cluster.drains.has_unreadable_for(name),
            eviction_delay: node.as_ref().and_then(|node| cluster.policy_snapshot().eviction_delay(node)),
            ..SortedDrains::new(drains, node.as_deref(), admission, self.is_requester_done)
        };
        NodeAndDrains { name, node, drains }
    }

    /// Takes the snapshot for one decision, after recording the answers to evictions that have arrived since the last.
    pub(super) fn observe<'a>(&self, target: &'a NodeAndDrains, state: &'a mut NodeState, now: Time) -> Snapshot<'a> {
        let cluster = self.cluster;
        if let Some(pods) = &mut state.pods {
            pods.collect_answers();
            for departure in pods.take_departures(Vec::new()) {
                let drains = cluster.drains.of_node(target.name);
                let records = drains.iter().filter(|drain| drain.is_admitted() && drain.has_finalizer());
                self.outages.check(departure, records.map(|drain| RecordName::of(drain)).collect());
            }
        }
        Snapshot {
            scope: if matches!(self.caller, Caller::Leader(..)) { Scope::Everything } else { Scope::ReleaseOnly },
            node: target.node.as_deref(),
            drains: &target.drains,
            policies: cluster.policy_snapshot(),
            stale: cluster.drains.check_current().and(cluster.nodes.check_current()).err(),
            pods: state.pods.as_ref().map(NodePods::summary).map(|watch| match self.caller {
                Caller::Leader(..) => watch,
                // A CLI command lists the pods before each reconcile, so a failing watch does not matter to it.
                Caller::Command { .. } => PodWatch { problem: None, ..watch },
            }),
            backoff: &state.backoff,
            on_release: &state.on_release,
            notes: &state.notes,
            outage_checks_end_by: self.outages.checks_end_by(target.name, now),
            now,
        }
    }

    /// Makes the read that a decision asked for, and notes the result in `facts` or in `state`. Returns
    /// [`SnapshotIs::Outdated`] if the reconcile has to start again from the stores.
    pub(super) async fn read(
        &self,
        read: Read,
        target: &NodeAndDrains<'_>,
        state: &mut NodeState,
        facts: &mut Facts,
        now: Time,
    ) -> Result<SnapshotIs> {
        match (read, target.node.as_deref(), &mut state.pods) {
            (Read::FreshNode, node, _) => {
                let fresh = self.cluster.nodes.refresh(target.name).await?;
                if fresh.as_ref().map(|node| &node.meta.uid) != node.map(|node| &node.meta.uid) {
                    return Ok(SnapshotIs::Outdated);
                }
                facts.node_is_fresh = true;
            }
            (Read::ReadsBeforeRelease(deleted), ..) => {
                self.read_before_release(target.name, &deleted, state).await?;
                return Ok(SnapshotIs::Outdated);
            }
            (Read::PodContext, _, Some(pods)) => self.evictor.read_context(pods).await?,
            (Read::Pods(eviction_settings), Some(node), Some(pods)) => {
                let (settings, drains) = (eviction_settings.as_ref(), &target.drains.admitted_drains);
                let mut observed = self.evictor.observe(pods, node, settings, drains, now);
                // A pod that only another tool wants evicted is left to assist, whose surge would otherwise be undone.
                observed.contexts.retain(|context| {
                    settings.is_some_and(|settings| context.must_leave(settings.late_pod_rule))
                        || !state.assist.as_ref().is_some_and(|assisting| assisting.is_requested(&context.pod))
                });
                facts.pods = Some(observed);
            }
            (Read::ControlPlane(purpose), Some(node), _) => {
                facts.control_plane = Some(self.control_plane_objection(node, purpose).await?.map_or(Ok(()), Err));
            }
            (Read::FreshPods, _, Some(pods)) => {
                pods.watch.relist().await?;
                facts.pods_are_fresh = true;
            }
            // `decide` never asks for these reads unless its snapshot has the Node or the pod watch that they need.
            (Read::PodContext | Read::Pods(_) | Read::ControlPlane(_) | Read::FreshPods, ..) => {
                return Ok(SnapshotIs::Outdated);
            }
        }
        Ok(SnapshotIs::Current)
    }

    /// Reads the pods, the Node and the NodeDrain CRD from the API server, and notes whether each of the `deleted`
    /// drains keeps its cordon.
    ///
    /// If the response to a cordon or to a surge's patch was lost, the stores may not show that change yet, and a
    /// release that relied on the stores would leave the change behind.
    async fn read_before_release(&self, node: &str, deleted: &[Arc<NodeDrain>], state: &mut NodeState) -> Result<()> {
        let (cluster, kind) = (self.cluster, kinds::drains());
        if let Some(pods) = &state.pods {
            pods.watch.relist().await?;
        }
        // `refresh` puts the Node in the store, where the next reconcile finds it.
        let (_, crd) = tokio::try_join!(cluster.nodes.refresh(node), cluster.client.crd(&kind))?;
        for drain in deleted {
            let on_release = match self.caller {
                Caller::Command { always_uncordons } if always_uncordons(drain) => OnRelease::Uncordon,
                _ => on_release(drain, &crd),
            };
            state.on_release.insert(drain.id(), on_release);
        }
        Ok(())
    }

    /// Returns why the rest of the control plane cannot spare `node`, or `None` if it can. The store is consulted
    /// first, and the API server is read only if the store shows no objection.
    async fn control_plane_objection(&self, node: &Node, purpose: Purpose) -> Result<Option<Wait>> {
        // The drain is already admitted, so only the Nodes are judged, without the lock or admission's memory.
        let objection = |members: &[Arc<Node>]| {
            ControlPlane { members, held: &HashSet::new(), holder: None, now: clock::now() }
                .final_objection(node, purpose)
        };
        Ok(match objection(&self.cluster.nodes.find(index::control_plane())) {
            None => objection(&self.cluster.read_control_plane().await?),
            known => known,
        })
    }
}
