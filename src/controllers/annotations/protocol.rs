//! The interface that each annotation protocol implements. In such a protocol, an agent asks for a drain by annotating
//! its Node, and decant answers with another annotation. A protocol looks at a [`Snapshot`] of one Node and returns the
//! next [`Step`], without any I/O.
//!
//! To release a node is to delete its NodeDrain, after which the drain controller undoes its changes to the Node. A
//! NodeDrain cordons with either `spec.unschedulable` or a taint, as its `spec.cordon` says.

use std::{collections::HashSet, sync::Arc};

use decant_api::{NodeDrain, OnRelease, Reason, Uid};
use decant_core::Custom;
use decant_rules::model::{Event, Node};
use serde_json::Value;

use crate::controllers::requesters::{request::Request, requester::Requester, settings::AnnotationProtocol};

pub trait Protocol: Requester {
    /// The value of `--annotation-protocols` that turns this protocol on.
    fn flag(&self) -> AnnotationProtocol;

    /// Whether the Node's annotations may call for a step.
    fn has_work_on(&self, node: &Node) -> bool;

    fn step(&self, seen: &Snapshot) -> Step;
}

/// The one thing to do next for a node.
pub enum Step {
    Nothing,
    /// Creates a NodeDrain.
    Make(Box<Request>),
    /// Deletes a NodeDrain, and either lifts or keeps its cordon.
    Release(Arc<NodeDrain>, OnRelease),
    /// Answers the agent by writing these annotations to the Node, and then records the event, if there is one.
    Answer(Value, Option<Event>),
    /// Takes back an earlier answer by removing this annotation from the Node.
    Retract(&'static str),
    /// Records the event on the Node, unless it repeats the previous warning.
    Warn(Event),
}

/// A Node, and the NodeDrains that name it.
pub struct Snapshot<'a> {
    pub node: &'a Node,
    /// The NodeDrains that this protocol created for the Node, oldest first, except those that are being deleted.
    pub own: &'a [Arc<NodeDrain>],
    /// Whether one of this protocol's NodeDrains has been deleted, and the drain controller has not finished releasing
    /// the node from it.
    pub is_releasing: bool,
    /// The Node's NodeDrains that anything other than this protocol created.
    pub others: &'a [Arc<NodeDrain>],
    /// The NodeDrains that this replica has seen unfinished since it became the leader, and for which it has not
    /// answered yet.
    pub seen_unfinished: &'a HashSet<Uid>,
    /// Returns a description, for people, of who asked for a NodeDrain.
    pub describe: fn(&NodeDrain) -> String,
}

impl Snapshot<'_> {
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.node.meta.annotations.get(key)
    }

    /// Whether the agent may be told that the node is drained: the NodeDrain has finished, no pod has arrived since,
    /// and the cordon is still in place.
    pub fn is_done(&self, drain: &NodeDrain) -> bool {
        // `drained()` returns the `Drained` condition, which is also true when the drain ended because its Node was
        // gone.
        let is_drained = drain
            .drained()
            .is_some_and(|drained| drained.is_true() && drained.known_reason() != Some(Reason::NodeGone));
        let is_empty = is_drained && !drain.has_late_pods();
        is_empty && self.node.has_cordon(drain.spec.cordon)
    }

    /// Returns the step that deletes an older NodeDrain which `current` has replaced, except those that `keep` selects.
    /// An older NodeDrain that has been admitted (allowed to start) is deleted only once `current` is admitted too, so
    /// that the node is never uncordoned in between.
    pub fn release_replaced(&self, current: &NodeDrain, keep: impl Fn(&NodeDrain) -> bool) -> Option<Step> {
        let mut replaced = self.own.iter().filter(|drain| drain.name() != current.name() && !keep(drain));
        let drain = replaced.find(|drain| current.is_admitted() || !drain.is_admitted())?;
        Some(Step::Release(drain.clone(), OnRelease::Uncordon))
    }
}
