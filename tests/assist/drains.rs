//! What assist does to the drains of the real kubectl, and of stand-ins for the other drainers.

use std::collections::HashSet;

use decant_lab::{assist::Drainer, promises::check_availability};
use futures::future::join_all;

use super::*;

fn slow() -> Value {
    template(annotated(START_MS, "600").with(annotated(STOP_MS, "200")))
}

/// Returns how many pods `app` has ever had.
fn pods_ever(s: &Scene, app: &str) -> usize {
    let changes = s.history.changes().unwrap();
    let pods = changes.iter().map(|change| &change.object).filter(|pod| pod["metadata"]["namespace"] == s.id);
    pods.filter(|pod| pod["metadata"]["labels"]["app"] == app).map(|pod| pod.uid()).collect::<HashSet<_>>().len()
}

#[test]
fn kubectl_drain_leaves_every_application_up_and_moves_each_pod_once() {
    let s = shared();
    let node = s.node("a");
    let apps =
        [("Deployment", "lone", 1), ("Deployment", "guarded", 1), ("Deployment", "three", 3), ("StatefulSet", "db", 2)];
    apps.iter().for_each(|(kind, name, replicas)| drop(s.workload(kind, name, *replicas, slow())));
    s.budget("guarded", json!({"minAvailable": 1}), 1);
    s.node("b");
    let since = s.lab.api.revision().unwrap();

    s.kubectl_drain(&node);
    apps.iter().for_each(|(_, name, replicas)| drop(s.ready_pods(name, *replicas)));
    assert_eq!(apps.map(|(_, name, _)| s.fewest_ready(name, since)), [1, 1, 3, 1]);
    assert_eq!(apps.map(|(_, name, _)| pods_ever(&s, name)), [2, 2, 6, 4]);

    let record = s.record_of(&node);
    assert_eq!([&record["result"], &record["user"], &record["requester"]], ["Drained", "admin", "assist"]);
    let count = |outcome| record.each("/pods").iter().filter(|pod| pod["outcome"] == outcome).count();
    assert_eq!([count("Surged"), count("Evicted")], [5, 2]);
    assert_contains(&s.decant(&["history", node.name()]).ok(), "by admin: Drained");
    s.event(&node, "AssistStarted", "admin is evicting");
    s.event(&node, "AssistEnded", "another tool evicted");
    let touches_the_node = |request: &Request| request.is_write() && request.resource.starts_with("nodes");
    assert!(s.evictions_by_decant() == 0 && !s.requests().iter().any(touches_the_node));
}

#[test]
fn every_other_drainer_finishes_with_the_applications_up_and_retries_cost_no_request() {
    std::thread::scope(|scope| {
        for drainer in Drainer::ALL {
            scope.spawn(move || {
                let s = shared();
                let node = s.node("a");
                s.workload("Deployment", "lone", 1, slow());
                s.workload("StatefulSet", "db", 2, slow());
                s.node("b");
                let since = s.lab.api.revision().unwrap();
                let refusals = block_on(drainer.drain(&s.lab.api, node.name())).unwrap();
                assert_eq!(s.record_of(&node)["result"], "Drained");
                assert_eq!(["lone", "db"].map(|app| s.fewest_ready(app, since)), [1, 1], "{drainer:?}");
                // A pod is read again only if it has begun to terminate by the time of a retry.
                let reads = s.requests().iter().filter(|request| request.is("get", "pods")).count();
                assert!(refusals >= 2 && reads <= 6, "{drainer:?}: {reads} reads for {refusals} refusals");
            });
        }
    });
}

#[test]
fn a_cordon_a_dry_run_a_node_in_service_and_an_exempt_pod_start_nothing() {
    let s = shared();
    let node = s.node("a");
    let exempt = || labelled("decant.dev/assist", "false");
    for (name, fields) in [("in-service", none()), ("labelled", template(exempt())), ("kept", none())] {
        s.workload("Deployment", name, 1, fields);
    }
    let [in_service, labelled] = ["in-service", "labelled"].map(|app| s.pods(app).remove(0));
    assert_eq!(s.try_to_evict(&in_service), None);
    s.gone(&in_service);
    s.node("b");

    s.cordon(&node, true);
    let kept = s.pods("kept").remove(0);
    s.lab.kubectl(&["drain", node.name(), "--dry-run=server"]).unwrap();
    let eviction = objects::object("policy/v1", "Eviction", &s.id, kept.name());
    s.lab.api.call("POST", &format!("{}/eviction?dryRun=All", kept.path()), &eviction).unwrap();
    assert_eq!(s.try_to_evict(&labelled), None);
    s.give_it_time();
    assert_eq!(s.now(&kept), kept);

    s.patch(&objects::namespace(&s.id), exempt());
    s.give_it_time();
    assert_eq!(s.try_to_evict(&kept), None);
    assert!(!s.requests().iter().any(Request::is_write), "{:?}", s.requests());
}

#[test]
fn a_drain_that_is_called_off_leaves_every_pod_as_it_was() {
    for drainer in [Drainer::Talos, Drainer::ClusterAutoscaler] {
        let s = shared();
        let [node, pod, _] = s.lone_replica_with_no_room("web", none());
        s.patch(&node, drainer.mark());
        s.ask_until_surged(&pod);
        s.wait("the status", || s.status(&node).contains("fits on no node").then_some(()));
        // The replacement could start on the node as soon as that is back in service, and the old pod would then leave.
        s.patch(&node, labelled("for", Value::Null).with(spec(json!({"unschedulable": false, "taints": []}))));

        assert_eq!(s.record_of(&node)["result"], "CalledOff");
        let now = s.ready_pods("web", 1).remove(0);
        for field in ["uid", "labels", "annotations"] {
            assert_eq!(now["metadata"][field], pod["metadata"][field]);
        }
        assert_eq!(now.text("/metadata/ownerReferences/0/kind"), "ReplicaSet");
    }
}

#[test]
fn when_the_requests_stop_decant_finishes_or_undoes_each_surge() {
    let s = shared();
    let [[node, pod, spare], [stuck_node, stuck, _]] =
        ["web", "stuck"].map(|name| s.lone_replica_with_no_room(name, none()));
    let since = s.lab.api.revision().unwrap();
    for (node, pod) in [(&stuck_node, &stuck), (&node, &pod)] {
        s.cordon(node, true);
        s.ask_until_surged(pod);
    }
    s.cordon(&spare, false);
    s.ready_pods("web", 2);
    s.give_it_time();
    assert!(s.is_untouched(&pod), "decant evicted for a drainer that may still be asking");

    s.gone(&pod);
    assert_eq!((s.fewest_ready("web", since), s.evictions_by_decant()), (1, 1));
    assert_eq!(s.record_of(&stuck_node)["result"], "CalledOff");
    assert!(!is_surged(&s.now(&stuck)));
    assert!(s.try_to_evict(&stuck).is_some(), "a second attempt is assisted too");
}

#[test]
fn a_drainer_that_always_gives_up_before_the_longest_delay_gets_through_in_the_end() {
    let s = shared();
    let node = s.node("a");
    s.workload("StatefulSet", "db", 2, template(annotated("decant.dev/assist-max-delay", "8s")));
    let pods = s.pods("db");
    s.node_with("elsewhere", labelled("scene", "another"));
    // With the label gone, the first pod's replacement finds no node, so the second pod has to wait.
    s.patch(&node, labelled("scene", Value::Null));
    s.remove(&pods[0]);
    s.wait("an attempt to succeed", || {
        s.cordon(&node, true);
        let refusal = s.try_to_evict(&pods[1]);
        std::thread::sleep(std::time::Duration::from_secs(2));
        s.cordon(&node, false);
        s.wait("the drain to be called off", || s.assisted_drain(&node).is_none().then_some(()));
        refusal.is_none().then_some(())
    });
    s.event(&node, "AssistGaveUp", pods[1].name());
}

#[test]
fn an_allowed_eviction_that_another_webhook_denies_stops_counting_against_the_workload() {
    let s = shared();
    let first = s.node("a");
    let db = s.workload("StatefulSet", "db", 1, template(annotated("decant.dev/assist-max-delay", "10m")));
    s.cordon(&first, true);
    let second = s.node("b");
    s.patch(&db, spec(json!({"replicas": 2})));
    let pods = s.ready_pods("db", 2);
    let guard = |pod: &str| if pod == "db-0" { Reply::Deny(429, "not now".to_owned()) } else { Reply::Allow };
    let _guard = s.lab.eviction_webhook(&s.id, guard).unwrap();

    assert_contains(&s.try_to_evict(&pods[0]).unwrap(), "not now");
    s.cordon(&first, false);
    s.cordon(&second, true);
    assert_contains(&s.try_to_evict(&pods[1]).unwrap(), "one at a time");
    s.wait("the turn to be given back", || s.try_to_evict(&pods[1]).is_none().then_some(()));
}

#[test]
fn an_eviction_goes_ahead_after_the_pods_longest_delay_and_the_downtime_is_recorded() {
    let s = shared();
    let [node, pod, _] = s.lone_replica_with_no_room("web", template(annotated("decant.dev/assist-max-delay", "4s")));
    assert!(block_on(Drainer::Karpenter.drain(&s.lab.api, node.name())).unwrap() > 0);
    s.event(&node, "AssistGaveUp", pod.name());
    assert_eq!(s.record_of(&node).text("/outages/0/workload"), format!("Deployment {}/web", s.id));
}

#[test]
fn status_names_the_budget_that_blocks_kubectl_and_who_is_evicting_and_its_remedy_works() {
    let s = shared();
    let node = s.node("a");
    s.workload("StatefulSet", "db", 1, none());
    s.budget("db", json!({"minAvailable": 1}), 1);
    std::thread::scope(|scope| {
        scope.spawn(|| s.kubectl_drain(&node));
        let status = s.wait("the blocker", || Some(s.status(&node)).filter(|status| status.contains("To relax")));
        assert_contains(&status, &format!("Node {}, whose pods admin is evicting, waits for:", node.name()));
        assert_contains(&status, "PodDisruptionBudget db allows no eviction");
        let needs_action = format!("decant_drain_needs_action{{node=\"{}\"}}", node.name());
        assert_eq!(s.controller().metric(&needs_action).unwrap(), Some(1.));
        assert_contains(&s.decant(&["history", node.name()]).ok(), "by admin: Draining");
        s.paste(&status, "relax");
    });
    assert_eq!(s.record_of(&node)["result"], "Drained");
}

#[test]
fn of_many_requests_at_once_to_both_replicas_only_one_passes_and_a_nodedrain_shares_the_allowance() {
    let s = shared();
    let nodes = ["a", "b", "c", "d", "e", "f"].map(|name| s.node(name));
    let apart = json!([{"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"app": "db"}}}]);
    let apart =
        spec(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}}}));
    let db = s.workload("StatefulSet", "db", 6, template(apart).with(spec(json!({"podManagementPolicy": "Parallel"}))));
    let pods = s.pods("db");
    nodes.iter().for_each(|node| s.cordon(node, true));

    let answers = block_on(join_all(pods.iter().map(|pod| try_to_evict(&s.lab.api, pod))));
    let refused: Vec<_> = pods.iter().zip(answers).filter_map(|(pod, answer)| answer.unwrap().map(|_| pod)).collect();
    assert_eq!(refused.len(), 5);
    s.blocker(&s.drain(&objects::node(refused[0].text("/spec/nodeName")), none()), "Staggered");

    ["g", "h", "i", "j", "k", "l"].iter().for_each(|name| drop(s.node(name)));
    let others = nodes.iter().filter(|node| refused[0]["spec"]["nodeName"] != node.name());
    block_on(join_all(others.map(|node| Drainer::Karpenter.drain(&s.lab.api, node.name()))))
        .into_iter()
        .for_each(|drained| _ = drained.unwrap());
    s.gone(refused[0]);
    assert_eq!(check_availability(&s.history, &db).unwrap(), 6);
}

#[test]
fn neither_a_nodedrain_that_only_cordons_nor_a_second_kubectl_drain_trips_over_a_surged_pod() {
    let s = shared();
    let [node, pod, spare] = s.lone_replica_with_no_room("web", none());
    s.reports(&s.drain(&node, json!({"target": "Cordoned"})), "CordonOnly");
    s.ask_until_surged(&pod);
    s.give_it_time();
    s.cordon(&spare, false);
    s.kubectl_drain(&node);
    assert_eq!((pods_ever(&s, "web"), s.evictions_by_decant()), (2, 0));
}
