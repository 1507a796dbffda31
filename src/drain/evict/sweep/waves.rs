//! Whose turn it is among a node's pods. No I/O.
//!
//! An order that a rule sets is kept. The default order, which puts critical pods late, is only a preference: a storage
//! operator may lift the budget of an ordinary pod only once its critical pod has left the node.

use chrono::TimeDelta;

use crate::pods::{OWN_POD_ORDER, Subject};

/// How long the earlier waves may be only refused or waiting before the default order is given up.
pub const LONGEST_STALL: TimeDelta = TimeDelta::seconds(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    Now,
    /// A rule keeps it behind the pods of this order.
    ByRuleAfter(i64),
    ByDefaultLater,
    /// decant's own pod. No other needs it gone, and it has work to do until they are.
    Last,
}

/// `remaining` are the pods that hold the drain.
pub fn turn(subject: &Subject, remaining: &[&Subject]) -> Turn {
    let earlier = || remaining.iter().filter(|other| other.fate.order < subject.fate.order);
    let by_rule = earlier().filter(|other| subject.fate.is_ordered_by_rule || other.fate.is_ordered_by_rule);
    match by_rule.map(|other| other.fate.order).min() {
        _ if earlier().next().is_none() => Turn::Now,
        _ if subject.fate.order == OWN_POD_ORDER => Turn::Last,
        Some(order) => Turn::ByRuleAfter(order),
        None => Turn::ByDefaultLater,
    }
}
