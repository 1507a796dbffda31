//! Evictions on their way. Each is a task of its own, whose answer wakes its node.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as Turn, Semaphore, mpsc},
    task::{AbortHandle, JoinSet},
    time::timeout,
};
use tracing::info;

use super::attempts::{Attempts, Sent, Terms, Trigger};
use crate::{
    api::{self, Time, Uid},
    cluster::{Cluster, Removal, RetryBudget, Waker, objects::Pod},
    pods::{Answer, Subject},
    telemetry::metrics::METRICS,
};

/// Each request in flight is a connection, and more of them only make the API server slower.
const MOST_IN_FLIGHT: usize = 24;
const MOST_PER_NODE: usize = 16;
/// A request that takes longer is waiting for a webhook, and gives up its slot so that it delays no other node.
const LONGEST_SLOT: Duration = Duration::from_secs(2);
/// The API server sleeps 500 ms when two evictions race to charge one budget, so they take turns. This bounds a turn.
const LONGEST_TURN: Duration = Duration::from_millis(100);

/// What the flights of all nodes share.
pub struct Airspace {
    cluster: Cluster,
    retries: RetryBudget,
    slots: Semaphore,
    turns: Mutex<HashMap<Uid, Weak<Turn<()>>>>,
}

impl Airspace {
    pub fn new(cluster: &Cluster, retries: &RetryBudget) -> Self {
        Self {
            cluster: cluster.clone(),
            retries: retries.clone(),
            slots: Semaphore::new(MOST_IN_FLIGHT),
            turns: Mutex::default(),
        }
    }

    fn turn_at(&self, budget: &Uid) -> Arc<Turn<()>> {
        let mut turns = self.turns.lock();
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(budget).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(budget.clone(), Arc::downgrade(&turn));
        turn
    }

    async fn remove(&self, pod: &Pod, node: &str, Terms { removal, grace }: Terms, trigger: Trigger) -> Answer {
        // With no grace period given, deleting a terminating pod would leave its old one in force.
        let own =
            pod.spec.termination_grace_period_seconds.filter(|_| pod.meta.is_deleting()).map(|grace| grace.max(1));
        let result = self.cluster.remove_pod(pod, removal, grace.or(own)).await;
        let error = result.as_ref().err().map(ToString::to_string);
        let answer = Answer::from(result);
        let outcome =
            if removal == Removal::Delete && answer == Answer::Accepted { "deleted" } else { answer.outcome() };
        METRICS.evictions.get_or_create(&[("outcome", outcome)]).inc();
        info!(node, pod = %pod.reference(), uid = %pod.meta.uid, ?trigger, outcome, error, "eviction");
        answer
    }
}

struct Flight {
    /// Set by whichever comes first: the task about to send, or a withdrawal.
    decided: Arc<AtomicBool>,
    task: AbortHandle,
    removal: Removal,
}

pub struct Flights {
    airspace: Arc<Airspace>,
    waker: Waker,
    node: Arc<str>,
    slots: Arc<Semaphore>,
    tasks: JoinSet<()>,
    aloft: HashMap<Uid, Flight>,
    report: mpsc::UnboundedSender<(Uid, Answer, Time)>,
    answers: mpsc::UnboundedReceiver<(Uid, Answer, Time)>,
}

impl Flights {
    pub fn new(airspace: Arc<Airspace>, waker: Waker, node: &str) -> Self {
        let (report, answers) = mpsc::unbounded_channel();
        let slots = Arc::new(Semaphore::new(MOST_PER_NODE));
        Self {
            airspace,
            waker,
            node: node.into(),
            slots,
            tasks: JoinSet::new(),
            aloft: HashMap::new(),
            report,
            answers,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.aloft.is_empty()
    }

    pub fn launch(&mut self, subject: &Subject, Sent { terms, trigger, .. }: Sent) {
        let charges_budget = subject.budget().filter(|budget| terms.removal == Removal::Evict && budget.room() > 0);
        let turn = charges_budget.map(|budget| self.airspace.turn_at(&budget.meta.uid));
        let decided = Arc::new(AtomicBool::new(false));
        let (pod, withdrawn) = (subject.pod.clone(), decided.clone());
        let (airspace, slots, node) = (self.airspace.clone(), self.slots.clone(), self.node.clone());
        let (report, waker) = (self.report.clone(), self.waker.clone());
        let task = self.tasks.spawn(async move {
            if matches!(trigger, Trigger::Timer | Trigger::Change) {
                airspace.retries.spend().await;
            }
            let _node_slot = slots.acquire().await;
            let turn = match &turn {
                Some(turn) => Some(turn.lock().await),
                None => None,
            };
            let slot = airspace.slots.acquire().await;
            if withdrawn.swap(true, Ordering::AcqRel) {
                return;
            }
            let mut request = Box::pin(airspace.remove(&pod, &node, terms, trigger));
            let mut answer = timeout(LONGEST_TURN, &mut request).await;
            drop(turn);
            if answer.is_err() {
                answer = timeout(LONGEST_SLOT, &mut request).await;
            }
            drop(slot);
            let answer = match answer {
                Ok(answer) => answer,
                Err(_) => request.await,
            };
            // Nobody listens once the node has been replaced.
            let _ = report.send((pod.meta.uid.clone(), answer, api::now()));
            waker.wake(&node);
        });
        self.aloft.insert(subject.pod.meta.uid.clone(), Flight { decided, task, removal: terms.removal });
    }

    /// Records the answers that have come.
    pub fn land(&mut self, attempts: &mut Attempts) {
        while let Ok((pod, answer, at)) = self.answers.try_recv() {
            self.aloft.remove(&pod);
            attempts.land(&pod, Some((answer, at)));
        }
        while self.tasks.try_join_next().is_some() {}
    }

    /// Takes back the evictions of `unwanted` pods, where they have not been sent yet.
    pub fn withdraw(&mut self, unwanted: impl Fn(&Uid, Removal) -> bool, attempts: &mut Attempts) {
        self.aloft.retain(|pod, flight| {
            let withdrawn = unwanted(pod, flight.removal) && !flight.decided.swap(true, Ordering::AcqRel);
            if withdrawn {
                flight.task.abort();
                attempts.land(pod, None);
                self.waker.wake(&self.node);
            }
            !withdrawn
        });
    }
}
