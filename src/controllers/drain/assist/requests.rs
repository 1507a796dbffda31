//! Remembers which of a node's pods another tool has asked to evict, and what became of each request.

use std::collections::BTreeMap;

use chrono::SubsecRound;
use decant_api::{AssistedDrainSpec, PodOutcome, PodRef, RecordedPod, RequestedEviction, Time, Uid};
use decant_rules::{
    assist::{Answer, LONGEST_SILENCE},
    history::{self, MOST_PODS},
};
use tokio::sync::oneshot;

use super::inbox::Question;
use crate::controllers::drain::outages::LeavingPod;

const MOST_USERS: usize = 5;

/// The requests for one pod.
pub struct Request {
    pub pod: PodRef,
    pub since: Time,
    /// When the latest request arrived. This is `None` if only an earlier leader has received requests.
    pub last_at: Option<Time>,
    /// The requests that the webhook has yet to answer.
    pub replies: Vec<oneshot::Sender<Answer>>,
    /// What the history records if the pod is now seen to leave.
    pub entry: RecordedPod,
    /// The pod as it was last seen, if it may be the last ready pod of its workload.
    pub last_ready_pod: Option<LeavingPod>,
    /// If a request has been allowed, until when its eviction is expected to take effect.
    pub allowed_until: Option<Time>,
}

pub struct Requests {
    pub by_pod: BTreeMap<Uid, Request>,
    /// When this leader began to assist the node. It cannot know of any request before that time.
    heard_since: Time,
    /// When the latest request for any pod arrived.
    last_at: Time,
}

impl Request {
    fn new(pod: PodRef, since: Time) -> Self {
        let entry = RecordedPod { outcome: Some(PodOutcome::Other), ..history::entry_of(&pod, None) };
        Self { pod, since, last_at: None, replies: Vec::new(), entry, last_ready_pod: None, allowed_until: None }
    }

    pub fn answer(&mut self, answer: &Answer) {
        // A receiver is gone if the webhook has stopped waiting, and has allowed the eviction.
        self.replies.drain(..).for_each(|reply| _ = reply.send(answer.clone()));
    }
}

impl Requests {
    /// Starts from the requests that an earlier leader stored, if any.
    pub fn new(stored: &[RequestedEviction], now: Time) -> Self {
        let inherit =
            |RequestedEviction { pod, since }: &RequestedEviction| (pod.uid.clone(), Request::new(pod.clone(), *since));
        Self { by_pod: stored.iter().map(inherit).collect(), heard_since: now, last_at: now }
    }

    pub fn add(&mut self, Question { pod, user, at, reply }: Question, drain: &mut AssistedDrainSpec) {
        if drain.users.len() < MOST_USERS && !drain.users.contains(&user) {
            drain.users.push(user);
        }
        let request = self.by_pod.entry(pod.uid.clone()).or_insert_with(|| Request::new(pod, at));
        request.replies.retain(|reply| !reply.is_closed());
        request.replies.extend(reply);
        (request.last_at, self.last_at) = (Some(at), at);
    }

    /// Returns when the drainer counts as having stopped asking for this pod.
    pub fn lapses_at(&self, request: &Request) -> Time {
        request.last_at.unwrap_or(self.heard_since) + LONGEST_SILENCE
    }

    /// Returns when the drainer counts as having stopped asking for any pod.
    pub fn all_lapse_at(&self) -> Time {
        self.last_at + LONGEST_SILENCE
    }

    pub fn to_store(&self) -> Vec<RequestedEviction> {
        let stored =
            |request: &Request| RequestedEviction { pod: request.pod.clone(), since: request.since.trunc_subsecs(0) };
        self.by_pod.values().map(stored).collect()
    }
}

/// Adds a pod that has left the node to the history of `drain`.
pub fn record_departure(drain: &mut AssistedDrainSpec, pod: RecordedPod) {
    if drain.recorded_pods.len() < MOST_PODS && drain.recorded_pods.iter().all(|known| known.uid != pod.uid) {
        drain.recorded_pods.push(pod);
    }
}
