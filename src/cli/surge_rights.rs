//! Checks whether the controller has the permissions for Surge, which starts a pod's replacement before evicting the
//! pod. A default install leaves those permissions out, so commands that suggest or use Surge also print the command
//! that grants them.

use decant_api::{Remedy, names};
use decant_core::Metadata;
use decant_rules::{model::kinds, pods::remedy};

use super::connection::Connection;

#[derive(Clone)]
pub enum SurgeRights {
    Granted,
    /// The permissions are missing, and this remedy grants them.
    Missing(Remedy),
    /// The bindings cannot be read, for example because this user lacks the permission. The remedy grants Surge in case
    /// it is missing.
    Unknown(Remedy),
}

impl SurgeRights {
    pub async fn check(connection: &Connection) -> Self {
        let grant = remedy::grant_surge(&connection.namespace);
        let binding = async |name| connection.client.get::<Metadata>(&kinds::role_bindings(), name).await;
        match binding(names::SURGE_ROLE).await {
            // If decant is not installed in this cluster, its drain controller runs in the management cluster and
            // connects as an admin.
            Ok(None) if matches!(binding(names::CONTROLLER_BINDING).await, Ok(None)) => Self::Granted,
            Ok(Some(_)) => Self::Granted,
            Ok(None) => Self::Missing(grant),
            Err(_) => Self::Unknown(Remedy { purpose: format!("{}, if nobody has yet", grant.purpose), ..grant }),
        }
    }

    /// Returns the command that grants the permissions, unless they are known to be granted.
    pub fn grant(&self) -> Option<&Remedy> {
        match self {
            Self::Granted => None,
            Self::Missing(grant) | Self::Unknown(grant) => Some(grant),
        }
    }
}
