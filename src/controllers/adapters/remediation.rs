//! Decides when Cluster API's MachineHealthCheck is told to leave a Machine alone. This file does no I/O.
//!
//! A rollout takes a node down on purpose, and a MachineHealthCheck would delete the Machine of a node that is not
//! Ready. The Machine therefore has Cluster API's `skip-remediation` annotation while its Node has the rollout's label.
//!
//! A rollout here is a NodeRollout, which drains nodes one after another to upgrade or reboot them.

use std::sync::Arc;

use decant_api::{NodeDrain, names};
use decant_core::{Custom, Meta};
use decant_rules::model::ForeignMachine;

use crate::controllers::{requesters::requester::Requester, rollout::Rollout};

/// What is known about the Node of a Machine that decant serves and that is not being deleted.
#[derive(Clone, Copy)]
pub enum RolloutEvidence<'a> {
    /// The watch shows the rollout's label on the Node.
    Labelled,
    /// The watch shows no labelled Node of that name. The watch may lag, and the Node may be absent.
    NotSeen,
    /// The Node, if it exists, and the NodeDrains that name it, as just read from the API server.
    Fresh { node: Option<&'a Meta>, drains: &'a [Arc<NodeDrain>] },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemediationStep {
    Nothing,
    /// Add the annotation.
    Skip,
    /// Read the Node and its NodeDrains from the API server, and decide again.
    Confirm,
    /// Remove the annotation.
    Resume,
}

pub fn decide(machine: &ForeignMachine, evidence: RolloutEvidence) -> RemediationStep {
    match evidence {
        RolloutEvidence::Labelled if !machine.meta.annotations.has(names::SKIP_REMEDIATION) => RemediationStep::Skip,
        RolloutEvidence::NotSeen if machine.is_remediation_skipped_by_decant() => RemediationStep::Confirm,
        RolloutEvidence::Fresh { node, drains } if machine.is_remediation_skipped_by_decant() => {
            if is_in_a_rollout(node, drains) { RemediationStep::Nothing } else { RemediationStep::Resume }
        }
        // The annotation is already as it should be, or someone else has set it and decant must not remove it.
        _ => RemediationStep::Nothing,
    }
}

/// Whether a rollout is still working on the host. A host that is being re-imaged has no Node for a while, and then
/// registers a new Node that does not have the label yet. In both cases, the rollout's NodeDrain for the earlier Node
/// shows that the work is still going on.
fn is_in_a_rollout(node: Option<&Meta>, drains: &[Arc<NodeDrain>]) -> bool {
    let is_for_an_earlier_node = |drain: &NodeDrain| node.is_none_or(|node| drain.node_uid() != Some(&node.uid));
    node.is_some_and(|node| node.labels.has(names::ROLLOUT))
        || drains.iter().any(|drain| Rollout.owns(drain) && !drain.is_deleting() && is_for_an_earlier_node(drain))
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, drain, node, object};
    use serde_json::json;

    use super::{
        RemediationStep::{Confirm, Nothing, Resume, Skip},
        RolloutEvidence::{Fresh, Labelled, NotSeen},
        *,
    };

    #[test]
    fn only_decants_own_annotation_is_removed_and_only_once_fresh_reads_show_no_rollout() {
        let of = |requester: &str, deleted| {
            [drain("d", json!({"metadata": {"labels": {names::REQUESTER: requester}, "deletionTimestamp": deleted}}))]
        };
        let (rollouts, released, commands) = (of("rollout", None), of("rollout", Some(at(0))), of("command", None));
        let nodes = [json!({}), json!({"labels": {names::ROLLOUT: "r"}}), json!({"uid": "new"})]
            .map(|metadata| node("n", json!({"metadata": metadata})));
        let [plain, labelled, re_imaged] = nodes.each_ref().map(|node| Some(&node.meta));
        let (own, users) = (Some(names::SKIPPED_BY_DECANT), Some(""));
        let rows = [
            (None, Labelled, Skip),
            (own, Labelled, Nothing),
            (users, Labelled, Nothing),
            (None, NotSeen, Nothing),
            (users, NotSeen, Nothing),
            (own, NotSeen, Confirm),
            (users, Fresh { node: plain, drains: &[] }, Nothing),
            (own, Fresh { node: plain, drains: &[] }, Resume),
            (own, Fresh { node: plain, drains: &rollouts }, Resume),
            (own, Fresh { node: labelled, drains: &[] }, Nothing),
            (own, Fresh { node: None, drains: &rollouts }, Nothing),
            (own, Fresh { node: re_imaged, drains: &rollouts }, Nothing),
            (own, Fresh { node: None, drains: &released }, Resume),
            (own, Fresh { node: None, drains: &commands }, Resume),
        ];
        for (row, (value, evidence, expected)) in rows.into_iter().enumerate() {
            let fields = json!({"metadata": {"annotations": {names::SKIP_REMEDIATION: value}}});
            let machine = object("m", json!({"apiVersion": "cluster.x-k8s.io/v1beta2"}), fields);
            assert_eq!(decide(&machine, evidence), expected, "row {row}");
        }
    }
}
