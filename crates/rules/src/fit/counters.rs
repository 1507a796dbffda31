//! Counts pods by topology domain for the fit check, which predicts whether the pods of drained nodes can be scheduled.
//!
//! Pod affinity, pod anti-affinity and topology spread constraints all depend on how many matching pods each domain
//! has. A [`Counter`] describes one such count, and pods that have the same rule share a counter. A node is given by
//! its index in the inventory. The counts themselves are kept in an `Occupancy`.

use std::{collections::HashMap, rc::Rc};

use decant_api::{LabelOperator, LabelSelector};
use fixedbitset::FixedBitSet;

use super::inventory::Inventory;
use crate::model::{BoundPod, PodTerm};

pub type CounterId = usize;
/// The number that stands for one value of a topology key, such as one zone.
pub type Domain = usize;

/// Says which pods to count, and which topology key to group them by.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Counter<'a> {
    /// A pod is counted only if it matches all of these selectors.
    pub selectors: Vec<PodSelector>,
    pub topology_key: &'a str,
    /// If given, only pods on these nodes count.
    pub nodes: Option<Rc<FixedBitSet>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct PodSelector {
    /// `None` matches no pod.
    labels: Option<LabelSelector>,
    /// A pod's namespace must be listed here or match `namespace_labels`.
    namespaces: Vec<String>,
    namespace_labels: Option<LabelSelector>,
}

impl PodSelector {
    pub fn within(namespace: &str, labels: Option<LabelSelector>) -> Self {
        Self { labels, namespaces: vec![namespace.to_owned()], namespace_labels: None }
    }

    /// Returns the selector of an affinity term. `namespace` is the namespace of the pod that has the term.
    pub fn of(term: &PodTerm, namespace: &str) -> Self {
        let PodTerm { label_selector, namespaces, namespace_selector, .. } = term.clone();
        if namespaces.is_empty() && namespace_selector.is_none() {
            return Self::within(namespace, label_selector);
        }
        Self { labels: label_selector, namespaces, namespace_labels: namespace_selector }
    }

    fn matches(&self, pod: &BoundPod, inventory: &Inventory) -> bool {
        let is_selected =
            |selector| inventory.namespaces.get(&*pod.namespace).is_some_and(|own| own.selected_by(selector));
        (self.namespaces.contains(&pod.namespace) || self.namespace_labels.as_ref().is_some_and(is_selected))
            && self.labels.as_ref().is_some_and(|selector| pod.labels.selected_by(selector))
    }

    /// Returns a label key that every matching pod must have, with the values that the selector allows for it.
    fn required_label(&self) -> Option<(&String, &[String])> {
        let selector = self.labels.as_ref()?;
        let listed = selector.match_expressions.iter().find(|wanted| wanted.operator == LabelOperator::In);
        let exact = selector.match_labels.iter().next().map(|(key, value)| (key, std::slice::from_ref(value)));
        exact.or(listed.map(|wanted| (&wanted.key, wanted.values.as_slice())))
    }
}

pub struct Counters<'a> {
    inventory: &'a Inventory,
    ids: HashMap<Counter<'a>, CounterId>,
    /// Every counter, indexed by its ID, with the domain of each node under the counter's topology key.
    all: Vec<(Counter<'a>, Rc<[Option<Domain>]>)>,
    /// A cache of the results of [`Self::domains_by`], by topology key.
    domains: HashMap<&'a str, Rc<[Option<Domain>]>>,
    /// The counters that require a label, by the label's key and value. This index avoids trying every counter on every
    /// pod.
    by_label: HashMap<String, HashMap<String, Vec<CounterId>>>,
    with_no_required_label: Vec<CounterId>,
}

impl<'a> Counters<'a> {
    pub fn new(inventory: &'a Inventory) -> Self {
        let (ids, domains, by_label) = Default::default();
        Self { inventory, ids, all: Vec::new(), domains, by_label, with_no_required_label: Vec::new() }
    }

    pub fn len(&self) -> usize {
        self.all.len()
    }

    /// Adds `counter` and returns its ID. Equal counters get the same ID.
    pub fn add(&mut self, counter: Counter<'a>) -> CounterId {
        if let Some(id) = self.ids.get(&counter) {
            return *id;
        }
        let id = self.all.len();
        match counter.selectors.iter().find_map(PodSelector::required_label) {
            Some((key, values)) => {
                let by_value = self.by_label.entry(key.clone()).or_default();
                values.iter().for_each(|value| by_value.entry(value.clone()).or_default().push(id));
            }
            None => self.with_no_required_label.push(id),
        }
        let domains = self.domains_by(counter.topology_key);
        self.ids.insert(counter.clone(), id);
        self.all.push((counter, domains));
        id
    }

    /// Adds a counter for each of the pod's required anti-affinity terms, and returns their IDs.
    pub fn anti_affinity_of(&mut self, pod: &'a BoundPod) -> Vec<CounterId> {
        let counter = |term: &'a PodTerm| Counter {
            selectors: vec![PodSelector::of(term, &pod.namespace)],
            topology_key: &term.topology_key,
            nodes: None,
        };
        pod.usage.anti_affinity.iter().map(|term| self.add(counter(term))).collect()
    }

    /// Returns the counters that count `pod` and for which `wanted` is true.
    pub fn matching(&self, pod: &BoundPod, wanted: impl Fn(CounterId) -> bool) -> Vec<CounterId> {
        let by_label = pod.labels.iter().filter_map(|(key, value)| self.by_label.get(key)?.get(value)).flatten();
        let matches = |id: &CounterId| self.all[*id].0.selectors.iter().all(|one| one.matches(pod, self.inventory));
        let mut ids: Vec<_> =
            by_label.chain(&self.with_no_required_label).copied().filter(|id| wanted(*id)).filter(matches).collect();
        // A selector may list a value twice, which puts its counter in the index twice.
        ids.dedup();
        ids
    }

    /// Returns the node's domain for a counter, or `None` if the node lacks the counter's topology key.
    pub fn domain(&self, id: CounterId, node: usize) -> Option<Domain> {
        self.all[id].1[node]
    }

    /// Like [`Self::domain`], but also returns `None` if the counter ignores the pods on this node.
    pub fn counted_domain(&self, id: CounterId, node: usize) -> Option<Domain> {
        self.domain(id, node).filter(|_| self.all[id].0.nodes.as_ref().is_none_or(|nodes| nodes[node]))
    }

    /// Returns each node's domain under the topology key `key`, by the node's index. A node that lacks the label has
    /// `None`.
    pub fn domains_by(&mut self, key: &'a str) -> Rc<[Option<Domain>]> {
        let number_them = || {
            let mut numbers = HashMap::new();
            let mut number = |value| {
                let next = numbers.len();
                *numbers.entry(value).or_insert(next)
            };
            self.inventory.nodes.iter().map(|node| node.node.meta.labels.get(key).map(&mut number)).collect()
        };
        self.domains.entry(key).or_insert_with(number_them).clone()
    }
}
