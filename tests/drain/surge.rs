//! Surge: the replacement first. A replacement is held back by sending it to a node that starts nothing.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use crate::support::*;

fn is_surged(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["decant.dev/surged"].is_string()
}

/// One replica under `minAvailable: 1`, surged, with its replacement not yet ready.
struct MidSurge {
    s: Scene,
    node: Value,
    spare: Value,
    deployment: Value,
    old: Value,
    drain: Value,
    since: u64,
}

impl MidSurge {
    fn new(s: Scene, fields: Value) -> Self {
        let node = s.node("a");
        let deployment = s.workload("Deployment", "web", 1, none());
        s.budget("web", json!({"minAvailable": 1}), 1);
        let spare = s.node_with("b", json!({"status": {"conditions": [objects::ready("Unknown")]}}));
        s.give_it_time();
        let (old, since) = (s.pods("web").remove(0), s.lab.api.revision().unwrap());
        let drain = s.drain(&node, fields.with(json!({"defaultAction": "Surge"})));
        assert_contains(
            s.blocker(&drain, "Surging").text("/message"),
            "Deployment web has 0 of 1 other pods available",
        );
        s.wait("the replacement", || s.pods("web").into_iter().find(|pod| pod["spec"]["nodeName"] == spare.name()));
        Self { s, node, spare, deployment, old, drain, since }
    }

    /// The application never went down, and its one pod has a controller.
    fn ends_well(&self) -> Value {
        let staying = || self.s.pods("web").into_iter().filter(|pod| !pod.is_deleting()).collect::<Vec<_>>();
        let [pod] = self.s.wait("one pod", || <[Value; 1]>::try_from(staying()).ok());
        let owners: Vec<_> = pod
            .each("/metadata/ownerReferences")
            .iter()
            .map(|owner| (owner.text("/kind"), &owner["controller"]))
            .collect();
        assert_eq!(owners, [("ReplicaSet", &json!(true))]);
        assert!(!is_surged(&pod) && pod["metadata"]["labels"]["pod-template-hash"].is_string());
        assert_eq!(self.s.fewest_ready("web", self.since), 1);
        pod
    }
}

#[test]
fn a_single_replica_moves_without_going_down_whatever_its_budget() {
    let s = Scene::shared();
    let node = s.node("a");
    let limits = [
        ("one", json!({"minAvailable": 1})),
        ("zero", json!({"maxUnavailable": 0})),
        ("all", json!({"minAvailable": "100%"})),
        ("free", Value::Null),
    ];
    let deployments = limits.clone().map(|(name, limit)| {
        let deployment = s.workload("Deployment", name, 1, template(annotated(START_MS, "300")));
        (!limit.is_null()).then(|| s.budget(name, limit, 1));
        deployment
    });
    s.node("b");
    let since = s.lab.api.revision().unwrap();
    s.reports(&s.drain(&node, json!({"defaultAction": "Surge"})), "Drained");
    for deployment in deployments {
        assert_eq!(s.fewest_ready(deployment.name(), since), 1, "{}", deployment.name());
        assert_eq!(s.now(&deployment)["metadata"]["generation"], deployment["metadata"]["generation"]);
        s.ready_pods(deployment.name(), 1);
    }
}

#[test]
fn a_deployment_of_four_is_surged_one_pod_at_a_time_as_its_default_max_surge_says() {
    let s = Scene::shared();
    let nodes = [s.node("a"), s.node("b")];
    s.workload(
        "Deployment",
        "web",
        4,
        template(annotated(START_MS, "200").with(labelled("decant.dev/drain", "surge"))),
    );
    s.budget("web", json!({"maxUnavailable": 0}), 4);
    s.node("c");
    let since = s.lab.api.revision().unwrap();
    for drain in nodes.each_ref().map(|node| s.drain(node, none())) {
        s.reports(&drain, "Drained");
    }
    assert_eq!(s.fewest_ready("web", since), 4);
    assert_eq!(
        s.most(|world| world
            .all("Pod")
            .filter(|pod| pod["metadata"]["namespace"] == s.id && is_surged(pod) && !pod.is_deleting())
            .count()),
        1
    );
}

#[test]
fn cancelling_gives_the_pod_back_before_the_node() {
    let surge = MidSurge::new(Scene::shared(), none());
    let MidSurge { s, node, old, drain, .. } = &surge;
    s.remove(drain);
    assert_eq!(surge.ends_well().uid(), old.uid());
    let surged_until =
        s.versions(old).into_iter().skip_while(|(_, pod)| !is_surged(pod)).find(|(_, pod)| !is_surged(pod)).unwrap().0;
    assert!(surged_until < s.versions(node).last().unwrap().0);
}

#[test]
fn giving_up_gives_the_pod_back() {
    let surge = MidSurge::new(Scene::shared(), json!({"onTimeout": "GiveUp"}));
    surge.s.patch_status(&surge.drain, json!({"startedAt": minutes_ago(61)}));
    surge.s.reports(&surge.drain, "GaveUp");
    assert_eq!(surge.ends_well().uid(), surge.old.uid());
}

#[test]
fn scaling_to_zero_or_deleting_the_deployment_leaves_no_pod() {
    for scales in [true, false] {
        let MidSurge { s, spare, deployment, drain, .. } = MidSurge::new(Scene::shared(), none());
        if scales {
            drop(s.patch(&deployment, spec(json!({"replicas": 0}))));
        } else {
            s.delete(&deployment);
        }
        s.reports(&drain, "Drained");
        s.set_ready(&spare, "True");
        s.ready_pods("web", 0);
    }
}

#[test]
fn a_rollout_mid_surge_finishes_the_drain() {
    let surge = MidSurge::new(Scene::shared(), none());
    let MidSurge { s, spare, deployment, drain, .. } = &surge;
    s.patch(deployment, template(labelled("version", "2")));
    s.wait("the new version's pod", || {
        s.pods("web").into_iter().find(|pod| pod["metadata"]["labels"]["version"] == "2")
    });
    s.set_ready(spare, "True");
    s.reports(drain, "Drained");
    s.wait("the rollout", || s.pods("web").iter().all(|pod| pod["metadata"]["labels"]["version"] == "2").then_some(()));
    surge.ends_well();
}

#[test]
fn beside_a_rolling_update_a_surged_pod_stays_until_its_replica_set_has_seen_the_replacement_become_ready() {
    let surge = MidSurge::new(Scene::shared(), none());
    let MidSurge { s, spare, deployment, drain, old, .. } = &surge;
    let name = old.text("/metadata/ownerReferences/0/name");
    let replica_set = objects::object("apps/v1", "ReplicaSet", &s.id, name);
    let has_one_unready_pod = |set: &Value| set["status"]["replicas"] == 1 && set["status"]["readyReplicas"].is_null();
    s.wait("the ReplicaSet's status", || s.lab.api.get(&replica_set.path()).unwrap().filter(has_one_unready_pod));
    let is_behind = Arc::new(AtomicBool::new(true));
    let refuses = is_behind.clone();
    let judge = move |_: &str| if refuses.load(Ordering::SeqCst) { Reply::Fail } else { Reply::Allow };
    let _webhook = s.lab.replica_set_status_webhook(&s.id, judge).unwrap();

    // The new version fits on no node, so the rolling update stays under way.
    s.patch(deployment, template(spec(json!({"nodeSelector": {"nowhere": "true"}}))));
    s.wait("the new version's pod", || (s.pods("web").len() == 3).then_some(()));
    s.set_ready(spare, "True");
    s.until(drain, |drain| drain.text("/status/blockers/0/message").contains(&format!("ReplicaSet {name}")));
    s.give_it_time();
    assert!(!s.now(old).is_deleting());

    is_behind.store(false, Ordering::SeqCst);
    // A change of the ReplicaSet makes its controller try again at once, instead of after its backoff.
    s.patch(&replica_set, annotated("lab/try", "again"));
    s.reports(drain, "Drained");
    assert_eq!(s.fewest_ready("web", surge.since), 1);
}

#[test]
fn after_a_kill_a_cancelled_surge_whose_replacement_is_ready_is_finished() {
    let s = Scene::own();
    s.allow_surge();
    let surge = MidSurge::new(s, none());
    let MidSurge { s, node, spare, old, drain, .. } = &surge;
    s.kill_controller();
    s.delete(drain);
    s.set_ready(spare, "True");
    s.ready_pods("web", 2);
    s.start_controller(&[]);
    s.gone(drain);
    assert_ne!(surge.ends_well().uid(), old.uid());
    assert!(s.evictions(old, 1).last().unwrap().succeeded() && !s.now(node).is_cordoned());
}

#[test]
fn forget_gives_the_pod_back_with_no_controller_running() {
    let s = Scene::own();
    s.allow_surge();
    let surge = MidSurge::new(s, none());
    surge.s.kill_controller();
    surge.s.decant(&["forget", "--all"]).ok();
    assert_eq!(surge.ends_well().uid(), surge.old.uid());
}

#[test]
fn forget_gives_the_pod_back_though_the_nodes_pods_cannot_be_watched() {
    let s = Scene::own();
    s.allow_surge();
    let surge = MidSurge::new(s, none());
    surge.s.kill_controller();
    let lab = &surge.s.lab;
    let proxy = lab.proxy_as(&lab.user_token("operator")).unwrap();
    proxy.set_rule(|call| {
        if call.uri.contains("watch=true") && call.uri.contains("spec.nodeName") {
            Fault::Status(500)
        } else {
            Fault::None
        }
    });
    let mut forget = lab.command(std::path::Path::new(DECANT), &lab.kubeconfig_for(&proxy.url, "any").unwrap());
    Ran::from(forget.args(["forget", "--all"]).output().unwrap()).ok();
    assert_eq!(surge.ends_well().uid(), surge.old.uid());
}

#[test]
fn a_replacement_that_the_old_pod_keeps_out_is_waited_for_only_briefly() {
    let s = Scene::shared();
    let zone = labelled("zone", &*s.id);
    let node = s.node_with("a", zone.clone());
    let apart = json!([{"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": "web"}}}]);
    s.workload(
        "Deployment",
        "web",
        1,
        template(spec(
            json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}}),
        )),
    );
    let budget = s.budget("web", json!({"minAvailable": 1}), 1);
    s.node_with("b", zone);
    let drain = s.drain(&node, json!({"defaultAction": "Surge"}));
    assert_contains(s.blocker(&drain, "ReplacementUnschedulable").text("/message"), "anti-affinity");
    s.delete(&budget);
    s.reports(&drain, "Drained");
    s.ready_pods("web", 1);
}

#[test]
fn a_pod_that_must_not_run_twice_is_evicted_as_usual_and_its_blocker_says_why() {
    let s = Scene::shared();
    let node = s.node("a");
    s.workload("Deployment", "recreate", 1, spec(json!({"strategy": {"type": "Recreate"}})));
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    s.create(objects::object("v1", "PersistentVolumeClaim", &s.id, "data").with(spec(claim)));
    let mount =
        json!({"nodeName": node.name(), "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]});
    s.workload("Deployment", "disk", 1, template(spec(mount)));
    s.workload("Deployment", "pinned", 1, none());
    let selector = &s.pods("pinned")[0]["metadata"]["labels"];
    s.create(
        objects::object("v1", "Service", &s.id, "pinned")
            .with(spec(json!({"clusterIP": "None", "selector": selector}))),
    );
    for app in ["recreate", "disk", "pinned"] {
        s.budget(app, json!({"minAvailable": 1}), 1);
    }
    let blocked =
        s.until(&s.drain(&node, json!({"defaultAction": "Surge"})), |drain| drain.each("/status/blockers").len() == 3);
    for (blocker, why) in blocked.each("/status/blockers").iter().zip([
        "claim data is ReadWriteOnce",
        "Service pinned selects on",
        "strategy Recreate",
    ]) {
        assert_contains(blocker.text("/message"), why);
        assert!(!blocker.text("/message").contains("use Surge"));
    }
    assert!(s.requests().iter().all(|request| !request.is("patch", "pods")));
}

#[test]
fn a_surged_pod_is_given_back_when_its_drain_vanishes() {
    let s = Scene::own();
    s.allow_surge();
    let surge = MidSurge::new(s, none());
    let MidSurge { s, node, old, drain, .. } = &surge;
    s.kill_controller();
    s.patch(drain, finalizers(&[]));
    s.remove(drain);
    s.start_controller(&[]);
    s.event(node, "CordonKept", "vanished");
    assert_eq!(surge.ends_well().uid(), old.uid());
}

#[test]
fn a_surged_pod_is_given_back_when_its_node_registers_again() {
    let s = Scene::own();
    s.allow_surge();
    let surge = MidSurge::new(s, none());
    let MidSurge { s, node, old, drain, .. } = &surge;
    s.kill_controller();
    s.delete(node);
    let again = s.node("a");
    s.delete(drain);
    s.start_controller(&[]);
    s.gone(drain);
    assert_eq!(surge.ends_well().uid(), old.uid());
    assert_eq!(s.versions(&again).len(), 1);
}

#[test]
fn a_replacement_gets_its_whole_time_when_the_right_to_surge_is_granted_late() {
    let s = Scene::own();
    let node = s.node("a");
    s.workload(
        "Deployment",
        "web",
        1,
        spec(json!({"progressDeadlineSeconds": 30})).with(template(annotated(START_MS, "1500"))),
    );
    s.node("b");
    let (since, drain) = (s.lab.api.revision().unwrap(), s.drain(&node, json!({"defaultAction": "Surge"})));
    let forbidden: chrono::DateTime<chrono::Utc> = s.blocker(&drain, "Forbidden").text("/since").parse().unwrap();
    s.wait("the progress deadline", || ((chrono::Utc::now() - forbidden).num_seconds() > 31).then_some(()));
    s.paste(&s.status(&node), "let decant patch pods");
    s.reports(&drain, "Drained");
    assert_eq!(s.fewest_ready("web", since), 1);
}
