//! The flags that say which Prometheus server answers the queries of DrainPolicy gates (the checks that must pass
//! before a drain starts). The address is a flag and not a field of the policy, because anyone who may write a policy
//! could otherwise send the controller's requests to any address.

use std::path::PathBuf;

use decant_runtime::Prometheus;
use http::Uri;

use super::failure::{Failure, Outcome};

#[derive(clap::Args)]
#[command(next_help_heading = "Prometheus, for gates")]
pub struct PrometheusFlags {
    /// The address of Prometheus, such as `http://prometheus.monitoring:9090`
    #[arg(long = "prometheus-url", env = "DECANT_PROMETHEUS_URL", value_parser = address, value_name = "URL")]
    url: Option<Uri>,
    /// A file with a bearer token to send to Prometheus
    #[arg(long = "prometheus-token-file", env = "DECANT_PROMETHEUS_TOKEN_FILE", requires = "url", value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// A PEM file with the CA certificates to trust [default: the system's]
    #[arg(long = "prometheus-ca-file", env = "DECANT_PROMETHEUS_CA_FILE", requires = "url", value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

fn address(text: &str) -> Result<Uri, String> {
    let is_plain =
        |url: &Uri| url.query().is_none() && url.authority().is_some_and(|host| !host.as_str().contains('@'));
    let url = text.parse().ok().filter(|url: &Uri| matches!(url.scheme_str(), Some("http" | "https")) && is_plain(url));
    url.ok_or_else(|| "use http:// or https://, a host, and at most a port and a path".to_owned())
}

impl PrometheusFlags {
    pub fn client(&self) -> Outcome<Option<Prometheus>> {
        let client = self.url.clone().map(|url| Prometheus::new(url, self.token_file.clone(), self.ca_file.clone()));
        client.transpose().map_err(|cause| Failure::BadInput(format!("cannot use --prometheus-url: {cause}")))
    }
}
