//! Shares each budget's room among the nodes that wait for it, oldest drain first, so that one free slot costs one
//! request however many pods want it.

use std::collections::{BTreeMap, HashMap, HashSet};

use parking_lot::Mutex;

use crate::{
    api::{Time, Uid},
    cluster::{Version, Waker},
    pods::Subject,
};

/// A pod that a budget has refused.
pub struct Refused<'a> {
    pub subject: &'a Subject,
    /// False while another try is on its way.
    pub waits: bool,
    /// The budget's version at the refusal. Room seen at that version was not real.
    pub at: Option<Version>,
}

type Seniority = (Time, String);

#[derive(Default)]
struct Line {
    /// By seniority and pod: the pod's node, and the version at which it was refused.
    waiting: BTreeMap<(Seniority, Uid), (String, Option<Version>)>,
    /// How much of the room at this version has been given out.
    given: (Version, usize),
}

#[derive(Default)]
struct State {
    lines: HashMap<Uid, Line>,
    /// For each node with refused pods, their namespaces and budgets.
    nodes: HashMap<String, (HashSet<String>, HashSet<Uid>)>,
}

pub struct Rooms {
    state: Mutex<State>,
    waker: Waker,
}

impl Rooms {
    pub fn new(waker: Waker) -> Self {
        Self { state: Mutex::default(), waker }
    }

    pub fn budget_changed(&self, namespace: &str) {
        let state = self.state.lock();
        state
            .nodes
            .iter()
            .filter(|(_, (namespaces, _))| namespaces.contains(namespace))
            .for_each(|(node, _)| self.waker.wake(node));
    }

    pub fn leave(&self, node: &str) {
        self.line_up(node, &Seniority::default(), &[]);
    }

    /// Replaces the node's places in line, and returns the pods that get room now.
    pub fn line_up<'a>(&self, node: &str, seniority: &Seniority, refused: &[Refused<'a>]) -> Vec<&'a Subject> {
        let state = &mut *self.state.lock();
        let (_, mut budgets) = state.nodes.remove(node).unwrap_or_default();
        let waiting = || refused.iter().filter(|pod| pod.waits).filter_map(|pod| Some((pod, pod.subject.budget()?)));
        let place = |pod: &Refused| (seniority.clone(), pod.subject.pod.meta.uid.clone());
        for budget in &budgets {
            let Some(line) = state.lines.get_mut(budget) else { continue };
            let mut left = false;
            line.waiting.retain(|(_, uid), (own, _)| {
                left |= own == node && !refused.iter().any(|pod| pod.subject.pod.meta.uid == *uid);
                own != node
            });
            // Those behind a pod that no longer wants its place may be due the room.
            line.waiting.values().filter(|_| left).for_each(|(other, _)| self.waker.wake(other));
        }
        for (pod, budget) in waiting() {
            state
                .lines
                .entry(budget.meta.uid.clone())
                .or_default()
                .waiting
                .insert(place(pod), (node.to_owned(), pod.at));
        }

        let mut given = Vec::new();
        for (pod, budget) in waiting() {
            let Some(line) = state.lines.get_mut(&budget.meta.uid) else { continue };
            let version = budget.meta.resource_version;
            line.given = line.given.max((version, 0));
            let room = budget.room().saturating_sub(line.given.1);
            let mut first = line.waiting.iter().filter(|(_, (_, at))| *at != Some(version)).take(room);
            if first.any(|(own, _)| *own == place(pod)) {
                line.waiting.remove(&place(pod));
                line.given.1 += 1;
                given.push(pod.subject);
            }
        }

        let kept: HashSet<_> = refused.iter().filter_map(|pod| Some(pod.subject.budget()?.meta.uid.clone())).collect();
        budgets.retain(|budget| !kept.contains(budget));
        for budget in budgets {
            if state.lines.get(&budget).is_some_and(|line| line.waiting.is_empty()) {
                state.lines.remove(&budget);
            }
        }
        if !refused.is_empty() {
            let namespaces = refused.iter().map(|pod| pod.subject.pod.meta.namespace.clone()).collect();
            state.nodes.insert(node.to_owned(), (namespaces, kept));
        }
        given
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        cluster::Queue,
        fixtures::{at, budget, pod, subject},
    };

    /// How many of a node's two pods, refused at version 1, get room when their budget is at `version`.
    fn given(rooms: &Rooms, age: i64, version: u64, room: i64) -> usize {
        let budget = budget(
            "b",
            json!({"metadata": {"resourceVersion": version.to_string()}, "status": {"disruptionsAllowed": room}}),
        );
        let subjects = ["a", "b"]
            .map(|name| Subject { budgets: vec![budget.clone()], ..subject(pod(&format!("{name}{age}"), json!({}))) });
        let refused: Vec<_> =
            subjects.iter().map(|subject| Refused { subject, waits: true, at: Some("1".into()) }).collect();
        rooms.line_up(&format!("node-{age}"), &(at(-age), String::new()), &refused).len()
    }

    #[test]
    fn room_goes_to_the_oldest_drain_and_is_given_once() {
        let rooms = Rooms::new(Queue::default().waker());
        assert_eq!([given(&rooms, 1, 1, 1), given(&rooms, 9, 1, 1)], [0, 0], "this room was refused already");
        assert_eq!([given(&rooms, 1, 2, 1), given(&rooms, 9, 2, 1), given(&rooms, 9, 2, 1)], [0, 1, 0]);
        assert_eq!([given(&rooms, 1, 3, 3), given(&rooms, 9, 3, 3)], [1, 2]);
    }

    #[test]
    fn a_cancelled_drain_gives_up_its_place() {
        let rooms = Rooms::new(Queue::default().waker());
        assert_eq!([given(&rooms, 9, 1, 0), given(&rooms, 1, 2, 1)], [0, 0]);
        rooms.leave("node-9");
        assert_eq!(given(&rooms, 1, 2, 1), 1);
        rooms.leave("node-1");
        assert!(rooms.state.lock().lines.is_empty());
    }
}
