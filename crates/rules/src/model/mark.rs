//! The marks that decant can put on a Node during a drain. A mark is a cordon, a taint, a label, an annotation or a
//! group of conditions.
//!
//! decant lists the marks that it added in an annotation on the Node, so that it later removes only those and leaves
//! alone what somebody else added.

use std::collections::BTreeSet;

use decant_api::{ConditionType, CordonKind, names};
use strum::{Display, EnumString, VariantArray};

use super::node::Node;

/// One thing that decant can add to a Node. The variants' names are stored in the annotation [`names::ADDED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case")]
pub enum Mark {
    Unschedulable,
    CordonTaint,
    /// The taint `decant.dev/queued`, which makes new pods prefer other nodes while the drain waits to start.
    QueuedTaint,
    /// The label that takes the node out of external load balancers.
    LoadBalancerLabel,
    /// The annotation that keeps the cluster autoscaler from removing the node.
    ScaleDownDisabled,
    /// Records that decant owns the Node's `DrainInProgress` and `Drained` conditions. They are in the Node's status,
    /// so writing them takes a separate request.
    Conditions,
    /// Records that decant owns the `MaintenancePlanned` condition, which a cloud provider may have written first.
    PlannedCondition,
}

pub type Marks = BTreeSet<Mark>;

/// The two forms of cordon: `spec.unschedulable`, which `kubectl cordon` sets, and decant's own `NoSchedule` taint
/// `decant.dev/cordoned`. A NodeDrain's `spec.cordon` chooses the form.
pub const CORDONS: [Mark; 2] = [Mark::Unschedulable, Mark::CordonTaint];

impl From<CordonKind> for Mark {
    fn from(kind: CordonKind) -> Self {
        match kind {
            CordonKind::Unschedulable => Self::Unschedulable,
            CordonKind::Taint => Self::CordonTaint,
        }
    }
}

impl Mark {
    /// Returns the field path of the mark on a Node, and the mark's name in messages.
    pub fn path_and_name(self) -> (&'static [&'static str], &'static str) {
        match self {
            Self::Unschedulable => (&["spec", "unschedulable"], "the cordon"),
            Self::CordonTaint => (&["spec", "taints"], "the taint decant.dev/cordoned"),
            Self::QueuedTaint => (&["spec", "taints"], "the taint decant.dev/queued"),
            Self::LoadBalancerLabel => {
                (&["metadata", "labels", names::EXCLUDE_FROM_LOAD_BALANCERS], "the load-balancer label")
            }
            Self::ScaleDownDisabled => {
                (&["metadata", "annotations", names::SCALE_DOWN_DISABLED], "the annotation scale-down-disabled")
            }
            Self::Conditions | Self::PlannedCondition => (&["status", "conditions"], "the Node's conditions"),
        }
    }

    pub fn condition_types(self) -> &'static [ConditionType] {
        match self {
            Self::Conditions => &[ConditionType::DrainInProgress, ConditionType::Drained],
            Self::PlannedCondition => &[ConditionType::MaintenancePlanned],
            _ => &[],
        }
    }

    /// Whether the mark stands for conditions, so that adding it only records that decant may write them.
    pub fn is_in_the_status(self) -> bool {
        !self.condition_types().is_empty()
    }

    pub fn is_on(self, node: &Node) -> bool {
        match self {
            Self::Unschedulable => node.has_cordon(CordonKind::Unschedulable),
            Self::CordonTaint => node.has_cordon(CordonKind::Taint),
            Self::QueuedTaint => node.has_taint(names::QUEUED_TAINT),
            Self::LoadBalancerLabel => node.meta.labels.has(names::EXCLUDE_FROM_LOAD_BALANCERS),
            Self::ScaleDownDisabled => node.meta.annotations.has(names::SCALE_DOWN_DISABLED),
            Self::Conditions | Self::PlannedCondition => {
                self.condition_types().iter().any(|own| node.condition(own.into()).is_some())
            }
        }
    }
}

impl Node {
    /// Returns the marks that decant has recorded as its own, whether or not they are still on the Node.
    pub fn own_marks(&self) -> Marks {
        let record = self.meta.annotations.get(names::ADDED).unwrap_or_default();
        record.split(',').filter_map(|mark| mark.parse().ok()).collect()
    }

    /// Whether the Node has a cordon that decant did not add.
    pub fn is_cordoned_by_another(&self) -> bool {
        CORDONS.iter().any(|cordon| cordon.is_on(self) && !self.own_marks().contains(cordon))
    }
}
