//! Collects what `decant forget` could not remove, and decides which NodeDrains the command must therefore leave in
//! place. This file does no I/O.
//!
//! A requester is whatever creates a NodeDrain and later deletes it, such as a Machine or a rollout.

use decant_api::NodeDrain;
use decant_core::text;

use crate::{
    cli::failure::{Failure, Outcome},
    controllers::requesters::{Requester, request},
};

/// What happens to the NodeDrains that do not belong to the forgotten Machines.
pub enum OtherDrains {
    Stay,
    /// The other NodeDrains are deleted, except for those whose requester label has one of these values.
    GoExcept(Vec<&'static str>),
}

impl OtherDrains {
    /// Whether `drain` is to be deleted.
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
    /// The values of the label `decant.dev/requester` whose NodeDrains must not be deleted.
    active_requesters: Vec<&'static str>,
}

impl Leftovers {
    pub fn note(&mut self, problem: String) {
        self.problems.push(problem);
    }

    /// Notes a step that failed. `consequence` says what is left in the cluster because of the failure.
    pub fn note_failure(&mut self, consequence: &str, failure: Failure) {
        self.note(format!("{consequence}: {}", failure.into_message()));
    }

    /// Keeps the NodeDrains of a requester that could not be stopped. The requester may still be working on those
    /// nodes. It would also create its NodeDrains again, and the cordons would then no longer be recorded as decant's.
    pub fn spare_drains_of(&mut self, requester: &dyn Requester) {
        self.active_requesters.push(requester.label());
    }

    pub fn drains_to_delete(&self) -> OtherDrains {
        OtherDrains::GoExcept(self.active_requesters.clone())
    }

    pub fn into_outcome(self) -> Outcome {
        if self.problems.is_empty() { Ok(()) } else { Err(Failure::NotDone(self.problems.join(". "))) }
    }

    /// Notes problems of one sort, and lists only the first five, because every object in the cluster may have such a
    /// problem.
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
