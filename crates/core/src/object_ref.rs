//! A typed reference to an object by namespace and name, which work queues use as their key.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
    marker::PhantomData,
    sync::Arc,
};

use crate::text;

/// Names an object of the kind `T`, which need not exist.
pub struct ObjectRef<T> {
    /// `namespace/name`, or the name alone.
    path: Arc<str>,
    kind: PhantomData<fn() -> T>,
}

impl<T> ObjectRef<T> {
    /// Refers to an object of a cluster-scoped kind.
    pub fn new(name: &str) -> Self {
        Self::within("", name)
    }

    pub fn within(namespace: &str, name: &str) -> Self {
        Self { path: object_path(namespace, name), kind: PhantomData }
    }

    /// Parses `namespace/name`. Returns `None` unless both parts are present and valid.
    pub fn parse(path: &str) -> Option<Self> {
        let (namespace, name) = path.split_once('/')?;
        (text::is_dns_label(namespace, 63) && text::is_object_name(name)).then(|| Self::within(namespace, name))
    }

    pub fn namespace(&self) -> &str {
        self.path.split_once('/').map_or("", |(namespace, _)| namespace)
    }

    pub fn name(&self) -> &str {
        self.path.split_once('/').map_or(&self.path, |(_, name)| name)
    }
}

/// Returns `namespace/name`, or the name alone if `namespace` is empty.
pub fn object_path(namespace: &str, name: &str) -> Arc<str> {
    if namespace.is_empty() { name.into() } else { format!("{namespace}/{name}").into() }
}

// These traits are implemented by hand, because deriving them would require `T` to implement them too.
impl<T> Clone for ObjectRef<T> {
    fn clone(&self) -> Self {
        Self { path: self.path.clone(), kind: PhantomData }
    }
}

impl<T> PartialEq for ObjectRef<T> {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl<T> Eq for ObjectRef<T> {}

impl<T> PartialOrd for ObjectRef<T> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for ObjectRef<T> {
    fn cmp(&self, other: &Self) -> Ordering {
        self.path.cmp(&other.path)
    }
}

impl<T> Hash for ObjectRef<T> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

impl<T> fmt::Debug for ObjectRef<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.path, f)
    }
}

impl<T> fmt::Display for ObjectRef<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.path)
    }
}
