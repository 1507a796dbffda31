//! What sets one protocol apart from another. No I/O.

use std::{collections::HashSet, sync::Arc};

use decant_api::{NodeDrain, OnRelease, Reason, Uid};
use decant_core::Custom;
use decant_rules::model::{Event, Node};
use serde_json::Value;

use crate::controllers::requesters::{request::Request, requester::Requester, settings::AnnotationProtocol};

pub trait Protocol: Requester {
    /// Its value in `--annotation-protocols`.
    fn flag(&self) -> AnnotationProtocol;

    /// Whether the Node's annotations may call for a step.
    fn has_work_on(&self, node: &Node) -> bool;

    fn step(&self, seen: &Snapshot) -> Step;
}

/// The one thing to do next for a node.
pub enum Step {
    Nothing,
    Make(Box<Request>),
    Release(Arc<NodeDrain>, OnRelease),
    /// Writes these annotations.
    Answer(Value, Option<Event>),
    /// Removes this annotation.
    Retract(&'static str),
    Warn(Event),
}

/// A Node, and the NodeDrains that name it.
pub struct Snapshot<'a> {
    pub node: &'a Node,
    /// The protocol's own, for this Node, that are not being released.
    pub own: &'a [Arc<NodeDrain>],
    /// One of the protocol's own is being released.
    pub is_releasing: bool,
    pub others: &'a [Arc<NodeDrain>],
    /// Drains that this leader has seen unfinished, and not yet answered for.
    pub seen_unfinished: &'a HashSet<Uid>,
    /// Names the requester of any drain, for people.
    pub describe: fn(&NodeDrain) -> String,
}

impl Snapshot<'_> {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.node.meta.annotations.get(key)
    }

    pub fn is_done(&self, drain: &NodeDrain) -> bool {
        let is_drained = drain
            .drained()
            .is_some_and(|drained| drained.is_true() && drained.known_reason() != Some(Reason::NodeGone));
        let is_empty = is_drained && !drain.has_late_pods();
        is_empty && self.node.has_cordon(drain.spec.cordon)
    }

    /// Releases a drain that `current` has replaced, once that leaves no gap in the cordon.
    pub fn release_replaced(&self, current: &NodeDrain, keep: impl Fn(&NodeDrain) -> bool) -> Option<Step> {
        let mut replaced = self.own.iter().filter(|drain| drain.name() != current.name() && !keep(drain));
        let drain = replaced.find(|drain| current.is_admitted() || !drain.is_admitted())?;
        Some(Step::Release(drain.clone(), OnRelease::Uncordon))
    }
}
