//! Whose turn it is: one serial decision over all requests.
//!
//! A grant is remembered here from the moment it is made until the drain's status shows it, so the next decision
//! counts it whatever the caches say. After a restart, the hold recorded on the Node stands for it.

mod control_plane;
mod decide;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use chrono::TimeDelta;
use parking_lot::Mutex;
use serde_json::json;

use self::decide::{Decision, Fleet, Request};
use crate::{
    api::{self, NodeDrain, Reason, Time, Uid, names},
    cluster::{
        Caches, Controller, Custom, Next, Query, Result, Waker,
        objects::{Node, index},
    },
};

/// How long a refusal by a fresh read, or a failure to take the lock, stands before the next try.
const LOCK_RETRY: TimeDelta = TimeDelta::seconds(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Wait(Wait),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: Reason,
    pub message: String,
}

impl Wait {
    /// Whether the node will be drained in due course, so that new pods had better go elsewhere.
    pub fn is_for_a_turn(&self) -> bool {
        matches!(self.reason, Reason::Queued | Reason::ControlPlaneBusy)
    }
}

/// Why a maintenance drain of `node` would not start now, going by the Nodes alone.
pub fn foresee_admission(caches: &Caches, node: &Node, _now: Time) -> Option<String> {
    let drain = NodeDrain::new("", api::NodeDrainSpec::new(node.name()));
    let requests = [Request { drain: drain.into(), node: node.clone().into() }];
    let fleet = Fleet { members: &caches.nodes.find(index::control_plane()), held: &HashSet::new(), holder: None };
    match decide::decide(&requests, &fleet, |_| None).pop() {
        Some((_, Decision::Wait(wait))) => Some(wait.message),
        _ => None,
    }
}

pub struct Admission<'a> {
    caches: &'a Caches,
    waker: Waker,
    engine: Waker,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// For drains whose status does not show them admitted.
    verdicts: HashMap<Uid, Verdict>,
    /// Deleted drains that the engine has taken off their Node.
    given_back: HashSet<Uid>,
}

impl State {
    fn holds(&self, drain: &NodeDrain) -> bool {
        let is_released = drain.is_deleting() && (!drain.has_finalizer() || self.given_back.contains(&drain.id()));
        !is_released && (drain.is_admitted() || self.verdicts.get(&drain.id()) == Some(&Verdict::Admitted))
    }
}

impl<'a> Admission<'a> {
    pub fn new(caches: &'a Caches, waker: Waker, engine: Waker) -> Self {
        Self { caches, waker, engine, state: Mutex::default() }
    }

    pub fn verdict(&self, drain: &NodeDrain) -> Option<Verdict> {
        if drain.is_admitted() { Some(Verdict::Admitted) } else { self.state.lock().verdicts.get(&drain.id()).cloned() }
    }

    pub fn give_back(&self, drain: &NodeDrain) {
        if self.state.lock().given_back.insert(drain.id()) {
            self.wake();
        }
    }

    /// Whether the lock names `node` though nothing holds the node any more.
    pub fn has_yet_to_unlock(&self, node: &str) -> bool {
        let lock = self.caches.lock.get(names::CONTROL_PLANE_LEASE);
        lock.is_some_and(|lock| lock.holder() == Some(node)) && !self.needs_lock(node)
    }

    pub fn wake(&self) {
        self.waker.wake("");
    }

    pub fn drain_changed(&self, old: Option<&NodeDrain>, new: Option<&NodeDrain>) {
        let standing =
            |drain: &NodeDrain| (drain.id(), drain.node_uid().cloned(), drain.is_deleting(), drain.has_finalizer());
        if old.map(standing) != new.map(standing) {
            self.wake();
        }
    }

    pub fn node_changed(&self, old: Option<&Node>, new: Option<&Node>) {
        let is_waiting = self.state.lock().verdicts.values().any(|verdict| *verdict != Verdict::Admitted);
        let identity = |node: &Node| (node.meta.uid.clone(), node.is_control_plane() && node.is_held());
        if is_waiting || old.map(identity) != new.map(identity) {
            self.wake();
        }
    }

    /// A drain keeps the lock even when its Node has gone: its Machine may still be taking the member out of etcd.
    fn needs_lock(&self, node: &str) -> bool {
        let state = self.state.lock();
        self.caches.drains_of(node).iter().any(|drain| state.holds(drain))
            || self.caches.nodes.get(node).is_some_and(|node| node.is_held())
            || self.caches.has_unreadable_drain(node)
    }

    /// The requests that want a turn, oldest first, and the Nodes that drains hold or are about to.
    fn survey(&self) -> (Vec<Request>, HashSet<Uid>) {
        let drains = self.caches.drains.all();
        let state = &mut *self.state.lock();
        let by_id: HashMap<_, _> = drains.iter().map(|drain| (drain.id(), drain)).collect();
        state.given_back.retain(|uid| by_id.contains_key(uid));
        let held =
            drains.iter().filter(|drain| state.holds(drain)).filter_map(|drain| drain.node_uid().cloned()).collect();
        let waiting =
            drains.iter().filter(|drain| !drain.is_deleting() && drain.has_finalizer() && !state.holds(drain));
        let mut requests: Vec<_> = waiting
            .filter_map(|drain| {
                let node = self
                    .caches
                    .nodes
                    .get(&drain.spec.node_name)
                    .filter(|node| drain.node_uid() == Some(&node.meta.uid))?;
                Some(Request { drain: drain.clone(), node })
            })
            .collect();
        requests.sort_by_key(|request| request.drain.created());
        let asking: HashSet<_> = requests.iter().map(|request| request.drain.id()).collect();
        state.verdicts.retain(|uid, verdict| match verdict {
            Verdict::Admitted => by_id.get(uid).is_some_and(|drain| !drain.is_admitted()),
            Verdict::Wait(_) => asking.contains(uid),
        });
        (requests, held)
    }

    fn publish(&self, drain: &NodeDrain, verdict: Verdict) {
        if self.state.lock().verdicts.insert(drain.id(), verdict.clone()) != Some(verdict) {
            self.engine.wake(&drain.spec.node_name);
        }
    }

    /// Checks the rules again on a fresh read, then claims the lock. Returns the objection, if there is one.
    async fn take_lock(&self, request: &Request, held: &HashSet<Uid>) -> Result<Option<Wait>> {
        let caches = self.caches;
        let by_label =
            names::CONTROL_PLANE.iter().map(|label| caches.cluster.list::<Node>(Query::NODES.with_labels(*label)));
        let (members, lock) =
            tokio::try_join!(futures::future::try_join_all(by_label), caches.lock.refresh(names::CONTROL_PLANE_LEASE))?;
        let members = members.concat();
        let Some(node) = members.iter().find(|member| member.meta.uid == request.node.meta.uid) else {
            let message = format!("node {} has just changed; decant looks again in a moment", request.node.name());
            return Ok(Some(Wait { reason: Reason::ControlPlaneBusy, message }));
        };
        let holder = lock.as_ref().and_then(|lock| lock.holder());
        let plane = control_plane::ControlPlane {
            members: &members,
            held,
            holder: holder.filter(|holder| self.needs_lock(holder)),
        };
        let objection = plane.objection(node, request.drain.spec.purpose);
        if objection.is_none() && holder != Some(node.name()) {
            caches.lock.set_holder(names::CONTROL_PLANE_LEASE, lock.as_deref(), Some(node.name()), json!({})).await?;
        }
        Ok(objection)
    }
}

/// Requests that were refused the lock a moment ago, and until when that stands.
type Refused = HashMap<Uid, (Wait, Time)>;

impl Controller for Admission<'_> {
    const NAME: &'static str = "admission";
    const CONCURRENCY: usize = 1;
    type Memory = Refused;

    async fn pass(&self, _: &str, refused: &mut Refused) -> Result<Next> {
        let (caches, now) = (self.caches, api::now());
        refused.retain(|_, (_, until)| now < *until);
        let (requests, held) = self.survey();
        let lock = caches.lock.get(names::CONTROL_PLANE_LEASE);
        let named = lock.as_ref().and_then(|lock| lock.holder());
        let holder = named.filter(|holder| self.needs_lock(holder));
        let members: Vec<Arc<Node>> = caches.nodes.find(index::control_plane());
        let fleet = Fleet { members: &members, held: &held, holder };

        // Workers get their answers before anything is asked of the server on behalf of the control plane.
        let mut claimant = None;
        for (request, decision) in
            decide::decide(&requests, &fleet, |request| refused.get(&request.drain.id()).map(|(wait, _)| wait.clone()))
        {
            match decision {
                Decision::Admit => self.publish(&request.drain, Verdict::Admitted),
                Decision::Wait(wait) => self.publish(&request.drain, Verdict::Wait(wait)),
                Decision::TakeLock => claimant = Some(request),
            }
        }
        if let Some(request) = claimant {
            let objection = match self.take_lock(request, &held).await {
                Err(error) if error.is_stale() => return Err(error),
                Err(error) => Some(Wait {
                    reason: Reason::DrainError,
                    message: format!("cannot take the control-plane lock: {error}"),
                }),
                Ok(objection) => objection,
            };
            match objection {
                Some(wait) => drop(refused.insert(request.drain.id(), (wait, api::now() + LOCK_RETRY))),
                None => self.publish(&request.drain, Verdict::Admitted),
            }
            return Ok(Next::Now);
        }
        if named.is_some() && holder.is_none() {
            caches.lock.set_holder(names::CONTROL_PLANE_LEASE, lock.as_deref(), None, json!({})).await?;
        }
        Ok(refused.values().map(|(_, until)| *until).min().into())
    }
}
