//! A client for instant queries to a Prometheus server.
//!
//! The gates of a DrainPolicy use this client to check that nothing is wrong before a drain starts. An empty result
//! lets drains start, so any answer that is in doubt is an error and never an empty result.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::Duration,
};

use decant_core::{root_cause, text};
use http::{Request, Uri, header::AUTHORIZATION};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use kube::{Config, client::Body};
use serde::Deserialize;
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(5);
const LARGEST_ANSWER: usize = 1 << 20;

/// The address and credentials of a Prometheus server. The token and CA files are read again for each query, because
/// tokens and certificate authorities are rotated.
#[derive(Clone)]
pub struct Prometheus {
    url: Uri,
    token_file: Option<PathBuf>,
    ca_file: Option<PathBuf>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Answer {
    status: String,
    error: String,
    warnings: Vec<String>,
    data: Data,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Data {
    result_type: String,
    result: Value,
}

#[derive(Deserialize)]
struct Series {
    metric: BTreeMap<String, String>,
}

impl Prometheus {
    /// Creates a client, and fails if the token file or the certificates cannot be used now. With no `ca_file`, the
    /// client trusts the system's certificates.
    pub fn new(url: Uri, token_file: Option<PathBuf>, ca_file: Option<PathBuf>) -> Result<Self, String> {
        let prometheus = Self { url, token_file, ca_file };
        prometheus.token_file.as_deref().map(read).transpose()?;
        prometheus.client().map(|_| prometheus)
    }

    fn client(&self) -> Result<kube::Client, String> {
        let certificates = self.ca_file.as_deref().map(read_certificates).transpose()?;
        let mut config = Config::new(self.url.clone());
        // Plain HTTP gets an empty list of certificates, so that it also works on a system that has none installed.
        config.root_cert = certificates.or((self.url.scheme_str() == Some("http")).then(Vec::new));
        config.default_retry = false;
        config
            .try_into()
            .map_err(|error: kube::Error| format!("cannot use the CA certificates: {}", root_cause(&error)))
    }

    /// Runs `query`, and returns the series that it finds, sorted and in PromQL's notation. The error is a message for
    /// an operator.
    pub async fn query(&self, query: &str) -> Result<Vec<String>, String> {
        let late = || Err(format!("no answer from Prometheus within {DEADLINE:?}"));
        let answer = tokio::time::timeout(DEADLINE, self.send(query)).await.unwrap_or_else(|_| late())?;
        let quote = |words: &str| text::shorten(&text::one_line(words), 300);
        if answer.status != "success" {
            return Err(format!("Prometheus says: {}", quote(&answer.error)));
        }
        if answer.data.result_type != "vector" {
            return Err(format!(
                "the query must give an instant vector, and gives a {}",
                quote(&answer.data.result_type)
            ));
        }
        let series: Vec<Series> = serde_json::from_value(answer.data.result)
            .map_err(|error| format!("cannot read Prometheus's answer: {error}"))?;
        // A warning may mean that only some of the data was searched, so an empty result cannot be trusted.
        if let Some(warning) = answer.warnings.first().filter(|_| series.is_empty()) {
            return Err(format!("Prometheus warns: {}", quote(warning)));
        }
        let mut found: Vec<_> = series.into_iter().map(|series| quote(&series.notation())).collect();
        found.sort();
        Ok(found)
    }

    async fn send(&self, query: &str) -> Result<Answer, String> {
        let parameters = form_urlencoded::Serializer::new(String::new())
            .extend_pairs([("query", query), ("timeout", &format!("{DEADLINE:?}"))])
            .finish();
        let mut request = Request::get(format!("/api/v1/query?{parameters}"));
        if let Some(path) = &self.token_file {
            request = request.header(AUTHORIZATION, format!("Bearer {}", read(path)?.trim()));
        }
        let request =
            request.body(Body::empty()).map_err(|error| format!("cannot build the query's request: {error}"))?;
        let unanswered = |error: &dyn std::error::Error| format!("no answer from Prometheus: {}", root_cause(error));
        let (head, body) = self.client()?.send(request).await.map_err(|error| unanswered(&error))?.into_parts();
        let body = match Limited::new(body, LARGEST_ANSWER).collect().await {
            Err(error) if error.is::<LengthLimitError>() => {
                return Err("its query found more than 1 MiB of series".to_owned());
            }
            body => body.map_err(|error| unanswered(&*error))?.to_bytes(),
        };
        let is_believable =
            |answer: &Answer| answer.status == "error" || (answer.status == "success" && head.status.is_success());
        serde_json::from_slice(&body).ok().filter(is_believable).ok_or_else(|| {
            let start = text::shorten(&text::one_line(&String::from_utf8_lossy(&body)), 100);
            format!("the answer is not Prometheus's: HTTP {} {start}", head.status)
        })
    }
}

fn read(path: &Path) -> Result<String, String> {
    std::fs::read_to_string(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

/// The certificates of a PEM file, in DER.
fn read_certificates(path: &Path) -> Result<Vec<Vec<u8>>, String> {
    let unreadable = |cause: &dyn std::fmt::Display| format!("cannot read {}: {cause}", path.display());
    let blocks = pem::parse_many(read(path)?).map_err(|error| unreadable(&error))?;
    let found: Vec<_> =
        blocks.into_iter().filter(|block| block.tag() == "CERTIFICATE").map(pem::Pem::into_contents).collect();
    if found.is_empty() { Err(unreadable(&"it has no certificate")) } else { Ok(found) }
}

impl Series {
    fn notation(mut self) -> String {
        let name = self.metric.remove("__name__").unwrap_or_default();
        let labels: Vec<_> = self.metric.iter().map(|(key, value)| format!("{key}={value:?}")).collect();
        format!("{name}{{{}}}", labels.join(","))
    }
}
