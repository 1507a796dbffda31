//! Which wave of a node's pods goes now. No I/O.
//!
//! An order that a rule sets is kept. The default order, which puts critical pods late, is only a preference: a storage
//! operator may lift the budget of an ordinary pod only once its critical pod has left the node.

use std::collections::{HashMap, HashSet};

use chrono::TimeDelta;
use decant_api::Uid;
use decant_rules::pods::{OWN_POD_ORDER, PodContext};

/// How long the earlier waves may be only refused or waiting before the default order is given up.
pub const LONGEST_STALL: TimeDelta = TimeDelta::seconds(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaveTurn {
    Now,
    /// A rule keeps it behind the pods of this order.
    ByRuleAfter(i64),
    ByDefaultLater,
    /// Its controller is another pod that has yet to leave the node, and that may depend on it until then.
    AfterItsOwner,
    /// decant's own pod. No other needs it gone, and it has work to do until they are.
    Last,
}

/// The lowest orders among the pods that hold the drain.
#[derive(Default)]
pub struct Waves {
    first: Option<i64>,
    first_by_rule: Option<i64>,
    /// The pods that wait for their owners. They are in no wave, or they and an owner of a later wave would wait for each other.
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

/// Those of `pods` whose controller is another of them. Pods that own each other in a circle do not count.
fn owned_by_another(pods: &[&PodContext]) -> HashSet<Uid> {
    let owners = pods.iter().filter_map(|context| Some((&context.pod.meta.uid, &context.pod.owning_pod()?.uid)));
    let mut owners: HashMap<_, _> = owners.collect();
    owners.retain(|_, owner| pods.iter().any(|other| other.pod.meta.uid == **owner));
    let ancestors = |pod: &Uid| std::iter::successors(owners.get(pod), |owner| owners.get(**owner)).take(owners.len());
    owners.keys().filter(|pod| ancestors(pod).all(|ancestor| ancestor != *pod)).map(|pod| (*pod).clone()).collect()
}
