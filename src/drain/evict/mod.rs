//! Getting the pods off one node.
//!
//! The node's pods come from a watch of their own. [`sweep`] decides which to evict from those and the [`attempts`]
//! so far, [`rooms`] shares each budget among nodes, and [`flights`] sends the requests without making a pass wait.

mod attempts;
mod flights;
mod rooms;
mod sweep;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use self::{
    attempts::{Attempts, Trigger},
    flights::{Airspace, Flights},
};
pub use self::{rooms::Rooms, sweep::Progress};
use super::orders::Orders;
use crate::{
    api::{Blocker, Time, Uid},
    cluster::{
        Caches, Query, Result, SharedWatches, Waker, Watch,
        objects::{Node, Pod},
    },
    pods::Subject,
};

/// What the evictions of all nodes share.
pub struct Evictor<'a> {
    caches: &'a Caches,
    rooms: &'a Rooms,
    waker: Waker,
    airspace: Arc<Airspace>,
    pods_elsewhere: SharedWatches<Pod>,
}

/// The work on one held Node.
pub struct Site {
    pub node: Uid,
    pub pods: Watch<Pod>,
    attempts: Attempts,
    flights: Flights,
    /// Pods whose DaemonSet and namespace have been read.
    looked_up: HashSet<Uid>,
    /// For each budget that has refused a pod, its Pending pods.
    pending: HashMap<Query, Watch<Pod>>,
}

impl Site {
    /// Whether an eviction may still land.
    pub fn is_busy(&self) -> bool {
        !self.flights.is_empty()
    }

    /// Takes back the evictions that have not been sent yet.
    pub fn halt(&mut self) {
        self.flights.land(&mut self.attempts);
        self.flights.withdraw(|_| true, &mut self.attempts);
    }
}

impl<'a> Evictor<'a> {
    pub fn new(caches: &'a Caches, rooms: &'a Rooms, waker: Waker) -> Self {
        let airspace = Arc::new(Airspace::new(&caches.cluster, &caches.retries));
        Self { caches, rooms, waker, airspace, pods_elsewhere: SharedWatches::new(&caches.cluster) }
    }

    pub fn open(&self, node: &Node) -> Site {
        Site {
            node: node.meta.uid.clone(),
            pods: Watch::start(&self.caches.cluster, Query::pods_on(node.name()), self.waker.callback(node.name())),
            attempts: Attempts::default(),
            flights: Flights::new(self.airspace.clone(), self.waker.clone(), node.name()),
            looked_up: HashSet::new(),
            pending: HashMap::new(),
        }
    }

    /// Gives up the node's place in line for every budget.
    pub fn leave(&self, node: &str) {
        self.rooms.leave(node);
    }

    /// Reads what the caches may lack about new pods, so that none is evicted for want of its DaemonSet.
    pub async fn look_up(&self, site: &mut Site) -> Result<()> {
        // Pods may arrive during a read, so this goes on until a look finds none that is new.
        loop {
            let mut new = site.pods.all();
            new.retain(|pod| !site.looked_up.contains(&pod.meta.uid));
            if new.is_empty() {
                return Ok(());
            }
            for pod in new {
                self.caches.look_up_context(&pod).await?;
                site.looked_up.insert(pod.meta.uid.clone());
            }
        }
    }

    /// Starts the evictions that are due, and says how things stand. `reported` are the blockers in the drains' status.
    pub fn advance(
        &self,
        site: &mut Site,
        node: &Node,
        orders: Option<&Orders>,
        reported: &[&Blocker],
        now: Time,
    ) -> Progress {
        site.flights.land(&mut site.attempts);
        let pods = site.pods.all();
        site.attempts.observe(&pods, now);
        let mut subjects: Vec<_> = pods.into_iter().map(|pod| Subject::new(pod, node, self.caches)).collect();
        self.find_unschedulable(site, node, &mut subjects, orders.is_some());

        let sweep = sweep::sweep(&subjects, orders, &site.attempts, now);
        site.flights.withdraw(|pod| !sweep.wanted.contains(pod), &mut site.attempts);
        let seniority = orders.map(|orders| orders.seniority.clone()).unwrap_or_default();
        let given_room = self.rooms.line_up(node.name(), &seniority, &sweep.refused);
        for (subject, trigger) in
            sweep.due.iter().copied().chain(given_room.into_iter().map(|subject| (subject, Trigger::Room)))
        {
            let sent = site.attempts.send(subject, sweep.terms, trigger);
            site.flights.launch(subject, sent);
        }
        sweep.progress(&mut site.attempts, reported, now)
    }

    fn find_unschedulable(&self, site: &mut Site, node: &Node, subjects: &mut [Subject], evicting: bool) {
        let mut kept = HashMap::new();
        for subject in subjects.iter_mut().filter(|subject| evicting && site.attempts.is_held_by_budget(&subject.pod)) {
            let Some(selector) = subject.budget().and_then(|budget| budget.spec.selector.as_ref()) else { continue };
            let query = Query::pending_pods(&subject.pod.meta.namespace, selector);
            let watch = kept.entry(query.clone()).or_insert_with(|| {
                site.pending
                    .remove(&query)
                    .unwrap_or_else(|| self.pods_elsewhere.join(query, self.waker.callback(node.name())))
            });
            subject.unschedulable = watch.all().into_iter().find(|pod| pod.unschedulable().is_some());
        }
        site.pending = kept;
    }
}
