//! Whether a controller is there to do what a command asks for.

use super::output;
use crate::{
    api::{self, names},
    cluster::{Caches, Query, objects::Lease},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attendance {
    Running,
    Absent,
    /// The leader's Lease cannot be read, as without the right to.
    Unknown,
}

impl Attendance {
    pub async fn check(caches: &Caches) -> Self {
        match caches.cluster.get::<Lease>(&Query::LEASES.within(&caches.namespace), names::LEADER_LEASE).await {
            Ok(Some(lease)) if lease.looks_alive(api::now()) => Self::Running,
            Ok(_) => Self::Absent,
            Err(_) => Self::Unknown,
        }
    }

    /// For a command that is about to make a request.
    pub async fn check_and_warn(caches: &Caches) -> Self {
        let attendance = Self::check(caches).await;
        if attendance == Self::Absent {
            output::note(&warning(caches));
        }
        attendance
    }
}

pub fn absence(caches: &Caches) -> String {
    format!("no decant controller is running in namespace {}", caches.namespace)
}

pub fn warning(caches: &Caches) -> String {
    format!("warning: {}; nothing happens until one is", absence(caches))
}
