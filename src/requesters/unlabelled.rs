//! Whoever applies a NodeDrain directly.

use super::requester::Requester;
use crate::{api::NodeDrain, runtime::Custom};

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
