//! Tests of the fit check's verdicts and explanations on small made-up clusters.

use decant_api::names;
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    fixtures::{merge, object, ready, seeded},
    model::{BoundPodReader, BoundVolume, NodeCapacity, Pod, PodNeeds},
    pods::PodAction,
};

const HOST: &str = "kubernetes.io/hostname";

/// A made-up cluster. A node's zone is the first letter of its name, and the nodes whose names end in `!` are drained.
#[derive(Default)]
struct Cluster {
    inventory: Inventory,
    reader: BoundPodReader,
}

impl Cluster {
    /// Each node has 4 CPUs.
    fn of(nodes: &str) -> Self {
        nodes.split(' ').fold(Self::default(), |cluster, name| cluster.node(name, &json!({})))
    }

    fn node(mut self, name: &str, fields: &Value) -> Self {
        let mut base = ready("True");
        merge(
            &mut base,
            &json!({
                "metadata": {"labels": {HOST: name, "zone": name[..1]}},
                "status": {"allocatable": {"cpu": "4", "memory": "8Gi", "pods": "10"}},
            }),
        );
        let node: Value = object(name, base, fields.clone());
        self.inventory.nodes.push(NodeCapacity::read(&node.to_string()).unwrap());
        self
    }

    /// A pod of `app` on each of `nodes`.
    fn pods(self, app: &str, nodes: &str, spec: &Value) -> Self {
        nodes.split(' ').fold(self, |cluster, node| cluster.pod(app, node, json!({"spec": spec})))
    }

    fn pod(mut self, app: &str, node: &str, fields: Value) -> Self {
        let owner = json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": app, "uid": app, "controller": true});
        let metadata = json!({"namespace": "shop", "labels": {"app": app}, "ownerReferences": [owner]});
        let index = self.inventory.pods.len();
        let base = json!({"metadata": metadata, "spec": {"nodeName": node}});
        let json = object::<Value>(&format!("{app}{index}"), base, fields).to_string();
        self.inventory.pods.extend(self.reader.read(&json).unwrap());
        let pod: Pod = serde_json::from_str(&json).unwrap();
        let departure = Departure::of(&pod, PodNeeds::read(&json).unwrap(), PodAction::Evict);
        self.inventory.departures.insert(index, departure.unwrap());
        self
    }

    fn volume(mut self, claim: &str, key: &str, value: &str) -> Self {
        let terms =
            json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]}]});
        let spec = json!({"claimRef": {"namespace": "shop", "name": claim}, "csi": {"driver": "disks"}, "nodeAffinity": {"required": terms}});
        let json = json!({"metadata": {"name": claim}, "spec": spec, "status": {"phase": "Bound"}});
        let volume = BoundVolume::read(&json.to_string()).unwrap().unwrap();
        self.inventory.volumes.insert(volume.claim.clone(), volume);
        self
    }

    fn attach_limit(mut self, limit: i64) -> Self {
        self.inventory.nodes.iter_mut().for_each(|node| _ = node.attach_limits.insert("disks".to_owned(), limit));
        self
    }

    fn fit(&self) -> Fit {
        judge(&self.inventory, |node| node.name().ends_with('!'))
    }
}

fn cpu(cpus: impl ToString) -> Value {
    json!({"containers": [{"resources": {"requests": {"cpu": cpus.to_string()}}}]})
}

/// Returns a pod that requests `wanted` CPUs and has `actual` CPUs, and whose resize is pending for `reason`.
fn resized(wanted: i64, actual: i64, reason: &str) -> Value {
    let conditions = [json!({"type": "PodResizePending", "status": "True", "reason": reason})];
    json!({"spec": cpu(wanted), "status": {"containerStatuses": cpu(actual)["containers"], "conditions": conditions}})
}

fn with(mut spec: Value, more: &Value) -> Value {
    merge(&mut spec, more);
    spec
}

fn affinity(kind: &str, app: &str, key: &str) -> Value {
    let term = json!({"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key});
    json!({"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}})
}

fn spread(key: &str, fields: &Value) -> Value {
    let rule = json!({"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {"matchLabels": {"app": "web"}}});
    json!({"topologySpreadConstraints": [with(rule, fields)]})
}

fn port(address: &str) -> Value {
    json!({"containers": [{"ports": [{"hostPort": 80, "protocol": "TCP", "hostIP": address}]}]})
}

fn mounting(claim: &str) -> Value {
    json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]})
}

#[test]
fn each_filter_keeps_a_pod_off_and_is_named() {
    let terms = [json!({"matchExpressions": [{"key": HOST, "operator": "NotIn", "values": ["b"]}]})];
    let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
    let avoiding_b = json!({"affinity": {"nodeAffinity": required}});
    let (none, two) = (json!({}), || Cluster::of("a! b"));
    let other = |fields: Value| Cluster::of("a!").node("b", &fields).pods("web", "a!", &none);
    let gpu = json!({"spec": {"taints": [{"key": "gpu", "effect": "NoSchedule"}]}});
    let apart = |app| affinity("podAntiAffinity", app, HOST);
    for (cluster, reason) in [
        (Cluster::of("a!").pods("web", "a!", &none), "there is no other node"),
        (
            two().node("c", &gpu).pods("db", "b", &cpu(3)).pods("web", "a!", &cpu(2)),
            "1 node: taint gpu; 1: too little CPU",
        ),
        (two().pod("db", "b", resized(1, 3, "")).pods("web", "a!", &cpu(2)), "1 node: too little CPU"),
        (two().pod("db", "b", resized(3, 1, "Deferred")).pods("web", "a!", &cpu(2)), "1 node: too little CPU"),
        (two().volume("v", "zone", "a").pods("web", "a!", &mounting("v")), "1 node: cannot reach its volume"),
        (two().pods("web", "a!", &avoiding_b), "1 node: not its node selector or affinity"),
        (other(ready("False")), "1 node: not Ready"),
        (other(json!({"spec": {"unschedulable": true}})), "1 node: cordoned"),
        (other(json!({"status": {"allocatable": {"pods": "0"}}})), "1 node: too many pods"),
        (two().pods("web", "a!", &json!({"nodeSelector": {"zone": "a"}})), "1 node: not its node selector or affinity"),
        (two().pods("db", "b", &port("10.0.0.1")).pods("web", "a!", &port("")), "1 node: host port 80 is taken"),
        (two().pods("web", "a! b", &apart("web")), "1 node: pod anti-affinity"),
        (two().pods("db", "b", &apart("web")).pods("web", "a!", &none), "1 node: pod anti-affinity"),
        (two().pods("web", "a! a!", &apart("web")), "1 node: pod anti-affinity"),
        (two().pods("web", "a!", &affinity("podAffinity", "db", HOST)), "1 node: pod affinity"),
        (Cluster::of("a! b c").pods("web", "a! b c", &spread("zone", &none)), "2 nodes: topology spread"),
        (two().pods("web", "a! a!", &spread(HOST, &none)), "1 node: topology spread"),
        (
            Cluster::of("a! a b").volume("v", "zone", "a").pods("db", "a", &cpu(4)).pods(
                "web",
                "a!",
                &with(cpu(1), &mounting("v")),
            ),
            "1 node: cannot reach its volume; 1: too little CPU",
        ),
        (
            Cluster::of("a! a")
                .volume("v", "zone", "a")
                .volume("w", "zone", "a")
                .attach_limit(1)
                .pods("db", "a", &mounting("w"))
                .pods("web", "a!", &mounting("v")),
            "1 node: too many volumes of disks",
        ),
    ] {
        let fit = cluster.fit();
        let reasons: Vec<_> = fit.pods.iter().map(|pod| pod.reason.as_str()).collect();
        assert_eq!((fit.verdict, reasons), (Verdict::DoesNotFit, vec![reason]));
    }
}

#[test]
fn what_the_scheduler_allows_fits() {
    let (none, two) = (json!({}), || Cluster::of("a! b"));
    let terminating = json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}, "spec": cpu(4)});
    let zones = |fields| Cluster::of("a! b c").pods("web", "a! b c", &spread("zone", &fields));
    for (name, cluster) in [
        ("exactly full", two().pods("db", "b", &cpu(1)).pods("web", "a! a! a!", &cpu(1))),
        ("no controller", two().pod("web", "a!", json!({"metadata": {"ownerReferences": null}, "spec": cpu(9)}))),
        ("replaced already", Cluster::of("a!").pod("web", "a!", terminating.clone())),
        ("room once a pod has stopped", two().pod("db", "b", terminating).pods("web", "a!", &cpu(4))),
        ("another address", two().pods("db", "b", &port("10.0.0.1")).pods("web", "a!", &port("10.0.0.2"))),
        (
            "its company moves too",
            two().pods("web", "a!", &affinity("podAffinity", "db", HOST)).pods("db", "a!", &none),
        ),
        ("its own company", two().pods("web", "a! a!", &affinity("podAffinity", "web", HOST))),
        (
            "anti-affinity in another namespace",
            two()
                .pod(
                    "db",
                    "b",
                    json!({"metadata": {"namespace": "x"}, "spec": affinity("podAntiAffinity", "web", HOST)}),
                )
                .pods("web", "a!", &none),
        ),
        (
            "placeholders",
            two().pods("spare", "a! b", &with(cpu(2), &json!({"priority": -1}))).pods("web", "a!", &cpu(3)),
        ),
        ("pinned to its node", two().pods("web", "a!", &json!({"nodeSelector": {HOST: "a!"}}))),
        ("an infeasible resize", two().pod("db", "b", resized(4, 1, "Infeasible")).pods("web", "a!", &cpu(3))),
        ("a soft spread", zones(json!({"whenUnsatisfiable": "ScheduleAnyway"}))),
        ("a wide spread", zones(json!({"maxSkew": 2}))),
        ("a spread that leaves out cordoned nodes", zones(json!({"nodeTaintsPolicy": "Honor"}))),
    ] {
        assert_eq!(cluster.fit().verdict, Verdict::Fits, "{name}");
    }
}

#[test]
fn pods_add_up_and_so_does_the_shortfall() {
    let cluster = Cluster::of("a! a2! b c").pods("db", "b c", &cpu(1)).pods("web", "a! a! a2! a2!", &cpu("1750m"));
    let fit = cluster.fit();
    assert_eq!(fit.message, "2 pods would find no room; the cluster needs 3.5 more CPUs");
    assert_eq!(json!([fit.verdict, fit.shortfall]), json!(["DoesNotFit", {"cpu": "3.5"}]));
}

#[test]
fn a_held_node_is_no_room_and_its_pods_need_some() {
    let held = json!({"metadata": {"annotations": {names::HELD_SINCE: ""}}});
    let cluster = || Cluster::of("a! b").node("c", &held).pods("web", "a!", &cpu(3));
    assert_eq!(cluster().fit().verdict, Verdict::Fits);
    assert_eq!(cluster().pods("db", "c", &cpu(3)).fit().verdict, Verdict::DoesNotFit);
}

#[test]
fn a_pod_with_a_local_volume_waits_for_its_node() {
    let fit = Cluster::of("a! b").volume("v", HOST, "a!").pods("db", "a!", &mounting("v")).fit();
    assert_eq!((fit.verdict, fit.waiting_for_their_node.len()), (Verdict::Fits, 1));
}

#[test]
fn what_depends_on_luck_or_is_not_modelled_is_unknown() {
    let two = || Cluster::of("a! b");
    let shared = Cluster::of("a! a").volume("v", "zone", "a").attach_limit(1).pods("web", "a a!", &mounting("v"));
    let mut with_a_device_class =
        two().pods("web", "a!", &json!({"containers": [{"resources": {"requests": {"example.com/gpu": "1"}}}]}));
    with_a_device_class.inventory.device_resources.insert("example.com/gpu".to_owned());
    for (cluster, words) in [
        (Cluster::of("a! a2! b c").pods("small", "a! a!", &cpu(2)).pods("large", "a2!", &cpu(4)), "too little CPU"),
        (two().pods("web", "a!", &json!({"schedulerName": "volcano"})), "the pod uses the scheduler volcano"),
        (two().pods("web", "a!", &json!({"resourceClaims": [{"name": "gpu"}]})), "the pod claims devices"),
        (two().pods("web", "a!", &json!({"workloadRef": {"name": "w"}})), "part of a gang"),
        (two().pods("web", "a!", &json!({"schedulingGroup": {"podGroupName": "g"}})), "part of a gang"),
        (two().pod("web", "a!", json!({"status": {"extendedResourceClaimStatus": {}}})), "the pod claims devices"),
        (with_a_device_class, "which a DeviceClass provides"),
        (
            two().pods("spare", "a!", &json!({"priority": -1})).pods(
                "web",
                "a!",
                &json!({"preemptionPolicy": "Never"}),
            ),
            "may not preempt the negative-priority pods",
        ),
        (two().pods("web", "a!", &mounting("v")), "the pod's claim v is not bound"),
        (shared, "too many volumes"),
    ] {
        let fit = cluster.fit();
        assert!(fit.verdict == Verdict::Unknown && fit.pods[0].reason.contains(words), "{fit:?}");
    }
}

#[test]
fn a_pod_that_could_preempt_is_not_proven_to_lack_room() {
    for (fields, verdict, could_preempt) in [
        (json!({"priority": 10}), Verdict::Unknown, true),
        (json!({"priority": 10, "preemptionPolicy": "Never"}), Verdict::DoesNotFit, false),
        (json!({"priority": 0}), Verdict::DoesNotFit, false),
        (with(cpu(5), &json!({"priority": 10})), Verdict::DoesNotFit, false),
    ] {
        let fit = Cluster::of("a! b").pods("db", "b", &cpu(3)).pods("web", "a!", &with(cpu(2), &fields)).fit();
        assert_eq!((fit.verdict, fit.pods[0].could_preempt), (verdict, could_preempt), "{fields}");
    }
}

/// Whether `pods` fit into the `free` capacities, found by trying every assignment.
fn can_be_packed(pods: &[i64], free: &mut [i64]) -> bool {
    let Some((pod, rest)) = pods.split_first() else { return true };
    (0..free.len()).any(|node| {
        free[node] -= pod;
        let fits = free[node] >= 0 && can_be_packed(rest, free);
        free[node] += pod;
        fits
    })
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn no_verdict_contradicts_an_exhaustive_search(
        mut free in prop::collection::vec(0..=4_i64, 1..5),
        pods in prop::collection::vec(1..=4_i64, 1..7),
    ) {
        let mut cluster = Cluster::of("a!");
        for (index, free) in free.iter().enumerate() {
            cluster = cluster.node(&format!("b{index}"), &json!({})).pods("db", &format!("b{index}"), &cpu(4 - free));
        }
        let verdict = pods.iter().fold(cluster, |cluster, size| cluster.pods("web", "a!", &cpu(size))).fit().verdict;
        prop_assert_ne!(verdict, if can_be_packed(&pods, &mut free) { Verdict::DoesNotFit } else { Verdict::Fits });
        prop_assert!(pods.iter().sum::<i64>() <= free.iter().sum() || verdict == Verdict::DoesNotFit);
    }
}
