//! What `decant status --watch` shows at one moment, in a form that both the screen and the lines are made from.

use decant_api::{PodCounts, RolloutCounts, Time};
use serde::Serialize;
use strum::{Display, VariantArray};

use super::map::Fleet;

pub struct Board {
    pub fleet: Fleet,
    /// The entries are in the order of their sections, and then in the order in which they are shown.
    pub entries: Vec<Entry>,
    /// The name that the entries have been narrowed to, if any.
    pub name: Option<String>,
    /// Why the board may not show what is happening, such as a watch that is failing.
    pub warning: Option<String>,
}

/// One row about a node, a rollout or a policy. The fields are serialized for `-o json`, so scripts may rely on them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub kind: EntryKind,
    pub name: String,
    pub state: State,
    /// How far the work has got, in the word that the object's own status uses.
    pub stage: String,
    /// What the entry is waiting for, or its top blocker.
    pub message: String,
    pub requested_by: Option<String>,
    pub pods: Option<PodCounts>,
    /// The counts of a rollout.
    pub nodes: Option<RolloutCounts>,
    pub since: Option<Time>,
    /// A change of a position alone is not printed, because every admission would change them all.
    #[serde(skip)]
    pub queue_position: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, Serialize)]
pub enum EntryKind {
    NodeRollout,
    RepairPolicy,
    DrainPolicy,
    Node,
    /// A Machine that has no node in this cluster.
    Machine,
    /// An object that this version of decant cannot read.
    Unreadable,
}

/// The state of a node or of any other entry, with the state that most deserves attention first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, VariantArray, Serialize)]
pub enum State {
    NeedsPerson,
    Draining,
    /// A rollout or a repair is working on the node, or a Machine's deletion has passed the drain.
    Working,
    /// decant keeps the node out of service, and has nothing left to do.
    OutOfService,
    NotReady,
    Queued,
    /// Something other than a NodeDrain has cordoned the node.
    Cordoned,
    InService,
    /// A rollout that is still under way has finished the node.
    Done,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, VariantArray)]
pub enum Section {
    Progress,
    Active,
    Queue,
    Other,
}

impl Entry {
    pub fn new(kind: EntryKind, name: &str, state: State, stage: impl std::fmt::Display, message: &str) -> Self {
        let (name, stage, message) = (name.to_owned(), stage.to_string(), message.to_owned());
        Self {
            kind,
            name,
            state,
            stage,
            message,
            requested_by: None,
            pods: None,
            nodes: None,
            since: None,
            queue_position: None,
        }
    }

    pub fn key(&self) -> (EntryKind, String) {
        (self.kind, self.name.clone())
    }

    pub fn section(&self) -> Section {
        match (self.kind, self.state) {
            (EntryKind::NodeRollout | EntryKind::RepairPolicy | EntryKind::DrainPolicy, _) => Section::Progress,
            (_, State::Queued) => Section::Queue,
            (EntryKind::Unreadable, _) | (_, State::NotReady | State::Cordoned) => Section::Other,
            _ => Section::Active,
        }
    }
}
