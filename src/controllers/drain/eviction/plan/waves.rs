//! Decides which wave of a node's pods may be evicted now. Each pod has an order number, the pods with the same number
//! form a wave, and the lowest number is evicted first. This file does no I/O.
//!
//! An order that a user's rule sets is kept however long the earlier waves take. The default order, which evicts
//! critical pods late, is only a preference, because keeping it could deadlock. For example, a storage operator may
//! relax the PodDisruptionBudget of an ordinary pod only after the operator's critical pod has left the node.

use std::collections::{HashMap, HashSet};

use chrono::TimeDelta;
use decant_api::Uid;
use decant_rules::pods::{OWN_POD_ORDER, PodContext};

/// How long every pod of the earlier waves may be refused or waiting before the default order is abandoned.
pub const LONGEST_STALL: TimeDelta = TimeDelta::seconds(10);

/// Whether a pod may be evicted now and, if not, what it waits for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaveTurn {
    Now,
    /// A rule makes the pod wait for the pods that have this order number.
    ByRuleAfter(i64),
    /// Only the default order makes the pod wait for an earlier wave.
    ByDefaultLater,
    /// The pod's controller is another pod that has not left the node yet, and that may depend on this pod until it
    /// does.
    AfterItsOwner,
    /// This is decant's own pod. No other pod needs it to leave first, and it has work to do until the others are gone.
    Last,
}

/// The lowest order numbers among the pods that remain on the node: overall, and among those ordered by a rule.
#[derive(Default)]
pub struct Waves {
    first: Option<i64>,
    first_by_rule: Option<i64>,
    /// The pods that wait for the pod that owns them. They are in no wave, because otherwise such a pod and an owner in
    /// a later wave would wait for each other.
    owned: HashSet<Uid>,
}

impl Waves {
    pub fn of(remaining: &[&PodContext]) -> Self {
        let owned = owned_by_another(remaining);
        let in_waves = || remaining.iter().filter(|context| !owned.contains(&context.pod.meta.uid));
        let treatments = || in_waves().map(|context| &context.treatment);
        Self {
            first: treatments().map(|treatment| treatment.order).min(),
            first_by_rule: treatments().filter(|own| own.is_ordered_by_rule).map(|own| own.order).min(),
            owned,
        }
    }

    pub fn turn(&self, context: &PodContext) -> WaveTurn {
        let is_earlier = |order: &i64| *order < context.treatment.order;
        // A wait counts as set by a rule if a rule ordered either this pod or the earlier pod.
        let by_rule = if context.treatment.is_ordered_by_rule { self.first } else { self.first_by_rule };
        match by_rule.filter(is_earlier) {
            _ if self.owned.contains(&context.pod.meta.uid) => WaveTurn::AfterItsOwner,
            _ if !self.first.as_ref().is_some_and(is_earlier) => WaveTurn::Now,
            _ if context.treatment.order == OWN_POD_ORDER => WaveTurn::Last,
            Some(order) => WaveTurn::ByRuleAfter(order),
            None => WaveTurn::ByDefaultLater,
        }
    }
}

/// Returns the pods whose controller is another pod in `pods`. Pods that own each other in a cycle are left out.
fn owned_by_another(pods: &[&PodContext]) -> HashSet<Uid> {
    let owners = pods.iter().filter_map(|context| Some((&context.pod.meta.uid, &context.pod.owning_pod()?.uid)));
    let mut owners: HashMap<_, _> = owners.collect();
    owners.retain(|_, owner| pods.iter().any(|other| other.pod.meta.uid == **owner));
    // `take` ends the walk when the owners form a cycle.
    let ancestors = |pod: &Uid| std::iter::successors(owners.get(pod), |owner| owners.get(**owner)).take(owners.len());
    owners.keys().filter(|pod| ancestors(pod).all(|ancestor| ancestor != *pod)).map(|pod| (*pod).clone()).collect()
}
