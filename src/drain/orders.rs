//! What each admitted NodeDrain asks for now, and what those of one node ask for together.

use std::sync::Arc;

use crate::{
    api::{DefaultAction, NodeDrain, OnTimeout, Target, Time},
    cluster::{Custom, Removal, objects::Node},
    pods::{Cutoff, Patience},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    CordonOnly,
    Evicting,
    GaveUp,
    Finished,
}

pub fn mode(drain: &NodeDrain, now: Time) -> Mode {
    if drain.is_finished() {
        Mode::Finished
    } else if drain.spec.target == Target::Cordoned {
        Mode::CordonOnly
    } else if drain.is_overdue(now) && drain.spec.on_timeout == OnTimeout::GiveUp {
        Mode::GaveUp
    } else {
        Mode::Evicting
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Orders {
    /// In seconds. `None` is each pod's own.
    pub grace: Option<i64>,
    pub default_action: DefaultAction,
    pub removal: Removal,
    /// A timeout calls for deleting pods. `removal` follows once every drain has recorded that.
    pub wants_force: bool,
    pub patience: Patience,
    /// Set when every drain has finished, so that pods which were sent since may stay.
    pub cutoff: Option<Cutoff>,
    /// A stored status shows that pods have to go. Until one does, no running pod is touched.
    pub is_recorded: bool,
    /// A budget's room goes to the lowest.
    pub seniority: (Time, String),
}

/// `holders` are the node's admitted drains, oldest first. `None` if none of them wants a pod to go.
pub fn orders(node: &Node, holders: &[Arc<NodeDrain>], now: Time) -> Option<Orders> {
    let in_mode =
        |wanted| holders.iter().filter(move |drain| drain.spec.target == Target::Drained && mode(drain, now) == wanted);
    let evicting: Vec<_> = in_mode(Mode::Evicting).collect();
    let active = if evicting.is_empty() { in_mode(Mode::Finished).collect() } else { evicting.clone() };
    let oldest = active.first()?;
    let wants_force =
        evicting.iter().any(|drain| drain.is_overdue(now) && drain.spec.on_timeout == OnTimeout::DeletePods);
    let patience =
        Patience::on(node, (wants_force || evicting.is_empty()) && active.iter().any(|drain| drain.is_forced()));
    let cutoffs = || active.iter().filter_map(|drain| Cutoff::of(drain, node));
    let waits_for_jobs = cutoffs().any(|cutoff| cutoff.waits_for_jobs);
    Some(Orders {
        grace: if patience == Patience::OneSecond { Some(1) } else { oldest.spec.grace_period_seconds.map(i64::from) },
        removal: if wants_force && evicting.iter().all(|drain| drain.is_forced()) {
            Removal::Delete
        } else {
            Removal::Evict
        },
        default_action: oldest.spec.default_action,
        wants_force,
        patience,
        cutoff: evicting.is_empty().then(|| Cutoff { waits_for_jobs, ..cutoffs().max().unwrap_or_default() }),
        is_recorded: active.iter().any(|drain| drain.has_started() && drain.remaining_pods() > 0),
        seniority: (oldest.created(), oldest.name().to_owned()),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::{at, condition, drain, node, ready};

    fn orders_at(seconds: i64, drains: &[Value]) -> Option<Orders> {
        let drains: Vec<_> = drains.iter().map(|fields| drain("d", fields.clone())).collect();
        orders(&node("n", json!({})), &drains, at(seconds))
    }

    fn timing_out(on_timeout: &str, forced: bool) -> Value {
        json!({"spec": {"timeout": "1m", "onTimeout": on_timeout}, "status": {"startedAt": at(0), "forcedAt": forced.then(|| at(60))}})
    }

    #[test]
    fn the_oldest_that_is_evicting_sets_the_terms() {
        let with = |target, grace| json!({"metadata": {"creationTimestamp": at(grace)}, "spec": {"target": target, "gracePeriodSeconds": grace, "defaultAction": if grace == 6 { "Surge" } else { "Evict" }}});
        let orders = orders_at(0, &[with("Cordoned", 5), with("Drained", 6), with("Drained", 7)]).unwrap();
        assert_eq!((orders.grace, orders.default_action, orders.seniority.0), (Some(6), DefaultAction::Surge, at(6)));
        assert_eq!(orders_at(0, &[with("Cordoned", 5)]), None);
    }

    #[test]
    fn only_an_unreachable_node_shortens_it() {
        let drains = [drain("d", json!({"spec": {"gracePeriodSeconds": 30}}))];
        for (status, grace, patience) in [("Unknown", 1, Patience::OneSecond), ("False", 30, Patience::UntilGone)] {
            let orders = orders(&node("n", ready(status)), &drains, at(0)).unwrap();
            assert_eq!((orders.grace, orders.patience), (Some(grace), patience));
        }
    }

    #[test]
    fn pods_are_deleted_only_past_the_timeout_and_once_every_drain_has_recorded_it() {
        for (seconds, drains, removal) in [
            (59, vec![timing_out("DeletePods", true)], Removal::Evict),
            (60, vec![timing_out("DeletePods", false)], Removal::Evict),
            (60, vec![timing_out("DeletePods", true)], Removal::Delete),
            (60, vec![timing_out("Wait", true)], Removal::Evict),
            (60, vec![timing_out("Wait", false), timing_out("DeletePods", true)], Removal::Evict),
            (60, vec![timing_out("Wait", true), timing_out("DeletePods", true)], Removal::Delete),
        ] {
            assert_eq!(orders_at(seconds, &drains).unwrap().removal, removal, "{seconds} {drains:?}");
        }
    }

    #[test]
    fn a_drain_that_no_longer_forces_waits_for_its_pods_again() {
        assert_eq!(orders_at(60, &[timing_out("DeletePods", true)]).unwrap().patience, Patience::UntilStopped);
        assert_eq!(orders_at(60, &[timing_out("Wait", true)]).unwrap().patience, Patience::UntilGone);
    }

    #[test]
    fn giving_up_stops_only_that_drain() {
        assert!(orders_at(59, &[timing_out("GiveUp", false)]).is_some());
        assert!(orders_at(60, &[timing_out("GiveUp", false)]).is_none());
        assert!(orders_at(60, &[timing_out("GiveUp", false), json!({})]).is_some());
    }

    #[test]
    fn a_finished_drain_wants_only_older_pods_and_never_forces() {
        let mut finished = timing_out("DeletePods", true);
        finished["status"]["completedAt"] = json!(at(70));
        finished["status"]["conditions"] = json!([condition("Drained", true, "Forced")]);
        let orders = orders_at(100, &[finished.clone()]).unwrap();
        assert_eq!((orders.cutoff.map(|cutoff| cutoff.completed), orders.removal), (Some(at(70)), Removal::Evict));
        assert_eq!(orders_at(100, &[finished, json!({})]).unwrap().cutoff, None);
    }
}
