//! The shipped manifests.

use std::path::Path;

use crate::support::*;

fn own_pods(s: &Scene) -> Vec<Value> {
    let pods = || s.lab.api.list("/api/v1/namespaces/decant-system/pods").unwrap();
    s.wait("two ready replicas", || {
        Some(pods()).filter(|pods| pods.len() == 2 && pods.iter().all(|pod| pod.is("Ready") && !pod.is_deleting()))
    })
}

#[test]
fn it_installs_spread_out_and_drains_the_node_that_it_runs_on() {
    let s = Scene::without_install_on(decant_lab::Options { limit_critical_pods: true, ..Default::default() });
    let nodes = [s.node("a"), s.node("b")];
    // The namespace enforces the restricted level, so a pod that breaks it is never made.
    let installed = Ran::from(s.lab.kubectl_command().args(["apply", "-k", "config/"]).output().unwrap());
    assert_eq!((installed.code, installed.stderr.as_str()), (Some(0), ""));
    s.lab.await_crds().unwrap();
    let pods = own_pods(&s);
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);

    assert!(!pods[0].to_string().contains("runAsUser"), "OpenShift admits no user of a pod's own choosing");

    // These two processes stand for those pods.
    s.start_controller(&[]);
    let (leader, node) = (s.controller(), &nodes[0]);
    s.spawn_replica(&s.lab.server, &[]).await_log("standing by").unwrap();
    let own = pods.iter().find(|pod| pod["spec"]["nodeName"] == node.name()).unwrap();
    s.patch(own, finalizers(&["example.com/until-the-process-ends"]));
    let (web, machine) = (s.pod("web", node, none()), s.machine(node, none()));
    s.delete(&machine);
    s.until(own, Value::is_deleting);
    assert!(s.find(&web).is_none());
    leader.signal(Signal::TERM);
    leader.wait().unwrap();
    s.patch(own, finalizers(&[]));
    s.gone(&machine);
    assert!(s.find(node).is_none());
    own_pods(&s);
}

#[test]
fn uninstalling_mid_drain_deletes_nothing_and_forget_clears_up() {
    let s = Scene::own();
    s.lab.kubectl(&["apply", "-k", "config/"]).unwrap();
    let (draining, idle) = (s.node("a"), s.node("b"));
    let (pod, budget) = s.guarded_pod("db", &draining);
    let machine = s.machine(&draining, none());
    s.machine(&idle, annotated(EXCLUDE, ""));
    s.delete(&machine);
    s.reports(&machine, "Blocked");
    let held = s.node("c");
    s.decant(&["drain", held.name()]).ok();

    s.lab.kubectl(&["delete", "-k", "config/", "--wait=false"]).unwrap();
    s.controller().await_log("no longer leading").unwrap();
    s.delete(&budget);
    s.controller().signal(Signal::KILL);
    s.wait("the namespace to go", || {
        s.lab.api.get("/api/v1/namespaces/decant-system").unwrap().is_none().then_some(())
    });
    s.decant(&["forget", "--all"]).ok();
    s.wait("the CRDs to go", || s.lab.kubectl(&["get", "crds", "-o=name"]).unwrap().is_empty().then_some(()));
    assert!(s.is_untouched(&pod) && s.versions(&idle).len() == 1);
    assert!(s.now(&draining)["metadata"]["annotations"].is_null() && s.now(&held).is_cordoned());
}

#[test]
fn the_controller_has_no_right_that_it_should_not() {
    let s = Scene::shared();
    let roles = s.lab.api.list("/apis/rbac.authorization.k8s.io/v1/clusterroles").unwrap();
    for role in roles.iter().filter(|role| role.name().starts_with("decant-")) {
        for rule in role.each("/rules") {
            let grants =
                |field: &str, value: &str| rule[field].as_array().is_some_and(|values| values.contains(&json!(value)));
            assert!(
                !["apiGroups", "resources", "verbs"].iter().any(|field| grants(field, "*"))
                    && !grants("resources", "secrets"),
                "{rule}"
            );
            let edits_pods =
                grants("resources", "pods") && ["patch", "update", "create"].iter().any(|verb| grants("verbs", verb));
            assert!(!edits_pods || role.name() == "decant-surge", "{}", role.name());
        }
    }
    assert!(roles.iter().any(|role| role.name() == "decant-controller"));
}

#[test]
fn each_role_for_people_allows_its_commands() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("Deployment", "web", 1, none());
    s.node("b");
    let [viewer, hook_owner, operator] = ["viewer", "hook-owner", "operator"].map(|role| {
        s.create(objects::object("v1", "ServiceAccount", &s.id, role));
        let account = format!("--serviceaccount={}:{role}", s.id);
        s.lab
            .kubectl(&[
                "create",
                "clusterrolebinding",
                &s.name(role),
                &format!("--clusterrole=decant-{role}"),
                &account,
            ])
            .unwrap();
        s.lab.kubeconfig_for(&s.lab.server, &s.lab.account_token(&s.id, role).unwrap()).unwrap()
    });
    let run = |program: &Path, kubeconfig, args: &[&str]| {
        Ran::from(s.lab.command(program, kubeconfig).args(args).arg(node.name()).output().unwrap())
    };
    let (decant, kubectl) = (Path::new(DECANT), s.lab.bin.join("kubectl"));
    run(decant, &viewer, &["plan", "--surge"]).ok();
    run(decant, &viewer, &["drain"]).fails(1, "cannot create resource \"nodedrains\"");
    for command in ["adopt", "drain", "status", "release"] {
        assert_eq!(run(decant, &operator, &[command]).stderr, "", "{command}");
    }
    run(decant, &viewer, &["status"]).ok();
    Ran::from(
        s.lab
            .command(&kubectl, &hook_owner)
            .args(["annotate", "machines.decant.dev", node.name(), "pre-drain.hook.decant.dev/a=b"])
            .output()
            .unwrap(),
    )
    .ok();
    run(&kubectl, &hook_owner, &["delete", "machines.decant.dev"]).fails(1, "cannot delete");
    run(decant, &operator, &["forget"]).ok();
}

#[test]
fn an_overlay_can_set_the_namespace_and_the_image_and_events_still_arrive() {
    let s = Scene::without_install();
    let overlay = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let depth = overlay.path().canonicalize().unwrap().components().count() - 1;
    let base = format!("{}{}/config", "../".repeat(depth), decant_lab::repository().display());
    let image = json!({"name": "localhost/decant", "newName": "registry.example.com/decant", "newTag": "1"});
    let kustomization = json!({"namespace": "ops", "resources": [base], "images": [image]});
    std::fs::write(overlay.path().join("kustomization.yaml"), kustomization.to_string()).unwrap();
    s.lab.kubectl(&["apply", "-k", overlay.path().to_str().unwrap()]).unwrap();
    s.lab.await_crds().unwrap();
    assert_contains(
        &s.lab.kubectl(&["-n", "ops", "get", "deployment", "-o=wide"]).unwrap(),
        "registry.example.com/decant:1",
    );

    let kubeconfig = s.lab.kubeconfig_for(&s.lab.server, &s.lab.account_token("ops", "decant").unwrap()).unwrap();
    let mut run = s.lab.command(Path::new(DECANT), &kubeconfig);
    let _controller = s.lab.sandbox.spawn("decant", run.args(["run", "-n", "ops", "--listen=127.0.0.1:0"])).unwrap();
    let node = s.node("a");
    s.reports(&s.drain(&node, none()), "Drained");
    s.event(&node, "Cordon", "");
}
