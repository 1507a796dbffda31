//! Finds out whether a drain has left a workload with no ready pod, and for how long. Such a period is an outage.
//!
//! When a ready pod leaves a node and may have been the last of its workload, the workload's pods are watched. The watch
//! ends as soon as it shows a ready pod, which is usually at once. An outage goes in the drain's status while the drain
//! exists, and is added to the drain's DrainRecord afterwards. A new leader does not resume these watches, so an outage
//! that spans a change of leader has no recorded end.

use std::{collections::HashMap, sync::Arc};

use chrono::{SubsecRound, TimeDelta};
use decant_api::{RecordedOutage, Time};
use decant_core::{ObjectRef, Result};
use decant_rules::{
    history::{self, RecordName},
    model::{Pod, WorkloadName},
};
use decant_runtime::{Next, QueueHandle, Reconciler, clock};
use parking_lot::Mutex;
use tracing::{Span, error_span};

use super::{
    eviction::{WorkloadPods, WorkloadWatches},
    node_queue::NodeQueue,
};
use crate::cluster::{Amendment, Cluster};

/// How long the end of a drain waits for the check of a workload.
const LONGEST_WAIT: TimeDelta = TimeDelta::seconds(2);
/// A check is given up if the workload's pods cannot be read within this time.
const LONGEST_CHECK: TimeDelta = TimeDelta::minutes(1);
/// A workload is watched for at most this long, in case it never recovers.
const LONGEST_OUTAGE: TimeDelta = TimeDelta::days(1);

/// A pod that was ready until it began to leave its node.
#[derive(Clone)]
pub struct Departure {
    /// The pod as it was before it began to leave.
    pub pod: Arc<Pod>,
    pub at: Time,
}

/// A departure, with the records of the drains that caused it.
#[derive(Clone)]
struct Check {
    departure: Departure,
    records: Vec<RecordName>,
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

    /// Reports that the outage which `check` found has begun or, with `until`, that it has ended.
    async fn report(&self, workload: &WorkloadName, Check { departure, records }: &Check, until: Option<Time>) {
        let (since, until) = (departure.at.trunc_subsecs(3), until.map(|until| until.trunc_subsecs(3)));
        let outage = RecordedOutage { workload: workload.to_string(), since, until };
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
            self.report(workload, &ended, Some(first.departure.at)).await;
        }
        let Some(latest) = checks.last().or(outage.as_ref()).cloned() else { return Ok(Next::Done) };
        let seen = watches
            .observe(self.cluster, workload, &latest.departure.pod, || self.workloads.callback(workload.clone()));
        let gives_up_at = latest.departure.at + if outage.is_some() { LONGEST_OUTAGE } else { LONGEST_CHECK };
        let next = match seen.and_then(|seen| is_down(&seen, &checks)) {
            Some(false) => {
                if let Some(ended) = outage.take() {
                    self.report(workload, &ended, Some(now)).await;
                }
                Next::Done
            }
            Some(true) if outage.is_none() => {
                self.report(workload, outage.insert(latest), None).await;
                Next::Now
            }
            _ if now < gives_up_at => return Ok(Next::At(gives_up_at)),
            _ => Next::Done,
        };
        self.end_checks(workload, &checks);
        Ok(next)
    }
}

/// Whether the workload wants pods and has no ready pod. Returns `None` while the watch is failing, or does not show
/// yet that the pods of the `checks` have left.
fn is_down(seen: &WorkloadPods, checks: &[Check]) -> Option<bool> {
    let pods: Vec<_> = seen.pods.as_ref()?.iter().chain(&seen.surged).collect();
    let serving = || pods.iter().filter(|pod| pod.serves());
    if serving().any(|pod| checks.iter().any(|check| check.departure.pod.meta.uid == pod.meta.uid)) {
        return None;
    }
    // A workload that decant cannot read is taken to want pods for as long as it has any.
    let wants_pods = seen.spec.as_ref().map_or(!pods.is_empty(), |workload| workload.spec.replicas > 0);
    Some(wants_pods && serving().next().is_none())
}
