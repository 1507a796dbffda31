//! Which wave of a node's pods goes now. No I/O.
//!
//! An order that a rule sets is kept. The default order, which puts critical pods late, is only a preference: a storage
//! operator may lift the budget of an ordinary pod only once its critical pod has left the node.

use chrono::TimeDelta;

use crate::rules::pods::{OWN_POD_ORDER, PodContext};

/// How long the earlier waves may be only refused or waiting before the default order is given up.
pub const LONGEST_STALL: TimeDelta = TimeDelta::seconds(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WaveTurn {
    Now,
    /// A rule keeps it behind the pods of this order.
    ByRuleAfter(i64),
    ByDefaultLater,
    /// decant's own pod. No other needs it gone, and it has work to do until they are.
    Last,
}

/// `remaining` are the pods that hold the drain.
pub fn turn(context: &PodContext, remaining: &[&PodContext]) -> WaveTurn {
    let earlier = || remaining.iter().filter(|other| other.treatment.order < context.treatment.order);
    let by_rule = earlier().filter(|other| context.treatment.is_ordered_by_rule || other.treatment.is_ordered_by_rule);
    match by_rule.map(|other| other.treatment.order).min() {
        _ if earlier().next().is_none() => WaveTurn::Now,
        _ if context.treatment.order == OWN_POD_ORDER => WaveTurn::Last,
        Some(order) => WaveTurn::ByRuleAfter(order),
        None => WaveTurn::ByDefaultLater,
    }
}
