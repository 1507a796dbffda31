//! What any Kubernetes controller needs: a client, stores, a work queue, leader election and events. It knows no kind of
//! decant's.
//!
//! A [`Store`] keeps a copy of the objects of one [`Query`](decant_core::Query), and announces changes. Those become keys on a [`Queue`],
//! which runs a [`Reconciler`] for each. A reconciler reads the stores, decides, and writes back through them. Every write
//! that depends on what was read carries that object's resourceVersion or UID.

#![cfg_attr(test, allow(clippy::needless_pass_by_value, reason = "fixtures read better without borrows"))]

mod client;
pub mod clock;
mod events;
mod leader;
mod memory;
mod prometheus;
mod reconcile;
mod shared;
mod store;
pub mod telemetry;
#[cfg(test)]
mod tests;

pub use self::{
    client::{
        Client,
        connect::connect,
        kubeconfig::ConnectError,
        untrusted_kubeconfig::{KubeconfigFlaw, UntrustedKubeconfig},
    },
    events::Recorder,
    leader::{election::Election, leader_check::LeaderCheck, lease::Lease},
    memory::keep_returning_freed_memory,
    prometheus::Prometheus,
    reconcile::{
        batcher::Batcher,
        control_loop::{ControlLoop, Need, Round, SnapshotIs, run_control_loop},
        queue::{ERROR_REWRITE_INTERVAL, Next, Queue, QueueHandle, Reconciler, RetryLimiter},
    },
    shared::{by_key::SharedByKey, read::SharedRead},
    store::{
        Store,
        contents::Notice,
        group::StoreGroup,
        watch::{SharedWatches, Watch},
        writes::retrying,
    },
};
