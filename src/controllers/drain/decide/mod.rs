//! Decides what the drain controller does next for one node and its NodeDrains. This module does no I/O.
//!
//! Every decision goes through the following stages from the top, so that it notices when the work of an earlier stage
//! has been undone, for example when someone has lifted the cordon:
//!
//! - Store the finalizer, the Node's UID and the time of admission in each drain.
//! - Put the marks on the Node. A mark is a cordon, taint, label, annotation or condition that decant adds, and lists
//!   in the Node's annotation `decant.dev/added` in order to remove it later.
//! - Evict the pods.
//! - Confirm with reads from the API server that the node is empty.
//! - Report in the status of each drain.
//! - Release the deleted drains, which means removing their marks and then their finalizers.
//!
//! When a decision depends on the outcome of a read or a write, it stops and returns that request as a [`Need`]. The
//! reconcile makes the request, notes the outcome in [`Facts`], and decides again.
//!
//! A surged pod is one that decant has detached from its ReplicaSet, so that its replacement starts before it is
//! evicted. A drain must not be released while it would leave a pod in that state.
//!
//! A drain is "admitted" once decant has allowed it to start. A node is out of service while it has the annotation
//! `decant.dev/held-since`, whether or not decant's cordon is in place. A drain's requester is whatever created the
//! NodeDrain. A blocker is an entry in a NodeDrain's status for a pod that keeps the drain from finishing.

mod inputs;
mod outputs;
#[cfg(test)]
mod tests;

use std::{
    ops::ControlFlow::{self, Break, Continue},
    sync::Arc,
};

use chrono::TimeDelta;
use decant_rules::model::OnNode;

pub use self::{
    inputs::{Facts, Scope, Snapshot},
    outputs::{Decision, Need, Read, Step, Then, Write},
};
use decant_api::{Condition, Duration, NodeDrain, OnRelease, Reason, Time};
use decant_core::{Custom, Error, Result};
use decant_rules::{
    history,
    model::{Node, SCHEDULER_LAG},
    pods::LatePodRule,
    policy::Wait,
};
use decant_runtime::Next;

use super::{
    cordon::{NodeRead, mark_change},
    eviction::{PodWatch, Progress, plan},
    eviction_settings::EvictionSettings,
    status::{Completion, DrainState, StartedState, StatusUpdate},
};

/// How often a drain that waits for the other control-plane Nodes checks them again. The drain has to poll, because a
/// change to another Node does not enqueue this one.
const PEER_CHECK: TimeDelta = TimeDelta::seconds(2);

/// Decides what to do for one node, from the cached state in `seen` and the `facts` that this reconcile has gathered.
pub fn decide<'a>(seen: &Snapshot, facts: &'a Facts) -> Decision<'a> {
    let mut decider = Decider { seen, facts, steps: Vec::new(), is_watching: seen.pods.is_some() };
    let then = match decider.decide() {
        Break(then) => then,
        Continue(next) => Then::Return(next),
    };
    Decision { steps: decider.steps, then }
}

/// A decision in progress. Its methods add to `steps`, and return `Break` to end the decision early.
struct Decider<'s, 'a> {
    seen: &'s Snapshot<'s>,
    facts: &'a Facts,
    steps: Vec<Step<'a>>,
    /// Whether the node's pods will be watched once the steps so far have been carried out.
    is_watching: bool,
}

/// How far the evictions from a node have got.
enum Evictions {
    /// There is nothing to report yet, because the pods are still loading or a surge task has to run first. Either of
    /// those enqueues the node when it ends.
    Unknown,
    Failed(Error),
    Known(Progress, Completion),
}

impl Decider<'_, '_> {
    fn decide(&mut self) -> ControlFlow<Then, Result<Next>> {
        let Snapshot { node, drains, on_release, .. } = *self.seen;
        let deleted = node.into_iter().flat_map(|node| drains.deleted_from(node));
        // A deleted drain gets its entry in `on_release` from the reads that have to precede its release.
        let just_deleted: Vec<_> = deleted.filter(|drain| !on_release.contains_key(&drain.id())).cloned().collect();
        if !just_deleted.is_empty() {
            // The evictions that a deleted drain had queued must not be sent while this reconcile waits for the API
            // server.
            self.withdraw_evictions();
        }
        if self.seen.scope == Scope::Everything {
            self.record_drains()?;
        }
        if let Some(node) = node.filter(|_| !just_deleted.is_empty()) {
            if drains.admitted_drains.is_empty() {
                self.watch_pods_if_needed(node);
            }
            return self.ask(Need::Read(Read::ReadsBeforeRelease(just_deleted)));
        }
        let next = match node {
            Some(node) => self.serve(node)?,
            None => Ok(Next::Done),
        };
        self.end_drains_of_other_nodes();
        Continue(next)
    }

    /// Stores what each drain must have before the Node is changed on its behalf: the finalizer, the Node's UID and
    /// `admittedAt`.
    fn record_drains(&mut self) -> ControlFlow<Then> {
        let Snapshot { node, drains, .. } = *self.seen;
        if let Some(drain) = drains.without_finalizer.first() {
            self.report_missing_finalizer();
            return self.ask(Need::Write(Write::Finalizer(drain.clone())));
        }
        // The reason `NodeGone` cannot be taken back, and the cache may only be late to show a new Node. So the Node's
        // absence is confirmed with the API server first.
        if !self.facts.node_is_fresh && !drains.without_node.iter().all(|drain| has_reported_no_node(drain)) {
            return self.ask(Need::Read(Read::FreshNode));
        }
        let Some(node) = node else { return Continue(()) };
        for drain in &drains.without_uid {
            self.report(drain, &DrainState::NodeFound(&node.meta.uid));
        }
        let just_admitted: Vec<_> = drains.admitted_drains.iter().filter(|drain| !drain.is_admitted()).collect();
        for drain in &just_admitted {
            self.report(drain, &DrainState::Admitted);
        }
        // The Node is changed only once these status writes are stored, so the reconcile starts over after them.
        if drains.without_uid.is_empty() && just_admitted.is_empty() {
            Continue(())
        } else {
            Break(Then::Return(Ok(Next::Now)))
        }
    }

    /// Handles a Node that exists: puts the marks on it, evicts its pods, reports, and releases its deleted drains.
    fn serve(&mut self, node: &Node) -> ControlFlow<Then, Result<Next>> {
        let Snapshot { scope, drains, backoff, now, .. } = *self.seen;
        let is_releasing = drains.deleted_from(node).next().is_some();
        if scope == Scope::ReleaseOnly && !drains.admitted_drains.is_empty() {
            // A CLI command leaves the pods alone here, because the drains that are not deleted are responsible for
            // them.
            return Continue(Ok(if is_releasing { self.release(node) } else { Next::Done }));
        }
        // Without an admitted drain, the marks that the Node should have depend on whether a pod is still surged, so
        // the watch starts first. With an admitted drain, the cordon is written before the pods are listed.
        if drains.admitted_drains.is_empty() {
            self.watch_pods_if_needed(node);
        }
        let may_need_pods_soon = drains.has_undecided || drains.is_requester_done || is_releasing;
        // `take` also sets `is_watching` to false, so that the rest of the decision treats the watch as stopped.
        if !self.needs_pods(node) && !may_need_pods_soon && std::mem::take(&mut self.is_watching) {
            self.steps.push(Step::StopWatchingPods);
        }
        if scope == Scope::Everything {
            self.mark(node)?;
        }
        self.watch_pods_if_needed(node);

        // `delay` has the time of the first eviction and the length of the `evictionDelay`, until that time has come.
        let delay = self.seen.policies.first_eviction(node).filter(|(first_at, _)| now < *first_at);
        // While a DrainPolicy's `evictionDelay` runs, only the drains that have already started or that have a
        // deadline may evict.
        let mut undelayed = drains.admitted_drains.clone();
        undelayed.retain(|drain| delay.is_none() || !waits_out_a_delay(drain));
        let eviction_settings = EvictionSettings::of(node, &undelayed, now).map(|settings| {
            let delayed_until = settings.deadline.and(delay).map(|(until, _)| until);
            EvictionSettings { delayed_until, ..settings }
        });
        let evictions = self.evict(node, eviction_settings.as_ref())?;
        self.report_all(node, eviction_settings.as_ref(), delay.map(|(_, delay)| delay), &evictions);

        // If another drain continues to evict, that drain takes over the evictions in flight and the surged pods.
        let leaves_nothing_behind = eviction_settings.is_some() || self.is_idle();
        if is_releasing && !drains.has_undecided && leaves_nothing_behind {
            return Continue(Ok(self.release(node)));
        }
        let progress_at = match evictions {
            Evictions::Known(progress, _) => progress.next,
            // When something keeps lifting the cordon, `backoff` sets the time of the retry, so no error is returned.
            Evictions::Unknown | Evictions::Failed(Error::Contested(_)) => None,
            Evictions::Failed(error) => return Continue(Err(error)),
        };
        // What the drain waits for changes once the node has been unready long enough to count as dead. No watch event
        // announces that moment, so it needs a timer.
        let dead_from = node.dead_from().filter(|from| self.is_watching && *from > now);
        let next =
            [progress_at, dead_from, delay.map(|(until, _)| until), backoff.next(now)].into_iter().flatten().min();
        // `Next::Done` drops the node's state in memory, including the watch of its pods and the backoff.
        let has_state_to_keep = self.is_watching || is_releasing || !backoff.is_empty();
        Continue(Ok(if has_state_to_keep { next.into() } else { Next::Done }))
    }

    /// Asks for the write that gives the Node the marks that its drains want, unless that is done or a request has
    /// failed.
    fn mark(&mut self, node: &Node) -> ControlFlow<Then> {
        if self.facts.marks_are_applied || self.facts.failure.is_some() {
            return Continue(());
        }
        let mut wanted = self.seen.drains.wanted_marks(node);
        let has_lost_its_drains = node.is_out_of_service() && self.seen.drains.admitted_drains.is_empty();
        if has_lost_its_drains && !self.is_idle() {
            // The marks stay for now. After a restart, they are all that would lead the controller back to this node
            // and to a pod on it that is still surged. Clearing `handed_over` keeps the cordon recorded as decant's.
            wanted.handed_over.clear();
            wanted.keep_all(node);
        }
        self.ask(Need::Write(Write::Marks(wanted)))
    }

    /// Plans the evictions and surges that are due, and works out how far the drain has got. With no
    /// `eviction_settings`, no drain wants pods evicted, and this only undoes or completes the surges that are under
    /// way.
    fn evict(&mut self, node: &Node, eviction_settings: Option<&EvictionSettings>) -> ControlFlow<Then, Evictions> {
        if let Some(error) = self.why_not_evict(node, eviction_settings) {
            self.withdraw_evictions();
            return Continue(Evictions::Failed(error));
        }
        let Some(watch) = self.watch().filter(|watch| watch.is_loaded) else { return Continue(Evictions::Unknown) };
        if eviction_settings.is_some() && watch.has_unread_context {
            return self.ask(Need::Read(Read::PodContext));
        }
        let Some(pods) = &self.facts.pods else { return self.ask(Need::Read(Read::Pods(eviction_settings.cloned()))) };
        let mut plan = plan(&pods.contexts, eviction_settings, watch.attempts, self.seen.now);
        let reported: Vec<_> = self.seen.drains.admitted_drains.iter().flat_map(|drain| drain.blockers()).collect();
        let progress = plan.conclude(watch.attempts, &pods.awaited, &reported, self.seen.now);
        let mut progress = Progress { may_return: pods.may_return.clone(), ..progress };
        let surge_tasks = std::mem::take(&mut plan.surge_tasks);
        self.steps.push(Step::Evict(plan.into()));
        if !surge_tasks.is_empty() {
            self.steps.extend(surge_tasks.into_iter().map(|(context, task)| Step::Surge(context, task)));
            return Continue(Evictions::Unknown);
        }
        // The settings have a `late_pod_rule` only when no drain is still evicting, and nothing is then left to
        // confirm.
        let is_unfinished =
            eviction_settings.is_some_and(|eviction_settings| eviction_settings.late_pod_rule.is_none());
        let looks_empty = progress.remaining.is_empty();
        let completion =
            if is_unfinished && looks_empty { self.confirm(node, &mut progress.next)? } else { Completion::NotYet };
        Continue(Evictions::Known(progress, completion))
    }

    /// Returns the error that makes it unsafe to evict now, if there is one.
    fn why_not_evict(&self, node: &Node, eviction_settings: Option<&EvictionSettings>) -> Option<Error> {
        let Snapshot { policies, stale, backoff, now, .. } = self.seen;
        let contested = backoff.about_the_cordon(node, *now).map(|cause| Error::Contested(cause.to_owned()));
        // A cache that is out of date may be missing a rule that spares a pod, the cancellation of the drain, or the
        // node's recovery.
        let unknown = policies.why_unknown(node).or(stale.clone()).filter(|_| eviction_settings.is_some());
        self.facts.failure.clone().or(contested).or(unknown).or_else(|| self.watch()?.problem.clone())
    }

    /// Makes the checks that must pass before the drains of a node that looks empty are reported as finished.
    ///
    /// The cordon must be old enough that the scheduler can bind no more pods, and the control plane must be able to
    /// spare the node. A list from the API server must show no pod left to evict, and the Node's cordon and readiness
    /// must be unchanged. `next` is set if a check has to be repeated at a later time.
    fn confirm(&mut self, node: &Node, next: &mut Option<Time>) -> ControlFlow<Then, Completion> {
        let Snapshot { drains, now, .. } = *self.seen;
        let cordoned_at =
            drains.admitted_drains.iter().filter_map(|drain| node.cordoned_since(drain.spec.cordon)).max();
        let last_binding_at = cordoned_at.map_or(now + PEER_CHECK, |at| at + SCHEDULER_LAG);
        if now < last_binding_at {
            *next = Some(last_binding_at);
            return Continue(Completion::NotYet);
        }
        // The status that says `Drained` has to name the workloads that went down, because commands report from it.
        if let Some(until) = self.seen.outage_checks_end_by {
            *next = Some(until);
            return Continue(Completion::NotYet);
        }
        // Another control-plane node may have failed while this node was draining, and people reboot a node once it is
        // reported as drained.
        match &self.facts.control_plane {
            None if node.is_control_plane() => {
                // `Maintenance` sorts before `Removal`, so the stricter check for a removal is made only if every
                // admitted drain is a removal.
                let purpose = drains.admitted_drains.iter().map(|drain| drain.spec.purpose).min().unwrap_or_default();
                return self.ask(Need::Read(Read::ControlPlane(purpose)));
            }
            Some(Err(wait)) => {
                *next = Some(now + PEER_CHECK);
                return Continue(Completion::Withheld(wait.clone()));
            }
            // The control plane can spare the node, or the node is not part of the control plane.
            _ => {}
        }
        if !self.facts.pods_are_fresh {
            return self.ask(Need::Read(Read::FreshPods));
        }
        match self.facts.last_node_read {
            None => self.ask(Need::Write(Write::LoadBalancerLabel)),
            Some(NodeRead::Unchanged) => Continue(Completion::Confirmed),
            // The change to the Node enqueues it, and the next reconcile starts from the new version.
            Some(NodeRead::Changed) => Continue(Completion::NotYet),
        }
    }

    /// Takes the marks of the deleted drains off the Node. Once the Node shows that change, a later call removes the
    /// drains' finalizers.
    fn release(&mut self, node: &Node) -> Next {
        let Snapshot { drains, backoff, on_release, now, .. } = *self.seen;
        let deleted: Vec<_> = drains.deleted_from(node).cloned().collect();
        let keeps_cordon = |drain: &NodeDrain| on_release.get(&drain.id()) == Some(&OnRelease::KeepCordoned);
        let mut wanted = drains.wanted_marks_after_release(node, keeps_cordon);
        // `withhold` changes `wanted` so that it adds no mark whose retry is not due yet, and the release does not wait
        // for such a mark.
        backoff.withhold(node, &mut wanted, now);
        if mark_change(node, &wanted, now).is_some() {
            self.steps.push(Step::RestoreNode(wanted, deleted));
            Next::Now
        } else {
            self.steps.push(Step::RemoveFinalizers(deleted));
            Next::OnChange
        }
    }

    /// Ends the drains whose Node does not exist, or was replaced by another Node of the same name.
    fn end_drains_of_other_nodes(&mut self) {
        let Snapshot { scope, node, drains, .. } = *self.seen;
        for drain in drains.without_node.iter().filter(|_| scope == Scope::Everything) {
            self.report(drain, &DrainState::NoNode);
        }
        // Pods are bound to a node's name, not its UID. A pod that was surged on the replaced Node is therefore still
        // here, and must be returned to its ReplicaSet before the drain is released.
        let may_have_surged_pod = self.is_watching && self.watch().is_none_or(|watch| watch.may_have_surged_pod);
        let stays = |drain: &NodeDrain| {
            node.is_some_and(|node| drain.is_for(node) || (drain.has_started() && may_have_surged_pod))
        };
        let done: Vec<_> = drains.deleted.iter().filter(|drain| !stays(drain)).cloned().collect();
        if !done.is_empty() {
            self.steps.push(Step::RemoveFinalizers(done));
        }
    }

    /// Adds a status update for each drain that is waiting or admitted, and for each deleted drain whose release is
    /// blocked by a pod.
    fn report_all(
        &mut self,
        node: &Node,
        eviction_settings: Option<&EvictionSettings>,
        delay: Option<Duration>,
        evictions: &Evictions,
    ) {
        let Snapshot { drains, backoff, notes, now, .. } = *self.seen;
        // `contest` is the message about a taint, label or annotation that something keeps removing or refusing.
        let contest = backoff.about_other_marks(node, now);
        for (drain, wait) in drains.waiting.iter().filter(|_| self.seen.scope == Scope::Everything) {
            let meanwhile = contest.map(|contest| format!("; meanwhile {contest}")).unwrap_or_default();
            self.report(
                drain,
                &DrainState::Waiting(&Wait { message: wait.message.clone() + &meanwhile, ..wait.clone() }),
            );
        }
        let (progress, completion) = match evictions {
            Evictions::Unknown => return,
            Evictions::Failed(error) => (Err(error), &Completion::NotYet),
            Evictions::Known(progress, completion) => (Ok(progress), completion),
        };
        // `Error::Contested` means that something keeps lifting the cordon.
        let is_contested = matches!(progress, Err(Error::Contested(_)));
        for drain in &drains.admitted_drains {
            let late_pod_rule = LatePodRule::of(drain, node);
            let remaining = progress.map(|progress| progress.remaining_for(late_pod_rule)).unwrap_or_default();
            let is_marked = node.has_cordon(drain.spec.cordon) && node.is_out_of_service();
            let held = StartedState {
                cordoned: is_marked && !is_contested,
                contest,
                progress,
                delay: delay.filter(|_| waits_out_a_delay(drain)),
                counted: notes.count_with(drain, &remaining),
                late_pod_rule,
                wants_force: eviction_settings.is_some_and(|eviction_settings| eviction_settings.wants_force),
                completion,
            };
            self.steps.push(Step::WriteStatus(Box::new(StatusUpdate {
                remaining: progress
                    .iter()
                    .flat_map(|own| &own.remaining)
                    .filter(|pod| remaining.contains(&&pod.meta.uid))
                    .map(|pod| history::entry_of(&pod.reference(), pod.workload().as_ref()))
                    .collect(),
                is_intended_wait: progress.is_ok_and(Progress::is_intended_wait),
                is_contested,
                ..StatusUpdate::new(drain, &DrainState::Started(held), now)
            })));
        }
        // With no drain that wants pods evicted, any blocker is a surged pod that delays the release.
        if let (Ok(progress), None) = (progress, eviction_settings) {
            for drain in drains.deleted_from(node).filter(|_| !progress.blockers.is_empty()) {
                self.report(drain, &DrainState::Releasing(progress));
            }
        }
    }

    fn report_missing_finalizer(&mut self) {
        let Facts { left_without_finalizer: Some(drain), failure: Some(error), .. } = self.facts else { return };
        if !drain.is_admitted() && !drain.is_finished() {
            let message = format!("cannot add the NodeDrain's finalizer: {error}; decant keeps retrying");
            self.report(drain, &DrainState::Waiting(&Wait::new(Reason::DrainError, message)));
        }
    }

    /// Adds a step that writes the status which follows from `state`.
    fn report(&mut self, drain: &Arc<NodeDrain>, state: &DrainState) {
        self.steps.push(Step::WriteStatus(StatusUpdate::new(drain, state, self.seen.now).into()));
    }

    /// Ends the decision by asking for `need`. If an earlier request of this reconcile has failed, nothing more is
    /// asked for, and the reconcile ends with that error.
    fn ask<T>(&self, need: Need) -> ControlFlow<Then, T> {
        Break(self.facts.failure.clone().map_or(Then::Ask(need), |error| Then::Return(Err(error))))
    }

    /// Whether the node's pods have to be watched. Without an admitted drain, the watch serves to find pods that an
    /// earlier drain left surged.
    fn needs_pods(&self, node: &Node) -> bool {
        let Snapshot { scope, drains, .. } = *self.seen;
        if drains.admitted_drains.is_empty() {
            node.is_out_of_service() || drains.has_started_on_another(node)
        } else {
            scope == Scope::Everything
        }
    }

    fn watch_pods_if_needed(&mut self, node: &Node) {
        if self.needs_pods(node) && !std::mem::replace(&mut self.is_watching, true) {
            self.steps.push(Step::WatchPods);
        }
    }

    fn withdraw_evictions(&mut self) {
        if self.watch().is_some_and(|watch| watch.has_evictions_in_flight) {
            self.steps.push(Step::WithdrawEvictions);
        }
    }

    /// Whether no eviction is in flight and no pod is left surged.
    fn is_idle(&self) -> bool {
        !self.is_watching
            || self.watch().is_some_and(|watch| !watch.has_evictions_in_flight && !watch.may_have_surged_pod)
    }
}

impl<'s> Decider<'s, '_> {
    /// The state of the watch of the node's pods. `None` if the pods are not watched, or if this decision has only just
    /// asked for the watch.
    fn watch(&self) -> Option<&'s PodWatch<'s>> {
        self.seen.pods.as_ref().filter(|_| self.is_watching)
    }
}

/// Whether an `evictionDelay` that is still running keeps `drain` from starting. Under a deadline, the eviction plan
/// applies the delay to each pod instead.
fn waits_out_a_delay(drain: &NodeDrain) -> bool {
    !drain.has_started() && drain.spec.deadline.is_none()
}

/// Whether the drain's status needs no change for a missing Node: the drain has finished, or it never had a Node and
/// its `Drained` condition already says so.
fn has_reported_no_node(drain: &NodeDrain) -> bool {
    let says_not_found = drain.drained().and_then(Condition::known_reason) == Some(Reason::NodeNotFound);
    drain.is_finished() || (drain.node_uid().is_none() && says_not_found)
}
