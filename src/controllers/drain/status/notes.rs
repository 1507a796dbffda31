//! What the drain controller remembers between reconciles in order to write the status of one node's NodeDrains: which
//! pods each drain has waited for, how those pods were removed, and when each status was last written. This file does
//! no I/O.

use std::collections::{HashMap, HashSet};

use decant_api::{NodeDrain, Time, Uid};
use decant_core::Custom;
use decant_rules::history::Outcomes;

#[derive(Default)]
pub struct StatusNotes {
    drains: HashMap<Uid, DrainNotes>,
    /// How each pod was removed, for the drains' history.
    pub outcomes: Outcomes,
}

#[derive(Default)]
pub struct DrainNotes {
    /// Every pod that the drain has had to wait for.
    pub pods: HashSet<Uid>,
    pub written_at: Time,
    /// Since when a change has been waiting to be written together with later changes.
    pub unwritten_since: Option<Time>,
    pub has_warned_of_slowness: bool,
}

impl StatusNotes {
    /// Forgets the drains that no longer exist, and the outcomes of the pods that no remaining drain has waited for.
    pub fn retain(&mut self, drain_exists: impl Fn(&Uid) -> bool) {
        self.drains.retain(|drain, _| drain_exists(drain));
        self.outcomes.retain(|pod, _| self.drains.values().any(|notes| notes.pods.contains(pod)));
    }

    pub fn of(&mut self, drain: &NodeDrain) -> &mut DrainNotes {
        self.drains.entry(drain.id()).or_default()
    }

    /// How many different pods `drain` has had to wait for so far, including those that are `remaining` now.
    pub fn count_with(&self, drain: &NodeDrain, remaining: &HashSet<&Uid>) -> usize {
        let Some(DrainNotes { pods, .. }) = self.drains.get(&drain.id()) else { return remaining.len() };
        pods.len() + remaining.iter().filter(|pod| !pods.contains(**pod)).count()
    }
}
