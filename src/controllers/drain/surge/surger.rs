//! Carries out the tasks that the eviction plan gives for surges. A surge detaches a pod from its ReplicaSet, so that
//! the replacement starts before the pod is evicted. The tasks are to read whether a pod can be surged and start
//! watching its Deployment, to detach the pod, and to return the pod to its ReplicaSet.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, LazyLock},
};

use chrono::TimeDelta;
use decant_api::{Time, Uid};
use decant_core::{Metadata, ObjectRef, Query, Result};
use decant_rules::{
    autoscaler::SCALE_UP_REASONS,
    model::{Pod, kinds},
    pods::{
        PodContext,
        surge::{self, SurgeState, SurgeTask},
    },
};
use decant_runtime::{SharedWatches, clock};
use parking_lot::Mutex;
use tracing::info;

use super::{
    eligibility::{Eligibility, read_eligibility},
    permission::{ANSWER_LASTS, SurgePermission},
    records::{Found, RECHECK_AFTER, SurgeRecord, SurgeRecords, SurgeWatches, is_optional},
};
use crate::{
    cluster::Cluster,
    controllers::drain::{eviction::retry_delay, node_queue::NodeQueue},
};

const SHARED_FOR: TimeDelta = TimeDelta::seconds(2);

/// The watches and other state that the surges of all nodes share.
pub struct Surger<'a> {
    cluster: &'a Cluster,
    queue: NodeQueue,
    permission: SurgePermission,
    /// Whether the pods of each ReplicaSet can be surged, and until when that answer is used.
    eligible: Mutex<HashMap<Uid, (Eligibility, Time)>>,
    events: Arc<SharedWatches<Metadata>>,
    /// The Deployments, by UID, that have a patch of a pod in flight. Each has the names of the nodes to enqueue when
    /// that patch is answered.
    patching: Mutex<HashMap<Uid, HashSet<String>>>,
}

impl<'a> Surger<'a> {
    pub fn new(cluster: &'a Cluster, queue: NodeQueue) -> Self {
        let events = SharedWatches::new(&cluster.client).into();
        Self {
            cluster,
            queue,
            permission: SurgePermission::default(),
            eligible: Mutex::default(),
            events,
            patching: Mutex::default(),
        }
    }

    /// Carries out one task for a pod, and notes the outcome in `records`. The node is enqueued when there is something
    /// new to decide on.
    pub async fn carry_out(&self, records: &mut SurgeRecords, node: &str, context: &PodContext, task: SurgeTask) {
        let pod = &context.pod;
        let needed_since = records.0.values().map(|record| record.waiting_since).min().unwrap_or_else(clock::now);
        let record = records.0.entry(pod.meta.uid.clone()).or_insert_with(|| SurgeRecord::new(clock::now()));
        let result = match (task, &record.found) {
            (SurgeTask::Detach | SurgeTask::Restore, Some(Found::SurgeWatches(watches))) => {
                match self.patch(watches, record.waiting_since, node, pod, task).await {
                    Some(result) => result,
                    None => return,
                }
            }
            // This is the task `CheckEligibility`. A patch also gets here if the watches that it needs have not been
            // started.
            _ => self.follow(node, context, needed_since).await.map(|found| record.found = Some(found)),
        };
        match result {
            // A conflict, or a pod that is gone, is retried at once without being reported, until there have been five
            // failures in a row.
            Err(error) if !error.is_stale() || record.failures >= 5 => {
                record.failures += 1;
                record.failed = Some((error, clock::now() + retry_delay(record.failures)));
            }
            Err(_) => record.failures += 1,
            Ok(()) => {
                (record.failed, record.failures) = (None, 0);
                // The wait for the replacement starts now, however long it took to detach the pod.
                if task == SurgeTask::Detach {
                    record.waiting_since = clock::now();
                }
            }
        }
        self.queue.enqueue(ObjectRef::new(node));
    }

    /// Forgets the answers about ReplicaSets that are too old to be shared.
    pub fn forget_expired(&self, now: Time) {
        let mut eligible = self.eligible.lock();
        eligible.retain(|_, (_, until)| now < *until);
        eligible.shrink_to_fit();
    }

    /// Reads whether a pod can be surged. The pods of one ReplicaSet are alike, so they share a recent answer.
    async fn eligibility(&self, context: &PodContext) -> Result<Eligibility> {
        let replica_set = surge::replica_set(&context.pod).map(|owner| owner.uid.clone());
        self.forget_expired(clock::now());
        if let Some((answer, _)) = replica_set.as_ref().and_then(|uid| self.eligible.lock().get(uid).cloned()) {
            return Ok(answer);
        }
        let answer = read_eligibility(&self.cluster.client, &context.pod, &context.budgets).await?;
        self.eligible.lock().extend(replica_set.map(|uid| (uid, (answer.clone(), clock::now() + SHARED_FOR))));
        Ok(answer)
    }

    /// Starts watching the Deployment, the ReplicaSet and the Deployment's pods, if the pod can be surged.
    async fn follow(&self, node: &str, context: &PodContext, needed_since: Time) -> Result<Found> {
        let (Cluster { client, workloads, .. }, pod) = (self.cluster, &context.pod);
        if is_optional(context) && !self.permission.is_granted(client, needed_since).await? {
            return Ok(Found::NotPermitted(clock::now() + ANSWER_LASTS));
        }
        let (origin, selector) = match self.eligibility(context).await? {
            Eligibility::Ineligible(why) => return Ok(Found::Ineligible(why, clock::now() + RECHECK_AFTER)),
            Eligibility::Surge(origin, selector) => (origin, selector),
        };
        let namespace = &pod.meta.namespace;
        let workload = |kind: Query, name| {
            workloads.join(&kind.within(namespace).named(name), self.queue.callback(ObjectRef::new(node)))
        };
        // The Deployment's status is out of date just after a pod is detached, so its pods are counted from a watch.
        let pods = kinds::pods().within(namespace);
        let pods = selector.map_or(pods.clone().named(&pod.meta.name), |selector| pods.selected_by(&selector));
        let (events, queue, node_key) = (self.events.clone(), self.queue.clone(), ObjectRef::new(node));
        let scale_ups = SCALE_UP_REASONS.map(|reason| kinds::events_with_reason(reason).within(namespace));
        let watch_scale_ups = move || scale_ups.map(|query| events.join(&query, queue.callback(node_key.clone())));
        Ok(Found::SurgeWatches(Box::new(SurgeWatches {
            deployment: workload(kinds::deployments(), &origin.deployment.name),
            replica_set: workload(kinds::replica_sets(), &origin.replica_set.name),
            pods: self.cluster.pods.join(&pods, self.queue.callback(ObjectRef::new(node))),
            scale_ups: LazyLock::new(Box::new(watch_scale_ups)),
            origin,
        })))
    }

    /// Detaches `pod` from its ReplicaSet or returns it, if that is still due. Returns `None` if the reconcile of
    /// another node is patching a pod of the same Deployment. That reconcile enqueues this node when it has its answer.
    async fn patch(
        &self,
        watches: &SurgeWatches,
        waiting_since: Time,
        node: &str,
        pod: &Pod,
        task: SurgeTask,
    ) -> Option<Result<()>> {
        let SurgeWatches { origin, pods, .. } = watches;
        let deployment = &origin.deployment.uid;
        // An earlier task of this reconcile may have changed what is due, so the rules are asked again, with a state of
        // the eviction that allows this task.
        let eviction =
            if task == SurgeTask::Detach { surge::EvictionState::Refused } else { surge::EvictionState::Off };
        let surge_state = watches.surge_state(waiting_since).unwrap_or(SurgeState::Loading);
        if surge::step(pod, &surge_state, eviction, clock::now()) != surge::SurgeStep::SurgeTask(task) {
            return Some(Ok(()));
        }
        // The watch of the Deployment's pods may have a newer version of the pod than the watch of the node's pods has.
        let copy = pods
            .get(&pod.meta.name)
            .filter(|copy| copy.meta.uid == pod.meta.uid && copy.meta.resource_version > pod.meta.resource_version);
        let pod = copy.as_deref().unwrap_or(pod);
        let (patch, what) = match &surge_state {
            SurgeState::Known(known) if task == SurgeTask::Detach => {
                (origin.detach(pod, known.place_for(pod)), "surging")
            }
            SurgeState::Known(_) if task == SurgeTask::Restore => (origin.restore(pod), "surge undone"),
            _ => return Some(Ok(())),
        };
        {
            let mut patching = self.patching.lock();
            if let Some(waiting) = patching.get_mut(deployment) {
                waiting.insert(node.to_owned());
                return None;
            }
            patching.insert(deployment.clone(), HashSet::new());
        }
        let result = pods.patch(pod, patch).await;
        if result.is_ok() {
            info!(node, pod = %pod.reference(), deployment = origin.deployment.name, "{what}");
        }
        self.patching
            .lock()
            .remove(deployment)
            .into_iter()
            .flatten()
            .for_each(|other| self.queue.enqueue(ObjectRef::new(&other)));
        Some(result)
    }
}
