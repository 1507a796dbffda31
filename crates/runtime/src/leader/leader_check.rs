//! What keeps a replica that may no longer lead from writing.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use parking_lot::Mutex;
use tokio::sync::{RwLock, RwLockReadGuard};

/// Lets writes through only while the leader's Lease is certain to be its own.
#[derive(Clone, Default)]
pub struct LeaderCheck {
    open_until: Arc<Mutex<Option<Instant>>>,
    is_closed_for_good: Arc<AtomicBool>,
    /// Each write in flight holds this for reading.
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

    /// Lets no more writes through, whatever becomes of the Lease.
    pub fn close_for_good(&self) {
        self.is_closed_for_good.store(true, Ordering::Relaxed);
    }

    /// Returns when no write is in flight.
    pub async fn writes_finished(&self) {
        drop(self.writing.write().await);
    }

    /// Lets one write through, if the fence is open. It counts as in flight until the guard is dropped.
    pub(crate) fn begin_write(&self) -> Option<RwLockReadGuard<'_, ()>> {
        let is_open = || {
            !self.is_closed_for_good.load(Ordering::Relaxed)
                && self.closes_at().is_some_and(|until| Instant::now() < until)
        };
        self.writing.try_read().ok().filter(|_| is_open())
    }
}
