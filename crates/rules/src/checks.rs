//! Checks: what has to be read before a drain starts. These are a policy's gates and fit, and the node's local volumes.

use std::{collections::BTreeSet, sync::Arc};

use decant_api::DrainPolicy;
use decant_core::Custom;

use crate::fit::Fit;

#[derive(Clone, Debug)]
pub enum Check<'a> {
    /// The policy's gate of this name.
    Gate(&'a DrainPolicy, &'a str),
    /// The policy's `requireFit`, with these other nodes gone too.
    Fit(&'a DrainPolicy, Arc<BTreeSet<String>>),
    /// A removal has this check whether or not a policy selects its node.
    LocalVolumes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckResult {
    Passed,
    /// There is no answer that counts yet.
    Pending,
    /// With what it saw.
    Failed(String),
}

impl<'a> Check<'a> {
    /// The policy that asks for this check, if one does.
    pub fn policy(&self) -> Option<&'a DrainPolicy> {
        match self {
            Self::Gate(policy, _) | Self::Fit(policy, _) => Some(policy),
            Self::LocalVolumes => None,
        }
    }

    /// Why a drain waits for this check, if it does.
    pub fn objection(&self, result: &CheckResult) -> Option<String> {
        let policy = self.policy().map(Custom::name).unwrap_or_default();
        Some(match (self, result) {
            (_, CheckResult::Passed) => return None,
            (Self::Gate(_, name), CheckResult::Pending) => format!("DrainPolicy {policy} is checking its gate {name}"),
            (Self::Gate(_, name), CheckResult::Failed(seen)) => {
                format!("DrainPolicy {policy} has its gate {name} closed: {seen}")
            }
            (Self::Fit(..), CheckResult::Pending) => {
                format!("DrainPolicy {policy} is checking that the node's pods fit elsewhere")
            }
            (Self::Fit(..), CheckResult::Failed(seen)) => format!("DrainPolicy {policy} has requireFit, and {seen}"),
            (Self::LocalVolumes, CheckResult::Pending) => "decant is checking the node for local volumes".to_owned(),
            (Self::LocalVolumes, CheckResult::Failed(seen)) => seen.clone(),
        })
    }
}

/// What [`Check::Fit`] has seen, if the verdict is `DoesNotFit`.
pub fn about_fit(fit: &Fit) -> Option<String> {
    let example = fit.pods.first().map(|first| format!(" ({}: {})", first.pod, first.reason)).unwrap_or_default();
    (fit.verdict == super::fit::Verdict::DoesNotFit).then(|| format!("{}{example}", fit.message))
}
