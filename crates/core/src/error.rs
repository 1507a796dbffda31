//! The error type for everything that decant asks of the API server.
//!
//! Callers use the `is_*` methods to decide whether to read the object again, to retry, or to report the failure. The
//! messages appear in logs, in conditions and in the output of commands.

use std::time::Duration;

use kube::core::Status;

/// The limit on the message of a [`Refusal`], in bytes. The message may quote a webhook at any length, and it is logged
/// at every retry.
const LONGEST_MESSAGE: usize = 2000;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The ways in which a request to the API server, or an action that depends on one, can fail.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The server answered with an error status of any kind, including a 404 or a 500.
    #[error(transparent)]
    Refused(Box<Refusal>),
    /// The request timed out or its connection failed. A write that fails in this way may or may not have been applied.
    #[error("no answer from the API server at {server}: {cause}")]
    NoAnswer { server: String, cause: String },
    /// The list or watch behind a store (a local copy of objects) is failing, so the store cannot be trusted.
    #[error("decant's view of {resource} may be out of date, since it cannot watch them: {cause}")]
    NotCurrent { resource: String, cause: Box<Error> },
    /// A write was not sent, because this replica may no longer have the leader's Lease.
    #[error("this replica is no longer the leader")]
    NotLeader,
    #[error("cannot read {what}: {cause}")]
    Undecodable { what: String, cause: String },
    #[error("the API server's answer is larger than the {} that decant accepts", crate::text::size(*.0))]
    TooLarge(usize),
    #[error("the list of {0} does not end; a proxy may be dropping the parameter continue")]
    EndlessList(String),
    #[error("the CustomResourceDefinition {0} is being deleted")]
    CrdDeleted(String),
    /// A write succeeded, but the object that the API server returned lacks the change.
    #[error("something, such as a mutating webhook, undoes decant's change ({0})")]
    Undone(String),
    /// Something else keeps removing a node's cordon, and decant is backing off. The value is the whole message.
    #[error("{0}")]
    Contested(String),
    #[error("cannot build a request: {0}")]
    BadRequest(String),
}

/// The API server's answer to a request that failed.
#[derive(Clone, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Refusal {
    pub code: u16,
    pub message: String,
    /// The name of the object that the answer is about. Empty if the answer names no object.
    pub name: String,
    /// The reasons in `details.causes`.
    pub causes: Vec<String>,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    /// Parses an error response. `body` is normally a Kubernetes Status, but a proxy may send anything. For an error
    /// event of a watch, pass the `code` 200, and the code in the Status is used instead.
    pub fn parse(code: u16, body: &[u8], retry_after: Option<Duration>) -> Self {
        let status = serde_json::from_slice::<Status>(body).ok().filter(|status| !status.message.is_empty());
        let Some(Status { message, details, code: own_code, .. }) = status else {
            let message = format!("HTTP {code}: {}", crate::text::shorten(String::from_utf8_lossy(body).trim(), 200));
            return Self { code, message: crate::text::one_line(&message), retry_after, ..Self::default() };
        };
        let (name, causes) = details.map(|details| (details.name, details.causes)).unwrap_or_default();
        Self {
            code: if code == 200 { own_code } else { code },
            message: crate::text::shorten(&crate::text::one_line(&message), LONGEST_MESSAGE),
            name,
            causes: causes.into_iter().map(|cause| cause.reason).collect(),
            retry_after,
        }
    }
}

impl Error {
    pub fn undecodable(what: impl Into<String>, cause: &impl ToString) -> Self {
        Self::Undecodable { what: what.into(), cause: cause.to_string() }
    }

    pub fn refusal(&self) -> Option<&Refusal> {
        match self {
            Self::Refused(refusal) => Some(refusal),
            _ => None,
        }
    }

    /// Returns the HTTP status code, or `None` if the error is not an answer from the server.
    pub fn code(&self) -> Option<u16> {
        self.refusal().map(|refusal| refusal.code)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    /// Whether RBAC denied the request. A webhook may also answer 403, and granting permissions would not help then.
    pub fn is_missing_right(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.code == 403 && refusal.message.contains(" is forbidden: User "))
    }

    /// Whether the API server says that the named object does not exist. A 404 that names no object does not count,
    /// because it comes from a kind that is not installed, or from a load balancer that misroutes requests.
    pub fn is_gone(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.code == 404 && !refusal.name.is_empty())
    }

    /// Whether the answer is a 404 that names no object, which usually means that the kind is not installed.
    pub fn is_unknown_kind(&self) -> bool {
        self.code() == Some(404) && !self.is_gone()
    }

    /// Whether the write was based on an outdated read: the object has since changed or been deleted.
    pub fn is_stale(&self) -> bool {
        self.is_conflict() || self.is_gone()
    }

    /// Whether the answer shows that the write was not stored. Most server errors leave that open, but a failed call to
    /// an admission webhook comes before the write.
    pub fn is_known_not_to_be_applied(&self) -> bool {
        self.refusal().is_some_and(|refusal| {
            (400..500).contains(&refusal.code) || refusal.message.contains("failed calling webhook")
        })
    }

    /// Whether the same request is likely to succeed if it is retried shortly.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::NoAnswer { .. }) || matches!(self.code(), Some(429 | 500..))
    }

    /// Returns the value of the `category` label under which metrics count this error.
    pub fn category(&self) -> &'static str {
        match self {
            Self::Refused(refusal) => match refusal.code {
                401 | 403 => "forbidden",
                404 => "not_found",
                409 => "conflict",
                429 => "throttled",
                500.. => "server",
                // Any other code, such as 400 or 422, is counted as a fault of the request itself.
                _ => "invalid",
            },
            Self::NoAnswer { .. } => "no_answer",
            Self::NotCurrent { cause, .. } => cause.category(),
            Self::NotLeader => "not_leader",
            Self::Undecodable { .. } | Self::TooLarge(_) | Self::EndlessList(_) => "undecodable",
            Self::CrdDeleted(_) => "not_found",
            Self::Contested(_) => "conflict",
            Self::BadRequest(_) | Self::Undone(_) => "invalid",
        }
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(Box::new(refusal))
    }
}

impl From<kube::core::request::Error> for Error {
    fn from(error: kube::core::request::Error) -> Self {
        Self::BadRequest(error.to_string())
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::BadRequest(error.to_string())
    }
}

/// Returns the innermost source of `error` as one line. The innermost error is the one that says what happened.
pub fn root_cause(mut error: &dyn std::error::Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    crate::text::one_line(&error.to_string())
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn only_the_api_server_can_say_that_an_object_is_gone() {
        let gone = |body: &str| Error::from(Refusal::parse(404, body.as_bytes(), None)).is_gone();
        assert!(gone(r#"{"message": "nodes \"a\" not found", "code": 404, "details": {"name": "a"}}"#));
        assert!(!gone(r#"{"message": "the server could not find the requested resource", "details": {}}"#));
        assert!(!gone("<html>404 no such backend</html>"));
    }
}
