//! The leader check, which stops a replica from writing once it may have lost the leader's Lease.
//!
//! After each renewal of the Lease, the election "opens" the check until a deadline. The controller's client consults
//! the check before every write, and fails the write with `Error::NotLeader` if the check is closed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard};

/// Allows writes only while the leader's Lease is certain to belong to this replica. Clones share their state.
#[derive(Clone, Default)]
pub struct LeaderCheck {
    open_until: Arc<Mutex<Option<Instant>>>,
    is_closed_for_good: Arc<AtomicBool>,
    /// Each write in flight takes a read lock on this, so taking the write lock waits for all of them.
    writing: Arc<RwLock<()>>,
}

impl LeaderCheck {
    pub(crate) fn open_until(&self, until: Instant) {
        *self.open_until.lock() = Some(until);
    }

    pub(crate) fn closes_at(&self) -> Option<Instant> {
        *self.open_until.lock()
    }

    pub(crate) fn close(&self) {
        *self.open_until.lock() = None;
    }

    /// Refuses all further writes, even if the Lease is renewed afterwards.
    pub fn close_for_good(&self) {
        self.is_closed_for_good.store(true, Ordering::Relaxed);
    }

    /// Returns when no write is in flight.
    pub async fn writes_finished(&self) {
        drop(self.writing.write().await);
    }

    /// Allows one write, or returns `None` if the check is closed. The write counts as in flight until the returned
    /// guard is dropped.
    pub(crate) fn begin_write(&self) -> Option<RwLockReadGuard<'_, ()>> {
        let is_open = || {
            !self.is_closed_for_good.load(Ordering::Relaxed)
                && self.closes_at().is_some_and(|until| Instant::now() < until)
        };
        self.writing.try_read().ok().filter(|_| is_open())
    }
}
