//! The generic parts of a Kubernetes controller: a client, stores, a work queue, leader election and events. This crate
//! knows none of decant's own kinds.
//!
//! A [`Store`] is a local copy of the objects of one [`Query`](decant_core::Query), like an informer's cache, and it
//! announces each change. A controller turns those changes into keys on a [`Queue`], which runs a [`Reconciler`] for
//! each key. The reconciler reads the stores, decides what to do, and writes through the stores. Every write that
//! depends on an earlier read carries that object's resourceVersion or UID as a precondition.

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
        kubeconfig::{ConnectError, proxy_for},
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
