//! `decant rollout`.

use std::fs;

use crate::support::*;

fn start<'a>(s: &'a Scene, selector: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["rollout", "start", &s.id, "-l", selector], more].concat()
}

#[test]
fn a_command_runs_here_for_each_drained_node_and_never_through_a_shell() {
    let s = Scene::shared();
    let (selector, nodes) = (format!("scene={}", s.id), [s.node("a"), s.node("b")]);
    let kubectl = s.lab.bin.join("kubectl");
    // It ends as ssh does when the reboot cuts it off.
    let script = r#"echo "$1"; printf 'a\033[2Jb\n'; "$2" annotate node "$0" lab/reboot=now; exit 255"#;
    let ran = s.decant(&start(
        &s,
        &selector,
        &["--reboot", "--", "sh", "-c", script, "{}", "$(id); *", kubectl.to_str().unwrap()],
    ));
    assert_contains(&ran.stderr, &format!("{0}| $(id); *\n{0}| a\\u{{1b}}[2Jb", nodes[1].name()));
    let output = ran.ok();
    assert_contains(&output, "1 done, 0 skipped and 0 failed; about");
    assert_contains(&output, &format!("NodeRollout {} is Complete: of 2 nodes, 2 done", s.id));
    assert_contains(&s.decant(&["status", &s.id]).ok(), "is Complete");
    assert!(nodes.iter().all(|node| !s.now(node).is_cordoned() && s.now(node)["status"]["nodeInfo"]["bootID"] != ""));
    let again = ["--", "sh", "-c", script, "{}", "$(id); *", kubectl.to_str().unwrap()];
    assert!(!s.decant(&start(&s, &selector, &again)).ok().contains("running"));

    let failed = s.decant(&start(&s, &selector, &["--revision=2", "--", "sh", "-c", "echo no route; exit 4"]));
    assert_eq!(failed.code, Some(1));
    assert_contains(
        &failed.stdout,
        "failed in Working: its work failed: the command ended with exit status: 4: no route",
    );
    assert_contains(&failed.stderr, "is halted: the canary");
}

#[test]
fn run_again_it_carries_on_and_repeats_no_work_unasked() {
    let s = Scene::shared();
    let (selector, nodes) = (format!("scene={}", s.id), [s.node("a"), s.node("b")]);
    let (log, hold) =
        (s.lab.sandbox.write(&s.name("log"), "").unwrap(), s.lab.sandbox.write(&s.name("hold"), "").unwrap());
    let script = format!("echo $0 >>{}; while [ -e {} ]; do sleep 0.1; done", log.display(), hold.display());
    let run = || {
        s.lab
            .sandbox
            .spawn("rollout", &mut s.command(&start(&s, &selector, &["--no-reboot", "--", "sh", "-c", &script, "{}"])))
            .unwrap()
    };
    let worked = || fs::read_to_string(&log).unwrap().replace(&s.name(""), "");
    let first = run();
    s.wait("the work to start", || (worked() == "a\n").then_some(()));
    drop(first);
    fs::remove_file(&hold).unwrap();

    let second = run();
    s.wait("it to say why it waits", || second.log().contains("may have been started already").then_some(()));
    s.give_it_time();
    assert!(worked() == "a\n" && s.now(&nodes[0]).is_cordoned());
    s.decant(&["rollout", "retry", &s.id, nodes[1].name()]).fails(2, "has not failed");
    s.decant(&["rollout", "retry", &s.id, nodes[0].name()]).ok();
    assert!(second.wait().unwrap().success(), "{}", second.log());
    assert_eq!(worked(), "a\na\nb\n");
}

#[test]
fn a_dry_run_prints_the_order_or_an_object_that_applies_and_bad_input_changes_nothing() {
    let s = Scene::shared();
    let selector = format!("scene={}", s.id);
    for (short, zone) in [("a", "south"), ("b", "north"), ("c", "south")] {
        s.node_with(short, labelled("topology.kubernetes.io/zone", zone));
    }
    let order = s.decant(&start(&s, &selector, &["--dry-run"])).ok().replace(&s.name(""), "");
    let words: Vec<_> = order.split_whitespace().collect();
    assert_eq!(words[4..14].join(" "), "1 b north canary 2 a south 3 c south");
    for (selector, flags, code, cause) in [
        ("pool=typo", &["--reboot"][..], 1, "no node matches the selector \"pool=typo\""),
        (&selector, &["--expect", "node.x =="], 2, "does not compile at line 1"),
        (&selector, &["--reboot", "--", "no-such-program"], 2, "there is no program"),
        (&selector, &["--no-wait", "--", "true"], 2, "has to stay"),
        (&selector, &["--reboot", "--revision", ""], 2, "spec.revision"),
    ] {
        s.decant(&start(&s, selector, flags)).fails(code, cause);
    }
    s.decant(&["rollout", "pause", &s.id]).fails(2, "there is no NodeRollout");

    let flags = [
        "--dry-run",
        "-o=yaml",
        "--max-parallel=50%",
        "--soak=0s",
        "--no-reboot",
        "--image=i",
        "--host",
        "--",
        "simulate",
        "exit 0",
    ];
    let manifest = s.lab.sandbox.write(&s.name("rollout.yaml"), s.decant(&start(&s, &selector, &flags)).ok()).unwrap();
    s.lab.kubectl(&["apply", "--validate=strict", "-f", manifest.to_str().unwrap()]).unwrap();
    assert_eq!(s.settles(&s.own_rollout(), "Complete"), [3, 0, 0]);
    s.decant(&start(&s, "pool=other", &[])).fails(2, "exists, and selects");
    s.decant(&start(&s, &selector, &["--", "true"])).fails(2, "does its work as a Job");
}

#[test]
fn the_role_for_rollouts_allows_its_commands() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("DaemonSet", "agent", 1, none());
    s.create(objects::object("v1", "ServiceAccount", &s.id, "person"));
    for role in ["decant-viewer", "decant-rollout-operator"] {
        let (binding, account) = (s.name(role), format!("--serviceaccount={}:person", s.id));
        s.lab.kubectl(&["create", "clusterrolebinding", &binding, "--clusterrole", role, &account]).unwrap();
    }
    let kubeconfig = s.lab.kubeconfig_for(&s.lab.server, &s.lab.account_token(&s.id, "person").unwrap()).unwrap();
    let selector = format!("scene={}", s.id);
    for args in [
        start(&s, &selector, &["--no-reboot", "--", "true"]),
        vec!["rollout", "pause", &s.id],
        vec!["rollout", "cancel", &s.id],
    ] {
        Ran::from(s.command(&args).env("KUBECONFIG", &kubeconfig).output().unwrap()).ok();
    }
    assert!(s.versions(&node).iter().any(|(_, node)| node.is_cordoned()));
    assert_eq!(marks(&s.now(&node)), marks(&node));
}

#[test]
fn work_that_was_asked_for_is_not_taken_up_while_the_rollout_is_paused_or_halted() {
    let s = Scene::shared();
    let (selector, nodes) = (format!("scene={}", s.id), [s.node("a"), s.node("b")]);
    let rollout = s.rollout(json!({"canaries": 0, "maxParallel": 2}));
    for node in &nodes {
        s.until(node, |node| !node["metadata"]["annotations"]["decant.dev/work"].is_null());
    }
    // The work takes the node out of the rollout's selection, which must not keep it from being reported as done.
    let kubectl = s.lab.bin.join("kubectl");
    let command = start(&s, &selector, &["--", kubectl.to_str().unwrap(), "label", "node", "{}", "scene-"]);
    s.take_up(&rollout, &nodes[0]);
    s.decant(&["rollout", "pause", &s.id]).ok();
    let attached = s.lab.sandbox.spawn("rollout", &mut s.command(&command)).unwrap();
    s.wait("it to attach", || attached.log().contains("Paused").then_some(()));
    s.patch(&nodes[0], annotated("decant.dev/work-failed", "no power"));
    assert_eq!(attached.wait().unwrap().code(), Some(1));
    s.decant(&["rollout", "resume", &s.id]).fails(1, "not paused, but halted");
    let halted = s.decant(&command);
    assert_contains(&halted.stderr, "run it again after a retry or a skip");
    assert!(!halted.stdout.contains("running") && !attached.log().contains("running"));

    s.decant(&["rollout", "skip", &s.id, nodes[0].name()]).ok();
    s.decant(&command).ok();
    assert!(s.now(&nodes[1])["metadata"]["labels"]["scene"].is_null() && !s.now(&nodes[1]).is_cordoned());
    s.remove(&rollout);
}

#[test]
fn remove_and_rollout_start_take_the_flags_of_drain_and_an_undo_takes_them_back() {
    let s = Scene::shared();
    let flags = ["--surge", "--grace-period=7", "--urgent", "--reason=bad disk", "--timeout=2h", "--on-timeout=GiveUp"];
    let has_them = |node: &Value| {
        let spec = s.drain_of(node)["spec"].clone();
        let settings = ["defaultAction", "gracePeriodSeconds", "urgent", "reason", "timeout", "onTimeout"];
        assert_eq!(json!(settings.map(|field| &spec[field])), json!(["Surge", 7, true, "bad disk", "2h", "GiveUp"]));
    };
    let (node, selector) = (s.node("a"), format!("scene={}", s.id));
    let machine = s.machine(&node, annotated(PRE_TERMINATE, "").with(spec(json!({"drain": {"timeout": "3h"}}))));
    s.decant(&[&["remove", node.name(), "--yes", "--no-wait"], &flags[..]].concat()).ok();
    has_them(&node);
    s.decant(&["undo", node.name()]).ok();
    let restored = s.lab.api.get(&machine.path()).unwrap().unwrap();
    assert_eq!(
        [&restored["spec"], &restored["metadata"]["annotations"]],
        [&machine["spec"], &machine["metadata"]["annotations"]]
    );

    // A rollout applies changed settings only to a drain that has not finished.
    s.guarded_pod("db", &node);
    s.decant(&start(&s, &selector, &[&["--no-reboot", "--no-wait"], &flags[..]].concat())).ok();
    has_them(&node);
    s.decant(&start(&s, &selector, &["--no-wait", "--grace-period=-1"])).ok();
    s.until(&s.drain_of(&node), |drain| drain["spec"]["gracePeriodSeconds"].is_null());
}
