//! Machines: linking each to its Node, noticing failure, and taking a deleted one through its stages.
//!
//! Nothing here touches a pod or a cordon. That is asked of the engine, through a NodeDrain.

mod deletion;
mod health;
pub mod hooks;
mod link;
mod preservation;
mod requests;

use std::collections::HashSet;

use parking_lot::Mutex;

use self::{preservation::Wish, requests::Requests};
use crate::{
    api::{self, ConditionType, EventReason, Machine, Reason, names},
    cluster::{
        Caches, Controller, Custom, Event, Next, Queue, Result, Waker,
        objects::{Node, index},
    },
    request,
};

struct Machines<'a> {
    caches: &'a Caches,
    waker: Waker,
    max_preserved: usize,
    /// Machines whose preservation is being written. They count against the limit.
    reserved: Mutex<HashSet<String>>,
}

/// Runs for as long as it is polled.
pub async fn run(caches: &Caches, max_preserved: usize) {
    let queue = Queue::default();
    let controller = Machines { caches, waker: queue.waker(), max_preserved, reserved: Mutex::default() };
    let wake = |name: &str| controller.waker.wake(name);
    let wake_naming = |node: Option<&str>, provider: Option<&str>| {
        caches.machines_naming(node, provider).iter().for_each(|machine| wake(machine.name()));
    };
    let wake_requester = |drain: &api::NodeDrain| {
        drain.metadata.annotations.as_ref().and_then(|all| all.get(names::MACHINE)).inspect(|name| wake(name));
    };
    let wake_all = || {
        caches.machines.all().iter().for_each(|machine| wake(machine.name()));
        caches.drains.all().iter().for_each(|drain| wake_requester(drain));
    };
    tokio::join!(
        caches.machines.route(wake_all, |old, new| {
            new.or(old).inspect(|machine| wake(machine.name()));
            if old.and_then(Machine::preservation) == Some(Reason::Preserved)
                && new.and_then(Machine::preservation) != Some(Reason::Preserved)
            {
                controller.wake_unpreserved();
            }
            // Another Machine may have been waiting for this one's Node.
            if old.map(|old| (old.node_ref(), old.has_finalizer()))
                != new.map(|new| (new.node_ref(), new.has_finalizer()))
            {
                for machine in old.iter().chain(&new) {
                    let node = machine.node_ref().map(|node| node.name.as_str()).or(machine.spec.node_name.as_deref());
                    wake_naming(node, link::provider_id(machine));
                }
            }
        }),
        caches.nodes.route(wake_all, |old, new| {
            let wake_for = |node: &&Node| wake_naming(Some(node.name()), node.spec.provider_id.as_deref());
            old.iter().chain(&new).for_each(wake_for);
        }),
        caches.drains.route(wake_all, |old, new| old.into_iter().chain(new).for_each(wake_requester)),
        caches.attachments.route(wake_all, |old, new| {
            new.or(old).inspect(|attachment| wake_naming(Some(&attachment.spec.node_name), None));
        }),
        caches.machine_crd.route(wake_all, |_, _| wake_all()),
        queue.run(&controller, caches),
    );
}

impl Controller for Machines<'_> {
    const NAME: &'static str = "machine";
    const CONCURRENCY: usize = 12;
    type Memory = deletion::Memory;

    async fn pass(&self, name: &str, memory: &mut deletion::Memory) -> Result<Next> {
        let machines = &self.caches.machines;
        let is_ours = |machine: &std::sync::Arc<Machine>| machine.has_finalizer() || !machine.is_deleting();
        let machine = machines.get(name).filter(is_ours);
        if self.reserved.lock().contains(name) {
            // The write failed, and may have happened all the same.
            machines.refresh(name).await?;
            self.reserved.lock().remove(name);
            self.wake_unpreserved();
            return Ok(Next::Now);
        }
        let requests = Requests::of(self.caches, name);
        if requests.not_made_by(machine.as_deref()).next().is_some() {
            // Only a fresh read shows that their requester has vanished. It fails for a Machine that is unreadable.
            let fresh = machines.refresh(name).await?.filter(is_ours);
            requests.release(requests.not_made_by(fresh.as_deref())).await?;
            return Ok(Next::Now);
        }
        match machine {
            None => Ok(Next::Done),
            Some(machine) if machine.is_deleting() => deletion::pass(self.caches, &self.waker, &machine, memory).await,
            Some(machine) if !machine.has_finalizer() => machines.add_finalizer(&machine).await.map(|()| Next::Now),
            Some(machine) => self.keep_up(&machine, &requests).await,
        }
    }
}

impl Machines<'_> {
    async fn keep_up(&self, machine: &Machine, requests: &Requests<'_>) -> Result<Next> {
        let (Caches { machines, drains, .. }, now) = (self.caches, api::now());
        if let Some(message) = hooks::misspelling(machine) {
            self.caches.events.on(machine, &Event::warning(EventReason::UnknownAnnotation, &message).once_per(message));
        }
        let link = link::find(self.caches, machine);
        let (mut status, next) = health::assess(machine, &link, now);
        let wish = preservation::decide(machine, &link, &mut status, self.has_room_to_preserve(), now);
        status.conditions.observe(machine.metadata.generation);
        if machine.status.as_ref() != Some(&status) {
            if status.conditions.is_true(ConditionType::Preserved) {
                self.reserved.lock().insert(machine.name().to_owned());
            }
            self.caches.write_status(machines, machine, &status).await?;
            self.reserved.lock().remove(machine.name());
        }

        let request =
            link.node().filter(|_| wish != Wish::Release).map(|node| (node, requests::preservation(machine, node)));
        let is_wanted =
            |drain: &api::NodeDrain| request.as_ref().is_some_and(|(_, request)| request.is_served_by(drain));
        requests.release(requests.preserving().filter(|drain| !is_wanted(drain))).await?;
        match (wish, &request) {
            (Wish::Drain(until), Some((_, request))) => return request.enforce(drains).await.map(|()| Next::At(until)),
            (Wish::Suspend, Some((node, request))) => {
                if let Some(drain) = request.find(drains) {
                    request::suspend(drains, &drain, node).await?;
                }
            }
            _ => {}
        }
        Ok(next.map_or(Next::Done, Next::At))
    }

    fn has_room_to_preserve(&self) -> bool {
        let preserved = self.caches.machines.find(index::preservation(Reason::Preserved));
        let reserved = self.reserved.lock();
        preserved.iter().filter(|machine| !reserved.contains(machine.name())).count() + reserved.len()
            < self.max_preserved
    }

    fn wake_unpreserved(&self) {
        let waiting = self.caches.machines.find(index::preservation(Reason::TooManyPreserved));
        waiting.iter().for_each(|machine| self.waker.wake(machine.name()));
    }
}
