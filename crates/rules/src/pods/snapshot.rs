//! Collects the cluster state that decides the treatment of one node's pods.
//!
//! A pod's treatment is what the drain does with the pod, and in which order. This file looks up the facts, such as the
//! matching rule and the pod's DaemonSet, and `treatment.rs` makes the decision.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use decant_api::{NodeDrain, Time, Uid, names};
use decant_core::{Custom, Labels, Metadata};

use super::{
    late_pod_rule::LatePodRule,
    treatment::{ActionSource, OwnPod, PodFacts, Treatment, treatment},
};
use crate::{
    model::{Node, Pod},
    policy::{self, Policies},
};

pub struct ClusterSnapshot<'a> {
    pub node: &'a Node,
    /// decant's own namespace.
    pub namespace: &'a str,
    pub policies: Policies,
    /// The node's NodeDrains that decant has let start and that are not being deleted, oldest first.
    pub admitted_drains: Vec<Arc<NodeDrain>>,
    /// The earliest time at which one of the node's NodeDrains finished, or `None` if none has.
    pub drained_at: Option<Time>,
    /// The UIDs of the pods whose DaemonSet exists.
    pub with_daemon_set: HashSet<Uid>,
    /// The pods' namespaces, by name.
    pub namespaces: HashMap<String, Arc<Metadata>>,
    /// Every Node. This is needed only if the node runs one of decant's own pods.
    pub nodes: Vec<Arc<Node>>,
}

/// Whether `pod` is one of decant's own controller pods. `namespace` is where decant is installed.
pub fn is_own_pod(pod: &Pod, namespace: &str) -> bool {
    let (label, value) = names::OWN_POD;
    pod.meta.namespace == namespace && pod.meta.labels.get(label) == Some(value)
}

impl ClusterSnapshot<'_> {
    pub fn treatment(&self, pod: &Pod) -> Treatment {
        let own_pod = is_own_pod(pod, self.namespace).then(|| {
            // decant's pod counts as movable if another node is eligible for it. Free capacity is not considered.
            let placement = pod.placement();
            let others = self.nodes.iter().filter(|other| other.name() != self.node.name());
            let mut in_service = others.filter(|other| other.is_ready() && !other.is_cordoned());
            let can_move = in_service.any(|other| placement.selects(other) && placement.untolerated(other).is_none());
            if can_move { OwnPod::Movable } else { OwnPod::Stuck }
        });
        let no_labels = Labels::default();
        let namespace = self.namespaces.get(&pod.meta.namespace).map_or(&no_labels, |namespace| &namespace.meta.labels);
        // decant cannot read a DaemonSet of another API group, so it assumes that the DaemonSet exists.
        let has_daemon_set = pod.is_of_a_foreign_daemon_set() || self.with_daemon_set.contains(&pod.meta.uid);
        // The rules of the node's NodeDrains, oldest first, take precedence over the rules of the DrainPolicies.
        let of_a_holder = self.admitted_drains.iter().find_map(|drain| {
            let (index, rule) = policy::first_match(&drain.spec.rules, pod, namespace)?;
            Some((ActionSource::DrainRule(drain.name().to_owned(), index), rule))
        });
        let rule = of_a_holder.or_else(|| {
            let (policy, index, rule) = self.policies.rule_for(self.node, pod, namespace)?;
            Some((ActionSource::Rule(policy.to_owned(), index), rule))
        });
        treatment(pod, &PodFacts { has_daemon_set, own_pod, rule, drained_at: self.drained_at })
    }

    pub fn must_leave(&self, pod: &Pod, late_pod_rule: Option<LatePodRule>) -> bool {
        self.treatment(pod).must_leave(pod, late_pod_rule)
    }
}
