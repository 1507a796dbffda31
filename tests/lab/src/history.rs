//! Records every version of every object in a set of collections, by watching the collections. A test can then check
//! what was true at any moment, and not only what is true now.

use std::{collections::HashMap, sync::Arc, time::Instant};

use anyhow::Result;
use parking_lot::Mutex;
use serde_json::Value;

use crate::{
    Task,
    api::{Api, Seen, version},
    objects::Object,
    wait,
};

#[derive(Clone, Debug)]
pub struct Change {
    /// The etcd revision of the change. All kinds share one sequence of revisions, so the revision also orders changes
    /// to objects of different kinds.
    pub revision: u64,
    pub object: Arc<Value>,
    pub deleted: bool,
    pub seen_at: Instant,
    collection: Arc<str>,
}

#[derive(Default)]
struct Record {
    changes: Vec<Change>,
    /// The objects that currently exist, keyed by the collection's path and then by UID.
    present: HashMap<String, HashMap<String, Arc<Value>>>,
}

pub struct History {
    api: Api,
    collections: Vec<String>,
    record: Arc<Mutex<Record>>,
    _watches: Vec<Task>,
}

impl Record {
    fn see(&mut self, collection: &str, seen: Seen) {
        let present = self.present.entry(collection.to_owned()).or_default();
        let mut note = |revision, object: Arc<Value>, deleted| {
            self.changes.push(Change {
                revision,
                object,
                deleted,
                seen_at: Instant::now(),
                collection: collection.into(),
            })
        };
        match seen {
            Seen::Changed(object) => {
                let object = Arc::new(object);
                present.insert(object.uid().to_owned(), object.clone());
                note(version(&object), object, false);
            }
            Seen::Deleted(object) => {
                present.remove(object.uid());
                note(version(&object), object.into(), true);
            }
            // After etcd is restored, the changes that were made since the backup count as never having happened.
            Seen::Restored(revision) => {
                self.changes.retain(|change| &*change.collection != collection || change.revision <= revision);
                present.clear();
                for change in self.changes.iter().filter(|change| &*change.collection == collection) {
                    match change.deleted {
                        true => present.remove(change.object.uid()),
                        false => present.insert(change.object.uid().to_owned(), change.object.clone()),
                    };
                }
            }
            Seen::Listed(objects) => {
                let mut before = std::mem::take(present);
                for object in objects.into_iter().map(Arc::new) {
                    if before.remove(object.uid()).is_none_or(|old| version(&old) != version(&object)) {
                        note(version(&object), object.clone(), false);
                    }
                    present.insert(object.uid().to_owned(), object);
                }
                // The remaining objects were deleted while the watch was down. The revision of such a deletion is
                // unknown, so the object counts as deleted immediately after its last known version.
                before.into_values().for_each(|object| note(version(&object), object, true));
            }
        }
    }
}

impl History {
    pub fn record(api: &Api, collections: &[&str]) -> Result<Self> {
        let record = Arc::<Mutex<Record>>::default();
        let watch = |collection: &&str| {
            let (api, record, collection) = (api.clone(), record.clone(), (*collection).to_owned());
            Task::spawn(async move { api.follow(&collection, |seen| record.lock().see(&collection, seen)).await })
        };
        let watches = collections.iter().map(watch).collect();
        wait::until("the first lists", || Ok((record.lock().present.len() == collections.len()).then_some(())))?;
        Ok(Self {
            api: api.clone(),
            collections: collections.iter().map(|path| (*path).to_owned()).collect(),
            record,
            _watches: watches,
        })
    }

    /// Returns the changes that the watches have delivered so far, in the order of their arrival.
    pub fn so_far(&self) -> Vec<Change> {
        self.record.lock().changes.clone()
    }

    /// Waits for the watches to catch up with the API server, and returns every change up to now in the order in which
    /// the changes happened.
    pub fn changes(&self) -> Result<Vec<Change>> {
        let until = self.api.revision()?;
        for collection in &self.collections {
            let Ok(listed) = self.api.list(collection) else { continue };
            let listed: HashMap<_, _> = listed.iter().map(|object| (object.uid(), version(object))).collect();
            wait::until("the watches to catch up", || {
                let record = self.record.lock();
                let newest: HashMap<_, _> =
                    record.changes.iter().map(|change| (change.object.uid(), change.revision)).collect();
                let has_all = listed.iter().all(|(uid, version)| newest.get(uid) >= Some(version));
                let lingers = record.present[collection]
                    .iter()
                    .any(|(uid, object)| version(object) <= until && !listed.contains_key(uid.as_str()));
                Ok((has_all && !lingers).then_some(()))
            })?;
        }
        let mut changes = self.so_far();
        changes.retain(|change| change.revision <= until);
        changes.sort_by_key(|change| change.revision);
        Ok(changes)
    }

    /// Returns the lowest number of pods with the label `app` that were ready and not terminating, at any moment after
    /// the revision `since`. Fails if none of the app's pods has changed since that revision.
    pub fn fewest_ready(&self, namespace: &str, app: &str, since: u64) -> Result<usize> {
        let is_own = |pod: &Value| pod["metadata"]["namespace"] == namespace && pod["metadata"]["labels"]["app"] == app;
        let mut counts = Vec::new();
        self.replay(|change, world| {
            if change.revision > since && is_own(&change.object) {
                counts
                    .push(world.all("Pod").filter(|pod| is_own(pod) && pod.is("Ready") && !pod.is_deleting()).count());
            }
            Ok(())
        })?;
        counts.into_iter().min().ok_or_else(|| anyhow::anyhow!("no pod of {app} changed"))
    }

    /// Calls `check` for each change in order, with the change and with all objects as they were just after the change.
    pub fn replay(&self, mut check: impl FnMut(&Change, &World) -> Result<()>) -> Result<()> {
        let mut world = World::default();
        for change in self.changes()? {
            let objects = world.0.entry(change.object.text("/kind").to_owned()).or_default();
            if change.deleted {
                objects.remove(change.object.uid());
            } else {
                objects.insert(change.object.uid().to_owned(), change.object.clone());
            }
            check(&change, &world)?;
        }
        Ok(())
    }
}

/// The recorded objects that existed at one moment, keyed by kind and then by UID.
#[derive(Default)]
pub struct World(HashMap<String, HashMap<String, Arc<Value>>>);

impl World {
    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> {
        self.0.get(kind).into_iter().flat_map(|objects| objects.values().map(Arc::as_ref))
    }

    pub fn get(&self, kind: &str, uid: &str) -> Option<&Value> {
        self.0.get(kind)?.get(uid).map(Arc::as_ref)
    }
}
