//! Turns the inventory of the cluster into the scheduling problem that the fit check simulates and reasons about. The
//! fit check predicts whether the pods of drained nodes can be scheduled on the other nodes.
//!
//! The going nodes are the nodes to be drained, and the departing pods are the pods that the drain removes from them.
//! The moving pods are the replacements that need another node, and all other pods are staying. A placeholder is a pod
//! with a negative priority, which only reserves spare capacity. A counter counts the pods that one affinity or spread
//! rule selects, by topology domain. A pod's footprint is what the pod uses up on its node and adds to those counts.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use decant_api::{LabelSelector, PodRef, names};
use fixedbitset::FixedBitSet;

use super::{
    counters::{Counter, CounterId, Counters, Domain, PodSelector},
    inventory::{Departure, Inventory, Replacement},
    moving_pod::{MovingPod, SpreadRule, fixed_obstacle},
    occupancy::{Footprint, Occupancy},
    resource::Resources,
};
use crate::model::{BoundPod, Node, NodeTerms, Placement, Spread};

pub struct Problem<'a> {
    pub inventory: &'a Inventory,
    /// The nodes to be drained, by their index in the inventory.
    pub going: FixedBitSet,
    pub resources: Resources<'a>,
    pub counters: Counters<'a>,
    pub moving: Vec<MovingPod<'a>>,
    /// Pods with a volume whose data is on the going nodes.
    pub tied_to_their_node: Vec<&'a PodRef>,
    /// Pods that select their current node by its name, and so cannot run anywhere else.
    pub pinned_to_their_node: Vec<&'a PodRef>,
    /// Whether any of the departing pods is a placeholder, whose replacement will compete for room.
    has_moving_placeholders: bool,
    /// Pods that need another node but whose scheduling is not modelled, each with the reason.
    pub not_modelled: Vec<(&'a PodRef, String)>,
    /// The state of the nodes with no pods on them.
    pub empty: Occupancy,
    /// The pod counts with only the departing pods, on their current nodes.
    pub departing: Occupancy,
    /// For each counter, the number of departing pods that it matches on all nodes together.
    pub departing_matches: Vec<usize>,
    staying: Vec<StayingPod>,
}

struct StayingPod {
    node: usize,
    priority: i32,
    footprint: Rc<Footprint>,
}

/// A pod, with the index of its node.
type Located<'a> = (usize, &'a BoundPod);

/// Everything that decides which nodes a spread constraint covers: its topology key, the pod's placement, whether node
/// affinity is honoured, whether taints are honoured, and the topology keys of all the pod's constraints.
type SpreadScope<'a> = (&'a str, &'a Placement, bool, bool, Vec<&'a str>);

/// A cache of sets of nodes, so that each set is computed once for all the pods that have the same constraints.
#[derive(Default)]
struct NodeSets<'a> {
    /// The nodes that a pod may run on, by its placement and the node affinities of its volumes.
    allowed: HashMap<(&'a Placement, Vec<&'a NodeTerms>), Rc<FixedBitSet>>,
    /// The nodes that a spread constraint covers, and the domains of those nodes.
    spread_over: HashMap<SpreadScope<'a>, (Rc<FixedBitSet>, Rc<BTreeSet<Domain>>)>,
    /// For a volume's node affinity, whether only going nodes can reach the volume.
    is_tied: HashMap<&'a NodeTerms, bool>,
}

impl<'a> Problem<'a> {
    pub fn new(inventory: &'a Inventory, is_going: impl Fn(&Node) -> bool) -> Self {
        let going = node_set(inventory, |_, node| is_going(node));
        let indices: HashMap<_, _> = inventory.nodes.iter().map(|node| node.node.name()).zip(0..).collect();
        let (mut staying, mut departing, mut replaced) = (Vec::new(), Vec::new(), Vec::new());
        let mut has_moving_placeholders = false;
        for (index, pod) in inventory.pods.iter().enumerate() {
            let Some(&node) = indices.get(pod.node.as_str()) else { continue };
            match going[node].then(|| inventory.departures.get(&index)).flatten() {
                Some(departure) => {
                    departing.push((node, pod));
                    has_moving_placeholders |= matches!(departure, Departure::Spare);
                    if let Departure::Replaced(replacement) = departure {
                        replaced.push((pod, &**replacement));
                    }
                }
                // A terminating pod is not counted, because the scheduler will try again once that pod is gone.
                None if pod.is_terminating => {}
                None => staying.push((node, pod)),
            }
        }
        let resources = Resources::new(inventory, replaced.iter().map(|(pod, _)| *pod));
        // This is a stand-in until `count` sets the real values, which needs all the counters to be known.
        let empty = Occupancy::empty(Vec::new(), 0, 0);
        let mut problem = Self {
            inventory,
            going,
            resources,
            counters: Counters::new(inventory),
            moving: Vec::new(),
            tied_to_their_node: Vec::new(),
            pinned_to_their_node: Vec::new(),
            has_moving_placeholders,
            not_modelled: Vec::new(),
            departing: empty.clone(),
            empty,
            departing_matches: Vec::new(),
            staying: Vec::new(),
        };
        let mut sets = NodeSets::default();
        // `add_replacement` fills the problem's lists, and `replaced` keeps only the pods that became moving pods.
        replaced.retain(|(pod, replacement)| problem.add_replacement(pod, replacement, &mut sets));
        let moving: Vec<_> = replaced.into_iter().map(|(pod, _)| pod).collect();
        problem.count(&moving, &staying, &departing);
        problem
    }

    /// Returns the state of the nodes with only the staying pods whose priority is at least `priority`.
    pub fn occupancy_from(&self, priority: i32) -> Occupancy {
        let mut occupancy = self.empty.clone();
        for pod in self.staying.iter().filter(|pod| pod.priority >= priority) {
            occupancy.add(pod.node, &pod.footprint, &self.counters);
        }
        occupancy
    }

    /// Returns the state that a simulation starts from, which has the staying pods. Placeholders are left out if every
    /// moving pod may preempt them.
    pub fn start(&self) -> Occupancy {
        // Priority 0 leaves out exactly the placeholders, and `i32::MIN` leaves out no pod.
        self.occupancy_from(if self.moving.iter().all(|pod| pod.preempts_below >= 0) { 0 } else { i32::MIN })
    }

    /// Adds the replacement of `pod` to the list that it belongs in. Returns whether it became a moving pod.
    fn add_replacement(&mut self, pod: &'a BoundPod, replacement: &'a Replacement, sets: &mut NodeSets<'a>) -> bool {
        let (inventory, needs) = (self.inventory, &replacement.needs);
        let volumes = || replacement.lasting_claims.iter().filter_map(|claim| inventory.volume(pod, claim));
        let volume_affinities: Vec<_> = volumes().filter_map(|volume| volume.node_affinity.as_ref()).collect();
        // A disk that belongs to a zone does not tie its pod to a node. That pod is meant to move, and counts as not
        // fitting if the zone has no other node.
        let mut on_hosts =
            volumes().filter(|volume| volume.is_on_hosts).filter_map(|volume| volume.node_affinity.as_ref());
        if on_hosts.any(|terms| *sets.is_tied.entry(terms).or_insert_with(|| self.only_going(terms))) {
            self.tied_to_their_node.push(&replacement.pod);
            return false;
        }
        if self.is_pinned(pod, replacement) {
            self.pinned_to_their_node.push(&replacement.pod);
            return false;
        }
        if let Some(why) = self.why_not_modelled(pod, replacement) {
            self.not_modelled.push((&replacement.pod, why));
            return false;
        }

        let allowed = sets.allowed.entry((&replacement.placement, volume_affinities.clone())).or_insert_with(|| {
            let is_allowed = |node| fixed_obstacle(replacement, &volume_affinities, node).is_none();
            node_set(inventory, |index, node| !self.going[index] && is_allowed(node)).into()
        });
        let allowed = allowed.clone();
        let attaching = self.resources.attaching(inventory.attachments(pod).into_iter().map(|(_, driver)| driver));
        // Another pod satisfies an affinity term only if it matches the selectors of all the terms.
        let selectors: Vec<_> = needs.affinity().iter().map(|term| PodSelector::of(term, &pod.namespace)).collect();
        let counter = |topology_key| Counter { selectors: selectors.clone(), topology_key, nodes: None };
        let moving = MovingPod {
            replacement,
            volume_affinities,
            allowed,
            needs: [self.resources.needed_by(&pod.usage), attaching.clone()].concat(),
            footprint: Footprint {
                takes: [self.resources.taken_by(&pod.usage), attaching].concat(),
                counted_by: Vec::new(),
                excludes: self.counters.anti_affinity_of(pod),
            },
            affinity: needs.affinity().iter().map(|term| self.counters.add(counter(&term.topology_key))).collect(),
            spreads: needs.hard_spreads().map(|spread| self.spread_rule(pod, replacement, spread, sets)).collect(),
            preempts_below: if needs.may_preempt() { pod.usage.priority } else { i32::MIN },
            may_need_less: false,
        };
        self.moving.push(moving);
        true
    }

    /// Whether the replacement can run only on the pod's current node, because it sets `spec.nodeName` or selects that
    /// node by name.
    fn is_pinned(&self, pod: &BoundPod, Replacement { placement, names_its_node, .. }: &Replacement) -> bool {
        let mut others = self.inventory.nodes.iter().map(|node| &node.node).filter(|node| node.name() != *pod.node);
        *names_its_node || (placement.goes_by_node_name() && !others.any(|other| placement.selects(other)))
    }

    fn why_not_modelled(
        &self,
        pod: &BoundPod,
        Replacement { needs, lasting_claims, .. }: &Replacement,
    ) -> Option<String> {
        let is_a_device = |name: &&str| {
            name.starts_with("deviceclass.resource.kubernetes.io/") || self.inventory.device_resources.contains(*name)
        };
        let device = pod.usage.requests.iter().map(|(name, _)| name).find(is_a_device);
        let unbound = lasting_claims.iter().find(|claim| self.inventory.volume(pod, claim).is_none());
        let may_lose_its_room = self.has_moving_placeholders && !needs.may_preempt();
        (needs.other_scheduler().map(|name| format!("the pod uses the scheduler {name}")))
            .or_else(|| needs.claims_devices().then(|| "the pod claims devices".to_owned()))
            .or_else(|| device.map(|name| format!("the pod requests {name}, which a DeviceClass provides")))
            .or_else(|| needs.is_in_a_gang(&pod.labels).then(|| "the pod is scheduled as part of a gang".to_owned()))
            .or_else(|| unbound.map(|claim| format!("the pod's claim {claim} is not bound")))
            .or_else(|| {
                may_lose_its_room
                    .then(|| "the pod may not preempt the negative-priority pods that also move".to_owned())
            })
    }

    /// Whether `terms` match at least one going node and no other node.
    fn only_going(&self, terms: &NodeTerms) -> bool {
        let reaches = |index: usize| terms.allow(&self.inventory.nodes[index].node);
        self.going.ones().any(reaches) && !self.going.zeroes().any(reaches)
    }

    fn spread_rule(
        &mut self,
        pod: &BoundPod,
        Replacement { placement, needs, .. }: &'a Replacement,
        spread: &'a Spread,
        sets: &mut NodeSets<'a>,
    ) -> SpreadRule {
        let keys: Vec<_> = needs.hard_spreads().map(|spread| spread.topology_key.as_str()).collect();
        let (by_affinity, by_taints) = (spread.honours_node_affinity(), spread.honours_taints());
        let scope = (spread.topology_key.as_str(), placement, by_affinity, by_taints, keys.clone());
        let (nodes, domains) = sets.spread_over.entry(scope).or_insert_with(|| {
            let tolerates_a_cordon = placement.tolerates(names::UNSCHEDULABLE_TAINT, "", "NoSchedule");
            let nodes = node_set(self.inventory, |index, node| {
                let is_cordoned = self.going[index] || node.spec.unschedulable;
                let is_tolerated = || (!is_cordoned || tolerates_a_cordon) && placement.untolerated(node).is_none();
                keys.iter().all(|key| node.meta.labels.has(key))
                    && (!by_affinity || placement.selects(node))
                    && (!by_taints || is_tolerated())
            });
            let by_node = self.counters.domains_by(&spread.topology_key);
            let domains: BTreeSet<_> = nodes.ones().filter_map(|node| by_node[node]).collect();
            (nodes.into(), domains.into())
        });
        let mut selector = spread.label_selector.clone();
        if let Some(selector) = &mut selector {
            let own = spread.match_label_keys.iter().filter_map(|key| Some((key.clone(), pod.labels.get(key)?.into())));
            selector.match_labels.extend(own);
        }
        // The scheduler counts no pod for an empty selector.
        let selector = selector.filter(|selector| *selector != LabelSelector::default());
        let selectors = vec![PodSelector::within(&pod.namespace, selector)];
        let counter = Counter { selectors, topology_key: &spread.topology_key, nodes: Some(nodes.clone()) };
        SpreadRule {
            counter: self.counters.add(counter),
            max_skew: spread.max_skew,
            has_too_few_domains: domains.len() < spread.min_domains,
            domains: domains.clone(),
        }
    }

    /// Computes every pod's footprint, and fills `staying`, `empty`, `departing` and `departing_matches`. `moving` are
    /// the original pods of `self.moving`, in the same order.
    fn count(&mut self, moving: &[&'a BoundPod], staying: &[Located<'a>], departing: &[Located<'a>]) {
        // The counters that exist so far belong to the moving pods. A staying pod's anti-affinity matters only if it
        // selects a moving pod.
        let own = self.counters.len();
        let mut anti_affinities = HashMap::new();
        // Equal values share one `Arc` (see `BoundPodReader`), so their addresses are a cheap key under which replicas
        // share the work.
        let same_terms = |pod: &BoundPod| (Arc::as_ptr(&pod.usage), Arc::as_ptr(&pod.namespace));
        for (_, pod) in staying.iter().filter(|(_, pod)| !pod.usage.anti_affinity.is_empty()) {
            anti_affinities.entry(same_terms(pod)).or_insert_with(|| self.counters.anti_affinity_of(pod));
        }
        let mut counts_a_moving_pod = FixedBitSet::with_capacity(self.counters.len());
        for (moving, pod) in self.moving.iter_mut().zip(moving) {
            moving.footprint.counted_by = self.counters.matching(pod, |_| true);
            counts_a_moving_pod.extend(moving.footprint.counted_by.iter().copied());
        }

        let mut footprints = HashMap::new();
        for &(node, pod) in staying {
            let footprint = footprints.entry((same_terms(pod), Arc::as_ptr(&pod.labels))).or_insert_with(|| {
                let excludes = anti_affinities.get(&same_terms(pod)).into_iter().flatten().copied();
                Rc::new(Footprint {
                    takes: self.resources.taken_by(&pod.usage),
                    counted_by: self.counters.matching(pod, |id| id < own),
                    excludes: excludes.filter(|id| counts_a_moving_pod[*id]).collect(),
                })
            });
            self.staying.push(StayingPod { node, priority: pod.usage.priority, footprint: footprint.clone() });
        }
        self.count_attachments(moving, staying);

        let capacity = self.inventory.nodes.iter().flat_map(|node| self.resources.of_node(node)).collect();
        self.empty = Occupancy::empty(capacity, self.resources.all().len(), self.counters.len());
        (self.departing, self.departing_matches) = (self.empty.clone(), vec![0; self.counters.len()]);
        for (node, pod) in departing {
            let counted_by: Vec<CounterId> = self.counters.matching(pod, |id| id < own);
            counted_by.iter().for_each(|id| self.departing_matches[*id] += 1);
            self.departing.add(*node, &Footprint { counted_by, ..Footprint::default() }, &self.counters);
        }
    }

    /// Counts volume attachments. A volume is attached to a node only once, however many pods on the node mount it.
    /// Each staying pod with a claim gets a second entry in `self.staying` for its attachments, because its first
    /// footprint is shared with other pods.
    fn count_attachments(&mut self, moving: &[&'a BoundPod], staying: &[Located<'a>]) {
        let (mut attached, mut users) = (HashSet::new(), HashMap::<_, usize>::new());
        for &(node, pod) in staying.iter().filter(|(_, pod)| !pod.claims.is_empty()) {
            let attachments = self.inventory.attachments(pod);
            attachments.iter().for_each(|(volume, _)| *users.entry(*volume).or_default() += 1);
            let new = attachments.into_iter().filter(|(volume, _)| attached.insert((node, *volume)));
            let takes = self.resources.attaching(new.map(|(_, driver)| driver));
            let footprint = Footprint { takes, ..Footprint::default() }.into();
            self.staying.push(StayingPod { node, priority: pod.usage.priority, footprint });
        }
        for (volume, _) in moving.iter().flat_map(|pod| self.inventory.attachments(pod)) {
            *users.entry(volume).or_default() += 1;
        }
        for (moving, pod) in self.moving.iter_mut().zip(moving) {
            let shared = self.inventory.attachments(pod).into_iter().filter(|(volume, _)| users[volume] > 1);
            moving.may_need_less = !self.resources.attaching(shared.map(|(_, driver)| driver)).is_empty();
        }
    }
}

fn node_set<'a>(inventory: &'a Inventory, includes: impl Fn(usize, &'a Node) -> bool) -> FixedBitSet {
    let mut set = FixedBitSet::with_capacity(inventory.nodes.len());
    set.extend((0..inventory.nodes.len()).filter(|index| includes(*index, &inventory.nodes[*index].node)));
    set
}
