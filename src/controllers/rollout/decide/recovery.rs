//! Makes a NodeRollout wait for the workloads that it evicts. A workload that was healthy before a node's drain has to
//! recover. The rollout waits until it does, and halts if that takes longer than `spec.returnTimeout`.
//!
//! The healthy workloads are noted on the node's NodeDrain. Their pods must be ready on other nodes before the work
//! begins. If a pod cannot be scheduled on any other node, the rollout waits for it after the node is back instead.
//!
//! A pod may also be ready for a moment and then crash. The most recently moved workloads are therefore kept in
//! `status.movedWorkloads`, and are checked again before each later node's work and after its return to service.
//!
//! Workloads are not watched. A `?` on a `Read` ends the decision so that the caller reads the workloads from the API
//! server and decides again. Setting `awaited_workload` keeps this decision from starting any new node.
//!
//! The work is what the rollout does to each drained node, such as an upgrade or a reboot. An `entry` is the record, in
//! the rollout's status, of one attempt (one try on one node). A queued drain has not been allowed to start yet, and a
//! released node is back in service after its work. `longest_blip` is how long a problem may last and still count as
//! brief: one minute, or `spec.returnTimeout` if that is shorter.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use decant_api::{HealthyWorkload, NodeDrain, RolloutNode, RolloutStage, Time};
use decant_rules::{
    model::WorkloadName,
    recovery::{self, WorkloadHealth},
};

use super::{Decider, Move, Read, outputs::DRAINING};
use crate::controllers::rollout::requests;

/// The most workloads in each list of the status. If a node's work breaks workloads, the first few show that.
const MOST_IN_STATUS: usize = 25;
/// How often the workloads of a node are read again while its drain is queued, which may be for days.
const QUEUED_POLL: TimeDelta = TimeDelta::minutes(1);
/// This is added to stored times, which are rounded down to the second.
const SECOND: TimeDelta = TimeDelta::seconds(1);

/// Workloads as they were before the node's drain, each paired with its current health.
type Readings<'a> = Vec<(HealthyWorkload, &'a WorkloadHealth)>;

impl<'a> Decider<'a> {
    /// Returns the workloads that are healthy before the node's drain, and so have to recover from it. The inner error
    /// is the node's move if the drain cannot be asked for yet.
    pub(super) fn workloads_before_drain(
        &mut self,
        entry: &mut RolloutNode,
        drain: Option<&NodeDrain>,
    ) -> Result<Result<Vec<HealthyWorkload>, Move>, Read> {
        // Once the NodeDrain exists and is not queued, its evictions may have begun, so the list that is stored in its
        // annotation is used unchanged.
        if let Some(drain) = drain.filter(|drain| !drain.is_queued()) {
            return Ok(Ok(recovery::awaited_by(drain)));
        }
        // A retry evicts no further pod until the workloads that halted the rollout have recovered. A node that has
        // been worked on does not wait, because those workloads may need this very node.
        if !entry.worked_before
            && let Some(wait) = self.await_recovery(entry, entry.workloads.clone(), entry.started_at)?
        {
            return Ok(Err(wait));
        }
        let Some(pods) = self.seen.pods.get(&entry.node) else { return Ok(Err(Move::Stay(DRAINING.to_owned()))) };
        let names: BTreeSet<_> = pods.iter().filter_map(|pod| recovery::workload_to_watch(pod)).collect();
        let now = self.seen.now;
        self.deadlines.extend((drain.is_some() && !names.is_empty()).then(|| now + QUEUED_POLL));
        let is_recent =
            |_: &WorkloadName, health: &WorkloadHealth| drain.is_some() && now < health.read_at + QUEUED_POLL;
        if let Err(error) = self.read_workloads(names.iter().cloned(), is_recent)? {
            return Ok(Err(Move::Stay(self.check_again_soon(error))));
        }
        // A workload also counts as healthy if it lacks a pod only because the rollout is draining another node.
        let is_another = |other: &&std::sync::Arc<NodeDrain>| {
            requests::is_of(other, self.seen.rollout) && other.spec.node_name != entry.node && other.has_started()
        };
        let in_flux = self.seen.drains.iter().filter(is_another).flat_map(|other| recovery::awaited_by(other));
        let in_flux: BTreeMap<_, _> = in_flux.map(|before| (WorkloadName::from(&before), before)).collect();
        let as_healthy = |name| self.facts.workloads.get(name)?.as_healthy(name).or(in_flux.get(name).cloned());
        Ok(Ok(names.iter().filter_map(as_healthy).collect()))
    }

    /// Fails the node if a workload stays unhealthy for `spec.returnTimeout` during the drain, and otherwise returns
    /// `None`. The drain itself would wait for ever for a replacement pod that does not become ready.
    pub(super) fn harm_during_drain(
        &mut self,
        entry: &mut RolloutNode,
        drain: &NodeDrain,
    ) -> Result<Option<Move>, Read> {
        let (awaited, timeout) = (recovery::awaited_by(drain), self.seen.rollout.spec.return_timeout.delta());
        let started_at = drain.status.as_ref().and_then(|status| status.started_at).filter(|_| !awaited.is_empty());
        let Some(started_at) = started_at else { return Ok(None) };
        let (now, pause) = (self.seen.now, self.longest_blip());
        if !self.has_passed(started_at, pause) {
            return Ok(None);
        }
        self.deadlines.push(now + pause);
        // A failed read is ignored, because the deadline above brings another try.
        let Ok(readings) = self.readings(awaited, |_, health| now < health.read_at + pause)? else { return Ok(None) };
        let mut harmed = Vec::new();
        for (before, health) in readings {
            let unready_since = health.unready.as_ref().map(|pod| pod.created.max(started_at));
            // An unschedulable pod does not count while another of the rollout's nodes is being worked on or is
            // returning, since the pod may be waiting for that node.
            let is_stranded = health.unschedulable.is_some()
                && !self.has_another(entry, RolloutStage::Working..=RolloutStage::Soaking);
            let progressed_at = self.decision.status.progressed_at.unwrap_or(started_at).max(started_at);
            let Some(since) = unready_since.or(is_stranded.then_some(progressed_at)) else { continue };
            if self.has_passed(since, pause) {
                self.awaited_workload = Some(health.describe(&before));
            }
            if self.has_passed(since, timeout) && self.is_fresh(&before)? {
                harmed.push((before, health));
            }
        }
        Ok((!harmed.is_empty()).then(|| self.halt_for(entry, &harmed)))
    }

    /// Waits for the workloads of the drained node, and for those moved earlier. Returns `None` once the work may
    /// begin, and otherwise the node's move.
    pub(super) fn await_recovery_before_work(
        &mut self,
        entry: &mut RolloutNode,
        drain: &NodeDrain,
    ) -> Result<Option<Move>, Read> {
        let moved = self.decision.status.moved_workloads.clone();
        let awaited = without_repeats([entry.workloads.clone(), recovery::awaited_by(drain), moved].concat());
        let wait = self.await_recovery(entry, awaited.clone(), drain.completed_at().unwrap_or(entry.since))?;
        if wait.is_none() {
            self.status().moved_workloads = awaited.into_iter().take(MOST_IN_STATUS).collect();
        }
        Ok(wait)
    }

    /// Makes a node that is returning to service also wait for the workloads in `status.movedWorkloads`, unless other
    /// active nodes may still be moving them.
    pub(super) fn await_moved_workloads_too(&self, entry: &mut RolloutNode) {
        if !self.has_another(entry, RolloutStage::Preparing..=RolloutStage::Verifying) {
            let all = [entry.workloads.clone(), self.decision.status.moved_workloads.clone()].concat();
            entry.workloads = without_repeats(all).into_iter().take(MOST_IN_STATUS).collect();
        }
    }

    /// Stops waiting for these workloads, because someone skipped their node although they have not recovered.
    pub(super) fn give_up_on(&mut self, workloads: &[HealthyWorkload]) {
        let names: BTreeSet<_> = workloads.iter().map(WorkloadName::from).collect();
        self.status().moved_workloads.retain(|moved| !names.contains(&WorkloadName::from(moved)));
    }

    /// Waits for the `awaited` workloads, with a timeout that runs from `since`. Returns `None` if they have recovered,
    /// or if they may be waiting for this node to come back.
    fn await_recovery(
        &mut self,
        entry: &mut RolloutNode,
        awaited: Vec<HealthyWorkload>,
        since: Time,
    ) -> Result<Option<Move>, Read> {
        let unrecovered = match self.unrecovered(awaited, since)? {
            Ok(unrecovered) => unrecovered,
            Err(error) => return Ok(Some(Move::Stay(self.check_again_soon(error)))),
        };
        // If any workload has an unschedulable pod, the wait for all of them is left until the node is back. That pod
        // may only be able to run on this node, and the other workloads may depend on it, as on a database with a local
        // volume.
        if unrecovered.is_empty() || unrecovered.iter().any(|(_, health)| health.unschedulable.is_some()) {
            entry.workloads = for_the_status(&unrecovered);
            return Ok(None);
        }
        // While another node is being drained, a workload may lose one pod after another, and so stay unhealthy for
        // longer than any one pod takes to start. The timeout then runs from the creation of the unready pod.
        let is_in_flux = self.has_another(entry, RolloutStage::Draining..=RolloutStage::Draining);
        // This is the creation time of the oldest unready pod. It is `None` if any workload has no unready pod, because
        // `None` is less than every `Some`.
        let created =
            unrecovered.iter().map(|(_, health)| health.unready.as_ref().map(|pod| pod.created)).min().flatten();
        let since = since.max(created.filter(|_| is_in_flux).unwrap_or(since));
        if self.has_passed(since, self.longest_blip()) {
            self.awaited_workload = Some(describe(&unrecovered));
        }
        Ok(Some(self.wait_or_halt(entry, &unrecovered, since)))
    }

    /// Waits for the workloads of a node that has been back in service since `released_at`. Returns `None` once they
    /// have recovered.
    pub(super) fn await_recovery_after_release(
        &mut self,
        entry: &mut RolloutNode,
        released_at: Time,
    ) -> Result<Option<Move>, Read> {
        let unrecovered = match self.unrecovered(entry.workloads.clone(), released_at)? {
            Ok(unrecovered) => unrecovered,
            Err(error) => return Ok(Some(Move::Stay(self.check_again_soon(error)))),
        };
        entry.workloads = for_the_status(&unrecovered);
        if unrecovered.is_empty() {
            return Ok(None);
        }
        self.awaited_workload = Some(describe(&unrecovered));
        // The pods may be waiting for another of the rollout's nodes, so the timeout runs from when the last such node
        // is back.
        let since = if self.has_another(entry, RolloutStage::Working..=RolloutStage::Verifying) {
            self.seen.now
        } else {
            self.decision.status.progressed_at.unwrap_or(released_at).max(released_at)
        };
        Ok(Some(self.wait_or_halt(entry, &unrecovered, since)))
    }

    fn wait_or_halt(&mut self, entry: &mut RolloutNode, unrecovered: &Readings, since: Time) -> Move {
        if self.has_passed(since, self.seen.rollout.spec.return_timeout.delta()) {
            return self.halt_for(entry, unrecovered);
        }
        // Most replacement pods are ready within seconds, so the polling starts fast and slows down as the wait grows.
        self.deadlines.push(self.seen.now + ((self.seen.now - since) / 10).clamp(SECOND / 2, SECOND * 10));
        Move::Stay(format!("waiting for a workload to recover: {}", describe(unrecovered)))
    }

    /// Fails the node because of the `harmed` workloads. `workload_not_recovered` makes that failure halt the rollout,
    /// whatever `spec.maxFailures` allows.
    fn halt_for(&self, entry: &mut RolloutNode, harmed: &Readings) -> Move {
        (entry.workloads, entry.workload_not_recovered) = (for_the_status(harmed), true);
        Move::Fail(format!(
            "a workload did not recover within {}: {}",
            self.seen.rollout.spec.return_timeout,
            describe(harmed)
        ))
    }

    /// Returns the `awaited` workloads that have not recovered. A workload that was seen to be healthy after `since` is
    /// not read again, and every other is read from the API server. The inner error says why a read failed.
    fn unrecovered(&self, awaited: Vec<HealthyWorkload>, since: Time) -> Result<Result<Readings<'a>, String>, Read> {
        let readings =
            self.readings(awaited, |before, health| health.read_at >= since + SECOND && health.has_recovered(before))?;
        Ok(readings.map(|all| all.into_iter().filter(|(before, health)| !health.has_recovered(before)).collect()))
    }

    /// Pairs each `awaited` workload with its health. `will_do` says whether a read from an earlier reconcile is good
    /// enough to be used.
    fn readings(
        &self,
        awaited: Vec<HealthyWorkload>,
        will_do: impl Fn(&HealthyWorkload, &WorkloadHealth) -> bool,
    ) -> Result<Result<Readings<'a>, String>, Read> {
        let awaited: BTreeMap<_, _> = awaited.into_iter().map(|before| (WorkloadName::from(&before), before)).collect();
        let will_do = |name: &WorkloadName, health: &WorkloadHealth| {
            awaited.get(name).is_some_and(|before| will_do(before, health))
        };
        let read = self.read_workloads(awaited.keys().cloned(), will_do)?;
        let with_health = |(name, before)| Some((before, self.facts.workloads.get(&name)?));
        Ok(read.map(|()| awaited.into_iter().filter_map(with_health).collect()))
    }

    /// Asks for a read of each workload that this reconcile has not read, unless `will_do` accepts an earlier read of
    /// it. The inner error says why a read failed.
    fn read_workloads(
        &self,
        names: impl Iterator<Item = WorkloadName>,
        will_do: impl Fn(&WorkloadName, &WorkloadHealth) -> bool,
    ) -> Result<Result<(), String>, Read> {
        let mut unread = Vec::new();
        for name in names {
            match (self.facts.fresh_workloads.get(&name), self.facts.workloads.get(&name)) {
                (Some(Err(error)), _) => return Ok(Err(error.clone())),
                (Some(Ok(())), _) => {}
                (None, Some(health)) if will_do(&name, health) => {}
                (None, _) => unread.push(name),
            }
        }
        if unread.is_empty() { Ok(Ok(())) } else { Err(Read::Workloads(unread)) }
    }

    /// Requires that this reconcile has read the workload, and returns whether the read succeeded. A halt lasts until a
    /// person acts, so it is never based on a read from an earlier reconcile.
    fn is_fresh(&self, workload: &HealthyWorkload) -> Result<bool, Read> {
        Ok(self.read_workloads([workload.into()].into_iter(), |_, _| false)?.is_ok())
    }

    /// Whether the stored status has another active node in one of these stages.
    fn has_another(&self, entry: &RolloutNode, stages: std::ops::RangeInclusive<RolloutStage>) -> bool {
        let mut active = self.seen.rollout.status.iter().flat_map(|status| &status.active);
        active.any(|other| other.attempt != entry.attempt && stages.contains(&other.stage))
    }
}

/// Keeps the first record of each workload.
fn without_repeats(mut workloads: Vec<HealthyWorkload>) -> Vec<HealthyWorkload> {
    let mut seen = BTreeSet::new();
    workloads.retain(|before| seen.insert(WorkloadName::from(before)));
    workloads
}

fn for_the_status(readings: &Readings) -> Vec<HealthyWorkload> {
    readings.iter().take(MOST_IN_STATUS).map(|(before, _)| before.clone()).collect()
}

fn describe(readings: &Readings) -> String {
    let first = readings.first().map(|(before, health)| health.describe(before)).unwrap_or_default();
    match readings.len() {
        0 | 1 => first,
        all => format!("{first} ({} more have not recovered either)", all - 1),
    }
}
