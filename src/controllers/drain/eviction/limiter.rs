//! Limits how many eviction requests are in flight at once: in the whole cluster, for one node, and for the pods of one
//! PodDisruptionBudget (PDB). The limits protect the API server, and keep a node whose evictions hang in an admission
//! webhook from delaying the other nodes.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use decant_api::Uid;
use decant_runtime::SharedByKey;
use tokio::{sync::Semaphore, time::timeout};

/// The limit for the whole cluster. More concurrent requests only make the API server slower.
const MOST_IN_FLIGHT: usize = 24;
const MOST_PER_NODE: usize = 16;
/// A node's initial limit, which grows by one with each prompt answer. A node whose evictions hang from the start
/// therefore uses little of the cluster's limit.
const FIRST_PER_NODE: usize = 2;
/// A request that takes longer than this is assumed to be waiting for a webhook. It stops counting against the
/// cluster's limit, and its node's next requests count against a separate limit, so that they delay no other node.
const LONGEST_COUNTED: Duration = Duration::from_secs(2);
/// How long an eviction waits, at most, for the answer to the previous eviction under the same PDB. The API server
/// sleeps for 500 ms when two evictions race to update one PDB.
const LONGEST_BUDGET_LOCK: Duration = Duration::from_millis(100);

type BudgetLock = tokio::sync::Mutex<()>;

pub struct EvictionLimiter {
    permits: Semaphore,
    /// The separate limit that is shared by the nodes that have had a slow request.
    slow_permits: Semaphore,
    budget_locks: SharedByKey<Uid, BudgetLock>,
}

/// The limit on one node's requests in flight.
pub struct NodeLimit {
    permits: Semaphore,
    size: AtomicUsize,
    /// How many of the node's requests have been slow since its last prompt answer.
    slow: AtomicUsize,
}

impl Default for NodeLimit {
    fn default() -> Self {
        Self { permits: Semaphore::new(FIRST_PER_NODE), size: FIRST_PER_NODE.into(), slow: 0.into() }
    }
}

impl NodeLimit {
    fn raise(&self, by: usize) {
        let by = by.min(MOST_PER_NODE - self.size.load(Ordering::Relaxed));
        self.size.fetch_add(by, Ordering::Relaxed);
        self.permits.add_permits(by);
    }

    fn note_quick_answer(&self) {
        self.slow.store(0, Ordering::Relaxed);
        self.raise(1);
    }

    /// Raises the node's limit to the maximum. The webhook may well not apply to the node's other pods, and they should
    /// not have to wait for it.
    fn note_slow_request(&self) {
        self.slow.fetch_add(1, Ordering::Relaxed);
        self.raise(MOST_PER_NODE);
    }
}

impl Default for EvictionLimiter {
    fn default() -> Self {
        let [permits, slow_permits] = [MOST_IN_FLIGHT; 2].map(Semaphore::new);
        Self { permits, slow_permits, budget_locks: SharedByKey::default() }
    }
}

impl EvictionLimiter {
    /// Starts `request` once the limits allow it, and returns its result. `budget` is the UID of the PDB that the
    /// request would update.
    pub async fn run<T>(&self, node: &NodeLimit, budget: Option<&Uid>, request: impl Future<Output = T>) -> T {
        // The permit counts against the node's limit until this function returns.
        let _node_permit = node.permits.acquire().await;
        let budget_lock = budget.map(|budget| self.budget_locks.get_or_create(budget, BudgetLock::default));
        let budget_guard = match &budget_lock {
            Some(lock) => Some(lock.lock().await),
            None => None,
        };
        let permits = if node.slow.load(Ordering::Relaxed) > 0 { &self.slow_permits } else { &self.permits };
        let permit = permits.acquire().await;
        // The timeouts below do not cancel the request. They only decide when the PDB's lock and the cluster's permit
        // are given up, and whether the request counts as slow.
        let mut request = Box::pin(request);
        if let Ok(answer) = timeout(LONGEST_BUDGET_LOCK, &mut request).await {
            node.note_quick_answer();
            return answer;
        }
        drop(budget_guard);
        if let Ok(answer) = timeout(LONGEST_COUNTED, &mut request).await {
            node.note_quick_answer();
            return answer;
        }
        node.note_slow_request();
        drop(permit);
        request.await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::future::join_all;
    use tokio::time::sleep;

    use super::*;

    /// Returns how many of the `requests` have started at each of the `times`, in milliseconds. Each request is a
    /// node's number and a PDB, and none is ever answered.
    async fn started_at<const N: usize>(requests: &[(usize, Option<&str>)], times: [u64; N]) -> [usize; N] {
        let (limiter, nodes) = (EvictionLimiter::default(), [(); 20].map(|()| NodeLimit::default()));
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
        assert_eq!(started_at(&[(0, None); 20], [1, 2150, 60_000]).await, [2, 16, 16]);
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_hang_stop_counting_against_other_nodes() {
        let requests: Vec<_> = (0..40).map(|n| (n % 20, None)).collect();
        assert_eq!(started_at(&requests, [1, 2050, 2150]).await, [24, 24, 40]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_healthy_node_does_not_wait_for_eight_whose_requests_hang() {
        for arrives_at in [0, 1, 2090, 2110, 5000].map(Duration::from_millis) {
            let (limiter, hung) = (EvictionLimiter::default(), [(); 8].map(|()| NodeLimit::default()));
            let hanging = join_all((0..8 * 110).map(|n| limiter.run(&hung[n % 8], None, std::future::pending::<()>())));
            let healthy = async {
                sleep(arrives_at).await;
                let (node, begin) = (NodeLimit::default(), tokio::time::Instant::now());
                join_all((0..30).map(|_| limiter.run(&node, None, async { sleep(Duration::from_millis(10)).await })))
                    .await;
                begin.elapsed()
            };
            tokio::select! {
                biased;
                _ = hanging => unreachable!(),
                took = healthy => assert!(took <= Duration::from_millis(50), "{took:?} after {arrives_at:?}"),
            }
        }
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
