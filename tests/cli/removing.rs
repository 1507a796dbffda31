//! `decant remove` and `decant undo`, and the example that takes a member out of etcd.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use decant_lab::{binaries::Package, free_port};

use crate::support::*;

const CONFIRM: &str = "pre-drain.hook.decant.dev/confirm";

fn machine_named(s: &Scene, node: &Value) -> Option<Value> {
    s.lab.api.get(&objects::machine(node.name()).path()).unwrap()
}

/// What a person would call the Machine.
fn manifest(machine: &Value) -> Value {
    json!([machine["metadata"]["labels"], machine["metadata"]["annotations"], machine["spec"]])
}

#[test]
fn remove_shows_the_plan_adopts_lifts_confirm_and_follows_to_the_end() {
    let s = Scene::own();
    let (adopted, protected) = (s.node_with("a", labelled("rack", "4")), s.node_with("b", labelled("rack", "4")));
    let pod = s.pod("web", &adopted, none());
    let machine = s.machine(&protected, annotated(CONFIRM, "ops").with(annotated(PRE_TERMINATE, "storage")));
    snapshot!("remove_dry_run", s.decant(&["remove", "-l", "rack=4", "--dry-run"]).ok());
    s.decant(&["remove", "-l", "rack=4"]).fails(2, "add --yes");
    assert!(machine_named(&s, &adopted).is_none() && s.is_untouched(&machine));

    let waited = s.decant(&["remove", "-l", "rack=4", "--yes", "--no-wait"]).ok();
    assert_contains(&waited, &format!("decant undo {} {}", adopted.name(), protected.name()));
    s.until(&machine, |machine| machine.reason("Terminable") == "HookPresent");
    s.gone(&adopted);
    assert!(s.find(&pod).is_none());
    // Following needs no consent.
    let stopped = s.decant(&["remove", protected.name(), "--wait-timeout=1s"]);
    snapshot!("remove_again", &stopped.stdout);
    stopped.fails(1, "the removal goes on");
    let following = s.lab.sandbox.spawn("remove", &mut s.command(&["remove", protected.name()])).unwrap();
    s.wait("it to follow", || following.log().contains("PreTerminateHooks").then_some(()));
    s.patch(&machine, annotated(PRE_TERMINATE, Value::Null));
    assert!(following.wait().unwrap().success() && s.find(&protected).is_none());
    assert_contains(&following.log(), &format!("{}: removed", protected.name()));
    assert_contains(
        &s.decant(&["history", adopted.name()]).ok(),
        &format!("Removal of {} by operator: Removed", adopted.name()),
    );

    let last = s.node("c");
    s.controller().signal(Signal::TERM);
    s.controller().wait().unwrap();
    s.decant(&["remove", last.name(), "--yes"]).fails(1, "no decant controller is running");
    assert!(machine_named(&s, &last).is_none());
}

#[test]
fn remove_refuses_what_is_not_its_to_remove_and_takes_a_machine_whose_node_is_gone() {
    let s = Scene::shared();
    let (node, foreign, dead) =
        (s.node("a"), s.node_with("b", annotated("cluster.x-k8s.io/machine", "m")), s.node("c"));
    let machine = s.machine(&dead, labelled("lost", &*s.id).with(annotated(PRE_TERMINATE, "")));
    s.remove(&dead);
    s.until(&machine, |machine| machine.reason("NodeLinked") == "NodeGone");
    s.decant(&["remove", "-y", node.name(), foreign.name()]).fails(2, "belongs to another system");
    s.decant(&["remove", "-y", node.name(), "typo"]).fails(2, "there is no node \"typo\"");
    assert!(machine_named(&s, &node).is_none());
    let following =
        s.lab.sandbox.spawn("remove", &mut s.command(&["remove", "-y", "-l", &format!("lost={}", s.id)])).unwrap();
    s.wait("it to follow", || following.log().contains("PreTerminateHooks").then_some(()));
    assert_contains(&following.log(), "has no Node to drain");
    s.decant(&["remove", "--no-wait", dead.name(), "gone-already"]).ok();
    s.decant(&["forget", machine.name()]).ok();
    assert!(following.wait().unwrap().code() == Some(1) && following.log().contains("its removal was undone"));
}

#[test]
fn on_a_terminal_it_asks_and_removes_nothing_that_changed_meanwhile() {
    let s = Scene::shared();
    let node = s.node("a");
    let machine = s.machine(&node, none());
    let answer = |answer: &str, meanwhile: &dyn Fn()| {
        let log = s.lab.sandbox.write(&s.name("terminal"), "").unwrap();
        let mut command = s.shell(&format!("exec script -qfec 'decant remove {}' {}", node.name(), log.display()));
        let mut asking = command.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        s.wait("the question", || fs::read_to_string(&log).unwrap().contains("Type yes").then_some(()));
        meanwhile();
        writeln!(asking.stdin.as_ref().unwrap(), "{answer}").unwrap();
        let code = s.wait("it to end", || asking.try_wait().unwrap()).code();
        asking.wait().unwrap();
        (code, fs::read_to_string(&log).unwrap())
    };
    assert_contains(&answer("y", &|| {}).1, "the answer was not yes");
    assert_contains(&answer("yes", &|| _ = s.patch(&machine, annotated(EXCLUDE, ""))).1, "has changed since the plan");
    assert!(s.is_untouched(&machine));
    let (code, said) = answer("yes", &|| {});
    assert!(code == Some(0) && said.contains("is NOT drained") && s.find(&node).is_none(), "{said}");
}

#[test]
fn undo_puts_back_every_hook_and_setting_and_tells_whoever_follows() {
    let s = Scene::shared();
    let node = s.node("a");
    let (pod, _) = s.guarded_pod("db", &node);
    let hooks =
        json!({"preDrain": [{"name": "Backup", "owner": "ops"}], "preTerminate": [{"name": "Etcd", "owner": "ops"}]});
    let fields = annotated(CONFIRM, "ops").with(annotated("note", "rack 4")).with(labelled("rack", "4"));
    let machine = s.machine(&node, fields.with(spec(json!({"lifecycleHooks": hooks, "drain": {"timeout": "2h"}}))));
    s.decant(&["undo", node.name()]).fails(2, "is not being deleted");
    let following = s.lab.sandbox.spawn("remove", &mut s.command(&["remove", "-y", node.name()])).unwrap();
    s.until(&machine, |machine| machine["status"]["deletionStage"] == "PreDrainHooks");
    let rescue = json!({"lifecycleHooks": {"preDrain": null}, "drain": {"onTimeout": "DeletePods"}});
    s.patch(&machine, spec(rescue).with(annotated("decant.dev/allow-data-loss", "")));
    // The plan, which is printed before the deletion, names the same remedy.
    let shows_the_blocker =
        || Some(following.log().split_once(": Draining")?.1.contains("To relax PodDisruptionBudget db"));
    s.wait("the blocker to be shown", || shows_the_blocker().filter(|is_shown| *is_shown));

    let undone = s.decant(&["undo", node.name()]);
    assert_contains(&undone.stderr, "the pre-drain hook Backup of Machine");
    snapshot!("undo", undone.ok());
    let again = s.until(&machine_named(&s, &node).unwrap(), |again| again.is("NodeLinked"));
    assert_eq!(manifest(&again), manifest(&machine));
    assert!(marks(&s.now(&node)) == marks(&node) && s.is_untouched(&pod));
    assert!(following.wait().unwrap().code() == Some(1) && following.log().contains("its removal was undone"));
    assert_eq!(s.lab.api.list(MACHINES).unwrap().iter().filter(|own| own.name().starts_with(&s.id)).count(), 1);
}

#[test]
fn an_undo_that_is_cut_off_loses_nothing_and_one_that_is_too_late_says_so() {
    let s = Scene::shared();
    let node = s.node("a");
    let machine = s.machine(&node, annotated(PRE_DRAIN, "ops"));
    s.delete(&machine);
    let proxy = s.lab.proxy_as(&s.lab.user_token("operator")).unwrap();
    let name = node.name().to_owned();
    proxy.set_rule(
        move |call| if call.method == "POST" && call.body.name() == name { Fault::Status(500) } else { Fault::None },
    );
    let through = s.lab.kubeconfig_for(&proxy.url, "any").unwrap();
    s.decant(&["undo", node.name(), "--kubeconfig", through.to_str().unwrap()]).fails(1, "its copy is kept");
    assert!(machine_named(&s, &node).is_none());
    s.decant(&["remove", "-y", node.name()]).fails(2, "has an undo that was cut off");
    s.machine(&node, none());
    s.decant(&["undo", node.name()]).fails(1, "there is a new Machine");
    s.decant(&["forget", node.name()]).ok();
    s.decant(&["undo", node.name()]).ok();
    let again = s.until(&machine_named(&s, &node).unwrap(), |again| again.is("NodeLinked"));
    assert_eq!(manifest(&again), manifest(&machine));

    let ending = s.node_with("b", finalizers(&["example.com/slow"]));
    s.delete(&s.machine(&ending, none()));
    s.until(&ending, Value::is_deleting);
    s.delete(&again);
    s.decant(&["undo", ending.name(), "gone-already", node.name()]).fails(1, "has begun to delete its infrastructure");
    assert!(!machine_named(&s, &node).unwrap().is_deleting());
    s.patch(&ending, finalizers(&[]));
}

#[test]
fn an_undo_whose_copy_is_refused_has_stopped_every_deletion() {
    const PAUSED: &str = "decant.dev/paused";
    let s = Scene::shared();
    let nodes = ["a", "b", "c"].map(|short| s.node(short));
    let budget = s.guarded_pod("db", &nodes[0]).1;
    let hook = annotated(PRE_DRAIN, "ops");
    let machines = [
        s.machine(&nodes[0], none()),
        s.machine(&nodes[1], hook.clone()),
        s.machine(&nodes[2], hook.with(annotated(PAUSED, "ops"))),
    ];
    machines.iter().for_each(|machine| s.delete(machine));
    s.reports(&machines[0], "Blocked");

    let token = s.lab.user_token("operator");
    let proxy = s.lab.proxy_as(&token).unwrap();
    proxy.set_rule(|call| {
        if call.method == "POST" && call.uri.contains("/machines") { Fault::Status(403) } else { Fault::None }
    });
    let kubeconfig = s.lab.kubeconfig_for(&proxy.url, &token).unwrap();

    let undo = ["undo", nodes[0].name(), nodes[1].name(), nodes[2].name()];
    let refused: Ran = s.command(&undo).env("KUBECONFIG", kubeconfig).output().unwrap().into();
    s.delete(&budget);
    s.give_it_time();
    assert!(nodes.iter().all(|node| s.is_untouched(node)), "{refused:?}");
    let annotations = machines.each_ref().map(|machine| s.now(machine)["metadata"]["annotations"].clone());
    assert_eq!(annotations[1], json!({PAUSED: "decant undo", PRE_DRAIN: "ops"}));
    assert_eq!(annotations[2], json!({PAUSED: "ops", PRE_DRAIN: "ops"}));
    assert_eq!(refused.stderr.matches("The deletion is stopped").count(), 3, "{refused:?}");
    refused.fails(1, &format!("decant forget {}", nodes[0].name()));
    let writes = s.lab.audit_mentioning("operator", &s.id).unwrap().into_iter().filter(Request::is_write);
    let verbs: Vec<_> = writes.filter(|write| !write.is("patch", "machines") || write.succeeded()).collect();
    assert!(verbs[..3].iter().all(|write| write.is("patch", "machines")), "{verbs:?}");

    s.decant(&undo).ok();
    for (node, machine) in nodes.iter().zip(&machines) {
        assert_eq!(manifest(&machine_named(&s, node).unwrap()), manifest(machine));
        assert!(!s.now(node).is_cordoned());
    }
}

#[test]
fn adopt_copies_the_nodes_own_labels_and_exports_machines_that_apply() {
    let s = Scene::shared();
    let (held, other) = (s.node("a"), s.node("b"));
    s.reports(&s.drain(&held, none()), "Drained");
    let machine = s.machine(&other, labelled("rack", "4").with(annotated(PRE_TERMINATE, "ops")));
    s.decant(&["adopt", held.name()]).ok();
    assert_eq!(machine_named(&s, &held).unwrap()["metadata"]["labels"], held["metadata"]["labels"]);
    let exported = s.decant(&["adopt", other.name(), "--dry-run", "--existing"]).ok();
    snapshot!("adopt_existing", &exported);
    s.decant(&["forget", other.name()]).ok();
    s.lab
        .kubectl(&["create", "-f", s.lab.sandbox.write(&s.name("export"), exported).unwrap().to_str().unwrap()])
        .unwrap();
    assert_eq!(manifest(&machine_named(&s, &other).unwrap()), manifest(&machine));
}

#[test]
fn the_example_takes_a_drained_node_out_of_etcd_only_while_the_others_are_healthy() {
    let s = Scene::shared();
    let members = ["a", "b", "c"]
        .map(|short| (s.name(short), [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"))));
    let cluster = members.each_ref().map(|(name, [_, peer])| format!("{name}={peer}")).join(",");
    let running = members.each_ref().map(|(name, [client, peer])| {
        let mut etcd = Command::new(s.lab.bin.join("etcd"));
        etcd.env_clear()
            .args(["--name", name, "--initial-cluster", &cluster, "--data-dir"])
            .arg(s.lab.sandbox.path(name));
        etcd.args(["--listen-client-urls", client, "--advertise-client-urls", client]);
        s.lab
            .sandbox
            .spawn("member", etcd.args(["--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer]))
            .unwrap()
    });
    let shell = |script: &str| {
        let mut command = s.shell(&format!("PATH={}:$PATH; {script}", Package::Etcdctl.find().unwrap().display()));
        command.env("ETCDCTL_ENDPOINTS", &members[1].1[0]);
        command
    };
    let listed = || Ran::from(shell("etcdctl member list").output().unwrap()).stdout;
    s.wait("three members", || (listed().matches(", started, ").count() == 3).then_some(()));
    let node = s.node("a");
    let (_, budget) = s.guarded_pod("db", &node);
    let machine = s.machine(&node, annotated(&format!("pre-terminate.hook.decant.dev/{}", s.id), "etcd"));
    let script =
        format!("exec docs/examples/hook-owner.sh --pre-terminate {} docs/examples/remove-etcd-member.sh", s.id);
    let owner = s.lab.sandbox.spawn("hook-owner", &mut shell(&script)).unwrap();
    s.delete(&machine);
    s.reports(&machine, "Blocked");
    s.give_it_time();
    assert_contains(&listed(), node.name());

    running[2].signal(Signal::STOP);
    s.delete(&budget);
    s.wait("it to refuse", || owner.log().contains("unhealthy").then_some(()));
    assert!(s.is_untouched(&node));
    running[2].signal(Signal::CONT);
    s.gone(&machine);
    s.wait("two members", || Some(listed()).filter(|left| left.lines().count() == 2 && !left.contains(node.name())));
    let unknown = Ran::from(shell("docs/examples/remove-etcd-member.sh another-name").output().unwrap());
    assert!(unknown.code == Some(1) && unknown.stderr.contains("no member named another-name"), "{unknown:?}");
}
