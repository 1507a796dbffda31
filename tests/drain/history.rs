//! DrainRecords, and `decant history`.

use decant_lab::objects::RECORDS;

use crate::support::*;

fn history(s: &Scene, args: &[&str]) -> Vec<Value> {
    let json: Value = serde_json::from_str(&s.decant(&[&["history", "-o=json"], args].concat()).ok()).unwrap();
    json.each("/records").to_vec()
}

fn outcomes(record: &Value) -> Vec<String> {
    let name = |pod: &Value| pod.text("/pod").split(['/', '-']).nth(1).unwrap().to_owned();
    let mut all: Vec<_> =
        record.each("/pods").iter().map(|pod| format!("{} {}", name(pod), pod.text("/outcome"))).collect();
    all.sort();
    all
}

#[test]
fn one_record_has_the_whole_drain_through_a_restart_and_outlasts_the_node() {
    let s = Scene::own();
    s.allow_surge();
    let node = s.node("a");
    s.workload("Deployment", "shop", 1, template(labelled("decant.dev/drain", "surge")));
    s.node("b");
    s.pod("web", &node, none());
    s.guarded_pod("db", &node);
    s.decant(&["drain", node.name(), "--reason=BIOS \u{1b}[2J", "--no-wait"]).ok();
    let drain = s.until(&s.drain_of(&node), |drain| drain["status"]["pods"]["remaining"] == 1);
    assert_contains(&s.status(&node), "operator");
    assert_contains(&s.decant(&["history"]).ok(), "Blocked, not released");
    s.kill_controller();
    s.start_controller(&[]);
    s.wait("the blocker to have lasted", || history(&s, &[])[0].each("/blockers").first().cloned());
    s.decant(&["drain", node.name(), "--timeout=1s", "--on-timeout=DeletePods"]).ok();
    s.delete(&node);
    s.remove(&drain);

    let [record] = &history(&s, &[node.name(), "--since=1h"])[..] else { panic!("not one record") };
    assert_eq!(outcomes(record), ["db Forced", "shop Surged", "web Evicted"]);
    assert_eq!(*record, s.lab.api.list(RECORDS).unwrap()[0]["spec"]);
    // A surge is listed as a blocker only if it took over 10 s, which depends on the machine's load.
    let steady = |text: String| {
        let text: String = text.split_inclusive('\n').filter(|line| !line.contains("(Surging)")).collect();
        regex_lite::Regex::new(r"\b\d+s\b *").unwrap().replace_all(&text, "Ns ").into_owned()
    };
    snapshot!("history", steady([s.decant(&["history"]).ok(), s.decant(&["history", node.name()]).ok()].join("--\n")));
    s.wait("it to be too old", || history(&s, &["--since=1s"]).is_empty().then_some(()));
}

#[test]
fn an_applied_drain_and_a_rollout_name_their_field_manager_or_their_user() {
    let s = Scene::shared();
    let node = s.node("a");
    for object in [
        objects::drain(&s.id, node.name()),
        objects::rollout(&s.id, json!({"scene": s.id}), json!({"work": step("exit 0")})),
    ] {
        let path = s.lab.sandbox.write(&s.name("object"), object.to_string()).unwrap();
        s.lab.kubectl(&["apply", "--server-side", "--field-manager=argocd", "-f", path.to_str().unwrap()]).unwrap();
        s.remove(&s.until(&s.lab.api.get(&object.path()).unwrap().unwrap(), |object| {
            object.is("Drained") || object.is("Complete")
        }));
    }
    s.decant(&["rollout", "start", &s.id, "-l", &format!("scene={}", s.id), "--no-reboot", "--", "true"]).ok();
    let mut users: Vec<_> = history(&s, &[node.name()]).iter().map(|record| record.text("/user").to_owned()).collect();
    users.sort();
    assert_eq!(users, ["argocd (field manager)", "argocd (field manager)", "operator"]);
}

#[test]
fn records_are_pruned_and_never_watched_and_a_write_that_hangs_or_fails_holds_no_release() {
    let s = Scene::without_controller();
    let proxy = s.lab.proxy().unwrap();
    s.spawn_replica(&proxy.url, &[]).await_log("watching").unwrap();
    let drain_and_release = |short: &str| s.remove(&s.reports(&s.drain(&s.node(short), none()), "Drained"));
    let nodes =
        || history(&s, &[]).iter().map(|record| record.text("/nodeName").replace(&s.name(""), "")).collect::<String>();
    for (short, fault) in
        [("x", (|| Fault::Stall) as fn() -> Fault), ("y", || Fault::Status(403)), ("a", || Fault::LoseReply)]
    {
        proxy.set_rule(move |call| if call.uri.contains("/drainrecords") { fault() } else { Fault::None });
        drain_and_release(short);
    }
    proxy.heal();
    // The write that hung would otherwise be retried at some point, and would then be among the newest records.
    s.kill_controller();
    s.start_controller(&[]);
    drain_and_release("b");
    drain_and_release("c");
    s.wait("the records", || nodes().ends_with("abc").then_some(()));

    for (flag, left) in [("--history-max-records=2", "bc"), ("--history-max-age=1s", "")] {
        s.kill_controller();
        std::thread::sleep(std::time::Duration::from_secs(1));
        s.start_controller(&[flag]);
        s.wait(flag, || (nodes() == left).then_some(()));
    }
    assert!(!s.lab.audit(decant_lab::audit::DECANT).unwrap().iter().any(|request| request.is("watch", "drainrecords")));
}

#[test]
fn a_surplus_longer_than_a_list_holds_is_pruned_oldest_first_past_a_record_with_a_finalizer() {
    let s = Scene::without_controller();
    let record = |name: &str, finalizers: &[&str]| {
        let spec = json!({"nodeName": "n", "nodeDrain": "n", "purpose": "Maintenance", "result": "Drained", "message": "", "requestedAt": "2026-01-01T00:00:00Z"});
        json!({"apiVersion": "decant.dev/v1", "kind": "DrainRecord", "metadata": {"name": name, "finalizers": finalizers}, "spec": spec})
    };
    let api = &s.lab.api;
    api.create(&record("held", &["example.com/archive"])).unwrap();
    api.create_all((0..520).map(|n| record(&format!("old-{n}"), &[]))).unwrap();
    // A list is in the order of names, so these come on its first and last pages.
    api.create_all(["a-new", "z-new"].map(|name| record(name, &[]))).unwrap();

    s.start_controller(&["--history-max-records=2"]);
    let names = || -> Vec<_> { api.list(RECORDS).unwrap().iter().map(|record| record.name().to_owned()).collect() };
    assert_eq!(s.wait("the pruning", || Some(names()).filter(|left| left.len() <= 3)), ["a-new", "held", "z-new"]);
    let requests = s.lab.audit(decant_lab::audit::DECANT).unwrap();
    assert!(requests.iter().filter(|request| request.is("delete", "drainrecords")).count() <= 521);
}
