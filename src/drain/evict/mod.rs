//! Getting the pods off one node.
//!
//! The node's pods come from a watch of their own. [`sweep`] decides which to evict from those and the [`attempts`]
//! so far, [`rooms`] shares each budget among nodes, and [`flights`] sends the requests without making a pass wait.
//! [`replacements`] follows the pods that can come back.

mod attempts;
mod flights;
mod replacements;
mod rooms;
mod study;
mod surges;
mod sweep;

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use self::{
    attempts::{Attempts, Trigger},
    flights::{Airspace, Flights},
    replacements::Replacements,
    surges::{Cases, Surger},
};
pub use self::{
    rooms::Rooms,
    study::{Finding, study_surge},
    sweep::Progress,
};
use super::orders::Orders;
use crate::{
    api::{DefaultAction, NodeDrain, Time, Uid},
    cluster::{
        Caches, Query, Result, SharedWatches, Waker, Watch,
        objects::{Node, Pod},
    },
    pods::{
        Action, Patience, Source, Subject,
        surge::{Chore, Origin},
    },
    policy::Policies,
};

/// What the evictions of all nodes share.
pub struct Evictor<'a> {
    caches: &'a Caches,
    rooms: &'a Rooms,
    waker: Waker,
    airspace: Arc<Airspace>,
    pods_elsewhere: SharedWatches<Pod>,
    surger: Surger,
}

/// The work on one held Node.
pub struct Site {
    pub node: Uid,
    pub pods: Watch<Pod>,
    attempts: Attempts,
    flights: Flights,
    /// Pods whose DaemonSet and namespace have been read.
    looked_up: HashSet<Uid>,
    /// For each budget that has refused a pod, its pods.
    budget_pods: HashMap<Query, Watch<Pod>>,
    replacements: Replacements,
    /// The pods among which those replacements will be.
    siblings: HashMap<Query, Watch<Pod>>,
    surges: Cases,
    chores: Vec<(Subject, Chore)>,
}

impl Site {
    /// Whether the node can be released: no eviction may still land, and no pod is left surged.
    pub fn is_settled(&self) -> bool {
        self.flights.is_empty() && self.has_no_surge()
    }

    pub fn has_no_surge(&self) -> bool {
        let is_surged = |pod: &Arc<Pod>| Origin::of(pod).is_some() && !pod.meta.is_deleting();
        self.pods.is_loaded() && !self.pods.all().iter().any(is_surged)
    }

    pub fn take_answers(&mut self) {
        self.flights.land(&mut self.attempts);
    }

    /// Takes back the evictions that have not been sent yet.
    pub fn halt(&mut self) {
        self.take_answers();
        self.flights.withdraw(|_, _| true, &mut self.attempts);
    }
}

impl<'a> Evictor<'a> {
    pub fn new(caches: &'a Caches, rooms: &'a Rooms, waker: Waker) -> Self {
        let airspace = Arc::new(Airspace::new(&caches.cluster, &caches.retries));
        let surger = Surger::new(&caches.cluster, waker.clone());
        Self { caches, rooms, waker, airspace, surger, pods_elsewhere: SharedWatches::new(&caches.cluster) }
    }

    pub fn open(&self, node: &Node) -> Site {
        Site {
            node: node.meta.uid.clone(),
            pods: Watch::start(&self.caches.cluster, Query::pods_on(node.name()), self.waker.callback(node.name())),
            attempts: Attempts::default(),
            flights: Flights::new(self.airspace.clone(), self.waker.clone(), node.name()),
            looked_up: HashSet::new(),
            budget_pods: HashMap::new(),
            replacements: Replacements::default(),
            siblings: HashMap::new(),
            surges: Cases::default(),
            chores: Vec::new(),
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

    /// Starts the evictions that are due, and says how things stand. `holders` have what was reported so far.
    pub fn advance(
        &self,
        site: &mut Site,
        node: &Node,
        orders: Option<&Orders>,
        holders: &[Arc<NodeDrain>],
        now: Time,
    ) -> Progress {
        site.take_answers();
        let pods = site.pods.all();
        site.attempts.observe(&pods, now);
        let default_action = orders.map_or(DefaultAction::Evict, |orders| orders.default_action);
        let policies = Policies::new(self.caches);
        let mut subjects: Vec<_> = pods
            .into_iter()
            .map(|pod| Subject::new(pod, node, self.caches, &policies).with_default(default_action))
            .collect();
        let reported: Vec<_> = holders.iter().flat_map(|drain| drain.blockers()).collect();
        let mut surging = HashSet::new();
        let is_surging =
            |subject: &Subject| subject.is_surged() || (orders.is_some() && subject.fate.action == Action::Surge);
        for subject in subjects.iter_mut().filter(|subject| is_surging(subject) && !subject.pod.meta.is_deleting()) {
            subject.surge = site.surges.situation(&subject.pod, &reported, &self.caches.namespace, now);
            surging.insert(subject.pod.meta.uid.clone());
        }
        site.surges.keep_only(|pod| surging.contains(pod));
        self.follow_budgets(site, node, &mut subjects, orders.is_some());

        self.follow_replacements(site, node, &subjects, orders, holders, now);

        let sweep = sweep::sweep(&subjects, orders, &site.attempts, now);
        site.flights
            .withdraw(|pod, removal| !sweep.wanted.contains(pod) || removal != sweep.terms.removal, &mut site.attempts);
        let seniority = orders.map(|orders| orders.seniority.clone()).unwrap_or_default();
        let given_room = self.rooms.line_up(node.name(), &seniority, &sweep.refused);
        for (subject, trigger) in
            sweep.due.iter().copied().chain(given_room.into_iter().map(|subject| (subject, Trigger::Room)))
        {
            let sent = site.attempts.send(subject, sweep.terms, trigger, now);
            site.flights.launch(subject, sent);
        }
        site.chores = sweep.chores.iter().map(|(subject, chore)| ((*subject).clone(), *chore)).collect();
        let awaited = if orders.is_some() { site.replacements.awaited() } else { Vec::new() };
        let progress = sweep.progress(&mut site.attempts, awaited, &reported, now);
        Progress { may_return: site.replacements.that_may_return(), ..progress }
    }

    fn follow_replacements(
        &self,
        site: &mut Site,
        node: &Node,
        subjects: &[Subject],
        orders: Option<&Orders>,
        holders: &[Arc<NodeDrain>],
        now: Time,
    ) {
        let must_go = |subject: &&Subject| {
            orders.is_some_and(|orders| subject.must_go(orders.cutoff)) && subject.fate.source != Source::Maintenance
        };
        let going: Vec<_> = subjects.iter().filter(must_go).map(|subject| subject.pod.clone()).collect();
        site.replacements.inherit(holders.iter().flat_map(|drain| drain.pods_that_may_return()), &going, now);
        // Nothing starts on an unreachable node, and its drain promises nothing about what still runs there.
        if orders.is_some_and(|orders| orders.patience == Patience::OneSecond) {
            site.replacements.clear();
            site.siblings.clear();
            return;
        }
        let mut unused = std::mem::take(&mut site.siblings);
        let list = |query: &Query| {
            let join = || self.pods_elsewhere.join(query.clone(), self.waker.callback(node.name()));
            let watch = site.siblings.entry(query.clone()).or_insert_with(|| unused.remove(query).unwrap_or_else(join));
            watch.is_loaded().then(|| watch.all())
        };
        let on_node: Vec<_> = subjects.iter().map(|subject| subject.pod.clone()).collect();
        site.replacements.observe(&on_node, &going, |pod| site.attempts.has_returned(pod), list, now);
    }

    /// Does the reads and patches that the last [`Evictor::advance`] called for. Returns whether there were any.
    pub async fn do_chores(&self, site: &mut Site, node: &Node) -> bool {
        let chores = std::mem::take(&mut site.chores);
        for (subject, chore) in &chores {
            self.surger.carry_out(&mut site.surges, node.name(), &subject.pod, &subject.budgets, *chore).await;
        }
        !chores.is_empty()
    }

    fn follow_budgets(&self, site: &mut Site, node: &Node, subjects: &mut [Subject], evicting: bool) {
        let mut kept = HashMap::new();
        for subject in subjects.iter_mut().filter(|subject| evicting && site.attempts.is_held_by_budget(&subject.pod)) {
            let Some(query) = subject.budget_query() else { continue };
            let watch = kept.entry(query.clone()).or_insert_with(|| {
                site.budget_pods
                    .remove(&query)
                    .unwrap_or_else(|| self.pods_elsewhere.join(query, self.waker.callback(node.name())))
            });
            subject.budget_pods = watch.all();
        }
        site.budget_pods = kept;
    }
}
