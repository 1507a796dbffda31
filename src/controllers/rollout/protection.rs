//! Computes the labels and annotations by which a NodeRollout tells other controllers to leave a node alone. They are
//! needed because an autoscaler prefers to remove an empty node, and a node that reboots looks broken to a health
//! check. This file does no I/O.
//!
//! The patch that adds them also lists them in an annotation of the Node (the "record"). The rollout later removes only
//! what the record lists, and so never removes a label or annotation that someone else set.

use std::collections::BTreeSet;

use decant_api::names;
use decant_rules::model::Node;
use serde_json::{Value, json};
use strum::{Display, EnumString, VariantArray};

/// Which other controllers are told to leave a node alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protection {
    None,
    /// Autoscalers only. This is for a failed node, which is kept for a person to look at. A health check may still
    /// replace the node if it is dead.
    FromAutoscalers,
    /// Autoscalers and health checks. This is for a node that the rollout is working on.
    FromAll,
}

/// One label or annotation that keeps one kind of controller away. The names of the variants are stored in the
/// annotation [`names::ROLLOUT_ADDED`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, EnumString, VariantArray)]
#[strum(serialize_all = "kebab-case")]
enum Shield {
    ClusterAutoscaler,
    Karpenter,
    NodeHealthCheck,
    /// The Cluster API adapter passes this label on to the node's Machine, where a MachineHealthCheck looks.
    RolloutLabel,
}

impl Shield {
    /// Returns the field of the Node's metadata (`labels` or `annotations`), the key, and the value to set.
    fn entry(self, rollout: &str) -> (&'static str, &'static str, &str) {
        match self {
            Self::ClusterAutoscaler => ("annotations", names::SCALE_DOWN_DISABLED, "true"),
            Self::Karpenter => ("annotations", names::DO_NOT_DISRUPT, "true"),
            Self::NodeHealthCheck => ("labels", names::EXCLUDE_FROM_REMEDIATION, "true"),
            Self::RolloutLabel => ("labels", names::ROLLOUT, rollout),
        }
    }

    fn value_on(self, node: &Node) -> Option<&str> {
        let (field, key, _) = self.entry("");
        if field == "labels" { node.meta.labels.get(key) } else { node.meta.annotations.get(key) }
    }

    fn is_part_of(self, protection: Protection) -> bool {
        match protection {
            Protection::None => false,
            Protection::FromAutoscalers => matches!(self, Self::ClusterAutoscaler | Self::Karpenter),
            Protection::FromAll => true,
        }
    }
}

/// Returns the name of the rollout that has added protective labels or annotations to the Node, if any has.
pub fn owner(node: &Node) -> Option<&str> {
    record(node).map(|(rollout, _)| rollout)
}

/// Splits the Node's record into the name of the rollout and the comma-separated list of what that rollout added.
fn record(node: &Node) -> Option<(&str, &str)> {
    node.meta.annotations.get(names::ROLLOUT_ADDED)?.split_once('/')
}

/// Returns the patch that gives `node` the `wanted` protection on behalf of `rollout`, or `None` if nothing has to
/// change.
pub fn patch(node: &Node, rollout: &str, wanted: Protection) -> Option<Value> {
    if wanted == Protection::None && owner(node) != Some(rollout) {
        return None;
    }
    // If this rollout starts the node before the previous rollout has cleaned up, it takes over the existing record.
    let (earlier_owner, added) = record(node).unwrap_or((rollout, ""));
    let added: BTreeSet<Shield> = added.split(',').filter_map(|shield| shield.parse().ok()).collect();
    let (mut metadata, mut own) = (json!({}), Vec::new());
    for &shield in Shield::VARIANTS {
        let ((field, key, value), present) = (shield.entry(rollout), shield.value_on(node));
        // If the key has a different value now, someone else has set it since, and it is no longer the rollout's to
        // change.
        let is_own = added.contains(&shield) && present == Some(shield.entry(earlier_owner).2);
        let to_set = shield.is_part_of(wanted).then_some(value);
        if is_own || present.is_none() {
            own.extend(to_set.map(|_| shield.to_string()));
            if present != to_set {
                // `None` becomes null, which removes the key in a merge patch.
                metadata[field][key] = json!(to_set);
            }
        }
    }
    let new_record = (!own.is_empty()).then(|| format!("{rollout}/{}", own.join(",")));
    if new_record.as_deref() != node.meta.annotations.get(names::ROLLOUT_ADDED) {
        metadata["annotations"][names::ROLLOUT_ADDED] = json!(new_record);
    }
    (metadata != json!({})).then(|| json!({"metadata": metadata}))
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{merge, node};

    use super::*;

    #[test]
    fn only_what_a_rollout_added_comes_off_again() {
        let theirs = json!({"metadata": {"annotations": {names::DO_NOT_DISRUPT: "true"}, "labels": {}}});
        let mut fields = theirs.clone();
        for (rollout, wanted, label, is_scale_down_disabled) in [
            ("a", Protection::FromAll, Some("a"), true),
            ("a", Protection::FromAutoscalers, None, true),
            ("b", Protection::FromAll, Some("b"), true),
            ("a", Protection::None, Some("b"), true),
            ("b", Protection::None, None, false),
        ] {
            patch(&node("n", fields.clone()), rollout, wanted).into_iter().for_each(|patch| merge(&mut fields, &patch));
            let now = node("n", fields.clone());
            assert_eq!(patch(&now, rollout, wanted), None, "{fields}");
            assert_eq!(now.meta.labels.get(names::ROLLOUT), label, "{fields}");
            assert_eq!(now.meta.annotations.has(names::SCALE_DOWN_DISABLED), is_scale_down_disabled, "{fields}");
        }
        assert_eq!(fields, theirs);
    }
}
