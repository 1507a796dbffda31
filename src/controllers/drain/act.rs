//! Carries out the steps and the writes that [`super::decide`] returns for one node, by passing each to the part of the
//! drain controller that is responsible for it.
//!
//! A mark is a cordon, taint, label, annotation or condition that decant puts on a Node, and lists in the Node's
//! annotation `decant.dev/added` in order to remove it later. A deleted drain is "released" when decant undoes its
//! changes to the Node and removes its finalizer. Admission is the part that decides which drains may start. The
//! control-plane lock is a Lease that names the one control-plane node that may be out of service.

use std::sync::Arc;

use decant_api::{NodeDrain, Time};
use decant_core::Result;
use decant_rules::{
    history::{self, Outcomes, RecordName},
    pods::surge::SurgeTask,
};
use decant_runtime::{SnapshotIs, clock};

use super::{
    cordon::{Marked, leave_load_balancers, mark, mark_with_backoff},
    decide::{Facts, Step, Write},
    engine::{Caller, Engine},
    eviction::NodePods,
    observe::NodeAndDrains,
    state::NodeState,
};

impl Engine<'_> {
    /// Makes a write that the decision is waiting for, and notes its outcome in `facts`.
    pub(super) async fn write(
        &self,
        write: Write,
        NodeAndDrains { node, drains, .. }: &NodeAndDrains<'_>,
        state: &mut NodeState,
        facts: &mut Facts,
    ) -> Result<SnapshotIs> {
        let cluster = self.cluster;
        match (write, node) {
            (Write::Finalizer(drain), _) => {
                let added = cluster.drains.add_finalizer(&drain).await;
                // This fact is used only if the write failed, because after a success the reconcile starts over.
                facts.left_without_finalizer = cluster.drains.latest(&drain);
                added.map(|()| SnapshotIs::Outdated)
            }
            (Write::Marks(wanted), Some(node)) => {
                let marked =
                    mark_with_backoff(cluster, node, wanted, &drains.admitted_drains, &mut state.backoff).await?;
                // After a patch has been written or refused, the reconcile starts over with the Node as it is now.
                facts.marks_are_applied = marked == Marked::Unchanged;
                Ok(if facts.marks_are_applied { SnapshotIs::Current } else { SnapshotIs::Outdated })
            }
            (Write::LoadBalancerLabel, Some(node)) => {
                facts.last_node_read = Some(leave_load_balancers(cluster, node, drains, &mut state.backoff).await?);
                Ok(SnapshotIs::Current)
            }
            // `decide` never asks to write a Node unless its snapshot has the Node.
            (Write::Marks(_) | Write::LoadBalancerLabel, None) => Ok(SnapshotIs::Outdated),
        }
    }

    /// Carries out the steps in order, and returns the earliest time at which a drain's status needs another reconcile.
    ///
    /// A step that fails does not stop the later steps, so that a refused status write for one drain does not delay the
    /// release of another drain. The first error is returned after all steps have been tried.
    pub(super) async fn act(
        &self,
        target: &NodeAndDrains<'_>,
        steps: Vec<Step<'_>>,
        state: &mut NodeState,
        now: Time,
    ) -> Result<Option<Time>> {
        let mut outcomes = Vec::new();
        for step in steps {
            outcomes.push(self.take_step(step, target, state, now).await);
        }
        Ok(outcomes.into_iter().collect::<Result<Vec<_>>>()?.into_iter().flatten().min())
    }

    async fn take_step(
        &self,
        step: Step<'_>,
        target: &NodeAndDrains<'_>,
        state: &mut NodeState,
        now: Time,
    ) -> Result<Option<Time>> {
        // The record of how each pod was removed is saved first, because the step may drop `state.pods` or write that
        // record to the drain's history.
        state.notes.outcomes.extend(state.pods.iter_mut().flat_map(NodePods::take_outcomes));
        match (step, target.node.as_deref(), &mut state.pods) {
            (Step::WatchPods, Some(node), pods) => *pods = Some(self.evictor.watch(node)),
            (Step::StopWatchingPods, _, pods) => *pods = None,
            (Step::WithdrawEvictions, _, Some(pods)) => pods.withdraw_evictions(),
            (Step::Evict(plan), _, Some(pods)) => self.evictor.evict(pods, &plan, now),
            (Step::Surge(context, SurgeTask::ReadAdvice), _, Some(pods)) => {
                self.evictor.read_surge_advice(pods, context).await;
            }
            (Step::Surge(context, task), _, Some(pods)) => {
                self.surger.carry_out(&mut pods.surges, target.name, context, task).await;
            }
            (Step::WriteStatus(mut update), node, _) => match self.caller {
                Caller::Leader(..) => {
                    let outages = self.outages.of(&RecordName::of(&update.drain));
                    history::note_outages(&mut update.status.recorded_outages, outages);
                    return self.writer.write(*update, node, &mut state.notes, now).await;
                }
                Caller::Command { .. } => state.unreported_blockers = update.status.blockers,
            },
            (Step::RestoreNode(wanted, deleted), Some(node), _) => {
                // The outcome is not needed, because the next reconcile checks whether the Node needs another patch.
                _ = mark(self.cluster, node, &wanted, &deleted).await?;
            }
            (Step::RemoveFinalizers(deleted), ..) => {
                self.remove_finalizers(target, &deleted, &state.notes.outcomes).await?;
            }
            // `decide` never returns a step unless its snapshot has the Node or the pod watch that the step needs.
            _ => {}
        }
        Ok(None)
    }

    /// Writes a DrainRecord for each of the `deleted` drains, and removes its finalizer.
    ///
    /// If the node still has the control-plane lock and no longer needs it, the finalizers stay for now. Admission
    /// frees the lock, and that change enqueues the node again. A CLI command does not have to free the lock, because
    /// the lock counts as free once no NodeDrain names the node that holds it.
    async fn remove_finalizers(
        &self,
        target: &NodeAndDrains<'_>,
        deleted: &[Arc<NodeDrain>],
        outcomes: &Outcomes,
    ) -> Result<()> {
        if let Caller::Leader(admission, _) = self.caller {
            deleted.iter().for_each(|drain| admission.stop_counting(drain));
            if admission.has_yet_to_unlock(target.name) {
                return Ok(());
            }
        }
        for drain in deleted {
            let (name, mut record) = (RecordName::of(drain), history::record(drain, outcomes, clock::now()));
            record.outcome = Some(history::outcome(drain, target.node.as_deref()));
            history::note_outages(&mut record.outages, self.outages.take(&name));
            self.cluster.records.create(name, record).await;
            self.cluster.drains.remove_finalizer(drain).await?;
        }
        Ok(())
    }
}
