//! Tests of Surge, which starts a pod's replacement before the eviction: which pods qualify, and which step comes next.

use std::sync::Arc;

use decant_api::names;
use serde_json::{Value, json};

use super::{
    origin::{NameAndUid, SurgeOrigin},
    steps::{EvictionState, SurgeFailure, SurgeState, SurgeStep, SurgeTask, step},
    *,
};
use crate::{
    autoscaler::Autoscaler,
    fixtures::{at, budget, merge, object, pod},
    model::{Claim, Pod, Workload},
    pods::{
        cause::{Cause, Urgency},
        stagger::{Patience, StaggerTurn},
    },
};

fn origin() -> SurgeOrigin {
    let reference = |name: &str| NameAndUid { name: name.into(), uid: name.into() };
    SurgeOrigin { pod_template_hash: "1".into(), replica_set: reference("old"), deployment: reference("web") }
}

fn member(name: &str, state: &str) -> Arc<Pod> {
    let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "old", "uid": if state == "newer" { "new" } else { "old" }, "controller": true});
    let mut fields = json!({"metadata": {"labels": {names::POD_TEMPLATE_HASH: "1"}, "ownerReferences": [owner]}});
    let unschedulable = json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
    let detached = |order, pods_to_keep| origin().detach(&pod(name, json!({})), SurgePlace { order, pods_to_keep });
    let more = match state {
        "surged" => detached(0, None),
        "surged-later" => detached(1, None),
        "surged-beside-an-unready-pod" => detached(0, Some(1)),
        "starting" => json!({"status": {"conditions": []}}),
        "unschedulable" => json!({"status": {"conditions": [unschedulable]}}),
        "unschedulable-from-60" => {
            json!({"metadata": {"creationTimestamp": at(60)}, "status": {"conditions": [unschedulable]}})
        }
        "crashing" => {
            json!({"status": {"conditions": [], "containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}})
        }
        "long-unready" => json!({"metadata": {"creationTimestamp": at(-9)}, "status": {"conditions": []}}),
        "surged-unready" => {
            let mut fields = detached(0, None);
            fields["status"] = json!({"conditions": []});
            fields
        }
        "terminating" => json!({"metadata": {"deletionTimestamp": at(0)}}),
        "ready" | "newer" => json!({}),
        _ => panic!("unknown state {state}"),
    };
    merge(&mut fields, &more);
    pod(name, fields)
}

fn workload(spec: Value) -> Arc<Workload> {
    object("web", json!({}), Value::from_iter([("spec", spec)]))
}

fn known(deployment: Option<Arc<Workload>>, replica_set: Option<Arc<Workload>>, others: &[&str]) -> DeploymentPods {
    let pods = others.iter().enumerate().map(|(n, state)| member(&n.to_string(), state)).collect();
    DeploymentPods {
        origin: origin(),
        deployment,
        replica_set,
        pods,
        waiting_since: at(0),
        autoscaler: Autoscaler::Unseen,
    }
}

/// The step at a time when an autoscaler would have reacted.
fn step_of(own: &str, others: &[&str], replicas: [Option<usize>; 2], eviction: EvictionState) -> &'static str {
    let [deployment, replica_set] = replicas.map(|replicas| Some(workload(json!({"replicas": replicas?}))));
    step_among(own, known(deployment, replica_set, others), eviction, 30)
}

fn step_among(own: &str, known: DeploymentPods, eviction: EvictionState, second: i64) -> &'static str {
    match step(&member("own", own), &SurgeState::Known(known), eviction, at(second)) {
        SurgeStep::SurgeTask(SurgeTask::Detach) => "detach",
        SurgeStep::SurgeTask(SurgeTask::Restore) => "restore",
        SurgeStep::Evict(_) => "evict",
        _ => "wait",
    }
}

#[test]
fn each_rule_of_a_surge() {
    use EvictionState::*;
    const ONE: [Option<usize>; 2] = [Some(1), Some(1)];
    const TWO: [Option<usize>; 2] = [Some(2), Some(2)];
    for (own, others, replicas, eviction, expected) in [
        ("ready", &[][..], ONE, Wanted, "detach"),
        ("ready", &["surged"], TWO, Wanted, "wait"),
        ("starting", &["surged"], TWO, Wanted, "evict"),
        ("starting", &["surged"], TWO, Refused, "evict"),
        ("starting", &[], ONE, Wanted, "evict"),
        ("starting", &[], ONE, Refused, "detach"),
        ("surged-unready", &["starting"], ONE, Refused, "evict"),
        ("surged", &["crashing"], ONE, Wanted, "evict"),
        ("surged", &["crashing", "starting"], TWO, Wanted, "wait"),
        ("surged", &["crashing", "ready"], TWO, Wanted, "evict"),
        ("surged-beside-an-unready-pod", &["long-unready"], TWO, Wanted, "wait"),
        ("surged-beside-an-unready-pod", &["long-unready", "starting"], TWO, Wanted, "wait"),
        ("surged-beside-an-unready-pod", &["long-unready", "ready"], TWO, Wanted, "evict"),
        ("surged", &["surged-later", "starting", "starting"], TWO, Wanted, "wait"),
        ("surged", &["surged-later", "starting", "ready"], TWO, Wanted, "evict"),
        ("surged-later", &["surged", "starting", "ready"], TWO, Wanted, "wait"),
        ("surged-later", &["starting", "ready"], TWO, Wanted, "wait"),
        ("surged-later", &["surged", "ready", "ready"], TWO, Wanted, "evict"),
        ("ready", &[], [Some(0), Some(0)], Wanted, "evict"),
        ("surged", &[], ONE, Wanted, "wait"),
        ("surged", &["starting", "terminating"], ONE, Wanted, "wait"),
        ("surged", &["ready"], ONE, Wanted, "evict"),
        ("surged", &["ready"], TWO, Wanted, "wait"),
        ("surged", &["newer", "newer"], TWO, Wanted, "evict"),
        ("surged", &["unschedulable"], ONE, Wanted, "evict"),
        ("surged-beside-an-unready-pod", &["unschedulable"], TWO, Wanted, "wait"),
        ("surged-beside-an-unready-pod", &["unschedulable", "starting"], TWO, Wanted, "wait"),
        ("surged", &[], [Some(0), Some(0)], Wanted, "restore"),
        ("surged", &[], [None, None], Wanted, "evict"),
        ("surged", &["starting"], [None, Some(1)], Wanted, "wait"),
        ("surged", &["starting"], ONE, Off, "restore"),
        ("surged", &["unschedulable"], ONE, Off, "restore"),
        ("surged", &["unschedulable"], ONE, InFlight, "wait"),
        ("surged", &["unschedulable"], ONE, InDoubt, "evict"),
        ("surged", &["ready"], ONE, Off, "evict"),
        ("surged", &["newer"], [Some(1), None], Off, "evict"),
        ("surged", &[], [Some(1), Some(0)], Off, "wait"),
    ] {
        assert_eq!(
            step_of(own, others, replicas, eviction),
            expected,
            "{own} beside {others:?} of {replicas:?}, {eviction:?}"
        );
    }
}

#[test]
fn a_replacement_counts_once_it_has_been_ready_for_min_ready_seconds() {
    let workload = Some(workload(json!({"replicas": 1, "minReadySeconds": 10})));
    let deployment_pods = known(workload.clone(), workload, &["ready"]);
    let step_at = |seconds| {
        step(&member("own", "surged"), &SurgeState::Known(deployment_pods.clone()), EvictionState::Wanted, at(seconds))
    };
    assert!(matches!(step_at(9), SurgeStep::Wait(Some(_), Some(next)) if next == at(10)));
    assert!(matches!(step_at(10), SurgeStep::Evict(_)));
}

#[test]
fn no_wait_outlasts_the_deployments_progress_deadline() {
    for (own, other, deadline, longest) in [
        ("surged", "starting", Some(30), 30),
        ("ready", "surged", None, 600),
        ("surged", "starting", Some(i32::MAX), 3600),
    ] {
        let workload = Some(workload(json!({"replicas": 1, "progressDeadlineSeconds": deadline})));
        let known = SurgeState::Known(known(workload.clone(), workload, &[other]));
        let step_at = |seconds| step(&member("own", own), &known, EvictionState::Wanted, at(seconds));
        assert!(matches!(step_at(longest - 1), SurgeStep::Wait(Some(_), Some(next)) if next == at(longest)));
        assert_eq!(step_at(longest), SurgeStep::Evict(format!("no replacement was available within {longest}s")));
    }
}

#[test]
fn a_pod_that_must_not_run_twice_or_would_lose_its_place_is_not_surged() {
    let (own, hash) = (member("own", "ready"), |value| json!({names::POD_TEMPLATE_HASH: value}));
    let claim = |mode| object::<Claim>("data", json!({}), json!({"spec": {"accessModes": [mode]}}));
    let service = |value| object("web", json!({}), json!({"spec": {"selector": hash(value)}}));
    let strategy = |strategy| objection(&own, &workload(json!({"strategy": strategy})), &[], &[], &[]);
    let plain = workload(json!({}));
    let objections = [
        strategy(json!({"type": "Recreate"})),
        strategy(json!({"rollingUpdate": {"maxSurge": 0}})),
        strategy(json!({"rollingUpdate": {"maxSurge": "0%"}})),
        objection(&own, &plain, &[], &[], &[claim("ReadWriteOnce")]),
        objection(&own, &plain, &[], &[], &[claim("ReadWriteOncePod")]),
        objection(&own, &plain, &[], &[service("1")], &[]),
        objection(&own, &plain, &[budget("b", json!({"spec": {"selector": {"matchLabels": hash("1")}}}))], &[], &[]),
    ];
    assert!(objections.iter().all(Option::is_some), "{objections:?}");
    assert_eq!(strategy(json!({"rollingUpdate": {"maxSurge": "25%"}})), None);
    assert_eq!(objection(&own, &plain, &[budget("b", json!({}))], &[service("2")], &[claim("ReadWriteMany")]), None);
}

#[test]
fn the_record_is_stored_in_this_form() {
    assert_eq!(
        member("own", "surged-beside-an-unready-pod").meta.annotations.get("decant.dev/surged"),
        Some(
            r#"{"deployment":{"name":"web","uid":"web"},"order":0,"podTemplateHash":"1","podsToKeep":1,"replicaSet":{"name":"old","uid":"old"}}"#
        )
    );
}

#[test]
fn failing_steps_end_in_an_eviction_only_in_time_and_only_if_one_is_wanted() {
    let cause = Cause::new(decant_api::BlockerReason::Error, Urgency::IfItLasts, "");
    let failed =
        SurgeState::Failed(SurgeFailure { cause, error: String::new(), retry_at: at(900), gives_up_at: at(600) });
    for (eviction, seconds, evicts) in
        [(EvictionState::Wanted, 599, false), (EvictionState::Wanted, 600, true), (EvictionState::Off, 600, false)]
    {
        let step = step(&member("own", "surged"), &failed, eviction, at(seconds));
        assert_eq!(matches!(step, SurgeStep::Evict(_)), evicts, "{eviction:?} {seconds}");
    }
}

#[test]
fn as_many_pods_are_surged_as_max_surge_leaves_room_for_beside_a_rolling_update() {
    let stalled = json!({"conditions": [{"type": "Progressing", "status": "False"}]});
    for (max_surge, status, others, second, expected) in [
        (json!(2), json!({}), &["surged", "ready", "ready"][..], 0, "detach"),
        (json!(2), json!({}), &["surged", "surged-later", "ready"], 0, "wait"),
        (json!("26%"), json!({}), &["surged", "ready", "ready"], 0, "detach"),
        (json!("25%"), json!({}), &["surged", "ready", "ready"], 0, "wait"),
        (Value::Null, json!({}), &["surged", "ready", "ready"], 0, "wait"),
        (json!(2), json!({}), &["surged", "ready", "ready", "newer"], 0, "wait"),
        (json!(1), json!({}), &["ready", "ready", "ready", "newer"], 599, "wait"),
        (json!(1), json!({}), &["ready", "ready", "ready", "newer"], 600, "detach"),
        (json!(1), stalled.clone(), &["ready", "ready", "ready", "newer"], 0, "detach"),
        (json!(1), stalled, &["surged", "ready", "ready", "newer"], 0, "wait"),
    ] {
        let spec = json!({"replicas": 4, "strategy": {"rollingUpdate": {"maxSurge": max_surge}}});
        let deployment = object("web", json!({}), json!({"spec": spec, "status": status}));
        let known = known(Some(deployment), Some(workload(json!({"replicas": 4}))), others);
        assert_eq!(step_among("ready", known, EvictionState::Wanted, second), expected, "{max_surge} {others:?}");
    }
}

#[test]
fn a_replacement_that_fits_nowhere_is_waited_for_only_while_an_autoscaler_may_add_a_node() {
    for (autoscaler, second, expected) in [
        (Autoscaler::Unseen, 29, "wait"),
        (Autoscaler::Unseen, 30, "evict"),
        (Autoscaler::Present, 599, "wait"),
        (Autoscaler::Present, 600, "evict"),
    ] {
        let workload = Some(workload(json!({"replicas": 1})));
        let known = DeploymentPods { autoscaler, ..known(workload.clone(), workload, &["unschedulable"]) };
        assert_eq!(step_among("surged", known, EvictionState::Wanted, second), expected, "{autoscaler:?} {second}");
    }
}

#[test]
fn only_the_first_surged_pod_is_ever_evicted_without_a_replacement() {
    for (state, patience, second) in [
        ("crashing", Patience::Limited, 0),
        ("starting", Patience::Limited, 600),
        ("unschedulable", Patience::Limited, 9999),
        ("unschedulable", Patience::UntilReady, 9999),
    ] {
        let workload = Some(workload(json!({"replicas": 4, "strategy": {"rollingUpdate": {"maxSurge": 2}}})));
        let known = known(workload.clone(), workload, &["surged", "surged-later", "ready", "ready", state, state]);
        let is_evicted = |pod: &Arc<Pod>| {
            let step = step(pod, &SurgeState::Known(known.clone()), EvictionState::Wanted, at(second));
            matches!(step, SurgeStep::Evict(_)) && known.turn(pod, patience, at(second)) == StaggerTurn::Now
        };
        let evicted: Vec<_> = known.pods[..4].iter().map(is_evicted).collect();
        assert_eq!(evicted, [true, false, false, false], "{state} {patience:?}");
    }
}

#[test]
fn a_later_replacement_gets_its_own_time_for_an_autoscaler_to_react() {
    let workload = Some(workload(json!({"replicas": 1})));
    let known = known(workload.clone(), workload, &["unschedulable-from-60"]);
    let step_at = |second| step_among("surged", known.clone(), EvictionState::Wanted, second);
    assert_eq!([step_at(89), step_at(90)], ["wait", "evict"]);
}

#[test]
fn a_pod_takes_its_place_behind_the_surged_pods_and_keeps_the_pods_that_are_ready() {
    for (others, order, pods_to_keep) in [
        (&["ready", "starting"][..], 0, 2),
        (&["surged-beside-an-unready-pod", "surged-later", "ready"], 2, 2),
        (&["surged-beside-an-unready-pod", "ready", "ready"], 1, 3),
    ] {
        let place = known(None, None, others).place_for(&member("own", "ready"));
        assert_eq!(place, SurgePlace { order, pods_to_keep: Some(pods_to_keep) }, "{others:?}");
    }
}

#[test]
fn beside_a_rolling_update_a_pod_goes_only_once_its_replica_set_has_caught_up() {
    for (others, wanted, counted, expected) in [
        (&["ready", "starting", "newer"][..], 2, [2, 1], "evict"),
        // The ReplicaSet takes the ready replacement for unready, and would delete it as readily as the other.
        (&["ready", "starting", "newer"], 2, [2, 0], "wait"),
        // The ReplicaSet still counts the detached pod, and would delete the remaining one when it is scaled down.
        (&["ready", "newer"], 2, [2, 2], "wait"),
        // The ReplicaSet has been scaled down, and has yet to delete its pod.
        (&["ready", "newer"], 0, [1, 1], "wait"),
        (&["ready", "ready"], 2, [2, 0], "evict"),
    ] {
        let status = json!({"replicas": counted[0], "readyReplicas": counted[1]});
        let replica_set = object("old", json!({}), json!({"spec": {"replicas": wanted}, "status": status}));
        let known = known(Some(workload(json!({"replicas": 2}))), Some(replica_set), others);
        assert_eq!(step_among("surged", known, EvictionState::Wanted, 0), expected, "{others:?} {wanted} {counted:?}");
    }
}

#[test]
fn a_surge_that_began_while_pods_were_starting_keeps_as_many_as_a_rolling_update_would() {
    for (others, max_unavailable, second, is_its_turn) in [
        (&["ready", "starting", "starting"][..], 1, 0, false),
        (&["ready", "starting", "starting"], 2, 0, true),
        (&["ready", "ready", "starting"], 1, 0, true),
        (&["ready", "crashing", "unschedulable"], 1, 0, true),
        (&["ready", "long-unready", "long-unready"], 1, 290, false),
        (&["ready", "long-unready", "long-unready"], 1, 291, true),
    ] {
        let strategy = json!({"rollingUpdate": {"maxUnavailable": max_unavailable}});
        let workload = Some(workload(json!({"replicas": 3, "strategy": strategy})));
        let pod = member("own", "surged-beside-an-unready-pod");
        let turn = known(workload.clone(), workload, others).turn(&pod, Patience::Limited, at(second));
        assert_eq!(turn == StaggerTurn::Now, is_its_turn, "{others:?} {max_unavailable} {second}");
    }
}

#[test]
fn a_pod_that_was_starting_is_waited_for_until_it_has_been_ready_for_min_ready_seconds() {
    let workload = Some(workload(json!({"replicas": 2, "minReadySeconds": 10})));
    let (pod, known) =
        (member("own", "surged-beside-an-unready-pod"), known(workload.clone(), workload, &["ready"; 2]));
    assert!(matches!(known.turn(&pod, Patience::Limited, at(9)), StaggerTurn::Wait(_, next) if next == at(10)));
    assert_eq!(known.turn(&pod, Patience::Limited, at(10)), StaggerTurn::Now);
}
