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

/// The lowest orders among the pods that hold the drain.
#[derive(Default)]
pub struct Waves {
    first: Option<i64>,
    first_by_rule: Option<i64>,
}

impl Waves {
    pub fn of(remaining: &[&PodContext]) -> Self {
        let treatments = || remaining.iter().map(|context| &context.treatment);
        Self {
            first: treatments().map(|treatment| treatment.order).min(),
            first_by_rule: treatments().filter(|own| own.is_ordered_by_rule).map(|own| own.order).min(),
        }
    }

    pub fn turn(&self, context: &PodContext) -> WaveTurn {
        let is_earlier = |order: &i64| *order < context.treatment.order;
        let by_rule = if context.treatment.is_ordered_by_rule { self.first } else { self.first_by_rule };
        match by_rule.filter(is_earlier) {
            _ if !self.first.as_ref().is_some_and(is_earlier) => WaveTurn::Now,
            _ if context.treatment.order == OWN_POD_ORDER => WaveTurn::Last,
            Some(order) => WaveTurn::ByRuleAfter(order),
            None => WaveTurn::ByDefaultLater,
        }
    }
}
