//! Parses the parts of a container runtime's `registries.conf` that decide whether a change needs a drain.
//!
//! Other keys are ignored. `compare` looks for the differences between two parsed files.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    document::{Field, Tree},
    error::{FileError, Result, excerpt},
};

/// The registry configuration of one host.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registries {
    /// The entries of `unqualified-search-registries`, in order.
    pub(super) search: Vec<String>,
    /// The `[[registry]]` tables, keyed by their prefix, or by their location if the prefix is empty.
    pub(super) by_name: BTreeMap<String, RegistryEntry>,
}

/// One `[[registry]]` table.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RegistryEntry {
    pub prefix: String,
    pub location: String,
    pub blocked: bool,
    pub insecure: bool,
    pub mirror_by_digest_only: bool,
    /// The kinds of pull that each mirror serves, keyed by the mirror's location. The order of the mirrors in the file
    /// is dropped, so reordering them does not count as a change. The value is a set, because a file can list a mirror
    /// twice, as the files that OpenShift generates do when a mirror serves both digests and tags.
    pub mirrors: BTreeMap<String, BTreeSet<Pull>>,
}

/// A mirror's `pull-from-mirror`, which says whether the mirror serves pulls by digest, by tag or both. An unset value
/// means `All`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum Pull {
    #[strum(to_string = "all", serialize = "")]
    All,
    DigestOnly,
    TagOnly,
}

impl Registries {
    pub(super) fn parse(text: &str) -> Result<Self> {
        Self::from_document(&Tree::from_toml(text)?.root())
    }

    pub(super) fn from_document(root: &Field) -> Result<Self> {
        // Only version 1 of the format has a top-level `registries` table, as in `[registries.search]`. That version
        // has none of the keys that are read below, so such a file would otherwise pass for an empty configuration.
        if root.get("registries")?.is_present() {
            return Err(FileError::RegistriesV1);
        }
        let search = root.get("unqualified-search-registries")?.items()?;
        let search = search.iter().map(|name| name.text().map(str::to_owned)).collect::<Result<_>>()?;
        let mut by_name = BTreeMap::new();
        for table in root.get("registry")?.items()? {
            let registry = RegistryEntry::from_table(&table)?;
            let name = if registry.prefix.is_empty() { &registry.location } else { &registry.prefix };
            if name.is_empty() {
                return Err(table.expected("given a prefix or a location"));
            }
            if by_name.contains_key(name) {
                return Err(FileError::Duplicate(format!("registry {}", excerpt(name))));
            }
            by_name.insert(name.clone(), registry);
        }
        Ok(Self { search, by_name })
    }
}

impl RegistryEntry {
    fn from_table(table: &Field) -> Result<Self> {
        let mut mirrors = BTreeMap::<_, BTreeSet<_>>::new();
        for mirror in table.get("mirror")?.items()? {
            let location = mirror.get("location")?.required_text()?;
            let pull = mirror.get("pull-from-mirror")?;
            let pull = pull.text()?.parse().map_err(|_| pull.expected(r#""all", "digest-only" or "tag-only""#))?;
            if !mirrors.entry(location.to_owned()).or_default().insert(pull) {
                return Err(FileError::Duplicate(format!("mirror {} of {}", excerpt(location), table.path)));
            }
        }
        Ok(Self {
            prefix: table.get("prefix")?.text()?.to_owned(),
            location: table.get("location")?.text()?.to_owned(),
            blocked: table.get("blocked")?.flag()?,
            insecure: table.get("insecure")?.flag()?,
            mirror_by_digest_only: table.get("mirror-by-digest-only")?.flag()?,
            mirrors,
        })
    }
}
