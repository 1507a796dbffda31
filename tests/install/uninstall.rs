//! Deleting decant's CRDs or controller drains and deletes nothing.

use crate::support::*;

fn delete_crd(s: &Scene, plural: &str) {
    s.lab.kubectl(&["delete", "crd", &format!("{plural}.decant.dev"), "--timeout=90s"]).unwrap();
}

#[test]
fn deleting_the_crds_keeps_every_node() {
    let s = Scene::own();
    let [idle, hooked, draining, drained, cordoned, tainted] =
        ["a", "b", "c", "d", "e", "f"].map(|short| s.node(short));
    let pods = [
        s.pod("idle", &idle, none()),
        s.pod("hooked", &hooked, none()),
        s.guarded_pod("db", &draining).0,
        s.guarded_pod("kv", &cordoned).0,
    ];
    s.machine(&idle, annotated(EXCLUDE, ""));
    for (node, hook, reason) in [
        (&hooked, PRE_DRAIN, "HookPresent"),
        (&draining, PRE_TERMINATE, "Blocked"),
        (&drained, PRE_TERMINATE, "Drained"),
    ] {
        let machine = s.machine(node, annotated(hook, ""));
        s.delete(&machine);
        s.reports(&machine, reason);
    }
    s.reports(&s.drain(&cordoned, none()), "Blocked");
    s.reports(&s.drain(&tainted, json!({"cordon": "Taint"})), "Drained");

    delete_crd(&s, "machines");
    for node in [&idle, &hooked, &draining, &drained] {
        assert_eq!(marks(&s.now(node)), marks(node));
    }
    delete_crd(&s, "nodedrains");
    assert_eq!(marks(&s.now(&cordoned)), marks(&cordoned.clone().with(spec(json!({"unschedulable": true})))));
    assert!(s.now(&tainted).has_taint("decant.dev/cordoned"));
    assert!(pods.iter().all(|pod| s.is_untouched(pod)));
    s.wait("it to be unready", || (s.controller().get("/readyz").unwrap().0 == 503).then_some(()));
}

#[test]
fn a_crd_deletion_that_the_watch_has_not_shown_is_caught_by_a_fresh_read() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    proxy.stall_watches("customresourcedefinitions");
    s.spawn_replica(&proxy.url, &[]);
    let (plain, excluded) = (s.node("a"), s.node("b"));
    s.machine(&plain, none());
    s.machine(&excluded, annotated(EXCLUDE, ""));
    delete_crd(&s, "machines");
    assert_eq!([s.versions(&plain).len(), s.versions(&excluded).len()], [1, 1]);
}

#[test]
fn objects_that_outlive_a_forced_uninstall_do_no_harm_after_a_reinstall() {
    let s = Scene::own();
    let (idle, drained) = (s.node("a"), s.node("b"));
    let objects = [s.machine(&idle, none()), s.reports(&s.drain(&drained, none()), "Drained")];
    s.kill_controller();
    for (object, plural) in objects.iter().zip(["machines", "nodedrains"]) {
        let crd = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.decant.dev");
        s.lab.api.delete(&crd).unwrap();
        let deleted = s.until(object, Value::is_deleting).text("/metadata/deletionTimestamp").to_owned();
        s.lab.api.patch(&crd, &finalizers(&[])).unwrap();
        s.wait("the CRD to go, and a new second", || {
            (s.lab.api.get(&crd).unwrap().is_none() && minutes_ago(0) > deleted).then_some(())
        });
    }
    s.lab.install().unwrap();
    objects.iter().for_each(|object| drop(s.until(object, Value::is_deleting)));
    s.start_controller(&[]);
    objects.iter().for_each(|object| s.gone(object));
    assert_eq!(marks(&s.now(&idle)), marks(&idle));
    assert!(s.now(&drained).is_cordoned());
}
