//! Watches the pods of each PodDisruptionBudget (PDB) that has refused an eviction. With those pods known, the drain's
//! status can name the unhealthy pod that the refused pod is waiting for.

use std::{collections::HashMap, sync::Arc};

use decant_core::Query;
use decant_rules::{
    model::{Pod, PodDisruptionBudget, kinds},
    pods::{BudgetPods, PodContext},
};
use decant_runtime::{SharedWatches, Watch};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// How many PDBs in a cluster get a watch of their own. Any further PDBs share one watch of all Pending pods.
const MOST_WATCHED: usize = 32;

/// Enforces [`MOST_WATCHED`] across all the nodes of a cluster.
pub struct BudgetWatchLimit(Arc<Semaphore>);

impl Default for BudgetWatchLimit {
    fn default() -> Self {
        Self(Semaphore::new(MOST_WATCHED).into())
    }
}

/// The watches of PDBs' pods that one node's drain is using.
#[derive(Default)]
pub struct BudgetWatches {
    /// The watches, by the query for the PDB's pods. Joining a watch that was already running takes no permit.
    by_budget: HashMap<Query, (Watch<Pod>, Option<OwnedSemaphorePermit>)>,
    /// The shared watch of Pending pods, while a PDB that is over the limit needs it.
    pending: Option<Watch<Pod>>,
}

impl BudgetWatches {
    /// Fills in `budget_pods` for each of the `refused` pods with what is known about its PDB's pods. Starts the
    /// watches that this takes, and stops those that no refused pod needs any more.
    pub fn observe<'a, F: Fn() + Send + 'static>(
        &mut self,
        refused: impl Iterator<Item = &'a mut PodContext>,
        watches: &SharedWatches<Pod>,
        limit: &BudgetWatchLimit,
        on_change: impl Fn() -> F,
    ) {
        // The watches that are still needed are moved back to `self`, and the others stop when `earlier` is dropped.
        let mut earlier = std::mem::take(self);
        let mut pending_pods = None;
        for context in refused {
            let (Some(budget), Some(query)) = (context.budget().cloned(), context.budget_query()) else { continue };
            self.by_budget.extend(earlier.by_budget.remove_entry(&query));
            // A surged pod is one that decant has detached from its ReplicaSet, so that its replacement starts before
            // it is evicted.
            let has_more_to_tell = may_wait_for_a_pod(&budget) || context.is_surged();
            if has_more_to_tell && !self.by_budget.contains_key(&query) {
                // `Ok(None)` joins a running watch, `Ok(Some(_))` starts a new watch, and `Err` means that the limit
                // has been reached.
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

/// Whether the PDB may be waiting for a pod to become healthy. If not, the PDB's status explains the refusal, and a
/// watch of its pods would add nothing.
fn may_wait_for_a_pod(budget: &PodDisruptionBudget) -> bool {
    budget.status.current_healthy < budget.status.expected_pods || budget.count_failure().is_some()
}
