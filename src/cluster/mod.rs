//! One cluster as a value: its client, the stores that the engine and the requesters share, and their health.
//!
//! Nothing here is global, so a process can serve several clusters side by side.

mod load;
mod safety;
mod snapshots;
mod status;
mod stores;
pub mod undecodable;

pub use self::{
    load::{Load, Loads},
    safety::Intent,
    stores::Cluster,
};
