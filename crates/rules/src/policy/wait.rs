//! A reason to wait.

use decant_api::{Reason, Suggestion};

/// Why a drain or a deletion does not go on, as a condition gives it.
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

    /// Whether the node will be drained in due course, so that new pods had better go elsewhere.
    pub fn is_queued(&self) -> bool {
        matches!(self.reason, Reason::Queued | Reason::ControlPlaneBusy)
    }
}
