//! DrainPolicy.

use chrono::Timelike;

use crate::support::*;

const QUEUED: &str = "decant.dev/queued";

#[test]
fn sixty_machines_go_five_at_a_time_across_a_kill_and_spare_no_slot() {
    let s = Scene::own();
    s.policy(json!({"maxUnavailable": 5}));
    let nodes: Vec<_> = (0..60).map(|n| s.node(&format!("n{n:02}"))).collect();
    // Hooks hold the first five, so that every other node is queued before any pod has to move twice.
    let machines: Vec<_> = nodes.iter().map(|node| s.machine(node, annotated(PRE_TERMINATE, ""))).collect();
    s.workload("Deployment", "web", 60, template(spec(json!({"nodeSelector": null}))));
    (0..20).for_each(|n| drop(s.create(objects::node(&format!("spare-{n}")))));
    s.lab.api.call("DELETE", MACHINES, &Value::Null).unwrap();
    let count = |path, holds: &dyn Fn(&Value) -> bool| {
        s.lab.api.list(path).unwrap().iter().filter(|object| holds(object)).count()
    };
    s.wait("five drained, and the rest queued", || {
        (count(MACHINES, &|machine| machine.is("Drained")) == 5 && count(NODES, &|node| node.has_taint(QUEUED)) == 55)
            .then_some(())
    });
    let status =
        s.until(&s.lab.api.list(POLICIES).unwrap()[0], |policy| policy["status"]["queued"] == 55)["status"].take();
    assert_eq!((&status["nodes"], &status["unavailable"]), (&json!(60), &json!(5)));
    s.ready_pods("web", 60);

    let since = s.lab.api.revision().unwrap();
    s.lab
        .api
        .call_all(machines.iter().map(|machine| ("PATCH", machine.path(), annotated(PRE_TERMINATE, Value::Null))))
        .unwrap();
    s.wait("some to go", || (count(MACHINES, &|_| true) < 45).then_some(()));
    s.kill_controller();
    s.start_controller(&[]);
    machines.iter().for_each(|machine| s.gone(machine));

    assert_eq!(s.most(|world| world.all("Node").filter(|node| node.is_cordoned()).count()), 5);
    let changes = s.history.changes().unwrap();
    let is_replacement =
        |pod: &Value| pod["kind"] == "Pod" && !pod.is_deleting() && pod["spec"]["nodeName"].is_string();
    let placed: Vec<_> =
        changes.iter().filter(|change| change.revision > since && is_replacement(&change.object)).collect();
    let is_new = |pod: &Value| changes.iter().find(|change| change.object.uid() == pod.uid()).unwrap().revision > since;
    let placed: Vec<_> = placed
        .iter()
        .filter(|change| is_new(&change.object))
        .map(|change| change.object.text("/spec/nodeName"))
        .collect();
    assert!(!placed.is_empty() && placed.iter().all(|node| node.starts_with("spare-")), "{placed:?}");
}

#[test]
fn a_freed_slot_goes_to_the_oldest_and_a_dead_node_needs_none() {
    let s = Scene::shared();
    let policy = s.policy(json!({"maxUnavailable": "10%"}));
    let [first, second, third, broken] = ["d", "c", "b", "a"].map(|short| s.node(short));
    let holder = s.drain(&first, none());
    s.reports(&holder, "Drained");
    let [older, younger] = [&second, &third].map(|node| {
        let drain = s.drain(node, none());
        s.queued(&drain, &format!("DrainPolicy {} is at its maxUnavailable of 10%", policy.name()));
        drain
    });
    assert!(!s.until(&second, |node| node.has_taint(QUEUED)).is_cordoned());
    s.reports(&s.drain(&first, json!({"target": "Cordoned"})), "CordonOnly");
    let status: Value = serde_json::from_str(&s.decant(&["status", "-o=json"]).ok()).unwrap();
    let position = |drain: &Value| {
        status.each("/drains").iter().find(|view| view["name"] == drain.name()).unwrap()["queuePosition"]
            .as_u64()
            .unwrap()
    };
    assert!(position(&older) < position(&younger));
    let plan = s.decant(&["plan", broken.name()]).ok();
    assert_contains(&plan, &format!("Policies: {}\nIt would be queued: DrainPolicy", policy.name()));
    s.decant(&["drain", broken.name(), "--wait-timeout=1s"]).fails(1, "its request was withdrawn");

    s.drains_of(&first).iter().for_each(|drain| s.delete(drain));
    s.reports(&older, "Drained");
    assert!(!s.now(&second).has_taint(QUEUED) && s.now(&younger).reason("Drained") == "Queued");
    s.set_dead(&broken);
    s.reports(&s.drain(&broken, none()), "Drained");
    s.remove(&younger);
    assert_eq!(marks(&s.now(&third)), marks(&third));
}

#[test]
fn pausing_a_minimum_and_zones_hold_starts_whoever_asks() {
    let s = Scene::shared();
    let policy = s.policy(json!({"paused": true, "topologyKey": "zone", "minAvailable": 1}));
    let [east, also_east, west] =
        [("a", "east"), ("b", "east"), ("c", "west")].map(|(short, zone)| s.node_with(short, labelled("zone", zone)));
    let machine = s.machine(&east, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.queued(&machine, "is paused");
    // A hook that arrives while it is queued leaves the node untouched.
    s.patch(&machine, annotated(PRE_DRAIN, ""));
    s.until(&east, |node| marks(node) == marks(&east) && s.drains_of(&east).is_empty());
    s.patch(&machine, annotated(PRE_DRAIN, Value::Null));
    s.patch(&policy, spec(json!({"paused": false})));
    s.reports(&machine, "Drained");

    s.patch(&west, annotated("machineconfiguration.openshift.io/desiredDrain", "drain-1"));
    let waiter = s.drain_of(&west);
    s.queued(&waiter, "drains one zone at a time, and waits for the nodes in east");
    s.decant(&["drain", also_east.name()]).ok();
    s.delete(&also_east);
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.queued(&waiter, "is at its minAvailable of 1");
    s.node("d");
    s.reports(&waiter, "Drained");
}

#[test]
fn a_window_that_opens_wakes_its_queue() {
    // A lab of its own has no other event to do the waking.
    let s = Scene::own();
    let node = s.node("a");
    let opens = (chrono::Utc::now() + chrono::TimeDelta::seconds(85)).with_second(0).unwrap();
    let local = opens + chrono::TimeDelta::minutes(330);
    s.policy(
        json!({"windows": [{"start": local.format("%H:%M").to_string(), "duration": "1h", "timeZone": "Asia/Kolkata"}]}),
    );
    let drain = s.drain(&node, none());
    let stamp = opens.to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    s.queued(&drain, &format!("the next opens at {stamp}"));
    s.wait("the window", || (chrono::Utc::now() >= opens).then_some(()));
    assert!(s.reports(&drain, "Drained").text("/status/admittedAt") >= stamp.as_str());
}

#[test]
fn rules_set_each_pods_action_and_wave_after_the_eviction_delay() {
    let s = Scene::shared();
    let app = |name| json!({"matchLabels": {"app": name}});
    let rules = json!([
        {"selector": app("osd"), "namespaceSelector": {"matchLabels": {"team": "other"}}, "action": "Skip"},
        {"selector": app("osd"), "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": s.id}}, "action": "Evict", "order": 100},
        {"selector": app("early"), "action": "Evict", "order": -1},
        {"selector": app("job"), "action": "WaitCompleted"},
        {"selector": app("web"), "action": "Surge"},
        {"action": "Skip"},
    ]);
    let policy = s.policy(json!({"rules": rules, "evictionDelay": "1h"}));
    let node = s.node("a");
    s.workload("Deployment", "web", 1, none());
    s.budget("web", json!({"minAvailable": 1}), 1);
    let web = s.pods("web").remove(0);
    s.node("b");
    let [osd, early, job, other] = ["osd", "early", "job", "other"].map(|name| s.pod(name, &node, none()));
    let labelled = s.pod("labelled", &node, labelled("app", "early").with(labelled("decant.dev/drain", "skip")));
    assert_contains(
        &s.decant(&["plan", node.name()]).ok(),
        &format!("Evict          DrainPolicy {} rule 2", policy.name()),
    );

    let drain = s.drain(&node, none());
    s.until(&drain, |drain| drain.message("Drained").contains("evictionDelay"));
    s.patch(&policy, spec(json!({"evictionDelay": "2s"})));
    s.gone(&web);
    s.patch_status(&job, json!({"phase": "Succeeded"}));
    s.reports(&drain, "Drained");
    assert!(
        [
            s.went(&early),
            s.went(&web),
            s.first(&job, |job| job["status"]["phase"] == "Succeeded"),
            s.first(&osd, Value::is_deleting)
        ]
        .is_sorted()
    );
    assert!(s.is_untouched(&other) && s.is_untouched(&labelled));
    let cordon = s.requests().into_iter().find(|request| request.is("patch", "nodes")).unwrap();
    // The delay runs from the time in the cordon's patch.
    let held_since: chrono::DateTime<chrono::Utc> =
        cordon.body["metadata"]["annotations"]["decant.dev/held-since"].as_str().unwrap().parse().unwrap();
    assert!((s.evictions(&early, 1)[0].received - held_since).num_seconds() >= 2);
}

#[test]
fn a_policy_that_is_not_valid_or_is_being_uninstalled_lets_nothing_through() {
    let s = Scene::own();
    let window = |zone, start| json!({"windows": [{"start": start, "duration": "24h", "timeZone": zone}]});
    let (draining, ending) = (s.node("b"), s.node("c"));
    let (db, budget) = s.guarded_pod("db", &draining);
    let under_way = s.reports(&s.drain(&draining, none()), "Blocked");
    let machine = s.machine(&ending, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.reports(&machine, "Drained");
    let policy = s.policy(window("Europe/Atlantis", "00:00"));
    assert!(!policy.is("Valid"));
    assert_contains(policy.message("Valid"), "spec.windows[0].timeZone \"Europe/Atlantis\"");
    let node = s.node("a");
    let drain = s.drain(&node, none());
    s.queued(&drain, "is not valid");

    // As if a later version, with a wider schema, had stored it.
    let path =
        "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/windows/items/properties/start/pattern";
    s.lab
        .kubectl(&[
            "patch",
            "crd",
            "drainpolicies.decant.dev",
            "--type=json",
            "-p",
            &json!([{"op": "remove", "path": path}]).to_string(),
        ])
        .unwrap();
    s.wait("the wider schema", || s.lab.api.patch(&policy.path(), &spec(window("UTC", "dawn"))).ok());
    s.until(&policy, |policy| policy.message("Valid").contains("dawn"));
    s.queued(&drain, "cannot read DrainPolicy");
    // It may have a rule that spares pods, so what is under way stops too. Nodes that it does not select go on.
    s.reports(&under_way, "DrainError");
    s.delete(&budget);
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    assert_contains(
        s.until(&machine, |machine| machine.reason("Terminable") == "CheckFailed").message("Terminable"),
        "dawn",
    );
    s.give_it_time();
    assert!(s.is_untouched(&db) && s.is_untouched(&ending));

    s.patch(&policy, spec(window("UTC", "00:00").with(json!({"paused": true}))));
    s.queued(&drain, "is paused");
    s.lab.kubectl(&["delete", "crd", "drainpolicies.decant.dev"]).unwrap();
    s.queued(&drain, "the policies are not known");
    s.remove(&drain);
    assert!(s.versions(&node).iter().all(|(_, node)| !node.is_cordoned()));
}

#[test]
fn policies_go_by_name_and_a_pause_stops_no_drain_under_way() {
    let s = Scene::shared();
    let rule = |app, action| json!({"selector": {"matchLabels": {"app": app}}, "action": action});
    let selector =
        json!({"nodeSelector": {"matchLabels": {"scene": s.id}}, "rules": [rule("db", "Skip"), rule("cache", "Skip")]});
    s.create(objects::object("decant.dev/v1", "DrainPolicy", "", &s.name("later")).with(spec(selector)));
    let policy = s.policy(json!({"rules": [rule("db", "Evict")]}));
    let node = s.node("a");
    let ((db, budget), cache) = (s.guarded_pod("db", &node), s.pod("cache", &node, none()));
    let drain = s.reports(&s.drain(&node, none()), "Blocked");
    s.patch(&policy, spec(json!({"paused": true})));
    s.queued(&s.drain(&s.node("b"), none()), "is paused");
    s.delete(&budget);
    s.reports(&drain, "Drained");
    assert!(s.find(&db).is_none() && s.is_untouched(&cache));
}

#[test]
fn a_domain_is_finished_before_the_next_is_begun_even_across_a_restart() {
    let s = Scene::own();
    let policy = s.policy(json!({"maxUnavailable": 1, "topologyKey": "zone"}));
    let nodes = ["a1", "b1", "a2", "b2", "a3"].map(|short| s.node_with(short, labelled("zone", &short[..1])));
    let first = s.reports(&s.drain(&nodes[0], none()), "Drained");
    let [b1, a2, b2, a3] = [1, 2, 3, 4].map(|index| s.queued(&s.drain(&nodes[index], none()), ""));
    s.remove(&first);
    s.reports(&a2, "Drained");
    s.patch(&policy, spec(json!({"paused": true})));
    s.queued(&a3, "is paused");
    s.remove(&a2);
    s.until(&policy, |policy| policy["status"]["unavailable"] == 0 && policy["status"]["domain"] == "a");
    s.kill_controller();
    s.start_controller(&[]);
    s.patch(&policy, spec(json!({"paused": false})));
    for drain in [a3, b1, b2] {
        s.remove(&s.reports(&drain, "Drained"));
    }
}

#[test]
fn an_urgent_drain_passes_all_but_a_pause_and_a_budget_and_is_offered() {
    let s = Scene::shared();
    let node = s.node("a");
    s.guarded_pod("db", &node);
    let closed = json!([{"name": "quiet", "prometheus": {"query": "up"}}]);
    let policy = s.policy(json!({"maxUnavailable": 0, "gates": closed, "paused": true}));
    let machine = s.machine(&node, none());
    s.delete(&machine);
    s.queued(&machine, "is paused");
    assert!(!s.status(&node).contains("emergency"));
    s.patch(&policy, spec(json!({"paused": false})));
    s.queued(&machine, "maxUnavailable");
    let offer = s.status(&node);

    s.patch(&policy, spec(json!({"paused": true})));
    s.paste(&offer, "start");
    s.until(&s.drain_of(&node), |drain| drain["spec"]["urgent"] == true);
    s.give_it_time();
    assert!(!s.now(&node).is_cordoned());
    s.patch(&policy, spec(json!({"paused": false})));
    s.reports(&machine, "Blocked");
    assert_eq!(s.event(&node, "Urgent", "")["type"], "Warning");
    s.decant(&["drain", s.node("b").name(), "--urgent"]).ok();
}

#[test]
fn a_queued_node_says_that_maintenance_is_planned_unless_another_has_said_so() {
    const PLANNED: &str = "MaintenancePlanned";
    let s = Scene::shared();
    let theirs = json!({"type": PLANNED, "status": "True", "reason": "HostEvent"});
    let (node, cloud) =
        (s.node("a"), s.node_with("b", json!({"status": {"conditions": [objects::ready("True"), theirs]}})));
    let policy = s.policy(json!({"paused": true}));
    let drains = [&node, &cloud].map(|node| s.queued(&s.drain(node, none()), "is paused"));
    s.until(&node, |node| node.is(PLANNED));
    s.remove(&policy);
    s.until(&node, |node| node.is("Drained") && node.condition(PLANNED)["status"] == "False");
    drains.iter().for_each(|drain| s.remove(&s.reports(drain, "Drained")));
    assert_eq!(marks(&s.now(&node)), marks(&node));
    assert_eq!(s.now(&cloud).reason(PLANNED), "HostEvent");
}

#[test]
fn the_do_not_disrupt_sample_waits_for_the_pods_that_ask() {
    let s = Scene::own();
    s.lab.kubectl(&["apply", "-f", "config/samples/policy-do-not-disrupt.yaml"]).unwrap();
    let node = s.node("a");
    let asking = s.pod("asking", &node, annotated("karpenter.sh/do-not-disrupt", "true"));
    let not_asking = s.pod("not-asking", &node, annotated("karpenter.sh/do-not-disrupt", "false"));
    let not_a_job = s.pod("not-a-job", &node, annotated("cluster-autoscaler.kubernetes.io/safe-to-evict", "false"));
    let drain = s.drain(&node, none());
    assert_eq!(s.blocker(&drain, "WaitingForCompletion")["pod"]["name"], "asking");
    s.gone(&not_asking);
    s.gone(&not_a_job);
    s.patch(&asking, annotated("karpenter.sh/do-not-disrupt", Value::Null));
    s.reports(&drain, "Drained");
}
