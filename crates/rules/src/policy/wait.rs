//! The type in which a rule says why a NodeDrain or a Machine's deletion has to wait. Controllers copy its reason and
//! its message into a status condition.

use decant_api::{Reason, Suggestion};

/// The reason why a drain or a deletion cannot proceed, in the form that a condition reports.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Wait {
    pub reason: Reason,
    pub message: String,
    /// A setting of the drain that would end the wait.
    pub suggestion: Option<Suggestion>,
    /// The other control-plane node that is in the way, if the reason is `ControlPlaneBusy`.
    pub awaited_node: Option<String>,
}

impl Wait {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into(), suggestion: None, awaited_node: None }
    }

    /// Whether the drain is only waiting in the queue to be allowed to start, so that new pods should prefer other
    /// nodes.
    pub fn is_queued(&self) -> bool {
        matches!(self.reason, Reason::Queued | Reason::ControlPlaneBusy)
    }
}
