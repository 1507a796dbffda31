//! A map of shared values, in which each value exists only for as long as something uses it.
//!
//! decant uses this map, for example, to run a single watch for each query, however many reconciles need that watch.

use std::{collections::HashMap, hash::Hash, ops::Deref, sync::Arc};

use parking_lot::Mutex;

/// A map from keys to reference-counted values. An entry is removed when its last user drops its reference.
///
/// The keys name things that come and go, such as nodes and PodDisruptionBudgets. Leftover entries would be small, but
/// each could keep a page of otherwise free memory from being returned to the operating system.
pub struct SharedByKey<K, V> {
    entries: Entries<K, V>,
}

type Entries<K, V> = Arc<Mutex<HashMap<K, Entry<V>>>>;

struct Entry<V> {
    value: Arc<V>,
    users: usize,
}

/// One user's reference to a value.
pub struct Shared<K: Eq + Hash, V> {
    key: K,
    value: Arc<V>,
    entries: Entries<K, V>,
}

impl<K, V> Default for SharedByKey<K, V> {
    fn default() -> Self {
        Self { entries: Arc::default() }
    }
}

impl<K: Clone + Eq + Hash, V> SharedByKey<K, V> {
    pub fn contains(&self, key: &K) -> bool {
        self.entries.lock().contains_key(key)
    }

    pub fn get_or_create(&self, key: &K, create: impl FnOnce() -> V) -> Shared<K, V> {
        let mut entries = self.entries.lock();
        let entry = entries.entry(key.clone()).or_insert_with(|| Entry { value: Arc::new(create()), users: 0 });
        entry.users += 1;
        Shared { key: key.clone(), value: entry.value.clone(), entries: self.entries.clone() }
    }
}

impl<K: Eq + Hash, V> Deref for Shared<K, V> {
    type Target = V;

    fn deref(&self) -> &V {
        &self.value
    }
}

impl<K: Eq + Hash, V> Drop for Shared<K, V> {
    fn drop(&mut self) {
        let mut entries = self.entries.lock();
        let Some(entry) = entries.get_mut(&self.key) else { return };
        entry.users -= 1;
        if entry.users == 0 {
            entries.remove(&self.key);
        }
        if entries.is_empty() {
            entries.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_and_its_key_go_with_their_last_user() {
        let (shared, key) = (SharedByKey::default(), Arc::new("a"));
        let (first, second) = (shared.get_or_create(&key, || 1), shared.get_or_create(&key, || 2));
        let other = shared.get_or_create(&Arc::new("b"), || 3);
        assert_eq!([*first, *second, *other], [1, 1, 3]);
        drop(first);
        assert!(shared.contains(&key));
        drop(second);
        assert_eq!(Arc::strong_count(&key), 1, "the key was kept");
        assert_eq!(*shared.get_or_create(&key, || 4), 4);
        drop(other);
        assert_eq!(shared.entries.lock().capacity(), 0);
    }
}
