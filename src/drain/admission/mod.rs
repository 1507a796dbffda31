//! Whose turn it is: one serial decision over all requests.
//!
//! A grant is remembered here from the moment it is made until the drain's status shows it, so the next decision
//! counts it whatever the caches say.

mod decide;
mod ledger;
#[cfg(test)]
mod tests;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use chrono::TimeDelta;
use parking_lot::Mutex;
use serde_json::json;

use self::{
    decide::{Decision, Fleet, Request},
    ledger::Ledger,
};
use crate::{
    api::{self, NodeDrain, Reason, Time, Uid, names},
    cluster::{
        Caches, Controller, Custom, Error, Next, Result, Waker,
        objects::{Node, index},
    },
    policy::{ControlPlane, Policies, Wait},
};

/// How long a refusal by a fresh read, or a failure to take the lock, stands before the next try.
const LOCK_RETRY: TimeDelta = TimeDelta::seconds(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Admitted,
    Wait(Wait),
}

/// Why a maintenance drain of `node` would not start now, going by the Nodes and the policies.
pub fn foresee_admission(caches: &Caches, node: &Node, now: Time) -> Option<String> {
    let drain = NodeDrain::new("", api::NodeDrainSpec::new(node.name()));
    let requests = [Request { drain: drain.into(), node: node.clone().into() }];
    let (policies, nodes, members) =
        (Policies::new(caches), caches.nodes.all(), caches.nodes.find(index::control_plane()));
    let fleet = Fleet {
        policies: &policies,
        nodes: &nodes,
        members: &members,
        held: &HashSet::new(),
        holder: None,
        doubt: None,
        now,
    };
    match decide::decide(&requests, &fleet, |_| None).0.pop() {
        Some((_, Decision::Wait(wait))) => Some(wait.message),
        _ => None,
    }
}

pub struct Admission<'a> {
    caches: &'a Caches,
    waker: Waker,
    engine: Waker,
    ledger: Mutex<Ledger>,
}

impl<'a> Admission<'a> {
    pub fn new(caches: &'a Caches, waker: Waker, engine: Waker) -> Self {
        Self { caches, waker, engine, ledger: Mutex::default() }
    }

    pub fn verdict(&self, drain: &NodeDrain) -> Option<Verdict> {
        if drain.is_admitted() {
            Some(Verdict::Admitted)
        } else {
            self.ledger.lock().verdicts.get(&drain.id()).cloned()
        }
    }

    pub fn give_back(&self, drain: &NodeDrain) {
        if self.ledger.lock().given_back.insert(drain.id()) {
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
        let is_waiting = self.ledger.lock().verdicts.values().any(|verdict| *verdict != Verdict::Admitted);
        let identity = |node: &Node| (node.meta.uid.clone(), node.is_control_plane() && node.is_held());
        if is_waiting || old.map(identity) != new.map(identity) {
            self.wake();
        }
    }

    /// A drain keeps the lock even when its Node has gone: its Machine may still be taking the member out of etcd.
    fn needs_lock(&self, node: &str) -> bool {
        let ledger = self.ledger.lock();
        self.caches.drains_of(node).iter().any(|drain| ledger.holds(drain))
            || self.caches.nodes.get(node).is_some_and(|node| node.is_held())
            || self.caches.has_unreadable_drain(node)
    }

    fn publish(&self, drain: &NodeDrain, verdict: Verdict) {
        if self.ledger.lock().verdicts.insert(drain.id(), verdict.clone()) != Some(verdict) {
            self.engine.wake(&drain.spec.node_name);
        }
    }

    /// Decides on the caches as they are. `doubt` is a reason beyond their own for which they may be out of date.
    fn decide(&self, refused: &Refused, doubt: Option<&Error>) -> Round {
        let caches = self.caches;
        let (requests, held) = self.ledger.lock().survey(&caches.drains.all(), |name| caches.nodes.get(name));
        let lock = caches.lock.get(names::CONTROL_PLANE_LEASE);
        let holder = lock.as_ref().and_then(|lock| lock.holder()).filter(|holder| self.needs_lock(holder));
        let members: Vec<Arc<Node>> = caches.nodes.find(index::control_plane());
        let policies = Policies::new(caches);
        let nodes = if policies.readable.is_empty() || requests.is_empty() { Vec::new() } else { caches.nodes.all() };
        let stale = caches.nodes.check_current().and(caches.drains.check_current()).err();
        let doubt = doubt.or(stale.as_ref());
        let fleet = Fleet {
            policies: &policies,
            nodes: &nodes,
            members: &members,
            held: &held,
            holder,
            doubt,
            now: api::now(),
        };
        let (decisions, window_opens) =
            decide::decide(&requests, &fleet, |request| refused.get(&request.drain.id()).map(|(wait, _)| wait.clone()));
        let decisions = decisions.into_iter().map(|(request, decision)| (request.clone(), decision)).collect();
        Round { decisions, held, window_opens }
    }

    /// Checks the rules again on a fresh read, then claims the lock. Returns the objection, if there is one.
    async fn take_lock(&self, request: &Request, held: &HashSet<Uid>) -> Result<Option<Wait>> {
        let caches = self.caches;
        let (members, lock) =
            tokio::try_join!(caches.cluster.control_plane(), caches.lock.refresh(names::CONTROL_PLANE_LEASE))?;
        let Some(node) = members.iter().find(|member| member.meta.uid == request.node.meta.uid) else {
            let message = format!("node {} has just changed; decant looks again in a moment", request.node.name());
            return Ok(Some(Wait { reason: Reason::ControlPlaneBusy, message }));
        };
        let holder = lock.as_ref().and_then(|lock| lock.holder());
        let plane = ControlPlane { members: &members, held, holder: holder.filter(|holder| self.needs_lock(holder)) };
        let objection = plane.objection(node, request.drain.spec.purpose);
        if objection.is_none() && holder != Some(node.name()) {
            caches.lock.set_holder(names::CONTROL_PLANE_LEASE, lock.as_deref(), Some(node.name()), json!({})).await?;
        }
        Ok(objection)
    }
}

/// Requests that were refused the lock a moment ago, and until when that stands.
type Refused = HashMap<Uid, (Wait, Time)>;

struct Round {
    decisions: Vec<(Request, Decision)>,
    /// The Nodes that were held before these decisions.
    held: HashSet<Uid>,
    window_opens: Option<Time>,
}

impl Controller for Admission<'_> {
    const NAME: &'static str = "admission";
    const CONCURRENCY: usize = 1;
    type Memory = Refused;

    async fn pass(&self, _: &str, refused: &mut Refused) -> Result<Next> {
        let (caches, now) = (self.caches, api::now());
        refused.retain(|_, (_, until)| now < *until);
        let mut round = self.decide(refused, None);
        let mut policies_read = Ok(());
        if round.decisions.iter().any(|(_, decision)| !matches!(decision, Decision::Wait(_))) {
            // A watch can be silent for a while before that shows, and a pause must hold every request made after it.
            let asked_before: HashSet<_> = caches.drains.all().iter().map(|drain| drain.id()).collect();
            policies_read = caches.policies.relist().await.map(drop);
            round = self.decide(refused, policies_read.as_ref().err());
            // Those that came during the read have woken the next pass.
            round.decisions.retain(|(request, _)| asked_before.contains(&request.drain.id()));
        }
        let Round { decisions, held, window_opens } = round;

        // Workers get their answers before anything is asked of the server on behalf of the control plane.
        let mut claimant = None;
        for (request, decision) in decisions {
            match decision {
                Decision::Admit => self.publish(&request.drain, Verdict::Admitted),
                Decision::Wait(wait) => self.publish(&request.drain, Verdict::Wait(wait)),
                Decision::TakeLock => claimant = Some(request),
            }
        }
        if let Some(request) = claimant {
            let objection = match self.take_lock(&request, &held).await {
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
        let lock = caches.lock.get(names::CONTROL_PLANE_LEASE);
        if lock.as_ref().and_then(|lock| lock.holder()).is_some_and(|holder| !self.needs_lock(holder)) {
            caches.lock.set_holder(names::CONTROL_PLANE_LEASE, lock.as_deref(), None, json!({})).await?;
        }
        policies_read.map(|()| refused.values().map(|(_, until)| *until).chain(window_opens).min().into())
    }
}
