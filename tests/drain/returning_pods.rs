//! Pods that a cordon does not keep off, before and after `Drained`.

use crate::support::*;

fn tolerant() -> Value {
    template(spec(json!({"tolerations": [{"operator": "Exists"}]})))
}

/// A Job on `node`, once its pod runs.
fn job(s: &Scene, name: &str, fields: Value) -> Value {
    let pod =
        objects::pod(&s.id, name, "").with(spec(json!({"restartPolicy": "Never", "nodeSelector": {"scene": s.id}})));
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": pod["spec"]}).with(spec(fields));
    s.create(objects::object("batch/v1", "Job", &s.id, name).with(template(pod)));
    s.ready_pods(name, 1).remove(0)
}

fn has_ever_finished(s: &Scene, drain: &Value) -> bool {
    s.versions(drain).iter().any(|(_, drain)| drain.is("Drained"))
}

#[test]
fn a_node_is_not_drained_while_a_replacement_may_yet_come_back() {
    let s = Scene::own();
    for (short, kind, by_name) in [("a", "StatefulSet", false), ("b", "Deployment", false), ("c", "StatefulSet", true)]
    {
        let node = s.node_with(short, labelled("only", short));
        let pinned = if by_name { template(spec(json!({"nodeName": node.name()}))) } else { tolerant() };
        let workload =
            s.workload(kind, short, 1, pinned.with(template(spec(json!({"nodeSelector": {"only": short}})))));
        let first = s.pods(short).remove(0);

        // The node looks empty for as long as the pod's controller is slow.
        s.lab.signal_controller_manager(Signal::STOP);
        let drain = s.drain(&node, none());
        s.gone(&first);
        s.give_it_time();
        assert_eq!(s.blocker(&drain, "AwaitingReplacement")["pod"]["uid"], first.uid());
        s.lab.signal_controller_manager(Signal::CONT);
        s.blocker(&drain, "KeepsReturning");
        s.decant(&["drain", node.name(), "--wait-timeout=7s"]).fails(1, "is not drained after 7s");
        assert!(!has_ever_finished(&s, &drain), "{kind} {by_name}");
        s.delete(&workload);
    }
}

#[test]
fn a_replacement_that_goes_elsewhere_or_never_comes_ends_the_wait_even_across_a_restart() {
    let s = Scene::own();
    let node = s.node_with("a", labelled("home", "db"));
    s.workload("StatefulSet", "db", 1, tolerant().with(template(spec(json!({"nodeSelector": {"home": "db"}})))));
    s.node_with("b", labelled("home", "db"));
    s.patch(&node, labelled("home", Value::Null));
    let drained = s.first(&s.reports(&s.drain(&node, none()), "Drained"), |drain| drain.is("Drained"));
    assert!(s.first(&s.ready_pods("db", 1)[0], |pod| pod["spec"]["nodeName"].is_string()) < drained);

    let other = s.node("c");
    let owner =
        json!([{"apiVersion": "example.com/v1", "kind": "Absent", "name": "a", "uid": "a", "controller": true}]);
    let pod = s.pod("orphan", &other, json!({"metadata": {"ownerReferences": owner}}));
    let drain = s.drain(&other, none());
    s.gone(&pod);
    s.kill_controller();
    let restarted = chrono::Utc::now();
    s.start_controller(&[]);
    let completed: chrono::DateTime<chrono::Utc> =
        s.reports(&drain, "Drained").text("/status/completedAt").parse().unwrap();
    assert!((completed - restarted).num_seconds() >= 28, "the new leader did not wait its 30 s");
}

#[test]
fn a_workload_that_lands_on_a_drained_machine_holds_it_and_goes_within_its_budget() {
    let s = Scene::shared();
    let node = s.node_with("a", labelled(&s.id, "home"));
    let machine = s.machine(&node, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    let budget = s.budget("db", json!({"minAvailable": 1}), 0);
    // Unstarted pods pass any budget, so it must be running before decant may evict it.
    let home = template(spec(json!({"nodeSelector": {&s.id: "home"}})).with(labelled("decant.dev/drain", "skip")));
    s.workload(
        "StatefulSet",
        "db",
        1,
        tolerant().with(home).with(spec(json!({"updateStrategy": {"type": "OnDelete"}}))),
    );
    s.until(&budget, |budget| budget["status"]["currentHealthy"] == 1);
    let pod = s.patch(&s.pods("db")[0], labelled("decant.dev/drain", Value::Null));

    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.until(&machine, |machine| {
        machine.reason("Terminable") == "LatePods" && machine.message("Terminable").contains("/db-0")
    });
    s.blocker(&s.drain_of(&node), "BudgetUnsatisfiable");
    s.until(&node, |node| node.reason("Drained") == "LatePods" && !node.is("Drained"));
    assert!(s.is_untouched(&pod));

    s.node_with("b", labelled(&s.id, "home"));
    s.patch(&node, labelled(&s.id, Value::Null));
    s.delete(&budget);
    assert!(s.went(&pod) < s.went(&node) && s.evictions(&pod, 1).last().unwrap().succeeded());
}

#[test]
fn no_hook_and_no_command_gets_the_all_clear_while_a_workload_is_back() {
    let s = Scene::shared();
    let node = s.node("a");
    let machine = s.machine(&node, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    let commands = [&["drain", node.name()][..], &["drain", node.name(), "--via=openshift", "--id=1"]];
    commands.iter().for_each(|command| drop(s.decant(command).ok()));

    let here = template(spec(json!({"nodeName": node.name()})).with(finalizers(&["example.com/hold"])));
    s.create(objects::workload("StatefulSet", &s.id, "db", Some(1)).with(here));
    s.until(&machine, |machine| machine.reason("Terminable") == "LatePods");
    s.until(&node, |node| node.reason("Drained") == "LatePods");
    for (command, cause) in commands.into_iter().zip(["is not drained after 2s", "has pods that came after its drain"])
    {
        s.decant(&[command, &["--wait-timeout=2s"]].concat()).fails(1, cause);
    }
    // The way out, for whoever would end the host all the same.
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null).with(annotated(EXCLUDE, "")));
    s.gone(&node);
}

#[test]
fn a_debug_shell_and_a_job_that_are_sent_to_a_drained_node_stay_and_a_removal_waits_for_the_job() {
    let s = Scene::shared();
    let node = s.node("a");
    s.decant(&["drain", node.name()]).ok();
    let flash = job(&s, "flash", json!({"nodeName": node.name()}));
    s.decant(&["drain", node.name()]).ok();

    // The removal's own drain begins after the first Job, and finishes before the second.
    let machine = s.machine(&node, annotated(PRE_TERMINATE, ""));
    s.delete(&machine);
    s.until(&machine, |machine| machine.message("Drained").contains("the pod's Job was sent to the drained node"));
    s.patch_status(&flash, json!({"phase": "Succeeded"}));
    s.reports(&machine, "Drained");
    let shell = s.pod("shell", &node, spec(json!({"tolerations": [{"operator": "Exists"}]})));
    let wipe = job(&s, "wipe", json!({"tolerations": [{"operator": "Exists"}]}));
    s.give_it_time();
    assert_eq!(s.now(&machine).reason("Terminable"), "HookPresent", "the Job may be the hook's own");

    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    s.until(&machine, |machine| {
        machine.reason("Terminable") == "LatePods" && machine.message("Terminable").contains(wipe.name())
    });
    s.patch_status(&wipe, json!({"phase": "Succeeded"}));
    s.gone(&node);
    assert!(s.is_untouched(&shell) && !s.requests().iter().any(Request::is_eviction));
}

#[test]
fn pods_that_came_while_a_cordon_was_lifted_and_put_back_unseen_are_evicted() {
    let s = Scene::own();
    let node = s.node("a");
    s.decant(&["drain", node.name()]).ok();
    s.kill_controller();
    s.lab.kubectl(&["uncordon", node.name()]).unwrap();
    s.workload("Deployment", "web", 1, none());
    let bare = s.create(objects::pod(&s.id, "bare", ""));
    let pods = [s.pods("web").remove(0), s.until(&bare, |pod| pod.is("Ready")), job(&s, "batch", none())];
    s.lab.kubectl(&["cordon", node.name()]).unwrap();
    s.refuses_the_all_clear(&node, "which came after the drain");

    s.start_controller(&[]);
    s.decant(&["drain", node.name()]).ok();
    assert!(pods.iter().all(|pod| !s.is_untouched(pod)));
}
