//! Whether a removal has to wait for the local volumes that it would destroy.

use decant_api::{NodeDrain, Purpose, Time, names};
use decant_core::{Custom, text};

use crate::{
    model::Node,
    policy::{GroupHealth, Policies},
    volumes::LocalVolume,
};

/// What whoever asked for a removal has said about the node's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataLoss {
    Refused,
    /// Another system replaces its dead hosts unattended, and nobody could move the data off one.
    AllowedIfDead,
    Allowed,
}

impl DataLoss {
    /// `annotation` is the value of `decant.dev/allow-data-loss`. Somebody who writes `false` means no.
    pub fn by_annotation(annotation: Option<&str>, otherwise: Self) -> Self {
        match annotation {
            Some(value) if value.eq_ignore_ascii_case("false") => Self::Refused,
            Some(_) => Self::Allowed,
            None => otherwise,
        }
    }

    /// A drain for maintenance destroys nothing.
    pub fn of_drain(drain: &NodeDrain) -> Self {
        if drain.spec.purpose != Purpose::Removal {
            return Self::Allowed;
        }
        let is_unattended = drain.is_annotated(&[names::FOR_MACHINE]);
        let otherwise = if is_unattended { Self::AllowedIfDead } else { Self::Refused };
        Self::by_annotation(drain.annotation(names::ALLOW_DATA_LOSS), otherwise)
    }

    /// With what the Node's own annotation adds. A yes on either object is enough.
    pub fn with_node(self, node: &Node) -> Self {
        if self == Self::Allowed {
            self
        } else {
            Self::by_annotation(node.meta.annotations.get(names::ALLOW_DATA_LOSS), self)
        }
    }
}

/// Whether the removal of `node` waits for its local volumes. `fleet` tells how all the cluster's nodes are.
pub fn is_protected(
    node: &Node,
    asked: DataLoss,
    policies: &Policies,
    fleet: impl FnOnce() -> GroupHealth,
    now: Time,
) -> bool {
    // A policy that protects the volumes wins over one that opts out.
    let by_policy = policies.selecting(node).filter_map(|policy| policy.spec.protect_local_volumes).max();
    match (asked.with_node(node), by_policy) {
        (DataLoss::Allowed, _) => false,
        (_, Some(is_protected)) => is_protected,
        (DataLoss::AllowedIfDead, None) => !(node.is_dead(now) && fleet().excuses(node, now)),
        (DataLoss::Refused, None) => true,
    }
}

/// Why the removal of `node` waits, if it would destroy any `volumes`.
pub fn objection(node: &str, volumes: &[LocalVolume]) -> Option<String> {
    (!volumes.is_empty()).then(|| {
        let (volumes, annotation) = (text::list(volumes, 5), names::ALLOW_DATA_LOSS);
        format!(
            "the removal would lose data, since no node that stays can reach {volumes}; move the data and delete the \
             claim. Otherwise give decant remove --allow-data-loss, or allow any removal of the node to lose it: \
             kubectl annotate --overwrite node {node} {annotation}=true"
        )
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, merge, node, object, unready_for};

    #[test]
    fn volumes_are_protected_unless_somebody_has_said_otherwise() {
        use DataLoss::{Allowed, AllowedIfDead, Refused};
        for (asked, on_node, unready_seconds, peers, by_policies, expected) in [
            (Refused, None, None, "True", &[][..], true),
            (Refused, None, Some(9999), "True", &[], true),
            (Refused, Some("true"), None, "True", &[Some(true)], false),
            (Allowed, Some("false"), None, "True", &[Some(true)], false),
            (Refused, None, None, "True", &[None], true),
            (Refused, None, None, "True", &[Some(false), None], false),
            (Refused, None, None, "True", &[Some(false), Some(true)], true),
            (AllowedIfDead, None, Some(299), "True", &[], true),
            (AllowedIfDead, None, Some(300), "True", &[], false),
            (AllowedIfDead, None, Some(300), "Unknown", &[], true),
            (AllowedIfDead, Some("false"), Some(300), "True", &[], true),
            (AllowedIfDead, None, Some(300), "True", &[Some(true)], true),
        ] {
            let mut fields = unready_seconds.map_or(json!({}), |seconds| unready_for("Unknown", seconds));
            merge(&mut fields, &json!({"metadata": {"annotations": {names::ALLOW_DATA_LOSS: on_node}}}));
            let (own, peer) = (node("n", fields), node("peer", unready_for(peers, 0)));
            let policy =
                |protects| object("p", json!({"spec": {}}), json!({"spec": {"protectLocalVolumes": protects}}));
            let policies = Policies::of(by_policies.iter().map(policy).collect());
            let is_protected = is_protected(&own, asked, &policies, || GroupHealth::of([&*own, &*peer]), at(0));
            assert_eq!(is_protected, expected, "{asked:?} {on_node:?} {unready_seconds:?} {peers} {by_policies:?}");
        }
    }
}
