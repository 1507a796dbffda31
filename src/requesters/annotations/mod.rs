//! What the requesters share that ask for drains by Node annotation, and get their answers the same way.

mod protocol;
mod reconciler;
#[cfg(test)]
pub mod tests;

pub use self::{
    protocol::{Protocol, Snapshot, Step},
    reconciler::ProtocolTask,
};
