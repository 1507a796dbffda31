//! Finding the cluster as kubectl does, and building the client.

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

/// `name` tells this cluster from the others in `registry` and in the log. The cluster that decant runs for has none.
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

pub(crate) fn as_decant(mut source: CredentialSource) -> CredentialSource {
    // kube would retry a budget's 429 for minutes. Every retry is decant's own decision.
    source.config.default_retry = false;
    let agent = http::HeaderValue::from_static(concat!("decant/", env!("CARGO_PKG_VERSION")));
    source.config.headers.push((http::header::USER_AGENT, agent));
    source
}

/// A kubeconfig that is named but broken is an error. Falling back from it could pick another cluster.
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
