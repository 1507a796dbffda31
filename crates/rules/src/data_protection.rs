//! Decides whether the removal of a node has to wait because it would destroy the data of local volumes.
//!
//! [`crate::admission`], which decides when queued drains may start, applies these rules to each NodeDrain with the
//! purpose `Removal`. The volumes themselves are found by [`crate::volumes`]. A node is called dead once it has not
//! been Ready for 5 minutes.

use decant_api::{NodeDrain, Purpose, Time, names};
use decant_core::{Custom, text};

use crate::{
    model::Node,
    policy::{GroupHealth, Policies},
    volumes::LocalVolume,
};

/// Whether whoever asked for a removal accepts the loss of the node's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataLoss {
    Refused,
    /// The data may be lost only if the node is dead. This is the default for Machines of Cluster API and OpenShift,
    /// which replace dead hosts unattended. Nobody could move the data off such a host anyway.
    AllowedIfDead,
    Allowed,
}

impl DataLoss {
    /// Interprets the value of the annotation `decant.dev/allow-data-loss`. The value `false` refuses the loss and any
    /// other value allows it. Returns `otherwise` if the annotation is absent.
    pub fn by_annotation(annotation: Option<&str>, otherwise: Self) -> Self {
        match annotation {
            Some(value) if value.eq_ignore_ascii_case("false") => Self::Refused,
            Some(_) => Self::Allowed,
            None => otherwise,
        }
    }

    /// Returns what `drain` allows. A drain for maintenance destroys nothing, so it always counts as `Allowed`.
    pub fn of_drain(drain: &NodeDrain) -> Self {
        if drain.spec.purpose != Purpose::Removal {
            return Self::Allowed;
        }
        // This annotation is on the NodeDrains that decant creates for Machines of Cluster API and OpenShift.
        let is_unattended = drain.is_annotated(&[names::FOR_MACHINE]);
        let otherwise = if is_unattended { Self::AllowedIfDead } else { Self::Refused };
        Self::by_annotation(drain.annotation(names::ALLOW_DATA_LOSS), otherwise)
    }

    /// Combines this value with the Node's own annotation. Permission on either the request or the Node is enough. The
    /// value `false` on the Node turns `AllowedIfDead` into `Refused`.
    pub fn with_node(self, node: &Node) -> Self {
        if self == Self::Allowed {
            self
        } else {
            Self::by_annotation(node.meta.annotations.get(names::ALLOW_DATA_LOSS), self)
        }
    }
}

/// Whether the removal of `node` must wait while the node has local volumes. `asked` is what the request for the
/// removal says about losing data. `fleet` returns the health of all the cluster's nodes, which tells one dead host
/// from an outage.
pub fn is_protected(
    node: &Node,
    asked: DataLoss,
    policies: &Policies,
    fleet: impl FnOnce() -> GroupHealth,
    now: Time,
) -> bool {
    // `true` is greater than `false`, so a policy that protects the volumes wins over one that opts out.
    let by_policy = policies.selecting(node).filter_map(|policy| policy.spec.protect_local_volumes).max();
    match (asked.with_node(node), by_policy) {
        (DataLoss::Allowed, _) => false,
        (_, Some(is_protected)) => is_protected,
        (DataLoss::AllowedIfDead, None) => !(node.is_dead(now) && fleet().may_disregard(node, now)),
        (DataLoss::Refused, None) => true,
    }
}

/// Returns the message for a removal of `node` that waits for `volumes`, or `None` if there are no volumes.
pub fn objection(node: &str, volumes: &[LocalVolume]) -> Option<String> {
    (!volumes.is_empty()).then(|| {
        let (volumes, annotation) = (text::list(volumes, 5), names::ALLOW_DATA_LOSS);
        format!(
            "the removal would lose data, since no remaining node can reach {volumes}; move the data and delete the \
             claim. Otherwise use decant remove --allow-data-loss, or allow any removal of the node to lose the data: \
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
