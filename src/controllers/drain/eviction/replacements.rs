//! Tracks evicted pods whose replacements could be bound to the same node again. This file does no I/O.
//!
//! A cordon does not keep off a pod that tolerates it, or a pod whose template sets `nodeName`. When such a pod has
//! left, the node may be empty only until the replacement arrives. The drain therefore keeps waiting for the pod until
//! its replacement is bound to a node, or has had enough time to be bound.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use chrono::TimeDelta;
use decant_api::{LabelSelector, PodRef, Time, Uid, names};
use decant_core::Query;
use decant_rules::{
    model::{Pod, PodPhase, kinds},
    pods::{Cause, blocker, surge},
};

/// How long a replacement is waited for, from when the pod is gone. The scheduler retries a pod within 10 s, and the
/// rest of the time is for the pod's controller to create the replacement.
const LONGEST_WAIT: TimeDelta = TimeDelta::seconds(30);

#[derive(Default)]
pub struct Replacements {
    groups: HashMap<Replacer, Group>,
    /// The pods that left under an earlier leader, each with the time until which it is waited for. `None` before the
    /// first reconcile.
    inherited: Option<Vec<(Arc<Pod>, Time)>>,
}

/// What creates the replacements of a group of pods.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Replacer {
    /// A controller with this UID, and the query that finds its pods.
    Controller(Uid, Query),
    /// Something unidentified that has been seen to put pods with no controller back on the node.
    Unknown,
}

/// Pods that have the same replacer.
#[derive(Default)]
struct Group {
    /// The group's pods that are or were on this node, in the order in which they were first seen.
    pods: Vec<(Arc<Pod>, Presence)>,
    /// The group's pods, on any node, that have already been seen bound, so that none counts as a replacement twice.
    /// `None` until the pods have been listed.
    bound: Option<HashSet<Uid>>,
    /// How many replacements were bound to this node.
    returns: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Presence {
    Running,
    /// The pod is being replaced, but has not stopped yet.
    Leaving,
    /// The pod was first seen to be gone or stopped at this time, from which the wait for its replacement runs.
    GoneAt(Time),
    /// A replacement has been bound to this node or to another, so the wait is over.
    Replaced,
}

/// A pod that is gone, but whose replacement the drain still waits for.
pub struct AwaitedPod {
    pub pod: Arc<Pod>,
    pub cause: Cause,
    pub until: Time,
}

/// Returns the controller that may put a replacement of `pod` on the node. `None` if the cordon would keep the
/// replacement off, or if no controller will create one.
fn controller_of(pod: &Pod) -> Option<Replacer> {
    const REVISION: [&str; 2] = [names::POD_TEMPLATE_HASH, "controller-revision-hash"];
    // A DaemonSet's pod is evicted only when the DaemonSet no longer exists, so nothing replaces it.
    let controller = surge::controller(pod).filter(|_| pod.gets_past_a_cordon() && pod.daemon_set().is_none())?;
    // The query ignores the labels that name a revision. It misses a replacement that differs in any other label, which
    // only means that the drain waits for the full time.
    let lasting = pod.meta.labels.iter().filter(|(key, _)| !REVISION.contains(key));
    let match_labels = lasting.map(|(key, value)| (key.to_owned(), value.to_owned())).collect();
    let selector = LabelSelector { match_labels, match_expressions: Vec::new() };
    Some(Replacer::Controller(controller, kinds::pods().within(&pod.meta.namespace).selected_by(&selector)))
}

/// Whether the pod's controller is creating another pod in its place. A pod without a controller counts too, because
/// decant has detached it from its ReplicaSet for a surge, or else it may disappear at any time.
fn is_being_replaced(pod: &Pod) -> bool {
    pod.meta.is_deleting() || pod.status.phase == PodPhase::Failed || pod.meta.controller().is_none()
}

fn find<'a>(pods: &'a [Arc<Pod>], wanted: &Pod) -> Option<&'a Arc<Pod>> {
    pods.iter().find(|pod| pod.meta.uid == wanted.meta.uid)
}

impl Replacements {
    /// Resumes the waits of an earlier leader, at the first reconcile of a node. `recorded` are the pods that the
    /// drains' status lists as able to return. Those that are no longer among `going`, the pods to be evicted, are
    /// waited for.
    pub fn inherit<'a>(&mut self, recorded: impl Iterator<Item = &'a PodRef>, going: &[Arc<Pod>], now: Time) {
        self.inherited.get_or_insert_with(|| {
            let gone: BTreeSet<_> =
                recorded.filter(|recorded| going.iter().all(|pod| pod.meta.uid != recorded.uid)).collect();
            gone.into_iter().map(|pod| (Arc::new(pod.clone().into()), now + LONGEST_WAIT)).collect()
        });
    }

    /// Updates the groups from the pods `on_node`, of which `going` are to be evicted. `list` returns the pods that
    /// match a query, or `None` while they are still loading.
    pub fn observe(
        &mut self,
        on_node: &[Arc<Pod>],
        going: &[Arc<Pod>],
        has_returned: impl Fn(&Pod) -> bool,
        mut list: impl FnMut(&Query) -> Option<Vec<Arc<Pod>>>,
        now: Time,
    ) {
        let mut going_by_group: HashMap<_, Vec<_>> = HashMap::new();
        let replacer = |pod: &Pod| {
            controller_of(pod).or_else(|| (has_returned(pod) && pod.gets_past_a_cordon()).then_some(Replacer::Unknown))
        };
        for (key, pod) in going.iter().filter_map(|pod| Some((replacer(pod)?, pod))) {
            self.groups.entry(key.clone()).or_default();
            going_by_group.entry(key).or_default().push(pod.clone());
        }
        self.groups.retain(|key, group| {
            let siblings = match key {
                Replacer::Controller(controller, query) => list(query).map(|mut pods| {
                    pods.retain(|pod| surge::controller(pod).as_ref() == Some(controller));
                    pods
                }),
                Replacer::Unknown => None,
            };
            group.observe(on_node, &going_by_group.remove(key).unwrap_or_default(), siblings.as_deref(), now);
            !group.pods.is_empty()
        });
        if let Some(inherited) = &mut self.inherited {
            inherited.retain(|(_, until)| now < *until);
        }
    }

    /// Ends all waits. `inherited` is left as `Some`, so that the waits of an earlier leader are not resumed again.
    pub fn clear(&mut self) {
        (self.groups, self.inherited) = (HashMap::new(), Some(Vec::new()));
    }

    pub fn awaited(&self) -> Vec<AwaitedPod> {
        let inherited = self.inherited.iter().flatten().map(|(pod, until)| AwaitedPod {
            pod: pod.clone(),
            cause: blocker::awaiting_replacement(LONGEST_WAIT),
            until: *until,
        });
        let seen = self.groups.values().flat_map(|group| {
            group.pods.iter().filter_map(|(pod, state)| {
                let Presence::GoneAt(at) = *state else { return None };
                let wait = longest_wait(pod, group.returns);
                let cause =
                    if group.returns > 0 { blocker::keeps_returning(pod) } else { blocker::awaiting_replacement(wait) };
                Some(AwaitedPod { pod: pod.clone(), cause, until: at + wait })
            })
        });
        inherited.chain(seen).collect()
    }

    /// The pods whose replacements may still be bound to the node, sorted. The status lists them for the next leader.
    pub fn that_may_return(&self) -> Vec<PodRef> {
        let seen = self.groups.values().flat_map(|group| &group.pods).filter(|(_, state)| *state != Presence::Replaced);
        let pods = seen.map(|(pod, _)| pod).chain(self.inherited.iter().flatten().map(|(pod, _)| pod));
        pods.map(|pod| pod.reference()).collect::<BTreeSet<_>>().into_iter().collect()
    }
}

/// How long the replacement of `pod` is waited for, after `returns` replacements have come back to the node. A Job's
/// pod gets longer, because a Job waits 10 s before it replaces a pod, and doubles that each time, up to 6 minutes.
fn longest_wait(pod: &Pod, returns: u32) -> TimeDelta {
    // The Job's first 10 s are subtracted, because `LONGEST_WAIT` already allows time for the controller.
    let extra_backoff = if pod.is_of_a_job() { (10 << returns.min(6)).min(360) - 10 } else { 0 };
    LONGEST_WAIT + TimeDelta::seconds(extra_backoff)
}

impl Group {
    fn observe(&mut self, on_node: &[Arc<Pod>], going: &[Arc<Pod>], siblings: Option<&[Arc<Pod>]>, now: Time) {
        // Departures are noted first, so that a replacement is never seen before the departure of the pod that it
        // replaces.
        self.note_departures(on_node, siblings, now);
        let mut arrivals = going.to_vec();
        arrivals.retain(|pod| self.pods.iter().all(|(known, _)| known.meta.uid != pod.meta.uid));
        // A new pod on this node counts as a return if a pod of the group was still waiting for its replacement.
        for _ in &arrivals {
            self.returns += u32::from(self.note_replacement());
        }
        self.pods.extend(arrivals.into_iter().map(|pod| (pod, Presence::Running)));
        self.note_departures(on_node, siblings, now);
        if let Some(siblings) = siblings {
            self.note_arrivals_elsewhere(siblings);
        }
        let returns = self.returns;
        self.pods.retain(|(pod, state)| match *state {
            Presence::GoneAt(at) => now < at + longest_wait(pod, returns),
            Presence::Leaving => {
                find(going, pod).is_some() || find(on_node, pod).is_some_and(|pod| is_being_replaced(pod))
            }
            Presence::Running | Presence::Replaced => find(going, pod).is_some(),
        });
    }

    fn note_departures(&mut self, on_node: &[Arc<Pod>], siblings: Option<&[Arc<Pod>]>, now: Time) {
        for (pod, state) in &mut self.pods {
            let current = find(on_node, pod);
            // The watch of the controller's pods may show the departure before the watch of the node's pods does.
            let was_listed = self.bound.as_ref().is_some_and(|bound| bound.contains(&pod.meta.uid));
            let has_left_its_siblings =
                siblings.is_some_and(|siblings| find(siblings, pod).map_or(was_listed, |pod| is_being_replaced(pod)));
            let is_leaving = current.is_none_or(|pod| is_being_replaced(pod)) || has_left_its_siblings;
            *state = match *state {
                _ if !is_leaving => Presence::Running,
                Presence::Running | Presence::Leaving
                    if current.is_none_or(|pod| pod.is_finished() || pod.has_stopped()) =>
                {
                    Presence::GoneAt(now)
                }
                Presence::Running => Presence::Leaving,
                unchanged => unchanged,
            };
        }
    }

    fn note_arrivals_elsewhere(&mut self, siblings: &[Arc<Pod>]) {
        let Some(node) = self.pods.first().map(|(pod, _)| pod.spec.node_name.clone()) else { return };
        // In the first list, only the creation time distinguishes a replacement from a pod that was there all along.
        let first_deletion = self.pods.iter().filter_map(|(pod, _)| pod.terminating_since()).min();
        let is_first_list = self.bound.is_none();
        let bound = self.bound.get_or_insert_default();
        // `insert` records each bound pod as it is seen, so `new` yields a pod only the first time.
        let new = siblings.iter().filter(|pod| !pod.spec.node_name.is_empty() && bound.insert(pod.meta.uid.clone()));
        let is_replacement =
            |pod: &&Arc<Pod>| !is_first_list || first_deletion.is_some_and(|at| pod.meta.created() > at);
        for _ in 0..new.filter(|pod| pod.spec.node_name != node).filter(is_replacement).count() {
            self.note_replacement();
        }
    }

    /// Marks the first pod that is leaving or gone as replaced. Returns whether there was such a pod.
    fn note_replacement(&mut self) -> bool {
        let waiting = self.pods.iter_mut().find(|(_, state)| matches!(state, Presence::Leaving | Presence::GoneAt(_)));
        waiting.map(|(_, state)| *state = Presence::Replaced).is_some()
    }
}

#[cfg(test)]
mod tests {
    use decant_rules::fixtures::{at, merge, pod};
    use serde_json::json;

    use super::*;

    /// Builds a pod from `name@node`, with a trailing `!` if it is terminating. The pod tolerates every taint.
    fn member(words: &str, kind: &str) -> Arc<Pod> {
        let (name, node) = words.trim_end_matches('!').split_once('@').unwrap();
        let owner = json!({"apiVersion": "batch/v1", "kind": kind, "name": "set", "uid": "set", "controller": true});
        let mut fields = json!({"metadata": {"ownerReferences": [owner]}, "spec": {"nodeName": node, "tolerations": [{"operator": "Exists"}]}});
        merge(
            &mut fields,
            &json!({"metadata": {"deletionTimestamp": words.ends_with('!').then(|| at(1)), "deletionGracePeriodSeconds": 1}}),
        );
        pod(name, fields)
    }

    /// Each step is a time in seconds and the pods that exist then. Returns the pods that are awaited after the last
    /// step, each with the time at which its wait ends.
    fn awaited(kind: &str, steps: &[(i64, &str)]) -> Vec<(String, i64)> {
        let mut replacements = Replacements::default();
        for (seconds, pods) in steps {
            let all: Vec<_> = pods.split_whitespace().map(|words| member(words, kind)).collect();
            let here: Vec<_> = all.iter().filter(|pod| pod.spec.node_name == "n").cloned().collect();
            replacements.observe(&here, &here, |_| false, |_| Some(all.clone()), at(*seconds));
        }
        replacements
            .awaited()
            .iter()
            .map(|awaited| (awaited.pod.meta.name.clone(), (awaited.until - at(0)).num_seconds()))
            .collect()
    }

    #[test]
    fn a_pod_is_awaited_until_its_replacement_is_bound_or_has_had_time_to_be() {
        for (steps, expected) in [
            (&[(0, "a@n"), (1, "a@n!")][..], None),
            (&[(0, "a@n"), (1, "a@n!"), (5, "")], Some(("a", 35))),
            (&[(0, "a@n"), (5, "b@")], Some(("a", 35))),
            (&[(0, "a@n"), (5, ""), (34, "b@")], Some(("a", 35))),
            (&[(0, "a@n"), (5, ""), (35, "b@")], None),
            (&[(0, "a@n"), (5, "b@other")], None),
            (&[(0, "a@n"), (1, "a@n! b@other"), (5, "b@other")], None),
            (&[(0, "a@n old@other"), (5, "old@other")], Some(("a", 35))),
            (&[(0, "a@n"), (1, "a@n scaled@other"), (5, "scaled@other")], Some(("a", 35))),
            (&[(0, "a@n b@n"), (5, "c@other")], Some(("b", 35))),
            (&[(0, "a@n"), (5, "b@n")], None),
            (&[(0, "a@n"), (5, "b@n"), (10, "")], Some(("b", 40))),
            (&[(0, "a@n! old@other"), (5, "old@other")], Some(("a", 35))),
        ] {
            let expected = Vec::from_iter(expected.map(|(name, until)| (name.to_owned(), until)));
            assert_eq!(awaited("Set", steps), expected, "{steps:?}");
        }
    }

    #[test]
    fn the_wait_for_a_jobs_pod_outlasts_the_jobs_backoff() {
        let steps = [(0, "a@n"), (1, "b@n"), (2, "c@n"), (10, "")];
        assert_eq!(awaited("Job", &steps), [("c".to_owned(), 70)]);
    }

    #[test]
    fn a_pod_that_the_cordon_keeps_off_or_that_has_no_controller_is_not_awaited() {
        let owner =
            json!([{"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "db", "controller": true}]);
        let names_the_node = json!([{"fieldsV1": {"f:spec": {"f:nodeName": {}}}}]);
        for (owners, managed, may_return) in [
            (Some(&owner), None, false),
            (None, Some(&names_the_node), false),
            (Some(&owner), Some(&names_the_node), true),
        ] {
            let pod = pod("p", json!({"metadata": {"ownerReferences": owners, "managedFields": managed}}));
            assert_eq!(controller_of(&pod).is_some(), may_return);
        }
    }
}
