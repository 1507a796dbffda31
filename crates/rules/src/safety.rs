//! The final check of whether a drained node is safe to reboot, or to have its infrastructure deleted, right now.
//!
//! A NodeDrain's `Drained=True` never changes back, so it only says that the node was empty at some point. Since then
//! the cordon may have been lifted, or pods may have arrived. All code that acts on a finished drain therefore runs
//! this check first, through `Cluster::check_safety`, which reads from the API server and not from a cache.
//!
//! The infrastructure is the server or virtual machine behind the Node. A hazard is a reason why the node is not safe.
//! A late pod is a pod that is found on the node after the drain has finished, and that has to leave. A node is
//! unreachable while its `Ready` condition is `Unknown`.

use std::sync::Arc;

use decant_api::{ConditionType, NodeDrain, Purpose, Reason, Time, names};
use decant_core::{Custom, text};

use crate::{
    model::{Node, Pod, Readiness},
    pods::TerminationWait,
    policy::{ControlPlane, Wait},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Safety {
    Safe,
    /// Nothing else is in the way, but the node is unreachable, so its pods may still be running.
    Unconfirmed,
    NotSafe(Hazard),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Hazard {
    /// The Node was deleted, or replaced by another Node with the same name.
    NodeGone,
    /// The NodeDrain was deleted.
    Released,
    /// The node does not have its cordon now, so new pods can be scheduled on it.
    Uncordoned,
    /// The cordon was lifted and is back, but the evidence may not show pods that arrived in between.
    CordonWasLifted,
    LatePods(Wait),
    /// The rest of the control plane cannot spare this node now.
    ControlPlane(Wait),
    /// Evicted pods cannot start elsewhere until their volumes have detached, and a reboot would interrupt that.
    VolumesAttached(Wait),
}

/// What is known of the node's pods.
#[derive(Clone, Copy)]
pub enum Evidence<'a> {
    /// A list of pods that was requested from the API server at `listed_at`. `going` are the listed pods that have to
    /// leave the node. `drain` is `None` if the NodeDrain has been deleted.
    Pods { drain: Option<&'a NodeDrain>, going: &'a [Arc<Pod>], listed_at: Time },
    /// The drain controller has just reported the node as drained. This is for a caller that may not list pods.
    NewReport,
    /// The drain controller has reported the node as drained, but at any time since the node was taken out of service.
    OldReport,
    /// The pods are meant to be left on the node, as they are for a Machine that is excluded from draining.
    NotNeeded,
}

pub struct Snapshot<'a> {
    /// `None` if the Node that was drained no longer exists.
    pub node: Option<&'a Node>,
    pub evidence: Evidence<'a>,
    /// For a control-plane node, the state of the control plane and whether the node is being maintained or removed.
    pub control_plane: Option<(&'a ControlPlane<'a>, Purpose)>,
    pub now: Time,
}

pub fn judge(&Snapshot { node, evidence, control_plane, now }: &Snapshot) -> Safety {
    let Some(node) = node else { return Safety::NotSafe(Hazard::NodeGone) };
    let by_pods = match evidence {
        Evidence::Pods { drain: None, .. } => Safety::NotSafe(Hazard::Released),
        Evidence::Pods { drain: Some(drain), going, listed_at } => by_list(node, drain, going, listed_at, now),
        // `open_until` is set once decant has had to put the cordon back, and the report may be older than that.
        Evidence::OldReport if node.open_until().is_some() => Safety::NotSafe(Hazard::CordonWasLifted),
        Evidence::OldReport | Evidence::NewReport => by_node(node),
        Evidence::NotNeeded => Safety::Safe,
    };
    match (by_pods, control_plane.and_then(|(peers, purpose)| peers.final_objection(node, purpose))) {
        (Safety::Safe | Safety::Unconfirmed, Some(wait)) => Safety::NotSafe(Hazard::ControlPlane(wait)),
        (by_pods, _) => by_pods,
    }
}

/// Returns the wait that delays a reboot of `node` while the volumes of evicted pods are still `attached`. Returns
/// `None` if there are no such volumes, or if an annotation on the Node turns the wait off.
pub fn about_volumes(node: &Node, attached: &[String]) -> Option<Wait> {
    // `EXCLUDE_VOLUME_WAIT[0]` is `decant.dev/exclude-wait-for-node-volume-detach`. Cluster API's spelling is not read
    // here.
    let (volumes, annotation) = (text::list(attached, 5), names::EXCLUDE_VOLUME_WAIT[0]);
    (!attached.is_empty() && !node.meta.annotations.has(annotation)).then(|| {
        let message =
            format!("waiting for {volumes} to detach; check the CSI driver, or annotate the Node {annotation}");
        Wait::new(Reason::VolumesAttached, message)
    })
}

/// Runs [`judge`] without the control-plane rules, for a caller that can read only the Node.
pub fn judge_by_node(node: Option<&Node>, evidence: Evidence, now: Time) -> Safety {
    judge(&Snapshot { node, evidence, control_plane: None, now })
}

/// Judges by a list of the node's pods, of which `going` have to leave. On an unreachable node, a terminating pod stops
/// being a hazard after a second (`TerminationWait::OneSecond`). No kubelet has confirmed that the pod has stopped, so
/// the result is then `Unconfirmed`.
fn by_list(node: &Node, drain: &NodeDrain, going: &[Arc<Pod>], listed_at: Time, now: Time) -> Safety {
    if !node.has_cordon(drain.spec.cordon) {
        return Safety::NotSafe(Hazard::Uncordoned);
    }
    // A list that was requested while the scheduler could still bind pods to the node may lack some of them.
    if node.open_until().is_some_and(|open_until| listed_at < open_until) {
        return Safety::NotSafe(Hazard::CordonWasLifted);
    }
    let termination_wait = TerminationWait::on(node, drain.is_forced());
    let running = going.iter().filter(|pod| termination_wait.waits_for(pod, now));
    let mut late: Vec<_> = running.map(|pod| pod.reference()).collect();
    // A pod that has left still counts while its replacement could get past the cordon and start on this node.
    if late.is_empty() {
        late.extend(drain.pods_that_may_return().iter().cloned());
    }
    if !late.is_empty() {
        let (pods, name) = (text::list(&late, 5), drain.name());
        let message = format!("waiting for {pods}, which came after the drain; NodeDrain {name} has the details");
        Safety::NotSafe(Hazard::LatePods(Wait::new(Reason::LatePods, message)))
    } else if termination_wait == TerminationWait::OneSecond && !going.is_empty() {
        Safety::Unconfirmed
    } else {
        Safety::Safe
    }
}

/// Judges by the Node alone. Unlike the NodeDrain's condition, the Node's `Drained` condition does change back, and so
/// shows pods that arrived after the drain.
fn by_node(node: &Node) -> Safety {
    let drained = node.condition(ConditionType::Drained.into());
    if drained.is_some_and(|drained| drained.reason == Reason::LatePods.to_string()) {
        let message = format!("pods came after the drain; see decant status {}", node.name());
        Safety::NotSafe(Hazard::LatePods(Wait::new(Reason::LatePods, message)))
    } else if !node.is_cordoned() || drained.is_some_and(|drained| drained.reason == Reason::CordonLifted.to_string()) {
        Safety::NotSafe(Hazard::Uncordoned)
    } else if node.readiness() == Readiness::Unreachable {
        Safety::Unconfirmed
    } else {
        Safety::Safe
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, drain, merge, node, pod, ready};

    fn answer(words: &str) -> String {
        let (mut node_fields, mut drain_fields) = (json!({"spec": {"unschedulable": true}}), json!({}));
        node_fields["metadata"] = json!({"annotations": {names::ADDED: "unschedulable"}});
        let (mut going, mut members) = (Vec::new(), vec![node("peer", json!({}))]);
        let late = json!({"status": {"conditions": [{"type": "Drained", "status": "False", "reason": "LatePods"}]}});
        for word in words.split(' ') {
            match word {
                "listed" | "new-report" | "old-report" | "excluded" | "gone" | "released" => {}
                "unreachable" => merge(&mut node_fields, &ready("Unknown")),
                "uncordoned" => node_fields["spec"] = json!({}),
                "lifted-long-ago" => node_fields["metadata"] = json!({"annotations": {names::RECORDONED_AT: at(0)}}),
                "just-lifted" => node_fields["metadata"] = json!({"annotations": {names::RECORDONED_AT: at(10)}}),
                "says-late" => merge(&mut node_fields, &late),
                "running" => going.push(pod("p", json!({}))),
                "terminating" => going.push(pod("p", json!({"metadata": {"deletionTimestamp": at(0)}}))),
                "may-return" => {
                    drain_fields = json!({"status": {"podsThatMayReturn": [pod("p", json!({})).reference()]}});
                }
                "peer-down" => members = vec![node("peer", ready("Unknown"))],
                _ => panic!("unknown word {word}"),
            }
        }
        let said = |word| words.split(' ').any(|said| said == word);
        let (node, drain) = (node("n", node_fields), drain("d", drain_fields));
        let evidence = match words.split(' ').next().unwrap() {
            "listed" => {
                Evidence::Pods { drain: (!said("released")).then_some(&drain), going: &going, listed_at: at(10) }
            }
            "new-report" => Evidence::NewReport,
            "old-report" => Evidence::OldReport,
            "excluded" => Evidence::NotNeeded,
            first => panic!("{first} is no evidence"),
        };
        let peers = ControlPlane { members: &members, held: &HashSet::new(), holder: None, now: at(10) };
        let control_plane = Some((&peers, Purpose::Maintenance));
        match judge(&Snapshot { node: (!said("gone")).then_some(&node), evidence, control_plane, now: at(10) }) {
            Safety::NotSafe(hazard) => format!("{hazard:?}").split('(').next().unwrap().to_owned(),
            other => format!("{other:?}"),
        }
    }

    #[test]
    fn each_kind_of_evidence_gives_its_answer() {
        for (words, expected) in [
            ("listed", "Safe"),
            ("listed gone", "NodeGone"),
            ("listed released", "Released"),
            ("listed uncordoned", "Uncordoned"),
            ("listed just-lifted", "CordonWasLifted"),
            ("listed lifted-long-ago", "Safe"),
            ("listed running", "LatePods"),
            ("listed terminating", "LatePods"),
            ("listed may-return", "LatePods"),
            ("listed unreachable", "Safe"),
            ("listed unreachable running", "LatePods"),
            ("listed unreachable terminating", "Unconfirmed"),
            ("listed peer-down", "ControlPlane"),
            ("listed peer-down running", "LatePods"),
            ("new-report", "Safe"),
            ("new-report gone", "NodeGone"),
            ("new-report lifted-long-ago", "Safe"),
            ("old-report lifted-long-ago", "CordonWasLifted"),
            ("old-report unreachable", "Unconfirmed"),
            ("new-report unreachable", "Unconfirmed"),
            ("new-report uncordoned", "Uncordoned"),
            ("new-report says-late", "LatePods"),
            ("excluded uncordoned running", "Safe"),
            ("excluded peer-down", "ControlPlane"),
        ] {
            assert_eq!(answer(words), expected, "{words}");
        }
    }
}
