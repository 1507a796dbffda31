//! What every other crate of decant needs to know about Kubernetes objects, whatever their kind: their metadata, how to
//! name and select them, and how a request for them can fail.
//!
//! This crate has no client, no async runtime and no clock, and it knows none of decant's own kinds.

mod backoff;
mod cached;
mod crd;
mod custom;
mod error;
mod event;
#[cfg(any(test, feature = "fixtures"))]
pub mod fixtures;
mod labels;
mod meta;
mod object_ref;
mod query;
mod scalars;
mod selector;
pub mod text;
mod undecodable;

pub use self::{
    backoff::Backoff,
    cached::{Cached, Identity, IndexKey, PAGE_SIZE, Version},
    crd::Crd,
    custom::{Custom, Finalized},
    error::{Error, Refusal, Result, root_cause},
    event::{EventOf, HasEvents},
    labels::Labels,
    meta::{BuiltinCondition, Meta, Metadata, Owner},
    object_ref::{ObjectRef, object_path},
    query::Query,
    scalars::{DNS_LABEL, DNS_SUBDOMAIN, Time, Uid, stamp},
    selector::{LABEL_KEY, LabelOperator, LabelRequirement, LabelSelector},
    undecodable::Undecodable,
};
