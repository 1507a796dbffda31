//! Whether the API server is the limit just now, so that work which can wait makes way.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// With more requests than this in flight, writes that nothing depends on are put off.
const BUSY: usize = 8;
/// A backlog's last requests bring others, such as the reads that confirm a drain.
const BACKLOG_LASTS: Duration = Duration::from_secs(2);
const LONGEST_PUT_OFF: Duration = Duration::from_secs(3);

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

    /// To be called before a request that matters, which would wait at the API server behind many others.
    pub fn note_backlog_if_crowded(&self) {
        if self.is_crowded() {
            self.note_backlog();
        }
    }

    fn is_crowded(&self) -> bool {
        self.in_flight.load(Ordering::Relaxed) > BUSY
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog_at.lock().is_some_and(|at| at.elapsed() < BACKLOG_LASTS)
    }

    pub fn is_busy(&self) -> bool {
        self.is_crowded() || self.has_backlog()
    }

    /// Waits for a few seconds at most.
    pub(super) async fn until_less_busy(&self) {
        let started = Instant::now();
        while self.is_busy() && started.elapsed() < LONGEST_PUT_OFF {
            sleep(Duration::from_millis(50)).await;
        }
    }
}
