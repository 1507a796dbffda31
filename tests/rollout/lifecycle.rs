//! NodeRollout: its stages, and each way that a node or a rollout can end.

use chrono::Timelike;
use decant_lab::{objects::AFTER_REBOOT, promises};

use crate::support::*;

const JOBS: &str = "/apis/batch/v1/namespaces/decant-jobs/jobs";

fn rebooting(fields: Value) -> Value {
    json!({"reboot": true, "work": step("reboot")}).with(fields)
}

fn jobs_of(s: &Scene, rollout: &Value) -> Vec<Value> {
    s.lab.api.list(&format!("{JOBS}?labelSelector=decant.dev/rollout={}", rollout.name())).unwrap()
}

#[test]
fn a_node_goes_through_every_stage_and_nothing_is_left_behind() {
    let s = Scene::shared();
    let (node, idle) = (s.node("a"), s.node_with("b", instead_of("prepare", "exit 100")));
    s.workload("DaemonSet", "agent", 2, none());
    let pod = s.pod("web", &node, none());
    let elsewhere = step("exit 0").with(json!({"host": false}));
    s.create(objects::node(&s.name("runs-steps")));
    let rollout = s.rollout(rebooting(
        json!({"prepare": step("exit 0"), "verify": elsewhere, "soak": "1h", "revision": "$(HOME)"}),
    ));
    s.listed(&rollout, "active", &node, "Soaking", "");
    s.patch(&rollout, spec(json!({"soak": "2s"})));
    assert_eq!(s.settles(&rollout, "Complete"), [1, 1, 0]);
    assert_eq!(
        [s.ran(&rollout, "prepare"), s.ran(&rollout, "work"), s.ran(&rollout, "verify")],
        [vec!["a", "b"], vec!["a"], vec!["a"]]
    );
    promises::check_reboots(&s.history, |name| name == rollout.name()).unwrap();
    assert!(s.went(&pod) < s.first(&node, |node| node.is("MaintenanceInProgress")) && s.was_never_cordoned(&idle));
    assert_contains(
        s.now(&node)["metadata"]["annotations"][format!("rollout.decant.dev/{}", s.id)].text(""),
        "\"Done\"",
    );

    let changes = s.history.changes().unwrap();
    let pod_of = |step: &str| {
        let is_it = |pod: &Value| {
            pod["metadata"]["labels"]["decant.dev/step"] == step
                && pod.name().starts_with(&s.id)
                && pod["spec"]["nodeName"].is_string()
        };
        changes.iter().find(|change| is_it(&change.object)).unwrap().object["spec"].clone()
    };
    let (on_host, off_host) = (pod_of("work"), pod_of("verify"));
    assert_eq!(
        json!([
            on_host["hostPID"],
            on_host["containers"][0]["securityContext"]["privileged"],
            on_host["containers"][0]["env"][2]["value"]
        ]),
        json!([true, true, "$$(HOME)"])
    );
    assert!(
        off_host["nodeName"] != node.name() && off_host["containers"][0]["securityContext"]["privileged"].is_null()
    );
    s.wait("its Jobs to go", || jobs_of(&s, &rollout).is_empty().then_some(()));
    s.remove(&rollout);
    assert_eq!([marks(&s.now(&node)), marks(&s.now(&idle))], [marks(&node), marks(&idle)]);
}

#[test]
fn a_host_that_never_returns_stays_cordoned_and_halts_the_rollout() {
    let s = Scene::shared();
    let [_, lost, untouched] = [s.node("a"), s.node_with("b", annotated(AFTER_REBOOT, "never")), s.node("c")];
    let rollout = s.rollout(rebooting(none()));
    let failure = s.times_out(&rollout, &lost, "Returning", "it is not Ready");
    assert_contains(failure.text("/message"), "it was not back within 1s: it is not Ready");
    assert_eq!(s.settles(&rollout, "Halted"), [1, 0, 1]);
    s.event(&rollout, "RolloutHalted", "more than maxFailures");
    // Its hold is not to be lifted by accident.
    s.remove(&s.drain_of(&lost));
    s.until(&lost, Value::is_cordoned);
    s.give_it_time();
    assert!(s.was_never_cordoned(&untouched));

    assert_contains(
        &s.decant(&["rollout", "skip", &s.id, lost.name()]).ok(),
        &format!("kubectl uncordon {}", lost.name()),
    );
    assert_eq!(s.settles(&rollout, "Complete"), [2, 1, 0]);
    assert!(s.now(&lost).is_cordoned() && s.drains_of(&lost).is_empty());
}

#[test]
fn a_host_that_returns_re_imaged_is_held_at_once_and_not_worked_on_again() {
    let s = Scene::shared();
    let (old, _) = (s.node_with("a", annotated(AFTER_REBOOT, "re-imaged")), s.node("b"));
    s.policy(json!({"maxUnavailable": 1}));
    let rollout = s.rollout(rebooting(json!({"expect": "'patched' in node.metadata.labels"})));
    s.gone(&old);
    let new = s.wait("the new Node", || s.lab.api.get(&old.path()).unwrap());
    s.until(&new, Value::is_cordoned);
    s.listed(&rollout, "active", &new, "Returning", "expect does not hold");
    s.patch(&s.lab.api.get(&format!("{NODES}/{}", s.name("b"))).unwrap().unwrap(), labelled("patched", ""));
    s.patch(&new, labelled("patched", ""));
    assert_eq!((s.settles(&rollout, "Complete"), s.ran(&rollout, "work")), ([1, 1, 0], vec!["a".to_owned()]));
    assert!(!s.now(&new).is_cordoned() && s.drains_of(&new).is_empty());
}

#[test]
fn a_failing_canary_halts_it_whatever_max_failures_says_and_gets_the_next_revision_first() {
    let s = Scene::shared();
    let canary = s.node_with("b", instead_of("work", "exit 3 no space\u{1b}[2J left"));
    let (unready, others) = (s.node("a"), [s.node("c"), s.node("d")]);
    s.set_ready(&unready, "False");
    let rollout = s.rollout(rebooting(json!({"maxFailures": 5, "maxParallel": 3})));
    let failure = s.listed(
        &rollout,
        "failures",
        &canary,
        "Working",
        "work exited with code 3: no space\\u{1b}[2J left; see kubectl -n decant-jobs logs job/",
    );
    assert_eq!((s.settles(&rollout, "Halted"), s.now(&rollout).reason("Halted")), ([0, 0, 1], "CanaryFailed"));
    assert_eq!(s.now(&rollout)["status"]["waiting"], json!([{"node": unready.name(), "message": "it is not Ready"}]));
    s.give_it_time();
    assert!(s.now(&canary).is_cordoned() && others.iter().all(|node| s.was_never_cordoned(node)));
    assert_eq!(jobs_of(&s, &rollout).iter().map(Object::name).collect::<Vec<_>>(), [failure.text("/job")]);

    s.set_ready(&unready, "True");
    s.patch(&canary, instead_of("work", Value::Null));
    s.patch(&rollout, spec(json!({"revision": "2"})));
    assert_eq!(s.settles(&rollout, "Complete"), [4, 0, 0]);
    assert_eq!(s.ran(&rollout, "work")[..2], ["b", "b"]);
    let cordoned: Vec<_> = s.versions(&canary).iter().map(|(_, node)| node.is_cordoned()).collect();
    assert_eq!(cordoned.chunk_by(bool::eq).count(), 3, "it was cordoned once, without a gap");
}

#[test]
fn a_window_that_closes_midway_lets_the_node_finish_and_queues_the_next() {
    let s = Scene::shared();
    let (first, second) = (s.node("a"), s.node("b"));
    let (now, opened) = (chrono::Utc::now(), chrono::Utc::now().with_second(0).unwrap());
    let window = |seconds: i64| json!({"windows": [{"start": opened.format("%H:%M").to_string(), "duration": format!("{seconds}s")}]});
    let policy = s.policy(window(3600));
    let rollout = s.rollout(none());
    s.until(&first, |node| node["metadata"]["annotations"][WORK] == s.id);
    let closes = (chrono::Utc::now() - opened).num_seconds().max((now - opened).num_seconds()) + 2;
    s.patch(&policy, spec(window(closes)));
    s.wait("the window to close", || ((chrono::Utc::now() - opened).num_seconds() > closes).then_some(()));
    s.patch(&first, annotated(WORK, Value::Null));
    s.listed(&rollout, "active", &second, "Draining", "has no window open");
    s.give_it_time();
    assert!(!s.now(&first).is_cordoned() && s.was_never_cordoned(&second));
    assert_eq!(
        s.controller().metric(&format!("decant_rollout_stalled_seconds{{rollout=\"{}\"}}", s.id)).unwrap(),
        Some(0.)
    );

    // A pause withdraws the queued drain.
    s.decant(&["rollout", "pause", &s.id]).ok();
    assert_eq!(s.settles(&rollout, "Paused"), [1, 0, 0]);
    s.until(&second, |node| marks(node) == marks(&second));
    s.patch(&policy, spec(window(3600)));
    s.decant(&["rollout", "resume", &s.id]).ok();
    s.until(&second, |node| node["metadata"]["annotations"][WORK] == s.id);
    s.patch(&second, annotated(WORK, Value::Null));
    assert_eq!(s.settles(&rollout, "Complete"), [2, 0, 0]);
}

#[test]
fn a_rollout_that_is_deleted_midway_releases_finishes_or_hands_over_each_node() {
    let s = Scene::shared();
    let [failed, working, draining, untouched] = ["a", "b", "c", "d"].map(|short| s.node(short));
    s.guarded_pod("db", &draining);
    let rollout = s.rollout(json!({"maxParallel": 3, "canaries": 0, "maxFailures": 1}));
    s.listed(&rollout, "active", &draining, "Draining", "BudgetUnsatisfiable");
    [&failed, &working].into_iter().for_each(|node| s.take_up(&rollout, node));
    s.patch(&rollout, spec(json!({"maxParallel": 2})));
    s.patch(&failed, annotated("decant.dev/work-failed", "the disk is bad"));
    s.listed(&rollout, "failures", &failed, "Working", "its work failed: the disk is bad");

    assert_contains(&s.decant(&["rollout", "cancel", &s.id]).ok(), "ends once the nodes at work have finished");
    s.until(&draining, |node| marks(node) == marks(&draining));
    s.event(&failed, "CordonKept", "kubectl uncordon");
    s.give_it_time();
    assert!(s.now(&working).is_cordoned());
    s.patch(&working, annotated(WORK, Value::Null));
    s.gone(&rollout);
    assert_eq!(marks(&s.now(&working)), marks(&working));
    assert_eq!(marks(&s.now(&failed)), marks(&failed.with(spec(json!({"unschedulable": true})))));
    assert!(s.was_never_cordoned(&untouched));
}

#[test]
fn work_whose_job_is_deleted_is_a_failure_and_runs_again_only_when_asked() {
    let s = Scene::shared();
    let node = s.node_with("a", instead_of("work", "hang"));
    let rollout = s.rollout(json!({"work": step("exit 0")}));
    s.wait("the work to run", || (s.ran(&rollout, "work").len() == 1).then_some(()));
    s.decant(&["rollout", "skip", &s.id, node.name()]).fails(2, "is being worked on by a Job");
    s.delete(&objects::object("batch/v1", "Job", "decant-jobs", jobs_of(&s, &rollout)[0].name()));
    s.listed(&rollout, "failures", &node, "Working", "the outcome of its work is not known");
    s.patch(&node, instead_of("work", Value::Null));
    s.give_it_time();
    assert!(s.ran(&rollout, "work").len() == 1 && s.now(&node).is_cordoned());
    s.paste(&s.decant(&["rollout", "status", &s.id]).ok(), "try every");
    assert_eq!((s.settles(&rollout, "Complete"), s.ran(&rollout, "work").len()), ([1, 0, 0], 2));
}

#[test]
fn each_other_way_to_fail_is_named() {
    let s = Scene::shared();
    let unprepared = s.node_with("a", instead_of("prepare", "exit 7"));
    let (blocked, slow) = (s.node("b"), s.node_with("c", instead_of("work", "hang")));
    let (unverified, flapping) = (s.node_with("d", instead_of("verify", "exit 1 no GPU")), s.node("e"));
    s.guarded_pod("db", &blocked);
    let rollout = s.rollout(json!({
        "prepare": step("exit 0"), "work": step("exit 0").with(json!({"timeout": "1h"})), "verify": step("exit 0"),
        "drain": {"timeout": "1h", "onTimeout": "GiveUp"}, "soak": "1h", "canaries": 0, "maxParallel": "100%", "maxFailures": 9,
    }));
    s.listed(&rollout, "active", &flapping, "Soaking", "");
    // The timeouts are shortened only now, so that they do not also apply to the healthy steps of the other nodes.
    s.listed(&rollout, "failures", &unverified, "Verifying", "");
    let pod = s.running_step(&rollout, "work");
    let job = jobs_of(&s, &rollout).into_iter().find(|job| job.name() == pod.text("/metadata/ownerReferences/0/name"));
    let job = job.unwrap();
    assert_eq!(job["spec"]["activeDeadlineSeconds"], 3600);
    s.patch(&job, spec(json!({"activeDeadlineSeconds": 1})));
    s.patch(&rollout, spec(json!({"drain": {"timeout": "10s"}})));
    s.until(&flapping, |node| !node.is_cordoned());
    s.set_ready(&flapping, "False");
    for (node, stage, words) in [
        (&unprepared, "Preparing", "prepare exited with code 7"),
        (&blocked, "Draining", "its drain gave up after 10s"),
        (&slow, "Working", "work did not finish within its timeout"),
        (&unverified, "Verifying", "verify exited with code 1: no GPU"),
        (&flapping, "Soaking", "it did not stay Ready"),
    ] {
        s.listed(&rollout, "failures", node, stage, words);
    }
    assert_eq!(s.settles(&rollout, "Complete"), [0, 0, 5]);
    [&slow, &unverified, &flapping].into_iter().for_each(|node| drop(s.until(node, Value::is_cordoned)));
    s.until(&blocked, |node| marks(node) == marks(&blocked));
    assert!(s.was_never_cordoned(&unprepared));
    s.decant(&["rollout", "start", &s.id, "-l", &format!("scene={}", s.id)]).fails(1, "has ended, but");
}

#[test]
fn what_cannot_run_cordons_nothing_and_says_why() {
    let s = Scene::own();
    let node = s.node("a");
    let rollout = s.rollout(json!({"work": step("exit 0").with(json!({"env": [{"name": "A", "valueFrom": {}}]})), "expect": "node.status =="}));
    assert_contains(
        s.until(&rollout, |rollout| rollout.reason("Valid") == "Invalid").message("Valid"),
        "spec.expect does not compile at line 1, column 15",
    );
    s.patch(&rollout, json!({"spec": {"expect": null}}));
    s.until(&rollout, |rollout| rollout.message("Complete").contains("decant manifests --rollouts --only-overlays"));
    s.allow_steps();
    s.listed(&rollout, "active", &node, "Preparing", "env[3].valueFrom: Invalid value");

    s.patch(&objects::namespace("decant-jobs"), labelled("pod-security.kubernetes.io/enforce", "baseline"));
    s.wait("Pod Security to apply", || {
        let on_the_host = objects::pod("decant-jobs", "probe", "nowhere").with(spec(json!({"hostPID": true})));
        s.lab.api.call("POST", &format!("{}?dryRun=All", objects::collection_of(&on_the_host)), &on_the_host).err()
    });
    s.patch(&rollout, json!({"spec": {"work": {"env": null}}}));
    let refused = s.listed(&rollout, "active", &node, "Preparing", "work cannot start: FailedCreate");
    assert_contains(refused.text("/message"), "violates PodSecurity");
    assert!(s.was_never_cordoned(&node));
    let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": "SubjectAccessReview", "spec": {
        "groups": ["system:serviceaccounts:decant-jobs"],
        "resourceAttributes": {"namespace": "decant-jobs", "verb": "use", "group": "security.openshift.io", "resource": "securitycontextconstraints", "name": "privileged"},
    }});
    assert_eq!(s.create(review)["status"]["allowed"], true);
    let empty = s.create(objects::rollout("empty", json!({"pool": "typo"}), none()));
    s.until(&empty, |rollout| {
        rollout.message("Complete") == "no node matches the selector \"pool=typo\"" && !rollout.is("Complete")
    });
}

#[test]
fn two_rollouts_take_turns_and_pass_over_nodes_that_are_new_held_or_being_removed() {
    let s = Scene::shared();
    let [shared, leaving, held] = ["a", "b", "c"].map(|short| s.node(short));
    let machine = s.machine(&leaving, annotated(PRE_DRAIN, ""));
    s.delete(&machine);
    s.reports(&machine, "HookPresent");
    let hold = s.reports(&s.drain(&held, none()), "Drained");
    let first = s.rollout(none());
    s.until(&shared, |node| node["metadata"]["annotations"][WORK] == s.id);
    let second = s.create(objects::rollout(&s.name("second"), json!({"scene": s.id}), json!({"work": step("exit 0")})));
    s.until(&second, |rollout| {
        rollout.text("/status/waiting/0/message") == format!("it is in use by NodeRollout {}", s.id)
    });
    s.give_it_time();
    let new = s.node("d");
    assert!(s.ran(&second, "work").is_empty());
    s.patch(&shared, annotated(WORK, Value::Null));
    s.until(&first, |rollout| {
        rollout.message("Complete").contains(&format!("it is in use by NodeDrain {}", hold.name()))
    });
    s.decant(&["rollout", "skip", &s.id, held.name()]).ok();
    s.remove(&hold);
    assert_eq!([s.settles(&first, "Complete"), s.settles(&second, "Complete")], [[1, 3, 0], [2, 2, 0]]);
    assert!(s.was_never_cordoned(&leaving) && s.was_never_cordoned(&new));
}

#[test]
fn an_active_node_finishes_its_revision_by_that_revisions_steps_and_repeat_makes_it_due_again() {
    let s = Scene::shared();
    let node = s.node("a");
    let rollout = s.rollout(none());
    s.take_up(&rollout, &node);
    s.patch(&rollout, spec(json!({"revision": "2", "work": step("exit 0"), "verify": step("exit 0"), "repeat": "3s"})));
    s.until(&rollout, |rollout| rollout.each("/status/revisions").len() == 2);
    s.patch(&node, annotated(WORK, Value::Null));
    s.wait("it to be worked on twice more", || (s.ran(&rollout, "verify").len() >= 2).then_some(()));
    let result = |revision: &str| format!(r#"{{"result":"Done","revision":"{revision}""#);
    let key = format!("rollout.decant.dev/{}", s.id);
    let done_at =
        |revision| s.first(&node, |node| node["metadata"]["annotations"][&key].text("").starts_with(&result(revision)));
    let first_step = s.history.changes().unwrap().into_iter().find(|change| {
        change.object["kind"] == "Pod" && change.object["metadata"]["labels"]["decant.dev/rollout"] == s.id
    });
    assert!(done_at("1") < first_step.unwrap().revision && done_at("1") < done_at("2"));
    s.remove(&rollout);
}

#[test]
fn an_uninstall_starts_nothing_and_keeps_the_cordons() {
    for command in ["kubectl delete crd noderollouts.decant.dev --timeout=80s", "decant forget --all"] {
        let s = Scene::own();
        let (working, untouched) = (s.node("a"), s.node("b"));
        let rollout = s.rollout(none());
        s.until(&working, |node| node.is("MaintenanceInProgress"));
        Ran::from(s.shell(command).output().unwrap()).ok();
        s.gone(&rollout);
        s.wait("its NodeDrain to go", || s.drains_of(&working).is_empty().then_some(()));
        s.give_it_time();
        assert_eq!(marks(&s.now(&working)), marks(&working.with(spec(json!({"unschedulable": true})))), "{command}");
        assert!(s.was_never_cordoned(&untouched));

        // As a `forget` that was cut off would leave it.
        s.patch(&untouched, annotated("rollout.decant.dev/gone", "{}"));
        s.decant(&["forget", "--all"]).ok();
        assert_eq!(marks(&s.now(&untouched)), marks(&untouched));
    }
}

#[test]
fn a_node_that_its_prepare_step_breaks_halts_the_rollout() {
    let s = Scene::shared();
    let (broken, untouched) = (s.node_with("a", instead_of("prepare", "hang")), s.node("b"));
    let rollout = s.rollout(json!({"prepare": step("exit 0").with(json!({"timeout": "15s"}))}));
    s.wait("the step to run", || (s.ran(&rollout, "prepare").len() == 1).then_some(()));
    s.set_ready(&broken, "Unknown");
    assert_eq!((s.settles(&rollout, "Halted"), s.ran(&rollout, "prepare")), ([0, 0, 1], vec!["a".to_owned()]));
    assert!(s.was_never_cordoned(&untouched));
}

#[test]
fn a_reboot_before_the_work_has_run_proves_nothing() {
    let s = Scene::shared();
    let node = s.node_with("a", instead_of("trial", "no-image"));
    let rollout = s.rollout(rebooting(json!({"work": step("exit 0"), "returnTimeout": "10s"})));
    s.listed(&rollout, "active", &node, "Preparing", "work cannot start");
    s.patch(&node, annotated(objects::REBOOT, "now"));
    s.until(&node, |now| now.is("Ready") && now["status"]["nodeInfo"] != node["status"]["nodeInfo"]);
    s.patch(&node, instead_of("trial", Value::Null));
    // Another image makes another trial.
    s.patch(&rollout, spec(json!({"work": {"image": "example.invalid/other"}})));
    s.listed(&rollout, "failures", &node, "Returning", "it has no new boot ID since its work began");
}

#[test]
fn a_retry_still_owes_the_reboot_and_waits_for_a_node_that_is_absent() {
    let s = Scene::shared();
    let node = s.node_with("a", instead_of("work", "exit 0"));
    let rollout = s.rollout(rebooting(json!({"returnTimeout": "3s", "expect": "'patched' in node.metadata.labels"})));
    s.listed(&rollout, "failures", &node, "Returning", "it has no new boot ID");
    s.patch(&node, labelled("patched", ""));
    s.decant(&["rollout", "retry", &s.id, node.name()]).ok();
    s.wait("the work to run again", || (s.ran(&rollout, "work").len() == 2).then_some(()));
    s.listed(&rollout, "failures", &node, "Returning", "it has no new boot ID");

    s.remove(&node);
    s.decant(&["rollout", "retry", &s.id, node.name()]).ok();
    s.until(&rollout, |rollout| rollout.message("Complete").contains("its Node has not registered again"));
}

#[test]
fn outside_work_is_still_asked_for_after_a_spell_of_not_being_ready() {
    let s = Scene::shared();
    let node = s.node("a");
    let rollout = s.rollout(json!({"reboot": true}));
    s.until(&node, |node| node["metadata"]["annotations"][WORK] == s.id);
    s.set_ready(&node, "False");
    s.listed(&rollout, "active", &node, "Returning", "it is not Ready");
    s.set_ready(&node, "True");
    s.listed(&rollout, "active", &node, "Working", "waiting for someone");
    assert_eq!(s.now(&node)["metadata"]["annotations"][WORK], s.id);
}

#[test]
fn with_the_control_plane_first_no_worker_goes_ahead_of_a_member_that_is_held() {
    let s = Scene::own();
    let [member, ..] =
        ["x", "y", "z"].map(|short| s.node_with(short, labelled("node-role.kubernetes.io/control-plane", "")));
    let worker = s.node("a");
    let hold = s.reports(&s.drain(&member, none()), "Drained");
    s.allow_steps();
    let rollout = s.rollout(json!({"controlPlane": "First", "maxParallel": 4, "canaries": 0, "work": step("exit 0")}));
    s.until(&rollout, |rollout| rollout.text("/status/waiting/0/node") == member.name());
    s.give_it_time();
    assert!(s.was_never_cordoned(&worker));
    s.remove(&hold);
    assert_eq!((s.settles(&rollout, "Complete"), s.ran(&rollout, "work").pop()), ([4, 0, 0], Some("a".to_owned())));
}

#[test]
fn the_soak_begins_when_the_release_has_finished() {
    let s = Scene::shared();
    let node = s.node("a");
    let rollout = s.rollout(json!({"soak": "1h"}));
    s.until(&node, |node| !node["metadata"]["annotations"]["decant.dev/work"].is_null());
    let drain = s.patch(&s.drain_of(&node), labelled("scene", &*s.id));
    let _webhook =
        s.lab.write_webhook(&objects::drain("any", "any"), &s.id, |_| Reply::Deny(400, "no".to_owned())).unwrap();
    s.patch(&node, annotated("decant.dev/work", Value::Null));
    s.listed(&rollout, "active", &node, "Soaking", "returning to service, once NodeDrain");
    std::thread::sleep(std::time::Duration::from_secs(4));
    let allowed_at = minutes_ago(0);
    s.lab.kubectl(&["delete", "mutatingwebhookconfiguration", &s.id]).unwrap();
    s.gone(&drain);
    let soaking = s.listed(&rollout, "active", &node, "Soaking", "must stay Ready");
    assert!(soaking.text("/releasedAt") >= allowed_at.as_str(), "{soaking}");
    s.patch(&rollout, spec(json!({"soak": "2s"})));
    assert_eq!(s.settles(&rollout, "Complete"), [1, 0, 0]);
}

#[test]
fn a_daemon_set_must_be_ready_since_the_reboot_also_after_a_retry() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("DaemonSet", "agent", 1, none());
    let rollout = s.rollout(json!({"reboot": true, "returnTimeout": "2s"}));
    let reboot_leaving_the_pod_as_it_is = |boot| {
        s.take_up(&rollout, &node);
        s.patch_status(&node, json!({"nodeInfo": {"bootID": boot}}));
        s.patch(&node, annotated(WORK, Value::Null));
        s.listed(&rollout, "failures", &node, "Returning", "no ready pod of DaemonSet");
    };
    reboot_leaving_the_pod_as_it_is("second");
    s.patch_status(&s.pods("agent")[0], json!({"conditions": [objects::ready("False")]}));
    s.decant(&["rollout", "retry", &s.id, node.name()]).ok();
    reboot_leaving_the_pod_as_it_is("third");
}
