//! The inputs of a decision about one node. A [`Snapshot`] is taken from the stores, which are local caches that
//! watches keep up to date. [`Facts`] holds the outcomes of the reads and writes that earlier decisions of the same
//! reconcile asked for.
//!
//! A deleted drain is "released" when decant undoes its changes to the Node and removes its finalizer. A
//! [`super::Need`] is a read or a write that a decision asks for.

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

/// What the stores and the drain controller's own memory say about a node.
pub struct Snapshot<'a> {
    pub scope: Scope,
    pub node: Option<&'a Node>,
    pub drains: &'a SortedDrains,
    pub policies: Policies,
    /// Why the stores of Nodes or NodeDrains may be out of date. `None` while their watches are working.
    pub stale: Option<Error>,
    /// The state of the watch of the node's pods. `None` while the pods are not watched.
    pub pods: Option<PodWatch<'a>>,
    pub backoff: &'a MarkBackoff,
    /// For each deleted drain, by UID, whether its cordon is to be lifted or kept. A drain has an entry once
    /// [`super::Read::ReadsBeforeRelease`] has been made for it.
    pub on_release: &'a HashMap<Uid, OnRelease>,
    pub notes: &'a StatusNotes,
    /// Until when, at the latest, to wait for the checks of whether the evictions have left a workload with no ready
    /// pod. `None` if no such check is under way.
    pub outage_checks_end_by: Option<Time>,
    pub now: Time,
}

/// Which drains a decision may act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All drains are served. This is the scope of the running controller.
    Everything,
    /// Deleted drains are released, and the others are left as they are. This is the scope of a CLI command.
    ReleaseOnly,
}

/// What this reconcile has found out so far. Each field holds the outcome of a [`super::Need`].
#[derive(Default)]
pub struct Facts {
    /// The latest version of a drain whose finalizer could not be added.
    pub left_without_finalizer: Option<Arc<NodeDrain>>,
    /// A read from the API server has agreed with the store on which Node has this name, or that no Node has it.
    pub node_is_fresh: bool,
    /// The Node has the cordon, taints, labels and annotations that its drains want, except for those whose retry is
    /// being delayed by [`MarkBackoff`].
    pub marks_are_applied: bool,
    /// The node's pods, as observed since the last request to the API server.
    pub pods: Option<ObservedPods>,
    /// Whether the rest of the control plane can spare the node. `Err` says why it cannot.
    pub control_plane: Option<Result<(), Wait>>,
    /// The node's pods have been listed from the API server during this reconcile.
    pub pods_are_fresh: bool,
    /// What the final read of the Node showed. That read comes just before a drain is reported as finished.
    pub last_node_read: Option<NodeRead>,
    /// The error of the last read or write, if that request failed. The decision then asks for no further request.
    pub failure: Option<Error>,
}
