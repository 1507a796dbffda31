//! The drain engine. It serves every NodeDrain, whoever made it.
//!
//! Four queues run here. [`admission`] makes one serial decision on whose turn it is. [`engine`], keyed by node,
//! cordons, evicts, reports and releases. [`node_conditions`] copies the outcome to the Node, off the engine's path,
//! and [`policy_status`] keeps the counts of each DrainPolicy.

mod admission;
mod completion;
mod contests;
mod engine;
mod evict;
mod marking;
mod marks;
mod node_conditions;
mod orders;
mod policy_status;
mod reporter;
mod roster;
mod status;
mod unattended;

use self::{
    admission::Admission, engine::Engine, evict::Rooms, node_conditions::NodeConditions, policy_status::PolicyStatus,
};
pub use self::{
    admission::foresee_admission,
    evict::{Finding, study_surge},
    marks::how_to_lift,
    status::remark_on_the_cordon,
    unattended::release_unattended,
};
use crate::cluster::{Caches, Custom, Queue, objects::Node};

/// Runs for as long as it is polled.
pub async fn run(caches: &Caches) {
    let (engine_queue, admission_queue, conditions_queue) = (Queue::default(), Queue::default(), Queue::default());
    let (nodes, conditions) = (engine_queue.waker(), conditions_queue.waker());
    let admission = Admission::new(caches, admission_queue.waker(), nodes.clone());
    let rooms = Rooms::new(nodes.clone());
    let engine = Engine::new(caches, &admission, &rooms, nodes.clone());

    let wake = |node: &str| {
        nodes.wake(node);
        conditions.wake(node);
    };
    let (policy_queue, policy_status) = (Queue::default(), PolicyStatus(caches));
    let policies = policy_queue.waker();
    let recount = || {
        caches.policies.all().iter().for_each(|policy| policies.wake(policy.name()));
        caches.policies.undecodable().iter().for_each(|policy| policies.wake(&policy.name));
    };
    let wake_all = || {
        recount();
        caches.drains.all().iter().for_each(|drain| wake(&drain.spec.node_name));
        caches.nodes.all().iter().filter(|node| marks::has_any(node)).for_each(|node| wake(node.name()));
        admission.wake();
    };
    let is_of_interest = |node: &Node| marks::has_any(node) || !caches.drains_of(node.name()).is_empty();
    let node_conditions = NodeConditions(caches);
    tokio::join!(
        caches.drains.route(wake_all, |old, new| {
            old.iter().chain(&new).for_each(|drain| wake(&drain.spec.node_name));
            admission.drain_changed(old, new);
            recount();
        }),
        caches.nodes.route(wake_all, |old, new| {
            old.iter().chain(&new).filter(|node| is_of_interest(node)).for_each(|node| wake(node.name()));
            admission.node_changed(old, new);
            recount();
        }),
        caches.budgets.route(wake_all, |old, new| {
            new.or(old).inspect(|budget| rooms.budget_changed(&budget.meta.namespace));
        }),
        caches.daemon_sets.route(wake_all, |old, new| {
            if old.map(|old| &old.meta.uid) != new.map(|new| &new.meta.uid) {
                wake_all();
            }
        }),
        caches.policies.route(wake_all, |old, new| {
            old.or(new).inspect(|policy| policies.wake(policy.name()));
            if old.map(|old| &old.spec) != new.map(|new| &new.spec) {
                wake_all();
            }
        }),
        caches.namespaces.route(wake_all, |old, new| {
            if old.zip(new).is_some_and(|(old, new)| old.meta.labels != new.meta.labels) {
                wake_all();
            }
        }),
        caches.lock.route(wake_all, |old, _| {
            old.and_then(|lease| lease.holder()).inspect(|node| nodes.wake(node));
            admission.wake();
        }),
        admission_queue.run(&admission, caches),
        engine_queue.run(&engine, caches),
        conditions_queue.run(&node_conditions, caches),
        policy_queue.run(&policy_status, caches),
    );
}
