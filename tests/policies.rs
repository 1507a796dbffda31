//! DrainPolicy.

use chrono::Timelike;

use crate::support::*;

const QUEUED: &str = "decant.dev/queued";

fn policy(s: &Scene, fields: Value) -> Value {
    let selector = json!({"nodeSelector": {"matchLabels": {"scene": s.id}}});
    let policy = s.create(objects::object("decant.dev/v1", "DrainPolicy", "", &s.id).with(spec(selector.with(fields))));
    s.until(&policy, |policy| !policy.condition("Valid").is_null())
}

#[track_caller]
fn queued(s: &Scene, object: &Value, words: &str) {
    s.until(object, |object| object.reason("Drained") == "Queued" && object.message("Drained").contains(words));
}

#[test]
fn sixty_machines_go_five_at_a_time_across_a_kill_and_spare_no_slot() {
    let s = Scene::own();
    policy(&s, json!({"maxUnavailable": 5}));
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
fn a_freed_slot_goes_to_the_oldest_and_an_unavailable_node_needs_none() {
    let s = Scene::shared();
    let policy = policy(&s, json!({"maxUnavailable": "10%"}));
    let [first, second, third, broken] = ["d", "c", "b", "a"].map(|short| s.node(short));
    let holder = s.drain(&first, none());
    s.reports(&holder, "Drained");
    let [older, younger] = [&second, &third].map(|node| {
        let drain = s.drain(node, none());
        queued(&s, &drain, &format!("DrainPolicy {} is at its maxUnavailable of 10%", policy.name()));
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
    s.set_ready(&broken, "False");
    s.reports(&s.drain(&broken, none()), "Drained");
    s.remove(&younger);
    assert_eq!(marks(&s.now(&third)), marks(&third));
}

#[test]
fn pausing_a_minimum_and_zones_hold_starts_whoever_asks() {
    let s = Scene::shared();
    let policy = policy(&s, json!({"paused": true, "topologyKey": "zone", "minAvailable": 1}));
    let [east, also_east, west] =
        [("a", "east"), ("b", "east"), ("c", "west")].map(|(short, zone)| s.node_with(short, labelled("zone", zone)));
    let machine = s.machine(&east, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    queued(&s, &machine, "is paused");
    // A hook that arrives while it is queued leaves the node untouched.
    s.patch(&machine, annotated(PRE_DRAIN, ""));
    s.until(&east, |node| marks(node) == marks(&east) && s.drains_of(&east).is_empty());
    s.patch(&machine, annotated(PRE_DRAIN, Value::Null));
    s.patch(&policy, spec(json!({"paused": false})));
    s.reports(&machine, "Drained");

    s.patch(&west, annotated("machineconfiguration.openshift.io/desiredDrain", "drain-1"));
    let waiter = s.drain_of(&west);
    queued(&s, &waiter, "takes one zone at a time, and waits for the nodes in east");
    s.decant(&["drain", also_east.name()]).ok();
    s.delete(&also_east);
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    queued(&s, &waiter, "is at its minAvailable of 1");
    s.node("d");
    s.reports(&waiter, "Drained");
}

#[test]
fn a_window_that_opens_wakes_its_queue() {
    // A lab of its own has no other event to do the waking.
    let s = Scene::own();
    let node = s.node("a");
    let opens = (chrono::Utc::now() + chrono::TimeDelta::seconds(72)).with_second(0).unwrap();
    let local = opens + chrono::TimeDelta::minutes(330);
    policy(
        &s,
        json!({"windows": [{"start": local.format("%H:%M").to_string(), "duration": "1h", "timeZone": "Asia/Kolkata"}]}),
    );
    let drain = s.drain(&node, none());
    let stamp = opens.to_rfc3339_opts(chrono::SecondsFormat::Secs, true);
    queued(&s, &drain, &format!("the next opens at {stamp}"));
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
    let policy = policy(&s, json!({"rules": rules, "evictionDelay": "1h"}));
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
    let policy = policy(&s, window("Europe/Atlantis", "00:00"));
    assert!(!policy.is("Valid"));
    assert_contains(policy.message("Valid"), "spec.windows[0].timeZone \"Europe/Atlantis\"");
    let node = s.node("a");
    let drain = s.drain(&node, none());
    queued(&s, &drain, "is not valid");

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
    queued(&s, &drain, "cannot read DrainPolicy");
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
    queued(&s, &drain, "is paused");
    s.lab.kubectl(&["delete", "crd", "drainpolicies.decant.dev"]).unwrap();
    queued(&s, &drain, "the policies are not known");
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
    let policy = policy(&s, json!({"rules": [rule("db", "Evict")]}));
    let node = s.node("a");
    let ((db, budget), cache) = (s.guarded_pod("db", &node), s.pod("cache", &node, none()));
    let drain = s.reports(&s.drain(&node, none()), "Blocked");
    s.patch(&policy, spec(json!({"paused": true})));
    queued(&s, &s.drain(&s.node("b"), none()), "is paused");
    s.delete(&budget);
    s.reports(&drain, "Drained");
    assert!(s.find(&db).is_none() && s.is_untouched(&cache));
}
