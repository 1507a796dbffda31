//! The scheduler's filters, as the fit check models them for a moving pod.
//!
//! A moving pod is the replacement of a pod on a drained node, which has to be scheduled on another node. The
//! simulation and the proof both use these filters to find the nodes that could take it.

use std::{collections::BTreeSet, rc::Rc};

use decant_api::names;
use fixedbitset::FixedBitSet;

use super::{
    counters::{CounterId, Counters, Domain},
    inventory::Replacement,
    occupancy::{Footprint, Occupancy},
    resource::Demand,
};
use crate::model::{Node, NodeTerms};

pub struct MovingPod<'a> {
    pub replacement: &'a Replacement,
    pub volume_affinities: Vec<&'a NodeTerms>,
    /// The nodes that remain in service and for which [`fixed_obstacle`] finds no obstacle.
    pub allowed: Rc<FixedBitSet>,
    /// What must be free on a node for the pod to be placed there.
    pub needs: Demand,
    pub footprint: Footprint,
    /// The counters of the pod's required pod affinity terms. A counter counts the pods that one rule selects, by
    /// topology domain.
    pub affinity: Vec<CounterId>,
    pub spreads: Vec<SpreadRule>,
    /// The pod may preempt pods whose priority is below this value, which is `i32::MIN` for `preemptionPolicy: Never`.
    pub preempts_below: i32,
    /// Whether the pod shares a volume with another pod. `needs` counts that volume as a new attachment on every node,
    /// which is too much on a node where it is attached already.
    pub may_need_less: bool,
}

/// A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`.
pub struct SpreadRule {
    pub counter: CounterId,
    pub max_skew: u32,
    /// The eligible domains, over which the minimum count of pods is taken.
    pub domains: Rc<BTreeSet<Domain>>,
    /// Whether there are fewer eligible domains than `minDomains`, in which case the minimum count is taken to be zero.
    pub has_too_few_domains: bool,
}

/// The reason why a pod cannot be scheduled on a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle<'a> {
    NotReady,
    Cordoned,
    Taint(&'a str),
    NodeSelector,
    Volume,
    /// The node has too little of the resource with this index in `Resources`.
    Resource(usize),
    AntiAffinity,
    Affinity,
    Spread,
}

/// Returns the first obstacle on `node` that does not depend on where other pods are.
pub fn fixed_obstacle<'a>(pod: &Replacement, volumes: &[&NodeTerms], node: &'a Node) -> Option<Obstacle<'a>> {
    if !node.is_ready() {
        Some(Obstacle::NotReady)
    } else if node.spec.unschedulable && !pod.placement.tolerates(names::UNSCHEDULABLE_TAINT, "", "NoSchedule") {
        Some(Obstacle::Cordoned)
    } else if let Some(taint) = pod.placement.untolerated(node) {
        Some(Obstacle::Taint(&taint.key))
    } else if !pod.placement.selects(node) {
        Some(Obstacle::NodeSelector)
    } else {
        (!volumes.iter().all(|terms| terms.allow(node))).then_some(Obstacle::Volume)
    }
}

/// The filters that depend on where other pods are, prepared for one pod and one state of the nodes.
pub struct Filters<'a> {
    pod: &'a MovingPod<'a>,
    occupancy: &'a Occupancy,
    counters: &'a Counters<'a>,
    /// For each spread constraint, the most matching pods that a domain may already have and still take this pod.
    most_per_domain: Vec<u32>,
    /// Whether the pod matches its own affinity terms and no other pod does yet. The scheduler lets the first pod of
    /// such a group run in any domain.
    is_first: bool,
}

impl<'a> Filters<'a> {
    pub fn new(pod: &'a MovingPod, occupancy: &'a Occupancy, counters: &'a Counters) -> Self {
        let counts_itself = |counter| pod.footprint.counted_by.contains(counter);
        let most = |spread: &'a SpreadRule| {
            let counts = &occupancy.counted[spread.counter];
            let has_an_empty_domain = spread.has_too_few_domains || counts.len() < spread.domains.len();
            let least = if has_an_empty_domain { 0 } else { counts.values().copied().min().unwrap_or_default() };
            (least + spread.max_skew).saturating_sub(counts_itself(&spread.counter).into())
        };
        let most_per_domain = pod.spreads.iter().map(most).collect();
        let is_first = pod.affinity.iter().all(|id| occupancy.counted[*id].is_empty() && counts_itself(id));
        Self { pod, occupancy, counters, most_per_domain, is_first }
    }

    /// Returns the first obstacle on `node` that comes from other pods or from a lack of resources. The caller has to
    /// check [`MovingPod::allowed`] too.
    pub fn obstacle(&self, node: usize) -> Option<Obstacle<'static>> {
        let count = |id| self.counters.domain(id, node).map(|domain| self.occupancy.count(id, domain));
        let has_company = |id: &CounterId| count(*id).is_some_and(|count| count > 0 || self.is_first);
        let is_even = |(spread, most): (&SpreadRule, &u32)| count(spread.counter).is_some_and(|count| count <= *most);
        self.lasting_obstacle(node)
            .or_else(|| (!self.pod.affinity.iter().all(has_company)).then_some(Obstacle::Affinity))
            .or_else(|| (!self.pod.spreads.iter().zip(&self.most_per_domain).all(is_even)).then_some(Obstacle::Spread))
    }

    /// Returns an obstacle on `node` that placing more pods could not remove.
    pub fn lasting_obstacle(&self, node: usize) -> Option<Obstacle<'static>> {
        let Self { pod, occupancy, counters, .. } = self;
        if let Some((resource, _)) = pod.needs.iter().find(|(resource, need)| occupancy.free(node, *resource) < *need) {
            return Some(Obstacle::Resource(*resource));
        }
        // Anti-affinity works both ways: this pod's terms may select a pod in the node's domain, or the terms of a pod
        // in that domain may select this pod.
        let sides = [(&pod.footprint.excludes, &occupancy.counted), (&pod.footprint.counted_by, &occupancy.excluding)];
        let is_excluded = sides.iter().any(|(ids, counts)| {
            ids.iter().any(|id| counters.domain(*id, node).is_some_and(|domain| counts[*id].contains_key(&domain)))
        });
        is_excluded.then_some(Obstacle::AntiAffinity)
    }
}
