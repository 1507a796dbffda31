//! The fallback requester for a NodeDrain whose `decant.dev/requester` label is missing or unknown. Such a NodeDrain
//! was applied directly, for example with kubectl, so a person cancels it by deleting it.

use decant_api::NodeDrain;
use decant_core::Custom;

use super::requester::Requester;

pub struct Unlabelled;

impl Requester for Unlabelled {
    fn label(&self) -> &'static str {
        ""
    }

    fn describe(&self, drain: &NodeDrain) -> String {
        format!("NodeDrain {}", drain.name())
    }

    fn how_to_cancel(&self, drain: &NodeDrain) -> Option<String> {
        Some(format!("kubectl delete nodedrain {}", drain.name()))
    }

    fn has_personal_reason(&self) -> bool {
        true
    }
}
