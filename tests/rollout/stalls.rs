//! A rollout neither halts nor stalls while nothing is wrong.

use decant_lab::host;

use crate::support::*;

const GATED: &str = "has its gate training closed";

fn hold_by_a_gate(s: &Scene) -> Value {
    s.policy(json!({"gates": [{"name": "training", "pods": {"selector": {"matchLabels": {"job": s.id}}}}]}))
}

#[test]
fn work_that_is_lost_with_its_container_runtime_is_judged_by_its_proof() {
    let lost = json!({"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}});
    let in_last_state =
        json!([{"name": "work", "state": {"waiting": {"reason": "ContainerCreating"}}, "lastState": lost}]);
    for (is_in_last_state, has_proof) in [(false, true), (true, true), (false, false)] {
        let s = Scene::shared();
        let node = s.node("a");
        let expect = has_proof.then_some("node.status.nodeInfo.kubeletVersion == 'v2'");
        let rollout = s.rollout(json!({"work": step("hang"), "expect": expect}));
        let pod = s.running_step(&rollout, "work");
        let status = if is_in_last_state {
            json!({"containerStatuses": in_last_state})
        } else {
            host::exited(&pod, 255, "Unknown", "")["status"].take()
        };
        s.patch_status(&pod, status);
        if has_proof {
            s.listed(&rollout, "active", &node, "Returning", "expect does not hold");
            s.patch_status(&node, json!({"nodeInfo": {"kubeletVersion": "v2"}}));
            assert_eq!(s.settles(&rollout, "Complete"), [1, 0, 0]);
        } else {
            s.listed(&rollout, "failures", &node, "Working", "exited with code 255 (Unknown)");
        }
    }
}

#[test]
fn a_node_that_a_gate_holds_gives_its_turn_to_the_others_and_has_it_back_later() {
    let s = Scene::shared();
    let [held, second, third] = ["a", "b", "c"].map(|short| s.node(short));
    let pod = s.pod("training", &held, labelled("job", &*s.id));
    hold_by_a_gate(&s);
    let rollout = s.rollout(json!({"prepare": step("exit 0")}));
    s.asked(&second);
    s.until(&rollout, |rollout| rollout.text("/status/waiting/0/message").contains(GATED));
    // Its gate opens while another node has the only turn.
    s.patch_status(&pod, json!({"phase": "Succeeded"}));
    s.give_it_time();
    assert!(s.was_never_cordoned(&held));
    for node in [&second, &third, &held] {
        s.take_up(&rollout, node);
        s.patch(node, annotated(WORK, Value::Null));
    }
    assert_eq!((s.settles(&rollout, "Complete"), s.ran(&rollout, "prepare").len()), ([3, 0, 0], 3));
}

#[test]
fn a_pool_whose_policy_is_paused_holds_up_no_other_pool_and_shows_no_estimate() {
    let s = Scene::shared();
    let paused = ["a", "b"].map(|short| s.node_with(short, labelled("pool", &*s.id)));
    s.node("c");
    let policy = s.policy(json!({"paused": true, "nodeSelector": {"matchLabels": {"pool": s.id}}}));
    let rollout = s.rollout(json!({"work": step("exit 0")}));
    let blocked = s.until(&rollout, |rollout| {
        rollout["status"]["nodes"]["done"] == 1 && rollout.text("/status/active/0/message").contains("is paused")
    });
    assert!(blocked["status"]["secondsPerNode"].is_number() && paused.iter().all(|node| s.was_never_cordoned(node)));
    assert!(!s.decant(&["rollout", "status", &s.id]).ok().contains(" left"));
    s.patch(&policy, spec(json!({"paused": false})));
    assert_eq!(s.settles(&rollout, "Complete"), [3, 0, 0]);
}

#[test]
fn work_may_remove_the_label_that_selected_its_node_and_the_daemon_set_that_went_by_it() {
    let s = Scene::shared();
    let nodes = ["a", "b", "c", "d"].map(|short| s.node_with(short, labelled("needs-reboot", &*s.id)));
    s.workload("DaemonSet", "notifier", 4, template(spec(json!({"nodeSelector": {"needs-reboot": s.id}}))));
    let rollout = s.create(objects::rollout(&s.id, json!({"needs-reboot": s.id}), json!({"maxParallel": 3})));
    let work_on = |node: &Value, report: Value| {
        s.take_up(&rollout, node);
        s.patch(node, labelled("needs-reboot", Value::Null));
        s.wait("its DaemonSet's pod to go", || {
            s.pods("notifier").iter().all(|pod| pod["spec"]["nodeName"] != node.name()).then_some(())
        });
        s.patch(node, report);
    };
    work_on(&nodes[0], annotated(WORK, Value::Null));
    nodes[1..].iter().for_each(|node| drop(s.asked(node)));
    nodes[1..3].iter().for_each(|node| work_on(node, annotated(WORK, Value::Null)));
    work_on(&nodes[3], annotated("decant.dev/work-failed", "the last task failed"));
    assert_eq!(s.settles(&rollout, "Halted"), [3, 0, 1]);
    s.decant(&["rollout", "retry", &s.id]).ok();
    s.listed(&rollout, "active", &nodes[3], "Working", "waiting for someone");
    work_on(&nodes[3], annotated(WORK, Value::Null));
    assert_eq!(s.settles(&rollout, "Complete"), [4, 0, 0]);
}

#[test]
fn no_replacement_is_waited_for_that_only_the_drained_node_could_run() {
    for action in ["Stagger", "Surge"] {
        let s = Scene::shared();
        s.node("only");
        s.workload("Deployment", "web", 3, none());
        s.workload("StatefulSet", "db", 2, none());
        let rollout = s.rollout(json!({"work": step("reboot"), "reboot": true, "drain": {"defaultAction": action}}));
        assert_eq!(s.settles(&rollout, "Complete"), [1, 0, 0], "{action}");
        s.ready_pods("web", 3);
    }
}

#[test]
fn a_child_that_keeps_the_commands_output_open_is_not_waited_for() {
    let s = Scene::shared();
    s.node("a");
    let hold = s.lab.sandbox.write(&s.name("hold"), "").unwrap();
    let script = format!("(while [ -e {} ]; do sleep 0.1; done) & echo patched", hold.display());
    let worker = s.worker(&["--no-reboot"], &script);
    let status = worker.wait();
    std::fs::remove_file(hold).unwrap();
    assert!(status.unwrap().success() && worker.log().contains("a| patched"), "{}", worker.log());
}

#[test]
fn identical_commands_at_once_share_one_rollout_and_run_each_nodes_work_once() {
    let s = Scene::shared();
    let (_, runs) = (["a", "b"].map(|short| s.node(short)), s.lab.sandbox.write(&s.name("runs"), "").unwrap());
    // No create is answered before every command has found that there is no rollout.
    let (arrived, script) = (std::sync::Barrier::new(3), format!("echo $0 >>{}", runs.display()));
    let arrived = std::sync::Arc::new(arrived);
    let workers = [(); 3].map(|()| {
        let (proxy, arrived) = (s.lab.proxy_as(&s.lab.user_token("operator")).unwrap(), arrived.clone());
        proxy.set_rule(move |call| {
            if call.method == "POST" && call.uri.contains("/noderollouts") {
                tokio::task::block_in_place(|| arrived.wait());
            }
            Fault::None
        });
        let kubeconfig = s.lab.kubeconfig_for(&proxy.url, "").unwrap();
        (s.worker(&["--no-reboot", "--kubeconfig", kubeconfig.to_str().unwrap()], &script), proxy)
    });
    for (worker, _) in &workers {
        assert!(worker.wait().unwrap().success(), "{}", worker.log());
    }
    assert_eq!(std::fs::read_to_string(runs).unwrap().lines().count(), 2);
}

#[test]
fn a_step_that_a_full_node_rejects_is_tried_again_and_the_others_go_on_meanwhile() {
    let s = Scene::shared();
    let full = s.node_with("a", instead_of("prepare", "rejected").with(instead_of("trial", "rejected")));
    let other = s.node_with("b", instead_of("work", "rejected").with(instead_of("verify", "rejected")));
    let critical = step("exit 0").with(json!({"priorityClassName": "system-node-critical"}));
    let rollout = s.rollout(json!({"prepare": critical, "work": step("exit 0"), "verify": step("exit 0")}));
    for (stage, step) in [("Working", "work"), ("Verifying", "verify")] {
        s.listed(&rollout, "active", &other, stage, &format!("{step} was rejected by the kubelet (OutOfpods)"));
        s.patch(&other, instead_of(step, Value::Null));
    }
    s.listed(&rollout, "active", &full, "Preparing", "prepare was rejected");
    assert!(s.was_never_cordoned(&full));
    s.patch(&full, instead_of("prepare", Value::Null));
    s.listed(&rollout, "active", &full, "Draining", "work was rejected");
    s.patch(&full, instead_of("trial", Value::Null));
    assert_eq!(s.settles(&rollout, "Complete"), [2, 0, 0]);
    let has_the_class =
        |pod: &Value| pod.name().starts_with(&s.id) && pod["spec"]["priorityClassName"] == "system-node-critical";
    assert!(s.history.changes().unwrap().iter().any(|change| has_the_class(&change.object)));
}

#[test]
fn a_check_that_is_lost_with_its_container_runtime_is_run_again() {
    let s = Scene::shared();
    let node = s.node_with("a", instead_of("verify", "hang"));
    let rollout = s.rollout(json!({"work": step("exit 0"), "verify": step("exit 0")}));
    let pod = s.running_step(&rollout, "verify");
    s.patch_status(&pod, host::exited(&pod, 255, "Unknown", "")["status"].take());
    s.wait("it to run again", || (s.ran(&rollout, "verify").len() == 2).then_some(()));
    let again = s.running_step(&rollout, "verify");
    s.patch_status(&again, host::exited(&again, 0, "Completed", "")["status"].take());
    assert!(s.settles(&rollout, "Complete") == [1, 0, 0] && !s.now(&node).is_cordoned());
}

#[test]
fn a_retry_works_on_a_node_whose_work_took_its_label_and_was_never_reported() {
    let s = Scene::shared();
    let node = s.node_with("a", labelled("needs-reboot", &*s.id));
    let rollout = s.create(objects::rollout(&s.id, json!({"needs-reboot": s.id}), none()));
    s.take_up(&rollout, &node);
    s.patch(&node, labelled("needs-reboot", Value::Null));
    s.decant(&["rollout", "retry", &s.id, node.name()]).ok();
    s.listed(&rollout, "active", &node, "Working", "waiting for someone");
    s.take_up(&rollout, &node);
    s.patch(&node, annotated(WORK, Value::Null));
    assert_eq!(s.settles(&rollout, "Complete"), [1, 0, 0]);
}

#[test]
fn passing_over_held_nodes_does_not_prepare_the_whole_fleet_ahead_of_the_canary() {
    let s = Scene::shared();
    let nodes = ["a", "b", "c", "d"].map(|short| s.node(short));
    nodes.iter().for_each(|node| drop(s.pod(node.name(), node, labelled("job", &*s.id))));
    let policy = hold_by_a_gate(&s);
    let rollout = s.rollout(json!({"prepare": step("exit 0"), "work": step("exit 0")}));
    s.until(&rollout, |rollout| rollout["status"]["waiting"].to_string().contains("the canaries are not done"));
    s.give_it_time();
    assert_eq!(s.ran(&rollout, "prepare"), ["a", "b", "c"]);
    s.delete(&policy);
    assert_eq!((s.settles(&rollout, "Complete"), s.ran(&rollout, "prepare").len()), ([4, 0, 0], 4));
}

#[test]
fn a_trial_that_is_cut_short_does_not_prepare_its_node_again() {
    let s = Scene::shared();
    let node = s.node_with("a", instead_of("trial", "no-image"));
    let rollout = s.rollout(json!({"prepare": step("exit 0"), "work": step("exit 0")}));
    s.listed(&rollout, "active", &node, "Preparing", "work cannot start");
    s.patch(&node, instead_of("trial", Value::Null));
    let trials = format!("{PODS}?labelSelector=decant.dev/rollout={},decant.dev/step=trial", s.id);
    s.lab.api.list(&trials).unwrap().iter().for_each(|pod| s.delete(pod));
    assert_eq!((s.settles(&rollout, "Complete"), s.ran(&rollout, "prepare").len()), ([1, 0, 0], 1));
}
