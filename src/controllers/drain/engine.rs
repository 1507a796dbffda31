//! Defines [`Engine`], which holds the parts of the drain controller that all the nodes of one cluster share. The
//! reconcile that uses those parts is in [`super::reconcile`].
//!
//! Admission is the part that decides which NodeDrains may start. A deleted drain is "released" when decant undoes its
//! changes to the Node and removes its finalizer. A requester is whatever created a NodeDrain.

use decant_api::NodeDrain;
use decant_rules::model::WorkloadName;
use decant_runtime::QueueHandle;

use super::{
    admission::Admission, assist::Inbox, eviction::Evictor, node_queue::NodeQueue, outages::Outages,
    sorted_drains::IsRequesterDone, status::StatusWriter, surge::Surger,
};
use crate::cluster::Cluster;

/// The drain controller of one cluster.
pub struct Engine<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) caller: Caller<'a>,
    pub(super) is_requester_done: IsRequesterDone,
    pub(super) evictor: Evictor<'a>,
    pub(super) surger: Surger<'a>,
    pub(super) writer: StatusWriter<'a>,
    pub(super) outages: Outages<'a>,
}

/// Who is running the drain controller.
#[derive(Clone, Copy)]
pub enum Caller<'a> {
    /// The replica of decant that has won the leader election. It serves all drains, and asks admission which may
    /// start. It also assists the drains of other tools, whose eviction requests arrive in the inbox.
    Leader(&'a Admission<'a>, &'a Inbox),
    /// A CLI command that stands in for the controller, only to release deleted drains. If `always_uncordons` returns
    /// true for a drain, the command lifts that drain's cordon even when the NodeDrain CRD is being deleted.
    Command { always_uncordons: fn(&NodeDrain) -> bool },
}

impl<'a> Engine<'a> {
    pub fn new(
        cluster: &'a Cluster,
        caller: Caller<'a>,
        is_requester_done: IsRequesterDone,
        queue: NodeQueue,
        workload_queue: QueueHandle<WorkloadName>,
    ) -> Self {
        let (surger, outages) =
            (Surger::new(cluster, queue.clone()), Outages::new(cluster, workload_queue, queue.clone()));
        let (evictor, writer) = (Evictor::new(cluster, queue), StatusWriter::new(cluster));
        Self { cluster, caller, is_requester_done, evictor, surger, writer, outages }
    }
}
