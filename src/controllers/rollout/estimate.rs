//! Estimates how long the rest of a NodeRollout will take, for `status.secondsLeft`. The estimate assumes that every
//! node takes as long as the latest nodes did. It divides the nodes into rounds that run together, and allows for
//! canaries, zones, and the limits and maintenance windows of DrainPolicies. This file does no I/O.
//!
//! The canaries are the first `spec.canaries` nodes, which are worked on one at a time.

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;
use decant_api::{DrainPolicy, NodeRolloutSpec, Time};
use decant_rules::{
    model::Node,
    policy::{self, Policies, window},
};

use super::order::NodeGroup;

/// No estimate is given if working it out takes more than this many steps through the maintenance windows.
const MOST_OPENINGS: usize = 400;

/// The nodes that a rollout has yet to finish, and what sets their pace.
pub struct RemainingWork<'a> {
    pub spec: &'a NodeRolloutSpec,
    pub policies: &'a Policies,
    /// Every Node of the cluster, since the limits of a DrainPolicy also count nodes outside the rollout.
    pub fleet: &'a [Arc<Node>],
    pub nodes: Vec<&'a Node>,
    /// How many of the nodes are canaries, which are worked on one at a time.
    pub canaries: usize,
    pub max_parallel: usize,
    pub per_node: TimeDelta,
}

impl RemainingWork<'_> {
    /// Returns the time that the remaining nodes need. Returns `None` if a policy allows no node to be drained, or if
    /// the end is too far off to tell.
    pub fn time_left(&self, now: Time) -> Option<TimeDelta> {
        let mut groups = BTreeMap::<_, Vec<&Node>>::new();
        for node in &self.nodes {
            groups.entry(NodeGroup::of(self.spec, self.policies, node)).or_default().push(node);
        }
        let (mut end, mut canaries) = (now, self.canaries);
        for (group, nodes) in groups {
            let (alone, together) = nodes.split_at(canaries.min(nodes.len()));
            canaries -= alone.len();
            // An urgent drain ignores the limits and the windows of DrainPolicies.
            let policies = self.policies.readable.iter().map(Arc::as_ref).filter(|_| !self.spec.drain.urgent);
            let policies: Vec<_> =
                policies.filter(|policy| nodes.iter().any(|node| policy::selects(policy, node))).collect();
            let mut rounds = together.len().div_ceil(if group.is_control_plane { 1 } else { self.max_parallel.max(1) });
            for policy in &policies {
                let selected = together.iter().filter(|node| policy::selects(policy, node)).count();
                rounds = rounds.max(selected.div_ceil(self.most_at_once(policy)?));
            }
            end = self.end_of_rounds(alone.len() + rounds, end, &policies)?;
        }
        Some(end - now)
    }

    /// Returns how many nodes the policy allows to be out of service at once, or `None` if it allows none.
    fn most_at_once(&self, policy: &DrainPolicy) -> Option<usize> {
        let selected = || self.fleet.iter().filter(|node| policy::selects(policy, node));
        let all = selected().count();
        // Nodes that decant has taken out of service do not reduce the limit. They are either the rollout's own, or
        // will be returned to service in the same way.
        let absent =
            selected().filter(|node| !node.is_out_of_service() && (!node.is_ready() || node.is_cordoned())).count();
        let limits = [
            policy.spec.max_unavailable.map(|most| most.of(all)),
            policy.spec.min_available.map(|least| all.saturating_sub(least.of(all))),
        ];
        let most = limits.into_iter().flatten().min().unwrap_or(usize::MAX).saturating_sub(absent);
        (most > 0).then_some(most)
    }

    /// Returns when `rounds` rounds end if the first may begin at `time`. A round begins only while each of the
    /// `policies` has a window open, and may run past the end of that window.
    fn end_of_rounds(&self, mut rounds: usize, mut time: Time, policies: &[&DrainPolicy]) -> Option<Time> {
        let with_windows = || policies.iter().map(|policy| &policy.spec.windows).filter(|windows| !windows.is_empty());
        for _ in 0..MOST_OPENINGS {
            if rounds == 0 {
                return Some(time);
            }
            if let Some(closed) = policies.iter().find_map(|policy| policy::why_outside_windows(policy, time)) {
                time = closed.until?;
                continue;
            }
            let closes = |windows: &Vec<_>| windows.iter().filter_map(|one| window::open_until(one, time)).max();
            // `fitting` is how many rounds can begin before the first of the policies has no window open.
            let fitting = with_windows().filter_map(closes).min().map_or(rounds, |closes| {
                let [open, each] = [closes - time, self.per_node].map(|span| span.num_seconds().unsigned_abs().max(1));
                usize::try_from(open.div_ceil(each)).unwrap_or(rounds).min(rounds)
            });
            time = time.checked_add_signed(self.per_node.checked_mul(fitting.try_into().ok()?)?)?;
            rounds -= fitting;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use decant_api::names;
    use decant_rules::fixtures::{at, node, object};
    use serde_json::json;

    use super::*;

    #[test]
    fn the_estimate_allows_for_canaries_zones_the_control_plane_limits_and_windows() {
        let opens = at(0).format("%H:%M").to_string();
        for (zones, canaries, policy, minutes) in [
            ("aaaaaaaa", 0, json!({}), Some(20)),
            ("aaaaaaaa", 2, json!({}), Some(40)),
            ("aaaaabcd", 0, json!({}), Some(50)),
            ("aaaaa***", 0, json!({}), Some(50)),
            ("aaaaaaaa", 0, json!({"maxUnavailable": 1}), Some(80)),
            ("aaaaaaaa", 0, json!({"minAvailable": 6}), Some(40)),
            ("aaaaaaaa", 0, json!({"minAvailable": 8}), None),
            (
                "aaaaaaaa",
                0,
                json!({"maxUnavailable": 1, "windows": [{"start": opens, "duration": "55m"}]}),
                Some(24 * 60 + 20),
            ),
        ] {
            let fleet = zones.chars().enumerate().map(|(index, zone)| {
                let labels =
                    json!({"topology.kubernetes.io/zone": zone, names::CONTROL_PLANE[0]: (zone == '*').then_some("")});
                node(&index.to_string(), json!({"metadata": {"labels": labels}}))
            });
            let fleet: Vec<_> = fleet.collect();
            let remaining = RemainingWork {
                spec: &serde_json::from_value(json!({"nodeSelector": {}})).unwrap(),
                policies: &Policies::of(vec![Arc::new(object("p", json!({}), json!({"spec": policy})))]),
                fleet: &fleet,
                nodes: fleet.iter().map(Arc::as_ref).collect(),
                canaries,
                max_parallel: 4,
                per_node: TimeDelta::minutes(10),
            };
            assert_eq!(
                remaining.time_left(at(0)).map(|left| left.num_minutes()),
                minutes,
                "{zones} {canaries} {policy}"
            );
        }
    }
}
