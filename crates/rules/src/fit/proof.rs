//! Tries to prove that the moving pods, which replace the pods of the drained nodes, cannot all be scheduled. The fit
//! check gives the verdict `DoesNotFit` only with such a proof.
//!
//! A proof must hold whatever order the pods arrive in and whichever nodes the scheduler picks. Every doubt is
//! therefore settled in favour of the pods, and each pod is assumed to preempt every pod that it may.
//!
//! A departing pod is a pod that the drain removes, as it is on its current node. A counter counts the pods that one
//! affinity or spread rule selects, by topology domain.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use fixedbitset::FixedBitSet;

use super::{
    counters::CounterId,
    moving_pod::{Filters, MovingPod, SpreadRule},
    occupancy::Occupancy,
    problem::Problem,
};

/// Whether it is certain that some moving pod gets no node. `start` must contain all the pods that are not drained.
pub fn cannot_fit(problem: &Problem, start: &Occupancy) -> bool {
    // A pod that shares a volume is left out, because its needs may be overstated.
    let certain = || problem.moving.iter().filter(|pod| !pod.may_need_less);
    let priorities: BTreeSet<_> = certain().map(|pod| pod.preempts_below).collect();
    // One proof is tried for each priority. It covers the pods that can preempt nothing at or above that priority, and
    // assumes that all the pods below it are gone.
    priorities.into_iter().any(|priority| {
        let mut proof = Proof { problem, start, cleared: problem.occupancy_from(priority), pods: Vec::new() };
        let pods = certain().filter(|pod| pod.preempts_below <= priority);
        proof.pods = pods.map(|pod| (pod, proof.possible_nodes(pod))).collect();
        proof.holds()
    })
}

/// A pod, with every node that could possibly take it.
type Possible<'a> = (&'a MovingPod<'a>, FixedBitSet);

struct Proof<'a> {
    problem: &'a Problem<'a>,
    /// The state of the nodes with all the pods that are not drained.
    start: &'a Occupancy,
    /// The state of the nodes without the pods that any of `pods` may preempt.
    cleared: Occupancy,
    pods: Vec<Possible<'a>>,
}

impl Proof<'_> {
    /// Whether any of four arguments shows that a pod gets no node: the pod has no possible node, anti-affinity leaves
    /// too few domains, a spread constraint cannot be met, or some set of nodes has too little of a resource.
    fn holds(&self) -> bool {
        let all = union(&self.pods);
        let node_sets: HashSet<_> = self.pods.iter().map(|(_, nodes)| nodes).chain([&all]).collect();
        let anti_affinities: BTreeSet<_> = self.pods.iter().flat_map(|(pod, _)| &pod.footprint.excludes).collect();
        let spreads: BTreeMap<_, _> =
            self.pods.iter().flat_map(|(pod, _)| &pod.spreads).map(|spread| (spread.counter, spread)).collect();
        self.pods.iter().any(|(_, nodes)| nodes.is_clear())
            || anti_affinities.into_iter().any(|counter| self.has_too_few_domains(*counter))
            || spreads.into_values().any(|spread| self.cannot_stay_even(spread))
            || node_sets.into_iter().any(|nodes| self.overflow(nodes))
    }

    fn possible_nodes(&self, pod: &MovingPod) -> FixedBitSet {
        let Problem { counters, departing_matches, .. } = self.problem;
        let filters = Filters::new(pod, &self.cleared, counters);
        let is_possible = |node: &usize| {
            // A pod that is being drained may satisfy the affinity in any domain: on its new node, or on its current
            // node until it is evicted.
            let may_have_company = |id: &CounterId| {
                let domain = counters.domain(*id, *node);
                domain.is_some_and(|domain| departing_matches[*id] > 0 || self.start.count(*id, domain) > 0)
            };
            filters.lasting_obstacle(*node).is_none()
                && pod.affinity.iter().all(may_have_company)
                && pod.spreads.iter().all(|spread| counters.domain(spread.counter, *node).is_some())
        };
        let mut nodes = FixedBitSet::with_capacity(pod.allowed.len());
        nodes.extend(pod.allowed.ones().filter(is_possible));
        nodes
    }

    /// Whether the pods that can run only on `nodes` need more of some resource than those nodes have free.
    fn overflow(&self, nodes: &FixedBitSet) -> bool {
        // For each resource's index, this has the number of pods that request each amount.
        let mut needs: BTreeMap<usize, BTreeMap<i64, i64>> = BTreeMap::new();
        let confined = self.pods.iter().filter(|(_, possible)| possible.is_subset(nodes));
        for (resource, need) in confined.flat_map(|(pod, _)| &pod.needs) {
            *needs.entry(*resource).or_default().entry(*need).or_default() += 1;
        }
        needs.into_iter().any(|(resource, pods_by_size)| {
            let (mut pods, mut total) = (0, 0_i64);
            // Take each request size in descending order. The nodes that have at least that much free must have enough
            // in total for the pods of at least that size, and must also be able to take that number of pods.
            pods_by_size.into_iter().rev().any(|(size, count)| {
                (pods, total) = (pods + count, total.saturating_add(size.saturating_mul(count)));
                let gaps = || nodes.ones().map(|node| self.cleared.free(node, resource)).filter(|free| *free >= size);
                !adds_up_to(total, gaps()) || !adds_up_to(pods, gaps().map(|free| free / size))
            })
        })
    }

    /// Whether the pods that exclude each other by the anti-affinity `counter` outnumber the domains open to them.
    fn has_too_few_domains(&self, counter: CounterId) -> bool {
        let is_rival = |(pod, _): &&Possible| {
            pod.footprint.excludes.contains(&counter) && pod.footprint.counted_by.contains(&counter)
        };
        let rivals = || self.pods.iter().filter(is_rival);
        // A node without the topology key can take any number of these pods, so nothing is proved in that case.
        let domains: Option<HashSet<_>> =
            union(rivals()).ones().map(|node| self.problem.counters.domain(counter, node)).collect();
        domains.is_some_and(|domains| domains.len() < rivals().count())
    }

    /// Whether `spread` must reject some pod, because a domain that can take no pod, such as a drained zone, keeps the
    /// minimum count too low.
    fn cannot_stay_even(&self, spread: &SpreadRule) -> bool {
        let Problem { counters, departing, departing_matches, .. } = self.problem;
        let (counter, skew) = (spread.counter, spread.max_skew);
        let has_the_rule = |(pod, _): &&Possible| {
            pod.footprint.counted_by.contains(&counter)
                && pod.spreads.iter().any(|own| own.counter == counter && own.max_skew == skew)
        };
        let pods = || self.pods.iter().filter(has_the_rule);
        // The bounds below are valid only if one of these pods is scheduled after every counted pod has left the
        // drained nodes.
        if pods().count() != departing_matches[counter] || departing_matches[counter] == 0 {
            return false;
        }
        // A domain is open if one of these pods could be scheduled in it, and closed otherwise.
        let open: BTreeSet<_> = union(pods()).ones().filter_map(|node| counters.domain(counter, node)).collect();
        let closed = || spread.domains.difference(&open).copied();
        let Some(least_at_the_end) = closed().map(|domain| self.start.count(counter, domain)).min() else {
            return false;
        };
        let least_at_the_start =
            closed().map(|domain| self.start.count(counter, domain) + departing.count(counter, domain)).min();
        let staying = || open.iter().map(|domain| self.cleared.count(counter, *domain));
        let has_room_for_the_last = staying().any(|count| count < least_at_the_end + skew);
        // Until the last pod arrives, its domain has fewer than `least_at_the_end + skew` pods besides its departing
        // pods. That bounds the minimum count at every earlier time.
        let most_departing = open.iter().map(|domain| departing.count(counter, *domain)).max().unwrap_or_default();
        let least_ever =
            (least_at_the_end + skew + most_departing).saturating_sub(1).min(least_at_the_start.unwrap_or_default());
        let room = staying().map(|count| i64::from(least_ever.saturating_add(skew).saturating_sub(count)));
        !has_room_for_the_last || !adds_up_to(pods().map(|_| 1).sum(), room)
    }
}

fn union<'a>(pods: impl IntoIterator<Item = &'a Possible<'a>>) -> FixedBitSet {
    let mut all = FixedBitSet::new();
    pods.into_iter().for_each(|(_, nodes)| all.union_with(nodes));
    all
}

/// Whether the sum of `amounts` reaches `wanted`. Stops reading `amounts` as soon as it does.
fn adds_up_to(wanted: i64, mut amounts: impl Iterator<Item = i64>) -> bool {
    let mut sum = 0_i64;
    amounts.any(|amount| {
        sum = sum.saturating_add(amount);
        sum >= wanted
    })
}
