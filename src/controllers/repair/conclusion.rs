//! Puts in the history how a repair ended. A node that returns to service without having had any work needs no
//! conclusion, because the outcome of its drain says all that there is to say.

use decant_api::{MadeFor, Purpose, RepairStage, RequestResult, RequesterKind};

use super::{
    decide::RecordChange,
    record::{HostState, Record},
    requests,
};
use crate::{
    cluster::{Cluster, WasDrained},
    controllers::requesters::conclusion::RequestForNode,
};

/// Records the result of the repair, if the `change` that has just been stored on its Node gives the repair a result.
pub async fn conclude(cluster: &Cluster, RecordChange { node, policy, record, event, .. }: &RecordChange) {
    let Some((earlier, record)) = Record::on(node, policy).zip(record.as_ref()) else { return };
    let result = match record.stage {
        stage if stage == earlier.stage || !earlier.stage.holds_the_node() => return,
        RepairStage::Failed => RequestResult::Failed,
        RepairStage::Released => RequestResult::Released,
        RepairStage::Returned if record.host == HostState::Proven => RequestResult::Repaired,
        _ => return,
    };
    let failure = record.failure.as_deref().filter(|_| result == RequestResult::Failed);
    let message = failure.or(event.as_ref().map(|event| event.message.as_str())).unwrap_or_default();
    let request = RequestForNode {
        drained: WasDrained::Unknown,
        requester: requests::LABEL,
        id: requests::id(policy, record),
        node: node.name().to_owned(),
        made_for: MadeFor { kind: RequesterKind::RepairPolicy, name: policy.clone(), revision: None },
        user: None,
        reason: record.cause.clone(),
        purpose: Purpose::Maintenance,
        requested_at: record.started_at,
    };
    request.conclude(&cluster.drains, &cluster.records, result, message, record.since).await;
}
