//! The first checks of a Machine's deletion, up to the point at which its `Drained` condition becomes true. They wait
//! for a person's confirmation, decide whether the drain is skipped, wait for the pre-drain hooks, and then ask for a
//! NodeDrain and copy its progress to the Machine.
//!
//! A hook is an annotation or spec entry of the Machine that makes the deletion wait until the hook's owner removes it.
//! The link is the result of looking for the Machine's Node. It is in doubt if a Node may belong to the Machine but
//! cannot be linked to it, for example because several Nodes match or because another Machine has the Node. A blocker
//! is a pod that keeps the drain from finishing. A `?` ends the decision if a check has to wait or lacks a fact.

use decant_api::{
    ConditionType::{Drainable, Drained, Terminable, VolumesDetached},
    DeletionStage as Stage, EventReason, NodeDrain, Reason, Target, names,
};
use decant_core::Custom;
use decant_rules::model::Event;

use super::{Check, Decider, Need, PASS, Read, Snapshot, Step, WAIT, fact_or_ask};
use crate::controllers::machine::{
    hooks::{self, HookPoint},
    link::Link,
};

impl Decider<'_> {
    /// Waits while the Machine has the `confirm` hook of `decant adopt --protect`. The deletion may be a mistake, so
    /// nothing else happens. The stage does not advance either, so the owners of other hooks do not start their work.
    pub(super) fn confirmation(&mut self) -> Check {
        let Some(message) = hooks::awaiting_confirmation(self.seen.machine) else { return PASS };
        self.decision.step = Step::Suspend;
        self.decision.status.conditions.remove(VolumesDetached);
        self.decision.status.conditions.remove(Terminable);
        self.wait_for_hooks(message)
    }

    /// Passes once the node is drained, or once the drain is skipped.
    pub(super) fn drain(&mut self) -> Check {
        let Snapshot { machine, link, drain, facts, .. } = *self.seen;
        // Any NodeDrain stops evicting unless `request` replaces this step, so every wait or skip before that call also
        // stops the evictions.
        self.decision.step = Step::Suspend;
        if self.decision.status.conditions.is_true(Drained) {
            if self.drain_was_skipped() || link.node().is_none() {
                return PASS;
            }
            // The earlier drain counts only while its finished NodeDrain exists. If someone deleted the NodeDrain, the
            // node has been back in service and has to be drained again.
            if drain.is_some_and(NodeDrain::is_finished) {
                return self.request(Target::Drained);
            }
            self.decision.status.conditions.remove(VolumesDetached);
            self.decision.status.conditions.remove(Terminable);
        }
        self.unless_paused(Drained)?;
        self.unless_the_node_is_unknown(Drained)?;
        let is_excluded = machine.is_annotated(names::EXCLUDE_DRAINING);
        match link {
            Link::None | Link::InDoubt(..) => {
                // The pre-drain hooks still apply when the Node is gone, because their work, such as removing a member
                // from etcd, concerns the host.
                if self.decision.status.node_ref.is_some() && !is_excluded {
                    self.pre_drain_hooks()?;
                }
                // This ends the decision so that the caller looks for the Node on the API server and decides again. A
                // Node that the cache had missed is then seen before the drain is skipped.
                fact_or_ask(facts.no_node.then_some(()), || Need::Read(Read::NoNode))?;
                // A Node in doubt is forgotten. Otherwise a later decision could link the Machine to that Node through
                // `nodeRef`, and delete the Node undrained.
                if *link != Link::None {
                    self.decision.status.node_ref = None;
                }
                return self.skip(Reason::NodeGone, "the Machine has no node to drain");
            }
            Link::Node(_) if is_excluded => {
                return self.skip(Reason::Skipped, "an annotation excludes the node from draining");
            }
            Link::Node(_) => {}
        }

        self.pre_drain_hooks()?;
        self.reach(Stage::Draining);
        self.request(Target::Drained)?;
        // `set` returns true only if the condition's reason or message changes, so the Event is not repeated.
        if self.set(Drainable, true, Reason::NoHooks, "no pre-drain hook is present") {
            self.decision.events.push(Event::normal(
                EventReason::DrainProceeds,
                "no pre-drain hook blocks the deletion; draining the node",
            ));
        }
        self.copy_drain_status()
    }

    fn pre_drain_hooks(&mut self) -> Check {
        self.reach(Stage::PreDrainHooks);
        hooks::why_waiting(self.seen.machine, HookPoint::PreDrain).map_or(PASS, |message| self.wait_for_hooks(message))
    }

    fn wait_for_hooks(&mut self, message: String) -> Check {
        self.set(Drained, false, Reason::HookPresent, &message);
        if self.set(Drainable, false, Reason::HookPresent, &message) {
            self.decision.events.push(Event::normal(EventReason::DrainBlocked, message));
        }
        WAIT
    }

    fn skip(&mut self, reason: Reason, message: &str) -> Check {
        self.set(Drainable, true, reason, message);
        self.set(Drained, true, reason, message);
        self.decision.events.push(Event::normal(EventReason::DrainSkipped, message));
        self.reach(Stage::DetachingVolumes);
        PASS
    }

    /// Copies the NodeDrain's `Drained` condition to the Machine, and passes once that condition is true.
    fn copy_drain_status(&mut self) -> Check {
        // An unfinished NodeDrain that only cordons, or whose status still says so, has no progress to report.
        let drain = self.seen.drain.filter(|drain| drain.spec.target == Target::Drained || drain.is_finished());
        let reported = drain.and_then(NodeDrain::drained).and_then(|drained| Some((drained, drained.known_reason()?)));
        let Some((drained, reason)) = reported.filter(|(_, reason)| *reason != Reason::CordonOnly) else {
            self.set(Drained, false, Reason::Draining, "evicting pods");
            return WAIT;
        };
        // While no pod blocks the drain, the NodeDrain's message changes with every pod that is evicted. The Machine
        // gets a fixed message in that case, so that its status is not written as often.
        let is_routine =
            reason == Reason::Draining && drain.is_some_and(|drain| drain.has_started() && drain.blockers().is_empty());
        self.set(Drained, drained.is_true(), reason, if is_routine { "evicting pods" } else { &drained.message });
        if drained.is_true() {
            self.decision.events.push(Event::normal(EventReason::DrainSucceeded, &drained.message));
            return PASS;
        }
        let mut causes: Vec<_> =
            drain.iter().flat_map(|drain| drain.blockers()).map(|blocker| blocker.reason).collect();
        causes.dedup();
        if reason != Reason::Draining || !causes.is_empty() {
            let event = Event::normal(EventReason::DrainRequeued, format!("{reason}: {}", drained.message));
            // `once_per` records the Event only once for each combination of the reason and the blockers' reasons,
            // although the message changes as pods leave.
            self.decision.events.push(event.once_per(format!("{reason} {causes:?}")));
        }
        WAIT
    }
}
