//! Finds the cluster and builds a [`Client`] for it.
//!
//! As with kubectl, the cluster comes from a kubeconfig if there is one, and otherwise from the pod's service account.

use std::path::{Path, PathBuf};

use decant_core::{Result, root_cause};
use kube::Config;

use super::{
    Client,
    connections::Connections,
    credentials::CredentialSource,
    kubeconfig::{self, ConnectError},
};
use crate::telemetry::metrics::{Metrics, Registry};

/// Builds a client from the given kubeconfig and context, or from the defaults.
///
/// `name` distinguishes this cluster from others in the metrics of `registry` and in the log. Pass `None` for the main
/// cluster that decant runs against.
pub fn connect(
    kubeconfig: Option<&Path>,
    context: Option<&str>,
    registry: &Registry,
    name: Option<&str>,
) -> Result<Client, ConnectError> {
    client_for(find(kubeconfig, context)?, registry.for_cluster(name))
}

pub(crate) fn client_for(source: CredentialSource, metrics: Metrics) -> Result<Client, ConnectError> {
    let server = source.config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let connections =
        Connections::new(as_decant(source)).map_err(|error| ConnectError::Credentials(root_cause(&*error)))?;
    Ok(Client::new(connections, server, metrics))
}

/// Sets decant's User-Agent, and turns off kube's own retries.
pub(crate) fn as_decant(mut source: CredentialSource) -> CredentialSource {
    // kube would retry for minutes the 429 with which a PodDisruptionBudget refuses an eviction. decant decides on
    // every retry itself.
    source.config.default_retry = false;
    let agent = http::HeaderValue::from_static(concat!("decant/", env!("CARGO_PKG_VERSION")));
    source.config.headers.push((http::header::USER_AGENT, agent));
    source
}

/// Finds the cluster's address and credentials. A kubeconfig that is named but broken is an error, because falling back
/// to another source could pick another cluster.
fn find(path: Option<&Path>, context: Option<&str>) -> Result<CredentialSource, ConnectError> {
    let Some(kubeconfig) = kubeconfig::read(path)? else {
        if context.is_some() || std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return Err(ConnectError::NoKubeconfig);
        }
        let config = Config::incluster().map_err(|error| ConnectError::InCluster(error.to_string()))?;
        return Ok(CredentialSource { config, token_file: None });
    };
    let mut config = kubeconfig::select(kubeconfig, context)?;
    let token_file = config.auth_info.token_file.take().filter(|_| config.auth_info.token.is_none());
    Ok(CredentialSource { config, token_file: token_file.map(PathBuf::from) })
}
