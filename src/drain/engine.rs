//! One pass over a node: tie its NodeDrains to it, cordon, evict, report, release.

use std::{collections::HashMap, sync::Arc};

use super::{
    admission::Admission,
    completion,
    contests::Contests,
    evict::{Evictor, Progress, Rooms, Site},
    marking::{self, Marked},
    orders::{Orders, orders},
    reporter::Reporter,
    roster::{self, Roster},
    status::{Completion, Held, Report},
};
use crate::{
    api::{self, NodeDrain, Reason, Time, Uid},
    cluster::{Cached, Caches, Controller, Custom, Error, Next, Query, Result, Waker, objects::Node},
    pods::Cutoff,
    policy::{Policies, Wait},
};

/// Other control-plane Nodes do not wake this one, so a drain that waits for them looks again this often.
const PEER_CHECK: chrono::TimeDelta = chrono::TimeDelta::seconds(2);

pub struct Engine<'a> {
    caches: &'a Caches,
    admission: &'a Admission<'a>,
    evictor: Evictor<'a>,
}

#[derive(Default)]
pub struct Memory {
    site: Option<Site>,
    reporter: Reporter,
    contests: Contests,
    /// For each deleted drain that has had its fresh reads, whether its cordon stays.
    keeps_cordon: HashMap<Uid, bool>,
}

/// How far a node's evictions are.
struct Outlook {
    progress: Progress,
    completion: Completion,
}

/// What a pass has found, for the drains' status.
struct Standing<'a> {
    orders: Option<&'a Orders>,
    /// Until when, and for how long, a policy delays the first eviction.
    delay: Option<(Time, api::Duration)>,
    outlook: &'a Result<Option<Outlook>, Error>,
    now: Time,
}

impl Controller for Engine<'_> {
    const NAME: &'static str = "drain";
    const CONCURRENCY: usize = 16;
    type Memory = Memory;

    async fn pass(&self, name: &str, memory: &mut Memory) -> Result<Next> {
        let drains = self.caches.drains_of(name);
        let node = self.caches.nodes.get(name);
        memory.reporter.keep_only(&drains);
        memory.keeps_cordon.retain(|uid, _| drains.iter().any(|drain| drain.identity().uid == uid.as_str()));
        memory.site.take_if(|site| node.as_ref().is_none_or(|node| node.meta.uid != site.node));
        let mut roster = Roster::new(drains, node.as_deref(), |drain| self.admission.verdict(drain));
        roster.has_unreadable = self.caches.has_unreadable_drain(name);
        roster.eviction_delay = node.as_ref().and_then(|node| Policies::new(self.caches).eviction_delay(node));

        // What a deleted drain had queued must not be sent while this pass waits for the server.
        if let (Some(site), Some(node)) = (&mut memory.site, &node)
            && roster.leaving_from(node).any(|drain| !memory.keeps_cordon.contains_key(&drain.id()))
        {
            site.halt();
        }
        if self.prepare(name, node.as_deref(), &roster, memory).await? {
            return Ok(Next::Now);
        }
        let next = match &node {
            Some(node) => self.serve(node, &roster, memory).await?,
            None => Next::Done,
        };
        if memory.site.is_none() {
            self.evictor.leave(name);
        }
        // A pod that was surged on an earlier Node of this name is still bound to the name.
        let may_go = |drain: &&Arc<NodeDrain>| {
            node.as_ref().is_none_or(|node| {
                drain.node_uid() != Some(&node.meta.uid)
                    && (!drain.has_started() || memory.site.as_ref().is_none_or(Site::has_no_surge))
            })
        };
        self.let_go(name, roster.leaving.iter().filter(may_go)).await?;
        Ok(next)
    }
}

impl<'a> Engine<'a> {
    pub fn new(caches: &'a Caches, admission: &'a Admission<'a>, rooms: &'a Rooms, waker: Waker) -> Self {
        Self { caches, admission, evictor: Evictor::new(caches, rooms, waker) }
    }

    /// What has to be stored or read before anything is done to the Node. Returns whether the roster is now outdated.
    async fn prepare(&self, name: &str, node: Option<&Node>, roster: &Roster, memory: &mut Memory) -> Result<bool> {
        let caches = self.caches;
        for drain in &roster.without_finalizer {
            self.add_finalizer(drain, node, &mut memory.reporter).await?;
        }
        let is_reported = |drain: &NodeDrain| {
            drain.is_finished()
                || (drain.node_uid().is_none()
                    && drain.drained().and_then(api::Condition::known_reason) == Some(Reason::NodeNotFound))
        };
        if !roster.strays.iter().all(|drain| is_reported(drain)) {
            let fresh = caches.nodes.refresh(name).await?;
            if fresh.as_ref().map(|node| &node.meta.uid) != node.map(|node| &node.meta.uid) {
                return Ok(true);
            }
        }
        for drain in &roster.strays {
            memory.reporter.report(caches, drain, None, &Report::NoNode, api::now()).await?;
        }
        let Some(node) = node else { return Ok(!roster.without_finalizer.is_empty()) };
        for drain in &roster.untied {
            memory.reporter.report(caches, drain, Some(node), &Report::Tied(&node.meta.uid), api::now()).await?;
        }

        let unrecorded: Vec<_> = roster.holders.iter().filter(|drain| !drain.is_admitted()).collect();
        for drain in &unrecorded {
            // Opened now, so that the pods are listed meanwhile.
            memory.site.get_or_insert_with(|| self.evictor.open(node));
            memory.reporter.report(caches, drain, Some(node), &Report::Admitted, api::now()).await?;
        }

        let is_unread = |drain: &&Arc<NodeDrain>| !memory.keeps_cordon.contains_key(&drain.id());
        let unread: Vec<_> = roster.leaving_from(node).filter(is_unread).collect();
        if !unread.is_empty() {
            // A cordon or a surge whose answer was lost may not be in the caches yet.
            if let Some(site) = &memory.site {
                site.pods.relist().await?;
            }
            let (_, crd) =
                futures::future::try_join(caches.nodes.refresh(name), caches.cluster.crd(&Query::DRAINS)).await?;
            memory.keeps_cordon.extend(unread.iter().map(|drain| (drain.id(), roster::keeps_cordon(drain, &crd))));
        }
        Ok(!(roster.without_finalizer.is_empty()
            && roster.untied.is_empty()
            && unrecorded.is_empty()
            && unread.is_empty()))
    }

    async fn add_finalizer(&self, drain: &NodeDrain, node: Option<&Node>, reporter: &mut Reporter) -> Result<()> {
        let caches = self.caches;
        let added = caches.drains.add_finalizer(drain).await;
        if let Err(error) = &added
            && !error.is_stale()
            && let Some(drain) =
                caches.drains.get(drain.name()).filter(|drain| !drain.is_admitted() && !drain.is_finished())
        {
            let message = format!("cannot add the NodeDrain's finalizer: {error}; decant keeps retrying");
            let wait = Wait { reason: Reason::DrainError, message };
            reporter.report(caches, &drain, node, &Report::Waiting(&wait), api::now()).await?;
        }
        added
    }

    async fn serve(&self, node: &Node, roster: &Roster, memory: &mut Memory) -> Result<Next> {
        let is_leaving = roster.leaving_from(node).next().is_some();
        if !roster.holders.is_empty() || node.is_held() || roster.has_started_on_another(node) {
            memory.site.get_or_insert_with(|| self.evictor.open(node));
        } else if !roster.undecided && !roster.has_lapsed && !is_leaving {
            memory.site = None;
        }

        memory.site.iter_mut().for_each(Site::take_answers);
        let mut wanted = roster.wanted_meanwhile(node);
        if roster.holders.is_empty() && node.is_held() && !memory.site.as_ref().is_none_or(Site::is_settled) {
            // Even where the drain has vanished, the hold is all that would lead back to a surged pod.
            wanted.handed_over.clear();
            wanted.keep_all(node);
        }
        let marked = marking::mark_with_backoff(self.caches, node, wanted, &roster.holders, &mut memory.contests).await;
        let now = api::now();
        let policies = Policies::new(self.caches);
        let delay = policies.first_eviction(node).filter(|(at, _)| now < *at);
        let mut started = roster.holders.clone();
        started.retain(|drain| delay.is_none() || drain.has_started());
        let orders = orders(node, &started, now);
        // A view that is out of date may lack a rule that spares a pod, a cancellation, or the node's recovery.
        let doubt =
            policies.doubt(node).or(self.caches.drains.check_current().and(self.caches.nodes.check_current()).err());
        let contest = memory.contests.about_the_cordon(node, now).map(|cause| Error::Contested(cause.to_owned()));
        let outlook = match (marked, contest.or(doubt.filter(|_| orders.is_some())), &mut memory.site) {
            (Ok(Marked::Written | Marked::Refused), ..) => return Ok(Next::Now),
            (Err(error), ..) | (_, Some(error), _) => Err(error),
            (_, None, Some(site)) => self.evict(node, roster, orders.as_ref(), site, &mut memory.contests).await,
            (_, None, None) => Ok(None),
        };
        if let Err(error) = &outlook {
            if error.is_stale() {
                return Err(error.clone());
            }
            memory.site.iter_mut().for_each(Site::halt);
        }
        let reported = self
            .report(node, roster, &Standing { orders: orders.as_ref(), delay, outlook: &outlook, now }, memory)
            .await;
        if is_leaving && !roster.undecided && (orders.is_some() || memory.site.as_ref().is_none_or(Site::is_settled)) {
            return self.release(node, roster, memory).await;
        }
        let progress_at = match outlook {
            // It has a backoff of its own.
            Err(Error::Contested(_)) => None,
            other => other?.and_then(|outlook| outlook.progress.next),
        };
        let next = [progress_at, reported?, memory.contests.next(now)].into_iter().flatten().min();
        Ok(if memory.site.is_some() || is_leaving || !memory.contests.is_empty() { next.into() } else { Next::Done })
    }

    /// `None` while there is nothing to report yet. Whatever is awaited wakes the node.
    async fn evict(
        &self,
        node: &Node,
        roster: &Roster,
        orders: Option<&Orders>,
        site: &mut Site,
        contests: &mut Contests,
    ) -> Result<Option<Outlook>> {
        site.pods.check_current()?;
        if !site.pods.is_loaded() {
            return Ok(None);
        }
        if orders.is_some() {
            self.evictor.look_up(site).await?;
        }
        let now = api::now();
        let mut progress = self.evictor.advance(site, node, orders, &roster.holders, now);
        if self.evictor.do_chores(site, node).await {
            return Ok(None);
        }
        if !progress.remaining.is_empty() || orders.is_none_or(|orders| orders.cutoff.is_some()) {
            return Ok(Some(Outlook { progress, completion: Completion::NotYet }));
        }
        let settles_at = completion::settles_at(node, roster).unwrap_or(now + PEER_CHECK);
        if now < settles_at {
            progress.next = Some(settles_at);
            return Ok(Some(Outlook { progress, completion: Completion::NotYet }));
        }
        if let Some(wait) = completion::control_plane_objection(self.caches, node, roster).await? {
            progress.next = Some(now + PEER_CHECK);
            return Ok(Some(Outlook { progress, completion: Completion::Withheld(wait) }));
        }

        site.pods.relist().await?;
        self.evictor.look_up(site).await?;
        progress = self.evictor.advance(site, node, orders, &roster.holders, api::now());
        // A changed Node wakes this key, and the next pass starts from it.
        let is_confirmed = progress.remaining.is_empty()
            && completion::leave_load_balancers(self.caches, node, roster, contests).await?;
        Ok(Some(Outlook {
            progress,
            completion: if is_confirmed { Completion::Confirmed } else { Completion::NotYet },
        }))
    }

    async fn report(
        &self,
        node: &Node,
        roster: &Roster,
        standing: &Standing<'_>,
        memory: &mut Memory,
    ) -> Result<Option<Time>> {
        let Standing { orders, delay, outlook, now } = *standing;
        let (reporter, contest) = (&mut memory.reporter, memory.contests.about_other_marks(node, now));
        for (drain, wait) in &roster.waiting {
            let message =
                contest.map_or(wait.message.clone(), |contest| format!("{}; meanwhile {contest}", wait.message));
            reporter.report(self.caches, drain, Some(node), &Report::Waiting(&Wait { message, ..*wait }), now).await?;
        }
        let Some(outlook) = outlook.as_ref().map(Option::as_ref).transpose() else { return Ok(None) };
        let progress = outlook.map(|outlook| &outlook.progress);
        let mut next = Vec::from_iter(delay.map(|(until, _)| until));
        for drain in &roster.holders {
            let cutoff = Cutoff::of(drain, node);
            let held = Held {
                cordoned: node.has_cordon(drain.spec.cordon)
                    && node.is_held()
                    && !matches!(progress, Err(Error::Contested(_))),
                contest,
                progress,
                delay: delay.filter(|_| !drain.has_started()).map(|(_, delay)| delay),
                counted: reporter
                    .count(drain, progress.map(|progress| progress.remaining_for(cutoff)).unwrap_or_default()),
                cutoff,
                wants_force: orders.is_some_and(|orders| orders.wants_force),
                completion: outlook.map_or(&Completion::NotYet, |outlook| &outlook.completion),
            };
            next.extend(reporter.report(self.caches, drain, Some(node), &Report::Held(held), now).await?);
        }
        if let (Ok(progress), None) = (progress, orders) {
            for drain in roster.leaving_from(node).filter(|_| !progress.blockers.is_empty()) {
                next.extend(reporter.report(self.caches, drain, Some(node), &Report::Releasing(progress), now).await?);
            }
        }
        Ok(next.into_iter().min())
    }

    /// Restores the Node, then lets the deleted drains go.
    async fn release(&self, node: &Node, roster: &Roster, memory: &mut Memory) -> Result<Next> {
        let leaving: Vec<_> = roster.leaving_from(node).cloned().collect();
        let mut wanted = roster.wanted_after(node, |drain| memory.keeps_cordon.get(&drain.id()) == Some(&true));
        memory.contests.withhold(node, &mut wanted, api::now());
        let released = marking::mark(self.caches, node, &wanted, &leaving).await?
            || self.let_go(node.name(), leaving.iter()).await?;
        Ok(if released { Next::Now } else { Next::OnChange })
    }

    /// For deleted drains that have nothing left on a Node: frees the lock, then removes their finalizers.
    async fn let_go(&self, node: &str, drains: impl Iterator<Item = &Arc<NodeDrain>> + Clone) -> Result<bool> {
        drains.clone().for_each(|drain| self.admission.give_back(drain));
        if self.admission.has_yet_to_unlock(node) {
            return Ok(false);
        }
        for drain in drains {
            self.caches.drains.remove_finalizer(drain).await?;
        }
        Ok(true)
    }
}
