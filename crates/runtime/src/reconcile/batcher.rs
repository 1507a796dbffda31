//! Combines many changes into one reconcile, for a key whose reconcile looks at many objects.
//!
//! If a node with 1,000 pods were reconciled for each change to a pod, the cost would grow with the square of the
//! number of pods. A pause between reconciles that grows with the number of objects keeps the cost linear.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use super::queue::QueueHandle;

const PAUSE_PER_OBJECT: Duration = Duration::from_millis(1);
/// The number of objects that add no pause. Reconciling so few costs less than the request that caused the change.
const FREE_OBJECTS: usize = 16;
/// The largest number of objects that add to the pause, which limits the pause to one second.
const LONGEST_PAUSED_FOR: usize = 1000;

/// Enqueues one key, at most once in each pause.
#[derive(Clone)]
pub struct Batcher<K> {
    queue: QueueHandle<K>,
    key: K,
    times: Arc<Mutex<BatchTimes>>,
}

#[derive(Default)]
struct BatchTimes {
    pause: Duration,
    /// When the key was last enqueued, or is about to be.
    enqueued_at: Option<Instant>,
}

impl<K: Clone + Send + 'static> Batcher<K> {
    pub fn new(queue: QueueHandle<K>, key: K) -> Self {
        Self { queue, key, times: Arc::default() }
    }

    /// Sets the length of the pause from the number of objects that a reconcile looks at.
    pub fn set_size(&self, objects: usize) {
        let objects = objects.saturating_sub(FREE_OBJECTS).min(LONGEST_PAUSED_FOR);
        self.times.lock().pause = PAUSE_PER_OBJECT * u32::try_from(objects).unwrap_or_default();
    }

    /// Enqueues the key at once if the pause since the last time has passed, and otherwise at the end of that pause.
    pub fn enqueue(&self) {
        let (mut times, now) = (self.times.lock(), Instant::now());
        if times.enqueued_at > Some(now) {
            return;
        }
        let at = times.enqueued_at.map_or(now, |last| now.max(last + times.pause));
        times.enqueued_at = Some(at);
        if at == now {
            return self.queue.enqueue(self.key.clone());
        }
        let enqueue = self.queue.callback(self.key.clone());
        tokio::spawn(async move {
            sleep_until(at).await;
            enqueue();
        });
    }

    /// A function that calls [`Batcher::enqueue`].
    pub fn callback(&self) -> impl Fn() + Send + use<K> {
        let batcher = self.clone();
        move || batcher.enqueue()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::reconcile::queue::Queue;

    #[tokio::test(start_paused = true)]
    async fn a_burst_is_announced_at_its_start_and_after_its_end_and_a_small_key_every_time() {
        for (objects, expected) in [(10, [5, 0]), (116, [1, 1])] {
            let mut queue = Queue::default();
            let batcher = Batcher::new(queue.handle(), "key");
            batcher.set_size(objects);
            (0..5).for_each(|_| batcher.enqueue());
            let at_once = queue.take_enqueued();
            tokio::time::sleep(Duration::from_millis(101)).await;
            assert_eq!([at_once, queue.take_enqueued()], expected);
        }
    }
}
