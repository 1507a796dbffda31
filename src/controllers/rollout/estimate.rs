//! How long the rest of a rollout takes, if every node takes as long as the latest ones did. No I/O.

use std::{collections::BTreeMap, sync::Arc};

use chrono::TimeDelta;
use decant_api::{DrainPolicy, NodeRolloutSpec, Time};
use decant_rules::{
    model::Node,
    policy::{self, Policies, window},
};

use super::order::NodeGroup;

/// An estimate that would need more openings of windows than this is not given.
const MOST_OPENINGS: usize = 400;

/// The nodes that a rollout has yet to finish, and what sets their pace.
pub struct RemainingWork<'a> {
    pub spec: &'a NodeRolloutSpec,
    pub policies: &'a Policies,
    /// Every Node of the cluster, which the limits of policies count.
    pub fleet: &'a [Arc<Node>],
    pub nodes: Vec<&'a Node>,
    /// How many of the nodes still have to go one at a time.
    pub canaries: usize,
    pub max_parallel: usize,
    pub per_node: TimeDelta,
}

impl RemainingWork<'_> {
    /// `None` if a policy lets no node go, or if the end is too far off to tell.
    pub fn time_left(&self, now: Time) -> Option<TimeDelta> {
        let mut groups = BTreeMap::<_, Vec<&Node>>::new();
        for node in &self.nodes {
            groups.entry(NodeGroup::of(self.spec, self.policies, node)).or_default().push(node);
        }
        let (mut end, mut canaries) = (now, self.canaries);
        for (group, nodes) in groups {
            let (alone, together) = nodes.split_at(canaries.min(nodes.len()));
            canaries -= alone.len();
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

    /// How many nodes the policy lets be out at once. `None` if it lets none.
    fn most_at_once(&self, policy: &DrainPolicy) -> Option<usize> {
        let selected = || self.fleet.iter().filter(|node| policy::selects(policy, node));
        let all = selected().count();
        // The held nodes are the rollout's own, or will be released like them.
        let absent = selected().filter(|node| !node.is_held() && (!node.is_ready() || node.is_cordoned())).count();
        let limits = [
            policy.spec.max_unavailable.map(|most| most.of(all)),
            policy.spec.min_available.map(|least| all.saturating_sub(least.of(all))),
        ];
        let most = limits.into_iter().flatten().min().unwrap_or(usize::MAX).saturating_sub(absent);
        (most > 0).then_some(most)
    }

    /// A round begins only while every one of the `policies` has a window open, and may run past its end.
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
