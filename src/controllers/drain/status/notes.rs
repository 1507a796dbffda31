//! What the engine remembers about the status of one node's drains. No I/O.

use std::collections::{HashMap, HashSet};

use decant_api::{NodeDrain, Time, Uid};
use decant_core::Custom;
use decant_rules::history::Outcomes;

#[derive(Default)]
pub struct StatusNotes {
    drains: HashMap<Uid, DrainNotes>,
    pub outcomes: Outcomes,
}

#[derive(Default)]
pub struct DrainNotes {
    /// Every pod that has held the drain.
    pub pods: HashSet<Uid>,
    pub written_at: Time,
    /// Since when a change has been held back, to be written with later ones.
    pub unwritten_since: Option<Time>,
    pub has_warned_of_slowness: bool,
}

impl StatusNotes {
    pub fn retain(&mut self, drain_exists: impl Fn(&Uid) -> bool) {
        self.drains.retain(|drain, _| drain_exists(drain));
        self.outcomes.retain(|pod, _| self.drains.values().any(|notes| notes.pods.contains(pod)));
    }

    pub fn of(&mut self, drain: &NodeDrain) -> &mut DrainNotes {
        self.drains.entry(drain.id()).or_default()
    }

    /// How many pods have held `drain` so far, those that are `remaining` now included.
    pub fn count_with(&self, drain: &NodeDrain, remaining: &HashSet<&Uid>) -> usize {
        let Some(DrainNotes { pods, .. }) = self.drains.get(&drain.id()) else { return remaining.len() };
        pods.len() + remaining.iter().filter(|pod| !pods.contains(**pod)).count()
    }
}
