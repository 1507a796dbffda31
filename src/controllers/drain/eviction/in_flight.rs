//! One node's evictions that have no answer yet. Each is a task of its own, so that no reconcile waits for it.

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
    model::{Budget, Node},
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
use crate::controllers::drain::eviction_settings::RemovalMethod;

/// What the evictions of all of a cluster's nodes go through.
pub struct EvictionPath {
    pub retries: RetryLimiter,
    pub limiter: EvictionLimiter,
    pub sender: EvictionSender,
}

struct EvictionTask {
    /// Set by whichever comes first: the task as it is about to send, or a withdrawal.
    is_decided: Arc<AtomicBool>,
    handle: AbortHandle,
    removal: RemovalMethod,
    /// If it is accepted.
    outcome: PodOutcome,
}

type Answered = (Uid, EvictionAnswer, Time);

pub struct InFlight {
    path: Arc<EvictionPath>,
    changes: Batcher<ObjectRef<Node>>,
    limit: Arc<NodeLimit>,
    tasks: JoinSet<()>,
    by_pod: HashMap<Uid, EvictionTask>,
    answers: Arc<Mutex<Vec<Answered>>>,
    pub outcomes: Outcomes,
}

impl InFlight {
    pub fn new(path: Arc<EvictionPath>, changes: Batcher<ObjectRef<Node>>) -> Self {
        let (limit, tasks, by_pod) = (Arc::default(), JoinSet::new(), HashMap::new());
        Self { path, changes, limit, tasks, by_pod, answers: Arc::default(), outcomes: Outcomes::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.by_pod.is_empty()
    }

    /// Its answer enqueues the node.
    pub fn start(&mut self, context: &PodContext, options: RemovalOptions, trigger: Trigger) {
        let is_updated =
            |budget: &&Arc<Budget>| options.removal == RemovalMethod::Evict && budget.disruptions_allowed() > 0;
        let budget = context.budget().filter(is_updated).map(|budget| budget.meta.uid.clone());
        let is_decided = Arc::new(AtomicBool::new(false));
        let (pod, is_withdrawn) = (context.pod.clone(), is_decided.clone());
        let (path, limit) = (self.path.clone(), self.limit.clone());
        let (answers, changes) = (self.answers.clone(), self.changes.clone());
        let task = async move {
            if matches!(trigger, Trigger::Timer | Trigger::Change) {
                path.retries.until_ready().await;
            }
            let send_unless_withdrawn = async {
                if is_withdrawn.swap(true, Ordering::AcqRel) {
                    return None;
                }
                // Boxed, so that the thousands of evictions that wait for their turn are small.
                Some(Box::pin(path.sender.send(&pod, options, trigger)).await)
            };
            if let Some(answer) = path.limiter.run(&limit, budget.as_ref(), send_unless_withdrawn).await {
                answers.lock().push((pod.meta.uid.clone(), answer, clock::now()));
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
            EvictionTask { is_decided, handle, removal: options.removal, outcome },
        );
    }

    /// Records the answers that have come in `attempts`.
    pub fn complete(&mut self, attempts: &mut Attempts) {
        for (pod, answer, at) in std::mem::take(&mut *self.answers.lock()) {
            let accepted = self.by_pod.remove(&pod).filter(|_| answer == EvictionAnswer::Accepted);
            self.outcomes.extend(accepted.map(|task| (pod.clone(), task.outcome)));
            attempts.complete(&pod, Some((answer, at)));
        }
        while self.tasks.try_join_next().is_some() {}
    }

    /// Takes back the evictions of `unwanted` pods, where they have not been sent yet.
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
