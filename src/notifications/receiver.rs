//! Posts notifications to a URL that is kept in a file.
//!
//! The URL of an incoming webhook is its password. No error or log line from here has any part of the URL, nor the
//! receiver's answer, which could repeat it.

use std::{fs::File, io::Read, path::PathBuf, time::Duration};

use chrono::DateTime;
use decant_api::Time;
use decant_core::{root_cause, text};
use decant_runtime::{clock, proxy_for};
use http::{
    Request, Uri,
    header::{CONTENT_TYPE, RETRY_AFTER},
};
use kube::{Config, client::Body};
use serde_json::Value;

const DEADLINE: Duration = Duration::from_secs(30);
const LARGEST_FILE: u64 = 16 << 10;
/// A longer `Retry-After` is cut to this, so that one odd answer cannot silence decant for days.
const LONGEST_RETRY_AFTER: Duration = Duration::from_hours(1);

/// The file is read again for each message, so that a Secret can be rotated without a restart.
pub struct Receiver {
    url_file: PathBuf,
}

pub struct PostFailure {
    pub cause: String,
    pub retry_after: Option<Duration>,
}

impl From<String> for PostFailure {
    fn from(cause: String) -> Self {
        Self { cause, retry_after: None }
    }
}

impl Receiver {
    /// Fails if the file does not have a usable URL now.
    pub fn new(url_file: PathBuf) -> Result<Self, String> {
        let receiver = Self { url_file };
        client_for(&receiver.url()?).map(|_| receiver)
    }

    fn url(&self) -> Result<Uri, String> {
        let mut bytes = Vec::new();
        // The path is not repeated, because someone may have given the URL itself in its place.
        File::open(&self.url_file)
            .and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes))
            .map_err(|error| format!("the file cannot be read: {error}"))?;
        if bytes.len() as u64 > LARGEST_FILE {
            return Err(format!("the file is larger than {} KiB", LARGEST_FILE >> 10));
        }
        parse(&encoding_rs::UTF_8.decode(&bytes).0).map_err(str::to_owned)
    }

    pub async fn post(&self, body: &Value) -> Result<(), PostFailure> {
        let url = self.url()?;
        let target = url.query().map_or(url.path().to_owned(), |query| format!("{}?{query}", url.path()));
        let request = Request::post(target).header(CONTENT_TYPE, "application/json");
        let request = request.body(Body::from(body.to_string().into_bytes())).map_err(|error| error.to_string())?;
        let answer = tokio::time::timeout(DEADLINE, client_for(&url)?.send(request)).await;
        let answer =
            answer.map_err(|_| format!("the receiver gave no answer within {DEADLINE:?}"))?.map_err(|error| {
                // A certificate's error quotes the host names, which some services use as the secret.
                let cause = root_cause(&error);
                let cause =
                    cause.split(['"', '/']).next().unwrap_or_default().replace(url.host().unwrap_or("/"), "HOST");
                format!("the receiver cannot be reached: {}", text::shorten(&text::one_line(&cause), 200))
            })?;
        if answer.status().is_success() {
            return Ok(());
        }
        let retry_after =
            answer.headers().get(RETRY_AFTER).and_then(|value| retry_after(value.to_str().ok()?, clock::now()));
        Err(PostFailure { cause: format!("the receiver answered with HTTP {}", answer.status()), retry_after })
    }
}

fn parse(contents: &str) -> Result<Uri, &'static str> {
    let url: Uri = match contents.split_whitespace().collect::<Vec<_>>()[..] {
        [] => return Err("the file is empty"),
        [url] => url.parse().map_err(|_| "the file's contents are not a URL")?,
        _ => return Err("the file has to contain one URL and nothing else"),
    };
    match (url.scheme_str(), url.authority()) {
        (_, Some(authority)) if authority.as_str().contains('@') => {
            Err("the URL must not have a user name or a password")
        }
        (Some("http" | "https"), Some(_)) => Ok(url),
        _ => Err("the URL has to begin with https:// or http://"),
    }
}

/// Returns a client for the server of `url`. The client trusts the system's certificates, and follows no redirect.
fn client_for(url: &Uri) -> Result<kube::Client, String> {
    let mut server = url.clone().into_parts();
    server.path_and_query = Some(http::uri::PathAndQuery::from_static("/"));
    let mut config = Config::new(Uri::from_parts(server).map_err(|error| error.to_string())?);
    if url.scheme_str() == Some("http") {
        // Plain HTTP gets an empty list of certificates, so that it also works on a system that has none installed.
        config.root_cert = Some(Vec::new());
    } else {
        config.proxy_url =
            proxy_for(url).map(|proxy| proxy.parse()).transpose().map_err(|_| "HTTPS_PROXY is not a URL")?;
    }
    config.default_retry = false;
    config.try_into().map_err(|error: kube::Error| format!("cannot set up a client: {}", root_cause(&error)))
}

/// Parses the header `Retry-After`, which is either a number of seconds or a date.
fn retry_after(value: &str, now: Time) -> Option<Duration> {
    let until_the_date = || (DateTime::parse_from_rfc2822(value).ok()?.to_utc() - now).to_std().ok();
    Some(value.trim().parse().ok().map(Duration::from_secs).or_else(until_the_date)?.min(LONGEST_RETRY_AFTER))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_file_may_be_saved_in_any_usual_way_and_no_error_quotes_it() {
        let url = "http://chat.example/hooks/secret?a=b";
        let utf16: Vec<_> = format!("\u{feff}{url}\r\n").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for (contents, expected) in [
            (format!("\u{feff} {url}\r\n\n").into_bytes(), Ok(url)),
            (utf16, Ok(url)),
            (b"\n".to_vec(), Err("the file is empty")),
            (format!("{url}\n{url}").into_bytes(), Err("the file has to contain one URL and nothing else")),
            (b"secret".to_vec(), Err("the URL has to begin with https:// or http://")),
            (b"https://a:secret@b/".to_vec(), Err("the URL must not have a user name or a password")),
            (vec![b'a'; 20_000], Err("the file is larger than 16 KiB")),
        ] {
            let file = tempfile::NamedTempFile::new().unwrap();
            std::fs::write(&file, contents).unwrap();
            let read = Receiver { url_file: file.path().to_owned() }.url().map(|url| url.to_string());
            assert_eq!(read.as_deref().map_err(String::as_str), expected);
        }
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_has_a_limit() {
        let now = "2026-10-21T07:28:00Z".parse().unwrap();
        let pauses =
            ["7", "Wed, 21 Oct 2026 07:30:00 GMT", "99999999999", "Wed, 21 Oct 2026 07:00:00 GMT", "-1", "soon"];
        assert_eq!(
            pauses.map(|value| retry_after(value, now).map(|pause| pause.as_secs())),
            [Some(7), Some(120), Some(3600), None, None, None]
        );
    }
}
