//! Paces the evictions of a Deployment's pods that have no PodDisruptionBudget, once their surges have ended.

use std::sync::Arc;

use decant_api::{BlockerReason, Time};

use super::{
    deployment_pods::{DeploymentPods, pods_to_keep},
    origin::SurgeOrigin,
};
use crate::{
    model::Pod,
    pods::{
        cause::{Cause, Urgency},
        stagger::{self, LONGEST_STAGGER, Patience, StaggerTurn},
    },
};

impl DeploymentPods {
    /// Decides when a pod that has no PodDisruptionBudget may be evicted, once its surge has ended or been given up.
    /// Pods that have no ready replacement are paced as Stagger paces them, because a Deployment whose new pods cannot
    /// start would otherwise lose all its old pods in a few seconds.
    pub fn turn(&self, pod: &Pod, patience: Patience, now: Time) -> StaggerTurn {
        let wanted = self.deployment.as_ref().map_or(0, |deployment| deployment.spec.replicas);
        let ready = self.attached(pod).filter(|other| other.is_ready()).count() + self.ready_behind(pod);
        let starting = self.others(pod).find(|other| other.is_bound_but_unready());
        if let Some(starting) = starting.filter(|_| patience == Patience::UntilReady && ready < wanted) {
            return stagger::until_ready(starting, now);
        }
        let is_replaced = SurgeOrigin::of(pod).is_some() && ready >= pods_to_keep(pod, wanted);
        // Only the first pod's wait can run out. Its eviction starts the wait again for the others, whose waits would
        // otherwise all run out at the same moment.
        let (is_first, until) = (self.surged_ahead(pod) == 0, self.waiting_since + LONGEST_STAGGER);
        if let Some(starting) = self.awaited_for_max_unavailable(pod, now).filter(|_| is_replaced && now < until) {
            let message = format!(
                "Deployment {} has more pods unavailable than its maxUnavailable allows; waiting up to 5 minutes for {} \
                 to be available",
                self.origin.deployment.name,
                starting.reference()
            );
            let warmed_up = self.attached(pod).filter_map(|other| self.available_at(other, now)).filter(|at| *at > now);
            let next = warmed_up.fold(until.min(starting.meta.created() + LONGEST_STAGGER), Time::min);
            return StaggerTurn::Wait(Cause::new(BlockerReason::Staggered, Urgency::Never, message), next);
        }
        if wanted == 0 || is_replaced || (is_first && (ready + 1 >= wanted || now >= until)) {
            return StaggerTurn::Now;
        }
        let message = format!(
            "Deployment {} has too few replacements ready, so its pods are evicted one at a time, some minutes apart",
            self.origin.deployment.name
        );
        let cause = Cause::new(BlockerReason::Staggered, Urgency::Never, message);
        StaggerTurn::Wait(cause, if is_first { until } else { now + LONGEST_STAGGER })
    }

    /// Returns a pod that is worth waiting for if the eviction of the surged `pod` would leave fewer pods available
    /// than a rolling update keeps. That happens when pods were still starting as the surge began.
    fn awaited_for_max_unavailable<'a>(&'a self, pod: &'a Pod, now: Time) -> Option<&'a Arc<Pod>> {
        let deployment = self.deployment.as_ref()?;
        let fewest = deployment.spec.replicas.saturating_sub(deployment.max_unavailable());
        let is_starting = |other: &&Arc<Pod>| {
            !self.is_available(other, now)
                && now < other.meta.created() + LONGEST_STAGGER
                && other.unschedulable().is_none()
                && other.container_failure().is_none()
        };
        let youngest = self.attached(pod).filter(is_starting).max_by_key(|other| other.meta.created());
        youngest.filter(|_| self.staying(pod, now) < fewest)
    }
}
