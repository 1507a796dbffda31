//! Slow drains. Time is moved by setting `status.startedAt` back.

use crate::support::*;

fn timed_out(s: &Scene, node: &Value) -> Option<f64> {
    s.controller().metric(&format!("decant_drain_timed_out{{node=\"{}\"}}", node.name())).unwrap()
}

#[test]
fn a_slow_drain_warns_once_then_times_out_and_keeps_trying() {
    let s = Scene::shared();
    let node = s.node("a");
    let (pod, budget) = s.guarded_pod("db", &node);
    let drain = s.drain(&node, none());
    s.reports(&drain, "Blocked");
    s.patch_status(&drain, json!({"startedAt": minutes_ago(11)}));
    assert_eq!(s.event(&node, "DrainThresholdExceeded", "PodDisruptionBudget db")["type"], "Warning");
    assert_eq!(timed_out(&s, &node), None);

    s.patch_status(&drain, json!({"startedAt": minutes_ago(61)}));
    assert!(!s.reports(&drain, "TimedOut").is("Drained"));
    assert_eq!(s.event(&node, "DrainFailed", "after 1h")["type"], "Warning");
    assert_eq!(timed_out(&s, &node), Some(1.));
    assert!(s.is_untouched(&pod));

    s.delete(&budget);
    s.reports(&drain, "Drained");
    s.wait("the gauge to go", || timed_out(&s, &node).is_none().then_some(()));
    assert_eq!([s.events(&node, "DrainThresholdExceeded").len(), s.events(&node, "DrainFailed").len()], [1, 1]);
}

#[test]
fn giving_up_keeps_the_cordon_and_a_longer_timeout_resumes() {
    let s = Scene::shared();
    let node = s.node("a");
    let (pod, budget) = s.guarded_pod("db", &node);
    let drain = s.drain(&node, json!({"timeout": "2s", "onTimeout": "GiveUp"}));
    assert_eq!(s.reports(&drain, "GaveUp")["status"]["phase"], "GaveUp");
    s.delete(&budget);
    s.give_it_time();
    assert!(s.is_untouched(&pod) && s.now(&node).is_cordoned() && !s.now(&drain).is("Drained"));

    s.patch(&drain, spec(json!({"timeout": "1h"})));
    s.reports(&drain, "Drained");
}

#[test]
fn forcing_is_recorded_first_by_every_drain_and_strips_no_finalizer() {
    let s = Scene::shared();
    let node = s.node("a");
    let (guarded, _) = s.guarded_pod("db", &node);
    let stuck =
        s.pod("stuck", &node, finalizers(&["example.com/hold"]).with(labelled("decant.dev/drain", "wait-completed")));
    let (patient, forcing) =
        (s.drain(&node, json!({"gracePeriodSeconds": 2})), s.drain(&node, json!({"timeout": "1s"})));
    let resigned = s.reports(&s.drain(&node, json!({"timeout": "1s", "onTimeout": "GiveUp"})), "GaveUp");
    s.reports(&forcing, "TimedOut");
    assert!(s.is_untouched(&guarded));

    s.patch(&forcing, spec(json!({"onTimeout": "DeletePods"})));
    for drain in [&patient, &forcing] {
        assert!(s.reports(drain, "Forced").is("Drained"));
        assert!(
            s.first(drain, |drain| drain["status"]["forcedAt"].is_string()) < s.first(&guarded, Value::is_deleting)
        );
    }
    s.reports(&resigned, "Forced");
    assert_eq!(s.now(&stuck)["metadata"]["finalizers"], json!(["example.com/hold"]));
    let deletion =
        s.requests().into_iter().find(|request| request.is("delete", "pods") && request.name == "db").unwrap();
    assert_eq!(
        (&deletion.body["gracePeriodSeconds"], deletion.body.text("/preconditions/uid")),
        (&json!(2), guarded.uid())
    );
}

#[test]
fn deleting_pods_is_no_success_unless_their_kubelet_confirms_their_end() {
    let s = Scene::shared();
    let force = ["--timeout=1s", "--on-timeout=DeletePods", "--grace-period=1"];
    let (dead, dying) = (s.node("a"), s.node("b"));
    s.guarded_pod("db", &dead);
    s.set_ready(&dead, "Unknown");
    s.give_it_time();
    s.decant(&[&["drain", dead.name()], &force[..]].concat()).fails(1, "was unreachable");
    let drain = s.drain_of(&dead);
    assert!(drain.reason("Drained") == "Unreachable" && drain["status"]["forcedAt"].is_string());

    // Its kubelet is dead too, but the Node does not show that yet.
    let (pod, _) = s.guarded_pod("kv", &dying);
    s.patch(&pod, labelled(INERT, ""));
    s.decant(&[&["drain", dying.name(), "--no-wait"], &force[..]].concat()).ok();
    let drain = s.drain_of(&dying);
    let ended = s.until(&drain, |drain| drain.is("Drained") || drain.message("Drained").contains("TerminationOverdue"));
    assert!(!ended.is("Drained") && ended["status"]["forcedAt"].is_string());
}
