//! What each admitted NodeDrain asks for now, and what those of one node ask for together. No I/O.

use std::sync::Arc;

use decant_api::{DefaultAction, NodeDrain, OnTimeout, Target, Time};
use decant_core::Custom;
use decant_rules::{
    model::Node,
    pods::{LatePodRule, TerminationWait},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DrainMode {
    CordonOnly,
    Evicting,
    GaveUp,
    Finished,
}

pub fn mode(drain: &NodeDrain, now: Time) -> DrainMode {
    if drain.is_finished() {
        DrainMode::Finished
    } else if drain.spec.target == Target::Cordoned {
        DrainMode::CordonOnly
    } else if drain.is_overdue(now) && drain.spec.on_timeout == OnTimeout::GiveUp {
        DrainMode::GaveUp
    } else {
        DrainMode::Evicting
    }
}

/// How a pod is made to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RemovalMethod {
    Evict,
    /// Bypasses disruption budgets.
    Delete,
}

/// How the node's pods are to go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EvictionSettings {
    /// In seconds. `None` is each pod's own.
    pub grace: Option<i64>,
    pub default_action: DefaultAction,
    pub removal: RemovalMethod,
    /// A timeout calls for deleting pods. `removal` follows once every drain has recorded that.
    pub wants_force: bool,
    pub termination_wait: TerminationWait,
    /// Set when every drain has finished, so that pods which were sent since may stay.
    pub late_pod_rule: Option<LatePodRule>,
    /// A stored status shows that pods have to go. Until one does, no running pod is touched.
    pub is_recorded: bool,
    /// When the oldest drain was made, and its name; an urgent one counts as older than any. A budget's free slot goes to the lowest.
    pub seniority: (Time, String),
}

impl EvictionSettings {
    /// `admitted_drains` are the node's admitted drains, oldest first. `None` if none of them wants a pod to go.
    pub fn of(node: &Node, admitted_drains: &[Arc<NodeDrain>], now: Time) -> Option<Self> {
        let in_mode = |wanted| {
            admitted_drains
                .iter()
                .filter(move |drain| drain.spec.target == Target::Drained && mode(drain, now) == wanted)
        };
        let evicting: Vec<_> = in_mode(DrainMode::Evicting).collect();
        let active = if evicting.is_empty() { in_mode(DrainMode::Finished).collect() } else { evicting.clone() };
        let oldest = active.first()?;
        let wants_force =
            evicting.iter().any(|drain| drain.is_overdue(now) && drain.spec.on_timeout == OnTimeout::DeletePods);
        let termination_wait = TerminationWait::on(
            node,
            (wants_force || evicting.is_empty()) && active.iter().any(|drain| drain.is_forced()),
        );
        let cutoffs = || active.iter().filter_map(|drain| LatePodRule::of(drain, node));
        let waits_for_jobs = cutoffs().any(|late_pod_rule| late_pod_rule.waits_for_jobs);
        Some(Self {
            grace: if termination_wait == TerminationWait::OneSecond {
                Some(1)
            } else {
                oldest.spec.grace_period_seconds.map(i64::from)
            },
            removal: if wants_force && evicting.iter().all(|drain| drain.is_forced()) {
                RemovalMethod::Delete
            } else {
                RemovalMethod::Evict
            },
            default_action: oldest.spec.default_action,
            wants_force,
            termination_wait,
            late_pod_rule: evicting
                .is_empty()
                .then(|| LatePodRule { waits_for_jobs, ..cutoffs().max().unwrap_or_default() }),
            is_recorded: active.iter().any(|drain| drain.has_started() && drain.remaining_pods() > 0),
            seniority: (
                if active.iter().any(|drain| drain.spec.urgent) { Time::default() } else { oldest.created() },
                oldest.name().to_owned(),
            ),
        })
    }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, condition, drain, node, ready};
    use serde_json::{Value, json};

    use super::*;

    fn terms_at(seconds: i64, drains: &[Value]) -> Option<EvictionSettings> {
        let drains: Vec<_> = drains.iter().map(|fields| drain("d", fields.clone())).collect();
        EvictionSettings::of(&node("n", json!({})), &drains, at(seconds))
    }

    fn timing_out(on_timeout: &str, forced: bool) -> Value {
        json!({"spec": {"timeout": "1m", "onTimeout": on_timeout}, "status": {"startedAt": at(0), "forcedAt": forced.then(|| at(60))}})
    }

    #[test]
    fn the_oldest_that_is_evicting_sets_the_terms() {
        let with = |target, grace| json!({"metadata": {"creationTimestamp": at(grace)}, "spec": {"target": target, "gracePeriodSeconds": grace, "defaultAction": if grace == 6 { "Surge" } else { "Evict" }}});
        let eviction_settings = terms_at(0, &[with("Cordoned", 5), with("Drained", 6), with("Drained", 7)]).unwrap();
        assert_eq!(
            (eviction_settings.grace, eviction_settings.default_action, eviction_settings.seniority.0),
            (Some(6), DefaultAction::Surge, at(6))
        );
        assert_eq!(terms_at(0, &[with("Cordoned", 5)]), None);
    }

    #[test]
    fn only_an_unreachable_node_shortens_it() {
        let drains = [drain("d", json!({"spec": {"gracePeriodSeconds": 30}}))];
        for (status, grace, termination_wait) in
            [("Unknown", 1, TerminationWait::OneSecond), ("False", 30, TerminationWait::UntilGone)]
        {
            let eviction_settings = EvictionSettings::of(&node("n", ready(status)), &drains, at(0)).unwrap();
            assert_eq!((eviction_settings.grace, eviction_settings.termination_wait), (Some(grace), termination_wait));
        }
    }

    #[test]
    fn pods_are_deleted_only_past_the_timeout_and_once_every_drain_has_recorded_it() {
        for (seconds, drains, removal) in [
            (59, vec![timing_out("DeletePods", true)], RemovalMethod::Evict),
            (60, vec![timing_out("DeletePods", false)], RemovalMethod::Evict),
            (60, vec![timing_out("DeletePods", true)], RemovalMethod::Delete),
            (60, vec![timing_out("Wait", true)], RemovalMethod::Evict),
            (60, vec![timing_out("Wait", false), timing_out("DeletePods", true)], RemovalMethod::Evict),
            (60, vec![timing_out("Wait", true), timing_out("DeletePods", true)], RemovalMethod::Delete),
        ] {
            assert_eq!(terms_at(seconds, &drains).unwrap().removal, removal, "{seconds} {drains:?}");
        }
    }

    #[test]
    fn a_drain_that_no_longer_forces_waits_for_its_pods_again() {
        assert_eq!(
            terms_at(60, &[timing_out("DeletePods", true)]).unwrap().termination_wait,
            TerminationWait::UntilStopped
        );
        assert_eq!(terms_at(60, &[timing_out("Wait", true)]).unwrap().termination_wait, TerminationWait::UntilGone);
    }

    #[test]
    fn giving_up_stops_only_that_drain() {
        assert!(terms_at(59, &[timing_out("GiveUp", false)]).is_some());
        assert!(terms_at(60, &[timing_out("GiveUp", false)]).is_none());
        assert!(terms_at(60, &[timing_out("GiveUp", false), json!({})]).is_some());
    }

    #[test]
    fn a_finished_drain_wants_only_older_pods_and_never_forces() {
        let mut finished = timing_out("DeletePods", true);
        finished["status"]["completedAt"] = json!(at(70));
        finished["status"]["conditions"] = json!([condition("Drained", true, "Forced")]);
        let eviction_settings = terms_at(100, &[finished.clone()]).unwrap();
        assert_eq!(
            (eviction_settings.late_pod_rule.map(|late_pod_rule| late_pod_rule.completed), eviction_settings.removal),
            (Some(at(70)), RemovalMethod::Evict)
        );
        assert_eq!(terms_at(100, &[finished, json!({})]).unwrap().late_pod_rule, None);
    }
}
