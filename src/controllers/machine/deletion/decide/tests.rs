//! Tests of the decisions in a Machine's deletion. Each test describes a Machine, its Node and its NodeDrain with a few
//! keywords, and runs the decision against that description without an API server.

use decant_rules::fixtures::{at, condition, drain, machine, merge, node, ready, seeded};
use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;

/// A deleted Machine and its surroundings, described by words.
#[derive(Clone, Debug)]
struct World {
    machine: Value,
    node: Option<Value>,
    /// The Machine's link when there is no Node.
    unlinked: Link,
    drain: Option<Value>,
    facts: Facts,
}

fn world(words: &str) -> World {
    let mut world = World {
        machine: json!({"metadata": {"deletionTimestamp": at(0)}, "status": {"nodeRef": {"name": "n", "uid": "n-uid"}}}),
        node: Some(json!({})),
        unlinked: Link::None,
        drain: None,
        facts: Facts {
            is_uninstalled: Some(false),
            no_node: true,
            volumes: Some(Vec::new()),
            local_volumes: Some(Ok(())),
            final_check: Some(Ok(None)),
            final_check_again: Some(Ok(())),
            host: Some(Err(Wait::new(Reason::DeletingInfrastructure, String::new()))),
            failure: None,
        },
    };
    words.split_whitespace().for_each(|word| world.add(word));
    world
}

impl World {
    fn add(&mut self, word: &str) {
        let mut annotate = |key: &str| merge(&mut self.machine, &json!({"metadata": {"annotations": {key: ""}}}));
        let mut change_node = |fields| {
            if let Some(node) = &mut self.node {
                merge(node, &fields);
            }
        };
        let reporting = |r#type, holds, reason| json!({"status": {"conditions": [condition(r#type, holds, reason)]}});
        match word {
            "pre-drain" => annotate("pre-drain.hook.decant.dev/a"),
            "pre-terminate" => annotate("pre-terminate.hook.decant.dev/a"),
            "confirm" => annotate(names::CONFIRM_HOOK),
            "excluded" => annotate(names::EXCLUDE_DRAINING[0]),
            "paused" => annotate(names::PAUSED[0]),
            "keep" => annotate(names::KEEP_NODE),
            key if key.contains('/') => {
                assert!([names::PAUSED, names::EXCLUDE_DRAINING, names::EXCLUDE_VOLUME_WAIT].concat().contains(&key));
                annotate(key);
            }
            "control-plane" => change_node(json!({"metadata": {"labels": {names::CONTROL_PLANE[1]: ""}}})),
            "unreachable" => change_node(decant_rules::fixtures::unready_for("Unknown", 300)),
            "blip" => change_node(ready("Unknown")),
            "fenced" => {
                change_node(json!({"spec": {"taints": [{"key": names::OUT_OF_SERVICE_TAINT, "effect": "NoExecute"}]}}));
            }
            "gone" => (self.node, self.drain) = (None, None),
            "infrastructure" => {
                self.machine["spec"]["infrastructureRef"] = json!({"kind": "VM", "name": "vm"});
                self.facts.final_check = Some(Ok(Some("vm".into())));
            }
            "mistyped" => self.facts.final_check = Some(Ok(None)),
            "reregistered" => self.unlinked = Link::InDoubt(Reason::NodeAmbiguous, String::new()),
            "unreadable-volumes" => (self.facts.volumes, self.facts.failure) = (None, Some(Error::NotLeader)),
            "unreadable-crd" => (self.facts.is_uninstalled, self.facts.failure) = (None, Some(Error::NotLeader)),
            "timeout" => self.machine["spec"]["volumeDetachTimeout"] = json!("10s"),
            "drained" => self.drain = Some(reporting("Drained", true, "Drained")),
            "gave-up" => self.drain = Some(reporting("Drained", false, "GaveUp")),
            "released" => self.drain = None,
            "busy" | "locked" => {
                let mut fields = reporting("Cordoned", word == "locked", "ControlPlaneBusy");
                fields["spec"] = json!({"target": "Cordoned"});
                self.drain = Some(fields);
            }
            "volumes" => self.facts.volumes = Some(vec!["pv".into()]),
            "late-pods" => self.facts.final_check = Some(Err(Wait::new(Reason::LatePods, String::new()))),
            "peer-died" => self.facts.final_check_again = Some(Err(Wait::new(Reason::ControlPlaneBusy, String::new()))),
            "never-linked" => self.machine["status"] = json!({}),
            "workload-came" => {
                self.drain.as_mut().unwrap()["status"]["pods"] = json!({"total": 1, "remaining": 1});
            }
            "host-ended" => self.facts.host = Some(Ok(())),
            "uninstall" => self.facts.is_uninstalled = Some(true),
            _ => panic!("unknown word {word}"),
        }
    }

    fn decide(&self, seconds: i64) -> Result<Decision, Need> {
        let link = self.node.clone().map_or(self.unlinked.clone(), |fields| Link::Node(node("n", fields)));
        let (machine, drain) =
            (machine("m", self.machine.clone()), self.drain.clone().map(|fields| drain("d", fields)));
        decide(&Snapshot {
            machine: &machine,
            link: &link,
            drain: drain.as_deref(),
            facts: &self.facts,
            now: at(seconds),
        })
    }

    fn step(&mut self, seconds: i64) -> Decision {
        let decision = self.decide(seconds).unwrap();
        if decision.step != Step::KeepNode {
            self.machine["status"] = json!(decision.status);
        }
        decision
    }

    /// Decides several times, and returns where the deletion settles: the stage, the reason of the first condition that
    /// is not true, and the step.
    fn rest(&mut self, seconds: i64) -> (Stage, Option<Reason>, Step) {
        let Decision { status, step, .. } = (0..4).map(|_| self.step(seconds)).last().unwrap();
        let mut waiting =
            [Drained, VolumesDetached, Terminable].into_iter().filter_map(|r#type| status.conditions.get(r#type));
        (
            status.deletion_stage.unwrap(),
            waiting.find(|condition| !condition.is_true()).and_then(decant_api::Condition::known_reason),
            step,
        )
    }
}

const DRAIN: Step = Step::Request(Target::Drained);
const LOCK: Step = Step::Request(Target::Cordoned);
const DONE: (Stage, Option<Reason>, Step) = (Stage::DeletingNode, None, Step::DeleteNode);

#[test]
fn each_check_holds_what_it_should() {
    use Stage::*;
    for (words, expected) in [
        ("", (Draining, Some(Reason::Draining), DRAIN)),
        ("pre-drain", (PreDrainHooks, Some(Reason::HookPresent), Step::Suspend)),
        ("paused excluded", (FindingNode, Some(Reason::Paused), Step::Suspend)),
        ("cluster.x-k8s.io/paused", (FindingNode, Some(Reason::Paused), Step::Suspend)),
        ("gave-up", (Draining, Some(Reason::GaveUp), DRAIN)),
        ("drained", DONE),
        ("excluded pre-drain volumes", DONE),
        ("machine.openshift.io/exclude-node-draining", DONE),
        ("machine.cluster.x-k8s.io/exclude-node-draining", DONE),
        ("gone pre-drain", (PreDrainHooks, Some(Reason::HookPresent), Step::Suspend)),
        ("gone reregistered pre-drain", (PreDrainHooks, Some(Reason::HookPresent), Step::Suspend)),
        ("gone pre-drain excluded", DONE),
        ("gone never-linked pre-drain", DONE),
        ("confirm pre-drain", (FindingNode, Some(Reason::HookPresent), Step::Suspend)),
        ("confirm excluded", (FindingNode, Some(Reason::HookPresent), Step::Suspend)),
        ("confirm gone never-linked", (FindingNode, Some(Reason::HookPresent), Step::Suspend)),
        ("confirm keep", (FindingNode, None, Step::KeepNode)),
        ("drained peer-died", (DeletingNode, Some(Reason::ControlPlaneBusy), Step::Nothing)),
        (
            "drained infrastructure peer-died host-ended",
            (DeletingInfrastructure, Some(Reason::ControlPlaneBusy), DRAIN),
        ),
        ("gone pre-terminate", (PreTerminateHooks, Some(Reason::HookPresent), Step::Suspend)),
        ("excluded pre-terminate", (PreTerminateHooks, Some(Reason::HookPresent), Step::Suspend)),
        ("excluded control-plane pre-terminate", (DetachingVolumes, Some(Reason::Queued), LOCK)),
        ("excluded control-plane busy", (DetachingVolumes, Some(Reason::ControlPlaneBusy), LOCK)),
        ("excluded control-plane locked", DONE),
        ("drained volumes", (DetachingVolumes, Some(Reason::VolumesAttached), DRAIN)),
        ("drained volumes fenced", (DetachingVolumes, Some(Reason::VolumesAttached), DRAIN)),
        ("drained volumes decant.dev/exclude-wait-for-node-volume-detach", DONE),
        ("drained volumes machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach", DONE),
        ("drained unreachable", DONE),
        ("drained unreachable volumes", (DetachingVolumes, Some(Reason::WaitingForOutOfService), DRAIN)),
        ("drained unreachable volumes fenced", DONE),
        ("drained blip volumes fenced", DONE),
        ("drained blip volumes infrastructure", (DetachingVolumes, Some(Reason::WaitingForOutOfService), DRAIN)),
        ("drained unreachable volumes infrastructure", (DeletingInfrastructure, None, DRAIN)),
        (
            "drained unreachable volumes infrastructure mistyped",
            (DetachingVolumes, Some(Reason::WaitingForOutOfService), DRAIN),
        ),
        ("drained infrastructure mistyped", DONE),
        ("gone reregistered", DONE),
        ("gone reregistered infrastructure", (FindingNode, Some(Reason::NodeAmbiguous), Step::Suspend)),
        ("gone reregistered infrastructure excluded host-ended", DONE),
        ("unreadable-crd", (Draining, Some(Reason::CheckFailed), Step::Suspend)),
        ("drained unreadable-volumes", (DetachingVolumes, Some(Reason::CheckFailed), DRAIN)),
        ("drained unreadable-crd", (PreTerminateHooks, Some(Reason::CheckFailed), DRAIN)),
        ("drained late-pods", (PreTerminateHooks, Some(Reason::LatePods), DRAIN)),
        ("drained infrastructure host-ended", DONE),
        ("keep paused pre-drain", (FindingNode, None, Step::KeepNode)),
        ("uninstall drained", (FindingNode, None, Step::KeepNode)),
    ] {
        assert_eq!(world(words).rest(0), expected, "{words}");
    }
}

#[test]
fn what_arrives_on_the_way_is_heeded() {
    use Stage::*;
    for (before, then, expected) in [
        ("", "pre-drain", (Draining, Some(Reason::HookPresent), Step::Suspend)),
        ("", "paused", (Draining, Some(Reason::Paused), Step::Suspend)),
        ("gave-up pre-terminate", "excluded", (PreTerminateHooks, Some(Reason::HookPresent), Step::Suspend)),
        ("drained pre-terminate", "pre-drain", (PreTerminateHooks, Some(Reason::HookPresent), DRAIN)),
        ("drained pre-terminate", "workload-came", (PreTerminateHooks, Some(Reason::LatePods), DRAIN)),
        ("excluded pre-terminate", "confirm", (PreTerminateHooks, Some(Reason::HookPresent), Step::Suspend)),
        ("drained pre-terminate", "released", (PreTerminateHooks, Some(Reason::Draining), DRAIN)),
        ("drained pre-terminate", "volumes", (PreTerminateHooks, Some(Reason::VolumesAttached), DRAIN)),
        ("drained pre-terminate", "keep", (PreTerminateHooks, Some(Reason::HookPresent), Step::KeepNode)),
        (
            "drained infrastructure late-pods",
            "gone reregistered",
            (PreTerminateHooks, Some(Reason::NodeAmbiguous), Step::Suspend),
        ),
        ("drained infrastructure", "keep", (DeletingInfrastructure, None, DRAIN)),
        ("drained infrastructure", "paused host-ended", (DeletingInfrastructure, Some(Reason::Paused), DRAIN)),
        ("drained infrastructure", "released host-ended", (DeletingInfrastructure, None, DRAIN)),
        ("drained infrastructure", "released excluded host-ended", DONE),
        ("drained infrastructure", "pre-terminate host-ended", DONE),
    ] {
        let mut world = world(before);
        world.rest(0);
        then.split(' ').for_each(|word| world.add(word));
        assert_eq!(world.rest(1), expected, "{before}, then {then}");
    }
}

#[test]
fn the_wait_for_volumes_ends_at_its_timeout() {
    let mut world = world("drained volumes timeout");
    assert_eq!(world.step(5).next, Some(at(15)));
    assert_eq!(world.rest(14).1, Some(Reason::VolumesAttached));
    assert_eq!(world.rest(15), DONE);
}

#[test]
fn fresh_reads_come_before_the_drain_the_skip_and_the_end() {
    let unread = |words| {
        let mut world = world(words);
        world.step(0);
        world.facts = Facts { volumes: Some(Vec::new()), ..Facts::default() };
        world
    };
    assert_eq!(unread("").decide(0).err(), Some(Need::Read(Read::Crd)));
    let mut drained = unread("drained");
    assert_eq!(drained.decide(0).err(), Some(Need::Read(Read::Crd)));
    drained.facts.is_uninstalled = Some(false);
    assert_eq!(drained.decide(0).err(), Some(Need::Read(Read::FinalCheck)));
    assert_eq!(World { facts: Facts::default(), ..world("gone") }.decide(0).err(), Some(Need::Read(Read::NoNode)));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn stages_never_go_back_and_nothing_is_ended_past_a_guard(words in prop::collection::vec(prop::sample::select(vec![
        "confirm", "pre-drain", "pre-terminate", "excluded", "paused", "keep", "control-plane", "unreachable", "gone", "infrastructure",
        "drained", "drained", "drained", "gave-up", "released", "locked", "volumes", "host-ended", "uninstall",
    ]), 1..8)) {
        let (mut world, mut stage) = (world(""), None);
        for (index, word) in words.iter().enumerate() {
            world.add(word);
            for _ in 0..2 {
                let Decision { status, step, .. } = world.step(0);
                prop_assert!(status.deletion_stage >= stage);
                if stage < Some(Stage::DeletingInfrastructure) && status.deletion_stage >= Some(Stage::DeletingInfrastructure) {
                    let said = |word| words[..=index].contains(&word);
                    prop_assert!(!["confirm", "pre-terminate", "paused", "keep", "uninstall"].into_iter().any(said));
                    prop_assert!(said("excluded") || said("gone") || world.drain.as_ref().is_some_and(|fields| drain("d", fields.clone()).is_finished()));
                }
                prop_assert!(step != Step::DeleteNode || stage == Some(Stage::DeletingNode), "acted before the stage was stored");
                stage = status.deletion_stage;
            }
        }
    }
}
