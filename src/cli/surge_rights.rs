//! Whether the controller has the rights that Surge needs, which a default install leaves out.

use crate::{
    api::{Remedy, names},
    cluster::{Caches, Query, objects::Metadata},
    pods::remedy,
};

pub enum SurgeRights {
    Granted,
    /// With the command that grants them.
    Missing(Remedy),
    /// This user may not look.
    Unknown(Remedy),
}

impl SurgeRights {
    pub async fn check(caches: &Caches) -> Self {
        let grant = remedy::grant_surge(&caches.namespace);
        match caches.cluster.get::<Metadata>(&Query::ROLE_BINDINGS, names::SURGE_ROLE).await {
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
