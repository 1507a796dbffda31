//! Watches of the pods of budgets that have refused one, so that its blocker can name the pod that it waits for.

use std::{collections::HashMap, sync::Arc};

use decant_core::Query;
use decant_rules::{
    model::{Budget, Pod, kinds},
    pods::{BudgetPods, PodContext},
};
use decant_runtime::{SharedWatches, Watch};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// In a cluster. Further budgets share one watch of the Pending pods.
const MOST_WATCHED: usize = 32;

pub struct BudgetWatchLimit(Arc<Semaphore>);

impl Default for BudgetWatchLimit {
    fn default() -> Self {
        Self(Semaphore::new(MOST_WATCHED).into())
    }
}

/// Those of one node.
#[derive(Default)]
pub struct BudgetWatches {
    /// A watch that something else had opened takes no permit.
    by_budget: HashMap<Query, (Watch<Pod>, Option<OwnedSemaphorePermit>)>,
    pending: Option<Watch<Pod>>,
}

impl BudgetWatches {
    /// Gives each of the `refused` pods what is known of its budget's pods, and ends the watches that none needs.
    pub fn observe<'a, F: Fn() + Send + 'static>(
        &mut self,
        refused: impl Iterator<Item = &'a mut PodContext>,
        watches: &SharedWatches<Pod>,
        limit: &BudgetWatchLimit,
        on_change: impl Fn() -> F,
    ) {
        let mut earlier = std::mem::take(self);
        let mut pending_pods = None;
        for context in refused {
            let (Some(budget), Some(query)) = (context.budget().cloned(), context.budget_query()) else { continue };
            self.by_budget.extend(earlier.by_budget.remove_entry(&query));
            let has_more_to_tell = may_wait_for_a_pod(&budget) || context.is_surged();
            if has_more_to_tell && !self.by_budget.contains_key(&query) {
                let permit =
                    if watches.is_running(&query) { Ok(None) } else { limit.0.clone().try_acquire_owned().map(Some) };
                if let Ok(permit) = permit {
                    self.by_budget.insert(query.clone(), (watches.join(&query, on_change()), permit));
                }
            }
            context.budget_pods = if let Some((watch, _)) = self.by_budget.get(&query) {
                watch.all_if_loaded().map(BudgetPods::All).unwrap_or_default()
            } else if has_more_to_tell {
                let join = || watches.join(&kinds::pending_pods(), on_change());
                let watch = self.pending.get_or_insert_with(|| earlier.pending.take().unwrap_or_else(join));
                let pods = pending_pods.get_or_insert_with(|| watch.all_if_loaded().unwrap_or_default());
                BudgetPods::Pending(pods.iter().filter(|pod| budget.selects(pod)).cloned().collect())
            } else {
                BudgetPods::AllHealthy
            };
        }
    }
}

/// Otherwise its status says all that there is to say.
fn may_wait_for_a_pod(budget: &Budget) -> bool {
    budget.status.current_healthy < budget.status.expected_pods || budget.count_failure().is_some()
}
