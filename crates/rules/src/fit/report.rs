//! The result of the fit check, which predicts whether the pods of drained nodes can be scheduled elsewhere.
//!
//! A [`Fit`] has the verdict, the reason why each unplaced pod found no node, and the resources that the cluster lacks.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use decant_api::PodRef;
use decant_core::text;
use serde::Serialize;

use super::{
    moving_pod::{Filters, MovingPod, Obstacle, fixed_obstacle},
    problem::Problem,
    resource::Resource,
    simulate::Outcome,
};
use crate::model::resources::{CPU, MEMORY, PODS};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
pub enum Verdict {
    Fits,
    DoesNotFit,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Fit {
    pub verdict: Verdict,
    /// One line that gives the reason for the verdict.
    pub message: String,
    /// The pods that found no node, and the pods whose scheduling decant cannot predict.
    pub pods: Vec<UnplacedPod>,
    /// For each resource that ran out, the total that the unplaced pods request, as a Kubernetes quantity.
    pub shortfall: BTreeMap<String, String>,
    /// Pods with a volume whose data is on their node. They do not count against the verdict.
    pub waiting_for_their_node: Vec<PodRef>,
    /// Pods that select their node by its name. They do not count against the verdict.
    pub pinned_to_their_node: Vec<PodRef>,
    /// If the verdict is `DoesNotFit`, the pods that the best simulated packing leaves without a node.
    #[serde(skip)]
    pub without_room: Vec<PodRef>,
    /// The name of an autoscaler that may add nodes, if one was found.
    pub autoscaler: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct UnplacedPod {
    pub pod: PodRef,
    pub reason: String,
    /// Whether the pod would get a node by preempting pods of a lower priority.
    pub could_preempt: bool,
}

impl Fit {
    pub fn unknown(message: String) -> Self {
        Self { message, ..Self::default() }
    }

    /// Adds the pods that `outcome` left without a node to `pods`, and sets `shortfall`. Returns a description of the
    /// missing resources, if any.
    pub(super) fn explain(&mut self, problem: &Problem, outcome: &Outcome) -> Option<String> {
        // `lacking` collects the obstacles that any unplaced pod met. `cleared` caches, by priority, the state of the
        // nodes without the pods of a lower priority.
        let (mut lacking, mut cleared) = (BTreeSet::new(), BTreeMap::new());
        let start = problem.start();
        for pod in &outcome.unplaced {
            let obstacles = obstacles(problem, outcome, pod);
            lacking.extend(obstacles.keys().copied());
            let cleared =
                cleared.entry(pod.preempts_below).or_insert_with(|| problem.occupancy_from(pod.preempts_below));
            let [now, after] =
                [&outcome.occupancy, cleared].map(|occupancy| Filters::new(pod, occupancy, &problem.counters));
            let could_preempt = pod.allowed.ones().any(|node| {
                let is_freed = |(resource, need): &(usize, i64)| {
                    let freed = cleared.free(node, *resource).saturating_sub(start.free(node, *resource));
                    outcome.occupancy.free(node, *resource).saturating_add(freed) >= *need
                };
                matches!(now.obstacle(node), Some(Obstacle::Resource(_)))
                    && pod.needs.iter().all(is_freed)
                    && after.obstacle(node).is_none()
            });
            let reason = describe(problem, obstacles);
            self.pods.push(UnplacedPod { pod: pod.replacement.pod.clone(), reason, could_preempt });
        }
        let mut totals = BTreeMap::<_, i64>::new();
        for (index, need) in outcome.unplaced.iter().flat_map(|pod| &pod.needs) {
            if let (Resource::Requested(name), true) =
                (problem.resources.all()[*index], lacking.contains(&Obstacle::Resource(*index)))
            {
                let total = totals.entry(name).or_default();
                *total = total.saturating_add(*need);
            }
        }
        self.shortfall = totals.iter().map(|(name, total)| ((*name).to_owned(), quantity(name, *total))).collect();
        let words = self.shortfall.iter().map(|(name, quantity)| match (name.as_str(), quantity.as_str()) {
            (CPU, "1") => "1 more CPU".to_owned(),
            (CPU, _) => format!("{quantity} more CPUs"),
            (PODS, _) => format!("room for {quantity} more in the nodes' pod limits"),
            _ => format!("{quantity} more {name}"),
        });
        Some(text::list(words, 5)).filter(|words| !words.is_empty())
    }
}

/// For each obstacle, counts the remaining nodes on which it is the first obstacle for `pod`.
fn obstacles<'a>(problem: &Problem<'a>, outcome: &Outcome, pod: &MovingPod) -> BTreeMap<Obstacle<'a>, usize> {
    let (filters, mut counts) = (Filters::new(pod, &outcome.occupancy, &problem.counters), BTreeMap::new());
    let obstacle = |node: usize| {
        if pod.allowed[node] {
            filters.obstacle(node)
        } else {
            fixed_obstacle(pod.replacement, &pod.volume_affinities, &problem.inventory.nodes[node].node)
        }
    };
    problem.going.zeroes().filter_map(obstacle).for_each(|obstacle| *counts.entry(obstacle).or_default() += 1);
    counts
}

/// Lists the obstacles with their numbers of nodes, the most common first, as in `3 nodes: too little CPU; 1:
/// cordoned`.
fn describe(problem: &Problem, obstacles: BTreeMap<Obstacle, usize>) -> String {
    let mut obstacles: Vec<_> = obstacles.into_iter().collect();
    obstacles.sort_by_key(|(_, nodes)| Reverse(*nodes));
    let parts = obstacles.into_iter().enumerate().map(|(position, (obstacle, nodes))| {
        let words = match obstacle {
            Obstacle::NotReady => "not Ready".to_owned(),
            Obstacle::Cordoned => "cordoned".to_owned(),
            Obstacle::Taint(key) => format!("taint {key}"),
            Obstacle::NodeSelector => "not its node selector or affinity".to_owned(),
            Obstacle::Volume => "cannot reach its volume".to_owned(),
            Obstacle::AntiAffinity => "pod anti-affinity".to_owned(),
            Obstacle::Affinity => "pod affinity".to_owned(),
            Obstacle::Spread => "topology spread".to_owned(),
            Obstacle::Resource(index) => match problem.resources.all()[index] {
                Resource::Requested(PODS) => "too many pods".to_owned(),
                Resource::Requested(CPU) => "too little CPU".to_owned(),
                Resource::Requested(name) => format!("too little {name}"),
                Resource::HostPort(port) => format!("host port {} is taken", port.number),
                Resource::Attachments(driver) => format!("too many volumes of {driver}"),
            },
        };
        format!("{}: {words}", if position == 0 { text::count(nodes, "node") } else { nodes.to_string() })
    });
    parts.reduce(|all, part| format!("{all}; {part}")).unwrap_or_else(|| "there is no other node".to_owned())
}

/// Formats `amount` as a Kubernetes quantity. Bytes are rounded up to a whole mebibyte.
fn quantity(resource: &str, amount: i64) -> String {
    let is_bytes = matches!(resource, MEMORY | "ephemeral-storage") || resource.starts_with("hugepages-");
    match amount.unsigned_abs() {
        thousandths if resource == CPU && thousandths % 1000 == 0 => (thousandths / 1000).to_string(),
        thousandths if resource == CPU => {
            format!("{}.{:03}", thousandths / 1000, thousandths % 1000).trim_end_matches('0').to_owned()
        }
        bytes if is_bytes && bytes % (1 << 30) == 0 => format!("{}Gi", bytes >> 30),
        bytes if is_bytes => format!("{}Mi", bytes.div_ceil(1 << 20)),
        count => count.to_string(),
    }
}
