//! Puts in the history how a Machine's deletion ended, where the record of its drain does not say so.

use chrono::SubsecRound;
use decant_api::{
    Condition, ConditionType, DeletionStage, Machine, MadeFor, NodeDrain, Purpose, Reason, RequestResult,
    RequesterKind, names,
};
use decant_core::{Custom, text};
use decant_runtime::{Store, clock};

use super::requests::DELETION_LABEL;
use crate::{
    cluster::{Records, WasDrained},
    controllers::requesters::conclusion::RequestForNode,
};

/// Records that the node of `machine` is kept after all. A Machine whose deletion never began has nothing to undo.
pub async fn conclude_undone(drains: &Store<NodeDrain>, records: &Records, machine: &Machine) {
    if let Some(stage) = machine.stage() {
        let message = format!("the deletion was undone in the stage {stage}, and the node stays in the cluster");
        deletion(machine)
            .conclude(drains, records, RequestResult::Undone, &message, clock::now().trunc_subsecs(0))
            .await;
    }
}

/// Records that the host of `machine` has been removed.
pub(super) async fn conclude_removed(drains: &Store<NodeDrain>, records: &Records, machine: &Machine) {
    let drained = machine.status.as_ref().and_then(|status| status.conditions.get(ConditionType::Drained));
    // A Machine that was drained has a NodeDrain, whose release records the outcome `Removed` by itself.
    if drained.and_then(Condition::known_reason).is_some_and(Reason::means_drained) {
        return;
    }
    let message = drained.map(|drained| drained.message.as_str()).unwrap_or_default();
    deletion(machine).conclude(drains, records, RequestResult::Removed, message, clock::now().trunc_subsecs(0)).await;
}

fn deletion(machine: &Machine) -> RequestForNode {
    let node = machine.node_ref().map(|node| node.name.as_str()).or(machine.spec.node_name.as_deref());
    let is_before_its_drain = machine.stage().is_some_and(|stage| stage < DeletionStage::Draining);
    RequestForNode {
        drained: if is_before_its_drain { WasDrained::No } else { WasDrained::Unknown },
        requester: DELETION_LABEL,
        id: machine.id().to_string(),
        node: node.unwrap_or(machine.name()).to_owned(),
        made_for: MadeFor { kind: RequesterKind::Machine, name: machine.name().to_owned(), revision: None },
        user: machine.annotation(names::USER).map(|user| text::shorten(user, 256)),
        reason: format!("Machine {} is being deleted", machine.name()),
        purpose: Purpose::Removal,
        requested_at: machine.deleted().unwrap_or_else(clock::now),
    }
}
