//! Describes decant's own install, which `decant status` shows when nothing is under way. On a quiet cluster, the
//! question that remains is whether decant would act if it were asked to.

use decant_api::names;
use decant_core::{Metadata, text};
use decant_rules::model::kinds;
use decant_runtime::{Lease, clock};

use crate::cli::{connection::Connection, output, surge_rights::SurgeRights};

/// The optional permissions other than Surge's, each with the ClusterRoleBinding that shows it and the flag of
/// `decant manifests` that adds it.
const OTHER_RIGHTS: [(&str, &str, &str); 2] = [
    ("assist", names::ASSIST_BINDING, "--assist"),
    ("the steps of rollouts and repairs", names::STEPS_BINDING, "--rollouts"),
];

pub async fn describe(connection: &Connection, surge_rights: &SurgeRights) -> String {
    let (client, namespace) = (&connection.client, &connection.namespace);
    let health = match client.get::<Lease>(&Lease::query().within(namespace), names::LEADER_LEASE).await {
        Ok(lease) => match lease.as_ref().filter(|lease| lease.looks_alive(clock::now())).and_then(Lease::leader) {
            Some((host, version)) => {
                let version = version.map_or("an older version".to_owned(), |version| format!("version {version}"));
                format!("The controller is running in namespace {namespace}. Its leader is {host}, at {version}.")
            }
            None => format!("The controller is not running in namespace {namespace}."),
        },
        Err(error) => format!("Whether the controller is running is unknown: {error}"),
    };
    let may_surge = match surge_rights {
        SurgeRights::Granted => Some(true),
        SurgeRights::Missing(_) => Some(false),
        SurgeRights::Unknown(_) => None,
    };
    let mut text = output::paragraph(0, &text::shorten(&health, 500));
    text += &permissions(("Surge", names::SURGE_ROLE, "--surge"), may_surge);
    for rights @ (_, binding, _) in OTHER_RIGHTS {
        let found = client.get::<Metadata>(&kinds::role_bindings(), binding).await;
        text += &permissions(rights, found.ok().map(|binding| binding.is_some()));
    }
    text
}

/// `are_granted` is `None` if the binding cannot be read.
fn permissions((what, binding, flag): (&str, &str, &str), are_granted: Option<bool>) -> String {
    let state = match are_granted {
        Some(true) => "granted".to_owned(),
        Some(false) => format!("not granted; decant manifests adds them with {flag}"),
        None => format!("unknown, because ClusterRoleBinding {binding} cannot be read"),
    };
    output::paragraph(2, &format!("Permissions for {what}: {state}"))
}
