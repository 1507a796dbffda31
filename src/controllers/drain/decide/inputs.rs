//! What a decision goes by.

use std::{collections::HashMap, sync::Arc};

use decant_api::{NodeDrain, OnRelease, Time, Uid};
use decant_core::{Error, Result};
use decant_rules::{
    model::Node,
    policy::{Policies, Wait},
};

use crate::controllers::drain::{
    cordon::{MarkBackoff, NodeRead},
    eviction::{ObservedPods, PodWatch},
    sorted_drains::SortedDrains,
    status::StatusNotes,
};

/// What the stores and the engine's own state say about a node.
pub struct Snapshot<'a> {
    pub scope: Scope,
    pub node: Option<&'a Node>,
    pub drains: &'a SortedDrains,
    pub policies: Policies,
    /// Why the Node or its drains may be out of date.
    pub stale: Option<Error>,
    /// `None` while the node's pods are not watched.
    pub pods: Option<PodWatch<'a>>,
    pub backoff: &'a MarkBackoff,
    /// What becomes of the cordon of each deleted drain, once [`super::Read::ReadsBeforeRelease`] has been met.
    pub on_release: &'a HashMap<Uid, OnRelease>,
    pub notes: &'a StatusNotes,
    pub now: Time,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Everything,
    /// Deleted drains are released, and the others are left as they are.
    ReleaseOnly,
}

/// What this reconcile has found out so far. Each answers a [`super::Need`].
#[derive(Default)]
pub struct Facts {
    /// The latest version of a drain whose finalizer could not be added.
    pub left_without_finalizer: Option<Arc<NodeDrain>>,
    /// A fresh read has agreed on which Node has the name, if any does.
    pub node_is_fresh: bool,
    /// The Node has the marks that are wanted, but for those that are being backed off from.
    pub marks_are_applied: bool,
    pub pods: Option<ObservedPods>,
    /// Whether the rest of the control plane can spare the node.
    pub control_plane: Option<Result<(), Wait>>,
    pub pods_are_fresh: bool,
    pub last_node_read: Option<NodeRead>,
    /// Why the last need could not be met. Nothing more is asked for.
    pub failure: Option<Error>,
}
