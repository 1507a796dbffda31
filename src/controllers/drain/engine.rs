//! The parts of one cluster's engine. What it does with them is in [`super::reconcile`].

use decant_api::NodeDrain;

use super::{
    admission::Admission, eviction::Evictor, node_queue::NodeQueue, records::Records, sorted_drains::IsRequesterDone,
    status::StatusWriter, surge::Surger,
};
use crate::cluster::Cluster;

pub struct Engine<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) caller: Caller<'a>,
    pub(super) is_requester_done: IsRequesterDone,
    pub(super) evictor: Evictor<'a>,
    pub(super) surger: Surger,
    pub(super) writer: StatusWriter<'a>,
    pub(super) records: Records<'a>,
}

/// Who runs the engine.
#[derive(Clone, Copy)]
pub enum Caller<'a> {
    Leader(&'a Admission<'a>),
    /// A command that stands in for the controller, only to release deleted drains. It lifts the cordon of those for
    /// which `always_uncordons`, even if the CRD is being deleted.
    Command {
        always_uncordons: fn(&NodeDrain) -> bool,
    },
}

impl<'a> Engine<'a> {
    pub fn new(cluster: &'a Cluster, caller: Caller<'a>, is_requester_done: IsRequesterDone, queue: NodeQueue) -> Self {
        let surger = Surger::new(&cluster.client, queue.clone());
        let (evictor, writer) = (Evictor::new(cluster, queue), StatusWriter::new(cluster));
        Self { cluster, caller, is_requester_done, evictor, surger, writer, records: Records::new(cluster) }
    }
}
