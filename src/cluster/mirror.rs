//! The contents of a store: what the watch has shown, plus what decant has read or written since. No I/O.
//!
//! kube's reflector cannot take in a write's answer, so a pass that follows a write would decide on the state from
//! before it. Here lists, watch events and answers are merged by resourceVersion, in whatever order they arrive.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use super::{Cached, Identity, IndexKey, Version};
use crate::api::Uid;

pub(super) fn key(namespace: &str, name: &str) -> Arc<str> {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}").into() }
}

/// A stored object of one of decant's kinds that this version cannot read.
#[derive(Debug)]
pub struct Undecodable {
    pub name: String,
    pub uid: Uid,
    pub version: Version,
    /// As it is stored, for what can still be made of it.
    pub object: serde_json::Value,
    pub cause: String,
}

/// An object as it arrives.
pub(super) enum Item<T> {
    Object(Box<T>),
    Undecodable(Box<Undecodable>),
}

impl<T: Cached> Item<T> {
    pub fn identity(&self) -> Identity<'_> {
        match self {
            Self::Object(object) => object.identity(),
            Self::Undecodable(object) => object.identity(),
        }
    }
}

impl Undecodable {
    fn identity(&self) -> Identity<'_> {
        Identity { namespace: "", name: &self.name, uid: self.uid.as_str(), version: self.version }
    }
}

pub enum Notice<T> {
    /// An object came, changed or went.
    Changed { old: Option<Arc<T>>, new: Option<Arc<T>> },
    /// Anything may have changed: the store loaded, failed, recovered, or met an object that it cannot read.
    Reset,
}

impl<T> Clone for Notice<T> {
    fn clone(&self) -> Self {
        match self {
            Self::Changed { old, new } => Self::Changed { old: old.clone(), new: new.clone() },
            Self::Reset => Self::Reset,
        }
    }
}

pub(super) struct Mirror<T> {
    pub objects: BTreeMap<Arc<str>, Arc<T>>,
    pub undecodable: BTreeMap<Arc<str>, Arc<Undecodable>>,
    index: BTreeSet<(IndexKey, Arc<str>)>,
    /// Objects known to be gone, whose last events the watch has yet to deliver.
    buried: HashMap<Arc<str>, Uid>,
    /// Everything up to this version has been seen.
    complete_to: Version,
    /// Changes that have not been announced.
    pub notices: Vec<Notice<T>>,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self {
            objects: BTreeMap::new(),
            undecodable: BTreeMap::new(),
            index: BTreeSet::new(),
            buried: HashMap::new(),
            complete_to: Version::default(),
            notices: Vec::new(),
        }
    }
}

impl<T: Cached> Mirror<T> {
    pub fn complete_to(&self) -> Version {
        self.complete_to
    }

    pub fn identity(&self, key: &str) -> Option<Identity<'_>> {
        let object = self.objects.get(key).map(|object| object.identity());
        object.or_else(|| self.undecodable.get(key).map(|object| object.identity()))
    }

    pub fn find(&self, wanted: IndexKey) -> Vec<Arc<T>> {
        let entries = self.index.range((wanted, Arc::from(""))..).take_while(|(key, _)| *key == wanted);
        entries.filter_map(|(_, key)| self.objects.get(key).cloned()).collect()
    }

    /// Takes in an object from an answer or a list, unless something newer is known.
    pub fn offer(&mut self, item: Item<T>) {
        let new = item.identity();
        let key = key(new.namespace, new.name);
        let outdated = new.version <= self.complete_to
            || self.identity(&key).is_some_and(|held| held.version >= new.version)
            || self.buried.get(&key).is_some_and(|uid| uid.as_str() == new.uid);
        if !outdated {
            self.put(key, Some(item));
        }
    }

    pub fn watched(&mut self, item: Item<T>) {
        let version = item.identity().version;
        self.offer(item);
        self.advance(version);
    }

    pub fn watched_deletion(&mut self, gone: Identity<'_>) {
        let key = key(gone.namespace, gone.name);
        if self.buried.get(&key).is_some_and(|uid| uid.as_str() == gone.uid) {
            self.buried.remove(&key);
        }
        if gone.version > self.complete_to && self.identity(&key).is_some_and(|held| held.version <= gone.version) {
            self.put(key, None);
        }
        self.advance(gone.version);
    }

    pub fn advance(&mut self, version: Version) {
        self.complete_to = self.complete_to.max(version);
    }

    /// Takes in an answer that the object with this UID is gone.
    pub fn bury(&mut self, key: Arc<str>, uid: &str) {
        if self.identity(&key).is_some_and(|held| held.uid == uid) {
            self.buried.insert(key.clone(), uid.into());
            self.put(key, None);
        }
    }

    /// Ends a list at `version` whose items have been offered: what it did not have is gone.
    pub fn listed(&mut self, present: &BTreeSet<Arc<str>>, version: Version) {
        if version < self.complete_to {
            return;
        }
        let absent = self.objects.keys().chain(self.undecodable.keys()).filter(|key| !present.contains(*key));
        let gone = absent.filter(|key| self.identity(key).is_some_and(|held| held.version <= version));
        for key in gone.cloned().collect::<Vec<_>>() {
            self.put(key, None);
        }
        self.advance(version);
    }

    /// Forgets which versions have been seen, after etcd went back to a backup.
    pub fn rewind(&mut self) {
        *self = Self { notices: vec![Notice::Reset], ..Self::default() };
    }

    fn put(&mut self, key: Arc<str>, item: Option<Item<T>>) {
        let was_undecodable = self.undecodable.remove(&key).is_some();
        let old = self.objects.remove(&key);
        for index_key in old.iter().flat_map(|old| old.index_keys()) {
            self.index.remove(&(index_key, key.clone()));
        }
        let new = match item {
            Some(Item::Object(mut object)) => {
                object.settle(old.as_deref().filter(|old| old.identity().uid == object.identity().uid));
                let object = Arc::<T>::from(object);
                self.index.extend(object.index_keys().into_iter().map(|index_key| (index_key, key.clone())));
                self.objects.insert(key, object.clone());
                Some(object)
            }
            Some(Item::Undecodable(object)) => {
                self.undecodable.insert(key, object.into());
                self.notices.push(Notice::Reset);
                None
            }
            None => None,
        };
        if was_undecodable {
            self.notices.push(Notice::Reset);
        }
        match (&old, &new) {
            (None, None) => {}
            (Some(old), Some(new)) if !new.is_news(old) => {}
            _ => self.notices.push(Notice::Changed { old, new }),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::{super::objects::Metadata, *};

    fn object(uid: u64, version: u64) -> Item<Metadata> {
        let metadata = json!({"name": "a", "uid": uid.to_string(), "resourceVersion": version.to_string()});
        Item::Object(serde_json::from_value(json!({"metadata": metadata})).unwrap())
    }

    fn held(mirror: &Mirror<Metadata>) -> Option<Version> {
        mirror.identity("a").map(|held| held.version)
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let mut mirror = Mirror::default();
        mirror.watched(object(1, 1));
        mirror.watched_deletion(object(1, 3).identity());
        mirror.offer(object(1, 2));
        assert_eq!(held(&mirror), None);
    }

    #[test]
    fn a_late_event_does_not_bring_back_a_buried_object() {
        let mut mirror = Mirror::default();
        mirror.offer(object(1, 1));
        mirror.bury("a".into(), "1");
        mirror.watched(object(1, 2));
        assert_eq!(held(&mirror), None);
        mirror.watched(object(2, 4));
        assert_eq!(held(&mirror), Some(Version(4)));
    }

    #[test]
    fn a_list_removes_what_it_lacks_but_not_what_came_after_it() {
        let mut mirror = Mirror::default();
        mirror.offer(object(1, 5));
        mirror.listed(&BTreeSet::new(), Version(4));
        assert_eq!(held(&mirror), Some(Version(5)));
        mirror.listed(&BTreeSet::new(), Version(6));
        assert_eq!(held(&mirror), None);
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]

        /// One name is created, changed and deleted. Answers from any point of that history arrive between events.
        #[test]
        fn ends_at_the_truth_and_never_goes_back(history in prop::collection::vec(any::<(bool, Option<usize>)>(), 1..30)) {
            let (mut uid, mut exists) = (0, false);
            let mut states = Vec::new();
            for (version, (delete, _)) in (1..).zip(&history) {
                uid += u64::from(!exists);
                exists = !(exists && *delete);
                states.push((uid, version, exists));
            }
            let mut mirror = Mirror::default();
            let mut newest = None;
            for (&(uid, version, exists), (_, answer)) in states.iter().zip(&history) {
                if let Some((uid, version, true)) = answer.map(|at| states[at % states.len()]) {
                    mirror.offer(object(uid, version));
                }
                if exists { mirror.watched(object(uid, version)) } else { mirror.watched_deletion(object(uid, version).identity()) }
                prop_assert!(held(&mirror).is_none() || held(&mirror) >= newest);
                newest = newest.max(held(&mirror));
            }
            prop_assert_eq!(held(&mirror), exists.then_some(Version(states.len() as u64)));
        }
    }
}
