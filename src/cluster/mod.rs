//! The only code that talks to the API server.
//!
//! A [`Store`] mirrors one [`Query`] as slim objects and announces changes. Controllers turn those into keys on a
//! [`Queue`], whose passes read the stores, decide, and write back through them. Every write that depends on what was
//! read carries that object's resourceVersion or UID.

mod cached;
mod caches;
mod client;
mod connect;
mod connections;
mod credentials;
mod error;
mod events;
mod fence;
mod infrastructure;
mod kubeconfig;
mod leader;
mod mirror;
pub mod objects;
mod query;
mod queue;
mod removal;
mod status;
mod store;
mod watch;
mod writes;

pub use cached::{Cached, Identity, IndexKey, Version};
pub use caches::Caches;
pub use client::Cluster;
pub use connect::{ConnectError, connect};
pub use error::{Error, Refusal, Result};
pub use events::{Event, Recorder};
pub use fence::Fence;
pub use leader::Election;
pub use mirror::{Notice, Undecodable};
pub use objects::{Custom, Finalized};
pub use query::Query;
pub use queue::{Controller, ERROR_REWRITE_INTERVAL, Next, Queue, RetryBudget, Waker};
pub use removal::Removal;
pub use store::Store;
pub use watch::{SharedWatches, Watch};
pub use writes::retrying;
