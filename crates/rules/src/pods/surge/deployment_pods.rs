//! Counts the pods of one Deployment, to decide when a pod may be detached from its ReplicaSet for a surge, and when a
//! detached ("surged") pod may be evicted.
//!
//! As many pods are surged at once as the Deployment's `maxSurge` allows, counting all nodes together. Replacements
//! are interchangeable, so each one that becomes available lets the pod that was surged first be evicted. The order is
//! stored on the pods. The drains of different nodes, and a new leader, therefore never count on the same replacement
//! for two pods.

use std::sync::Arc;

use chrono::TimeDelta;
use decant_api::{BlockerReason, Time, Uid};

use super::{
    origin::{SurgeOrigin, SurgePlace, replica_set},
    steps::{EvictionState, NOT_ENOUGH, NOT_READY, SurgeStep, SurgeTask, cannot_create},
};
use crate::{
    autoscaler::Autoscaler,
    model::{Pod, PodPhase, Workload},
    pods::cause::{Cause, NEEDS_ACTION_AFTER, Urgency},
};

/// The cap on the wait for a replacement, which is needed because a Deployment may have no progress deadline.
const LONGEST_WAIT: TimeDelta = TimeDelta::hours(1);
/// How long a replacement that fits on no node is waited for while nothing shows an autoscaler. A managed autoscaler
/// shows only by the Event that it records when it reacts, and it looks for Pending pods about every 10 seconds.
const AUTOSCALER_REACTS_WITHIN: TimeDelta = TimeDelta::seconds(30);

/// A pod's Deployment and ReplicaSet, if they still exist, and all of the Deployment's pods.
#[derive(Clone, Debug)]
pub struct DeploymentPods {
    pub origin: SurgeOrigin,
    pub deployment: Option<Arc<Workload>>,
    pub replica_set: Option<Arc<Workload>>,
    pub pods: Vec<Arc<Pod>>,
    /// Since when the pod has waited without progress. Its own detaching counts as progress, and so does a change of
    /// [`DeploymentPods::first_surged`].
    pub waiting_since: Time,
    pub autoscaler: Autoscaler,
}

impl DeploymentPods {
    /// Returns the UID of the surged pod that is next to be evicted.
    pub fn first_surged(&self) -> Option<&Uid> {
        self.surged().min_by_key(|pod| position(pod)).map(|pod| &pod.meta.uid)
    }

    /// Whether one of the Deployment's pods fits on no node.
    pub fn is_short_of_a_node(&self) -> bool {
        self.living().any(|pod| pod.unschedulable().is_some())
    }

    /// Whether `pod`, or the copy of it among these pods, is surged.
    pub fn is_surged(&self, pod: &Pod) -> bool {
        SurgeOrigin::of(pod).is_some() || self.surged().any(|surged| surged.meta.uid == pod.meta.uid)
    }

    pub fn has_a_ready_pod_besides(&self, pod: &Pod) -> bool {
        self.others(pod).any(|other| other.is_ready())
    }

    /// Returns what to store on `pod` when it is detached now.
    pub fn place_for(&self, pod: &Pod) -> SurgePlace {
        let places: Vec<_> = self.surged().map(|surged| SurgePlace::of(surged)).collect();
        let attached = self.attached(pod).filter(|other| other.is_ready()).count() + usize::from(pod.is_ready());
        // Adding up all ready pods would count both a replacement and the surged pod that it is about to replace, so
        // the number that the other surged pods keep is used instead.
        let kept_by_others = places.iter().filter_map(|place| place.pods_to_keep).min();
        SurgePlace {
            order: places.iter().map(|place| place.order.saturating_add(1)).max().unwrap_or_default(),
            pods_to_keep: Some(attached.max(kept_by_others.unwrap_or_default())),
        }
    }

    /// Returns the step for a pod that has not been detached yet.
    pub(super) fn begin(&self, pod: &Pod, now: Time) -> SurgeStep {
        let (Some(deployment), Some(replica_set)) = (&self.deployment, &self.replica_set) else {
            return SurgeStep::Evict("the pod's Deployment or ReplicaSet is gone".to_owned());
        };
        if deployment.spec.replicas == 0 || pod.status.phase == PodPhase::Pending {
            return SurgeStep::Evict("there is nothing to keep serving".to_owned());
        }
        if let Some(why) = cannot_create(replica_set) {
            return SurgeStep::Evict(why);
        }
        // The ReplicaSet's own `replicas` are counted, because it may not have created the latest replacement yet.
        let in_its_set = self.attached(pod).filter(|other| self.is_sibling(other)).count() + 1;
        let in_other_sets = self.attached(pod).filter(|other| !self.is_sibling(other)).count();
        let attached = in_its_set.max(replica_set.spec.replicas) + in_other_sets;
        let (surged, by_an_update) = (self.surged().count(), attached.saturating_sub(deployment.spec.replicas));
        let most = deployment.max_surge();
        // An update that has stalled may keep its extra pods for ever. One pod is surged in spite of it, since the
        // alternative is to evict the pod with no replacement.
        let has_stalled = deployment.has_stalled() || now >= self.deadline();
        if surged + by_an_update < most || (surged == 0 && has_stalled) {
            return SurgeStep::SurgeTask(SurgeTask::Detach);
        }
        if !pod.is_ready() {
            return SurgeStep::Evict(NOT_READY.to_owned());
        }
        let awaited = if surged == 0 { "its rolling update" } else { "the replacement of another of its pods" };
        let name = &deployment.meta.name;
        let message =
            format!("Deployment {name} has as many extra pods as its maxSurge allows ({most}); wait for {awaited}");
        self.wait(message, None, now)
    }

    /// Returns the step for a pod that has been detached from its ReplicaSet.
    pub(super) fn complete(&self, pod: &Pod, eviction: EvictionState, now: Time) -> SurgeStep {
        // A Deployment that was deleted without its dependents leaves its ReplicaSet in charge.
        let Some(workload) = self.deployment.as_ref().or(self.replica_set.as_ref()) else {
            return SurgeStep::Evict("the pod's Deployment is gone".to_owned());
        };
        let wanted = workload.spec.replicas;
        let is_available = |other: &&Arc<Pod>| self.is_available(other, now);
        let siblings = self.attached(pod).filter(|other| self.is_sibling(other));
        let wanted_siblings = self.replica_set.as_ref().map_or(0, |set| set.spec.replicas);

        // If the surge is undone while the ReplicaSet has all its pods, the ReplicaSet deletes one of them regardless
        // of PDBs. That is harmless only if it has an unavailable pod to delete, or is meant to have no pods.
        let is_harmless = (wanted == 0 && self.replica_set.is_some())
            || siblings.clone().filter(is_available).count() < wanted_siblings;
        match eviction {
            EvictionState::InFlight => return SurgeStep::Wait(None, None),
            EvictionState::Off if is_harmless => return SurgeStep::SurgeTask(SurgeTask::Restore),
            _ if wanted == 0 && is_harmless => return SurgeStep::SurgeTask(SurgeTask::Restore),
            _ => {}
        }

        let needed = pods_to_keep(pod, wanted);
        let staying = self.staying(pod, now);
        if staying >= needed && now < self.deadline() && self.may_delete_a_ready_pod_unawares(pod) {
            let name = &self.origin.replica_set.name;
            let message = format!("a rolling update is under way; waiting for ReplicaSet {name} to update its status");
            return self.wait(message, None, now);
        }
        if staying >= needed {
            // This text is reported only if a PDB still refuses the eviction.
            return SurgeStep::Evict(NOT_ENOUGH.to_owned());
        }
        if !pod.is_ready() {
            return SurgeStep::Evict("no replacement is ready either".to_owned());
        }

        let unavailable = self.attached(pod).filter(|other| !is_available(other));
        let refusal = self.replica_set.as_deref().and_then(cannot_create);
        let to_be_created = if refusal.is_some() { 0 } else { wanted_siblings.saturating_sub(siblings.count()) };
        let starting = unavailable.clone().filter(|other| self.cannot_start(other, now).is_none()).count();
        let failure = unavailable.clone().find_map(|other| self.cannot_start(other, now)).or(refusal);
        // A pod that fails is no reason to stop waiting while another is coming that could replace this pod.
        let coming = starting + to_be_created;
        if let Some(why) = failure.filter(|_| staying + coming < needed && coming <= self.surged_ahead(pod)) {
            return SurgeStep::Evict(why);
        }

        let (namespace, name) = (&pod.meta.namespace, &self.origin.deployment.name);
        let message = if self.is_short_of_a_node() {
            format!("a replacement for Deployment {name} fits on no node; {}", self.autoscaler.what_decant_waits_for())
        } else {
            format!(
                "Deployment {name} has {staying} of {needed} other pods available; the pod is evicted once its \
                 replacement is available, and if the wait lasts, see why with kubectl -n {namespace} describe \
                 deployment {name}"
            )
        };
        let changes_at =
            unavailable.filter_map(|other| self.available_at(other, now).or_else(|| self.end_of_grace(other)));
        self.wait(message, changes_at.filter(|at| *at > now).min(), now)
    }

    /// Whether a rolling update may be about to take away a pod on which the eviction of `pod` would count.
    ///
    /// When a rolling update scales a ReplicaSet down, the ReplicaSet deletes its unready pods first, as its own cache
    /// shows them. If that cache is behind, it can delete a replacement that has just become ready, or a ready pod in
    /// place of the one that was just detached. Its status shows whether it has caught up. Only the ReplicaSet of `pod`
    /// is watched, so a deletion that another ReplicaSet has under way at the same moment is not foreseen.
    fn may_delete_a_ready_pod_unawares(&self, pod: &Pod) -> bool {
        let siblings = self.attached(pod).filter(|other| self.is_sibling(other));
        let (pods, ready) = (siblings.clone().count(), siblings.filter(|other| other.is_ready()).count());
        let is_being_updated = self.attached(pod).any(|other| !self.is_sibling(other));
        is_being_updated
            && ready > 0
            && self.replica_set.as_ref().is_some_and(|set| pods > set.spec.replicas || !set.has_counted(pods, ready))
    }

    /// Counts the pods that keep serving if the surged `pod` is evicted now.
    pub(super) fn staying(&self, pod: &Pod, now: Time) -> usize {
        self.attached(pod).filter(|other| self.is_available(other, now)).count() + self.ready_behind(pod)
    }

    pub(super) fn available_at(&self, pod: &Pod, now: Time) -> Option<Time> {
        pod.available_at(self.deployment.as_deref().or(self.replica_set.as_deref()), now)
    }

    pub(super) fn is_available(&self, pod: &Pod, now: Time) -> bool {
        self.available_at(pod, now).is_some_and(|at| at <= now)
    }

    /// Returns why the replacement `pod` is not going to become ready, if that is apparent.
    fn cannot_start(&self, pod: &Pod, now: Time) -> Option<String> {
        let has_waited_in_vain = self.end_of_grace(pod).is_some_and(|end| now >= end);
        let unschedulable = has_waited_in_vain.then(|| "fits on no node".to_owned());
        let state = unschedulable.or_else(|| Some(format!("is in {}", pod.container_failure()?)))?;
        Some(format!("the replacement {} {state}", pod.meta.name))
    }

    /// Returns until when `pod` is waited for, if it fits on no node and nothing has shown an autoscaler.
    fn end_of_grace(&self, pod: &Pod) -> Option<Time> {
        pod.unschedulable().filter(|_| self.autoscaler == Autoscaler::Unseen)?;
        Some(self.waiting_since.max(pod.meta.created()) + AUTOSCALER_REACTS_WITHIN)
    }

    /// Returns when the wait runs out, which is after the Deployment's `progressDeadlineSeconds` or [`LONGEST_WAIT`].
    fn deadline(&self) -> Time {
        let seconds = self.deployment.as_ref().and_then(|deployment| deployment.spec.progress_deadline_seconds);
        let longest = seconds.map_or(NEEDS_ACTION_AFTER, |seconds| TimeDelta::seconds(seconds.into()));
        self.waiting_since + longest.min(LONGEST_WAIT)
    }

    /// Waits with `message` until the deadline, and then evicts the pod. `next` is an earlier time to decide again.
    fn wait(&self, message: String, next: Option<Time>, now: Time) -> SurgeStep {
        let deadline = self.deadline();
        if now >= deadline {
            let seconds = (deadline - self.waiting_since).num_seconds();
            return SurgeStep::Evict(format!("no replacement was available within {seconds}s"));
        }
        let cause = Cause {
            awaited: self.first_surged().cloned(),
            ..Cause::new(BlockerReason::Surging, Urgency::IfItLasts, message)
        };
        SurgeStep::Wait(Some(cause), Some(next.map_or(deadline, |next| next.min(deadline))))
    }

    /// The Deployment's pods that are neither terminating nor finished.
    fn living(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.pods.iter().filter(|pod| !pod.meta.is_deleting() && !pod.is_finished())
    }

    fn surged(&self) -> impl Iterator<Item = &Arc<Pod>> {
        self.living().filter(|pod| SurgeOrigin::of(pod).is_some())
    }

    pub(super) fn others<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
        self.living().filter(|other| other.meta.uid != pod.meta.uid)
    }

    /// The pods, other than `pod`, that belong to one of the Deployment's ReplicaSets.
    pub(super) fn attached<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
        self.others(pod).filter(|other| replica_set(other).is_some())
    }

    fn is_sibling(&self, pod: &Pod) -> bool {
        replica_set(pod).is_some_and(|owner| owner.uid == self.origin.replica_set.uid)
    }

    pub(super) fn surged_ahead(&self, pod: &Pod) -> usize {
        let own = position(pod);
        self.surged().filter(|other| other.meta.uid != pod.meta.uid && position(other) < own).count()
    }

    /// Counts the ready pods that were surged after `pod`. They keep serving when `pod` is evicted, whereas the pods
    /// that were surged before it may be evicted at any moment.
    pub(super) fn ready_behind(&self, pod: &Pod) -> usize {
        let own = position(pod);
        self.surged().filter(|other| other.is_ready() && position(other) > own).count()
    }
}

/// How many ready pods must remain after the eviction of the surged `pod`, if the Deployment has `wanted` replicas.
/// Pods that were not ready before the surge are not included.
pub(super) fn pods_to_keep(pod: &Pod, wanted: usize) -> usize {
    SurgePlace::of(pod).pods_to_keep.map_or(wanted, |pods| pods.min(wanted))
}

/// A key that sorts pods in the order in which they were surged, and a pod that is not surged after them all.
fn position(pod: &Pod) -> (u64, &Uid) {
    (if SurgeOrigin::of(pod).is_some() { SurgePlace::of(pod).order } else { u64::MAX }, &pod.meta.uid)
}
