//! What the requesters share that ask for drains by Node annotation, and get their answers the same way.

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
