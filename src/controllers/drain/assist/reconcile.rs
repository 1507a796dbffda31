//! Assists another tool's drain of one node: it answers the tool's eviction requests, starts replacements, and cleans
//! up when the requests stop.
//!
//! A surge detaches a pod from its ReplicaSet, so that the replacement starts before the pod is evicted. The other
//! tool evicts the pod. decant evicts only a surged pod that nobody asks for any more, and whose surge cannot be undone.

use std::time::{Duration, Instant};

use chrono::{SubsecRound, TimeDelta};
use decant_api::{AssistedDrainSpec, Blocker, PodOutcome, RecordedPod, Time};
use decant_core::Result;
use decant_rules::{
    assist::{self, Answer, Asking, LONGEST_SILENCE, Verdict},
    history::{self, AssistEnding, RecordName},
    model::{Node, Pod},
    pods::{PodContext, surge::SurgeTask},
};
use decant_runtime::clock;
use tracing::warn;

use super::{
    inbox::{Inbox, Question},
    report::Report,
    requests::{Request, Requests, record_departure},
};
use crate::controllers::drain::{
    engine::Engine,
    eviction::{NodePods, Passage, Requested, plan},
    outages::{LeavingPod, OtherReadyPods},
    state::NodeState,
};

/// An allowed eviction counts against its workload for this long, unless the pod is seen to leave. The API server gives
/// up on a request after 34 seconds, and other webhooks may use all of that time.
const EVICTION_LASTS: TimeDelta = TimeDelta::seconds(35);
/// A reconcile leaves its remaining tasks to the next after this long, because requests may be waiting for an answer.
const LONGEST_WORK: Duration = Duration::from_millis(10);
const RETRY_AFTER: TimeDelta = TimeDelta::seconds(2);

/// The state of another tool's drain of one node, between reconciles.
pub struct Assisting {
    pods: NodePods,
    requests: Requests,
    report: Report,
    /// Whether a pod may have been surged, although the watch does not show it.
    may_hide_a_surge: bool,
}

impl Assisting {
    pub fn is_requested(&self, pod: &Pod) -> bool {
        self.requests.by_pod.contains_key(&pod.meta.uid)
    }
}

/// One reconcile of an assisted node.
struct Round<'a> {
    engine: &'a Engine<'a>,
    inbox: &'a Inbox,
    node: &'a Node,
    state: &'a mut Assisting,
    /// Whether one of decant's own drains watches the node's pods too. That drain then deals with the surged pods that
    /// nobody asks for.
    is_shared: bool,
    blockers: Vec<Blocker>,
    /// The times at which something may change without any object changing.
    deadlines: Vec<Time>,
    now: Time,
}

impl Engine<'_> {
    /// Assists the drain of the node `name`, if another tool is making one. Returns when to reconcile again at the
    /// latest. A failure is only logged, so that it does not hold up the node's NodeDrains.
    pub(in crate::controllers::drain) async fn assist(
        &self,
        inbox: &Inbox,
        name: &str,
        state: &mut NodeState,
    ) -> Option<Time> {
        let questions = inbox.take_questions(name)?;
        self.try_to_assist(inbox, name, questions, state).await.unwrap_or_else(|error| {
            if !error.is_stale() {
                warn!(%error, "a step of assist failed; retrying");
            }
            Some(clock::now() + RETRY_AFTER)
        })
    }

    async fn try_to_assist(
        &self,
        inbox: &Inbox,
        name: &str,
        questions: Vec<Question>,
        state: &mut NodeState,
    ) -> Result<Option<Time>> {
        let (cluster, node, now) = (self.cluster, self.cluster.nodes.get(name), clock::now());
        let stored = || cluster.assisted.get(name).map(|stored| stored.spec.clone());
        if let Some(node) = &node {
            let is_shared = state.pods.is_some();
            let assisting = state.assist.get_or_insert_with(|| self.start_assisting(node, stored(), now));
            questions.into_iter().for_each(|question| assisting.requests.add(question, &mut assisting.report.drain));
            let (blockers, deadlines) = Default::default();
            let mut round = Round { engine: self, inbox, node, state: assisting, is_shared, blockers, deadlines, now };
            let Some(ending) = round.run().await? else {
                return Ok(round.deadlines.into_iter().filter(|at| *at > now).min());
            };
            assisting.report.end(cluster, &self.outages, name, ending, now).await?;
        } else {
            let last = state.assist.take().map(|assisting| {
                assisting.requests.by_pod.values().for_each(|request| inbox.forget_pod(&request.pod));
                assisting.report
            });
            if let Some(report) = last.or_else(|| stored().map(Report::new)) {
                report.end(cluster, &self.outages, name, AssistEnding::NodeGone, now).await?;
            }
        }
        state.assist = None;
        inbox.forget_node(name);
        Ok(None)
    }

    fn start_assisting(&self, node: &Node, stored: Option<AssistedDrainSpec>, now: Time) -> Box<Assisting> {
        let may_hide_a_surge = stored.is_some();
        let (node_uid, started_at) = (node.meta.uid.clone(), now.trunc_subsecs(3));
        let drain = stored.unwrap_or(AssistedDrainSpec { node_uid, started_at, ..AssistedDrainSpec::default() });
        let (pods, requests) = (self.evictor.watch(node), Requests::new(&drain.requests, now));
        Box::new(Assisting { pods, requests, report: Report::new(drain), may_hide_a_surge })
    }
}

impl Round<'_> {
    /// Does all that is due, and returns how the drain ended if it has.
    async fn run(&mut self) -> Result<Option<AssistEnding>> {
        let (cluster, name, watch) = (self.engine.cluster, self.node.name(), &self.state.pods.watch);
        // A store or a watch enqueues the node when it loads, fails or recovers.
        if watch.problem().is_some() || cluster.stores().check_current().is_err() {
            self.allow_everything();
            return Ok(None);
        }
        if !watch.is_loaded() {
            return Ok(None);
        }
        self.drop_requests_that_are_over();
        let Assisting { pods, requests, report, .. } = &mut *self.state;
        let requested = Requested {
            includes: &|pod| requests.by_pod.contains_key(&pod.meta.uid),
            started_at: report.drain.started_at,
            reported: &report.drain.blockers,
        };
        let contexts = self.engine.evictor.observe_requested(pods, self.node, &requested, self.now);
        let (requested, others): (Vec<_>, Vec<_>) =
            contexts.into_iter().partition(|context| self.state.is_requested(&context.pod));

        let mut tasks: Vec<_> = requested.iter().filter_map(|context| Some((context, self.answer(context)?))).collect();
        // The writes below would delay the reconcile that answers the remaining requests, which is about to follow.
        if self.state.requests.by_pod.values().any(|request| request.replies.iter().any(|reply| !reply.is_closed())) {
            self.deadlines.push(self.now + RETRY_AFTER);
            return Ok(None);
        }
        tasks.extend(self.clean_up(&others));
        if let Some(ending) = self.ending(&others).filter(|_| requested.is_empty() && tasks.is_empty()) {
            if !self.state.may_hide_a_surge {
                return Ok(Some(ending));
            }
            // The answer to a surge's patch may have been lost, so only a list can show that no pod is left surged.
            self.state.pods.watch.relist().await?;
            self.state.may_hide_a_surge = false;
            self.inbox.enqueue(name);
            return Ok(None);
        }

        let Assisting { pods, requests, report, may_hide_a_surge } = &mut *self.state;
        report.drain.requests = requests.to_store();
        let outages = self.engine.outages.of(&RecordName::of_assisted(name, &report.drain));
        history::note_outages(&mut report.drain.recorded_outages, outages);
        // While a surge's task is due, its pod has no cause yet, and the blockers would be incomplete.
        if tasks.is_empty() {
            report.set_blockers(cluster, self.node, std::mem::take(&mut self.blockers), self.now);
        }
        let stored = report.store(cluster, self.node, self.now).await;
        // A new leader would undo the surge of a pod whose request is not stored, so such a surge waits for the write.
        let stored_requests = cluster.assisted.get(name).map(|drain| drain.spec.requests.clone()).unwrap_or_default();
        let is_stored = |pod: &Pod| stored_requests.iter().any(|request| request.pod.uid == pod.meta.uid);
        let started = Instant::now();
        for (context, task) in tasks.into_iter().filter(|(own, task)| *task != SurgeTask::Detach || is_stored(&own.pod))
        {
            *may_hide_a_surge |= task == SurgeTask::Detach;
            self.engine.surger.carry_out(&mut pods.surges, name, context, task).await;
            if started.elapsed() >= LONGEST_WORK {
                self.inbox.enqueue(name);
                break;
            }
        }
        self.deadlines.extend(stored?);
        Ok(None)
    }

    /// Lets every eviction go ahead, because decant's view of the cluster may be out of date.
    fn allow_everything(&mut self) {
        for request in self.state.requests.by_pod.values_mut() {
            request.answer(&Answer::Allow);
            self.inbox.set_standing(self.node.name(), &request.pod, None);
        }
    }

    /// Forgets the requests for pods that have left, that assist no longer deals with, or that nobody asks for any more.
    fn drop_requests_that_are_over(&mut self) {
        let (cluster, Assisting { pods, requests, report, .. }) = (self.engine.cluster, &mut *self.state);
        let mut departures = Vec::new();
        for (uid, request) in std::mem::take(&mut requests.by_pod) {
            let running = pods.watch.get_in(&request.pod.namespace, &request.pod.name);
            let running = running.filter(|pod| pod.meta.uid == uid && !pod.meta.is_deleting());
            let namespace = cluster.namespaces.get(&request.pod.namespace);
            let is_assisted = |pod: &Pod| {
                assist::concerns(pod, namespace.as_ref().map(|own| &own.meta), &cluster.namespace)
                    && assist::is_being_drained(self.node, pod)
            };
            let lapses_at = requests.lapses_at(&request);
            match running {
                Some(pod) if is_assisted(&pod) && self.now < lapses_at => {
                    self.deadlines.push(lapses_at);
                    requests.by_pod.insert(uid, request);
                    continue;
                }
                Some(_) => self.inbox.note_delay(&uid, request.since, self.now),
                None => {
                    record_departure(&mut report.drain, request.entry);
                    // An allowed eviction takes effect at once, although the watch may show that only later.
                    let allowed_at = request.allowed_until.and(request.last_at);
                    departures.extend(request.last_ready_pod.map(|pod| pod.left_at(allowed_at.unwrap_or(self.now))));
                }
            }
            self.inbox.forget_pod(&request.pod);
        }
        for departure in pods.take_departures(departures) {
            self.engine.outages.check(departure, vec![RecordName::of_assisted(self.node.name(), &report.drain)]);
        }
    }

    /// Answers the waiting requests for one pod, and sets its standing answer. Returns the task that its surge needs.
    fn answer(&mut self, context: &PodContext) -> Option<SurgeTask> {
        let (Self { engine, inbox, node, now, .. }, pod) = (&*self, &context.pod);
        let (engine, inbox, node, now) = (*engine, *inbox, *node, *now);
        let Assisting { pods, requests, report, .. } = &mut *self.state;
        let request: &mut Request = requests.by_pod.get_mut(&pod.meta.uid)?;
        let max_delay =
            assist::max_delay(pod, engine.cluster.assist_max_delay, inbox.earlier_delay(&pod.meta.uid, now));
        let deadline = request.since + max_delay;
        let Verdict { answer, is_overdue, task, cause, next } =
            if pods.cannot_count(context) || report.cannot_be_stored(engine.cluster, node.name()) {
                Verdict { answer: Some(Answer::Allow), ..Verdict::default() }
            } else {
                assist::judge(context, Asking { deadline, last_at: request.last_at }, now)
            };
        request.allowed_until.take_if(|until| now >= *until);
        // The other tool may delete the pod instead of waiting for its eviction to be allowed.
        if request.allowed_until.is_none() {
            request.entry.workload = pod.workload().map(|workload| workload.to_string());
            request.last_ready_pod = LeavingPod::of(context, Some(OtherReadyPods::suggested_by(context)));
        }
        let standing = match answer {
            Some(Answer::Allow) if request.replies.is_empty() => {
                request.allowed_until.map(|until| (Answer::Allow, until))
            }
            Some(Answer::Allow) => {
                let until = now + EVICTION_LASTS;
                // If the pod cannot be counted, it is let through like a pod that has waited too long.
                match engine.evictor.grant_passage(context, is_overdue || pods.cannot_count(context), until, now) {
                    Passage::TooLate => None,
                    Passage::Granted { last_ready_pod } => {
                        let outcome = if context.is_surged() { PodOutcome::Surged } else { PodOutcome::Evicted };
                        (request.entry.outcome, request.allowed_until) = (Some(outcome), Some(until));
                        request.last_ready_pod = last_ready_pod;
                        if is_overdue {
                            Report::announce_giving_up(engine.cluster, node, &request.pod);
                        }
                        Some((Answer::Allow, until))
                    }
                }
            }
            // A refusal is also limited by the silence, in case this node's reconcile is held up.
            Some(refusal) => Some((refusal, deadline.min(now + LONGEST_SILENCE))),
            None => None,
        };
        standing.iter().for_each(|(answer, _)| request.answer(answer));
        inbox.set_standing(node.name(), &request.pod, standing);
        self.deadlines.extend(next.into_iter().chain(request.allowed_until));
        self.blockers.extend(cause.map(|cause| pods.blocker(pod, cause, &report.drain.blockers, now)));
        task
    }

    /// Undoes or completes the surges of the `pods` that nobody asks for, as the cancellation of a NodeDrain does.
    /// Returns the tasks that this takes.
    fn clean_up<'c>(&mut self, others: &'c [PodContext]) -> Vec<(&'c PodContext, SurgeTask)> {
        let Assisting { pods, report, .. } = &mut *self.state;
        for (uid, outcome) in pods.take_outcomes() {
            if let Some(PodContext { pod, .. }) = others.iter().find(|context| context.pod.meta.uid == uid) {
                let entry = history::entry_of(&pod.reference(), pod.workload().as_ref());
                record_departure(&mut report.drain, RecordedPod { outcome: Some(outcome), ..entry });
            }
        }
        if self.is_shared {
            pods.withdraw_evictions();
            return Vec::new();
        }
        let attempts = pods.summary().attempts;
        let mut plan = plan(others, None, attempts, self.now);
        let progress = plan.conclude(attempts, &[], &Vec::from_iter(&report.drain.blockers), self.now);
        self.blockers.extend(progress.blockers);
        self.deadlines.extend(progress.next);
        self.engine.evictor.evict(pods, &plan, self.now);
        // Advice on Surge is for the users of NodeDrains, who can choose that action.
        plan.surge_tasks.into_iter().filter(|(_, task)| *task != SurgeTask::ReadAdvice).collect()
    }

    /// Returns how the drain has ended, if it has, given the pods on the node that nobody asks for.
    fn ending(&mut self, others: &[PodContext]) -> Option<AssistEnding> {
        let (watch, silent_at) = (self.state.pods.summary(), self.state.requests.all_lapse_at());
        let outage_checks_end_by = self.engine.outages.checks_end_by(self.node.name(), self.now);
        self.deadlines.extend(outage_checks_end_by.into_iter().chain([silent_at]));
        if outage_checks_end_by.is_some()
            || watch.has_evictions_in_flight
            || (watch.may_have_surged_pod && !self.is_shared)
        {
            return None;
        }
        let left = || others.iter().filter(|own| own.must_leave(None) && !own.pod.meta.is_deleting());
        let may_be_asked_for = |own: &PodContext| assist::is_being_drained(self.node, &own.pod);
        if left().next().is_none() {
            Some(AssistEnding::Drained)
        } else {
            (self.now >= silent_at || !left().any(may_be_asked_for)).then_some(AssistEnding::CalledOff)
        }
    }
}
