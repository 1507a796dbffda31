//! Decides what to do next for one Machine of Cluster API or OpenShift. This module does no I/O. When it needs a fact
//! from an API server, it returns a [`Need`], and the caller fetches the fact and decides again.
//!
//! decant's pre-drain hook makes a deleted Machine wait while a NodeDrain drains its node. decant can remove the hook
//! in two ways. `end_drain` also excludes the node from the drain of the Machine's own controller, whereas `leave` lets
//! that controller drain the node itself.
//!
//! A [`Turn`] says what the Machine needs from decant at the moment. A [`Wait`] is a reason and a message to report,
//! and is also used for the result of a drain that has ended. The engine is the drain controller that carries out
//! NodeDrains in the Node's cluster, and a blocker is a pod that keeps a drain from finishing.
//!
//! The control-plane lock lets decant take only one control-plane node out of service at a time. Local volumes keep
//! their data on the host. They are protected, so that a removal waits, unless the `decant.dev/allow-data-loss`
//! annotation or a DrainPolicy allows their loss. By default the volumes of a node that has not been Ready for 5
//! minutes are not protected either.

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

/// The shortest and the longest interval for polling something that no watch reports. The interval grows as the wait
/// goes on.
const FIRST_POLL: TimeDelta = TimeDelta::seconds(3);
const LONGEST_POLL: TimeDelta = TimeDelta::minutes(1);

/// What the caches show about one Machine when a decision is made.
pub struct Snapshot<'a> {
    pub machine: &'a ForeignMachine,
    pub surroundings: &'a Surroundings,
    /// The shard that this adapter serves, which is a value of the `decant.dev/serve` label.
    pub shard: &'a str,
    pub rules: &'a DrainRules,
    pub node: NodeView<'a>,
    /// Why no drain controller is working in the Node's cluster, if that is the case.
    pub engine_problem: Option<&'a Wait>,
    pub now: Time,
}

/// What is known from the cluster that has the Node.
#[derive(Clone, Copy)]
pub enum NodeView<'a> {
    Loading,
    Unavailable(&'a Wait),
    Absent,
    /// The Node exists. The second field is the Machine's NodeDrain, unless there is none or it is being deleted.
    Present(&'a Node, Option<&'a NodeDrain>),
}

/// What this reconcile has found out so far. Each field has the result of one [`Need`], and is `None` or false until
/// that read or write has been made.
#[derive(Default)]
pub struct Facts {
    /// Whether the Machine has been read from the API server. The checks of local volumes and of safety reset this
    /// field, because the Machine or its Cluster may have been paused while they ran.
    pub is_machine_fresh: bool,
    /// The result of listing the Node from the API server. `Ok` says only that the list succeeded, and the snapshot
    /// shows whether the Node exists.
    pub fresh_node: Option<Result<(), Wait>>,
    /// The result of creating or updating the NodeDrain.
    pub request: Option<Result<(), Wait>>,
    /// True only if a read has shown that the infrastructure machine is gone, or is being deleted.
    pub is_infrastructure_going: Option<bool>,
    /// `Ok` unless the deletion would destroy local volumes that are protected.
    pub local_volumes: Option<Result<(), Wait>>,
    /// The result of the final check before the host may be deleted. `Ok` lists the pods that are left on the node and
    /// whose volumes the Machine's own controller may wait for. `Err` says why the hook has to stay.
    pub safety: Option<Result<Vec<String>, Wait>>,
}

pub type Need = decant_runtime::Need<Read, Write>;

/// A read whose answer the decision depends on.
#[derive(strum::IntoStaticStr)]
pub enum Read {
    /// Reads from the API server the Machine, its Cluster, its namespace, the MachineDrainRules, and the other Machines
    /// of its KubeadmControlPlane.
    FreshMachine,
    /// Lists the Machine's Node from the API server.
    FreshNode,
    /// Reads whether the infrastructure machine is gone or is being deleted.
    Infrastructure,
    /// Checks whether the deletion would destroy protected local volumes.
    LocalVolumes,
    /// Makes the final check that the host of the drained node may be deleted.
    Safety,
}

/// A write whose outcome the decision depends on.
#[derive(strum::IntoStaticStr)]
pub enum Write {
    /// Create this NodeDrain, or update the existing NodeDrain to match it.
    Request(Box<Request>),
}

/// What is done with the Machine's NodeDrain, if it has one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DrainChange {
    #[default]
    Keep,
    /// The NodeDrain stops evicting, and keeps its cordon. If it has not been allowed to start and the node is not out
    /// of service, it is deleted instead.
    Suspend,
    /// The NodeDrain is deleted, which lifts its cordon and frees the control-plane lock.
    Withdraw,
}

impl DrainChange {
    /// Returns the change for a Machine whose hook was removed with `result`. Evictions stop unless the node was
    /// drained.
    fn after(result: Reason) -> Self {
        if result.means_drained() { Self::Keep } else { Self::Suspend }
    }
}

#[derive(Debug, Default, PartialEq)]
pub struct Decision {
    pub drain: DrainChange,
    /// A merge patch for the Machine.
    pub patch: Option<Value>,
    /// The reason and the message for decant's condition on the Machine.
    pub report: Option<Wait>,
    /// The reason and the message for an event, and the event's occasion. The occasion is a key that tells the event
    /// from others with the same reason, and each occasion is recorded only once.
    pub news: Option<(Wait, String)>,
    /// When to reconcile again even if nothing changes.
    pub next: Option<Time>,
}

/// The state of the drain for a Machine that is waiting only for decant's hook.
enum Progress {
    /// The drain is finished. The fields are the result, and a remark to append to the event's message.
    Finished(Reason, String),
    /// decant leaves the node to the Machine's own controller. The fields are the result and its cause.
    Left(Reason, String),
    /// The drain is under way or is failing. This time counts against the Machine's drain timeout.
    Unfinished(Wait),
    /// The drain waits for a DrainPolicy, for the control plane or for protected local volumes. This time does not
    /// count against the Machine's drain timeout.
    Queued(Wait),
    Loading,
}

/// Returns the decision, or as `Err` the read or write that has to be made before a decision is possible.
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
            // Someone else has removed the hook during the drain, so decant stops evicting and records that.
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
            // `waits_for_local_volumes` has already reported the wait and scheduled a poll if it returns true.
            Progress::Finished(..) | Progress::Left(..) if self.waits_for_local_volumes()? => {}
            Progress::Finished(result, remark) => self.end_drain(result, &remark)?,
            Progress::Left(result, cause) => self.leave(result, cause)?,
            Progress::Loading => {}
            Progress::Queued(wait) => {
                self.decision.patch = marks::draining(machine, shard, None);
                // Both functions add advice for the operator to the message. Advice that takes the
                // KubeadmControlPlane's order into account is preferred to the general advice on removing the hook.
                let with_way_on = surroundings.deletion_order.with_way_on(&wait, machine);
                self.say(with_way_on.unwrap_or_else(|| report::with_way_out(wait, machine)), String::new());
            }
            Progress::Unfinished(wait) => {
                let since = machine.drain_since().unwrap_or(now);
                // The stored start time is rounded down to a whole second, so a second is added to keep the timeout
                // from ending early.
                let deadline = machine
                    .drain_timeout()
                    .and_then(|timeout| since.checked_add_signed(timeout + TimeDelta::seconds(1)));
                if deadline.is_some_and(|deadline| now >= deadline) {
                    return if self.waits_for_local_volumes()? { Ok(()) } else { self.time_out(&wait) };
                }
                self.look_again_at(deadline);
                self.decision.patch = marks::draining(machine, shard, Some(since));
                // The blockers' reasons are the occasion, so a new set of reasons gets an event of its own.
                self.say(report::with_way_out(wait, machine), self.blocker_reasons());
            }
        }
        Ok(())
    }

    /// Works out how far the drain has got, and asks for the NodeDrain to be created or updated if necessary. It may
    /// also suspend the NodeDrain or schedule another reconcile, through `self.decision`.
    fn progress(&mut self) -> Result<Progress, Need> {
        let Snapshot { machine, surroundings, rules, .. } = *self.seen;
        let (node, drain) = match self.seen.node {
            NodeView::Loading => return Ok(Progress::Loading),
            // A queued Machine stays queued while its cluster is unavailable. Otherwise an outage would let the
            // timeouts run out, and every host that a DrainPolicy was keeping in service would be deleted.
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
        // These Machines have no setting for the action, so decant itself replaces Evict where a PodDisruptionBudget
        // would otherwise block the drain for ever.
        let mut blockers = drain.iter().flat_map(|drain| drain.blockers());
        if request.spec.default_action == DefaultAction::Evict
            && blockers.any(|blocker| blocker.suggestion == Some(Suggestion::Surge))
        {
            request.spec.default_action = DefaultAction::Auto;
        }
        let no_labels = Labels::default();
        let cluster = surroundings.cluster.as_ref().map_or(&no_labels, |cluster| &cluster.meta.labels);
        let rules = rules.for_machine(machine, cluster, request.spec.default_action);
        // Evictions stop if the Node may be another host's, or if the MachineDrainRules are invalid. If both are so,
        // the doubt about the Node is reported.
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
        // A successful write updates the cache, so the next decision normally returns above. `Ok` gets here when an
        // earlier NodeDrain of the same name is still being deleted, so that nothing could be created.
        let wait = match self.facts.request.clone().ok_or_else(|| Need::Write(Write::Request(request.into())))? {
            Ok(()) => Wait::new(Reason::Draining, "waiting for the Machine's earlier NodeDrain to be released"),
            Err(wait) => wait,
        };
        // An existing NodeDrain may be evicting pods by rules that are out of date, so its evictions are stopped.
        if wait.reason == Reason::InvalidRules {
            self.decision.drain = DrainChange::Suspend;
        }
        Ok(self.failed(wait))
    }

    /// Whether the Machine's infrastructure is already gone or is being deleted. Since version 1.14, Cluster API skips
    /// its own drain in that case too.
    fn is_host_going(&mut self, node: &Node, drain: Option<&NodeDrain>) -> Result<bool, Need> {
        let machine = self.seen.machine;
        if machine.reports_no_infrastructure() {
            return Ok(true);
        }
        // decant does not watch the infrastructure machine. It polls that object only while the drain may be waiting
        // for a host that is gone, which is when the node is not Ready or a pod blocks the drain. The call to `poll`
        // below sets the timer for the next read.
        let is_in_doubt =
            |drain: &NodeDrain| !drain.is_finished() && (!node.is_ready() || !drain.blockers().is_empty());
        if machine.infrastructure_ref().is_none() || !drain.is_some_and(is_in_doubt) {
            return Ok(false);
        }
        self.poll();
        self.facts.is_infrastructure_going.ok_or(Need::Read(Read::Infrastructure))
    }

    /// Works out the progress from the status of a NodeDrain whose spec is up to date. A finished drain counts only
    /// once the pods that arrived after it have left, and the final safety check has passed.
    fn progress_of(&mut self, node: &Node, drain: &NodeDrain) -> Result<Progress, Need> {
        let wait = report::of_drain(drain);
        if drain.is_finished() && wait.reason.means_drained() && !drain.has_late_pods() {
            self.confirm()?;
            return Ok(match self.facts.safety.clone().ok_or(Need::Read(Read::Safety))? {
                Ok(staying) => Progress::Finished(wait.reason, about_volumes(&staying)),
                // No watch reports changes of the other control-plane Nodes, so the check is repeated on a timer.
                Err(obstacle) if matches!(obstacle.reason, Reason::ControlPlaneBusy | Reason::LastControlPlane) => {
                    self.poll();
                    Progress::Queued(obstacle)
                }
                Err(obstacle) => self.failed(obstacle),
            });
        }
        // A control-plane node is dead once it has not been Ready for 5 minutes. Such a node does not wait for the
        // control-plane lock, because the node that has the lock may itself be waiting for this member to be removed.
        if wait.reason == Reason::ControlPlaneBusy
            && let Some(dead_from) = node.dead_from()
        {
            if self.seen.now >= dead_from {
                let cause = format!(
                    "this control-plane node is dead, and another is out of service, so decant leaves this node to {}",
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
        // The Machine's drain timeout must not start before the drain controller has said whether the drain may start.
        let is_undecided =
            drain.drained().is_none() && self.seen.engine_problem.is_none() && drain.status_refusal().is_none();
        let is_queued = is_undecided
            || matches!(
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

    /// Returns true if the hook has to stay because the deletion would destroy protected local volumes, or because that
    /// check failed. In that case it also reports why, and schedules a poll. Returns false without a check if the Node
    /// is gone or its cluster cannot be read.
    ///
    /// The drain controller makes this check before it lets a NodeDrain start. The check is repeated here, whatever the
    /// result of the drain, because a volume may have been bound since, and because a node that is not drained never
    /// gets the drain controller's check.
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

    /// Returns `wait` as the progress, and schedules a poll so that whatever failed is tried again.
    fn failed(&mut self, wait: Wait) -> Progress {
        self.poll();
        Progress::Unfinished(wait)
    }

    /// Schedules another reconcile after a quarter of the time that has passed since the drain finished, or else since
    /// the Machine was deleted. The interval stays between [`FIRST_POLL`] and [`LONGEST_POLL`].
    fn poll(&mut self) {
        let Snapshot { machine, node, now, .. } = *self.seen;
        let drained_at = if let NodeView::Present(_, Some(drain)) = node { drain.completed_at() } else { None };
        let waited = now - drained_at.or(machine.meta.deletion_timestamp).unwrap_or(now);
        self.look_again_at(Some(now + (waited / 4).clamp(FIRST_POLL, LONGEST_POLL)));
    }

    /// Removes the hook because the Machine's drain timeout has run out. `wait` is what the drain was waiting for.
    fn time_out(&mut self, wait: &Wait) -> Result<(), Need> {
        let (remark, system) = (format!(". The drain was blocked by: {}", wait.message), self.seen.machine.system());
        // If the drain failed because of a problem with decant itself, the Machine's own controller may still be able
        // to drain the node, so it is allowed to try.
        let is_decants_own = matches!(
            wait.reason,
            Reason::InvalidRules
                | Reason::InvalidKubeconfig
                | Reason::NoEngine
                | Reason::DrainError
                | Reason::CheckFailed
        );
        if is_decants_own {
            self.leave(Reason::TimedOut, format!("decant could not drain in time, so {system} drains the node{remark}"))
        } else {
            self.end_drain(Reason::TimedOut, &remark)
        }
    }

    /// Removes the hook, and excludes the node from the drain of the Machine's own controller.
    fn end_drain(&mut self, result: Reason, remark: &str) -> Result<(), Need> {
        self.confirm()?;
        let report = report::of_result(result, self.seen.machine.system());
        self.decision.drain = DrainChange::after(result);
        self.decision.patch = Some(marks::end_drain(self.seen.machine, result));
        self.decision.news = Some((Wait::new(result, format!("{}{remark}", report.message)), String::new()));
        self.decision.report = Some(report);
        Ok(())
    }

    /// Removes the hook, and leaves the drain to the Machine's own controller.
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

    /// Asks for the Machine and its Cluster to be read from the API server, unless that has just been done. The caches
    /// may not show yet that either was paused, so decant never starts evictions or removes a hook based on the caches
    /// alone.
    fn confirm(&self) -> Result<(), Need> {
        if self.facts.is_machine_fresh { Ok(()) } else { Err(Need::Read(Read::FreshMachine)) }
    }

    /// Reports `wait` both in the Machine's condition and in an event. The event is recorded only once for each pair of
    /// reason and `occasion`, even if its message changes.
    fn say(&mut self, wait: Wait, occasion: String) {
        self.decision.news = Some((wait.clone(), occasion));
        self.decision.report = Some(wait);
    }

    /// Schedules another reconcile for `at`, unless an earlier one is already scheduled.
    fn look_again_at(&mut self, at: Option<Time>) {
        self.decision.next = self.decision.next.into_iter().chain(at).min();
    }

    fn blocker_reasons(&self) -> String {
        let NodeView::Present(_, Some(drain)) = self.seen.node else { return String::new() };
        let reasons: std::collections::BTreeSet<_> = drain.blockers().iter().map(|blocker| blocker.reason).collect();
        text::list(reasons, 20)
    }
}

/// Returns why the Node that the Machine names may belong to another host, or `None` if the Node is the Machine's own.
fn why_in_doubt(machine: &ForeignMachine, node: &Node) -> Option<Wait> {
    let (own, its) = (machine.provider_id(), node.spec.provider_id.as_deref());
    // The comparison ignores case, because Azure's providers write the same ID in different cases.
    let has_its_id = own.is_none_or(|own| its.is_some_and(|its| its.eq_ignore_ascii_case(own)));
    // A Node without a providerID still counts as the Machine's own if the Machine has recorded that Node's UID.
    let is_linked = its.is_none() && machine.node_uid() == Some(&node.meta.uid);
    (!has_its_id && !is_linked).then(|| {
        let (name, own, its) = (node.name(), own.unwrap_or_default(), its.unwrap_or_default());
        let message = format!(
            "node {name} has the providerID {its:?}, but the Machine has {own:?}, so the node may be another host's"
        );
        Wait::new(Reason::NodeAmbiguous, message)
    })
}

/// Returns the remark to append to the event's message about the pods that stay on the node with their volumes.
fn about_volumes(staying: &[String]) -> String {
    if staying.is_empty() {
        return String::new();
    }
    format!(
        ". Cluster API may wait for the volumes of {}, which only decant skips; label such pods cluster.x-k8s.io/drain=skip",
        text::list(staying, 3)
    )
}
