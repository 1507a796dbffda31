//! Lets callers that need the same read from the API server at the same time share one request.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering},
};

use tokio::sync::Mutex;

/// Sends one read at a time, and gives its answer to all the callers that were waiting when it began.
///
/// A caller never gets the answer to a read that began before its call. The shared answer is therefore as recent as the
/// answer to a request of the caller's own would have been.
pub struct SharedRead<T> {
    reads_begun: AtomicU64,
    /// The answer is kept only for callers that are still waiting, because it may be large.
    latest: Mutex<Option<Answer<T>>>,
    /// Each caller holds a clone of this while it waits.
    callers: Arc<()>,
}

struct Answer<T> {
    /// How many reads had begun before this one.
    earlier_reads: u64,
    value: T,
}

impl<T> Default for SharedRead<T> {
    fn default() -> Self {
        Self { reads_begun: AtomicU64::new(0), latest: Mutex::new(None), callers: Arc::default() }
    }
}

impl<T: Clone> SharedRead<T> {
    /// Returns the answer to a read that began after this call. `read` is run only if no other caller's read can be
    /// shared, so every caller must pass an equivalent `read`.
    pub async fn get(&self, read: impl Future<Output = T>) -> T {
        let begun_before_call = self.reads_begun.load(Ordering::SeqCst);
        let callers = self.callers.clone();
        let mut latest = self.latest.lock().await;
        // An answer that is too old is dropped before the read, since no later caller can use it either.
        let usable = latest.take().filter(|answer| answer.earlier_reads >= begun_before_call);
        let answer = match usable {
            Some(answer) => answer,
            None => Answer { earlier_reads: self.reads_begun.fetch_add(1, Ordering::SeqCst), value: read.await },
        };
        let others_are_waiting = Arc::strong_count(&callers) > 2;
        if others_are_waiting { latest.insert(answer).value.clone() } else { answer.value }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures::future::join_all;
    use tokio::time::{Instant, sleep, timeout};

    use super::*;

    /// Takes 10 ms, and answers with the millisecond at which it began.
    async fn read(start: Instant) -> u128 {
        let began = start.elapsed().as_millis();
        sleep(Duration::from_millis(10)).await;
        began
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_the_next_read_and_never_one_that_has_begun() {
        let (shared, start) = (&SharedRead::default(), Instant::now());
        let answers = join_all([0, 2, 5, 9, 12, 15, 50].map(|called_at| async move {
            sleep(Duration::from_millis(called_at)).await;
            shared.get(read(start)).await
        }));
        assert_eq!(answers.await, [0, 10, 10, 10, 20, 20, 50]);
    }

    #[tokio::test(start_paused = true)]
    async fn no_answer_is_kept_once_every_caller_has_it() {
        let (shared, answer) = (SharedRead::default(), Arc::new(()));
        let read = || async {
            sleep(Duration::from_millis(10)).await;
            answer.clone()
        };
        join_all([read(), read(), read()].map(|read| shared.get(read))).await;
        assert_eq!(Arc::strong_count(&answer), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_read_that_is_dropped_leaves_no_older_answer_in_its_place() {
        let (shared, start) = (SharedRead::default(), Instant::now());
        assert_eq!(shared.get(read(start)).await, 0);
        let (dropped, waiting) =
            tokio::join!(biased; timeout(Duration::from_millis(5), shared.get(read(start))), shared.get(read(start)));
        assert_eq!((dropped.ok(), waiting), (None, 15));
    }
}
