//! Whether a controller is there to do what a command asks for.

use super::{connection::Connection, output};
use crate::{
    api::{self, names},
    runtime::Lease,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ControllerLiveness {
    Running,
    Absent,
    /// The leader's Lease cannot be read, as without the right to.
    Unknown,
}

impl ControllerLiveness {
    pub async fn check(connection: &Connection) -> Self {
        match connection.client.get::<Lease>(&Lease::query().within(&connection.namespace), names::LEADER_LEASE).await {
            Ok(Some(lease)) if lease.looks_alive(api::now()) => Self::Running,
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
