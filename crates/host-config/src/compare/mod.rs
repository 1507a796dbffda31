//! Compares two versions of a host's `registries.conf`, and lists the changes that need a drain. These are called
//! hazards.
//!
//! A change is safe when every image that could be pulled before can still be pulled, and is still the same image.
//! Adding a mirror that serves only digests is safe, because a digest identifies the content. A mirror that serves tags
//! may answer with different content.

use std::collections::BTreeSet;

use decant_core::text;

use crate::{
    error::excerpt,
    registries::{Pull, Registries, RegistryEntry},
};

/// Describes each change that needs a drain, naming its registry. An empty list means that all changes are safe.
pub fn hazards(old: &Registries, new: &Registries) -> Vec<String> {
    let mut hazards = Vec::from_iter(in_search(&old.search, &new.search));
    let mut note = |name: &str, changes: Vec<String>| {
        hazards.extend(changes.iter().map(|change| format!("registry {} {change}", excerpt(name))));
    };
    for (name, before) in &old.by_name {
        note(name, new.by_name.get(name).map_or_else(|| vec!["is removed".to_owned()], |after| in_kept(before, after)));
    }
    for (name, added) in new.by_name.iter().filter(|(name, _)| !old.by_name.contains_key(*name)) {
        note(name, in_added(added));
    }
    hazards
}

/// Describes the first registry that loses its position in the search list. Appending to the list is safe.
fn in_search(old: &[String], new: &[String]) -> Option<String> {
    let (_, name) = old.iter().enumerate().find(|&(place, name)| new.get(place) != Some(name))?;
    let change = if new.contains(name) { "moves in" } else { "is removed from" };
    Some(format!("registry {} {change} unqualified-search-registries", excerpt(name)))
}

/// Describes the hazards in a registry that both files have.
fn in_kept(old: &RegistryEntry, new: &RegistryEntry) -> Vec<String> {
    let mut changes = Vec::new();
    for (key, before, after) in [("prefix", &old.prefix, &new.prefix), ("location", &old.location, &new.location)] {
        if before != after {
            changes.push(format!("changes {key} from {:?} to {:?}", excerpt(before), excerpt(after)));
        }
    }
    for (key, before, after) in [("blocked", old.blocked, new.blocked), ("insecure", old.insecure, new.insecure)] {
        if before != after {
            changes.push(format!("changes {key} from {before} to {after}"));
        }
    }
    if old.mirror_by_digest_only && !new.mirror_by_digest_only {
        changes.push("turns mirror-by-digest-only off".to_owned());
    }
    let unlisted = BTreeSet::new();
    for location in old.mirrors.keys().chain(new.mirrors.keys()).collect::<BTreeSet<_>>() {
        let [before, after] = [old, new].map(|registry| registry.mirrors.get(location).unwrap_or(&unlisted));
        changes.extend(in_mirror(&excerpt(location), before, after, new));
    }
    changes
}

/// Describes the hazard, if any, in a change to the kinds of pull that one mirror of `registry` serves.
fn in_mirror(location: &str, old: &BTreeSet<Pull>, new: &BTreeSet<Pull>, registry: &RegistryEntry) -> Option<String> {
    // `gone` are the kinds of pull that only the old file lists for this mirror, and `come` are the kinds that only the
    // new file lists.
    let (gone, come) = (old - new, new - old);
    if gone.len() > come.len() {
        Some(format!("loses mirror {location}"))
    } else if is_for_digests(&come) {
        None
    } else if gone.is_empty() {
        (!registry.mirror_by_digest_only).then(|| format!("gains mirror {location} that is not digest-only"))
    } else {
        let [gone, come] = [gone, come].map(|pulls| text::list(pulls, 2));
        Some(format!("changes pull-from-mirror of mirror {location} from {gone} to {come}"))
    }
}

/// Describes the hazards in a registry that only the new file has.
fn in_added(registry: &RegistryEntry) -> Vec<String> {
    if registry.blocked {
        return vec!["is added with blocked = true".to_owned()];
    }
    if !registry.prefix.is_empty() && !registry.location.is_empty() && registry.prefix != registry.location {
        return vec![format!(
            "is added with the location {:?}, which redirects its pulls",
            excerpt(&registry.location)
        )];
    }
    if registry.mirrors.is_empty() && !registry.mirror_by_digest_only {
        return vec!["is added with neither mirrors nor mirror-by-digest-only".to_owned()];
    }
    let for_tags = registry.mirrors.iter().filter(|(_, pulls)| !is_for_digests(pulls));
    for_tags
        .map(|(location, _)| format!("is added with mirror {} that is not digest-only", excerpt(location)))
        .collect()
}

fn is_for_digests(pulls: &BTreeSet<Pull>) -> bool {
    pulls.iter().all(|&pull| pull == Pull::DigestOnly)
}

#[cfg(test)]
mod tests;
