//! Writes the status of one node's NodeDrains, with the events and metrics that go with each change.

use std::collections::{HashMap, HashSet};

use chrono::TimeDelta;
use tracing::info;

use super::{
    evict::Progress,
    orders::{Mode, mode},
    status::{self, Report},
};
use crate::{
    api::{self, ConditionType, EventReason, NodeDrain, NodeDrainStatus, OnTimeout, Reason, Time, Uid},
    cluster::{Cached, Caches, Custom, ERROR_REWRITE_INTERVAL, Error, Event, Result, objects::Node},
    pods::blocker::PATIENCE,
    telemetry::metrics::METRICS,
};

const PROGRESS_INTERVAL: TimeDelta = TimeDelta::seconds(1);
/// Pods tend to go in bursts. Waiting out the burst saves a write, often the last one before `Drained`.
const BURST: TimeDelta = TimeDelta::milliseconds(300);

/// When a fleet drains, the API server is what is scarce, and progress can wait.
const BUSY_BURST: TimeDelta = TimeDelta::seconds(3);

#[derive(Default)]
pub struct Reporter {
    drains: HashMap<Uid, Notes>,
}

#[derive(Default)]
struct Notes {
    pods: HashSet<Uid>,
    written_at: Time,
    unwritten_since: Option<Time>,
    has_warned: bool,
}

impl Reporter {
    pub fn keep_only(&mut self, drains: &[std::sync::Arc<NodeDrain>]) {
        self.drains.retain(|uid, _| drains.iter().any(|drain| drain.identity().uid == uid.as_str()));
    }

    /// How many pods have held `drain` so far.
    pub fn count(&mut self, drain: &NodeDrain, remaining: Vec<&Uid>) -> usize {
        let pods = &mut self.notes(drain).pods;
        pods.extend(remaining.into_iter().cloned());
        pods.len()
    }

    /// Returns when to look again for this drain's sake. A write needs no timer: it wakes the node.
    pub async fn report(
        &mut self,
        caches: &Caches,
        drain: &NodeDrain,
        node: Option<&Node>,
        report: &Report<'_>,
        now: Time,
    ) -> Result<Option<Time>> {
        let old = drain.status.clone().unwrap_or_default();
        let new = status::next(drain, report, now);
        let notes = self.notes(drain);

        let is_intended = matches!(report, Report::Held(held) if held.progress.is_ok_and(Progress::is_intended_wait));
        let threshold = new
            .started_at
            .map(|at| at + PATIENCE)
            .filter(|_| mode(drain, now) == Mode::Evicting && new.completed_at.is_none() && !is_intended);
        if let Some(node) = node.filter(|_| !notes.has_warned && threshold.is_some_and(|at| now >= at)) {
            notes.has_warned = true;
            let message = format!("NodeDrain {} has taken over 10 minutes: {}", drain.name(), status::hold_up(&new));
            caches.events.on_node(
                node,
                &Event::warning(EventReason::DrainThresholdExceeded, message).once_per(drain.identity().uid),
            );
        }

        let mut write_at = None;
        let is_failing = |status: &NodeDrainStatus| {
            status.conditions.0.iter().any(|condition| condition.known_reason() == Some(Reason::DrainError))
        };
        let is_the_same_failure = is_failing(&old)
            && is_failing(&new)
            && old.conditions.is_true(ConditionType::Cordoned) == new.conditions.is_true(ConditionType::Cordoned)
            && !matches!(report, Report::Held(held) if matches!(held.progress, Err(Error::Contested(_))));
        if new == old || (is_the_same_failure && now < notes.written_at + ERROR_REWRITE_INTERVAL) {
            notes.unwritten_since = None;
        } else {
            let gathering = if caches.cluster.is_busy() { BUSY_BURST } else { BURST };
            let due = (*notes.unwritten_since.get_or_insert(now) + gathering).max(notes.written_at + PROGRESS_INTERVAL);
            // A drain that gives up keeps the blockers that it had written by then.
            let gives_up_first = drain.spec.on_timeout == OnTimeout::GiveUp && drain.is_overdue(due);
            if now < due && !gives_up_first && status::is_only_progress(&old, &new) {
                write_at = Some(due.min(now + PROGRESS_INTERVAL));
            } else {
                caches.write_status(&caches.drains, drain, &new).await?;
                (notes.written_at, notes.unwritten_since) = (now, None);
                announce(caches, drain, node, &old, &new);
            }
        }
        let deadline = drain.deadline().filter(|_| !drain.is_finished());
        Ok([write_at, threshold, deadline].into_iter().flatten().filter(|at| *at > now).min())
    }

    fn notes(&mut self, drain: &NodeDrain) -> &mut Notes {
        self.drains.entry(drain.identity().uid.into()).or_default()
    }
}

fn announce(caches: &Caches, drain: &NodeDrain, node: Option<&Node>, old: &NodeDrainStatus, new: &NodeDrainStatus) {
    let (name, record) = (drain.name(), |event| node.inspect(|node| caches.events.on_node(node, &event)));
    if old.started_at.is_none() && new.started_at.is_some() {
        let pods = crate::text::count(new.pods.unwrap_or_default().total.try_into().unwrap_or_default(), "pod");
        record(Event::normal(EventReason::Drain, format!("evicting {pods} for NodeDrain {name}")));
    }
    let was = old.conditions.reason(ConditionType::Drained);
    let Some(drained) = new.conditions.get(ConditionType::Drained) else { return };
    let Some(reason) = drained.known_reason().filter(|reason| Some(*reason) != was) else { return };
    info!(node = drain.spec.node_name, drain = name, drained = drained.is_true(), %reason, "{}", drained.message);

    let timed_out = |reason| matches!(reason, Some(Reason::TimedOut | Reason::GaveUp));
    if timed_out(Some(reason)) && !timed_out(was) {
        let (timeout, on_timeout) = (drain.spec.timeout, drain.spec.on_timeout);
        let message =
            format!("NodeDrain {name} timed out after {timeout} (onTimeout: {on_timeout}): {}", status::hold_up(new));
        let occasion = format!("{}/{:?}", drain.identity().uid, drain.deadline());
        record(Event::warning(EventReason::DrainFailed, message).once_per(occasion));
    }
    if drained.is_true() || reason == Reason::GaveUp {
        METRICS.drains_finished.get_or_create(&[("result", reason.into())]).inc();
    }
    if drained.is_true() {
        METRICS.drain_duration.observe(new.started_at.map_or(0., |at| (api::now() - at).as_seconds_f64().max(0.)));
    }
}
