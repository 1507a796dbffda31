//! When what decant knows of the cluster is out of date, or what it does cannot be recorded.

use std::time::Duration;

use decant_lab::etcd::Restore;

use crate::support::*;

fn await_readiness(s: &Scene, code: u16) {
    s.wait(&format!("/readyz to answer {code}"), || (s.controller().get("/readyz").unwrap().0 == code).then_some(()));
}

fn recovers_from(restore: Restore, lease: &str) {
    let s = Scene::without_controller();
    s.start_controller(&[lease]);
    let (node, other) = (s.node("a"), s.node("b"));
    let (pod, budget) = s.guarded_pod("db", &node);
    let machine = s.machine(&node, none());
    s.delete(&machine);
    s.reports(&machine, "Blocked");
    let backup = s.lab.back_up_etcd().unwrap();

    // All of this is undone: objects come back, go back, and vanish.
    s.delete(&budget);
    s.gone(&machine);
    s.reports(&s.drain(&other, none()), "Drained");
    let policy =
        s.create(objects::object("decant.dev/v1", "DrainPolicy", "", "all").with(spec(json!({"paused": true}))));
    s.until(&policy, |policy| policy.is("Valid"));
    (0..300).for_each(|n| drop(s.patch(&other, labelled("revision", n.to_string()))));
    s.lab.restore_etcd(backup, restore).unwrap();

    assert!(s.is_untouched(&pod) && !s.now(&other).is_cordoned());
    s.reports(&s.drain(&other, none()), "Drained");
    s.delete(&budget);
    s.gone(&machine);
    assert!(s.find(&pod).is_none() && s.find(&node).is_none());
    await_readiness(&s, 200);
}

#[test]
fn a_running_controller_recovers_from_a_restore_of_etcd() {
    recovers_from(Restore::Plain, "--lease-duration=3s");
}

#[test]
fn a_running_controller_recovers_from_a_restore_with_a_bumped_revision() {
    recovers_from(Restore::Bumped, "--lease-duration=3s");
}

#[test]
fn a_leader_whose_lease_outlasts_a_restore_recovers_too() {
    recovers_from(Restore::Plain, "--lease-duration=1h");
    recovers_from(Restore::Bumped, "--lease-duration=1h");
}

#[test]
fn connections_that_have_gone_silent_are_all_given_up_at_once() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]);
    // This fills the pool with idle connections.
    let busy = s.node("a");
    (0..20).for_each(|n| drop(s.pod(&format!("p{n}"), &busy, none())));
    s.reports(&s.drain(&busy, none()), "Drained");

    proxy.silence_open_connections();
    s.reports(&s.drain(&s.node("b"), none()), "Drained");
    let entries = s.controller().entries();
    let failed_tries = entries.iter().filter(|entry| entry.text("/message").contains("the leader's Lease; retrying"));
    assert!(failed_tries.count() <= 2, "{}", s.controller().log());
}

#[test]
fn a_watch_that_is_cut_off_after_a_minute_is_no_failure_and_is_followed_by_a_list_and_a_shorter_one() {
    let s = Scene::without_controller();
    let (proxy, (sender, reads)) = (s.lab.http2_proxy().unwrap(), std::sync::mpsc::channel());
    proxy.set_rule(move |call| {
        if !call.uri.contains("/daemonsets?") {
            return Fault::None;
        }
        let seconds = call.uri.split('&').find_map(|parameter| parameter.strip_prefix("timeoutSeconds="));
        _ = sender
            .send(seconds.filter(|_| call.is_watch()).map_or("list".to_owned(), |seconds| format!("watch {seconds}")));
        if seconds == Some("60") { Fault::LoseEnd } else { Fault::None }
    });
    s.spawn_replica(&proxy.url, &[]);
    let next_read = || reads.recv_timeout(Duration::from_mins(1) + decant_lab::wait::PATIENCE).unwrap();
    let from_the_first_watch = std::iter::repeat_with(next_read).skip_while(|read| read == "list");

    assert_eq!(from_the_first_watch.take(3).collect::<Vec<_>>(), ["watch 60", "list", "watch 55"]);
    let log = s.controller().log();
    assert!(!log.contains("cannot list or watch"), "{log}");
}

#[test]
fn nothing_is_admitted_or_ended_while_a_watch_is_throttled_or_unanswered() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]);
    for (short, resource, is_throttled) in [("a", "drainpolicies", true), ("b", "nodes", false)] {
        let (doomed, node) = (s.node(&format!("{short}-doomed")), s.node(short));
        let machine = s.machine(&doomed, annotated(PRE_TERMINATE, ""));
        s.delete(&machine);
        s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
        proxy.set_rule(move |call| {
            match (call.is_watch() && call.uri.contains(&format!("/{resource}?")), is_throttled) {
                (true, true) => Fault::Status(429),
                (true, false) => Fault::Stall,
                (false, _) => Fault::None,
            }
        });
        await_readiness(&s, 503);

        let drain = s.drain(&node, none());
        s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
        let words = format!("decant's view of {resource} may be out of date");
        assert_contains(s.reports(&drain, "Queued").message("Drained"), &words);
        s.until(&machine, |machine| {
            machine.reason("Terminable") == "CheckFailed" && machine.message("Terminable").contains(&words)
        });
        assert!(!s.now(&node).is_cordoned() && s.is_untouched(&doomed));

        proxy.heal();
        s.reports(&drain, "Drained");
        s.gone(&machine);
        await_readiness(&s, 200);
    }
}

#[test]
fn a_pause_holds_the_next_request_though_the_watch_has_not_shown_it() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]).await_log("watching").unwrap();
    proxy.stall_watches("/drainpolicies?");
    s.create(objects::object("decant.dev/v1", "DrainPolicy", "", "all").with(spec(json!({"paused": true}))));
    let drain = s.until(&s.drain(&s.node("a"), none()), |drain| !drain.reason("Drained").is_empty());
    assert_eq!(drain.reason("Drained"), "Queued");
}

#[test]
fn nothing_is_touched_that_cannot_be_recorded_and_the_refusal_is_named() {
    let s = Scene::own();
    let (node, doomed) = (s.node("a"), s.node("b"));
    let (pod, machine) = (s.pod("web", &node, none()), s.machine(&doomed, none()));
    let role = s.lab.api.get("/apis/rbac.authorization.k8s.io/v1/clusterroles/decant-controller").unwrap().unwrap();
    let rules: Vec<_> = role.each("/rules").iter().filter(|rule| rule["verbs"] != json!(["update"])).collect();
    s.patch(&role, json!({"rules": rules}));
    s.wait("the right to go", || {
        let account = format!("--as={}", decant_lab::audit::DECANT);
        s.lab.kubectl(&["auth", "can-i", "update", "nodedrains", "--subresource=status", &account]).err()
    });

    s.decant(&["drain", node.name(), "--no-wait"]).ok();
    let drain = s.drain_of(&node);
    s.delete(&machine);
    for (object, resource) in [(&drain, "nodedrains/status"), (&machine, "machines/status")] {
        s.event(object, "StatusRefused", resource);
        s.wait("status to say so", || s.decant(&["status"]).ok().contains(resource).then_some(()));
    }
    let ran = s.decant(&["drain", node.name(), "--wait-timeout=2s"]);
    assert_contains(&ran.stderr, "cannot update resource \"nodedrains/status\"");
    ran.fails(1, "its request was withdrawn");
    assert!(s.is_untouched(&pod) && s.versions(&node).len() == 1 && s.versions(&doomed).len() == 1);

    s.lab.install().unwrap();
    assert!(s.last(&machine)["metadata"]["annotations"].is_null());
}
