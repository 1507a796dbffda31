//! Reads the API server's audit log, which is an independent record of the requests that decant's ServiceAccount and
//! the users `operator` and `peer` have made.

use std::io::{BufRead, BufReader};

use anyhow::Result;
use chrono::{DateTime, Utc};
use serde_json::{Value, json};

use crate::{Lab, objects::Object};

pub const DECANT: &str = "system:serviceaccount:decant-system:decant";

pub(crate) fn policy() -> Value {
    json!({
        "apiVersion": "audit.k8s.io/v1",
        "kind": "Policy",
        "omitStages": ["RequestReceived"],
        "omitManagedFields": true,
        "rules": [{"level": "Request", "users": [DECANT, "operator", "peer"]}, {"level": "None"}],
    })
}

#[derive(Clone, Debug)]
pub struct Request {
    pub user: String,
    pub verb: String,
    /// The resource, followed by the subresource if there is any, as in `pods/eviction`.
    pub resource: String,
    pub namespace: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
    pub received: DateTime<Utc>,
    /// When the API server had sent its response or, for a watch, had begun to send it.
    pub answered: DateTime<Utc>,
    pub body: Value,
}

impl Request {
    pub fn is_write(&self) -> bool {
        !matches!(self.verb.as_str(), "get" | "list" | "watch") && self.resource != "selfsubjectreviews"
    }

    pub fn is(&self, verb: &str, resource: &str) -> bool {
        self.verb == verb && self.resource == resource
    }

    pub fn is_eviction(&self) -> bool {
        self.is("create", "pods/eviction")
    }

    pub fn succeeded(&self) -> bool {
        self.code < 300
    }

    /// Returns whether the request is a watch or concerns one of decant's leader election Leases. decant makes such
    /// requests whether or not it has work to do.
    pub fn is_upkeep(&self) -> bool {
        self.verb == "watch"
            || ["decant-leader", "decant-cluster-api", "decant-openshift"].contains(&self.name.as_str())
    }
}

impl Lab {
    /// Returns the requests of `user`, in the order in which the API server received them.
    pub fn audit(&self, user: &str) -> Result<Vec<Request>> {
        self.audit_mentioning(user, "")
    }

    /// Returns the requests of `user` whose audit event contains `text`, such as the name of a node or a namespace.
    pub fn audit_mentioning(&self, user: &str, text: &str) -> Result<Vec<Request>> {
        self.read_audit(user, |line| line.contains(text))
    }

    pub fn audit_since(&self, user: &str, since: DateTime<Utc>) -> Result<Vec<Request>> {
        let since = since.to_rfc3339_opts(chrono::SecondsFormat::Micros, true);
        self.read_audit(user, |line| {
            line.rsplit_once(r#""requestReceivedTimestamp":""#).is_some_and(|(_, time)| time >= since.as_str())
        })
    }

    /// Empties the audit log. The log is normally on a file system in memory, which the log would fill during a long
    /// run.
    pub fn clear_audit(&self) -> Result<()> {
        Ok(std::fs::File::options().write(true).open(self.sandbox.path("audit.log"))?.set_len(0)?)
    }

    /// Returns the requests of `user` whose line in the audit log passes `wanted`. The filter is applied to the raw
    /// line, because parsing the JSON is most of the cost.
    fn read_audit(&self, user: &str, wanted: impl Fn(&str) -> bool) -> Result<Vec<Request>> {
        let mut requests = Vec::new();
        for line in BufReader::new(std::fs::File::open(self.sandbox.path("audit.log"))?).lines() {
            // A line that does not parse is skipped, because the API server may still be writing the last line.
            let Some(mut event) =
                Some(line?).filter(|line| wanted(line)).and_then(|line| serde_json::from_str::<Value>(&line).ok())
            else {
                continue;
            };
            let stage = if event["verb"] == "watch" { "ResponseStarted" } else { "ResponseComplete" };
            if event["user"]["username"] != user || event["stage"] != stage {
                continue;
            }
            let resource = [event.text("/objectRef/resource"), event.text("/objectRef/subresource")].join("/");
            requests.push(Request {
                user: user.to_owned(),
                verb: event.text("/verb").to_owned(),
                resource: resource.trim_end_matches('/').to_owned(),
                namespace: event.text("/objectRef/namespace").to_owned(),
                name: event.text("/objectRef/name").to_owned(),
                uri: event.text("/requestURI").to_owned(),
                code: event["responseStatus"]["code"].as_u64().unwrap_or_default(),
                received: event.text("/requestReceivedTimestamp").parse()?,
                answered: event.text("/stageTimestamp").parse()?,
                body: event["requestObject"].take(),
            });
        }
        requests.sort_by_key(|request| request.received);
        Ok(requests)
    }
}
