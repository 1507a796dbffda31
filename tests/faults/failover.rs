//! The promises under faults, checked from the watches and the audit log.

use std::{
    collections::HashMap,
    path::Path,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use decant_lab::{controller::Controller, etcd::Restore, proxy::Proxy};
use xtask::chaos;

use crate::support::*;

/// Runs a story once for each write that it takes, killing decant just after that write. `prepare` returns the story.
fn kill_after_each_write<Story: FnOnce() + Send>(s: &Scene, prepare: impl Fn(usize) -> Story) -> usize {
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]).await_log("watching").unwrap();
    for fatal in 1.. {
        let story = prepare(fatal);
        let (victim, mut writes) = (s.controller(), 0);
        proxy.set_rule(move |call| {
            // Events are sent on the side, and nothing depends on them.
            let counts = call.is_write() && !call.is_leader_lease() && !call.uri.contains("/events");
            writes += usize::from(counts);
            let victim = victim.clone();
            let kill = move || {
                victim.signal(Signal::KILL);
                victim.wait().unwrap();
            };
            if counts && writes == fatal { Fault::LoseReplyAfter(Box::new(kill)) } else { Fault::None }
        });
        let was_killed = std::thread::scope(|scope| {
            let story = scope.spawn(story);
            s.wait("the kill or the end", || {
                (story.is_finished() || s.controller().exit_status().is_some()).then_some(())
            });
            proxy.heal();
            // Its last write may have ended the story just before the kill.
            let was_killed = s.controller().get("/healthz").is_err();
            if was_killed {
                s.kill_controller();
                s.spawn_replica(&proxy.url, &[]).await_log("watching").unwrap();
            }
            was_killed
        });
        if !was_killed {
            kept_its_promises(s);
            return fatal - 1;
        }
    }
    unreachable!()
}

#[test]
fn a_deletion_survives_a_kill_after_each_write() {
    let s = &Scene::without_controller();
    s.allow_infrastructure();
    s.node_with("anchor", labelled(objects::CONTROL_PLANE, ""));
    let writes = kill_after_each_write(s, |run| {
        let node = s.node_with(&format!("n{run}"), labelled(objects::CONTROL_PLANE, ""));
        let (pod, vm) =
            (s.pod(node.name(), &node, none()), s.create(objects::object("v1", "ConfigMap", &s.id, node.name())));
        let machine = s.machine(
            &node,
            spec(json!({"infrastructureRef": {"kind": "ConfigMap", "namespace": s.id, "name": vm.name()}})),
        );
        move || {
            s.remove(&machine);
            assert!([&pod, &vm, &node].iter().all(|object| s.find(object).is_none()) && s.drains_of(&node).is_empty());
            assert_eq!(s.last(&machine).reason("Drained"), "Drained");
        }
    });
    assert!(writes >= 13, "{writes}");
}

#[test]
fn a_release_survives_a_kill_after_each_write() {
    let s = &Scene::without_controller();
    let writes = kill_after_each_write(s, |run| {
        let node = s.node_with(&format!("n{run}"), labelled(objects::CONTROL_PLANE, ""));
        move || {
            let drain = s.drain(&node, none());
            s.reports(&drain, "Drained");
            s.until(&node, |node| node.is("Drained"));
            s.remove(&drain);
            assert_eq!(marks(&s.now(&node)), marks(&node));
        }
    });
    assert!(writes >= 9, "{writes}");
}

#[test]
fn a_surge_survives_a_kill_after_each_write() {
    let s = &Scene::without_controller();
    s.allow_surge();
    s.node("n0");
    let deployment = &s.workload("Deployment", "web", 1, template(annotated(START_MS, "200")));
    s.budget("web", json!({"minAvailable": 1}), 1);
    let since = s.lab.api.revision().unwrap();
    let writes = kill_after_each_write(s, |run| {
        let (node, next) = (objects::node(&s.name(&format!("n{}", run - 1))), s.node(&format!("n{run}")));
        move || {
            s.reports(&s.drain(&node, json!({"defaultAction": "Surge"})), "Drained");
            let pod = s.ready_pods("web", 1).remove(0);
            assert_eq!(
                (pod.text("/spec/nodeName"), pod.text("/metadata/ownerReferences/0/kind")),
                (next.name(), "ReplicaSet")
            );
        }
    });
    assert!(writes >= 6, "{writes}");
    assert_eq!((s.fewest_ready("web", since), &s.now(deployment)["metadata"]["generation"]), (1, &json!(1)));
}

/// A leader and a standby, each behind a proxy, in the middle of a blocked deletion.
struct Pair {
    s: Scene,
    proxy: Proxy,
    leader: Arc<Controller>,
    standby: Arc<Controller>,
    pod: Value,
    budget: Value,
    machine: Value,
}

impl Pair {
    fn new() -> Self {
        let s = Scene::without_controller();
        let proxy = s.lab.proxy().unwrap();
        let leader = s.spawn_replica(&proxy.url, &["--lease-duration=9s"]);
        let node = s.node("a");
        let ((pod, budget), machine) = (s.guarded_pod("db", &node), s.machine(&node, none()));
        s.delete(&machine);
        s.reports(&machine, "Blocked");
        let standby = s.spawn_replica(&s.lab.server, &[]);
        standby.await_log("standing by").unwrap();
        Self { s, proxy, leader, standby, pod, budget, machine }
    }

    fn standby_finishes(&self) {
        self.standby.await_log("leading").unwrap();
        self.s.delete(&self.budget);
        self.s.gone(&self.machine);
        kept_its_promises(&self.s);
    }
}

#[test]
fn the_standby_takes_over_from_a_leader_that_is_killed() {
    let pair = Pair::new();
    pair.leader.signal(Signal::KILL);
    pair.standby_finishes();
}

#[test]
fn a_leader_that_is_cut_off_stops_before_the_standby_starts() {
    let pair = Pair::new();
    pair.proxy.set_rule(|_| Fault::Stall);
    pair.proxy.stall_watches("");
    pair.standby_finishes();
    let at = |replica: &Controller, message| replica.await_log(message).unwrap()["timestamp"].to_string();
    assert!(at(&pair.leader, "no longer leading") < at(&pair.standby, "leading"));
    pair.proxy.heal();
    pair.leader.await_log("standing by").unwrap();
}

#[test]
fn a_leader_that_wakes_after_its_lease_writes_nothing() {
    let Pair { s, proxy, leader, standby, pod, budget, machine } = Pair::new();
    leader.signal(Signal::STOP);
    standby.await_log("leading").unwrap();
    s.patch(&machine, annotated(KEEP_NODE, ""));
    s.gone(&machine);
    // As far as the frozen one knows, its drain is on and this frees the pod.
    s.delete(&budget);
    let writes = Arc::new(AtomicUsize::new(0));
    let counted = writes.clone();
    proxy.set_rule(move |call| {
        counted.fetch_add(usize::from(call.is_write() && !call.is_leader_lease()), Ordering::SeqCst);
        Fault::None
    });
    leader.signal(Signal::CONT);
    leader.await_log("standing by").unwrap();
    s.give_it_time();
    assert!(s.is_untouched(&pod) && writes.load(Ordering::SeqCst) == 0);
}

/// Its reconcilers go on running until the write in flight has ended, so only the fence keeps them from starting another.
#[test]
fn a_leader_that_is_stopping_starts_no_write() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    let leader = s.spawn_replica(&proxy.url, &[]);
    leader.await_log("watching").unwrap();
    let (first, second) = (s.node("a"), s.node("b"));
    let writes = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let (seen, stalled) = (writes.clone(), format!("/nodes/{}", first.name()));
    proxy.set_rule(move |call| {
        seen.lock().extend(call.is_write().then(|| call.uri.clone()));
        if call.is_write() && call.uri.contains(&stalled) { Fault::Stall } else { Fault::None }
    });
    s.drain(&first, none());
    s.wait("a write in flight", || writes.lock().iter().any(|uri| uri.contains("/nodes/")).then_some(()));
    leader.signal(Signal::TERM);
    leader.await_log("stopping").unwrap();
    let late = s.drain(&second, none());
    assert!(leader.wait().unwrap().success());
    assert!(!writes.lock().iter().any(|uri| uri.contains(late.name())), "{:?}", writes.lock());
}

#[test]
fn a_drain_outlasts_a_restart_of_the_api_server_and_a_compaction() {
    let s = Scene::own();
    let node = s.node("a");
    let ((pod, budget), machine) = (s.guarded_pod("db", &node), s.machine(&node, none()));
    s.delete(&machine);
    s.reports(&machine, "Blocked");
    // decant misses the next changes, and cannot resume its watches to learn of them.
    s.controller().signal(Signal::STOP);
    s.lab.stop_api_server();
    s.lab.start_api_server().unwrap();
    let late = s.pod("late", &node, none());
    s.delete(&budget);
    s.lab.compact_etcd().unwrap();
    s.lab.stop_api_server();
    s.controller().signal(Signal::CONT);
    s.lab.start_api_server().unwrap();
    s.gone(&machine);
    assert!([&pod, &late, &node].iter().all(|object| s.find(object).is_none()));
}

#[test]
fn every_kind_of_request_may_be_throttled_fail_and_lose_its_reply() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]).await_log("watching").unwrap();
    let mut tries = HashMap::new();
    proxy.set_rule(move |call| {
        let tries: &mut u32 =
            tries.entry((call.method.clone(), call.uri.split('?').next().map(str::to_owned))).or_default();
        *tries += 1;
        match tries {
            1 => Fault::Status(429),
            2 => Fault::Status(500),
            3 => Fault::LoseReply,
            _ => Fault::None,
        }
    });
    let node = s.node("a");
    let pod = s.pod("web", &node, none());
    s.remove(&s.machine(&node, none()));
    assert!(s.find(&pod).is_none() && s.find(&node).is_none());
    kept_its_promises(&s);
}

#[test]
fn a_stalled_request_delays_no_other_node_and_stalled_watches_are_replaced() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]).await_log("watching").unwrap();
    let (slow, path) = (s.node("a"), s.name("a?"));
    proxy.set_rule(move |call| if call.is_write() && call.uri.contains(&path) { Fault::Stall } else { Fault::None });
    let drain = s.drain(&slow, none());
    s.give_it_time();
    assert_contains(s.reports(&drain, "DrainError").message("Drained"), "timed out");

    proxy.heal();
    proxy.stall_open_watches();
    s.reports(&s.drain(&s.node("b"), none()), "Drained");
    s.reports(&drain, "Drained");
    kept_its_promises(&s);
}

#[test]
fn a_short_seeded_run_of_chaos_breaks_no_promise() {
    use chaos::Affliction::*;
    let first_faults = vec![LostReplies, EtcdRestored(Restore::Plain), CordonsLifted, PeerDown, Stopped, Errors];
    let plan =
        chaos::Plan { seed: 1, deletions: 1, hosts_per_round: 16, time_limit: Duration::from_mins(5), first_faults };
    let (removed, faults) = chaos::run(Path::new(DECANT), &plan).unwrap();
    assert!(removed >= 8 && faults == 6, "{removed} deletions, {faults} faults");
}

#[test]
fn a_round_of_chaos_among_the_nodes_the_workers_and_the_clocks_breaks_no_promise() {
    use chaos::{Affliction::*, FleetFault::*};
    let first_faults =
        vec![Fleet(StrayReboots), ClockStepped, Fleet(WorkersDoubled), Fleet(Blip), Fleet(WorkersKilled), Killed];
    let plan =
        chaos::Plan { seed: 2, deletions: 1, hosts_per_round: 16, time_limit: Duration::from_mins(5), first_faults };
    let (removed, faults) = chaos::run(Path::new(DECANT), &plan).unwrap();
    assert!(removed >= 8 && faults == 6, "{removed} deletions, {faults} faults");
}

#[test]
fn what_was_sent_is_awaited_and_what_was_not_is_taken_back_when_a_request_changes() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    let stalled = Arc::new(parking_lot::Mutex::new(Vec::new()));
    let seen = stalled.clone();
    proxy.set_rule(move |call| {
        let stalls = (call.method == "DELETE" && call.uri.contains("/pods/")) || call.uri.contains("/slow/eviction");
        seen.lock().extend(stalls.then(|| call.method.clone()));
        if stalls { Fault::Stall } else { Fault::None }
    });
    let await_stalled =
        |method: &str| s.wait("a stalled request", || stalled.lock().iter().any(|own| own == method).then_some(()));
    let controller = s.spawn_replica(&proxy.url, &["--annotation-protocols=deckhouse"]);

    // More pods than decant sends requests for at once, so that some deletions are still queued.
    let forced = s.node("a");
    let pods: Vec<_> = (0..20).map(|n| s.pod(&format!("db-{n}"), &forced, labelled("app", "db"))).collect();
    s.budget("db", json!({"minAvailable": 20}), 20);
    let drain = s.reports(&s.drain(&forced, json!({"timeout": "1s"})), "TimedOut");
    let withdrawn = s.node_with("b", labelled("node.deckhouse.io/group", "worker"));
    s.pod("slow", &withdrawn, none());
    let quick = s.pod("then-quick", &withdrawn, none());
    s.patch(&withdrawn, annotated("update.node.deckhouse.io/draining", "a"));
    await_stalled("POST");
    s.gone(&quick);
    s.patch(&withdrawn, annotated("update.node.deckhouse.io/draining", Value::Null));
    s.patch(&drain, spec(json!({"onTimeout": "DeletePods"})));
    await_stalled("DELETE");
    let before: Vec<_> = pods.iter().map(|pod| s.evictions(pod, 1).len()).collect();
    s.patch(&drain, spec(json!({"onTimeout": "Wait"})));

    s.event(&withdrawn, "Uncordon", "back in service");
    let log = controller.entries();
    let answered = log.iter().position(|entry| entry.text("/pod").ends_with("/slow")).unwrap();
    assert!(log.iter().position(|entry| entry["uid"] == quick.uid()).unwrap() < answered, "it held back no other pod");
    assert!(answered < log.iter().position(|entry| entry["reason"] == "Uncordon").unwrap());
    pods.iter().zip(before).for_each(|(pod, before)| drop(s.evictions(pod, before + 1)));
    assert!(stalled.lock().iter().filter(|method| *method == "DELETE").count() < pods.len());
}
