//! `decant check`, as an application team runs it, and as part of a rollout's dry run.

use std::{collections::BTreeMap, path::Path};

use crate::support::*;

fn job(s: &Scene, name: &str, fields: Value) {
    let pod = json!({"restartPolicy": "Never", "nodeSelector": {"scene": s.id}, "containers": [{"name": "main", "image": "example.invalid/app"}]});
    let template = labelled("app", name).with(spec(pod));
    s.create(objects::object("batch/v1", "Job", &s.id, name).with(spec(json!({"template": template}).with(fields))));
    s.ready_pods(name, 1);
}

/// Returns each workload's verdict, followed by the reasons of its findings.
fn verdicts(ran: &Ran) -> BTreeMap<String, String> {
    let report: Value = serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
    let describe = |workload: &Value| {
        let reasons = workload.each("/findings").iter().map(|finding| finding.text("/reason"));
        (
            workload.text("/name").to_owned(),
            [workload.text("/verdict")].into_iter().chain(reasons).collect::<Vec<_>>().join(" "),
        )
    };
    report.each("/workloads").iter().map(describe).collect()
}

/// Returns a function that runs `decant check` as a user who has only the built-in role `view` in the scene's namespace.
fn as_a_team(s: &Scene) -> impl Fn(&[&str]) -> Ran {
    let (account, user) = (format!("--serviceaccount={}:ci", s.id), format!("--as=system:serviceaccount:{}:ci", s.id));
    s.create(objects::object("v1", "ServiceAccount", &s.id, "ci"));
    s.lab.kubectl(&["-n", &s.id, "create", "rolebinding", "ci", "--clusterrole=view", &account]).unwrap();
    s.wait("the role", || s.lab.kubectl(&["-n", &s.id, "auth", "can-i", "list", "pods", &user]).ok());
    let kubeconfig = s.lab.kubeconfig_for(&s.lab.server, &s.lab.account_token(&s.id, "ci").unwrap()).unwrap();
    let choose = ["config", "set-context", "--current", "--namespace", &s.id];
    Ran::from(s.lab.command(&s.lab.bin.join("kubectl"), &kubeconfig).args(choose).output().unwrap()).ok();
    move |args| {
        // The variable names the controller's namespace, and must not choose the workloads.
        let mut command = s.lab.command(Path::new(DECANT), &kubeconfig);
        command.env("DECANT_NAMESPACE", "ops").arg("check").args(args).output().unwrap().into()
    }
}

/// Runs the workloads on one node, and then adds a second node that none of them tolerates.
fn run_workloads_of_every_verdict(s: &Scene) {
    let node = s.node("a");
    let deployment = |name, replicas, fields| s.workload("Deployment", name, replicas, fields);
    let in_group = || template(labelled("group", "shared"));
    for (name, replicas, fields) in [
        ("lone", 1, none()),
        ("together", 3, none()),
        ("guarded", 3, none()),
        ("guarded-lone", 1, none()),
        ("loosely-guarded", 1, none()),
        ("twice", 2, none()),
        ("sharing-a", 1, in_group()),
        ("sharing-b", 1, in_group()),
        ("recreated", 1, spec(json!({"strategy": {"type": "Recreate"}}))),
        ("pinned", 1, template(spec(json!({"nodeSelector": {"kubernetes.io/hostname": node.name()}})))),
        ("slow", 2, template(spec(json!({"terminationGracePeriodSeconds": 3600})))),
    ] {
        deployment(name, replicas, fields);
    }
    for (name, replicas) in [("ledger", 2), ("pair", 2), ("operated", 2), ("operated-lone", 1)] {
        s.workload("StatefulSet", name, replicas, none());
    }
    s.crashing_deployment("crashing", 1);
    s.create(
        objects::workload("Deployment", &s.id, "unscheduled", Some(1))
            .with(template(spec(json!({"schedulerName": "nobody"})))),
    );
    s.workload("DaemonSet", "agent", 1, none());
    s.pod("bare", &node, none());
    job(s, "settle", json!({"backoffLimit": 0}));
    job(s, "retrying", none());
    s.create(
        objects::object("v1", "Service", &s.id, "slow")
            .with(spec(json!({"clusterIP": "None", "selector": {"app": "slow"}}))),
    );
    let (at_least, at_most) = (|pods| json!({"minAvailable": pods}), |pods| json!({"maxUnavailable": pods}));
    for (app, limit, healthy) in [
        ("guarded", at_most(1), 3),
        ("guarded-lone", at_least(1), 1),
        ("loosely-guarded", at_most(1), 1),
        ("twice", at_most(1), 2),
        ("slow", at_most(1), 2),
        ("ledger", at_most(0), 2),
        ("crashing", at_least(1), 0),
    ] {
        s.budget(app, limit, healthy);
    }
    for (app, pods) in [("operated", 2), ("operated-lone", 1)] {
        s.patch(&s.budget(app, at_least(pods), pods), owned_by("example.com/v1", "Database"));
    }
    for (name, selector) in [("again", json!({"app": "twice"})), ("shared", json!({"app": null, "group": "shared"}))] {
        let budget = s.create(
            objects::budget(&s.id, name, at_least(1)).with(spec(json!({"selector": {"matchLabels": selector}}))),
        );
        s.until(&budget, |budget| budget["status"]["currentHealthy"] == 2);
    }
    s.node_with("b", spec(json!({"taints": [{"key": "later", "effect": "NoSchedule"}]})));
}

#[test]
fn a_team_with_only_view_gets_every_verdict_for_both_actions_with_nothing_installed() {
    let s = Scene::without_install();
    let check = as_a_team(&s);
    check(&[]).fails(1, &format!("namespace {} runs no workload, so nothing was checked", s.id));
    check(&["-n", "tpyo"]).fails(1, "check the name of the namespace tpyo, and that you have the role view there");
    check(&["-A"]).fails(1, "--all-namespaces needs the role view in the whole cluster");
    s.decant(&["check", "-n", "tpyo"]).fails(2, "there is no namespace tpyo");

    run_workloads_of_every_verdict(&s);
    let (plain, auto) = (check(&["-o=json"]), check(&["--action=auto", "-o=json"]));
    let (by_eviction, by_auto) = (verdicts(&plain), verdicts(&auto));
    let expected = [
        ("agent", "Safe", "Safe"),
        ("bare", "LosesWork NoController", "LosesWork NoController"),
        ("crashing", "Blocks PodUnhealthy NotReady", "Blocks PodUnhealthy NotReady"),
        ("guarded", "Safe", "Safe"),
        ("guarded-lone", "Blocks BudgetUnsatisfiable", "Safe"),
        ("ledger", "Blocks BudgetUnsatisfiable", "Blocks BudgetUnsatisfiable"),
        ("lone", "GoesDown LoneReplica", "Safe"),
        ("loosely-guarded", "GoesDown LoneReplica", "GoesDown LoneReplica"),
        ("operated", "Safe OperatorBudget", "Safe OperatorBudget"),
        ("operated-lone", "Blocks BudgetUnsatisfiable", "Blocks BudgetUnsatisfiable"),
        ("pair", "GoesDown ReplicasTogether", "Safe"),
        ("pinned", "GoesDown TiedToNode", "GoesDown TiedToNode"),
        ("recreated", "GoesDown LoneReplica", "GoesDown LoneReplica"),
        ("retrying", "Safe", "Safe"),
        ("settle", "LosesWork FailsJob", "LosesWork FailsJob"),
        ("sharing-a", "GoesDown LoneReplica", "GoesDown LoneReplica"),
        ("sharing-b", "GoesDown LoneReplica", "GoesDown LoneReplica"),
        ("slow", "Safe LongGracePeriod NoPreStopHook", "Safe LongGracePeriod NoPreStopHook"),
        ("together", "GoesDown ReplicasTogether", "Safe"),
        ("twice", "Blocks MultipleBudgets", "Blocks MultipleBudgets"),
        ("unscheduled", "GoesDown NotReady", "GoesDown NotReady"),
    ];
    let found: Vec<_> = by_eviction.iter().map(|(name, verdict)| (&**name, &**verdict, &*by_auto[name])).collect();
    assert_eq!(found, expected);
    assert_eq!((plain.code, auto.code), (Some(1), Some(1)));

    let as_text = check(&["--action=auto"]).stdout;
    assert_contains(as_text.lines().nth(1).unwrap(), "Blocks");
    assert_contains(&as_text, "Auto starts no replacement first, since its own update strategy");
    let lone = check(&["-l", "app=lone"]);
    assert_contains(&lone.stdout, "Deployment lone  GoesDown  1 replica; decant's Auto would keep it up");
    assert_contains(&lone.stdout, "Fix: run at least 2 replicas if the application supports that, and add a");
    assert_contains(&lone.stdout, "Left out: whether the pods fit on other nodes, since you may not read");
    lone.fails(1, "1 of 1 workload would not get through a drain safely");
    check(&["-l", "app=lone", "--fail-on=LosesWork"]).ok();
    check(&["-l", "app=ledger", "--fail-on=LosesWork"]).fails(1, "1 of 1 workload");
    check(&["-l", "app=nothing"]).fails(1, r#"runs no workload that matches "app=nothing""#);

    // An admin can see that the only other node is tainted, so that no replacement could start.
    let for_an_admin = verdicts(&s.decant(&["check", "-A", "--action=Auto", "-o=json"]));
    assert_eq!(
        ["lone", "guarded"].map(|name| &*for_an_admin[name]),
        ["GoesDown TiedToNode", "Blocks ReplacementUnschedulable"]
    );
}

#[test]
fn workloads_that_look_safe_alone_are_judged_with_their_neighbours_and_their_nodes() {
    let s = Scene::without_install();
    let nodes = [s.node("a"), s.node("b")];
    let in_group = || labelled("group", "search");
    for (name, node) in ["hot", "warm"].into_iter().flat_map(|name| nodes.iter().map(move |node| (name, node))) {
        let claim = format!("{name}-{}", node.name());
        s.local_volume(&claim, node);
        let owner =
            json!({"apiVersion": "example.com/v1", "kind": "NodeSet", "name": name, "uid": name, "controller": true});
        s.pod(
            &claim,
            node,
            in_group().with(spec(objects::mounting(&claim))).with(json!({"metadata": {"ownerReferences": [owner]}})),
        );
    }
    let selector = spec(json!({"selector": {"matchLabels": {"app": null, "group": "search"}}}));
    let budget = s.create(objects::budget(&s.id, "search", json!({"minAvailable": 3})).with(selector));
    s.until(&budget, |budget| budget["status"]["currentHealthy"] == 4);
    s.workload("Deployment", "pair", 2, none());
    s.workload("Deployment", "returning", 1, template(spec(json!({"nodeName": nodes[1].name()}))));

    let check = |flags: &[&str]| verdicts(&s.decant(&[&["check", "-n", &s.id, "-o=json"], flags].concat()));
    let (plain, auto) = (check(&[]), check(&["--action=Auto"]));
    assert_eq!(
        check(&["-l", &format!("app=hot-{}", nodes[0].name())])["hot"],
        "Blocks ReplacementUnschedulable LocalVolume"
    );
    assert_eq!([&plain["pair"], &auto["pair"]], ["GoesDown ReplicasTogether", "Safe"]);
    assert_eq!([&plain["returning"], &auto["returning"]], ["GoesDown TiedToNode", "Blocks KeepsReturning TiedToNode"]);
}

#[test]
fn a_rollouts_dry_run_shows_the_findings_for_its_own_nodes_and_pace() {
    let s = Scene::shared();
    let pool = || labelled("pool", &*s.id);
    let nodes = [s.node_with("a", pool()), s.node_with("b", pool())];
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    let apart = json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}});
    s.workload("Deployment", "web", 2, template(spec(apart)));
    s.pod("bare", &nodes[0], none());
    s.pod("elsewhere", &s.node("c"), none());

    let selector = format!("pool={}", s.id);
    let dry_run = |flags: &[&str]| {
        s.decant(&[&["rollout", "start", &s.id, "-l", &selector, "--reboot", "--dry-run"], flags].concat()).ok()
    };
    let goes_down = "all 2 ready replicas are on";
    for (flags, is_down) in
        [(&["--evict"][..], false), (&["--evict", "--max-parallel=2"], true), (&["--max-parallel=2"], false)]
    {
        let printed = dry_run(flags);
        assert_contains(&printed, "LosesWork (NoController)");
        assert!(printed.contains(goes_down) == is_down && !printed.contains("elsewhere"), "{flags:?}: {printed}");
    }
}

#[test]
fn a_check_and_a_dry_run_know_when_the_install_lacks_the_permissions_for_surge() {
    let s = Scene::without_controller();
    s.node("a");
    s.workload("Deployment", "lone", 1, none());
    s.node("b");
    let check = || verdicts(&s.decant(&["check", "-n", &s.id, "--action=Auto", "-o=json"]))["lone"].clone();
    let dry_run = || s.decant(&["rollout", "start", "kernel", "--all", "--reboot", "--dry-run"]).ok();
    assert_eq!(check(), "GoesDown LoneReplica");
    assert_contains(&dry_run(), "decant lacks the permissions for Surge");

    s.paste(&dry_run(), "let decant patch pods");
    assert_eq!(check(), "Safe");
    assert!(!dry_run().contains("GoesDown"));
    let for_a_team = as_a_team(&s)(&["--action=Auto"]).ok();
    assert_contains(&for_a_team, "Left out: whether decant has the permissions for Surge");
}
