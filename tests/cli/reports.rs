//! The closing reports of `decant drain`, `decant remove` and a rollout, and the outcomes in `decant history`.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering},
};

use decant_lab::proxy::Fault;

use crate::support::*;

/// Returns the column RESULT of the node's rows in the history.
fn results(s: &Scene, node: &Value) -> Vec<String> {
    let table = s.decant(&["history"]).ok();
    let cells = |row: &str| {
        row.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).map(str::to_owned).collect::<Vec<_>>()
    };
    table
        .lines()
        .map(cells)
        .filter(|row| row.get(1).is_some_and(|own| own == node.name()))
        .map(|row| row[3].clone())
        .collect()
}

#[track_caller]
fn has_results(s: &Scene, node: &Value, expected: &[&str]) {
    let reached = decant_lab::wait::until("", || Ok((results(s, node) == expected).then_some(())));
    assert!(reached.is_ok(), "{:?} is not {expected:?}", results(s, node));
}

#[test]
fn history_tells_a_removal_from_an_undone_one_and_from_one_without_a_drain() {
    let s = Scene::shared();
    let [removed, undone, excluded, early] = ["a", "b", "c", "d"].map(|short| s.node(short));
    let removal = s.decant(&["remove", removed.name(), "--yes"]).ok();
    assert_contains(&removal, "Nodes: 1 done, 0 skipped, 0 failed; 0 left cordoned");
    has_results(&s, &removed, &["Removed"]);
    assert_contains(
        &s.decant(&["history", removed.name()]).ok(),
        &format!("Removal of {} by operator: Removed", removed.name()),
    );

    let machine = s.machine(&undone, annotated(PRE_TERMINATE, "test"));
    s.delete(&machine);
    s.reports(&machine, "Drained");
    s.decant(&["undo", undone.name()]).ok();
    has_results(&s, &undone, &["Undone"]);

    s.remove(&s.machine(&excluded, annotated(EXCLUDE, "")));
    has_results(&s, &excluded, &["Removed (no drain)"]);

    let machine = s.machine(&early, annotated(PRE_DRAIN, "test"));
    s.delete(&machine);
    s.reports(&machine, "HookPresent");
    s.patch(&machine, annotated(KEEP_NODE, ""));
    s.gone(&machine);
    has_results(&s, &early, &["Undone (no drain)"]);
}

#[test]
fn history_tells_what_a_release_left_of_the_node() {
    let s = Scene::shared();
    let [returned, cancelled, kept] = ["a", "b", "c"].map(|short| s.node(short));
    let drains = [(); 2].map(|()| s.reports(&s.drain(&returned, none()), "Drained"));
    s.remove(&drains[0]);
    s.remove(&drains[1]);
    assert_eq!(
        results(&s, &returned).into_iter().collect::<std::collections::BTreeSet<_>>(),
        ["Returned", "StillOutOfService"].map(String::from).into()
    );
    s.guarded_pod("db", &cancelled);
    s.remove(&s.reports(&s.drain(&cancelled, none()), "Blocked"));
    has_results(&s, &cancelled, &["Cancelled (Blocked)"]);
    s.remove(&s.reports(&s.drain(&kept, json!({"onRelease": "KeepCordoned"})), "Drained"));
    has_results(&s, &kept, &["LeftCordoned"]);
}

#[test]
fn a_drains_report_has_its_cost_even_under_evict_and_a_team_finds_its_pod_and_the_length_of_its_outage() {
    let s = Scene::shared();
    let node = s.node("a");
    // The replacement of db's pod can run only on the drained node, so its outage lasts beyond the NodeDrain.
    s.workload(
        "StatefulSet",
        "db",
        1,
        template(spec(json!({"nodeSelector": {"kubernetes.io/hostname": node.name()}}))),
    );
    let web = s.workload("Deployment", "web", 1, none());
    s.node("b");
    s.patch(&node, spec(json!({"unschedulable": true})));
    s.patch(&web, spec(json!({"replicas": 2})));
    s.ready_pods("web", 2);
    s.patch(&node, spec(json!({"unschedulable": false})));
    let (_, budget) = s.guarded_pod("slow", &node);
    let command = s
        .lab
        .sandbox
        .spawn("drain", &mut s.command(&["drain", node.name(), "--default-action=Evict", "--reason=BIOS"]))
        .unwrap();
    s.wait("a wait that lasts", || {
        s.decant(&["history", node.name()]).ok().contains("blocked the drain").then_some(())
    });
    s.delete(&budget);
    assert!(command.wait().unwrap().success());

    let report = command.log();
    assert_contains(&report, &format!("Nodes: 1 done, 0 skipped, 0 failed; 1 left cordoned ({})", node.name()));
    assert_contains(&report, "Pods moved: 3 (3 evicted)");
    assert_contains(&report, &format!("Downtime: StatefulSet {}/db lost its last ready pod", s.id));
    assert_eq!(report.matches("Downtime").count(), 1, "{report}");
    assert_contains(&report, &format!("for pod {}/slow (BudgetUnsatisfiable)", s.id));

    s.decant(&["release", node.name()]).ok();
    let outage = s.wait("the outage's end", || {
        Some(s.record_of(&node)["outages"][0].clone()).filter(|outage| outage["until"].is_string())
    });
    let time = |field: &str| outage.text(field).parse::<chrono::DateTime<chrono::Utc>>().unwrap();
    assert!(time("/until") - time("/since") >= chrono::TimeDelta::seconds(9), "{outage}");
    let moved = s.decant(&["history", "-n", &s.id, "--workload=sts/db"]).ok();
    let words: Vec<_> = moved.lines().nth(1).unwrap().split_whitespace().skip(1).collect();
    assert_eq!(words, [&format!("{}/db-0", s.id), "Evicted", node.name(), "operator", "BIOS"]);
    assert!(moved.contains("db had no ready pod for ") && !moved.contains("web"), "{moved}");
    assert_eq!(s.decant(&["history", "-n", &s.id]).ok().matches("Evicted").count(), 3);
    assert_contains(
        &s.decant(&["history", "-n", "nobody"]).ok(),
        "No drain on record has moved a pod in namespace nobody.",
    );
    assert_contains(&s.decant(&["history", "-n", "decant-system"]).ok(), node.name());
}

#[test]
fn a_removals_report_names_the_hook_that_held_it_up_and_the_workload_that_went_down() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("StatefulSet", "db", 1, none());
    s.node("b");
    let machine = s.machine(&node, annotated(PRE_TERMINATE, "backup"));
    let command = s.lab.sandbox.spawn("remove", &mut s.command(&["remove", node.name(), "--yes"])).unwrap();
    s.wait("the hook", || command.log().contains("PreTerminateHooks").then_some(()));
    std::thread::sleep(std::time::Duration::from_secs(11));
    s.until(&s.drain_of(&node), |drain| drain["status"]["recordedOutages"][0]["until"].is_string());
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    assert!(command.wait().unwrap().success());
    for part in ["Pods moved: 1 (1 evicted)", "/db had no ready pod for ", "for its Machine (HookPresent)"] {
        assert_contains(&command.log(), part);
    }
}

#[test]
fn a_rollouts_report_is_the_same_later_and_outlasts_the_rollout() {
    let s = Scene::shared();
    let [done, failed, skipped] = ["a", "b", "c"].map(|short| s.node(short));
    s.pod("web", &done, none());
    let script = format!("test $0 = {}", done.name());
    let worker = s.worker(&["--no-reboot", "--max-failures=2"], &script);
    assert_eq!(worker.wait().unwrap().code(), Some(1));
    let report = || s.decant(&["history", "--rollout", &s.id]).ok();
    let both = format!("({}, {})", failed.name(), skipped.name());
    for text in [worker.log(), report()] {
        assert_contains(&text, &format!("Report of NodeRollout {}, revision 1, Complete, from ", s.id));
        assert_contains(
            &text,
            &format!("Nodes: 1 done, 0 skipped, 2 failed {both}; 2 left cordoned {both}\n  Pods moved: 1 (1 evicted)"),
        );
    }
    has_results(&s, &done, &["Done"]);
    has_results(&s, &failed, &["Failed, not released"]);

    // Only a node that is newer than the rollout by more than the error of decant's clock is skipped.
    std::thread::sleep((decant_runtime::clock::LARGEST_ERROR + chrono::TimeDelta::seconds(2)).to_std().unwrap());
    let later = s.node("later");
    s.wait("the new node to be counted", || report().contains("1 done, 1 skipped, 2 failed").then_some(()));
    s.remove(&later);
    s.decant(&["rollout", "skip", &s.id, skipped.name()]).ok();
    s.remove(&s.own_rollout());
    has_results(&s, &failed, &["Failed, left cordoned"]);
    has_results(&s, &skipped, &["Skipped, left cordoned"]);
    assert_contains(&s.decant(&["history", skipped.name()]).ok(), "Failed: in the stage Working: ");
    assert_contains(
        &report(),
        &format!("Nodes: 1 done, 1 skipped, 1 failed ({}); 2 left cordoned {both}", failed.name()),
    );

    // A later rollout of the same name has a report of its own.
    s.settles(
        &s.rollout(
            json!({"nodeSelector": {"matchLabels": {"kubernetes.io/hostname": done.name()}}, "work": step("exit 0")}),
        ),
        "Complete",
    );
    s.remove(&done);
    s.until(&s.own_rollout(), |rollout| rollout["status"]["nodes"]["done"] == 0);
    assert_contains(&report(), "Nodes: 1 done, 0 skipped, 0 failed; 0 left cordoned\n  Pods moved: 0");
    s.decant(&["history", "--rollout", &s.id, "--revision=9"]).fails(2, "has drains of 1");
    s.decant(&["history", "--rollout=unknown"]).fails(2, "no drain of NodeRollout unknown is on record");
}

#[test]
fn history_has_the_result_of_each_repair() {
    let s = Scene::shared();
    let [mended, broken] = [s.node("a"), s.node_with("b", instead_of("work", "exit 1"))];
    let policy = s.repair_policy(json!({"maxUnhealthy": 2, "steps": [{"work": step("exit 0")}], "healthyFor": "1h"}));
    let of_the_repair = |node: &Value| {
        let history = s.decant(&["history", node.name()]).ok();
        history.lines().find_map(|line| {
            line.split_once(&format!("by RepairPolicy {}: ", s.id)).map(|(_, result)| result.to_owned())
        })
    };
    s.report_fault(&mended, "True");
    s.repair_is(&policy, &mended, "Recovering", "");
    s.report_fault(&mended, "False");
    s.repair_is(&policy, &mended, "Recovering", "returns to service at");
    s.patch(&policy, spec(json!({"healthyFor": "1s"})));
    s.wait("Repaired", || of_the_repair(&mended).filter(|result| result == "Repaired"));
    s.report_fault(&broken, "True");
    s.wait("Failed", || of_the_repair(&broken).filter(|result| result == "Failed, not released"));
    s.decant(&["repair", "release", broken.name()]).ok();
    s.wait("Released", || of_the_repair(&broken).filter(|result| result == "Released"));
}

#[test]
fn downtime_is_reported_when_surged_pods_are_forced_together_and_when_nothing_replaces_an_operators_pod() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("Deployment", "web", 2, none());
    s.budget("web", json!({"minAvailable": 2}), 2);
    s.pod("db", &node, owned_by("example.com/v1", "Database"));
    s.node_with("b", annotated("lab/crashes-pods", ""));
    let drain = s.drain(&node, none());
    s.blocker(&drain, "Surging");
    let report = s.decant(&["drain", node.name(), "--timeout=1s", "--on-timeout=DeletePods"]).ok();
    assert_contains(&report, &format!("Downtime: Deployment {}/web lost its last ready pod", s.id));
    let history = s.decant(&["history", "--workload", &format!("{}/owner", s.id)]).ok();
    assert_contains(&history, &format!("Database {}/owner lost its last ready pod", s.id));
}

#[test]
fn a_report_does_not_say_that_a_workload_stayed_up_when_its_pods_could_not_be_read() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    let _controller = s.lab.spawn_controller(std::path::Path::new(DECANT), &proxy.url, &[]).unwrap();
    let node = s.node("a");
    s.pod("db", &node, owned_by("example.com/v1", "Database"));
    let pods_of_the_namespace = format!("/namespaces/{}/pods?", s.id);
    proxy
        .set_rule(move |call| if call.uri.contains(&pods_of_the_namespace) { Fault::Status(500) } else { Fault::None });
    let report = s.decant(&["drain", node.name(), "--default-action=Evict"]).ok();
    assert_contains(&report, &format!("the drain may have left no ready pod of Database {}/owner", s.id));
    assert_contains(&report, &format!("Downtime: Database {}/owner may have lost its last ready pod", s.id));
}

#[test]
fn machines_that_end_together_share_their_search_for_earlier_records() {
    let s = Scene::without_controller();
    let (proxy, searches) = (s.lab.proxy().unwrap(), Arc::new(AtomicUsize::new(0)));
    let _controller = s.lab.spawn_controller(std::path::Path::new(DECANT), &proxy.url, &[]).unwrap();
    let counted = searches.clone();
    proxy.set_rule(move |call| {
        if !(call.uri.contains("/drainrecords?") && call.uri.contains("labelSelector")) {
            return Fault::None;
        }
        counted.fetch_add(1, Ordering::SeqCst);
        Fault::Stall
    });
    let machines: Vec<_> =
        (0..20).map(|n| s.create(decant_lab::objects::machine(&s.name(&format!("gone{n}"))))).collect();
    machines.iter().for_each(|machine| _ = s.until(machine, |machine| machine.reason("NodeLinked") == "NodeNotFound"));
    machines.iter().for_each(|machine| s.delete(machine));
    machines.iter().for_each(|machine| s.gone(machine));
    assert!((1..5).contains(&searches.load(Ordering::SeqCst)), "{searches:?}");
}
