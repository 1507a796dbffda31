//! Metrics, alerts and the dashboard.

use std::{fs, process::Command};

use decant_lab::{binaries::Package, repository};

use crate::support::*;

fn shipped(file: &str) -> String {
    fs::read_to_string(repository().join(file)).unwrap()
}

#[test]
fn the_alerts_fire_when_they_should() {
    let folder = tempfile::tempdir().unwrap();
    let rule: Value = serde_saphyr::from_str(&shipped("config/monitoring/alerts.yaml")).unwrap();
    fs::write(folder.path().join("rules.yaml"), rule["spec"].to_string()).unwrap();
    fs::write(folder.path().join("tests.yaml"), shipped("tests/monitoring/alerts.yaml")).unwrap();
    let promtool = Package::Prometheus.find().unwrap().join("promtool");
    Ran::from(Command::new(promtool).current_dir(&folder).args(["test", "rules", "tests.yaml"]).output().unwrap()).ok();
}

#[test]
fn every_metric_that_is_named_exists_and_a_series_goes_with_its_object() {
    let s = Scene::without_controller();
    let chat = decant_lab::chat::Chat::start(&s.lab).unwrap();
    s.start_controller(&[&chat.flag()]);
    s.lab.kubectl(&["kustomize", "config/monitoring/"]).unwrap();
    let (stuck, hooked) = (s.node("a"), s.node("b"));
    s.guarded_pod("db", &stuck);
    let machine = s.machine(&hooked, annotated(PRE_DRAIN, ""));
    s.delete(&machine);
    let (drain, typo) = (s.drain(&stuck, json!({"timeout": "1s"})), s.drain(&objects::node("typo"), none()));
    let policy = s.policy(json!({"nodeSelector": {"matchLabels": {"scene": "none"}}, "gates": [{"name": "quiet", "prometheus": {"query": "up"}}]}));
    let rollout = s.create(objects::rollout(&s.id, json!({"scene": "none"}), none()));
    s.until(&rollout, |rollout| rollout.is("Valid"));
    let repairs = s.repair_policy(none());
    s.gate(&policy, "Closed", "it needs --prometheus-url");
    s.give_it_time();
    s.until(&drain, |drain| drain.reason("Drained") == "TimedOut" && !drain.each("/status/blockers").is_empty());

    let metrics = || s.controller().get("/metrics").unwrap().1;
    let exposed = s.wait("the last write to reach the gauges", || {
        Some(metrics()).filter(|text| text.contains("decant_blockers{"))
    });
    let named = ["config/monitoring/alerts.yaml", "config/monitoring/dashboard.json", "docs/reference/metrics.md"]
        .map(shipped)
        .concat();
    let names: Vec<_> =
        named.split(|c: char| !c.is_ascii_lowercase() && c != '_').filter(|word| word.starts_with("decant_")).collect();
    assert!(names.len() > 20);
    let of_a_fleet = fleet::Fleet::shared().management.controller().get("/metrics").unwrap().1;
    let of_assist = crate::assist::SHARED.scene.controller().get("/metrics").unwrap().1;
    for name in names {
        let is_series = |line: &str| {
            line.split(['{', ' ']).next().is_some_and(|series| series == name || series == format!("{name}_count"))
        };
        assert!(
            exposed.lines().chain(of_a_fleet.lines()).chain(of_assist.lines()).any(is_series),
            "{name} is not in:\n{exposed}"
        );
    }
    for series in [
        "decant_drains{phase=\"Draining\"} 1",
        "decant_blockers{reason=\"BudgetUnsatisfiable\",needs_action=\"true\"} 1",
        &format!("decant_gate_closed{{policy=\"{}\",gate=\"quiet\"}} 1", policy.name()),
        "decant_queue_length{reason=\"NodeNotFound\"} 1",
        "decant_drains_finished_total{result=\"Drained\"} 1",
        &format!("decant_hook_held_seconds{{machine=\"{}\",hook=\"pre-drain\"}}", machine.name()),
    ] {
        assert_contains(&exposed, series);
    }

    s.patch(&machine, annotated(KEEP_NODE, ""));
    s.remove(&drain);
    s.remove(&typo);
    s.remove(&policy);
    s.remove(&rollout);
    s.remove(&repairs);
    s.wait("their series to go", || (!metrics().contains(&s.id)).then_some(()));
}

#[test]
fn the_debug_log_follows_one_node_from_its_machines_deletion_to_the_release() {
    let s = Scene::without_controller();
    s.start_controller(&["--log-level=debug"]);
    let (node, other) = (s.node("a"), s.node("b"));
    let pod = s.pod("web", &node, none());
    s.pod("elsewhere", &other, none());
    let machine = s.machine(&node, none());
    s.reports(&s.drain(&other, none()), "Drained");
    s.remove(&machine);

    let mut entries = s.controller().entries();
    entries.retain(|entry| entry.each("/spans").iter().any(|span| span["node"] == node.name()));
    let story: String = entries.iter().map(Value::to_string).collect();
    let eviction = format!("/pods/{}/eviction", pod.name());
    let steps =
        ["\"machine\"", "WatchPods", "needs Pods", &eviction, "needs FreshPods", "DeletingNode", "RemoveFinalizers"];
    let places = steps.map(|step| story.find(step).unwrap_or_else(|| panic!("{step} is not in {story}")));
    assert!(places.is_sorted() && !story.contains(other.name()), "{places:?} in {story}");
}
