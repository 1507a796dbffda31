//! The contents of a store, which is a local copy of some objects: what the watch has shown, plus what decant has read
//! or written since. This module does no I/O.
//!
//! kube's reflector cannot take in the answer to a write, so a reconcile that follows a write would decide on the state
//! from before that write. Here, lists, watch events and answers are merged by resourceVersion, in whatever order they
//! arrive.
//!
//! The exception is a *fresh read*, a GET or a list that the API server answers with the latest state. Its answer
//! replaces whatever the store had when the request was sent, even if the answer has a lower resourceVersion. That
//! happens after etcd has been restored from a backup.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::{Arc, Weak},
};

use decant_core::{Cached, Identity, IndexKey, Uid, Undecodable, Version, object_path};
use parking_lot::Mutex;

/// An object from the API server, which decant either could or could not parse.
pub(crate) enum Item<T> {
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

/// What a store tells its subscribers when it changes.
pub enum Notice<T> {
    /// An object was created (`old` is `None`), changed, or deleted (`new` is `None`).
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

/// Tracks a fresh read that has been sent and not yet answered.
pub(crate) struct FreshRead {
    /// Up to which version the contents were complete when the read was sent.
    complete_to: Version,
    changed_since: Arc<Mutex<ChangedSince>>,
}

/// What has changed since a read was sent, and may therefore be newer than that read.
#[derive(Default)]
struct ChangedSince {
    keys: HashSet<Arc<str>>,
    /// Whether a whole list has been merged since, in which case any object may be newer than the read.
    everything: bool,
}

impl FreshRead {
    /// Whether the store has learned nothing about the object `key` since this read was sent.
    fn is_the_latest_on(&self, key: &str) -> bool {
        let changed = self.changed_since.lock();
        !changed.everything && !changed.keys.contains(key)
    }
}

struct Deleted {
    uid: Uid,
    last_seen: Version,
}

/// The objects of one store, keyed by `namespace/name`, and what is needed to merge updates that arrive out of order.
pub(crate) struct Contents<T> {
    pub objects: BTreeMap<Arc<str>, Arc<T>>,
    pub undecodable: BTreeMap<Arc<str>, Arc<Undecodable>>,
    index: BTreeSet<(IndexKey, Arc<str>)>,
    /// Objects known to be gone, whose last events the watch has yet to deliver.
    deleted: HashMap<Arc<str>, Deleted>,
    /// The resourceVersion up to which every change has been seen. The next watch starts from this version.
    complete_to: Version,
    /// The fresh reads that are in flight, which have to be told of every change.
    reads: Vec<Weak<Mutex<ChangedSince>>>,
    /// Set when a fresh read shows an earlier state than the contents had, which means that etcd was restored. The
    /// store clears this flag when it announces the restore.
    pub went_back: bool,
    /// The changes that the store has yet to announce to its subscribers.
    pub notices: Vec<Notice<T>>,
}

impl<T> Default for Contents<T> {
    fn default() -> Self {
        Self {
            objects: BTreeMap::new(),
            undecodable: BTreeMap::new(),
            index: BTreeSet::new(),
            deleted: HashMap::new(),
            complete_to: Version::default(),
            reads: Vec::new(),
            went_back: false,
            notices: Vec::new(),
        }
    }
}

impl<T: Cached> Contents<T> {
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

    /// Stores an object from a list, a watch event or the answer to a request, unless something newer is already known.
    pub fn merge(&mut self, item: Item<T>) {
        let new = item.identity();
        let key = object_path(new.namespace, new.name);
        let outdated = new.version <= self.complete_to
            || self.identity(&key).is_some_and(|held| held.version >= new.version)
            || self.is_deleted(&key, new.uid);
        if !outdated {
            self.put(key, Some(item));
        }
    }

    /// Starts tracking a fresh read. Call this before the request is sent.
    pub fn begin_read(&mut self) -> FreshRead {
        let changed_since = Arc::default();
        self.reads.retain(|read| read.strong_count() > 0);
        self.reads.push(Arc::downgrade(&changed_since));
        FreshRead { complete_to: self.complete_to, changed_since }
    }

    /// Stores an object from a fresh read. The object replaces the stored one whatever its resourceVersion, unless the
    /// stored one has changed since the read was sent.
    pub fn read(&mut self, read: &FreshRead, item: Item<T>) {
        let new = item.identity();
        let key = object_path(new.namespace, new.name);
        if !read.is_the_latest_on(&key) {
            return self.merge(item);
        }
        let was_deleted = self.is_deleted(&key, new.uid);
        let is_earlier = match self.identity(&key) {
            Some(held) if (held.uid, held.version) == (new.uid, new.version) => return,
            Some(held) => new.version < held.version,
            None => new.version <= read.complete_to && !was_deleted,
        };
        if is_earlier {
            self.go_back();
        }
        if was_deleted {
            self.deleted.remove(&key);
        }
        self.put(key, Some(item));
    }

    /// Completes a fresh list at `version`, after each of its items has been passed to [`Contents::read`]. Objects that
    /// are not `present` in the list are removed, unless they have changed since the list was requested.
    pub fn read_all(&mut self, read: &FreshRead, present: &BTreeSet<Arc<str>>, version: Version) {
        let mut gone = self.absent_from(present);
        gone.retain(|key| read.is_the_latest_on(key));
        let is_later_than_the_list = |key: &Arc<str>| self.identity(key).is_some_and(|held| held.version > version);
        if version < read.complete_to || gone.iter().any(is_later_than_the_list) {
            self.go_back();
        }
        for key in gone {
            self.put(key, None);
        }
        self.listed(present, version);
    }

    /// Applies an `ADDED` or `MODIFIED` watch event.
    pub fn watched(&mut self, item: Item<T>) {
        let version = item.identity().version;
        self.merge(item);
        self.advance(version);
    }

    /// Applies a `DELETED` watch event.
    pub fn watched_deletion(&mut self, gone: Identity<'_>) {
        let key = object_path(gone.namespace, gone.name);
        if self.is_deleted(&key, gone.uid) {
            self.deleted.remove(&key);
        }
        if gone.version > self.complete_to && self.identity(&key).is_some_and(|held| held.version <= gone.version) {
            self.put(key, None);
        }
        self.advance(gone.version);
    }

    /// Records that every change up to `version` has been seen.
    pub fn advance(&mut self, version: Version) {
        self.complete_to = self.complete_to.max(version);
    }

    /// Removes the object with this UID, because the answer to a request showed that it is gone. The UID is remembered,
    /// so that a late watch event does not bring the object back.
    pub fn mark_deleted(&mut self, key: Arc<str>, uid: &str) {
        if let Some(held) = self.identity(&key).filter(|held| held.uid == uid) {
            self.deleted.insert(key.clone(), Deleted { uid: uid.into(), last_seen: held.version });
            self.put(key, None);
        }
    }

    /// Completes a list at `version`, after each of its items has been merged. Objects that are not `present` in the
    /// list are removed, unless they are newer than the list.
    pub fn listed(&mut self, present: &BTreeSet<Arc<str>>, version: Version) {
        if version < self.complete_to {
            return;
        }
        for key in self.absent_from(present) {
            if self.identity(&key).is_some_and(|held| held.version <= version) {
                self.put(key, None);
            }
        }
        // The next watch starts at the list's version, so it delivers no event for an object that was gone by then.
        // Such deletions need not be remembered any longer.
        self.deleted.retain(|key, deleted| {
            let was_listed = present.contains(key) && !self.objects.contains_key(key);
            was_listed || deleted.last_seen > version
        });
        self.advance(version);
        for read in self.reads.iter().filter_map(Weak::upgrade) {
            read.lock().everything = true;
        }
    }

    /// Removes every object.
    pub fn clear(&mut self) {
        for key in self.absent_from(&BTreeSet::new()) {
            self.put(key, None);
        }
    }

    fn is_deleted(&self, key: &str, uid: &str) -> bool {
        self.deleted.get(key).is_some_and(|deleted| deleted.uid.as_str() == uid)
    }

    fn absent_from(&self, present: &BTreeSet<Arc<str>>) -> Vec<Arc<str>> {
        self.objects.keys().chain(self.undecodable.keys()).filter(|key| !present.contains(*key)).cloned().collect()
    }

    /// Handles a restore of etcd by forgetting which versions have been seen, since etcd will use those numbers again.
    fn go_back(&mut self) {
        self.complete_to = Version::default();
        self.deleted.clear();
        self.went_back = true;
    }

    /// Stores `item` under `key`, or removes the object if `item` is `None`. Updates the index, and queues the notices
    /// for subscribers.
    fn put(&mut self, key: Arc<str>, item: Option<Item<T>>) {
        for read in self.reads.iter().filter_map(Weak::upgrade) {
            read.lock().keys.insert(key.clone());
        }
        let was_undecodable = self.undecodable.remove(&key).is_some();
        let old = self.objects.remove(&key);
        for index_key in old.iter().flat_map(|old| old.index_keys()) {
            self.index.remove(&(index_key, key.clone()));
        }
        let new = match item {
            Some(Item::Object(mut object)) => {
                object.before_storing(
                    old.as_deref().filter(|old| old.identity().uid == object.identity().uid),
                    crate::clock::now(),
                );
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
            (Some(old), Some(new)) if !new.is_notable_change(old) => {}
            _ => self.notices.push(Notice::Changed { old, new }),
        }
    }
}

#[cfg(test)]
mod tests;
