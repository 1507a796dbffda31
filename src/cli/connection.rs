//! Connects a command to its cluster. This file has the global flags that choose the cluster, and it finds the
//! namespace of decant's controller, where commands read the leader's Lease to tell whether a controller is running.

use std::{path::PathBuf, time::Duration};

use clap::{ArgMatches, parser::ValueSource};
use decant_api::names;
use decant_rules::model::{RoleBinding, kinds};
use decant_runtime::{Client, Lease, clock, connect, telemetry::metrics::Registry};

use super::{
    failure::{Failure, Outcome},
    flags,
};
use crate::cluster::{Cluster, Loads};

/// How long a command searches for the controller's namespace before it falls back on the default namespace.
const LONGEST_SEARCH: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file to use [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context to use
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The namespace of decant's controller and its Leases. Without this flag, commands search for the controller
    /// [default: decant-system]
    #[arg(long, short, global = true, env = "DECANT_NAMESPACE", value_parser = flags::dns_label, value_name = "NAME")]
    namespace: Option<String>,
    #[arg(skip)]
    is_namespace_from_the_environment: bool,
}

pub struct Connection {
    pub client: Client,
    /// The namespace of decant's controller.
    pub namespace: String,
}

impl ClusterFlags {
    pub fn noting_sources(self, matches: &ArgMatches) -> Self {
        let is_namespace_from_the_environment = matches.value_source("namespace") == Some(ValueSource::EnvVariable);
        Self { is_namespace_from_the_environment, ..self }
    }

    /// Connects for a command in which `--namespace` picks workloads, as it does in kubectl, and also returns that
    /// namespace. The environment variable always names the controller's namespace.
    pub fn connect_to_workloads(&self) -> Outcome<(Connection, String)> {
        let client = self.client(&Registry::default())?.retrying_when_throttled();
        let (own, chosen) = match self.namespace_argument() {
            Some(chosen) => (names::DEFAULT_NAMESPACE, chosen.to_owned()),
            None => (self.namespace(), client.default_namespace()),
        };
        let chosen = flags::dns_label(&chosen)
            .map_err(|advice| Failure::BadInput(format!("the kubeconfig's namespace is not valid; {advice}")))?;
        Ok((Connection { client, namespace: own.to_owned() }, chosen))
    }

    /// Returns the value of `--namespace` if the command line has that flag, and not only the environment.
    pub fn namespace_argument(&self) -> Option<&str> {
        self.namespace.as_deref().filter(|_| !self.is_namespace_from_the_environment)
    }

    /// The namespace that the user gave, or else the default namespace. Unlike `connect`, this does not search.
    pub fn namespace(&self) -> &str {
        self.namespace.as_deref().unwrap_or(names::DEFAULT_NAMESPACE)
    }

    /// Builds the client, and has the API server's responses set `clock::now()` for this whole process, so that times
    /// can be compared with those on objects.
    pub fn client(&self, registry: &Registry) -> Outcome<Client> {
        Ok(connect(self.kubeconfig.as_deref(), self.context.as_deref(), registry, None)?.setting_the_clock())
    }

    /// Connects for a one-off command. The client retries requests that the API server throttles, because a command has
    /// no work queue to retry them as the controller has.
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

/// Searches for the controller's namespace. Returns `None` if the controller is in the default namespace or cannot be
/// found.
///
/// Errors are not reported here. A user may lack the permission for any of these reads, and if the API server does not
/// answer, the command's own requests report that.
async fn find_controller(client: &Client) -> Option<String> {
    let default = Lease::query().within(names::DEFAULT_NAMESPACE);
    match client.get::<Lease>(&default, names::LEADER_LEASE).await {
        Ok(Some(lease)) if lease.looks_alive(clock::now()) => return None,
        Err(error) if !error.is_forbidden() => return None,
        _ => {}
    }
    // The ClusterRoleBinding is trusted over a Lease, because only an admin can create the binding, whereas anyone who
    // has a namespace can create a Lease.
    let binding = client.get::<RoleBinding>(&kinds::role_bindings(), names::CONTROLLER_BINDING).await.ok().flatten();
    let installed = binding.as_ref().and_then(RoleBinding::namespace_of_subject);
    if let Some(namespace) = installed.filter(|namespace| *namespace != names::DEFAULT_NAMESPACE) {
        return Some(namespace.to_owned());
    }
    // The last resort is a leader's Lease in any namespace, which counts only if no other is being renewed.
    let mut leases = client.list::<Lease>(Lease::query().named(names::LEADER_LEASE)).await.ok()?;
    leases.retain(|lease| lease.looks_alive(clock::now()));
    leases.pop().filter(|_| leases.is_empty()).map(|only| only.meta.namespace.clone())
}

impl Connection {
    /// Returns a [`Cluster`] in which the stores (local copies of objects) that `loads` names have been filled.
    pub async fn load(&self, loads: Loads) -> Outcome<Cluster> {
        Ok(Cluster::load(&self.client, &self.namespace, loads).await?)
    }
}
