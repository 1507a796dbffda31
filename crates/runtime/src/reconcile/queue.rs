//! The work queue that runs a [`Reconciler`], in the manner of client-go's workqueue.
//!
//! Many keys are reconciled at once, but each key has at most one reconcile running. A key that is enqueued during its
//! reconcile is reconciled again afterwards. Failed reconciles are retried with a backoff.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    fmt::Display,
    hash::Hash,
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use decant_core::{Backoff, Error, Result, Time};
use futures::{StreamExt, stream::FuturesUnordered};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use prometheus_client::metrics::counter::Counter;
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tracing::{Instrument, Span, debug, warn};

use crate::{
    clock,
    telemetry::metrics::{Metrics, Series},
};

const RETRIES: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_mins(1));
/// Conflicts are expected, and are retried without a pause this many times in a row.
const FREE_CONFLICTS: u32 = 5;
/// How many reconciles in a row may return [`Next::Now`] without a pause. No real work takes this many. Beyond this
/// number, something is undoing the writes, and the queue backs off.
const FREE_REPEATS: u32 = 20;
/// The longest wait for a [`Next::At`] deadline. Deadlines are times on decant's [`clock`], which can step, and
/// reconciling this often limits how late a step can make them.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);
/// How often a status that reports an error may be written again. The error's text may differ at every retry, and each
/// status write enqueues the object's key at once, which would defeat the backoff.
pub const ERROR_REWRITE_INTERVAL: chrono::TimeDelta = chrono::TimeDelta::seconds(30);

/// The logic of one controller, which a [`Queue`] calls for each key.
pub trait Reconciler {
    /// The value of the label `controller` in this reconciler's metrics and log lines.
    const NAME: &'static str;
    /// How many keys may be reconciled at once.
    const CONCURRENCY: usize;
    type Key: Clone + Display + Hash + Ord;
    /// What the queue keeps in memory for a key between reconciles. A restart loses this state, so losing it may cost
    /// time but must never be unsafe.
    type State: Default;

    /// The span of each reconcile. Make it with `error_span!`, so that its fields show at every log level.
    fn span(key: &Self::Key) -> Span;

    /// Reconciles `key` once. An implementation must never sleep or wait for another object. It returns a [`Next`]
    /// instead.
    async fn reconcile(&self, key: &Self::Key, state: &mut Self::State) -> Result<Next>;
}

/// When to reconcile again, if nothing enqueues the key sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    /// Reconcile again at once.
    Now,
    /// Reconcile again at this time.
    At(Time),
    /// Wait until the key is enqueued, and keep its state.
    OnChange,
    /// Wait until the key is enqueued, and drop its state.
    Done,
}

impl Next {
    /// Returns the sooner of this and `deadline`. [`Next::Done`] is returned unchanged.
    pub fn at_the_latest(self, deadline: Option<Time>) -> Self {
        match (self, deadline) {
            (Self::At(at), Some(deadline)) => Self::At(at.min(deadline)),
            (Self::OnChange, Some(deadline)) => Self::At(deadline),
            _ => self,
        }
    }
}

impl From<Option<Time>> for Next {
    fn from(deadline: Option<Time>) -> Self {
        deadline.map_or(Self::OnChange, Self::At)
    }
}

/// Limits the rate of retries across all of a cluster's objects, in addition to each object's own backoff.
#[derive(Clone)]
pub struct RetryLimiter(Arc<DefaultDirectRateLimiter>);

impl Default for RetryLimiter {
    fn default() -> Self {
        const PER_SECOND: NonZeroU32 = NonZeroU32::new(10).unwrap();
        const BURST: NonZeroU32 = NonZeroU32::new(100).unwrap();
        Self(Arc::new(RateLimiter::direct(Quota::per_second(PER_SECOND).allow_burst(BURST))))
    }
}

impl RetryLimiter {
    pub async fn until_ready(&self) {
        self.0.until_ready().await;
    }
}

/// A handle through which watches and other tasks add keys to a [`Queue`].
#[derive(Clone)]
pub struct QueueHandle<K>(mpsc::UnboundedSender<K>);

impl<K: Clone + Send + 'static> QueueHandle<K> {
    pub fn enqueue(&self, key: K) {
        // The queue is gone only when this replica has stopped leading.
        let _ = self.0.send(key);
    }

    /// A function that enqueues `key`.
    pub fn callback(&self, key: K) -> impl Fn() + Send + use<K> {
        let queue = self.clone();
        move || queue.enqueue(key.clone())
    }
}

/// The keys that wait to be reconciled. Nothing is reconciled until [`Queue::run`] is polled.
pub struct Queue<K> {
    handle: QueueHandle<K>,
    enqueued: mpsc::UnboundedReceiver<K>,
}

struct Entry<S> {
    /// The reconciler's state for this key. It is boxed, because thousands of keys are enqueued at start-up and few of
    /// them keep any state.
    state: Option<Box<S>>,
    is_running: bool,
    is_enqueued: bool,
    timer: Option<Instant>,
    failures: u32,
    /// How many reconciles in a row have asked for another at once.
    repeats: u32,
}

struct Schedule<K, S> {
    reconciler: &'static str,
    errors: Series<Counter>,
    entries: HashMap<K, Entry<S>>,
    ready: VecDeque<K>,
    timers: BTreeSet<(Instant, K)>,
}

impl<K> Default for Queue<K> {
    fn default() -> Self {
        let (sender, enqueued) = mpsc::unbounded_channel();
        Self { handle: QueueHandle(sender), enqueued }
    }
}

impl<K: Clone + Display + Hash + Ord> Queue<K> {
    pub fn handle(&self) -> QueueHandle<K> {
        self.handle.clone()
    }

    #[cfg(test)]
    pub(crate) fn take_enqueued(&mut self) -> usize {
        std::iter::from_fn(|| self.enqueued.try_recv().ok()).count()
    }

    /// Runs `reconciler` on the enqueued keys, for as long as the future is polled.
    pub async fn run<R: Reconciler<Key = K>>(mut self, reconciler: &R, retries: &RetryLimiter, metrics: &Metrics) {
        let mut schedule = Schedule::<K, R::State>::new(R::NAME, metrics);
        let mut running = FuturesUnordered::new();
        loop {
            while let Ok(key) = self.enqueued.try_recv() {
                schedule.enqueue(key);
            }
            while running.len() < R::CONCURRENCY
                && let Some((key, mut state)) = schedule.start()
            {
                let span = R::span(&key);
                running.push(async move {
                    let outcome = reconciler.reconcile(&key, &mut state).instrument(span.clone()).await;
                    (key, state, outcome, span)
                });
            }
            let timer = schedule.timers.first().map(|(at, _)| *at);
            tokio::select! {
                Some(key) = self.enqueued.recv() => schedule.enqueue(key),
                Some((key, state, outcome, span)) = running.next() => span.in_scope(|| schedule.finish(key, state, outcome)),
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => schedule.fire_timer(retries),
            }
            // Yield to other tasks now and then. Reconciles that do no I/O would otherwise starve the watches and the
            // renewal of the leader's Lease.
            tokio::task::consume_budget().await;
        }
    }
}

impl<K: Clone + Display + Hash + Ord, S: Default> Schedule<K, S> {
    fn new(reconciler: &'static str, metrics: &Metrics) -> Self {
        let errors = metrics.counter("reconcile_errors", "Reconciles that failed, by controller and category");
        // Create the series at zero, so that PromQL's `rate` sees the first error as an increase.
        errors.with(&[("controller", reconciler), ("category", "server")]);
        Self { reconciler, errors, entries: HashMap::new(), ready: VecDeque::new(), timers: BTreeSet::new() }
    }

    fn enqueue(&mut self, key: K) {
        let idle = Entry { state: None, is_running: false, is_enqueued: false, timer: None, failures: 0, repeats: 0 };
        let entry = self.entries.entry(key.clone()).or_insert(idle);
        if let Some(at) = entry.timer.take() {
            self.timers.remove(&(at, key.clone()));
        }
        if !std::mem::replace(&mut entry.is_enqueued, true) && !entry.is_running {
            self.ready.push_back(key);
        }
    }

    fn start(&mut self) -> Option<(K, Box<S>)> {
        let key = self.ready.pop_front()?;
        let entry = self.entries.get_mut(&key)?;
        (entry.is_running, entry.is_enqueued) = (true, false);
        Some((key, entry.state.take().unwrap_or_default()))
    }

    fn fire_timer(&mut self, retries: &RetryLimiter) {
        let Some((_, key)) = self.timers.pop_first() else { return };
        let is_retry = self.entries.get(&key).is_some_and(|entry| entry.failures > 0);
        if is_retry && retries.0.check().is_err() {
            self.set_timer(key, Duration::from_millis(fastrand::u64(500..1500)));
        } else {
            self.enqueue(key);
        }
    }

    fn set_timer(&mut self, key: K, delay: Duration) {
        if let Some(entry) = self.entries.get_mut(&key) {
            self.timers.insert((*entry.timer.insert(Instant::now() + delay), key));
        }
    }

    fn finish(&mut self, key: K, state: Box<S>, outcome: Result<Next>) {
        let (controller, Some(entry)) = (self.reconciler, self.entries.get_mut(&key)) else { return };
        debug!(?outcome, "reconciled");
        entry.is_running = false;
        entry.failures = if outcome.is_ok() { 0 } else { entry.failures + 1 };
        entry.repeats = if matches!(outcome, Ok(Next::Now)) { entry.repeats.saturating_add(1) } else { 0 };
        entry.state = (!matches!(outcome, Ok(Next::Done))).then_some(state);
        let delay = match outcome {
            Ok(Next::Now) if entry.repeats > FREE_REPEATS => {
                warn!(controller, %key, "writes have no effect; check for a mutating webhook, and that the CRDs are current");
                Some(RETRIES.pause(entry.repeats - FREE_REPEATS))
            }
            Ok(Next::Now) => Some(Duration::ZERO),
            Ok(Next::At(at)) => Some((at - clock::now()).to_std().unwrap_or_default().min(LONGEST_SLEEP)),
            Ok(Next::OnChange | Next::Done) => None,
            Err(error) if error.is_stale() && entry.failures <= FREE_CONFLICTS => Some(Duration::ZERO),
            Err(Error::NotLeader) => Some(RETRIES.pause(1)),
            Err(error) => {
                warn!(controller, %key, %error, "a step failed; retrying");
                self.errors.with(&[("controller", controller), ("category", error.category())]).inc();
                let asked_for = error.refusal().and_then(|refusal| refusal.retry_after);
                Some(RETRIES.pause(entry.failures).max(asked_for.unwrap_or_default()))
            }
        };
        if entry.is_enqueued || delay == Some(Duration::ZERO) {
            entry.is_enqueued = true;
            self.ready.push_back(key);
        } else if let Some(delay) = delay {
            self.set_timer(key, delay);
        } else if entry.state.is_none() {
            self.entries.remove(&key);
        }
    }
}

#[cfg(test)]
mod tests {

    use decant_core::Refusal;

    use super::*;

    #[test]
    fn no_outcome_repeats_for_ever_without_a_pause() {
        let conflict = Error::from(Refusal { code: 409, ..Refusal::default() });
        for (outcome, expected) in
            [(Ok(Next::Now), FREE_REPEATS + 1), (Err(conflict), FREE_CONFLICTS + 1), (Err(Error::NotLeader), 1)]
        {
            let mut schedule = Schedule::<_, ()>::new("test", &Metrics::default());
            schedule.enqueue("key");
            let mut reconciles = 0;
            while let Some((key, state)) = schedule.start().filter(|_| reconciles < 1000) {
                schedule.finish(key, state, outcome.clone());
                reconciles += 1;
            }
            assert_eq!((reconciles, schedule.timers.len()), (expected, 1), "{outcome:?}");
        }
    }
}
