//! Passes eviction requests from the webhook to the drain controller, and their answers back.
//!
//! Each reconcile leaves a standing answer for every pod whose answer does not have to be decided anew for each request.
//! A drainer that retries without a pause therefore costs no API request, and one reconcile a second.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use chrono::TimeDelta;
use decant_api::{PodRef, Time, Uid};
use decant_core::{Backoff, Custom, ObjectRef, Result};
use decant_rules::{
    assist::{self, Answer},
    model::{Pod, kinds},
};
use decant_runtime::clock;
use parking_lot::Mutex;
use tokio::{sync::oneshot, time::sleep};
use tokio_util::sync::CancellationToken;
use tracing::warn;

use crate::{cluster::Cluster, controllers::drain::node_queue::NodeQueue};

/// The reconcile hears of at most one request in this time for a pod that has a standing answer.
const REMINDER_INTERVAL: TimeDelta = TimeDelta::seconds(1);
const EARLIER_DELAYS_COUNT_FOR: TimeDelta = TimeDelta::days(1);
const LIST_RETRIES: Backoff = Backoff::new(Duration::from_millis(200), Duration::from_mins(1));

/// Where the webhook finds the inbox while this replica leads.
pub type InboxSlot = Arc<Mutex<Weak<Inbox>>>;

/// Another tool's request to evict a pod. The namespace and the name have been checked to be valid names.
pub struct EvictionRequest {
    pub namespace: String,
    pub name: String,
    /// The UID that the request has as its precondition, if any.
    pub uid: Option<Uid>,
    pub user: String,
}

/// A request as the reconcile of the pod's node receives it.
pub(super) struct Question {
    pub pod: PodRef,
    pub user: String,
    pub at: Time,
    /// This is `None` if the request has already had a standing answer.
    pub reply: Option<oneshot::Sender<Answer>>,
}

/// The answer that every request for one pod gets before the time `until`.
pub(super) type StandingAnswer = (Answer, Time);

struct KnownPod {
    node: String,
    uid: Uid,
    standing: Option<StandingAnswer>,
    reminded_at: Time,
}

#[derive(Default)]
struct Contents {
    /// The questions that wait for a reconcile, by node. Every node that is being assisted has an entry.
    questions: HashMap<String, Vec<Question>>,
    /// The pods whose eviction has been requested, by namespace and name.
    pods: HashMap<(String, String), KnownPod>,
    /// For each pod, how long its eviction was delayed in drains that were then called off, and when the last ended.
    earlier_delays: HashMap<Uid, (TimeDelta, Time)>,
}

pub struct Inbox {
    cluster: Arc<Cluster>,
    queue: NodeQueue,
    contents: Mutex<Contents>,
    /// This token is cancelled when the drain controller stops, as it does when this replica stops leading.
    pub closed: CancellationToken,
}

impl Inbox {
    pub fn new(cluster: Arc<Cluster>, queue: NodeQueue) -> Self {
        Self { cluster, queue, contents: Mutex::default(), closed: CancellationToken::new() }
    }

    /// Reads the AssistedDrains that an earlier leader left, and then makes the inbox available in `slot`. Without a
    /// slot assist is turned off, and this only has the surges that an earlier leader began undone or completed.
    pub async fn open(self: &Arc<Self>, slot: Option<&InboxSlot>) {
        for failures in 1.. {
            match self.cluster.assisted.relist().await {
                Ok(_) => break,
                // An install from before assist has neither the kind nor the right to read it.
                Err(error) if slot.is_none() && (error.is_missing_right() || error.is_unknown_kind()) => return,
                Err(error) => warn!(%error, "cannot list the AssistedDrains; retrying"),
            }
            sleep(LIST_RETRIES.pause(failures)).await;
        }
        for drain in self.cluster.assisted.all() {
            self.contents.lock().questions.entry(drain.name().to_owned()).or_default();
        }
        self.enqueue_all();
        slot.into_iter().for_each(|slot| *slot.lock() = Arc::downgrade(self));
    }

    /// Returns the answer to `request`. This waits for as long as the reconcile takes, so the caller has to set a limit.
    pub async fn ask(&self, request: &EvictionRequest) -> Result<Answer> {
        let key = (request.namespace.clone(), request.name.clone());
        let pod_with = |uid| PodRef { namespace: key.0.clone(), name: key.1.clone(), uid };
        let known = self.contents.lock().pods.get(&key).map(|known| (known.node.clone(), known.uid.clone()));
        let found = if known.is_some() { known } else { self.find_on_a_drained_node(request).await? };
        // The API server itself rejects a request whose precondition names an earlier pod.
        let is_meant = |uid: &Uid| request.uid.as_ref().is_none_or(|meant| meant == uid);
        let Some((node, uid)) = found.filter(|(_, uid)| is_meant(uid)) else { return Ok(Answer::Allow) };

        let now = clock::now();
        let question = |reply| Question { pod: pod_with(uid.clone()), user: request.user.clone(), at: now, reply };
        let standing = self.contents.lock().pods.get_mut(&key).and_then(|known| {
            let (answer, _) = known.standing.clone().filter(|(_, until)| now < *until)?;
            let is_reminder_due = now >= known.reminded_at + REMINDER_INTERVAL;
            if is_reminder_due {
                known.reminded_at = now;
            }
            Some((answer, is_reminder_due))
        });
        if let Some((answer, is_reminder_due)) = standing {
            if is_reminder_due {
                self.post(&node, question(None));
            }
            return Ok(answer);
        }
        let (reply, answer) = oneshot::channel();
        self.post(&node, question(Some(reply)));
        // The reconcile drops a question about a pod that is gone, or that assist does not deal with after all.
        Ok(answer.await.unwrap_or(Answer::Allow))
    }

    /// Reads the pod, which an eviction request does not include. Returns the pod's node and UID if assist deals with
    /// the eviction.
    async fn find_on_a_drained_node(&self, request: &EvictionRequest) -> Result<Option<(String, Uid)>> {
        let Cluster { client, nodes, namespaces, namespace: own_namespace, .. } = &*self.cluster;
        let pod = client.get::<Pod>(&kinds::pods().within(&request.namespace), &request.name).await?;
        let namespace = namespaces.get(&request.namespace);
        let namespace = namespace.as_ref().map(|namespace| &namespace.meta);
        let Some(pod) = pod.filter(|pod| assist::concerns(pod, namespace, own_namespace)) else { return Ok(None) };
        let name = &pod.spec.node_name;
        // kubectl evicts within milliseconds of its cordon, which the watch of Nodes may not have delivered yet.
        let is_being_drained = nodes.get(name).is_some_and(|node| assist::is_being_drained(&node, &pod))
            || nodes.refresh(name).await?.is_some_and(|node| assist::is_being_drained(&node, &pod));
        Ok(is_being_drained.then(|| (name.clone(), pod.meta.uid.clone())))
    }

    fn post(&self, node: &str, question: Question) {
        self.contents.lock().questions.entry(node.to_owned()).or_default().push(question);
        self.enqueue(node);
    }

    pub(super) fn enqueue(&self, node: &str) {
        self.queue.enqueue(ObjectRef::new(node));
    }

    pub fn is_assisting(&self, node: &str) -> bool {
        self.contents.lock().questions.contains_key(node)
    }

    pub fn enqueue_all(&self) {
        self.contents.lock().questions.keys().for_each(|node| self.queue.enqueue(ObjectRef::new(node)));
    }

    /// Enqueues the nodes from which the eviction of a pod in `namespace` has been requested.
    pub fn enqueue_nodes_of(&self, namespace: &str) {
        for (_, known) in self.contents.lock().pods.iter().filter(|((own, _), _)| own == namespace) {
            self.queue.enqueue(ObjectRef::new(&known.node));
        }
    }

    /// Takes the node's waiting questions. Returns `None` if the node is not being assisted.
    pub(super) fn take_questions(&self, node: &str) -> Option<Vec<Question>> {
        self.contents.lock().questions.get_mut(node).map(std::mem::take)
    }

    /// Sets the standing answer for a pod on `node`. With `None`, each request for the pod goes to the reconcile.
    pub(super) fn set_standing(&self, node: &str, pod: &PodRef, standing: Option<StandingAnswer>) {
        let (key, pods) = ((pod.namespace.clone(), pod.name.clone()), &mut self.contents.lock().pods);
        let reminded_at = pods.get(&key).map(|known| known.reminded_at).unwrap_or_default();
        pods.insert(key, KnownPod { node: node.to_owned(), uid: pod.uid.clone(), standing, reminded_at });
    }

    pub(super) fn forget_pod(&self, pod: &PodRef) {
        let (key, pods) = ((pod.namespace.clone(), pod.name.clone()), &mut self.contents.lock().pods);
        // A StatefulSet's next pod has the same name, and may already be known on another node.
        if pods.get(&key).is_some_and(|known| known.uid == pod.uid) {
            pods.remove(&key);
        }
    }

    /// Stops assisting `node`, unless a question has arrived since the last were taken.
    pub(super) fn forget_node(&self, node: &str) {
        let questions = &mut self.contents.lock().questions;
        if questions.get(node).is_some_and(Vec::is_empty) {
            questions.remove(node);
        }
    }

    /// Notes that the requests for `pod`, which began at `since`, have ended without its eviction.
    pub(super) fn note_delay(&self, pod: &Uid, since: Time, now: Time) {
        let total = self.earlier_delay(pod, now) + (now - since);
        self.contents.lock().earlier_delays.insert(pod.clone(), (total, now));
    }

    /// Forgets the earlier delays that no longer count.
    pub fn forget_expired(&self, now: Time) {
        let delays = &mut self.contents.lock().earlier_delays;
        delays.retain(|_, (_, at)| now < *at + EARLIER_DELAYS_COUNT_FOR);
        delays.shrink_to_fit();
    }

    pub(super) fn earlier_delay(&self, pod: &Uid, now: Time) -> TimeDelta {
        let earlier = self.contents.lock().earlier_delays.get(pod).copied();
        earlier.filter(|(_, at)| now < *at + EARLIER_DELAYS_COUNT_FOR).map(|(delay, _)| delay).unwrap_or_default()
    }
}
