//! Simulates the scheduler for the fit check, by placing the replacements of the drained pods one at a time.
//!
//! The real order of the pods and the scheduler's real choice of nodes cannot be known in advance, so [`trials`] lists
//! several combinations of the two.

use std::cmp::Reverse;

use fastrand::Rng;

use super::{
    moving_pod::{Filters, MovingPod},
    occupancy::Occupancy,
    problem::Problem,
    resource::Resource,
};
use crate::model::resources::{CPU, MEMORY};

/// The search for a pod's node stops at this many feasible nodes, which is the least that the real scheduler looks for.
const ENOUGH_NODES: usize = 100;
/// The number of random orders that are tried. Their seeds are fixed, so the same input always gets the same verdict.
const SHUFFLES: u64 = 4;

/// The order in which the pods arrive.
#[derive(Clone, Copy)]
pub enum Order {
    /// The pods with the fewest feasible nodes come first. Ties go to the pod with more affinity and spread rules, and
    /// then to the larger pod. This order packs best.
    HardestFirst,
    EasiestFirst,
    SmallestFirst,
    Shuffled(u64),
}

/// How a node is chosen from the feasible nodes.
#[derive(Clone, Copy)]
pub enum Choice {
    /// The node with the most free CPU and memory, which is the scheduler's default.
    Emptiest,
    Fullest,
    /// A random node, with this seed. This stands in for preferences that are not modelled, such as soft affinities.
    Random(u64),
}

/// Returns the simulations that must all place every pod for the verdict to be `Fits`.
pub fn trials() -> impl Iterator<Item = (Order, Choice)> {
    let worst = [Order::SmallestFirst, Order::EasiestFirst];
    let orders = worst.into_iter().chain([Order::HardestFirst]).chain((0..SHUFFLES).map(Order::Shuffled));
    orders.zip(0..).flat_map(|(order, seed)| [(order, Choice::Emptiest), (order, Choice::Random(seed))])
}

pub struct Outcome<'a> {
    pub unplaced: Vec<&'a MovingPod<'a>>,
    pub occupancy: Occupancy,
}

pub fn simulate<'a>(problem: &'a Problem, start: &Occupancy, order: Order, choice: Choice) -> Outcome<'a> {
    let scored = [CPU, MEMORY].map(|name| problem.resources.index(Resource::Requested(name)));
    let seed = if let Choice::Random(seed) = choice { seed } else { 0 };
    let mut scheduler =
        Scheduler { problem, scored, choice, rng: Rng::with_seed(seed), next_node: 0, occupancy: start.clone() };
    let mut unplaced = scheduler.in_order(order);
    // A pod that was rejected for its affinity or its spread constraint may fit once later pods have been placed.
    let may_fit_later = |pod: &&MovingPod| !pod.affinity.is_empty() || !pod.spreads.is_empty();
    let mut before = unplaced.len();
    unplaced.retain(|pod| !scheduler.place(pod));
    // Those pods are tried again for as long as the previous pass placed any pod.
    while std::mem::replace(&mut before, unplaced.len()) > unplaced.len() {
        unplaced.retain(|pod| !(may_fit_later(pod) && scheduler.place(pod)));
    }
    Outcome { unplaced, occupancy: scheduler.occupancy }
}

struct Scheduler<'a> {
    problem: &'a Problem<'a>,
    /// The indices of CPU and memory, which decide how empty or full a node is.
    scored: [Option<usize>; 2],
    choice: Choice,
    rng: Rng,
    /// The node at which the search for the next pod starts.
    next_node: usize,
    occupancy: Occupancy,
}

impl<'a> Scheduler<'a> {
    fn in_order(&self, order: Order) -> Vec<&'a MovingPod<'a>> {
        let Problem { moving, empty, inventory, resources, .. } = self.problem;
        let largest_node = |resource| (0..inventory.nodes.len()).map(|node| empty.free(node, resource)).max();
        let largest: Vec<_> =
            (0..resources.all().len()).map(|resource| largest_node(resource).unwrap_or_default()).collect();
        // A pod's size is the sum of its needs, each as a share of the most that any node has of that resource.
        let size =
            |pod: &MovingPod| pod.needs.iter().map(|(resource, need)| share(*need, largest[*resource])).sum::<i64>();
        let hardness = |pod: &&MovingPod| {
            let rules = pod.footprint.excludes.len() + pod.affinity.len() + pod.spreads.len();
            // A pod is harder to place if it has fewer allowed nodes, then if it has more rules, and then if it is
            // larger.
            (Reverse(pod.allowed.count_ones(..)), rules, size(pod))
        };
        let mut pods: Vec<_> = moving.iter().collect();
        match order {
            Order::HardestFirst => pods.sort_by_cached_key(|pod| Reverse(hardness(pod))),
            Order::EasiestFirst => pods.sort_by_cached_key(hardness),
            Order::SmallestFirst => pods.sort_by_cached_key(|pod| size(pod)),
            Order::Shuffled(seed) => Rng::with_seed(seed).shuffle(&mut pods),
        }
        pods
    }

    /// Places `pod` on a node, and returns false if no node is feasible.
    fn place(&mut self, pod: &MovingPod) -> bool {
        let filters = Filters::new(pod, &self.occupancy, &self.problem.counters);
        let in_turn = (self.next_node..pod.allowed.len()).chain(0..self.next_node);
        let nodes = in_turn.filter(|node| pod.allowed[*node] && filters.obstacle(*node).is_none());
        let nodes: Vec<_> = nodes.take(ENOUGH_NODES).collect();
        let chosen = match self.choice {
            Choice::Emptiest => nodes.iter().max_by_key(|node| self.room_after(pod, **node)),
            Choice::Fullest => nodes.iter().min_by_key(|node| self.room_after(pod, **node)),
            Choice::Random(_) => self.rng.choice(&nodes),
        };
        let (Some(chosen), Some(last)) = (chosen, nodes.last()) else { return false };
        self.occupancy.add(*chosen, &pod.footprint, &self.problem.counters);
        self.next_node = last + 1;
        true
    }

    /// Returns the sum of the shares of the node's CPU and memory that would be free with `pod` on it, in thousandths.
    fn room_after(&self, pod: &MovingPod, node: usize) -> i64 {
        let left = |resource: usize| {
            let need = pod.needs.iter().find(|(needed, _)| *needed == resource).map_or(0, |(_, need)| *need);
            share(self.occupancy.free(node, resource).saturating_sub(need), self.problem.empty.free(node, resource))
        };
        self.scored.into_iter().flatten().map(left).sum()
    }
}

/// Returns `part` as a share of `whole`, in thousandths.
fn share(part: i64, whole: i64) -> i64 {
    part.clamp(0, whole.max(1)).saturating_mul(1000) / whole.max(1)
}
