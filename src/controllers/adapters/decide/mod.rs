//! What to do next for one of another system's Machines. No I/O.

#[cfg(test)]
mod tests;

use chrono::TimeDelta;
use decant_api::{DefaultAction, NodeDrain, Reason, Suggestion, Time, names};
use decant_core::{Custom, Labels, text};
use decant_rules::{
    model::{ForeignMachine, Node},
    policy::Wait,
};
use serde_json::Value;

use super::{
    drain_rules::DrainRules,
    marks, report, requests,
    turn::{self, Surroundings, Turn},
};
use crate::controllers::requesters::request::Request;

/// How soon something that no watch announces is looked at again, at first and once it has lasted.
const FIRST_POLL: TimeDelta = TimeDelta::seconds(3);
const LONGEST_POLL: TimeDelta = TimeDelta::minutes(1);

pub struct Snapshot<'a> {
    pub machine: &'a ForeignMachine,
    pub surroundings: &'a Surroundings,
    pub shard: &'a str,
    pub rules: &'a DrainRules,
    pub node: NodeView<'a>,
    /// Why no engine serves the Node's cluster.
    pub engine_problem: Option<&'a Wait>,
    pub now: Time,
}

/// What is known from the cluster that has the Node.
#[derive(Clone, Copy)]
pub enum NodeView<'a> {
    Loading,
    Unavailable(&'a Wait),
    Absent,
    /// With the Machine's NodeDrain, unless there is none or it is being released.
    Present(&'a Node, Option<&'a NodeDrain>),
}

/// What this reconcile has found out so far. Each answers a [`Need`].
#[derive(Default)]
pub struct Facts {
    pub is_machine_fresh: bool,
    pub fresh_node: Option<Result<(), Wait>>,
    pub request: Option<Result<(), Wait>>,
    pub may_surge: Option<bool>,
    /// True only if a read has shown that the infrastructure machine is gone, or is being deleted.
    pub is_infrastructure_going: Option<bool>,
    /// `Ok` unless the deletion would destroy local volumes that are protected.
    pub local_volumes: Option<Result<(), Wait>>,
    /// If the node is safe to end, the pods that stay and may hold up its own controller's wait for volumes.
    pub safety: Option<Result<Vec<String>, Wait>>,
}

pub type Need = decant_runtime::Need<Read, Write>;

/// A read whose answer the decision depends on.
#[derive(strum::IntoStaticStr)]
pub enum Read {
    /// The Machine, its Cluster, its namespace, its rules and the other Machines of its KubeadmControlPlane.
    FreshMachine,
    FreshNode,
    /// Whether the engine has them.
    SurgeRights,
    Infrastructure,
    LocalVolumes,
    Safety,
}

/// A write whose outcome the decision depends on.
#[derive(strum::IntoStaticStr)]
pub enum Write {
    /// Make this NodeDrain, or bring it into line.
    Request(Box<Request>),
}

/// What is done with the Machine's NodeDrain, if it has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DrainChange {
    #[default]
    Keep,
    /// The NodeDrain stops evicting, and keeps its cordon.
    Suspend,
    /// The NodeDrain is deleted, which gives back its cordon and the control-plane lock.
    Withdraw,
}

impl DrainChange {
    /// For a Machine whose hook has come off with this result.
    fn after(result: Reason) -> Self {
        if report::is_drained(result) { Self::Keep } else { Self::Suspend }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub drain: DrainChange,
    /// Of the Machine.
    pub patch: Option<Value>,
    /// For the Machine's condition.
    pub report: Option<Wait>,
    /// For an event, with what tells it from others of its reason.
    pub news: Option<(Wait, String)>,
    pub next: Option<Time>,
}

/// How the drain of a Machine whose turn has come stands.
enum Progress {
    /// With the result, and what else there is to say.
    Finished(Reason, String),
    /// The Machine's own controller is to deal with the node. With the result and its cause.
    Left(Reason, String),
    /// The timeout runs.
    Unfinished(Wait),
    /// The timeout does not run.
    Queued(Wait),
    Loading,
}

pub fn decide(seen: &Snapshot, facts: &Facts) -> Result<Decision, Need> {
    let mut decider = Decider { seen, facts, decision: Decision::default() };
    decider.decide()?;
    Ok(decider.decision)
}

struct Decider<'a> {
    seen: &'a Snapshot<'a>,
    facts: &'a Facts,
    decision: Decision,
}

impl Decider<'_> {
    fn decide(&mut self) -> Result<(), Need> {
        let Snapshot { machine, surroundings, shard, node, .. } = *self.seen;
        let has_begun = machine.meta.annotations.has(names::DRAIN_SINCE)
            || machine.drain_status().is_some()
            || matches!(node, NodeView::Present(_, Some(_)));
        match surroundings.turn(machine, shard) {
            Turn::Hook => self.decision.patch = marks::hook(machine, shard),
            Turn::Unhook(cause) => self.leave(Reason::Skipped, cause)?,
            Turn::Excluded => {
                self.decision.drain = DrainChange::Suspend;
                if !matches!(node, NodeView::Loading) && !self.waits_for_local_volumes()? {
                    self.leave(Reason::Skipped, turn::EXCLUDED.to_owned())?;
                }
            }
            Turn::Wait(wait) => {
                self.decision.drain = DrainChange::Suspend;
                self.decision.patch = marks::stop_timeout(machine);
                if has_begun || (machine.awaits_hooks() && wait.reason != Reason::NotRequested) {
                    self.say(wait, String::new());
                }
            }
            Turn::AfterOlderMachine(wait) => {
                // A NodeDrain exists if this Machine's drain began before decant saw the older Machine's deletion.
                if matches!(node, NodeView::Present(_, Some(_))) {
                    self.confirm()?;
                    self.decision.drain = DrainChange::Withdraw;
                }
                self.decision.patch = marks::draining(machine, shard, None);
                self.say(wait, "older Machine".to_owned());
            }
            Turn::Drain => self.drain()?,
            Turn::Passed(Some(result)) => {
                self.decision.drain = DrainChange::after(result);
                self.decision.report = Some(report::of_result(result, machine.system()));
            }
            Turn::Passed(None) if has_begun => {
                self.leave(Reason::HookRemoved, report::of_result(Reason::HookRemoved, machine.system()).message)?;
            }
            Turn::Passed(None) | Turn::OtherShard => {}
        }
        Ok(())
    }

    fn drain(&mut self) -> Result<(), Need> {
        let Snapshot { machine, surroundings, shard, now, .. } = *self.seen;
        match self.progress()? {
            Progress::Finished(..) | Progress::Left(..) if self.waits_for_local_volumes()? => {}
            Progress::Finished(result, remark) => self.hand_over(result, &remark)?,
            Progress::Left(result, cause) => self.leave(result, cause)?,
            Progress::Loading => {}
            Progress::Queued(wait) => {
                self.decision.patch = marks::draining(machine, shard, None);
                let with_way_on = surroundings.deletion_order.with_way_on(&wait, machine);
                self.say(with_way_on.unwrap_or_else(|| report::with_way_out(wait, machine)), String::new());
            }
            Progress::Unfinished(wait) => {
                let since = machine.drain_since().unwrap_or(now);
                // The stored time is rounded down.
                let deadline = machine
                    .drain_timeout()
                    .and_then(|timeout| since.checked_add_signed(timeout + TimeDelta::seconds(1)));
                if deadline.is_some_and(|deadline| now >= deadline) {
                    return if self.waits_for_local_volumes()? { Ok(()) } else { self.time_out(&wait) };
                }
                self.look_again_at(deadline);
                self.decision.patch = marks::draining(machine, shard, Some(since));
                self.say(report::with_way_out(wait, machine), self.blocker_reasons());
            }
        }
        Ok(())
    }

    fn progress(&mut self) -> Result<Progress, Need> {
        let Snapshot { machine, surroundings, rules, .. } = *self.seen;
        let (node, drain) = match self.seen.node {
            NodeView::Loading => return Ok(Progress::Loading),
            // An outage must not end every host that a policy was holding back.
            NodeView::Unavailable(wait) if machine.is_queued() => return Ok(Progress::Queued(wait.clone())),
            NodeView::Unavailable(wait) => return Ok(Progress::Unfinished(wait.clone())),
            NodeView::Absent => {
                return Ok(match self.facts.fresh_node.clone().ok_or(Need::Read(Read::FreshNode))? {
                    Ok(()) => Progress::Left(Reason::NodeGone, "the Machine's node is gone".to_owned()),
                    Err(wait) => self.failed(wait),
                });
            }
            NodeView::Present(node, drain) => (node, drain),
        };
        if self.is_host_going(node, drain)? {
            let cause = "the Machine's infrastructure is gone or is being deleted, so a drain would protect nothing";
            return Ok(Progress::Left(Reason::Skipped, cause.to_owned()));
        }
        let mut request = requests::removal(machine, node, drain);
        // These Machines have no setting for it, and such a budget would otherwise hold the drain for ever.
        let mut blockers = drain.iter().flat_map(|drain| drain.blockers());
        if request.spec.default_action != DefaultAction::Surge
            && blockers.any(|blocker| blocker.suggestion == Some(Suggestion::Surge))
            && self.facts.may_surge.ok_or(Need::Read(Read::SurgeRights))?
        {
            request.spec.default_action = DefaultAction::Surge;
        }
        let no_labels = Labels::default();
        let cluster = surroundings.cluster.as_ref().map_or(&no_labels, |cluster| &cluster.meta.labels);
        let rules = rules.for_machine(machine, cluster, request.spec.default_action);
        match why_in_doubt(machine, node).map_or(rules.map_err(|why| Wait::new(Reason::InvalidRules, why)), Err) {
            Ok(rules) => request.spec.rules = rules,
            Err(wait) => {
                self.decision.drain = DrainChange::Suspend;
                return Ok(Progress::Unfinished(wait));
            }
        }
        if let Some(drain) = drain.filter(|drain| request.is_met_by(drain)) {
            return self.progress_of(node, drain);
        }
        self.confirm()?;
        let wait = match self.facts.request.clone().ok_or_else(|| Need::Write(Write::Request(request.into())))? {
            Ok(()) => Wait::new(Reason::Draining, "waiting for its earlier NodeDrain to be released"),
            Err(wait) => wait,
        };
        // It may be going by rules that no longer hold.
        if wait.reason == Reason::InvalidRules {
            self.decision.drain = DrainChange::Suspend;
        }
        Ok(self.failed(wait))
    }

    /// Whether the host has been taken away already. Cluster API skips its own drain then, from version 1.14.
    fn is_host_going(&mut self, node: &Node, drain: Option<&NodeDrain>) -> Result<bool, Need> {
        let machine = self.seen.machine;
        if machine.reports_no_infrastructure() {
            return Ok(true);
        }
        // Nothing watches the infrastructure machine, so it is read only while the drain may well be waiting in vain.
        let is_in_doubt =
            |drain: &NodeDrain| !drain.is_finished() && (!node.is_ready() || !drain.blockers().is_empty());
        if machine.infrastructure_ref().is_none() || !drain.is_some_and(is_in_doubt) {
            return Ok(false);
        }
        self.poll();
        self.facts.is_infrastructure_going.ok_or(Need::Read(Read::Infrastructure))
    }

    fn progress_of(&mut self, node: &Node, drain: &NodeDrain) -> Result<Progress, Need> {
        let wait = report::of_drain(drain);
        if drain.is_finished() && report::is_drained(wait.reason) && !drain.has_late_pods() {
            self.confirm()?;
            return Ok(match self.facts.safety.clone().ok_or(Need::Read(Read::Safety))? {
                Ok(staying) => Progress::Finished(wait.reason, about_volumes(&staying)),
                Err(obstacle) if matches!(obstacle.reason, Reason::ControlPlaneBusy | Reason::LastControlPlane) => {
                    self.poll();
                    Progress::Queued(obstacle)
                }
                Err(obstacle) => self.failed(obstacle),
            });
        }
        // The holder of the lock may itself be waiting for this member's removal.
        if wait.reason == Reason::ControlPlaneBusy
            && let Some(dead_from) = node.dead_from()
        {
            if self.seen.now >= dead_from {
                let cause = format!(
                    "this control-plane node is dead, and another is held, so {} deals with it",
                    self.seen.machine.system()
                );
                return Ok(self
                    .facts
                    .fresh_node
                    .clone()
                    .ok_or(Need::Read(Read::FreshNode))?
                    .map_or_else(|wait| self.failed(wait), |()| Progress::Left(Reason::Skipped, cause)));
            }
            self.look_again_at(Some(dead_from));
        }
        let is_queued = matches!(
            wait.reason,
            Reason::Queued | Reason::ControlPlaneBusy | Reason::LastControlPlane | Reason::LocalVolumes
        );
        let late = || {
            Wait::new(
                Reason::LatePods,
                format!("waiting for pods that came after the drain; see NodeDrain {}", drain.name()),
            )
        };
        let wait = self.seen.engine_problem.cloned().or(drain.has_late_pods().then(late)).unwrap_or(wait);
        Ok(if is_queued { Progress::Queued(wait) } else { Progress::Unfinished(wait) })
    }

    /// The final check before the hook comes off, whatever the cause. Admission has looked for local volumes too, but one
    /// may have been bound since, and a node that is not drained is never admitted.
    fn waits_for_local_volumes(&mut self) -> Result<bool, Need> {
        if !matches!(self.seen.node, NodeView::Present(..)) {
            return Ok(false);
        }
        let Err(wait) = self.facts.local_volumes.clone().ok_or(Need::Read(Read::LocalVolumes))? else {
            return Ok(false);
        };
        self.poll();
        self.say(wait, String::new());
        Ok(true)
    }

    fn failed(&mut self, wait: Wait) -> Progress {
        self.poll();
        Progress::Unfinished(wait)
    }

    fn poll(&mut self) {
        let Snapshot { machine, node, now, .. } = *self.seen;
        let drained_at = if let NodeView::Present(_, Some(drain)) = node { drain.completed_at() } else { None };
        let waited = now - drained_at.or(machine.meta.deletion_timestamp).unwrap_or(now);
        self.look_again_at(Some(now + (waited / 4).clamp(FIRST_POLL, LONGEST_POLL)));
    }

    fn time_out(&mut self, wait: &Wait) -> Result<(), Need> {
        let (remark, system) = (format!(". It was held by: {}", wait.message), self.seen.machine.system());
        // Where only decant was in the way, the Machine's own controller may well be able to drain.
        let is_decants_own = matches!(
            wait.reason,
            Reason::InvalidRules
                | Reason::InvalidKubeconfig
                | Reason::NoEngine
                | Reason::DrainError
                | Reason::CheckFailed
        );
        if is_decants_own {
            self.leave(Reason::TimedOut, format!("decant could not drain in time, so {system} does{remark}"))
        } else {
            self.hand_over(Reason::TimedOut, &remark)
        }
    }

    fn hand_over(&mut self, result: Reason, remark: &str) -> Result<(), Need> {
        self.confirm()?;
        let report = report::of_result(result, self.seen.machine.system());
        self.decision.drain = DrainChange::after(result);
        self.decision.patch = Some(marks::hand_over(self.seen.machine, result));
        self.decision.news = Some((Wait::new(result, format!("{}{remark}", report.message)), String::new()));
        self.decision.report = Some(report);
        Ok(())
    }

    /// Takes the hook off, and leaves the drain to the Machine's own controller.
    fn leave(&mut self, result: Reason, cause: String) -> Result<(), Need> {
        let machine = self.seen.machine;
        self.decision.drain = DrainChange::Suspend;
        self.decision.patch = marks::unhook(machine, result);
        if self.decision.patch.is_some() {
            self.confirm()?;
            self.decision.news = machine.meta.is_deleting().then(|| (Wait::new(result, cause), String::new()));
        }
        Ok(())
    }

    /// Nothing is evicted, and no hook comes off, on the word of stores that may lag behind a pause.
    fn confirm(&self) -> Result<(), Need> {
        if self.facts.is_machine_fresh { Ok(()) } else { Err(Need::Read(Read::FreshMachine)) }
    }

    fn say(&mut self, wait: Wait, occasion: String) {
        self.decision.news = Some((wait.clone(), occasion));
        self.decision.report = Some(wait);
    }

    fn look_again_at(&mut self, at: Option<Time>) {
        self.decision.next = self.decision.next.into_iter().chain(at).min();
    }

    fn blocker_reasons(&self) -> String {
        let NodeView::Present(_, Some(drain)) = self.seen.node else { return String::new() };
        let reasons: std::collections::BTreeSet<_> = drain.blockers().iter().map(|blocker| blocker.reason).collect();
        text::list(reasons, 20)
    }
}

/// Why the Node of that name may be another host's.
fn why_in_doubt(machine: &ForeignMachine, node: &Node) -> Option<Wait> {
    let (own, its) = (machine.provider_id(), node.spec.provider_id.as_deref());
    // Azure's providers differ in the case that they write.
    let has_its_id = own.is_none_or(|own| its.is_some_and(|its| its.eq_ignore_ascii_case(own)));
    let is_linked = its.is_none() && machine.node_uid() == Some(&node.meta.uid);
    (!has_its_id && !is_linked).then(|| {
        let (name, own, its) = (node.name(), own.unwrap_or_default(), its.unwrap_or_default());
        let message =
            format!("node {name} has the providerID {its:?}, and the Machine {own:?}, so it may be another host's");
        Wait::new(Reason::NodeAmbiguous, message)
    })
}

fn about_volumes(staying: &[String]) -> String {
    if staying.is_empty() {
        return String::new();
    }
    format!(
        ". It may wait for the volumes of {}, which only decant skips; label such pods cluster.x-k8s.io/drain=skip",
        text::list(staying, 3)
    )
}
