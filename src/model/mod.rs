//! Kubernetes objects as plain data. Built-in kinds are slim: only the fields that decant reads are parsed.

mod budget;
mod custom;
pub mod index;
pub mod kinds;
mod mark;
mod node;
mod placement;
mod pod;
mod storage;
mod workload;
mod writers;

pub use self::{
    budget::Budget,
    custom::Event,
    mark::{CORDONS, Mark, Marks},
    node::{Node, Readiness, SCHEDULER_LAG, Taint},
    pod::{Pod, PodPhase},
    storage::{Attachment, Claim, Volume},
    workload::{Service, Workload},
    writers::Writers,
};
