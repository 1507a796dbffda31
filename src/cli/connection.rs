//! Which cluster a command works on.

use std::path::PathBuf;

use super::{failure::Outcome, flags};
use crate::{
    api::names,
    cluster::{Cluster, Loads},
    runtime::{Client, connect},
    telemetry::metrics::Registry,
};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file [default: $KUBECONFIG, ~/.kube/config, or the pod's service account]
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// The kubeconfig context
    #[arg(long, global = true, value_name = "NAME")]
    pub context: Option<String>,
    /// The controller's namespace, which holds its Leases
    #[arg(long, short, global = true, env = "DECANT_NAMESPACE", default_value = names::DEFAULT_NAMESPACE, value_parser = flags::dns_label, value_name = "NAME")]
    pub namespace: String,
}

pub struct Connection {
    pub client: Client,
    /// The controller's.
    pub namespace: String,
}

impl ClusterFlags {
    pub fn client(&self, registry: &Registry) -> Outcome<Client> {
        Ok(connect(self.kubeconfig.as_deref(), self.context.as_deref(), registry, None)?.setting_the_clock())
    }

    /// For a command, which has no queue to retry what the API server throttles.
    pub fn connect(&self) -> Outcome<Connection> {
        let client = self.client(&Registry::default())?.retrying_when_throttled();
        Ok(Connection { client, namespace: self.namespace.clone() })
    }
}

impl Connection {
    /// With the stores that `loads` names loaded.
    pub async fn load(&self, loads: Loads) -> Outcome<Cluster> {
        Ok(Cluster::load(&self.client, &self.namespace, loads).await?)
    }
}
