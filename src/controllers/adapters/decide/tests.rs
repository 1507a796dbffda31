//! Tests of the decisions for Machines of Cluster API and OpenShift. Each test describes a Machine and the objects
//! around it with a few keywords, and runs the decision against that description without an API server.

use decant_api::Target;
use decant_rules::{
    fixtures::{at, condition, drain, merge, node, object, ready, seeded, unready_for},
    model::MachineSystem,
};
use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::controllers::adapters::deletion_order::DeletionOrder;

const EXCLUDE: &str = "machine.cluster.x-k8s.io/exclude-node-draining";

fn of_a_control_plane() -> Value {
    let owner = json!({"apiVersion": "a", "kind": "KubeadmControlPlane", "name": "k", "uid": "u", "controller": true});
    json!({"metadata": {"ownerReferences": [owner]}})
}

/// Builds a Machine with its Cluster, its namespace, its Node and its NodeDrain. By default, decant serves the Machine,
/// and the Machine's own controller waits only for decant's hook. Each keyword changes one thing about that.
fn fields(words: &[&str]) -> ([Value; 4], Option<Value>) {
    let waiting = condition("Deleting", true, "WaitingForPreDrainHook");
    let mut machine = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "metadata": {"namespace": "f", "deletionTimestamp": at(0), "annotations": {names::CLUSTER_API_HOOK: ""}},
        "spec": {"clusterName": "c", "providerID": "p", "infrastructureRef": {"apiGroup": "g", "kind": "K", "name": "h"}},
        "status": {"nodeRef": {"name": "n"}, "conditions": [waiting]},
    });
    let (mut cluster, mut namespace) = (json!({}), json!({"metadata": {"labels": {names::SERVE: "true"}}}));
    let (mut of_node, mut of_drain) = (json!({"spec": {"providerID": "P"}}), None);
    let annotated = |key: &str, value: Value| json!({"metadata": {"annotations": {key: value}}});
    let labelled = |value: Value| json!({"metadata": {"labels": {names::SERVE: value}}});
    for word in words {
        let mut reports = |holds, reason, is_admitted: bool| {
            let status =
                json!({"admittedAt": is_admitted.then(|| at(0)), "conditions": [condition("Drained", holds, reason)]});
            of_drain = Some(json!({"spec": {"purpose": "Removal"}, "status": status}));
        };
        match *word {
            "living" => merge(&mut machine, &json!({"metadata": {"deletionTimestamp": null}})),
            "unhooked" => merge(&mut machine, &annotated(names::CLUSTER_API_HOOK, Value::Null)),
            "handed-over" => {
                merge(&mut machine, &annotated(names::CLUSTER_API_HOOK, Value::Null));
                merge(&mut machine, &annotated(names::DRAIN_RESULT, json!("Drained")));
            }
            "other-hook" => {
                merge(&mut machine, &annotated("pre-drain.delete.hook.machine.cluster.x-k8s.io", json!("")));
            }
            "not-waiting" => merge(&mut machine, &json!({"status": {"conditions": []}})),
            "moved" => merge(&mut machine, &annotated(names::DELETE_FOR_MOVE, json!(""))),
            "paused" => merge(&mut machine, &annotated("cluster.x-k8s.io/paused", json!(""))),
            "excluded" => merge(&mut machine, &annotated(EXCLUDE, json!(""))),
            "forgotten" => merge(&mut machine, &annotated(names::FORGOTTEN, json!(""))),
            "of-shard-b" => merge(&mut machine, &annotated(names::SHARD, json!("b"))),
            "begun" => merge(&mut machine, &annotated(names::DRAIN_SINCE, json!(at(0)))),
            "timeout" => merge(&mut machine, &json!({"spec": {"deletion": {"nodeDrainTimeoutSeconds": 60}}})),
            "long-timeout" => merge(&mut machine, &json!({"spec": {"nodeDrainTimeout": "1.5h"}})),
            "no-node-ref" => merge(&mut machine, &json!({"status": {"nodeRef": null}})),
            "left-etcd" => merge(&mut machine, &of_a_control_plane()),
            "second" => {
                merge(&mut machine, &of_a_control_plane());
                merge(&mut machine, &annotated(names::KUBEADM_CLEANUP_HOOK, json!("")));
            }
            "machine-true" => merge(&mut machine, &labelled(json!("true"))),
            "machine-b" => merge(&mut machine, &labelled(json!("b"))),
            "cluster-false" => merge(&mut cluster, &labelled(json!("false"))),
            "unlabelled" => merge(&mut namespace, &labelled(Value::Null)),
            "cluster-paused" => merge(&mut cluster, &json!({"spec": {"paused": true}})),
            "cluster-annotated" => merge(&mut cluster, &annotated("cluster.x-k8s.io/paused", json!(""))),
            "cluster-deleted" => merge(&mut cluster, &json!({"metadata": {"deletionTimestamp": at(0)}})),
            "other-host" => merge(&mut of_node, &json!({"spec": {"providerID": "q"}})),
            "dead" => merge(&mut of_node, &unready_for("Unknown", 200)),
            "unready" => merge(&mut of_node, &ready("Unknown")),
            "queued" => reports(false, "Queued", false),
            "locked-out" => reports(false, "ControlPlaneBusy", false),
            "blocked" => reports(false, "Blocked", true),
            "drained" => reports(true, "Drained", true),
            "was-queued" => merge(&mut machine, &annotated(names::DRAIN_SINCE, json!(names::DRAIN_IS_QUEUED))),
            "withheld" => reports(false, "ControlPlaneBusy", true),
            "lone-replica" => {
                reports(false, "Blocked", true);
                let pod = json!({"namespace": "a", "name": "a", "uid": "a"});
                let blocker = json!({"pod": pod, "reason": "BudgetUnsatisfiable", "needsAction": true, "since": at(0), "message": "", "suggestion": "Surge"});
                of_drain.iter_mut().for_each(|drain| drain["status"]["blockers"] = json!([blocker]));
            }
            "evicts" => of_drain.iter_mut().for_each(|drain| drain["spec"]["defaultAction"] = json!("Evict")),
            "no-engine" | "no-cluster" | "unreachable" | "connecting" | "node-gone" | "late-pods" | "peer-down"
            | "local-volume" | "host-going" => {}
            _ => panic!("unknown word {word}"),
        }
    }
    ([machine, cluster, namespace, of_node], of_drain)
}

fn decided(words: &[&str]) -> Decision {
    let ([machine, cluster, namespace, of_node], of_drain) = fields(words);
    let has = |word| words.contains(&word);
    let (machine, node) = (object("m", machine, json!({})), node("n", of_node));
    let (drain, failure) = (of_drain.map(|fields| drain("d", fields)), Wait::new(Reason::ClusterUnavailable, "down"));
    // This Machine was deleted in the same second, and its name comes first.
    let older = object("a", fields(&[]).0[0].clone(), of_a_control_plane());
    let surroundings = Surroundings {
        deletion_order: DeletionOrder::of(&machine, &[older], &[]),
        cluster: (!has("no-cluster")).then(|| object("c", cluster, json!({}))),
        namespace: Some(object("f", namespace, json!({}))),
    };
    let view = match () {
        () if has("unreachable") => NodeView::Unavailable(&failure),
        () if has("connecting") => NodeView::Loading,
        () if has("node-gone") => NodeView::Absent,
        () => NodeView::Present(&node, drain.as_deref()),
    };
    let no_engine = Wait::new(Reason::NoEngine, "");
    let seen = Snapshot {
        engine_problem: has("no-engine").then_some(&no_engine),
        machine: &machine,
        surroundings: &surroundings,
        shard: "true",
        rules: &DrainRules::default(),
        node: view,
        now: at(100),
    };
    let mut facts = Facts::default();
    loop {
        match decide(&seen, &facts) {
            Ok(decision) => {
                assert!(facts.is_machine_fresh || !takes_the_hook_off(&decision), "{words:?}");
                assert!(facts.is_machine_fresh || decision.drain != DrainChange::Withdraw, "{words:?}");
                return decision;
            }
            Err(Need::Read(Read::FreshMachine)) => facts.is_machine_fresh = true,
            Err(Need::Read(Read::Infrastructure)) => facts.is_infrastructure_going = Some(has("host-going")),
            Err(Need::Read(Read::FreshNode)) => facts.fresh_node = Some(Ok(())),
            Err(Need::Write(Write::Request(request))) => {
                assert!(facts.is_machine_fresh && request.spec.target == Target::Drained, "{words:?}");
                return Decision { patch: Some(json!("request")), ..Decision::default() };
            }
            Err(Need::Read(Read::LocalVolumes)) if has("local-volume") => {
                facts.local_volumes = Some(Err(Wait::new(Reason::LocalVolumes, "")));
            }
            Err(Need::Read(Read::LocalVolumes)) => facts.local_volumes = Some(Ok(())),
            Err(Need::Read(Read::Safety)) if has("late-pods") => {
                facts.safety = Some(Err(Wait::new(Reason::LatePods, "")));
            }
            Err(Need::Read(Read::Safety)) if has("peer-down") => {
                facts.safety = Some(Err(Wait::new(Reason::ControlPlaneBusy, "")));
            }
            Err(Need::Read(Read::Safety)) => facts.safety = Some(Ok(Vec::new())),
        }
    }
}

fn written<'a>(decision: &'a Decision, key: &str) -> Option<&'a Value> {
    decision.patch.as_ref()?.pointer("/metadata/annotations")?.get(key)
}

fn takes_the_hook_off(decision: &Decision) -> bool {
    written(decision, names::CLUSTER_API_HOOK) == Some(&Value::Null)
}

fn summary(decision: &Decision) -> String {
    let result = written(decision, names::DRAIN_RESULT).and_then(Value::as_str).map(str::to_owned);
    let words = [
        (decision.patch == Some(json!("request")), "request"),
        (written(decision, names::CLUSTER_API_HOOK).is_some_and(Value::is_string), "hook"),
        (takes_the_hook_off(decision), "unhook"),
        (written(decision, MachineSystem::ClusterApi.exclude_annotation()).is_some(), "exclude"),
        (decision.drain == DrainChange::Suspend, "suspend"),
        (decision.drain == DrainChange::Withdraw, "withdraw"),
        (written(decision, names::DRAIN_SINCE) == Some(&json!(decant_core::stamp(at(100)))), "start"),
        (written(decision, names::DRAIN_SINCE) == Some(&json!(names::DRAIN_IS_QUEUED)), "queue"),
        (written(decision, names::DRAIN_SINCE).is_some_and(Value::is_null) && result.is_none(), "stop"),
    ];
    let words = words.into_iter().filter(|(holds, _)| *holds).map(|(_, word)| word.to_owned());
    words
        .chain(result.or(decision.report.as_ref().map(|report| report.reason.to_string())))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_state_leads_to_its_step() {
    for (words, expected) in [
        ("living unhooked", "hook"),
        ("living", ""),
        ("living unhooked paused", "suspend"),
        ("living unlabelled", "unhook suspend"),
        ("living cluster-false", "unhook suspend"),
        ("living cluster-false machine-true", ""),
        ("living machine-b", "unhook suspend"),
        ("living machine-b of-shard-b", ""),
        ("living unlabelled of-shard-b", "unhook suspend"),
        ("living unhooked forgotten", "suspend"),
        ("living unlabelled no-cluster", "suspend"),
        ("unhooked", ""),
        ("machine-true", "request"),
        ("not-waiting", "suspend"),
        ("moved", "suspend"),
        ("cluster-deleted blocked begun", "suspend stop NotRequested"),
        ("cluster-annotated", "request"),
        ("blocked unready host-going", "unhook suspend Skipped"),
        ("queued unready host-going", "unhook suspend Skipped"),
        ("blocked unready host-going local-volume", "LocalVolumes"),
        ("cluster-paused drained", "suspend Paused"),
        ("other-hook", "suspend HookPresent"),
        ("no-node-ref", "unhook suspend Skipped"),
        ("left-etcd", "unhook suspend Skipped"),
        ("excluded blocked", "unhook suspend Skipped"),
        ("excluded local-volume", "suspend LocalVolumes"),
        ("drained local-volume", "LocalVolumes"),
        ("blocked begun timeout local-volume", "LocalVolumes"),
        ("unhooked blocked", "suspend HookRemoved"),
        ("node-gone", "unhook suspend NodeGone"),
        ("other-host", "suspend start NodeAmbiguous"),
        ("drained", "unhook exclude Drained"),
        ("drained late-pods", "start LatePods"),
        ("drained peer-down begun timeout", "queue ControlPlaneBusy"),
        ("withheld begun timeout", "queue ControlPlaneBusy"),
        ("unreachable was-queued timeout", "ClusterUnavailable"),
        ("blocked no-engine begun timeout", "unhook suspend TimedOut"),
        ("lone-replica begun", "Blocked"),
        ("lone-replica begun evicts", "request"),
        ("blocked timeout", "start Blocked"),
        ("blocked begun", "Blocked"),
        ("blocked begun long-timeout", "Blocked"),
        ("blocked begun timeout", "unhook exclude suspend TimedOut"),
        ("unreachable begun timeout", "unhook exclude suspend TimedOut"),
        ("connecting begun timeout", ""),
        ("queued begun timeout", "queue Queued"),
        ("locked-out", "queue ControlPlaneBusy"),
        ("locked-out dead", "unhook suspend Skipped"),
        ("locked-out unready", "queue ControlPlaneBusy"),
        ("queued dead", "queue Queued"),
        ("second", "queue ControlPlaneBusy"),
        ("second dead", "queue ControlPlaneBusy"),
        ("second unreachable begun timeout", "queue ControlPlaneBusy"),
        ("second blocked begun timeout", "withdraw queue ControlPlaneBusy"),
        ("second blocked other-hook", "withdraw queue ControlPlaneBusy"),
        ("second drained", "withdraw queue ControlPlaneBusy"),
        ("second drained handed-over", "Drained"),
        ("second blocked paused", "suspend Paused"),
    ] {
        assert_eq!(summary(&decided(&words.split(' ').collect::<Vec<_>>())), expected, "{words}");
    }
}

const WORDS: &[&str] = &[
    "living",
    "unhooked",
    "other-hook",
    "not-waiting",
    "moved",
    "paused",
    "excluded",
    "forgotten",
    "begun",
    "timeout",
    "machine-b",
    "cluster-paused",
    "cluster-deleted",
    "no-cluster",
    "other-host",
    "dead",
    "queued",
    "locked-out",
    "blocked",
    "drained",
    "unreachable",
    "connecting",
    "node-gone",
    "late-pods",
    "peer-down",
    "second",
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_held_machine_is_not_drained_and_only_a_drain_or_a_timeout_hands_one_over(
        words in prop::collection::vec(prop::sample::select(WORDS), 0..5),
        state in prop::sample::select(vec![&[][..], &["drained"], &["begun", "timeout"]]),
    ) {
        let words = [state, &words].concat();
        let (decision, any) = (decided(&words), |some: &[&str]| some.iter().any(|word| words.contains(word)));
        let (summary, is_held) = (summary(&decision), any(&["moved", "paused", "cluster-paused", "cluster-deleted", "no-cluster"]));
        let is_not_its_turn = is_held || any(&["living", "unhooked", "other-hook", "not-waiting", "excluded", "forgotten", "machine-b", "second"]);
        prop_assert!(!is_held || !takes_the_hook_off(&decision));
        prop_assert!(!is_not_its_turn || !(summary.contains("request") || summary.contains("exclude")));
        if summary.contains("exclude") {
            let is_safe = any(&["drained"]) && !any(&["late-pods", "peer-down", "unreachable", "other-host", "node-gone"]);
            let is_drained = decision.report.unwrap().reason.means_drained();
            prop_assert!(if is_drained { is_safe } else { any(&["timeout"]) && any(&["begun"]) }, "{}", summary);
        }
    }
}
