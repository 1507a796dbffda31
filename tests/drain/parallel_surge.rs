//! Surge moves as many pods of a Deployment at once as its `maxSurge` allows, and waits for an autoscaler. A
//! replacement is kept from starting by sending it to a node that is unreachable.

use crate::support::*;

const REPLICAS: usize = 8;
const MAX_SURGE: usize = 3;

fn is_surged(pod: &Value) -> bool {
    pod["metadata"]["annotations"]["decant.dev/surged"].is_string() && !pod.is_deleting()
}

/// Two nodes that are being drained, with three pods of one Deployment surged and no replacement ready.
struct ThreeSurged {
    s: Scene,
    spare: Value,
    deployment: Value,
    drains: [Value; 2],
    since: u64,
}

impl ThreeSurged {
    fn new(s: Scene) -> Self {
        let nodes = [s.node("a"), s.node("b")];
        let strategy = spec(json!({"strategy": {"rollingUpdate": {"maxSurge": MAX_SURGE, "maxUnavailable": 0}}}));
        let deployment = s.workload("Deployment", "web", REPLICAS, strategy.with(template(annotated(START_MS, "200"))));
        let spare = s.node_with("spare", json!({"status": {"conditions": [objects::ready("Unknown")]}}));
        let since = s.lab.api.revision().unwrap();
        // Both nodes are cordoned first, so that no replacement starts on the other node.
        let drains =
            nodes.each_ref().map(|node| s.drain(node, json!({"defaultAction": "Surge", "target": "Cordoned"})));
        drains.iter().for_each(|drain| drop(s.reports(drain, "CordonOnly")));
        s.give_it_time();
        drains.iter().for_each(|drain| drop(s.patch(drain, spec(json!({"target": "Drained"})))));
        s.wait("three replacements", || {
            let on_the_spare = s.pods("web").into_iter().filter(|pod| pod["spec"]["nodeName"] == spare.name());
            (on_the_spare.count() == MAX_SURGE).then_some(())
        });
        Self { s, spare, deployment, drains, since }
    }

    /// Lets the replacements start, and checks that the drains finish with no fewer than `replicas` pods ever ready.
    fn finishes_with(&self, replicas: usize) {
        self.s.set_ready(&self.spare, "True");
        self.drains.iter().for_each(|drain| drop(self.s.reports(drain, "Drained")));
        self.is_left_with(replicas, replicas.min(REPLICAS));
    }

    fn is_left_with(&self, replicas: usize, fewest_ready: usize) {
        let s = &self.s;
        s.wait("the Deployment's own pods", || {
            let pods: Vec<_> = s.pods("web").into_iter().filter(|pod| !pod.is_deleting()).collect();
            (pods.len() == replicas && pods.iter().all(|pod| pod.is("Ready") && !is_surged(pod))).then_some(())
        });
        assert!(s.fewest_ready("web", self.since) >= fewest_ready);
        let is_own = |pod: &&Value| pod["metadata"]["namespace"] == s.id && is_surged(pod);
        assert_eq!(s.most(|world| world.all("Pod").filter(is_own).count()), MAX_SURGE);
    }
}

#[test]
fn as_many_pods_as_max_surge_allows_are_surged_across_nodes_and_through_a_kill() {
    let s = Scene::own();
    s.allow_surge();
    let surge = ThreeSurged::new(s);
    surge.s.kill_controller();
    surge.s.start_controller(&[]);
    surge.s.give_it_time();
    surge.finishes_with(REPLICAS);
    let living = |world: &decant_lab::history::World| world.all("Pod").filter(|pod| !pod.is_deleting()).count();
    assert_eq!(surge.s.most(living), REPLICAS + MAX_SURGE);
}

#[test]
fn one_ready_replacement_lets_only_one_pod_go_and_a_cancel_gives_the_others_back() {
    let surge = ThreeSurged::new(Scene::shared());
    let ThreeSurged { s, spare, drains, .. } = &surge;
    let (old, new): (Vec<_>, Vec<_>) =
        s.pods("web").into_iter().partition(|pod| pod["spec"]["nodeName"] != spare.name());
    s.patch_status(&new[1], json!({"phase": "Running", "conditions": [objects::ready("True")]}));
    s.wait("an eviction", || old.iter().any(|pod| !s.is_untouched(pod)).then_some(()));
    s.give_it_time();
    drains.iter().for_each(|drain| s.delete(drain));
    drains.iter().for_each(|drain| s.gone(drain));
    surge.is_left_with(REPLICAS, REPLICAS);
    assert_eq!(old.iter().filter(|pod| s.is_untouched(pod)).count(), REPLICAS - 1);
}

#[test]
fn only_one_pod_goes_when_the_wait_for_several_replacements_runs_out() {
    let ThreeSurged { s, deployment, since, .. } = ThreeSurged::new(Scene::shared());
    let old: Vec<_> = s.pods("web").into_iter().filter(|pod| pod.is("Ready")).collect();
    s.patch(&deployment, spec(json!({"progressDeadlineSeconds": 1})));
    s.wait("an eviction", || old.iter().any(|pod| !s.is_untouched(pod)).then_some(()));
    s.give_it_time();
    assert_eq!(s.fewest_ready("web", since), REPLICAS - 1);
}

#[test]
fn the_deployment_may_be_scaled_while_several_pods_are_surged() {
    for replicas in [2, 12] {
        let surge = ThreeSurged::new(Scene::shared());
        surge.s.patch(&surge.deployment, spec(json!({"replicas": replicas})));
        surge.finishes_with(replicas);
    }
}

#[test]
fn the_deployment_may_get_a_new_revision_while_several_pods_are_surged() {
    let surge = ThreeSurged::new(Scene::shared());
    let s = &surge.s;
    let is_new = |pod: &Value| pod["metadata"]["labels"]["version"] == "2";
    s.patch(&surge.deployment, template(labelled("version", "2")));
    s.wait("a pod of the new revision", || s.pods("web").into_iter().find(is_new));
    surge.finishes_with(REPLICAS);
    s.wait("the rolling update", || s.pods("web").iter().all(is_new).then_some(()));
    assert_eq!(s.fewest_ready("web", surge.since), REPLICAS);
}

#[test]
fn a_lone_replica_waits_for_the_node_that_an_autoscaler_adds() {
    // An autoscaler on one Node counts for the whole cluster, so this scenario has a lab of its own.
    let s = Scene::own();
    s.allow_surge();
    let by_events = s.another();
    let start = |s: &Scene, node: &Value| {
        s.workload("Deployment", "web", 1, none());
        let (since, drain) = (s.lab.api.revision().unwrap(), s.drain(node, json!({"defaultAction": "Surge"})));
        let pending = s.wait("the replacement", || s.pods("web").into_iter().find(|pod| !pod.is("Ready")));
        (since, drain, pending)
    };
    let outwaits_the_grace = |s: &Scene, since, drain: &Value| {
        s.until(drain, |drain| drain.message("Drained").contains("waits for the cluster's autoscaler"));
        std::thread::sleep(std::time::Duration::from_secs(32));
        s.node("added");
        s.reports(drain, "Drained");
        assert_eq!(s.fewest_ready("web", since), 1);
    };

    let only_node = s.node_with("a", labelled("karpenter.sh/nodepool", "default"));
    let (since, drain, _) = start(&s, &only_node);
    outwaits_the_grace(&s, since, &drain);
    s.remove(&only_node);

    let (since, drain, pending) = start(&by_events, &by_events.node("a"));
    let about = json!({"kind": "Pod", "namespace": by_events.id, "name": pending.name(), "uid": pending.uid()});
    let event = json!({"reason": "TriggeredScaleUp", "type": "Normal", "involvedObject": about});
    s.create(objects::object("v1", "Event", &by_events.id, "scale-up").with(event));
    outwaits_the_grace(&by_events, since, &drain);
}
