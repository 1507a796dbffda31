//! Slim forms of Kubernetes objects: only the fields that decant reads. The rest is skipped while parsing.

mod budget;
mod crd;
mod custom;
mod lease;
mod mark;
mod meta;
mod node;
mod placement;
mod pod;
mod storage;
mod workload;
mod writers;

pub use budget::Budget;
pub use crd::Crd;
pub use custom::{Custom, Finalized};
pub use lease::Lease;
pub use mark::{CORDONS, Mark, Marks};
use meta::Condition;
pub use meta::{Labels, Meta, Metadata, Owner};
pub use node::{CORDON_SETTLES, Node, Readiness, Taint};
pub use pod::{Pod, PodPhase};
pub use storage::{Attachment, Claim, Volume};
pub use workload::{Service, Workload};
pub use writers::Writers;

/// The keys by which stores are searched.
pub mod index {
    use crate::cluster::IndexKey;

    /// NodeDrains, Machines and VolumeAttachments that name this Node.
    pub fn node(name: &str) -> IndexKey {
        IndexKey::new("node", name)
    }

    /// Nodes and Machines with this providerID.
    pub fn provider(id: &str) -> IndexKey {
        IndexKey::new("provider", id)
    }

    /// NodeDrains that this Machine made.
    pub fn machine(name: &str) -> IndexKey {
        IndexKey::new("machine", name)
    }

    /// Budgets in this namespace.
    pub fn namespace(name: &str) -> IndexKey {
        IndexKey::new("namespace", name)
    }

    /// Machines that are not being deleted, by the reason of their `Preserved` condition.
    pub fn preservation(reason: crate::api::Reason) -> IndexKey {
        IndexKey::new("preservation", reason.into())
    }

    /// Control-plane Nodes.
    pub fn control_plane() -> IndexKey {
        IndexKey::new("control-plane", "")
    }
}
