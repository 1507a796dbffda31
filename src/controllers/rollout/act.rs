//! Carries out the steps that [`super::decide`] returns for a NodeRollout. Each step changes one NodeDrain, Job or
//! Node, or the rollout itself. The reconciler takes the steps only after it has stored the rollout's status.
//!
//! To hold a node is to create or update its NodeDrain, and to release the node is to delete that NodeDrain. To retract
//! a Job is to suspend it again because its container cannot start.

use decant_api::{NodeRollout, OnRelease, names};
use decant_core::{Custom, Result, stamp};
use decant_runtime::clock;
use serde_json::json;

use super::{
    decide::Step,
    marks,
    node_marks::{annotate, protect, set_condition},
    state::{RolloutState, Rollouts},
};
use crate::controllers::requesters::request;

impl Rollouts {
    pub(super) async fn take_step(&self, step: Step, rollout: &NodeRollout, state: &RolloutState) -> Result<()> {
        let (nodes, drains) = (&self.cluster.nodes, &self.cluster.drains);
        match (step, state.jobs.as_ref().map(|watches| &watches.jobs)) {
            (Step::Hold(request), _) => request.enforce(drains).await,
            (Step::Release(drain, OnRelease::KeepCordoned), _) => request::delete_keeping_cordon(drains, &drain).await,
            (Step::Release(drain, _), _) => request::delete(drains, &drain).await,
            (Step::CreateJob(_, job), Some(jobs)) => jobs.create(&job.name, &job.manifest).await,
            (Step::StartJob(_, job), Some(jobs)) => {
                let started = json!({names::WORK_STARTED: stamp(clock::now())});
                jobs.patch(&job, json!({"metadata": {"annotations": started}, "spec": {"suspend": false}})).await
            }
            (Step::RetractJob(_, job, why), Some(jobs)) => {
                let retracted = json!({names::WORK_RETRACTED: why});
                jobs.patch(&job, json!({"metadata": {"annotations": retracted}, "spec": {"suspend": true}})).await
            }
            (Step::DeleteJob(job), Some(jobs)) => jobs.delete_with_dependents(&job).await,
            // This cannot happen, because `decide` returns a step for a Job only while the Jobs are watched.
            (Step::CreateJob(..) | Step::StartJob(..) | Step::RetractJob(..) | Step::DeleteJob(_), None) => Ok(()),
            (Step::SetWork(node, annotations), _) => {
                nodes.patch(&node, json!({"metadata": {"annotations": annotations}})).await
            }
            (Step::Protect(node, wanted), _) => protect(nodes, &node, rollout.name(), wanted).await,
            (Step::Record(node, result), _) => {
                annotate(nodes, &node, json!({marks::result_key(rollout.name()): serde_json::to_string(&result)?}))
                    .await
            }
            (Step::RemoveAnnotations(node, annotations), _) => annotate(nodes, &node, annotations).await,
            (Step::AddCondition(node), _) => set_condition(nodes, &node, Some(rollout.name())).await,
            (Step::RemoveCondition(node), _) => set_condition(nodes, &node, None).await,
            (Step::ClearRequests, _) => {
                self.store
                    .patch(rollout, json!({"metadata": {"annotations": {names::RETRY: null, names::SKIP: null}}}))
                    .await
            }
            (Step::RemoveFinalizer, _) => self.store.remove_finalizer(rollout).await,
        }
    }
}
