//! Finds out whether a drain has left a workload with no ready pod, and for how long. Such a period is an outage.
//!
//! When a ready pod leaves a node and may have been the last of its workload, the workload's pods are watched. The watch
//! ends as soon as it shows a ready pod, which is usually at once. An outage goes in the drain's status while the drain
//! exists, and is added to the drain's DrainRecord afterwards. A new leader does not resume these watches, so an outage
//! that spans a change of leader has no recorded end.

use std::{collections::HashMap, sync::Arc};

use chrono::{SubsecRound, TimeDelta};
use decant_api::{NodeDrain, RecordedOutage, Time};
use decant_core::{ObjectRef, Result};
use decant_rules::{
    history::{self, RecordName},
    model::{Pod, WorkloadName},
    pods::{PodContext, surge::SurgeState},
};
use decant_runtime::{Next, QueueHandle, Reconciler, clock};
use parking_lot::Mutex;
use tracing::{Span, error_span};

use super::{
    eviction::{WorkloadPods, WorkloadWatches},
    node_queue::NodeQueue,
};
use crate::cluster::{Amendment, Cluster};

/// If the workload's pods cannot be read within this time, the check ends with an outage that is unconfirmed.
const LONGEST_CHECK: TimeDelta = TimeDelta::seconds(10);
/// How long the end of a drain waits for a check. The wait outlasts the check, so that the drain reports its result.
const LONGEST_WAIT: TimeDelta = TimeDelta::seconds(LONGEST_CHECK.num_seconds() + 2);
/// A workload is watched for at most this long, in case it never recovers.
const LONGEST_OUTAGE: TimeDelta = TimeDelta::days(1);
/// A workload that decant cannot read may never replace its pods, so it is watched only this long while it has none.
const LONGEST_ABSENCE: TimeDelta = TimeDelta::minutes(5);

/// A ready pod that is about to leave its node, and that may be the last ready pod of its workload.
#[derive(Clone)]
pub struct LeavingPod {
    pub pod: Arc<Pod>,
    pub other_ready_pods: OtherReadyPods,
}

/// What was known about the workload's other pods just before a pod left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherReadyPods {
    /// decant had counted the pods, and no other was ready.
    None,
    Unknown,
    /// A surge or a PodDisruptionBudget had a ready pod, although that pod may have left too, or may belong to another
    /// workload.
    Likely,
}

impl OtherReadyPods {
    /// Returns what the pod's surge and its PodDisruptionBudget suggest.
    pub fn suggested_by(context: &PodContext) -> Self {
        let is_replaced =
            matches!(&context.surge, SurgeState::Known(known) if known.has_a_ready_pod_besides(&context.pod));
        let is_protected = context
            .budget()
            .is_some_and(|budget| budget.status.desired_healthy > 0 && budget.status.current_healthy > 1);
        if is_replaced || is_protected { Self::Likely } else { Self::Unknown }
    }
}

#[derive(Clone)]
pub struct Departure {
    /// The pod as it was before it began to leave.
    pub pod: Arc<Pod>,
    other_ready_pods: OtherReadyPods,
    at: Time,
}

impl LeavingPod {
    /// Returns `None` if the pod's leaving cannot cause an outage. `other_ready_pods` is `None` if decant has counted
    /// other ready pods, and keeps them from leaving at the same time.
    pub fn of(context: &PodContext, other_ready_pods: Option<OtherReadyPods>) -> Option<Self> {
        let other_ready_pods = other_ready_pods.filter(|_| context.serves_a_workload())?;
        Some(Self { pod: context.pod.clone(), other_ready_pods })
    }

    pub fn left_at(self, at: Time) -> Departure {
        Departure { pod: self.pod, other_ready_pods: self.other_ready_pods, at }
    }
}

impl Departure {
    /// Whether `other`, which is ready now, may have been ready at the departure. A quick replacement can be ready
    /// before the first look at the workload, and would otherwise hide the outage. `has_other_replicas` says that
    /// the workload wants more pods than have left.
    fn may_have_been_covered_by(&self, other: &Pod, has_other_replicas: bool) -> bool {
        // A creation time is in whole seconds, so a pod from the second of the departure may be older or newer.
        let (created, left) = (other.meta.created(), self.at.trunc_subsecs(0));
        match self.other_ready_pods {
            OtherReadyPods::None => false,
            OtherReadyPods::Unknown if !has_other_replicas => created < left,
            OtherReadyPods::Unknown | OtherReadyPods::Likely => created <= left,
        }
    }
}

/// A departure, with the records of the drains that caused it.
#[derive(Clone)]
struct Check {
    departure: Departure,
    records: Vec<RecordName>,
}

/// What a check has found out about an outage.
#[derive(Clone, Copy)]
enum Finding {
    Began,
    Ended(Time),
    Unconfirmed,
}

pub struct Outages<'a> {
    cluster: &'a Cluster,
    workloads: QueueHandle<WorkloadName>,
    nodes: NodeQueue,
    pending: Mutex<HashMap<WorkloadName, Vec<Check>>>,
    /// The outages of each drain that has had a check, for as long as its DrainRecord has not been written.
    unrecorded: Mutex<HashMap<RecordName, Vec<RecordedOutage>>>,
}

/// What is kept about one workload between reconciles.
#[derive(Default)]
pub struct Watched {
    watches: WorkloadWatches,
    /// The check that found the outage which is under way.
    outage: Option<Check>,
}

impl<'a> Outages<'a> {
    pub fn new(cluster: &'a Cluster, workloads: QueueHandle<WorkloadName>, nodes: NodeQueue) -> Self {
        Self { cluster, workloads, nodes, pending: Mutex::default(), unrecorded: Mutex::default() }
    }

    /// Starts to check whether the `departure` has caused an outage, on behalf of the drains with these `records`.
    pub fn check(&self, departure: Departure, records: Vec<RecordName>) {
        let Some(workload) = departure.pod.workload() else { return };
        for record in &records {
            self.unrecorded.lock().entry(record.clone()).or_default();
        }
        self.pending.lock().entry(workload.clone()).or_default().push(Check { departure, records });
        self.workloads.enqueue(workload);
    }

    /// Returns until when the end of the node's drain has to wait for checks, or `None` if it does not have to wait.
    /// The end of each check enqueues the node.
    pub fn checks_end_by(&self, node: &str, now: Time) -> Option<Time> {
        let pending = self.pending.lock();
        let departures = pending.values().flatten().map(|check| &check.departure);
        let latest =
            departures.filter(|departure| departure.pod.spec.node_name == node).map(|departure| departure.at).max();
        latest.map(|at| at + LONGEST_WAIT).filter(|until| now < *until)
    }

    /// Returns the outages that this leader has found for a drain.
    pub fn of(&self, record: &RecordName) -> Vec<RecordedOutage> {
        self.unrecorded.lock().get(record).cloned().unwrap_or_default()
    }

    /// Returns the outages for a DrainRecord that is about to be written. Later news is added to the record itself.
    pub fn take(&self, record: &RecordName) -> Vec<RecordedOutage> {
        self.unrecorded.lock().remove(record).unwrap_or_default()
    }

    /// Forgets the outages of a NodeDrain that has gone. A NodeDrain whose finalizer was stripped gets no record, which
    /// would have taken them.
    pub fn drain_changed(&self, old: Option<&NodeDrain>, new: Option<&NodeDrain>) {
        if let (Some(gone), None) = (old, new) {
            self.take(&RecordName::of(gone));
        }
    }

    /// Adds what `check` has found to the drains that caused its departure.
    async fn report(&self, workload: &WorkloadName, Check { departure, records }: &Check, finding: Finding) {
        let outage = RecordedOutage {
            workload: workload.to_string(),
            since: departure.at.trunc_subsecs(3),
            until: if let Finding::Ended(at) = finding { Some(at.trunc_subsecs(3)) } else { None },
            unconfirmed: matches!(finding, Finding::Unconfirmed),
        };
        for record in records {
            let noted =
                self.unrecorded.lock().get_mut(record).map(|kept| history::note_outages(kept, [outage.clone()]));
            if noted.is_none() {
                self.cluster.records.amend(record.clone(), Amendment::Outage(outage.clone())).await;
            }
        }
        self.nodes.enqueue(ObjectRef::new(&departure.pod.spec.node_name));
    }

    /// Removes the `ended` checks, which are the oldest of the workload's pending checks.
    fn end_checks(&self, workload: &WorkloadName, ended: &[Check]) {
        let mut pending = self.pending.lock();
        let later = pending.remove(workload).unwrap_or_default().split_off(ended.len());
        pending.extend((!later.is_empty()).then(|| (workload.clone(), later)));
        ended.iter().for_each(|check| self.nodes.enqueue(ObjectRef::new(&check.departure.pod.spec.node_name)));
    }
}

impl Reconciler for Outages<'_> {
    const NAME: &'static str = "outage";
    const CONCURRENCY: usize = 16;
    type Key = WorkloadName;
    type State = Watched;

    fn span(workload: &WorkloadName) -> Span {
        error_span!("outage", %workload)
    }

    async fn reconcile(&self, workload: &WorkloadName, Watched { watches, outage }: &mut Watched) -> Result<Next> {
        let (checks, now) = (self.pending.lock().get(workload).cloned().unwrap_or_default(), clock::now());
        // A pod that was ready when it left shows that an earlier outage had ended by then.
        if let Some(first) = checks.first()
            && let Some(ended) = outage.take()
        {
            self.report(workload, &ended, Finding::Ended(first.departure.at)).await;
        }
        let Some(latest) = checks.last().or(outage.as_ref()).cloned() else { return Ok(Next::Done) };
        let seen = watches
            .observe(self.cluster, workload, &latest.departure.pod, || self.workloads.callback(workload.clone()));
        let health = seen.and_then(|seen| Health::of(&seen, &checks, &latest.departure));
        let patience = match (&outage, health) {
            (None, _) => LONGEST_CHECK,
            (Some(_), Some(Health::Absent)) => LONGEST_ABSENCE,
            (Some(_), _) => LONGEST_OUTAGE,
        };
        let next = match health {
            Some(Health::Up | Health::Recovered(_)) if outage.is_some() => {
                self.report(workload, &latest, Finding::Ended(now)).await;
                Next::Done
            }
            Some(Health::Up) => Next::Done,
            Some(Health::Recovered(by)) => {
                self.report(workload, &latest, Finding::Ended(by.min(now).max(latest.departure.at))).await;
                Next::Done
            }
            Some(Health::Down | Health::Absent) if outage.is_none() => {
                self.report(workload, outage.insert(latest), Finding::Began).await;
                Next::Now
            }
            _ if now < latest.departure.at + patience => return Ok(Next::At(latest.departure.at + patience)),
            _ if outage.is_none() => {
                self.report(workload, &latest, Finding::Unconfirmed).await;
                Next::Done
            }
            _ => Next::Done,
        };
        self.end_checks(workload, &checks);
        Ok(next)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Health {
    /// The workload has a pod that may have been ready throughout, or it wants no pods.
    Up,
    /// The workload has ready pods, but they all came after the departure. The first was ready by this time.
    Recovered(Time),
    Down,
    /// The workload has no pod at all, and decant cannot read whether it wants any.
    Absent,
}

impl Health {
    /// Returns `None` while the watch is failing, or does not show yet that the pods of the `checks` have left.
    fn of(seen: &WorkloadPods, checks: &[Check], latest: &Departure) -> Option<Self> {
        let pods: Vec<_> = seen.pods.as_ref()?.iter().chain(&seen.surged).collect();
        let serving = || pods.iter().filter(|pod| pod.serves());
        if serving().any(|pod| checks.iter().any(|check| check.departure.pod.meta.uid == pod.meta.uid)) {
            return None;
        }
        let wants_no_pods = seen.is_deleted || seen.spec.as_ref().is_some_and(|workload| workload.spec.replicas == 0);
        let has_other_replicas = seen.spec.as_ref().is_some_and(|workload| workload.spec.replicas > checks.len());
        Some(match serving().filter_map(|pod| pod.ready_since()).min() {
            _ if wants_no_pods || serving().any(|pod| latest.may_have_been_covered_by(pod, has_other_replicas)) => {
                Self::Up
            }
            // One second is added because stored times are rounded down.
            Some(since) => Self::Recovered(since + TimeDelta::seconds(1)),
            None if pods.is_empty() && seen.spec.is_none() => Self::Absent,
            None => Self::Down,
        })
    }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, pod};
    use serde_json::json;

    use super::*;

    #[test]
    fn a_replacement_that_is_ready_before_the_first_look_does_not_hide_the_outage() {
        use OtherReadyPods::{Likely, Unknown};
        let ready = |name, created| {
            let conditions = json!([{"type": "Ready", "status": "True", "lastTransitionTime": at(created)}]);
            pod(name, json!({"metadata": {"creationTimestamp": at(created)}, "status": {"conditions": conditions}}))
        };
        let left = ready("left", 0);
        for (other_ready_pods, pods, is_deleted, expected) in [
            (Unknown, vec![ready("older", 9)], false, Some(Health::Up)),
            (Unknown, vec![ready("new", 10)], false, Some(Health::Recovered(at(11)))),
            (Likely, vec![ready("surge", 10)], false, Some(Health::Up)),
            (Likely, vec![ready("new", 11)], false, Some(Health::Recovered(at(12)))),
            (OtherReadyPods::None, vec![ready("starting", 9)], false, Some(Health::Recovered(at(10)))),
            (Unknown, vec![left.clone(), ready("older", 9)], false, None),
            (Unknown, vec![], false, Some(Health::Absent)),
            (Unknown, vec![], true, Some(Health::Up)),
        ] {
            let departure =
                LeavingPod { pod: left.clone(), other_ready_pods }.left_at(at(10) + TimeDelta::milliseconds(300));
            let seen = WorkloadPods { spec: None, is_deleted, pods: Some(pods), surged: Vec::new() };
            let checks = [Check { departure: departure.clone(), records: Vec::new() }];
            assert_eq!(Health::of(&seen, &checks, &departure), expected, "{other_ready_pods:?} {:?}", seen.pods);
        }
    }
}
