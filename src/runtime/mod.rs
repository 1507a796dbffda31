//! What any Kubernetes controller needs: a client, stores, a work queue, leader election and events. It knows no kind of
//! decant's.
//!
//! A [`Store`] keeps a copy of the objects of one [`Query`], and announces changes. Those become keys on a [`Queue`],
//! which runs a [`Reconciler`] for each. A reconciler reads the stores, decides, and writes back through them. Every write
//! that depends on what was read carries that object's resourceVersion or UID.

mod backoff;
mod batcher;
mod cached;
mod client;
mod connect;
mod connections;
mod contents;
mod control_loop;
mod crd;
mod credentials;
mod custom;
mod discovery;
mod election;
mod error;
mod events;
mod fence;
mod kubeconfig;
mod labels;
mod lease;
mod memory;
mod meta;
mod object_ref;
mod pages;
mod pool;
mod prometheus;
mod query;
mod queue;
mod shared_by_key;
mod shared_read;
mod store;
mod store_group;
#[cfg(test)]
mod tests;
mod untrusted_kubeconfig;
mod watch;
mod writes;

pub use self::{
    backoff::Backoff,
    batcher::Batcher,
    cached::{Cached, Identity, IndexKey, Version},
    client::Client,
    connect::connect,
    contents::{Notice, Undecodable},
    control_loop::{ControlLoop, Need, Round, SnapshotIs, run_control_loop},
    crd::Crd,
    custom::{Custom, Finalized},
    election::Election,
    error::{Error, Refusal, Result},
    events::{EventOf, HasEvents, Recorder},
    fence::Fence,
    kubeconfig::ConnectError,
    labels::Labels,
    lease::Lease,
    memory::keep_returning_freed_memory,
    meta::{BuiltinCondition, Meta, Metadata, Owner},
    object_ref::ObjectRef,
    prometheus::Prometheus,
    query::Query,
    queue::{ERROR_REWRITE_INTERVAL, Next, Queue, QueueHandle, Reconciler, RetryLimiter},
    shared_by_key::SharedByKey,
    shared_read::SharedRead,
    store::Store,
    store_group::StoreGroup,
    untrusted_kubeconfig::{KubeconfigFlaw, UntrustedKubeconfig},
    watch::{SharedWatches, Watch},
    writes::retrying,
};
