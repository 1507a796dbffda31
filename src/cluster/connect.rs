//! Finding the cluster as kubectl does, and building the client.

use std::path::Path;

use kube::{
    Config,
    config::{KubeConfigOptions, Kubeconfig, KubeconfigError},
};

use super::{Cluster, connections::Connections, error::root_cause};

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
        match error {
            KubeconfigError::LoadContext(context) => Self::NoSuchContext(context),
            // A parse error goes on to quote the file, credentials and all.
            other => Self::Kubeconfig(other.to_string().lines().next().unwrap_or_default().to_owned()),
        }
    }
}

pub async fn connect(kubeconfig: Option<&Path>, context: Option<&str>) -> Result<Cluster, ConnectError> {
    let mut config = find_config(kubeconfig, context).await?;
    // kube would retry a budget's 429 for minutes. Every retry is decant's own decision.
    config.default_retry = false;
    let agent = http::HeaderValue::from_static(concat!("decant/", env!("CARGO_PKG_VERSION")));
    config.headers.push((http::header::USER_AGENT, agent));
    let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let connections = Connections::new(config).map_err(|error| ConnectError::Credentials(root_cause(&error)))?;
    Ok(Cluster::new(connections, server))
}

/// A kubeconfig that is named but broken is an error. Falling back from it could pick another cluster.
async fn find_config(path: Option<&Path>, context: Option<&str>) -> Result<Config, ConnectError> {
    let named = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
    let kubeconfig = match path.map_or_else(Kubeconfig::read, Kubeconfig::read_from) {
        Ok(kubeconfig) => kubeconfig,
        Err(KubeconfigError::FindPath | KubeconfigError::ReadConfig(..)) if path.is_none() && !named => {
            if context.is_some() || std::env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
                return Err(ConnectError::NoKubeconfig);
            }
            return Config::incluster().map_err(|error| ConnectError::InCluster(error.to_string()));
        }
        Err(error) => return Err(error.into()),
    };
    let options = KubeConfigOptions { context: context.map(str::to_owned), ..KubeConfigOptions::default() };
    Ok(Config::from_custom_kubeconfig(kubeconfig, &options).await?)
}
