//! The stage of a Machine's deletion that follows the drain: waiting for the volumes of the evicted pods to detach from
//! the node. The result is reported in the `VolumesDetached` condition. A node is called dead here once it has not been
//! Ready for 5 minutes.
//!
//! The host is the physical or virtual machine behind the Node. The infrastructure object is the object that
//! `spec.infrastructureRef` names, and deleting that object destroys the host.

use decant_api::{
    ConditionType::{Terminable, VolumesDetached},
    DeletionStage as Stage, Reason, names,
};
use decant_core::{Custom, text};
use decant_rules::model::{Node, Readiness};

use super::{Check, Decider, Need, PASS, Read, Snapshot, WAIT, fact_or_ask};

impl Decider<'_> {
    pub(super) fn volumes(&mut self) -> Check {
        let Snapshot { machine, link, facts, now, .. } = *self.seen;
        self.unless_paused(Terminable)?;
        if self.decision.status.conditions.reason(Terminable) == Some(Reason::Paused) {
            self.decision.status.conditions.remove(Terminable);
        }
        self.reach(Stage::DetachingVolumes);
        // The condition from the previous decision tells when the wait began, and whether it has already timed out.
        let waited = self.decision.status.conditions.get(VolumesDetached).cloned();
        let (reason, message) = match link.node() {
            _ if waited.as_ref().is_some_and(|waited| waited.known_reason() == Some(Reason::TimedOut)) => return PASS,
            _ if self.drain_was_skipped() => (Reason::Skipped, "the drain was skipped"),
            _ if machine.is_annotated(names::EXCLUDE_VOLUME_WAIT) => {
                (Reason::Skipped, "an annotation excludes the wait for volumes")
            }
            None => (Reason::NodeGone, "the node is gone"),
            Some(node) => {
                // `fact_or_ask(..)?` ends the decision so that the caller finds the attached volumes and decides again.
                let volumes = fact_or_ask(facts.volumes.as_ref(), || Need::Read(Read::Volumes(node.clone())))?;
                let unreachable = node.readiness() == Readiness::Unreachable;
                let since = waited.filter(|waited| !waited.is_true()).map_or(now, |waited| waited.last_transition_time);
                let deadline = machine.spec.volume_detach_timeout.map(|timeout| since + timeout.delta());
                // `Some(Ok(None))` means that the final check has passed and found no infrastructure object, so decant
                // will not be stopping the host. The object's name may simply be mistyped, with the host still running.
                let ends_host = machine.spec.infrastructure_ref.is_some() && facts.final_check != Some(Ok(None));
                if volumes.is_empty() {
                    (Reason::Detached, "no volume of an evicted pod is attached")
                } else if unreachable && ends_host && node.is_dead(now) {
                    (Reason::Unreachable, "the node is unreachable; deleting its infrastructure will stop the host")
                } else if unreachable && node.has_taint(names::OUT_OF_SERVICE_TAINT) {
                    (Reason::Unreachable, "the node is unreachable, and has the out-of-service taint")
                } else if deadline.is_some_and(|deadline| now >= deadline) {
                    (Reason::TimedOut, "volumeDetachTimeout passed with volumes still attached")
                } else {
                    // The wait for an unreachable node lasts until the node counts as dead, because a node that is
                    // unreachable only briefly resumes unmounting its volumes when it comes back.
                    let dead_from = node.dead_from().filter(|_| unreachable && ends_host);
                    self.decision.next = deadline.into_iter().chain(dead_from).min();
                    return self.await_volumes(node, volumes);
                }
            }
        };
        self.set(VolumesDetached, true, reason, message);
        PASS
    }

    fn await_volumes(&mut self, node: &Node, volumes: &[String]) -> Check {
        let volumes = text::list(volumes, 5);
        if node.readiness() == Readiness::Unreachable {
            let message = format!(
                "the node is unreachable and may still be writing to {volumes}; make sure that the host is off, then: \
                 kubectl taint node {} {}=nodeshutdown:NoExecute",
                node.name(),
                names::OUT_OF_SERVICE_TAINT,
            );
            self.set(VolumesDetached, false, Reason::WaitingForOutOfService, &message);
        } else {
            let message =
                format!("waiting for {volumes} to detach; check the CSI driver, or set spec.volumeDetachTimeout");
            self.set(VolumesDetached, false, Reason::VolumesAttached, &message);
        }
        WAIT
    }
}
