//! Safely loads a kubeconfig that someone else may have written, such as the Secret of a Cluster API workload cluster.
//!
//! A kubeconfig can name programs to run and files to read, which would give its author access to decant's pod. This
//! module rejects such fields. Its errors never quote the kubeconfig, which contains credentials.

use kube::{Config, config::Kubeconfig};
use serde_json::{Value, json};

use super::{
    Client,
    connect::{as_decant, client_for},
    credentials::CredentialSource,
    kubeconfig,
};
use crate::telemetry::metrics::Metrics;

/// The limit on the length of the server's URL. kube panics when a request's path takes a URL past 64 KiB.
const LONGEST_SERVER: usize = 1024;

/// A kubeconfig that has been checked to run no program and to read no file.
pub struct UntrustedKubeconfig {
    /// The cluster entry of the current context, in the kubeconfig's own format. `user` is the context's user entry.
    cluster: Value,
    user: Value,
    config: Config,
}

/// Why a kubeconfig is rejected. Each message is the rest of a sentence whose subject the caller supplies.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum KubeconfigFlaw {
    #[error("is not a kubeconfig")]
    Malformed,
    #[error("has no current context that names one of its clusters")]
    NoContext,
    #[error("has `{0}`, which would run a program or read a file")]
    Unsafe(&'static str),
    #[error("has a server or a proxy that is not a URL of the form https://HOST:PORT")]
    BadServer,
    #[error("has a certificate, a key or a token that cannot be read")]
    BadCredentials,
}

impl UntrustedKubeconfig {
    pub fn parse(bytes: &[u8]) -> Result<Self, KubeconfigFlaw> {
        let whole = Kubeconfig::from_yaml(&String::from_utf8_lossy(bytes)).map_err(|_| KubeconfigFlaw::Malformed)?;
        if let Some(field) = unsafe_field(&whole) {
            return Err(KubeconfigFlaw::Unsafe(field));
        }
        let current = whole.contexts.iter().find(|named| Some(&named.name) == whole.current_context.as_ref());
        let context = current.and_then(|named| named.context.as_ref()).ok_or(KubeconfigFlaw::NoContext)?;
        let cluster = whole.clusters.iter().find(|named| named.name == context.cluster);
        let cluster = cluster.and_then(|named| named.cluster.as_ref()).ok_or(KubeconfigFlaw::NoContext)?;
        // Error messages quote the server's URL, so the URL must not contain a password.
        let is_plain_url = |url: &String| {
            url.len() <= LONGEST_SERVER
                && url.parse().is_ok_and(|url: http::Uri| {
                    matches!(url.scheme_str(), Some("https" | "http"))
                        && url.query().is_none()
                        && url.authority().is_some_and(|authority| !authority.as_str().contains('@'))
                })
        };
        let has_bad_proxy = cluster.proxy_url.iter().any(|url| !url.is_empty() && url.parse::<http::Uri>().is_err());
        if !cluster.server.as_ref().is_some_and(is_plain_url) || has_bad_proxy {
            return Err(KubeconfigFlaw::BadServer);
        }
        let user = whole.auth_infos.iter().find(|named| Some(&named.name) == context.user.as_ref());
        let (cluster, user) =
            (json!(cluster), json!(user.and_then(|named| named.auth_info.clone()).unwrap_or_default()));
        let config = kubeconfig::select(whole, None).map_err(|_| KubeconfigFlaw::BadCredentials)?;
        Ok(Self { cluster, user, config })
    }

    pub fn connect(&self, metrics: &Metrics) -> Result<Client, KubeconfigFlaw> {
        client_for(self.source(), metrics.clone()).map_err(|_| KubeconfigFlaw::BadCredentials)
    }

    /// Makes `client`, which must be for the same server, use this kubeconfig's credentials from now on.
    pub fn renew(&self, client: &Client) -> Result<(), KubeconfigFlaw> {
        client.connections.switch_to(&as_decant(self.source())).map_err(|_| KubeconfigFlaw::BadCredentials)
    }

    pub fn has_same_server(&self, other: &Self) -> bool {
        self.config.cluster_url == other.config.cluster_url
    }

    /// Returns a kubeconfig for other programs to use, with a single context called `name`.
    ///
    /// Only the fields that decant itself uses are copied. Another program might otherwise act on a field that decant
    /// has not checked, because decant does not know the field or spells it differently.
    pub fn for_other_programs(&self, name: &str) -> Value {
        let only = |entry: &Value, fields: &[&str]| -> Value {
            fields.iter().filter_map(|field| Some((*field, entry.get(field)?.clone()))).collect()
        };
        let cluster =
            ["server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name", "proxy-url"];
        let user = ["token", "client-certificate-data", "client-key-data", "username", "password", "as", "as-groups"];
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
            "clusters": [{"name": name, "cluster": only(&self.cluster, &cluster)}],
            "users": [{"name": name, "user": only(&self.user, &user)}],
        })
    }

    fn source(&self) -> CredentialSource {
        CredentialSource { config: self.config.clone(), token_file: None }
    }
}

impl PartialEq for UntrustedKubeconfig {
    fn eq(&self, other: &Self) -> bool {
        (&self.cluster, &self.user) == (&other.cluster, &other.user)
    }
}

/// Returns the name of a field that would run a program or read a file. Every cluster and user is checked, whether or
/// not the current context uses it.
fn unsafe_field(kubeconfig: &Kubeconfig) -> Option<&'static str> {
    let clusters = kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref());
    let users = kubeconfig.auth_infos.iter().filter_map(|named| named.auth_info.as_ref());
    let of_users = users.flat_map(|user| {
        [
            ("exec", user.exec.is_some()),
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
        ]
    });
    let of_clusters = clusters.map(|cluster| ("certificate-authority", cluster.certificate_authority.is_some()));
    of_users.chain(of_clusters).find(|(_, is_there)| *is_there).map(|(field, _)| field)
}

#[cfg(test)]
mod tests {
    use decant_core::fixtures::merge;

    use super::{KubeconfigFlaw::*, *};

    fn kubeconfig(cluster: &Value, user: &Value) -> String {
        let (mut own_cluster, mut own_user) = (json!({"server": "https://192.0.2.1:6443"}), json!({"token": "s3cret"}));
        merge(&mut own_cluster, cluster);
        merge(&mut own_user, user);
        json!({
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": own_cluster}],
            "users": [{"name": "a", "user": own_user}],
        })
        .to_string()
    }

    #[tokio::test]
    async fn what_could_run_a_program_read_a_file_or_leak_is_refused() {
        let (user, cluster) = (|fields| kubeconfig(&json!({}), &fields), |fields| kubeconfig(&fields, &json!({})));
        for (text, expected) in [
            (user(json!({})), None),
            (user(json!({"exec": {"command": "true"}})), Some(Unsafe("exec"))),
            (user(json!({"auth-provider": {"name": "gcp"}})), Some(Unsafe("auth-provider"))),
            (user(json!({"tokenFile": "/t"})), Some(Unsafe("tokenFile"))),
            (user(json!({"client-certificate": "/c"})), Some(Unsafe("client-certificate"))),
            (user(json!({"client-key": "/k"})), Some(Unsafe("client-key"))),
            (cluster(json!({"certificate-authority": "/a"})), Some(Unsafe("certificate-authority"))),
            (cluster(json!({"server": "https://me:s3cret@192.0.2.1"})), Some(BadServer)),
            (cluster(json!({"server": "unix:///run/socket"})), Some(BadServer)),
            (cluster(json!({"server": null})), Some(BadServer)),
            (cluster(json!({"server": format!("https://192.0.2.1/{}", "a".repeat(65_500))})), Some(BadServer)),
            (cluster(json!({"certificate-authority-data": "s3cret!"})), Some(BadCredentials)),
            (user(json!({"token": "line\nbreak"})), Some(BadCredentials)),
            (user(json!({"client-certificate-data": "AAAA", "client-key-data": "AAAA"})), Some(BadCredentials)),
            ("users: [s3cret".to_owned(), Some(Malformed)),
            ("kind: Config".to_owned(), Some(NoContext)),
        ] {
            let client = UntrustedKubeconfig::parse(text.as_bytes()).and_then(|own| own.connect(&Metrics::default()));
            assert_eq!(client.err(), expected, "{text}");
        }
    }

    #[test]
    fn a_field_that_decant_does_not_know_reaches_no_other_program() {
        let text = kubeconfig(&json!({}), &json!({"Exec": {"command": "true"}}));
        let printed = UntrustedKubeconfig::parse(text.as_bytes()).unwrap().for_other_programs("n");
        assert_eq!(printed["users"][0]["user"], json!({"token": "s3cret"}));
    }
}
