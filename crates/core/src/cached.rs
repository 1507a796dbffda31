//! The [`Cached`] trait, which a kind implements so that it can be kept in a store.
//!
//! A store is a local copy of some objects that a watch keeps up to date, like an informer's cache. Stores are
//! implemented in the `decant-runtime` crate. The trait is defined here so that crates with no client can implement it.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::DeserializeOwned};

use crate::{error::Result, object_ref::ObjectRef, scalars::Time};

/// How many objects are listed at a time, unless their kind says otherwise.
pub const PAGE_SIZE: u32 = 100;

/// A resourceVersion, parsed as a number so that the versions of one resource can be ordered. Text that is not a number
/// becomes 0.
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

/// The metadata that identifies one version of one object, borrowed from that object.
#[derive(Clone, Copy)]
pub struct Identity<'a> {
    /// Empty for cluster-scoped objects.
    pub namespace: &'a str,
    pub name: &'a str,
    pub uid: &'a str,
    pub version: Version,
}

/// A value by which objects are looked up in a store, such as the name of their node. Only a hash is kept, so that the
/// index stays small.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct IndexKey(u64);

impl IndexKey {
    /// `index` names what `value` is, such as `node`, so that equal values of different indexes get different keys.
    pub fn new(index: &str, value: &str) -> Self {
        let mut hasher = DefaultHasher::new();
        (index, value).hash(&mut hasher);
        Self(hasher.finish())
    }
}

/// A kind that can be kept in a store.
pub trait Cached: DeserializeOwned + Send + Sync + 'static {
    /// Whether lists, watches and reads ask the API server for the objects' metadata only.
    const METADATA_ONLY: bool = false;
    /// How many objects to list at a time.
    const PAGE_SIZE: u32 = PAGE_SIZE;
    /// Whether an object that cannot be parsed is kept separately as an `Undecodable`. If false, such an object fails
    /// the whole list, so that no object goes unnoticed.
    const SETS_ASIDE_UNDECODABLE: bool = false;
    /// Whether the controller's store keeps its objects, and reports an error, when the kind's CRD is deleted. If
    /// false, the objects that are deleted along with the CRD count as ordinary deletions.
    const OUTLIVES_ITS_CRD: bool = false;

    fn identity(&self) -> Identity<'_>;

    fn object_ref(&self) -> ObjectRef<Self> {
        ObjectRef::within(self.identity().namespace, self.identity().name)
    }

    /// Lets a kind change an object just before it is stored, for example to drop fields. The arguments are the version
    /// of the same object that is being replaced, if any, and the current time.
    fn before_storing(&mut self, _previous: Option<&Self>, _now: Time) {}

    /// Whether the store tells its subscribers about the change from the previous version to this one. The new version
    /// is stored in either case.
    fn is_notable_change(&self, _previous: &Self) -> bool {
        true
    }

    /// Returns the keys under which `Store::find` finds this object.
    fn index_keys(&self) -> Vec<IndexKey> {
        Vec::new()
    }
}
