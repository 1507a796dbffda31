//! Machines: linking each to its Node, noticing failure, and taking a deleted one through its stages.
//!
//! Nothing here touches a pod or a cordon. That is asked of the engine, through a NodeDrain.

mod deletion;
mod health;
pub mod hooks;
mod link;
mod requests;

use self::requests::Requests;
use crate::{
    api::{self, Machine, names},
    cluster::{
        Caches, Controller, Custom, Next, Queue, Result, Waker,
        objects::{Node, index},
    },
};

struct Machines<'a> {
    caches: &'a Caches,
    waker: Waker,
}

/// Runs for as long as it is polled.
pub async fn run(caches: &Caches) {
    let queue = Queue::default();
    let controller = Machines { caches, waker: queue.waker() };
    let wake = |name: &str| controller.waker.wake(name);
    let wake_naming = |node: Option<&str>, provider: Option<&str>| {
        let keys = node.map(index::node).into_iter().chain(provider.map(index::provider));
        keys.flat_map(|key| caches.machines.find(key)).for_each(|machine| wake(machine.name()));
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
    const CONCURRENCY: usize = 24;
    type Memory = deletion::Memory;

    async fn pass(&self, name: &str, memory: &mut deletion::Memory) -> Result<Next> {
        let machines = &self.caches.machines;
        let is_ours = |machine: &std::sync::Arc<Machine>| machine.has_finalizer() || !machine.is_deleting();
        let machine = machines.get(name).filter(is_ours);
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
            Some(machine) => self.keep_up(&machine).await,
        }
    }
}

impl Machines<'_> {
    async fn keep_up(&self, machine: &Machine) -> Result<Next> {
        let (status, next) = health::assess(machine, &link::find(self.caches, machine), api::now());
        if machine.status.as_ref() != Some(&status) {
            self.caches.machines.set_status(machine, &status).await?;
        }
        Ok(next.map_or(Next::Done, Next::At))
    }
}
