//! What a kind needs in order to be kept in a store.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use crate::{error::Result, object_ref::ObjectRef, scalars::Time};

/// How many objects are listed at a time, unless their kind says otherwise.
pub const PAGE_SIZE: u32 = 100;

/// A resourceVersion. Those of one resource are ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u64);

impl From<&str> for Version {
    fn from(text: &str) -> Self {
        Self(text.parse().unwrap_or_default())
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl Serialize for Version {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Version {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(deserializer)?.as_str().into())
    }
}

#[derive(Clone, Copy)]
pub struct Identity<'a> {
    /// Empty for cluster-scoped objects.
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub version: Version,
}

/// A value by which objects are looked up, such as the node that they name. Hashed, to keep the index small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexKey(u64);

impl IndexKey {
    pub fn new(index: &str, value: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (index, value).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// A kind that a store can hold.
pub trait Cached: DeserializeOwned + Send + Sync + 'static {
    /// Whether to ask the server for metadata alone.
    const METADATA_ONLY: bool = false;
    /// How many objects to list at a time.
    const PAGE_SIZE: u32 = PAGE_SIZE;
    /// Whether an object that cannot be read is set aside. Otherwise it fails the whole list, so that none goes unseen.
    const SETS_ASIDE_UNDECODABLE: bool = false;
    /// Whether the deletion of this kind's CRD must not be taken for the deletion of its objects.
    const OUTLIVES_ITS_CRD: bool = false;

    fn identity(&self) -> Identity<'_>;

    fn object_ref(&self) -> ObjectRef<Self> {
        ObjectRef::within(self.identity().namespace, self.identity().name)
    }

    /// Called on the way into the store, with the version that this one replaces and the time.
    fn before_storing(&mut self, _previous: Option<&Self>, _now: Time) {}

    /// Whether the store announces this version.
    fn is_notable_change(&self, _previous: &Self) -> bool {
        true
    }

    fn index_keys(&self) -> Vec<IndexKey> {
        Vec::new()
    }
}
