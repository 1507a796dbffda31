//! Which cluster a command works on.

use std::{path::PathBuf, time::Duration};

use decant_api::names;
use decant_rules::model::{RoleBinding, kinds};
use decant_runtime::{Client, Lease, clock, connect, telemetry::metrics::Registry};

use super::{failure::Outcome, flags};
use crate::cluster::{Cluster, Loads};

/// How long a command looks for the controller's namespace before it takes the default one.
const LONGEST_SEARCH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The controller's namespace, which holds its Leases. Without this, commands look for it [default: decant-system]
    #[arg(long, short, global = true, env = "DECANT_NAMESPACE", value_parser = flags::dns_label, value_name = "NAME")]
    namespace: Option<String>,
}

pub struct Connection {
    pub client: Client,
    /// The controller's.
    pub namespace: String,
}

impl ClusterFlags {
    /// The namespace that was given, or else the default one.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(names::DEFAULT_NAMESPACE)
    }

    pub fn client(&self, registry: &Registry) -> Outcome<Client> {
        Ok(connect(self.kubeconfig.as_deref(), self.context.as_deref(), registry, None)?.setting_the_clock())
    }

    /// For a command, which has no queue to retry what the API server throttles.
    pub async fn connect(&self) -> Outcome<Connection> {
        let client = self.client(&Registry::default())?;
        let found = match self.namespace {
            Some(_) => None,
            None => tokio::time::timeout(LONGEST_SEARCH, find_controller(&client)).await.ok().flatten(),
        };
        let namespace = found.unwrap_or_else(|| self.namespace().to_owned());
        Ok(Connection { client: client.retrying_when_throttled(), namespace })
    }
}

/// The controller's namespace, unless it is the default one or cannot be told. A user may lack the right to any of these
/// reads, and a command's own requests report an API server that does not answer.
async fn find_controller(client: &Client) -> Option<String> {
    let default = Lease::query().within(names::DEFAULT_NAMESPACE);
    match client.get::<Lease>(&default, names::LEADER_LEASE).await {
        Ok(Some(lease)) if lease.looks_alive(clock::now()) => return None,
        Err(error) if !error.is_forbidden() => return None,
        _ => {}
    }
    // The binding is preferred, because only an admin can make one, and anyone with a namespace can make a Lease.
    let binding = client.get::<RoleBinding>(&kinds::role_bindings(), names::CONTROLLER_BINDING).await.ok().flatten();
    let installed = binding.as_ref().and_then(RoleBinding::namespace_of_subject);
    if let Some(namespace) = installed.filter(|namespace| *namespace != names::DEFAULT_NAMESPACE) {
        return Some(namespace.to_owned());
    }
    let mut leases = client.list::<Lease>(Lease::query().named(names::LEADER_LEASE)).await.ok()?;
    leases.retain(|lease| lease.looks_alive(clock::now()));
    leases.pop().filter(|_| leases.is_empty()).map(|only| only.meta.namespace.clone())
}

impl Connection {
    /// With the stores that `loads` names loaded.
    pub async fn load(&self, loads: Loads) -> Outcome<Cluster> {
        Ok(Cluster::load(&self.client, &self.namespace, loads).await?)
    }
}
