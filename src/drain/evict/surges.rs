//! The watches and patches of Surge. The rules are in [`crate::pods::surge`].

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use chrono::{SubsecRound, TimeDelta};
use parking_lot::Mutex;
use tracing::info;

use super::{
    attempts::retry_delay,
    study::{Finding, study_surge},
};
use crate::{
    api::{self, Blocker, BlockerReason, Time, Uid},
    cluster::{
        Cluster, Error, Query, Result, SharedWatches, Waker, Watch,
        objects::{Budget, Pod, Workload},
    },
    pods::{
        blocker::{Cause, PATIENCE, Urgency},
        remedy,
        surge::{self, Chore, Failure, Family, Origin, Reference, Situation},
    },
};

/// How long a finding that a pod cannot be surged stands. Someone may be changing the reason.
const RESTUDY: TimeDelta = TimeDelta::minutes(2);

/// `namespace` is the controller's.
fn failure(error: &Error, namespace: &str) -> Cause {
    if error.is_missing_right() {
        let message = format!(
            "Surge needs a right that decant lacks ({error}); grant it, as config/surge/ does, or after 10 minutes the \
             pod is evicted as usual"
        );
        Cause::new(BlockerReason::Forbidden, Urgency::Now, message).offering([remedy::grant_surge(namespace)])
    } else {
        Cause::new(
            BlockerReason::Error,
            Urgency::IfItLasts,
            format!("a step of its surge failed: {error}; decant retries, and after 10 minutes evicts it as usual"),
        )
    }
}

/// What the surges of all nodes share.
pub struct Surger {
    cluster: Cluster,
    waker: Waker,
    pods: SharedWatches<Pod>,
    workloads: SharedWatches<Workload>,
    /// Deployments with a patch on its way, and the nodes that wait to hear how it went.
    patching: Mutex<HashMap<Uid, HashSet<String>>>,
}

enum Knowledge {
    Ordinary(String, Time),
    Followed(Box<Followed>),
}

struct Followed {
    origin: Origin,
    deployment: Watch<Workload>,
    replica_set: Watch<Workload>,
    pods: Watch<Pod>,
}

struct Case {
    knowledge: Option<Knowledge>,
    /// The last step's error, and when to try again.
    failed: Option<(Error, Time)>,
    failures: u32,
    /// Since when its steps or its watches have done nothing but fail.
    failing_since: Option<Time>,
    /// In whole seconds, as the times of blockers are.
    opened_at: Time,
    /// The pod whose surge it last saw under way.
    surged: Option<Uid>,
    /// Since when it has waited for that one.
    waiting_since: Time,
    /// The start of an earlier wait that the status showed, once that has been taken into account.
    inherited: Option<Time>,
}

/// One node's surges.
#[derive(Default)]
pub struct Cases(HashMap<Uid, Case>);

impl Cases {
    pub fn keep_only(&mut self, is_of_interest: impl Fn(&Uid) -> bool) {
        self.0.retain(|pod, _| is_of_interest(pod));
    }

    /// `reported` are the blockers in the status, and `namespace` is the controller's.
    pub fn situation(&mut self, pod: &Pod, reported: &[&Blocker], namespace: &str, now: Time) -> Situation {
        let Some(case) = self.0.get_mut(&pod.meta.uid) else { return Situation::Unstudied };
        // A wait that began under an earlier leader counts.
        let opened_at = case.opened_at;
        let inherited = |reason| {
            let own = reported.iter().filter(|blocker| blocker.pod.uid == pod.meta.uid && blocker.reason == reason);
            own.map(|blocker| blocker.since).filter(|since| *since < opened_at).min()
        };
        match case.situation(pod, inherited(BlockerReason::Surging), now) {
            Ok(situation) => {
                case.failing_since.take_if(|_| case.failed.is_none());
                situation
            }
            Err((error, retry_at)) => {
                let since = inherited(BlockerReason::Forbidden).or(case.failing_since).unwrap_or(now);
                case.failing_since = Some(since);
                Situation::Failed(Failure {
                    cause: failure(&error, namespace),
                    error: error.to_string(),
                    retry_at,
                    gives_up_at: since + PATIENCE,
                })
            }
        }
    }
}

impl Case {
    fn new(now: Time) -> Self {
        Self {
            knowledge: None,
            failed: None,
            failures: 0,
            failing_since: None,
            opened_at: now.trunc_subsecs(0),
            surged: None,
            waiting_since: now,
            inherited: None,
        }
    }

    /// The error has when to look again.
    fn situation(&mut self, pod: &Pod, inherited: Option<Time>, now: Time) -> Result<Situation, (Error, Time)> {
        if let Some(since) = inherited.filter(|_| inherited != self.inherited) {
            (self.inherited, self.waiting_since) = (Some(since), since);
        }
        if let Some(failed) = self.failed.clone().filter(|(_, retry_at)| now < *retry_at) {
            return Err(failed);
        }
        Ok(match &self.knowledge {
            Some(Knowledge::Followed(followed)) => {
                let mut situation = followed.situation(self.waiting_since).map_err(|error| (error, now + RESTUDY))?;
                if let Situation::Known(family) = &mut situation {
                    // Each pod of a Deployment gets the whole wait, however long those before it took.
                    let surged = family.surged(pod).cloned();
                    let has_moved_on = surged != self.surged && (self.surged.is_some() || self.inherited.is_none());
                    if has_moved_on {
                        (self.waiting_since, family.waiting_since) = (now, now);
                    }
                    self.surged = surged;
                }
                situation
            }
            Some(Knowledge::Ordinary(why, until)) if now < *until && Origin::of(pod).is_none() => {
                Situation::Ordinary(why.clone())
            }
            _ => Situation::Unstudied,
        })
    }
}

impl Followed {
    fn situation(&self, waiting_since: Time) -> Result<Situation> {
        let Self { origin, deployment, replica_set, pods } = self;
        if let Some(error) = deployment.problem().or(replica_set.problem()).or(pods.problem()) {
            return Err(error);
        }
        if !(deployment.is_loaded() && replica_set.is_loaded() && pods.is_loaded()) {
            return Ok(Situation::Loading);
        }
        let living = |watch: &Watch<Workload>, wanted: &Reference| {
            watch.get(&wanted.name).filter(|found| found.meta.uid == wanted.uid && !found.meta.is_deleting())
        };
        Ok(Situation::Known(Family {
            deployment: living(deployment, &origin.deployment),
            replica_set: living(replica_set, &origin.replica_set),
            pods: pods.all(),
            origin: origin.clone(),
            waiting_since,
        }))
    }
}

impl Surger {
    pub fn new(cluster: &Cluster, waker: Waker) -> Self {
        let (pods, workloads) = (SharedWatches::new(cluster), SharedWatches::new(cluster));
        Self { cluster: cluster.clone(), waker, pods, workloads, patching: Mutex::default() }
    }

    /// Does one chore. The node is woken when there is something new to decide on.
    pub async fn carry_out(&self, cases: &mut Cases, node: &str, pod: &Pod, budgets: &[Arc<Budget>], chore: Chore) {
        let case = cases.0.entry(pod.meta.uid.clone()).or_insert_with(|| Case::new(api::now()));
        let result = match (chore, &case.knowledge) {
            (Chore::Detach | Chore::Restore, Some(Knowledge::Followed(followed))) => {
                match self.patch(followed, node, pod, chore).await {
                    Some(result) => result,
                    None => return,
                }
            }
            _ => study_surge(&self.cluster, pod, budgets)
                .await
                .map(|finding| case.knowledge = Some(self.follow(finding, node, pod))),
        };
        match result {
            Err(error) if !error.is_stale() || case.failures >= 5 => {
                case.failures += 1;
                case.failed = Some((error, api::now() + retry_delay(case.failures)));
            }
            Err(_) => case.failures += 1,
            Ok(()) => {
                (case.failed, case.failures) = (None, 0);
                // The replacement gets its whole time, however long it took to ask for it.
                if chore == Chore::Detach {
                    case.waiting_since = api::now();
                }
            }
        }
        self.waker.wake(node);
    }

    fn follow(&self, finding: Finding, node: &str, pod: &Pod) -> Knowledge {
        let (origin, selector) = match finding {
            Finding::Ordinary(why) => return Knowledge::Ordinary(why, api::now() + RESTUDY),
            Finding::Surge(origin, selector) => (origin, selector),
        };
        let namespace = &pod.meta.namespace;
        let workload =
            |kind: Query, name| self.workloads.join(kind.within(namespace).named(name), self.waker.callback(node));
        // The Deployment's status is stale just after a pod is let go, so its pods are counted from a watch.
        let pods = Query::PODS.within(namespace);
        let pods = selector.map_or(pods.clone().named(&pod.meta.name), |selector| pods.selected_by(&selector));
        Knowledge::Followed(Box::new(Followed {
            deployment: workload(Query::DEPLOYMENTS, &origin.deployment.name),
            replica_set: workload(Query::REPLICA_SETS, &origin.replica_set.name),
            pods: self.pods.join(pods, self.waker.callback(node)),
            origin,
        }))
    }

    /// `None` if another node is patching a pod of the same Deployment, and will wake this one.
    async fn patch(&self, followed: &Followed, node: &str, pod: &Pod, chore: Chore) -> Option<Result<()>> {
        let Followed { origin, pods, .. } = followed;
        let deployment = &origin.deployment.uid;
        // An earlier chore of this pass may have changed what is due.
        let eviction = if chore == Chore::Detach { surge::Eviction::Refused } else { surge::Eviction::Off };
        let situation = followed.situation(api::now()).unwrap_or(Situation::Loading);
        if surge::step(pod, &situation, eviction, api::now()) != surge::Step::Chore(chore) {
            return Some(Ok(()));
        }
        {
            let mut patching = self.patching.lock();
            if let Some(waiting) = patching.get_mut(deployment) {
                waiting.insert(node.to_owned());
                return None;
            }
            patching.insert(deployment.clone(), HashSet::new());
        }
        let copy = pods
            .get(&pod.meta.name)
            .filter(|copy| copy.meta.uid == pod.meta.uid && copy.meta.resource_version > pod.meta.resource_version);
        let pod = copy.as_deref().unwrap_or(pod);
        let (patch, what) = if chore == Chore::Detach {
            (origin.detach(pod), "surging")
        } else {
            (origin.restore(pod), "surge undone")
        };
        let result = pods.patch(pod, patch).await;
        if result.is_ok() {
            info!(node, pod = %pod.reference(), deployment = origin.deployment.name, "{what}");
        }
        self.patching.lock().remove(deployment).into_iter().flatten().for_each(|other| self.waker.wake(&other));
        Some(result)
    }
}
