//! Carries out the steps that [`super::decide`] returns for a NodeRollout. Each step changes one NodeDrain, Job, pod or
//! Node, or the rollout itself. The reconciler takes the steps only after it has stored the rollout's status.
//!
//! To retract work is to stop its Job or its pod because the container cannot start.

use chrono::SubsecRound;
use decant_api::{NodeRollout, OnRelease, RequestResult, names};
use decant_core::{Custom, Result, stamp};
use decant_rules::model::kinds;
use decant_runtime::clock;
use serde_json::json;

use super::{
    decide::Step,
    marks,
    node_marks::{annotate, protect, set_condition, show_booking},
    requests,
    state::{JobWatches, RolloutState, Rollouts},
};
use crate::controllers::requesters::request;

impl Rollouts {
    /// Records in the history each failure in the stored status that this leader has not recorded yet.
    pub(super) async fn conclude_failures(&self, rollout: &NodeRollout, state: &mut RolloutState) {
        let earlier = std::mem::take(&mut state.concluded_failures);
        for entry in rollout.status.iter().flat_map(|status| &status.failures).filter(|entry| !entry.retry) {
            if !earlier.contains(&entry.attempt) {
                let (request, cluster) =
                    (requests::for_node(rollout, &entry.node, Some(entry), entry.since), &self.cluster);
                let cause = requests::cause_of_failure(rollout, entry);
                let message = format!("in the stage {}: {cause}", entry.stage);
                request.conclude(&cluster.drains, &cluster.records, RequestResult::Failed, &message, entry.since).await;
            }
            state.concluded_failures.insert(entry.attempt);
        }
    }

    pub(super) async fn take_step(&self, step: Step, rollout: &NodeRollout, state: &RolloutState) -> Result<()> {
        let (nodes, drains) = (&self.cluster.nodes, &self.cluster.drains);
        match (step, &state.jobs) {
            (Step::ApplyDrain(request), _) => request.enforce(drains).await,
            (Step::DeleteDrain(drain, OnRelease::KeepCordoned), _) => {
                request::delete_keeping_cordon(drains, &drain).await
            }
            (Step::DeleteDrain(drain, _), _) => request::delete(drains, &drain).await,
            (Step::CreateJob(_, job), Some(JobWatches { jobs, .. })) => jobs.create(&job.name, &job.manifest).await,
            (Step::StartJob(_, job), Some(JobWatches { jobs, .. })) => {
                let started = json!({names::WORK_STARTED: stamp(clock::now())});
                jobs.patch(&job, json!({"metadata": {"annotations": started}, "spec": {"suspend": false}})).await
            }
            (Step::RetractJob(_, job, why), Some(JobWatches { jobs, .. })) => {
                let retracted = json!({names::WORK_RETRACTED: why});
                jobs.patch(&job, json!({"metadata": {"annotations": retracted}, "spec": {"suspend": true}})).await
            }
            (Step::RetractPod(_, pod, why), Some(JobWatches { pods, .. })) => {
                let retracted = json!({names::WORK_RETRACTED: why});
                // A deadline of one second makes the kubelet fail the pod, which keeps the pod and its final status.
                let patch = json!({"metadata": {"annotations": retracted}, "spec": {"activeDeadlineSeconds": 1}});
                pods.patch(&pod, patch).await
            }
            (Step::DeleteJob(job), Some(JobWatches { jobs, .. })) => jobs.delete_with_dependents(&job).await,
            // This cannot happen, because `decide` returns a step for a Job only while the Jobs are watched.
            (
                Step::CreateJob(..)
                | Step::StartJob(..)
                | Step::RetractJob(..)
                | Step::RetractPod(..)
                | Step::DeleteJob(_),
                None,
            ) => Ok(()),
            (Step::SetWork(node, annotations), _) => {
                nodes.patch(&node, json!({"metadata": {"annotations": annotations}})).await
            }
            (Step::Protect(node, wanted), _) => protect(nodes, &node, rollout.name(), wanted).await,
            (Step::Record(node, result), _) => {
                annotate(nodes, &node, json!({marks::result_key(rollout.name()): serde_json::to_string(&result)?}))
                    .await
            }
            (Step::Conclude(request, result, message), _) => {
                request.conclude(drains, &self.cluster.records, result, message, clock::now().trunc_subsecs(0)).await;
                Ok(())
            }
            (Step::RemoveAnnotations(node, annotations), _) => annotate(nodes, &node, annotations).await,
            (Step::AddCondition(node), _) => set_condition(nodes, &node, Some(rollout.name())).await,
            (Step::RemoveCondition(node), _) => set_condition(nodes, &node, None).await,
            (Step::ShowBooking(node, booking), _) => {
                if let Some(booking) = &booking {
                    let pods = self.cluster.client.list(kinds::pods_on(node.name())).await?;
                    self.cluster.announce_booking(booking, None, &node, &pods).await?;
                }
                show_booking(nodes, &node, booking.as_ref()).await
            }
            (Step::ClearRequests, _) => {
                self.store
                    .patch(rollout, json!({"metadata": {"annotations": {names::RETRY: null, names::SKIP: null}}}))
                    .await
            }
            (Step::RemoveFinalizer, _) => self.store.remove_finalizer(rollout).await,
        }
    }
}
