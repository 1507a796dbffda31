//! Tells whether decant's controller is running, by reading its Lease. Most commands only write a request for the
//! controller to act on, so they warn or fail when no controller is running.

use decant_api::names;
use decant_core::text;
use decant_rules::model::MachineSystem;
use decant_runtime::{Lease, clock};

use super::{connection::Connection, output};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControllerLiveness {
    Running,
    Absent,
    /// The Lease cannot be read, for example because the user lacks the permission.
    Unknown,
}

impl ControllerLiveness {
    pub async fn check(connection: &Connection) -> Self {
        Self::of_lease(connection, names::LEADER_LEASE).await
    }

    /// Checks for a controller that drains the Machines of `system` (Cluster API or OpenShift) whose label
    /// `decant.dev/serve` has the value `shard`.
    pub async fn of_shard(connection: &Connection, system: MachineSystem, shard: &str) -> Self {
        if text::is_dns_label(shard, 63) {
            Self::of_lease(connection, &system.lease(shard)).await
        } else {
            Self::Absent
        }
    }

    /// A controller counts as absent if its Lease does not exist, has no holder, or was not renewed within its
    /// duration.
    async fn of_lease(connection: &Connection, name: &str) -> Self {
        match connection.client.get::<Lease>(&Lease::query().within(&connection.namespace), name).await {
            Ok(Some(lease)) if lease.looks_alive(clock::now()) => Self::Running,
            Ok(_) => Self::Absent,
            Err(_) => Self::Unknown,
        }
    }

    /// Checks, and prints a warning if no controller is running. A command calls this before it makes a request.
    pub async fn check_and_warn(connection: &Connection) -> Self {
        let liveness = Self::check(connection).await;
        if liveness == Self::Absent {
            output::note(&warning(connection));
        }
        liveness
    }
}

pub fn absence(connection: &Connection) -> String {
    format!("no decant controller is running in namespace {}", connection.namespace)
}

pub fn warning(connection: &Connection) -> String {
    format!("warning: {}; nothing happens until a controller starts", absence(connection))
}
