//! Whether a controller is there to do what a command asks for.

use decant_api::names;
use decant_core::text;
use decant_rules::model::MachineSystem;
use decant_runtime::{Lease, clock};

use super::{connection::Connection, output};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControllerLiveness {
    Running,
    Absent,
    /// The leader's Lease cannot be read, as without the right to.
    Unknown,
}

impl ControllerLiveness {
    pub async fn check(connection: &Connection) -> Self {
        Self::of_lease(connection, names::LEADER_LEASE).await
    }

    /// Whether a controller serves this system's Machines that are labelled for `shard`.
    pub async fn of_shard(connection: &Connection, system: MachineSystem, shard: &str) -> Self {
        if text::is_dns_label(shard, 63) {
            Self::of_lease(connection, &system.lease(shard)).await
        } else {
            Self::Absent
        }
    }

    async fn of_lease(connection: &Connection, name: &str) -> Self {
        match connection.client.get::<Lease>(&Lease::query().within(&connection.namespace), name).await {
            Ok(Some(lease)) if lease.looks_alive(clock::now()) => Self::Running,
            Ok(_) => Self::Absent,
            Err(_) => Self::Unknown,
        }
    }

    /// For a command that is about to make a request.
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
    format!("warning: {}; nothing happens until one is", absence(connection))
}
