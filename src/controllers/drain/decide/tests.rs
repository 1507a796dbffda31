//! Tests of the decision, one reconcile at a time. Each case describes a cluster with a list of words, such as "queued"
//! or "deleted", and the test answers each read and write as that cluster would.

use std::collections::HashMap;

use decant_api::{ConditionType, names};
use decant_rules::{
    fixtures::{at, context, drain, merge, node, pod, seeded},
    model::{Mark, OnNode},
    policy::Policies,
};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::controllers::drain::{
    admission::AdmissionResult,
    cordon::MarkBackoff,
    eviction::{Attempts, ObservedPods},
    sorted_drains::{IsRequesterDone, SortedDrains},
    status::StatusNotes,
};

const NOW: i64 = 100;

/// The cluster that a case describes. Before any word is applied, it has a drain `d` that has been evicting since 0 s,
/// and a cordoned node with no pods left.
#[derive(Clone, Debug)]
struct World {
    node: Value,
    drain: Value,
    words: Vec<&'static str>,
}

/// What one reconcile did.
struct Outcome {
    /// The steps that the reconcile took and the requests that it asked for, in order.
    trace: Vec<String>,
    next: Result<Next>,
}

fn world(words: impl IntoIterator<Item = &'static str>) -> World {
    let annotations = json!({names::HELD_SINCE: at(0), names::ADDED: "unschedulable,conditions"});
    let status = json!({"admittedAt": at(0), "startedAt": at(0), "pods": {"total": 1, "remaining": 1}});
    let mut world = World {
        node: json!({"metadata": {"annotations": annotations}, "spec": {"unschedulable": true}}),
        drain: json!({"status": status}),
        words: words.into_iter().collect(),
    };
    for word in &world.words {
        let (node, drain) = match *word {
            "unmarked" => (json!({"metadata": null, "spec": null}), json!({})),
            "uncordoned" => (json!({"spec": null}), json!({})),
            "control-plane" => (json!({"metadata": {"labels": {names::CONTROL_PLANE[0]: ""}}}), json!({})),
            "replaced" => (json!({"metadata": {"uid": "later", "annotations": null}, "spec": null}), json!({})),
            "no-finalizer" => (json!({}), json!({"metadata": {"finalizers": []}, "status": null})),
            "no-uid" | "just-admitted" | "queued" | "undecided" => (json!({}), json!({"status": null})),
            "unrecorded" => (json!({}), json!({"status": {"startedAt": null, "pods": null}})),
            "cordon-only" => (json!({}), json!({"spec": {"target": "Cordoned"}})),
            "deleted" | "just-deleted" => (json!({}), json!({"metadata": {"deletionTimestamp": at(1)}})),
            // These words change neither the Node nor the drain.
            "new-cordon"
            | "no-node"
            | "second-drain"
            | "keeps-cordon"
            | "lapsed"
            | "command"
            | "stale"
            | "pod"
            | "late-pod"
            | "new-pod"
            | "in-flight"
            | "surged"
            | "unwatched"
            | "loading"
            | "peer-down"
            | "node-changes"
            | "fail-Finalizer"
            | "fail-FreshNode"
            | "fail-Marks"
            | "fail-PodContext"
            | "fail-FreshPods"
            | "fail-LoadBalancerLabel" => continue,
            _ => panic!("unknown word {word}"),
        };
        merge(&mut world.node, &node);
        merge(&mut world.drain, &drain);
    }
    if world.is("no-uid") {
        world.drain["spec"]["nodeUID"] = Value::Null;
    }
    world
}

impl World {
    fn is(&self, word: &str) -> bool {
        self.words.contains(&word)
    }

    fn node(&self) -> Option<Node> {
        let mut node = (*node("n", self.node.clone())).clone();
        node.track_durations(None, at(if self.is("new-cordon") { NOW } else { 0 }));
        (!self.is("no-node")).then_some(node)
    }

    fn drains(&self, node: Option<&Node>) -> SortedDrains {
        let second = self.is("second-drain").then(|| drain("e", world([]).drain));
        let admission = |drain: &NodeDrain| match () {
            () if drain.is_admitted() || (self.is("just-admitted") && !self.is("command")) => {
                Some(AdmissionResult::Admitted)
            }
            () if self.is("undecided") && !self.is("command") => None,
            () => Some(AdmissionResult::Wait(Wait::new(Reason::Queued, ""))),
        };
        let is_requester_done: IsRequesterDone =
            if self.is("lapsed") { |drain, _| drain.name() == "d" } else { |_, _| false };
        SortedDrains::new(
            [drain("d", self.drain.clone())].into_iter().chain(second).collect(),
            node,
            admission,
            is_requester_done,
        )
    }

    fn reconcile(&self) -> Outcome {
        let node = self.node();
        let (drains, backoff, notes) = (self.drains(node.as_ref()), MarkBackoff::default(), StatusNotes::default());
        let cordon = if self.is("keeps-cordon") { OnRelease::KeepCordoned } else { OnRelease::Uncordon };
        let on_release: HashMap<_, _> =
            (!self.is("just-deleted")).then(|| ("d-uid".into(), cordon)).into_iter().collect();
        let (mut facts, mut attempts, mut trace) = (Facts::default(), Attempts::default(), Vec::new());
        let (mut is_watched, mut is_loaded) = (node.is_some() && !self.is("unwatched"), !self.is("loading"));
        let mut has_unread_context = self.is("new-pod");
        for _ in 0..20 {
            let seen = Snapshot {
                scope: if self.is("command") { Scope::ReleaseOnly } else { Scope::Everything },
                node: node.as_ref(),
                drains: &drains,
                policies: Policies::default(),
                stale: self.is("stale").then_some(Error::NotLeader),
                outage_checks_end_by: None,
                pods: is_watched.then(|| PodWatch {
                    is_loaded,
                    problem: None,
                    has_unread_context,
                    may_have_surged_pod: !is_loaded || self.is("surged"),
                    has_evictions_in_flight: self.is("in-flight"),
                    attempts: &attempts,
                }),
                backoff: &backoff,
                on_release: &on_release,
                notes: &notes,
                now: at(NOW),
            };
            let Decision { steps, then } = decide(&seen, &facts);
            for step in &steps {
                match step {
                    Step::WatchPods => (is_watched, is_loaded) = (true, false),
                    Step::StopWatchingPods => is_watched = false,
                    Step::Evict(_) | Step::WithdrawEvictions | Step::Surge(..) => assert!(is_watched),
                    _ => {}
                }
                trace.extend(describe(step, node.as_ref()));
            }
            drop(steps);
            let need = match then {
                Then::Return(next) => return Outcome { trace, next },
                Then::Ask(need) => need,
            };
            let name = need.name();
            facts.pods = None;
            trace.extend((name != "Pods").then(|| name.to_owned()));
            match need {
                _ if self.is(&format!("fail-{name}")) => {
                    (facts.failure, facts.left_without_finalizer) =
                        (Some(Error::NotLeader), Some(drain("d", self.drain.clone())));
                }
                Need::Write(Write::Marks(wanted))
                    if mark_change(node.as_ref().unwrap(), &wanted, at(NOW)).is_none() =>
                {
                    facts.marks_are_applied = true;
                }
                Need::Write(Write::Marks(_) | Write::Finalizer(_)) | Need::Read(Read::ReadsBeforeRelease(_)) => {
                    return Outcome { trace, next: Ok(Next::Now) };
                }
                Need::Read(Read::FreshNode) => facts.node_is_fresh = true,
                Need::Read(Read::PodContext) => has_unread_context = false,
                Need::Read(Read::Pods(_)) => {
                    let has_pod = self.is("pod") || self.is("new-pod") || (self.is("late-pod") && facts.pods_are_fresh);
                    let pods = Vec::from_iter(has_pod.then(|| pod("p", json!({}))));
                    attempts.observe(&pods, at(NOW));
                    facts.pods = Some(ObservedPods {
                        contexts: pods.into_iter().map(context).collect(),
                        ..ObservedPods::default()
                    });
                }
                Need::Read(Read::ControlPlane(_)) if self.is("peer-down") => {
                    facts.control_plane = Some(Err(Wait::new(Reason::ControlPlaneBusy, "")));
                }
                Need::Read(Read::ControlPlane(_)) => facts.control_plane = Some(Ok(())),
                Need::Read(Read::FreshPods) => facts.pods_are_fresh = true,
                Need::Write(Write::LoadBalancerLabel) if self.is("node-changes") => {
                    facts.last_node_read = Some(NodeRead::Changed);
                }
                Need::Write(Write::LoadBalancerLabel) => facts.last_node_read = Some(NodeRead::Unchanged),
            }
        }
        panic!("the reconcile does not end: {trace:?}")
    }
}

/// Names a step for the trace. Returns `None` for an eviction plan that evicts nothing.
fn describe(step: &Step, node: Option<&Node>) -> Option<String> {
    Some(match step {
        Step::Evict(plan) if plan.due.is_empty() => return None,
        Step::WriteStatus(update) => {
            let reason = update.status.conditions.reason(ConditionType::Drained);
            format!("{}:{}", update.drain.name(), reason.map_or("recorded", <&str>::from))
        }
        Step::RestoreNode(wanted, _) => {
            let change = mark_change(node.unwrap(), wanted, at(NOW)).unwrap();
            if change.removed.contains(&Mark::Unschedulable) { "Uncordon" } else { "RestoreNode" }.to_owned()
        }
        other => <&str>::from(other).to_owned(),
    })
}

#[test]
fn each_situation_leads_to_its_steps() {
    let (now, change, done) = (Some(Next::Now), Some(Next::OnChange), Some(Next::Done));
    let after = |seconds| Some(Next::At(at(NOW + seconds)));
    for (words, trace, next) in [
        // The drain's own fields are stored before the Node is changed.
        ("no-finalizer unmarked", "Finalizer", now),
        ("no-finalizer unmarked fail-Finalizer", "Finalizer d:DrainError", None),
        ("no-uid unmarked", "d:recorded", now),
        ("just-admitted unmarked unwatched", "d:recorded", now),
        ("undecided unmarked unwatched", "Marks", done),
        ("queued unmarked unwatched", "Marks", now),
        ("no-node", "FreshNode d:NodeGone", done),
        ("no-node no-uid", "FreshNode d:NodeNotFound", done),
        ("no-node fail-FreshNode", "FreshNode", None),
        // Evicting.
        ("unmarked pod", "Marks", now),
        ("uncordoned pod", "Marks", now),
        ("uncordoned pod in-flight fail-Marks", "Marks WithdrawEvictions d:DrainError", None),
        ("unmarked unwatched pod", "Marks", now),
        ("unmarked unwatched pod fail-Marks", "Marks WatchPods d:DrainError", None),
        ("unwatched unrecorded pod", "Marks WatchPods", change),
        ("unrecorded pod", "Marks d:Draining", change),
        ("unrecorded pod", "Marks d:Draining", change),
        ("pod", "Marks Evict d:Draining", after(10)),
        ("new-pod", "Marks PodContext Evict d:Draining", after(10)),
        ("new-pod fail-PodContext", "Marks PodContext d:DrainError", None),
        ("pod stale in-flight", "Marks WithdrawEvictions d:DrainError", None),
        ("pod cordon-only", "Marks d:CordonOnly", change),
        ("pod lapsed uncordoned", "Marks", change),
        // Confirming.
        ("new-cordon", "Marks d:Draining", after(1)),
        ("", "Marks FreshPods LoadBalancerLabel d:Drained", change),
        ("late-pod", "Marks FreshPods Evict d:Draining", after(10)),
        ("node-changes", "Marks FreshPods LoadBalancerLabel d:Draining", change),
        ("fail-FreshPods", "Marks FreshPods d:DrainError", None),
        ("control-plane", "Marks ControlPlane FreshPods LoadBalancerLabel d:Drained", change),
        ("control-plane peer-down", "Marks ControlPlane d:ControlPlaneBusy", after(2)),
        // Releasing.
        ("just-deleted in-flight", "WithdrawEvictions ReadsBeforeRelease", now),
        ("deleted pod", "Marks Uncordon", now),
        ("deleted keeps-cordon", "Marks RestoreNode", now),
        ("deleted in-flight", "Marks", change),
        ("deleted surged", "Marks", change),
        ("deleted loading", "Marks", change),
        ("deleted unwatched", "WatchPods Marks", change),
        ("deleted unmarked", "Marks RemoveFinalizers", change),
        ("deleted second-drain pod in-flight", "Marks Evict e:Draining RemoveFinalizers", change),
        ("deleted no-node", "RemoveFinalizers", done),
        ("deleted replaced", "Marks RemoveFinalizers", change),
        ("deleted replaced surged", "Marks", change),
        // Releasing when a CLI command stands in for the controller.
        ("command just-deleted unwatched", "WatchPods ReadsBeforeRelease", now),
        ("command deleted unwatched", "WatchPods", change),
        ("command deleted pod", "Uncordon", now),
        ("command deleted surged", "", change),
        ("command deleted second-drain pod", "RemoveFinalizers", change),
        ("command uncordoned pod", "", done),
    ] {
        let outcome = world(words.split_whitespace()).reconcile();
        assert_eq!((outcome.trace.join(" ").as_str(), outcome.next.ok()), (trace, next), "{words}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 4000, ..seeded() })]

    #[test]
    fn no_situation_breaks_a_promise(words in prop::collection::vec(prop::sample::select(vec![
        "unmarked", "uncordoned", "control-plane", "replaced", "no-finalizer", "no-uid", "just-admitted", "queued", "undecided",
        "unrecorded", "cordon-only", "deleted", "deleted", "just-deleted", "new-cordon", "no-node", "keeps-cordon", "lapsed",
        "second-drain", "command", "stale", "pod", "pod", "late-pod", "new-pod", "in-flight", "surged", "unwatched", "loading",
        "peer-down", "node-changes", "fail-Finalizer", "fail-FreshNode", "fail-Marks", "fail-PodContext", "fail-FreshPods",
        "fail-LoadBalancerLabel",
    ]), 0..6)) {
        let world = world(words);
        let (Outcome { trace, .. }, node) = (world.reconcile(), world.node());
        let drains = world.drains(node.as_ref());
        let did = |what: &str| trace.iter().position(|done| done.ends_with(what));
        let any = |words: &str| words.split(' ').any(|word| world.is(word));
        let is_cordoned = node.as_ref().is_some_and(|node| node.is_out_of_service() && node.spec.unschedulable);

        if did("Evict").is_some() {
            prop_assert!(is_cordoned && !any("stale command fail-Marks"));
            prop_assert!(drains.admitted_drains.iter().any(|drain| drain.is_admitted() && drain.remaining_pods() > 0));
            prop_assert!(!world.is("new-pod") || did("PodContext") < did("Evict") && did("PodContext").is_some());
        }
        if let Some(drained) = did(":Drained") {
            prop_assert!(is_cordoned && !any("pod new-pod late-pod new-cordon stale node-changes fail-FreshPods"));
            prop_assert!(!(world.is("control-plane") && world.is("peer-down")));
            prop_assert!(did("FreshPods").is_some() && did("FreshPods") < did("LoadBalancerLabel") && did("LoadBalancerLabel") < Some(drained));
        }
        if did(":NodeGone").is_some() {
            prop_assert!(did("FreshNode").is_some() && !world.is("fail-FreshNode"));
        }
        if did("Uncordon").is_some() {
            prop_assert!(drains.admitted_drains.is_empty() && !any("just-deleted keeps-cordon"));
            prop_assert!(!node.as_ref().unwrap().is_out_of_service() || !any("in-flight surged loading unwatched"));
        }
        if did("RemoveFinalizers").is_some() && let Some(node) = node.filter(|node| drains.deleted[0].is_for(node)) {
            prop_assert!(!world.is("just-deleted") && (!node.is_out_of_service() || world.is("second-drain")));
        }
        if world.is("command") {
            prop_assert!(["Marks", "Finalizer", "FreshPods"].into_iter().all(|need| did(need).is_none()));
        }
    }
}
