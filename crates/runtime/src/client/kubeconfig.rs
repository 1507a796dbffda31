//! Loads kubeconfig files and selects a context in the way that kubectl does.
//!
//! kube's own loader is stricter than kubectl. This module replaces those parts of it, so that a setup that works with
//! kubectl also works with decant.

use std::{
    io::ErrorKind,
    net::IpAddr,
    path::{Path, PathBuf},
};

use decant_core::Result;
use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;
use kube::{
    Config,
    config::{ExecAuthCluster, Kubeconfig, KubeconfigError},
};

/// The reasons why decant cannot build a client for a cluster.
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
        // Keep only the first line, because a parse error goes on to quote the file, including its credentials.
        Self::Kubeconfig(error.to_string().lines().next().unwrap_or_default().to_owned())
    }
}

/// Reads the kubeconfig at `path`, or else merges the files in `KUBECONFIG`, or else reads the default file. Returns
/// `None` if no file is named and the default file does not exist.
pub fn read(path: Option<&Path>) -> Result<Option<Kubeconfig>, ConnectError> {
    if let Some(path) = path {
        return Ok(Some(Kubeconfig::read_from(path)?));
    }
    let listed = std::env::var_os("KUBECONFIG").unwrap_or_default();
    let paths: Vec<PathBuf> = std::env::split_paths(&listed).filter(|path| !path.as_os_str().is_empty()).collect();
    if paths.is_empty() {
        return match Kubeconfig::read() {
            Err(KubeconfigError::FindPath) => Ok(None),
            Err(KubeconfigError::ReadConfig(cause, _)) if cause.kind() == ErrorKind::NotFound => Ok(None),
            default => Ok(Some(default?)),
        };
    }
    let (mut files, mut missing) = (Vec::new(), None);
    for path in paths {
        match Kubeconfig::read_from(path) {
            Err(KubeconfigError::ReadConfig(cause, path)) if cause.kind() == ErrorKind::NotFound => {
                missing.get_or_insert(KubeconfigError::ReadConfig(cause, path));
            }
            file => files.push(file?),
        }
    }
    // If none of the listed files exists, fail. Falling back to the default file could pick another cluster.
    if let Some(missing) = missing.filter(|_| files.is_empty()) {
        return Err(missing.into());
    }
    files.iter_mut().for_each(|file| _ = file.current_context.take_if(|name| name.is_empty()));
    Ok(Some(files.into_iter().try_fold(Kubeconfig::default(), Kubeconfig::merge)?))
}

/// Builds the configuration for `context`, or for the current context. This replaces kube's
/// `Config::from_custom_kubeconfig`, which fails on some values of `NO_PROXY` that kubectl accepts.
pub fn select(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config, ConnectError> {
    let name = context.or(kubeconfig.current_context.as_deref()).filter(|name| !name.is_empty());
    let name = name.ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = kubeconfig.contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.ok_or_else(|| ConnectError::NoSuchContext(name.to_owned()))?;
    let cluster = kubeconfig.clusters.into_iter().find(|named| named.name == context.cluster);
    let cluster =
        cluster.and_then(|named| named.cluster).ok_or(KubeconfigError::LoadClusterOfContext(context.cluster))?;
    let user = kubeconfig.auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());
    let loaded = ExecAuthCluster::try_from(&cluster)?;

    let server = cluster.server.ok_or(KubeconfigError::MissingClusterUrl)?;
    let mut config = Config::new(server.parse().map_err(KubeconfigError::ParseClusterUrl)?);
    if let Some(namespace) = context.namespace.filter(|namespace| !namespace.is_empty()) {
        config.default_namespace = namespace;
    }
    if let Some(bundle) = &loaded.certificate_authority_data {
        let blocks = pem::parse_many(bundle).map_err(KubeconfigError::ParseCertificates)?;
        let certificates = blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE");
        config.root_cert = Some(certificates.map(pem::Pem::into_contents).collect());
    }
    // kube reads this file again each minute, so that a new authority needs no restart.
    let ca_file =
        cluster.certificate_authority.filter(|path| !path.is_empty() && cluster.certificate_authority_data.is_none());
    config.root_cert_file = ca_file.map(PathBuf::from);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(loaded);
    }
    let proxy = cluster.proxy_url.filter(|url| !url.is_empty()).or_else(|| proxy_for(&config.cluster_url));
    config.proxy_url = proxy.map(|url| url.parse()).transpose().map_err(KubeconfigError::ParseProxyUrl)?;
    Ok(config)
}

/// Returns the URL of the proxy that `HTTPS_PROXY` and `NO_PROXY` choose for `server`, if they choose one.
pub fn proxy_for(server: &Uri) -> Option<String> {
    let url = variable("HTTPS_PROXY").filter(|_| !is_exempt(server, &variable("NO_PROXY").unwrap_or_default()))?;
    Some(if url.contains("://") { url } else { format!("http://{url}") })
}

/// Returns the environment variable `name`, or else its lower-case spelling. An empty value counts as unset.
fn variable(name: &str) -> Option<String> {
    [name, &name.to_lowercase()].into_iter().filter_map(|name| std::env::var(name).ok()).find(|value| !value.is_empty())
}

/// Whether `server` is reached directly instead of through the environment's proxy.
///
/// The matcher follows curl's rules, and kubectl follows Go's. This function makes up for the differences, which are
/// loopback addresses and entries of the forms `*.name` and `name:port`.
fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let host = server.host().unwrap_or_default().trim_matches(['[', ']']);
    let port = format!(":{}", server.port_u16().unwrap_or(443));
    let entries: Vec<_> = no_proxy
        .split(',')
        .map(str::trim)
        .map(|entry| entry.strip_prefix("*.").unwrap_or(entry))
        .map(|entry| entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']))
        .filter(|entry| !entry.is_empty())
        .collect();
    let matcher = Matcher::builder().all("http://proxy.invalid").no(entries.join(",").to_lowercase()).build();
    host == "localhost"
        || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
        || entries.contains(&"*")
        || matcher.intercept(server).is_none()
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn no_proxy_is_read_as_kubectl_reads_it() {
        for (server, no_proxy, exempt) in [
            ("https://127.0.0.1:6443", "", true),
            ("https://[::1]:6443", "", true),
            ("https://localhost:6443", "", true),
            ("https://api.corp.test", "", false),
            ("https://api.corp.test", "*.corp.test,", true),
            ("https://api.corp.test", " other.test , .CORP.test", true),
            ("https://api.corp.test", "*.other.test,,", false),
            ("https://api.corp.test:6443", "api.corp.test:6443", true),
            ("https://api.corp.test:6443", "api.corp.test:443", false),
            ("https://192.0.2.7", "192.0.2.0/24", true),
            ("https://192.0.2.7", "192.0.*,198.51.100.0/24", false),
            ("https://192.0.2.7", "*", true),
        ] {
            assert_eq!(is_exempt(&server.parse().unwrap(), no_proxy), exempt, "{server} {no_proxy}");
        }
    }
}
