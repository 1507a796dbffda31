//! Runs a controller's passes: one at a time for each key, many keys at once.

use std::{
    collections::{BTreeSet, HashMap, VecDeque},
    num::NonZeroU32,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};
use tracing::warn;

use super::{Caches, Error, Result};
use crate::{
    api::{self, Time},
    telemetry::metrics::METRICS,
};

const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_mins(1);
/// Lost races are expected, and are run again at once this many times in a row.
const FREE_CONFLICTS: u32 = 5;
/// No work takes this many passes in a row. Past that, something is undoing the writes, and the passes back off.
const FREE_REPEATS: u32 = 20;
/// Deadlines are wall-clock times. Looking again this often bounds the harm of a clock that is stepped.
const LONGEST_SLEEP: Duration = Duration::from_mins(1);
/// How often a status that reports an error may be written again. The error's text may differ at every try, and each
/// write wakes its key past the backoff.
pub const ERROR_REWRITE_INTERVAL: chrono::TimeDelta = chrono::TimeDelta::seconds(30);

pub trait Controller {
    const NAME: &'static str;
    const CONCURRENCY: usize;
    /// What is kept for a key between passes. Losing it may cost time, but never safety.
    type Memory: Default;

    /// Looks at `key` and takes it one step further. It never sleeps, and never waits for another object.
    async fn pass(&self, key: &str, memory: &mut Self::Memory) -> Result<Next>;
}

/// When to pass again, if nothing wakes the key sooner.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Now,
    At(Time),
    /// Keep the memory.
    OnChange,
    /// Drop the memory.
    Done,
}

impl From<Option<Time>> for Next {
    fn from(deadline: Option<Time>) -> Self {
        deadline.map_or(Self::OnChange, Self::At)
    }
}

/// The limit on retries across all objects, on top of each one's backoff.
#[derive(Clone)]
pub struct RetryBudget(Arc<DefaultDirectRateLimiter>);

impl Default for RetryBudget {
    fn default() -> Self {
        const PER_SECOND: NonZeroU32 = NonZeroU32::new(10).unwrap();
        const BURST: NonZeroU32 = NonZeroU32::new(100).unwrap();
        Self(Arc::new(RateLimiter::direct(Quota::per_second(PER_SECOND).allow_burst(BURST))))
    }
}

impl RetryBudget {
    pub async fn spend(&self) {
        self.0.until_ready().await;
    }
}

#[derive(Clone)]
pub struct Waker(mpsc::UnboundedSender<Arc<str>>);

impl Waker {
    pub fn wake(&self, key: &str) {
        // The queue is gone only when this replica has stopped leading.
        let _ = self.0.send(key.into());
    }

    pub fn callback(&self, key: &str) -> impl Fn() + Send + 'static {
        let (waker, key) = (self.clone(), key.to_owned());
        move || waker.wake(&key)
    }
}

pub struct Queue {
    waker: Waker,
    woken: mpsc::UnboundedReceiver<Arc<str>>,
}

struct Slot<M> {
    /// Boxed, since thousands of keys are woken at start-up and few of them keep anything.
    memory: Option<Box<M>>,
    running: bool,
    woken: bool,
    timer: Option<Instant>,
    failures: u32,
    /// How many passes in a row have asked for another at once.
    repeats: u32,
}

#[derive(Default)]
struct Schedule<M> {
    slots: HashMap<Arc<str>, Slot<M>>,
    ready: VecDeque<Arc<str>>,
    timers: BTreeSet<(Instant, Arc<str>)>,
}

impl Default for Queue {
    fn default() -> Self {
        let (sender, woken) = mpsc::unbounded_channel();
        Self { waker: Waker(sender), woken }
    }
}

impl Queue {
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Runs passes for as long as it is polled.
    pub async fn run<C: Controller>(mut self, controller: &C, caches: &Caches) {
        let mut schedule = Schedule::<C::Memory>::default();
        let mut running = FuturesUnordered::new();
        // A series that exists before its first error lets `rate` see that error.
        drop(METRICS.reconcile_errors.get_or_create(&[("controller", C::NAME), ("category", "server")]));
        loop {
            while let Ok(key) = self.woken.try_recv() {
                schedule.wake(key);
            }
            while running.len() < C::CONCURRENCY
                && let Some((key, mut memory)) = schedule.start()
            {
                running.push(async move {
                    caches.loaded().await;
                    let outcome = controller.pass(&key, &mut memory).await;
                    (key, memory, outcome)
                });
            }
            let timer = schedule.timers.first().map(|(at, _)| *at);
            tokio::select! {
                Some(key) = self.woken.recv() => schedule.wake(key),
                Some((key, memory, outcome)) = running.next() => schedule.finish(C::NAME, key, memory, outcome),
                () = sleep_until(timer.unwrap_or_else(Instant::now)), if timer.is_some() => schedule.ring(&caches.retries),
            }
            // Passes that do no I/O would otherwise keep the Lease and the watches from their turn.
            tokio::task::consume_budget().await;
        }
    }
}

impl<M: Default> Schedule<M> {
    fn wake(&mut self, key: Arc<str>) {
        let idle = Slot { memory: None, running: false, woken: false, timer: None, failures: 0, repeats: 0 };
        let slot = self.slots.entry(key.clone()).or_insert(idle);
        if let Some(at) = slot.timer.take() {
            self.timers.remove(&(at, key.clone()));
        }
        if !std::mem::replace(&mut slot.woken, true) && !slot.running {
            self.ready.push_back(key);
        }
    }

    fn start(&mut self) -> Option<(Arc<str>, Box<M>)> {
        let key = self.ready.pop_front()?;
        let slot = self.slots.get_mut(&key)?;
        (slot.running, slot.woken) = (true, false);
        Some((key, slot.memory.take().unwrap_or_default()))
    }

    fn ring(&mut self, retries: &RetryBudget) {
        let Some((_, key)) = self.timers.pop_first() else { return };
        let is_retry = self.slots.get(&key).is_some_and(|slot| slot.failures > 0);
        if is_retry && retries.0.check().is_err() {
            self.set_timer(key, Duration::from_millis(fastrand::u64(500..1500)));
        } else {
            self.wake(key);
        }
    }

    fn set_timer(&mut self, key: Arc<str>, delay: Duration) {
        if let Some(slot) = self.slots.get_mut(&key) {
            self.timers.insert((*slot.timer.insert(Instant::now() + delay), key));
        }
    }

    fn finish(&mut self, controller: &'static str, key: Arc<str>, memory: Box<M>, outcome: Result<Next>) {
        let Some(slot) = self.slots.get_mut(&key) else { return };
        slot.running = false;
        slot.failures = if outcome.is_ok() { 0 } else { slot.failures + 1 };
        slot.repeats = if matches!(outcome, Ok(Next::Now)) { slot.repeats.saturating_add(1) } else { 0 };
        slot.memory = (!matches!(outcome, Ok(Next::Done))).then_some(memory);
        let delay = match outcome {
            Ok(Next::Now) if slot.repeats > FREE_REPEATS => {
                warn!(controller, %key, "writes have no effect; check for a mutating webhook, and that the CRDs are current");
                Some(backoff(slot.repeats - FREE_REPEATS))
            }
            Ok(Next::Now) => Some(Duration::ZERO),
            Ok(Next::At(at)) => Some((at - api::now()).to_std().unwrap_or_default().min(LONGEST_SLEEP)),
            Ok(Next::OnChange | Next::Done) => None,
            Err(error) if error.is_stale() && slot.failures <= FREE_CONFLICTS => Some(Duration::ZERO),
            Err(Error::NotLeader) => Some(FIRST_RETRY),
            Err(error) => {
                warn!(controller, %key, %error, "a step failed; retrying");
                METRICS
                    .reconcile_errors
                    .get_or_create(&[("controller", controller), ("category", error.category())])
                    .inc();
                Some(
                    backoff(slot.failures)
                        .max(error.refusal().and_then(|refusal| refusal.retry_after).unwrap_or_default()),
                )
            }
        };
        if slot.woken || delay == Some(Duration::ZERO) {
            slot.woken = true;
            self.ready.push_back(key);
        } else if let Some(delay) = delay {
            self.set_timer(key, delay);
        } else if slot.memory.is_none() {
            self.slots.remove(&key);
        }
    }
}

fn backoff(tries: u32) -> Duration {
    (FIRST_RETRY * 2_u32.pow(tries.saturating_sub(1).min(10))).min(LONGEST_RETRY)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Refusal;

    #[test]
    fn no_outcome_repeats_for_ever_without_a_pause() {
        let conflict = Error::from(Refusal { code: 409, ..Refusal::default() });
        for (outcome, expected) in
            [(Ok(Next::Now), FREE_REPEATS + 1), (Err(conflict), FREE_CONFLICTS + 1), (Err(Error::NotLeader), 1)]
        {
            let mut schedule = Schedule::<()>::default();
            schedule.wake("key".into());
            let mut passes = 0;
            while let Some((key, memory)) = schedule.start().filter(|_| passes < 1000) {
                schedule.finish("test", key, memory, outcome.clone());
                passes += 1;
            }
            assert_eq!((passes, schedule.timers.len()), (expected, 1), "{outcome:?}");
        }
    }
}
