//! Decides the next step of a pod's surge, which the drain controller then carries out.
//!
//! A surge detaches the pod from its ReplicaSet, waits until the replacement is available, and then evicts the pod.
//! Whenever a replacement cannot start or would not help, the pod is evicted in the ordinary way, which still honours
//! its PodDisruptionBudget (PDB).

use std::sync::Arc;

use chrono::TimeDelta;
use decant_api::{BlockerReason, Time, Uid};
use decant_core::text;

use super::origin::{SurgeOrigin, replica_set};
use crate::{
    model::{Pod, PodPhase, Workload},
    pods::{
        cause::{Cause, NEEDS_ACTION_AFTER, Urgency},
        stagger::{self, LONGEST_STAGGER, Patience, StaggerTurn},
    },
};

/// The cap on the wait for a replacement, which is needed because a Deployment may have no progress deadline.
const LONGEST_WAIT: TimeDelta = TimeDelta::hours(1);
pub const NOT_ENOUGH: &str = "one more pod is not enough";
pub const NOT_READY: &str = "the pod is not ready, so there is nothing to keep serving";

/// What is known about a pod that is surged or is meant to be.
#[derive(Clone, Debug, Default)]
pub enum SurgeState {
    /// decant has not yet read whether the pod can be surged.
    #[default]
    Unchecked,
    /// The pod cannot be surged, for this reason.
    Ineligible(String),
    Failed(SurgeFailure),
    /// The watches of the pod's Deployment, its ReplicaSet and the Deployment's pods have not all loaded yet.
    Loading,
    Known(DeploymentPods),
}

impl SurgeState {
    /// Whether a pod that is not surged yet will be evicted with no replacement started for it.
    pub fn brings_no_replacement(&self) -> bool {
        match self {
            Self::Ineligible(_) | Self::Failed(_) => true,
            Self::Known(known) => {
                known.deployment.is_none()
                    || known.replica_set.as_deref().is_none_or(|set| cannot_create(set).is_some())
            }
            Self::Unchecked | Self::Loading => false,
        }
    }
}

/// Whether Surge would help a pod that is not being surged.
#[derive(Clone, Debug)]
pub struct SurgeAdvice {
    /// The reason why Surge would not help, as text that follows "since". `None` means that it would help.
    pub objection: Option<String>,
    /// When this advice expires and has to be read again.
    pub until: Time,
}

/// The failure of a surge's API request or watch.
#[derive(Clone, Debug)]
pub struct SurgeFailure {
    pub cause: Cause,
    pub error: String,
    pub retry_at: Time,
    /// The time from which decant stops retrying, and evicts the pod in the ordinary way if a drain still needs that.
    pub gives_up_at: Time,
}

/// The pod's Deployment and ReplicaSet, if they still exist, and all of the Deployment's pods.
#[derive(Clone, Debug)]
pub struct DeploymentPods {
    pub origin: SurgeOrigin,
    pub deployment: Option<Arc<Workload>>,
    pub replica_set: Option<Arc<Workload>>,
    pub pods: Vec<Arc<Pod>>,
    /// Since when the pod has waited for the surge that is under way, its own or another pod's.
    pub waiting_since: Time,
}

/// The state of the pod's eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EvictionState {
    /// A drain wants the pod evicted.
    Wanted,
    /// A drain wants the pod evicted, but the pod's PDB has refused.
    Refused,
    /// No drain wants the pod evicted any more, and every eviction that was sent, if any, was refused.
    Off,
    /// An eviction has been sent, and the API server has yet to answer.
    InFlight,
    /// An eviction was sent with an unknown result, and may still take effect.
    InDoubt,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SurgeStep {
    SurgeTask(SurgeTask),
    /// Do nothing for now. The values are the cause to report, if any, and the time at which to decide again even if
    /// nothing has changed.
    Wait(Option<Cause>, Option<Time>),
    /// Evict the pod. The text says why Surge can do no more for the pod, and is reported if the eviction is refused.
    Evict(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SurgeTask {
    /// Read whether the pod can be surged.
    CheckEligibility,
    /// Read whether Surge would help a pod that is not being surged.
    ReadAdvice,
    /// Detach the pod from its ReplicaSet, which then starts the replacement.
    Detach,
    /// Give the pod back to its ReplicaSet.
    Restore,
}

/// Whether the pod is not ready and its surge has not begun.
pub(super) fn has_nothing_to_keep_serving(pod: &Pod) -> bool {
    !pod.is_ready() && SurgeOrigin::of(pod).is_none()
}

pub fn step(pod: &Pod, surge_state: &SurgeState, eviction: EvictionState, now: Time) -> SurgeStep {
    // A replacement is worth starting for an unready pod only if the pod's PDB refuses the eviction.
    if eviction == EvictionState::Wanted && has_nothing_to_keep_serving(pod) {
        return SurgeStep::Evict(NOT_READY.to_owned());
    }
    match surge_state {
        SurgeState::Unchecked => SurgeStep::SurgeTask(SurgeTask::CheckEligibility),
        SurgeState::Ineligible(why) => SurgeStep::Evict(why.clone()),
        SurgeState::Failed(SurgeFailure { cause, error, retry_at, gives_up_at }) => match eviction {
            EvictionState::Refused if !pod.is_ready() => {
                SurgeStep::Evict(format!("a step of the surge failed: {error}"))
            }
            EvictionState::Wanted | EvictionState::Refused if now >= *gives_up_at => {
                SurgeStep::Evict(format!("the surge's steps keep failing: {error}"))
            }
            _ => {
                // In every other case the failure is reported, and the step is decided again when it is time to retry
                // or to give up.
                SurgeStep::Wait(Some(cause.clone()), [*retry_at, *gives_up_at].into_iter().filter(|at| *at > now).min())
            }
        },
        SurgeState::Loading => SurgeStep::Wait(None, None),
        SurgeState::Known(deployment_pods) => {
            // The watch of the Deployment's pods shows decant's own patch before the watch of the node's pods does, so
            // the newer of the two copies is used.
            let copy = deployment_pods.pods.iter().find(|copy| copy.meta.uid == pod.meta.uid);
            let newest =
                copy.filter(|copy| copy.meta.resource_version > pod.meta.resource_version).map_or(pod, Arc::as_ref);
            match SurgeOrigin::of(newest) {
                _ if newest.meta.is_deleting() => SurgeStep::Wait(None, None),
                Some(_) => deployment_pods.complete(newest, eviction, now),
                None if matches!(eviction, EvictionState::Wanted | EvictionState::Refused) => {
                    deployment_pods.begin(newest, now)
                }
                None => SurgeStep::Wait(None, None),
            }
        }
    }
}

/// Returns why the ReplicaSet cannot create a replacement, if its status reports such a failure.
pub fn cannot_create(replica_set: &Workload) -> Option<String> {
    let words = text::shorten(replica_set.creation_failure()?, 300);
    Some(format!("ReplicaSet {} cannot make a pod: {words}", replica_set.meta.name))
}

/// Returns why the replacement `pod` is not going to become ready, if that is apparent.
fn cannot_start(pod: &Pod) -> Option<String> {
    let unschedulable = pod.unschedulable().map(|_| "fits on no node".to_owned());
    let state = unschedulable.or_else(|| Some(format!("is in {}", pod.container_failure()?)))?;
    Some(format!("the replacement {} {state}", pod.meta.name))
}

impl DeploymentPods {
    /// Returns the UID of a pod whose surge is under way, preferring `pod` itself.
    pub fn surged(&self, pod: &Pod) -> Option<&Uid> {
        let surged = self
            .pods
            .iter()
            .filter(|pod| SurgeOrigin::of(pod).is_some() && !pod.meta.is_deleting() && !pod.is_finished());
        surged.map(|surged| &surged.meta.uid).max_by_key(|uid| **uid == pod.meta.uid)
    }

    fn others<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = &'a Arc<Pod>> + Clone {
        self.pods
            .iter()
            .filter(|other| other.meta.uid != pod.meta.uid && !other.meta.is_deleting() && !other.is_finished())
    }

    /// Decides when the surged `pod` may be evicted although its replacement is not ready. The evictions are paced as
    /// Stagger paces them, because a Deployment whose new pods cannot start would otherwise lose all its old pods in a
    /// few seconds.
    pub fn turn(&self, pod: &Pod, patience: Patience, now: Time) -> StaggerTurn {
        let wanted = self.deployment.as_ref().map_or(0, |deployment| deployment.spec.replicas);
        let ready = self.others(pod).filter(|other| other.is_ready()).count();
        let starting = self.others(pod).find(|other| other.is_bound_but_unready());
        let until = self.waiting_since + LONGEST_STAGGER;
        match starting.filter(|_| patience == Patience::UntilReady && ready < wanted) {
            Some(starting) => stagger::until_ready(starting, now),
            None if ready + 1 < wanted && now < until => {
                let message = format!(
                    "Deployment {} has only {ready} of {wanted} other pods ready, so this pod waits for up to 5 \
                     minutes",
                    self.origin.deployment.name
                );
                StaggerTurn::Wait(Cause::new(BlockerReason::Staggered, Urgency::Never, message), until)
            }
            None => StaggerTurn::Now,
        }
    }

    /// Waits with `message` until the Deployment's `progressDeadlineSeconds` have passed, but for at most
    /// [`LONGEST_WAIT`], and then evicts the pod. `next` is an earlier time at which to decide again.
    fn wait(&self, pod: &Pod, message: String, next: Option<Time>, now: Time) -> SurgeStep {
        let seconds = self.deployment.as_ref().and_then(|deployment| deployment.spec.progress_deadline_seconds);
        let longest =
            seconds.map_or(NEEDS_ACTION_AFTER, |seconds| TimeDelta::seconds(seconds.into())).min(LONGEST_WAIT);
        let deadline = self.waiting_since + longest;
        if now >= deadline {
            return SurgeStep::Evict(format!("no replacement was available within {}s", longest.num_seconds()));
        }
        let cause = Cause {
            awaited: self.surged(pod).cloned(),
            ..Cause::new(BlockerReason::Surging, Urgency::IfItLasts, message)
        };
        SurgeStep::Wait(Some(cause), Some(next.map_or(deadline, |next| next.min(deadline))))
    }

    /// Returns the step for a pod that has not been detached yet. Only one pod of a Deployment is surged at a time.
    fn begin(&self, pod: &Pod, now: Time) -> SurgeStep {
        let (Some(deployment), Some(replica_set)) = (&self.deployment, &self.replica_set) else {
            return SurgeStep::Evict("the pod's Deployment or ReplicaSet is gone".to_owned());
        };
        if deployment.spec.replicas == 0 || pod.status.phase == PodPhase::Pending {
            return SurgeStep::Evict("there is nothing to keep serving".to_owned());
        }
        if let Some(why) = cannot_create(replica_set) {
            return SurgeStep::Evict(why);
        }
        let Some(surged) = self.others(pod).find(|other| SurgeOrigin::of(other).is_some()) else {
            return SurgeStep::SurgeTask(SurgeTask::Detach);
        };
        let (deployment, other) = (&deployment.meta.name, &surged.meta.name);
        if !pod.is_ready() {
            return SurgeStep::Evict(NOT_READY.to_owned());
        }
        self.wait(
            pod,
            format!("Deployment {deployment} is surged one pod at a time; wait for {other} to be replaced"),
            None,
            now,
        )
    }

    /// Returns the step for a pod that has been detached from its ReplicaSet.
    fn complete(&self, pod: &Pod, eviction: EvictionState, now: Time) -> SurgeStep {
        // A Deployment that was deleted without its dependents leaves its ReplicaSet in charge.
        let Some(workload) = self.deployment.as_ref().or(self.replica_set.as_ref()) else {
            return SurgeStep::Evict("the pod's Deployment is gone".to_owned());
        };
        let wanted = workload.spec.replicas;
        // Times are stored in whole seconds, so the Deployment may count a pod up to a second earlier than is true.
        let warm_up = TimeDelta::seconds(workload.spec.min_ready_seconds.into());
        let available_at =
            |other: &Pod| other.ready_since().map(|since| if warm_up.is_zero() { now } else { since + warm_up });
        let is_available = |other: &&Arc<Pod>| available_at(other).is_some_and(|at| at <= now);
        // `others` are the Deployment's pods that still belong to a ReplicaSet, and `siblings` are those in the
        // ReplicaSet that this pod was detached from. `sibling_places` is how many pods that ReplicaSet wants.
        let others = self.others(pod).filter(|other| replica_set(other).is_some());
        let siblings = others
            .clone()
            .filter(|other| replica_set(other).is_some_and(|owner| owner.uid == self.origin.replica_set.uid));
        let sibling_places = self.replica_set.as_ref().map_or(0, |set| set.spec.replicas);

        // If the surge is undone while the ReplicaSet has all its pods, the ReplicaSet deletes one of them regardless
        // of PDBs. That is harmless only if it has an unavailable pod to delete, or is meant to have no pods.
        let is_harmless = (wanted == 0 && self.replica_set.is_some())
            || siblings.clone().filter(is_available).count() < sibling_places;
        match eviction {
            EvictionState::InFlight => return SurgeStep::Wait(None, None),
            EvictionState::Off if is_harmless => return SurgeStep::SurgeTask(SurgeTask::Restore),
            _ if wanted == 0 && is_harmless => return SurgeStep::SurgeTask(SurgeTask::Restore),
            _ => {}
        }

        // Once the ReplicaSet has all its pods, its newest pod is the replacement. The surge does not wait for older
        // pods that are unavailable.
        let is_full = siblings.clone().count() >= sibling_places;
        let newest = siblings.clone().map(|other| other.meta.created()).max().filter(|_| is_full);
        let coming: Vec<_> =
            siblings.filter(|other| Some(other.meta.created()) == newest && !is_available(other)).collect();
        let available = others.clone().filter(is_available).count();
        // The replacement is available, or enough other pods are, so the surge has done its work. `NOT_ENOUGH` is
        // reported only if the PDB still refuses the eviction.
        if available >= wanted || (newest.is_some() && coming.is_empty()) {
            return SurgeStep::Evict(NOT_ENOUGH.to_owned());
        }
        // Waiting is hopeless if none of the newest pods can start, or if the ReplicaSet cannot create the missing pod.
        let hopeless = if is_full {
            coming.iter().map(|other| cannot_start(other)).collect::<Option<Vec<_>>>().and_then(|mut all| all.pop())
        } else {
            self.replica_set.as_deref().and_then(cannot_create)
        };
        if let Some(why) = hopeless {
            return SurgeStep::Evict(why);
        }
        if !pod.is_ready() {
            return SurgeStep::Evict("no replacement is ready either".to_owned());
        }
        let name = &self.origin.deployment.name;
        let message = format!(
            "Deployment {name} has {available} of {wanted} other pods available; the pod is evicted once its \
             replacement is available, and if the wait lasts, see why with kubectl -n {} describe deployment {name}",
            pod.meta.namespace
        );
        self.wait(pod, message, others.filter_map(|other| available_at(other)).filter(|at| *at > now).min(), now)
    }
}
