//! Whether the API server is the limit just now, so that work which can wait makes way.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use chrono::TimeDelta;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use super::queue::Next;
use crate::api;

/// With more requests than this in flight, writes that nothing depends on are put off.
const BUSY: usize = 8;
/// A backlog's last requests bring others, such as the reads that confirm a drain.
const BACKLOG_LASTS: Duration = Duration::from_secs(2);
/// No work makes way for longer than this.
pub const LONGEST_PUT_OFF: TimeDelta = TimeDelta::seconds(10);
/// How often a reconciler looks whether its work must still make way.
const PUT_OFF_PAUSE: TimeDelta = TimeDelta::milliseconds(500);

#[derive(Default)]
pub struct Congestion {
    in_flight: AtomicUsize,
    backlog_at: Mutex<Option<Instant>>,
}

/// Counts a request as in flight until it is dropped.
pub(super) struct CountedRequest<'a>(&'a Congestion);

impl Drop for CountedRequest<'_> {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Congestion {
    pub(super) fn count_request(&self) -> CountedRequest<'_> {
        self.in_flight.fetch_add(1, Ordering::Relaxed);
        CountedRequest(self)
    }

    /// To be called when a request that matters has had to wait for others.
    pub fn note_backlog(&self) {
        *self.backlog_at.lock() = Some(Instant::now());
    }

    /// To be called before a request that matters. It starts a backlog if it would wait at the API server behind many
    /// others, and prolongs one that it is the result of.
    pub fn note_backlog_if_busy(&self) {
        if self.is_busy() {
            self.note_backlog();
        }
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog_at.lock().is_some_and(|at| at.elapsed() < BACKLOG_LASTS)
    }

    pub fn is_busy(&self) -> bool {
        self.in_flight.load(Ordering::Relaxed) > BUSY || self.has_backlog()
    }

    /// Waits until 10 s after `due_at` at most.
    pub(super) async fn until_less_busy(&self, due_at: Instant) {
        while self.is_busy() && may_still_wait(due_at) {
            sleep(Duration::from_millis(50)).await;
        }
    }
}

/// What a reconciler keeps for a key whose work makes way.
#[derive(Default)]
pub struct PutOff {
    due_at: Option<Instant>,
}

impl PutOff {
    /// When to look again, or `None` if the work has waited for as long as it may.
    pub fn prolong(&mut self) -> Option<Next> {
        may_still_wait(*self.due_at.get_or_insert_with(Instant::now)).then(|| Next::At(api::now() + PUT_OFF_PAUSE))
    }
}

fn may_still_wait(due_at: Instant) -> bool {
    TimeDelta::from_std(due_at.elapsed()).is_ok_and(|waited| waited < LONGEST_PUT_OFF)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_backlog_lasts_while_its_results_come_and_results_alone_start_none() {
        let congestion = Congestion::default();
        congestion.note_backlog();
        for (pause, has_backlog) in [(1500, true), (1500, true), (1500, true), (2000, false), (1, false)] {
            sleep(Duration::from_millis(pause)).await;
            congestion.note_backlog_if_busy();
            assert_eq!(congestion.has_backlog(), has_backlog);
        }
        let _in_flight: Vec<_> = (0..=BUSY).map(|_| congestion.count_request()).collect();
        congestion.note_backlog_if_busy();
        assert!(congestion.has_backlog());
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_was_due_together_is_put_off_once_and_not_in_turn() {
        let (congestion, due_at) = (Congestion::default(), Instant::now());
        let _in_flight: Vec<_> = (0..=BUSY).map(|_| congestion.count_request()).collect();
        for _ in 0..100 {
            congestion.until_less_busy(due_at).await;
        }
        assert_eq!(due_at.elapsed(), Duration::from_secs(10));
    }

    #[tokio::test(start_paused = true)]
    async fn a_reconcile_is_put_off_for_ten_seconds_from_the_first_time() {
        let mut put_off = PutOff::default();
        for (pause, waits) in [(60_000, true), (9_999, true), (1, false), (60_000, false)] {
            sleep(Duration::from_millis(pause)).await;
            assert_eq!(put_off.prolong().is_some(), waits);
        }
    }
}
