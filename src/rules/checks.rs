//! Checks: what a DrainPolicy wants read before a drain starts. These are its gates, fit and local volumes.

use std::{collections::BTreeSet, sync::Arc};

use super::{fit::Fit, volumes::LocalVolume};
use crate::{
    api::{DrainPolicy, NodeDrain, Purpose, names},
    model::Node,
    runtime::Custom,
    text,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Check {
    /// By its name.
    Gate(String),
    /// With these other nodes gone too.
    Fit(Arc<BTreeSet<String>>),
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

impl Check {
    /// Why a drain waits for this check of `policy`, if it does.
    pub fn objection(&self, policy: &DrainPolicy, result: &CheckResult) -> Option<String> {
        let what = match (self, result) {
            (_, CheckResult::Passed) => return None,
            (Self::Gate(name), CheckResult::Pending) => format!("is checking its gate {name}"),
            (Self::Fit(_), CheckResult::Pending) => "is checking that the node's pods fit elsewhere".to_owned(),
            (Self::LocalVolumes, CheckResult::Pending) => "is checking the node for local volumes".to_owned(),
            (Self::Gate(name), CheckResult::Failed(seen)) => format!("has its gate {name} closed: {seen}"),
            (Self::Fit(_), CheckResult::Failed(seen)) => format!("has requireFit, and {seen}"),
            (Self::LocalVolumes, CheckResult::Failed(seen)) => format!("has protectLocalVolumes, and {seen}"),
        };
        Some(format!("DrainPolicy {} {what}", policy.name()))
    }
}

/// `value` is that of the annotation. Somebody who writes `false` means no.
pub fn allows_data_loss(value: Option<&str>) -> bool {
    value.is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}

/// Whether `drain` removes `node`, and nobody has said that its data may go.
pub fn must_keep_data(drain: &NodeDrain, node: &Node) -> bool {
    let values = [drain.annotation(names::ALLOW_DATA_LOSS), node.meta.annotations.get(names::ALLOW_DATA_LOSS)];
    drain.spec.purpose == Purpose::Removal && !values.into_iter().any(allows_data_loss)
}

/// What [`Check::LocalVolumes`] has seen, if there are any.
pub fn about_volumes(node: &str, volumes: &[LocalVolume]) -> Option<String> {
    (!volumes.is_empty()).then(|| {
        let (volumes, annotation) = (text::list(volumes, 5), names::ALLOW_DATA_LOSS);
        format!("no node that stays can reach {volumes}; move the data, or to lose it: kubectl annotate --overwrite node {node} {annotation}=true")
    })
}

/// What [`Check::Fit`] has seen, if the verdict is `DoesNotFit`.
pub fn about_fit(fit: &Fit) -> Option<String> {
    let example = fit.pods.first().map(|first| format!(" ({}: {})", first.pod, first.reason)).unwrap_or_default();
    (fit.verdict == super::fit::Verdict::DoesNotFit).then(|| format!("{}{example}", fit.message))
}
