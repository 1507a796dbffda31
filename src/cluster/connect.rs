//! Finding the cluster as kubectl does, and building the client.

use std::path::{Path, PathBuf};

use kube::{Config, config::KubeconfigError};

use super::{Cluster, connections::Connections, credentials::Source, error::root_cause, kubeconfig};

#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    #[error("no kubeconfig found: pass --kubeconfig, set KUBECONFIG, or run in a pod")]
    NoKubeconfig,
    #[error("the kubeconfig has no context {0:?}: see kubectl config get-contexts")]
    NoSuchContext(String),
    #[error("cannot use the kubeconfig: {0}; check --kubeconfig and KUBECONFIG")]
    Kubeconfig(String),
    #[error("cannot use the pod's service account: {0}; mount its token, or pass --kubeconfig")]
    InCluster(String),
    #[error("cannot use the cluster's credentials: {0}")]
    Credentials(String),
}

impl From<KubeconfigError> for ConnectError {
    fn from(error: KubeconfigError) -> Self {
        // A parse error goes on to quote the file, credentials and all.
        Self::Kubeconfig(error.to_string().lines().next().unwrap_or_default().to_owned())
    }
}

pub fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Cluster, ConnectError> {
    let mut source = find(kubeconfig, context)?;
    // kube would retry a budget's 429 for minutes. Every retry is decant's own decision.
    source.config.default_retry = false;
    let agent = http::HeaderValue::from_static(concat!("decant/", env!("CARGO_PKG_VERSION")));
    source.config.headers.push((http::header::USER_AGENT, agent));
    let server = source.config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let connections = Connections::new(source).map_err(|error| ConnectError::Credentials(root_cause(&*error)))?;
    Ok(Cluster::new(connections, server))
}

/// A kubeconfig that is named but broken is an error. Falling back from it could pick another cluster.
fn find(path: Option<&Path>, context: Option<&str>) -> Result<Source, ConnectError> {
    let Some(kubeconfig) = kubeconfig::read(path)? else {
        if context.is_some() || std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return Err(ConnectError::NoKubeconfig);
        }
        let config = Config::incluster().map_err(|error| ConnectError::InCluster(error.to_string()))?;
        return Ok(Source { config, token_file: None });
    };
    let mut config = kubeconfig::select(kubeconfig, context)?;
    let token_file = config.auth_info.token_file.take().filter(|_| config.auth_info.token.is_none());
    Ok(Source { config, token_file: token_file.map(PathBuf::from) })
}
