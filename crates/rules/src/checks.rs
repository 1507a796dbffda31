//! The checks that must pass before a NodeDrain is admitted, and the messages for a drain that waits for them.
//!
//! A check is a condition that needs a read: a gate of a DrainPolicy, the policy's `requireFit`, or the search for
//! local volumes before a removal. This file only describes the checks. The caller of [`crate::admission`] runs them.
//!
//! A NodeDrain is admitted when decant lets it start, which has nothing to do with admission webhooks. A gate is a
//! health check of a DrainPolicy, and is called open while it passes and closed while it fails.

use std::{collections::BTreeSet, sync::Arc};

use decant_api::DrainPolicy;
use decant_core::Custom;

use crate::fit::Fit;

#[derive(Clone, Debug)]
pub enum Check<'a> {
    /// The policy's gate with this name must be open.
    Gate(&'a DrainPolicy, &'a str),
    /// The policy has `requireFit`, so the node's pods must fit elsewhere while the named nodes are out of service too.
    Fit(&'a DrainPolicy, Arc<BTreeSet<String>>),
    /// The node must have no volume whose data a removal would destroy. This check needs no policy.
    LocalVolumes,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CheckResult {
    Passed,
    /// The check has no usable result yet.
    Pending,
    /// The check failed. The text says what it found.
    Failed(String),
}

impl<'a> Check<'a> {
    /// Returns the policy that requires this check, if any.
    pub fn policy(&self) -> Option<&'a DrainPolicy> {
        match self {
            Self::Gate(policy, _) | Self::Fit(policy, _) => Some(policy),
            Self::LocalVolumes => None,
        }
    }

    /// Returns the message for a drain that waits for this check, or `None` if the check passed.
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

/// Returns the text for a failed [`Check::Fit`] if the verdict is `DoesNotFit`. The verdict `Unknown` gives `None`, as
/// `Fits` does, so that a drain does not wait on a mere doubt.
pub fn about_fit(fit: &Fit) -> Option<String> {
    let example = fit.pods.first().map(|first| format!(" ({}: {})", first.pod, first.reason)).unwrap_or_default();
    (fit.verdict == super::fit::Verdict::DoesNotFit).then(|| format!("{}{example}", fit.message))
}
