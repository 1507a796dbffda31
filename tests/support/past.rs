//! Looks up what has happened in a scene: the past versions of its objects, decant's requests to the API server, and
//! Events.

use std::sync::Arc;

use decant_lab::{
    audit,
    history::{Change, World},
};

use super::*;

impl Scene {
    /// Returns every version that `object` has had, oldest first, each with its etcd revision.
    pub fn versions(&self, object: &Value) -> Vec<(u64, Arc<Value>)> {
        let changes = self.history.changes().unwrap().into_iter().filter(|change| change.object.uid() == object.uid());
        changes.map(|change| (change.revision, change.object)).collect()
    }

    /// Returns the etcd revision of the first version of `object` for which `holds` is true.
    #[track_caller]
    pub fn first(&self, object: &Value, holds: impl Fn(&Value) -> bool) -> u64 {
        self.versions(object).into_iter().find(|(_, version)| holds(version)).expect("it held at some time").0
    }

    /// Waits until `object` is gone, and returns the etcd revision of its deletion.
    #[track_caller]
    pub fn went(&self, object: &Value) -> u64 {
        self.gone(object);
        self.versions(object).last().unwrap().0
    }

    /// Waits until `object` is gone, and returns its final version.
    pub fn last(&self, object: &Value) -> Arc<Value> {
        self.gone(object);
        self.versions(object).pop().unwrap().1
    }

    /// Returns the highest value that `count` has had at any moment in the lab's recorded history.
    pub fn most(&self, count: impl Fn(&World) -> usize) -> usize {
        let mut most = 0;
        let note = |_: &Change, world: &World| {
            most = most.max(count(world));
            Ok(())
        };
        self.history.replay(note).unwrap();
        most
    }

    pub fn fewest_ready(&self, app: &str, since: u64) -> usize {
        self.history.fewest_ready(&self.id, app, since).unwrap()
    }

    /// Returns decant's requests whose audit event mentions this scene's `id`.
    pub fn requests(&self) -> Vec<Request> {
        self.lab.audit_mentioning(audit::DECANT, &self.id).unwrap()
    }

    /// Waits until decant has sent at least `count` eviction requests for `pod`, and returns all of those requests.
    #[track_caller]
    pub fn evictions(&self, pod: &Value, count: usize) -> Vec<Request> {
        let of_pod = |request: &Request| request.is_eviction() && request.name == pod.name();
        self.wait("evictions", || {
            Some(self.requests().into_iter().filter(of_pod).collect::<Vec<_>>()).filter(|all| all.len() >= count)
        })
    }

    pub fn events(&self, object: &Value, reason: &str) -> Vec<Value> {
        let selector = format!("involvedObject.uid={},reason={reason}", object.uid());
        self.lab.api.list(&format!("/api/v1/events?fieldSelector={selector}")).unwrap()
    }

    /// Waits until `object` has an Event with `reason` and a message that contains `words`, and returns the Event.
    #[track_caller]
    pub fn event(&self, object: &Value, reason: &str, words: &str) -> Value {
        self.wait(&format!("an event {reason}"), || {
            self.events(object, reason).into_iter().find(|event| event.text("/message").contains(words))
        })
    }
}
