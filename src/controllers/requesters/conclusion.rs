//! Lets a requester put in the history how its request for a node ended. A NodeDrain shows only how the drain went, and
//! cannot show that a removal was undone, or that a rollout's work failed.

use decant_api::{Conclusion, DrainRecordSpec, MadeFor, NodeDrain, Purpose, RequestResult, Time, names};
use decant_core::{Custom, text};
use decant_rules::history::{self, RecordName};
use decant_runtime::{Store, retrying};
use serde_json::json;
use tracing::warn;

use super::request;
use crate::cluster::{Amendment, DrainLookups, Records, WasDrained};

/// The `result` of a DrainRecord whose request ended without a NodeDrain.
pub const NOT_DRAINED: &str = "NotDrained";

/// A requester's request for one node, whether or not that has led to a NodeDrain.
pub struct RequestForNode {
    /// The values of the labels that the request's NodeDrains have.
    pub requester: &'static str,
    pub id: String,
    pub node: String,
    pub made_for: MadeFor,
    pub user: Option<String>,
    pub reason: String,
    pub purpose: Purpose,
    pub requested_at: Time,
    pub drained: WasDrained,
}

impl RequestForNode {
    /// Records that the request had this `result` at the time `at`. A repeated call changes nothing, and a failure is
    /// only logged.
    ///
    /// While the request has a NodeDrain, the conclusion goes in an annotation, which the NodeDrain's release copies to
    /// the DrainRecord. Otherwise the conclusion is added to the request's record.
    pub async fn conclude(
        self,
        drains: &Store<NodeDrain>,
        records: &Records,
        result: RequestResult,
        message: &str,
        at: Time,
    ) {
        if !records.are_kept() {
            return;
        }
        let conclusion = Conclusion { result, at, message: text::shorten(&text::one_line(message), 500) };
        let latest_drain = || {
            let is_its = |drain: &NodeDrain| {
                request::label_of(drain) == Some(self.requester) && request::id_of(drain) == Some(&self.id)
            };
            drains.of_node(&self.node).into_iter().filter(|drain| is_its(drain)).max_by_key(|drain| drain.created())
        };
        let annotate = async || {
            let Some(drain) = latest_drain() else { return Ok(false) };
            let mut conclusions = history::conclusions_of(&drain);
            if history::add_conclusion(&mut conclusions, &conclusion) {
                // The release of a deleted NodeDrain may already have copied the annotation.
                if drain.is_deleting() {
                    return Ok(false);
                }
                let annotations = json!({names::CONCLUSIONS: serde_json::to_string(&conclusions)?});
                drains.patch(&drain, json!({"metadata": {"annotations": annotations}})).await?;
            }
            Ok(true)
        };
        match (retrying(annotate).await, latest_drain()) {
            (Ok(true), _) => {}
            (Ok(false), Some(deleted)) => {
                records.amend(RecordName::of(&deleted), Amendment::Conclusion(conclusion)).await;
            }
            (Ok(false), None) => {
                let drained = self.drained;
                records.conclude(self.blank_record(at), drained, conclusion).await;
            }
            (Err(error), _) => warn!(%error, node = self.node, %result, "cannot note a conclusion for the history"),
        }
    }

    fn blank_record(self, ended_at: Time) -> DrainRecordSpec {
        DrainRecordSpec {
            node_name: self.node,
            requester: Some(self.requester.to_owned()),
            request_id: Some(self.id),
            made_for: Some(self.made_for),
            user: self.user,
            reason: Some(self.reason),
            purpose: self.purpose,
            requested_at: self.requested_at,
            released_at: Some(ended_at),
            result: NOT_DRAINED.to_owned(),
            message: "the request ended without a drain".to_owned(),
            ..DrainRecordSpec::default()
        }
    }
}
