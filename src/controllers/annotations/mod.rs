//! The annotation protocols, through which the node agents of OpenShift and Deckhouse ask for drains. An agent sets an
//! annotation on its Node, decant creates a NodeDrain for that request, and decant answers with another annotation once
//! the node is drained.
//!
//! `openshift` and `deckhouse` each decide the steps of one protocol, and `reconciler` carries out those steps.

pub mod deckhouse;
pub mod machine_config_node;
pub mod openshift;
mod protocol;
mod reconciler;
#[cfg(test)]
pub mod tests;

pub use self::{
    protocol::{Protocol, Snapshot, Step},
    reconciler::ProtocolTask,
};
