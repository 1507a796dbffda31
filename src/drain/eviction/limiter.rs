//! How many evictions are sent at once: in the cluster, for a node, and under a budget.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::Semaphore, time::timeout};

use crate::api::Uid;

/// Each request in flight is a connection, and more of them only make the API server slower.
const MOST_IN_FLIGHT: usize = 24;
const MOST_PER_NODE: usize = 16;
/// A request that takes longer is waiting for a webhook. It stops counting in the cluster's limit, so that it delays no
/// other node.
const LONGEST_COUNTED: Duration = Duration::from_secs(2);
/// The API server sleeps 500 ms when two evictions race to update one budget, so each waits this long for the one before.
const LONGEST_BUDGET_LOCK: Duration = Duration::from_millis(100);

type BudgetLock = tokio::sync::Mutex<()>;

pub struct EvictionLimiter {
    permits: Semaphore,
    budget_locks: Mutex<HashMap<Uid, Weak<BudgetLock>>>,
}

/// One node's share.
#[derive(Clone)]
pub struct NodeLimit(Arc<Semaphore>);

impl Default for EvictionLimiter {
    fn default() -> Self {
        Self { permits: Semaphore::new(MOST_IN_FLIGHT), budget_locks: Mutex::default() }
    }
}

impl Default for NodeLimit {
    fn default() -> Self {
        Self(Semaphore::new(MOST_PER_NODE).into())
    }
}

impl EvictionLimiter {
    /// Starts `request` once the limits allow. `budget` is the one that it would update.
    pub async fn run<T>(&self, node: &NodeLimit, budget: Option<&Uid>, request: impl Future<Output = T>) -> T {
        let _node_permit = node.0.acquire().await;
        let budget_guard = match budget {
            Some(budget) => Some(self.lock_of(budget).lock_owned().await),
            None => None,
        };
        let permit = self.permits.acquire().await;
        let mut request = Box::pin(request);
        if let Ok(answer) = timeout(LONGEST_BUDGET_LOCK, &mut request).await {
            return answer;
        }
        drop(budget_guard);
        if let Ok(answer) = timeout(LONGEST_COUNTED, &mut request).await {
            return answer;
        }
        drop(permit);
        request.await
    }

    fn lock_of(&self, budget: &Uid) -> Arc<BudgetLock> {
        let mut locks = self.budget_locks.lock();
        locks.retain(|_, lock| lock.strong_count() > 0);
        let lock = locks.get(budget).and_then(Weak::upgrade).unwrap_or_default();
        locks.insert(budget.clone(), Arc::downgrade(&lock));
        lock
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// How many of these requests, none of which is ever answered, have started at each of these milliseconds.
    async fn started_at<const N: usize>(requests: &[(usize, Option<&str>)], times: [u64; N]) -> [usize; N] {
        let (limiter, nodes) = (EvictionLimiter::default(), [(); 4].map(|()| NodeLimit::default()));
        let (started, begin) = (Cell::new(0), tokio::time::Instant::now());
        let all = join_all(requests.iter().map(async |(node, budget)| {
            let request = async {
                started.set(started.get() + 1);
                std::future::pending::<()>().await;
            };
            limiter.run(&nodes[*node], budget.map(Uid::from).as_ref(), request).await;
        }));
        let count = async {
            let mut counts = [0; N];
            for (count, time) in counts.iter_mut().zip(times) {
                tokio::time::sleep_until(begin + Duration::from_millis(time)).await;
                *count = started.get();
            }
            counts
        };
        tokio::select! {
            _ = all => unreachable!(),
            counts = count => counts,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_never_has_more_than_its_share_in_flight() {
        assert_eq!(started_at(&[(0, None); 20], [1, 60_000]).await, [16, 16]);
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_hang_stop_counting_against_other_nodes() {
        let requests: Vec<_> = (0..40).map(|n| (n % 4, None)).collect();
        assert_eq!(started_at(&requests, [1, 2050, 2150]).await, [24, 24, 40]);
    }

    #[tokio::test(start_paused = true)]
    async fn requests_under_one_budget_start_one_after_the_other() {
        let requests = [(0, Some("a")), (1, Some("a")), (2, Some("a")), (0, Some("b"))];
        assert_eq!(started_at(&requests, [1, 150, 250]).await, [2, 3, 4]);
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_lets_the_next_request_start_at_once() {
        let (limiter, node, budget) = (EvictionLimiter::default(), NodeLimit::default(), Uid::from("a"));
        let begin = tokio::time::Instant::now();
        join_all((0..30).map(|_| limiter.run(&node, Some(&budget), async { sleep(Duration::from_millis(10)).await })))
            .await;
        assert_eq!(begin.elapsed(), Duration::from_millis(300));
    }
}
