//! Whether the controller has the rights that Surge needs, which a default install leaves out.

use decant_api::{Remedy, names};
use decant_core::Metadata;
use decant_rules::{model::kinds, pods::remedy};

use super::connection::Connection;

#[derive(Clone)]
pub enum SurgeRights {
    Granted,
    /// With the command that grants them.
    Missing(Remedy),
    /// This user may not look.
    Unknown(Remedy),
}

impl SurgeRights {
    pub async fn check(connection: &Connection) -> Self {
        let grant = remedy::grant_surge(&connection.namespace);
        let binding = async |name| connection.client.get::<Metadata>(&kinds::role_bindings(), name).await;
        match binding(names::SURGE_ROLE).await {
            // A cluster with no install has its engine run from its management cluster, as an admin.
            Ok(None) if matches!(binding(names::CONTROLLER_BINDING).await, Ok(None)) => Self::Granted,
            Ok(Some(_)) => Self::Granted,
            Ok(None) => Self::Missing(grant),
            Err(_) => Self::Unknown(Remedy { purpose: format!("{}, if nobody has yet", grant.purpose), ..grant }),
        }
    }

    pub fn grant(&self) -> Option<&Remedy> {
        match self {
            Self::Granted => None,
            Self::Missing(grant) | Self::Unknown(grant) => Some(grant),
        }
    }
}
