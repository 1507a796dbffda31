//! Tracks the evictions of one node that have been started and not answered yet. Each eviction runs as a task of its
//! own, so that no reconcile waits for the answer. An eviction that is still waiting for the limits can be withdrawn,
//! which cancels it before it is sent.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use decant_api::{PodOutcome, Time, Uid};
use decant_core::ObjectRef;
use decant_rules::{
    history::Outcomes,
    model::{Node, PodDisruptionBudget},
    pods::{EvictionAnswer, PodContext},
};
use decant_runtime::{Batcher, RetryLimiter, clock};
use parking_lot::Mutex;
use tokio::task::{AbortHandle, JoinSet};
use tracing::{Instrument, debug};

use super::{
    attempts::{Attempts, RemovalOptions, Trigger},
    limiter::{EvictionLimiter, NodeLimit},
    send::EvictionSender,
};
use crate::controllers::drain::{
    eviction_settings::RemovalMethod,
    outages::{Departure, LeavingPod},
};

/// The limits and the sender that the evictions of all of a cluster's nodes share.
pub struct EvictionPath {
    pub retries: RetryLimiter,
    pub limiter: EvictionLimiter,
    pub sender: EvictionSender,
}

struct EvictionTask {
    /// Set by the task just before it sends the request, or by a withdrawal. Whichever sets the flag first wins.
    is_decided: Arc<AtomicBool>,
    handle: AbortHandle,
    removal: RemovalMethod,
    /// What the drain's history records for the pod if the request is accepted.
    outcome: PodOutcome,
    /// The pod, if it may be the last ready pod of its workload.
    last_ready_pod: Option<LeavingPod>,
}

/// The API server's answer to the eviction of a pod.
struct Answered {
    pod: Uid,
    answer: EvictionAnswer,
    sent_at: Time,
    received_at: Time,
}

pub struct InFlight {
    path: Arc<EvictionPath>,
    changes: Batcher<ObjectRef<Node>>,
    limit: Arc<NodeLimit>,
    tasks: JoinSet<()>,
    by_pod: HashMap<Uid, EvictionTask>,
    answers: Arc<Mutex<Vec<Answered>>>,
    pub outcomes: Outcomes,
    /// The accepted evictions that may have left a workload with no ready pod.
    pub departures: Vec<Departure>,
}

impl InFlight {
    pub fn new(path: Arc<EvictionPath>, changes: Batcher<ObjectRef<Node>>) -> Self {
        let (limit, tasks, by_pod) = (Arc::default(), JoinSet::new(), HashMap::new());
        Self {
            path,
            changes,
            limit,
            tasks,
            by_pod,
            answers: Arc::default(),
            outcomes: Outcomes::new(),
            departures: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_pod.is_empty()
    }

    /// Starts a task that evicts or deletes the pod. The task enqueues the node when the answer arrives.
    /// `last_ready_pod` is the same pod, if its workload may have no other ready pod.
    pub fn start(
        &mut self,
        context: &PodContext,
        options: RemovalOptions,
        trigger: Trigger,
        last_ready_pod: Option<LeavingPod>,
    ) {
        // Only an eviction under a PodDisruptionBudget that allows a disruption updates that object, so only such
        // evictions have to be kept from racing each other.
        let is_updated = |budget: &&Arc<PodDisruptionBudget>| {
            options.removal == RemovalMethod::Evict && budget.disruptions_allowed() > 0
        };
        let budget = context.budget().filter(is_updated).map(|budget| budget.meta.uid.clone());
        let is_decided = Arc::new(AtomicBool::new(false));
        let (pod, is_withdrawn) = (context.pod.clone(), is_decided.clone());
        let (path, limit) = (self.path.clone(), self.limit.clone());
        let (answers, changes) = (self.answers.clone(), self.changes.clone());
        let task = async move {
            // Retries after a backoff or a change share the cluster's rate limit for retries. A first try does not wait
            // for that limit, nor does an eviction for which the PodDisruptionBudget now allows a disruption.
            if matches!(trigger, Trigger::Timer | Trigger::Change) {
                path.retries.until_ready().await;
            }
            let mut sent_at = clock::now();
            let send_unless_withdrawn = async {
                // Setting the flag keeps a later withdrawal from aborting a request that may already have been sent.
                if is_withdrawn.swap(true, Ordering::AcqRel) {
                    return None;
                }
                sent_at = clock::now();
                // The future is boxed so that each of the thousands of tasks that may be waiting for the limiter stays
                // small.
                Some(Box::pin(path.sender.send(&pod, options, trigger)).await)
            };
            if let Some(answer) = path.limiter.run(&limit, budget.as_ref(), send_unless_withdrawn).await {
                answers.lock().push(Answered { pod: pod.meta.uid.clone(), answer, sent_at, received_at: clock::now() });
                changes.enqueue();
            }
        };
        let handle = self.tasks.spawn(task.in_current_span());
        let outcome = match options.removal {
            RemovalMethod::Delete => PodOutcome::Forced,
            RemovalMethod::Evict if context.is_surged() => PodOutcome::Surged,
            RemovalMethod::Evict => PodOutcome::Evicted,
        };
        self.by_pod.insert(
            context.pod.meta.uid.clone(),
            EvictionTask { is_decided, handle, removal: options.removal, outcome, last_ready_pod },
        );
    }

    /// Moves the answers that have arrived into `attempts`.
    pub fn complete(&mut self, attempts: &mut Attempts) {
        for Answered { pod, answer, sent_at, received_at } in std::mem::take(&mut *self.answers.lock()) {
            if let Some(task) = self.by_pod.remove(&pod).filter(|_| answer == EvictionAnswer::Accepted) {
                self.outcomes.insert(pod.clone(), task.outcome);
                self.departures.extend(task.last_ready_pod.map(|pod| pod.left_at(sent_at)));
            }
            attempts.complete(&pod, Some((answer, received_at)));
        }
        // Finished tasks stay in the `JoinSet` until they are joined, so they are removed here to free their memory.
        while self.tasks.try_join_next().is_some() {}
    }

    /// Cancels the evictions for which `unwanted` returns true, unless they have already been sent.
    pub fn withdraw(&mut self, unwanted: impl Fn(&Uid, RemovalMethod) -> bool, attempts: &mut Attempts) {
        self.by_pod.retain(|pod, task| {
            let is_withdrawn = unwanted(pod, task.removal) && !task.is_decided.swap(true, Ordering::AcqRel);
            if is_withdrawn {
                debug!(uid = %pod, "eviction withdrawn");
                task.handle.abort();
                attempts.complete(pod, None);
                self.changes.enqueue();
            }
            !is_withdrawn
        });
    }
}
