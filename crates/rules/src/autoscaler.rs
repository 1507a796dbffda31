//! Recognizes a node autoscaler, such as Karpenter or cluster-autoscaler.
//!
//! An autoscaler adds a node because a pod is Pending. A drain that gave up on such a pod would therefore take its
//! workload down just before the node arrives. A managed autoscaler has no pod in the cluster, so decant goes by what
//! an autoscaler leaves on Nodes, and by the Events that it records on Pending pods.

use decant_api::names;

use crate::model::Node;

/// The reasons of the Events by which cluster-autoscaler and Karpenter say that a node is coming for a pod.
pub const SCALE_UP_REASONS: [&str; 2] = ["TriggeredScaleUp", "Nominated"];
const KARPENTER_LABELS: [&str; 2] = ["karpenter.sh/nodepool", "karpenter.sh/provisioner-name"];
/// cluster-autoscaler puts this taint on a node that it could do without.
const UNNEEDED_TAINT: &str = "DeletionCandidateOfClusterAutoscaler";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Autoscaler {
    Present,
    /// Nothing has shown an autoscaler so far.
    Unseen,
}

impl Autoscaler {
    /// Returns the end of a message about a replacement that fits on no node.
    pub fn what_decant_waits_for(self) -> &'static str {
        match self {
            Self::Present => "decant waits for the cluster's autoscaler to add a node",
            Self::Unseen => "decant waits briefly in case an autoscaler adds a node",
        }
    }
}

/// Whether the Node has a label or a taint that only an autoscaler sets.
pub fn shows_on(node: &Node) -> bool {
    KARPENTER_LABELS.iter().any(|label| node.meta.labels.has(label))
        || names::AUTOSCALER_REMOVAL_TAINTS.iter().chain(&[UNNEEDED_TAINT]).any(|taint| node.has_taint(taint))
}
