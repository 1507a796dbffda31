//! What `decant forget` could not remove, and which NodeDrains it must therefore leave in place. No I/O.

use decant_api::NodeDrain;
use decant_core::text;

use crate::{
    cli::failure::{Failure, Outcome},
    controllers::requesters::{Requester, request},
};

/// What happens to the NodeDrains that the forgotten Machines did not make.
pub enum OtherDrains {
    Stay,
    /// They are deleted, except those of the requesters with these labels.
    GoExcept(Vec<&'static str>),
}

impl OtherDrains {
    pub fn includes(&self, drain: &NodeDrain) -> bool {
        match self {
            Self::Stay => false,
            Self::GoExcept(spared) => request::label_of(drain).is_none_or(|label| !spared.contains(&label)),
        }
    }
}

#[derive(Default)]
pub struct Leftovers {
    problems: Vec<String>,
    active_requesters: Vec<&'static str>,
}

impl Leftovers {
    pub fn note(&mut self, problem: String) {
        self.problems.push(problem);
    }

    /// Notes a step that failed. `consequence` says what is left because of that.
    pub fn note_failure(&mut self, consequence: &str, failure: Failure) {
        self.note(format!("{consequence}: {}", failure.into_message()));
    }

    /// Leaves the NodeDrains of a requester that could not be stopped. It may still be working on those nodes, and it
    /// would make its NodeDrains again, with cordons that are no longer recorded as decant's.
    pub fn spare_drains_of(&mut self, requester: &dyn Requester) {
        self.active_requesters.push(requester.label());
    }

    pub fn drains_to_delete(&self) -> OtherDrains {
        OtherDrains::GoExcept(self.active_requesters.clone())
    }

    pub fn into_outcome(self) -> Outcome {
        if self.problems.is_empty() { Ok(()) } else { Err(Failure::NotDone(self.problems.join(". "))) }
    }

    /// Notes problems of one sort, of which there may be one for each object in the cluster.
    pub fn note_each(&mut self, problems: impl IntoIterator<Item = String>) {
        self.problems.extend(Some(text::list(problems, 5)).filter(|listed| !listed.is_empty()));
    }
}

#[cfg(test)]
mod tests {
    use decant_api::names;
    use decant_rules::fixtures::drain;
    use serde_json::json;

    use super::*;
    use crate::controllers::rollout::Rollout;

    #[test]
    fn only_the_nodedrains_of_a_requester_that_is_still_active_are_spared() {
        let mut leftovers = Leftovers::default();
        leftovers.spare_drains_of(&Rollout);
        for (requester, is_deleted) in [(Some("rollout"), false), (Some("machine"), true), (None, true)] {
            let drain = drain("d", json!({"metadata": {"labels": {names::REQUESTER: requester}}}));
            assert_eq!(leftovers.drains_to_delete().includes(&drain), is_deleted, "{requester:?}");
            assert!(Leftovers::default().drains_to_delete().includes(&drain) && !OtherDrains::Stay.includes(&drain));
        }
    }
}
