//! Classifies the API server's response to an eviction, so that a drain can decide when to retry and what to report.
//!
//! The status code alone is not enough. For example, 429 can come from a PodDisruptionBudget (PDB), from throttling or
//! from a webhook, so the causes and the message are examined too.

use std::time::Duration;

use decant_core::{Error, Refusal, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EvictionAnswer {
    Accepted,
    /// The pod's PDB refused the eviction.
    RefusedByBudget,
    /// More than one PDB selects the pod, so the API server cannot evict it.
    MultipleBudgets,
    /// An admission webhook or a ValidatingAdmissionPolicy denied the eviction.
    Webhook(String),
    /// The API server is throttling requests. The value is its `Retry-After`, if it sent one.
    Throttled(Option<Duration>),
    /// The pod's namespace is being deleted, which will delete the pod.
    NamespaceTerminating,
    Forbidden(String),
    /// The pod no longer exists, or its name now belongs to another pod.
    Stale(String),
    /// The request was not sent, or failed in a way that no other variant covers.
    Failed(String),
    /// The eviction may or may not have happened.
    Unknown(String),
}

impl From<Result<(), Error>> for EvictionAnswer {
    fn from(result: Result<(), Error>) -> Self {
        match result {
            Ok(()) => Self::Accepted,
            Err(Error::Refused(refusal)) => Self::of(*refusal),
            Err(error @ Error::NoAnswer { .. }) => Self::Unknown(error.to_string()),
            Err(error) => Self::Failed(error.to_string()),
        }
    }
}

impl EvictionAnswer {
    fn of(Refusal { code, message, causes, retry_after, .. }: Refusal) -> Self {
        let caused_by = |cause: &str| causes.iter().any(|listed| listed == cause);
        let says = |words: &str| message.contains(words);
        let message = decant_core::text::shorten(&message, 500);
        match code {
            // A webhook may return any code and any cause, but the API server always starts the message in this way.
            _ if message.starts_with("admission webhook ") && says(" denied the request") => Self::Webhook(message),
            _ if says("ValidatingAdmissionPolicy") && says(" denied request") => Self::Webhook(message),
            429 if caused_by("DisruptionBudget") || says("disruption budget") => Self::RefusedByBudget,
            429 => Self::Throttled(retry_after),
            403 if caused_by("NamespaceTerminating") => Self::NamespaceTerminating,
            403 if caused_by("DisruptionBudget") || says("poddisruptionbudget") => Self::RefusedByBudget,
            403 => Self::Forbidden(message),
            404 | 409 => Self::Stale(message),
            500 if says("more than one PodDisruptionBudget") => Self::MultipleBudgets,
            // A proxy's error or a timeout does not show whether the API server carried out the eviction.
            502 | 504 => Self::Unknown(message),
            _ => Self::Failed(message),
        }
    }

    /// Returns a short name of the answer for logs and metrics.
    pub fn outcome(&self) -> &'static str {
        match self {
            Self::Accepted => "evicted",
            Self::RefusedByBudget | Self::MultipleBudgets => "budget",
            Self::Webhook(_) => "webhook",
            Self::Throttled(_) => "throttled",
            Self::NamespaceTerminating => "namespace_terminating",
            Self::Forbidden(_) => "forbidden",
            Self::Stale(_) => "gone",
            Self::Failed(_) | Self::Unknown(_) => "error",
        }
    }
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn answers_are_told_apart() {
        let denied = r#"admission webhook "vm.example" denied the request: would violate the disruption budget"#;
        let rbac = r#"pods "a" is forbidden: User "u" cannot create resource "pods/eviction""#;
        let down = r#"Internal error occurred: failed calling webhook "vm.example": connection refused"#;
        let policy = "pods \"a\" is forbidden: ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no";
        let seven = Some(Duration::from_secs(7));
        for (code, cause, message, expected) in [
            (429, "DisruptionBudget", "Cannot evict pod", EvictionAnswer::RefusedByBudget),
            (
                429,
                "",
                "Cannot evict pod as it would violate the pod's disruption budget.",
                EvictionAnswer::RefusedByBudget,
            ),
            (429, "", "Too many requests, please try again later.", EvictionAnswer::Throttled(seven)),
            (429, "", denied, EvictionAnswer::Webhook(denied.into())),
            (403, "", denied, EvictionAnswer::Webhook(denied.into())),
            (404, "", denied, EvictionAnswer::Webhook(denied.into())),
            (422, "", policy, EvictionAnswer::Webhook(policy.into())),
            (403, "NamespaceTerminating", "unable to create new content", EvictionAnswer::NamespaceTerminating),
            (
                403,
                "",
                r#"poddisruptionbudget.policy "b" is forbidden: DisruptedPods map too big"#,
                EvictionAnswer::RefusedByBudget,
            ),
            (403, "", rbac, EvictionAnswer::Forbidden(rbac.into())),
            (409, "", "Precondition failed: UID", EvictionAnswer::Stale("Precondition failed: UID".into())),
            (500, "", "This pod has more than one PodDisruptionBudget, which", EvictionAnswer::MultipleBudgets),
            (500, "", down, EvictionAnswer::Failed(down.into())),
            (504, "", "timeout", EvictionAnswer::Unknown("timeout".into())),
        ] {
            let refusal = Refusal {
                code,
                message: message.into(),
                causes: vec![cause.into()],
                retry_after: seven,
                name: String::new(),
            };
            assert_eq!(EvictionAnswer::from(Err(refusal.into())), expected, "{code} {message}");
        }
    }
}
